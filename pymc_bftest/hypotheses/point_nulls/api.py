"""`point_null`: a model against the same model with some quantities held at given values."""

from dataclasses import astuple, replace
from typing import Any

import numpy as np
import pymc as pm

from pymc_bftest.arguments import RandomSeed, as_generator, recorded_seed
from pymc_bftest.audit.declarations import Declarations
from pymc_bftest.comparison import bayes_factor
from pymc_bftest.comparison.fits import as_pair
from pymc_bftest.errors import ImproperPriorError, InputError, UnsupportedModelError
from pymc_bftest.hypotheses.expressions import EXPRESSION_PROBES
from pymc_bftest.hypotheses.point_nulls.constraints import read_null
from pymc_bftest.hypotheses.point_nulls.source import PointNullSource
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.dists import read_dist
from pymc_bftest.model.intake import as_pymc_model, is_model
from pymc_bftest.model.null_model import WAY_OUT, Equations, NullModel, null_model
from pymc_bftest.model.prior_draws import prior_points
from pymc_bftest.model.quantities import Quantities, Values
from pymc_bftest.results import BayesFactor
from pymc_bftest.results.numbers import listed

#: A density that is zero at this many scattered points is taken to be zero everywhere.
TRIAL_POINTS = 32


def point_null(
    idata: Any,
    null: Any,
    *,
    model: Any = None,
    prior_odds: float = 1.0,
    random_seed: RandomSeed = None,
    **evidence_kwargs: Any,
) -> BayesFactor:
    """The Bayes factor of a model over the same model under a point null.

    It is a ratio of two marginal likelihoods, so it needs no draws near the null and no prior
    density there. The null model is derived from yours, and the result says what it is: a value
    that the null gives is fixed, with every other prior left as written; for a contrast, the
    prior is conditioned on it.

    Parameters
    ----------
    idata : xarray.DataTree, model or None
        Posterior draws. Or the model alone, which is then sampled only if it must be.
    null : dict, str, list of str or callable
        Values by name, as in ``{"delta": 0}``, ``{"beta": [0, 1]}``, ``{"beta[age]": 0}`` or
        ``{"mu[a] - mu[b]": 0}``; or equations, as in ``"mu[a] = mu[b] = mu[c]"``; or a function of
        the variables that returns the contrasts that are zero. Deterministics may be named.
    model : pymc.Model or bambi.Model, optional
        By default, the model of the ``with`` context.
    prior_odds : float
        Of the alternative over the null.
    random_seed : int or Generator, optional
    **evidence_kwargs
        For `evidence`, such as ``target_error``, ``shared_improper`` and ``on_failure``.

    Returns
    -------
    BayesFactor
        ``evidences[1].model`` is the null model.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 1)
    ...     _ = pm.Normal("sample_mean", mu, 0.2, observed=0.8)
    >>> round(bft.point_null(model, {"mu": 0}).bf, 2)
    429.77
    """
    if model is None and (is_model(idata) or isinstance(idata, tuple)):
        model, idata = as_pair("idata", idata)
    model, rng = as_pymc_model(model), as_generator(random_seed)
    density = ModelDensity(model)
    probes = density.constrain(prior_points(density, EXPRESSION_PROBES, rng))
    statement, equations = read_null(null, Quantities(model), probes)
    declared = Declarations(
        potentials=evidence_kwargs.get("potentials", {}),
        shared_improper=evidence_kwargs.get("shared_improper", ()),
    )
    _require_proper(model, equations, declared)
    reduced = null_model(model, equations)
    _require_in_support(statement, equations, density, reduced, probes)
    _require_possible(statement, reduced.model, density, rng)
    if reduced.prior_potentials:
        roles = dict.fromkeys(reduced.prior_potentials, "prior")
        evidence_kwargs["potentials"] = {**declared.potentials, **roles}
    result = bayes_factor(
        (model, idata) if idata is not None else model,
        reduced.model,
        prior_odds,
        random_seed=rng,
        **evidence_kwargs,
    )
    return replace(
        result,
        alternative=replace(result.alternative, statement=_negated(statement)),
        null=replace(result.null, statement=statement),
        notes=(_in_words(model, reduced), *result.notes),
        settings={"random_seed": recorded_seed(random_seed)},
        source=PointNullSource(*astuple(equations)),
    )


