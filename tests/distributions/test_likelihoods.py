"""Plain pm.sample against quadrature, where the quadratic fit is poor or changes."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py
from scipy import special, stats

import pymc_bftest as bft
from tests.distributions.truth import Grid, axis, columns, moment_pdf, sample

pytestmark = pytest.mark.internals

normal = stats.norm.pdf


def test_separated_logistic_data():
    x, z = np.linspace(-1, 1, 8), np.array([1, -1, 0.5, 0, 0.2, -0.3, 1, -1])
    y = x > 0
    with pm.Model() as model:
        b = bft.SpikeAndSlab("b", pm.Normal.dist(0, 10), 0.1, shape=2)
        pm.Bernoulli("y", logit_p=b[0] * x + b[1] * z, observed=y)

    def log_likelihood(a, b):
        return sum(
            special.log_expit(np.sign(u) * (a * u + b * v)) for u, v in zip(x, z, strict=True)
        )

    grid = Grid(log_likelihood, *[axis(stats.norm(0, 10).pdf, -50, 50, prob=0.1, points=400)] * 2)
    checks = (lambda a, b: a != 0, lambda a, b: b != 0, lambda a, b: a, lambda a, b: a > 20)
    grid.check(columns(sample(model, 400), "b"), *checks)


def test_a_likelihood_with_two_modes():
    with pm.Model() as model:
        b = bft.SpikeAndSlab("b", pm.Normal.dist(0.5, 1))
        pm.Normal("y", b**2, 0.5, observed=1.2)
    grid = Grid(lambda b: -2 * (b**2 - 1.2) ** 2, axis(stats.norm(0.5).pdf, -3, 3, prob=0.5))
    grid.check(columns(sample(model, 500), "b"), lambda b: b == 0, lambda b: b < 0)


def test_a_likelihood_without_a_gradient():
    @wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
    def black_box(b):
        return np.asarray(-4 * abs(b - 0.4))

    with pm.Model() as model:
        pm.Potential("likelihood", black_box(bft.SpikeAndSlab("b", pm.Normal.dist())))
    grid = Grid(lambda b: -4 * abs(b - 0.4), axis(normal, -4, 4, prob=0.5, points=800))
    grid.check(columns(sample(model, 500), "b"), lambda b: b == 0, lambda b: b)


@pytest.mark.slow
def test_large_counts_and_an_uncentred_predictor():
    rng = np.random.default_rng(0)
    x = rng.normal(20, 1, 40)
    y = rng.poisson(np.exp(6 + 0.02 * (x - 20)))
    with pm.Model() as model:
        a = pm.Normal("a", 0, 10)
        b = bft.SpikeAndSlab("b", pm.Normal.dist(0, 0.1))
        pm.Poisson("y", pm.math.exp(a + b * x), observed=y)

    def log_likelihood(centred, b):
        etas = [centred + b * (u - 20) for u in x]
        prior = stats.norm.logpdf(centred - 20 * b, 0, 10)
        return prior + sum(count * eta - np.exp(eta) for count, eta in zip(y, etas, strict=True))

    axes = axis(np.ones_like, 5.9, 6.1), axis(stats.norm(0, 0.1).pdf, -0.05, 0.1, prob=0.5)
    a, b = columns(sample(model), "a", "b")
    checks = (lambda a, b: b != 0, lambda a, b: b, lambda a, b: a)
    Grid(log_likelihood, *axes).check([a + 20 * b, b], *checks, least_ess=500)


@pytest.mark.slow
def test_a_nonlinear_mean_with_heavy_tailed_noise_of_unknown_scale():
    t = np.linspace(0, 2, 12)
    y = 2 * np.exp(-0.15 * t) + 0.3 * np.random.default_rng(1).standard_t(3, 12)
    with pm.Model() as model:
        a, sigma = pm.Normal("a", 0, 3), pm.HalfNormal("sigma")
        rate = bft.SpikeAndSlab("rate", bft.Moment.dist(0, 0.2))
        pm.StudentT("y", 3, mu=a * pm.math.exp(-rate * t), sigma=sigma, observed=y)

    def log_likelihood(a, rate, sigma):
        z = [(v - a * np.exp(-rate * u)) / sigma for u, v in zip(t, y, strict=True)]
        return sum(-2 * np.log1p(each**2 / 3) - np.log(sigma) for each in z)

    grid = Grid(
        log_likelihood,
        axis(stats.norm(0, 3).pdf, 0.5, 4),
        axis(lambda b: moment_pdf(b, 0.2), -0.8, 0.8, prob=0.5),
        axis(stats.halfnorm.pdf, 0, 1.5, null=1),
    )
    checks = (lambda a, b, s: b != 0, lambda a, b, s: a * b, lambda a, b, s: s)
    grid.check(columns(sample(model), "a", "rate", "sigma"), *checks, least_ess=400)


@pytest.mark.slow
def test_a_standardised_effect_whose_scale_is_the_noise():
    y = np.random.default_rng(2).normal(0.5, 2, 25)
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma", 5)
        delta = bft.SpikeAndSlab("delta", pm.Cauchy.dist(0, 0.707))
        pm.Normal("y", delta * sigma, sigma, observed=y)
    grid = Grid(
        lambda d, s: sum(stats.norm.logpdf(value, d * s, s) for value in y),
        axis(stats.cauchy(0, 0.707).pdf, -1.5, 2, prob=0.5, points=150),
        axis(stats.halfnorm(0, 5).pdf, 0.5, 5, null=1),
    )
    checks = (lambda d, s: d != 0, lambda d, s: d, lambda d, s: s)
    grid.check(columns(sample(model), "delta", "sigma"), *checks, least_ess=500)


@pytest.mark.slow
def test_noise_that_differs_between_groups_and_two_outcomes():
    rng = np.random.default_rng(3)
    group, x = np.arange(20) % 2, rng.normal(size=20)
    y = 0.3 * x + rng.normal(size=20) * np.array([0.5, 2])[group]
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma", 2, shape=2)
        b = bft.SpikeAndSlab("b", pm.Normal.dist())
        pm.Normal("y", b * x, sigma[group], observed=y)
        pm.Normal("earlier", b, 0.5, observed=0.2)

    def log_likelihood(b, *sigma):
        rows = zip(x, y, group, strict=True)
        terms = sum(stats.norm.logpdf(v, b * u, sigma[g]) for u, v, g in rows)
        return terms + stats.norm.logpdf(0.2, b, 0.5)

    scale = axis(stats.halfnorm(0, 2).pdf, 0, 7, null=1, points=100)
    grid = Grid(log_likelihood, axis(normal, -1.5, 2, prob=0.5), scale, scale)
    checks = (lambda b, *s: b != 0, lambda b, *s: b, lambda b, *s: s[0])
    grid.check(columns(sample(model), "b", "sigma"), *checks, least_ess=500)


@pytest.mark.slow
def test_a_mixture_of_nonlocal_priors():
    with pm.Model() as model:
        b = pm.Mixture("b", [0.3, 0.7], [bft.Moment.dist(0, 0.2), bft.Moment.dist(0, 1)])
        pm.Normal("y", b, 0.1, observed=0.03)
    prior = axis(lambda x: 0.3 * moment_pdf(x, 0.2) + 0.7 * moment_pdf(x, 1), -1, 1, points=200)
    grid = Grid(lambda b: stats.norm.logpdf(0.03, b, 0.1), prior)
    grid.check(columns(sample(model), "b"), lambda b: b > 0, lambda b: b**2, least_ess=400)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "centre"),
    [
        (lambda: bft.Moment("b", 0, 0.3, shape=4), 0),
        (lambda: bft.InverseMoment("b", 0, 0.1, shape=4), -100),
        (lambda: bft.ExponentialMoment("b", 0, 0.1 + pm.HalfNormal("s", 0.3), shape=4), 0),
    ],
)
def test_a_censored_weibull_regression_starts_and_finds_its_effect(prior, centre):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 4))
    time = np.minimum(np.exp(0.3 * X[:, 0]) * rng.weibull(1.5, 400), 1.5)
    with pm.Model() as model:
        scale = pm.math.exp(pm.Normal("a", 0, 100) + (X + centre) @ prior())
        law = pm.Weibull.dist(pm.Gamma("shape", 2, 1), scale)
        pm.Censored("time", law, lower=None, upper=1.5, observed=time)
    b = sample(model, 200).posterior["b"]
    # Each posterior standard deviation is about 0.04.
    np.testing.assert_allclose(b.mean(["chain", "draw"]), [0.3, 0, 0, 0], atol=0.15)
