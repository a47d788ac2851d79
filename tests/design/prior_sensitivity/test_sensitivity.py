import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import optimize, special, stats

import pymc_bftest as bft
from pymc_bftest.comparison import evidence_job
from pymc_bftest.design.prior_sensitivity.reweighting import Fit, Point, Track
from pymc_bftest.integration.mcmc import Mcmc
from pymc_bftest.numerics.weights import WeightedSample
from references.exact_draws import SLEEP, EffectSizeGrid, as_idata, effect_size_model, normal_means


def assert_within_errors(curve, exact, largest=0.03):
    assert np.all(np.abs(curve.log_bf - exact) <= 4 * curve.error + 1e-5)
    assert curve.error.max() < largest


def z_log_bf(estimate, se, scale):
    return stats.norm.logpdf(estimate, 0, np.hypot(se, scale)) - stats.norm.logpdf(estimate, 0, se)


def test_the_range_and_the_flip_of_a_z_test():
    curve = bft.sensitivity(bft.ztest(0.55, 0.2, pm.Normal.dist(0, 0.8)))
    assert_within_errors(curve, z_log_bf(0.55, 0.2, curve.values))
    ends = [
        optimize.brentq(lambda scale: z_log_bf(0.55, 0.2, scale) - np.log(3), *bracket)
        for bracket in ((0.01, 0.5), (0.5, 50))
    ]
    assert curve.conclusion == "alternative"
    assert curve.holds == pytest.approx(ends, rel=1e-3)
    assert curve.flip_prior_odds == pytest.approx(np.exp(-z_log_bf(0.55, 0.2, 0.8)))


def test_other_conclusions():
    null = bft.sensitivity(bft.ztest(0, 0.1))
    assert null.conclusion == "null"
    assert null.holds == pytest.approx((0.1 * 8**0.5, 10), rel=1e-3)
    assert "10 (the most tried)" in str(null)
    open_question = bft.sensitivity(bft.ztest(0, 1))
    assert open_question.conclusion == "inconclusive"
    assert open_question.holds == pytest.approx((0.1, 8**0.5), rel=1e-3)


def test_default_tests():
    curve = bft.sensitivity(bft.ttest(SLEEP), [1, 2**0.5])
    assert_within_errors(curve, [2.9131769405643, 2.8912136209565])
    curve = bft.sensitivity(bft.proportion_test(15, 20), [0.25, 1])
    shape = 1 / curve.values
    exact = stats.betabinom.logpmf(15, 20, shape, shape) - stats.binom.logpmf(15, 20, 0.5)
    assert_within_errors(curve, exact)

    def informed(scale):
        return bft.ttest(
            SLEEP, alternative="greater", slab=pm.StudentT.dist(3, mu=0.4, sigma=scale)
        )

    stretched = bft.sensitivity(informed(0.1), [0.05, 0.5])
    assert_within_errors(stretched, bft.sensitivity(informed, [0.05, 0.5]).log_bf)


@pytest.mark.parametrize(
    ("prior", "log_prior"),
    [
        (pm.Cauchy, lambda s: stats.cauchy(0, s).logpdf),
        (pm.Normal, lambda s: stats.norm(0, s).logpdf),
        (bft.Moment, lambda s: lambda x: np.log((x / s) ** 2) + stats.norm.logpdf(x, 0, s)),
    ],
)
def test_a_point_null_from_one_fit(prior, log_prior):
    grid, model = EffectSizeGrid(SLEEP), effect_size_model(SLEEP, lambda: prior("delta", 0, 0.7))
    before = model.str_repr()
    result = bft.point_null(grid.draws(log_prior(0.7)), {"delta": 0}, model=model, random_seed=1)
    curve = bft.sensitivity(result, random_seed=1)
    assert_within_errors(curve, [grid.log_bf(log_prior(s)) for s in curve.values])
    assert curve.methods.count("reweighted") >= 24
    assert model.str_repr() == before


def test_a_spike_that_no_draw_was_near():
    with pm.Model():
        pm.Normal("y", pm.Cauchy("mu", 0, 1), 0.1, observed=0.5)
        result = bft.point_null(None, {"mu": 0}, random_seed=1)
    curve = bft.sensitivity(result, np.logspace(-6, 0, 7), random_seed=1)
    exact = np.log(special.voigt_profile(0.5, 0.1, curve.values)) - stats.norm.logpdf(0.5, 0, 0.1)
    assert_within_errors(curve, exact)


