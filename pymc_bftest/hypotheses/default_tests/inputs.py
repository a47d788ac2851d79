"""Checks on the data and summary figures that the default tests take."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pymc_bftest.arguments import FloatArray, as_floats
from pymc_bftest.errors import InputError
from pymc_bftest.tabular import has_labels, in_one_layout, labelled, refuse_totals, require_aligned

#: Spread below this share of the values' size is rounding noise.
RELATIVE_ROUNDING = 1e-14


def numbers(name: str, values: Any) -> FloatArray:
    """`as_floats`, but a table of one column is that column, and a bad column is named."""
    values = _as_column(labelled(name, values))
    try:
        return as_floats(name, values)
    except InputError:
        for label, column in values.items() if isinstance(values, pd.DataFrame) else ():
            as_floats(f"Column {label!r} of {name}", column)
        raise


def positive(name: str, values: Any) -> FloatArray:
    array = numbers(name, values)
    require(name, array, array > 0, "positive")
    return array


def counts(name: str, values: Any, *, least: int) -> FloatArray:
    array = numbers(name, values)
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
    array = np.atleast_1d(numbers(name, values))
    if not isinstance(axis, Integral) or not -array.ndim <= axis < array.ndim:
        raise InputError(f"{name} has {array.ndim} dimension(s), so axis cannot be {axis!r}.")
    if array.shape[axis] < least:
        raise InputError(
            f"{name} has {array.shape[axis]} observation(s) along axis {axis}, and this test needs "
            f"at least {least}."
        )
    if axis % array.ndim == 0:
        refuse_totals(name, labelled(name, values))
    return np.moveaxis(array, axis, -1)


def pairs(x: Any, y: Any, axis: int, *, least: int) -> tuple[FloatArray, FloatArray]:
    """Two samples matched by position."""
    first, second = sample("x", x, axis, least=least), sample("y", y, axis, least=least)
    if first.shape[-1] != second.shape[-1]:
        raise InputError(
            f"x has {first.shape[-1]} observations and y has {second.shape[-1]}, so they are not "
            "pairs. Keep the complete pairs only."
        )
    if all(isinstance(values, pd.Series | pd.DataFrame) for values in (x, y)):
        x, y = _as_column(x), _as_column(y)
        require_aligned({"x": x.axes[axis], "y": y.axes[axis]})
    common_shape(x=first, y=second)
    return first, second


def by_test(**figures: Any) -> list[Any]:
    """Figures with one value for each test, in one layout. A dict's keys name the tests."""
    for name, values in figures.items():
        if isinstance(values, Mapping) and all(map(np.isscalar, values.values())):
            figures[name] = pd.Series(values)
    return in_one_layout(**figures)


def columns_of(data: Any, axis: int) -> pd.Series | None:
    """For `labels`: a Series indexed by the tests that a table of observations holds."""
    if isinstance(data, pd.DataFrame) and data.shape[1] > 1 and axis in (-2, -1, 0, 1):
        return pd.Series(0.0, index=data.axes[1 - axis % 2])
    return None


def labels(**figures: Any) -> tuple[Any, ...]:
    """The names that pandas figures give to a row of tests. They must not contradict each other."""
    columns = {name: _as_column(values) for name, values in figures.items()}
    held = {name: v for name, v in columns.items() if isinstance(v, pd.Series | pd.DataFrame)}
    require_aligned({name: v.axes[-1] for name, v in held.items()})
    require_aligned({name: v.index for name, v in held.items() if v.ndim == 2})
    if not held or any(v.ndim == 2 for v in held.values()):
        return ()
    index = max((v.index for v in held.values()), key=lambda each: (len(each), has_labels(each)))
    return () if index.equals(pd.RangeIndex(len(index))) else tuple(index)


def _as_column(values: Any) -> Any:
    single = isinstance(values, pd.DataFrame) and values.shape[1] == 1
    return values.iloc[:, 0] if single else values


def deviations(values: FloatArray) -> FloatArray:
    return values - values.mean(axis=-1, keepdims=True)


def largest(*samples: FloatArray) -> FloatArray:
    """A unit for each test in which squares neither overflow nor underflow."""
    sizes = np.broadcast_arrays(*(np.abs(s).max(axis=-1, keepdims=True) for s in samples))
    return np.maximum(np.max(sizes, axis=0), np.finfo(float).tiny)


def require_spread(what: str, sd: FloatArray) -> None:
    """``sd`` is in the unit that `largest` gives."""
    flat = np.atleast_1d(sd <= RELATIVE_ROUNDING)
    if flat.any():
        position = ", ".join(map(str, np.argwhere(flat)[0]))
        where = f" in the test at position {position}" if np.ndim(sd) else ""
        raise InputError(
            f"{what} have no spread{where}, so the noise cannot be estimated. Check the data; if "
            "the noise is known, use bft.ztest."
        )


def shown(values: Any) -> str:
    """A number, or the range of an array of them."""
    least, most = np.min(values), np.max(values)
    return f"{least:.6g}" if least == most else f"{least:.6g} to {most:.6g}"
