"""The ranges of the tested quantity that one-sided and interval hypotheses allow."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bftest.arguments import flag, one_of
from pymc_bftest.errors import InputError
from pymc_bftest.hypotheses.default_tests.inputs import shown

type Interval = tuple[float | None, float | None]


@dataclass(frozen=True)
class Range:
    """A union of intervals."""

    pieces: tuple[tuple[Any, Any], ...]

    @property
    def is_whole_line(self) -> bool:
        (lower, upper), *others = self.pieces
        return not others and bool(np.all(lower == -np.inf) and np.all(upper == np.inf))

    def nearest(self, values: Any) -> Any:
        """The point of the range that is nearest to each value."""
        clipped = np.array([np.clip(values, *piece) for piece in self.pieces])
        return np.choose(np.abs(clipped - values).argmin(axis=0), clipped)

    def statement(self, name: str) -> str:
        def piece(lower: Any, upper: Any) -> str:
            if np.all(upper == np.inf):
                return f"{name} > {shown(lower)}"
            start = "" if np.all(lower == -np.inf) else f"{shown(lower)} < "
            return f"{start}{name} < {shown(upper)}"

        return " or ".join(piece(*ends) for ends in self.pieces)


def read_ranges(
    null: Any,
    alternative: str,
    interval: Interval | None,
    complement: bool,
    null_interval: Interval | None,
) -> tuple[Range, Range | None]:
    """The alternative's range, and the null's unless that is a point."""
    one_of("alternative", alternative, ("two-sided", "greater", "less"))
    if flag("complement", complement) and interval is None:
        raise InputError("complement=True needs an interval to take the complement of.")
    if interval is not None and (alternative != "two-sided" or null_interval is not None):
        raise InputError(
            "interval already says what the alternative is. Leave out alternative and "
            "null_interval; for one side, give None as an end of the interval."
        )
    if interval is not None:
        ends = _ends("interval", interval)
        return _outside(*ends, "two-sided") if complement else Range((ends,)), None
    if null_interval is not None:
        ends = _ends("null_interval", null_interval)
        return _outside(*ends, alternative), Range((ends,))
    if alternative == "two-sided":
        return Range(((-np.inf, np.inf),)), None
    return _outside(null, null, alternative), None


def _outside(lower: Any, upper: Any, alternative: str) -> Range:
    below = [(-np.inf, lower)] if alternative != "greater" and np.all(lower > -np.inf) else []
    above = [(upper, np.inf)] if alternative != "less" and np.all(upper < np.inf) else []
    if not below + above:
        raise InputError("The interval leaves nothing for the alternative. Narrow it.")
    return Range(tuple(below + above))


def _ends(name: str, interval: Any) -> tuple[float, float]:
    try:
        lower, upper = interval
        ends = float(-np.inf if lower is None else lower), float(np.inf if upper is None else upper)
    except (TypeError, ValueError):
        ends = np.nan, np.nan
    if not ends[0] < ends[1]:
        raise InputError(
            f"{name} must be (lower, upper) with lower < upper, and None for an open end, "
            f"not {interval!r}."
        )
    return ends
