"""Finds the modes of a density, the ones that no chain visited included."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy import spatial, special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import LimitError
from pymc_bftest.estimators.estimate import Goal
from pymc_bftest.estimators.newton import Labeller, Peaks, ascend, cost_of_climb, one_cell
from pymc_bftest.estimators.starts import (
    along_line,
    best_and_any,
    in_another_basin,
    local_maxima,
    with_positive_density,
)
from pymc_bftest.estimators.target import Target
from pymc_bftest.results.checks import Check

#: A mode with less than this share of the mass is neither followed up nor integrated.
NEGLIGIBLE = 1e-9
MOST_MODES = 60_000
#: Modes in one cell are told apart by distance, at a cost that grows with their number.
MOST_MODES_IN_CELL = 130
FIRST_STARTS = 24
MOST_BATCHES = 5
#: Of the first starts that the budget does not cover, this many are climbed if they look promising.
MOST_BEYOND_BUDGET = 6
#: A scan of one dimension with this many points finds more than further starts would.
THOROUGH_SCAN = 2**13


@dataclass(frozen=True, kw_only=True)
class ModeHints:
    """What the model's structure says about where its modes are.

    Attributes
    ----------
    fixed : ndarray
        Discrete columns, which are summed over. They must be part of the label.
    label : callable
        Labels points by cell, such as the signs of coefficients whose prior vanishes at zero.
    variants : callable
        Maps one point to a start in each cell that must be tried.
    neighbours : callable
        Maps modes to starts near other modes, and to the row that each came from.
    irregular : ndarray
        Columns whose prior is a mixture or has steps, and so may have a narrow spike.
    advice : str
        The way out if there are too many modes.
    """

    fixed: IntArray = field(default_factory=lambda: np.empty(0, dtype=np.intp))
    label: Labeller = one_cell
    variants: Callable[[FloatArray], FloatArray] | None = None
    neighbours: Callable[[FloatArray], tuple[FloatArray, IntArray]] | None = None
    irregular: IntArray = field(default_factory=lambda: np.empty(0, dtype=np.intp))
    advice: str = "Remove the symmetry or periodicity that causes them, for instance by ordering."

    @property
    def has_cells(self) -> bool:
        return self.label is not one_cell


@dataclass(frozen=True)
class Modes:
    """Distinct regular peaks, the heaviest first, and the ends of climbs that found none."""

    peaks: Peaks
    free: IntArray
    unconverged_points: FloatArray
    checks: tuple[Check, ...] = ()

    def __len__(self) -> int:
        return len(self.peaks)

    @property
    def log_volumes(self) -> FloatArray:
        return np.linalg.slogdet(self.peaks.roots[:, self.free])[1]

    @property
    def log_masses(self) -> FloatArray:
        return self.peaks.heights + self.log_volumes + len(self.free) * math.log(2 * math.pi) / 2

    def standardised(self, index: int, points: FloatArray) -> FloatArray:
        """``points`` in standard deviations from one mode."""
        offsets = (points - self.peaks.points[index])[:, self.free]
        return offsets @ np.linalg.inv(self.peaks.roots[index, self.free]).T


def find_modes(
    target: Target, likely: FloatArray, spread: FloatArray, hints: ModeHints, goal: Goal
) -> Modes:
    """Climb from every ``likely`` point, and from as many ``spread`` ones as the budget allows."""
    free = np.setdiff1d(np.arange(target.dim), hints.fixed)
    usable, heights = with_positive_density(target, spread, free)
    search = _ModeSearch(
        target, np.vstack([likely, usable if len(usable) else spread]), free, hints, goal
    )
    size = int(np.clip(goal.work / 25 / search.cost, 0 if len(likely) else 3, FIRST_STARTS))
    ranked = best_and_any(usable, heights)
    search.climb(np.vstack([likely, ranked[:size]]))
    if len(search.found) and not hints.has_cells:
        peak = search.modes().peaks.points[0]
        apart = in_another_basin(target, ranked[size:FIRST_STARTS], peak)
        search.climb(apart[:MOST_BEYOND_BUDGET])
    tops, reaches = (part[: max(size, 3)] for part in local_maxima(usable, heights, search.widths))
    search.climb(tops, search.root * np.minimum(3 * reaches, 1)[:, None, None])
    affordable = int(goal.work / target.cost)
    scan_size = min(2 * affordable, 2**16) if search.rugged else min(affordable // 10, 2**12)
    if target.dim == 1 and not hints.has_cells and scan_size > len(usable) > 1:
        crests, spacings = along_line(target, usable, scan_size)
        search.climb(crests, spacings[:, None, None])
        if scan_size >= THOROUGH_SCAN:
            search.continue_spacings()
            return search.modes()
    if hints.variants and len(search.found):
        search.climb(hints.variants(search.modes().peaks.points[0]))
    search.follow_neighbours()

    # A second peak in any cell shows a rugged density, so go on until more starts find no more.
    used, news = max(size, 3), 0.0
    for _ in range(MOST_BATCHES if search.rugged else 0):
        starts, before = ranked[used : 2 * used], len(search.found)
        if not len(starts):
            break
        search.climb(starts)
        news, used = (len(search.found) - before) / len(starts), 2 * used
        search.follow_neighbours()
        if not news:
            break
    search.continue_spacings()
    advice = f"The posterior has more modes than a search can find. {hints.advice}"
    check = Check.at_most("share of late starts that found a new mode", news, 0.1, advice)
    return search.modes((check,) if news else ())


class _ModeSearch:
    def __init__(
        self, target: Target, points: FloatArray, free: IntArray, hints: ModeHints, goal: Goal
    ) -> None:
        self.target, self.hints, self.goal = target, hints, goal
        self.free = free
        self.cost = cost_of_climb(target, len(self.free))
        low, high = np.quantile(points, [0.25, 0.75], axis=0)
        self.widths = np.where(high > low, high - low, 1.0)
        self.root = np.diag(self.widths / 10)[:, self.free]
        self.found = ascend(target, points[:0], self.root, hints.label)
        self.unconverged_points = points[:0]
        self.followed = np.zeros(0, dtype=bool)
        self.cells: dict[int, list[int]] = {}

    @property
    def rugged(self) -> bool:
        return len(self.found) > len(self.cells)

    def climb(self, starts: FloatArray, roots: FloatArray | None = None) -> None:
        if len(self.found) + len(starts) > MOST_MODES:
            raise self._too_many(MOST_MODES)
        roots = np.broadcast_to(
            self.root if roots is None else roots, (len(starts), *self.root.shape)
        )
        chunk = max(1, 2**21 // (self.root.size * (1 if self.target.gradient else len(self.free))))
        for i in range(0, len(starts), chunk):
            peaks = ascend(
                self.target, starts[i : i + chunk], roots[i : i + chunk], self.hints.label
            )
            self._add(peaks[np.argsort(-peaks.heights)])
            self.goal.advance(len(peaks) * self.cost)

    def follow_neighbours(self) -> None:
        while self.hints.neighbours and len(self.found):
            waiting = np.flatnonzero(self._significant() & ~self.followed)
            if not len(waiting):
                return
            self.followed[waiting] = True
            starts, origins = self.hints.neighbours(self.found.points[waiting])
            labels, origins = self.hints.label(starts), waiting[origins]
            # One start is enough for a cell not yet seen. In its own cell, each start counts.
            new = np.unique(labels, return_index=True)[1]
            new = new[~np.isin(labels[new], self.found.labels)]
            chosen = np.union1d(new, np.flatnonzero(labels == self.found.labels[origins]))
            self.climb(starts[chosen], self.found.roots[origins[chosen]])
            if self.hints.has_cells and len(waiting) <= 100:
                self._refuse_early(waiting, labels, origins)

    def continue_spacings(self) -> None:
        """A periodic likelihood spaces its modes evenly, far into the prior's tails."""
        tried = 0
        while not self.hints.has_cells and tried < len(self.found) > 2:
            points, new = self.found.points, np.flatnonzero(self._significant()[tried:]) + tried
            tried, count = len(self.found), min(2 * len(self.free), len(self.found) - 1)
            if not len(new) or 2 * count * len(new) * self.cost > self.goal.work:
                return
            nearest = spatial.KDTree(points / self.widths).query(
                points[new] / self.widths, count + 1
            )[1]
            steps = points[nearest[:, 1:]] - points[new, None]
            starts = points[new, None] + np.concatenate([-steps, steps / 2], axis=1)
            starts, origins = starts.reshape(-1, self.target.dim), np.repeat(new, 2 * count)
            high = self.target.log_density(starts) > self.found.heights.max() + math.log(NEGLIGIBLE)
            self.climb(starts[high], self.found.roots[origins[high]])

    def _refuse_early(self, waiting: IntArray, labels: IntArray, origins: IntArray) -> None:
        """A mode with k neighbours nearly as heavy as itself is one of about 2^k."""
        log_masses = Modes(self.found, self.free, self.unconverged_points).log_masses
        top = waiting[np.argmax(log_masses[waiting])]
        around = log_masses[np.isin(self.found.labels, labels[origins == top])]
        nearness = np.exp(np.minimum(around - log_masses[top], 0) / 6)
        if np.log1p(nearness).sum() > math.log(MOST_MODES):
            raise self._too_many(MOST_MODES)

    def _too_many(self, limit: int) -> LimitError:
        return LimitError(f"The posterior has over {limit:,} modes. {self.hints.advice}")

    def modes(self, checks: tuple[Check, ...] = ()) -> Modes:
        kept = self.found[self._significant()]
        order = np.argsort(-Modes(kept, self.free, self.unconverged_points).log_masses)
        return Modes(kept[order], self.free, self.unconverged_points, checks)

    def _significant(self) -> np.ndarray:
        log_masses = Modes(self.found, self.free, self.unconverged_points).log_masses
        return log_masses > special.logsumexp(np.append(log_masses, -np.inf)) + math.log(NEGLIGIBLE)

    def _add(self, peaks: Peaks) -> None:
        lost = ~peaks.regular & np.isfinite(peaks.heights)
        self.unconverged_points = np.vstack([self.unconverged_points, peaks.points[lost]])
        pool = Modes(self.found + peaks[peaks.regular], self.free, self.unconverged_points)
        kept = list(range(len(self.found)))
        for i in range(len(self.found), len(pool)):
            others = self.cells.setdefault(int(pool.peaks.labels[i]), [])
            if others:
                gaps = pool.standardised(i, pool.peaks.points[[kept[j] for j in others]])
                if np.square(gaps).sum(axis=1).min() < 1:
                    continue
                if not pool.peaks.level[i]:  # climbs that meet a cliff stop anywhere along it
                    self.unconverged_points = np.vstack(
                        [self.unconverged_points, pool.peaks.points[i]]
                    )
                    continue
            others.append(len(kept))
            kept.append(i)
        self.found = pool.peaks[np.array(kept, dtype=np.intp)]
        self.followed = np.append(self.followed, np.zeros(len(kept) - len(self.followed), bool))
        crowd = np.unique(self.found.labels[self._significant()], return_counts=True)[1]
        if crowd.max(initial=0) > MOST_MODES_IN_CELL:
            raise self._too_many(MOST_MODES_IN_CELL)
