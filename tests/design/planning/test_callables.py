from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pymc_bftest as bft
from pymc_bftest.results import Check

analyse = partial(bft.design_analysis, random_seed=1, progressbar=False)


def z_test(x):
    return bft.ztest(np.mean(x), len(x) ** -0.5)


def z_number(x):
    n = len(x)
    return np.exp(n**2 * np.mean(x) ** 2 / (2 * n + 2)) / np.sqrt(n + 1)


def simulate(rng, n):
    return rng.normal(0.4, 1, n)


def test_two_functions_match_the_closed_form():
    table = analyse(z_test, simulate, n=[20, 50], n_sims=500).summary()
    n = table.index.to_numpy()
    limit = np.sqrt((2 * np.log(10) + np.log1p(n)) * (1 + 1 / n))
    expected = stats.ncx2(1, 0.16 * n).sf(limit**2)
    assert (abs(table["p_alternative"] - expected) < 3 * table["p_alternative_error"]).all()
    assert list(table)[:4] == ["p_alternative", "p_null", "p_inconclusive", "mean_log_bf"]


def test_a_plain_number_is_the_bayes_factor_itself():
    first, second = (analyse(test, simulate, n=20, n_sims=20) for test in (z_test, z_number))
    np.testing.assert_allclose(first.log_bf, second.log_bf)


@pytest.mark.parametrize("value", [-1.3, None, "3", bft.ztest([1, 2], 1)])
def test_anything_else_stops_the_run(value):
    with pytest.raises(bft.InputError, match="one Bayes factor"):
        analyse(lambda x: value, simulate, n=20)


def test_failures_are_counted_shown_and_saved(tmp_path):
    def fragile(u):
        if u < 0.1:
            raise ValueError("<b>no fit</b>")
        if u < 0.2:
            return replace(bft.ztest(9, 1), checks=(Check.at_most("k", 1, 0.7, "Refit."),))
        return np.nan if u < 0.3 else 20.0

    plan = analyse(fragile, lambda rng, n: rng.random(), n=[5, 6], n_sims=300)
    table = plan.summary()
    assert (abs(table["p_failed"] - 0.3) < 3 * table["p_failed_error"]).all()
    np.testing.assert_allclose(table["p_alternative"], 1 - table["p_failed"])
    assert plan.n_failed == table["n_failed"].sum() == np.isnan(plan.log_bf).sum()
    assert len(plan.failures) == 3
    assert f"{plan.n_failed} simulations failed" in repr(plan)
    assert "<b>" not in plan._repr_html_() + plan.report()
    plan.to_netcdf(tmp_path / "plan.nc")
    assert bft.from_netcdf(tmp_path / "plan.nc").report() == plan.report()


def test_a_run_in_which_everything_fails_says_why():
    with pytest.raises(bft.DiagnosticError, match="ZeroDivisionError"):
        analyse(lambda x: 1 / 0, simulate, n=20, n_sims=5)


def test_ctrl_c_is_not_counted_as_a_failure():
    def interrupted(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        analyse(interrupted, simulate, n=20)


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (list, np.array),
        (lambda x: (x, -x), lambda data: data[0]),
        (lambda x: {"x": x}, lambda data: data["x"]),
        (lambda x: pd.DataFrame({"x": x}, index=range(len(x), 0, -1)), lambda data: data["x"]),
    ],
)
def test_a_sequential_design_tests_the_first_rows(pack, unpack):
    def test(data):
        return np.exp(np.sum(unpack(data)))

    steps = np.array([1, -1, 1, 1, 1, -9, 1.0])
    plan = analyse(test, lambda rng, n: pack(steps), n=range(1, 8), n_sims=2, sequential=True)
    np.testing.assert_allclose(plan.log_bf[0], [1, 0, 1, 2, 3, 3, 3])
    assert plan.stopping_n.tolist() == [5, 5]
    assert plan.summary()["expected_n"].tolist() == [1, 2, 3, 4, 5, 5, 5]


def test_a_study_that_fails_midway_is_failed_from_there_on():
    def test(x):
        return 1 / int(len(x) != 2 or x[0] > 0.4)

    plan = analyse(test, simulate, n=[1, 2, 3], n_sims=100, sequential=True)
    first, second, third = plan.summary()["n_failed"]
    assert first == 0 < second == third == plan.n_failed < 100


def test_summary_statistics_cannot_arrive_in_turn():
    with pytest.raises(bft.InputError, match="one row for each"):
        analyse(z_number, lambda rng, n: (0.3, n), n=[5, 9], sequential=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda: analyse(bft.design.TTest(), truth=0.3, n=[10, 20], n_sims=20),
        lambda: analyse(bft.design.TTest(), n=[10, 20], n_sims=20, sequential=True),
        lambda: analyse(bft.design.VariableSelection(3), truth=[1], n=[30, 60], n_sims=2),
        lambda: bft.calibrate(bft.design.ZTest(), n=5, n_sims=50, random_seed=1),
        lambda: bft.design.running_bayes_factor(bft.ttest, [1.0, 3, 2, 5]),
    ],
)
def test_results_survive_a_file(make, tmp_path):
    result = make()
    result.to_netcdf(tmp_path / "result.nc")
    restored = bft.from_netcdf(tmp_path / "result.nc")
    pd.testing.assert_frame_equal(restored.summary(), result.summary())
    assert (restored.report(), restored._repr_html_()) == (result.report(), result._repr_html_())


def test_a_bayes_factor_that_is_only_a_bound_is_noted():
    plan = analyse(lambda x: replace(z_test(x), bound="lower"), simulate, n=5, n_sims=3)
    assert "3 of the Bayes factors were too extreme" in repr(plan)
