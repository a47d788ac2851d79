"""Steps, gaps, spikes and rare invalid regions, which lie between the nodes of a grid."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_bftest as bft
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.prior_draws import prior_points
from pymc_bftest.model.structure.discontinuities import find_discontinuities
from references.generated.models import score
from tests.exact import SHAPE, as_posterior, assert_evidence, on_grid

pytestmark = pytest.mark.filterwarnings("ignore:No safe default transform")

Y = 0.1 + np.linspace(-1, 1, 10)
#: Of Y ~ Normal(mu, 1) with mu ~ Normal(0, 1).
EVIDENCE = stats.multivariate_normal.logpdf(Y, cov=1 + np.eye(10))
POSTERIOR = stats.norm(Y.sum() / 11, 11**-0.5)


@pytest.mark.parametrize("gap", [0.002, 0.05, 1.0])
def test_a_prior_with_a_gap(gap):
    with pm.Model() as model:
        sides = [pm.TruncatedNormal.dist(upper=-gap), pm.TruncatedNormal.dist(lower=gap)]
        pm.Normal("y", pm.Mixture("mu", [0.5, 0.5], sides), 1, observed=Y)
    kept = (POSTERIOR.sf(gap) + POSTERIOR.cdf(-gap)) / (2 * stats.norm.sf(gap))
    assert_evidence(EVIDENCE + np.log(kept), model)


@pytest.mark.parametrize("shape", [(), (4,), (30,)])
def test_a_hole_in_a_conjugate_likelihood(shape):
    with pm.Model() as model:
        p = pm.Beta("p", 2, 2, shape=shape)
        pm.Binomial("k", 20, p, observed=np.full(shape, 7))
        pm.Potential("hole", pm.math.switch((p > 0.385) & (p < 0.41), -np.inf, 0.0))
    kept = 1 - stats.beta.cdf(0.41, 9, 15) + stats.beta.cdf(0.385, 9, 15)
    truth = np.prod(shape) * (stats.betabinom.logpmf(7, 20, 2, 2) + np.log(kept))
    assert_evidence(truth, model, potentials={"hole": "likelihood"}, largest_error=0.01)


def test_a_likelihood_whose_support_ends_at_a_parameter():
    y = np.linspace(0, 3, 50)
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Pareto("top", 2, 1), observed=y)
    assert_evidence(np.log(2 / 52) - 52 * np.log(3), model)


def test_a_narrow_window_that_a_prior_potential_raises():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Potential("bump", pt.switch(pt.abs(mu - 0.3) < 1e-5, 10.0, 0.0))
        pm.Normal("y", mu, 1, observed=Y)
    before, after = (
        np.log1p(np.expm1(10) * 2e-5 * law.pdf(0.3)) for law in (stats.norm, POSTERIOR)
    )
    assert_evidence(EVIDENCE + after - before, model, potentials={"bump": "prior"})


def test_a_smooth_notch_that_the_graph_does_not_show():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Potential("notch", pt.log1p(-0.99 * pt.exp(-(((mu - 0.2) / 0.004) ** 2))))
        pm.Normal("y", mu, 1, observed=Y)
    lost = 0.99 * 0.004 * np.sqrt(np.pi) * POSTERIOR.pdf(0.2)
    assert_evidence(EVIDENCE + np.log1p(-lost), model, potentials={"notch": "likelihood"})


def spiked(shape, width):
    with pm.Model() as model:
        parts = [pm.Uniform.dist(-width, width), pm.Normal.dist()]
        mu = pm.Mixture("mu", [0.2, 0.8], parts, shape=shape)
        pm.Normal("y", mu[..., None], 1, observed=np.tile(Y, (*shape, 1)))
    each = np.logaddexp(np.log(0.2) + stats.norm.logpdf(Y).sum(), np.log(0.8) + EVIDENCE)
    return model, np.prod(shape) * each


@pytest.mark.parametrize("shape", [(), (8,)])
def test_a_narrow_spike_in_a_mixture_prior(shape):
    model, truth = spiked(shape, 1e-6)
    assert_evidence(truth, model, largest_error=0.005)


def test_draws_that_never_entered_the_spike():
    model, truth = spiked((3,), 1e-6)
    idata = as_posterior(mu=POSTERIOR.rvs((*SHAPE, 3), random_state=0))
    assert_evidence(truth, model, idata, method="bridge", largest_error=0.005)


@pytest.mark.parametrize("edge", [3.3, 4.2])
def test_an_invalid_region_that_is_too_rare_for_the_prior_draws(edge):
    x = np.linspace(0, 1, 20_000)
    y = np.random.default_rng(0).poisson(1 + 2 * x)
    with pm.Model() as model:
        pm.Poisson("y", 1 + pm.Normal("b", edge - 1, 1) * x, observed=y)

    def log_f(b):
        return stats.poisson.logpmf(y, 1 + b[:, None] * x).sum(1) + stats.norm.logpdf(b, edge - 1)

    truth = on_grid(log_f, 1.8, 2.2, 101) - special.log_ndtr(edge)
    result = assert_evidence(truth, model, largest_error=0.005)
    [correction] = result.corrections
    assert abs(correction.log_factor + special.log_ndtr(edge)) < 4 * correction.error < 1e-3


def test_a_parameter_that_is_valid_but_not_provably_gets_no_allowance():
    with pm.Model() as model:
        guess = pm.Beta("guess", 2, 8)
        pm.Bernoulli("y", guess + (1 - guess) * pm.math.sigmoid(pm.Normal("b") * Y), observed=Y > 0)
    assert not bft.evidence(model, random_seed=1).corrections


def test_chains_that_stop_short_of_the_neck_of_a_covariance_prior():
    with pm.Model() as model:
        pm.LKJCholeskyCov("c", n=3, eta=2, sd_dist=pm.Exponential.dist(1))
    rng, size = np.random.default_rng(2), np.prod(SHAPE)
    # Exact draws by Bartlett's decomposition, less the 3% with a very small scale.
    factor = np.tril(rng.normal(size=(size, 3, 3)), -1)
    factor[:, range(3), range(3)] = np.sqrt(rng.chisquare([6, 5, 4], (size, 3)))
    scales = 0.01 + rng.exponential(size=(size, 3, 1))
    factor *= scales / np.linalg.norm(factor, axis=2, keepdims=True)
    idata = as_posterior(c=factor[:, *np.tril_indices(3)].reshape(*SHAPE, 6))
    assert_evidence(0, model, idata, method="bridge", largest_error=0.05)


@pytest.mark.filterwarnings("ignore::pymc_bftest.UnreliableResultWarning")
def test_draws_that_stayed_on_a_plateau_below_the_peak():
    """A shift in the last row alone fits whatever its size, and a vague prior makes that wide."""
    y, rng = np.array([1, 1, 2, 1, 0, 5, 0, 1, 2, 4, 8, 0]), np.random.default_rng(0)
    with pm.Model() as model:
        shift, start = pm.Normal("shift", 0, 1000), pm.Uniform("start", 0, 11)
        mean = pt.exp(pt.switch(np.arange(12) >= start, shift, 0.0))
        pm.NegativeBinomial("y", mu=mean, alpha=3, observed=y)
    shifts = stats.truncnorm.rvs(-0.7, 0, 0, 1000, SHAPE, random_state=rng)
    idata = as_posterior(shift=shifts, start=rng.uniform(10, 11, SHAPE))
    result = bft.evidence(idata, model=model, method="bridge", on_failure="warn", random_seed=1)

    def log_f(shift):
        before, after = (
            stats.nbinom.logpmf(y, 3, 3 / (3 + mean)) for mean in (1, np.exp(shift)[:, None])
        )
        each = np.cumsum(before)[:-1] + np.cumsum(after[:, ::-1], axis=1)[:, -2::-1]
        return special.logsumexp(each, axis=1) + stats.norm.logpdf(shift, 0, 1000) - np.log(11)

    # The draws lack the peak, which has a tenth of the mass, and the error must show that.
    truth = np.logaddexp(on_grid(log_f, -8000, -20), on_grid(log_f, -20, 20))
    assert abs(result.log_evidence - truth) < 3 * result.error < 3


@pytest.mark.slow
def test_a_covariance_prior_alone():
    with pm.Model() as model:
        pm.LKJCholeskyCov("c", n=3, eta=2, sd_dist=pm.Exponential.dist(1))
    assert_evidence(0, model, largest_error=0.05, random_seed=2)


def threshold():
    pm.Normal("y", pm.Normal("b") * (pm.Uniform("x", -1, 1) < Y), observed=Y)


@pytest.mark.parametrize(
    ("describe", "stepped"),
    [
        (threshold, True),
        (lambda: pm.Normal("y", pt.floor(pm.Normal("x", 0, 3)), observed=Y), True),
        (lambda: pm.Normal("y", pt.sign(pm.Normal("x")), observed=Y), True),
        (lambda: pm.Uniform("y", -2, pm.HalfNormal("x", 3), observed=Y), True),
        (lambda: pm.Normal("y", 0, pm.Normal("x", 3), observed=Y), True),
        (lambda: pm.HalfNormal("x", default_transform=None), True),
        (lambda: pm.Potential("p", pt.switch((pm.Normal("x") - 1) ** 2 < 1e-12, -1, 0)), True),
        (lambda: pm.Normal("y", pt.switch((x := pm.Normal("x")) > 0, x, 0), observed=Y), False),
        (
            lambda: pm.Laplace("y", pm.Uniform("x", -5, 7), pm.Gamma("s", 1e-3, 1), observed=Y),
            False,
        ),
        (lambda: pm.TruncatedNormal("y", pm.Normal("x", 0, 9), lower=-2, observed=Y), False),
        (lambda: pm.Bernoulli("y", pm.math.invprobit(pm.Normal("x") * Y), observed=Y > 0), False),
        (lambda: pm.Multinomial("y", 3, pm.Dirichlet("x", [1, 1, 1]), observed=[0, 1, 2]), False),
    ],
)
def test_steps_are_read_from_the_graph(describe, stepped):
    with pm.Model() as model:
        describe()
    density = ModelDensity(model)
    found = find_discontinuities(
        density, lambda: prior_points(density, 512, np.random.default_rng(0))
    )
    assert found.names == ({"x"} if stepped else set())


@pytest.mark.parametrize("seed", range(36))
def test_generated_models(seed):
    row = score(seed)
    assert row["outcome"] == "right", row
    assert row["error"] < 0.01, row


def test_curvature_near_overflow_under_vague_priors():
    assert score(40062)["outcome"] == "right"
