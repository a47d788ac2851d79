"""The trapezoid rule around one mode, which converges exponentially on a smooth density.

The grid is stretched so that tails need few nodes, and grows outwards from the mode until the
density is negligible, so it follows any connected shape. Grids can agree with one another and all
miss what lies between their nodes, so the last one is run again at random shifts (Cranley and
Patterson, 1976), each of which is unbiased whatever the density. A density that is known to have
steps is left to importance sampling.
"""

import math

import numpy as np
from scipy import special
from scipy.stats import qmc

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.estimate import REPAIR_FACTOR, ROUGH_ERROR, Estimate, Goal
from pymc_bftest.estimators.modes import Modes
from pymc_bftest.estimators.sobol_weights import power_of_two
from pymc_bftest.estimators.target import Target

MOST_DIMENSIONS = 4
#: The spacing, in standard deviations, starts here and shrinks by the next factor.
FIRST_STEP = 1.3
REFINEMENT = 0.72
MOST_GRIDS = 12
#: For each multiple of the budget.
MOST_NODES = 130_000
#: The grid is close to even within this many standard deviations.
EVEN_RANGE = 3.0
#: Nodes this many nats below the tolerance end the grid's growth.
MARGIN = 4.0
#: The shifted grids get this share of the budget. After more grids than a smooth density needs, a
#: kink is likely, and with it a chance agreement, so they get the next.
SHIFTED_SHARE, SHIFTED_SHARE_IF_SLOW = 1 / 30, 1 / 3
USUAL_GRIDS = 5
#: They have this many nodes in all, or four grids' if that is more.
MOST_SHIFTED = 2**14
_BITS = 15


def quadrature(
    target: Target, modes: Modes, rng: np.random.Generator, goal: Goal
) -> Estimate | None:
    """None if the grids do not settle, or if shifting the last one changes its answer."""
    if target.stepped:
        return None
    if len(modes) != 1 or len(modes.free) != target.dim or target.dim > MOST_DIMENSIONS:
        return None
    tolerance = goal.error / 10
    grids = _Grids(target, modes, depth=MARGIN + target.dim - math.log(tolerance), goal=goal)
    values: list[float] = []
    error = math.inf
    while len(values) < MOST_GRIDS and error > tolerance:
        value = grids.integral(FIRST_STEP * REFINEMENT ** len(values))
        if value is None:
            break
        values.append(value)
        error = _error(values) if len(values) >= 3 else math.inf
        grids.allow(REPAIR_FACTOR / 3 if error > ROUGH_ERROR / 5 else 3)
    if error > tolerance:  # convergence was slow, so later grids would have added more
        error *= 3
    if not error <= (goal.target_error or ROUGH_ERROR):
        return None
    share = SHIFTED_SHARE_IF_SLOW if len(values) > USUAL_GRIDS else SHIFTED_SHARE
    gaps = grids.shifted_integrals(share, rng) - values[-1]
    if not np.abs(gaps).max() <= 3 * max(error, tolerance):
        return None
    return Estimate(
        log_value=values[-1],
        error=math.hypot(max(error, math.sqrt(np.mean(gaps**2))), tolerance / 20),
        method="quadrature",
        description=f"Quadrature on {grids.size:,} nodes",
        checks=modes.checks,
    )


def _error(values: list[float]) -> float:
    """The last change. Two grids can agree by chance, so the change before counts too.

    It counts for little if it was small or had itself fallen fast: exponential convergence.
    """
    *earlier, before, last = np.abs(np.diff(values))
    slowness = min(300 * before, before / (earlier[-1] + 1e-300) if earlier else 1)
    return float(max(last, before * np.clip(slowness, 0.02, 0.3)))


class _Grids:
    def __init__(self, target: Target, modes: Modes, depth: float, goal: Goal) -> None:
        self._target, self._modes, self._depth, self._goal = target, modes, depth, goal
        self._spent = 0
        self.allow(3)
        unconverged_points = modes.standardised(0, modes.unconverged_points) / EVEN_RANGE
        #: Where the last grid found mass, and every other point that is known to be high.
        self._seeds = np.vstack([np.zeros(target.dim), EVEN_RANGE * np.arcsinh(unconverged_points)])
        #: The last grid's nodes that hold mass, in whole steps, and its step.
        self._nodes, self._step = np.empty((0, target.dim), np.int64), 0.0
        self.size = 0

    def allow(self, budgets: float) -> None:
        """Set the limit on all the grids' work, as a multiple of the goal's budget."""
        self._limit = min(budgets * self._goal.work / self._target.cost, budgets * MOST_NODES)

    def integral(self, step: float) -> float | None:
        """None if the budget runs out or the density is undefined somewhere that matters."""
        dim = self._target.dim
        if self._spent + self.size / REFINEMENT**dim > self._limit:
            return None
        around = np.vstack([np.zeros(dim), np.eye(dim), -np.eye(dim)]).astype(np.int64)
        frontier = np.round(self._seeds / step).astype(np.int64)
        seen, kept, heights = np.empty(0, dtype=np.int64), [], np.empty(0)
        while len(frontier):
            nodes = (frontier[:, None] + around).reshape(-1, dim)
            keys, first = np.unique(_keys(nodes), return_index=True)
            new = ~np.isin(keys, seen, assume_unique=True)
            nodes, seen = nodes[first[new]], np.append(seen, keys[new])
            self._spent += len(nodes)
            if self._spent > self._limit or np.abs(nodes).max(initial=0) * step > 60:
                return None
            latest = self._heights(nodes * step)
            if not (latest < np.inf).all():
                return None
            heights = np.append(heights, latest)
            frontier = nodes[latest > heights.max() - self._depth]
            kept.append(frontier)
        self._nodes, self._step, self.size = np.vstack(kept), step, len(heights)
        self._seeds = self._nodes * step
        return float(self._total(heights))

    def shifted_integrals(self, share: float, rng: np.random.Generator) -> FloatArray:
        """The last grid's, at shifts that are random and together fill its cells evenly.

        Each copy is sheared too, so that its nodes do not line up along the axes.
        """
        dim, affordable = self._target.dim, share * self._goal.work / self._target.cost
        count = power_of_two(min(affordable, max(MOST_SHIFTED, 4 * self.size)) / self.size)
        shears = np.tril(rng.random((count, dim, dim)), -1)
        shears[1::2] = shears[1::2].mT
        shifts = qmc.Sobol(dim, rng=rng).random(count)[:, None] + self._nodes @ shears
        heights = self._heights(((self._nodes + shifts % 1 - 0.5) * self._step).reshape(-1, dim))
        return self._total(heights.reshape(count, -1))

    def _total(self, heights: FloatArray) -> FloatArray:
        volume = self._target.dim * math.log(self._step) + self._modes.log_volumes[0]
        return special.logsumexp(heights, axis=-1) + volume

    def _heights(self, t: FloatArray) -> FloatArray:
        if not len(t):
            return np.empty(0)
        peaks = self._modes.peaks
        points = peaks.points[0] + EVEN_RANGE * np.sinh(t / EVEN_RANGE) @ peaks.roots[0].T
        self._goal.advance(len(t) * self._target.cost)
        return self._target.log_density(points) + np.log(np.cosh(t / EVEN_RANGE)).sum(axis=1)


def _keys(nodes: IntArray) -> IntArray:
    return (nodes + 2 ** (_BITS - 1)) @ (1 << _BITS * np.arange(nodes.shape[1]))
