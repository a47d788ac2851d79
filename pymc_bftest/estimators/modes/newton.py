"""Newton's method from many starts at once, with each mode's shape as a by-product.

Each start keeps a ``root``: a matrix whose columns are about one standard deviation long.
Differences are taken along those columns, so scales from 1e-8 to 1e8 need no tuning. A coordinate
whose row of the root is zero stays fixed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.target import Target

MOST_ITERATIONS = 60
#: A run ends when Newton's method expects to gain less than this, in nats.
LEAST_GAIN = 1e-4
FIRST_STEPS = np.array([1.0, 0.4, 3.0])
SHORT_STEPS = np.array([0.1, 0.02, 3e-3, 3e-4, 1e-5, 1e-7])
#: A root's columns grow or shrink by at most this factor in one iteration.
LARGEST_RESCALING = 30.0
#: LAPACK fails on entries whose squares overflow, as they do far up an exponential wall.
LARGEST_CURVATURE = 1e100

#: Labels each point with the cell of the space that it lies in. A run stays in its cell.
type Labeller = Callable[[FloatArray], IntArray]


def one_cell(points: FloatArray) -> IntArray:
    return np.zeros(len(points), dtype=np.intp)


@dataclass(frozen=True)
class Peaks:
    """Where runs of Newton's method ended.

    ``regular`` says that the density falls away on every side, and ``stationary`` that the gradient
    vanishes there, as it does not at an edge or a kink. ``heights`` are log densities.
    """

    points: FloatArray
    roots: FloatArray
    heights: FloatArray
    labels: IntArray
    regular: np.ndarray
    stationary: np.ndarray

    def __len__(self) -> int:
        return len(self.heights)

    def __getitem__(self, which: Any) -> "Peaks":
        return Peaks(*(array[which] for array in vars(self).values()))

    def __add__(self, other: "Peaks") -> "Peaks":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Peaks(*map(np.concatenate, pairs))


def cost_of_ascent(target: Target, n_free: int) -> float:
    """The typical work for one start."""
    evaluations = 2 * n_free + 5 if target.gradient else n_free * (n_free + 1) + 5
    return 15 * (evaluations * target.cost + 3 * n_free**3 + 300 * n_free**2)


def ascend(
    target: Target, starts: FloatArray, roots: FloatArray, label: Labeller = one_cell
) -> Peaks:
    ascent = _Ascent(target, starts, roots, label)
    active = np.flatnonzero(np.isfinite(ascent.heights))
    with np.errstate(all="ignore"):
        for _ in range(MOST_ITERATIONS):
            if len(active):
                active = active[ascent.step(active)]
        regular = np.isfinite(ascent.heights)
        regular[active] = False
        ascent.measure_widths(regular)
    # In a funnel, a run stops only when it runs out of digits.
    widths = np.linalg.norm(ascent.roots, axis=1).min(axis=1)
    regular &= widths > 1e-11 * np.abs(ascent.points).max(axis=1)
    return Peaks(
        ascent.points, ascent.roots, ascent.heights, ascent.labels, regular, ascent.stationary
    )


def polish(target: Target, peaks: Peaks) -> Peaks:
    """Takes regular peaks to full precision: `ascend` stops where rounding hides its gains.

    Without a gradient the differences are a whole standard deviation wide, which is exact only for
    a normal density.
    """
    points, (count, dim, _) = peaks.points, peaks.roots.shape
    for _ in range(2):
        if target.gradient:
            slopes = np.einsum("mi,mij->mj", target.gradient(points), peaks.roots)
        else:
            sides = (points[:, None] + sign * peaks.roots.mT for sign in (1, -1))
            up, down = (target.log_density(side.reshape(-1, dim)) for side in sides)
            slopes = (up - down).reshape(count, -1) / 2
        moved = points + np.einsum("mij,mj->mi", peaks.roots, slopes)
        no_lower = target.log_density(moved) > peaks.heights - LEAST_GAIN / 100
        points = np.where(no_lower[:, None], moved, points)
    return replace(peaks, points=points, heights=target.log_density(points))


class _Ascent:
    def __init__(
        self, target: Target, starts: FloatArray, roots: FloatArray, label: Labeller
    ) -> None:
        self.target, self.label = target, label
        self.points = starts.copy()
        self.roots = np.broadcast_to(roots, (len(starts), *roots.shape[-2:])).copy()
        self.labels = label(starts)
        self.stationary = np.zeros(len(starts), dtype=bool)
        self.heights = self._heights(np.arange(len(starts)), starts[:, None])[:, 0]

    def step(self, active: IntArray) -> np.ndarray:
        """Move the ``active`` runs, and say which of them should go on."""
        slope, curvature = self._derivatives(active)
        usable = np.isfinite(slope).all(axis=1) & np.isfinite(curvature).all(axis=(1, 2))
        # Differences that reach past the support call for shorter ones.
        slope[~usable], curvature[~usable] = 0, -100 * np.eye(slope.shape[1])
        values, axes = np.linalg.eigh(-curvature.clip(-LARGEST_CURVATURE, LARGEST_CURVATURE))
        lengths = (np.abs(values) ** -0.5).clip(1 / LARGEST_RESCALING, LARGEST_RESCALING)
        self.roots[active] = self.roots[active] @ axes * lengths[:, None]
        newton = np.einsum("mij,mi->mj", axes, slope) * lengths
        direction = np.einsum("mij,mj->mi", self.roots[active], newton)
        moved = self._line_search(active, direction, FIRST_STEPS)
        close = np.square(newton).sum(axis=1) < 2 * LEAST_GAIN
        self.stationary[active] = usable & (np.square(newton).sum(axis=1) < 0.01)
        retry = ~moved & ~close
        moved[retry] = self._line_search(active[retry], direction[retry], SHORT_STEPS)
        rescaling = np.abs(np.log(lengths)).max(axis=1) > 1
        return rescaling | (moved & ~close)

    def measure_widths(self, regular: np.ndarray) -> None:
        """Rescale each column until a step along it loses about half a nat, as for a normal.

        That leaves smooth modes alone, and gives kinks and edges a width that curvature cannot.
        Where the density rises or stays level instead, ``regular`` is cleared.
        """
        runs, columns = np.nonzero(np.broadcast_to(regular[:, None], self.roots.shape[::2]))
        bounded = np.zeros(self.roots.shape[::2], dtype=bool)
        for _ in range(30):
            if not len(runs):
                break
            steps = self.roots[runs, :, columns][:, None] * np.array([[1.0], [-1.0]])
            sides = self._heights(runs, self.points[runs, None] + steps)
            drops = self.heights[runs, None] - sides
            regular[runs[drops.min(axis=1) < -0.05]] = False
            drop = np.minimum(drops.mean(axis=1), 2 * drops.min(axis=1))
            # Between two edges of the support, any step that fits will do.
            bounded[runs, columns] |= np.isinf(drop)
            enough = (drop > 0.25) | bounded[runs, columns]
            wrong = regular[runs] & ~(enough & (drop < 1))
            runs, columns = runs[wrong], columns[wrong]
            factors = np.sqrt(0.5 / drop[wrong].clip(1e-3, 200))
            self.roots[runs, :, columns] *= factors[:, None] ** 0.7
        regular[runs] = False

    def _line_search(
        self, active: IntArray, direction: FloatArray, steps: FloatArray
    ) -> np.ndarray:
        trials = self.points[active, None] + steps[:, None] * direction[:, None]
        heights = self._heights(active, trials)
        best = heights.argmax(axis=1)
        gain = heights.max(axis=1) - self.heights[active]
        higher = gain > 0
        self.points[active[higher]] = trials[higher, best[higher]]
        self.heights[active[higher]] = heights[higher, best[higher]]
        return gain > LEAST_GAIN / 100

    def _heights(self, runs: IntArray, trials: FloatArray) -> FloatArray:
        """The log density at (run, trial, dim) points; -inf outside the run's cell."""
        flat = trials.reshape(-1, trials.shape[-1])
        if not len(flat):
            return np.empty(trials.shape[:2])
        values = self.target.log_density(flat).reshape(trials.shape[:2])
        inside = self.label(flat).reshape(values.shape) == self.labels[runs, None]
        return np.where(inside & np.isfinite(values), values, -np.inf)

    def _derivatives(self, active: IntArray) -> tuple[FloatArray, FloatArray]:
        """The gradient and Hessian along each root's columns."""
        points, roots, heights = self.points[active, None], self.roots[active], self.heights[active]
        _, dim, free = roots.shape
        unit = np.eye(free)
        if self.target.gradient:
            moves = 0.01 * np.vstack([np.zeros(free), unit]) @ roots.mT
            slopes = self.target.gradient((points + moves).reshape(-1, dim)).reshape(moves.shape)
            slopes = slopes @ roots
            curvature = (slopes[:, 1:] - slopes[:, :1]) / 0.01
            return slopes[:, 0], (curvature + curvature.mT) / 2
        # The step must outgrow the rounding error of a log density that is far from its peak.
        step = np.maximum(0.03, 1e-6 * np.sqrt(np.abs(heights)))[:, None]
        i, j = np.triu_indices(free, 1)
        moves = np.vstack([unit, -unit, unit[i] + unit[j]]) @ roots.mT * step[..., None]
        rises = self._heights(active, points + moves) - heights[:, None]
        up, down, both = np.split(rises, [free, 2 * free], axis=1)
        curvature = (up + down)[..., None] * unit
        curvature[:, i, j] = curvature[:, j, i] = both - up[:, i] - up[:, j]
        return (up - down) / (2 * step), curvature / step[..., None] ** 2