def test_a_shared_prior_is_varied_in_both_models():
    def model(slab, width):
        with pm.Model() as model:
            sigma = pm.Exponential("sigma", width)
            pm.Normal(
                "d", (pm.Cauchy("delta", 0, 0.7) if slab else 0) * sigma, sigma, observed=SLEEP
            )
        return model

    def test(width):
        return bft.bayes_factor(model(True, width), model(False, width), random_seed=1)

    curve = bft.sensitivity(test(1.0), [0.1, 3, 20], over="sigma", parameter="lam", random_seed=1)
    assert_within_errors(curve, [test(width).log_bf for width in curve.values])


def test_data_as_the_hyperparameter_and_scales_that_differ():
    with pm.Model():
        scale = pm.Data("scale", 0.5)
        pm.Normal("y", pm.Deterministic("b", scale * pm.Normal("z")), 0.2, observed=0.55)
        result = bft.point_null(None, {"b": 0})
    curve = bft.sensitivity(result, [0.1, 4], over="scale")
    assert_within_errors(curve, z_log_bf(0.55, 0.2, curve.values))
    assert scale.get_value() == 0.5
    model, idata, _ = normal_means([0.3, 0.55], 0.2, scale=np.array([1.0, 2.0]))
    curve = bft.sensitivity(bft.point_null(idata, {"mu[b]": 0}, model=model), [0.1, 4])
    assert_within_errors(curve, z_log_bf(0.55, 0.2, 2 * curve.values))
    assert "factor" in curve.parameter


def test_a_contrast():
    model, idata, _ = normal_means([0.3, 0.9], 0.2)
    curve = bft.sensitivity(bft.point_null(idata, "mu[a] = mu[b]", model=model), [0.1, 4])
    assert_within_errors(curve, z_log_bf(0.6, 0.2 * 2**0.5, curve.values * 2**0.5))


def test_a_large_model_is_reweighted_from_its_draws():
    rng = np.random.default_rng(0)
    grid, prior = EffectSizeGrid(SLEEP), stats.cauchy(0, 0.7)
    with effect_size_model(SLEEP, lambda: pm.Cauchy("delta", 0, 0.7)):
        pm.Logistic("idle", shape=70)
        draws = grid.draws(prior.logpdf)["posterior"]
        draws = {name: draws[name].to_numpy().ravel() for name in ("delta", "sigma")}
        idata = as_idata(**draws, idle=rng.logistic(size=(4000, 70)))
        result = bft.region_test(idata, "delta > 1", random_seed=1)
    curve = bft.sensitivity(result, [0.5, 1, 1.5], random_seed=1)
    laws = [stats.cauchy(0, scale) for scale in curve.values]
    above, below = (
        np.array([grid.log_bf(p.logpdf, w) for p in laws]) for w in (grid.delta > 1, grid.delta < 1)
    )
    assert_within_errors(curve, above - below - special.logit([p.sf(1) for p in laws]), 0.05)
    assert set(curve.methods) == {"reweighted"}


def test_a_region_whose_weights_fail():
    model, idata, _ = normal_means(0.9, 0.2)
    result = bft.region_test(idata, "abs(mu) > 0.1", model=model, random_seed=1)
    curve = bft.sensitivity(result, [0.05, 0.3, 5], random_seed=1)
    shrink = curve.values**2 / (curve.values**2 + 0.04)
    posterior, prior = stats.norm(0.9 * shrink, 0.2 * shrink**0.5), stats.norm(0, curve.values)
    inside = [special.logit(law.cdf(0.1) - law.cdf(-0.1)) for law in (posterior, prior)]
    assert_within_errors(curve, inside[1] - inside[0])
    assert curve.methods[0] == "refitted"


def test_a_selection(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(40, 2)), columns=["forced", "x"])
    y = X["forced"] + 0.4 * X["x"] + rng.normal(size=40)
    curve = bft.sensitivity(bft.select(X[["x"]], y, slab=bft.GPrior(40)), [4, 40, 400])
    g, r2 = curve.values, np.corrcoef(X["x"], y)[0, 1] ** 2
    exact = 19 * np.log1p(g) - 19.5 * np.log1p(g * (1 - r2))
    np.testing.assert_allclose(curve.log_bf[:, 0], exact, atol=1e-6)
    curve = bft.sensitivity(bft.select(X, y, slab=bft.HyperG(), include=["forced"]))
    assert list(curve.conclusions().index) == ["x"]
    assert len(curve.summary()) == 31
    curve.to_netcdf(tmp_path / "curve.nc")
    assert bft.from_netcdf(tmp_path / "curve.nc").report() == curve.report()


