"""Models made by other tools, against closed forms or the same model written by hand."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytest
from scipy import special, stats

import pymc_bftest as bft
from pymc_bftest.model.intake import as_pymc_model
from tests.audit.exported import PATH
from tests.audit.helpers import Y, assert_right, evidence, trace

pytestmark = [pytest.mark.internals, pytest.mark.filterwarnings("ignore::UserWarning")]

QUIET = {"chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}


def gaussian_evidence(prior_covariance, y):
    return stats.multivariate_normal(cov=prior_covariance + np.eye(y.size)).logpdf(y)


def assert_agree(a, b):
    error = np.hypot(a.error, b.error)
    assert error < 0.03
    assert abs(a.log_evidence - b.log_evidence) <= 4 * error + 1e-7


def test_do_and_observe():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), shape=5)
    observed = pm.observe(model, {"y": Y})
    assert_right(evidence(observed), gaussian_evidence(np.ones((5, 5)), Y))
    at_half = stats.norm.logpdf(Y, 0.5).sum()
    assert_right(evidence(pm.do(observed, {"mu": 0.5})), at_half)
    assert_right(evidence(pm.observe(observed, {"mu": 0.5})), at_half + stats.norm.logpdf(0.5))


def test_bounds_checks_are_turned_back_on():
    with pm.Model(check_bounds=False) as model:
        pm.Bernoulli("y", pm.Uniform("p", 0, 2), observed=1)
    assert_right(evidence(model), np.log(0.5))
    assert as_pymc_model(model).check_bounds and not model.check_bounds


TABLE = np.array([[0.3, -1.0], [1.2, 0.4], [-0.5, 0.8]])
COORDS = {"a": list("pqr"), "b": [0, 1]}


def dims_model():
    with pm.Model(coords=COORDS) as model:
        x = pmd.Data("x", np.array([1.0, 2.0, -1.0]), dims="a")
        slope = pmd.Normal("slope", dims="b")
        cell = pmd.Normal("cell", x * slope, dims=("b", "a"))
        pmd.Deterministic("twice", 2 * cell)
        pmd.Normal("y", cell, observed=pmd.as_xtensor(TABLE, dims=("a", "b")))
    covariance = np.kron(np.outer([1, 2, -1], [1, 2, -1]), np.eye(2)) + np.eye(6)
    return model, gaussian_evidence(covariance, TABLE.ravel())


def test_dims_model_with_turned_axes():
    model, truth = dims_model()
    result = evidence(model)
    assert_right(result, truth)
    assert result.priors["cell"] == "Normal(x * slope, 1)"


def test_dims_transforms_keep_their_mass():
    with pm.Model(coords=COORDS) as model:
        scale = pmd.LogNormal("scale", 0, 0.3)
        pmd.ZeroSumNormal("z", sigma=scale, core_dims="a")
        pmd.Dirichlet("w", pmd.as_xtensor(np.full(3, 3.0), dims="a"), core_dims="a")
        pmd.Beta("p", 2, 3, dims="b")
        pmd.Uniform("u", -1, 2)
        pm.Gamma("plain", 3, 2)
    assert_right(evidence(model), 0)


def test_dims_flat_prior_is_refused():
    with pm.Model(coords=COORDS) as model:
        pmd.Flat("x", dims="a")
    with pytest.raises(bft.ImproperPriorError, match="'x'"):
        evidence(model)


@pytest.mark.skipif(not hasattr(pmd, "Censored"), reason="not in this version of PyMC")
def test_dims_censored_likelihood():
    with pm.Model(coords=COORDS) as model:
        latent = pmd.Normal.dist(pmd.Normal("mu"), 1)
        pmd.Censored("y", latent, lower=0, observed=pmd.as_xtensor(np.zeros(2), dims="b"))
    result = evidence(model)
    assert_right(result, np.log(1 / 3))
    assert result.observations.n_discrete == 2


@pytest.mark.slow
def test_draws_of_a_dims_model():
    model, truth = dims_model()
    assert_right(evidence(model, pm.sample(model=model, **QUIET), method="bridge"), truth)


def test_a_trace_in_the_layout_of_pymc_5():
    """It holds observed data twice, and dims without labels of their own."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=pm.Data("outcome", Y))
    mu = np.random.default_rng(1).normal(Y.sum() / 6, 6**-0.5, (4, 500))
    lp = stats.norm.logpdf(mu) + stats.norm.logpdf(Y, mu[..., None]).sum(axis=-1)
    idata = trace(
        {"mu": mu},
        sample_stats={"lp": lp, "diverging": np.zeros(mu.shape, np.int8)},
        observed_data=pd.DataFrame({"y": Y}).to_xarray(),
        constant_data=pd.DataFrame({"outcome": Y}).to_xarray(),
    )
    assert_right(evidence(model, idata, method="bridge"), gaussian_evidence(np.ones((5, 5)), Y))


