from functools import partial

import numpy as np
import pymc as pm
import pytest
from scipy import optimize, stats

import pymc_bftest as bft

analyse = partial(bft.design_analysis, random_seed=1, progressbar=False)


def z_limit(bayes_factor, signal):
    """The |z| that gives this Bayes factor, where signal = n slab² / sigma²."""
    square = (2 * np.log(bayes_factor) + np.log1p(signal)) * (1 + 1 / signal)
    return np.sqrt(np.maximum(square, 0))


def beyond(limit, law):
    return law.sf(limit) + law.cdf(-limit)


def assert_near(table, column, expected):
    assert (abs(table[column] - expected) < 4 * table[f"{column}_error"]).all()


@pytest.mark.parametrize(
    ("truth", "mean", "sd"), [(None, 0, 0), (0.3, 0.3, 0), (pm.Normal.dist(0.3, 0.2), 0.3, 0.2)]
)
def test_the_z_test_matches_its_closed_form(truth, mean, sd):
    n = np.array([10, 100, 1000, 10_000])
    design = bft.design.ZTest(pm.Normal.dist(0, 1.5), sigma=2)
    table = analyse(design, truth=truth, n=n, n_sims=20_000, threshold=(1 / 6, 10)).summary()
    signal, z = n * 1.5**2 / 4, stats.norm(mean * np.sqrt(n) / 2, np.sqrt(1 + n * sd**2 / 4))
    above, below = beyond(z_limit(10, signal), z), 1 - beyond(z_limit(1 / 6, signal), z)
    assert_near(table, "p_alternative", above)
    assert_near(table, "p_null", below)
    assert_near(table, "p_inconclusive", 1 - above - below)
    assert_near(table, "p_misleading", below if mean else above)
    assert_near(table, "mean_log_bf", (z.moment(2) * signal / (1 + signal) - np.log1p(signal)) / 2)


def test_reported_errors_are_the_spread_between_seeds():
    plans = [
        analyse(bft.design.ZTest(), truth=0.3, n=[50, 100], n_sims=200, random_seed=seed)
        for seed in range(150)
    ]
    pairs = [[(p.rate.simulated, p.rate.error) for p in plans]]
    for name in ("p_alternative", "mean_log_bf"):
        pairs.append([p.summary().loc[100, [name, f"{name}_error"]] for p in plans])
    for values, errors in np.transpose(pairs, (0, 2, 1)):
        assert values.std(ddof=1) / errors.mean() == pytest.approx(1, abs=3 / np.sqrt(2 * 150))


@pytest.mark.parametrize(("n1", "n2"), [(3, None), (30, None), (2, 4), (20, 40)])
def test_the_t_test_matches_the_noncentral_t(n1, n2):
    design = bft.design.TTest(groups=2, ratio=2) if n2 else bft.design.TTest()
    table = analyse(design, truth=0.6, n=n1, n_sims=10_000, threshold=2).summary()
    limit = optimize.brentq(lambda t: bft.ttest_from_stats(t, n1, n2).log_bf - np.log(2), 0, 50)
    df, size = (n1 + n2 - 2, n1 * n2 / (n1 + n2)) if n2 else (n1 - 1, n1)
    assert_near(table, "p_alternative", beyond(limit, stats.nct(df, 0.6 * np.sqrt(size))))


def raw_t(rng, size):
    x, y = rng.normal(0.7, 1, size), rng.normal(0, 1, size)
    return lambda n: bft.ttest(x[:n], y[:n])


def raw_correlation(rng, size):
    x = rng.normal(size=size)
    y = rng.normal(0.7 * x, np.sqrt(0.51))
    return lambda n: bft.correlation_test(x[:n], y[:n])


def raw_proportion(rng, size):
    x = rng.random(size) < 0.7
    return lambda n: bft.proportion_test(x[:n])


def raw_z(rng, size):
    x = rng.normal(0.7, 1, size)
    return lambda n: bft.ztest(x[:n].mean(axis=0), n**-0.5)


