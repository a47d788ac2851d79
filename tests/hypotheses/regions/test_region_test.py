import math

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, special, stats

import pymc_bftest as bft
from references.exact_draws import EffectSizeGrid, as_idata, effect_size_model, normal_means

pytestmark = pytest.mark.internals


def agrees(result, exact, error=0.02):
    return not result.bound and abs(result.log_bf - exact) <= 4 * result.error < 4 * error


def log_odds_above(law, cut):
    return law.logsf(cut) - law.logcdf(cut)


@pytest.mark.parametrize("distance", [0, 2, 5, 12, 60])
def test_one_sided_however_few_draws_cross(distance):
    model, idata, posterior = normal_means(0.3 + 0.01 * distance, 0.01)
    result = bft.region_test(idata, lambda p: p["mu"] > 0.3, model=model, random_seed=1)
    assert agrees(result, log_odds_above(posterior, 0.3) - log_odds_above(stats.norm, 0.3))
    assert result.alternative.statement == "f(parameters)"


def test_both_pieces_beyond_an_interval_are_counted():
    model, idata, posterior = normal_means(0.0005, 0.01)
    result = bft.region_test(idata, "abs(mu) > 0.1", model=model, random_seed=1)
    outside = np.logaddexp(posterior.logsf(0.1), posterior.logcdf(-0.1))
    assert agrees(result, outside - special.logit(2 * stats.norm.sf(0.1)))


def test_a_tail_in_which_the_nuisance_parameter_moves():
    noise = np.random.default_rng(0).normal(size=30)
    grid, prior = EffectSizeGrid(noise + 2.5), stats.cauchy(0, 0.7)
    model = effect_size_model(grid.data, lambda: pm.Cauchy("delta", 0, 0.7))
    result = bft.region_test(
        grid.draws(prior.logpdf), "delta > 0.1", "-0.1 < delta < 0.1", model=model, random_seed=1
    )
    above, within = (
        grid.log_bf(prior.logpdf, w) for w in (grid.delta > 0.1, abs(grid.delta) < 0.1)
    )
    assert agrees(result, above - within - np.log(prior.sf(0.1) / (1 - 2 * prior.sf(0.1))))


def log_probability_of_order(means, sd):
    x = np.linspace(-8, 8, 16001)
    below = np.ones_like(x)
    for mean in means:
        below = integrate.cumulative_trapezoid(below * stats.norm.pdf(x, mean, sd), x, initial=0)
    return np.log(below[-1])


@pytest.mark.parametrize(
    "order",
    [
        "mu[a] < mu[b] < mu[c]",
        "mu[a] < mu[b] & mu[b] < mu[c]",
        lambda p: p["mu"].diff("group") > 0,
        lambda p: (p["mu"][0] < p["mu"][1]) & (p["mu"][1] < p["mu"][2]),
        lambda p: (p["mu"][:, 0] < p["mu"][:, 1]) & (p["mu"][:, 1] < p["mu"][:, 2]),
        lambda p: np.all(np.diff(p["mu"], axis=-1) > 0, axis=-1),
    ],
)
def test_an_order_however_it_is_written(order):
    model, idata, posterior = normal_means([0.2, 0.5, 1.1], 0.4)
    result = bft.region_test(idata, order, "unrestricted", model=model, random_seed=1)
    assert agrees(
        result, log_probability_of_order(posterior.mean(), posterior.std()[0]) + np.log(6)
    )


@pytest.mark.parametrize("observed", [np.linspace(-1.5, 1.5, 8), np.linspace(1, -1, 5)])
def test_an_order_that_the_prior_or_the_posterior_hardly_visits(observed):
    model, idata, posterior = normal_means(observed, 0.2)
    result = bft.region_test(idata, lambda p: p["mu"].diff("group") > 0, model=model, random_seed=1)
    log_p = log_probability_of_order(posterior.mean(), posterior.std()[0])
    exact = log_p - np.log1p(-np.exp(log_p)) + np.log(math.factorial(len(observed)) - 1)
    assert agrees(result, exact, 0.1)


def test_a_far_tail_in_a_mixed_model():
    y, rng = np.random.default_rng(0).normal(1, 1.5, 200), np.random.default_rng(1)
    posterior = stats.norm(y.sum() / 202, (2 / 202) ** 0.5)
    b = posterior.rvs(4000, random_state=rng)
    idata = as_idata(b=b, u=rng.normal((y - b[:, None]) / 2, 0.5**0.5))
    with pm.Model():
        pm.Normal("y", pm.Normal("b") + pm.Normal("u", shape=200), observed=y)
        result = bft.region_test(idata, "b > 0", random_seed=1)
    assert agrees(result, log_odds_above(posterior, 0))
    curve = bft.sensitivity(result, [0.1, 3], random_seed=1)
    precision = 100 + curve.values**-2
    exact = log_odds_above(stats.norm(y.sum() / 2 / precision, precision**-0.5), 0)
    assert np.all(np.abs(curve.log_bf - exact) <= 4 * curve.error)


