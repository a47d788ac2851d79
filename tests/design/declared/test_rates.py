"""How fast evidence grows, through the public interface. Expected values are derived by hand."""

from functools import partial

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_bftest as bft
from references.model_pairs import mixed, normal_mean, one_variable, regression

LARGE = [10**4, 10**5, 10**6, 10**8]
analyse = partial(bft.design_analysis, random_seed=1, progressbar=False)


def assert_rate(plan, against, slope, *, bias=0.0):
    """``bias`` bounds what the terms of lower order add at these sample sizes."""
    rate = plan.rate
    assert plan.n_failed == 0
    assert rate.against == against
    assert rate.theory == pytest.approx(slope, abs=4 * rate.theory_error + 1e-9)
    assert abs(rate.simulated - slope) < 4 * rate.error + bias
    assert 4 * rate.error + bias < max(abs(slope) / 3, 0.05)  # so a wrong rate would show


@pytest.mark.parametrize("prior_odds", [1, 1000])
def test_the_null_wins_when_true_whatever_the_prior_odds(prior_odds):
    plan = analyse(bft.design.ZTest(), n=[10**2, 10**8, 10**14], n_sims=4000)
    medians = np.median(special.expit(plan.log_bf + np.log(prior_odds)), axis=0)
    at_median_z = np.log(prior_odds) + stats.chi2(1).median() / 2 - np.log1p(plan.n) / 2
    assert medians == pytest.approx(special.expit(at_median_z), rel=0.05)
    assert medians[-1] < 1e-3


@pytest.mark.parametrize("extra", [1, 3])
def test_each_parameter_costs_half_of_log_n(extra):
    design = bft.design.ModelPair(partial(regression, extra=extra))
    assert_rate(analyse(design, n=[20, 5000], n_sims=70), "log n", -extra / 2, bias=0.02 * extra)


@pytest.mark.parametrize(("regime", "rates"), [("null", (3, 4)), ("fixed", (4, 3))])
def test_simple_hypotheses_part_at_their_divergence(regime, rates):
    def poisson(mean):
        return partial(one_variable, likelihood=lambda y: pm.Poisson("y", mean, observed=y))

    design = bft.design.ModelPair(poisson(4), poisson(3))
    plan = analyse(design, truth={}, regime=regime, n=[100, 2000], n_sims=30)
    true, other = rates
    divergence = true * np.log(true / other) + other - true
    assert_rate(plan, "n", -divergence if regime == "null" else divergence)


def test_a_wrong_family_loses_at_its_smallest_divergence():
    def exponential(y):
        pm.Exponential("y", pm.Gamma("rate", 2, 2), observed=y)

    def log_normal(y):
        pm.LogNormal("y", pm.Normal("mu"), pm.HalfNormal("sigma", 2), observed=y)

    pair = [partial(one_variable, likelihood=each) for each in (exponential, log_normal)]
    plan = analyse(bft.design.ModelPair(*pair), truth={"rate": 1}, n=[200, 1500], n_sims=20)
    # The entropy of the nearest normal, less that of the log of an exponential variable.
    gap = np.log(2 * np.pi * np.e * np.pi**2 / 6) / 2 - 1 - np.euler_gamma
    assert_rate(plan, "n", gap, bias=np.log(1500 / 200) / 2 / 1300)
    assert plan.summary().loc[1500, "p_compelling"] == 1


def test_the_true_family_loses_without_prior_mass_near_the_truth():
    plan = analyse(bft.design.ZTest(pm.Uniform.dist(1, 2)), truth=0.2, n=[1000, 4000])
    assert plan.summary()["p_misleading"].tolist() == [1, 1]
    assert plan.rate.simulated == pytest.approx(
        (0.2**2 - 0.8**2) / 2, abs=4 * plan.rate.error + 1e-3
    )
    assert np.isnan(plan.rate.theory)


@pytest.mark.parametrize(
    ("design", "truth", "gap"),
    [
        (bft.design.ZTest(sigma=2), 0.6, 0.045),
        (bft.design.TTest(), 0.8, np.log(1.64) / 2),
        (bft.design.TTest(groups=2), 0.8, np.log(1.16)),
        (bft.design.CorrelationTest(), -0.6, -np.log(0.8)),
        (bft.design.ProportionTest(), 0.8, np.log(2) - stats.bernoulli(0.8).entropy()),
        (bft.design.ZTest(null_interval=(-0.1, 0.1)), 0.5, 0.08),
        (bft.design.ZTest(null_interval=(-0.1, 0.1)), 0.04, -0.0018),
    ],
)
def test_a_false_hypothesis_loses_n_times_its_projection_gap(design, truth, gap):
    plan = analyse(design, truth=truth, n=[10**5, 10**6], n_sims=300)
    assert_rate(plan, "n", gap, bias=np.log(10) / 9e5)
    assert plan.rate.simulated == pytest.approx(gap, rel=0.02)


