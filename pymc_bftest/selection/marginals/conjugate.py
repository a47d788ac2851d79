"""A Gaussian outcome with a flat intercept, p(σ²) ∝ 1/σ², and a slab in units of σ."""

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.numerics.linalg import covariance_root
from pymc_bftest.selection.data.design_matrix import DesignMatrix
from pymc_bftest.selection.marginals.base import Marginal, Particles
from pymc_bftest.selection.marginals.least_squares import (
    LEAST_RSS,
    LeastSquares,
    ScoreRule,
    SubsetScorer,
)
from pymc_bftest.selection.marginals.slabs import ConjugateSlab
from pymc_bftest.selection.space import distinct


class Conjugate(Marginal):
    """The g-prior and the normal slab, for which everything has a closed form."""

    exact = True
    method = "closed form"

    def __init__(self, design: DesignMatrix, slab: ConjugateSlab) -> None:
        self.n, y = design.n, design.y - design.row_offsets
        self.centre = float(np.average(y, weights=design.weights))
        columns, outcome = design.Z, y - self.centre
        if design.weights is not None:
            columns, outcome = columns * np.sqrt(design.weights), outcome * np.sqrt(design.weights)
        ridge = np.append(0.0, np.full(len(columns) - 1, slab.ridge))
        self.squares = LeastSquares(columns, outcome, ridge, design.fixed)
        # Entry k is for a model with k candidate columns; the intercept is not counted.
        self.sizes = np.arange(design.fixed - 1, len(columns))
        self.rule = slab.rule(self.n, self.sizes, self.squares.fixed_fit.log_det)

    def rule_for(self, k: int) -> ScoreRule:
        return self.rule

    def scorer(self, near: IntArray | None = None) -> SubsetScorer:
        return SubsetScorer(self.squares, self.rule_for)

    def approximate(self, models: IntArray) -> FloatArray:
        return self.scorer().log_bf(models)

    def coefficients(self, slopes: FloatArray, shrinkage: float) -> FloatArray:
        fixed = self.squares.fixed_coefficients(slopes, shrinkage)
        return self._in_units(np.append(fixed, slopes)[None])[0]

    def _fit(self, models: IntArray) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        """Coefficients, the root of their unit covariance, rss and log det, for length 1."""
        factor, _, rss, log_det = self.squares.fit(models)
        root = covariance_root(factor)
        mean = (root @ (root.mT @ self.squares.moments[models][..., None]))[..., 0]
        return mean, root, np.clip(rss, LEAST_RSS, 1.0), log_det

    def particles(self, models: IntArray, draws: int, rng: np.random.Generator) -> Particles:
        first, same = distinct(models)
        mean, root, rss, _ = (part[same] for part in self._fit(models[first]))
        shape = (len(mean), draws)
        shrinkage = self._shrinkage(models.shape[1] - 1, np.broadcast_to(rss[:, None], shape), rng)
        noise = np.sqrt((1 - shrinkage * (1 - rss[:, None])) / rng.chisquare(self.n - 1, shape))
        spread = root @ rng.standard_normal((*mean.shape, draws)) * noise[:, None]
        spread[:, 1:] *= np.sqrt(shrinkage)[:, None]
        betas = self._in_units(mean[..., None] * shrinkage[:, None] + spread)
        return Particles(np.zeros(shape), betas, noise * self.squares.length)

    def _in_units(self, coefficients: FloatArray) -> FloatArray:
        """Undo the centring and scaling of the outcome. The second axis is the columns."""
        coefficients = coefficients * self.squares.length
        coefficients[:, 0] += self.centre
        return coefficients

    def _shrinkage(self, k: int, rss: FloatArray, rng: np.random.Generator) -> FloatArray:
        """A draw of g / (1 + g) for each fit."""
        return np.full(rss.shape, self.rule.shrinkage)
