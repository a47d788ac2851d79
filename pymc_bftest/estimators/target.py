"""A density on R^dim, and a log of the points at which it was evaluated."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pymc_bftest.arguments import FloatArray


@dataclass(frozen=True, kw_only=True)
class Target:
    """An unnormalised density on all of R^dim.

    Attributes
    ----------
    log_density : callable
        Maps points of shape (n, dim) to n values, in memory that does not grow with n. It gives
        -inf for zero density and NaN where it cannot be computed, and raises for neither.
    gradient : callable or None
        Maps the same points to an array of their shape.
    cost : float
        The work for one point, in the units of `Budget`.
    stepped : bool
        Whether the density is known to have a step, a gap or an edge somewhere.
    gradient_work : callable
        The least work of one call to ``gradient`` with so many points, if that is known.
    """

    dim: int
    log_density: Callable[[FloatArray], FloatArray]
    cost: float
    gradient: Callable[[FloatArray], FloatArray] | None = None
    stepped: bool = False
    gradient_work: Callable[[int], float] = lambda size: 0.0


#: From each batch, this many points with a positive density are kept, and as many without.
KEPT_PER_BATCH = 32
#: The first batches are scattered over the prior, and the last lie where the mass is.
FIRST_BATCHES, LAST_BATCHES = 2, 8


class EvaluationLog:
    """Its ``target`` is the given one, but keeps a few points from each call, for later checks."""

    def __init__(self, target: Target) -> None:
        self._log_density = target.log_density
        self.target = replace(target, log_density=self._logged)
        self._none = np.empty((0, target.dim))
        self._best, self._top = self._none, -np.inf
        self._early_zeros: list[FloatArray] = []
        #: For each late batch: some points, and how many they stand for.
        self._positive: deque[tuple[FloatArray, int]] = deque(maxlen=LAST_BATCHES)
        self._zeros: deque[tuple[FloatArray, int]] = deque(maxlen=LAST_BATCHES)

    def sample(self, size: int) -> tuple[FloatArray, FloatArray]:
        """About ``size`` points, and the share of the late evaluations that each stands for.

        The highest point and some early ones without a density are among them, with no share.
        """
        points = [self._best, _spaced(np.vstack([self._none, *self._early_zeros]), size // 6)]
        counts = [np.zeros(sum(map(len, points)))]
        for batches, most in [(self._positive, size // 2), (self._zeros, size // 3)]:
            total = sum(count for _, count in batches)
            for kept, count in batches:
                if count:
                    points.append(_spaced(kept, math.ceil(most * count / total)))
                    counts.append(np.full(len(points[-1]), count / len(points[-1])))
        shares = np.concatenate(counts)
        return np.vstack(points), shares / max(shares.sum(), 1)

    def _logged(self, points: FloatArray) -> FloatArray:
        values = self._log_density(points)
        finite = np.isfinite(values)
        positive, zero = np.flatnonzero(finite), np.flatnonzero(~finite)
        for batches, rows in [(self._positive, positive), (self._zeros, zero)]:
            batches.append((points[_spaced(rows, KEPT_PER_BATCH)], len(rows)))
        if len(zero) and len(self._early_zeros) < FIRST_BATCHES:
            self._early_zeros.append(self._zeros[-1][0])
        if len(positive) and values[best := positive[values[positive].argmax()]] > self._top:
            self._best, self._top = points[[best]], values[best]
        return values


def _spaced(rows: np.ndarray, most: int) -> np.ndarray:
    """By the golden ratio, which cannot fall into step with a grid or with Sobol points."""
    if len(rows) <= most:
        return rows
    return rows[(np.arange(most) * 0.6180339887 % 1 * len(rows)).astype(int)]
