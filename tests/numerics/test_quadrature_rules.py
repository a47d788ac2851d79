import numpy as np
import pytest
from scipy import stats

from pymc_bftest.numerics.quadrature_rules import sinh_stretch, sinh_unstretch


@pytest.mark.parametrize("distribution", [stats.norm(), stats.t(3), stats.gumbel_r()])
def test_the_stretched_trapezoid_rule_integrates_a_density_to_one(distribution):
    grid, step = np.linspace(-15, 27, 169, retstep=True)
    nodes, log_jacobian = sinh_stretch(grid)
    mass = step * np.exp(distribution.logpdf(nodes) + log_jacobian).sum()
    assert mass == pytest.approx(1, abs=1e-6)
    np.testing.assert_allclose(sinh_unstretch(nodes), grid, atol=1e-12)
