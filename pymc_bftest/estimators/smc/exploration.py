"""Finds where a density's mass lies, by tempering many small islands from its prior.

Each island ends in one mode, with a chance that grows with the mode's mass. How the islands share
out is not taken as a measure of that mass; they only have to find each mode.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators import proposals
from pymc_bftest.estimators.modes.starts import NEGLIGIBLE_DEPTH, with_positive_density
from pymc_bftest.estimators.proposals import Sample
from pymc_bftest.estimators.proposals.linear import Correlate, correlate
from pymc_bftest.estimators.smc.population import GRADIENT_COST, Logistic, Population
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.budget import Budget, Share
from pymc_bftest.numerics.machine import TINY

ISLANDS, LEAST_ISLAND, LARGEST_ISLAND = 32, 4, 64
#: Each further exploration does this many times the work of the one before.
GROWTH = 4
#: Each island gives this many points, from this many moves at the end.
KEPT_POINTS, KEPT_MOVES = 48, 12
#: Up to this dimension, a redrawn coordinate often lands in another mode.
MAX_DIM_MANY_JUMPS = 16


@dataclass(frozen=True, kw_only=True)
class Explorer:
    """What exploration needs. It may work in more coordinates than the integrand does.

    Attributes
    ----------
    prior : Target
        It need not be normalised, nor exactly the density of ``draw``.
    draw : callable
        Maps a size and a generator to prior draws, as rows.
    project : callable
        Maps rows to the integrand's coordinates.
    """

    target: Target
    prior: Target
    draw: Callable[[int, np.random.Generator], FloatArray]
    project: Callable[[FloatArray], FloatArray] = lambda points: points

    @classmethod
    def around(cls, target: Target, starts: FloatArray) -> "Explorer":
        """For a density whose prior is known only by some draws."""
        spread = Logistic.spanning(starts.T)
        return cls(target=target, prior=spread.target, draw=lambda n, rng: spread.draw(n, rng).T)


@dataclass(frozen=True)
class Exploration:
    """``islands`` has shape (island, point, dim). The others say how the work was spent."""

    islands: FloatArray
    work: float
    size: int
    leaps: int
    #: Whether most trajectories were cut short.
    cramped: bool


def explore(
    explorer: Explorer, rng: np.random.Generator, budget: Budget, last: Exploration | None = None
) -> Exploration:
    """It does `GROWTH` times the work of ``last``: on longer trajectories, or on more particles."""
    target, dim = explorer.target, explorer.target.dim
    jumps = 5 if (few := dim <= MAX_DIM_MANY_JUMPS) else 1
    most_steps = min(30 + dim // 4, 80)
    if last is None:
        leaps = math.ceil(dim**0.25) + (not few) if target.gradient else 4 + dim // 2
        cost = (target.cost + explorer.prior.cost + 16 * dim) * (most_steps + 2 * KEPT_MOVES)
        cost *= jumps + (1 + leaps * GRADIENT_COST if target.gradient else leaps)
        size = budget.count(cost, Share.FIT, most=ISLANDS * LARGEST_ISLAND)
    elif last.cramped and not few:
        leaps, size = GROWTH * last.leaps, last.size
    else:
        leaps, size = last.leaps, GROWTH * last.size
    islands = ISLANDS if size > ISLANDS * LEAST_ISLAND / 16 else ISLANDS // 2
    size = islands * max(size // islands, LEAST_ISLAND)

    starts = with_positive_density(target, explorer.draw(size, rng), np.arange(dim))[0]
    if not len(starts):
        return Exploration(np.empty((0, KEPT_POINTS, dim)), 0.0, size, leaps, False)
    starts = starts[np.resize(rng.permutation(len(starts)), size)].T
    population = Population(explorer.prior, target, starts, islands, rng, budget.advance)
    spread, metric = Logistic.spanning(starts), _Metric(islands)
    population.steps /= 2
    lengths: list[int] = []

    def move() -> None:
        metric.update(population)
        population.jump(spread, jumps)
        lengths.append(population.move(leaps, metric, adapt=True))

    for left in range(most_steps, 0, -1):
        beta = population.next_beta(0.7)
        if now := population.beta:  # in time to arrive, but never so fast as to quench the islands
            beta = min(max(min(beta, 2 * now), now ** (1 - 1 / left)), 1.0)
        population.reweight(beta if left > 1 else 1.0, always_resample=beta == 1 or left == 1)
        move()
        if population.beta == 1:
            break
    for _ in range(most_steps // 4):  # until the particles have stopped climbing
        before = population.heights[1]
        for _ in range(4):
            move()
        if np.quantile(population.heights[1] - before, 0.6) < 0.5 * math.sqrt(dim):
            break
    kept = []
    for _ in range(KEPT_MOVES):
        move()
        kept.append(population.points.T.reshape(islands, -1, dim)[:, : KEPT_POINTS // 4])
    points = np.concatenate(kept, axis=1)
    points = points[:, np.linspace(0, points.shape[1] - 1, KEPT_POINTS).astype(int)]
    cramped = population.smooth and np.median(lengths) == leaps
    flat = explorer.project(points.reshape(-1, dim))
    return Exploration(
        flat.reshape(islands, KEPT_POINTS, -1), population.work, size, leaps, cramped
    )


def promising(target: Target, islands: FloatArray) -> FloatArray:
    """The islands that may hold mass, the likeliest first."""
    if not len(islands):
        return islands
    log_masses = rough_log_masses(target, islands)
    order = np.argsort(-log_masses)
    return islands[order[log_masses[order] > log_masses.max() - depth_of_doubt(target.dim)]]


def rough_log_masses(target: Target, islands: FloatArray) -> FloatArray:
    """As if each island's coordinates were independent and normal, less a constant."""
    some = islands[:, :: KEPT_POINTS // 8]
    heights = target.log_density(some.reshape(-1, target.dim)).reshape(some.shape[:2])
    widths = np.median(np.abs(islands - np.median(islands, axis=1, keepdims=True)), axis=1)
    return np.nan_to_num(np.median(heights, axis=1) + np.log(widths + TINY).sum(axis=1), nan=-1e300)


def depth_of_doubt(dim: int) -> float:
    """An island whose rough log mass is this far under the best holds no mass that counts."""
    return NEGLIGIBLE_DEPTH + dim / 2


class _Metric:
    """A root of the covariance within modes, from the last few moves of the population."""

    def __init__(self, islands: int) -> None:
        self._islands, self._count = islands, 0
        self._recent: list[tuple[FloatArray, FloatArray | None]] = []
        self._scale, self._shape = np.ones((1, 1)), list[Correlate]()

    def times(self, z: FloatArray) -> FloatArray:
        return self._scale * (self._shape[0].times(z) if self._shape else z)

    def transposed(self, g: FloatArray) -> FloatArray:
        return self._shape[0].times(self._scale * g) if self._shape else self._scale * g

    def update(self, population: Population) -> None:
        (dim, size), gradients = population.points.shape, population.gradients
        grouped = population.points.reshape(dim, self._islands, -1)
        deviations = (grouped - grouped.mean(axis=2, keepdims=True)).reshape(dim, size)
        some = slice(None, None, max(1, size // (100 + 4 * dim)))
        latest = deviations[:, some], None if gradients is None else gradients[:, some]
        self._recent, self._count = [*self._recent[-2:], latest], self._count + 1
        if self._count % 3 != 1:
            return
        x = np.hstack([each for each, _ in self._recent])
        scale = _spread(x)
        if gradients is None:
            g, scale = None, np.where(scale > TINY, scale, self._scale)
        else:
            g = np.hstack([each for _, each in self._recent if each is not None])
            # Given the others, a coordinate's spread is one over its gradient's. Clones show less.
            given = 1 / np.maximum(_spread(g), 1e-3 / np.maximum(scale, 1e-100))
            scale = np.sqrt(np.maximum(scale, given) * given)
            g = g * scale
        x = x / scale
        # A few particles far up a wall must not set the shape for all.
        lengths = np.square(x).sum(axis=0) + (0 if g is None else np.square(g).sum(axis=0))
        usual = lengths <= np.quantile(lengths, 0.85)
        sample = Sample(x[:, usual], None if g is None else g[:, usual])
        rank = dim if 4 * dim < usual.sum() else min(dim, usual.sum() // 8, 24)
        fitted = proposals.fit([lambda each: correlate(each, rank)], sample).layers[:-1]
        self._scale = scale
        self._shape = [
            replace(layer, stretches=layer.stretches.clip(1e-4, 1e2))
            for layer in fitted
            if isinstance(layer, Correlate)
        ]


def _spread(rows: FloatArray) -> FloatArray:
    """A standard deviation about zero that outliers do not move."""
    return np.quantile(np.abs(rows), 0.68, axis=1, keepdims=True)
