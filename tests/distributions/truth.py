"""Posteriors by quadrature, and a comparison with draws that allows for Monte Carlo error."""

import numpy as np
import pymc as pm
from scipy import special, stats

from pymc_bftest.numerics.chains import autocorrelation_ess


def moment_pdf(x, sigma, order=1):
    z = x / sigma
    return z ** (2 * order) * stats.norm.pdf(z) / sigma / special.factorial2(2 * order - 1)


def inverse_moment_pdf(x, sigma):
    return sigma / (np.sqrt(np.pi) * x**2) * np.exp(-((sigma / x) ** 2))


def exponential_moment_pdf(x, sigma):
    return np.exp(np.sqrt(2) - (sigma / x) ** 2) * stats.norm.pdf(x, scale=sigma)


def axis(pdf, low, high, *, prob=1.0, null=0.0, points=60):
    """Nodes and prior weights: the midpoint rule for the slab, and one more node for the atom."""
    edges = np.linspace(low, high, points + 1)
    nodes = (edges[1:] + edges[:-1]) / 2
    return np.r_[null, nodes], np.r_[1 - prob, prob * pdf(nodes) * np.diff(edges)]


class Grid:
    """The posterior on the product of ``axes``."""

    def __init__(self, log_likelihood, *axes):
        self.nodes = np.meshgrid(*(nodes for nodes, _ in axes), indexing="ij", sparse=True)
        priors = np.meshgrid(*(weights for _, weights in axes), indexing="ij", sparse=True)
        with np.errstate(divide="ignore", over="ignore"):
            log_weights = sum(map(np.log, priors)) + log_likelihood(*self.nodes)
        self.weights = special.softmax(log_weights)

    def check(self, draws, *functions, least_ess=100):
        """Each function's mean over ``draws``, a (chain, draw) array an axis, is the grid's."""
        for function in functions:
            values = function(*self.nodes).astype(float)
            mean = (self.weights * values).sum()
            sd = np.sqrt((self.weights * (values - mean) ** 2).sum())
            assert_mean(function(*draws), mean, sd, least_ess=least_ess)


def assert_mean(series, mean, sd=None, *, least_ess=100):
    """Within four standard errors. Without ``sd``, the series is an indicator."""
    series = np.asarray(series, dtype=float)
    ess = autocorrelation_ess(series)
    assert ess >= least_ess, (ess, mean)
    # An event that is expected only a few times is Poisson, not normal: allow it two visits more.
    slack = 2 / ess if set(np.unique(series)) <= {0, 1} else 0
    sd = np.sqrt(max(mean * (1 - mean), 0)) if sd is None else sd
    assert abs(series.mean() - mean) <= 4 * sd / np.sqrt(ess) + slack, (series.mean(), mean, ess)


def sample(model, draws=1000, **options):
    defaults = {"tune": 200, "chains": 2, "cores": 1, "random_seed": 1, "quiet": True}
    return pm.sample(draws, model=model, compute_convergence_checks=False, **defaults | options)


def columns(idata, *names):
    """A (chain, draw) array for each element of the named variables."""
    arrays = [idata.posterior[name].values for name in names]
    return [c for a in arrays for c in np.moveaxis(a.reshape(*a.shape[:2], -1), -1, 0)]
