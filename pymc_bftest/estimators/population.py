"""A weighted sample from a density that may be cut off, in pieces, or far from the draws.

The estimators of evidence climb gradients, which say nothing of a region's edge. This is
population Monte Carlo (Cappé et al., 2008): a mixture of t laws is fitted to its own points,
with tempered weights, until the weights are even.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.cluster.vq import kmeans2

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.numerics.densities import log_spherical_t
from pymc_bftest.numerics.weights import kish_ess, pareto_k

MOST_DIMENSIONS = 60
LARGEST_SIZE = 2**17
MOST_ROUNDS = 25
MOST_CLUSTERS = 8
#: The first search stretches the draws by each of these factors.
STRETCHES = 3.0 ** np.arange(8)
#: The share of points that keep searching, so that a piece that was lost shows in the weights.
DEFENSIVE_SHARE = 0.1
#: Weights under this multiple of their mean, or a thousandth of their sum, have no tail to fit.
MODEST_WEIGHT = 10.0

type LogDensity = Callable[[FloatArray], FloatArray]


@dataclass(frozen=True)
class Population:
    """Points, and the log of the density over the proposal's at each.

    They are independent, or else ``n_chains`` Markov chains, one after the other.
    """

    points: FloatArray
    log_weights: FloatArray
    n_chains: int = 0

    @property
    def log_mass(self) -> float:
        return float(special.logsumexp(self.log_weights) - np.log(len(self.points)))

    @property
    def autocorrelation_ess(self) -> float:
        return kish_ess(self.log_weights)

    @property
    def error(self) -> float:
        return float(np.sqrt(max(1 / self.autocorrelation_ess - 1 / len(self.points), 0)))

    def tempered(self, autocorrelation_ess: float) -> "Population":
        """With the weights raised to the largest power that leaves this many effective points."""
        low, high = -40.0, 0.0
        for _ in range(12):
            middle = (low + high) / 2
            enough = kish_ess(np.exp(middle) * self.log_weights) >= autocorrelation_ess
            low, high = (middle, high) if enough else (low, middle)
        return Population(self.points, np.exp(low) * self.log_weights)

    def resampled(self, n: int, rng: np.random.Generator) -> FloatArray:
        return rng.choice(self.points, n, p=special.softmax(self.log_weights))


def has_light_tail(log_weights: FloatArray, largest_k: float = 0.7) -> bool:
    """Whether the mean of the weights can be trusted, by Pareto's k."""
    finite = log_weights[log_weights > -np.inf]
    if len(finite) < 100 or not np.isfinite(finite).all():
        return False
    weights = special.softmax(finite) * len(finite)
    if weights.max() <= max(MODEST_WEIGHT, len(weights) / 1000):
        return True
    with np.errstate(all="ignore"):
        return pareto_k(weights, len(weights)) <= largest_k


def affordable_size(dim: int, cost: float, work: float) -> int:
    """How many points `populate` can return for ``work``; 0 if too few to be of use."""
    size = work / (cost + 15 * dim * (10 + dim / 8)) - 4 * _round_size(dim)
    return int(min(size, LARGEST_SIZE)) if dim <= MOST_DIMENSIONS and size >= 8000 else 0


def _round_size(dim: int) -> int:
    return max(4000, 300 * dim)


def populate(
    log_density: LogDensity,
    draws: FloatArray,
    seeds: FloatArray,
    focus: IntArray,
    size: int,
    rng: np.random.Generator,
) -> Population | None:
    """``size`` weighted points, or None if no proposal with light-tailed weights was found.

    The search starts from ``draws``, stretched along the columns ``focus``, and from ``seeds``,
    which are points known to have a positive density.
    """
    dim = draws.shape[1]
    n, elite = _round_size(dim), max(400, 40 * dim)
    try:
        search = mixture = _stretched(draws, focus)
        if len(seeds) > 2 * dim + 5:
            mixture = search.joined(_fitted(_winsorised(seeds[:n]), focus, len(seeds), rng), 0.5)
        elif len(seeds):
            near = np.repeat(search.roots[:1] / 3, len(seeds), axis=0)
            mixture = search.joined(_Mixture(np.ones(len(seeds)) / len(seeds), seeds, near), 0.5)
        settled = 0
        for round_ in range(MOST_ROUNDS):
            if round_ == MOST_ROUNDS - 8 and size >= 8 * n:  # a finer fit, for awkward corners
                n, elite = 4 * n, 4 * elite
            trial = mixture.population(log_density, n, rng)
            found = np.count_nonzero(trial.log_weights > -np.inf)
            if found < dim + 5:
                return None
            even = trial.autocorrelation_ess >= elite
            best = trial if even else trial.tempered(min(elite, max(found / 3, dim + 3)))
            fitted = _fitted(best.resampled(n, rng), focus, best.autocorrelation_ess, rng)
            mixture, settled = fitted.joined(search, DEFENSIVE_SHARE), settled + even
            if settled == 2:
                break
    except np.linalg.LinAlgError:
        return None
    return _if_sound(mixture.population(log_density, size, rng))


