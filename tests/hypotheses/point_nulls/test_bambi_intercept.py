"""Bambi samples its intercept at centred predictors and reports it at zero. We mean the latter."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import pymc_bftest as bft
from pymc_bftest.audit.prepare import audited_draws
from pymc_bftest.hypotheses.curves import curves_of
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.intake import as_pymc_model
from pymc_bftest.model.quantities import Quantities
from tests.exact import SHAPE, as_posterior, normal_slab_evidence

bambi = pytest.importorskip("bambi")

QUIET = {"random_seed": 1, "progressbar": False}
RNG = np.random.default_rng(0)
X = RNG.normal(3, 1, 40)
DATA = pd.DataFrame(
    {"x": X, "y": -0.5 + 0.55 * X + RNG.normal(size=40), "g": RNG.choice(list("abc"), 40)}
).assign(k=RNG.choice(list("uvw"), 40))
CENTRED = np.column_stack([np.ones(40), X - X.mean()])
AT_ZERO = np.array([1, -X.mean()])


def regression(formula="y ~ x", slope=1.0):
    priors = {"Intercept": bambi.Prior("Normal", mu=0, sigma=1), "sigma": 1.0}
    if "x" in formula:
        priors["x"] = bambi.Prior("Normal", mu=0, sigma=slope)
    return bambi.Model(formula, DATA, priors=priors)


def posterior(slope=1.0):
    covariance = np.linalg.inv(CENTRED.T @ CENTRED + np.diag([1, slope**-2]))
    return covariance @ CENTRED.T @ DATA["y"], covariance


def intercept(slope=1.0):
    """Its prior and its posterior."""
    mean, covariance = posterior(slope)
    spread = np.sqrt(AT_ZERO @ covariance @ AT_ZERO)
    return stats.norm(0, np.hypot(1, slope * X.mean())), stats.norm(AT_ZERO @ mean, spread)


def savage_dickey(slope=1.0):
    before, after = intercept(slope)
    return before.logpdf(0) - after.logpdf(0)


@pytest.fixture(scope="module")
def fit():
    draws = np.random.default_rng(1).multivariate_normal(*posterior(), SHAPE)
    idata = as_posterior(Intercept=draws @ AT_ZERO, x=draws[..., 1])
    idata["posterior"].attrs["modeling_interface"] = "bambi"
    return idata


def test_a_region_and_its_sensitivity(fit):
    result = bft.region_test(fit, "Intercept > 0", model=regression(), **QUIET)
    assert abs(result.log_bf - special.logit(intercept()[1].sf(0))) < 4 * result.error < 0.1
    table = bft.sensitivity(result, [0.1], over="x", **QUIET).summary().iloc[0]
    truth = special.logit(intercept(0.1)[1].sf(0))
    assert abs(table["log_bf"] - truth) < 4 * table["error"] < 1


def test_a_point_null_with_its_sensitivity_and_plot(fit):
    result = bft.point_null(fit, {"Intercept": 0}, model=regression(), **QUIET)
    assert result.log_bf == pytest.approx(savage_dickey(), abs=1e-6)
    table = bft.sensitivity(result, [0.3], over="x", **QUIET).summary().iloc[0]
    assert table["log_bf"] == pytest.approx(savage_dickey(0.3), abs=1e-6 + 4 * table["error"])
    [curves] = curves_of(result, None)
    assert (curves.quantity, curves.null) == ("Intercept", (0, 0))
    ends = np.quantile(fit["posterior"]["Intercept"], [0.001, 0.999])
    np.testing.assert_allclose(curves.posterior[0][[0, -1]], ends)


def test_a_null_on_the_intercept_and_the_slope():
    result = bft.point_null(regression(), {"Intercept": -0.5, "x": 0.5}, **QUIET)
    null = stats.norm.logpdf(DATA["y"], -0.5 + 0.5 * X).sum()
    assert result.log_bf == pytest.approx(normal_slab_evidence(CENTRED, DATA["y"], 1) - null)


@pytest.mark.parametrize("fitted", [False, True])
def test_averaged_draws(fit, fitted):
    fits = {"slope": (regression(), fit) if fitted else regression(), "flat": regression("y ~ 1")}
    averaged = bft.average(bft.compare(fits), sample_kwargs={"cores": 1}, **QUIET)
    assert set(averaged["posterior"]) == {"Intercept", "x"}
    draws = averaged["posterior"]["Intercept"].values[averaged["sample_stats"]["model"] == "slope"]
    truth = intercept()[1]
    # NUTS gives at least one effective draw in four here.
    assert abs(draws.mean() - truth.mean()) < 4 * truth.std() / np.sqrt(len(draws) / 4)


@pytest.mark.parametrize(
    ("formula", "options", "aliases", "names"),
    [
        (("y ~ x * g", "sigma ~ x"), {}, {}, ["Intercept", "sigma_Intercept"]),
        (("k ~ x + g",), {"family": "categorical"}, {}, ["Intercept"]),
        (("y ~ x + (1|g)",), {}, {"Intercept": "base", "x": "slope"}, ["base"]),
        (("y ~ x",), {"center_predictors": False}, {}, ["Intercept"]),
    ],
)
def test_each_intercept_is_the_one_that_bambi_reports(formula, options, aliases, names):
    model = bambi.Model(bambi.Formula(*formula), DATA, **options)
    model.set_alias(aliases)
    fit = model.fit(40, 60, chains=2, cores=1, compute_convergence_checks=False, **QUIET)
    density = ModelDensity(as_pymc_model(model))
    points = audited_draws(density, fit, np.random.default_rng(1)).points.reshape(-1, density.dim)
    for name in names:
        ours = Quantities(density.model).evaluate(name, density.constrain(points))
        np.testing.assert_allclose(ours, fit["posterior"][name].values.reshape(ours.shape))
