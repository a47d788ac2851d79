import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, special, stats

import pymc_bftest as bft
from references.exact_draws import SLEEP, EffectSizeGrid, effect_size_model, normal_means

pytestmark = pytest.mark.internals

PRIORS = {
    "normal": (lambda: pm.Normal("delta", 0, 1), stats.norm.logpdf),
    "cauchy": (lambda: pm.Cauchy("delta", 0, 0.5**0.5), stats.cauchy(0, 0.5**0.5).logpdf),
    "moment": (
        lambda: bft.Moment("delta", 0, 0.5),
        lambda x: np.log(4 * x**2) + stats.norm.logpdf(x, 0, 0.5),
    ),
}
Y = np.array([0.2, 0.9, 1.7])


def agrees(result, exact):
    return abs(result.log_bf - exact) <= 4 * result.error + 1e-6 and result.error < 0.005


def gaussian_log_bf(covariance, null_covariance, null_mean=0.0, se=0.5, y=Y):
    noise = se**2 * np.eye(len(y))
    above = stats.multivariate_normal(cov=covariance + noise).logpdf(y)
    return above - stats.multivariate_normal(cov=null_covariance + noise).logpdf(y - null_mean)


def conditioned(covariance, contrasts):
    cross = covariance @ np.transpose(contrasts)
    return covariance - cross @ np.linalg.solve(contrasts @ cross, cross.T)


def test_known_cases():
    model, idata, _ = normal_means(0.8, 0.2)
    assert bft.point_null(idata, {"mu": 0}, model=model).bf == pytest.approx(429.77, abs=0.005)
    prior, log_prior = PRIORS["cauchy"]
    with effect_size_model(SLEEP, prior):
        result = bft.point_null(EffectSizeGrid(SLEEP).draws(log_prior), {"delta": 0}, random_seed=1)
    assert abs(result.log_bf - np.log(11.891)) < 4 * result.error + 5e-5


@pytest.mark.parametrize("family", PRIORS)
@pytest.mark.parametrize("distance", [0, 3, 10])
def test_near_and_far_under_each_prior(family, distance):
    noise = np.random.default_rng(0).normal(size=200)
    data = (noise - noise.mean()) / noise.std() + distance / np.sqrt(200 - distance**2 / 2)
    (prior, log_prior), grid = PRIORS[family], EffectSizeGrid(data)
    model = effect_size_model(data, prior)
    result = bft.point_null(grid.draws(log_prior), {"delta": 0}, model=model, random_seed=1)
    assert agrees(result, grid.log_bf(log_prior))


@pytest.mark.parametrize(
    "null",
    [
        "mu[a] = mu[b] = mu[c]",
        ["mu[0] == mu[1]", "mu[1] == mu[2]", "mu[0] == mu[2]"],
        {"mu[a] - mu[b]": 0, "2 * (mu['c'] - mu[b])": 0},
        lambda p: p["mu"].diff("group"),
        lambda p: [p["mu"][0] - p["mu"][1], p["mu"][0] - p["mu"][2]],
        lambda p: p["mu"][..., 1:].values - p["mu"][..., :1].values,
    ],
)
def test_equal_means_however_they_are_written(null):
    model, idata, _ = normal_means(Y, 0.5)
    result = bft.point_null(idata, null, model=model)
    assert agrees(result, gaussian_log_bf(np.eye(3), np.ones((3, 3)) / 3))
    assert "conditions the prior of 'mu'" in result.report()


def test_elements_and_whole_arrays():
    model, idata, _ = normal_means(Y, 0.5)
    one = bft.point_null(idata, {"mu[b]": 0.3}, model=model)
    assert agrees(one, gaussian_log_bf(np.eye(3), np.diag([1, 0, 1]), [0, 0.3, 0]))
    by_label = pd.Series({"c": 2.0, "a": 0.0, "b": 1.0})
    whole = bft.point_null(idata, {"mu": by_label}, model=model)
    assert agrees(whole, gaussian_log_bf(np.eye(3), np.zeros((3, 3)), [0, 1, 2]))
    assert [rv.name for rv in model.free_RVs] == ["mu"]


def test_multivariate_normal_priors_are_conditioned():
    covariance = np.array([[1, 0.6, 0], [0.6, 2, 0.3], [0, 0.3, 1]])
    with pm.Model():
        pm.Normal("y", pm.MvNormal("mu", np.zeros(3), covariance), 0.5, observed=Y)
        result = bft.point_null(None, {"mu[0]": 0})
    assert agrees(result, gaussian_log_bf(covariance, conditioned(covariance, [[1, 0, 0]])))
    centring = np.eye(3) - 1 / 3
    with pm.Model():
        pm.Normal("y", pm.Normal("m") + pm.ZeroSumNormal("a", shape=3), 0.5, observed=Y)
        pair = bft.point_null(None, "a[0] = a[1]")
        every = [bft.point_null(None, null) for null in ("a[0] = a[1] = a[2]", {"a": 0})]
    assert agrees(pair, gaussian_log_bf(1 + centring, 1 + conditioned(centring, [[1, -1, 0]])))
    assert all(agrees(each, gaussian_log_bf(1 + centring, np.ones((3, 3)))) for each in every)


