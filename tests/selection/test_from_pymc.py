"""select(model) keeps the model's own priors, or refuses."""

import itertools
import pickle

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_bftest as bft
from tests.selection.truth import assert_within_error

pytestmark = pytest.mark.internals

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 4)) * [1, 10, 0.1, 1] + [0, 50, 0, 3]
Y = 100 + X @ [0.7, 0.05, 0, 0] + RNG.normal(size=40)
PROBS = [0.1, 0.5, 0.7, 0.3]


def regression(noise, prob=lambda: 0.5, **options):
    with pm.Model(coords={"v": list("abcd")}) as model:
        slab = options.pop("slab", lambda: pm.Normal.dist(0, 0.5))()
        b = bft.SpikeAndSlab("b", slab=slab, inclusion_prob=prob(), dims="v", **options)
        mu = pm.Deterministic("mu", pm.Normal("a", 90, 20) + pm.Data("X", X) @ b)
        pm.Normal("y", mu, observed=Y, **noise())
    return model


def truth(log_sigma_prior, log_prior, groups=(0, 1, 2, 3)):
    """From the outcome's covariance given each subset and σ."""
    sigma = np.exp(np.linspace(-2, 2, 4001))
    marks, logs = np.array(list(itertools.product([0, 1], repeat=max(groups) + 1))), []
    for row in marks:
        columns = X[:, row[list(groups)] > 0]
        values, vectors = np.linalg.eigh(0.25 * columns @ columns.T + 400)
        variances = values + sigma[:, None] ** 2
        fit = -(np.log(variances) + (vectors.T @ (Y - 90)) ** 2 / variances).sum(axis=1) / 2
        logs.append(
            special.logsumexp(fit + log_sigma_prior(sigma) + np.log(sigma)) + log_prior(row)
        )
    return special.softmax(logs) @ marks


CASES = {
    "known noise": (
        lambda: {"sigma": 1.0},
        lambda s: -1e9 * np.log(s) ** 2,
        lambda: 0.2,
        lambda m: m.sum() * np.log(0.25),
    ),
    "noise prior at odds with the data, shared Beta": (
        lambda: {"sigma": pm.HalfNormal("s", 0.1)},
        stats.halfnorm(0, 0.1).logpdf,
        lambda: pm.Beta("theta", 2, 3),
        lambda m: special.betaln(2 + m.sum(), 7 - m.sum()),
    ),
    "bounded noise, a probability for each term": (
        lambda: {"sigma": pm.Uniform("s", 0, 1.1)},
        stats.uniform(0, 1.1).logpdf,
        lambda: PROBS,
        lambda m: m @ special.logit(PROBS),
    ),
    "precision, model prior": (
        lambda: {"tau": pm.Gamma("t", 2, 2)},
        lambda s: stats.gamma(2, 0, 0.5).logpdf(s**-2) - 3 * np.log(s),
        bft.model_priors.BetaBinomial,
        lambda m: -np.log(special.comb(4, m.sum())),
    ),
}


@pytest.mark.parametrize("method", ["enumerate", "sample"])
@pytest.mark.parametrize("case", CASES)
def test_gaussian(case, method):
    noise, log_sigma_prior, prob, log_prior = CASES[case]
    found = bft.select(regression(noise, prob), method=method, random_seed=1)
    assert list(found.inclusion.index) == ["b[a]", "b[b]", "b[c]", "b[d]"]
    assert_within_error(found, truth(log_sigma_prior, log_prior))


def test_the_result_can_be_pickled():
    found = bft.select(regression(lambda: {"sigma": 1.0}), random_seed=1)
    restored = pickle.loads(pickle.dumps(found))
    assert restored.report() == found.report()
    with pytest.raises(bft.InputError, match="does not hold its PyMC model"):
        restored.to_model()


def test_groups_saving_and_carrying_on(tmp_path):
    model = regression(lambda: {"sigma": pm.HalfNormal("s", 2)}, groups=[1, 0, 1, 2])
    with model:
        found = bft.select(random_seed=1)
    order = np.argsort([int(label[2:-1]) for label in found.inclusion.index])
    expected = truth(stats.halfnorm(0, 2).logpdf, lambda m: 0, groups=(1, 0, 1, 2))
    assert_within_error(found, expected[order.argsort()])
    found.to_netcdf(tmp_path / "found.nc")
    loaded = bft.from_netcdf(tmp_path / "found.nc")
    assert loaded.report() == found.report()
    mean = found.coefficients().loc["a", "mean"] + X[:3] @ found.coef
    np.testing.assert_allclose(loaded.predict(X[:3])["mean"], mean)
    top = found.top_models(1).iloc[0]
    compared = bft.bayes_factor(found.to_model(top["terms"]), found.to_model([]), random_seed=1)
    assert abs(compared.log_bf - top["log_bf"]) < 4 * np.hypot(top["log_bf_error"], compared.error)


