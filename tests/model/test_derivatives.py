"""Gradients through loops, solvers and special functions, and what they cost."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.scan.utils import until
from scipy import integrate, special, stats

import pymc_bftest as bft
from pymc_bftest.model.batched import special as ours
from pymc_bftest.model.density import ModelDensity
from tests.exact import assert_evidence, on_grid

pytestmark = [pytest.mark.internals, pytest.mark.filterwarnings("ignore")]

Y = np.random.default_rng(0).normal(size=12)
TIMES = np.linspace(0.5, 6, 12)


def scan(step, **arguments):
    return pytensor.scan(step, return_updates=False, **arguments)


def two_lags():
    b = pm.Normal("b", shape=3)
    past = {"initial": pm.Normal("start", shape=3), "taps": [-3, -1]}
    arguments = {"sequences": [Y * b[2]], "outputs_info": [past, None], "non_sequences": [b]}

    def step(y, older, last, b):
        return pt.tanh(b[0] * older + b[1] * last) + y, last**2

    state, extra = scan(step, **arguments)
    pm.Normal("y", state + extra[::-1], observed=Y)


def hidden_markov():
    # A state that cannot be reached at first, and a step that is never taken.
    moves = pm.Dirichlet("moves", np.ones((3, 3))) * (1 - np.eye(3, k=2))
    emitted = pm.logp(pm.Normal.dist(pm.Normal("mu", shape=3)), Y[:, None])
    forward = scan(
        lambda now, last, log_moves: now + pt.logsumexp(last[:, None] + log_moves, axis=0),
        sequences=[emitted],
        outputs_info=[np.array([0, -np.inf, -np.inf])],
        non_sequences=[pt.log(moves)],
    )
    pm.Potential("fit", pt.logsumexp(forward[-1]))


def learning():
    arms = (Y > 0).astype(int)
    values = scan(
        lambda arm, reward, q, rate: q[arm].inc(rate * (reward - q[arm])),
        sequences=[pt.constant(arms), pt.constant(Y)],
        outputs_info=[pt.zeros(2)],
        non_sequences=[pm.Beta("rate", 2, 2)],
    )
    pm.Bernoulli("y", logit_p=pm.Normal("b") * (values[:-1, 1] - values[:-1, 0]), observed=arms[1:])


def runge_kutta_within_each_interval():
    def small_step(y, rates):
        def slope(y):
            return pt.stack([rates[0] * pt.sin(y[1]), -rates[1] * y[0]])

        return y + 0.1 * slope(y + 0.05 * slope(y))

    def interval(y, rates):
        return scan(small_step, outputs_info=[y], non_sequences=[rates], n_steps=3)[-1]

    start, rates = pm.Normal("start", shape=2), pm.LogNormal("rates", shape=2)
    path = scan(interval, outputs_info=[start], non_sequences=[rates], n_steps=6)
    pm.Normal("y", path, observed=Y.reshape(6, 2))


def predators():
    def slope(y, t, p):
        return [y[0] * (p[0] - y[1]), y[1] * (y[0] - p[1]) + 0.1 * pt.cos(t) ** 2]

    solve = pm.ode.DifferentialEquation(slope, TIMES, n_states=2, n_theta=2)
    path = solve([pm.LogNormal("start"), 1.0], pm.LogNormal("rates", shape=2))
    pm.Normal("y", path[:, 0] - path[:, 1], observed=Y)


def censored_gamma():
    lifetime = pm.Gamma.dist(pm.LogNormal("shape"), pm.LogNormal("rate"))
    pm.Censored("t", lifetime, lower=0.2, upper=6, observed=[0.2, 0.5, 2.0, 6.0])


def truncated_t():
    spread = pm.StudentT.dist(nu=1 + pm.LogNormal("nu"), mu=pm.Normal("mu"))
    pm.Truncated("y", spread, lower=-3, upper=2, observed=Y)


def censored_counts():
    counts = pm.NegativeBinomial.dist(mu=pm.LogNormal("mu"), alpha=pm.LogNormal("alpha"))
    pm.Censored("y", counts, lower=None, upper=4, observed=[0, 1, 4, 4])


def beta_cdf_in_a_scan():
    path = scan(
        lambda x, shapes: pt.betainc(shapes[0], shapes[1], x),
        outputs_info=[pm.Beta("start", 2, 2)],
        non_sequences=[pm.LogNormal("shapes", shape=2)],
        n_steps=3,
    )
    pm.Normal("y", path, observed=Y[:3])


def factors():
    loadings = pm.Normal("loadings", shape=(2, 1))
    covariance = loadings @ loadings.T + np.eye(2)
    pm.MvNormal("fixed", np.zeros(2), covariance, observed=Y.reshape(6, 2))
    pm.MvNormal("moved", pm.Normal("mu", shape=2), covariance, observed=Y.reshape(2, 3, 2))


def no_exposure():
    pm.Poisson("y", np.array([0, 1.0, 2]) * pm.LogNormal("rate"), observed=[0, 1, 3])


SCANS = [two_lags, hidden_markov, learning, runge_kutta_within_each_interval]
ONCE_ONLY = [predators, censored_gamma, truncated_t, censored_counts, beta_cdf_in_a_scan]


def built(describe):
    with pm.Model() as model:
        describe()
    density = ModelDensity(model)
    return density, 0.4 * np.random.default_rng(1).normal(size=(3, density.dim))


def differences(function, point, step=1e-4):
    steps = step * np.eye(len(point))
    return (function(point + steps) - function(point - steps)) / (2 * step)


@pytest.mark.parametrize("describe", [*SCANS, *ONCE_ONLY, factors, no_exposure])
def test_gradients_match_differences_at_a_small_multiple_of_the_cost(describe):
    density, points = built(describe)
    assert density.differentiable
    slopes = density.gradient(points)
    expected = [differences(density.log_density, point) for point in points]
    np.testing.assert_allclose(slopes, expected, rtol=1e-5, atol=1e-5)
    assert density.target.gradient_work(1000) < 8 * density._log_density.work(1000) < 2e8


@pytest.mark.parametrize("describe", [two_lags, learning, factors])
def test_second_derivatives_match_differences(describe):
    density, points = built(describe)
    assert density.twice_differentiable
    expected = differences(density.gradient, points[0])
    np.testing.assert_allclose(density.hessian(points[0]), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("describe", [predators, censored_gamma])
def test_second_derivatives_that_we_lack_are_not_offered(describe):
    assert not built(describe)[0].twice_differentiable


def test_a_loop_of_unknown_length_has_no_gradient():
    def halving():
        def step(x):
            return x / 2, until(x < 0.1)

        pm.Normal("y", scan(step, outputs_info=[pm.LogNormal("x")], n_steps=50)[-1], observed=0.0)

    assert built(halving)[0].target.gradient is None


@pytest.mark.parametrize(("a", "x"), [(0.01, 1e-9), (3, 2), (3, 200), (50, 1), (1e4, 1.01e4)])
def test_the_slope_of_the_gamma_cdf_keeps_its_digits_in_the_tails(a, x):
    def integrand(log_t):
        return (log_t - special.psi(a)) * np.exp(a * log_t - np.exp(log_t) - special.gammaln(a))

    ends = (np.log(x) - 60 / a, np.log(x)) if x < a else (np.log(x + 60 * a**0.5), np.log(x))
    expected = integrate.quad(integrand, *ends, epsabs=0)[0]
    assert ours.gamma_shape_slope(np.array([a]), np.array([x])) == pytest.approx(expected, 1e-6, 0)


@pytest.mark.parametrize(("a", "b", "x"), [(2, 3, 0.3), (2, 90, 0.7), (40, 1.5, 0.01)])
def test_the_slope_of_the_beta_cdf_keeps_its_digits_in_the_tails(a, b, x):
    def integrand(t):
        return (np.log(t) - special.psi(a) + special.psi(a + b)) * stats.beta.pdf(t, a, b)

    expected = integrate.quad(integrand, float(x > a / (a + b)), x, epsabs=0)[0]
    slope = ours.beta_shape_slope(*np.array([[a], [b], [x]]))
    assert slope == pytest.approx(expected, 1e-6, 0)


@pytest.fixture(scope="module")
def relaxation():
    solve = pm.ode.DifferentialEquation(
        lambda y, t, p: p[0] * (1 - y[0]) + p[1] * y[0] ** 2, TIMES, n_states=1, n_theta=2
    )
    return lambda *theta: solve([0.0], theta)[:, 0]


def test_a_stiff_or_exploding_point_spoils_no_other(relaxation):
    with pm.Model() as model:
        path = relaxation(pm.Normal("rate"), pm.Normal("growth"))
    points = np.array([[0.5, 0], [1e5, 0], [1, 50], [3, 0]])
    [paths] = ModelDensity(model).function([path])(points)
    np.testing.assert_allclose(paths[[0, 1, 3]], -np.expm1(-points[[0, 1, 3], :1] * TIMES), 1e-7)
    assert np.isnan(paths[2]).all()
    with model:
        pm.Potential("total", path.sum())
    slopes = ModelDensity(model).gradient(points)[[0, 1, 3], 0] + points[[0, 1, 3], 0]
    expected = np.exp(-points[[0, 1, 3], :1] * TIMES) @ TIMES
    np.testing.assert_allclose(slopes, expected, atol=1e-6)


def test_the_evidence_of_a_differential_equation(relaxation):
    y = 1 - np.exp(-0.7 * TIMES) + 0.01 * Y
    with pm.Model() as model:
        pm.Normal("y", relaxation(pt.exp(pm.Normal("log_rate")), 0.0), 0.01, observed=y)

    def log_f(log_rate):
        mean = -np.expm1(-np.exp(log_rate)[:, None] * TIMES)
        return stats.norm.logpdf(y, mean, 0.01).sum(axis=1) + stats.norm.logpdf(log_rate)

    assert_evidence(on_grid(log_f, -1, 0), model)
    assert bft.evidence(model, random_seed=1).error < 1e-3
