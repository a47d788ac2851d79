"""Evidence of models that hold spike-and-slab and nonlocal priors."""

from itertools import product

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, special, stats

import pymc_bftest as bft
from tests.exact import (
    SHAPE,
    as_posterior,
    assert_within_error,
    moment_slab_evidence,
    normal_slab_evidence,
    normal_slab_posterior,
)

SCALE = 0.5


def regression(k):
    """Correlated predictors, with one effect in three."""
    rng = np.random.default_rng(k)
    X = rng.normal(size=(80, k)) + 0.5 * rng.normal(size=(80, 1))
    return X, rng.normal(X @ np.where(np.arange(k) % 3 == 1, 0.6, 0))


def model_of(X, y, prior):
    with pm.Model() as model:
        pm.Normal("y", X @ prior(X.shape[1]), 1, observed=y)
    return model


def moment(k):
    return bft.Moment("b", 0, SCALE, shape=k)


def spike_and(slab):
    return lambda k: bft.SpikeAndSlab("b", slab.dist(0, SCALE), 0.5, shape=k)


def over_patterns(evidence, X, y):
    patterns = product([False, True], repeat=X.shape[1])
    values = [evidence(X[:, list(pattern)], y, SCALE) for pattern in patterns]
    return special.logsumexp(values, b=1 / len(values))


@pytest.mark.parametrize("method", ["auto", "analytic", "laplace"])
@pytest.mark.parametrize("k", [1, 5, 10])
def test_moment_coefficients(k, method):
    X, y = regression(k)
    result = bft.evidence(model_of(X, y, moment), method=method, random_seed=1)
    assert (result.error == 0) == (method != "laplace")
    assert_within_error(result, moment_slab_evidence(X, y, SCALE))


@pytest.mark.parametrize("k", [1, 5, 10])
def test_bridge_counts_signs_that_no_chain_visited(k):
    X, y = regression(k)
    rng = np.random.default_rng(0)
    mean, covariance = normal_slab_posterior(X, y, SCALE)
    sides = np.sign(mean)
    state = np.tile(mean + sides * np.sqrt(np.diag(covariance)), (np.prod(SHAPE), 1))
    base = stats.multivariate_normal(mean, covariance)

    def height(b):
        return np.where((b * sides > 0).all(axis=1), base.logpdf(b) + np.log(b**2).sum(1), -np.inf)

    for _ in range(300):  # Metropolis within one orthant, a walker for each draw
        trial = state + rng.multivariate_normal(0 * mean, covariance * 2 / k, len(state))
        accept = np.log(rng.random(len(state))) < height(trial) - height(state)
        state[accept] = trial[accept]
    idata = as_posterior(b=state.reshape(*SHAPE, k))
    result = bft.evidence(idata, model=model_of(X, y, moment), method="bridge", random_seed=1)
    assert result.method == "bridge"
    assert_within_error(result, moment_slab_evidence(X, y, SCALE))
    assert result.error < 0.003


@pytest.mark.parametrize("method", ["analytic", "laplace"])
def test_normal_slabs(method):
    X, y = regression(8)
    result = bft.evidence(model_of(X, y, spike_and(pm.Normal)), method=method, random_seed=1)
    assert_within_error(result, over_patterns(normal_slab_evidence, X, y))


def test_moment_slabs():
    X, y = regression(6)
    result = bft.evidence(model_of(X, y, spike_and(bft.Moment)), random_seed=1)
    assert_within_error(result, over_patterns(moment_slab_evidence, X, y))


@pytest.mark.parametrize("n", [20, 1e6])
@pytest.mark.parametrize("lower", [None, -0.01])
def test_inverse_moment_against_quadrature(n, lower):
    se, estimate = n**-0.5, 0.02 * n**-0.5
    with pm.Model() as model:
        prior = bft.InverseMoment.dist(0, 0.05)
        b = pm.Truncated("b", prior, lower=lower) if lower else bft.InverseMoment("b", 0, 0.05)
        pm.Normal("y", b, se, observed=estimate)
    grid = np.linspace(lower or -3, 3, 2_000_000)
    log_prior = np.log(0.05 / np.sqrt(np.pi) / grid**2) - (0.05 / grid) ** 2
    kept = 0.5 + special.erfc(0.05 / -lower) / 2 if lower else 1.0
    joint = log_prior + stats.norm.logpdf(estimate, grid, se)
    truth = joint.max() + np.log(integrate.trapezoid(np.exp(joint - joint.max()), grid) / kept)
    assert_within_error(bft.evidence(model, random_seed=1), truth, 1e-7)


def test_a_cauchy_slab_in_a_logistic_model():
    with pm.Model() as model:
        b = bft.SpikeAndSlab("b", pm.Cauchy.dist(0, 1), 0.3)
        pm.Binomial("y", n=40, logit_p=b, observed=27)
    slab = integrate.quad(
        lambda b: stats.binom.pmf(27, 40, special.expit(b)) * stats.cauchy.pdf(b), -10, 10
    )[0]
    truth = np.log(0.3 * slab + 0.7 * stats.binom.pmf(27, 40, 0.5))
    assert_within_error(bft.evidence(model, random_seed=1), truth, 1e-7)


def test_more_patterns_than_can_be_summed():
    """Independent coordinates, so both the truth and exact draws are to hand."""
    rng, k, prior, wide = np.random.default_rng(0), 30, 0.1, 3.0
    y = rng.normal(np.where(np.arange(k) < 3, 6.0, 0))
    with pm.Model() as model:
        b = bft.SpikeAndSlab("b", pm.Normal.dist(0, wide), prior, shape=k)
        pm.Normal("y", b, 1, observed=y)
    inside, outside = prior * stats.norm.pdf(y, 0, np.hypot(1, wide)), 0.9 * stats.norm.pdf(y)
    included = rng.random((*SHAPE, k)) < inside / (inside + outside)
    shrunk = rng.normal(0.9 * y, 0.9**0.5, included.shape)
    slab = np.where(included, shrunk, rng.normal(0, wide, included.shape))
    idata = as_posterior(b_included=included.astype("int8"), b_slab=slab)
    result = bft.evidence(idata, model=model, random_seed=1)
    assert_within_error(result, np.log(inside + outside).sum())
    with pytest.raises(bft.LimitError, match=r"2\^30.*'b'"):
        bft.evidence(model, method="analytic")


def test_too_many_open_signs_are_refused_by_name():
    with pm.Model() as model:
        pm.StudentT("y", nu=5, mu=bft.Moment("b", 0, 1, shape=25), sigma=1, observed=np.zeros(25))
    with pytest.raises(bft.LimitError, match="'b'"):
        bft.evidence(model, random_seed=1)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "bridge"])
def test_moment_priors_with_a_learned_scale(method):
    y = np.array([0.3, -1.2, 2.0])
    with pm.Model() as model:
        pm.Normal("y", bft.Moment("b", 0, pm.HalfNormal("s"), shape=3), 1, observed=y)

    def given(s):
        return np.exp(moment_slab_evidence(np.eye(3), y, s)) * stats.halfnorm.pdf(s)

    result = bft.evidence(model, method=method, random_seed=1, progressbar=False)
    assert_within_error(result, np.log(integrate.quad(given, 0, 8)[0]), 1e-7)


def test_the_moment_closed_form_does_not_depend_on_the_start():
    model = model_of(*regression(10), moment)
    values = [bft.evidence(model, method="analytic", random_seed=s).log_evidence for s in range(20)]
    np.testing.assert_allclose(
        values, moment_slab_evidence(*regression(10), SCALE), rtol=0, atol=1e-7
    )
