"""The triangular factor R of [A b] at a batch of points, and what follows from it."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.sparse_gaussian.ordering import Plan


@dataclass(frozen=True)
class Factor:
    """``values`` is laid out as in `Plan.address`. ``residual`` is the least sum of squares."""

    plan: Plan
    values: FloatArray
    residual: FloatArray

    @property
    def diagonal(self) -> FloatArray:
        return self.values[: self.plan.tail_start]

    @property
    def entries(self) -> FloatArray:
        return self.values[self.plan.tail_start :][: self.plan.entry_count]

    @property
    def tail(self) -> FloatArray:
        size = self.plan.tail_size
        return self.values[-(size**2) :].reshape(size, size, -1)

    def log_volume(self) -> FloatArray:
        """The log integral, had the residual been zero."""
        parts = (self.diagonal, np.diagonal(self.tail).T[:-1])
        half_log_determinant = sum(np.log(np.abs(part)).sum(axis=0) for part in parts)
        return self.plan.size / 2 * math.log(2 * math.pi) - half_log_determinant

    def log_integral(self) -> FloatArray:
        return self.log_volume() - self.residual / 2

    def colour(self, noise: FloatArray) -> FloatArray:
        """Draws from standard normals of shape (nodes, draws, points). Zero gives the mean."""
        start = self.plan.tail_start
        z = np.concatenate([noise, np.ones((1, *noise.shape[1:]))])
        z[start:-1] = self._solve_tail(z[start:-1] - self.tail[:-1, -1:])
        for level in reversed(self.plan.levels):
            products = self.entries[level.entries, None] * z[level.neighbours]
            z[level.pivots] -= np.add.reduceat(products, level.starts[:-1])
            z[level.pivots] /= self.diagonal[level.pivots, None]
        return z[self.plan.rank[:-1]]

    def _solve_tail(self, right: FloatArray) -> FloatArray:
        if not len(right):
            return right
        matrices = np.moveaxis(self.tail[:-1, :-1], -1, 0)
        matrices = np.where((matrices == 0) & np.eye(len(right), dtype=bool), np.nan, matrices)
        solutions = [
            linalg.solve_triangular(matrix, columns, check_finite=False)
            for matrix, columns in zip(matrices, np.moveaxis(right, -1, 0), strict=True)
        ]
        return np.stack(solutions, axis=-1)
