"""From a user's model and draws to a density whose integral, once corrected, is the evidence."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm

from pymc_bftest.errors import DrawsError, InputError, UnsupportedModelError
from pymc_bftest.graph import bambi
from pymc_bftest.graph.audit.circular import cut_open, likely_point
from pymc_bftest.graph.audit.declarations import Declarations
from pymc_bftest.graph.audit.model_audit import Audit
from pymc_bftest.graph.audit.provenance import check_provenance
from pymc_bftest.graph.audit.statements import likelihood_of, notes_on, priors_of
from pymc_bftest.graph.density import ModelDensity
from pymc_bftest.graph.dims import Lowering
from pymc_bftest.graph.draws import Draws, as_tree, read_draws
from pymc_bftest.graph.observations import read_observations
from pymc_bftest.graph.ops import is_a
from pymc_bftest.graph.plain import has_dims
from pymc_bftest.graph.views import with_transforms
from pymc_bftest.results import Correction, Observations

__all__ = ["Declarations", "Prepared", "as_pymc_model", "is_model", "prepare"]


def is_model(thing: object) -> bool:
    return _is_pymc_model(thing) or bambi.is_bambi_model(thing)


def _is_pymc_model(thing: object) -> bool:
    return isinstance(thing, pm.Model) or is_a(thing, "FrozenModel")


def as_pymc_model(model: Any) -> pm.Model:
    """A whole PyMC model in plain tensors, from a PyMC or Bambi model or, for None, the context."""
    if model is None and (model := pm.Model.get_context(error_if_none=False)) is None:
        raise InputError("There is no model. Pass it as model=, or call this inside `with model:`.")
    if bambi.is_bambi_model(model):
        return bambi.pymc_model_of(model)
    if not _is_pymc_model(model):
        raise InputError(f"model must be a PyMC or Bambi model, not a {type(model).__name__}.")
    if model.parent is not None:
        raise UnsupportedModelError(
            f"The model {model.name!r} is nested in another, and its density leaves out the rest. "
            "Pass the outermost one, model.root. For an independent model, create it outside any "
            "`with model:` block."
        )
    if any(map(has_dims, model.named_vars.values())):
        return Lowering(model).model
    return (
        model if isinstance(model, pm.Model) and model.check_bounds else with_transforms(model, {})
    )


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """An audited model.

    Attributes
    ----------
    density : ModelDensity
        What to integrate. Circular variables are cut open, at a place that depends on the draws.
    model : pymc.Model
        What to sample.
    corrections : tuple of Correction
        To be added to the log integral.
    priors, likelihood : dict
        Each variable's and each Potential's distribution, as text.
    sampled : ModelDensity
        The density of ``model`` as PyMC samples it.
    """

    density: ModelDensity
    model: pm.Model
    draws: Draws | None
    corrections: tuple[Correction, ...]
    notes: tuple[str, ...]
    shared_improper: tuple[str, ...]
    priors: dict[str, str]
    likelihood: dict[str, str]
    observations: Observations
    sampled: ModelDensity

    def with_draws(self, idata: Any) -> "Prepared":
        """With draws that were just made from ``model``. ``density`` stays as it is."""
        draws = read_draws(self.sampled, as_tree(idata))
        return replace(self, draws=moved_draws(draws, self.sampled, self.density))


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
    draws = None if idata is None else audited_draws(sampled, idata, rng)
    if angles := [rv for rv, image in audit.images.items() if image.circular]:
        points = likely_point(sampled, rng) if draws is None else draws.points
        density = cut_open(sampled, angles, points.reshape(-1, sampled.dim))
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
        observations=read_observations(model, audit.laws, audit.likelihood_potentials),
        sampled=sampled,
    )


def audited_draws(density: ModelDensity, idata: Any, rng: np.random.Generator) -> Draws:
    """The user's draws, once they are known to belong to the density's model."""
    idata = as_tree(idata)
    tidied, source = bambi.is_bambi_fit(idata["posterior"]), bambi.source_of(density.model)
    if tidied and source is not None:
        idata = bambi.as_sampled(source, idata)
    try:
        draws = read_draws(density, idata)
        check_provenance(density, draws, rng)
    except DrawsError as refusal:
        if tidied and source is None:
            raise DrawsError(
                "These draws come from Bambi, which changes 'Intercept' and drops offsets after "
                "sampling. Pass the Bambi model itself as model=, not its backend.model."
            ) from refusal
        raise
    return draws


def moved_draws(draws: Draws, source: ModelDensity, target: ModelDensity) -> Draws:
    """The same draws in another density over the same variables."""
    if source.model is target.model:
        return draws
    flat = draws.points.reshape(-1, source.dim)
    moved = target.unconstrain(source.constrain(flat))
    for old, new in zip(source.blocks, target.blocks, strict=True):
        if old.value is new.value:
            moved[:, new.columns] = flat[:, old.columns]
    return replace(draws, points=moved.reshape(draws.points.shape))
