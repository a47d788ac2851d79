import itertools

import mpmath as mp
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pymc import testing
from pymc.logprob.utils import ParameterValueError
from scipy import integrate, optimize, stats

import pymc_bftest as bft
from tests.distributions import truth

pytestmark = pytest.mark.internals

#: The standard density of each law, up to a constant, and the arguments that select it.
LAWS = {
    "moment": (bft.Moment, {}, lambda z: z**2 * mp.exp(-(z**2) / 2)),
    "moment 3": (bft.Moment, {"order": 3}, lambda z: z**6 * mp.exp(-(z**2) / 2)),
    "moment 40": (bft.Moment, {"order": 40}, lambda z: z**80 * mp.exp(-(z**2) / 2)),
    "inverse": (bft.InverseMoment, {}, lambda z: mp.exp(-1 / z**2) / z**2),
    "exponential": (bft.ExponentialMoment, {}, lambda z: mp.exp(-1 / z**2 - z**2 / 2)),
}
PDFS = {
    bft.Moment: truth.moment_pdf,
    bft.InverseMoment: truth.inverse_moment_pdf,
    bft.ExponentialMoment: truth.exponential_moment_pdf,
}


def mass_beyond(density, z):
    """Scaled by the density at z, since mpmath's tolerance is absolute."""
    z = mp.mpf(z)
    start = max(z, 1)
    knots = sorted({z, *(start + k / start for k in (0, 1, 4, 16, 64)), 2 * start + 64})
    return mp.quad(lambda x: density(x) / density(start), [*knots, mp.inf]) * density(start)


@pytest.mark.parametrize("name", LAWS)
def test_densities_and_tails_hold_far_out_at_every_scale(name):
    law, options, density = LAWS[name]
    z = np.array([0.05, 0.7, 1.19, 3, 14, 16, 22, 45, 1000])
    sigma = np.array([[1e-6], [1], [1e6]])
    with mp.workdps(25):
        total = 2 * mass_beyond(density, 1e-9)
        logp = np.array([float(mp.log(density(mp.mpf(x)) / total)) for x in z])
        tail = np.array([float(mp.log(mass_beyond(density, x) / total)) for x in z])
    dist = law.dist(0, sigma, **options)
    graphs = [pm.logp(dist, z * sigma) + np.log(sigma), pm.logcdf(dist, -z * sigma)]
    graphs += [pm.logccdf(dist, z * sigma), pm.logcdf(dist, z * sigma)]
    expected = [logp, tail, tail, np.log1p(-np.exp(tail))]
    for found, wanted in zip(pytensor.function([], graphs)(), expected, strict=True):
        np.testing.assert_allclose(found, np.broadcast_to(wanted, found.shape), 1e-9, 1e-300)


@pytest.mark.parametrize("name", LAWS)
def test_quantiles_invert_the_cdf(name):
    law, options, _ = LAWS[name]
    p, sigma = pt.dscalar(), pt.dscalar()
    dist = law.dist(0, sigma, **options)
    round_trip = pytensor.function([p, sigma], pm.logcdf(dist, pm.icdf(dist, p)))

    @settings(max_examples=40, derandomize=True, deadline=None, database=None)
    @given(st.floats(-600, -1e-9) | st.floats(-0.7, -0.69), st.floats(-6, 6))
    def holds(log_p, log_sigma):
        assert round_trip(np.exp(log_p), 10**log_sigma) == pytest.approx(log_p, 1e-9, 1e-15)

    holds()
    edges = pm.icdf(law.dist(2, 1, **options), [0, 0.5, 1]).eval()
    assert edges.tolist() == [-np.inf, 2, np.inf]


def cdf_by_quadrature(law, value, mu, sigma, **options):
    z = abs(value - mu) / sigma
    if z in (0, np.inf):
        return np.log(0.5) if z == 0 else np.log(value > mu)
    density = {bft.Moment: lambda x: x ** (2 * options["order"]) * mp.exp(-(x**2) / 2)}.get(law)
    density = density or next(d for each, _, d in LAWS.values() if each is law)
    tail = mass_beyond(density, z) / (2 * mass_beyond(density, 1e-9))
    return float(mp.log(tail) if value < mu else mp.log1p(-tail))


@pytest.mark.slow
@pytest.mark.parametrize("law", PDFS)
def test_pymcs_own_checks(law):
    domains = {"mu": testing.Domain([-np.inf, -1, 0.3, np.inf]), "sigma": testing.Rplusbig}
    if law is bft.Moment:
        domains["order"] = testing.Domain([0, 1, 2, np.inf], dtype="float64")

    def logp(value, mu, sigma, **options):
        z = mp.mpf(abs(value - mu) / sigma)
        if z == 0 or law is bft.Moment:
            return np.log(PDFS[bft.Moment](value - mu, sigma, int(options.get("order", 1))))
        inverse = law is bft.InverseMoment
        rest = (
            -mp.log(mp.sqrt(mp.pi) * z**2) if inverse else np.sqrt(2) + stats.norm.logpdf(float(z))
        )
        return float(rest - 1 / z**2 - np.log(sigma))

    def quantile(q, mu, sigma, **options):
        def miss(x):
            return integrate.quad(PDFS[law], 0, x, (1, *map(int, options.values())))[0] - abs(
                q - 0.5
            )

        return mu if q == 0.5 else mu + sigma * np.sign(q - 0.5) * optimize.brentq(miss, 1e-3, 100)

    with np.errstate(divide="ignore"):
        testing.check_logp(law, testing.R, domains, logp, n_samples=30)
        testing.check_logcdf(
            law, testing.R, domains, lambda **kw: cdf_by_quadrature(law, **kw), n_samples=10
        )
    testing.check_icdf(law, domains, quantile, n_samples=10)


