import pickle

import mpmath as mp
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, special, stats

import pymc_bftest as bft
from references.t_tests import REFERENCES

DRUG_1 = np.array([0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0])
DRUG_2 = np.array([1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4])


def average(f, density, lower, upper):
    options = {"points": np.linspace(lower, upper, 41)[1:-1], "limit": 400, "epsabs": 0}
    return integrate.quad(lambda x: f(x) * density(x), lower, upper, **options)[0]


def moment_pdf(mu, sigma, order):
    constant = special.factorial2(2 * order - 1)
    return lambda x: ((x - mu) / sigma) ** (2 * order) * stats.norm.pdf(x, mu, sigma) / constant


SLABS = {
    "normal": (lambda: pm.Normal.dist(0, 0.7), stats.norm(0, 0.7).pdf),
    "shifted normal": (lambda: pm.Normal.dist(0.4, 0.2), stats.norm(0.4, 0.2).pdf),
    "shifted cauchy": (lambda: pm.Cauchy.dist(0.4, 0.2), stats.cauchy(0.4, 0.2).pdf),
    "informed t": (lambda: pm.StudentT.dist(3, mu=0.35, sigma=0.1), stats.t(3, 0.35, 0.1).pdf),
    "moment": (lambda: bft.Moment.dist(0, 0.3), moment_pdf(0, 0.3, 1)),
    "moment of order 3": (lambda: bft.Moment.dist(0, 0.2, order=3), moment_pdf(0, 0.2, 3)),
    "shifted moment": (lambda: bft.Moment.dist(0.1, 0.3, order=2), moment_pdf(0.1, 0.3, 2)),
    "half normal": (lambda: pm.HalfNormal.dist(0.5), stats.halfnorm(0, 0.5).pdf),
    "uniform": (lambda: pm.Uniform.dist(0.2, 0.6), stats.uniform(0.2, 0.4).pdf),
    "gamma": (lambda: pm.Gamma.dist(3, 5), stats.gamma(3, scale=0.2).pdf),
    "truncated": (
        lambda: pm.Truncated.dist(pm.Cauchy.dist(0, 0.5), lower=0),
        stats.halfcauchy(0, 0.5).pdf,
    ),
    "mixture": (
        lambda: pm.NormalMixture.dist([0.3, 0.7], [-0.6, 0.4], [0.1, 0.01]),
        lambda x: 0.3 * stats.norm.pdf(x, -0.6, 0.1) + 0.7 * stats.norm.pdf(x, 0.4, 0.01),
    ),
}


@pytest.mark.parametrize("reference", REFERENCES, ids=str)
def test_t_references(reference):
    *arguments, log_bf = reference
    result = bft.ttest_from_stats(*arguments)
    assert abs(result.log_bf - log_bf) <= result.error + 1e-13 * abs(log_bf) < 1e-6


def test_known_cases():
    sides = [
        bft.ttest_from_stats(0.5, 20, alternative=a).bf for a in ("two-sided", "greater", "less")
    ]
    assert sides == pytest.approx([0.25998, 0.35351, 0.16646], abs=5e-6)
    assert bft.ttest_from_stats(50, 10_000).log_bf == pytest.approx(1110.928, abs=5e-4)
    assert bft.ztest(0.8, 0.2, slab=pm.Normal.dist(0, 1)).bf == pytest.approx(429.77, abs=5e-3)
    positive = bft.correlation_test_from_stats(-0.856, 64, "greater")
    assert positive.bf == pytest.approx(0.0185712, abs=5e-8)


def test_t_tests_from_raw_data():
    assert bft.ttest(DRUG_1).log_bf == pytest.approx(-0.48311099033204, abs=1e-8)
    assert bft.ttest(DRUG_1 + 5, null=5).log_bf == pytest.approx(-0.48311099033204, abs=1e-8)
    assert bft.ttest(DRUG_1, DRUG_2).log_bf == pytest.approx(0.2358031984725, abs=1e-8)
    less = bft.ttest(DRUG_1, DRUG_2, paired=True, alternative="less")
    assert less.log_bf == pytest.approx(3.5385487679743, abs=1e-8)
    rope = bft.ttest(DRUG_1, DRUG_2, paired=True, null_interval=(-0.1, 0.1))
    assert rope.log_bf == pytest.approx(2.9363462605684 - 0.087905963017031, abs=1e-8)
    unequal = bft.ttest(DRUG_1[:4], DRUG_2).statistics["t"]
    assert unequal == pytest.approx(stats.ttest_ind(DRUG_1[:4], DRUG_2).statistic)