def test_a_large_model_gets_counts_or_a_stated_bound():
    observed = np.append([0.1, 2.0], np.zeros(98))
    model, idata, posterior = normal_means(observed, 0.2)
    exact = log_odds_above(posterior, 0)
    assert agrees(bft.region_test(idata, "mu[0] > 0", model=model, random_seed=1), exact[0], 0.05)
    for text, bound, sign in [("mu[1] > 0", "lower", 1), ("mu[1] < 0", "upper", -1)]:
        result = bft.region_test(idata, text, model=model, random_seed=1)
        assert result.bound == bound
        assert np.log(500) < sign * result.log_bf < exact[1]
        assert ("at least" if sign > 0 else "at most") in str(result)


def test_prior_odds_follow_transforms_and_potentials():
    rng = np.random.default_rng(0)
    with pm.Model():
        pm.Normal("x", shape=3, transform=pm.distributions.transforms.ordered, initval=[-1, 0, 1])
        pm.Potential("tilt", pm.Normal("t") + 2)
        pm.Normal("y", pm.Flat("m"), observed=0)
        idata = as_idata(
            x=np.sort(rng.normal(size=(4000, 3))), t=rng.normal(1, 1, 4000), m=rng.normal(size=4000)
        )
        options = {"potentials": {"tilt": "prior"}, "shared_improper": ["m"], "random_seed": 1}
        for text, probability in [("x[0] > 0", 1 / 8), ("t > 0", stats.norm.cdf(1))]:
            result = bft.region_test(idata, text, **options)
            prior = result.statistics["log_prior_odds_of_regions"]
            assert prior == pytest.approx(special.logit(probability), abs=4 * result.error)
            assert agrees(result, 0)
        with pytest.raises(bft.ImproperPriorError, match="'m'"):
            bft.region_test(idata, "m > 0", **options)


def test_a_discrete_variable():
    posterior = special.expit(special.logit(0.2) + 0.5)
    with pm.Model():
        pm.Normal("y", pm.Bernoulli("k", 0.2), observed=1.0)
        idata = as_idata(k=np.random.default_rng(0).binomial(1, posterior, 4000))
        assert agrees(bft.region_test(idata, "k == 1", random_seed=1), 0.5, 0.05)


@pytest.mark.parametrize(
    ("region", "message"),
    [
        ("mu = 0", "point_null"),
        ("mu == 0", "point_null"),
        ("nu > 0", "nearest names"),
        ("mu + 1", "true or false"),
        ("mu >", "cannot be read"),
        (lambda p: p["mu"] > p["mu"].mean(), "mixes draws"),
        (lambda p: 0 < p["mu"] < 1, "join conditions"),
        (0.5, "string or a function"),
    ],
)
def test_refusals(region, message):
    model, idata, _ = normal_means(0.3, 0.2)
    with pytest.raises(bft.BFTestError, match=message):
        bft.region_test(idata, region, model=model, random_seed=1)


def test_the_report_states_the_regions_and_the_model(tmp_path):
    model, idata, _ = normal_means(0.3, 0.2, scale=0.35)
    result = bft.region_test(idata, "mu > 0", model=model, random_seed=1)
    assert all(text in result.report() for text in ("not (mu > 0)", "Normal(0, 0.35)", "R-hat"))
    result.to_netcdf(tmp_path / "region.nc")
    assert bft.from_netcdf(tmp_path / "region.nc").report() == result.report()


@pytest.mark.slow
def test_errors_match_the_spread_between_runs():
    scores = []
    for seed in range(40):
        model, idata, posterior = normal_means([0.1 * (seed % 8), 0.2], 0.1, seed=seed)
        result = bft.region_test(idata, "mu[a] > 0.1", model=model, random_seed=seed)
        exact = log_odds_above(posterior, 0.1)[0] - log_odds_above(stats.norm, 0.1)
        scores.append((result.log_bf - exact) / result.error)
    assert abs(np.mean(scores)) < 3 / np.sqrt(40)
    assert abs(np.std(scores) - 1) < 3 / np.sqrt(80)


def test_a_model_and_its_draws_may_come_first():
    model, idata, posterior = normal_means(0.8, 0.5)
    result = bft.region_test((model, idata), "mu > 0", random_seed=1)
    assert agrees(result, log_odds_above(posterior, 0))
    exact = stats.norm.logpdf(0) - posterior.logpdf(0)
    assert bft.point_null(model, {"mu": 0}).log_bf == pytest.approx(exact)


@pytest.mark.slow
def test_a_model_alone_is_sampled():
    model, _, posterior = normal_means(0.8, 0.5)
    options = {"sample_kwargs": {"cores": 1}, "random_seed": 1, "progressbar": False}
    assert agrees(bft.region_test(model, "mu > 0", **options), log_odds_above(posterior, 0))


@pytest.mark.slow
def test_a_rare_order_among_many_parameters():
    y, grid = np.linspace(-1, 1, 30), np.linspace(-7, 7, 20_001)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", shape=30), 1, observed=y)
    below = np.ones_like(grid)
    for mean in y[:8] / 2:
        density = below * stats.norm.pdf(grid, mean, 0.5**0.5)
        below = integrate.cumulative_trapezoid(density, grid, initial=0)
    truth = special.logit(below[-1]) - special.logit(1 / special.factorial(8))
    idata = as_idata(mu=np.random.default_rng(0).normal(y / 2, 0.5**0.5, (4000, 30)))
    order = " < ".join(f"mu[{i}]" for i in range(8))
    result = bft.region_test(idata, order, model=model, random_seed=1, progressbar=False)
    assert abs(result.log_bf - truth) < 4 * result.error < 0.4
