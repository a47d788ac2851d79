"""Simulated parameters follow the prior that the evidence uses."""

import numpy as np
import pymc as pm
import pytest

import pymc_bftest as bft
from pymc_bftest.audit.declarations import Declarations
from pymc_bftest.audit.model_audit import Audit
from pymc_bftest.design.simulation.forward import Simulator

transforms = pm.distributions.transforms


def test_a_restriction_brings_those_of_the_variables_that_it_involves():
    with pm.Model() as model:
        pair = pm.Normal("pair", shape=2, transform=transforms.ordered, initval=[-1, 1])
        x = pm.Normal("x", transform=transforms.Interval(bounds_fn=lambda *_: (pair[1], None)))
        pm.Normal("y", x, observed=0.0)
    simulator, rng = Simulator(Audit(model, Declarations()), {}), np.random.default_rng(0)
    draws = np.array([np.hstack(list(simulator(rng)[0].values())) for _ in range(500)])
    # The three are the order statistics of three standard normals.
    assert (np.diff(draws) > 0).all()
    error = draws.std(axis=0) / np.sqrt(len(draws))
    assert (
        np.abs(draws.mean(axis=0) - np.array([-1.5, 0, 1.5]) / np.sqrt(np.pi)) < 4 * error
    ).all()


def test_a_potential_is_refused_unless_truth_sets_its_variables():
    with pm.Model() as model:
        centre = pm.Normal("centre")
        x = pm.Normal("x", centre)
        pm.Potential("tilt", -(x**2))
        pm.Normal("y", x + centre, observed=0.0)
    audit = Audit(model, Declarations(potentials={"tilt": "prior"}))
    with pytest.raises(bft.UnsupportedModelError, match="'tilt' reweights"):
        Simulator(audit, {})
    assert Simulator(audit, {"x": 1.0}).drawn == ["centre"]
