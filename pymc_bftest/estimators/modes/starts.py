"""Chooses, from scattered points, the ones at which to start Newton's method."""

import numpy as np
from scipy import spatial

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.target import Target

#: A mode or a point this many nats under the highest holds no mass that counts.
NEGLIGIBLE_DEPTH = 20.0
#: A dip of this many nats separates two basins.
VALLEY_DEPTH = 2.0
#: Up to this dimension, a few hundred prior draws cover the space: each has near neighbours.
LOW_DIMENSION = 6
MOST_LOCAL_MAXIMA = 12
#: With fewer points of positive density than this, the points are moved towards their centre.
LEAST_USABLE = 8


def highest(target: Target, points: FloatArray) -> FloatArray:
    return points[np.nan_to_num(target.log_density(points), nan=-np.inf).argmax()]


def interquartile_ranges(points: FloatArray) -> FloatArray:
    """Of each column; 1 where it is zero."""
    low, high = np.quantile(points, [0.25, 0.75], axis=0)
    return np.where(high > low, high - low, 1.0)


def with_positive_density(
    target: Target, points: FloatArray, free: np.ndarray
) -> tuple[FloatArray, FloatArray]:
    """Such points, and their log densities. Under a vague prior, all may have to be moved in."""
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


def highest_and_arbitrary(points: FloatArray, heights: FloatArray) -> FloatArray:
    """Alternates the highest points with arbitrary ones, so that starts are good but varied."""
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

    These find a low but narrow mode, such as the spike of a mixture prior.
    """
    count = 4 * points.shape[1] + 4
    if points.shape[1] > LOW_DIMENSION or len(points) < 4 * count:
        return points[:0], heights[:0]
    distances, neighbours = spatial.KDTree(points / widths).query(points / widths, count)
    tops = np.flatnonzero((heights >= heights[neighbours].max(axis=1)) & (distances[:, -1] > 0))
    tops = tops[np.argsort(-heights[tops])[:MOST_LOCAL_MAXIMA]]
    return points[tops], distances[tops, -1]


def maxima_on_line(target: Target, points: FloatArray, size: int) -> tuple[FloatArray, FloatArray]:
    """In one dimension: the maxima of a scan over the points' range, and the spacing at each."""
    line = np.quantile(points, np.linspace(0, 1, 17))  # few knots, so that the spacing is smooth
    grid = np.interp(np.linspace(0, 16, size), np.arange(17), line)
    heights = np.nan_to_num(target.log_density(grid[:, None]), nan=-np.inf)
    inner = heights[1:-1]
    maxima = (
        (inner > heights[:-2]) & (inner > heights[2:]) & (inner > heights.max() - NEGLIGIBLE_DEPTH)
    )
    return grid[1:-1][maxima, None], np.diff(grid)[1:][maxima]
