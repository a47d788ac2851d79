"""Latent Gaussian models through `evidence`, against dense algebra on a grid."""

import re
from functools import cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_bftest as bft
from pymc_bftest.estimators.latent_gaussian import proposal
from pymc_bftest.integration.integrator import Integrator
from pymc_bftest.integration.reductions import LATENT_FIELD, ModelStructure
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.numerics.budget import Budget
from references import latent_fields
from tests.exact import as_posterior, assert_within_error

PROBLEMS = {
    "crossed": latent_fields.crossed_logistic(14, 10),
    "volatility": latent_fields.volatility(60),
    "map": latent_fields.disease_map(6),
    "gp": latent_fields.gp_classification(30),
}


@pytest.fixture(autouse=True)
def without_quadrature_first(request, monkeypatch):
    if "quick_groups" not in request.node.name:
        monkeypatch.setattr(ModelStructure, "_groups_are_quick", lambda self: False)


@cache
def truth(name):
    return PROBLEMS[name].truth()


def by_field(model, idata=None, seed=1):
    result = bft.evidence(idata, model=model, random_seed=seed, progressbar=False)
    assert result.routes[LATENT_FIELD] == "Used."
    return result


def why_not(model):
    """Only this route is run, as the later ones may take long."""
    integrator, log = Integrator(ModelDensity(model), np.random.default_rng(1), Budget()), {}
    with np.errstate(all="ignore"):
        assert integrator._by_latent_field(log) is None
    return log.get(LATENT_FIELD)


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("name", PROBLEMS)
def test_the_evidence_is_within_its_error(name, centred):
    assert_within_error(by_field(PROBLEMS[name].build(centred)), *truth(name), largest_error=0.02)


@pytest.mark.slow
def test_correlated_slopes_agree_in_both_forms():
    problem = latent_fields.crossed_slopes(20, 10)
    first, second = (by_field(problem.build(centred), seed=centred) for centred in (0, 1))
    assert_within_error(first, second.log_evidence, second.error, largest_error=0.03)


def test_many_skewed_effects_need_their_own_skew(monkeypatch):
    """Gaussian weights degenerate here. The truth is a product of one-dimensional integrals."""
    rng = np.random.default_rng(2)
    x = rng.normal(size=(1500, 3))
    y = rng.binomial(1, special.expit(0.5 * x + rng.normal(0, 1.5, (1500, 1))))
    with pm.Model() as model:
        effects = pm.HalfNormal("sd") * pm.Normal("z", shape=(1500, 1))
        pm.Bernoulli("y", logit_p=0.5 * x + effects, observed=y)
    nodes, weights = special.roots_hermitenorm(60)
    sds, step = np.linspace(1, 2.2, 41, retstep=True)
    heights = [
        np.log(
            special.expit((2 * y - 1) * (0.5 * x + sd * nodes[:, None, None])).prod(2).T @ weights
        )
        for sd in sds
    ]
    heights = np.sum(heights, axis=1) - 1500 * np.log(weights.sum()) + stats.halfnorm.logpdf(sds)
    assert_within_error(by_field(model), special.logsumexp(heights) + np.log(step), 1e-4)
    monkeypatch.setattr("pymc_bftest.estimators.latent_gaussian.sampler.VARIANCE_TO_SKEW", np.inf)
    assert "too far from Gaussian" in why_not(model)


def test_scores_beyond_the_sobol_coordinates_are_pseudo_random(monkeypatch):
    monkeypatch.setattr(proposal, "MOST_INPUTS", 10)
    assert_within_error(by_field(PROBLEMS["volatility"].build(True)), *truth("volatility"), 0.02)


def test_its_weighted_sample_is_of_the_posterior():
    """Given back as draws, it starts the fit and is covered by the proposal."""
    model = PROBLEMS["crossed"].build(True)
    integral, rng = by_field(model).integral, np.random.default_rng(0)
    density = integral.model.density
    points = integral.weighted_sample(density, rng).resampled(1000, rng)
    draws = {k: x.reshape(4, 250, *x.shape[1:]) for k, x in density.constrain(points).items()}
    assert_within_error(by_field(model, as_posterior(**draws)), *truth("crossed"), 0.02)


