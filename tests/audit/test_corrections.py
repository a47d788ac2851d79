"""Each prior is integrated with no data, so the corrected log evidence must be 0."""

import math

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pymc.distributions import transforms as tr
from scipy import integrate, sparse, special, stats

from pymc_bftest.audit.prepare import Declarations, prepare
from pymc_bftest.model.compat import LKJ_IS_WRONG
from tests.audit.exported import COV, PATH
from tests.audit.helpers import Y, assert_right, evidence

pytestmark = pytest.mark.internals

LOG_2, LOG_6 = math.log(2), math.log(6)
ORDERED = {"transform": tr.ordered}


def build(define):
    with pm.Model() as model:
        define()
    return model


def corrections(model, seed=1, **declared):
    rng = np.random.default_rng(seed)
    return prepare(model, None, Declarations(**declared), rng=rng, target_error=2e-4).corrections


def assert_corrected_by(model, log_factor, **declared):
    found = corrections(model, **declared)
    error = math.hypot(*(c.error for c in found))
    assert error < 0.005
    assert abs(sum(c.log_factor for c in found) - log_factor) <= 4 * error + 1e-7


#: name: (the prior, the correction if it has a closed form)
PRIORS = {
    "rows": (lambda: pm.Normal("x", [[0], [3]], shape=(2, 3), **ORDERED), 2 * LOG_6),
    "random parent": (lambda: pm.Normal("x", pm.Normal("m"), shape=3, **ORDERED), LOG_6),
    "gamma": (lambda: pm.Gamma("x", 3, 2, shape=3, **ORDERED), LOG_6),
    "beta": (lambda: pm.Beta("x", 2, 3, shape=2, **ORDERED), LOG_2),
    "chain": (
        lambda: pm.Gamma("x", 3, 2, shape=2, default_transform=tr.Chain([tr.log, tr.ordered])),
        LOG_2,
    ),
    "positive": (lambda: pm.Normal("x", shape=2, transform=tr.Ordered(positive=True)), 3 * LOG_2),
    "against the order": (
        lambda: pm.Normal("x", [1, -1], **ORDERED),
        -stats.norm.logcdf(-math.sqrt(2)),
    ),
    "far against the order": (
        lambda: pm.Normal("x", [4, -4], **ORDERED),
        -stats.norm.logcdf(-8 / math.sqrt(2)),
    ),
    "descending": (
        lambda: pm.Normal("x", [1, -1], transform=tr.Ordered(ascending=False)),
        -stats.norm.logcdf(math.sqrt(2)),
    ),
    "rates": (lambda: pm.Exponential("x", [1, 300], **ORDERED), math.log(301)),
    "upper bound": (lambda: pm.TruncatedNormal("x", [-1, 1], upper=1, **ORDERED), None),
    "random unequal means": (
        lambda: pm.Normal("x", pm.Normal("m", [-1, 1]), **ORDERED),
        -stats.norm.logcdf(1),
    ),
    "correlated": (
        lambda: pm.MvNormal("x", [0, 1], COV, **ORDERED),
        -stats.norm.logcdf(1 / math.sqrt(2.4)),
    ),
    "dirichlet": (lambda: pm.Dirichlet("x", np.full(3, 2.0), **ORDERED), LOG_2),
    "zero sum": (lambda: pm.ZeroSumNormal("x", shape=3, **ORDERED), LOG_2),
    "interval": (
        lambda: pm.Normal("x", shape=2, transform=tr.Interval(-1, 2)),
        -2 * math.log(stats.norm.cdf(2) - stats.norm.cdf(-1)),
    ),
    "log with a random mean": (
        lambda: pm.Normal("x", pm.Normal("m", 1), transform=tr.log),
        -stats.norm.logcdf(1 / math.sqrt(2)),
    ),
    "far tail": (lambda: pm.Normal("x", -7, transform=tr.log), -stats.norm.logcdf(-7)),
    "another transform": (lambda: pm.HalfNormal("x", default_transform=tr.log_exp_m1), 0),
    "random bounds": (lambda: pm.Uniform("x", 0, pm.Gamma("top", 3, 1)), 0),
    "formula": (
        lambda: pm.CustomDist(
            "x", dist=lambda size: pt.exp(pm.Normal.dist(size=size)), transform=tr.log
        ),
        0,
    ),
    "angles": (lambda: pm.VonMises("x", [0, 3], [0.2, 5]), 0),
    "uniform angle": (lambda: pm.Uniform("x", -np.pi, np.pi, default_transform=tr.circular), 0),
    "sparse car": (
        lambda: pm.CAR("x", np.zeros(3), sparse.csr_matrix(PATH * 1.0), alpha=0.5, tau=1.0),
        -2.41024201,
    ),
    "two cars": (lambda: pm.CAR("x", np.zeros((2, 3)), PATH, alpha=0.5, tau=1.0), -2 * 2.41024201),
    "negative sds": (
        lambda: pm.LKJCholeskyCov("x", n=2, eta=2, sd_dist=pm.Normal.dist(shape=2)),
        None if LKJ_IS_WRONG else 2 * LOG_2,
    ),
    "lkj of four": (
        lambda: pm.LKJCholeskyCov("x", n=4, eta=1, sd_dist=pm.Gamma.dist(9, 9, shape=4)),
        None,
    ),
}


