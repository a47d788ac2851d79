"""The integral over a conjugate scale, whose marginal posterior is a gamma distribution."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_bftest.arguments import FloatArray

#: Where the form is checked, from the mode: in standard deviations, and in units of log precision.
NEAR, FAR = np.array([-6, -3, -1.5, 0.5, 2, 4]), np.array([-8, -4, 3])


@dataclass(frozen=True)
class GammaKernel:
    """The log density ``height + shape t - rate (e^t - 1)``, where t = v - ``centre``.

    ``misfit`` is its largest distance from the function that it was fitted to, near the mode.
    """

    centre: float
    height: float
    shape: float
    rate: float
    misfit: float

    @property
    def log_integral(self) -> float:
        return self.height + self.rate + math.lgamma(self.shape) - self.shape * math.log(self.rate)

    def draw(self, size: int, rng: np.random.Generator) -> FloatArray:
        # Raising the shape by one keeps a draw from underflowing when the shape is small.
        logs = (
            np.log(rng.gamma(self.shape + 1, size=size)) - rng.exponential(size=size) / self.shape
        )
        return self.centre + logs - math.log(self.rate)


def fit_gamma_kernel(log_density: Callable[[FloatArray], FloatArray]) -> GammaKernel | None:
    """The function of v as c + a v - b e^v, or None if it has another form.

    Three values fix the constants. They are taken again at the mode, where they lose no digits.
    """
    centre = 0.0
    for _ in range(12):
        below, height, above = log_density(centre + np.array([-1.0, 0.0, 1.0]))
        if not np.isfinite([below, height, above]).all():
            return None
        rate = (2 * height - below - above) / (2 * math.cosh(1) - 2)
        shape = (above - below) / 2 + rate * math.sinh(1)
        if (larger := max(shape, rate)) <= 0:
            return None
        step = math.log(max(shape, 1e-6 * larger) / max(rate, 1e-6 * larger))
        if abs(step) < 0.01:
            break
        centre += step
    else:
        return None
    t = np.r_[NEAR / math.sqrt(max(shape, 1)), FAR, -min(16 / shape, 40)]
    expected = height + shape * t - rate * np.expm1(t)
    misfit = np.abs(log_density(centre + t) - expected)
    if not (misfit < 3e-7 + 1e-11 * np.abs(expected)).all():
        return None
    return GammaKernel(centre, float(height), shape, rate, float(misfit[: len(NEAR)].max()))
