"""Runs a program with its rounding errors undone as far as they could go, to show what they cost.

Digits are lost in two ways: nearly equal numbers are subtracted, as in 1 + erf(x), or a value
underflows or overflows, as in log(sum(exp(x))). The result is then wrong, or -inf where the density
is not zero. A true edge of the support does not move when such values are nudged.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from pymc_bftest.model.batched.program import Program, Traced

EPSILON = float(np.finfo(float).eps)
TINY, HUGE = 1e-300, 1e300
#: Functions that keep whole numbers whole. Their zeros are exact, and comparisons rely on that.
EXACT = {"", "Abs", "Add", "Ceil", "Clip", "Floor", "IntDiv", "Maximum", "Minimum", "Mod", "Mul"}
EXACT |= {
    "Neg",
    "RoundHalfAwayFromZero",
    "RoundHalfToEven",
    "Sign",
    "Sqr",
    "Sub",
    "Switch",
    "Trunc",
}
#: Functions that are zero or infinite at ordinary arguments.
NO_UNDERFLOW = (EXACT - {"Mul", "Sqr"}) | {"GammaLn", "Log", "Log10", "Log2", "Log1mexp"}


def perturbed(program: Program, sign: int) -> Program:
    """``sign`` is the direction in which a difference is moved."""
    rounded: set[int] = set()
    for step in program.steps:
        if step.kind not in EXACT or any(id(argument) in rounded for argument in step.arguments):
            rounded.add(id(step))

    def function_of(step: Traced) -> Callable[..., Any]:
        if id(step) not in rounded or not step.kind or step.dtype != np.float64:
            return step.function
        if step.kind in ("Add", "Sub"):
            return partial(_difference, step.function, sign)
        if step.kind == "Log1p":
            return lambda x: np.log1p(x * (1 - EPSILON))
        if step.kind in ("Prod", "Det"):
            return lambda x: _within_range(step.function(x), np.True_)
        return step.function if step.kind in NO_UNDERFLOW else partial(_bounded, step.function)

    return program.with_functions(function_of)


def _difference(function: Callable[..., Any], sign: int, a: Any, b: Any) -> Any:
    result, size = function(a, b), np.abs(a)
    return np.where(np.abs(result) < size / 2, result + sign * EPSILON * size, result)


def _bounded(function: Callable[..., Any], *arguments: Any) -> Any:
    ordinary = reduce(np.logical_and, (np.isfinite(a) & (a != 0) for a in arguments))
    return _within_range(function(*arguments), ordinary)


def _within_range(result: Any, where: Any) -> Any:
    return np.where(where, np.copysign(np.abs(result).clip(TINY, HUGE), result), result)
