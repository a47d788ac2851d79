import numpy as np
import pymc as pm
import pytest

from pymc_bftest.estimators.target import Target
from pymc_bftest.integration.partial_correlations import PartialCorrelations
from pymc_bftest.model.density import ModelDensity


@pytest.mark.internals
def test_chart_gives_log_scales_and_keeps_the_integral():
    with pm.Model() as model:
        pm.Normal("dropped", shape=2)
        pm.Normal("other")
        _, correlations, scales = pm.LKJCholeskyCov("l", n=3, eta=2, sd_dist=pm.HalfNormal.dist())
    density = ModelDensity(model)
    coordinates = PartialCorrelations(density, np.arange(2, 9))
    mapped = np.random.default_rng(0).normal(size=(1, 7))
    points = coordinates.backward(mapped)
    correlation, scale = density.function([correlations, scales])(np.c_[0, 0, points])
    np.testing.assert_allclose(coordinates.forward(points), mapped)
    np.testing.assert_allclose(np.log(scale[0]), mapped[0, [1, 3, 6]])
    np.testing.assert_allclose(correlation[0, 1:, 0], np.tanh(mapped[0, [2, 4]]))

    flat = Target(dim=7, log_density=lambda x: np.zeros(len(x)), cost=1)
    steps = 1e-6 * np.eye(7)
    jacobian = (coordinates.backward(mapped + steps) - coordinates.backward(mapped - steps)) / 2e-6
    value = coordinates.target(flat).log_density(mapped)[0]
    assert value == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-6)
