import itertools
import math
from functools import partial

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from scipy import integrate, special, stats

import pymc_bftest as bft
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.intake import as_pymc_model
from pymc_bftest.model.structure.groups import sum_discrete

pytestmark = [pytest.mark.internals, pytest.mark.filterwarnings("ignore:.*(imputed|in cast)")]

Y = np.array([-1.0, 0.3, 2.2, 1.9, -0.4])
COUNTS = np.array([4, 5, 3, 1, 0, 2, 0, 6])
YEAR = np.arange(len(COUNTS))


def reduced(model, posterior=False):
    """The draws hold a single value of each discrete variable, so they reveal no support."""
    density = ModelDensity(as_pymc_model(model))
    return density, sum_discrete(density, np.zeros((1, density.dim)), posterior=posterior)


def indicators():
    z = pm.Bernoulli("z", pm.Beta("w", 2, 2), shape=5)
    pm.Normal("y", pm.Normal("shift", 0, 2) * z, 1, observed=Y)
    return [range(2)] * 5


def labels_that_index():
    z = pm.Categorical("z", pm.Dirichlet("w", np.ones(3)), shape=5)
    mu, sigma = pm.Normal("mu", shape=3), pm.HalfNormal("sigma", shape=3)
    pm.Normal("y", mu[z], sigma[z], observed=Y)
    return [range(3)] * 5


def latent_classes():
    z = pm.Categorical("z", [0.3, 0.7], shape=4)
    answers = np.array([[1, 0, 1], [0, 0, 1], [1, 1, 1], [0, 1, 0]])
    pm.Bernoulli("y", pm.Beta("p", 1, 1, shape=(2, 3))[z], observed=answers)
    return [range(2)] * 4


def occupancy():
    present = pm.Bernoulli("present", pm.Uniform("psi"), shape=3)
    seen = np.array([[0, 0], [1, 0], [0, 0]])
    pm.Bernoulli("seen", present[:, None] * pm.Uniform("p"), observed=seen)
    return [range(2)] * 3


def two_change_points():
    first = pm.DiscreteUniform("first", 1, 7)
    second = pm.DiscreteUniform("second", first, 7)
    rate = pm.Exponential("rate", 1, shape=3)
    pm.Poisson("y", rate[1 * pt.ge(YEAR, first) + pt.ge(YEAR, second)], observed=COUNTS)
    return [range(9)] * 2


def change_point_by_slicing():
    k = pm.DiscreteUniform("k", 1, 4)
    early, late = pm.Normal("early"), pm.Normal("late")
    y = pt.as_tensor(Y)
    pm.Potential("before", pm.logp(pm.Normal.dist(early), y[:k]))
    pm.Potential("after", pm.logp(pm.Normal.dist(late), y[k:]).sum())
    return [range(1, 5)]


def change_point_and_outliers():
    k = pm.DiscreteUniform("k", -1, 4)
    outlier = pm.Bernoulli("outlier", 0.1, shape=5)
    mean = pt.switch(np.arange(5) < k, pm.Normal("early"), pm.Normal("late"))
    pm.Normal("y", mean, 1 + 4 * outlier, observed=Y)
    return [range(-2, 6)] + [range(2)] * 5


def hidden_markov():
    moves = pm.Dirichlet("moves", np.ones(3), shape=(3, 3))
    z = pm.Categorical("z", np.ones(3) / 3, shape=5)
    pm.Potential("chain", pt.log(3 * moves[z[:-1], z[1:]]).sum())
    pm.Normal("y", pm.Normal("mu", shape=3)[z], 1, observed=Y)
    return [range(3)] * 5


def markov_one_variable_a_step():
    moves, states = pm.Dirichlet("moves", np.ones(2), shape=(2, 2)), [pm.Bernoulli("z0", 0.4)]
    for t in range(1, 5):
        states.append(pm.Categorical(f"z{t}", moves[states[-1]]))
    pm.Normal("y", pt.stack(states), 1, observed=Y)
    return [range(2)] * 5


def lattice():
    z = pm.Bernoulli("z", 0.5, shape=(3, 3))
    agreement = pt.eq(z[1:], z[:-1]).sum() + pt.eq(z[:, 1:], z[:, :-1]).sum()
    pm.Potential("neighbours", 0.7 * agreement)
    pm.Normal("y", z * pm.Normal("level"), 1, observed=np.arange(9).reshape(3, 3) / 4)
    return [range(2)] * 9


