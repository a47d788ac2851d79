import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import pymc_bftest as bft
from references.evidence import CASES
from tests.exact import SHAPE, as_posterior, assert_within_error

BETA_BINOMIAL = stats.betabinom.logpmf(7, 20, 2, 2)
WITHOUT_OUTSIDE_DATA = [name for name in CASES if not name.startswith(("pima", "radon"))]


def coin(name="p"):
    with pm.Model() as model:
        pm.Binomial("successes", n=20, p=pm.Beta(name, 2, 2), observed=7)
    return model


def coin_draws(name="p", seed=0):
    return as_posterior(**{name: np.random.default_rng(seed).beta(9, 15, SHAPE)})


@pytest.fixture
def no_sampling(monkeypatch):
    monkeypatch.setattr(pm, "sample", lambda *a, **k: pytest.fail("pm.sample was called"))


@pytest.mark.parametrize("name", WITHOUT_OUTSIDE_DATA)
def test_known_evidence_without_draws(name, no_sampling):
    case = CASES[name]
    result = bft.evidence(case.build(), random_seed=1)
    assert_within_error(result, case.log_evidence, case.uncertainty)
    assert result.error < 0.001


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["sleep_t_test", "poisson_glmm", "change_point", "mixture_unordered"]
)
def test_known_evidence_by_bridge_on_its_own_run(name):
    case = CASES[name]
    result = bft.evidence(case.build(), method="bridge", random_seed=1, progressbar=False)
    assert result.method == "bridge"
    assert_within_error(result, case.log_evidence, case.uncertainty)


@pytest.mark.slow
def test_a_sampled_funnel_is_right_or_marked():
    case = CASES["eight_schools_funnel"]
    with case.build():
        idata = pm.sample(random_seed=1, chains=4, quiet=True)
        assert_within_error(bft.evidence(idata), case.log_evidence, case.uncertainty)
        with pytest.warns(bft.UnreliableResultWarning):
            result = bft.evidence(idata, method="bridge", target_error=0.02, on_failure="warn")
    assert not result.reliable
    assert_within_error(result, case.log_evidence, case.uncertainty, largest_error=0.3)


@pytest.mark.internals
@pytest.mark.parametrize("sampler", ["pymc", "nutpie", "slice"])
def test_draws_from_each_sampler_and_from_a_file(sampler, tmp_path):
    with coin():
        choice = {"step": pm.Slice()} if sampler == "slice" else {"nuts_sampler": sampler}
        idata = pm.sample(chains=2, cores=1, random_seed=1, quiet=True, **choice)
        idata.to_netcdf(tmp_path / "trace.nc")
        direct, reloaded = (
            bft.evidence(draws, method="bridge", random_seed=1)
            for draws in (idata, xr.load_datatree(tmp_path / "trace.nc"))
        )
    assert_within_error(direct, BETA_BINOMIAL)
    assert reloaded.log_evidence == direct.log_evidence


def test_two_hundred_means_from_five_hundred_draws():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", shape=200), 1, observed=np.zeros(200))
    idata = as_posterior(mu=np.random.default_rng(0).normal(0, 0.5**0.5, (1, 500, 200)))
    for method in ("analytic", "laplace", "bridge"):
        result = bft.evidence(idata, model=model, method=method, random_seed=1)
        assert result.method == method
        assert_within_error(result, 200 * stats.norm.logpdf(0, scale=2**0.5))


def test_a_seed_fixes_the_answer_and_names_do_not_matter():
    first, again, renamed = (
        bft.evidence(coin_draws(name), model=coin(name), method="bridge", random_seed=3)
        for name in ("p", "p", "1|odd name")
    )
    assert first.log_evidence == again.log_evidence == renamed.log_evidence


def test_model_and_draws_are_left_alone():
    model, idata = coin(), coin_draws()
    before, variables = idata.copy(deep=True), dict(model.named_vars)
    bft.evidence(idata, model=model, method="bridge")
    assert idata.identical(before)
    assert dict(model.named_vars) == variables


def test_a_simple_hypothesis_is_its_likelihood():
    with pm.Model() as model:
        pm.Binomial("successes", n=20, p=0.5, observed=7)
    for method in ("auto", "analytic", "laplace", "bridge"):
        result = bft.evidence(model, method=method)
        assert (result.error, result.method) == (0, "analytic")
        assert result.log_evidence == pytest.approx(stats.binom.logpmf(7, 20, 0.5))


def test_analytic_names_what_is_in_the_way():
    with pytest.raises(bft.UnsupportedModelError, match="'tau'"):
        bft.evidence(CASES["eight_schools"].build(), method="analytic")