@pytest.mark.parametrize(
    "design",
    [
        bft.design.TTest(groups=2, ratio=3, null_interval=(-0.2, 0.2)),
        bft.design.TTest(null_interval=(-0.3, 0.3)),
        bft.design.CorrelationTest(null_interval=(-0.2, 0.2)),
    ],
)
def test_projections_on_an_interval_null_refit_the_nuisance_parameters(design):
    rate = analyse(design, truth=0.7, n=[10**5, 10**6], n_sims=300).rate
    assert abs(rate.simulated - rate.theory) < 4 * rate.error + np.log(10) / 9e5


def test_nested_models_with_the_larger_true():
    def models(n):
        with pm.Model() as large:
            pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=np.zeros(n))
        with pm.Model() as small:
            pm.Normal("y", 0, pm.HalfNormal("sigma"), observed=np.zeros(n))
        return large, small

    truth = {"mu": 1, "sigma": 1}
    plan = analyse(bft.design.ModelPair(models), truth=truth, n=[100, 1000], n_sims=20)
    assert_rate(plan, "n", np.log(2) / 2, bias=np.log(10) / 2 / 900)


@pytest.mark.slow
def test_mixed_models_project_with_their_group_effects_integrated_out():
    truth = {"a": 0, "b": 1, "tau": 1, "sigma": 1}
    plan = analyse(bft.design.ModelPair(mixed), truth=truth, n=[20, 100], n_sims=20)
    # The effect lies in a group's five contrasts, where the null takes it for more noise.
    assert_rate(plan, "n", 5 / 2 * np.log1p(6 * 0.25 / 5), bias=np.log(5) / 2 / 80)


@pytest.mark.slow
def test_no_regular_rate_is_claimed_for_a_variance_of_zero():
    def models(n):
        group = np.repeat(np.arange(n), 4)
        with pm.Model() as varied:
            u = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=n)
            pm.Normal("y", u[group], 1, observed=np.zeros(4 * n))
        return varied, normal_mean(4 * n)[1]

    rate = analyse(bft.design.ModelPair(models), n=[10, 40], n_sims=2).rate
    assert np.isnan(rate.theory)
    assert "boundary" in rate.statement


@pytest.mark.parametrize("test", [bft.design.ZTest, bft.design.TTest])
@pytest.mark.parametrize("order", [0, 1, 2])
def test_a_moment_slab_drops_a_false_effect_faster(test, order):
    slab = bft.Moment.dist(0, 1, order=order) if order else pm.Normal.dist(0, 1)
    assert_rate(analyse(test(slab=slab), n=LARGE, n_sims=5000), "log n", -order - 0.5)


def test_the_nonlocal_rate_is_read_from_a_pair_of_models():
    design = bft.design.ModelPair(partial(normal_mean, slab=bft.Moment))
    assert_rate(analyse(design, n=[30, 5000], n_sims=30), "log n", -1.5, bias=0.02)


def test_a_moment_slab_loses_power_on_a_small_effect():
    def power(slab):
        plan = analyse(bft.design.ZTest(slab), truth=0.05, n=4000, n_sims=4000)
        return plan.summary().loc[4000]

    normal, moment = power(pm.Normal.dist(0, 1)), power(bft.Moment.dist(0, 3**-0.5))
    error = np.hypot(normal["p_compelling_error"], moment["p_compelling_error"])
    assert normal["p_compelling"] - moment["p_compelling"] > 10 * error
    assert moment["p_misleading"] > 5 * normal["p_misleading"] > 0


def test_an_inverse_moment_slab_beats_every_power():
    rate = analyse(bft.design.ZTest(bft.InverseMoment.dist(0, 0.3)), n=LARGE, n_sims=200).rate
    # The peak of exp(-n x² / 2 - 0.3² / x²).
    assert (rate.against, rate.simulated) == ("√n", pytest.approx(-0.3 * 2**0.5, rel=0.02))


def test_under_local_alternatives_a_fixed_slab_lets_the_false_null_win():
    plan = analyse(bft.design.ZTest(), truth=2, regime="local", n=LARGE, n_sims=5000)
    assert_rate(plan, "log n", -0.5)
    assert plan.summary()["p_misleading"].iloc[-1] > 0.9
    assert "local alternatives" in plan.report()


def test_a_slab_that_shrinks_with_a_local_alternative_keeps_the_evidence_bounded():
    design = bft.design.ZTest(lambda n: pm.Normal.dist(0, n**-0.5))
    plan = analyse(design, truth=2, regime="local", n=LARGE, n_sims=5000)
    assert_rate(plan, "log n", 0)
    table = plan.summary()
    expected = (1 + 2**2) / 4 - np.log(2) / 2
    assert (abs(table["mean_log_bf"] - expected) < 4 * table["mean_log_bf_error"]).all()


def test_local_alternatives_for_a_pair_of_models():
    design = bft.design.ModelPair(normal_mean)
    plan = analyse(design, truth={"mu": 3}, regime="local", n=[50, 5000], n_sims=50)
    table, n = plan.summary(), plan.n
    expected = (1 + 3**2) / 2 * n / (n + 1) - np.log1p(n) / 2
    assert (abs(table["mean_log_bf"] - expected) < 4 * table["mean_log_bf_error"]).all()
    assert plan.rate.theory == -0.5
