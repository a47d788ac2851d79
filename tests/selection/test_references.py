"""Published data sets, and the inputs on which other packages go wrong."""

import mpmath
import numpy as np
import pymc as pm
import pytest

import pymc_bftest as bft
from references import selection as problems
from tests.selection.truth import REFERENCE, real_data

PRIORS = {"uniform": bft.model_priors.Uniform(), "beta_binomial": bft.model_priors.BetaBinomial()}
SLABS = {
    "g_prior": bft.GPrior(),
    "hyper_g": bft.HyperG(),
    "jzs": bft.JZS(),
    "moment": bft.Moment.dist(0, np.sqrt(0.348)),
}


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize(
    ("name", "slab"),
    [(name, slab) for name in ("hald", "mtcars", "uscrime") for slab in REFERENCE[name]],
)
def test_linear(name, slab, prior):
    truth = REFERENCE[name][slab][prior]
    found = bft.select(*real_data(name), slab=SLABS[slab], model_prior=PRIORS[prior])
    np.testing.assert_allclose(found.inclusion, truth["inclusion"], atol=1e-8, rtol=0)
    np.testing.assert_allclose(found.coef, truth["coef_mean"], atol=1e-8, rtol=0)
    np.testing.assert_allclose(found.top_models(3)["log_bf"], truth["log_bf"], atol=1e-7, rtol=0)
    np.testing.assert_allclose(found.top_models(3)["probability"], truth["posterior"], atol=1e-8)
    assert not found.error.any()


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize(
    ("key", "slab"),
    [
        ("normal_1", pm.Normal.dist(0, 1)),
        ("normal_100", pm.Normal.dist(0, 10)),
        ("pmom", bft.Moment.dist(0, np.sqrt(1 / 3))),
    ],
)
def test_logistic(key, slab, prior):
    (X, y), truth = real_data("pima"), REFERENCE["pima"][key][prior]
    found = bft.select(
        X,
        y,
        family="logistic",
        slab=slab,
        intercept_prior=slab,
        model_prior=PRIORS[prior],
        random_seed=1,
    )
    assert found.error.max() < 0.001
    np.testing.assert_allclose(found.inclusion, truth["inclusion"], atol=4 * 0.001)
    np.testing.assert_allclose(found.coef * X.std(ddof=0), truth["coef_mean"][1:], atol=0.004)
    top = found.top_models(3)
    assert (np.abs(top["log_bf"] - truth["log_bf"]) < 4 * top["log_bf_error"]).all()
    assert (top["correction"] != 0).all()


def test_a_million_models_in_many_tasks():
    problem = problems.load("enum20")
    found = bft.select(problem.X, problem.y, slab=bft.GPrior())
    np.testing.assert_allclose(found.inclusion, REFERENCE["enum20"], atol=1e-9)


def full_model_log_bf(X, y, slab):
    only_full = bft.model_priors.BySize([0] * X.shape[1] + [1])
    return bft.select(X, y, slab=slab, model_prior=only_full).top_models()["log_bf"].item()


def test_hyper_g_with_almost_as_many_columns_as_rows():
    X, y = real_data("uscrime")
    assert full_model_log_bf(X.iloc[:17, :14], y[:17], bft.HyperG()) == pytest.approx(
        0.642, abs=5e-4
    )


@pytest.mark.parametrize(("n", "noise"), [(3000, 0.05), (200_000, 3.0), (6, 1e-3), (500, 1e3)])
def test_hyper_g_where_the_hypergeometric_function_overflows(n, noise):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, 3))
    y = X.sum(axis=1) + noise * rng.normal(size=n)
    rss = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean())[1].item() / (n * y.var())
    # With 4 columns' worth of prior, 2F1((n-1)/2, 1; 3; R²) has an elementary form.
    a, z = mpmath.mpf(n - 1) / 2, 1 - mpmath.mpf(rss)
    series = 2 * ((1 - z) ** (2 - a) - 1 - (a - 2) * z) / ((a - 1) * (a - 2) * z**2)
    assert full_model_log_bf(X, y, bft.HyperG()) == pytest.approx(
        float(mpmath.log(series / 4)), abs=1e-6
    )


@pytest.mark.parametrize("slab", SLABS)
def test_units_and_origin_of_a_column_change_nothing(slab):
    X, y = real_data("hald")
    moved = bft.select(X.assign(x1=X["x1"] * 1e-5, x2=X["x2"] + 1e6), y, slab=SLABS[slab])
    truth = REFERENCE["hald"][slab]["beta_binomial"]
    np.testing.assert_allclose(moved.inclusion, truth["inclusion"], atol=1e-8)
    np.testing.assert_allclose(moved.coef * [1e-5, 1, 1, 1], truth["coef_mean"], atol=1e-8)
