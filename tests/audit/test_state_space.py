"""pymc-extras' state-space models, against a Kalman filter and covariances written here."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import linalg, special, stats

import pymc_bftest as bft
from tests.exact import assert_within_error

statespace = pytest.importorskip("pymc_extras.statespace")
pytestmark = [pytest.mark.internals, pytest.mark.filterwarnings("ignore:Provided data contains")]

RNG = np.random.default_rng(0)
LEVEL = RNG.normal(0, 0.5, (30, 2)).cumsum(axis=0) + RNG.normal(0, 0.7, (30, 2))
GAPS = np.where(RNG.random((30, 2)) < 0.2, np.nan, LEVEL)
NOISE = RNG.normal(size=31)
SERIES = NOISE[1:] + 0.6 * NOISE[:-1]


def evidence(model, **options):
    return bft.evidence(model, random_seed=1, progressbar=False, **options)


def frame(y, names):
    index = pd.date_range("2000", periods=len(y), freq="YS")
    return pd.DataFrame(y.reshape(len(y), -1), index, names)


def nodes(low, high, count=60):
    x, weights = special.roots_legendre(count)
    return low + (high - low) * (x + 1) / 2, weights * (high - low) / 2


def local_level(y, start=float, spread=4, **options):
    names = ["a", "b"][: y.shape[1]]
    parts = statespace.structural
    level = parts.LevelTrend(order=1, innovations_order=1, name="level", observed_state_names=names)
    noise = parts.MeasurementError(name="obs", observed_state_names=names)
    system = (level + noise).build(verbose=False, **options)
    with pm.Model(coords=system.coords) as model:
        pm.Deterministic("P0", spread * pt.eye(len(names), dtype="float64"))
        for name, value in [
            ("initial_level", start()),
            ("sigma_level", pm.HalfNormal("step")),
            ("sigma_obs", pm.HalfNormal("noise")),
        ]:
            pm.Deterministic(name, pt.full(system.param_info[name]["shape"], value, "float64"))
        system.build_statespace_graph(frame(y, names))
    return model


def local_level_evidence(y):
    x, weights = nodes(0, 4, 120)
    step, noise = np.meshgrid(x, x)
    log_f = stats.halfnorm.logpdf(step) + stats.halfnorm.logpdf(noise)
    for series in y.T:
        mean, variance = 0.0, 4.0
        for value in series:
            if not np.isnan(value):
                log_f += stats.norm.logpdf(value, mean, np.sqrt(variance + noise**2))
                gain = variance / (variance + noise**2)
                mean, variance = mean + gain * (value - mean), (1 - gain) * variance
            variance = variance + step**2
    return special.logsumexp(log_f, b=np.outer(weights, weights))


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (LEVEL[:, :1], {}),
        (GAPS[:, :1], {}),
        (GAPS, {}),
        (GAPS, {"filter_type": "univariate", "missing_fill_value": 77.0}),
        pytest.param(GAPS[:, :1], {"filter_type": "cholesky"}, marks=pytest.mark.slow),
    ],
)
def test_a_local_level(y, options):
    result = evidence(local_level(y, **options))
    # The filter adds 1e-8 to each variance.
    assert_within_error(result, local_level_evidence(y), 1e-6)
    assert result.error < 0.005
    assert result.observations.size == np.isfinite(y).sum()


def test_the_convergent_filter_needs_no_declaration():
    # Its loop has a stopping rule and is evaluated one point at a time, so nothing is left free.
    model = pm.do(local_level(LEVEL[:, :1], filter_type="convergent"), {"step": 0.5, "noise": 0.7})
    times = np.arange(30)
    cov = 4 + 0.25 * np.minimum.outer(times, times) + 0.49 * np.eye(30)
    assert_within_error(
        evidence(model), stats.multivariate_normal.logpdf(LEVEL[:, 0], cov=cov), 1e-6
    )


def arma(prior, ma):
    system = statespace.BayesianSARIMAX((1, 0, int(bool(ma))), verbose=False)
    with pm.Model(coords=system.coords) as model:
        prior("ar_params", shape=1)
        if ma:
            pm.Deterministic("ma_params", pt.constant(np.array([ma])))
        pm.HalfNormal("sigma_state")
        system.build_statespace_graph(frame(SERIES, system.observed_states))
    return model


def arma_evidence(prior, ma):
    """From the autocovariances, with the prior restricted to stationary coefficients."""
    (phis, by_phi), (sigma, by_sigma) = nodes(-1, 1, 100), nodes(0.2, 3)
    heights = []
    for phi in phis:
        first = (1 + phi * ma) * (phi + ma) * phi ** np.arange(len(SERIES) - 1)
        cov = linalg.toeplitz(np.r_[1 + 2 * phi * ma + ma**2, first]) / (1 - phi**2)
        scaled = stats.multivariate_normal.pdf(SERIES / sigma[:, None], cov=cov)
        heights.append(by_sigma @ (scaled / sigma ** len(SERIES) * stats.halfnorm.pdf(sigma)))
    return np.log(by_phi @ (heights * prior.pdf(phis)) / (prior.cdf(1) - prior.cdf(-1)))


@pytest.mark.parametrize("ma", [0.0, 0.4])
@pytest.mark.parametrize(
    ("prior", "twin"),
    [
        (lambda name, shape: pm.Uniform(name, -1, 1, shape=shape), stats.uniform(-1, 2)),
        (pm.Normal, stats.norm()),
    ],
)
def test_sarimax(prior, twin, ma):
    result = evidence(arma(prior, ma))
    assert_within_error(result, arma_evidence(twin, ma), 1e-6)
    assert result.error < 0.01


def test_a_series_with_gaps_is_compared_with_a_plain_model_of_its_values():
    y = GAPS[:, 0][~np.isnan(GAPS[:, 0])]
    with pm.Model() as flat:
        pm.Normal("y", 0, 2, observed=y)
    result = bft.bayes_factor(local_level(GAPS[:, :1]), flat, random_seed=1)
    truth = local_level_evidence(GAPS[:, :1]) - stats.norm.logpdf(y, 0, 2).sum()
    assert abs(result.log_bf - truth) < 4 * result.error + 4e-6


def test_a_likelihood_that_is_not_the_filter_of_the_data_is_refused():
    with pytest.raises(bft.UnsupportedModelError, match="other data than it observes"):
        evidence(pm.observe(local_level(LEVEL[:, :1]), {"obs": LEVEL[:, 1:]}))
    with pm.Model() as model:
        means, covs = np.zeros((30, 1)), np.ones((30, 1, 1))
        dist = statespace.filters.distributions.SequenceMvNormal
        dist("obs", mus=means, covs=covs, logp=-pt.full(30, pm.Normal("a") ** 2), observed=means)
    with pytest.raises(bft.UnsupportedModelError, match="normalized="):
        evidence(model)


def test_a_free_initial_state_is_integrated_too():
    y = LEVEL[:, :1]
    model = local_level(y, start=lambda: pm.Normal("start", 0, 3**0.5), spread=1)
    result = evidence(model)
    assert len(model.free_RVs) == 3
    assert_within_error(result, local_level_evidence(y), 1e-6)
    assert result.error < 0.005


def test_a_vector_autoregression():
    y, names = LEVEL[1:] - LEVEL[:-1], ["a", "b"]
    shape, noise = np.array([[1.0, 0.3], [-0.2, 0.5]]), np.array([[1.0, 0.2], [0.2, 1.5]])
    system = statespace.BayesianVARMAX(
        (1, 0), endog_names=names, stationary_initialization=True, verbose=False
    )
    with pm.Model(coords=system.coords) as model:
        pm.Deterministic("ar_params", pm.Uniform("size", -0.9, 0.9) * shape[:, None, :])
        pm.Deterministic("state_cov", pt.constant(noise))
        system.build_statespace_graph(frame(y, names))
    sizes, weights = nodes(-0.9, 0.9)
    heights = [
        stats.multivariate_normal.pdf(y[0], cov=linalg.solve_discrete_lyapunov(A, noise))
        * stats.multivariate_normal.pdf(y[1:] - y[:-1] @ A.T, cov=noise).prod()
        for A in sizes[:, None, None] * shape
    ]
    assert_within_error(evidence(model), np.log(weights @ heights / 1.8), 1e-6)
