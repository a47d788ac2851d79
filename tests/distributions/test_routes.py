"""Every way to fit a model is right or refused."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_bftest as bft
from tests.distributions.truth import Grid, assert_mean, axis, columns, moment_pdf, sample

pytestmark = pytest.mark.internals

PRIORS = {
    "atom": lambda: bft.SpikeAndSlab("b", pm.Normal.dist()),
    "nonlocal": lambda: bft.Moment("b", 0, 0.5),
    "truncated": lambda: pm.Truncated("b", bft.Moment.dist(0, 0.5), -1, 1),
}


def model_with(prior):
    with pm.Model() as model:
        pm.Normal("y", prior(), 0.1, observed=0.1)
    return model


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize(
    "route",
    [
        pm.NUTS,
        pm.Metropolis,
        pm.Slice,
        lambda: pm.sample(nuts_sampler="nutpie"),
        lambda: pm.sample(nuts_sampler="numpyro"),
        lambda: pm.sample(nuts_sampler="blackjax"),
        pm.find_MAP,
    ],
)
def test_routes_that_would_be_wrong_are_refused(prior, route):
    with (
        model_with(PRIORS[prior]),
        pytest.raises(bft.UnsupportedModelError, match=r"'b.*pm.sample"),
    ):
        route()


def test_variational_inference_is_refused():
    with model_with(PRIORS["nonlocal"]), pytest.raises(bft.UnsupportedModelError, match="'b'"):
        pm.fit(10)
    with model_with(PRIORS["atom"]), pytest.raises(Exception, match="b_included"):
        pm.fit(10)


def test_nutpie_itself_is_refused():
    nutpie = pytest.importorskip("nutpie")
    with pytest.raises(bft.UnsupportedModelError, match="nutpie"):
        nutpie.compile_pymc_model(model_with(PRIORS["nonlocal"]))


def test_a_one_sided_prior_keeps_every_route():
    with model_with(lambda: pm.Truncated("b", bft.Moment.dist(0, 0.5), lower=0)):
        assert [value.name for value in pm.NUTS().vars] == ["b_interval__"]


def test_other_variables_may_have_steps_of_their_own():
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 0.2), bft.Moment("b", 0, 0.5)
        pm.Normal("y", a + b, 0.1, observed=0.1)
        idata = sample(model, 500, step=pm.Metropolis([a]))
    prior = axis(lambda x: moment_pdf(x, 0.5), -2, 2)
    Grid(lambda b: stats.norm.logpdf(0.1, b, np.sqrt(0.05)), prior).check(
        columns(idata, "b"), lambda b: b > 0
    )


def test_the_whole_law_cannot_be_a_free_variable():
    with pm.Model(), pytest.raises(bft.UnsupportedModelError, match="atom"):
        pm.Mixture("b", [0.5, 0.5], [bft.SpikeAndSlab.dist(pm.Normal.dist()), pm.Normal.dist()])


def test_a_transform_that_cuts_the_support_is_refused():
    model = model_with(lambda: bft.Moment("b", transform=pm.distributions.transforms.log))
    with pytest.raises(bft.UnsupportedModelError, match=r"pm\.Truncated"):
        sample(model)


def test_using_the_slab_directly_is_refused():
    with pm.Model() as model:
        bft.SpikeAndSlab("b", pm.Normal.dist())
        pm.Normal("y", model["b_slab"], observed=0)
    with pytest.raises(bft.UnsupportedModelError, match="Use 'b'"):
        sample(model)


def test_too_many_coupled_coefficients_are_refused_and_separate_ones_are_not():
    with pm.Model() as model:
        b = bft.SpikeAndSlab("b", pm.Normal.dist(), 0.01, shape=5001)
        pm.Normal("y", b, 0.1, observed=np.arange(5001) == 7)
        assert sample(model, 5, tune=2).posterior["b_included"][..., 7].all()
        pm.Normal("total", b.sum(), observed=1)
    with pytest.raises(bft.LimitError, match=r"bft\.select"):
        sample(model)


def test_smc_is_refused_for_atoms_and_right_for_a_nonlocal_prior():
    options = {"chains": 4, "cores": 1, "random_seed": 1, "progressbar": False}
    with model_with(PRIORS["atom"]), pytest.raises(bft.UnsupportedModelError, match="sample_smc"):
        pm.sample_smc(**options)
    with model_with(PRIORS["nonlocal"]):
        idata = pm.sample_smc(200, compute_convergence_checks=False, **options)
    grid = Grid(lambda b: stats.norm.logpdf(0.1, b, 0.1), axis(lambda x: moment_pdf(x, 0.5), -1, 1))
    grid.check(columns(idata, "b"), lambda b: b > 0, lambda b: b)


def test_fixing_the_slab_leaves_a_test_of_two_points():
    model = pm.do(model_with(PRIORS["atom"]), {"b_slab": 0.1})
    assert_mean(sample(model, 500).posterior["b_included"], special.expit(0.5))