@pytest.mark.parametrize(
    ("design", "raw"),
    [
        (bft.design.TTest(groups=2), raw_t),
        (bft.design.CorrelationTest(), raw_correlation),
        (bft.design.ProportionTest(), raw_proportion),
        (bft.design.ZTest(), raw_z),
    ],
)
def test_sequential_designs_agree_with_studies_of_raw_data(design, raw):
    looks, count = np.array([4, 5, 7, 12, 25]), 4000
    plan = analyse(design, truth=0.7, n=looks, n_sims=count, threshold=2.5, sequential=True)
    test = raw(np.random.default_rng(2), (25, count))
    paths = np.column_stack([test(n).log_bf for n in looks])
    stopped = np.abs(paths) >= np.log(2.5)
    stopped[:, -1] = True
    last = stopped.argmax(axis=1)
    final, row = paths[np.arange(count), last], plan.summary().loc[25]
    for name, values in [
        ("expected_n", looks[last]),
        ("mean_log_bf", final),
        ("p_alternative", final >= np.log(2.5)),
        ("p_null", final <= -np.log(2.5)),
    ]:
        assert abs(row[name] - values.mean()) < 4 * np.sqrt(2) * row[f"{name}_error"]
    assert plan.stopping_n.mean() == pytest.approx(row["expected_n"])


def test_optional_stopping_misleads_less_often_than_one_in_the_threshold():
    rule = {"threshold": (0, 5), "n_sims": 4000}
    looking = analyse(bft.design.ZTest(), n=range(1, 301), sequential=True, **rule).summary()
    once = analyse(bft.design.ZTest(), n=300, **rule).summary()
    assert 5 * once["p_misleading"].item() < looking["p_misleading"].iloc[-1] < 1 / 5
    assert looking["p_misleading"].is_monotonic_increasing


def test_the_smallest_n():
    def power(n):
        return beyond(z_limit(10, n), stats.norm(0.4 * np.sqrt(n)))

    exact = optimize.brentq(lambda n: power(n) - 0.8, 10, 1000)
    plan = analyse(bft.design.ZTest(), truth=0.4, n=[25, 50, 100, 200], n_sims=20_000)
    assert 50 < exact < plan.smallest_n(0.8) == 100
    assert plan.smallest_n(0.8, interpolate=True) == pytest.approx(exact, abs=3)
    just_met = plan.summary().loc[100, "p_alternative"]
    assert (plan.smallest_n(just_met), plan.smallest_n(just_met, confidence=0.95)) == (100, 200)
    with pytest.raises(bft.InputError, match="Simulate larger n"):
        plan.smallest_n(0.5, "null")


def test_a_sample_size_has_the_same_row_in_any_grid():
    one, many = (analyse(bft.design.TTest(), n=n, n_sims=50) for n in (20, [40, 20.0, 10, 20]))
    assert many.n.tolist() == [10, 20, 40]
    np.testing.assert_array_equal(one.log_bf[:, 0], many.log_bf[:, 1])


@pytest.mark.parametrize(
    ("design", "truth", "side"),
    [
        (bft.design.TTest(), 0, "null"),
        (bft.design.TTest(alternative="greater"), -0.3, None),
        (bft.design.TTest(null_interval=(-0.2, 0.2)), 0.1, "null"),
        (bft.design.ProportionTest(null=0.3), 0.5, "alternative"),
    ],
)
def test_misleading_is_judged_by_where_the_truth_lies(design, truth, side):
    plan = analyse(design, truth=truth, n=20, n_sims=10)
    assert plan.true_side == side
    assert ("p_misleading" in plan.summary()) == (side is not None)


def test_one_refused_data_set_does_not_spoil_its_batch():
    plan = analyse(bft.design.CorrelationTest(), truth=1 - 1e-14, n=3, n_sims=200)
    assert 0 < plan.n_failed == np.isnan(plan.log_bf).sum() < 200


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": None}, "sample sizes"),
        ({"n": [10.5]}, "whole numbers"),
        ({"n": []}, "whole numbers"),
        ({"n": 1}, "at least 2"),
        ({"n_sims": 10**9}, "Lower n_sims"),
        ({"threshold": 0.1}, "above 1"),
        ({"threshold": (3, 10)}, "one below 1"),
        ({"regime": "growing"}, "regime must be one of"),
        ({"regime": "local"}, "needs truth"),
        ({"regime": "null", "truth": 0.4}, "Leave out truth"),
        ({"regime": "local", "truth": 1, "sequential": True}, "one truth"),
        ({"truth": [0.2, 0.5]}, "one analysis each"),
        ({"truth": np.nan}, "strictly between"),
        ({"test": bft.design.ProportionTest(), "truth": 1.2}, "strictly between 0 and 1"),
        ({"test": bft.design.TTest(scale=[1, 2])}, "cannot be arrays"),
        ({"test": bft.design.TTest}, "Call it"),
        ({"test": bft.ttest}, "two functions"),
        ({"simulate": print}, "makes its own data"),
        ({"cores": 0}, "cores"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(bft.BFTestError, match=message):
        analyse(**{"test": bft.design.TTest(), "n": 20} | arguments)
