"""The prior of a Gaussian outcome's standard deviation, integrated out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import interpolate

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.numerics.densities import draw_on_grid
from pymc_bftest.numerics.line_integral import log_integral
from pymc_bftest.results import Record


@dataclass(frozen=True, kw_only=True, eq=False)
class KnownNoise(Record, saved_as="KnownNoise"):
    """The same methods as `UnknownNoise`, for a σ that is given."""

    sigma: float

    def log_likelihood(self, rss: FloatArray) -> FloatArray:
        return -rss / (2 * self.sigma**2)

    def precision(self, rss: FloatArray) -> FloatArray:
        return np.full_like(rss, self.sigma**-2)

    def draw(self, rss: FloatArray, rng: np.random.Generator) -> FloatArray:
        return np.full_like(rss, self.sigma)


@dataclass(frozen=True, kw_only=True, eq=False)
class UnknownNoise(Record, saved_as="UnknownNoise"):
    """Tables over the log residual sum of squares, and of the log prior density of log σ."""

    n: int
    log_rss: FloatArray
    log_integral: FloatArray
    log_precision: FloatArray
    log_sigma: FloatArray
    log_prior: FloatArray

    @classmethod
    def tabulate(
        cls,
        name: str,
        log_prior: Callable[[FloatArray], FloatArray],
        n: int,
        least_rss: float,
        most_rss: float,
    ) -> "UnknownNoise":
        """``log_prior`` is the log density of log σ."""
        low, high = np.log([least_rss, most_rss])
        log_rss = np.linspace(low, high, int(min((high - low) * max(30, np.sqrt(n)), 8000)))
        log_sigma = np.linspace((low - np.log(n)) / 2 - 15, (high - np.log(n)) / 2 + 15, 2**15)
        prior = log_prior(log_sigma)

        def log_likelihood(s: FloatArray, log_rss: FloatArray) -> FloatArray:
            return n * (log_rss / 2 - s) - np.exp(log_rss - 2 * s) / 2

        coarse = log_sigma[::64]
        integral = log_integral(
            lambda s, at: log_likelihood(s, at) + log_prior(s.ravel()).reshape(s.shape),
            [log_rss],
            centre=coarse[(log_likelihood(coarse, log_rss[:, None]) + prior[::64]).argmax(axis=1)],
            width=1 / np.sqrt(2 * n),
            lower=log_sigma[0],
            upper=log_sigma[-1],
            means_of=[lambda s, at: np.exp(-2 * s)],
            tolerance=1e-5,
        )
        if not (integral.error <= 1e-4 * np.maximum(1, np.abs(integral.log_value))).all():
            raise UnsupportedModelError(
                f"The prior of {name!r} could not be integrated out. Give it a smooth prior on the "
                "scale of the outcome, or use pm.sample() and bft.inclusion."
            )
        return cls(
            n=n,
            log_rss=log_rss,
            log_integral=integral.log_value,
            log_precision=np.log(integral.means[0]),
            log_sigma=log_sigma,
            log_prior=np.maximum(prior, -1e200),
        )

    @cached_property
    def _spline(self) -> interpolate.CubicSpline:
        return interpolate.CubicSpline(self.log_rss, self.log_integral)

    def log_likelihood(self, rss: FloatArray) -> FloatArray:
        """log ∫ σ⁻ⁿ exp(-rss / 2σ²) p(σ) dσ."""
        log_rss = np.log(rss)
        return self._spline(np.clip(log_rss, *self.log_rss[[0, -1]])) - self.n / 2 * log_rss

    def precision(self, rss: FloatArray) -> FloatArray:
        """The mean of 1/σ² given rss."""
        return np.exp(np.interp(np.log(rss), self.log_rss, self.log_precision))

    def draw(self, rss: FloatArray, rng: np.random.Generator) -> FloatArray:
        steps = np.linspace(-7, 9, 128) / np.sqrt(2 * self.n)
        s = steps - np.log(self.precision(rss))[..., None] / 2
        log_density = np.interp(s, self.log_sigma, self.log_prior) - self.n * s
        return np.exp(draw_on_grid(s, log_density - rss[..., None] * np.exp(-2 * s) / 2, rng))