def test_equal_proportions():
    with pm.Model():
        p = pm.Beta("p", 2, 3, shape=2)
        pm.Deterministic("difference", p[0] - p[1])
        pm.Binomial("k", [30, 40], p, observed=[5, 19])
        result = bft.point_null(None, {"difference": 0}, random_seed=1)
    apart = special.betaln(7, 28) + special.betaln(21, 24) - 2 * special.betaln(2, 3)
    assert agrees(result, apart - special.betaln(3 + 24, 5 + 46) + special.betaln(3, 5))


def test_one_element_under_a_heavy_tailed_or_nonlocal_prior():
    for family in (pm.Cauchy, bft.Moment):
        with pm.Model():
            pm.Normal("y", family("b", 0, np.array([1, 0.5, 2]), shape=3), 0.5, observed=Y)
            result = bft.point_null(None, {"b[1]": 0}, random_seed=1)
        assert agrees(result, bft.ztest(Y[1], 0.5, family.dist(0, 0.5)).log_bf)


def hierarchy(centred):
    with pm.Model() as model:
        m, tau = pm.Normal("m"), pm.HalfNormal("tau", initval=1)
        if centred:
            theta = pm.Normal("theta", m, tau, shape=3)
        else:
            theta = m + pm.Deterministic("effect", tau * pm.Normal("z", shape=3))
        pm.Normal("y", theta, 0.5, observed=Y)
    return model


def over_tau(covariance):
    def density(tau):
        law = stats.multivariate_normal(cov=covariance(tau**2) + 0.25 * np.eye(3))
        return law.pdf(Y) * stats.halfnorm.pdf(tau)

    return np.log(integrate.quad(density, 0, 12)[0])


@pytest.mark.parametrize(
    ("centred", "null", "covariance", "words"),
    [
        (True, {"tau": 0}, lambda v: np.ones((3, 3)), "scale of zero, 'theta'"),
        (False, {"tau": 0}, lambda v: np.ones((3, 3)), "fixes the stated values of 'tau'"),
        (True, {"m": 0}, lambda v: v * np.eye(3), "prior of 'theta' takes the null's values"),
        (False, {"effect[0]": 0}, lambda v: 1 + v * np.diag([0, 1, 1]), "values of 'z'"),
        (
            True,
            "theta[0] = theta[1]",
            lambda v: 1 + v * conditioned(np.eye(3), [[1, -1, 0]]),
            "'m', 'tau' is not conditioned",
        ),
    ],
)
def test_hierarchies_state_their_null_model(centred, null, covariance, words):
    result = bft.point_null(None, null, model=hierarchy(centred), random_seed=1)
    assert agrees(result, over_tau(lambda v: 1 + v * np.eye(3)) - over_tau(covariance))
    assert words in str(result)


def test_no_correlation_under_an_lkj_prior():
    pairs = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], 30)
    with pm.Model():
        chol, _, _ = pm.LKJCholeskyCov("L", n=2, eta=1, sd_dist=pm.HalfNormal.dist(2))
        pm.MvNormal("y", 0, chol=chol, observed=pairs)
        result = bft.point_null(None, {"L_corr[0, 1]": 0}, random_seed=1)
    sd, scatter = np.linspace(0.3, 3, 150), pairs.T @ pairs
    a, b, rho = np.meshgrid(sd, sd, np.linspace(-0.99, 0.99, 199), indexing="ij")
    misfit = scatter[0, 0] / a**2 + scatter[1, 1] / b**2 - 2 * rho * scatter[0, 1] / (a * b)
    joint = -15 * np.log(a**2 * b**2 * (1 - rho**2)) - misfit / (1 - rho**2) / 2 - (a**2 + b**2) / 8
    by_rho = special.logsumexp(joint, axis=(0, 1))
    assert agrees(result, special.logsumexp(by_rho) + np.log(0.01 / 2) - by_rho[99])


def test_a_bambi_model():
    bambi = pytest.importorskip("bambi")
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=40), "g": list("abcde") * 8})
    data["y"] = 0.3 * data["x"] + rng.normal(size=40)
    priors = {name: bambi.Prior("Normal", mu=0, sigma=1) for name in ("Intercept", "x")}
    full, no_slope, no_groups = (
        bambi.Model(
            formula, data, priors={k: v for k, v in priors.items() if k in formula or k != "x"}
        )
        for formula in ("y ~ x + (1|g)", "y ~ 1 + (1|g)", "y ~ x")
    )
    for null, reduced in [({"x": 0}, no_slope), ("1|g_sigma = 0", no_groups)]:
        result = bft.point_null(None, null, model=full, random_seed=1)
        assert agrees(result, bft.bayes_factor(full, reduced, random_seed=1).log_bf)


