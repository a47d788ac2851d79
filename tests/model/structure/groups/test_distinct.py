"""Identical groups are integrated once, and only their own elements are computed."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from pymc_bftest.model.batched import BatchedFunction
from pymc_bftest.model.batched.program import placeholder
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.prior_draws import prior_points
from pymc_bftest.model.structure.groups import continuous, integrate_groups
from pymc_bftest.model.structure.groups.distinct import DistinctGroups
from pymc_bftest.model.structure.groups.slicing import Slicer

pytestmark = pytest.mark.internals

POINTS = np.array([[0.1, -0.5, 0.2, 0.9], [-0.4, 0.3, 0.0, 0.5]])


def rasch(people, long_form=False):
    rng = np.random.default_rng(0)
    y = rng.binomial(1, special.expit(rng.normal(size=(people, 1)) + np.array([-0.5, 0, 0.7])))
    person, item = rng.permutation(np.indices(y.shape).reshape(2, -1), axis=1)
    with pm.Model() as model:
        sd, easiness = pt.exp(pm.Normal("log_sd")), pm.Normal("easiness", shape=3)
        ability = pm.Normal("ability", 0, sd, shape=people)
        if long_form:
            eta = ability[person] + np.eye(3)[item] @ easiness
            pm.Bernoulli("y", logit_p=eta, observed=y[person, item])
        else:
            pm.Bernoulli("y", logit_p=ability[:, None] + easiness, observed=y)
    density = ModelDensity(model)
    return y, integrate_groups(density, prior_points(density, 32, rng), posterior=False)


def by_gauss_hermite(y):
    nodes, weights = special.roots_hermitenorm(80)
    eta = np.exp(POINTS[:, :1, None, None]) * nodes[:, None, None] + POINTS[:, None, None, 1:]
    each = weights @ special.expit((2 * y - 1) * eta).prod(axis=-1) / weights.sum()
    return np.log(each).sum(axis=1) + stats.norm.logpdf(POINTS).sum(axis=1)


@pytest.mark.parametrize("long_form", [False, True])
def test_the_marginal_is_right_and_its_cost_does_not_grow(long_form):
    (y, few), (_, many) = rasch(300, long_form), rasch(3000, long_form)
    assert "8 distinct" in few.description
    np.testing.assert_allclose(few.target.log_density(POINTS), by_gauss_hermite(y), atol=1e-4)
    assert many.target.log_density.hierarchy.cost < 1.1 * few.target.log_density.hierarchy.cost


def test_groups_that_were_merged_in_error_are_integrated_one_by_one(monkeypatch):
    def in_two_kinds(model, points):
        return DistinctGroups(model, np.arange(model.shape[0]) % 2)

    monkeypatch.setattr(continuous, "distinct_groups", in_two_kinds)
    y, reduction = rasch(60)
    np.testing.assert_allclose(reduction.target.log_density(POINTS), by_gauss_hermite(y), atol=1e-4)


MATRIX = np.random.default_rng(1).normal(size=(7, 12))


@pytest.mark.parametrize(
    "expression",
    [
        lambda x: pt.exp(x.reshape((3, 4)).T[:, ::-1] * x[:3]),
        lambda x: pt.concatenate([x.reshape((6, 2)), pt.ones((6, 1)), pt.sin(x[:6, None])], axis=1),
        lambda x: (x.reshape((2, 3, 2)) * x[:2]).sum(axis=(0, 2))[[0, 2, 2, 1, 0, 1]],
        lambda x: MATRIX @ x + x.sum(),
        lambda x: pt.full((4, 2), x[0]),
        lambda x: pt.cumsum(x) ** 2,
    ],
)
def test_a_sliced_graph_gives_the_chosen_elements(expression):
    x, values, wanted = pt.vector(shape=(12,)), MATRIX[:2], np.array([5, 0, 3, 3, 2])
    whole = expression(x)
    sliced = Slicer([whole], {x: placeholder(values[0])})(whole, wanted)
    found, expected = BatchedFunction([x], [sliced, whole])(values)
    np.testing.assert_allclose(found, expected.reshape(2, -1)[:, wanted])