@pytest.mark.parametrize("law", PDFS)
class TestEachLaw:
    def test_draws_follow_the_density(self, law):
        draws = pm.draw(law.dist(1, 0.5, shape=20_000), random_seed=1)
        edges = np.array([-np.inf, -1.5, -0.8, -0.5, -0.3, 0, 0.3, 0.5, 0.8, 1.5, np.inf])
        shares = [integrate.quad(PDFS[law], *pair, (0.5,))[0] for pair in itertools.pairwise(edges)]
        counts = np.histogram(draws - 1, edges)[0]
        assert stats.chisquare(counts, 20_000 * np.array(shares) / sum(shares)).pvalue > 1e-3

    def test_the_scale_can_be_set_by_what_it_means(self, law):
        x = np.linspace(1.001, 2, 1000)
        assert x[pm.logp(law.dist(1, mode=0.3), x).eval().argmax()] == pytest.approx(1.3)
        dist = law.dist(1, negligible=[0.2, 3], negligible_prob=0.05)
        within = 1 - 2 * np.exp(pm.logcdf(dist, [0.8, -2]).eval())
        np.testing.assert_allclose(within, 0.05)

    def test_broadcasting_dims_and_random_parameters(self, law):
        with pm.Model(coords={"row": range(2), "term": list("abc")}) as model:
            b = law("b", [0, 1, 2], pm.HalfNormal("sigma"), dims=("row", "term"))
            prior = pm.sample_prior_predictive(5, random_seed=1).prior
        assert prior["b"].dims[2:] == ("row", "term")
        assert len(np.unique(prior["b"])) == 30
        assert np.isfinite(model.compile_logp()(model.initial_point()))
        assert pm.distributions.shape_utils.change_dist_size(b, 4, True).type.shape[0] == 4

    def test_invalid_parameters_are_caught(self, law):
        for function in (pm.logp, pm.logcdf, pm.icdf):
            with pytest.raises(ParameterValueError):
                function(law.dist(0, -1), 0.3).eval()
        with pytest.raises(ValueError, match="sigma > 0"):
            pm.draw(law.dist(0, -1))

    def test_one_sided_with_a_random_scale(self, law):
        with pm.Model() as model:
            b = pm.Truncated("b", law.dist(0, pm.HalfNormal("sigma")), lower=0)
        point = {"sigma_log__": np.log(0.5), "b_interval__": 0.0}
        assert model.compile_logp([b])(point) == pytest.approx(np.log(2 * PDFS[law](1.0, 0.5)))
        assert np.isfinite(model.compile_dlogp()(point)).all()
        assert (pm.draw(b, 20, random_seed=1) > 0).all()


@pytest.mark.parametrize(
    ("law", "tau"),
    [(bft.Moment, 0.348336), (bft.InverseMoment, 0.132698), (bft.ExponentialMoment, 0.119079)],
)
def test_sigma_squared_is_mombfs_tau(law, tau):
    assert law.dist(negligible=0.2).owner.inputs[3].eval() ** 2 == pytest.approx(tau, abs=1e-6)


@pytest.mark.parametrize("order", [0, 1.5])
def test_the_order_is_a_whole_number(order):
    with pytest.raises(ParameterValueError, match="order"):
        pm.logp(bft.Moment.dist(order=order), 1).eval()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigma": 1, "mode": 2}, "only one"),
        ({"negligible_prob": 0.1}, "needs negligible"),
        ({"negligible": 1, "negligible_prob": 1}, "between 0 and 1"),
        ({"tau": 0.348}, "sqrt"),
        ({"sigma": np.nan}, "missing"),
    ],
)
def test_unclear_scales_are_refused(options, message):
    with pytest.raises(bft.InputError, match=message):
        bft.Moment.dist(**options)


class TestMomentSizes(testing.BaseTestDistributionRandom):
    pymc_dist = bft.Moment
    pymc_dist_params = expected_rv_op_params = {"mu": 1.0, "sigma": 2.0, "order": 2.0}  # noqa: RUF012
    checks_to_run = ("check_pymc_params_match_rv_op", "check_rv_size")


class TestInverseMomentSizes(TestMomentSizes):
    pymc_dist = bft.InverseMoment
    pymc_dist_params = expected_rv_op_params = {"mu": 1.0, "sigma": 2.0}  # noqa: RUF012


class TestExponentialMomentSizes(TestInverseMomentSizes):
    pymc_dist = bft.ExponentialMoment