def test_laplace_matches_the_formula_and_splits_it():
    result = bft.evidence(coin(), method="laplace", random_seed=1)
    # On the logit scale the integrand is p^9 (1 - p)^15, with its mode at 9/24.
    p = 9 / 24
    fit = stats.binom.logpmf(7, 20, p)
    occam = np.log(6 * (p * (1 - p)) ** 2) + np.log(2 * np.pi / (24 * p * (1 - p))) / 2
    assert result.log_evidence == pytest.approx(fit + occam, abs=1e-8)
    assert (result.log_fit, result.log_occam) == pytest.approx((fit, occam), abs=0.01)
    assert result.error_is_bound
    gap = abs(result.log_evidence - BETA_BINOMIAL)
    assert gap <= result.error < 1.5 * gap


@pytest.mark.parametrize("name", ["eight_schools_funnel", "eight_schools", "conjugate_100"])
def test_laplace_refuses_where_it_is_far_off(name):
    with pytest.raises(bft.DiagnosticError, match="auto"):
        bft.evidence(CASES[name].build(), method="laplace", random_seed=1)


def test_a_target_error_is_met_or_priced():
    arguments = {"idata": coin_draws(), "model": coin(), "method": "bridge", "random_seed": 1}
    result = bft.evidence(target_error=1e-5, **arguments)
    assert result.error <= 1e-5
    assert_within_error(result, BETA_BINOMIAL)
    with pytest.raises(bft.DiagnosticError, match=r"times this work.*effort"):
        bft.evidence(target_error=1e-13, effort=0.05, **arguments)


def unconverged():
    idata = coin_draws()
    idata["posterior"]["p"].values = np.sort(idata["posterior"]["p"].values)
    return idata


def test_failed_checks_raise_or_mark():
    with pytest.raises(bft.DiagnosticError, match=r"R-hat.*'p'"):
        bft.evidence(unconverged(), model=coin(), method="bridge")
    with pytest.warns(bft.UnreliableResultWarning, match="R-hat"):
        result = bft.evidence(unconverged(), model=coin(), method="bridge", on_failure="warn")
    assert not result.reliable
    assert "NOT RELIABLE" in repr(result)


def test_too_few_draws():
    with pytest.raises(bft.DiagnosticError, match="too few"):
        bft.evidence(coin_draws().isel(draw=slice(30)), model=coin(), method="bridge")


def test_divergences_widen_the_error_and_then_fail():
    def with_divergences(count):
        idata = coin_draws()
        flags = np.arange(np.prod(SHAPE)).reshape(SHAPE) < count
        idata["sample_stats"] = as_posterior(diverging=flags)["posterior"].to_dataset()
        return bft.evidence(idata, model=coin(), method="bridge", random_seed=1)

    assert with_divergences(20).error > 2 * with_divergences(0).error
    with pytest.raises(bft.DiagnosticError, match="divergences 400"):
        with_divergences(400)


@pytest.mark.slow
def test_auto_repairs_bad_draws_with_a_run_of_its_own():
    counts = np.arange(1, 7)
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1, shape=6).cumsum(), observed=counts)
        reference = bft.evidence(random_seed=1)
        idata = pm.sample(chains=4, random_seed=1, quiet=True)
    order = np.argsort(idata["posterior"]["rate"].values[0, :, 0])
    drifting = idata.isel(chain=[0], draw=order)
    result = bft.evidence(drifting, model=model, random_seed=1, progressbar=False)
    assert "set aside" in result.notes[-1]
    assert_within_error(result, reference.log_evidence, reference.error)


@pytest.mark.parametrize("components", [2, 6])
def test_labellings_that_no_chain_visited(components):
    """The clusters are so far apart that each labelling's integral has a closed form."""
    rng, size, spread = np.random.default_rng(0), 10, 100.0
    y = rng.normal(30.0 * np.arange(components), size=(size, components))
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, spread, shape=components)
        pm.NormalMixture("y", np.full(components, 1 / components), mu, 1, observed=y.ravel())
    precision = size + spread**-2
    draws = rng.normal(y.sum(axis=0) / precision, precision**-0.5, (*SHAPE, components))
    one = stats.multivariate_normal(cov=np.eye(size) + spread**2).logpdf(y.T).sum()
    truth = one - y.size * np.log(components) + special.gammaln(components + 1)
    result = bft.evidence(as_posterior(mu=draws), model=model, method="bridge", random_seed=1)
    assert_within_error(result, truth)
    assert result.error < 0.002


def test_a_periodic_likelihood_with_dozens_of_modes(no_sampling):
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 30, 40)
    y = rng.normal(0.5 * np.sin(2.3 * t))
    with pm.Model() as model:
        pm.Normal("y", 0.5 * pm.math.sin(pm.Uniform("w", 0, 6) * t), 1, observed=y)
    grid = (np.arange(20_000) + 0.5)[:, None] * 6 / 20_000
    truth = special.logsumexp(stats.norm.logpdf(y, 0.5 * np.sin(grid * t)).sum(1), b=1 / len(grid))
    assert_within_error(bft.evidence(model, random_seed=1), truth, 1e-7)


