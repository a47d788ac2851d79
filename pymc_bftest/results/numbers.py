"""Numbers to the digits that their errors support, and counts and names for a sentence."""

import math
from collections.abc import Iterable


def to_error(value: float, error: float) -> str:
    """``value`` rounded to the first digit of ``error``, with six decimals at most."""
    decimals = -math.floor(math.log10(error)) if 0 < error < math.inf else 6
    return f"{value:.{min(max(decimals, 1), 6)}f}"


def with_error(value: float, error: float, *, bound: bool = False) -> str:
    if error == 0:
        return f"{to_error(value, error)} (exact)"
    return f"{to_error(value, error)} ({'error bound' if bound else 'standard error'} {error:.2g})"


def from_log(log_value: float, digits: int = 4) -> str:
    """``exp(log_value)``, also where that overflows a float."""
    if not math.isfinite(log_value) or abs(log_value) < 700:
        return f"{math.exp(log_value):.{digits}g}"
    exponent, fraction = divmod(log_value / math.log(10), 1)
    return f"{10**fraction:.{digits}g}e{exponent:+.0f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)
