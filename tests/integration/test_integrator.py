"""The entry point: its log of routes, its error by source, its regions and its weighted sample."""

import math

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_bftest as bft
from pymc_bftest.integration.integrator import Integrator
from pymc_bftest.integration.reduced_model import Region
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.numerics.budget import Budget
from references.hierarchical.unseen import trend_and_season_with_gaps
from tests.exact import assert_within_error

COUNTS = np.array([3, 0, 7, 2, 5, 1])


def poisson_rates(k):
    """Each rate has a Gamma(2 + count, 2) posterior. They are apart, so no reduction applies."""
    with pm.Model() as model:
        for i, count in enumerate(COUNTS[:k]):
            pm.Poisson(f"y{i}", pm.Gamma(f"rate{i}", 2, 1), observed=count)
    return model, stats.nbinom.logpmf(COUNTS[:k], 2, 0.5).sum()


def integrator_for(model, **options):
    density = ModelDensity(model)
    return Integrator(density, np.random.default_rng(0), Budget(effort=0.2), **options), density


def assert_mean(sample, values, truth):
    weights = special.softmax(sample.log_weights)
    error = np.linalg.norm(weights * (values - weights @ values))
    assert abs(weights @ values - truth) < 4 * error < 0.1


def test_a_result_says_why_each_route_was_or_was_not_taken(tmp_path):
    model, truth = poisson_rates(6)
    result = bft.evidence(model, random_seed=0)
    assert_within_error(result, truth)
    assert result.routes["Gaussian block"].startswith("Declined: 'rate0'")
    assert result.routes["quadrature"] == "Declined: 6 parameters are too many for a grid."
    assert list(result.routes.items())[-1] == ("importance sampling from the modes", "Used.")
    assert "too many for a grid" in result.report()
    result.to_netcdf(tmp_path / "result.nc")
    restored = bft.from_netcdf(tmp_path / "result.nc")
    assert (restored.routes, restored.error_sources) == (result.routes, result.error_sources)


def test_an_allowance_is_not_called_a_standard_error():
    rng, (model, truth) = np.random.default_rng(0), poisson_rates(1)
    diverging = rng.random((4, 1000)) < 0.015
    rates = rng.gamma(2 + COUNTS[0], 0.5, size=(4, 1000))
    idata = az.from_dict({"posterior": {"rate0": rates}, "sample_stats": {"diverging": diverging}})
    result = bft.evidence(idata, model=model, method="bridge", random_seed=0)
    assert_within_error(result, truth)
    assert result.error == pytest.approx(math.hypot(*result.error_sources.values()))
    assert result.standard_error < result.error_sources["allowance for divergences"]
    assert "standard error" not in str(result)
    assert "allowance for divergences" in str(result)


@pytest.mark.parametrize(("k", "method"), [(2, "quadrature"), (6, "importance")])
def test_the_weighted_sample_has_the_posteriors_moments(k, method):
    integrator, density = integrator_for(poisson_rates(k)[0])
    integral = integrator.integrate()
    assert integral.estimate.method == method
    sample = integral.weighted_sample(density, np.random.default_rng(1))
    for i, count in enumerate(COUNTS[:k]):
        assert_mean(sample, density.constrain(sample.points)[f"rate{i}"], (2 + count) / 2)


def test_the_weighted_sample_restores_what_was_integrated_out_in_any_column_order():
    def model(order):
        with pm.Model() as built:
            makers = {"mu": pm.Normal, "p": pm.Uniform}
            rvs = {name: makers[name](name) for name in order}
            pm.Normal("y", rvs["mu"], 1, observed=3.0)
            pm.Binomial("count", 8, rvs["p"], observed=2)
        return built

    integral = integrator_for(model(["mu", "p"]))[0].integrate()
    assert integral.routes["Gaussian block"].startswith("Used")
    other = ModelDensity(model(["p", "mu"]))
    sample = integral.weighted_sample(other, np.random.default_rng(1))
    values = other.constrain(sample.points)
    assert_mean(sample, values["mu"] ** 2, 1.5**2 + 0.5)
    assert_mean(sample, values["p"], 0.3)


