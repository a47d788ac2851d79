"""The Gaussian approximation to a field, given the other parameters."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.latent_gaussian.field import Field, NoApproximationError
from pymc_bftest.estimators.latent_gaussian.sites import (
    NODES,
    Marginals,
    Sites,
    expected_likelihood,
    matched_sites,
)
from pymc_bftest.estimators.sparse_gaussian import Factor, Rows
from pymc_bftest.estimators.sparse_gaussian.cholesky import Cholesky
from pymc_bftest.estimators.sparse_gaussian.factor import Plan
from pymc_bftest.estimators.sparse_gaussian.rows import gram
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.indexing import distinct_pairs
from pymc_bftest.numerics.machine import BLAS_SPEED, MAX_BATCH_ELEMENTS, chunks

#: The most work for forming the normal equations at one point.
MOST_PRODUCTS = 3e7
#: Variances come from this many draws. Their noise adds little to that of the weights.
FIXED_DRAWS = 128
#: In nats. It may be large, as whatever factor results defines the proposal.
LARGEST_ROUNDING = 0.1


class SiteSolver:
    """Factors the prior's rows together with one for each site."""

    def __init__(self, field: Field) -> None:
        self.field, prior, predictors = field, field.prior, field.predictors
        count, entries = field.n_predictors, predictors.matrix.tocoo()
        lengths = np.diff(predictors.matrix.indptr)
        dense = count * prior.size * (2 + prior.size / 2 / BLAS_SPEED)
        if min((lengths**2.0).sum(), dense) > MOST_PRODUCTS:
            raise NoApproximationError("Its design has too many nonzero entries.")
        self._offsets = predictors.matrix_of_constants(field.table_size)

        # Each pair of a site and a scalar is a new scalar, and so is each site's whole offset.
        linear = predictors.nodes[entries.col] < prior.size
        sites, keys, own = entries.row[linear], entries.col[linear], np.arange(count)
        pairs, self._sites, self._scalars = distinct_pairs(sites, predictors.scalars[keys])
        numbers = np.r_[entries.data[linear], np.ones(count)]
        weighted = sparse.csr_array((numbers, (np.r_[sites, own], np.arange(len(numbers)))))
        rows = Rows(
            sparse.block_diag([prior.matrix, weighted], format="csr"),
            np.r_[prior.scalars, field.table_size + np.r_[pairs, len(self._sites) + own]],
            np.r_[prior.nodes, predictors.nodes[keys], np.full(count, prior.size)],
            prior.size,
        )
        plan = Plan(sparse.csr_array(gram(rows.incidence()[:, :-1])))
        self._cholesky = Cholesky(rows, plan)
        room = MAX_BATCH_ELEMENTS // (field.table_size + len(numbers))
        self.chunk = max(1, min(self._cholesky.chunk, room))
        self.cost = self._cholesky.cost + 3 * len(pairs) + 4 * plan.storage

    def __call__(self, table: FloatArray, sites: Sites) -> "Gaussians":
        scaled = sites.roots[self._sites] * table[self._scalars]
        offsets = sites.roots * (self._offsets @ table - sites.data)
        factor, error = self._cholesky(np.vstack([table, scaled, offsets]))
        factor.values[:, ~(error < LARGEST_ROUNDING)] = np.nan
        return Gaussians(self.field, table, sites, factor)


@dataclass(frozen=True)
class Gaussians:
    """The prior times the sites, at each of some points."""

    field: Field
    table: FloatArray
    sites: Sites
    factor: Factor

    @cached_property
    def mean(self) -> FloatArray:
        """Of z, with shape (nodes, 1, points)."""
        return self.factor.sample_conditional(
            np.zeros((self.field.prior.size, 1, self.table.shape[1]))
        )

    @cached_property
    def mean_predictors(self) -> FloatArray:
        return self.field.predictors.at(self.table, self.mean)[:, 0]

    def fixed_noise(self) -> FloatArray:
        """Normal scores of shape (nodes, draws), the same in every call."""
        return np.random.default_rng(0).standard_normal((self.field.prior.size, FIXED_DRAWS))

    def predictors_at(self, noise: FloatArray) -> FloatArray:
        """For one point: from scores (nodes, draws) to an array (predictors, draws)."""
        rows = self.field.predictors
        width = max(self.factor.plan.entry_count, len(rows.nodes), rows.size)
        draws = np.empty((self.field.n_predictors, noise.shape[1]))
        for part in chunks(noise.shape[1], width, MAX_BATCH_ELEMENTS):
            z = self.factor.sample_conditional(noise[:, part, None])
            draws[:, part] = rows.at(self.table, z)[..., 0]
        return draws

    def squares_at(self, points: FloatArray) -> FloatArray:
        """The sum of the squared normal scores at the density's points, by the model's graph."""
        squares, predictors = self.field.at_points(points)
        return squares + self.sites.squares(predictors) - self.factor.residual

    def log_density(self, squares: FloatArray) -> FloatArray:
        """In the model's columns, where the squared normal scores add up to ``squares``."""
        return -squares / 2 - self.factor.log_volume() - self.field.log_jacobian(self.table)


@dataclass(frozen=True)
class Approximation:
    """At any point, ``steps`` of Newton's method from the marginals at one ``reference`` point."""

    solver: SiteSolver
    reference: Marginals
    steps: int = 1

    @property
    def field(self) -> Field:
        return self.solver.field

    @property
    def cost(self) -> float:
        return self.field.table_cost + self.steps * (self.solver.cost + self._matching_cost)

    @cached_property
    def marginal(self) -> Target:
        """The other parameters' density, roughly: the variational bound, at fixed variances."""
        cost = self.cost + self._matching_cost
        return Target(dim=len(self.field.given), log_density=self._log_marginal, cost=cost)

    def at(self, points: FloatArray) -> Iterator[tuple[slice, Gaussians]]:
        """By chunk of the points."""
        for rows in chunks(len(points), 1, self.solver.chunk):
            table, around = self.field.table(points[rows]), self.reference
            gaussians = self.solver(table, matched_sites(self.field, points[rows], around))
            for _ in range(self.steps - 1):
                around = replace(around, mean=gaussians.mean_predictors)
                gaussians = self.solver(table, matched_sites(self.field, points[rows], around))
            yield rows, gaussians

    def at_one(self, point: FloatArray) -> Gaussians:
        return next(self.at(point[None]))[1]

    @property
    def _matching_cost(self) -> float:
        return len(NODES) * (self.field.likelihood_cost + 6 * self.field.n_predictors)

    @np.errstate(all="ignore")
    def _log_marginal(self, points: FloatArray) -> FloatArray:
        values = np.empty(len(points))
        for rows, gaussians in self.at(points):
            roots = gaussians.sites.roots
            # No predictor is wider than its own site.
            around = Marginals(gaussians.mean_predictors, np.minimum(self.reference.sd, 1 / roots))
            prior = np.square(self.field.prior.at(gaussians.table, gaussians.mean)).sum(axis=(0, 1))
            outside = self.field.outside(points[rows], gaussians.table)
            values[rows] = (
                outside
                + expected_likelihood(self.field, points[rows], around)
                + (np.square(roots * around.sd).sum(axis=0) - prior) / 2
                + gaussians.factor.log_volume()
            )
            values[rows][np.isneginf(outside)] = -np.inf
        return np.where(values < np.inf, values, np.nan)
