"""Importance sampling for a density that is cut off, in pieces, or far from the draws.

The other proposals are fitted to gradients, which say nothing of a region's edge. This one is a
mixture of t distributions, fitted by population Monte Carlo (Cappé et al., 2008) to its own points,
with tempered weights, until the weights are even.
"""

import warnings

import numpy as np
from scipy import special
from scipy.cluster.vq import kmeans2

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.estimate import Declined, Estimate
from pymc_bftest.estimators.importance.sobol import (
    SobolWeights,
    importance_estimate,
    weighted_sample,
)
from pymc_bftest.estimators.integrand import Integrand
from pymc_bftest.estimators.proposals import Proposal
from pymc_bftest.numerics.budget import Share
from pymc_bftest.numerics.densities import log_spherical_t

MAX_DIM_T_MIXTURE = 60
MOST_MIXTURE_ROUNDS = 25
MOST_MIXTURE_POINTS = 2**17
MOST_CLUSTERS = 8
#: The first proposal stretches the starts by each of these factors.
STRETCHES = 3.0 ** np.arange(8)
#: That proposal keeps this share of the points, so that a piece that was lost shows in the weights.
SEARCHING_SHARE = 0.1


def importance_from_t_mixture(
    integrand: Integrand, seeds: FloatArray, focus: IntArray
) -> Estimate | Declined:
    """It starts from the integrand's starts, stretched along the columns ``focus``.

    ``seeds`` are any points that are known to have a positive density.
    """
    target, budget, rng = integrand.target, integrand.budget, integrand.rng
    dim = target.dim
    size, elite = max(4000, 300 * dim), max(400, 40 * dim)
    share = Share.REPAIR if budget.repair else Share.ESTIMATE
    affordable = budget.count(target.cost + TMixture.cost_in(dim), share)
    if dim > MAX_DIM_T_MIXTURE or affordable < 6 * size:
        return Declined(f"A mixture in {dim:,} parameters would cost too much.")
    search = mixture = _stretched(integrand.starts, focus)
    if len(seeds) > 2 * dim + 5:
        mixture = search.joined(_fitted(_winsorised(seeds[:size]), focus, len(seeds), rng), 0.5)
    elif len(seeds):
        roots = np.repeat(search.roots[:1] / 3, len(seeds), axis=0)
        mixture = search.joined(TMixture(np.ones(len(seeds)), seeds, roots), 0.5)
    even_rounds = 0
    for round_ in range(MOST_MIXTURE_ROUNDS):
        if round_ == MOST_MIXTURE_ROUNDS - 8 and affordable >= 12 * size:
            size, elite = 4 * size, 4 * elite  # a finer fit, for narrow corners
        trial = weighted_sample(target, mixture, size, rng)
        budget.advance(size * target.cost)
        if (found := np.count_nonzero(trial.log_weights > -np.inf)) < dim + 5:
            return Declined("Too few points with a positive density were found.")
        even = trial.ess >= elite
        best = trial if even else trial.tempered(min(elite, max(found / 3, dim + 3)))
        fitted = _fitted(best.resampled(size, rng), focus, best.ess, rng)
        mixture, even_rounds = fitted.joined(search, SEARCHING_SHARE), even_rounds + even
        if even_rounds == 2:
            break
    weights = SobolWeights(target, mixture, trial.log_mass, rng)
    return importance_estimate(weights, budget, least_efficiency=0, most_points=MOST_MIXTURE_POINTS)


class TMixture(Proposal):
    """Components with relative ``shares``, ``centres``, and ``roots`` of their scale matrices."""

    def __init__(self, shares: FloatArray, centres: FloatArray, roots: FloatArray) -> None:
        self.shares, self.centres, self.roots = shares / shares.sum(), centres, roots
        self.dim = centres.shape[1]
        self.n_inputs, self.cost = self.dim + 2, self.cost_in(self.dim)
        # Heavy tails are a safeguard, but waste points in many dimensions.
        self._df = 3 + self.dim**0.5

    @staticmethod
    def cost_in(dim: int) -> float:
        return 15 * dim * (10 + dim / 8)

    def joined(self, other: "TMixture", share: float) -> "TMixture":
        return TMixture(
            np.concatenate([(1 - share) * self.shares, share * other.shares]),
            np.concatenate([self.centres, other.centres]),
            np.concatenate([self.roots, other.roots]),
        )

    def push(self, z: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The first input picks the component, alike for z and -z. The second sets the scale."""
        chosen = np.searchsorted(np.cumsum(self.shares)[:-1], special.erf(np.abs(z[0]) / 2**0.5))
        chi_square = special.chdtri(self._df, special.ndtr(z[1]))
        points = z[2:] * np.sqrt(self._df / chi_square)
        for index in np.unique(chosen):
            own = chosen == index
            points[:, own] = self.centres[index, :, None] + self.roots[index] @ points[:, own]
        return points, self.log_density(points)

    def log_density(self, x: FloatArray) -> FloatArray:
        offsets = np.log(self.shares) - np.linalg.slogdet(self.roots)[1]
        total = np.full(x.shape[1], -np.inf)
        for offset, centre, root in zip(offsets, self.centres, self.roots, strict=True):
            z = np.linalg.inv(root) @ (x - centre[:, None])
            kernel = log_spherical_t(np.einsum("ij,ij->j", z, z), self.dim, self._df)
            total = np.logaddexp(total, kernel + offset)
        return total


def _stretched(points: FloatArray, focus: IntArray) -> TMixture:
    """The other columns follow the stretched ones along their regression."""
    dim = points.shape[1]
    order = np.concatenate([focus, np.setdiff1d(np.arange(dim), focus)])
    root = _root(_winsorised(points)[:, order])[np.argsort(order)]
    factors = np.where(np.arange(dim) < len(focus), STRETCHES[:, None], 1.0)
    centres = np.tile(np.median(points, axis=0), (len(factors), 1))
    return TMixture(np.ones(len(factors)), centres, root * factors[:, None])


def _fitted(points: FloatArray, focus: IntArray, ess: float, rng: np.random.Generator) -> TMixture:
    """One component for all the points, and one for each of their clusters."""
    dim = points.shape[1]
    whole = _one_for_each([points])
    if (n_clusters := int(min(MOST_CLUSTERS, ess // max(15 * dim, 100)))) < 2:
        return whole
    standardised = points[:, focus] / points[:, focus].std(axis=0)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of an empty cluster
        labels = kmeans2(standardised, n_clusters, iter=5, minit="++", rng=rng)[1]
    clusters = [points[labels == label] for label in range(n_clusters)]
    clusters = [c for c in clusters if len(np.unique(c[:, 0])) > 2 * dim + 5]
    return _one_for_each(clusters).joined(whole, 0.3) if clusters else whole


def _one_for_each(clusters: list[FloatArray]) -> TMixture:
    parts = [(len(each), each.mean(axis=0), _root(each)) for each in clusters]
    return TMixture(*map(np.array, zip(*parts, strict=True)))


def _root(points: FloatArray) -> FloatArray:
    return np.linalg.cholesky(np.atleast_2d(np.cov(points.T)))


def _winsorised(points: FloatArray) -> FloatArray:
    """A few wild draws from a heavy-tailed prior must not set the scale."""
    return np.clip(points, *np.quantile(points, [0.01, 0.99], axis=0))
