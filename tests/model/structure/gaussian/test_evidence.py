"""Whole evidences of hierarchical models, without draws."""

import numpy as np
import pymc as pm
import pytest

import pymc_bftest as bft
from references.evidence import CASES
from references.hierarchical import large, unseen


@pytest.mark.parametrize("name", ["eight_schools", "eight_schools_funnel", "hierarchical_500"])
def test_scales_by_quadrature(name):
    result = bft.evidence(CASES[name].build(), random_seed=0, progressbar=False)
    assert result.idata is None
    assert result.log_evidence == pytest.approx(CASES[name].log_evidence, abs=1e-4)


def test_a_hundred_conjugate_coefficients():
    case = CASES["conjugate_100"]
    result = bft.evidence(case.build(), method="analytic")
    assert result.log_evidence == pytest.approx(case.log_evidence, abs=1e-6)


def test_analytic_names_the_scale_in_the_way():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean"), pm.HalfNormal("noise"), observed=[0.3, 1.2])
    with pytest.raises(bft.UnsupportedModelError, match="'noise'"):
        bft.evidence(model, method="analytic")


def assert_agrees(problem):
    result = bft.evidence(problem.model, random_seed=0, progressbar=False)
    truth, uncertainty = problem.truth(2**13)
    assert result.idata is None
    assert result.error <= 0.01
    assert abs(result.log_evidence - truth) < 4 * np.hypot(result.error, uncertainty)


@pytest.mark.slow
@pytest.mark.parametrize("build", unseen.UNSEEN)
def test_further_styles(build):
    assert_agrees(build(np.random.default_rng(0)))


@pytest.mark.slow
def test_five_thousand_groups():
    assert_agrees(large.grouped())


@pytest.mark.slow
def test_crossed_slopes_with_a_variance_of_zero():
    assert_agrees(large.crossed(24, 12, item_slope_sd=0.0))