def populate_near(
    log_density: LogDensity, seeds: FloatArray, size: int, rng: np.random.Generator
) -> Population | None:
    """`populate` for a costly density: one t law, fitted to points that are nearly right."""
    try:
        mixture = _Mixture(np.ones(1), seeds.mean(axis=0)[None], _root(seeds)[None])
    except np.linalg.LinAlgError:
        return None
    return _if_sound(mixture.population(log_density, size, rng))


def _if_sound(sample: Population) -> Population | None:
    return (
        sample if sample.autocorrelation_ess >= 200 and has_light_tail(sample.log_weights) else None
    )


@dataclass(frozen=True)
class _Mixture:
    shares: FloatArray
    centres: FloatArray
    roots: FloatArray

    def joined(self, other: "_Mixture", share: float) -> "_Mixture":
        return _Mixture(
            np.concatenate([(1 - share) * self.shares, share * other.shares]),
            np.concatenate([self.centres, other.centres]),
            np.concatenate([self.roots, other.roots]),
        )

    def population(self, log_density: LogDensity, n: int, rng: np.random.Generator) -> Population:
        dim = self.centres.shape[1]
        df = 3 + dim**0.5  # heavy tails are a safeguard, but waste points in many dimensions
        counts, parts = rng.multinomial(n, self.shares), []
        for count, centre, root in zip(counts, self.centres, self.roots, strict=True):
            z = rng.standard_normal((count, dim)) / np.sqrt(rng.chisquare(df, (count, 1)) / df)
            parts.append(centre + z @ root.T)
        points = np.concatenate(parts)
        log_proposal = np.full(n, -np.inf)
        for share, centre, root in zip(self.shares, self.centres, self.roots, strict=True):
            z = (points - centre) @ np.linalg.inv(root).T
            kernel = log_spherical_t(np.einsum("ij,ij->i", z, z), dim, df)
            height = np.log(share) - np.linalg.slogdet(root)[1]
            log_proposal = np.logaddexp(log_proposal, kernel + height)
        log_weights = log_density(points) - log_proposal
        return Population(points, np.where(log_weights < np.inf, log_weights, -np.inf))


def _stretched(draws: FloatArray, focus: IntArray) -> _Mixture:
    """The other columns follow the stretched ones along their regression."""
    dim = draws.shape[1]
    order = np.concatenate([focus, np.setdiff1d(np.arange(dim), focus)])
    root = _root(_winsorised(draws)[:, order])[np.argsort(order)]
    factors = np.where(np.arange(dim) < len(focus), STRETCHES[:, None], 1.0)
    centres = np.tile(np.median(draws, axis=0), (len(factors), 1))
    return _Mixture(np.ones(len(factors)) / len(factors), centres, root * factors[:, None])


def _fitted(
    points: FloatArray, focus: IntArray, count: float, rng: np.random.Generator
) -> _Mixture:
    """One component for all the points and one for each cluster. ``count`` of them are distinct."""
    dim = points.shape[1]
    whole = _Mixture(np.ones(1), points.mean(axis=0)[None], _root(points)[None])
    n_clusters = int(min(MOST_CLUSTERS, count // max(15 * dim, 100)))
    if n_clusters < 2:
        return whole
    standardised = points[:, focus] / points[:, focus].std(axis=0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        labels = kmeans2(standardised, n_clusters, iter=5, minit="++", rng=rng)[1]
    clusters = [points[labels == label] for label in range(n_clusters)]
    clusters = [c for c in clusters if len(np.unique(c[:, 0])) > 2 * dim + 5]
    if not clusters:
        return whole
    sizes = np.array([len(cluster) for cluster in clusters])
    centres = np.array([cluster.mean(axis=0) for cluster in clusters])
    roots = np.array([_root(cluster) for cluster in clusters])
    return _Mixture(sizes / sizes.sum(), centres, roots).joined(whole, 0.3)


def _root(points: FloatArray) -> FloatArray:
    return np.linalg.cholesky(np.atleast_2d(np.cov(points.T)))


def _winsorised(points: FloatArray) -> FloatArray:
    """A few wild draws from a heavy-tailed prior must not set the scale."""
    return np.clip(points, *np.quantile(points, [0.01, 0.99], axis=0))
