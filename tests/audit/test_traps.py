import pymc as pm
import pytest

import pymc_bftest as bft
from tests.audit.helpers import assert_right, evidence
from tests.audit.traps import TRAPS

pytestmark = [pytest.mark.internals, pytest.mark.filterwarnings("ignore:Data in y")]

#: Those refused when nothing is declared, and the name that the refusal gives.
REFUSED = {
    "potential_constraint": "above_minus_half",
    "potential_likelihood": "likelihood",
    "custom_kernel": "mu",
    "censored_prior": "mu",
    "flat_prior": "mu",
    "minibatch": "y",
}
ANSWERED = sorted(TRAPS.keys() - REFUSED.keys() - {"saturated_beta"})


@pytest.mark.parametrize("name", ANSWERED)
def test_answered(name):
    assert_right(evidence(TRAPS[name].build()), TRAPS[name].log_evidence)


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    with pytest.raises(bft.UnsupportedModelError, match=f"'{REFUSED[name]}'"):
        evidence(TRAPS[name].build())


@pytest.mark.parametrize(
    ("name", "role"), [("potential_constraint", "prior"), ("potential_likelihood", "likelihood")]
)
def test_answered_once_declared(name, role):
    result = evidence(TRAPS[name].build(), potentials={REFUSED[name]: role})
    assert_right(result, TRAPS[name].log_evidence)
    assert len(result.corrections) == (role == "prior")


def test_mass_that_rounds_to_a_bound_is_counted_or_refused():
    trap = TRAPS["saturated_beta"]
    try:
        assert_right(evidence(trap.build()), trap.log_evidence)
    except bft.BFTestError as refusal:
        assert "'p'" in str(refusal)


def test_a_sound_model_gets_no_correction():
    assert evidence(TRAPS["imputed"].build()).corrections == ()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ordered_unequal", "von_mises", "lkj_cholesky"])
def test_answered_from_draws(name):
    model = TRAPS[name].build()
    idata = pm.sample(model=model, chains=2, cores=1, random_seed=1, progressbar=False)
    assert_right(evidence(model, idata, method="bridge"), TRAPS[name].log_evidence)