def coupled_indicators():
    design = np.random.default_rng(0).normal(size=(5, 6))
    effect = pm.Bernoulli("on", 0.3, shape=6) * pm.Normal("b", shape=6)
    pm.Normal("y", design @ effect, 1, observed=Y)
    return [range(2)] * 6


def cumulative_steps():
    pm.Normal("y", pm.Bernoulli("jump", pm.Uniform("p"), shape=5).cumsum(), 1, observed=Y)
    return [range(2)] * 5


def imputed_predictor():
    x = pm.Bernoulli("x", pm.Uniform("p"), observed=[1, np.nan, 0, np.nan, 1])
    pm.Normal("y", pm.Normal("b") * x, 1, observed=Y)
    return [range(2)] * 2


def unequal_ranges():
    k = pm.Binomial("k", [1, 4, 2], pm.Uniform("p"))
    pm.Normal("y", k, 1, observed=Y[:3])
    return [range(6)] * 3


def multinomial():
    split = pm.Multinomial("split", 3, pm.Dirichlet("w", np.ones(3)))
    pm.Normal("y", split, 1, observed=Y[:3])
    return [range(5)] * 3


def other_bounded_families():
    rate = pm.Exponential("rate", 1)
    a = pm.Truncated("a", pm.Poisson.dist(rate), lower=1, upper=4)
    b = pm.OrderedLogistic("b", rate, np.array([0.0, 1.0]), compute_p=False)
    c = pm.HyperGeometric("c", 10, 4, 3)
    d = pm.ZeroInflatedBinomial("d", psi=0.6, n=2, p=0.3)
    pm.Normal("y", a + b - c + d, 1, observed=1.5)
    return [range(6)] * 4


def labelled_dimensions():
    pm.modelcontext(None).add_coords({"row": range(2), "kind": range(3)})
    p = pmd.as_xtensor(np.array([[0.2, 0.5], [0.3, 0.1], [0.5, 0.4]]), dims=("kind", "row"))
    z = pmd.Categorical("z", p=p, core_dims="kind")
    y = pmd.as_xtensor(Y[:2], dims=("row",))
    pmd.Normal("y", z * pmd.Normal("step"), 1, observed=y)
    return [range(4)] * 2


def parameter_invalid_for_some_values():
    k = pm.DiscreteUniform("k", -2, 3)
    pm.Normal("y", pm.Normal("mu"), k, observed=Y)
    return [range(-2, 4)]


def unbounded_counts():
    n = pm.Poisson("n", pm.Gamma("rate", 2, 1), shape=2)
    pm.Binomial("y", n[:, None], pm.Uniform("p"), observed=[[1, 3], [20, 0]])
    return [range(90)] * 2


def count_of_a_count():
    eggs = pm.NegativeBinomial("eggs", mu=pm.Gamma("rate", 2, 1), alpha=9)
    pm.Normal("y", pm.Binomial("hatched", eggs, 0.5), 1, observed=4.2)
    return [range(120)] * 2


def second_mode_beyond_a_valley():
    n = pm.ZeroInflatedPoisson("n", psi=pm.Uniform("psi"), mu=300)
    pm.Normal("y", n, 200, observed=100)
    return [range(700)]


@pytest.mark.parametrize(
    "build",
    [
        indicators,
        labels_that_index,
        latent_classes,
        occupancy,
        two_change_points,
        pytest.param(change_point_by_slicing, marks=pytest.mark.slow),
        change_point_and_outliers,
        hidden_markov,
        markov_one_variable_a_step,
        lattice,
        coupled_indicators,
        cumulative_steps,
        imputed_predictor,
        unequal_ranges,
        multinomial,
        other_bounded_families,
        labelled_dimensions,
        parameter_invalid_for_some_values,
        unbounded_counts,
        count_of_a_count,
        second_mode_beyond_a_valley,
    ],
)
def test_sum_equals_enumeration(build):
    with pm.Model() as model:
        ranges = build()
    density, reduction = reduced(model)
    points = np.random.default_rng(1).normal(size=(3, len(reduction.kept)))
    joint = np.array(list(itertools.product(*ranges)), dtype=float)
    full = np.empty((len(joint), density.dim))
    full[:, np.setdiff1d(np.arange(density.dim), reduction.kept)] = joint
    expected = []
    for point in points:
        full[:, reduction.kept] = point
        expected.append(special.logsumexp(density.log_density(full)))
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(reduction.target.log_density(points), expected, atol=1e-8)


