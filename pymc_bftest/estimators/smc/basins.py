"""Cuts the space along the valleys between groups of points, so that each part holds one mode.

The parts cover the whole space, so a needless cut costs time and not accuracy.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.modes.starts import VALLEY_DEPTH
from pymc_bftest.estimators.proposals import Proposal
from pymc_bftest.estimators.proposals.linear import leading_directions
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.machine import TINY

#: Beyond this many, the points are left in one part.
MOST_BASINS = 24
LEAST_SIDE, WINDOW = 8, 48
#: A gap counts if it is this wide, in the summed spreads of the points on its two sides.
LEAST_GAP = 1.0
PRINCIPAL_AXES, TESTED_GAPS, MAX_DIM_WHITENED = 6, 3, 500
#: Modes with one centre differ in height, by at least this many of its standard deviations.
HEIGHT_GAP = 3.0
#: A proposal is taken to reach weights this many nats above those that were seen.
REACH = 4.0


@dataclass(frozen=True)
class Cut:
    """One side of a level of ``feature``, which is a function of points and their log densities."""

    feature: Callable[[FloatArray, FloatArray], FloatArray]
    level: float
    cost: float
    above: bool = True

    def contains(self, points: FloatArray, heights: FloatArray) -> np.ndarray:
        return (self.feature(points, heights) > self.level) == self.above

    def __neg__(self) -> "Cut":
        return replace(self, above=not self.above)


def above(height: float) -> Cut:
    return Cut(lambda points, heights: heights, height, 0)


def beyond_reach(target: Target, proposal: Proposal, own: FloatArray) -> Cut:
    """Where the density over the proposal's is far higher than at any of the points ``own``."""

    def log_weights(points: FloatArray, heights: FloatArray) -> FloatArray:
        return heights - np.nan_to_num(proposal.log_density(points.T), nan=-np.inf)

    known = log_weights(own, target.log_density(own))
    known = known[np.isfinite(known)]
    level = known.max() + REACH + 2 * known.std() if len(known) else np.inf
    return Cut(log_weights, level, proposal.cost)


@dataclass(frozen=True)
class Basin:
    """The part of the space within all ``cuts``, its points, and the run that gave each.

    Chains of posterior draws are runs with negative numbers.
    """

    points: FloatArray
    heights: FloatArray
    runs: IntArray
    cuts: tuple[Cut, ...] = ()

    @property
    def has_draws(self) -> bool:
        return bool((self.runs < 0).any())

    @property
    def finders(self) -> IntArray:
        """The exploring chains that reached it."""
        return np.unique(self.runs[self.runs >= 0])

    def contains(self, points: FloatArray, heights: FloatArray) -> np.ndarray:
        sides = [cut.contains(points, heights) for cut in self.cuts]
        return np.all([np.ones(len(points), bool), *sides], axis=0)

    def within(self, cut: Cut) -> "Basin":
        own = cut.contains(self.points, self.heights)
        return Basin(self.points[own], self.heights[own], self.runs[own], (*self.cuts, cut))


def restricted(target: Target, basins: list[Basin]) -> Target:
    """``target`` within these basins, and zero elsewhere."""
    if not basins[0].cuts:
        return target

    def log_density(points: FloatArray) -> FloatArray:
        heights = target.log_density(points)
        inside = np.any([basin.contains(points, heights) for basin in basins], axis=0)
        return np.where(inside | np.isnan(heights), heights, -np.inf)

    cost = target.cost + sum(cut.cost for basin in basins for cut in basin.cuts)
    return replace(target, log_density=log_density, cost=cost)


def split(target: Target, whole: Basin) -> list[Basin] | None:
    """None if there are too many basins."""
    waiting, done = [whole], list[Basin]()
    while waiting:
        basin = waiting.pop()
        if cut := next((cut for cut in _valleys(target, basin) if _is_barrier(cut, basin)), None):
            waiting += [basin.within(cut), basin.within(-cut)]
        else:
            done.append(basin)
        if len(waiting) + len(done) > MOST_BASINS:
            return None
    return done


def _is_barrier(cut: Cut, basin: Basin) -> bool:
    """Not if most of the smaller side's points come from runs that cross it."""
    side = cut.contains(basin.points, basin.heights)
    side ^= side.mean() > 0.5
    return bool(side.any() and np.isin(basin.runs[side], basin.runs[~side]).mean() < 0.5)


def _valleys(target: Target, basin: Basin) -> Iterator[Cut]:
    """Gaps along a coordinate or a principal axis in which the density dips; then in its height."""
    points, dim = basin.points, target.dim
    if len(points) < 2 * LEAST_SIDE:
        return
    widths = _spread_within_runs(points, basin.runs)
    directions, normals = _separating_axes(target, basin, widths)
    projections = np.hstack([points / widths, points @ normals]).T
    scores, lows, highs = _widest_gaps(projections)
    ranked = np.argsort(-scores)
    for row in [*ranked[ranked >= dim][:TESTED_GAPS], *ranked[ranked < dim][:TESTED_GAPS]]:
        if not scores[row] > LEAST_GAP:
            continue
        unit = np.arange(dim) == row
        direction = directions[:, row - dim] if row >= dim else unit * widths
        normal = normals[:, row - dim] if row >= dim else unit / widths
        order, level = np.argsort(projections[row]), (lows[row] + highs[row]) / 2
        place = np.searchsorted(projections[row, order], level)
        sides = order[max(place - WINDOW, 0) : place], order[place : place + WINDOW]
        if _dips(target, [points[side] for side in sides], direction, normal):
            yield Cut(partial(_projection, normal), level, dim / 4)
    [score], [low], [high] = _widest_gaps(basin.heights[None])
    usual = _spread_within_runs(basin.heights[:, None], basin.runs)[0]
    if score > LEAST_GAP and high - low > HEIGHT_GAP * max(usual, (dim / 2) ** 0.5):
        yield above((low + high) / 2)


