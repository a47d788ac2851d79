"""The mass that a prior keeps once weights are put on it: by simulation, else by integration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from scipy import special

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import BFTestError
from pymc_bftest.estimators.estimate import Estimate, Goal
from pymc_bftest.estimators.integrate import integrate
from pymc_bftest.estimators.modes import ModeHints
from pymc_bftest.model.circular import likely_point, unwrap_angles
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.prior_draws import PriorSampler, prior_points
from pymc_bftest.model.structure.discontinuities import find_discontinuities, irregular_columns
from pymc_bftest.model.structure.groups import sum_discrete
from pymc_bftest.model.structure.reduction import unreduced

REPLICATES = 16
FIRST_SIZE = 256
#: The default budget, in array elements, and the most that one replicate may hold.
WORK, WORK_AT_ONCE = 4e8, 2e8
#: Fewer effective draws than this, or a heavier tail, and the error bar cannot be trusted.
LEAST_EFFECTIVE, HEAVIEST_TAIL = 200, 0.4


@dataclass(frozen=True)
class Mass:
    log_value: float
    error: float


def simulated_mass(
    sampler: PriorSampler,
    log_weight: Variable,
    rng: np.random.Generator,
    target_error: float,
    *,
    effort: float,
) -> Mass | None:
    """The mean weight over scrambled Sobol draws; None if its error bar would not hold."""
    budget = sampler.work + effort * WORK
    size, replicates = FIRST_SIZE, REPLICATES
    while True:
        before = sampler.work
        logs = np.array(
            [sampler([log_weight], size, rng, sobol=True)[0] for _ in range(replicates)]
        )
        if sampler.guessed or np.isnan(logs).any() or np.isposinf(logs).any():
            return None
        mass, spent = _mean_weight(logs), sampler.work - before
        affordable = min((budget - sampler.work) / spent, 2**24 / logs.size)
        if (mass and mass.error <= target_error) or affordable < 2:
            return mass
        wanted = 2 * mass.error / target_error if mass else 16
        growth = 2 ** int(math.log2(np.clip(wanted, 2, affordable)))
        if growth * spent / replicates <= WORK_AT_ONCE:
            size *= growth
        else:
            replicates *= growth


def _mean_weight(logs: FloatArray) -> Mass | None:
    if logs.max() == -np.inf:
        return None
    total = special.logsumexp(logs)
    shares = np.exp(logs - total)
    n_largest = int(3 * math.sqrt(logs.size))
    largest = np.partition(logs.ravel(), -n_largest)[-n_largest:]
    if 1 / np.square(shares).sum() < LEAST_EFFECTIVE:
        return None
    # Hill's estimate of the Pareto shape; an indicator has no tail at all.
    largest = largest[largest > -np.inf]
    if (largest - largest.min()).mean() > HEAVIEST_TAIL:
        return None
    spread = shares.sum(axis=1).std(ddof=1) * math.sqrt(len(logs))
    # Replicates of an indicator can agree by chance, but not to better than one draw.
    return Mass(float(total - math.log(logs.size)), float(max(spread, shares.max())))


def integrated_mass(
    prior: pm.Model, angles: Sequence[Variable], rng: np.random.Generator, goal: Goal
) -> Mass | None:
    """The integral of a model that has no data; None if a check on it fails."""
    density = ModelDensity(prior)
    if angles:
        density = unwrap_angles(density, list(angles), likely_point(density, rng))
    try:
        estimate = _integral(density, prior_points(density, 256, rng), rng, goal)
    except BFTestError:
        return None
    usable = estimate.passed and np.isfinite([estimate.log_value, estimate.error]).all()
    return Mass(estimate.log_value, estimate.error) if usable else None


def _integral(
    density: ModelDensity, starts: FloatArray, rng: np.random.Generator, goal: Goal
) -> Estimate:
    steps = find_discontinuities(density, lambda: starts)
    if density.discrete.any():
        summed = sum_discrete(density, starts, posterior=False)
    else:
        summed = unreduced(density)
    starts = np.vstack([starts, steps.points])[:, summed.kept]
    if not len(summed.kept):
        total = float(summed.target.log_density(starts[:1])[0])
        return Estimate(log_value=total, error=summed.error, method="analytic", description="A sum")
    target = replace(summed.target, stepped=bool(steps.names))
    irregular = np.flatnonzero(np.isin(summed.kept, irregular_columns(density, steps)))
    hints = ModeHints(irregular=irregular)
    return integrate(target, starts, rng, goal, hints=hints).widened(summed.error)


def escaping_variables(prior: pm.Model, rng: np.random.Generator) -> list[str]:
    """The variables along which the density fails to fall off, so that its mass is infinite."""
    density = ModelDensity(prior)
    starts = prior_points(density, 64, rng)
    centre = starts[np.nan_to_num(density.log_density(starts), nan=-np.inf).argmax()]
    escaping = []
    for block in density.blocks:
        if block.discrete or not block.size:
            continue
        plain = prior.rvs_to_transforms[block.rv] is None
        # On a log scale floats end near 700. A plain tail must fall faster than 1 / distance.
        distances, least_fall = ([1e11, 1e12], math.log(10)) if plain else ([150.0, 300.0], 0.0)
        ends = np.eye(block.size)[[0, -1]]
        rays = np.zeros((6, density.dim))
        rays[:3, block.columns] = np.vstack([ends, np.ones(block.size)])
        rays[3:] = -rays[:3]
        near, far = (density.log_density(centre + distance * rays) for distance in distances)
        with np.errstate(invalid="ignore"):
            if (np.isposinf(far) | (near - far <= least_fall + 1e-6)).any():
                escaping.append(block.name)
    return escaping
