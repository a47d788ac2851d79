"""Laplace's approximation, and importance sampling around it, for the other likelihoods."""

import numpy as np
from scipy import optimize

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import DiagnosticError, ImproperPriorError, InputError
from pymc_bftest.numerics import moments
from pymc_bftest.numerics.densities import log_spherical_t
from pymc_bftest.numerics.linalg import COLLINEAR, cholesky, covariance_root
from pymc_bftest.results.numbers import listed
from pymc_bftest.selection.data.design_matrix import DesignMatrix
from pymc_bftest.selection.marginals.base import Marginal, Particles
from pymc_bftest.selection.marginals.least_squares import LeastSquares, ScoreRule, SubsetScorer
from pymc_bftest.selection.marginals.likelihoods import CoefficientModes, FreeNoise, Glm
from pymc_bftest.selection.marginals.slabs import GFamily, Independent, Slab
from pymc_bftest.selection.space import distinct

#: Proposals are normal, but for this share from a t, whose tails cover a skewed posterior.
HEAVY_SHARE = 0.25


class Laplace(Marginal):
    """``priors`` has the independent priors, and ``slab`` the g-prior of the slopes, if any."""

    method = "Laplace's approximation, corrected by importance sampling"
    recentres = True

    def __init__(self, design: DesignMatrix, given: Slab, intercept: Independent | None) -> None:
        self.design, self.priors = design, (priors := given.column_priors(design, intercept))
        self.slab = slab = given if isinstance(given, GFamily) else None
        self.cauchy = slab is not None and slab.degrees == 1
        fixed = np.arange(design.fixed)
        offset = priors.means[fixed] @ design.Z[fixed] + design.row_offsets
        if slab is not None:
            if slab.degrees is None:
                raise InputError(
                    f"{type(slab).__name__} is for a Gaussian outcome. For a {design.family} "
                    "regression, use bft.JZS(), bft.GPrior(), or a Normal or Moment slab."
                )
            self.g = slab.typical_g(design.total_weight)
            columns = design.Z * np.sqrt(design.null_weights)
            self.information = LeastSquares(columns, design.y, np.zeros(len(columns)), 0)
        self.likelihood: FreeNoise | Glm
        if design.family == "gaussian":
            self.likelihood = FreeNoise(design, offset)
        else:
            self.likelihood = Glm(design, offset, self._precisions(fixed[None])[0])
        self.cost = self.likelihood.cost + 700 * priors.orders.any()

    def _precisions(self, models: IntArray) -> FloatArray:
        precisions = self.priors.sigmas[models, None] ** -2 * np.eye(models.shape[1])
        if self.slab is not None:
            precisions[:, 1:, 1:] = self.information.grams(models[:, 1:]) / self.g
        return precisions

    def _modes(self, models: IntArray) -> tuple[CoefficientModes, FloatArray]:
        """The modes, and the precisions of the normal priors under which they were found."""
        precisions = self._precisions(models)
        if self.slab is not None:  # a collinear model gets no weight, but must not stop the rest
            singular = np.isnan(cholesky(precisions[:, 1:, 1:])[1])
            precisions[singular] = np.eye(models.shape[1])
        modes = self.likelihood.modes(models, precisions)
        if self.cauchy:
            # The normal prior that has the Cauchy's gradient at the mode.
            size = _quadratic_form(precisions[:, 1:, 1:], modes.centre[:, 1:, None])
            precisions[:, 1:, 1:] *= (models.shape[1] / (1 + size))[..., None]
            modes = self.likelihood.modes(models, precisions)
        return modes, precisions

    def _log_prior(self, models: IntArray, betas: FloatArray) -> FloatArray:
        """By model and draw. Of a moment prior it has all but the powers of the coefficients."""
        sigmas = self.priors.sigmas[models]
        scale = np.where(np.isfinite(sigmas), np.log(sigmas * np.sqrt(2 * np.pi)), 0.0).sum(axis=1)
        scale += moments.log_normaliser(sigmas, self.priors.orders[models])
        log_prior = -scale[:, None] - ((betas / sigmas[..., None]) ** 2).sum(axis=1) / 2
        if self.slab is None:
            return log_prior
        k, precisions = models.shape[1] - 1, self._precisions(models)[:, 1:, 1:]
        size = _quadratic_form(precisions, betas[:, 1:])
        log_prior += np.fmax(cholesky(precisions)[1], -np.inf)[:, None] / 2  # NaN if collinear
        return log_prior + log_spherical_t(size, k, 1.0 if self.cauchy else np.inf)

    def approximate(self, models: IntArray) -> FloatArray:
        modes, precisions = self._modes(models)
        centre, orders = modes.centre[..., None], self.priors.orders[models]
        height = _quadratic_form(precisions, centre) / 2 + self._log_prior(models, centre)
        value = modes.log_volume + height[:, 0]
        if orders.any():
            inverse = np.linalg.inv(modes.factor)
            value += moments.match_moments(modes.centre, inverse.mT @ inverse, orders)[0]
        return value

    def particles(self, models: IntArray, draws: int, rng: np.random.Generator) -> Particles:
        first, same = distinct(models)
        modes, _ = self._modes(models[first])
        if modes.bimodal:
            raise DiagnosticError(
                f"The priors are so much at odds with {self.design.outcome!r} that a model has two "
                "modes, one of which puts the signal down to noise. Widen the priors of the "
                "coefficients, or put the data on their scale."
            )
        centre, root = modes.centre[same], covariance_root(modes.factor)[same]
        k = models.shape[1]
        # Where a term separates the outcome, the posterior has the tail of the prior.
        degrees = 1.0 if self.cauchy else 3.0 + k / 2
        pairs = (len(models), (draws + 1) // 2)
        scales = np.sqrt(degrees / rng.chisquare(degrees, pairs))
        scales = np.tile(np.where(rng.random(pairs) < HEAVY_SHARE, scales, 1.0), 2)[:, :draws]
        orders = self.priors.orders[models]
        white, log_weight = moments.tilted_draws(centre, root, scales, orders, rng)
        betas = centre[..., None] + root @ white
        log_weight += self.likelihood.log_likelihood(models, betas) + self._log_prior(models, betas)
        log_weight += np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1)[:, None]
        size = (white**2).sum(axis=1)
        log_weight -= np.logaddexp(
            np.log(HEAVY_SHARE) + log_spherical_t(size, k, degrees),
            np.log1p(-HEAVY_SHARE) + log_spherical_t(size, k, np.inf),
        )
        return Particles(log_weight, betas + self.priors.means[models][..., None])

    def require_finite(self, model: IntArray) -> None:
        """Under separation the intercept's range grows with the slope, whose prior has no mean."""
        design, flat = self.design, np.isinf(self.priors.sigmas[0])
        binary = design.family == "logistic" and np.isin(design.y, (0, 1)).all()
        if not (self.cauchy and flat and binary):
            return
        wrong_side = (1 - 2 * design.y)[:, None] * design.Z[model].T
        margins, free = -np.ones(design.n), (None, None)
        if optimize.linprog(np.zeros(len(model)), wrong_side, margins, bounds=free).success:
            raise ImproperPriorError(
                f"The columns {listed(design.columns.index[model[1:] - 1])} separate "
                f"{design.outcome!r} perfectly, so under JZS with a flat intercept their Bayes "
                "factor is infinite. Use a Normal slab or bft.GPrior(), or give intercept_prior."
            )

    def draw(self, models: IntArray, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        noise, coefficients = super().draw(models, rng)
        if isinstance(self.likelihood, FreeNoise):
            betas = (coefficients - self.priors.means[models])[..., None]
            noise = self.likelihood.noise(models, betas, rng)[:, 0]
        return noise, coefficients

    def scorer(self, near: IntArray | None = None) -> SubsetScorer:
        design, priors = self.design, self.priors
        model = np.arange(design.fixed) if near is None else near
        beta = self._modes(model[None])[0].centre[0]
        working = self.likelihood.working_problem(model, beta, local=near is not None)
        columns, outcome = design.Z * working.root_weights, working.outcome * working.root_weights
        squares = LeastSquares(columns, outcome, priors.sigmas**-2, design.fixed)
        k = np.arange(len(columns) - design.fixed + 1)
        if self.slab is None:
            # Right on average; the search then learns an offset for each term.
            sigmas, orders = priors.sigmas[design.fixed :], priors.orders[design.fixed :]
            each = np.log(sigmas).sum() + moments.log_normaliser(sigmas, orders)
            order = float(orders[0]) if np.ptp(orders) == 0 else 0.0
            rule = ScoreRule(-k * each / len(sigmas), np.zeros(len(k)), ridged=True, order=order)
        else:
            least = COLLINEAR * float(squares.diagonal.mean())
            rule = ScoreRule(-k / 2 * np.log1p(self.g), np.zeros(len(k)), least_pivot=least)
        total = squares.length**2
        if np.isfinite(working.degrees):
            # The logarithm's argument must equal the degrees at the point of expansion.
            left = float(np.sum((outcome - beta @ columns[model]) ** 2))
            lift = max(working.degrees - left, 0.0) / total
            rule = rule._replace(power=rule.power + max(working.degrees, left) / 2, lift=lift)
        else:
            rule = rule._replace(slope=total / 2)
        return SubsetScorer(squares, lambda k: rule)


def _quadratic_form(matrices: FloatArray, vectors: FloatArray) -> FloatArray:
    return (vectors * (matrices @ vectors)).sum(axis=1)