@pytest.mark.parametrize("name", SLABS)
def test_any_slab_against_direct_integration(name):
    make, pdf = SLABS[name]

    def likelihood(theta):
        return stats.norm.pdf(0.5, theta, 0.2)

    mass, first, second = (
        average(lambda x, k=k: x**k * likelihood(x), pdf, -4, 4) for k in range(3)
    )
    z = bft.ztest(0.5, 0.2, slab=make())
    assert z.log_bf == pytest.approx(np.log(mass / likelihood(0)), abs=1e-7)
    assert z.statistics["slab_mean"] == pytest.approx(first / mass, abs=1e-7)
    assert z.statistics["slab_sd"] ** 2 == pytest.approx(second / mass - (first / mass) ** 2)

    def sampling_density(delta):
        def given_sd(s):
            return (
                s * stats.norm.pdf(2.1 * s, delta * 12**0.5) * stats.chi.pdf(s, 11, scale=11**-0.5)
            )

        return integrate.fixed_quad(given_sd, 0, 3, n=80)[0]

    t = average(sampling_density, pdf, -4, 4) / stats.t.pdf(2.1, 11)
    assert bft.ttest_from_stats(2.1, 12, slab=make()).log_bf == pytest.approx(np.log(t), abs=1e-7)


def test_one_sided_z_far_in_both_tails():
    z, se = np.array([-1e4, -40, -3, 0, 3, 40, 1e4]), 0.01
    shrink = 1 / (1 + se**2)
    exact = np.log(1 - shrink) / 2 + z**2 * shrink / 2 + special.log_ndtr(z * shrink**0.5)
    for options in ({"alternative": "greater"}, {"slab": pm.HalfNormal.dist(1)}):
        result = bft.ztest(z * se, se, **options)
        np.testing.assert_allclose(result.log_bf, exact + np.log(2), rtol=1e-12, atol=1e-6)


def test_the_two_sides_average_to_the_two_sided_test():
    rng = np.random.default_rng(0)
    t = rng.standard_cauchy(500) * 10 ** rng.uniform(-1, 2, 500)
    n, scale = np.ceil(10 ** rng.uniform(0.1, 7, 500)), 10 ** rng.uniform(-4, 3, 500)
    for prior in ({"scale": scale}, {"slab": bft.Moment.dist(0, scale, order=2)}):
        both, greater, less = (
            bft.ttest_from_stats(t, n, alternative=side, **prior)
            for side in ("two-sided", "greater", "less")
        )
        gap = np.logaddexp(greater.log_bf, less.log_bf) - np.log(2) - both.log_bf
        assert np.all(np.abs(gap) <= both.error + greater.error + less.error)
        np.testing.assert_allclose(gap / np.maximum(1, 1e-7 * both.log_bf), 0, atol=1e-6)


@pytest.mark.parametrize(
    ("r", "n", "scale"), [(0.3, 3, 1), (0.99, 5, 3), (-0.2, 400, 1 / 3), (0.9, 5000, 1)]
)
def test_correlation_against_its_hypergeometric_form(r, n, scale):
    a, half = 1 / mp.mpf(scale), mp.mpf(n - 1) / 2
    ratio = mp.beta(0.5, a + half) / mp.beta(0.5, a)
    exact = mp.log(ratio * mp.hyp2f1(half, half, a + half + 0.5, r**2, maxterms=10**6))
    result = bft.correlation_test_from_stats(r, n, scale=scale)
    assert abs(result.log_bf - float(exact)) <= result.error < 1e-6


def test_correlation_from_raw_data():
    result = bft.correlation_test(DRUG_1 + 1e6, DRUG_2 * 1e-200)
    assert result.statistics["r"] == pytest.approx(np.corrcoef(DRUG_1, DRUG_2)[0, 1])


def test_proportion():
    null = stats.binom.pmf(7, 20, 0.2)
    two_sided = stats.betabinom.pmf(7, 20, 2, 3) / null
    slab = pm.Beta.dist(2, 3)
    assert bft.proportion_test(7, 20, 0.2, slab=slab).bf == pytest.approx(two_sided, rel=1e-9)
    less = two_sided * stats.beta.cdf(0.2, 9, 16) / stats.beta.cdf(0.2, 2, 3)
    outcomes = [True] * 7 + [False] * 13
    result = bft.proportion_test(outcomes, null=0.2, alternative="less", slab=slab)
    assert result.bf == pytest.approx(less, rel=1e-7)
    logistic = average(
        lambda x: stats.binom.pmf(7, 20, special.expit(x)),
        stats.logistic(special.logit(0.2), 0.5).pdf,
        -10,
        10,
    )
    result = bft.proportion_test(7, 20, 0.2, log_odds_slab=pm.Logistic.dist(0, 0.5))
    assert result.bf == pytest.approx(logistic / null, rel=1e-7)
    # No success in n trials, against p > 1/2: the mean of (2 - 2p)^n is 1 / (n + 1).
    assert bft.proportion_test(0, 10**6, 0.5, "greater").bf == pytest.approx(1 / (10**6 + 1))


