"""Counts that vary more than their family allows."""

import numpy as np
import pymc as pm
import pytest
from scipy import special

import pymc_bftest as bft

QUICK = {"random_seed": 1, "target_error": 0.02, "max_seconds": 1}


@pytest.mark.parametrize(("n", "p"), [(150, 10), (40, 25), (30, 45)])
def test_overdispersed_counts_are_refused(n, p):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(n, p)), rng.negative_binomial(1, 0.05, n)
    with pytest.raises(bft.DiagnosticError, match=r"dispersion .*pm\.NegativeBinomial"):
        bft.select(X, y, family="poisson", **QUICK)


def test_the_figure_is_the_variance_over_the_laws():
    rng = np.random.default_rng(0)
    x, exposure = rng.normal(size=4000), rng.uniform(1, 9, 4000)
    y = rng.negative_binomial(exposure * np.exp(1 + x / 5) / 2, 1 / 3)
    with pytest.warns(bft.UnreliableResultWarning, match="dispersion"):
        found = bft.select(x, y, family="poisson", offset=np.log(exposure), on_failure="warn")
    assert not found.reliable
    # A variance from 4,000 rows of unequal weight and some kurtosis has a relative error near 3%.
    assert found.checks[0].value == pytest.approx(3, rel=0.12)


def test_overdispersed_proportions_are_refused():
    rng = np.random.default_rng(0)
    X, trials = rng.normal(size=(80, 4)), rng.integers(10, 60, 80)
    y = rng.binomial(trials, rng.beta(2, 3, 80)) / trials
    with pytest.raises(bft.DiagnosticError, match=r"pm\.BetaBinomial"):
        bft.select(X, y, family="logistic", weights=trials)


def test_a_poisson_pymc_model_is_checked_too():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(80, 3)), rng.negative_binomial(1, 0.05, 80)
    with pm.Model() as model:
        b = bft.SpikeAndSlab("b", pm.Normal.dist(), 0.5, shape=3)
        pm.Poisson("y", pm.math.exp(pm.Normal("a", 0, 5) + X @ b), observed=y)
    with pytest.raises(bft.DiagnosticError, match="dispersion"):
        bft.select(model)


@pytest.mark.parametrize("level", [-2, 1, 6])
@pytest.mark.parametrize("family", ["poisson", "logistic"])
def test_counts_that_follow_the_law_pass_even_under_too_narrow_a_slab(family, level):
    rng = np.random.default_rng(0)
    X, trials = rng.normal(size=(100, 3)), rng.integers(1, 400, 100)
    eta, slab = level + X[:, 0], pm.Normal.dist(0, 0.1)
    y, weights = rng.poisson(np.exp(eta)), None
    if family == "logistic":
        y, weights = rng.binomial(trials, special.expit(eta)) / trials, trials
    found = bft.select(X, y, family=family, weights=weights, slab=slab, **QUICK)
    assert found.checks[0].name == "dispersion" and found.reliable
