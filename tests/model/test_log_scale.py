"""Restated logs of probabilities, against the formulas as written in 600-digit arithmetic."""

import mpmath
import numpy as np
import pytensor.tensor as pt
import pytest

from pymc_bftest.model.batched import BatchedFunction
from pymc_bftest.model.batched.pointwise import rewritten
from pymc_bftest.model.log_scale import on_log_scale

#: Each takes the module whose functions it uses.
FORMULAS = {
    "probit": lambda m, z: m.log(0.5 + 0.5 * m.erf(z)),
    "its complement": lambda m, z: m.log1p(-(1 + m.erf(z)) / 2),
    "complement of erfc": lambda m, z: m.log(1 - m.erfc(-z) / 2),
    "tanh": lambda m, z: m.log(3 * (1 - m.tanh(z))),
    "double complement": lambda m, z: m.log1p(-(1 - m.exp(-z * z))),
    "expm1": lambda m, z: m.log(-m.expm1(-z * z)),
    "normal interval": lambda m, z: m.log(m.erf(z + 0.5) - m.erf(z)),
    "logistic interval": lambda m, z: m.log(m.tanh(z + 1) / 2 - m.tanh(z) / 2),
    "exponential interval": lambda m, z: m.log(m.exp(-z * z) - m.exp(-2 * z * z)),
    "difference of large numbers": lambda m, z: m.log(m.exp(z + 1) - m.exp(z)),
    "a floor, so nothing to restate": lambda m, z: m.log(1.5 + m.erf(z)),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_the_value_is_exact_in_both_tails(name):
    z, values = pt.dscalar(), [-25, -9, -2, -0.3, 1e-3, 0.7, 3, 9, 25]
    [folded] = rewritten([FORMULAS[name](pt, z)])
    with mpmath.workdps(600):
        expected = [float(FORMULAS[name](mpmath, mpmath.mpf(value))) for value in values]
    [got] = BatchedFunction([z], [on_log_scale(folded)])(values)
    # PyTensor's own series for log(erfc) is good to 1e-11.
    np.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-12)