@pytest.mark.parametrize("kind", ["Bernoulli", "Binomial", "Poisson"])
def test_counts_without_an_intercept(kind):
    x, sizes = X[:, 0], 1 + np.arange(40) % 3
    dists = {
        "Bernoulli": lambda b: stats.bernoulli(special.expit(b * x)),
        "Binomial": lambda b: stats.binom(sizes, special.expit(b * x)),
        "Poisson": lambda b: stats.poisson(sizes * np.exp(b * x)),
    }
    y = dists[kind](0.25).rvs(random_state=1)
    with pm.Model() as model:
        eta = x * bft.SpikeAndSlab("b", slab=bft.Moment.dist(0, 0.3), inclusion_prob=0.5)
        if kind == "Poisson":
            pm.Poisson("y", sizes * pm.math.exp(eta), observed=y)
        elif kind == "Binomial":
            pm.Binomial("y", sizes, p=pm.math.sigmoid(eta), observed=y)
        else:
            pm.Bernoulli("y", logit_p=eta, observed=y)
    grid = np.linspace(-3, 3, 1201)
    ratios = np.exp(
        dists[kind](grid[:, None]).logpmf(y).sum(axis=1) - dists[kind](0).logpmf(y).sum()
    )
    bf = ratios @ ((grid / 0.3) ** 2 * stats.norm.pdf(grid, 0, 0.3)) * 0.005
    assert_within_error(bft.select(model, random_seed=1), bf / (1 + bf))


def altered(change):
    with pm.Model() as model:
        b = bft.SpikeAndSlab("b", slab=pm.Normal.dist(0, 1), inclusion_prob=0.5, shape=4)
        change(b, model)
    return model


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: altered(lambda b, m: pm.StudentT("y", nu=4, mu=X @ b, observed=Y)), "'y' is not"),
        (lambda: altered(lambda b, m: pm.Normal("y", X @ b**2, observed=Y)), "not linear"),
        (
            lambda: altered(lambda b, m: pm.Normal("y", X @ b * pm.Normal("c"), observed=Y)),
            "not linear",
        ),
        (
            lambda: altered(lambda b, m: pm.Normal("y", X @ (b + m["b_included"]), observed=Y)),
            "on its own",
        ),
        (
            lambda: altered(lambda b, m: pm.Normal("y", X @ b, pm.math.exp(b[0]), observed=Y)),
            "sigma",
        ),
        (lambda: altered(lambda b, m: pm.Potential("extra", b.sum())), "'extra'"),
        (
            lambda: regression(dict, slab=lambda: pm.Normal.dist(0, pm.HalfNormal("t"))),
            "random parameter",
        ),
        (lambda: regression(dict, slab=lambda: pm.Laplace.dist(0, 1)), "Normal or Moment"),
        (lambda: regression(dict, slab=lambda: pm.Normal.dist(1, 1)), "centred on 0"),
        (lambda: regression(dict, null=1), "null of 'b'"),
        (lambda: regression(dict, lambda: pm.Beta("t", 1, 1) / 2), "one Beta variable"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(bft.UnsupportedModelError, match=message):
        bft.select(make())


def test_a_model_takes_no_other_priors():
    with pytest.raises(bft.InputError, match="leave out slab="):
        bft.select(regression(dict), slab=bft.JZS())


@pytest.mark.slow
def test_agreement_with_inclusion_from_pm_sample():
    model = regression(lambda: {"sigma": pm.HalfNormal("s", 2)}, lambda: pm.Beta("theta", 1, 1))
    idata = pm.sample(model=model, chains=2, cores=1, draws=2000, random_seed=1, progressbar=False)
    sampled, found = bft.inclusion(idata, model=model), bft.select(model, random_seed=1)
    assert (
        abs(sampled.inclusion - found.inclusion) < 4 * np.hypot(sampled.error, found.error)
    ).all()
    np.testing.assert_allclose(sampled.prior_inclusion, found.prior_inclusion)
    sigma, ours = idata.posterior["s"], found.draws().posterior["sigma"]
    assert abs(sigma.mean() - ours.mean()) < 4 * sigma.std() / np.sqrt(1000)
