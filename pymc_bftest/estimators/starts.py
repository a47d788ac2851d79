"""Chooses, from scattered points, the ones to climb from."""

import numpy as np
from scipy import spatial

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.target import Target

#: With fewer points of positive density than this, the scatter is drawn in.
LEAST_USABLE = 8
MOST_SUMMITS = 12
#: Beyond this dimension, a few hundred points have no near neighbours.
MOST_FOR_SUMMITS = 6
#: A crest this many nats under the highest holds no mass.
CREST_DEPTH = 25.0
#: A dip of this many nats separates two places.
VALLEY_DEPTH = 2.0


def with_positive_density(
    target: Target, points: FloatArray, free: np.ndarray
) -> tuple[FloatArray, FloatArray]:
    """Those of the points, and their heights. Under a vague prior, none may be usable as it is."""
    heights = target.log_density(points) if len(points) else np.empty(0)
    usable = np.isfinite(heights)
    kept, heights = points[usable], heights[usable]
    for power in range(1, 9):
        if len(kept) >= min(LEAST_USABLE, len(points)):
            break
        # Zero comes first: a vague prior's median is only known to a fraction of its width.
        for centre in (0.0, np.median(points[:, free], axis=0)):
            nearer = points.copy()
            nearer[:, free] = centre + (points[:, free] - centre) / 10**power
            values = target.log_density(nearer)
            kept, heights = (
                np.vstack([kept, nearer[np.isfinite(values)]]),
                np.append(heights, values[np.isfinite(values)]),
            )
    return kept, heights


def best_and_any(points: FloatArray, heights: FloatArray) -> FloatArray:
    """The highest points in turn with ones taken as they come."""
    order = np.column_stack([np.argsort(-heights), np.arange(len(points))]).ravel()
    return points[order[np.sort(np.unique(order, return_index=True)[1])]]


def in_another_basin(
    target: Target, points: FloatArray, peak: FloatArray, steps: int = 8
) -> FloatArray:
    """The points from which the straight way to ``peak`` leads down before it leads up."""
    if not len(points):
        return points
    paths = np.linspace(points, peak, steps)
    heights = target.log_density(paths.reshape(-1, target.dim)).reshape(steps, -1)
    return points[~(heights > np.maximum.accumulate(heights) - VALLEY_DEPTH).all(axis=0)]


def local_maxima(
    points: FloatArray, heights: FloatArray, widths: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Points above all their neighbours, and the distance to those, in ``widths``.

    These find a low but narrow peak, such as the spike of a mixture prior.
    """
    count = 4 * points.shape[1] + 4
    if points.shape[1] > MOST_FOR_SUMMITS or len(points) < 4 * count:
        return points[:0], heights[:0]
    distances, neighbours = spatial.KDTree(points / widths).query(points / widths, count)
    tops = np.flatnonzero((heights >= heights[neighbours].max(axis=1)) & (distances[:, -1] > 0))
    tops = tops[np.argsort(-heights[tops])[:MOST_SUMMITS]]
    return points[tops], distances[tops, -1]


def along_line(target: Target, points: FloatArray, size: int) -> tuple[FloatArray, FloatArray]:
    """In one dimension: the crests of a scan over the points' range, and the spacing at each."""
    line = np.quantile(points, np.linspace(0, 1, 17))  # few knots, so that the spacing is smooth
    grid = np.interp(np.linspace(0, 16, size), np.arange(17), line)
    heights = np.nan_to_num(target.log_density(grid[:, None]), nan=-np.inf)
    inner = heights[1:-1]
    crests = (inner > heights[:-2]) & (inner > heights[2:]) & (inner > heights.max() - CREST_DEPTH)
    return grid[1:-1][crests, None], np.diff(grid)[1:][crests]
