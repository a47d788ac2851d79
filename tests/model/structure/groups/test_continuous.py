import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_bftest as bft
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.prior_draws import prior_points
from pymc_bftest.model.structure.groups import integrate_groups

pytestmark = pytest.mark.internals

RNG = np.random.default_rng(7)
GROUPS = 12
GROUP = RNG.permutation(np.repeat(np.arange(GROUPS - 1), 6))  # the last group has no rows
MEMBER = np.eye(GROUPS)[GROUP]
X = RNG.normal(size=len(GROUP))
ETA = 0.3 + RNG.normal(size=GROUPS)[GROUP]
BINARY = RNG.binomial(1, special.expit(ETA))
COUNTS = RNG.poisson(np.exp(ETA))
REAL = ETA + 0.5 * RNG.standard_t(4, size=len(GROUP))
TRIALS = RNG.integers(1, 30, size=GROUPS)
SUCCESSES = RNG.binomial(TRIALS, RNG.beta(1, 4, size=GROUPS))


def reduced(model):
    density = ModelDensity(model)
    points = prior_points(density, 128, np.random.default_rng(0))
    return integrate_groups(density, points, posterior=False)


def hyperpriors():
    return pm.Normal("mu"), pt.exp(pm.Normal("log_sd"))


def by_grid(points, log_likelihood):
    """The marginal of (mu, log_sd) for normal effects, by a dense grid for each group."""
    results = []
    for mu, log_sd in points:
        sd = np.exp(log_sd)
        low, high = min(mu - 9 * sd, -5), max(mu + 9 * sd, 5)
        effect, step = np.linspace(low, high, 6001, retstep=True)
        rows = np.maximum(log_likelihood(effect[:, None]), -1e300)
        each = rows @ MEMBER + stats.norm.logpdf(effect, mu, sd)[:, None]
        results.append((special.logsumexp(each, axis=0) + np.log(step)).sum())
    return np.array(results) + stats.norm.logpdf(points).sum(axis=1)


