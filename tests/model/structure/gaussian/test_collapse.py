"""Closed forms, conditionals and refusals."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.estimators.sparse_gaussian import factor, qr
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.structure.affine import terms
from pymc_bftest.model.structure.gaussian import collapse_gaussian

pytestmark = pytest.mark.internals

RNG = np.random.default_rng(11)
X = RNG.normal(size=(30, 3))
Y = X @ [1.0, 0.0, -2.0] + RNG.normal(size=30)
GROUP = np.arange(30) % 6


def collapse(body, **options):
    with pm.Model() as model:
        body()
    return collapse_gaussian(ModelDensity(model), **options)


def exact(body):
    reduction = collapse(body)
    assert not len(reduction.kept)
    assert not reduction.obstacle
    return reduction.target.log_density(np.zeros((1, 0)))[0]


def student(prior_cov, y=Y, a=3.0, b=2.0):
    shape = b / a * (np.eye(30) + X @ prior_cov @ X.T)
    return stats.multivariate_t(shape=shape, df=2 * a).logpdf(y)


def by_variance(y=Y, a=3.0, b=2.0):
    sigma = pt.sqrt(pm.InverseGamma("v", a, b))
    pm.Normal("y", X @ pm.Normal("b", 0, sigma, shape=3), sigma, observed=y)


def by_precision():
    tau = pm.Gamma("tau", 3, 2)
    pm.Normal("y", X @ pm.Normal("b", 0, tau=tau, shape=3), tau=tau, observed=Y)


def non_centred():
    sigma = pm.Gamma("tau", 3, 2) ** -0.5
    pm.Normal("y", sigma * (X @ pm.Normal("b", shape=3)), sigma, observed=Y)


def multivariate():
    v = pm.InverseGamma("v", 3, 2)
    b = pm.MvNormal("b", np.zeros(3), v * np.eye(3))
    pm.MvNormal("y", X @ b, v * np.eye(30), observed=Y)


@pytest.mark.parametrize("body", [by_variance, by_precision, non_centred, multivariate])
def test_conjugate_regression(body):
    assert exact(body) == pytest.approx(student(np.eye(3)), abs=1e-9)


@pytest.mark.parametrize("units", [1e-9, 1e9])
@pytest.mark.parametrize("a", [0.001, 500.0])
def test_conjugate_regression_in_any_units(units, a):
    arguments = Y * units, a, a * units**2
    value = exact(lambda: by_variance(*arguments))
    assert value == pytest.approx(student(np.eye(3), *arguments), abs=1e-8)


def test_g_prior():
    def body():
        tau = pm.Gamma("tau", 3, 2)
        b = pm.MvNormal("b", np.zeros(3), tau=tau * (X.T @ X) / 30)
        pm.Normal("y", X @ b, tau=tau, observed=Y)

    assert exact(body) == pytest.approx(student(30 * np.linalg.inv(X.T @ X)), abs=1e-9)


def test_a_scale_without_a_block():
    value = exact(lambda: pm.Normal("y", 0, tau=pm.Gamma("tau", 3, 2), observed=Y))
    assert value == pytest.approx(student(np.zeros((3, 3))), abs=1e-9)


def test_known_noise():
    value = exact(lambda: pm.Normal("y", X @ pm.Normal("b", 1, 2, shape=3), 0.5, observed=Y))
    truth = stats.multivariate_normal(X.sum(axis=1), 4 * X @ X.T + np.eye(30) / 4).logpdf(Y)
    assert value == pytest.approx(truth, abs=1e-9)


def test_no_data_and_no_parameters():
    assert exact(lambda: pm.Normal("a", pm.Normal("m"), 2, shape=50)) == pytest.approx(0, abs=1e-9)
    assert exact(lambda: pm.Normal("y", observed=Y)) == pytest.approx(stats.norm.logpdf(Y).sum())


@pytest.mark.parametrize("stable_route", [True, False])
def test_data_far_from_zero(monkeypatch, stable_route):
    if not stable_route:
        monkeypatch.setattr(qr, "MAX_ELEMENTS", 0)

    def body(shift):
        a = pm.Normal("a", pm.Normal("m", shift, 10), 1, shape=6)
        pm.Normal("y", a[GROUP], 1, observed=Y + shift)

    truth = stats.multivariate_normal(cov=100 + (GROUP[:, None] == GROUP) + np.eye(30)).logpdf(Y)
    assert exact(lambda: body(1e7)) == pytest.approx(truth, abs=1e-6)


def test_a_flat_intercept_is_integrated_as_it_stands():
    truth = stats.norm.logpdf(Y - Y.mean()).sum() + np.log(2 * np.pi / 30) / 2
    assert exact(lambda: pm.Normal("y", pm.Flat("a"), 1, observed=Y)) == pytest.approx(truth)


@pytest.mark.parametrize("prior_sd", [1.0, 100.0])
def test_a_semi_conjugate_scale_remains(prior_sd):
    def body():
        b = pm.Normal("b", 0, prior_sd, shape=3)
        pm.Normal("y", X @ b, tau=pm.Gamma("tau", 3, 2), observed=Y)

    reduction = collapse(body)
    assert len(reduction.kept) == 1
    assert "'tau' is not a conjugate scale" in reduction.obstacle


def test_kept_variables_stay():
    assert collapse(by_precision, keep=["tau"]).kept.tolist() == [0]

    def body():
        pm.Normal("y", pm.Normal("a") + pm.Normal("b") * X[:, 0], 1, observed=Y)

    value = collapse(body, keep=["b"]).target.log_density(np.array([[0.7]]))[0]
    truth = stats.multivariate_normal(0.7 * X[:, 0], 1 + np.eye(30)).logpdf(Y)
    assert value == pytest.approx(truth + stats.norm.logpdf(0.7))


@pytest.mark.parametrize("repeats", [1, 10])
def test_an_invalid_scale_spoils_its_own_point_only(repeats):
    def body():
        sigma = pm.Normal("s", 1, 1) * np.ones(30 * repeats)
        pm.Normal("y", pm.Normal("m"), sigma, observed=np.tile(Y, repeats))

    values = collapse(body).target.log_density(np.array([[1.0], [-1.0], [0.0], [2.0]]))
    assert np.isfinite(values[[0, 3]]).all()
    assert np.isneginf(values[[1, 2]]).all()


def test_completed_points_follow_the_normal_gamma_posterior():
    n = 20_000
    points = collapse(by_precision).full_points(np.zeros((n, 0)), np.random.default_rng(0))
    precision = np.eye(3) + X.T @ X
    mean = np.linalg.solve(precision, X.T @ Y)
    shape, rate = 3 + 15, 2 + (Y @ Y - mean @ precision @ mean) / 2
    scores = (points[:, 1:] - mean) @ np.linalg.cholesky(precision) * np.exp(points[:, :1] / 2)
    standard_error = np.sqrt(special.polygamma(1, shape) / n)
    assert abs(points[:, 0].mean() - special.digamma(shape) + np.log(rate)) < 4 * standard_error
    assert np.abs(scores.mean(axis=0)).max() < 4 / np.sqrt(n)
    assert np.abs(np.cov(scores.T) - np.eye(3)).max() < 4 * np.sqrt(2 / n)


def test_a_batch_gives_what_its_points_give_alone():
    def body():
        a = pm.Normal("a", pm.Normal("m"), pm.HalfNormal("tau"), shape=6)
        pm.Normal("y", a[GROUP], pm.HalfNormal("sigma"), observed=Y)

    target = collapse(body).target
    points = np.random.default_rng(0).normal(size=(20_000, 2)) * [10, 1]
    alone = [target.log_density(point[None])[0] for point in points[::997]]
    np.testing.assert_allclose(target.log_density(points)[::997], alone, rtol=1e-10)
    assert target.log_density(points[:0]).shape == (0,)


def test_a_walk_that_an_indicator_switches_off():
    def body():
        steps = pm.Normal("z", shape=30) * pm.Bernoulli("moves", 0.5)
        pm.Normal("y", steps.cumsum(), 1, observed=Y)

    walk = 1 + np.minimum.outer(np.arange(30), np.arange(30))
    truths = [stats.multivariate_normal(cov=np.eye(30) + on * walk).logpdf(Y) for on in (0, 1)]
    values = collapse(body).target.log_density(np.array([[0.0], [1.0]]))
    np.testing.assert_allclose(values, np.log(0.5) + truths)


def logistic():
    a = pm.Normal("a", pm.Normal("m"), pm.HalfNormal("tau"), shape=6)
    pm.Bernoulli("y", logit_p=a[GROUP], observed=Y > 0)


def collinear_flat_priors():
    pm.Normal("y", pm.Flat("m") + pm.Flat("a", shape=6)[GROUP], 1, observed=Y)


def ordered():
    a = pm.Normal("a", shape=6, transform=pm.distributions.transforms.ordered)
    pm.Normal("y", a[GROUP], 1, observed=Y)


def censored():
    pm.Censored("y", pm.Normal.dist(pm.Normal("a")), 0, None, observed=np.maximum(Y, 0))


def constrained():
    a = pm.Normal("a")
    pm.Potential("far_bound", pt.switch(a < 50, 0, -np.inf))
    pm.Normal("y", a, observed=Y)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (logistic, "'a' enters the density of 'y'"),
        (censored, "'a' enters the density of 'y'"),
        (constrained, "'a' enters the density of 'far_bound'"),
        (lambda: pm.TruncatedNormal("y", pm.Normal("a"), 1, lower=-9, observed=Y), "'a' enters"),
        (lambda: pm.Normal("y", pm.Laplace("a", 0, 1), observed=Y), r"'a' has a prior \(Laplace\)"),
        (lambda: pm.Normal("y", pm.HalfNormal("a"), observed=Y), r"'a' has a prior \(HalfNormal\)"),
        (ordered, "'a' has a transform"),
        (collinear_flat_priors, "'m', 'a' .* undetermined"),
        (lambda: pm.Potential("tilt", 2 * pm.Normal("a")), "'a' .* outside any square"),
        (lambda: pm.Potential("bowl", pm.Normal("a") ** 2), "'a' .* could not be integrated"),
    ],
)
def test_refusal_names_the_variable(body, message):
    with pytest.raises(UnsupportedModelError, match=message):
        collapse(body)


@pytest.mark.parametrize(("module", "limit"), [(terms, "MAX_TERMS"), (factor, "MAX_TAIL")])
def test_limits(monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 20)
    with pytest.raises(UnsupportedModelError, match=r"'b' .* the limit is 20"):
        collapse(lambda: pm.Normal("y", X @ X.T @ pm.Normal("b", shape=30), observed=Y))
