"""The benchmark's peers and ourselves must be given the same models."""

import numpy as np
import pytest

from pymc_bftest.model.density import ModelDensity
from references import hard


@pytest.mark.parametrize("name", hard.PROBLEMS)
def test_the_numpy_form_is_the_pymc_model(name):
    problem = hard.PROBLEMS[name]
    points = problem.from_cube(np.random.default_rng(0).uniform(0.1, 0.9, (5, problem.dim)))
    values, expected = problem.split(points), problem.log_prior(points)
    if name == "mixture":
        values["w"] = hard.weights_of(np.hstack([values["first"], values["second"]]))
        expected -= np.log1p(-values["first"][:, 0])  # the Jacobian of the sticks
    density = ModelDensity(model := problem.build())
    values = {rv.name: values[rv.name].reshape(5, *rv.type.shape) for rv in model.free_RVs}
    [total] = density.function([model.logp(jacobian=False)])(density.unconstrain(values))
    np.testing.assert_allclose(total, expected + problem.log_likelihood(points), 1e-7, 1e-5)