def test_arrays_match_single_calls():
    data = np.random.default_rng(1).normal(0.3, 1, (15, 2, 3))
    together = bft.ttest(data, alternative="greater")
    assert together.log_bf.shape == (2, 3)
    assert together.log_bf[1, 2] == pytest.approx(
        bft.ttest(data[:, 1, 2], None, False, "greater").log_bf
    )
    assert len(together.summary()) == 6
    assert "Sample size: 15." in together.report()


@pytest.mark.parametrize("dtype", ["Int64", "Float64", "category", "object", "uint8"])
def test_columns_of_any_numeric_type(dtype):
    x, y = [3, 5, 4, 9, 7], [4, 7, 4, 12, 9]
    held = bft.ttest(pd.Series(x, dtype=dtype), pd.Series(y, dtype=dtype), paired=True)
    assert held.statistics["t"] == pytest.approx(stats.ttest_rel(x, y).statistic)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bft.ttest([3, 3]), "no spread"),
        (lambda: bft.ttest([0, 0], [0, 0]), "no spread"),
        (lambda: bft.ttest(DRUG_1, DRUG_1 + 0.1, paired=True), "no spread"),
        (lambda: bft.ttest([1, np.nan, 2]), "missing"),
        (lambda: bft.ttest([1]), "at least 2"),
        (lambda: bft.ttest([1, 2], paired=True), "needs y"),
        (lambda: bft.ttest([1, 2], [1, 2, 4], paired=True), "not pairs"),
        (lambda: bft.ttest(pd.Series([1, 2]), pd.Series([1, 5], [1, 0]), True), "different orders"),
        (lambda: bft.ttest(DRUG_1, alternative="bigger"), "one of"),
        (lambda: bft.ttest(DRUG_1, scale=1, slab=pm.Normal.dist()), "not both"),
        (lambda: bft.ttest_from_stats(1, 10.5), "whole number"),
        (lambda: bft.ttest_from_stats([1, 2], [10, 20, 30]), "broadcast"),
        (lambda: bft.ttest_from_stats([], 10), "empty"),
        (lambda: bft.ttest_from_stats(1, 10, interval=(1, 0)), "lower < upper"),
        (lambda: bft.ttest_from_stats(1, 10, complement=True), "needs an interval"),
        (lambda: bft.ttest_from_stats(1e200, 10), "double precision"),
        (lambda: bft.ztest(1, 0), "positive"),
        (lambda: bft.ztest(1, 1, slab=pm.Flat.dist()), "flat"),
        (lambda: bft.ztest(1, 1, slab=0.5), "dist"),
        (lambda: bft.ztest(1, 1, slab=pm.Poisson.dist(1)), "continuous"),
        (lambda: bft.ztest(1, 1, slab=pm.Normal.dist(0, -1)), "positive"),
        (lambda: bft.ztest(1, 1, slab=pm.Normal.dist(0, pm.HalfNormal.dist())), "random"),
        (lambda: bft.ztest(1, 1, slab=pm.Censored.dist(pm.Normal.dist(), 0, 1)), "no atom"),
        (lambda: bft.ztest(1, 1, pm.HalfNormal.dist(), alternative="less"), "no probability"),
        (lambda: bft.correlation_test([1, 2, 3], [2, 4, 6]), "on a line"),
        (lambda: bft.correlation_test_from_stats(0.3, 9, interval=(1, 2)), "no probability"),
        (lambda: bft.proportion_test(21, 20), "at most n"),
        (lambda: bft.proportion_test(1), "give n"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(bft.BFTestError, match=message):
        call()


def test_the_report_is_complete_and_survives_a_file(tmp_path):
    slab = pm.StudentT.dist(3, mu=0.35, sigma=0.1)
    result = bft.ttest(DRUG_2, DRUG_1, True, "greater", slab=slab, prior_odds=0.5)
    report = result.report()
    wanted = ["delta > 0", "delta = 0", "StudentT", "0.35", "Jeffreys", "Prior odds: 0.5"]
    wanted += ["quadrature", "error bound", "Sample size: 10", "fixed alternatives", "scipy"]
    assert [text for text in wanted if text not in report] == []
    result.to_netcdf(tmp_path / "test.nc")
    assert bft.from_netcdf(tmp_path / "test.nc").report() == report
    assert pickle.loads(pickle.dumps(result)).report() == report
