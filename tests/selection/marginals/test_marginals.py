"""Slabs and families without a g-prior's closed form, against quadrature and simulation."""

import itertools

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_bftest as bft
from pymc_bftest.model_priors import Uniform
from pymc_bftest.selection.marginals import conjugate_moment
from tests.selection.truth import assert_within_error, simulated

both_methods = pytest.mark.parametrize("method", ["enumerate", "sample"])


def subsets(p):
    return np.array(list(itertools.product([False, True], repeat=p)))


def gauss_hermite(k, nodes):
    x, w = special.roots_hermitenorm(nodes)
    places = np.array(list(itertools.product(range(nodes), repeat=k)), dtype=int).reshape(
        nodes**k, k
    )
    return x[places], (w / w.sum())[places].prod(axis=1)


def independent_log_bf(Z, y, sigma, order):
    """The normal slab's closed form; Gauss-Hermite and a grid over the noise give the moment."""
    n, k = Z.shape
    precision = Z.T @ Z + np.eye(k) / sigma**2
    mean = np.linalg.solve(precision, Z.T @ y)
    rss = y @ y - mean @ precision @ mean
    log_bf = -np.linalg.slogdet(sigma**2 * precision)[1] / 2 - (n - 1) / 2 * np.log(rss / (y @ y))
    x, w = gauss_hermite(k, k * order + 1)
    spread = x @ np.linalg.cholesky(np.linalg.inv(precision)).T
    u, v = special.roots_genlaguerre(12, (n - 1) / 2 - 1)
    values = [w @ ((spread + mean * np.sqrt(2 * t / rss)) ** (2 * order)).prod(axis=1) for t in u]
    unit = (special.factorial2(2 * order - 1) if order else 1) * sigma ** (2 * order)
    return log_bf + np.log(v @ values / v.sum() / unit**k)


@both_methods
@pytest.mark.parametrize(
    ("order", "exact"), [(0, True), (1, True), (2, True), (1, False), (2, False)]
)
def test_normal_and_moment_slabs(order, exact, method, monkeypatch):
    if not exact:
        monkeypatch.setattr(conjugate_moment.moments, "MOST_SQUARES", 0)
        monkeypatch.setattr(conjugate_moment, "QUICK_SQUARES", 0)
    X, y = simulated(40, 4, correlation=0.3)
    slab = bft.Moment.dist(0, 0.3, order=order) if order else pm.Normal.dist(0, 0.3)
    found = bft.select(
        X, y, slab=slab, model_prior=Uniform(), include="v3", method=method, random_seed=1
    )
    Z, marks = ((X - X.mean()) / X.std()).to_numpy(), subsets(4)[1::2]
    log_bfs = [independent_log_bf(Z[:, row], y - y.mean(), 0.3, order) for row in marks]
    assert_within_error(found, special.softmax(log_bfs) @ marks, slack=1e-9 if exact else 3e-4)
    assert found.error.any() == (method == "sample" or not exact)
    assert "standard deviation of each column" in repr(found)


def glm_log_marginal(Z, y, weights, offset, family, log_prior):
    """On a grid, with a flat intercept."""
    axes = [np.linspace(-3.5, 3.5, 57)] * (Z.shape[1] + 1)
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
    eta = grid[:, :1] + grid[:, 1:] @ Z.T + offset
    log_likelihood = (
        y * eta - (np.logaddexp(0, eta) if family == "logistic" else np.exp(eta))
    ) @ weights
    prior = log_prior(grid[:, 1:], Z) if Z.shape[1] else 0
    return special.logsumexp(log_likelihood + prior) + len(axes) * np.log(7 / 56)