@pytest.mark.parametrize("name", PRIORS)
def test_corrected_prior_has_mass_one(name):
    define, log_factor = PRIORS[name]
    model = build(define)
    if log_factor is not None:
        assert_corrected_by(model, log_factor)
    assert_right(evidence(model), 0)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(-3, 3), st.floats(-4, 4), st.floats(-4, 4))
def test_order_of_two_normals_on_any_scales(gap, log_a, log_b):
    sigma = np.exp([log_a, log_b])
    model = build(lambda: pm.Normal("x", [0, gap * math.hypot(*sigma)], sigma, **ORDERED))
    assert_corrected_by(model, -stats.norm.logcdf(gap))


def test_the_result_shows_the_correction_and_the_model_is_unchanged():
    model = build(lambda: (pm.VonMises("a", 0, 1), pm.Normal("x", shape=3, **ORDERED)))
    before = dict(model.rvs_to_transforms), list(model.value_vars), list(model.named_vars)
    assert "Correction for 'x': 1.79" in str(evidence(model))
    assert before == (dict(model.rvs_to_transforms), list(model.value_vars), list(model.named_vars))


def test_a_prior_that_allows_a_negative_scale_is_truncated():
    model = build(lambda: pm.Normal("y", 0, pm.Normal("sigma", 1, 1), observed=Y))
    raw, _ = integrate.quad(lambda s: stats.norm.pdf(s, 1) * stats.norm.pdf(Y, 0, s).prod(), 0, 12)
    result = evidence(model)
    assert_right(result, math.log(raw) - stats.norm.logcdf(1))
    assert "'sigma' allows invalid values" in result.corrections[0].reason


INVALID = {
    "rarely": (lambda: pm.Poisson("y", pm.Normal("m", 3), observed=2), -stats.norm.logcdf(3)),
    "crossing bounds": (lambda: pm.Uniform("x", pm.Normal("a"), pm.Normal("b")), LOG_2),
    "square root": (lambda: pm.Normal("y", pt.sqrt(pm.Normal("v")), observed=1), LOG_2),
    "probability": (
        lambda: pm.Bernoulli("y", pm.Uniform("b", 0, 1) * np.array([1, 4]), observed=[0, 1]),
        2 * LOG_2,
    ),
    "cutpoints": (
        lambda: pm.OrderedLogistic("y", 0, pm.Normal("c", shape=3), observed=[0, 1, 2, 3]),
        LOG_6,
    ),
    "covariance": (
        lambda: pm.MvNormal(
            "y", [0, 0], np.eye(2) + pm.Normal("r") * (1 - np.eye(2)), observed=[0.1, 0.2]
        ),
        -math.log(special.erf(1 / math.sqrt(2))),
    ),
    "factor": (
        lambda: pm.Normal("y", pt.linalg.cholesky(pm.Normal("v", 1) * np.eye(2))[0, 0], observed=1),
        -stats.norm.logcdf(1),
    ),
    "smallest of three ordered": (
        lambda: pm.Normal("y", 0, pm.Normal("s", shape=3, **ORDERED)[0], observed=1),
        LOG_6 + 3 * LOG_2,
    ),
}


@pytest.mark.parametrize("name", INVALID)
def test_mass_of_valid_parameters(name):
    define, log_factor = INVALID[name]
    assert_corrected_by(build(define), log_factor)


@pytest.mark.parametrize("name", ["crossing bounds", "square root"])
def test_undefined_density_at_invalid_parameters_counts_as_zero(name):
    root = integrate.quad(lambda v: 2 * stats.norm.pdf(v) * stats.norm.pdf(1, np.sqrt(v)), 0, 9)[0]
    truth = {"crossing bounds": 0, "square root": math.log(root)}[name]
    assert_right(evidence(build(INVALID[name][0])), truth)


