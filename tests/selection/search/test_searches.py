"""Both searches against brute force, with every kind of structure on the models."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import pymc_bftest as bft
from pymc_bftest.model_priors import BetaBinomial, BySize, Complexity, Uniform
from pymc_bftest.selection import space
from pymc_bftest.selection.marginals import least_squares
from pymc_bftest.selection.search import tempered_gibbs
from references import selection as problems
from tests.selection.truth import (
    assert_within_error,
    brute_force,
    fixed_g,
    flat_sizes,
    jzs,
    simulated,
)

both_methods = pytest.mark.parametrize("method", ["enumerate", "sample"])


def check(found, truth, rows=slice(None)):
    if found.method == "enumerate":
        np.testing.assert_allclose(found.inclusion[rows], truth["inclusion"], atol=1e-8)
        np.testing.assert_allclose(found.coef, truth["coef"], atol=1e-7)
    else:
        padded = np.ones(len(found.inclusion))
        padded[rows] = truth["inclusion"]
        assert_within_error(found, padded)
        np.testing.assert_allclose(found.coef, truth["coef"], atol=4 * 0.005 * 1.5)
    np.testing.assert_allclose(found.prior_inclusion[rows], truth["prior"], atol=1e-10)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(5, 40), st.integers(4, 7), st.integers(0, 2), st.integers(1, 5), st.booleans())
def test_any_small_problem(n, p, forced, largest, weighted):
    X, y = simulated(n, p, seed=n)
    weights = np.random.default_rng(p).uniform(0.1, 9, n) if weighted else None
    found = bft.select(
        X,
        y,
        slab=bft.GPrior(7),
        model_prior=BetaBinomial(max_size=largest),
        include=list(X)[:forced],
        weights=weights,
    )
    truth = brute_force(
        list(X.to_numpy().T[forced:]),
        y,
        fixed_g(7),
        forced=X.iloc[:, :forced],
        weights=weights,
        log_prior=lambda m: flat_sizes(m) if m.sum() <= min(largest, n - 2 - forced) else -np.inf,
    )
    check(found, truth, slice(forced, None))
    assert (found.inclusion[:forced] == 1).all() and found.log_bf[:forced].isna().all()
    sizes = np.bincount(truth["marks"].sum(axis=1), truth["weights"])
    np.testing.assert_allclose(found.size["posterior"], sizes[: len(found.size)], atol=1e-10)


@both_methods
@pytest.mark.parametrize("small_neighbourhoods", [False, True])
def test_factors_interactions_and_a_forced_term(method, small_neighbourhoods, monkeypatch):
    if small_neighbourhoods:
        monkeypatch.setattr(tempered_gibbs, "SPARE_TERMS", -2)
        monkeypatch.setattr(least_squares, "MOST_COLUMNS_HELD", 0)
    X, y = simulated(90, 4)
    data = X.assign(f=np.tile(list("abc"), 30))
    data["y"] = y + 0.6 * (data["f"] == "b") + 0.2 * X["v0"] * X["v1"]
    found = bft.select(
        "y ~ v3 + v0 + v1 + v2 + f + v0:v1 + v0:f + v3:v2",
        data,
        include="v3",
        method=method,
        random_seed=1,
    )
    f = pd.get_dummies(data["f"]).to_numpy()[:, 1:]
    v0, v1, v2, v3 = X.to_numpy().T

    def log_prior(m):
        orphan = (m[4] and not m[:2].all()) or (m[5] and not (m[0] and m[3])) or (m[6] and not m[2])
        return -np.inf if orphan else flat_sizes(m)

    terms = [v0, v1, v2, f, v0 * v1, v0[:, None] * f, v3 * v2]
    check(found, brute_force(terms, data["y"], jzs, forced=v3, log_prior=log_prior), slice(1, None))


def test_the_prior_under_heredity_by_monte_carlo(monkeypatch):
    X, y = simulated(400, 17)
    formula = f"y ~ ({' + '.join(X)})**2"
    prior = BetaBinomial(expected_size=3)
    found = bft.select(formula, X.assign(y=y), model_prior=prior, target_error=0.02, random_seed=1)
    mains, pairs = np.arange(18)[:, None], np.arange(137)
    counts = special.comb(17, mains) * special.comb(mains * (mains - 1) // 2, pairs)
    mass = counts * np.exp(prior.log_model_prior(153))[mains + pairs]
    assert space.MOST_PARENTS_COUNTED < 17
    expected = (mass * mains).sum() / mass.sum() / 17
    assert found.prior_inclusion[:17].mean() == pytest.approx(expected, rel=0.02)


@both_methods
def test_a_repeated_column_shares_its_probability(method):
    X, y = simulated()
    X["copy"] = 3 * X["v0"] + 1
    found = bft.select(X, y, method=method, random_seed=1)
    assert_within_error(found, brute_force(list(X.to_numpy().T), y, jzs)["inclusion"])
    assert any("'v0', 'copy'" in note for note in found.notes)


def test_overwhelming_evidence_keeps_finite_bayes_factors():
    X, y = simulated(20_000, 5, effects=(3, 0, 1, 0.02))
    X["twin"] = X["v0"] + 1e-2 * X["v4"] ** 2
    truth = brute_force(list(X.to_numpy().T), y, fixed_g(20_000))
    found = bft.select(X, y, slab=bft.GPrior())
    assert found.log_bf.max() > 5000
    np.testing.assert_allclose(found.log_bf, truth["log_odds"], atol=1e-5)
    sampled = bft.select(X, y, slab=bft.GPrior(), method="sample", random_seed=1)
    assert_within_error(sampled, truth["inclusion"])
    assert sampled.bound["v2"] == "lower"
    assert (sampled.log_bf <= found.log_bf)[sampled.bound != ""].all()


@pytest.mark.parametrize(
    ("prior", "count"), [(Uniform(max_size=4), "164,221"), (BySize([0, 0, 1, 2]), "15,180")]
)
def test_many_terms_with_limits_on_size(prior, count):
    X, y = simulated(50, 45)
    exact = bft.select(X, y, model_prior=prior)
    sampled = bft.select(X, y, model_prior=prior, method="sample", random_seed=1)
    assert f"{count} models" in repr(exact)
    assert_within_error(sampled, exact.inclusion.to_numpy())
    assert sampled.best_model == exact.best_model
    top = [found.top_models(1)["probability"].item() for found in (sampled, exact)]
    # The top models hold over half the mass, a share that is measured on 6,000 correlated models.
    assert top[0] == pytest.approx(top[1], rel=0.05)


def test_more_terms_than_observations():
    X, y = simulated(30, 400, effects=(1.2,))
    found = bft.select(X, y, slab=bft.GPrior(), model_prior=Complexity(max_size=2), random_seed=1)
    corr = np.corrcoef(np.column_stack([X, y]).T)
    r, between = corr[-1, :-1], corr[:-1, :-1] - np.eye(400)
    pair_r2 = (r[:, None] ** 2 + r**2 - 2 * np.outer(r, r) * between) / (1 - between**2)
    np.fill_diagonal(pair_r2, 0)
    prior = np.exp(Complexity(max_size=2).log_model_prior(400))
    singles = prior[1] * np.exp(fixed_g(30)(30, 1, r**2)[0])
    pairs = prior[2] * np.exp(fixed_g(30)(30, 2, pair_r2)[0]) * (1 - np.eye(400))
    truth = (singles + pairs.sum(axis=1)) / (prior[0] + singles.sum() + pairs.sum() / 2)
    assert_within_error(found, truth)
    np.testing.assert_allclose(np.log(found.inclusion), np.log(truth), atol=1.0)


def test_terms_that_only_work_as_a_pair_are_found():
    X, noise = simulated(300, 80, correlation=0.01, effects=(0,))
    X["v1"] = X["v0"] + 0.02 * X["v1"]
    found = bft.select(X, 50 * (X["v1"] - X["v0"]) + noise, random_seed=1)
    assert found.median_model == ["v0", "v1"]


def test_prior_inclusion_stands_beside_the_posterior():
    X, y = simulated(120, 100)
    found = bft.select(X, y, model_prior=BetaBinomial(expected_size=5), random_seed=1)
    np.testing.assert_allclose(found.summary()["prior_inclusion"], 0.05)
    assert "0.05" in repr(found)


@pytest.mark.parametrize("family", ["gaussian", "logistic"])
def test_a_seed_fixes_the_result_on_any_number_of_cores(family):
    X, y = simulated(80, 40)
    y = y > 0 if family == "logistic" else y
    one, two = (
        bft.select(X, y, family=family, cores=cores, random_seed=5, target_error=0.02)
        for cores in (1, 2)
    )
    pd.testing.assert_frame_equal(one.summary(), two.summary(), check_exact=True)


def test_a_missed_target_is_refused_or_marked():
    X, y = simulated(80, 40)
    impossible = {"target_error": 1e-6, "max_seconds": 0.01}
    with pytest.raises(bft.DiagnosticError, match="largest Monte Carlo error"):
        bft.select(X, y, **impossible)
    with pytest.warns(bft.UnreliableResultWarning):
        found = bft.select(X, y, on_failure="warn", **impossible)
    assert not found.summary()["reliable"].any() and "NOT RELIABLE" in repr(found)


@pytest.mark.slow
def test_stated_errors_match_the_actual_errors():
    problem = problems.load("enum20")
    exact = bft.select(problem.X, problem.y).inclusion
    runs = [
        bft.select(problem.X, problem.y, method="sample", random_seed=seed) for seed in range(60)
    ]
    unsure = exact.between(0.02, 0.98)
    z = np.array([((run.inclusion - exact) / run.error)[unsure] for run in runs])
    assert np.abs(z.mean(axis=0)).max() < 4 * 1.1 / np.sqrt(len(runs))
    assert 0.85 < z.std() < 1.3  # t with 15 degrees of freedom has 1.07


def test_noise_with_more_terms_than_observations_selects_nothing():
    X, y = simulated(60, 300, effects=(0,))
    found = bft.select(X, y, target_error=0.02, random_seed=1)
    assert found.median_model == [] and found.prior_inclusion.sum() == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_a_decoy_that_nearly_equals_a_sum_does_not_hold_the_chains(seed):
    X, noise = simulated(200, 600, seed=seed, correlation=0.01, effects=(0,))
    signal = X[["v0", "v1", "v2"]].sum(axis=1)
    X["v3"] = signal + 0.25 * X["v3"]
    assert bft.select(X, 4 * signal + noise, random_seed=1).median_model == ["v0", "v1", "v2"]
