"""Finds the modes of a density, the ones that no chain visited included."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy import spatial, special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import LimitError
from pymc_bftest.estimators.modes.newton import Labeller, Peaks, ascend, cost_of_ascent, one_cell
from pymc_bftest.estimators.modes.starts import (
    NEGLIGIBLE_DEPTH,
    highest_and_arbitrary,
    in_another_basin,
    interquartile_ranges,
    local_maxima,
    maxima_on_line,
    with_positive_density,
)
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.budget import Budget, Share
from pymc_bftest.numerics.machine import MAX_BATCH_ELEMENTS, chunks
from pymc_bftest.results.checks import Check

MOST_MODES = 60_000
#: Modes in one cell are told apart by distance, at a cost that grows with their number.
MOST_MODES_IN_CELL = 130
FIRST_STARTS = 24
MOST_BATCHES = 5
#: Of the first starts that the budget does not cover, this many run if they lie in another basin.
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
    """Distinct regular peaks, the heaviest first, and where the runs ended that found none."""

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
        """By Laplace's method."""
        return self.peaks.heights + self.log_volumes + len(self.free) * math.log(2 * math.pi) / 2

    def standardised(self, index: int, points: FloatArray) -> FloatArray:
        """``points`` in standard deviations from one mode."""
        offsets = (points - self.peaks.points[index])[:, self.free]
        return offsets @ np.linalg.inv(self.peaks.roots[index, self.free]).T


