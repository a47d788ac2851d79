"""Linear layers: a location and scale for each coordinate, then correlations."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.proposals.layers import Fitted, Layer, Sample


@dataclass(frozen=True)
class Rescale:
    centre: FloatArray
    scale: FloatArray

    @property
    def cost(self) -> float:
        return 2.0 * len(self.scale)

    def forward(self, z: FloatArray) -> tuple[FloatArray, Any]:
        return self.centre + self.scale * z, np.log(self.scale).sum()

    def inverse(self, x: FloatArray) -> tuple[FloatArray, Any]:
        return (x - self.centre) / self.scale, np.log(self.scale).sum()

    def inner_gradients(self, z: FloatArray, x: FloatArray, g: FloatArray) -> FloatArray:
        return g * self.scale


@dataclass(frozen=True)
class Correlate:
    """Shifts, and scales by ``stretches`` along orthonormal ``directions`` (columns).

    The matrix is symmetric, so each coordinate keeps as much of its own shape as it can.
    """

    shift: FloatArray
    directions: FloatArray
    stretches: FloatArray

    @property
    def cost(self) -> float:
        return 3.0 * len(self.shift) + self.directions.size / 4

    def times(self, z: FloatArray, power: int = 1) -> FloatArray:
        change = self.stretches[:, None] ** power - 1
        return z + self.directions @ (change * (self.directions.T @ z))

    def forward(self, z: FloatArray) -> tuple[FloatArray, Any]:
        return self.shift + self.times(z), np.log(self.stretches).sum()

    def inverse(self, x: FloatArray) -> tuple[FloatArray, Any]:
        return self.times(x - self.shift, -1), np.log(self.stretches).sum()

    def inner_gradients(self, z: FloatArray, x: FloatArray, g: FloatArray) -> FloatArray:
        return self.times(g)


def gaussian(centre: FloatArray, root: FloatArray) -> list[Layer]:
    """The layers of a normal distribution with covariance ``root @ root.T``."""
    scale = np.linalg.norm(root, axis=1, keepdims=True)
    directions, stretches, _ = np.linalg.svd(root / scale)
    return [Rescale(centre[:, None], scale), Correlate(0 * scale, directions, stretches)]


def rescale(sample: Sample) -> Fitted:
    x, g = sample.points, sample.gradients
    centre, scale = x.mean(axis=1, keepdims=True), x.std(axis=1, keepdims=True)
    if g is not None:
        # For a normal, both spreads err by the same factor, which this cancels.
        with np.errstate(divide="ignore"):
            scale = np.minimum(np.sqrt(scale / g.std(axis=1, keepdims=True)), 2 * scale)
        # Gradients average zero, so their sample mean measures the error of the points' mean.
        centre = centre + scale**2 * g.mean(axis=1, keepdims=True)
    layer = Rescale(centre, scale)
    return [layer], Sample(layer.inverse(x)[0], None if g is None else g * scale)


def correlate(sample: Sample, rank: int) -> Fitted:
    """Fit a covariance within the ``rank`` directions in which the sample is least standard."""
    x, g = sample.points, sample.gradients
    mean = x.mean(axis=1, keepdims=True)
    dim = len(x)
    basis = (
        np.eye(dim) if rank >= dim else leading_directions(x - mean if g is None else x + g, rank)
    )
    covariance = _covariance(basis.T @ x)
    if g is not None:
        # The geometric mean of this and the gradients' inverse covariance is exact for a normal.
        precision = _covariance(basis.T @ g)
        root, inverse_root = _power(precision, 0.5), _power(precision, -0.5)
        covariance = inverse_root @ _power(root @ covariance @ root, 0.5) @ inverse_root
    variances, axes = np.linalg.eigh(covariance)
    layer = Correlate(mean, basis @ axes, np.sqrt(np.maximum(variances, 1e-14)))
    if g is not None:  # the same correction of the mean as in `rescale`
        layer = replace(layer, shift=mean + layer.times(g.mean(axis=1, keepdims=True), 2))
    return [layer], Sample(layer.inverse(x)[0], None if g is None else layer.times(g))


def _covariance(rows: FloatArray) -> FloatArray:
    return np.atleast_2d(np.cov(rows))


def _power(matrix: FloatArray, exponent: float) -> FloatArray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-14 * max(values[-1], 1)) ** exponent) @ vectors.T


def leading_directions(rows: FloatArray, rank: int) -> FloatArray:
    """Roughly the leading left singular vectors, by subspace iteration."""
    basis = rows[:, np.linspace(0, rows.shape[1] - 1, rank).astype(int)]
    for _ in range(3):
        basis = np.linalg.qr(rows @ (rows.T @ basis))[0]
    return basis
