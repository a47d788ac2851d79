"""Checks on the data and summary figures that the default tests take."""

from typing import Any

import numpy as np
import pandas as pd

from pymc_bftest.arguments import FloatArray, as_floats
from pymc_bftest.errors import InputError

#: Spread below this share of the values' size is rounding noise.
ROUNDING = 1e-14


def positive(name: str, values: Any) -> FloatArray:
    array = as_floats(name, values)
    require(name, array, array > 0, "positive")
    return array


def counts(name: str, values: Any, *, least: int) -> FloatArray:
    array = as_floats(name, values)
    require(name, array, (array >= least) & (array % 1 == 0), f"a whole number, at least {least}")
    return array


def require(name: str, values: FloatArray, valid: Any, what: str) -> None:
    if not np.all(valid):
        first = np.broadcast_to(values, np.shape(valid))[~np.asarray(valid)].flat[0]
        raise InputError(f"{name} must be {what}, not {first:g}.")


def common_shape(**arrays: Any) -> tuple[int, ...]:
    try:
        shape = np.broadcast_shapes(*map(np.shape, arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{k} {np.shape(v)}" for k, v in arrays.items() if np.ndim(v))
        raise InputError(f"These shapes do not broadcast together: {shapes}.") from None
    if 0 in shape:
        raise InputError(f"There is nothing to test: one of {', '.join(arrays)} is empty.")
    return shape


def sample(name: str, values: Any, axis: int, *, least: int) -> FloatArray:
    """The observations, along the last axis."""
    array = np.atleast_1d(as_floats(name, values))
    if not -array.ndim <= axis < array.ndim:
        raise InputError(f"{name} has {array.ndim} dimension(s), so axis cannot be {axis}.")
    if array.shape[axis] < least:
        raise InputError(
            f"{name} has {array.shape[axis]} observation(s) along axis {axis}, and this test needs "
            f"at least {least}."
        )
    return np.moveaxis(array, axis, -1)


def pairs(x: Any, y: Any, axis: int, *, least: int) -> tuple[FloatArray, FloatArray]:
    """Two samples matched by position."""
    first, second = sample("x", x, axis, least=least), sample("y", y, axis, least=least)
    if first.shape[-1] != second.shape[-1]:
        raise InputError(
            f"x has {first.shape[-1]} observations and y has {second.shape[-1]}, so they are not "
            "pairs. Keep the complete pairs only."
        )
    labelled = all(isinstance(values, pd.Series | pd.DataFrame) for values in (x, y))
    if labelled and not x.index.equals(y.index) and set(x.index) == set(y.index):
        raise InputError(
            "x and y have the same labels in different orders. Pair them by label with "
            "y.reindex(x.index), or by position with .to_numpy()."
        )
    common_shape(x=first, y=second)
    return first, second


def deviations(values: FloatArray) -> FloatArray:
    return values - values.mean(axis=-1, keepdims=True)


def largest(*samples: FloatArray) -> FloatArray:
    """A unit for each test in which squares neither overflow nor underflow."""
    sizes = np.broadcast_arrays(*(np.abs(s).max(axis=-1, keepdims=True) for s in samples))
    return np.maximum(np.max(sizes, axis=0), np.finfo(float).tiny)


def require_spread(what: str, sd: FloatArray) -> None:
    """``sd`` is in the unit that `largest` gives."""
    flat = np.atleast_1d(sd <= ROUNDING)
    if flat.any():
        where = f" in test {', '.join(map(str, np.argwhere(flat)[0]))}" if np.ndim(sd) else ""
        raise InputError(
            f"{what} have no spread{where}, so the noise cannot be estimated. Check the data; if "
            "the noise is known, use bft.ztest."
        )


def shown(values: Any) -> str:
    """A number, or the range of an array of them."""
    least, most = np.min(values), np.max(values)
    return f"{least:.6g}" if least == most else f"{least:.6g} to {most:.6g}"
