"""Plain pm.sample against closed forms and quadrature, where the likelihood is Gaussian."""

import itertools

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_bftest as bft
from tests.distributions import truth
from tests.distributions.truth import Grid, assert_mean, axis, columns, sample

pytestmark = pytest.mark.internals

N, Z = (grid.ravel() for grid in np.meshgrid([20, 1e3, 1e6], [0, 1, 2.5, -4]))


def regression(correlation, coefficients, n=30, seed=0):
    rng = np.random.default_rng(seed)
    p = len(coefficients)
    X = rng.multivariate_normal(np.zeros(p), correlation + (1 - correlation) * np.eye(p), n)
    return X, X @ coefficients + rng.normal(size=n)


def gaussian(X, y, sigma=1.0):
    def log_likelihood(*b):
        pairs = itertools.product(range(len(b)), repeat=2)
        bend = sum((X[:, i] @ X[:, j]) * b[i] * b[j] for i, j in pairs)
        return (sum((X[:, i] @ y) * b[i] for i in range(len(b))) - bend / 2) / sigma**2

    return log_likelihood


def test_a_normal_slab_meets_the_closed_form():
    mean, w, tau = Z / np.sqrt(N), 0.3, 0.7
    with pm.Model() as model:
        b = bft.SpikeAndSlab("b", pm.Normal.dist(0, tau), w, shape=len(N))
        pm.Normal("y", b, N**-0.5, observed=mean)
    idata = sample(model, target_accept=0.9)
    slab = w * stats.norm.pdf(mean, 0, np.sqrt(tau**2 + 1 / N))
    exact = slab / (slab + (1 - w) * stats.norm.pdf(mean, 0, N**-0.5))
    variance = 1 / (N + tau**-2)
    for j, draws in enumerate(columns(idata, "b")):
        assert_mean(draws != 0, exact[j], least_ess=1000)
        within = (draws[draws != 0] - variance[j] * N[j] * mean[j]) / np.sqrt(variance[j])
        assert len(within) < 20 or stats.kstest(within, "norm").pvalue > 1e-4
    assert not idata.sample_stats["diverging"].any()


SLABS = {
    "moment": (lambda: bft.Moment.dist(0, 0.5), lambda x: truth.moment_pdf(x, 0.5)),
    "inverse": (lambda: bft.InverseMoment.dist(0, 0.1), lambda x: truth.inverse_moment_pdf(x, 0.1)),
    "exponential": (
        lambda: bft.ExponentialMoment.dist(0, 0.1),
        lambda x: truth.exponential_moment_pdf(x, 0.1),
    ),
    "cauchy": (lambda: pm.Cauchy.dist(0, 0.7), stats.cauchy(0, 0.7).pdf),
    "student": (lambda: pm.StudentT.dist(3, mu=0.2, sigma=0.5), stats.t(3, 0.2, 0.5).pdf),
    "half normal": (lambda: pm.HalfNormal.dist(1), stats.halfnorm.pdf),
    "laplace": (lambda: pm.Laplace.dist(0.1, 2), stats.laplace(0.1, 2).pdf),
    "uniform": (lambda: pm.Uniform.dist(-1, 2), stats.uniform(-1, 3).pdf),
    "one-sided moment": (
        lambda: pm.Truncated.dist(bft.Moment.dist(0, 0.5), upper=0),
        lambda x: 2 * truth.moment_pdf(x, 0.5) * (x < 0),
    ),
    "gamma": (lambda: pm.Gamma.dist(2, 3), stats.gamma(2, scale=1 / 3).pdf),
}


def line_posterior(pdf, n, z, prob):
    """On a grid that is even in log |x|, so that it resolves every scale."""
    edges = np.exp(np.linspace(-14, 9, 20_001))
    edges = np.r_[-edges[::-1], 1e-9, edges]
    nodes = (edges[1:] + edges[:-1]) / 2
    weights = np.r_[1 - prob, prob * pdf(nodes) * np.diff(edges)]
    return Grid(lambda b: -((b * np.sqrt(n) - z) ** 2) / 2, (np.r_[0, nodes], weights))


@pytest.mark.parametrize("name", SLABS)
def test_any_slab_matches_quadrature(name):
    slab, pdf = SLABS[name]
    # The last two are weak data far out in the tail, which give a heavy slab two modes.
    n, z = np.r_[N[::2], 1e-3, 1e-3], np.r_[Z[::2], 4, 0]
    with pm.Model() as model:
        b = bft.SpikeAndSlab("b", slab(), shape=len(n))
        pm.Normal("y", b, n**-0.5, observed=z / np.sqrt(n))
    for j, draws in enumerate(columns(sample(model, 400, tune=100), "b")):
        grid = line_posterior(pdf, n[j], z[j], 0.5)
        grid.check([draws], lambda b: b != 0, lambda b: b > 0, lambda b: abs(b) > 0.3)