def _projection(normal: FloatArray, points: FloatArray, heights: FloatArray) -> FloatArray:
    return points @ normal


def _separating_axes(
    target: Target, basin: Basin, widths: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Directions in which the runs differ most for their own spread, and the normals across them.

    The spread comes from the gradients if there are any. What they predict of a point's place is
    also taken out, which in a normal mode leaves just its centre.
    """
    x, dim = (basin.points - basin.points.mean(axis=0)) / widths, target.dim
    root = inverse = np.eye(dim if dim <= MAX_DIM_WHITENED else 0)
    if 2 * dim < len(x) and len(root):
        within = x - _run_means(x, basin.runs)
        variances, axes = np.linalg.eigh(within.T @ within / len(x) + np.eye(dim) * dim / len(x))
        if target.gradient:
            g = np.nan_to_num(target.gradient(basin.points) * widths).clip(-1e50, 1e50)
            usual = (lengths := np.square(g).sum(axis=1)) <= 4 * np.median(lengths)
            precisions, axes = np.linalg.eigh(g[usual].T @ g[usual] / usual.sum())
            variances = 1 / np.maximum(precisions, 1e-2)
            slopes = np.linalg.lstsq(g[usual] - _run_means(g, basin.runs)[usual], within[usual])[0]
            x = (x - g @ slopes)[usual]
        root, inverse = axes * np.sqrt(variances), axes / np.sqrt(variances)
        x = (x - x.mean(axis=0)) @ inverse
    leading = leading_directions(x.T, min(PRINCIPAL_AXES, dim))
    leading = leading @ np.linalg.eigh(np.atleast_2d(np.cov((x @ leading).T)))[1]
    leading = leading @ _two_means_axes(x @ leading)
    pair = (root @ leading, inverse @ leading) if len(root) else (leading, leading)
    return pair[0] * widths[:, None], pair[1] / widths[:, None]


def _two_means_axes(rows: FloatArray) -> FloatArray:
    """Each axis, and the ones between the two clusters that grow from either of its ends."""
    count = rows.shape[1]
    sides = np.hstack(
        [rows > np.quantile(rows, 0.8, axis=0), rows < np.quantile(rows, 0.2, axis=0)]
    )
    for _ in range(5):
        one, other = (rows.T @ each / (each.sum(axis=0) + TINY) for each in (sides, ~sides))
        sides = rows @ (one - other) > (np.square(one) - np.square(other)).sum(axis=0) / 2
    return np.hstack([np.eye(count), (one - other) / (np.linalg.norm(one - other, axis=0) + TINY)])


def _run_means(rows: FloatArray, runs: IntArray) -> FloatArray:
    members = np.equal.outer(np.unique(runs), runs) * 1.0
    return members.T @ (members @ rows / members.sum(axis=1, keepdims=True))


def _spread_within_runs(points: FloatArray, runs: IntArray) -> FloatArray:
    spreads = np.median([points[runs == run].std(axis=0) for run in np.unique(runs)], axis=0)
    return np.maximum(spreads, 1e-6 * points.std(axis=0) + TINY)


def _widest_gaps(rows: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """For each row: its most marked gap, over the spreads beside it, and that gap's two ends.

    One stray value may lie in a gap.
    """
    ordered, size = np.sort(rows, axis=1), rows.shape[1]
    places = np.arange(LEAST_SIDE - 1, size - LEAST_SIDE)
    lows, highs = ordered[:, places], ordered[:, np.minimum(places + 2, size - 1)]
    below = lows - ordered[:, np.maximum(places - WINDOW, 0)]
    above = ordered[:, np.minimum(places + WINDOW, size - 1)] - highs
    # A range is about four standard deviations.
    scores = 4 * (highs - lows) / (below + above + 1e-3)
    best = np.arange(len(rows)), scores.argmax(axis=1)
    middle = ordered[best[0], places[best[1]] + 1]
    left = middle - lows[best] > highs[best] - middle
    return scores[best], np.where(left, lows[best], middle), np.where(left, middle, highs[best])


def _dips(
    target: Target, sides: list[FloatArray], direction: FloatArray, normal: FloatArray
) -> bool:
    """Whether the density falls from both sides as their points slide into the gap."""
    first, last = (float(np.median(side @ normal)) for side in sides)
    levels = np.linspace(first, last, 9)[:, None, None]
    profiles = []
    for side in sides:
        some = side[:: max(1, len(side) // LEAST_SIDE)]
        moved = some + (levels - (some @ normal)[:, None]) * direction
        heights = target.log_density(moved.reshape(-1, target.dim)).reshape(moved.shape[:2])
        profiles.append(np.median(np.nan_to_num(heights, nan=-1e300, neginf=-1e300), axis=1))
    envelope = np.max(profiles, axis=0)
    return bool(envelope.min() < min(envelope[0], envelope[-1]) - VALLEY_DEPTH)
