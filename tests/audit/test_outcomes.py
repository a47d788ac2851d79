import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms as tr
from scipy import integrate, special, stats

import pymc_bftest as bft
from tests.audit.helpers import Y, assert_right, evidence

pytestmark = pytest.mark.internals


def shape(name="a"):
    return pm.Gamma(name, 2, 1)


def chance(**keywords):
    return pm.Beta("p", 1, 1, **keywords)


MISFITS = {
    "value 0 is on the edge": lambda: pm.LogNormal("y", 0, shape(), observed=[0, 1.5]),
    "value 0 and 1 more are on the edge": lambda: pm.Beta("y", shape(), 2, observed=[0, 0.5, 1]),
    "edge of the support of its Gamma": lambda: pm.Gamma("y", shape(), 1, observed=[0, 1.5]),
    "edge of the support of its Dirichlet": lambda: pm.Dirichlet(
        "y", shape() * np.ones(3), observed=[[0.2, 0.3, 0.5], [0, 0.5, 0.5]]
    ),
    "value 6 is outside": lambda: pm.Binomial("y", [5, 9], chance(), observed=[6, 8]),
    "value -1 is outside": lambda: pm.ZeroInflatedPoisson("y", chance(), 2, observed=[-1, 0]),
    "value inf is outside": lambda: pm.Normal("y", 0, shape(), observed=[1, np.inf]),
    "wrapped": lambda: pm.VonMises("y", 0, shape(), observed=[0.2, 6.1]),
    "categories from 0": lambda: pm.Categorical(
        "y", pm.Dirichlet("p", np.ones(3)), observed=[1, 2, 3]
    ),
    "does not sum to 1": lambda: pm.Categorical("y", chance(shape=3), observed=[0, 1]),
    "0.5 is not whole": lambda: pm.Bernoulli("y", chance(), observed=pm.Data("d", [0.5, 1.0])),
    "out of bounds": lambda: pm.Normal(
        "y", pm.Normal("mu", shape=2)[pm.Data("group", [1, 2])], observed=[0.1, 0.2]
    ),
    "cannot be evaluated": lambda: pm.Normal(
        "y", pm.Normal("b") * pm.Data("x", np.ones(4)), observed=pm.Data("d", Y)
    ),
}


@pytest.mark.parametrize("cause", MISFITS)
def test_data_that_do_not_fit_are_refused_by_name(cause):
    with pm.Model() as model:
        MISFITS[cause]()
    with pytest.raises(bft.InputError, match=f"'y'.*{cause}"):
        evidence(model)


def test_a_value_on_an_edge_that_has_a_density_is_accepted():
    with pm.Model() as model:
        pm.Exponential("y", shape(), observed=[0, 1.5])
    assert_right(evidence(model), special.gammaln(4) - 4 * np.log(2.5))


def test_an_edge_value_is_accepted_where_prior_draws_overflow():
    with pm.Model() as model:
        pm.Exponential("y", pt.exp(1e6 * pm.Normal("b")), observed=[0, 1.5])
    # The prior is flat on the scale of the likelihood, whose integral over log rate is 1 / 1.5².
    assert_right(evidence(model), stats.norm.logpdf(0, 0, 1e6) - 2 * np.log(1.5))


def test_a_refuted_simple_hypothesis_has_no_evidence():
    with pm.Model() as model:
        pm.Uniform("y", 0, 1, observed=[0.5, 2.0])
    assert evidence(model).log_evidence == -np.inf


def normal_logp(value, sigma):
    return pm.logp(pm.Normal.dist(0, sigma), value)


def scale_integral(likelihood, lower):
    return np.log(integrate.quad(lambda s: stats.norm.pdf(s, 0.5) * likelihood(s), lower, 9)[0])


@pytest.mark.parametrize("as_potential", [True, False])
def test_invalid_parameters_of_a_hand_written_likelihood(as_potential):
    with pm.Model() as model:
        sigma = pm.Normal("sigma", 0.5)
        if as_potential:
            pm.Potential("y", normal_logp(Y, sigma))
        else:
            pm.CustomDist("y", sigma, logp=normal_logp, observed=Y)
    declared = {"potentials": {"y": "likelihood"}} if as_potential else {"normalized": ["y"]}
    truth = scale_integral(lambda s: stats.norm.pdf(Y, 0, s).prod(), 0) - stats.norm.logcdf(0.5)
    assert_right(evidence(model, **declared), truth)


def test_a_check_in_a_branch_that_is_not_taken_needs_no_correction():
    with pm.Model() as model:
        sigma = pm.Normal("sigma", 0.5)
        pm.Potential("y", pt.switch(sigma > 0, normal_logp(Y, sigma), normal_logp(Y, -sigma)))
    assert not evidence(model, potentials={"y": "likelihood"}).corrections


def test_censored_values_imputed_by_a_transform_are_refused():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Normal("seen", mu, observed=Y)
        pm.Normal("unseen", mu, shape=2, transform=tr.Interval(2, None))
    with pytest.raises(bft.UnsupportedModelError, match=r"'unseen'.*pm\.Censored"):
        evidence(model)


def with_zeros(other):
    with pm.Model() as model:
        p = chance()
        pm.Mixture("y", [p, 1 - p], [pm.DiracDelta.dist(0.0), other], observed=[0, 0, 1.5])
    return model


def test_a_density_at_a_point_mass_is_refused():
    with pytest.raises(bft.UnsupportedModelError, match=r"'y'.*point mass.*Normal"):
        evidence(with_zeros(pm.Normal.dist()))


def test_a_point_mass_that_has_its_value_to_itself_is_accepted():
    truth = special.betaln(3, 2) + stats.lognorm.logpdf(1.5, 1)
    assert_right(evidence(with_zeros(pm.LogNormal.dist())), truth)


def test_a_mixture_of_censored_components_has_their_atoms():
    with pm.Model() as model:
        parts = [pm.Censored.dist(pm.Normal.dist(mu), 0, None) for mu in (0, 1)]
        pm.Mixture("y", [0.5, 0.5], parts, observed=[0, 0, 1.5])
    assert evidence(model).observations.n_discrete == 2
