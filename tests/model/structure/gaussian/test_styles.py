"""Each style against a dense Laplace fit, which is exact for a Gaussian block."""

from types import SimpleNamespace

import numpy as np
import pytest

from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.structure.gaussian import collapse_gaussian
from tests.model.structure.gaussian.models import STYLES, build

pytestmark = [
    pytest.mark.internals,
    pytest.mark.filterwarnings("ignore:Data in y contains", "ignore:Scan return signature"),
]


def dense_fit(density, block, given):
    """The log integral, mean and covariance, from values of the model's density alone."""
    size = len(block.columns)
    first, second = np.triu_indices(size)
    unit = np.eye(size)
    steps = np.r_[np.zeros((1, size)), unit, unit[first] + unit[second]]
    values = density.log_density(block.join(np.tile(given, (len(steps), 1)), steps))
    single, double = values[1 : size + 1] - values[0], values[size + 1 :] - values[0]
    precision = np.empty((size, size))
    precision[first, second] = precision[second, first] = single[first] + single[second] - double
    slope = single + np.diag(precision) / 2
    mean = np.linalg.solve(precision, slope)
    volume = -np.linalg.slogdet(precision / (2 * np.pi))[1] / 2
    return values[0] + slope @ mean / 2 + volume, mean, np.linalg.inv(precision)


def conditional_moments(block, points):
    """Draws are affine in their noise, so zero noise and each unit vector give these exactly."""
    size = len(block.columns)
    noise = np.eye(size + 1, size, -1)
    fixed = SimpleNamespace(standard_normal=lambda shape: np.broadcast_to(noise, shape))
    draws = block.draw(points, fixed, size + 1)
    steps = draws[:, 1:] - draws[:, :1]
    return draws[:, 0], steps.mT @ steps


@pytest.mark.parametrize("name", STYLES)
def test_marginal_and_conditional(name):
    model, members = build(STYLES[name])
    density = ModelDensity(model)
    reduction = collapse_gaussian(density)
    block = reduction.block
    assert set(block.names) == set(members.split())

    points = np.random.default_rng(7).normal(size=(3, len(block.given))) / 2
    discrete = [c for b in density.blocks if b.discrete for c in np.r_[b.columns]]
    points[:, np.isin(block.given, discrete)] = 1
    value, mean, covariance = dense_fit(density, block, points[1])
    means, covariances = conditional_moments(block, points)
    assert reduction.target.log_density(points)[1] == pytest.approx(value, abs=1e-5)
    np.testing.assert_allclose(means[1], mean, atol=1e-5)
    np.testing.assert_allclose(covariances[1], covariance, atol=1e-5)