def _hand_written_logistic():
    odds = pt.exp(pm.Normal("eta", 0, 1000))
    pm.Bernoulli("y", odds / (1 + pt.abs(odds)), observed=1)


def _gaussian_process():
    kernel = pm.gp.cov.ExpQuad(1, ls=pm.HalfCauchy("ls", 50))
    x = np.linspace(0, 1, 5)[:, None]
    pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x, Y, sigma=pm.HalfNormal("s"))


def _latent_process_with_a_vague_scale():
    kernel = pm.HalfCauchy("eta", 5000) ** 2 * pm.gp.cov.ExpQuad(1, pm.Gamma("ls", 2, 0.1))
    f = pm.gp.Latent(cov_func=kernel).prior("f", np.linspace(0, 1, 30)[:, None])
    pm.Normal("y", f, observed=np.zeros(30))


SOUND = {
    "failed factorisation": _latent_process_with_a_vague_scale,
    "underflow": lambda: pm.Normal("y", tau=pm.Gamma("tau", 0.001, 0.001), observed=Y),
    "overflow": _hand_written_logistic,
    "gaussian process": _gaussian_process,
    "negative binomial": lambda: pm.NegativeBinomial(
        "y", mu=pt.exp(pm.Normal("b", 0, 100)), alpha=pm.HalfCauchy("a", 5), observed=[1, 2]
    ),
    "convex combination": lambda: pm.Bernoulli(
        "y", (w := pm.Beta("w", 1, 1)) * 0.9 + (1 - w) * pm.Beta("q", 1, 1), observed=1
    ),
}


@pytest.mark.parametrize("name", SOUND)
def test_rounding_is_not_mistaken_for_an_invalid_parameter(name):
    assert corrections(build(SOUND[name])) == ()


def _weighted(log_weight, prior=lambda: pm.Normal("x")):
    return lambda: pm.Potential("w", log_weight(prior()))


POTENTIALS = {
    "gaussian factor": (_weighted(lambda x: -(x**2) / 2), LOG_2 / 2),
    "soft sum to zero": (
        _weighted(lambda x: -((x.sum() / 1e-3) ** 2) / 2, lambda: pm.Normal("x", shape=6)),
        math.log(1 + 6e6) / 2,
    ),
    "whole prior": (_weighted(lambda x: -(x**2) / 2, lambda: pm.Flat("x")), -0.91893853),
    "on an ordered variable": (
        _weighted(lambda x: -(x**2) / 2, lambda: pm.Normal("x", [0, 0], [1, 2], **ORDERED)),
        LOG_2 + math.log(10) / 2,
    ),
    "on a car": (
        _weighted(lambda x: 0.0 * x + 1, lambda: pm.CAR("x", np.zeros(3), PATH, 0.5, 1.0)),
        -2.41024201 - 3,
    ),
    "markov chain": (
        _weighted(
            lambda z: pt.log(pt.switch(pt.eq(z[1:], z[:-1]), 0.9, 0.1)),
            lambda: pm.Bernoulli("x", 0.5, shape=100),
        ),
        99 * LOG_2,
    ),
    "on a count with a random rate": (
        _weighted(lambda k: -k * LOG_2, lambda: pm.Poisson("x", pm.Exponential("rate", 1))),
        math.log(1.5),
    ),
    "on a count": (
        _weighted(lambda k: k * LOG_2, lambda: pm.Binomial("x", 3, 0.5)),
        -3 * math.log(1.5),
    ),
}


@pytest.mark.parametrize("name", POTENTIALS)
def test_prior_potentials_are_normalised(name):
    define, log_factor = POTENTIALS[name]
    model = build(define)
    assert_corrected_by(model, log_factor, potentials={"w": "prior"})
    assert_right(evidence(model, potentials={"w": "prior"}), 0)


@pytest.mark.slow
def test_a_simulated_corrections_error_is_its_real_spread():
    def define():
        # A common shift leaves the chance of each order alone, and puts a grid out of reach.
        shift = pm.Laplace("shift", 0, 1, shape=3).sum()
        pm.Normal("x", pm.Normal("m", [-1, 1]) + shift, **ORDERED)

    model = build(define)
    found = [corrections(model, seed)[0] for seed in range(16)]
    z = np.array([(c.log_factor + stats.norm.logcdf(1)) / c.error for c in found])
    assert abs(z.mean()) < 1 and 0.4 < z.std() < 1.8
    assert evidence(model).error >= min(c.error for c in found) / 2