def test_a_long_markov_chain_matches_the_forward_algorithm():
    y = np.random.default_rng(2).normal(size=400)
    moves = np.array([[0.9, 0.1], [0.3, 0.7]])
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5, shape=len(y))
        pm.Potential("chain", pt.log(2 * pt.as_tensor(moves)[z[:-1], z[1:]]).sum())
        pm.Normal("y", z, 1, observed=y)
    forward = np.log(0.5) + stats.norm.logpdf(y[0], [0, 1])
    for value in y[1:]:
        forward = np.log(np.exp(forward) @ moves) + stats.norm.logpdf(value, [0, 1])
    total = reduced(model)[1].target.log_density(np.empty((1, 0)))[0]
    assert total == pytest.approx(special.logsumexp(forward), abs=1e-9)


def test_the_markov_chain_of_pymc_extras():
    extras = pytest.importorskip("pymc_extras")
    moves = np.array([[0.9, 0.1], [0.3, 0.7]])
    y = np.random.default_rng(2).normal(size=60)
    with pm.Model() as model:
        start = pm.Categorical.dist([0.5, 0.5])
        z = extras.DiscreteMarkovChain("z", P=moves, init_dist=start, shape=len(y))
        pm.Normal("y", z, 1, observed=y)
    forward = 0.5 * stats.norm.pdf(y[0], [0, 1])
    for value in y[1:]:
        forward = forward @ moves * stats.norm.pdf(value, [0, 1])
    total = reduced(model)[1].target.log_density(np.empty((1, 0)))[0]
    assert total == pytest.approx(np.log(forward.sum()), abs=1e-9)


def test_truncation_follows_the_parameters_far_from_the_draws():
    with pm.Model() as model:
        n = pm.Poisson("n", pm.math.exp(pm.Normal("log_rate")))
        pm.Binomial("y", n, 0.01, observed=3)
    log_rate = np.array([-8.0, 0.0, 6.0, 10.0])
    thinned = stats.norm.logpdf(log_rate) + stats.poisson.logpmf(3, 0.01 * np.exp(log_rate))
    target = reduced(model, posterior=True)[1].target
    np.testing.assert_allclose(target.log_density(log_rate[:, None]), thinned, atol=1e-8)
    assert np.isnan(target.log_density(np.array([[30.0]]))).all()


def test_evidence_of_indicators_alone():
    with pm.Model() as model:
        pm.Normal("y", 2 * pm.Bernoulli("z", 0.5, shape=2), 1, observed=[-1, 2])
    expected = np.log(stats.norm.pdf([[-1], [2]], [0, 2]).mean(axis=1)).sum()
    assert bft.evidence(model).log_evidence == pytest.approx(expected, abs=1e-10)


def log_gamma_poisson(counts):
    """The evidence of Poisson counts whose rate is Exponential(1)."""
    total = counts.sum()
    return (
        math.lgamma(total + 1)
        - (total + 1) * math.log(len(counts) + 1)
        - special.gammaln(counts + 1).sum()
    )


def test_evidence_of_a_change_point_with_missing_counts():
    seen = YEAR % 3 != 1
    with pm.Model() as model:
        switch = pm.DiscreteUniform("switch", 1, 7)
        rate = pt.switch(switch > YEAR, pm.Exponential("early", 1), pm.Exponential("late", 1))
        pm.Poisson("y", rate, observed=np.where(seen, COUNTS, np.nan))
    by_switch = [
        log_gamma_poisson(COUNTS[seen & (k > YEAR)]) + log_gamma_poisson(COUNTS[seen & (k <= YEAR)])
        for k in range(1, 8)
    ]
    result = bft.evidence(model, random_seed=1)
    expected = special.logsumexp(by_switch) - math.log(7)
    assert result.log_evidence == pytest.approx(expected, abs=3 * result.error + 1e-9)
    assert result.error < 1e-3


