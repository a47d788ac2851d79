"""Finds where a density's mass lies, by annealing many independent chains from its prior.

Each chain ends in one mode. How the chains share out is not taken as a measure of the modes' mass;
they only have to find each one. They are never resampled, as that would lose the lighter modes.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.modes.starts import NEGLIGIBLE_DEPTH, with_positive_density
from pymc_bftest.estimators.smc.metric import LearnedMetric
from pymc_bftest.estimators.smc.population import GRADIENT_COST, Logistic, Population
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.budget import Budget, Share
from pymc_bftest.numerics.machine import TINY

LEAST_CHAINS, USUAL_CHAINS, MOST_CHAINS = 64, 128, 256
#: Each further exploration does this many times the work of the one before.
GROWTH, MOST_EXPLORATIONS = 4, 4
#: Each chain gives this many points, from its last moves.
KEPT_POINTS = 12
#: Up to this dimension, a redrawn coordinate may land in another mode. So there are many jumps at
#: the late temperatures, at which modes part.
MAX_DIM_MANY_JUMPS, MANY_JUMPS, LATE_BETA = 16, 12, 0.05


@dataclass(frozen=True, kw_only=True)
class Explorer:
    """What exploration needs.

    Attributes
    ----------
    prior : Target
        It need not be normalised, nor exactly the density of ``draw``.
    draw : callable
        Maps a size and a generator to prior draws, as rows.
    jumps : bool
        Whether a chain may leave its mode by redrawing coordinates.
    """

    target: Target
    prior: Target
    draw: Callable[[int, np.random.Generator], FloatArray]
    jumps: bool = True

    @classmethod
    def around(cls, target: Target, starts: FloatArray) -> "Explorer":
        """For a density whose prior is known only by some draws."""
        spread = Logistic.spanning(starts.T)
        return cls(target=target, prior=spread.target, draw=lambda n, rng: spread.draw(n, rng).T)


@dataclass(frozen=True)
class Exploration:
    """``runs`` has shape (chain, point, dim). The others say how the work was spent."""

    runs: FloatArray
    work: float
    size: int
    leaps: int
    #: Whether most trajectories were cut short.
    cramped: bool


class Explorations:
    """Of growing effort. Each is made once, however many surveys ask for it."""

    def __init__(self, explorer: Explorer, rng: np.random.Generator, budget: Budget) -> None:
        self._explorer, self._rng, self._budget = explorer, rng, budget
        self._made: list[Exploration] = []

    def runs(self, index: int) -> FloatArray | None:
        """None if so much effort is not affordable."""
        if index == len(self._made):
            last = self._made[-1] if self._made else None
            affordable = not last or GROWTH * last.work < self._budget.work(Share.REPAIR / 2)
            if index == MOST_EXPLORATIONS or not affordable:
                return None
            self._made.append(explore(self._explorer, self._rng, self._budget, last))
        return self._made[index].runs


def explore(
    explorer: Explorer, rng: np.random.Generator, budget: Budget, last: Exploration | None = None
) -> Exploration:
    """It does `GROWTH` times the work of ``last``: on longer trajectories, or on more particles."""
    target, dim = explorer.target, explorer.target.dim
    few = dim <= MAX_DIM_MANY_JUMPS
    most_steps = min(30 + dim // 4, 80)
    if last is None:
        leaps = math.ceil(dim**0.25) + (not few) if target.gradient else 4 + dim // 2
        cost = (target.cost + explorer.prior.cost + 16 * dim) * (most_steps + 20)
        cost *= 1 + 2 * few + (1 + leaps * GRADIENT_COST if target.gradient else leaps)
        size = budget.count(cost, Share.FIT, USUAL_CHAINS, MOST_CHAINS)
        size = min(size, budget.count(cost, Share.IMPROVE / 2, min(LEAST_CHAINS, 16 + 4 * dim)))
    elif last.cramped and not few:
        leaps, size = GROWTH * last.leaps, last.size
    else:
        leaps, size = last.leaps, GROWTH * last.size

    starts = with_positive_density(target, explorer.draw(size, rng), np.arange(dim))[0]
    if not len(starts):
        return Exploration(np.empty((0, KEPT_POINTS, dim)), 0.0, size, leaps, False)
    starts = starts[np.resize(rng.permutation(len(starts)), size)].T
    population = Population(explorer.prior, target, starts, size, rng, budget.advance)
    spread = Logistic.spanning(starts)
    metric = LearnedMetric(population, 1.7 * spread.scale)
    population.steps /= 2
    lengths: list[int] = []

    def move(jumps: int = 1) -> None:
        population.jump(spread, jumps * explorer.jumps)
        lengths.append(metric.move(leaps))

    for left in range(most_steps, 0, -1):
        beta = population.next_beta(0.5)
        if now := population.beta:  # in time to arrive, but never so fast as to quench the chains
            beta = min(max(min(beta, 2 * now), now ** (1 - 1 / left)), 1.0)
        population.reweight(beta if left > 1 else 1.0)
        move(MANY_JUMPS if few and population.beta > LATE_BETA else 1)
        if population.beta == 1:
            break
    for _ in range(most_steps // 4):  # until the particles have stopped climbing
        before = population.heights[1]
        for _ in range(4):
            move()
        if np.quantile(np.nan_to_num(population.heights[1] - before), 0.9) < 2 + 1.6 * dim**0.5:
            break
    kept = []
    for _ in range(KEPT_POINTS):
        move(0)
        kept.append(population.points.T)
    runs = np.stack(kept, axis=1)
    cramped = np.median(lengths) == leaps
    return Exploration(runs, population.work, size, leaps, bool(cramped))


def promising(target: Target, runs: FloatArray) -> FloatArray:
    """The runs that may hold mass, the likeliest first."""
    if not len(runs):
        return runs
    log_masses = rough_log_masses(target, runs)
    order = np.argsort(-log_masses)
    return runs[order[log_masses[order] > log_masses.max() - depth_of_doubt(target.dim)]]


def rough_log_masses(target: Target, runs: FloatArray) -> FloatArray:
    """As if each run's coordinates were independent and normal, less a constant."""
    some = runs[:, :: KEPT_POINTS // 3]
    heights = target.log_density(some.reshape(-1, target.dim)).reshape(some.shape[:2])
    log_masses = np.median(heights, axis=1) + np.log(runs.std(axis=1) + TINY).sum(axis=1)
    return np.nan_to_num(log_masses, nan=-1e300, neginf=-1e300)


def depth_of_doubt(dim: int) -> float:
    """A chain whose rough log mass is this far under the best holds no mass that counts."""
    return NEGLIGIBLE_DEPTH + dim / 2
