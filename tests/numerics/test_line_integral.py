import numpy as np
import pytest
from scipy import special, stats

from pymc_bftest.numerics.line_integral import log_integral


def gaussian(x, mean, sd):
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))


def test_gamma_function_and_its_derivative_beyond_overflow():
    a = np.array([[0.05, 1.0, 3.0], [50.0, 1e3, 1e6]])
    result = log_integral(lambda x, a: a * x - np.exp(x), [a], means_of=[lambda x, a: x])
    assert np.all(np.abs(result.log_value - special.gammaln(a)) <= result.error)
    assert result.error.max() < 1e-6
    np.testing.assert_allclose(result.means[0], special.digamma(a), atol=1e-7)


def test_one_peak_is_found_however_poor_the_guess():
    rng = np.random.default_rng(0)
    mean, sd = rng.normal(0, 30, 3000), 10 ** rng.uniform(-5, 4, 3000)
    result = log_integral(gaussian, [mean, sd])
    assert np.all(np.abs(result.log_value) <= result.error)
    assert result.error.max() < 1e-6


def test_a_landmark_reveals_a_second_peak():
    def two_peaks(x):
        return np.logaddexp(gaussian(x, 0, 1), gaussian(x, 500, 1e-3))

    assert log_integral(two_peaks, landmarks=[(500, 1e-3)]).log_value == pytest.approx(np.log(2))


@pytest.mark.parametrize("law", [stats.cauchy(), stats.laplace(0.3), stats.uniform(0.2, 1.1)])
def test_heavy_tails_kinks_and_jumps(law):
    result = log_integral(law.logpdf)
    assert abs(result.log_value) <= result.error < 1e-6


def test_limits_far_in_the_tail_and_at_a_pole():
    tail = log_integral(gaussian, [0, 1], lower=[-1, 40, 1000])
    np.testing.assert_allclose(tail.log_value, special.log_ndtr([1, -40, -1000]), atol=1e-7, rtol=0)
    assert abs(log_integral(stats.gamma(0.5).logpdf, lower=0).log_value) < 1e-6


def test_zero_and_undefined_integrands_stay_in_their_own_row():
    result = log_integral(lambda x, shift: gaussian(x, 0, 1) + shift, [[-np.inf, np.nan, 2]])
    np.testing.assert_allclose(result.log_value, [-np.inf, np.nan, 2])