def test_marginalised_indicators():
    extras = pytest.importorskip("pymc_extras")
    with pm.Model() as model:
        z = pm.Bernoulli("z", pm.Beta("p", 1, 1))
        pm.Normal("y", 2 * z, observed=[-1.0, 2.0])
    result = evidence(extras.marginalize(model, ["z"]))
    truth = special.logsumexp(stats.norm.logpdf([-1, 2], [[0], [2]]).sum(axis=1), b=0.5)
    assert_right(result, truth)
    assert "z ~ Bernoulli(p) marginalised" in result.likelihood["y"]


def test_marginalising_hides_neither_a_car_nor_a_custom_density():
    extras = pytest.importorskip("pymc_extras")
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5)
        pm.CAR("x", z * np.ones(3), PATH, 0.5, 1.0)
    assert_right(evidence(extras.marginalize(model, ["z"])), 0)
    with pm.Model() as model:
        pm.CustomDist("x", pm.Bernoulli("z", 0.5), logp=lambda value, z: -((value - z) ** 2))
    with pytest.raises(bft.UnsupportedModelError, match="'x' has a hand-written logp"):
        evidence(extras.marginalize(model, ["z"]))


def test_listed_distributions_of_pymc_extras_have_mass_one():
    extras = pytest.importorskip("pymc_extras.distributions")
    with pm.Model() as model:
        extras.GenExtreme("x", mu=1, sigma=2, xi=0.1)
    assert_right(evidence(model), 0)
    with pm.Model() as model:
        moves, start = np.array([[0.2, 0.8], [0.6, 0.4]]), pm.Categorical.dist([0.3, 0.7])
        extras.DiscreteMarkovChain("x", P=moves, init_dist=start, steps=2)
    assert_right(evidence(model), 0)


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(1)
    g, x = np.repeat(np.arange(6), 8), rng.normal(3, 1, 48)
    y = 1 + 0.4 * x + rng.normal(0, 0.7, 6)[g] + rng.normal(size=48)
    rating = pd.qcut(y, 5, labels=list("abcde"))
    return pd.DataFrame({"y": y, "x": x, "g": pd.Categorical(g), "rating": rating})


def multilevel_by_hand(rows, *, slope):
    """Bambi's documented default priors: 2.5 standard deviations of y, on each term's scale."""
    y, x, spread = rows.y.to_numpy(), rows.x.to_numpy(), 2.5 * rows.y.std(ddof=0)
    slope_sd = spread / x.std()
    intercept_sd = np.hypot(spread, slope_sd * x.mean()) if slope else spread
    with pm.Model() as model:
        mu = pm.Normal("a", y.mean(), intercept_sd)
        if slope:
            mu = mu + pm.Normal("b", 0, slope_sd) * (x - x.mean())
        groups = pm.HalfNormal("tau", intercept_sd) * pm.Normal("z", shape=6)
        noise = pm.HalfStudentT("s", 4, y.std())
        pm.Normal("y", mu + groups[rows.g.cat.codes.to_numpy()], noise, observed=y)
    return model


def test_bambi_bayes_factor_without_a_fit(rows):
    bambi = pytest.importorskip("bambi")
    full, null = bambi.Model("y ~ x + (1|g)", rows), bambi.Model("y ~ 1 + (1|g)", rows)
    ours = bft.bayes_factor(full, null, random_seed=1)
    by_hand = bft.bayes_factor(*(multilevel_by_hand(rows, slope=s) for s in (1, 0)), random_seed=2)
    assert abs(ours.log_bf - by_hand.log_bf) <= 4 * np.hypot(ours.error, by_hand.error) + 1e-6
    assert "Bambi scales its default priors" in str(ours)
    assert evidence(full).priors["Intercept"] != evidence(null).priors["Intercept"]
    assert not full.built