def find_modes(
    target: Target, likely: FloatArray, spread: FloatArray, hints: ModeHints, budget: Budget
) -> Modes:
    """Start at every ``likely`` point, and at as many ``spread`` ones as the budget allows."""
    free = np.setdiff1d(np.arange(target.dim), hints.fixed)
    usable, heights = with_positive_density(target, spread, free)
    search = _ModeSearch(
        target, np.vstack([likely, usable if len(usable) else spread]), free, hints, budget
    )
    size = budget.count(search.cost, Share.PILOT, 0 if len(likely) else 3, FIRST_STARTS)
    ranked = highest_and_arbitrary(usable, heights)
    search.ascend_from(np.vstack([likely, ranked[:size]]))
    if len(search.found) and not hints.has_cells:
        peak = search.modes().peaks.points[0]
        apart = in_another_basin(target, ranked[size:FIRST_STARTS], peak)
        search.ascend_from(apart[:MOST_BEYOND_BUDGET])
    tops, reaches = (part[: max(size, 3)] for part in local_maxima(usable, heights, search.widths))
    search.ascend_from(tops, search.root * np.minimum(3 * reaches, 1)[:, None, None])
    affordable = budget.count(target.cost)
    scan_size = min(2 * affordable, 2**16) if search.multimodal else min(affordable // 10, 2**12)
    if target.dim == 1 and not hints.has_cells and scan_size > len(usable) > 1:
        maxima, spacings = maxima_on_line(target, usable, scan_size)
        search.ascend_from(maxima, spacings[:, None, None])
        if scan_size >= THOROUGH_SCAN:
            search.continue_spacings()
            return search.modes()
    if hints.variants and len(search.found):
        search.ascend_from(hints.variants(search.modes().peaks.points[0]))
    search.follow_neighbours()

    # A second mode in any cell suggests more, so go on until further starts find none.
    used, new_fraction = max(size, 3), 0.0
    for _ in range(MOST_BATCHES if search.multimodal else 0):
        starts, before = ranked[used : 2 * used], len(search.found)
        if not len(starts):
            break
        search.ascend_from(starts)
        new_fraction, used = (len(search.found) - before) / len(starts), 2 * used
        search.follow_neighbours()
        if not new_fraction:
            break
    search.continue_spacings()
    advice = f"The posterior has more modes than a search can find. {hints.advice}"
    check = Check.at_most(
        "fraction of the last restarts that found a new mode", new_fraction, 0.1, advice
    )
    return search.modes((check,) if new_fraction else ())


class _ModeSearch:
    def __init__(
        self, target: Target, points: FloatArray, free: IntArray, hints: ModeHints, budget: Budget
    ) -> None:
        self.target, self.free, self.hints, self.budget = target, free, hints, budget
        self.cost = cost_of_ascent(target, len(self.free))
        self.widths = interquartile_ranges(points)
        self.root = np.diag(self.widths / 10)[:, self.free]
        self.found = ascend(target, points[:0], self.root, hints.label)
        self.unconverged_points = points[:0]
        self.followed = np.zeros(0, dtype=bool)
        self.cells: dict[int, list[int]] = {}

    @property
    def multimodal(self) -> bool:
        return len(self.found) > len(self.cells)

    def ascend_from(self, starts: FloatArray, roots: FloatArray | None = None) -> None:
        if len(self.found) + len(starts) > MOST_MODES:
            raise self._too_many(MOST_MODES)
        roots = np.broadcast_to(
            self.root if roots is None else roots, (len(starts), *self.root.shape)
        )
        width = self.root.size * (1 if self.target.gradient else len(self.free))
        for rows in chunks(len(starts), 2 * width, MAX_BATCH_ELEMENTS):
            peaks = ascend(self.target, starts[rows], roots[rows], self.hints.label)
            self._add(peaks[np.argsort(-peaks.heights)])
            self.budget.advance(len(peaks) * self.cost)

    def follow_neighbours(self) -> None:
        """Start from the images that the hints give of each mode, and of those found there."""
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
            self.ascend_from(starts[chosen], self.found.roots[origins[chosen]])
            if self.hints.has_cells and len(waiting) <= 100:
                self._refuse_early(waiting, labels, origins)

    def continue_spacings(self) -> None:
        """A periodic likelihood spaces its modes evenly, far into the prior's tails."""
        tried = 0
        while not self.hints.has_cells and tried < len(self.found) > 2:
            points, new = self.found.points, np.flatnonzero(self._significant()[tried:]) + tried
            tried, count = len(self.found), min(2 * len(self.free), len(self.found) - 1)
            if not len(new) or 2 * count * len(new) * self.cost > self.budget.work():
                return
            nearest = spatial.KDTree(points / self.widths).query(
                points[new] / self.widths, count + 1
            )[1]
            steps = points[nearest[:, 1:]] - points[new, None]
            starts = points[new, None] + np.concatenate([-steps, steps / 2], axis=1)
            starts, origins = starts.reshape(-1, self.target.dim), np.repeat(new, 2 * count)
            high = self.target.log_density(starts) > self.found.heights.max() - NEGLIGIBLE_DEPTH
            self.ascend_from(starts[high], self.found.roots[origins[high]])

    def _refuse_early(self, waiting: IntArray, labels: IntArray, origins: IntArray) -> None:
        """A mode with k neighbours nearly as heavy as itself is one of about 2^k."""
        log_masses = self._as_modes(self.found).log_masses
        top = waiting[np.argmax(log_masses[waiting])]
        around = log_masses[np.isin(self.found.labels, labels[origins == top])]
        nearness = np.exp(np.minimum(around - log_masses[top], 0) / 6)
        if np.log1p(nearness).sum() > math.log(MOST_MODES):
            raise self._too_many(MOST_MODES)

    def _too_many(self, limit: int) -> LimitError:
        return LimitError(f"The posterior has over {limit:,} modes. {self.hints.advice}")

    def modes(self, checks: tuple[Check, ...] = ()) -> Modes:
        kept = self.found[self._significant()]
        order = np.argsort(-self._as_modes(kept).log_masses)
        return self._as_modes(kept[order], checks)

    def _as_modes(self, peaks: Peaks, checks: tuple[Check, ...] = ()) -> Modes:
        return Modes(peaks, self.free, self.unconverged_points, checks)

    def _significant(self) -> np.ndarray:
        log_masses = self._as_modes(self.found).log_masses
        return log_masses > special.logsumexp(np.append(log_masses, -np.inf)) - NEGLIGIBLE_DEPTH

    def _is_on_slope_of(self, mode: Peaks, other: Peaks) -> bool:
        """Whether the density has steps, and no dip between the two peaks."""
        if not self.target.stepped:
            return False
        shares = special.expit(np.linspace(-7, 7, 15))[:, None]
        path = self.target.log_density(mode.points + shares * (other.points - mode.points))
        return bool(path.min() > min(mode.heights, other.heights) - 0.05)

    def _add(self, peaks: Peaks) -> None:
        """Keep the regular peaks that lie a standard deviation from all others in their cell."""
        lost = ~peaks.regular & np.isfinite(peaks.heights)
        unconverged = [self.unconverged_points, peaks.points[lost]]
        pool = self._as_modes(self.found + peaks[peaks.regular])
        kept = list(range(len(self.found)))
        for i in range(len(self.found), len(pool)):
            others = self.cells.setdefault(int(pool.peaks.labels[i]), [])
            if others:
                gaps = pool.standardised(i, pool.peaks.points[[kept[j] for j in others]])
                if np.square(gaps).sum(axis=1).min() < 1:
                    continue
                # Runs that meet an edge stop anywhere on it, and are no further modes.
                nearest = pool.peaks[kept[others[np.square(gaps).sum(axis=1).argmin()]]]
                if not pool.peaks.stationary[i] or self._is_on_slope_of(nearest, pool.peaks[i]):
                    unconverged.append(pool.peaks.points[i])
                    continue
            others.append(len(kept))
            kept.append(i)
        self.unconverged_points = np.vstack(unconverged)
        self.found = pool.peaks[np.array(kept, dtype=np.intp)]
        self.followed = np.append(self.followed, np.zeros(len(kept) - len(self.followed), bool))
        crowd = np.unique(self.found.labels[self._significant()], return_counts=True)[1]
        if crowd.max(initial=0) > MOST_MODES_IN_CELL:
            raise self._too_many(MOST_MODES_IN_CELL)
