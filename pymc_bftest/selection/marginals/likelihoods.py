"""Likelihoods whose coefficients cannot be integrated out in closed form."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import DiagnosticError
from pymc_bftest.numerics.linalg import cholesky, solve_lower
from pymc_bftest.selection.data.design_matrix import DesignMatrix
from pymc_bftest.selection.data.noise import KnownNoise
from pymc_bftest.selection.marginals.glm_kernels import TILE, find_modes, log_likelihoods
from pymc_bftest.selection.marginals.least_squares import LEAST_RSS, LeastSquares

#: Up to this many columns, the full model's quadratic expansion gives every model its start.
MOST_COLUMNS_EXPANDED = 40


class CoefficientModes(NamedTuple):
    """For each model under a normal prior: a centre, the Cholesky factor of the curvature there,
    and the log likelihood less half the prior's quadratic form."""

    centre: FloatArray
    factor: FloatArray
    peak: FloatArray
    #: Whether some model has a second mode of comparable mass.
    bimodal: bool = False

    @property
    def log_volume(self) -> FloatArray:
        widths = np.sqrt(2 * np.pi) / np.diagonal(self.factor, axis1=1, axis2=2)
        return self.peak + np.log(widths).sum(axis=1)


class WorkingProblem(NamedTuple):
    """Weighted least squares that resembles the likelihood.

    ``degrees`` is finite if the log likelihood is better matched by -degrees/2 times the log of
    the residual sum of squares than by minus half of it.
    """

    root_weights: FloatArray
    outcome: FloatArray
    degrees: float = np.inf


class RegressionLikelihood(ABC):
    #: The work of one evaluation.
    cost: float

    @abstractmethod
    def modes(self, models: IntArray, precisions: FloatArray) -> CoefficientModes: ...

    @abstractmethod
    def log_likelihood(self, models: IntArray, betas: FloatArray) -> FloatArray:
        """By model and draw; ``betas`` is indexed by model, column and draw."""

    @abstractmethod
    def working_problem(self, model: IntArray, beta: FloatArray, *, local: bool) -> WorkingProblem:
        """An expansion at ``beta``, meant for models near it or, if not ``local``, for all."""


class Glm(RegressionLikelihood):
    """Logistic or Poisson regression. Weights count trials or repeated observations."""

    def __init__(
        self, design: DesignMatrix, offset: FloatArray, fixed_precision: FloatArray
    ) -> None:
        self.Z, self.glm, self.logistic = design.Z, design.glm, design.family == "logistic"
        weights = design.row_weights
        self.arrays = self.Z, np.array([design.y, weights, offset]), self.logistic
        self.cost = 200.0 + 4.0 * design.n
        # A search can always start from the model with only the fixed columns.
        self.origin, self.floor = np.zeros(design.fixed), -np.inf
        if not (self.logistic or design.from_pymc):
            self.origin[0] = np.log(weights @ design.y) - special.logsumexp(offset, b=weights)
        self.expansion: tuple[FloatArray, FloatArray] | None = None
        null = self.modes(np.arange(design.fixed)[None], fixed_precision[None])
        self.origin, self.floor = null.centre[0], float(null.peak[0])
        q = len(self.Z)
        if q <= min(MOST_COLUMNS_EXPANDED, design.n / 5):
            full = self.modes(np.arange(q)[None], np.eye(q)[None])
            curvature = full.factor[0] @ full.factor[0].T
            self.expansion = curvature, curvature @ full.centre[0]

    def modes(self, models: IntArray, precisions: FloatArray) -> CoefficientModes:
        count, k = models.shape
        origin = np.pad(self.origin, (0, k - len(self.origin)))
        centre = np.tile(origin, (count, 1))
        if self.expansion:  # the full model's quadratic saves about two Newton steps
            curvature, pull = self.expansion
            parts = curvature[models[:, :, None], models[:, None, :]], pull[models, None]
            centre = np.linalg.solve(*parts)[..., 0]
        factor, peak = np.empty((count, k, k)), np.full(count, self.floor)
        scratch = (origin, np.empty((3, TILE)), np.zeros((2, k)))
        find_modes(self.arrays, models, precisions, *scratch, centre, factor, peak)
        if np.isnan(peak).any():
            raise DiagnosticError(
                "The search for a model's most probable coefficients did not converge. Look for "
                "extreme values in the outcome, the predictors or the offset, or narrow the slab."
            )
        return CoefficientModes(centre, factor, peak)

    def log_likelihood(self, models: IntArray, betas: FloatArray) -> FloatArray:
        values = np.zeros((len(models), betas.shape[2]))
        betas = np.ascontiguousarray(betas.mT)
        log_likelihoods(self.arrays, models, betas, np.empty((3, TILE)), values)
        return np.maximum(values, -1e300)  # a mean may overflow; weights need finite differences

    def working_problem(self, model: IntArray, beta: FloatArray, *, local: bool) -> WorkingProblem:
        y, weights, offset = self.arrays[1]
        fit = beta @ self.Z[model]
        mean = self.glm.inverse_link(fit + offset)
        variance = np.maximum(self.glm.variance(mean), 1e-8)
        degrees = weights.sum() if self.logistic and not local else np.inf
        return WorkingProblem(np.sqrt(weights * variance), fit + (y - mean) / variance, degrees)


