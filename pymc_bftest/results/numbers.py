"""Numbers to the digits that their errors support, and counts and names for a sentence."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np


def to_error(value: float, error: float) -> str:
    """``value`` rounded to the first digit of ``error``, with six decimals at most."""
    decimals = -math.floor(math.log10(error)) if 0 < error < math.inf else 6
    return f"{value:.{min(max(decimals, 1), 6)}f}"


def with_error(value: float, error: float, *, bound: bool = False) -> str:
    """It says "error", not "standard error", as the figure may include allowances for bias."""
    if error == 0:
        return f"{to_error(value, error)} (exact)"
    return f"{to_error(value, error)} ({'error bound' if bound else 'error'} {error:.2g})"


def error_breakdown(sources: Mapping[str, float]) -> str:
    """Such as "Monte Carlo 0.003; quadrature 1e-06": the largest first, and none that is zero."""
    ordered = sorted(sources.items(), key=lambda source: -source[1])
    return "; ".join(f"{name} {error:.2g}" for name, error in ordered if error)


def exp(log_values: Any) -> Any:
    """Infinite, with no warning, beyond 709 nats."""
    with np.errstate(over="ignore"):
        return np.exp(log_values)


def from_log(log_value: float, digits: int = 4) -> str:
    """``exp(log_value)``, also where that overflows a float."""
    if not math.isfinite(log_value) or abs(log_value) < 700:
        return f"{math.exp(log_value):.{digits}g}"
    exponent, fraction = divmod(log_value / math.log(10), 1)
    return f"{10**fraction:.{digits}g}e{exponent:+.0f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(labels: Iterable[object], most: int = 8) -> str:
    """Names or labels for a message, each as its repr: "'a', 'b' and 3 more"."""
    labels = list(labels)
    shown = (label.item() if isinstance(label, np.generic) else label for label in labels[:most])
    more = f" and {len(labels) - most} more" if len(labels) > most else ""
    return ", ".join(map(repr, shown)) + more
