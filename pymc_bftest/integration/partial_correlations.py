"""Coordinates for covariance matrices in which a small variance makes no funnel.

PyMC keeps the off-diagonal entries of a Cholesky factor on their raw scale, so they narrow as their
row's standard deviation nears zero. Here each row is its log standard deviation and the inverse
hyperbolic tangents of its partial correlations.
"""

import math
from dataclasses import replace

import numpy as np
from pymc.distributions.transforms import CholeskyCovPacked

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.target import Target
from pymc_bftest.model.density import ModelDensity


class PartialCorrelations:
    """A change of variables within the columns ``kept``. Other columns pass through."""

    def __init__(self, density: ModelDensity, kept: IntArray) -> None:
        #: The columns of each row of each factor but its first. The diagonal comes last.
        self._rows: list[IntArray] = []
        for block in density.blocks:
            packed = type(density.model.rvs_to_transforms[block.rv]) is CholeskyCovPacked
            if packed and block.columns.start in kept:
                order = math.isqrt(2 * block.shape[-1])
                places = np.searchsorted(kept, np.r_[block.columns]).reshape(-1, block.shape[-1])
                for factor in places:
                    self._rows += np.split(factor, np.cumsum(np.arange(1, order)))[1:]

    def forward(self, points: FloatArray) -> FloatArray:
        mapped = points.copy() if self._rows else points
        for row in self._rows:
            length = np.exp(points[:, row[-1]])
            for column in row[-2::-1]:
                mapped[:, column] = np.arcsinh(points[:, column] / length)
                length = np.hypot(length, points[:, column])
            mapped[:, row[-1]] = np.log(length)
        return mapped

    def backward(self, mapped: FloatArray) -> FloatArray:
        return self._with_jacobian(mapped)[0] if self._rows else mapped

    def log_jacobian(self, mapped: FloatArray) -> FloatArray:
        return self._with_jacobian(mapped)[1]

    def target(self, base: Target) -> Target:
        """``base`` in these coordinates, with the same integral."""
        if not self._rows:
            return base

        def log_density(mapped: FloatArray) -> FloatArray:
            points, log_jacobian = self._with_jacobian(mapped)
            return base.log_density(points) + log_jacobian

        return replace(base, log_density=log_density, gradient=None, cost=base.cost + 40 * base.dim)

    def _with_jacobian(self, mapped: FloatArray) -> tuple[FloatArray, FloatArray]:
        points, log_jacobian = mapped.copy(), np.zeros(len(mapped))
        with np.errstate(all="ignore"):
            for row in self._rows:
                log_length = mapped[:, row[-1]].copy()
                for column in row[:-1]:
                    angle = mapped[:, column]
                    points[:, column] = np.exp(log_length) * np.tanh(angle)
                    log_jacobian += log_length
                    log_length -= np.logaddexp(angle, -angle) - math.log(2)
                points[:, row[-1]] = log_length
        return points, log_jacobian