def test_a_point_null_uses_it_for_both_models():
    problem = latent_fields.crossed_logistic(14, 10)
    result = bft.point_null(problem.build(False), {"slope": 0}, random_seed=1, progressbar=False)
    assert [each.routes[LATENT_FIELD] for each in result.evidences] == ["Used."] * 2


RNG = np.random.default_rng(5)
SCORES = RNG.normal(size=(80, 1))


def walk(name, size):
    sd, first = pm.HalfNormal(f"sd_{name}", 0.2), pm.Normal.dist(0, 3)
    return pm.GaussianRandomWalk(name, 0, sd, init_dist=first, shape=size)


def mirrored_loadings():
    y = np.random.default_rng(0).binomial(1, special.expit(SCORES * [1.5, 1, 2, 1, 1.5]))
    eta = pm.Normal("score", shape=(80, 1)) * pm.Normal("loading", shape=5)
    pm.Bernoulli("y", logit_p=eta, observed=y)


def exchangeable_series():
    rng, series = np.random.default_rng(0), np.zeros((200, 2))
    for step in range(1, 200):
        series[step] = [0.9, -0.8] * series[step - 1] + rng.normal(0, 0.3, 2)
    rho, first = pm.Uniform("rho", -1, 1, shape=(2, 1)), pm.Normal.dist()
    parts = [pm.AR(f"h{k}", rho[k], 0.3, init_dist=first, shape=200) for k in range(2)]
    pm.Poisson("y", pt.exp(2 + sum(parts)), observed=rng.poisson(np.exp(2 + series.sum(axis=1))))


def squared_predictor():
    y = np.random.default_rng(0).poisson(20, 50)
    pm.Poisson("y", (walk("h", 50) + 1) ** 2, observed=y)


def two_camps_of_outliers():
    """Each effect sides with one of two distant pairs of observations."""
    y = np.tile([-3.0, -3.1, 3.2, 3.0], (10, 1))
    effects = pm.HalfNormal("sd", 3) * pm.Normal("z", shape=(10, 1))
    pm.StudentT("y", nu=2, mu=effects, sigma=0.2, observed=y)


def mass_at_tiny_scales():
    steps = pm.Gamma("sd", 0.1, 1) * pm.Normal("z", shape=59)
    h = pt.cumsum(pt.concatenate([pm.Normal("first", shape=1), steps]))
    pm.Poisson("y", pt.exp(h), observed=np.random.default_rng(0).poisson(3, 60))


def several_predictors():
    effects = pm.HalfNormal("sd") * pm.Normal("z", shape=(20, 3))
    pm.Categorical("y", logit_p=effects, observed=np.arange(20) % 3)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (mirrored_loadings, "mirror mode"),
        (exchangeable_series, "other parameters have (several|a mirror) mode"),
        (squared_predictor, "several modes in its predictor"),
        (two_camps_of_outliers, "field has several modes"),
        (mass_at_tiny_scales, "'sd' has mass at values too extreme"),
        (several_predictors, "'y' depends on several predictors"),
    ],
)
def test_it_declines_what_one_approximation_would_miss(body, reason):
    with pm.Model() as model:
        body()
    assert re.search(reason, why_not(model))


def test_it_leaves_gaussian_models_and_small_regressions_to_other_routes():
    x = RNG.normal(size=(50, 10))
    with pm.Model() as linear:
        pm.Normal("y", walk("h", 50), observed=x[:, 0])
    with pm.Model() as regression:
        pm.Bernoulli("y", logit_p=x @ pm.Normal("b", shape=10), observed=x[:, 0] > x[:, 1] ** 2)
    assert why_not(linear) is None and why_not(regression) is None


def test_quick_groups_are_left_to_quadrature():
    with pm.Model() as model:
        effects = pm.Normal("effects", 0, pm.HalfNormal("sd"), shape=20)
        pm.Poisson("y", pt.exp(effects), observed=np.arange(20) % 4)
    assert "Quadrature over its groups" in why_not(model)
