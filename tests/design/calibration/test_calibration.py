from dataclasses import replace
from functools import partial

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_bftest as bft
from references.model_pairs import mixed, normal_mean

calibrate = partial(bft.calibrate, random_seed=1, progressbar=False)
SIMULATE = (lambda rng, n: rng.normal(rng.normal(), 1, n), lambda rng, n: rng.normal(0, 1, n))


def log_bf(x):
    return x.sum() ** 2 / (2 * len(x) + 2) - np.log1p(len(x)) / 2


def test_a_right_pair_of_models_passes():
    check = calibrate(*normal_mean(5), n_sims=300)
    assert (check.verdict, check.passed, check.n_failed) == ("calibrated", True, 0)
    assert abs(check.shift) < 3 * check.shift_error


@pytest.mark.parametrize("shift", [np.log(2), -np.log(2)])
def test_a_shift_of_log_two_is_caught_and_measured(shift):
    def shifted(data):
        result = bft.ztest(data["y"].mean(), 5**-0.5)
        return replace(result, log_bf=result.log_bf + shift)

    check = calibrate(*normal_mean(5), test=shifted)
    assert (check.verdict, check.passed) == ("miscalibrated", False)
    assert abs(check.shift - shift) < 3 * check.shift_error


@pytest.mark.slow
def test_mixed_models_pass():
    assert calibrate(mixed, n=6, n_sims=200).passed


@pytest.mark.parametrize(
    "wrong", [lambda x: 2 * x, lambda x: x / 2, lambda x: -x, lambda x: x + np.sin(3 * x)]
)
def test_other_distortions_are_caught(wrong):
    def test(x):
        return np.exp(wrong(log_bf(x)))

    assert calibrate(test=test, simulate=SIMULATE, n=10, n_sims=3000).verdict == "miscalibrated"


@pytest.mark.parametrize(
    "design",
    [
        bft.design.ZTest(bft.Moment.dist(0.1, 0.4), null=0.1, sigma=2),
        bft.design.ZTest(null_interval=(-0.3, 0.3)),
        bft.design.TTest(groups=2, alternative="less"),
        bft.design.TTest(slab=pm.StudentT.dist(3, mu=0.35, sigma=0.1)),
        bft.design.CorrelationTest(scale=1 / 3),
        bft.design.ProportionTest(null=0.2),
        bft.design.ProportionTest(null=0.2, log_odds_slab=pm.Logistic.dist(0, 0.5)),
    ],
)
def test_the_default_tests_are_calibrated(design):
    check = calibrate(design, n=8, n_sims=10_000, level=0.001)
    assert check.passed
    assert check.shift_error < 0.04


def test_false_alarms_keep_to_the_level():
    checks = [calibrate(bft.design.ZTest(), n=9, n_sims=60, random_seed=s) for s in range(100)]
    for name in ("stretch", "shape"):
        assert stats.kstest([c.p_values[name] for c in checks], "uniform").pvalue > 0.001
    assert sum(c.p_value <= 0.1 for c in checks) <= stats.binom(100, 0.1).ppf(0.999)


def test_a_check_without_power_does_not_pass():
    assert calibrate(bft.design.ZTest(), n=10**12, n_sims=200).verdict == "inconclusive"


def test_the_table_is_a_reliability_diagram():
    check = calibrate(bft.design.ZTest(), n=100, n_sims=5000)
    table = check.summary()
    assert table["count"].sum() == 5000
    assert table["count"] @ table["predicted"] == pytest.approx(special.expit(check.log_bf).sum())
    assert table["count"] @ table["observed"] == pytest.approx(check.from_alternative.sum())
    assert table["observed"].between(table["lower"], table["upper"]).sum() >= len(table) - 2


def test_failures_are_shown():
    def test(x):
        return np.exp(log_bf(x)) if x[0] < 1 else np.nan

    check = calibrate(test=test, simulate=SIMULATE, n=5)
    assert check.verdict == "inconclusive"
    assert f"{np.isnan(check.log_bf).sum()} simulations failed" in repr(check)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Give the alternative and the null"),
        ({"alternative": bft.design.TTest()}, "one sample size"),
        ({"alternative": bft.design.VariableSelection(3), "n": 20}, "two PyMC models"),
        ({"alternative": bft.design.TTest(), "n": 5, "level": 1e-9}, "level"),
        ({"test": log_bf, "simulate": SIMULATE[0], "n": 5}, "two functions"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(bft.InputError, match=message):
        calibrate(**arguments)