@pytest.mark.parametrize("order", [1, 2])
def test_the_sign_under_a_bare_moment_prior_mixes(order):
    with pm.Model() as model:
        b = bft.Moment("b", 0, 0.5, order, shape=len(N))
        pm.Normal("y", b, N**-0.5, observed=Z / 4 / np.sqrt(N))
    for j, draws in enumerate(columns(sample(model, 500), "b")):
        grid = line_posterior(lambda x: truth.moment_pdf(x, 0.5, order), N[j], Z[j] / 4, 1)
        grid.check([draws], lambda b: b > 0, lambda b: b**2, least_ess=500)


@pytest.mark.parametrize("prob", [0.02, 0.5, 1.0])
def test_nearly_equal_predictors_trade_places_and_signs(prob):
    X, y = regression(0.999, [1.0, 0.0, 0.0])
    with pm.Model() as model:
        b = bft.SpikeAndSlab("b", bft.Moment.dist(0, 0.4), prob, shape=3)
        pm.Normal("y", X @ b, 1, observed=y)
    grid = Grid(
        gaussian(X, y), *[axis(lambda x: truth.moment_pdf(x, 0.4), -2.4, 2.4, prob=prob)] * 3
    )
    grid.check(
        columns(sample(model), "b"),
        lambda a, b, c: a != 0,
        lambda a, b, c: (b != 0) & (c != 0),
        lambda a, b, c: c < 0,
        lambda a, b, c: a * b,
        least_ess=500,
    )


def exact_patterns(X, y, covers, log_prior, *, null=0.0, intercept_sd=0.0):
    """Each pattern's posterior probability under standard normal slabs and unit noise."""
    patterns = np.array(list(itertools.product([0, 1], repeat=max(covers) + 1)))
    log_weights = []
    for pattern in patterns:
        chosen = pattern[covers] == 1
        covariance = np.eye(len(y)) + X[:, chosen] @ X[:, chosen].T + intercept_sd**2
        mean = X @ np.where(chosen, 0, null)
        log_weights.append(
            log_prior(pattern) + stats.multivariate_normal(mean, covariance).logpdf(y)
        )
    return patterns, special.softmax(log_weights)


def assert_patterns(idata, patterns, probabilities, least_ess=300):
    drawn = idata.posterior["b_included"].values
    for pattern, probability in zip(patterns, probabilities, strict=True):
        assert_mean((drawn == pattern).all(axis=-1), probability, least_ess=least_ess)


def test_groups_with_nulls_that_are_not_zero():
    X, y = regression(0.6, [0.5, 0.3, 0.0, 0.6, 0.0])
    null, probs = np.array([0.1, 0.0, -0.2, 0.0, 0.3]), np.array([0.2, 0.7, 0.5])
    with pm.Model() as model:
        b = bft.SpikeAndSlab("b", pm.Normal.dist(), probs, null, groups=list("zyzxy"))
        pm.Normal("y", X @ b, 1, observed=y)
    exact = exact_patterns(
        X, y, [0, 1, 0, 2, 1], lambda g: stats.bernoulli(probs).logpmf(g).sum(), null=null
    )
    assert_patterns(sample(model), *exact)


@pytest.mark.parametrize("weights", [[1, 1, 1, 1, 1], [0, 1, 0, 0, 0], [0, 1, 5, 0, 0]])
def test_a_prior_on_model_size(weights):
    X, y = regression(0.5, [0.3, 0.3, 0.0, 0.0])
    with pm.Model() as model:
        b = bft.SpikeAndSlab("b", pm.Normal.dist(), bft.model_priors.BySize(weights), shape=4)
        pm.Normal("y", X @ b, 1, observed=y)
    with np.errstate(divide="ignore"):
        by_size = np.log(weights / special.comb(4, np.arange(5)))
    assert_patterns(sample(model), *exact_patterns(X, y, [0, 1, 2, 3], lambda g: by_size[g.sum()]))


