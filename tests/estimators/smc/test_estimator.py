"""Sequential Monte Carlo on densities whose integrals are known."""

import math

import numpy as np
import pytest
from scipy import integrate, special, stats

from pymc_bftest.estimators.integrand import Integrand
from pymc_bftest.estimators.smc.annealing import Annealer
from pymc_bftest.estimators.smc.estimator import anneal, over_basins, sequential_monte_carlo
from pymc_bftest.estimators.smc.exploration import Explorations, Explorer
from pymc_bftest.estimators.smc.pilot import Tuner
from pymc_bftest.estimators.smc.survey import survey
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.budget import Budget

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def normal_mixture(weights, centres, sds, *, gradient=True):
    """Its integral is the sum of the weights."""
    weights, sds, dim = np.array(weights), np.array(sds)[:, None], centres.shape[1]

    def parts(x):
        return stats.norm.logpdf(x[:, None], centres, sds).sum(axis=2) + np.log(weights)

    def slopes(x):
        return np.einsum(
            "nk,nkd->nd", special.softmax(parts(x), 1), (centres - x[:, None]) / sds**2
        )

    return Target(
        dim=dim,
        log_density=lambda x: special.logsumexp(parts(x), axis=1),
        gradient=slopes if gradient else None,
        cost=100 * centres.size,
    )


def integrand_of(target, seed, spread=3.0):
    rng, budget = np.random.default_rng(seed), Budget(effort=0.3)
    starts = spread * rng.normal(size=(200, target.dim))
    runs = Explorations(Explorer.around(target, starts), rng, budget).runs
    return Integrand(target, starts, rng, budget, explored_runs=runs)


@pytest.mark.parametrize(("dim", "gradient"), [(3, False), (8, False), (40, True)])
def test_modes_of_unequal_mass_are_all_counted(dim, gradient):
    centres = 12 * np.eye(3, dim) / 2**0.5
    target = normal_mixture([0.02, 0.3, 1.68], centres, [0.5, 0.5, 0.5], gradient=gradient)
    estimate = sequential_monte_carlo(integrand_of(target, 0))
    assert estimate.passed
    assert "3 modes" in estimate.description
    assert abs(estimate.log_value - math.log(2)) < 4 * estimate.error < 0.02


def test_the_error_of_annealing_is_its_actual_error():
    """A thin shell, from a normal proposal that lies mostly off it."""
    dim, width = 6, 0.05

    def radii(x):
        return np.linalg.norm(x, axis=1)

    target = Target(
        dim=dim,
        log_density=lambda x: -((radii(x) - 1) ** 2) / (2 * width**2),
        gradient=lambda x: -((1 - 1 / radii(x)) / width**2)[:, None] * x,
        cost=3000,
    )
    radial = integrate.quad(
        lambda r: r ** (dim - 1) * np.exp(-((r - 1) ** 2) / 2 / width**2), 0.5, 1.5
    )
    truth = math.log(2 * math.pi ** (dim / 2) / math.gamma(dim / 2) * radial[0])
    rng, budget = np.random.default_rng(0), Budget(effort=0.2)
    points = rng.normal(size=(600, dim))
    tuner = Tuner(target, points / radii(points)[:, None], rng, budget)
    pilot = tuner.pilot(floor=math.inf)
    annealer, scores = Annealer(target, tuner, pilot, budget), []
    for _ in range(40):
        annealer.work = 0
        annealer.extend(budget.work(4))
        assert annealer.estimate.error < 0.1
        scores.append((annealer.estimate.log_value - truth) / annealer.estimate.error)
    assert abs(np.mean(scores)) < 3 / math.sqrt(40)
    assert 0.5 < np.std(scores) < 1 + 3 / math.sqrt(80)


def test_a_cone_that_most_proposals_miss():
    def log_density(x):
        return np.where((np.diff(x) > 0).all(axis=1), stats.norm.logpdf(x).sum(axis=1), -np.inf)

    rng, target = np.random.default_rng(0), Target(dim=7, log_density=log_density, cost=500)
    estimate = anneal(target, np.sort(rng.normal(size=(1000, 7))), rng, Budget(effort=0.3))
    assert abs(estimate.log_value + special.gammaln(8)) < 4 * estimate.error < 0.2


def runs_in(centres, counts, rng):
    runs = np.repeat(centres, counts, axis=0)[:, None] + rng.normal(
        size=(sum(counts), 12, centres.shape[1])
    )
    return lambda index: None if index else runs


def test_a_mode_that_one_chain_alone_found_stands_for_others():
    """There are too many parameters for Newton's method to be tried."""
    rng, centres = np.random.default_rng(0), 20 * np.eye(2, 40)
    for share, passes in [(0.1, True), (0.5, False)]:
        target = normal_mixture([1 - share, share], centres, [1, 1])
        integrand = Integrand(target, centres, rng, explored_runs=runs_in(centres, [30, 1], rng))
        estimate = sequential_monte_carlo(integrand)
        assert estimate.error == pytest.approx(share, rel=0.05)
        assert estimate.passed == passes


def test_points_that_a_proposal_misses_become_a_basin_of_their_own():
    rng, centres = np.random.default_rng(0), 30 * np.eye(2, 5)
    target = normal_mixture([0.5, 0.5], centres, [1, 1])
    basins = survey(target, None, runs_in(centres, [300, 2], rng)).basins
    assert len(basins) == 2
    fields = ("points", "heights", "runs")
    whole = type(basins[0])(*(np.concatenate([getattr(b, f) for b in basins]) for f in fields))
    estimate = over_basins(Integrand(target, centres, rng), [whole])
    assert abs(estimate.log_value) < 4 * estimate.error < 0.2


def test_an_undefined_density_is_reported():
    def log_density(x):
        return np.where((np.diff(x) > 0).all(axis=1), stats.norm.logpdf(x).sum(axis=1), np.nan)

    rng, target = np.random.default_rng(0), Target(dim=4, log_density=log_density, cost=500)
    estimate = anneal(target, np.sort(rng.normal(size=(1000, 4))), rng, Budget(effort=0.05))
    assert ["NaN" in check.name for check in estimate.checks if not check.passed] == [True]