@pytest.mark.parametrize("family", ["logistic", "poisson"])
@pytest.mark.parametrize("slab", ["normal", "moment", "g", "jzs"])
def test_small_glms_where_laplace_is_off(family, slab):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(16, 2)) @ [[1, 0.5], [0, 1]]
    weights, offset = rng.integers(1, 4, 16).astype(float), rng.normal(0, 0.3, 16)
    eta = 0.5 * X[:, 0] + offset - 0.3
    logistic = family == "logistic"
    y = (
        rng.binomial(weights.astype(int), special.expit(eta)) / weights
        if logistic
        else rng.poisson(np.exp(eta))
    )
    mean = np.average(y, weights=weights)

    def g_scale(Z):
        return weights.sum() * np.linalg.inv(
            Z.T * weights @ Z * (mean * (1 - mean) if logistic else mean)
        )

    given, log_prior = {
        "normal": (None, lambda b, Z: stats.norm.logpdf(b).sum(axis=1)),
        "moment": (
            bft.Moment.dist(0, 0.5),
            lambda b, Z: (stats.norm.logpdf(b, 0, 0.5) + special.xlogy(2, np.abs(b) / 0.5)).sum(
                axis=1
            ),
        ),
        "g": (bft.GPrior(), lambda b, Z: stats.multivariate_normal(cov=g_scale(Z)).logpdf(b)),
        "jzs": (bft.JZS(), lambda b, Z: stats.multivariate_t(shape=g_scale(Z)).logpdf(b)),
    }[slab]
    Z = X - np.average(X, axis=0, weights=weights)
    Z /= np.sqrt(np.average(Z**2, axis=0, weights=weights))
    logs = [
        glm_log_marginal(Z[:, row], y, weights, offset, family, log_prior) for row in subsets(2)
    ]
    options = {"family": family, "slab": given, "weights": weights, "offset": offset}
    for method in ("enumerate", "sample"):
        found = bft.select(X, y, model_prior=Uniform(), method=method, random_seed=1, **options)
        assert_within_error(found, special.softmax(logs) @ subsets(2))


def test_perfect_separation():
    X = np.random.default_rng(0).normal(size=(20, 2))
    y = X[:, 0] > 0
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    prior = lambda b, Z: stats.norm.logpdf(b, 0, 0.8).sum(axis=1)  # noqa: E731
    logs = [glm_log_marginal(Z[:, row], y, np.ones(20), 0, "logistic", prior) for row in subsets(2)]
    slab = pm.Normal.dist(0, 0.8)
    found = bft.select(X, y, family="logistic", slab=slab, model_prior=Uniform(), random_seed=1)
    assert_within_error(found, special.softmax(logs) @ subsets(2))


@pytest.mark.parametrize("family", ["logistic", "poisson"])
def test_the_sampler_agrees_with_enumeration_under_strong_effects(family):
    X, _ = simulated(300, 12, correlation=0.7)
    eta, rng = X.to_numpy()[:, :5] @ [1.5, -1.5, 0.3, 0.1, -0.2], np.random.default_rng(1)
    y = (
        rng.random(300) < special.expit(2 * eta)
        if family == "logistic"
        else rng.poisson(np.exp(eta - 2))
    )
    exact = bft.select(X, y, family=family, method="enumerate", random_seed=1)
    sampled = bft.select(X, y, family=family, method="sample", random_seed=1)
    assert_within_error(sampled, exact.inclusion.to_numpy(), slack=4 * exact.error.max())


@pytest.mark.parametrize("order", [1, 2])
def test_sampling_a_moment_prior_with_factors_and_correlated_terms(order):
    X, y = simulated(80, 5, correlation=0.85, effects=(0.6, -0.6, 0.2))
    X["f"] = np.tile(list("abca"), 20)
    y, slab = y + 0.7 * (X["f"] == "b"), bft.Moment.dist(0, 0.3, order=order)
    exact = bft.select(X, y, slab=slab, include="v4")
    sampled = bft.select(
        X, y, slab=slab, include="v4", method="sample", target_error=0.003, random_seed=1
    )
    assert_within_error(sampled, exact.inclusion.to_numpy())
