"""Our R-hat and effective sample size against ArviZ's."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal

from pymc_bftest.numerics.chains import Chains, autocorrelation_ess


@pytest.mark.parametrize("correlation", [0.3, 0.8, 0.98])
def test_effective_size_is_arvizs(correlation):
    series = signal.lfilter([1], [1, -correlation], np.random.default_rng(0).normal(size=(4, 2000)))
    # They differ only in how the last, smallest term of the sum is treated.
    assert autocorrelation_ess(series) == pytest.approx(
        array_stats.ess(series, method="mean"), rel=0.03
    )


@pytest.mark.parametrize("length", [500, 501])
def test_r_hat_is_arvizs(length):
    rng = np.random.default_rng(0)
    points = rng.standard_t(2, size=(4, length, 4))
    points[0, :, 1] *= 4  # only the folded ranks show a chain of another width
    points[1, :, 2] += 1
    points[..., 3] = rng.random((4, length)) < [[0.1], [0.1], [0.2], [0.4]]
    expected = array_stats.rhat(np.moveaxis(points, 2, 0))
    np.testing.assert_allclose(Chains(points, list("abcd")).r_hats, expected, rtol=1e-10)
    assert expected[1] > 1.1
