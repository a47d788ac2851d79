"""The mass that a prior keeps once weights are put on it: by simulation, else by integration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from scipy import special

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import BFTestError
from pymc_bftest.estimators.modes.starts import highest
from pymc_bftest.integration.integrator import Integrator
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.prior_draws import PriorSampler, prior_points
from pymc_bftest.model.reparameterise import likely_point, unwrap_angles
from pymc_bftest.numerics.budget import DEFAULT_BUDGET, Budget
from pymc_bftest.numerics.weights import has_reliable_error

PRIOR_REPLICATES, FIRST_SIZE = 16, 256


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
    limit = sampler.work + effort * DEFAULT_BUDGET.work() / 2
    size, replicates = FIRST_SIZE, PRIOR_REPLICATES
    while True:
        before = sampler.work
        logs = np.array(
            [sampler([log_weight], size, rng, sobol=True)[0] for _ in range(replicates)]
        )
        if sampler.guessed or np.isnan(logs).any() or np.isposinf(logs).any():
            return None
        mass, spent = _mean_weight(logs), sampler.work - before
        affordable = min((limit - sampler.work) / spent, 2**24 / logs.size)
        if (mass and mass.error <= target_error) or affordable < 2:
            return mass
        wanted = 2 * mass.error / target_error if mass else 16
        growth = 2 ** int(math.log2(np.clip(wanted, 2, affordable)))
        if growth * spent / replicates <= DEFAULT_BUDGET.work() / 4:  # this bounds the memory
            size *= growth
        else:
            replicates *= growth


def _mean_weight(logs: FloatArray) -> Mass | None:
    if not has_reliable_error(logs.ravel()):
        return None
    total = special.logsumexp(logs)
    shares = np.exp(logs - total)
    # Replicates of an indicator can agree by chance, but not to better than one draw.
    error = max(shares.sum(axis=1).std(ddof=1) * math.sqrt(len(logs)), shares.max())
    return Mass(float(total - math.log(logs.size)), float(error))


def integrated_mass(
    prior: pm.Model, angles: Sequence[Variable], rng: np.random.Generator, budget: Budget
) -> Mass | None:
    """The integral of a model that has no data; None if a check on it fails."""
    density = ModelDensity(prior)
    if angles:
        density = unwrap_angles(density, list(angles), likely_point(density, rng))
    try:
        estimate = Integrator(density, rng, budget).integrate().estimate
    except BFTestError:
        return None
    usable = estimate.passed and np.isfinite([estimate.log_value, estimate.error]).all()
    return Mass(estimate.log_value, estimate.error) if usable else None


def escaping_variables(prior: pm.Model, rng: np.random.Generator) -> list[str]:
    """The variables along which the density fails to fall off, so that its mass is infinite."""
    density = ModelDensity(prior)
    centre = highest(density.target, prior_points(density, 64, rng))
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
