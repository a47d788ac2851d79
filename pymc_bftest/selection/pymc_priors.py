"""The priors of a PyMC regression, in the forms that the searches take."""

from typing import Any

import numpy as np
import pymc as pm
from scipy import special

from pymc_bftest.arguments import FloatArray
from pymc_bftest.distributions.reading import SpikeAndSlabVariable
from pymc_bftest.errors import InputError, UnsupportedModelError
from pymc_bftest.model.batched import BatchedFunction
from pymc_bftest.model.dists import Dist, constant, random_parents, read_dist
from pymc_bftest.model.shapes import shape_of
from pymc_bftest.model_priors import Bernoulli, BetaBinomial
from pymc_bftest.selection.noise import KnownNoise, UnknownNoise
from pymc_bftest.selection.problem import SubsetPrior


def refusal(cause: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{cause}, so select cannot integrate this model. Use pm.sample() and bft.inclusion."
    )


def _numbers(dist: Dist) -> dict[str, FloatArray]:
    """The parameters, one for each element."""
    values = {name: constant(value) for name, value in dist.values.items()}
    if any(value is None for value in values.values()):
        raise refusal(f"The prior of {dist.rv.name!r} has a random parameter")
    shape = shape_of(dist.rv)
    return {
        name: np.broadcast_to(np.asarray(v, float), shape).ravel() for name, v in values.items()
    }


def coefficient_prior(model: pm.Model, rv: Any, always_in: bool) -> FloatArray:
    """Rows of means, sigmas and orders."""
    dist = read_dist(rv)
    if model.rvs_to_transforms[rv] is not None or dist.kind not in ("Normal", "Moment", "Flat"):
        raise refusal(f"The prior of {rv.name!r} is not a plain Normal or Moment")
    if dist.kind == "Flat" and always_in:
        return np.outer([0.0, np.inf, 0.0], np.ones(shape_of(rv)))
    numbers = _numbers(dist)
    if dist.kind == "Flat" or (numbers["mu"].any() and not always_in):
        raise refusal(f"The slab {rv.name!r} is not a proper prior centred on 0")
    if not (numbers["sigma"] > 0).all():
        raise InputError(f"The sigma of {rv.name!r} must be positive.")
    return np.array([numbers["mu"], numbers["sigma"], numbers.get("order", 0 * numbers["mu"])])


def subset_prior(variables: list[SpikeAndSlabVariable], observed: Any) -> SubsetPrior:
    p, first = sum(variable.n_groups for variable in variables), variables[0]
    if any(variable.log_model_prior is not None for variable in variables):
        if len(variables) > 1 or first.log_model_prior is None:
            raise refusal("A prior from bft.model_priors covers only one of several variables")
        words = first.indicator.owner.inputs[-1].name
        return SubsetPrior(log_prior=first.log_model_prior, log_odds=np.zeros(p), words=words)
    probs = [constant(variable.inclusion_prob) for variable in variables]
    if any(prob is None for prob in probs):
        return _shared_probability(variables, observed, p)
    shapes = [shape_of(variable.indicator) for variable in variables]
    each = np.concatenate([np.ravel(v) for v in map(np.broadcast_to, probs, shapes)]).astype(float)
    if not ((each > 0) & (each < 1)).all():
        raise refusal("An inclusion_prob is not above 0 and below 1")
    if np.ptp(each) == 0:
        return SubsetPrior.of(Bernoulli(float(each[0])), p)
    words = "each term in with its own probability, independently"
    return SubsetPrior(log_prior=np.zeros(p + 1), log_odds=special.logit(each), words=words)


def _shared_probability(
    variables: list[SpikeAndSlabVariable], observed: Any, p: int
) -> SubsetPrior:
    probs = [variable.inclusion_prob for variable in variables]
    shared, *more = random_parents(probs)
    dist, trial = read_dist(shared), np.array([0.2, 0.7])
    used = random_parents(read_dist(observed).values.values(), [v.variable for v in variables])
    if not more and not shared.ndim and shared not in used and dist.kind in ("Beta", "Uniform"):
        a, b = (float(value[0]) for value in _numbers(dist).values())
        same = all(
            np.allclose(values.T, trial, rtol=1e-12)
            for values in BatchedFunction([shared], probs)(trial)
        )
        if same and (dist.kind == "Beta" or (a, b) == (0, 1)):
            return SubsetPrior.of(BetaBinomial(a, b) if dist.kind == "Beta" else BetaBinomial(), p)
    raise refusal(
        f"The inclusion_prob {shared.name!r} is not one Beta variable shared by all terms"
    )


def noise_prior(
    model: pm.Model,
    dist: Dist,
    shape: tuple[int, ...],
    outcome: FloatArray,
    from_prior_mean: FloatArray,
    coefficients: list[Any],
) -> tuple[KnownNoise | UnknownNoise, FloatArray | None]:
    """The law of σ, and the observations' relative precisions if they differ."""
    expression = dist.values["sigma"]
    if (known := constant(expression)) is not None:
        if not (known > 0).all():
            raise InputError(f"The sigma of {dist.rv.name!r} must be positive.")
        sigma, weights = _split(np.log(np.broadcast_to(known, shape).ravel().astype(float)))
        return KnownNoise(sigma=float(np.exp(sigma))), weights
    rv, *more = random_parents([expression])
    if more or np.prod(shape_of(rv)) != 1 or rv in coefficients or read_dist(rv).discrete:
        raise refusal(f"The sigma of {dist.rv.name!r} depends on more than one variable of its own")
    if set(random_parents(rv.owner.inputs)) & set(model.basic_RVs):
        raise refusal(f"The prior of {rv.name!r} has a random parameter")

    # log σ must be linear in the variable's logarithm (σ, σ², 1/σ²) or in the variable (log σ).
    trial, value = np.array([0.5, 1.0, 2.0, 5.0]), rv.type()
    as_value = (-1, *shape_of(rv))
    with np.errstate(all="ignore"):
        sigmas = BatchedFunction([rv], [expression])(trial.reshape(as_value))[0]
        logs = np.log([np.broadcast_to(row, shape).ravel() for row in sigmas])
    for logged, x in ((True, np.log(trial)), (False, trial)):
        slope = (logs[1, 0] - logs[0, 0]) / (x[1] - x[0])
        start = logs - slope * x[:, None]
        if slope != 0 and np.abs(start - start[0]).max() < 1e-9:
            (intercept, weights), is_logged = _split(start[0]), logged
            break
    else:
        raise refusal(f"The sigma of {dist.rv.name!r} is not a multiple of a power of {rv.name!r}")
    log_density = BatchedFunction([value], [pm.logp(rv, value)])

    def log_prior(log_sigma: FloatArray) -> FloatArray:
        x = (log_sigma - intercept) / slope
        with np.errstate(all="ignore"):
            values = log_density((np.exp(x) if is_logged else x).reshape(as_value))[0].ravel()
        return np.nan_to_num(values, nan=-np.inf, neginf=-np.inf) + x * is_logged

    precisions = np.ones(len(outcome)) if weights is None else weights
    spread = float(precisions @ (outcome - np.average(outcome, weights=precisions)) ** 2)
    most = max(float(precisions @ outcome**2), float(precisions @ from_prior_mean**2)) or 1.0
    noise = UnknownNoise.tabulate(
        rv.name, log_prior, len(outcome), 1e-13 * (spread or most), 1e4 * most
    )
    return noise, weights


def _split(log_sigmas: FloatArray) -> tuple[float, FloatArray | None]:
    typical = float(log_sigmas.mean())
    return typical, np.exp(2 * (typical - log_sigmas)) if np.ptp(log_sigmas) else None
