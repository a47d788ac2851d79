"""Turns what users pass into clean values, or refuses by name."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pymc_bftest.errors import InputError

type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.intp]
type RandomSeed = int | np.random.Generator | np.random.SeedSequence | None


def as_generator(random_seed: RandomSeed) -> np.random.Generator:
    try:
        return np.random.default_rng(random_seed)
    except (TypeError, ValueError) as error:
        raise InputError(
            "random_seed must be a non-negative integer, a NumPy Generator or None, "
            f"not {random_seed!r}."
        ) from error


def recorded_seed(random_seed: RandomSeed) -> int | None:
    """The seed for a report. A generator has none that could be written down."""
    return int(random_seed) if isinstance(random_seed, int | np.integer) else None


def as_floats(name: str, values: Any) -> FloatArray:
    """Finite floats from a list, an array, or a numeric, nullable or category column."""
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    try:
        array = np.asarray(values)
        if array.dtype.kind in "mMc":
            raise TypeError(f"its type is {array.dtype}")
        if array.dtype == object:
            array = np.where(pd.isna(array), np.nan, array)
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold real numbers ({error}). Convert it first.") from error
    unusable = ~np.isfinite(array)
    if unusable.any():
        first = ", ".join(str(i) for i in np.argwhere(np.atleast_1d(unusable))[0])
        raise InputError(
            f"{name} has {unusable.sum()} missing or infinite value(s), the first at position "
            f"{first}. Nothing is dropped for you: remove or impute them."
        )
    return array


def one_of(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def known_keywords(given: Iterable[str], known: Collection[str]) -> None:
    """For keywords that are passed on, where Python cannot refuse a misspelt one."""
    for name in set(given) - set(known):
        close = get_close_matches(name, known, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"The keywords are {', '.join(known)}."
        raise InputError(f"{name!r} is not a keyword here. {hint}")


def flag(name: str, value: Any) -> bool:
    """Only True or False, since a misplaced argument or the text "False" would count as true."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(
            f"{name} must be True or False, not {value!r}. If that was meant for another "
            "argument, pass it by keyword."
        )
    return bool(value)


def positive_number(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise InputError(f"{name} must be a positive, finite number, not {value!r}.")
    return float(value)


def probability(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{name} must be one number above 0 and below 1, not {value!r}.")
    return float(value)


def whole_number(name: str, value: Any, *, least: int = 1) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be an integer of at least {least}, not {value!r}.")
    return int(value)
