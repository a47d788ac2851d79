import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.intervals import Intervals
from pymc_bftest.model.prior_draws import PriorSampler, prior_points

pytestmark = pytest.mark.internals


@pytest.mark.parametrize("sobol", [False, True])
def test_draws_follow_a_hierarchical_prior(sobol):
    with pm.Model(coords={"group": range(3)}) as model:
        tau = pm.Gamma("tau", 2, 2)
        x = pm.Normal("x", pm.HalfCauchy("shift", 2), tau=tau, dims="group")
    sampler = PriorSampler(ModelDensity(model), {})
    shift, gaps = sampler(
        [model["shift"], x - model["shift"]], 4096, np.random.default_rng(1), sobol=sobol
    )
    assert not sampler.guessed
    assert stats.kstest(shift, stats.halfcauchy(scale=2).cdf).pvalue > 1e-3
    assert stats.kstest(gaps[:, 2], stats.t(4).cdf).pvalue > 1e-3


def test_starting_points_are_finite_whatever_the_prior():
    with pm.Model() as model:
        scale = pm.HalfFlat("scale")
        pm.Normal("signed", 0, pm.Normal("sigma"))
        pm.Gamma("vague", 0.001, 0.001)
        pm.Normal("cuts", 50, scale, shape=8, transform=pm.distributions.transforms.ordered)
        pm.LKJCholeskyCov("cov", n=2, eta=1, sd_dist=pm.HalfNormal.dist())
        pm.Poisson("count", 30)
    density = ModelDensity(model)
    points = prior_points(density, 200, np.random.default_rng(1))
    assert points.shape == (200, density.dim) and np.isfinite(points).all()
    values = density.constrain(points)
    assert abs(np.median(values["cuts"]) - 50) < 1 and abs(values["count"].mean() - 30) < 2
    np.testing.assert_array_equal(points, prior_points(density, 200, np.random.default_rng(1)))


UNARY = [
    pt.exp,
    pt.log,
    pt.sqrt,
    pt.abs,
    pt.neg,
    pt.sqr,
    pt.reciprocal,
    pt.erfc,
    pt.sigmoid,
    pt.sum,
]
BINARY = [pt.add, pt.sub, pt.mul, pt.true_div, pt.pow, pt.maximum, lambda a, b: a / (a + b)]
EXPRESSIONS = st.recursive(
    st.sampled_from(["real", "unit", "negative", -2.0, 0.5, 3.0]),
    lambda inner: (
        st.tuples(st.sampled_from(UNARY), inner) | st.tuples(st.sampled_from(BINARY), inner, inner)
    ),
    max_leaves=4,
)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(EXPRESSIONS)
def test_a_proved_range_holds_every_draw(tree):
    with pm.Model() as model:
        pm.Normal("real", shape=2), pm.Beta("unit", 2, 2), pm.Uniform("negative", -2, -0.5)

    def graph(node):
        if isinstance(node, tuple):
            return node[0](*map(graph, node[1:]))
        return model[node] if isinstance(node, str) else pt.constant(node, dtype="float64")

    expression = graph(tree)
    proved = Intervals({})(expression)
    [values] = PriorSampler(ModelDensity(model), {})([expression], 200, np.random.default_rng(1))
    finite = values[np.isfinite(values)]
    slack = 1e-9 * (1 + np.abs(finite))
    assert (finite >= proved.lower - slack).all() and (finite <= proved.upper + slack).all()


def test_starts_are_sorted_in_the_direction_that_an_upper_bound_gives():
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        pm.TruncatedNormal("x", -50, 1, upper=0, shape=3, transform=ordered, initval=[-1, -2, -3])
    density = ModelDensity(model)
    values = density.constrain(prior_points(density, 100, np.random.default_rng(0)))["x"]
    assert (np.diff(values) < 0).all() and (np.abs(values + 50) < 6).all()
