import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_bftest as bft
from pymc_bftest.model.partitions import as_nonlocal, atoms_of, zeros_of
from tests.distributions.truth import assert_mean, sample

pytestmark = pytest.mark.internals


def test_prior_draws_equal_the_null_exactly_and_groups_move_together():
    groups = pd.Series(["site", "age", "site"], dtype="category")
    with pm.Model(coords={"term": list("abc")}):
        bft.SpikeAndSlab("b", pm.Normal.dist(5), [0.2, 0.9], 0.1, groups=groups, dims="term")
        prior = pm.sample_prior_predictive(2000, random_seed=1).prior
    included = prior["b"].values != 0.1
    assert_mean(included[..., 0], 0.2)
    assert_mean(included[..., 1], 0.9)
    assert (included[..., 0] == included[..., 2]).all()
    assert prior["b_included"]["b_group"].values.tolist() == ["site", "age"]


def test_a_model_prior_sets_the_sizes_of_prior_draws():
    with pm.Model():
        b = bft.SpikeAndSlab("b", pm.Normal.dist(), bft.model_priors.BetaBinomial(), shape=(2, 2))
    included = pm.draw(b, 1500, random_seed=1)[None] != 0
    for size in range(5):
        assert_mean(included.sum(axis=(2, 3)) == size, 0.2)
    assert_mean(included[..., 1, 0], 0.5)


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({}, ()),
        ({"inclusion_prob": [0.1, 0.2]}, (2,)),
        ({"null": np.zeros((3, 1)), "inclusion_prob": [0.1, 0.2]}, (3, 2)),
        ({"size": 4, "groups": "all"}, (4,)),
        ({"shape": (2, 3), "groups": [0, 1, 1]}, (2, 3)),
    ],
)
def test_shapes_broadcast(options, shape):
    with pm.Model():
        assert pm.draw(bft.SpikeAndSlab("b", pm.Normal.dist(), **options)).shape == shape


def test_the_law_outside_a_model():
    dist = bft.SpikeAndSlab.dist(pm.Normal.dist(), 0.3, null=1)
    below = 0.3 * stats.norm.cdf([0, 1, 2])
    np.testing.assert_allclose(np.exp(pm.logp(dist, [1, 0]).eval()), [0.7, 0.3 * stats.norm.pdf(0)])
    np.testing.assert_allclose(
        np.exp(pm.logcdf(dist, [0, 1, 2]).eval()), below + np.r_[0, 0.7, 0.7]
    )
    levels = [below[0], 0.5, below[2] + 0.7]
    np.testing.assert_allclose(pm.icdf(dist, levels).eval(), [0, 1, 2], atol=1e-7)
    draws = pm.draw(bft.SpikeAndSlab.dist(pm.Normal.dist(), 0.3, 1, shape=(2, 2000)), random_seed=1)
    assert_mean(draws == 1, 0.7)


def test_it_can_be_observed():
    with pm.Model() as model:
        bft.SpikeAndSlab("y", pm.Exponential.dist(2), 0.25, observed=[0, 0, 1.5])
    assert model.compile_logp()({}) == pytest.approx(np.log(0.75**2 * 0.25 * 2) - 3)


def test_initial_values():
    with pm.Model() as model:
        bft.SpikeAndSlab("b", pm.Normal.dist(), shape=3, initval=[0, 2, 0])
    point = model.initial_point()
    assert (point["b_included"] * point["b_slab"]).tolist() == [0, 2, 0]


def test_a_copied_or_nested_model_is_still_read():
    with pm.Model() as model, pm.Model("inner"):
        bft.SpikeAndSlab("b", bft.Moment.dist(1, 2, 3), null=1, groups=[7, 5, 7])
        pm.Truncated("c", bft.InverseMoment.dist(), lower=0)
    for each in (model, model.copy()):
        (found,) = atoms_of(each)
        assert (found.name, found.groups.tolist()) == ("inner::b", [0, 1, 0])
        sides = {rv.name: found.two_sided for rv in each.free_RVs if (found := as_nonlocal(rv))}
        assert sides == {"inner::b_slab": True, "inner::c": False}
        assert [zero.name for zero in zeros_of(each)] == ["inner::b_slab"]


def test_new_data_and_posterior_prediction():
    with pm.Model() as model:
        x = pm.Data("x", np.ones(20))
        b = bft.SpikeAndSlab("b", bft.Moment.dist())
        pm.Normal("y", b * x, 0.1, observed=pm.Data("data", np.zeros(20)), shape=x.shape)
        assert not sample(model, 50, tune=10).posterior["b"].any()
        pm.set_data({"x": np.ones(30), "data": np.full(30, -2.0)})
        idata = sample(model, 50, tune=10)
        pm.set_data({"x": [10.0]})
        predicted = pm.sample_posterior_predictive(idata, random_seed=1, progressbar=False)
    assert predicted.posterior_predictive["y"].mean() == pytest.approx(-20, abs=0.1)


def test_the_model_is_left_as_it_was():
    with pm.Model() as model:
        bft.SpikeAndSlab("b", pm.HalfNormal.dist(), shape=2)
    generator = model["b_slab"].owner.inputs[0]
    before = generator.get_value().bit_generator.state
    bft.distributions.CoefficientStep(model=model)
    assert generator.get_value().bit_generator.state == before
    assert [value.name for value in model.value_vars] == ["b_included", "b_slab_log__"]


@pytest.mark.parametrize(
    ("slab", "options", "message"),
    [
        (lambda: pm.Normal, {}, r"must be a \.dist"),
        (lambda: pm.Normal("x"), {}, "model's variable 'x'"),
        (lambda: pm.Poisson.dist(1), {}, "continuous and scalar"),
        (lambda: pm.MvNormal.dist([0, 0], np.eye(2)), {}, "continuous and scalar"),
        (lambda: pm.Censored.dist(pm.Normal.dist(), 0, 1), {}, "continuous and scalar"),
        (pm.Flat.dist, {}, "flat"),
        (pm.Normal.dist, {"inclusion_prob": 1.5}, "between 0 and 1"),
        (pm.Normal.dist, {"inclusion_prob": [0.5] * 3, "groups": [0, 0, 1]}, "each group"),
        (pm.Normal.dist, {"shape": 3, "groups": [0, 1]}, "groups of 'b'"),
        (pm.Normal.dist, {"shape": 3, "null": [0, 1]}, "null of 'b'"),
        (pm.Normal.dist, {"groups": ["a", None]}, "missing label"),
        (pm.Normal.dist, {"shape": 2, "inclusion_prob": bft.model_priors.BySize([1, 0, 1])}, "gap"),
    ],
)
def test_bad_arguments_are_refused(slab, options, message):
    with pm.Model(), pytest.raises(bft.BFTestError, match=message):
        bft.SpikeAndSlab("b", slab(), **options)


@pytest.mark.parametrize("argument", ["inclusion_prob", "null", "groups"])
def test_a_series_in_another_order_than_its_dimension_is_refused(argument):
    values = pd.Series({"a": 0.2, "b": 0.5, "c": 0.7})
    with pm.Model(coords={"term": list("abc")}):
        bft.SpikeAndSlab("aligned", pm.Normal.dist(), dims="term", **{argument: values})
        with pytest.raises(bft.InputError, match=f"{argument} of 'b' has the labels"):
            bft.SpikeAndSlab("b", pm.Normal.dist(), dims="term", **{argument: values[::-1]})
