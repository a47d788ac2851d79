"""The estimators on densities whose integrals are known, with no PyMC in sight."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from pymc_bftest.estimators import proposals
from pymc_bftest.estimators.bridge import bridge
from pymc_bftest.estimators.bridge_modes import bridge_all_modes
from pymc_bftest.estimators.importance.samplers import importance_from_modes
from pymc_bftest.estimators.integrand import Integrand
from pymc_bftest.estimators.proposals import Sample
from pymc_bftest.estimators.proposals.conditional import fit_conditional_affine
from pymc_bftest.estimators.proposals.linear import correlate, rescale
from pymc_bftest.estimators.proposals.marginal import fit_marginal_transform, fit_tail_transform
from pymc_bftest.estimators.quadrature import quadrature
from pymc_bftest.estimators.smc.exploration import Explorations, Explorer
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.budget import Budget
from pymc_bftest.numerics.chains import Chains

QUICK = Budget(effort=0.02)


def log_gammas(dim, shape=3.0, *, gradient=True):
    """Independent logs of Gamma variables, without their constant."""
    return Target(
        dim=dim,
        log_density=lambda u: (shape * u - np.exp(u)).sum(axis=1),
        gradient=(lambda u: shape - np.exp(u)) if gradient else None,
        cost=10 * dim,
    )


def chains_of(points):
    return Chains(points, ["x"] * points.shape[2])


def autocorrelated_log_gammas(rng, dim, correlation):
    noise = rng.normal(size=(500, 4, dim))
    for i in range(1, len(noise)):
        noise[i] = correlation * noise[i - 1] + np.sqrt(1 - correlation**2) * noise[i]
    return chains_of(np.log(special.gammaincinv(3.0, special.ndtr(noise.swapaxes(0, 1)))))


def assert_calibrated(estimates, truth):
    z = np.array([(e.log_value - truth) / e.error for e in estimates])
    assert abs(z.mean()) < 4 / np.sqrt(z.size)
    # The errors may be cautious by up to a half, and never bold beyond sampling noise.
    assert 0.5 < z.std() < 1 + 4 / np.sqrt(2 * z.size)


@pytest.mark.parametrize(("dim", "correlation"), [(1, 0.0), (12, 0.8)])
def test_bridge_error_is_its_actual_error(dim, correlation):
    estimates = [
        bridge(log_gammas(dim), autocorrelated_log_gammas(rng, dim, correlation), rng, QUICK)
        for rng in np.random.default_rng(1).spawn(60)
    ]
    assert_calibrated(estimates, dim * special.gammaln(3))


def test_bridge_error_holds_when_the_draws_carry_much_of_it():
    """A thin ring, which no proposal here fits, so that many weights pass the cap."""
    dim, radius, width = 30, 5.0, 0.0005

    def log_density(x):
        length = np.linalg.norm(x, axis=1)
        return stats.norm.logpdf(length, radius, width) - (dim - 1) * np.log(length)

    def estimate(rng):
        directions = stats.uniform_direction(dim).rvs((4, 500), random_state=rng)
        chains = chains_of(directions * rng.normal(radius, width, (4, 500, 1)))
        target = Target(dim=dim, log_density=log_density, cost=100)
        return bridge(target, chains, rng, Budget(effort=0.1, repair=False))

    estimates = [estimate(rng) for rng in np.random.default_rng(2).spawn(40)]
    assert max(e.checks[0].value for e in estimates) < 0.5
    assert_calibrated(estimates, np.log(2 * np.pi ** (dim / 2)) - special.gammaln(dim / 2))


def test_an_expensive_and_nearly_normal_density_needs_few_points():
    target = replace(log_gammas(8, 1e4), cost=1e6)
    estimates = [
        importance_from_modes(
            Integrand(target, 9 + rng.normal(size=(20, 8)), rng, Budget(effort=0.5))
        )
        for rng in np.random.default_rng(10).spawn(20)
    ]
    assert max(e.error for e in estimates) < 0.004
    assert_calibrated(estimates, 8 * special.gammaln(1e4))


def test_importance_error_is_its_actual_error():
    estimates = [
        importance_from_modes(Integrand(log_gammas(6), rng.normal(size=(20, 6)), rng, QUICK))
        for rng in np.random.default_rng(3).spawn(40)
    ]
    assert {e.method for e in estimates} == {"importance"}
    assert_calibrated(estimates, 6 * special.gammaln(3))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    dim=st.integers(1, 3),
    shape=st.floats(0.5, 200),
    log_scale=st.floats(-12, 12),
    shift=st.floats(-1e4, 1e4),
)
def test_quadrature_at_any_scale_and_height(dim, shape, log_scale, shift):
    base, rng = log_gammas(dim, shape), np.random.default_rng(0)
    scales = np.exp(log_scale * np.array([1.0, -1.0, 0.0])[:dim])
    target = Target(dim=dim, log_density=lambda x: base.log_density(x / scales) + shift, cost=30)
    with np.errstate(over="ignore"):
        estimate = quadrature(Integrand(target, scales * rng.normal(size=(30, dim)), rng))
    truth = dim * special.gammaln(shape) + np.log(scales).sum() + shift
    assert estimate.method == "quadrature"
    assert abs(estimate.log_value - truth) < 3 * estimate.error < 1e-3


def two_bumps(dim=5):
    """Masses 0.2 and 0.8, with different widths."""
    bumps = [stats.multivariate_normal(np.full(dim, m), s**2) for m, s in [(-4, 0.5), (3, 1.0)]]

    def log_density(x):
        return np.logaddexp(np.log(0.2) + bumps[0].logpdf(x), np.log(0.8) + bumps[1].logpdf(x))

    return Target(dim=dim, log_density=lambda x: np.atleast_1d(log_density(x)), cost=200), bumps


@pytest.mark.parametrize("visited", [(0, 0, 0, 1), (0, 0, 0, 0), (1, 1, 1, 1)])
def test_modes_count_however_the_chains_fell(visited):
    (target, bumps), rng = two_bumps(), np.random.default_rng(4)
    chains = chains_of(np.array([bumps[i].rvs(500, random_state=rng) for i in visited]))
    starts = 4 * rng.normal(size=(100, 5))
    runs = Explorations(Explorer.around(target, starts), rng, Budget()).runs
    estimate = bridge_all_modes(Integrand(target, starts, rng, chains=chains, explored_runs=runs))
    assert estimate.passed
    assert abs(estimate.log_value) < 4 * estimate.error < 0.004


def test_zero_density_is_no_fault_but_nan_is_reported():
    rng = np.random.default_rng(5)
    chains = chains_of(np.abs(rng.normal(size=(4, 500, 1))))

    def half_normal(outside):
        def log_density(x):
            return np.where(x[:, 0] > 0, stats.norm.logpdf(x[:, 0]), outside)

        return bridge(Target(dim=1, log_density=log_density, cost=10), chains, rng, QUICK)

    zero, undefined = half_normal(-np.inf), half_normal(np.nan)
    assert zero.passed
    assert abs(zero.log_value - np.log(0.5)) < 4 * zero.error
    assert [check.value > 0 for check in undefined.checks if "NaN" in check.name] == [True]
    assert undefined.error > zero.error


@pytest.mark.parametrize("edge", [-0.3, -2.2])
def test_a_cliff_is_integrated_right_up_to_its_edge(edge):
    def log_density(x):
        return np.where((x > edge).all(axis=1), stats.norm.logpdf(x).sum(axis=1), -np.inf)

    target = Target(dim=5, log_density=log_density, cost=500)
    for rng in np.random.default_rng(9).spawn(4):
        estimate = importance_from_modes(
            Integrand(target, edge + rng.exponential(size=(50, 5)), rng, Budget(effort=0.1))
        )
        assert abs(estimate.log_value - 5 * stats.norm.logsf(edge)) < 4 * estimate.error < 0.04


def test_memory_is_flat_in_the_number_of_proposals():
    def peak_and_count(effort):
        rng = np.random.default_rng(6)
        chains = autocorrelated_log_gammas(rng, 8, 0.0)
        tracemalloc.start()
        estimate = bridge(log_gammas(8), chains, rng, Budget(default_error=1e-9, effort=effort))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak, int(estimate.description.split()[-2].replace(",", ""))

    (small_peak, few), (large_peak, many) = peak_and_count(0.02), peak_and_count(3)
    assert many >= 100 * few
    assert large_peak < 1.5 * small_peak


@pytest.mark.parametrize("dim", [1, 3, 15])
def test_a_proposals_two_directions_agree(dim):
    rng = np.random.default_rng(7)
    x = rng.standard_t(1.5, size=(dim, 1500))
    sample = Sample(x, -2.5 * x / (1.5 + x**2))
    recipe = (
        fit_tail_transform,
        rescale,
        fit_conditional_affine,
        lambda s: correlate(s, dim),
        fit_marginal_transform,
    )
    proposal = proposals.fit(recipe, sample)
    points, log_density = proposal.push(rng.normal(size=(dim, 200)))
    np.testing.assert_allclose(proposal.log_density(points), log_density, atol=1e-6)


def test_a_funnel_with_many_leaves_is_followed():
    """A normal proposal would have an effective share near zero here."""
    rng, leaves = np.random.default_rng(8), 100
    scale = rng.normal(size=(4, 1000, 1))
    points = np.concatenate([scale, np.exp(scale) * rng.normal(size=(4, 1000, leaves))], axis=2)

    def log_density(x):
        standard = x[:, 1:] * np.exp(-x[:, :1])
        return -(x[:, 0] ** 2 + (standard**2).sum(axis=1)) / 2 - leaves * x[:, 0]

    def gradient(x):
        pull = x[:, 1:] * np.exp(-2 * x[:, :1])
        return np.column_stack([(pull * x[:, 1:]).sum(axis=1) - leaves - x[:, 0], -pull])

    target = Target(dim=leaves + 1, log_density=log_density, gradient=gradient, cost=500)
    estimate = bridge(target, chains_of(points), rng, Budget(effort=0.3, repair=False))
    assert abs(estimate.log_value - target.dim * np.log(2 * np.pi) / 2) < 4 * estimate.error < 0.1