def test_the_weighted_sample_shares_the_mass_between_modes():
    with pm.Model() as model:
        pm.NormalMixture("x", [0.2, 0.8], [-6.0, 5.0], [0.5, 1.0])
    integrator, density = integrator_for(model)
    sample = integrator.integrate().weighted_sample(density, np.random.default_rng(1))
    assert_mean(sample, 1.0 * (sample.points[:, 0] < 0), 0.2)


@pytest.mark.parametrize("edge", [2.0, 30.0])
def test_a_region_far_in_a_tail_is_as_precise_as_a_near_one(edge):
    model, log_evidence = poisson_rates(2)
    integrator = integrator_for(model, keep=["rate0"])[0]
    around = np.random.default_rng(0).normal(size=(100, 2))
    region = Region(lambda values: values["rate0"] > edge, 1, around[:0], around)
    estimate = integrator.integrate(region=region).estimate
    truth = log_evidence + stats.gamma.logsf(edge, 2 + COUNTS[0], scale=0.5)
    assert abs(estimate.log_value - truth) < 4 * estimate.error < 0.02


@pytest.mark.slow
def test_a_long_tail_that_the_proposal_misses_is_within_the_error():
    """Some 6% of the mass lies on a ridge along which the noise vanishes."""
    problem = trend_and_season_with_gaps(np.random.default_rng(0))
    truth, uncertainty = problem.truth()
    for seed in range(8):
        result = bft.evidence(problem.model, random_seed=seed)
        assert abs(result.log_evidence - truth) < 4 * math.hypot(result.error, uncertainty) < 0.25


def test_a_prior_potential_survives_non_centring():
    with pm.Model() as model:
        b = bft.Moment("b", 0, pm.LogNormal("scale", 0, 0.3))
    density = ModelDensity(model)
    tilted = density.with_terms(density.terms | {"tilt": density.in_values([-(b**2) / 8])[0]})
    estimate = Integrator(tilted, np.random.default_rng(0), Budget()).integrate().estimate
    # Given the scale s, the mean of exp(-b²/8) under the moment prior is (1 + s²/4)^(-3/2).
    truth = np.log(stats.lognorm(0.3).expect(lambda s: (1 + s**2 / 4) ** -1.5))
    assert abs(estimate.log_value - truth) < 4 * estimate.error < 0.004


def test_sensitivity_of_a_result_from_other_processes():
    y = np.array([0.4, 1.9, 1.2])
    with pm.Model() as effect:
        pm.Normal("y", pm.Cauchy("mu", 0, 1), 1, observed=y)
    with pm.Model() as null:
        pm.Normal("y", 0, 1, observed=y)
    result = bft.bayes_factor(effect, null, cores=2, random_seed=0)
    curve = bft.sensitivity(result, [0.5, 2], random_seed=0)
    for scale, log_bf, error in zip([0.5, 2], curve.log_bf, curve.error, strict=True):
        truth = stats.cauchy(0, scale).expect(lambda mu: np.exp(mu * y.sum() - 1.5 * mu**2))
        assert abs(log_bf - np.log(truth)) < 4 * error + 1e-7 < 0.08


def test_a_region_is_not_integrated_with_the_bound_of_its_variable_summed_out():
    with pm.Model() as model:
        pm.Uniform("x", 0, 1 + pm.Bernoulli("k", 0.5))
    around = np.random.default_rng(0).normal(size=(100, 2))
    region = Region(lambda values: values["x"] > 0.5, 1, around[:0], around)
    with pytest.raises(bft.UnsupportedModelError, match="discrete"):
        integrator_for(model, keep=["x"])[0].integrate(region=region)
