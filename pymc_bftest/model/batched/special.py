"""Functions of arrays that NumPy and SciPy lack, or compute slowly."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.introspect import opt_func_info
from scipy import special

from pymc_bftest.arguments import FloatArray

#: The step of a central difference, as a share of the distance over which the function changes.
RELATIVE_STEP = 1e-5
#: From this size on, several quick passes over an array beat one slow pass.
LONG_ARRAY = 256
#: On some processors NumPy vectorises the tangent, which is then ten times as fast as the sine.
QUICK_TANGENT = any(
    not target["current"].startswith("baseline")
    for target in opt_func_info("^tan$", "float64").get("tan", {}).values()
)


def sin(x: FloatArray) -> FloatArray:
    if x.size < LONG_ARRAY or not QUICK_TANGENT:
        return np.sin(x)
    tangent = _half_tangent(x)
    tangent /= _half_secant_squared(tangent.copy())
    return tangent


def cos(x: FloatArray) -> FloatArray:
    if x.size < LONG_ARRAY or not QUICK_TANGENT:
        return np.cos(x)
    result = _half_secant_squared(_half_tangent(x))
    np.divide(1.0, result, out=result)
    result -= 1.0
    return result


def _half_tangent(x: FloatArray) -> FloatArray:
    result = x * 0.5
    return np.tan(result, out=result)


def _half_secant_squared(tangent: FloatArray) -> FloatArray:
    """In place."""
    tangent *= tangent
    tangent += 1.0
    tangent *= 0.5
    return tangent


def sigmoid(x: FloatArray) -> FloatArray:
    result = np.negative(x)
    np.exp(result, out=result)
    result += 1.0
    return np.divide(1.0, result, out=result)


def softplus(x: FloatArray) -> FloatArray:
    result = np.abs(x)
    np.log1p(np.exp(np.negative(result, out=result), out=result), out=result)
    result += np.maximum(x, 0.0)
    return result


def log1mexp(x: FloatArray) -> FloatArray:
    return np.where(x < -math.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def log_gamma(x: FloatArray) -> FloatArray:
    # Densities subtract such values. Past this, the difference is noise that can look like a mode.
    return np.where(x < 1e12, special.gammaln(x), np.nan)


def switch(condition: Any, if_true: Any, if_false: Any) -> Any:
    # Most switches guard a support and go one way for a whole batch, and np.where is slow.
    count = np.count_nonzero(condition)
    if 0 < count < condition.size:
        return np.where(condition, if_true, if_false)
    chosen = if_true if count else if_false
    shape = np.broadcast(condition, if_true, if_false).shape
    return chosen if chosen.shape == shape else np.broadcast_to(chosen, shape)


def summer(shape: tuple[int, ...], axes: tuple[int, ...]) -> Callable[[FloatArray], FloatArray]:
    """Sums a batch along ``axes``. NumPy's own loops would be no longer than the batch."""
    first, adjacent = min(axes), max(axes) - min(axes) + 1 == len(axes)
    kept = [n for axis, n in enumerate(shape) if axis not in axes]
    before, ones = math.prod(shape[:first]), np.ones(math.prod(shape[axis] for axis in axes))

    def total(x: FloatArray) -> FloatArray:
        if not (adjacent and x.flags.c_contiguous) or x.shape[-1] == 1:
            return np.add.reduce(x, axis=axes)
        return (ones @ x.reshape(before, len(ones), -1)).reshape(*kept, x.shape[-1])

    return total


def gamma_shape_slope(a: FloatArray, x: FloatArray) -> FloatArray:
    """The derivative in ``a`` of the regularised lower incomplete gamma function."""
    a, x = np.broadcast_arrays(a, x)
    step, slope = _step(a), np.empty(a.shape)
    # The smaller tail keeps its digits.
    for tail, sign, chosen in [(special.gammainc, 1, x < a), (special.gammaincc, -1, ~(x < a))]:
        at, h, limit = a[chosen], step[chosen], x[chosen]
        slope[chosen] = sign * (tail(at + h, limit) - tail(at - h, limit)) / (2 * h)
    return slope


def beta_shape_slope(a: FloatArray, b: FloatArray, x: FloatArray) -> FloatArray:
    """The derivative in ``a`` of the regularised incomplete beta function."""
    h, upper = _step(a), x * (a + b) > a
    limit = np.where(upper, 1 - x, x)
    above, below = (
        special.betainc(np.where(upper, b, moved), np.where(upper, moved, b), limit)
        for moved in (a + h, a - h)
    )
    return np.where(upper, below - above, above - below) / (2 * h)


def _step(shape: FloatArray) -> FloatArray:
    return RELATIVE_STEP * shape / np.sqrt(1 + shape)