def test_reports_state_the_curve_and_survive_a_file(tmp_path):
    result = bft.ttest(SLEEP)
    curve = bft.sensitivity(result)
    for each in (curve, result.with_sensitivity(curve)):
        assert all(text in each.report() for text in ("Cauchy", "Sample size: 10", "values from"))
        each.to_netcdf(tmp_path / "saved.nc")
        assert bft.from_netcdf(tmp_path / "saved.nc").report() == each.report()


def test_refusals():
    with pm.Model():
        tau = pm.HalfNormal("tau")
        pm.Normal("y", pm.Normal("b", 0, tau), pm.Gamma("sigma", 2, 2), observed=SLEEP)
        result = bft.point_null(None, {"b": 0}, random_seed=1)
    for arguments, keywords, message in [
        ((result,), {}, "over='tau'"),
        ((result,), {"over": "c"}, "choices are"),
        ((result,), {"over": "sigma"}, "'alpha', 'beta'"),
        ((result, [-1, 1]), {"over": "tau"}, "positive"),
        ((pickle.loads(pickle.dumps(result)),), {}, "saved or pickled"),
        ((bft.ttest(SLEEP),), {"over": "delta"}, "PyMC models"),
        ((bft.ttest_from_stats([1, 2], 10),), {}, "array of tests"),
        ((lambda value: value, [1]), {}, "must give"),
        ((3.0,), {}, "takes a Bayes factor"),
    ]:
        with pytest.raises(bft.BFTestError, match=message):
            bft.sensitivity(*arguments, **keywords)


@pytest.mark.slow
def test_errors_match_the_spread_between_runs():
    grid, scales = EffectSizeGrid(SLEEP), [0.15, 0.4, 3]
    exact = [grid.log_bf(stats.norm(0, scale).logpdf) for scale in scales]
    model = effect_size_model(SLEEP, lambda: pm.Normal("delta", 0, 1))
    result = bft.point_null(None, {"delta": 0}, model=model, random_seed=1)
    curves = [bft.sensitivity(result, scales, random_seed=seed) for seed in range(40)]
    scores = [(c.log_bf - exact) / c.error for c in curves]
    scores = np.array(scores)[[np.equal(c.methods, "reweighted") for c in curves]]
    assert abs(scores.mean()) < 3 / np.sqrt(40)
    assert abs(scores.std() - 1) < 3 / np.sqrt(80)


@pytest.mark.internals
@pytest.mark.parametrize(("price", "reach"), [(0.5, 0), (1, 0), (20, 0), (20, 1e9), (1, 1e9)])
def test_samples_cost_little_more_than_the_refits_that_they_spare(price, reach):
    spent, values = [], np.logspace(-1, 1, 31)

    def fit(value):
        def samples():
            spent.append(price)
            return (WeightedSample(np.zeros((1000, 1)), np.zeros(1000)),) if reach else ()

        return Fit(value, Point(0.0, 0.0, "refitted"), samples, price)

    class Flat(Track):
        first, is_scale = fit(1.0), True

        def refit(self, value, previous):
            spent.append(1)
            return fit(value)

        def log_density(self, points, value):
            return np.zeros(len(points))

    assert len(Flat().follow(values, 0.02, lambda _: None)) == 31
    assert sum(spent) <= (1 if reach and price == 1 else 35)


def test_refits_keep_the_sample_kwargs(monkeypatch):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 0.2, observed=0.5)
    result, seen = bft.point_null(model, {"mu": 0}, sample_kwargs={"chains": 3}), []

    def mcmc(density, rng, progressbar, sample_kwargs):
        seen.append(sample_kwargs)
        return Mcmc(density, rng, progressbar, sample_kwargs)

    monkeypatch.setattr(evidence_job, "Mcmc", mcmc)
    bft.sensitivity(result, [0.1, 10])
    assert seen == [{"chains": 3}] * 2
