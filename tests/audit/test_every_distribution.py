"""With no data, the evidence is the prior's mass, whose log is 0."""

from importlib.util import find_spec

import pymc as pm
import pytest
from pytensor.tensor.random.basic import NormalRV

import pymc_bftest as bft
from tests.audit.exported import KEYWORDS, NOT_DISTRIBUTIONS, REFUSED, prior_model
from tests.audit.helpers import assert_right, evidence

pytestmark = [pytest.mark.internals, pytest.mark.filterwarnings("ignore::FutureWarning")]


def test_the_walk_leaves_out_no_export():
    assert set(pm.distributions.__all__) - NOT_DISTRIBUTIONS == set(KEYWORDS)


@pytest.mark.parametrize("name", sorted(KEYWORDS.keys() - REFUSED))
def test_mass_is_one(name):
    if name == "PolyaGamma" and not find_spec("polyagamma"):
        pytest.skip("PyMC needs the polyagamma package for this density")
    assert_right(evidence(prior_model(name)), 0)


@pytest.mark.parametrize("name", sorted(REFUSED))
def test_refused_by_name(name):
    with pytest.raises(bft.UnsupportedModelError, match="'x'"):
        evidence(prior_model(name))


def test_a_new_distribution_is_not_trusted_even_in_pymcs_own_module():
    novel = type("NovelRV", (NormalRV,), {"__module__": "pymc.distributions.continuous"})()
    with pm.Model() as model:
        model.register_rv(novel(0, 1), "x")
    with pytest.raises(
        bft.UnsupportedModelError, match=r"'x' has the distribution Novel.*normalized"
    ):
        evidence(model)
    assert_right(evidence(model, normalized=["x"]), 0)


def test_a_custom_distribution_cannot_borrow_a_trusted_name():
    with pm.Model() as model:
        pm.CustomDist("x", logp=lambda value: -(value**2), class_name="NormalRV")
    with pytest.raises(bft.UnsupportedModelError, match="'x' has a hand-written logp"):
        evidence(model)