def test_evidence_of_ten_thousand_indicators():
    y = np.random.default_rng(3).normal(np.arange(10_000) % 4 == 0, 0.5)
    with pm.Model() as model:
        pm.Normal("y", pm.Bernoulli("z", pm.Uniform("w"), shape=len(y)), 0.5, observed=y)
    on, off, w = stats.norm.pdf(y, 1, 0.5), stats.norm.pdf(y, 0, 0.5), np.linspace(0.2, 0.3, 201)
    profile = np.log(np.outer(w, on) + np.outer(1 - w, off)).sum(axis=1)
    expected = profile.max() + np.log(integrate.trapezoid(np.exp(profile - profile.max()), w))
    result = bft.evidence(model, random_seed=1)
    assert result.log_evidence == pytest.approx(expected, abs=3 * result.error + 1e-8)


@pytest.mark.parametrize("count", [26, 60, 5000])
def test_too_many_coupled_indicators_are_refused_by_name(count):
    with pm.Model() as model:
        pm.Normal("y", pm.Bernoulli("on", 0.5, shape=count).sum(), pm.HalfNormal("s"), observed=Y)
    with pytest.raises(bft.LimitError, match=r"'on'.*bft\.select"):
        reduced(model)


def test_an_unknown_support_is_refused_by_name():
    with pm.Model() as model:
        k = pm.CustomDist("k", logp=lambda k: -(k + 1) * np.log(2), dtype="int64")
        pm.Normal("y", k, 1, observed=Y)
    with pytest.raises(bft.UnsupportedModelError, match=r"'k'.*cannot be read"):
        reduced(model)


def test_a_count_too_large_to_sum_is_refused_by_name():
    with pm.Model() as model:
        pm.Normal("y", pm.Poisson("n", 1e9), pm.HalfNormal("s"), observed=1e9)
    with pytest.raises(bft.LimitError, match=r"'n'.*pm\.Truncated"):
        reduced(model)


def test_a_random_lower_bound_is_refused_by_name():
    with pm.Model() as model:
        k = pm.DiscreteUniform("k", -pm.Poisson("n", 2), 3)
        pm.Normal("y", k, 1, observed=Y)
    with pytest.raises(bft.UnsupportedModelError, match=r"lower bound.*'k'"):
        reduced(model)


@pytest.mark.parametrize(
    ("prior", "masses"),
    [
        (
            partial(pm.Truncated, upper=6, default_transform=None),
            np.diff(stats.geom(0.3).cdf(np.arange(7))),
        ),
        (partial(pm.Censored, upper=6.0), np.diff([*stats.geom(0.3).cdf(np.arange(6)), 1])),
    ],
)
def test_a_count_with_a_float_type_is_summed(prior, masses):
    with pm.Model() as model:
        pm.Normal("y", prior("z", pm.Geometric.dist(0.3)), 1, observed=2.0)
    truth = np.log(masses @ stats.norm.pdf(2.0, np.arange(1, 7)) / masses.sum())
    assert bft.evidence(model, random_seed=0).log_evidence == pytest.approx(truth, abs=1e-9)


def test_a_count_with_a_transform_is_refused():
    with pm.Model() as model:
        z = pm.Truncated("z", pm.Geometric.dist(0.3), upper=6)
        pm.Normal("y", z, 1, observed=2.0)
    with pytest.raises(bft.UnsupportedModelError, match="default_transform=None"):
        bft.evidence(model)


def test_summed_variables_are_drawn_from_their_joint_conditional():
    """A loop of three, with ranges of different lengths, and one variable on its own."""
    with pm.Model() as model:
        a, b = pm.Bernoulli("a", 0.3), pm.DiscreteUniform("b", 1, 3)
        c, d = pm.Binomial("c", 3, 0.6), pm.Bernoulli("d", 0.5)
        mu = pm.Normal("mu")
        for i, mean in enumerate([a + b, b - c, a * c + mu, d + mu]):
            pm.Normal(f"y{i}", mean, 0.8, observed=1.5)
    density, rng, size = ModelDensity(model), np.random.default_rng(0), 20_000
    states = np.array(list(np.ndindex(2, 3, 4, 2))) + np.array([0, 1, 0, 0])
    points = np.column_stack([states, np.full(len(states), 0.4)])
    exact = special.softmax(density.log_density(points))
    draws = sum_discrete(density, points).full_points(np.full((size, 1), 0.4), rng)
    counts = (draws[:, None] == points).all(axis=2).sum(axis=0)
    assert counts.sum() == size
    assert (np.abs(counts - size * exact) < 4 * np.sqrt(size * exact) + 2).all()
