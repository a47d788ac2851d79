import numpy as np
import pytest
from scipy import special, stats

from pymc_bftest.estimators.groups.conjugate import conjugate_groups, conjugate_scale
from pymc_bftest.estimators.groups.hierarchy import Hierarchy


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("rate", [1e-15, 1.0, 1e9, 1e20])
def test_gamma_groups_are_exact_however_far_their_modes_lie_from_zero(rate, sign):
    shapes = np.array([0.01, 1.0, 7.0, 400.0])

    def condition(points):
        def density(rows, nodes):
            u = sign * nodes[..., 0]
            return shapes * u - rate * np.exp(u + points[rows, :, None])

        return np.zeros(len(points)), density

    points = np.linspace(-3, 3, 9)[:, None]
    target = conjugate_groups(Hierarchy(1, 4, 1, condition, 1.0), points)
    truth = (special.gammaln(shapes) - shapes * (np.log(rate) + points)).sum(axis=1)
    np.testing.assert_allclose(target.log_density(points), truth, rtol=0, atol=1e-6)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("shape", "rate"), [(0.001, 0.001), (3.0, 1e-12), (5e5, 1e18)])
def test_a_scale_has_the_gamma_integral_and_gamma_draws(shape, rate, sign):
    value, error, draw = conjugate_scale(
        lambda u: shape * sign * u[:, 0] - rate * np.exp(sign * u[:, 0]), sign
    )
    assert value == pytest.approx(special.gammaln(shape) - shape * np.log(rate), abs=1e-7)
    assert error < 1e-7
    logs = sign * draw(4000, np.random.default_rng(0))[:, 0] + np.log(rate)
    standard_error = stats.loggamma(shape).std() / np.sqrt(len(logs))
    assert abs(logs.mean() - special.digamma(shape)) < 4 * standard_error


def test_a_scale_that_is_nearly_conjugate_is_declined():
    def log_density(u):
        return 20 * u[:, 0] - 20 * np.exp(u[:, 0]) - 1e-5 * u[:, 0] ** 2

    assert conjugate_scale(log_density, 1) is None
