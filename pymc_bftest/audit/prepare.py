"""From a user's model and draws to a density whose integral, once corrected, is the evidence."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm

from pymc_bftest.audit.declarations import Declarations
from pymc_bftest.audit.model_audit import Audit
from pymc_bftest.audit.provenance import check_provenance
from pymc_bftest.audit.statements import likelihood_of, notes_on, priors_of
from pymc_bftest.errors import DrawsError
from pymc_bftest.model import bambi
from pymc_bftest.model.data.observations import read_observations
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.draws import Draws, UnresolvedDrawsError, as_tree, read_draws
from pymc_bftest.model.intake import as_pymc_model
from pymc_bftest.model.reparameterise import likely_point, moved_draws, unwrap_angles
from pymc_bftest.results import Correction, Observations


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """An audited model."""

    #: What to integrate. Each angle covers one turn, whose ends depend on the draws.
    density: ModelDensity
    #: What to sample.
    model: pm.Model
    draws: Draws | None
    #: To be added to the log integral.
    corrections: tuple[Correction, ...]
    notes: tuple[str, ...]
    shared_improper: tuple[str, ...]
    #: Each variable's and each Potential's distribution, as text.
    priors: dict[str, str]
    likelihood: dict[str, str]
    observations: Observations
    #: The density of ``model`` as PyMC samples it.
    sampled: ModelDensity
    #: Why draws that were given, and that belong to the model, are not in ``draws``.
    unusable_draws: UnresolvedDrawsError | None = None


def prepare(
    model: Any,
    idata: Any,
    declarations: Declarations,
    *,
    rng: np.random.Generator,
    target_error: float,
) -> Prepared:
    """Audit a model and its draws, if any. Corrections aim at half of ``target_error``."""
    model = as_pymc_model(model)
    audit = Audit(model, declarations)
    sampled = density = ModelDensity(model)
    corrections = audit.corrections(sampled, rng, target_error)
    try:
        draws, unusable = None if idata is None else audited_draws(sampled, idata, rng), None
    except UnresolvedDrawsError as refusal:
        draws, unusable = None, refusal
    if angles := [rv for rv, image in audit.images.items() if image.circular]:
        points = likely_point(sampled, rng) if draws is None else draws.points
        density = unwrap_angles(sampled, angles, points.reshape(-1, sampled.dim))
    density = audit.zero_where_invalid(density)
    return Prepared(
        density=density,
        model=model,
        draws=draws and moved_draws(draws, sampled, density),
        corrections=tuple(corrections),
        notes=(*notes_on(audit), *([bambi.NOTE] if bambi.source_of(model) else [])),
        shared_improper=tuple(rv.name for rv in audit.shared),
        priors=priors_of(audit),
        likelihood=likelihood_of(audit),
        observations=read_observations(model, audit.dists, audit.likelihood_potentials),
        sampled=sampled,
        unusable_draws=unusable,
    )


def audited_draws(density: ModelDensity, idata: Any, rng: np.random.Generator) -> Draws:
    """The user's draws, once they are known to belong to the density's model."""
    idata = as_tree(idata)
    tidied, source = bambi.is_bambi_fit(idata["posterior"]), bambi.source_of(density.model)
    if tidied and source is not None:
        idata = bambi.as_sampled(source, idata)
    try:
        try:
            draws = read_draws(density, idata)
        except UnresolvedDrawsError as unresolved:
            check_provenance(density, unresolved.draws, rng, unresolved.names)
            raise
        check_provenance(density, draws, rng)
    except DrawsError as refusal:
        if tidied and source is None:
            raise DrawsError(
                "These draws come from Bambi, which changes 'Intercept' and drops offsets after "
                "sampling. Pass the Bambi model itself as model=, not its backend.model."
            ) from refusal
        raise
    return draws
