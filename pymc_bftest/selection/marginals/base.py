"""What the searches ask of a likelihood and a slab."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.selection.marginals.least_squares import SubsetScorer


@dataclass(frozen=True)
class Particles:
    """Weighted draws for a batch of models, indexed by model, then column, then draw.

    A model's mean weight is an unbiased estimate of its marginal likelihood, in the units of
    `Marginal.approximate`. ``noise`` is the standard deviation of a Gaussian outcome.
    """

    log_weight: FloatArray
    coefficients: FloatArray
    noise: FloatArray | float = np.nan


class Marginal(ABC):
    """Integrates the coefficients out of models, which are rows of column numbers."""

    #: Whether `scorer` is the posterior itself, and the particles' weights are equal.
    exact: bool = False
    #: Models with up to this many columns have no error in `approximate` and `weigh`.
    exact_up_to: int = 0
    #: Whether `scorer` depends on the model that it is asked to be near.
    recentres: bool = False
    #: How the integral is done, in words.
    method: str
    #: The work of one particle. Approximating a model costs about ten times as much.
    cost: float = 1000.0

    @abstractmethod
    def scorer(self, near: IntArray | None = None) -> SubsetScorer:
        """The marginal as least squares. If approximate, it is best ``near`` these columns."""

    @abstractmethod
    def approximate(self, models: IntArray) -> FloatArray:
        """Log marginal likelihoods, up to one constant."""

    @abstractmethod
    def particles(self, models: IntArray, draws: int, rng: np.random.Generator) -> Particles:
        """``draws`` particles for each row. Rows may repeat, and are independent."""

    def coefficients(self, slopes: FloatArray, shrinkage: float) -> FloatArray:
        """If `exact`: every column's mean coefficient, from the averages that the searches keep."""
        raise NotImplementedError

    def require_finite(self, model: IntArray) -> None:  # noqa: B027
        """Refuse a model whose marginal is infinite. It is asked when weights do not settle."""

    def weigh(
        self, models: IntArray, draws: int, rng: np.random.Generator
    ) -> tuple[FloatArray, FloatArray]:
        """For each row, the log of an unbiased marginal, and the mean coefficients."""
        particles = self.particles(models, draws, rng)
        top = particles.log_weight.max(axis=1, keepdims=True)
        weights = np.exp(particles.log_weight - top)
        total = weights.sum(axis=1, keepdims=True)
        means = (particles.coefficients @ weights[..., None])[..., 0] / total
        return (top + np.log(total / draws))[:, 0], means

    def draw(self, models: IntArray, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        """For each row, one draw of the noise (NaN if there is none) and of the coefficients."""
        draws = 1 if self.exact else int(np.clip(3e5 / self.cost, 8, 64))
        particles, rows = self.particles(models, draws, rng), np.arange(len(models))
        best = (particles.log_weight + rng.gumbel(size=(len(rows), draws))).argmax(axis=1)
        noise = np.broadcast_to(particles.noise, particles.log_weight.shape)
        return noise[rows, best], particles.coefficients[rows, :, best]
