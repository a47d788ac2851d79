from functools import partial

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_bftest as bft
from references.model_pairs import mixed, normal_mean, one_variable, regression

pytestmark = pytest.mark.internals
analyse = partial(bft.design_analysis, random_seed=1, progressbar=False)


def simulated(pair, n=1, n_sims=200, declared=(), **arguments):
    """The data sets that a design makes."""
    seen = []

    def record(data):
        seen.append(data["y"])
        return 1.0

    design = bft.design.ModelPair(*pair, test=record, **dict(declared))
    plan = analyse(design, n=n, n_sims=n_sims, **arguments)
    assert plan.n_failed == 0
    return np.array(seen)


def revealing(prior, size=1):
    """Models whose data are the alternative's parameter, to six digits."""
    with pm.Model() as model:
        pm.Normal("y", prior(), 1e-6, observed=np.zeros(size))
    return model, normal_mean(size)[1]


def test_each_bayes_factor_is_that_of_its_own_data():
    arguments = {"truth": {"mu": 0.5}, "n": 12, "n_sims": 55}
    data = simulated([normal_mean], **arguments)
    plan = analyse(bft.design.ModelPair(normal_mean), **arguments)
    np.testing.assert_allclose(plan.log_bf[:, 0], data.sum(axis=1) ** 2 / 26 - np.log(13) / 2)
    assert stats.kstest(data.ravel(), stats.norm(0.5).cdf).pvalue > 0.001


def test_mixed_models_agree_with_building_them_anew():
    arguments = {"truth": {"b": 0.5}, "n": 8, "n_sims": 3}
    plan = analyse(bft.design.ModelPair(mixed), **arguments)
    for y, log_bf in zip(simulated([mixed], **arguments), plan.log_bf[:, 0], strict=True):
        anew = bft.bayes_factor(*(pm.observe(m, {"y": y}) for m in mixed(8)), random_seed=1)
        assert abs(log_bf - anew.log_bf) < 4 * np.hypot(anew.error, plan.numerical_error) + 1e-6


def test_models_are_built_once_for_each_n_and_left_alone():
    built = []

    def models(n):
        with pm.Model(coords={"row": range(n)}) as effect:
            y = pm.Data("values", np.full(n, 7.0), dims="row")
            pm.Normal("y", pm.Normal("mu"), observed=y, dims="row")
        built.append(effect)
        return effect, normal_mean(n)[1]

    plan = analyse(bft.design.ModelPair(models), truth="prior", n=[3, 6], n_sims=4)
    assert len(np.unique(plan.log_bf)) == 8
    assert [model["values"].get_value().tolist() for model in built] == [[7] * 3, [7] * 6]


@pytest.mark.parametrize(
    ("prior", "cdf"),
    [
        (lambda: pm.Truncated("b", pm.Normal.dist(), lower=1), stats.truncnorm(1, np.inf).cdf),
        (lambda: pm.Normal("b", transform=pm.distributions.transforms.log), stats.halfnorm.cdf),
        (lambda: abs(bft.Moment("b", 0, 1)), stats.chi(3).cdf),
        (lambda: pm.Normal("a") + pm.Normal("b"), stats.norm(0, 2**0.5).cdf),
        (
            lambda: pm.Normal("b", shape=3, transform=pm.distributions.transforms.ordered)[-1],
            lambda x: stats.norm.cdf(x) ** 3,
        ),
    ],
)
def test_data_come_from_the_prior_that_the_evidence_uses(prior, cdf):
    assert stats.kstest(simulated(revealing(prior), truth="prior").ravel(), cdf).pvalue > 0.001