def test_a_beta_prior_and_an_intercept_on_nuts_with_uncentred_predictors():
    X, y = regression(0.3, [0.4, 0.0, 0.0])
    X = X + 30
    with pm.Model() as model:
        b = bft.SpikeAndSlab("b", pm.Normal.dist(), pm.Beta("w", 1, 2), shape=3)
        pm.Normal("y", pm.Normal("a", 0, 50) + X @ b, 1, observed=y)
    exact = exact_patterns(
        X, y, [0, 1, 2], lambda g: special.betaln(1 + g.sum(), 5 - g.sum()), intercept_sd=50
    )
    assert_patterns(sample(model, 300, tune=100), *exact, least_ess=100)


def test_a_potential_on_the_indicators_is_respected():
    X, y = regression(0.0, [0.1, 0.5])
    with pm.Model() as model:
        b = bft.SpikeAndSlab("b", pm.Normal.dist(), shape=2)
        first, second = model["b_included"]
        pm.Potential("heredity", pm.math.switch(second > first, -np.inf, 0))
        pm.Normal("y", X @ b, 1, observed=y)
    idata = sample(model, 500)
    exact = exact_patterns(X, y, [0, 1], lambda g: -np.inf if g[1] > g[0] else 0)
    assert_patterns(idata, *exact, least_ess=100)
    assert bft.inclusion(idata, model=model).log_bf.isna().all()


def test_one_variable_may_set_the_prior_of_another():
    with pm.Model() as model:
        a = bft.SpikeAndSlab("a", pm.Normal.dist())
        b = bft.SpikeAndSlab("b", pm.Normal.dist(a, 0.5), null=a)
        pm.Normal("y", b, 0.3, observed=0.9)
    variances = np.array([[0, 0.25], [1, 1.25]]) + 0.09
    exact = special.softmax(stats.norm.logpdf(0.9, 0, np.sqrt(variances)))
    result = bft.inclusion(sample(model, 500), model=model)
    assert np.all(abs(result.inclusion - [exact[1].sum(), exact[:, 1].sum()]) < 4 * result.error)


@pytest.mark.slow
def test_a_random_slab_scale_mixes_among_many_excluded_values():
    y = np.r_[np.random.default_rng(0).normal(size=295), 5, -6, 4, 7, -5]
    with pm.Model() as model:
        slab = bft.Moment.dist(0, pm.HalfNormal("tau", 5))
        pm.Normal("y", bft.SpikeAndSlab("b", slab, 0.02, shape=300), 1, observed=y)

    def log_likelihood(tau):
        share = tau[:, None] ** 2 / (1 + tau[:, None] ** 2)
        slab = stats.norm.pdf(y, 0, np.sqrt(1 + tau[:, None] ** 2)) * (share * y**2 + 1)
        return np.log(0.98 * stats.norm.pdf(y) + 0.02 * slab * (1 - share)).sum(axis=1)

    grid = Grid(log_likelihood, axis(stats.halfnorm(0, 5).pdf, 0, 20, points=400))
    grid.check(columns(sample(model), "tau"), lambda t: t, lambda t: t > 3, least_ess=300)


@pytest.mark.slow
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_worker_processes_give_the_draws_that_one_process_gives(context):
    X, y = regression(0.5, [0.5, 0.0])
    with pm.Model() as model:
        b = bft.SpikeAndSlab("b", pm.HalfNormal.dist(), shape=2)
        pm.Normal("y", X @ b, pm.HalfNormal("sigma"), observed=y)
    one, two = sample(model, 100), sample(model, 100, cores=2, mp_ctx=context)
    np.testing.assert_allclose(one.posterior["b_slab"], two.posterior["b_slab"])
    assert not np.allclose(*one.posterior["b_slab"].values)


def test_rationed_moves_and_joint_redraws_keep_the_posterior(monkeypatch):
    """Models with hundreds of included coefficients take this path."""
    monkeypatch.setattr("pymc_bftest.distributions.sampling.sampler.COLLAPSED_BUDGET", 20)
    X, y = regression(0.8, [0.6, -0.3, 0.0])
    with pm.Model() as model:
        b = bft.SpikeAndSlab("b", pm.StudentT.dist(3, mu=0.3, sigma=0.4), 0.7, shape=3)
        pm.Normal("y", X @ b, 1, observed=y)
    grid = Grid(gaussian(X, y), *[axis(stats.t(3, 0.3, 0.4).pdf, -2.5, 2.5, prob=0.7)] * 3)
    checks = (lambda a, b, c: b != 0, lambda a, b, c: a, lambda a, b, c: (a + b + c) ** 2)
    grid.check(columns(sample(model), "b"), *checks, least_ess=500)