def test_a_nonlinear_name_for_a_linear_null():
    with pm.Model():
        b = pm.Normal("b")
        pm.Deterministic("odds_ratio", pm.math.exp(b))
        pm.Normal("y", b, 0.2, observed=0.8)
        assert bft.point_null(None, {"odds_ratio": 1}).bf == pytest.approx(429.77, abs=0.005)


def test_jeffreys_prior_gives_the_default_t_test():
    with pm.Model():
        sigma = pm.math.exp(pm.Flat("log_sigma"))
        pm.Normal("d", pm.Cauchy("delta", 0, 0.5**0.5) * sigma, sigma, observed=SLEEP)
        result = bft.point_null(None, {"delta": 0}, shared_improper=["log_sigma"], random_seed=1)
        with pytest.raises(bft.ImproperPriorError, match="'log_sigma' is tested"):
            bft.point_null(None, {"log_sigma": 0}, shared_improper=["log_sigma"])
    assert agrees(result, 2.8483268091461)


@pytest.mark.parametrize(
    ("null", "message"),
    [
        ({"mus": 0}, "nearest names are 'mu'"),
        ({"mu[7]": 0}, "no element '7'"),
        ({"mu": [0, 1]}, "shape"),
        ({"mu[0]": np.nan}, "missing"),
        ("mu[0] > 0", "region_test"),
        (lambda p: p["mu"] > 0, "true or false"),
        ({}, "must be a dict"),
        ({"sigma": -1}, "outside the values"),
        ({"sigma": 0}, "'y' has zero density"),
        ({"mu[0] * mu[1]": 0}, "linear equations"),
        ({"mu[0]**2": 1}, "linear equations"),
        (["mu[0] = 0", "mu[0] = 1"], "contradict"),
        ({"mu[0] - mu[0]": 0}, "tests nothing"),
        ({"k": 0}, "discrete"),
        ({"w": [0.5, 0.5, 0.5]}, "outside the values"),
        ("w[0] = w[1]", "Dirichlet"),
    ],
)
def test_refusals(null, message):
    with pm.Model():
        pm.Bernoulli("k", 0.5)
        pm.Dirichlet("w", np.ones(3))
        pm.Normal("y", pm.Normal("mu", shape=3), pm.HalfNormal("sigma"), observed=Y)
        with pytest.raises(bft.BFTestError, match=message):
            bft.point_null(None, null)


def test_the_report_reads_the_slab_from_the_model_and_survives_a_file(tmp_path):
    model, idata, _ = normal_means(0.8, 0.2, scale=0.35)
    result = bft.point_null(idata, {"mu": 0}, model=model, prior_odds=0.25)
    wanted = ["mu = 0", "mu != 0", "mu ~ Normal(0, 0.35)", "Prior odds: 0.25", "Sample size: 1"]
    assert [text for text in wanted if text not in result.report()] == []
    result.to_netcdf(tmp_path / "null.nc")
    assert bft.from_netcdf(tmp_path / "null.nc").report() == result.report()


@pytest.mark.slow
def test_a_logistic_regression_from_default_draws():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 6)) + 0.5 * rng.normal(size=(600, 1))
    y = rng.random(600) < special.expit(X @ [1.5, 0, 0.3, -0.5, 0, 0.1])
    with pm.Model():
        pm.Bernoulli("y", logit_p=X @ pm.Cauchy("b", 0, 1, shape=6), observed=y)
        idata = pm.sample(chains=4, cores=1, random_seed=1, progressbar=False)
        results = [bft.point_null(idata, {f"b[{j}]": 0}, random_seed=1) for j in (0, 1)]

    def by_importance_sampling(X):
        fit = pytest.importorskip("statsmodels.api").Logit(y, X).fit(disp=False)
        proposal = stats.multivariate_t(fit.params, fit.cov_params(), df=10, seed=1)
        b = proposal.rvs(40_000)
        logs = special.log_expit(b @ X.T * (2 * y - 1)).sum(axis=1) - proposal.logpdf(b)
        logs += stats.cauchy.logpdf(b).sum(axis=1)
        return special.logsumexp(logs), stats.variation(special.softmax(logs)) / 200

    full, full_error = by_importance_sampling(X)
    for j, result in enumerate(results):
        null, null_error = by_importance_sampling(np.delete(X, j, axis=1))
        error = np.linalg.norm([full_error, null_error, result.error])
        assert abs(result.log_bf - (full - null)) < 4 * error < 0.02
