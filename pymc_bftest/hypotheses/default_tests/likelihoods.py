"""Exact likelihood ratios of a t statistic and of a correlation, quick enough to integrate.

Each is a Laplace approximation times a remainder. For one sample size the remainder is a smooth
function of one bounded variable, so it is integrated at a few points and interpolated.
"""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev

from pymc_bftest.arguments import FloatArray
from pymc_bftest.numerics.line_integral import log_integral

#: A bound on what interpolation adds to the error of a log likelihood ratio.
INTERPOLATION_ERROR = 1e-8


class _Remainder:
    """``log_remainder(q, size)`` less its value at q = 0, as Chebyshev series on (-1, 1)."""

    def __init__(
        self, log_remainder: Callable[[FloatArray, FloatArray], FloatArray], sizes: FloatArray
    ) -> None:
        self._sizes = np.unique(sizes)
        self._series = np.zeros((0, len(self._sizes)))
        unconverged = np.arange(len(self._sizes))
        for length in (8, 16, 32, 64, 128):
            nodes = chebyshev.chebpts1(length)
            values = log_remainder(nodes[:, None], self._sizes[unconverged])
            self._series = np.pad(self._series, [(0, length - len(self._series)), (0, 0)])
            self._series[:, unconverged] = chebyshev.chebfit(nodes, values, length - 1)
            last_terms = np.abs(self._series[-2:, unconverged]).sum(axis=0)
            unconverged = unconverged[last_terms > INTERPOLATION_ERROR / 50]
            if not len(unconverged):
                break
        self._series[0] -= chebyshev.chebval(0.0, self._series)
        self._series[np.abs(self._series) < INTERPOLATION_ERROR / 1000] = 0

    def __call__(self, q: FloatArray, size: FloatArray) -> FloatArray:
        series = self._series[:, np.searchsorted(self._sizes, size)]
        used = np.flatnonzero(series.reshape(len(series), -1).any(axis=1))
        return np.asarray(chebyshev.chebval(q, series[: used.max(initial=0) + 1], tensor=False))


class TLikelihood:
    """The log of the noncentral over the central t density, for the given degrees of freedom.

    The ratio is E[exp(r w shift - shift² / 2)], with r = t / √(df + t²) and w ~ chi(df + 1).
    """

    def __init__(self, df: FloatArray) -> None:
        self._remainder = _Remainder(self._log_remainder, df + 1)

    def __call__(self, shift: FloatArray, t: FloatArray, df: FloatArray) -> FloatArray:
        m = df + 1
        # The mode of w is √m exp(tilt).
        tilt = np.arcsinh(shift * (t / np.sqrt(4 * m * (df + t**2))))
        agrees, size = tilt > 0, np.abs(tilt)
        fall = np.expm1(-2 * size)
        sign = np.sign(tilt)
        peak = m * (tilt - sign * fall / 2) - shift**2 * np.where(agrees, df / (df + t**2), 1) / 2
        curvature = np.log1p(fall / 2) + (tilt + size)
        return peak - curvature / 2 + self._remainder(-sign * fall / (2 + fall), m)

    @staticmethod
    def _log_remainder(tanh_tilt: FloatArray, m: FloatArray) -> FloatArray:
        def about_the_mode(step: FloatArray, m: FloatArray, mode_squared: FloatArray) -> FloatArray:
            growth = np.expm1(step)
            return m * (step - growth) - mode_squared * growth**2 / 2

        mode_squared = m * (1 + tanh_tilt) / (1 - tanh_tilt)
        width = (m + mode_squared) ** -0.5
        integral = log_integral(about_the_mode, [m, mode_squared], width=width, lower=-20, upper=6)
        return integral.log_value - np.log(width)


class CorrelationLikelihood:
    """The log likelihood of a bivariate normal's correlation over that of none (Fisher, 1915).

    Both correlations are on Fisher's scale, atanh. The means have flat priors and the standard
    deviations Jeffreys' priors, which leaves the sampling density of the observed correlation.
    """

    def __init__(self, n: FloatArray) -> None:
        self._remainder = _Remainder(self._log_remainder, n)

    def __call__(self, true: FloatArray, observed: FloatArray, n: FloatArray) -> FloatArray:
        cosh_true = log_cosh(true)
        misfit = log_cosh(true - observed) - log_cosh(observed)
        gap = np.exp((misfit - cosh_true - np.log(2)) / 2)  # √((1 - rho r) / 2)
        remainder = self._remainder(2 * gap - 1, n) - self._remainder(np.sqrt(2) - 1, n)
        return remainder - (n - 1.5) * misfit - cosh_true / 2

    @staticmethod
    def _log_remainder(q: FloatArray, n: FloatArray) -> FloatArray:
        def log_f(v: FloatArray, gap: FloatArray, n: FloatArray) -> FloatArray:
            return -(n - 1) * np.log1p(v**2) - np.log1p((gap * v) ** 2) / 2

        return log_integral(log_f, [(q + 1) / 2, n], width=n**-0.5, lower=0, upper=1e4).log_value


def log_cosh(x: FloatArray) -> FloatArray:
    """Without overflow, and to full relative precision near zero."""
    size = np.abs(x)
    bounded = np.minimum(size, 30.0)
    return np.log1p(2 * np.sinh(bounded / 2) ** 2) + (size - bounded)
