"""Posterior draws without MCMC: the points of an estimate, resampled and completed."""

import math

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.integration.reduced_model import ReducedModel
from pymc_bftest.integration.route_loop import LEAST_SAMPLE, Integral
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.partitions import atoms_of
from pymc_bftest.model.prior_draws import PriorSampler
from pymc_bftest.model.reparameterise import moved_points
from pymc_bftest.numerics.budget import DEFAULT_BUDGET, Share
from pymc_bftest.numerics.machine import MAX_BATCH_ELEMENTS
from pymc_bftest.numerics.weights import LEAST_ESS, WeightedSample

#: Effective points for each draw that are aimed at, and the fewest that are accepted.
WANTED_PER_DRAW, LEAST_PER_DRAW = 4, 0.25


def posterior_points(
    integral: Integral, density: ModelDensity, size: int, rng: np.random.Generator
) -> FloatArray | None:
    """Equally weighted points in random order, in the columns of ``density``.

    None if the estimate has no points to give, or if they are too few or do not give it again.
    """
    model = integral.model
    if integral.estimate.draw is None or not model.has_conditional:
        return None
    with np.errstate(all="ignore"):
        sample = _large_sample(integral, WANTED_PER_DRAW * size, rng)
        if not sample.ess >= max(LEAST_PER_DRAW * size, LEAST_ESS):
            return None
        gap = abs(sample.log_mass - integral.estimate.log_value)
        if not gap <= 4 * math.hypot(sample.error, integral.estimate.error) + 1e-6:
            return None
        points = model.conditional_points(sample.resampled(size, rng), rng)
        points = _with_excluded_slabs(model, points, rng)
    if points is None or not np.isfinite(points).all():
        return None
    return moved_points(points, model.density, density)


def _large_sample(integral: Integral, wanted: float, rng: np.random.Generator) -> WeightedSample:
    """With that effective size, if a second, larger sample can afford to reach it."""
    draw, target = integral.estimate.draw, integral.model.target
    assert draw
    most = DEFAULT_BUDGET.count(
        target.cost, Share.REPAIR / 3, LEAST_SAMPLE, 4 * MAX_BATCH_ELEMENTS / max(target.dim, 1)
    )
    first = draw(size := int(np.clip(2 * wanted, LEAST_SAMPLE, most)), rng)
    if not 0 < first.ess < wanted / 2 or 2 * size > most:
        return first
    return draw(int(min(size * wanted / first.ess, most)), rng)


def _with_excluded_slabs(
    model: ReducedModel, points: FloatArray, rng: np.random.Generator
) -> FloatArray | None:
    """Excluded elements were integrated under a pseudo-prior. Their posterior is their prior."""
    density = model.density
    if model.partition.pseudo_priors(model.kept) is None:
        return points
    slabs, sampler = [atom.slab for atom in atoms_of(density.model)], PriorSampler(density, {})
    if density.model.potentials or any(density.parents_of(slab.owner.inputs) for slab in slabs):
        return None
    drawn = dict(zip((slab.name for slab in slabs), sampler(slabs, len(points), rng), strict=True))
    prior = density.unconstrain(density.constrain(points) | drawn)
    return None if sampler.guessed else np.where(model.partition.included(points), points, prior)
