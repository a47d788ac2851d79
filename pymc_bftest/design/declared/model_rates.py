"""The rate of evidence between two models, from their projections of the truth.

A model's projection is the parameter value nearest to the truth in Kullback-Leibler divergence.
It is found by maximising the likelihood of many simulated data sets together.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm

from pymc_bftest.arguments import FloatArray
from pymc_bftest.design.rates import BEYOND_POWERS, Theory
from pymc_bftest.design.simulation.observed import Data
from pymc_bftest.design.simulation.replicates import ReplicatedLikelihood
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.estimators.modes.newton import ascend
from pymc_bftest.estimators.target import Target
from pymc_bftest.model.partitions import as_nonlocal
from pymc_bftest.model.prior_draws import prior_points

MOST_PARAMETERS = 30
#: A bounded parameter that is this uncertain on its unconstrained scale is at its bound.
BOUNDARY_WIDTH = 0.1


@dataclass(frozen=True)
class Projection:
    """``order`` is the summed order of the prior's zeros there, infinite if beyond any power."""

    log_likelihoods: FloatArray
    dim: int
    regular: bool
    order: float


def replicates_for(observations: int, dim: int, *, latent: bool) -> int:
    """As many data sets as can be fitted in about a second."""
    if dim > MOST_PARAMETERS:
        raise UnsupportedModelError(f"a model has more than {MOST_PARAMETERS} parameters")
    return int(np.clip(2e6 / (dim**2 + 10) / observations, 10, 40 if latent else 2000))


def project(
    model: pm.Model, datasets: Sequence[Data], latent: Collection[str], rng: np.random.Generator
) -> Projection:
    likelihood = ReplicatedLikelihood(model, datasets, latent)
    if not (dim := len(likelihood.columns)):
        return Projection(likelihood(np.empty((1, 0)))[0], 0, True, 0)
    target = Target(dim=dim, log_density=lambda points: likelihood(points).sum(axis=1), cost=1)
    starts = prior_points(likelihood.density, 32, rng)[:, likelihood.columns]
    with np.errstate(all="ignore"):
        best = np.argsort(-np.nan_to_num(target.log_density(starts), nan=-np.inf))[:2]
    roots = np.diag(np.median(np.abs(starts - np.median(starts, axis=0)), axis=0) / 30)
    peaks = ascend(target, starts[best], roots)
    if not np.isfinite(peaks.heights).any():
        raise UnsupportedModelError("a model gives the true data no probability")
    top = int(peaks.heights.argmax())
    point = peaks.points[top][None]
    [widths] = likelihood.embed(np.linalg.norm(peaks.roots[top], axis=1)[None])
    bounded = [b for b in likelihood.blocks if model.rvs_to_transforms[b.rv] is not None]
    inside = all((widths[block.columns] < BOUNDARY_WIDTH).all() for block in bounded)
    order = _order_of_zeros(likelihood, likelihood.embed(point), widths)
    return Projection(likelihood(point)[0], dim, bool(peaks.regular[top]) and inside, order)


def _order_of_zeros(
    likelihood: ReplicatedLikelihood, point: FloatArray, widths: FloatArray
) -> float:
    """The summed order of the nonlocal priors whose zeros lie at ``point``."""
    total = 0.0
    for block in likelihood.blocks:
        if (prior := as_nonlocal(block.rv)) is not None:
            order = math.inf if prior.order is None else prior.order
            [gaps], [orders] = likelihood.density.function([block.rv - prior.centre, order])(point)
            at_zero = np.abs(gaps) < 5 * widths[block.columns].reshape(block.shape)
            total += float(np.where(at_zero, orders, 0).sum())
    return total


def rate_between(alternative: Projection, null: Projection, n: int) -> Theory:
    gains = alternative.log_likelihoods - null.log_likelihoods
    error = float(gains.std(ddof=1)) / math.sqrt(len(gains))
    if abs(gains.mean()) > max(4 * error, (alternative.dim + null.dim) / len(gains)):
        return Theory.gap(float(gains.mean()) / n, error / n)
    if not (alternative.regular and null.regular):
        return Theory.unknown(
            "null",
            "both models reach the truth, but on a boundary (such as a variance of zero) or where "
            "a parameter is not identified, so -(d1 - d0)/2 log n does not apply",
        )
    if alternative.order == math.inf and null.order < math.inf:
        return BEYOND_POWERS
    if null.order == math.inf:
        return Theory.unknown("null", "the null's prior vanishes at the truth")
    return Theory.occam(alternative.dim - null.dim, alternative.order - null.order)