LIKELIHOODS = {
    "logistic": (
        lambda eta: pm.Bernoulli("y", logit_p=eta, observed=BINARY),
        lambda eta: special.log_expit(eta * (2 * BINARY - 1)),
    ),
    "poisson": (
        lambda eta: pm.Poisson("y", pt.exp(eta), observed=COUNTS),
        lambda eta: stats.poisson.logpmf(COUNTS, np.exp(eta)),
    ),
    "zero_inflated": (
        lambda eta: pm.ZeroInflatedPoisson("y", psi=0.8, mu=pt.exp(eta), observed=COUNTS),
        lambda eta: np.logaddexp(
            np.log(0.8) + stats.poisson.logpmf(COUNTS, np.exp(eta)),
            np.where(COUNTS == 0, np.log(0.2), -np.inf),
        ),
    ),
    "student": (
        lambda eta: pm.StudentT("y", nu=4, mu=eta, sigma=0.5, observed=REAL),
        lambda eta: stats.t.logpdf(REAL, 4, eta, 0.5),
    ),
    "scale": (
        lambda eta: pm.Normal("y", 0, pt.exp(eta), observed=REAL),
        lambda eta: stats.norm.logpdf(REAL, 0, np.exp(eta)),
    ),
    "summed_potential": (
        lambda eta: pm.Potential("y", -0.5 * pt.sum((REAL - eta) ** 4) + 1),
        lambda eta: -0.5 * (REAL - eta) ** 4 + 1 / len(REAL),
    ),
}
FORMS = {
    "centred": lambda mu, sd: pm.Normal("u", mu, sd, shape=GROUPS)[GROUP],
    "non_centred": lambda mu, sd: mu + sd * pm.Normal("u", shape=GROUPS)[GROUP],
    "design_matrix": lambda mu, sd: mu + MEMBER @ pm.Normal("u", 0, sd, shape=GROUPS),
    "log_normal": lambda mu, sd: pt.log(pm.LogNormal("u", mu, sd, shape=GROUPS))[GROUP],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("family", LIKELIHOODS)
def test_one_effect_a_group_matches_a_dense_grid(family, form):
    observe, log_likelihood = LIKELIHOODS[family]
    with pm.Model() as model:
        observe(FORMS[form](*hyperpriors()))
    reduction = reduced(model)
    assert list(reduction.kept) == [0, 1]
    assert reduction.error < 2e-5
    near = np.array([[0.3, 0.0], [0.0, -0.3], [0.5, 0.2]])
    np.testing.assert_allclose(
        reduction.target.log_density(near), by_grid(near, log_likelihood), rtol=0, atol=1e-4
    )
    far = np.array([[6.0, 0.0], [-8.0, 1.0], [0.0, 2.5], [1.0, -4.0]])
    np.testing.assert_allclose(
        reduction.target.log_density(far), by_grid(far, log_likelihood), rtol=1e-3
    )


@pytest.mark.parametrize("form", ["centred", "non_centred"])
def test_evidence_of_a_logistic_mixed_model(form):
    observe, log_likelihood = LIKELIHOODS["logistic"]
    with pm.Model() as model:
        observe(FORMS[form](*hyperpriors()))
    # Gauss-Hermite under the prior is an independent route when each group has so few rows.
    z, weights = special.roots_hermitenorm(400)
    mu, log_sd = np.arange(-4, 4.1, 0.2), np.arange(-6, 3.1, 0.25)
    total = 0.0
    for scale in log_sd:
        rows = log_likelihood((mu[:, None] + np.exp(scale) * z)[..., None])
        each = weights @ np.exp(rows @ MEMBER) / weights.sum()
        total += each.prod(axis=1) @ stats.norm.pdf(mu) * stats.norm.pdf(scale) * 0.2 * 0.25
    result = bft.evidence(model, random_seed=1)
    assert result.error < 1e-4
    assert result.log_evidence == pytest.approx(np.log(total), abs=3 * result.error + 1e-6)


@pytest.mark.parametrize("form", ["centred", "non_centred", "separate"])
@pytest.mark.parametrize("size", [2, 3])
def test_varying_slopes_match_a_product_rule_under_the_prior(size, form):
    design = np.column_stack([np.ones_like(X), X, np.sin(3 * X)])[:, :size]
    root = np.tril(0.3 * np.ones((size, size))) + 0.3 * np.eye(size)
    with pm.Model() as model:
        mu, sd = hyperpriors()
        if form == "centred":
            effects = pm.MvNormal("u", np.zeros(size), chol=sd * root, shape=(GROUPS, size))
        elif form == "non_centred":
            effects = (sd * root @ pm.Normal("u", shape=(size, GROUPS))).T
        else:
            columns = [pm.Normal(f"u{i}", shape=GROUPS) for i in range(size)]
            effects = sd * pt.stack(columns, axis=1) @ root.T
        pm.Bernoulli("y", logit_p=mu + (effects[GROUP] * design).sum(axis=1), observed=BINARY)
    reduction = reduced(model)
    z, weights = special.roots_hermitenorm(32)
    grid = np.indices((32,) * size).reshape(size, -1)
    eta = 0.3 + np.exp(-0.2) * (design @ root @ z[grid]).T
    each = np.exp(special.log_expit(eta * (2 * BINARY - 1)) @ MEMBER)
    expected = np.log((weights[grid] / weights.sum()).prod(axis=0) @ each).sum()
    expected += stats.norm.logpdf([0.3, -0.2]).sum()
    assert reduction.error < 5e-3
    value = reduction.target.log_density(np.array([[0.3, -0.2]]))[0]
    assert value == pytest.approx(expected, abs=reduction.error + 1e-6)


def test_groups_of_unequal_size_in_a_linear_model():
    with pm.Model() as model:
        mu, sd = hyperpriors()
        level, slope = pm.Normal("level", mu, sd, shape=GROUPS), pm.Normal("slope", shape=GROUPS)
        treated = X * (GROUP % 2)
        pm.Normal("y", level[GROUP] + slope[GROUP] * treated, 0.5, observed=REAL)
    covariance = MEMBER @ MEMBER.T * (np.exp(0.4) + np.outer(treated, treated))
    covariance += 0.25 * np.eye(len(X))
    expected = stats.multivariate_normal.logpdf(REAL - 1, cov=covariance)
    value = reduced(model).target.log_density(np.array([[1.0, 0.2]]))[0]
    assert value == pytest.approx(expected + stats.norm.logpdf([1.0, 0.2]).sum(), abs=1e-8)


SHAPES = np.array([[0.0, 1.0], [-6.0, -3.0], [5.0, 9.0], [-2.0, 6.0]])


@pytest.mark.parametrize("family", ["beta", "gamma", "inverse_gamma"])
def test_conjugate_groups_are_exact(family):
    with pm.Model() as model:
        a, b = pm.LogNormal("a"), pm.LogNormal("b")
        if family == "beta":
            pm.Binomial("y", TRIALS, pm.Beta("u", a, b, shape=GROUPS), observed=SUCCESSES)
        elif family == "gamma":
            pm.Poisson("y", TRIALS * pm.Gamma("u", a, b, shape=GROUPS), observed=SUCCESSES)
        else:
            variance = pm.InverseGamma("u", a, b, shape=GROUPS)
            pm.Normal("y", 0, pt.sqrt(variance), observed=REAL[:GROUPS])
    a, b = np.exp(SHAPES.T)[..., None]
    expected = {
        "beta": stats.betabinom.logpmf(SUCCESSES, TRIALS, a, b),
        "gamma": stats.nbinom.logpmf(SUCCESSES, a, b / (b + TRIALS)),
        "inverse_gamma": stats.t.logpdf(REAL[:GROUPS], 2 * a, scale=np.sqrt(b / a)),
    }[family].sum(axis=1) + stats.norm.logpdf(SHAPES).sum(axis=1)
    reduction = reduced(model)
    assert "exactly" in reduction.description
    np.testing.assert_allclose(reduction.target.log_density(SHAPES), expected, atol=1e-6)


@pytest.mark.parametrize("categories", [2, 5, 60])
def test_rows_of_a_dirichlet_are_exact(categories):
    counts = np.random.default_rng(1).poisson(1.5, size=(3, categories)) + np.eye(3, categories)
    with pm.Model() as model:
        share = pm.Dirichlet("share", pm.LogNormal("a") * np.ones((3, categories)))
        pm.Multinomial("y", counts.sum(axis=1), share, observed=counts)
    log_a = np.array([-4.0, 0.0, 5.0])
    expected = stats.norm.logpdf(log_a) + [
        stats.dirichlet_multinomial.logpmf(counts, np.full(categories, a), counts.sum(1)).sum()
        for a in np.exp(log_a)
    ]
    np.testing.assert_allclose(reduced(model).target.log_density(log_a[:, None]), expected)


def test_a_nearly_conjugate_model_is_not_taken_for_one():
    with pm.Model() as model:
        rate = pm.Beta("u", 1, 4, shape=GROUPS)
        pm.Binomial("y", TRIALS, 1e-4 + 0.9998 * rate, observed=SUCCESSES)
    u, weights = special.roots_sh_legendre(40)  # exact, since the integrand is a polynomial
    each = stats.binom.pmf(SUCCESSES, TRIALS, 1e-4 + 0.9998 * u[:, None])
    reduction = reduced(model)
    assert "quadrature" in reduction.description
    expected = np.log(weights * stats.beta.pdf(u, 1, 4) @ each).sum()
    value = reduction.target.log_density(np.empty((1, 0)))[0]
    assert value == pytest.approx(expected, abs=reduction.error + 1e-9)


@pytest.mark.parametrize("distance", [0.5, 1.5, 4.0, 9.0])
@pytest.mark.parametrize("shift", [0.0, 0.7])
def test_bimodal_groups_are_right_or_declined(distance, shift):
    y = distance + np.linspace(0, 0.3, 6)
    with pm.Model() as model:
        pm.Normal("y", (pm.Normal("u", shape=6) - shift) ** 2, 0.3, observed=y)
    try:
        reduction = reduced(model)
    except UnsupportedModelError:
        assert distance > 1
        return
    u, step = np.linspace(-9, 9, 4001, retstep=True)
    expected = np.log(step * stats.norm.pdf(u) @ stats.norm.pdf(y, (u[:, None] - shift) ** 2, 0.3))
    value = reduction.target.log_density(np.empty((1, 0)))[0]
    assert value == pytest.approx(expected.sum(), abs=reduction.error + 1e-9)


@pytest.mark.parametrize(
    "effects",
    [
        lambda u: (u - u.mean())[GROUP],
        lambda u: u.cumsum()[GROUP],
        lambda u: u[GROUP] + u[(GROUP + 1) % GROUPS],
        lambda u: u[GROUP] + 1e-9 * u[0],
        lambda u: u[GROUP] + pt.switch(u.max() > 40, 1, 0),
        lambda u: pt.sort(u)[GROUP],
    ],
)
def test_coupled_effects_are_declined(effects):
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=effects(pm.Normal("u", shape=GROUPS)), observed=BINARY)
    with pytest.raises(UnsupportedModelError, match="conditionally independent groups"):
        reduced(model)


