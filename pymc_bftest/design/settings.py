"""Checks on the arguments that planning, calibration and monitoring share."""

from numbers import Real
from typing import Any

import numpy as np

from pymc_bftest.arguments import as_floats, whole_number
from pymc_bftest.errors import InputError, LimitError

MOST_BAYES_FACTORS = 50_000_000
MOST_SIZES = 1_000_000
LARGEST_N = 10**15


def read_sizes(n: Any) -> list[int]:
    """Distinct sample sizes, in increasing order."""
    # A range holds no memory until it is converted, and may be too long even for len().
    counted = n[: MOST_SIZES + 1] if isinstance(n, range) else n
    if np.size(sizes := as_floats("n", counted).ravel()) > MOST_SIZES:
        raise LimitError(
            f"n holds over {MOST_SIZES:,} sample sizes, the limit. Give fewer, such as "
            "np.geomspace(10, 10**9, 50).round()."
        )
    wrong = sizes[(sizes < 1) | (sizes > LARGEST_N) | (np.abs(sizes - sizes.round()) > 1e-6)]
    if len(wrong) or not len(sizes):
        raise InputError(
            f"n must be one or more whole numbers from 1 to {LARGEST_N:.0e}, not "
            f"{wrong[0] if len(wrong) else 'empty'}. Round a computed grid with np.round."
        )
    return np.unique(sizes.round().astype(np.int64)).tolist()


def read_n_sims(n_sims: Any, n_sizes: int) -> int:
    n_sims = whole_number("n_sims", n_sims, least=2)
    if n_sims * n_sizes > MOST_BAYES_FACTORS:
        raise LimitError(
            f"{n_sims:,} simulations at {n_sizes:,} sample size(s) are more than the "
            f"{MOST_BAYES_FACTORS:,} Bayes factors that a result can hold. Lower n_sims, which at "
            "10,000 gives every probability to 0.005, or give fewer values of n."
        )
    return n_sims


def read_thresholds(threshold: Any) -> tuple[float, float]:
    """The Bayes factors at or below which the null wins, and at or above which it loses."""
    if isinstance(threshold, Real) and float(threshold) > 1:
        return 1 / float(threshold), float(threshold)
    try:
        lower, upper = map(float, threshold)
    except (TypeError, ValueError):
        lower = upper = np.nan
    if not 0 <= lower < 1 < upper:
        raise InputError(
            "threshold must be a Bayes factor above 1, or a pair such as (1/6, 10) with "
            f"one below 1 for the null and one above 1 for the alternative, not {threshold!r}."
        )
    return lower, upper


def log_bounds(thresholds: tuple[float, float]) -> tuple[float, float]:
    with np.errstate(divide="ignore"):
        lower, upper = np.log(thresholds).tolist()
    return lower, upper
