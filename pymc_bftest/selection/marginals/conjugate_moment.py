"""A Gaussian outcome under the product moment prior."""

from functools import cached_property

import numpy as np
from scipy import linalg, special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.numerics import moments
from pymc_bftest.numerics.linalg import solve_lower
from pymc_bftest.selection.data.design_matrix import DesignMatrix
from pymc_bftest.selection.marginals.base import Particles
from pymc_bftest.selection.marginals.conjugate import Conjugate
from pymc_bftest.selection.marginals.least_squares import ScoreRule, SubsetScorer
from pymc_bftest.selection.marginals.slabs import Independent
from pymc_bftest.selection.space import distinct

#: Where there are many models, those with more squares than this are importance sampled.
QUICK_SQUARES = 12
GIBBS_SWEEPS = 20


class ConjugateMoment(Conjugate):
    """The normal slab's marginal, times the posterior mean of the product of the powers."""

    exact = False

    def __init__(self, design: DesignMatrix, slab: Independent) -> None:
        super().__init__(design, slab)
        self.sigma, self.order = slab.sigma, slab.order
        each = moments.log_normaliser(np.array([self.sigma]), np.array([self.order]))
        base = self.rule.base - each * self.sizes
        self._surrogate = self.rule._replace(base=base, order=float(self.order))
        few = len(design.terms) - design.forced <= moments.MOST_SQUARES
        self.exact_up_to = 1 + (moments.MOST_SQUARES if few else QUICK_SQUARES) // self.order
        self.method = "an exact recursion for the moments"
        if self.exact_up_to < len(design.Z):
            self.method += (
                f" up to {self.exact_up_to - 1} columns, and beyond that moment matching, "
                "corrected by importance sampling"
            )

    def rule_for(self, k: int) -> ScoreRule:
        return self._surrogate

    def approximate(self, models: IntArray) -> FloatArray:
        if models.shape[1] <= self.exact_up_to:
            return self._exactly(models)[0]
        *_, log_bf, log_moment = self._tilt(models)
        return log_bf + log_moment

    def weigh(
        self, models: IntArray, draws: int, rng: np.random.Generator
    ) -> tuple[FloatArray, FloatArray]:
        if models.shape[1] > self.exact_up_to:
            return super().weigh(models, draws, rng)
        first, same = distinct(models)
        log_bf, means = self._exactly(models[first])
        return log_bf[same], means[same]

    def _normal_fit(self, models: IntArray) -> tuple[FloatArray, ...]:
        """As `_fit`, but last the normal slab's log Bayes factor over the prior's moments."""
        mean, root, rss, log_det = self._fit(models)
        normal = SubsetScorer(self.squares, super().rule_for)
        log_bf = normal.score(models.shape[1] - self.squares.fixed, rss, log_det)
        orders = self.order * (models > 0)
        return mean, root, rss, log_bf - moments.log_normaliser(np.array(self.sigma), orders)

    @cached_property
    def _gamma_rule(self) -> tuple[FloatArray, FloatArray]:
        """Gauss-Laguerre nodes, with weights that sum to 1: SciPy's overflow for a large n."""
        shape, i = (self.n - 1) / 2, np.arange(moments.LANES)
        nodes, vectors = linalg.eigh_tridiagonal(2 * i + shape, np.sqrt(i * (i + shape - 1))[1:])
        return nodes, vectors[0] ** 2

    def _exactly(self, models: IntArray) -> tuple[FloatArray, FloatArray]:
        """Log Bayes factors and mean coefficients. The moment is a polynomial in 1/σ²."""
        mean, root, rss, log_bf = self._normal_fit(models)
        nodes, weights = self._gamma_rule
        inverse_noise = np.sqrt(2 * nodes / rss[:, None])
        squares = np.repeat(np.arange(1, models.shape[1]), self.order)
        scaled = mean[:, squares, None] * inverse_noise[:, None]
        covariance = (root @ root.mT)[:, :, squares]
        log_unit, products, quotients = moments.product_moments(scaled, covariance[:, squares])
        moment = products @ weights
        pull = (quotients / inverse_noise[:, None]) @ weights / moment[:, None]
        means = self._in_units(mean + 2 * (covariance @ pull[..., None])[..., 0])
        return log_bf + np.log(moment) + log_unit, means

    def _tilt(self, models: IntArray) -> tuple[FloatArray, ...]:
        """The fit, how far the moments tilt 1/σ², and the marginal in two parts."""
        mean, root, rss, log_bf = self._normal_fit(models)
        shape, covariance, tilt = (self.n - 1) / 2, root @ root.mT, np.zeros(len(models))
        for _ in range(2):
            precision = 2 * (shape + tilt) / rss
            scaled = mean * np.sqrt(precision)[:, None]
            log_moment, moved = moments.match_moments(scaled, covariance, self.order * (models > 0))
            white = solve_lower(root, scaled)
            tilt = np.maximum((white * (solve_lower(root, moved) - white)).sum(axis=1) / 2, 0)
        log_bf += special.gammaln(shape + tilt) - special.gammaln(shape) - tilt * np.log(rss / 2)
        return mean, root, rss, tilt, log_bf, log_moment - tilt * np.log(precision)

    def particles(self, models: IntArray, draws: int, rng: np.random.Generator) -> Particles:
        first, same = distinct(models)
        mean, root, rss, tilt, log_bf, _ = (part[same] for part in self._tilt(models[first]))
        orders, degrees = self.order * (models > 0), self.n - 1 + 2 * tilt[:, None]
        noise = np.sqrt(rss[:, None] / rng.chisquare(degrees, (len(mean), draws)))
        white, log_weight = moments.tilted_draws(mean, root, noise, orders, rng)
        log_weight += log_bf[:, None] + 2 * (tilt - orders.sum(axis=1))[:, None] * np.log(noise)
        betas = self._in_units(mean[..., None] + root @ white)
        return Particles(log_weight, betas, noise * self.squares.length)

    def draw(self, models: IntArray, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        """Collinear columns make the weights uneven, so Gibbs sweeps follow the resampling."""
        noise, coefficients = super().draw(models, rng)
        length, (count, k) = self.squares.length, models.shape
        grams, targets = self.squares.grams(models), self.squares.moments[models]
        noise, betas, order = noise / length, coefficients / length, np.full((count, 1), self.order)
        betas[:, 0] = 0.0  # the intercept is orthogonal to the rest, and is drawn last
        for _ in range(GIBBS_SWEEPS):
            for j in range(1, k):
                slope = targets[:, j] - (grams[:, j] * betas).sum(axis=1)
                centre, sd = betas[:, j] + slope / grams[:, j, j], noise / np.sqrt(grams[:, j, j])
                step, _ = moments.tilted_step((centre / sd)[:, None], order, rng)
                betas[:, j] = centre + sd * step[:, 0]
            rss = 1 + (betas * ((grams @ betas[..., None])[..., 0] - 2 * targets)).sum(axis=1)
            noise = np.sqrt(rss / rng.chisquare(self.n - 1 + (k - 1) * (2 * self.order + 1), count))
        betas[:, 0] = self.centre / length + rng.normal(0, noise / np.sqrt(self.n))
        return noise * length, betas * length