def test_of_crossed_effects_the_larger_is_integrated():
    with pm.Model() as model:
        item = pm.Normal("item", shape=6)[np.arange(len(GROUP)) % 6]
        subject = pm.Normal("subject", shape=GROUPS)[GROUP]
        pm.Bernoulli("y", logit_p=item + subject, observed=BINARY)
    assert list(reduced(model).kept) == list(range(6))


@pytest.mark.filterwarnings("ignore:.*(imputed|in cast)")
def test_missing_counts_are_summed_out_along_with_the_groups():
    seen = np.arange(len(GROUP)) % 7 > 0
    with pm.Model() as model:
        rate = pt.exp(FORMS["non_centred"](*hyperpriors()))
        pm.Poisson("y", rate, observed=np.where(seen, COUNTS, np.nan))
    reduction, points = reduced(model), np.array([[0.3, 0.0], [0.0, -0.3]])
    expected = by_grid(points, lambda eta: seen * stats.poisson.logpmf(COUNTS, np.exp(eta)))
    assert list(reduction.kept) == [0, 1]
    np.testing.assert_allclose(reduction.target.log_density(points), expected, rtol=0, atol=1e-4)


def test_a_discrete_variable_that_matters_is_declined():
    with pm.Model() as model:
        eta = pm.Bernoulli("on", 0.5) * pm.Normal("u", shape=GROUPS)[GROUP]
        pm.Bernoulli("y", logit_p=eta, observed=BINARY)
    with pytest.raises(UnsupportedModelError, match="the discrete 'on'"):
        reduced(model)


@pytest.mark.parametrize("width", [0.2, 0.03, 0.003])
@pytest.mark.parametrize("where", ["prior", "likelihood"])
def test_a_narrow_spike_is_never_missed(where, width):
    y, weights, widths = REAL[:30], [0.3, 0.7], np.array([width, 2.0])
    with pm.Model() as model:
        mu = pm.Normal("mu")
        if where == "prior":
            pm.Normal("y", pm.NormalMixture("u", weights, mu, widths, shape=30), 1, observed=y)
        else:
            u = pm.Normal("u", mu, shape=30)
            pm.NormalMixture("y", weights, u[:, None], widths, observed=y)
    try:
        reduction = reduced(model)
    except UnsupportedModelError:
        assert width < 0.1
        return
    expected = np.log(stats.norm.pdf(y[:, None], 0.4, np.hypot(1, widths)) @ weights).sum()
    value = reduction.target.log_density(np.array([[0.4]]))[0]
    assert value == pytest.approx(expected + stats.norm.logpdf(0.4), abs=5 * reduction.error + 1e-8)
