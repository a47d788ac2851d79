"""A prior of ours inside another distribution is sampled rightly or refused."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytest
from scipy import stats

import pymc_bftest as bft
from tests.distributions.truth import Grid, assert_mean, axis, columns, inverse_moment_pdf, sample
from tests.exact import assert_within_error

pytestmark = pytest.mark.internals


def nonlocal_(scale=0.5, size=None):
    return bft.InverseMoment.dist(0, scale, size=size)


def atom(size=None):
    return bft.SpikeAndSlab.dist(pm.Normal.dist(), size=size)


def custom(dist):
    return pm.CustomDist("b", 0.5, dist=dist)


def by_potential():
    b = pm.Flat("b", initval=1)
    pm.Potential("prior", pm.logp(nonlocal_(), b))
    return b


def recursion(scale, size):
    def step(last, scale):
        new = last + nonlocal_(scale)
        return new, pm.pytensorf.collect_default_updates([new])

    start = [np.float64(0)]
    return pytensor.scan(step, outputs_info=start, non_sequences=[scale], n_steps=3)[0]


def observing(prior):
    with pm.Model() as model:
        pm.Normal("y", prior().sum(), 0.2, observed=0.05)
    return model


SAMPLED = {
    "custom": lambda: custom(nonlocal_),
    "scaled": lambda: custom(lambda scale, size: scale * nonlocal_(1, size)),
    "nested": lambda: custom(lambda s, size: pm.CustomDist.dist(s, dist=nonlocal_, size=size)),
    "mixture of custom": lambda: pm.Mixture(
        "b", [0.5, 0.5], [pm.CustomDist.dist(0.5, dist=nonlocal_), nonlocal_()]
    ),
    "truncated custom": lambda: pm.Truncated("b", pm.CustomDist.dist(0.5, dist=nonlocal_), -2, 2),
    "mixture of halves": lambda: pm.Mixture(
        "b",
        [0.5, 0.5],
        [pm.Truncated.dist(nonlocal_(), upper=0), pm.Truncated.dist(nonlocal_(), lower=0)],
        default_transform=None,
    ),
}
WALK = {"init_dist": pm.Normal.dist(), "steps": 3}
REFUSED = {
    "walk": lambda: pm.RandomWalk("b", innovation_dist=nonlocal_(), **WALK),
    "start of a walk": lambda: pm.GaussianRandomWalk("b", init_dist=nonlocal_(), steps=3),
    "start of an AR": lambda: pm.AR("b", [0.5], init_dist=nonlocal_(), steps=3),
    "censored": lambda: pm.Censored("b", nonlocal_(), -1, 1),
    "clipped": lambda: custom(lambda s, size: pm.math.clip(nonlocal_(s, size), -1, 1)),
    "cumulative sum": lambda: pm.CustomDist(
        "b", 0.5, dist=lambda s, size: nonlocal_(s, (3,)).cumsum(), signature="()->(n)"
    ),
    "scan": lambda: pm.CustomDist("b", 0.5, dist=recursion, signature="()->(n)"),
    "logp": lambda: pm.CustomDist("b", 0.5, logp=lambda x, s: pm.logp(nonlocal_(s), x), initval=1),
    "potential": by_potential,
    "custom atom": lambda: custom(lambda s, size: atom(size)),
    "walk of atoms": lambda: pm.RandomWalk("b", innovation_dist=atom(), **WALK),
    "logp of an atom": lambda: pm.CustomDist("b", logp=lambda x: pm.logp(atom(), x)),
}


def check_both_sides(model):
    prior = axis(lambda x: inverse_moment_pdf(x, 0.5), -1.5, 1.5, points=200)
    grid = Grid(lambda b: stats.norm.logpdf(0.05, b, 0.2), prior)
    grid.check(columns(sample(model, 400, tune=50), "b"), lambda b: b > 0, lambda b: b**2)


@pytest.mark.parametrize("prior", SAMPLED)
def test_elementwise_wrappers_are_sampled_on_both_sides(prior):
    model = observing(SAMPLED[prior])
    check_both_sides(model)
    with model, pytest.raises(bft.UnsupportedModelError, match="NUTS cannot be trusted with 'b'"):
        pm.NUTS()


@pytest.mark.parametrize("prior", REFUSED)
def test_other_wrappers_are_refused(prior):
    model = observing(REFUSED[prior])
    assert model.logp().ndim == 0
    with pytest.raises(bft.UnsupportedModelError, match="'b'"):
        sample(model)


@pytest.mark.parametrize("prior", [name for name in REFUSED if name != "potential"])
def test_nuts_is_refused_for_them_too(prior):
    with observing(REFUSED[prior]), pytest.raises(bft.UnsupportedModelError, match="'b'"):
        pm.NUTS()


def test_a_wrapper_that_only_depends_on_our_variable_keeps_its_own_step():
    with pm.Model():
        drift = bft.Moment("drift")
        walk = pm.GaussianRandomWalk("walk", drift, **WALK)
        shifted = pm.CustomDist("x", drift, dist=lambda mu, size: mu + pm.Normal.dist(size=size))
        half = custom(lambda s, size: pm.Truncated.dist(nonlocal_(s), lower=0, size=size))
        assert len(pm.NUTS([walk, shifted, half]).vars) == 3


def test_an_observed_nonlocal_variable_leaves_its_parameters_to_any_sampler():
    with pm.Model():
        bft.Moment("y", 0, pm.HalfNormal("scale"), observed=[1.0, -2.0])
        assert len(pm.NUTS().vars) == 1


def test_an_imputed_nonlocal_value_takes_both_signs():
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        bft.Moment("y", 0, pm.HalfNormal("scale"), observed=np.array([1.0, np.nan]))
    assert_mean(columns(sample(model, 200, tune=50), "y_unobserved")[0] > 0, 0.5)


def test_a_model_with_dims_variables():
    with pm.Model() as model:
        b = pmd.as_xtensor(bft.InverseMoment("b", 0, 0.5))
        pmd.Normal("y", b + pmd.Normal("a", 0, 0.056), 0.192, observed=pmd.as_xtensor(0.05))
    check_both_sides(model)


@pytest.mark.skipif(not hasattr(pmd, "CustomDist"), reason="not in this version of PyMC")
def test_a_dims_custom_distribution_is_refused():
    with pm.Model() as model:
        pmd.CustomDist("b", dist=lambda extra_dims: pmd.as_xtensor(nonlocal_()))
    with pytest.raises(bft.UnsupportedModelError, match="'b'"):
        sample(model)


@pytest.mark.parametrize("prior", ["custom", "mixture of halves", "potential"])
def test_the_evidence_counts_both_sides(prior):
    roles = {"prior": "prior"} if prior == "potential" else {}
    result = bft.evidence(observing((SAMPLED | REFUSED)[prior]), potentials=roles, random_seed=1)
    nodes, weights = axis(lambda x: inverse_moment_pdf(x, 0.5), -2, 2, points=2000)
    assert_within_error(result, np.log(weights @ stats.norm.pdf(0.05, nodes, 0.2)), 1e-7)
    assert result.error < 0.01
