"""Modes that the draws miss, at any dimension, and the routes that count them."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_bftest as bft
from references.generated.modes import multimodal, score
from tests.exact import SHAPE, as_posterior, assert_evidence


@pytest.fixture(autouse=True)
def no_sampling(monkeypatch):
    monkeypatch.setattr(pm, "sample", None)


@pytest.mark.parametrize("seed", [*range(1, 9), 1018, 1047])
def test_generated_models_with_several_modes(seed):
    row = score(seed)
    assert row["outcome"] == "right", row
    assert row["error"] < 0.05, row


def test_smc_by_name_needs_no_draws_and_a_seed_fixes_it():
    case = multimodal(1)
    first, second = (assert_evidence(case.truth(), case.model, method="smc") for _ in range(2))
    assert first.routes["sequential Monte Carlo"] == "Used."
    assert (first.log_evidence, first.error) == (second.log_evidence, second.error)


def test_chains_in_different_modes_are_only_starting_points():
    case, rng = multimodal(1), np.random.default_rng(0)
    draws = np.array([case.modes[i](rng, SHAPE[1:])["x"] for i in (0, 0, 0, 1)])
    result = assert_evidence(case.truth(), case.model, as_posterior(x=draws))
    assert "set aside" in result.notes[-1]
    assert "R-hat" in result.notes[-1]


def test_smc_names_what_it_cannot_do():
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(bft.Moment("b", 0, 1)), observed=3)
    with pytest.raises(bft.UnsupportedModelError, match=r'between signs.*method="auto"'):
        bft.evidence(model, method="smc")


@pytest.mark.parametrize("order", [2, 3])
def test_rotations_of_a_matrix(order):
    """W W' is Wishart, so the mean of a power of its determinant has a closed form."""
    with pm.Model() as model:
        w = pm.Normal("w", shape=(order, order))
        pm.Normal("y", pm.Normal("other", shape=5) ** 3, 1, observed=np.zeros(5))
        pm.Potential("fit", 6 * pt.log(pt.linalg.det(w @ w.T)) - 2 * (w**2).sum())
    truth = special.multigammaln(order / 2 + 6, order) - special.multigammaln(order / 2, order)
    truth += 6 * order * np.log(2) - order * (order / 2 + 6) * np.log(5)
    truth += 5 * np.log(stats.norm.expect(lambda x: stats.norm.pdf(x**3)))
    result = assert_evidence(truth, model, potentials={"fit": "likelihood"}, largest_error=0.02)
    assert "all rotations of 'w'" in result.description


def test_two_angles_whose_sum_alone_is_well_measured():
    with pm.Model() as model:
        a, b = (pm.Uniform(name, 0, 2 * np.pi) for name in "ab")
        pm.Potential("fit", 80 * pt.cos(a + b - 0.3) + 1.5 * pt.cos(a - 0.1))
    truth = np.log(special.i0(80) * special.i0(1.5))
    result = assert_evidence(truth, model, method="smc", potentials={"fit": "likelihood"})
    assert "the whole circle of 'a', 'b'" in result.description


def test_every_mode_of_an_egg_box():
    with pm.Model() as model:
        x = pm.Uniform("x", 0, 10 * np.pi, shape=2)
        pm.Potential("fit", (2 + pt.cos(x[0] / 2) * pt.cos(x[1] / 2)) ** 5)
    waves = np.cos((np.arange(1500) + 0.5) / 1500 * 5 * np.pi)
    truth = special.logsumexp((2 + np.outer(waves, waves)) ** 5, b=1500.0**-2)
    for seed in range(3):
        assert_evidence(
            truth, model, potentials={"fit": "likelihood"}, random_seed=seed, largest_error=0.005
        )


def test_the_neck_of_a_centred_funnel():
    """The latent values are seen through a cube, so nothing integrates them out."""
    y = np.linspace(-1, 1, 20)
    with pm.Model() as model:
        theta = pm.Normal("theta", 0, pm.HalfNormal("scale"), shape=20)
        pm.Normal("y", theta + theta**3, 1, observed=y)
        pm.Potential("tie", 0 * pt.prod(pt.cos(theta)))
    scales, (nodes, weights) = (np.arange(400) + 0.5) / 200, special.roots_hermitenorm(200)
    values = scales[:, None, None] * nodes
    each = stats.norm.pdf(y[:, None], values + values**3) @ weights / weights.sum()
    truth = special.logsumexp(np.log(each).sum(axis=1) + stats.halfnorm.logpdf(scales), b=1 / 200)
    assert_evidence(
        truth, model, method="smc", potentials={"tie": "likelihood"}, largest_error=0.03
    )


def test_a_prior_that_conflicts_with_the_data():
    """The draws have the mean far out in its prior. In the other mode, the noise hides that."""
    y = 10.8 + np.linspace(-1, 1, 20)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), pm.LogNormal("sigma", 0, 2), observed=y)
    mu, log_sd = np.meshgrid(np.linspace(-6, 14, 2001), np.linspace(-2, 5, 701), indexing="ij")
    joint = stats.norm.logpdf(mu) + stats.norm.logpdf(log_sd, 0, 2)
    joint += sum(stats.norm.logpdf(value, mu, np.exp(log_sd)) for value in y)
    within = np.where(mu > 7.5, joint, -np.inf)
    rng = np.random.default_rng(0)
    cells = rng.choice(mu.size, SHAPE, p=special.softmax(within.ravel()))
    a, b = (grid.ravel()[cells] + rng.uniform(-0.005, 0.005, SHAPE) for grid in (mu, log_sd))
    truth, idata = special.logsumexp(joint, b=1e-4), as_posterior(mu=a, sigma=np.exp(b))
    assert truth - special.logsumexp(within, b=1e-4) > 0.01
    assert_evidence(truth, model, idata, method="bridge", largest_error=0.01)


def test_more_modes_than_can_be_parted():
    """Each of seven values has two modes, and the draws are all in one of the 128."""
    grid, step = np.linspace(-6, 6, 12_001, retstep=True)
    line = stats.norm.pdf(grid) * stats.norm.pdf(1, np.exp(grid) - 1.5 * grid - 1, 0.15)
    with pm.Model() as model:
        x = pm.Normal("x", shape=7)
        pm.Normal("y", pt.exp(x) - 1.5 * x - 1, 0.15, observed=np.ones(7))
    side = line * (grid > 0.4)
    idata = as_posterior(x=np.random.default_rng(0).choice(grid, (*SHAPE, 7), p=side / side.sum()))
    assert_evidence(
        7 * np.log(line.sum() * step), model, idata, method="bridge", largest_error=0.06
    )


@pytest.mark.parametrize("length", [1, 3])
def test_smc_ignores_a_handful_of_draws(length):
    case = multimodal(1)
    idata = as_posterior(**case.modes[0](np.random.default_rng(0), (1, length)))
    assert_evidence(case.truth(), case.model, idata, method="smc")
