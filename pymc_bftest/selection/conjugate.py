"""A Gaussian outcome with a flat intercept, p(σ²) ∝ 1/σ², and a slab in units of σ."""

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import InputError
from pymc_bftest.selection import mixtures
from pymc_bftest.selection.data.design_matrix import Design
from pymc_bftest.selection.kernels import LEAST_RSS, Rule
from pymc_bftest.selection.marginal import Marginal, Particles, covariance_root, draw_on_grid
from pymc_bftest.selection.quadratic import (
    COLLINEAR,
    LeastSquares,
    Quadratic,
    factorise,
    forward,
)
from pymc_bftest.selection.slabs import GMixture, GPrior, Independent, Slab
from pymc_bftest.selection.space import distinct


class Conjugate(Marginal):
    """The g-priors and the normal slab, for which everything is exact."""

    exact = True

    def __init__(self, design: Design, slab: Slab) -> None:
        self.slab, self.n = slab, design.n
        self.method = "closed form"
        y = design.y if design.offset is None else design.y - design.offset
        self.centre = float(np.average(y, weights=design.weights))
        columns, outcome = design.Z, y - self.centre
        if design.weights is not None:
            columns, outcome = columns * np.sqrt(design.weights), outcome * np.sqrt(design.weights)
        ridge = np.full(len(columns), slab.sigma**-2 if isinstance(slab, Independent) else 0.0)
        ridge[0] = 0.0
        self.squares = LeastSquares(columns, outcome, ridge, design.fixed)
        # Entry k is for a model with k candidate columns; the intercept is not counted.
        self.sizes = np.arange(design.fixed - 1, len(columns))
        self.rule = self._rule()
        self._tabulated: dict[int, Rule] = {}
        if isinstance(slab, GMixture):
            self.method = f"integration over g, to {mixtures.TOLERANCE:g} in log Bayes factor"
            self.largest_t = self._largest_t(design)

    def _rule(self) -> Rule:
        slab, k, half = self.slab, self.sizes, (self.n - 1) / 2
        power = np.full(len(k), half)
        if isinstance(slab, Independent):
            forced = self.squares.fixed_log_det - np.log(self.n)
            return Rule(-k * np.log(slab.sigma) - forced / 2, power, ridged=True)
        # With n - 1 columns every model fits perfectly.
        barred, least = np.where(k < self.n - 1, 0.0, -np.inf), COLLINEAR * self.n
        if isinstance(slab, GPrior):
            g = slab.typical_g(self.n)
            base = barred + half * np.log1p(1 / g) - k / 2 * np.log1p(g)
            return Rule(base, power, lift=1 / g, least_pivot=least, shrinkage=g / (1 + g))
        return Rule(barred, power - k / 2, least_pivot=least)

    def _largest_t(self, design: Design) -> float:
        """A bound on -log(1 - R²), from the model with every column."""
        q = len(self.squares.columns)
        if q >= min(self.n, 300):
            return -np.log(LEAST_RSS)
        gram, moment = self.squares.gram(np.arange(q)), self.squares.moments
        rss = 1 - moment @ np.linalg.lstsq(gram, moment, rcond=1e-14)[0]
        if rss < 100 * LEAST_RSS:
            raise InputError(
                f"The predictors fit {design.outcome!r} perfectly, so its Bayes factors are "
                "infinite under a mixture of g-priors. Remove any column computed from the "
                "outcome, or use slab=bft.GPrior()."
            )
        return float(-np.log(rss))

    def _rule_for(self, k: int) -> Rule:
        if not isinstance(self.slab, GMixture):
            return self.rule
        reach = (k // mixtures.SIZES_AT_ONCE + 1) * mixtures.SIZES_AT_ONCE
        if reach not in self._tabulated:
            sizes = range(self.sizes[0], min(self.sizes[:reach][-1] + 1, self.n - 1))
            rule = mixtures.with_table(self.rule, self.slab, self.n, sizes, self.largest_t)
            self._tabulated[reach] = rule
        return self._tabulated[reach]

    def quadratic(self, near: IntArray | None = None) -> Quadratic:
        return Quadratic(self.squares, self._rule_for)

    def approximate(self, models: IntArray) -> FloatArray:
        return self.quadratic().log_bf(models)

    def coefficients(self, slopes: FloatArray, shrinkage: float) -> FloatArray:
        fixed = self.squares.fixed_coefficients(slopes, shrinkage)
        means = np.append(fixed, slopes) * self.squares.length
        means[0] += self.centre
        return means

    def _fit(self, models: IntArray) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        """Coefficients, the root of their unit covariance, rss and log det, for length 1."""
        factor, log_det = factorise(self.squares.grams(models))
        rss = 1 - (forward(factor, self.squares.moments[models]) ** 2).sum(axis=1)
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
        return self._in_units(np.zeros(shape), mean[..., None] * shrinkage[:, None] + spread, noise)

    def _in_units(self, log_weight: FloatArray, draws: FloatArray, noise: FloatArray) -> Particles:
        draws = draws * self.squares.length
        draws[:, 0] += self.centre
        return Particles(log_weight, draws, noise * self.squares.length)

    def _shrinkage(self, k: int, rss: FloatArray, rng: np.random.Generator) -> FloatArray:
        if not isinstance(self.slab, GMixture) or k == 0:
            return np.full(rss.shape, self.rule.shrinkage)
        t, size = -np.log(rss)[..., None], np.array(float(k))
        centre, width = mixtures.likely_log_g(self.slab, self.n, size, t)
        grid = centre + np.linspace(-8 - 4 * width, 14 * width, 512)
        log_density = mixtures.log_integrand(self.slab, self.n, grid, size, t)
        return special.expit(draw_on_grid(grid, log_density, rng))
