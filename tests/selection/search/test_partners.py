"""Terms that help only together, among many more predictors than rows."""

import numpy as np
import pytest

import pymc_bftest as bft
from pymc_bftest.model_priors import Complexity
from references.selection import change_score
from tests.selection.truth import assert_within_error, fixed_g

QUICK = {"random_seed": 1, "target_error": 0.02}


@pytest.mark.parametrize(("p", "rho"), [(1000, 0.99), (2500, 0.9), (1000, -0.95)])
def test_a_change_score(p, rho):
    problem = change_score(100, p, rho, seed=0)
    found = bft.select(problem.X, problem.y, **QUICK)
    assert (found.inclusion[problem.beta != 0] > 0.99).all()


@pytest.mark.parametrize("shared", [0, 2])
def test_a_change_score_beside_stronger_terms(shared):
    problem, rng = change_score(120, 6000, 0.99, seed=1), np.random.default_rng(1)
    X = problem.X + shared * rng.normal(size=(120, 1))
    found = bft.select(X, problem.y + 3 * X[:, 0] - 2 * X[:, 1], **QUICK)
    assert found.median_model == [f"x{j}" for j in (0, 1, *np.flatnonzero(problem.beta))]


def test_a_change_score_for_a_binary_outcome():
    problem = change_score(200, 600, 0.95, seed=2)
    y = problem.y + np.random.default_rng(2).normal(size=200) > 0
    found = bft.select(problem.X, y, family="logistic", slab=bft.GPrior(), **QUICK)
    assert (found.inclusion[problem.beta != 0] > 0.99).all()


def test_a_total_less_its_parts():
    X, (rest, noise) = np.split(np.random.default_rng(3).normal(size=(1002, 150)), [1000])
    X[2] = X[0] + X[1] + 0.1 * rest
    assert bft.select(X.T, rest + noise / 2, **QUICK).median_model == ["x0", "x1", "x2"]


def test_a_pair_that_only_rivals_the_empty_model_gets_its_share():
    n, p, prior = 60, 500, Complexity(max_size=2)
    problem = change_score(n, p, 0.98, seed=4)
    X, noise = problem.X, problem.y - problem.X @ problem.beta

    def exact(y):
        corr = np.corrcoef(np.column_stack([X, y]).T)
        r, between = corr[-1, :-1], corr[:-1, :-1] - np.eye(p)
        r2 = (r[:, None] ** 2 + r**2 - 2 * np.outer(r, r) * between) / (1 - between**2)
        weights = np.exp(prior.log_model_prior(p))
        singles = weights[1] * np.exp(fixed_g(n)(n, 1, r**2)[0])
        pairs = weights[2] * np.exp(fixed_g(n)(n, 2, r2 * (1 - np.eye(p)))[0]) * (1 - np.eye(p))
        return (singles + pairs.sum(axis=1)) / (weights[0] + singles.sum() + pairs.sum() / 2)

    outcomes = (size * X @ problem.beta + noise for size in np.arange(0.3, 1, 0.01))
    y = next(y for y in outcomes if exact(y).max() > 0.2)
    assert exact(y).max() < 0.8
    found = bft.select(X, y, slab=bft.GPrior(), model_prior=prior, **QUICK)
    assert_within_error(found, exact(y))
