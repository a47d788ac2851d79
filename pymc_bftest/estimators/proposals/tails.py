"""A layer that tames coordinates with polynomial tails, such as a Cauchy prior left uninformed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.proposals.layers import Fitted, Sample

#: The 98% range over the interquartile range: 3.4 for a normal, 5.6 for a Laplace, 32 for a Cauchy.
HEAVY_RATIO = 6.5


@dataclass(frozen=True)
class Sinh:
    rows: IntArray
    centre: FloatArray
    scale: FloatArray

    @property
    def cost(self) -> float:
        return 10.0 * len(self.rows)

    def forward(self, z: FloatArray) -> tuple[FloatArray, Any]:
        x = z.copy()
        x[self.rows] = self.centre + self.scale * np.sinh(z[self.rows])
        return x, self._log_slope(z)

    def inverse(self, x: FloatArray) -> tuple[FloatArray, Any]:
        z = x.copy()
        z[self.rows] = np.arcsinh((x[self.rows] - self.centre) / self.scale)
        return z, self._log_slope(z)

    def _log_slope(self, z: FloatArray) -> FloatArray:
        return np.log(self.scale * np.cosh(z[self.rows])).sum(axis=0)


def tame(sample: Sample) -> Fitted:
    quantiles = np.quantile(sample.points, [0.01, 0.25, 0.5, 0.75, 0.99], axis=1, keepdims=True)
    lowest, low, middle, high, highest = quantiles
    rows = np.flatnonzero((highest - lowest > HEAVY_RATIO * (high - low)) & (high > low))
    if not len(rows):
        return [], sample
    layer = Sinh(rows, middle[rows], (high - low)[rows] / 2)
    z = layer.inverse(sample.points)[0]
    if sample.gradients is None:
        return [layer], Sample(z, None)
    gradients = sample.gradients.copy()
    gradients[rows] = gradients[rows] * layer.scale * np.cosh(z[rows]) + np.tanh(z[rows])
    return [layer], Sample(z, gradients)