def _require_proper(model: pm.Model, equations: Equations, declared: Declarations) -> None:
    for name in equations.tested:
        shared = name in declared.shared_improper
        if shared or (read_dist(model[name]).improper and not declared.potentials):
            raise ImproperPriorError(
                f"'{name}' is tested, but its prior is improper, which makes the Bayes factor zero "
                "whatever the data. Give it a proper prior on the scale of the effects you expect."
            )


def _require_in_support(
    statement: str, equations: Equations, density: ModelDensity, null: NullModel, probes: Values
) -> None:
    """The edge of the support counts as inside: a step from it towards a prior draw is in."""
    # Moving some elements of a zero-sum variable breaks its sum; `null_model` checks those.
    names = [
        name
        for name in equations.tested
        if name not in null.conditioned or density.terms[name].ndim == density.model[name].ndim
    ]
    if not names:
        return
    tested = density.with_terms({name: density.terms[name] for name in names})
    x = np.hstack([probes[name].reshape(EXPRESSION_PROBES, -1) for name in equations.shapes])
    x[:, equations.pivots] -= (1 - 1e-9) * (x @ equations.slopes.T - equations.values)
    near = {
        name: x[:, equations.owners == name].reshape(EXPRESSION_PROBES, *shape)
        for name, shape in equations.shapes.items()
    }
    points = density.unconstrain({**probes, **near})
    back = density.constrain(points)
    kept = [
        np.isclose(back[k], near[k], atol=1e-6).reshape(EXPRESSION_PROBES, -1).all(axis=1)
        for k in names
    ]
    if not (np.all(kept, axis=0) & np.isfinite(tested.log_density(points))).any():
        raise InputError(
            f"'{statement}' lies outside the values that the prior of {listed(names)} allows. "
            f"Check the null, or widen the prior. If you mean it: {WAY_OUT}"
        )


def _require_possible(
    statement: str, reduced: pm.Model, full: ModelDensity, rng: np.random.Generator
) -> None:
    """Refuse a null under which some distribution has no density, as at a scale of zero."""

    def impossible(density: ModelDensity) -> set[str]:
        points = prior_points(density, TRIAL_POINTS, rng)
        points = np.vstack([points, rng.normal(size=points.shape) * (points % 1 != 0)])
        sums = density.function([term.sum() for term in density.terms.values()])(points)
        return {k for k, x in zip(density.terms, sums, strict=True) if not np.isfinite(x).any()}

    if names := impossible(ModelDensity(reduced)):
        names -= impossible(full)
    if names:
        raise UnsupportedModelError(
            f"Under '{statement}', {listed(sorted(names))} has zero density or an invalid "
            "parameter, such as a scale of zero, so this is not a model of the data. For a "
            f"variance, write the effects as scale * z. Otherwise: {WAY_OUT}"
        )


def _negated(statement: str) -> str:
    simple = statement.count("=") == 1
    return statement.replace("=", "≠") if simple else f"the model as written, without {statement}"


def _in_words(model: pm.Model, reduced: NullModel) -> str:
    parts = []
    if reduced.fixed:
        parts.append(f"fixes the stated values of {listed(reduced.fixed)}")
    if reduced.conditioned:
        parts.append(f"conditions the prior of {listed(reduced.conditioned)} on the null")
    words = f"The null model {' and '.join(parts)}, and keeps every other prior as written."
    tested, quantities = {*reduced.fixed, *reduced.conditioned}, Quantities(model)
    others = [rv.name for rv in reduced.model.free_RVs if rv.name in quantities.names]
    if below := [name for name in others if tested & set(quantities.ancestors([name])) - {name}]:
        words += f" The prior of {listed(below)} takes the null's values in place of the free ones."
    if above := [name for name in quantities.ancestors(tested) if name not in tested]:
        words += (
            f" The prior of {listed(above)} is not conditioned on the null, as it would be in a "
            "Savage-Dickey ratio."
        )
    if reduced.collapsed:
        words += f" With a scale of zero, {listed(reduced.collapsed)} equals its prior's centre."
    return words
