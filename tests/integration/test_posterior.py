"""Averaged draws that come from the integral, against known posteriors."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_bftest as bft

COUNTS = np.array([0, 3, 7, 1, 12])
GRID = np.linspace(-8, 8, 1601)


@pytest.fixture(autouse=True)
def no_sampling(monkeypatch):
    monkeypatch.setattr(pm, "sample", lambda *a, **k: pytest.fail("pm.sample was called"))


def averaged(model, route="", predictive=False, **options):
    evidence = bft.evidence(model, random_seed=1)
    assert route in evidence.description
    table = bft.compare({"one": evidence, "same": evidence})
    return bft.average(table, predictive=predictive, random_seed=1, **options)


def assert_follows(draws, cdf):
    """Resampling repeats a few points, which the level allows for."""
    assert stats.kstest(np.ravel(draws), cdf).pvalue > 1e-5


def cdf_on_grid(log_density):
    shares = special.softmax(log_density)
    return lambda x: np.interp(x, GRID, np.cumsum(shares) - shares / 2)


def test_a_closed_form_with_deterministics_labels_and_predictions():
    with pm.Model(coords={"side": ["left", "right"]}) as model:
        precision = pm.Gamma("precision", 2, 1)
        mu = pm.Normal("mu", 0, tau=precision, dims="side")
        pm.Deterministic("twice", 2 * mu, dims="side")
        pm.Normal("y", mu, tau=precision, observed=[1.0, 3.0], dims="side")
    tree = averaged(model, "Closed form", predictive=True)
    posterior = tree["posterior"]
    assert_follows(posterior["precision"], stats.gamma(3, scale=1 / 3.5).cdf)
    assert_follows(posterior["mu"].sel(side="right"), stats.t(6, 1.5, (3.5 / 6) ** 0.5).cdf)
    assert (posterior["twice"] == 2 * posterior["mu"]).all()
    predicted = tree["posterior_predictive"]["y"].sel(side="left")
    assert_follows(predicted, stats.t(6, 0.5, (3.5 / 2) ** 0.5).cdf)


def test_a_gaussian_block_under_a_learned_scale():
    y = np.array([2.0, -1, 4, 0.5])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a", 0, pm.LogNormal("sd"), shape=4), observed=y)
    posterior = averaged(model, "Quadrature")["posterior"]
    sd = np.exp(GRID)[:, None]
    log_f = stats.norm.logpdf(GRID) + stats.norm.logpdf(y, 0, np.hypot(1, sd)).sum(axis=1)
    assert_follows(np.log(posterior["sd"]), cdf_on_grid(log_f))
    shrunk = sd**2 / (1 + sd**2)
    assert_follows(
        posterior["a"][..., 2],
        lambda x: special.softmax(log_f) @ stats.norm.cdf(x, 4 * shrunk, shrunk**0.5),
    )


@pytest.mark.parametrize("family", ["gamma", "inverse gamma", "beta", "Dirichlet"])
def test_conjugate_groups(family):
    with pm.Model() as model:
        if family == "gamma":
            pm.Poisson("y", 2 * pm.Gamma("x", 0.3, 1, shape=5), observed=COUNTS)
            exact = stats.gamma(0.3 + COUNTS, scale=1 / 3)
        elif family == "inverse gamma":
            pm.Exponential("y", 1 / pm.InverseGamma("x", 2, 1, shape=5), observed=COUNTS + 1.0)
            exact = stats.invgamma(3, scale=2 + COUNTS)
        elif family == "beta":
            pm.Binomial("y", 12, pm.Beta("x", 0.5, 2, shape=5), observed=COUNTS)
            exact = stats.beta(0.5 + COUNTS, 14 - COUNTS)
        else:
            pm.Multinomial("y", 23, pm.Dirichlet("x", np.ones(5)), observed=COUNTS)
            exact = stats.beta(1 + COUNTS, 27 - COUNTS)
    levels = exact.cdf(averaged(model, "exactly")["posterior"]["x"])
    for group in (0, 4):
        assert_follows(levels[..., group], stats.uniform.cdf)


def test_skewed_groups_that_were_integrated_by_quadrature():
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(pm.Normal("a", pm.Normal("mu"), 2, shape=5)), observed=COUNTS)
    posterior = averaged(model, "by quadrature")["posterior"]
    prior = stats.norm.pdf(GRID, GRID[::8, None], 2)
    likelihoods = stats.poisson.pmf(COUNTS, np.exp(GRID)[:, None])
    others = stats.norm.pdf(GRID[::8]) * (prior @ likelihoods[:, 1:]).prod(axis=1)
    with np.errstate(divide="ignore"):
        assert_follows(
            posterior["a"][..., 0], cdf_on_grid(np.log(others @ prior * likelihoods[:, 0]))
        )


def test_a_moment_prior_keeps_both_signs():
    with pm.Model() as model:
        pm.Normal("y", bft.Moment("b", sigma=1), 1, observed=0.5)
    log_f = special.xlogy(1, GRID**2) + stats.norm.logpdf(GRID) + stats.norm.logpdf(0.5, GRID)
    assert_follows(averaged(model, "moment priors")["posterior"]["b"], cdf_on_grid(log_f))


@pytest.mark.parametrize(
    ("slab", "exact"), [(pm.Normal, stats.norm), (pm.Logistic, stats.logistic)]
)
def test_a_spike_and_slab(slab, exact):
    with pm.Model() as model:
        pm.Normal("y", bft.SpikeAndSlab("b", slab.dist(), 0.5), 1, observed=1.5)
    posterior = averaged(model)["posterior"]
    b, log_f = posterior["b"].to_numpy(), exact.logpdf(GRID) + stats.norm.logpdf(1.5, GRID)
    included = special.expit(special.logsumexp(log_f, b=0.01) - stats.norm.logpdf(1.5))
    assert abs((b != 0).mean() - included) < 4 * (0.25 / b.size) ** 0.5
    assert_follows(b[b != 0], cdf_on_grid(log_f))
    [name] = [rv.name for rv in model.free_RVs if rv.dtype.startswith("float")]
    assert_follows(posterior[name].to_numpy()[b == 0], exact.cdf)


def test_a_saved_table_and_data_that_have_changed():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=pm.Data("data", 2.0))
    table = bft.compare({"one": model, "same": model})
    saved, fits = bft.from_datatree(table.to_datatree()), {"one": model, "same": model}
    draws = bft.average(saved, fits=fits, predictive=False, random_seed=1)["posterior"]["mu"]
    assert_follows(draws, stats.norm(1, 0.5**0.5).cdf)
    pm.set_data({"data": 6.0}, model)
    draws = bft.average(table, predictive=False, random_seed=1)["posterior"]["mu"]
    assert_follows(draws, stats.norm(3, 0.5**0.5).cdf)
