"""The proposal's density, where its own scores are not known."""

import numpy as np
import pymc as pm
import pytest
from scipy import special

from pymc_bftest.estimators.integrand import Integrand
from pymc_bftest.estimators.latent_gaussian.sampler import field_proposal
from pymc_bftest.estimators.latent_gaussian.skew import Skew
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.prior_draws import prior_points
from pymc_bftest.model.structure.gaussian import RecordedTerms
from pymc_bftest.model.structure.latent import FieldReader


def test_a_bent_score_has_a_density_that_integrates_to_one():
    skew = Skew(np.arange(1), np.array([[-0.8], [1.1], [0.5], [-0.4]]))
    grid, step = np.linspace(-15, 15, 3001, retstep=True)
    density = np.exp(skew.log_ratio(grid[None]) - grid**2 / 2) / np.sqrt(2 * np.pi)
    assert density.sum() * step == pytest.approx(1, abs=1e-9)


def test_the_density_at_a_point_is_the_one_it_was_drawn_with():
    rng = np.random.default_rng(0)
    y = rng.binomial(1, special.expit(rng.normal(0, 1.5, (200, 1))), (200, 4))
    with pm.Model() as model:
        people = pm.Normal("people", 0, pm.HalfNormal("sd"), shape=(200, 1))
        pm.Bernoulli("y", logit_p=people + pm.Normal("items", shape=4), observed=y)
    density = ModelDensity(model)
    integrand = Integrand(density.target, prior_points(density, 32, rng), rng)
    with np.errstate(all="ignore"):
        proposal = field_proposal(integrand, FieldReader(RecordedTerms(density)).field())[0]
    assert proposal._skew is not None
    points, expected = proposal.push(rng.normal(size=(proposal.n_inputs, 10)))
    np.testing.assert_allclose(proposal.log_density(points), expected, atol=1e-6)