class FreeNoise(RegressionLikelihood):
    """A Gaussian outcome whose slab does not scale with the noise, which has any prior or is known.

    With the noise integrated out, the likelihood is a function of the residual sum of squares.
    """

    cost = 500.0

    def __init__(self, design: DesignMatrix, offset: FloatArray) -> None:
        assert design.noise is not None
        self.prior, self.n = design.noise, design.n
        self.root_weights = np.sqrt(design.row_weights)
        self.outcome = design.y - offset
        columns, outcome = design.Z * self.root_weights, self.outcome * self.root_weights
        # Working from the residuals of the fixed columns keeps the digits of an outcome far from 0.
        self.shift = np.zeros(len(columns))
        self.shift[: design.fixed] = np.linalg.lstsq(columns[: design.fixed].T, outcome)[0]
        self.squares = LeastSquares(columns, outcome - self.shift @ columns, 0 * self.shift, 0)
        self.moments = self.squares.moments * self.squares.length

    def _rss(self, models: IntArray, grams: FloatArray, betas: FloatArray) -> FloatArray:
        betas = betas - self.shift[models][..., None]
        change = (betas * (grams @ betas - 2 * self.moments[models][..., None])).sum(axis=1)
        return np.maximum(1 + change / self.squares.length**2, LEAST_RSS) * self.squares.length**2

    def modes(self, models: IntArray, precisions: FloatArray) -> CoefficientModes:
        """A prior at odds with the data gives two modes: much noise, or large coefficients."""
        grams = self.squares.grams(models)
        noisy, low = self._ascend(models, grams, precisions, unexplained=1.0)
        tight, high = self._ascend(models, grams, precisions, unexplained=1e-6)
        better = tight.log_volume > noisy.log_volume
        apart = np.abs(np.log(high / low)) > 3 / np.sqrt(self.n)
        return CoefficientModes(
            np.where(better[:, None], tight.centre, noisy.centre),
            np.where(better[:, None, None], tight.factor, noisy.factor),
            np.where(better, tight.peak, noisy.peak),
            bimodal=bool((apart & (np.abs(tight.log_volume - noisy.log_volume) < 7)).any()),
        )

    def _ascend(
        self, models: IntArray, grams: FloatArray, precisions: FloatArray, unexplained: float
    ) -> tuple[CoefficientModes, FloatArray]:
        """Alternate between the coefficients given 1/σ², and 1/σ² given their expected misfit."""
        moments = self.moments[models] + (grams @ self.shift[models][..., None])[..., 0]
        weight = self.prior.precision(np.full(len(models), unexplained * self.squares.length**2))
        for _ in range(200):
            used = weight
            factor, _ = cholesky(grams * used[:, None, None] + precisions)
            inverse = np.linalg.inv(factor)
            centre = inverse.mT @ solve_lower(factor, moments * used[:, None])[..., None]
            spread = models.shape[1] - ((inverse @ precisions) * inverse).sum(axis=(1, 2))
            rss = self._rss(models, grams, centre)[:, 0] + np.maximum(spread, 0) / used
            weight = self.prior.precision(rss)
            if np.abs(weight / used - 1).max() < 0.05 / np.sqrt(self.n):
                break
        # A variational bound, which allows for the spread of the coefficients as Laplace does not.
        peak = self.prior.log_likelihood(rss) + spread / 2
        peak -= (centre * (precisions @ centre)).sum(axis=(1, 2)) / 2
        return CoefficientModes(centre[..., 0], factor, peak), weight

    def log_likelihood(self, models: IntArray, betas: FloatArray) -> FloatArray:
        return self.prior.log_likelihood(self._rss(models, self.squares.grams(models), betas))

    def working_problem(self, model: IntArray, beta: FloatArray, *, local: bool) -> WorkingProblem:
        rss = self._rss(model[None], self.squares.grams(model[None]), beta[None, :, None])[0]
        root_weights = self.root_weights * np.sqrt(self.prior.precision(rss))
        degrees = np.inf if isinstance(self.prior, KnownNoise) else self.n
        return WorkingProblem(root_weights, self.outcome, degrees)

    def noise(self, models: IntArray, betas: FloatArray, rng: np.random.Generator) -> FloatArray:
        return self.prior.draw(self._rss(models, self.squares.grams(models), betas), rng)