@pytest.mark.slow
def test_bambi_fit(rows):
    bambi = pytest.importorskip("bambi")
    model = bambi.Model("y ~ x + (1|g)", rows)
    idata = model.fit(target_accept=0.95, **QUIET)
    before = idata.copy(deep=True)
    result = evidence(model, idata, method="bridge", effort=1)
    assert_agree(result, evidence(multilevel_by_hand(rows, slope=True)))
    assert idata.identical(before)
    with pytest.raises(bft.DrawsError, match="Pass the Bambi model itself"):
        evidence(model.backend.model, idata)


def cumulative_by_hand(rows):
    """The thresholds' mass in order comes from plain simulation, and is put in by hand."""
    means, x = np.linspace(-2, 2, 4).round(2), rows.x.to_numpy()
    draws = np.random.default_rng(1).normal(means, size=(2_000_000, 4))
    log_mass = np.log((np.diff(draws) > 0).all(axis=1).mean())
    with pm.Model() as model:
        first, gaps = pm.Flat("first"), pm.HalfFlat("gaps", shape=3)
        cuts = pm.math.concatenate([[first], first + gaps.cumsum()])
        pm.Potential("prior", pm.logp(pm.Normal.dist(means), cuts).sum() - log_mass)
        eta = pm.Normal("b", 0, 1) * x
        pm.OrderedLogistic("y", eta, cuts, observed=rows.rating.cat.codes, compute_p=False)
    declared = {"shared_improper": ["first", "gaps"], "potentials": {"prior": "prior"}}
    return evidence(model, effort=1, **declared)


@pytest.mark.parametrize("fitted", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_bambi_cumulative_family(rows, fitted):
    bambi = pytest.importorskip("bambi")
    priors = {"x": bambi.Prior("Normal", mu=0, sigma=1)}
    model = bambi.Model("rating ~ x", rows, family="cumulative", priors=priors)
    result = evidence(model, model.fit(**QUIET) if fitted else None, effort=1)
    by_hand = cumulative_by_hand(rows)
    simulation_error = 0.0007
    error = np.linalg.norm([result.error, by_hand.error, simulation_error])
    assert abs(result.log_evidence - by_hand.log_evidence) < 4 * error < 0.02


def test_bambi_flat_priors_are_refused(rows):
    bambi = pytest.importorskip("bambi")
    with pytest.raises(bft.ImproperPriorError, match="'Intercept' has a Flat prior"):
        evidence(bambi.Model("y ~ x", rows, auto_scale=False))


def test_an_observed_expression():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Deterministic("floored", pm.math.clip(pm.Normal.dist(mu, shape=2), 0, np.inf))
        pm.Deterministic("grown", pm.math.exp(pm.Normal.dist(1, 2)))
    result = evidence(pm.observe(model, {"floored": np.zeros(2), "grown": 3.0}))
    assert_right(result, np.log(1 / 3) + stats.lognorm.logpdf(3, 2, scale=np.e))
    assert result.observations.n_discrete == 2


@pytest.mark.skipif(not hasattr(pmd, "CustomDist"), reason="not in this version of PyMC")
def test_dims_custom_distributions():
    def grown(mu, extra_dims):
        return pmd.math.exp(pmd.Normal.dist(mu, 1, dim_lengths=extra_dims))

    with pm.Model(coords=COORDS) as model:
        pmd.CustomDist("y", pmd.Normal("mu"), dist=grown, observed=pmd.as_xtensor(2.0))
    assert_right(evidence(model), stats.lognorm.logpdf(2, np.sqrt(2)))
    with model:
        pmd.CustomDist("x", model["mu"], logp=lambda value, mu: -((value - mu) ** 2))
    with pytest.raises(bft.UnsupportedModelError, match=r"'x' is a pymc\.dims variable"):
        evidence(model)


@pytest.mark.parametrize("declared", [[], ["mu"]])
def test_bart_is_refused_by_name(declared):
    bart = pytest.importorskip("pymc_bart")
    x = np.linspace(0, 1, 20)
    with pm.Model() as model:
        pm.Normal("y", bart.BART("mu", x[:, None], x, m=3), pm.HalfNormal("s"), observed=x)
    for call in (
        lambda: bft.evidence(model, normalized=declared),
        lambda: bft.region_test(model, "s > 1", normalized=declared),
        lambda: bft.point_null(model, {"s": 1}, normalized=declared),
    ):
        with pytest.raises(bft.UnsupportedModelError, match="'mu' is a BART variable"):
            call()