def test_a_continuous_switch_point(no_sampling):
    """The likelihood is a staircase, with no peak to climb to."""
    y = np.array([0.2, -0.4, 0.3, 2.2, 1.6, 2.5])
    with pm.Model() as model:
        pm.Normal("y", 2.0 * (np.arange(6) > pm.Uniform("at", 0, 5)), 1, observed=y)
    steps = [stats.norm.logpdf(y, 2.0 * (np.arange(6) > k)).sum() for k in range(5)]
    assert_within_error(bft.evidence(model, random_seed=1), special.logsumexp(steps, b=1 / 5))


def test_every_turn_of_an_angle_under_a_wide_prior(no_sampling):
    angles = np.array([0.3, 0.9, 0.5, 0.1, 0.7])
    with pm.Model() as model:
        mean = pm.math.cos(pm.Normal("phase", 0, 10) - angles)
        pm.Normal("y", mean, pm.LogNormal("s", -1, 0.3), observed=np.ones(5))
    phase, s = np.meshgrid(np.linspace(-70, 70, 7001), np.linspace(-3, 1, 101), sparse=True)
    joint = sum(stats.norm.logpdf(1, np.cos(phase - angle), np.exp(s)) for angle in angles)
    joint += stats.norm.logpdf(phase, 0, 10) + stats.norm.logpdf(s, -1, 0.3)
    for seed in range(3):
        result = bft.evidence(model, random_seed=seed)
        assert_within_error(result, special.logsumexp(joint, b=0.02 * 0.04), 1e-6)


def test_the_narrow_spike_of_a_mixture_prior(no_sampling):
    scales = np.array([0.001, 1.0])
    with pm.Model() as model:
        pm.Normal("y", pm.NormalMixture("b", [0.5, 0.5], 0, scales), 0.2, observed=0.8)
    truth = np.log(stats.norm.pdf(0.8, 0, np.hypot(scales, 0.2)).mean())
    assert_within_error(bft.evidence(model, random_seed=1), truth)


def test_a_prior_so_vague_that_every_draw_of_it_is_impossible(no_sampling):
    x, y = np.array([-900.0, -400, 300, 800]), np.array([0, 1, 0, 1])
    with pm.Model() as model:
        pm.Bernoulli("y", pm.math.invprobit(pm.Normal("b", 0, 100) * x), observed=y)
    grid, step = np.linspace(-0.02, 0.02, 4001, retstep=True)
    joint = special.log_ndtr(grid[:, None] * x * (2 * y - 1)).sum(1) + stats.norm.logpdf(
        grid, 0, 100
    )
    assert_within_error(bft.evidence(model, random_seed=1), special.logsumexp(joint, b=step), 1e-7)


def test_an_interrupted_run_is_not_used():
    def press_ctrl_c(trace, draw):
        if draw.draw_idx == 1500:
            raise KeyboardInterrupt

    interrupted = {"nuts_sampler": "pymc", "cores": 1, "callback": press_ctrl_c}
    with pytest.raises(KeyboardInterrupt):
        bft.evidence(coin(), method="bridge", sample_kwargs=interrupted, progressbar=False)


@pytest.mark.parametrize(
    ("keywords", "named"),
    [
        ({"method": "harmonic"}, "'bridge'"),
        ({"target_error": -1}, "target_error"),
        ({"on_failure": "ignore"}, "on_failure"),
        ({"random_seed": "abc"}, "random_seed"),
        ({"effort": 0}, "effort"),
    ],
)
def test_bad_arguments_are_named(keywords, named):
    with pytest.raises(bft.InputError, match=named):
        bft.evidence(coin(), **keywords)


@pytest.mark.parametrize("with_draws", [False, True])
def test_a_mirror_mode_is_found_on_large_data(with_draws):
    """The means are separate variables, so only a search can find their swap."""
    rng, size = np.random.default_rng(0), 3000
    y = rng.normal([-15.0, 15.0], size=(size, 2))
    with pm.Model() as model:
        means = pm.math.stack([pm.Normal(name, 0, 20) for name in "ab"])
        pm.NormalMixture("y", [0.5, 0.5], means, 1, observed=y.ravel())
    precision = size + 20.0**-2
    centres = y.sum(axis=0) / precision
    # The marginal likelihood is likelihood times prior over posterior, at any point.
    one = stats.norm.logpdf(y, centres).sum() + stats.norm.logpdf(centres, 0, 20).sum()
    one -= 2 * stats.norm.logpdf(0, scale=precision**-0.5)
    a, b = rng.normal(centres[:, None, None], precision**-0.5, (2, *SHAPE))
    for seed in range(2):
        idata, method = (as_posterior(a=a, b=b), "bridge") if with_draws else (None, "auto")
        result = bft.evidence(idata, model=model, method=method, effort=0.2, random_seed=seed)
        assert_within_error(result, one - y.size * np.log(2) + np.log(2), 1e-7)