def test_truth_can_set_a_deterministic_or_be_another_model():
    pair = revealing(lambda: bft.SpikeAndSlab("b", pm.Normal.dist(), shape=2), size=2)
    data = simulated(pair, n=2, n_sims=2, truth={"b": [0, 4]})
    np.testing.assert_allclose(data, [[0, 4]] * 2, atol=1e-4)
    other = one_variable(2, lambda y: pm.Uniform("y", 8, 9, observed=y))
    assert (simulated(pair, n=2, n_sims=5, truth=other) // 1 == 8).all()


def test_a_shared_improper_prior_needs_a_true_value():
    def models(n):
        def build(mean):
            with pm.Model() as model:
                sigma = pm.math.exp(pm.Flat("log_sigma"))
                pm.Normal("y", mean() * sigma, sigma, observed=np.zeros(n))
            return model

        return build(lambda: pm.Normal("delta")), build(lambda: 0)

    design = bft.design.ModelPair(models, shared_improper=["log_sigma"])
    with pytest.raises(bft.ImproperPriorError, match="set it in truth"):
        analyse(design, n=10)
    arguments = {"truth": {"delta": 0.5, "log_sigma": 1}, "n": 10, "n_sims": 3}
    data = simulated([models], declared={"shared_improper": ["log_sigma"]}, **arguments)
    expected = bft.ttest(data, axis=1, slab=pm.Normal.dist()).log_bf
    plan = analyse(design, **arguments)
    np.testing.assert_allclose(plan.log_bf[:, 0], expected, atol=4 * plan.numerical_error + 1e-6)


def test_a_sequential_pair_follows_one_growing_data_set():
    arguments = {"truth": {"mu": 0.3}, "n_sims": 4}
    data = simulated([normal_mean], n=9, **arguments)
    design = bft.design.ModelPair(normal_mean)
    plan = analyse(design, n=[2, 5, 9], sequential=True, threshold=1e9, **arguments)
    sums = data.cumsum(axis=1)[:, plan.n - 1]
    np.testing.assert_allclose(plan.log_bf, sums**2 / (2 * plan.n + 2) - np.log1p(plan.n) / 2)


def test_a_sequential_pair_whose_predictors_change_is_refused():
    def spread(n):
        x = np.linspace(0, 1, n)
        return one_variable(
            n, lambda y: pm.Normal("y", pm.Normal("b") * x, observed=y)
        ), normal_mean(n)[1]

    with pytest.raises(bft.InputError, match="not one growing study"):
        analyse(bft.design.ModelPair(spread), n=[4, 8], sequential=True)
    for models in (partial(regression, extra=2), mixed):
        assert analyse(bft.design.ModelPair(models), n=[4, 8], n_sims=2, sequential=True).sequential


def lagged(y):
    data = pm.Data("data", y)
    pm.Normal("y", pm.Normal("b") * data[::-1], observed=data)


def in_a_potential(y):
    pm.Potential("weight", pm.logp(pm.Normal.dist(pm.Normal("b")), y))


def reweighted(y):
    b = pm.Normal("b")
    pm.Potential("weight", -(b**2))
    pm.Normal("y", b, observed=y)


@pytest.mark.parametrize(
    ("likelihood", "keywords", "message"),
    [
        (lagged, {}, "also used elsewhere"),
        (in_a_potential, {"potentials": {"weight": "likelihood"}}, "holds data"),
        (reweighted, {"potentials": {"weight": "prior"}}, "reweights the prior"),
        (lambda y: pm.Normal("y", pm.Flat("b"), observed=y), {}, "'b' has a Flat prior"),
        (lambda y: pm.Normal("z", pm.Normal("b"), observed=y), {}, "same names"),
        (lambda y: pm.Poisson("y", pm.Exponential("b"), observed=y), {}, "discrete"),
    ],
)
def test_models_that_cannot_be_simulated_are_refused(likelihood, keywords, message):
    design = bft.design.ModelPair(one_variable(3, likelihood), normal_mean(3)[1], **keywords)
    with pytest.raises(bft.BFTestError, match=message):
        analyse(design, truth="prior")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"truth": {"nu": 1}}, r"variables are \['mu'\]"),
        ({"truth": {"mu": [1, 2]}}, "does not fit"),
        ({"truth": {"mu": np.nan}}, "missing"),
        ({"truth": 0.5}, "must be a dict"),
        ({"truth": {}, "regime": "local"}, "must give h"),
        ({"test": bft.design.ModelPair(*normal_mean(3)), "n": 100}, "one sample size"),
        ({"test": bft.design.ModelPair(lambda n: None)}, "two models"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(bft.InputError, match=message):
        analyse(**{"test": bft.design.ModelPair(normal_mean), "n": 3} | arguments)


@pytest.mark.slow
def test_models_that_need_mcmc_are_sampled_on_each_data_set():
    arguments = {"truth": {"mu": 1}, "n": 6, "n_sims": 2}
    design = bft.design.ModelPair(normal_mean, method="bridge", sample_kwargs={"tune": 300})
    plan, data = analyse(design, **arguments), simulated([normal_mean], **arguments)
    expected = data.sum(axis=1) ** 2 / 14 - np.log(7) / 2
    np.testing.assert_allclose(plan.log_bf[:, 0], expected, atol=4 * plan.numerical_error)
