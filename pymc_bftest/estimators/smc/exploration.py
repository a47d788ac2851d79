"""Finds where a density's mass lies, by tempering many small islands from its prior.

Each island ends in one mode, with a chance that grows with the mode's mass. How the islands share
out is not taken as a measure of that mass; they only have to find each mode.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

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
#: Each island gives this many points, from its last moves.
KEPT_POINTS = 48
#: Up to this dimension, a redrawn coordinate may land in another mode. So there are many jumps at
#: the late temperatures, at which modes part.
MAX_DIM_MANY_JUMPS, MANY_JUMPS, LATE_BETA = 16, 12, 0.05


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
    few = dim <= MAX_DIM_MANY_JUMPS
    most_steps = min(30 + dim // 4, 80)
    if last is None:
        leaps = math.ceil(dim**0.25) + (not few) if target.gradient else 4 + dim // 2
        cost = (target.cost + explorer.prior.cost + 16 * dim) * (most_steps + 20)
        cost *= 1 + 2 * few + (1 + leaps * GRADIENT_COST if target.gradient else leaps)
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

    def move(jumps: int = 1) -> None:
        population.jump(spread, jumps)
        metric.update(population)
        lengths.append(population.move(leaps, metric, adapt=True))

    for left in range(most_steps, 0, -1):
        beta = population.next_beta(0.7)
        if now := population.beta:  # in time to arrive, but never so fast as to quench the islands
            beta = min(max(min(beta, 2 * now), now ** (1 - 1 / left)), 1.0)
        population.reweight(beta if left > 1 else 1.0, always_resample=beta == 1 or left == 1)
        move(MANY_JUMPS if few and population.beta > LATE_BETA else 1)
        if population.beta == 1:
            break
    for _ in range(most_steps // 4):  # until the particles have stopped climbing
        before = population.heights[1]
        for _ in range(4):
            move()
        if np.quantile(population.heights[1] - before, 0.6) < 0.5 * math.sqrt(dim):
            break
    kept = []
    for _ in range(max(4, math.ceil(KEPT_POINTS * islands / size))):
        move(0)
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
    some = islands[:, :: KEPT_POINTS // 8]
    heights = target.log_density(some.reshape(-1, target.dim)).reshape(some.shape[:2])
    return rough_log_mass(islands, heights)


def rough_log_mass(points: FloatArray, heights: FloatArray) -> FloatArray:
    """As if the coordinates were independent and normal, less a constant. It takes stacks too."""
    widths = np.median(np.abs(points - np.median(points, axis=-2, keepdims=True)), axis=-2)
    log_mass = np.median(heights, axis=-1) + np.log(widths + TINY).sum(axis=-1)
    return np.nan_to_num(log_mass, nan=-1e300, neginf=-1e300)


def depth_of_doubt(dim: int) -> float:
    """An island whose rough log mass is this far under the best holds no mass that counts."""
    return NEGLIGIBLE_DEPTH + dim / 2


class _Metric:
    """A root of the covariance within modes. Each island has its own scales, as modes differ."""

    def __init__(self, islands: int) -> None:
        self._islands, self._count = islands, 0
        self._recent: list[tuple[FloatArray, FloatArray | None]] = []
        self._log_scales: FloatArray | None = None
        self._stretch, self._shape = np.ones((1, 1)), list[Correlate]()

    def times(self, z: FloatArray) -> FloatArray:
        return self._scale * (self._shape[0].times(z) if self._shape else z)

    def transposed(self, g: FloatArray) -> FloatArray:
        return self._shape[0].times(self._scale * g) if self._shape else self._scale * g

    def update(self, population: Population) -> None:
        (dim, size), gradients = population.points.shape, population.gradients
        grouped = population.points.reshape(dim, self._islands, -1)
        x = (grouped - grouped.mean(axis=2, keepdims=True)).reshape(dim, size)
        if gradients is None:
            own = np.log(np.maximum(_spread(x), TINY)) + np.zeros((dim, self._islands))
        else:
            # Given the others, a coordinate's spread is one over its gradient's.
            own = -np.log(1.25 * np.abs(gradients).reshape(grouped.shape).mean(axis=2) + TINY)
            own = np.minimum(own, np.log(30 * population.points.std(axis=1, keepdims=True) + TINY))
        before = own if self._log_scales is None else self._log_scales
        self._log_scales = before + (own - before).clip(-4, 4) / 3
        scale = np.exp(self._log_scales).repeat(size // self._islands, axis=1)
        some = slice(None, None, max(1, size // (100 + 4 * dim)))
        latest = (x / scale)[:, some], None if gradients is None else (gradients * scale)[:, some]
        self._recent, self._count = [*self._recent[-2:], latest], self._count + 1
        if self._count % 3 == 1:
            self._fit_shape()
        self._scale = scale * self._stretch

    def _fit_shape(self) -> None:
        x, slopes = (
            np.hstack([x for x, _ in self._recent]),
            [g for _, g in self._recent if g is not None],
        )
        self._stretch = np.sqrt(np.maximum(_spread(x), 1))
        x, g = x / self._stretch, np.hstack(slopes) * self._stretch if slopes else None
        # A few particles far up a wall must not set the shape for all.
        lengths = np.square(x).sum(axis=0) + (0 if g is None else np.square(g).sum(axis=0))
        dim, usual = len(x), lengths <= np.quantile(lengths, 0.85)
        sample = Sample(x[:, usual], None if g is None else g[:, usual])
        rank = dim if 4 * dim < usual.sum() else min(dim, usual.sum() // 8, 24)
        self._shape = [
            replace(layer, stretches=layer.stretches.clip(1e-4, 1e2))
            for layer in proposals.fit([partial(correlate, rank=rank)], sample).layers
            if isinstance(layer, Correlate)
        ]


def _spread(rows: FloatArray) -> FloatArray:
    """A standard deviation about zero that outliers do not move."""
    return np.quantile(np.abs(rows), 0.68, axis=1, keepdims=True)
