"""Data that do not fit their model: in shape, in type, or in range."""

from collections.abc import Mapping

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.graph.basic import Variable

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import InputError, UnsupportedModelError
from pymc_bftest.model.data.observations import on_atoms
from pymc_bftest.model.density import ModelDensity, PointFunction
from pymc_bftest.model.dists import Dist, constant
from pymc_bftest.model.intervals import Intervals
from pymc_bftest.model.ops import made_by
from pymc_bftest.model.prior_draws import prior_points

#: Prior draws at which a suspected fault is confirmed.
PRIOR_PROBES = 32
#: What NumPy and PyTensor raise for shapes and indices that do not agree.
_MISFITS = (AssertionError, IndexError, ValueError)
_ADVICE = {
    "Categorical": "Number the categories from 0.",
    "VonMises": "Give angles in radians, wrapped to (-pi, pi).",
}
_GENERAL_ADVICE = (
    "Correct the data, or use a distribution that allows such values, such as a hurdle or a "
    "censored one."
)


def check_outcomes(
    density: ModelDensity,
    dists: Mapping[Variable, Dist],
    intervals: Intervals,
    rng: np.random.Generator,
) -> None:
    possible_at_origin = _log_density_at_origin(density) > -np.inf
    for rv in density.model.observed_RVs:
        dist, observed = dists[rv], density.model.rvs_to_values[rv]
        data = np.asarray(constant(observed), float)
        _check_whole(rv.name, dist, observed)
        _check_atoms_apart(rv.name, dist, data, density, rng)
        # A simple hypothesis that the data refute has an evidence of zero, and that is an answer.
        if density.dim:
            _check_support(rv.name, dist, data, density, intervals, rng)
        if density.dim and not possible_at_origin:
            _check_sum_to_one(rv.name, dist, density, rng)


def _log_density_at_origin(density: ModelDensity) -> float:
    origin = np.zeros((1, density.dim))
    try:
        return float(density.log_density(origin)[0])
    except _MISFITS:
        for name, term in density.terms.items():
            try:
                PointFunction(density, [term])(origin)
            except _MISFITS as error:
                raise InputError(
                    f"The density of '{name}' cannot be evaluated: {str(error).rstrip('.')}. Check "
                    "that its data, predictors and indices agree in length, above all after "
                    "pm.set_data, and that indices start at 0."
                ) from error
        raise


def _check_whole(name: str, dist: Dist, observed: Variable) -> None:
    """Only pm.Data keeps the values from before PyMC's cast."""
    if dist.discrete and made_by(observed) == "Cast":
        given = np.asarray(constant(observed.owner.inputs[0]), float)
        if (cut := given != np.trunc(given)).any():
            raise InputError(
                f"'{name}' is discrete, but {_some(given, cut)} not whole, and PyMC drops the "
                "fractions. Give it counts, or a continuous distribution."
            )


def _check_atoms_apart(
    name: str, dist: Dist, data: FloatArray, density: ModelDensity, rng: np.random.Generator
) -> None:
    """At a point mass of one component, a mixture adds the density of the others."""
    if dist.kind != "Mixture" or dist.partial or len(dist.components) < 2:
        return
    atoms = on_atoms(dist, data)
    for part in dist.components:
        if (others := atoms & ~on_atoms(part, data)).any():
            function = density.function([pm.logp(part.rv, data, warn_rvs=False)])
            [logp] = function(prior_points(density, PRIOR_PROBES, rng))
            if (both := others & (logp > -np.inf).any(axis=0)).any():
                raise UnsupportedModelError(
                    f"In '{name}', {_some(data, both)} at a point mass, where PyMC adds the "
                    f"density of the {part.name} component to a probability. Observe whether each "
                    "value is at the point as a Bernoulli, and the other values on their own."
                )


def _check_support(
    name: str,
    dist: Dist,
    data: FloatArray,
    density: ModelDensity,
    intervals: Intervals,
    rng: np.random.Generator,
) -> None:
    # These bounds hold at all parameter values. Fixed ones are sharpened for each element.
    overall = intervals.support(dist)
    low, high = (None, None) if dist.partial else map(constant, dist.bounds())
    lower = overall.lower if low is None else np.maximum(np.float64(overall.lower), low)
    upper = overall.upper if high is None else np.minimum(np.float64(overall.upper), high)
    impossible = (data < lower) | (data > upper) | ~np.isfinite(data)
    cause = "outside the support"
    # Whether a density exists on its edge depends on the family and on the shape parameters.
    on_edge = ((data == lower) | (data == upper)) & bool(dist.family and not dist.components)
    if not (impossible.any() or dist.discrete) and on_edge.any():
        # Every draw from a vague prior may overflow, so one probe lies just off the origin.
        probes = [prior_points(density, PRIOR_PROBES, rng), rng.normal(0, 1e-6, density.dim)]
        [term] = PointFunction(density, [density.terms[name]])(np.vstack(probes))
        never = ~np.isfinite(term).any(axis=0)
        impossible = on_edge & never.reshape(never.shape + (1,) * (data.ndim - never.ndim))
        cause = "on the edge of the support"
    if impossible.any():
        raise InputError(
            f"In '{name}', {_some(data, impossible)} {cause} of its {dist.name} distribution, and "
            f"no parameter values give that a density. {_ADVICE.get(dist.kind, _GENERAL_ADVICE)}"
        )


def _check_sum_to_one(
    name: str, dist: Dist, density: ModelDensity, rng: np.random.Generator
) -> None:
    if dist.kind in ("Categorical", "Multinomial", "Mixture") and not dist.marginalised:
        key = "w" if dist.kind == "Mixture" else "p"
        is_off = density.function([(abs(dist.values[key].sum(axis=-1) - 1) > 1e-4).any()])
        if is_off(prior_points(density, PRIOR_PROBES, rng))[0].all():
            raise InputError(
                f"In '{name}', {key} does not sum to 1 along its last axis, so the data have no "
                "probability. Use pm.Dirichlet or softmax(..., axis=-1), or divide by the sum."
            )


def _some(values: FloatArray, which: NDArray[np.bool_]) -> str:
    chosen = np.broadcast_to(values, which.shape)[which]
    others = f" and {len(chosen) - 1:,} more are" if len(chosen) > 1 else " is"
    return f"the observed value {chosen[0]:g}{others}"
