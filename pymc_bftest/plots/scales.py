"""Axis ranges, and the scales that plotly's and bokeh's back ends lack."""

import math
import re
from typing import Any

import numpy as np

from pymc_bftest.plots.panel import Panel

UNIT = (-0.03, 1.03)
#: Values that span this factor get a logarithmic axis.
LOG_AXIS_RATIO = 15


def padded(*values: Any, share: float = 0.06) -> tuple[float, float]:
    """Limits that hold every finite value, with a margin."""
    flat = np.concatenate([np.ravel(each) for each in values]).astype(float)
    flat = flat[np.isfinite(flat)]
    lower, upper = (flat.min(), flat.max()) if flat.size else (0.0, 0.0)
    margin = share * (upper - lower) or 1.0
    return lower - margin, upper + margin


def whole_ticks(lower: float, upper: float, most: int = 10) -> tuple[range, range]:
    steps = (step * 10**power for power in range(12) for step in (1, 2, 5))
    step = next(step for step in steps if (upper - lower) / step <= most)
    places = range(math.ceil(lower / step) * step, math.floor(upper) + 1, step)
    return places, places


def x_axis(panel: Panel, label: str, values: Any, *, may_log: bool = True) -> Any:
    """Sets an x axis, logarithmic if the values are far apart, and returns the map onto it."""
    lower, upper = np.min(values), np.max(values)
    if not (may_log and lower > 0 and upper >= LOG_AXIS_RATIO * lower):
        panel.axis("x", label, padded(values, share=0.03))
        return np.asarray
    limits = padded(np.log10(values), share=0.03)
    decades = np.arange(math.floor(limits[0]), math.ceil(limits[1]) + 1)
    span = limits[1] - limits[0]
    steps = (1, 2, 5) if span < 1.7 else (1, 3) if span < 2.7 else (1,)
    ticks = np.outer(10.0 ** decades[:: math.ceil(span / 5)], steps).ravel()
    ticks = ticks[(limits[0] <= np.log10(ticks)) & (np.log10(ticks) <= limits[1])]
    extreme = ticks[0] < 1e-4 or ticks[-1] > 1e5
    names = [re.sub(r"\+?0(?=\d$)|\+", "", f"{t:.0e}") if extreme else f"{t:,g}" for t in ticks]
    panel.axis("x", f"{label} (log scale)", limits, (np.log10(ticks), names))
    return np.log10
