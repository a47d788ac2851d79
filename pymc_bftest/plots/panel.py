"""The marks and axes of one panel, in the primitives that all back ends share."""

import math
import re
from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from pymc_bftest.plots import text


class Panel:
    """Each mark belongs to a ``part``, which names it in ``visuals`` and in the collection's
    ``viz``. A ``label`` puts it in the legend. Values that are not finite are left out."""

    def __init__(
        self,
        collection: PlotCollection,
        name: str,
        visuals: Mapping[str, Any],
        entries: dict[str, dict[str, Any]],
    ) -> None:
        self._collection, self._name = collection, name
        self._visuals, self._entries = visuals, entries
        self._backend = import_module(f"arviz_plots.backend.{collection.backend}")
        self._target = collection.get_target(name, {})

    def line(self, part: str, x: Any, y: Any, **style: Any) -> None:
        self._mark(part, "line", _finite(x), _finite(y), **{"width": 2} | style)

    def segments(self, part: str, x: Any, y: Any, **style: Any) -> None:
        """One line for each row of ``x`` and ``y``, which broadcast."""
        rows = np.broadcast_arrays(np.atleast_2d(x), np.atleast_2d(y))
        x, y = (np.column_stack([each, np.full(len(each), np.nan)]).ravel() for each in rows)
        self.line(part, x, y, **style)

    def points(self, part: str, x: Any, y: Any, *, size: float = 45, **style: Any) -> None:
        x, y = np.broadcast_arrays(_finite(x), _finite(y))
        if x.size:
            size = size**0.5 if self._collection.backend == "bokeh" else size  # not an area there
            self._mark(part, "scatter", x, y, size=size, **style)

    def band(self, part: str, x: Any, lower: Any, upper: Any, **style: Any) -> None:
        x, lower, upper = np.broadcast_arrays(_finite(x), _finite(lower), _finite(upper))
        known = ~np.isnan(x + lower + upper)
        self._mark(part, "fill_between_y", x[known], lower[known], upper[known], **style)

    def histogram(self, part: str, edges: Any, heights: Any, **style: Any) -> None:
        edges = np.asarray(edges, float)
        self.band(part, np.repeat(edges, 2)[1:-1], 0, np.repeat(heights, 2), **style)

    def bars(self, part: str, x: Any, heights: Any, *, span: float = 0.8, **style: Any) -> None:
        edges = np.add.outer(np.atleast_1d(x), [-span / 2, span / 2]).ravel()
        heights = np.column_stack([heights, np.zeros(np.size(heights))]).ravel()[:-1]
        self.histogram(part, edges, heights, **{"alpha": 1} | style)

    def rule(self, part: str, *, x: Any = None, y: Any = None, **style: Any) -> None:
        """A line right across the panel."""
        primitive, place = ("hline", y) if x is None else ("vline", x)
        if np.isfinite(place):
            self._mark(part, primitive, float(place), **{"color": "B3", "width": 1} | style)

    def note(self, part: str, x: float, y: float, words: str, **style: Any) -> None:
        if np.isfinite(x + y):
            size = 9 if self._collection.backend == "matplotlib" else 12
            style = {"color": "B1", "size": size} | style
            self._mark(part, "text", float(x), float(y), self._literal(words), **style)

    def title(self, words: str) -> None:
        size = 10 if self._collection.backend == "matplotlib" else 13
        self._backend.title(self._literal(words), self._target, size=size)

    def axis(
        self,
        which: str,
        label: str = "",
        limits: Any = None,
        ticks: tuple[Iterable[float], Iterable[Any]] | None = None,
    ) -> None:
        if label:
            getattr(self._backend, f"{which}label")(self._literal(label), self._target)
        if ticks is not None:
            places, names = [float(t) for t in ticks[0]], [self._literal(t) for t in ticks[1]]
            getattr(self._backend, f"{which}ticks")(places, names, self._target)
        if limits is not None:
            getattr(self._backend, f"{which}lim")(tuple(map(float, limits)), self._target)

    def rows(self, names: Iterable[Any], *, labelled: bool = True) -> np.ndarray:
        """Makes the y axis a list, read from the top, and returns the rows' places."""
        labels = text.distinct(names)
        places = np.arange(len(labels))[::-1]
        ticks = (places, labels if labelled else [" "] * len(labels))
        self.axis("y", limits=(-0.6, len(labels) - 0.3), ticks=ticks)
        return places

    def _literal(self, words: Any) -> str:
        return text.literal(str(words), self._collection.backend)

    def _mark(self, part: str, primitive: str, *data: Any, **style: Any) -> None:
        chosen = self._visuals.get(part, True)
        if chosen is False:
            return
        label = style.pop("label", None)
        style |= chosen if isinstance(chosen, Mapping) else {}
        artist = np.empty((), object)
        artist[()] = getattr(self._backend, primitive)(*data, self._target, **style)
        viz = self._collection.viz
        if part not in viz.children:
            viz[part] = xr.DataTree()
        viz[part][self._name] = xr.DataArray(artist)
        if label:
            self._entries[label] = self._swatch(primitive, style)

    def _swatch(self, primitive: str, style: dict[str, Any]) -> dict[str, Any]:
        """ArviZ's legends hold only lines, so a thick one stands for points and areas."""
        swatch = {key: x for key, x in style.items() if key in ("color", "linestyle", "width")}
        backend = self._collection.backend
        if primitive == "scatter" and backend == "matplotlib":
            return swatch | {"marker": style.get("marker", "o"), "linestyle": "none"}
        swatch["opacity" if backend == "plotly" else "alpha"] = style.get("alpha", 1)
        return swatch | ({"width": 7} if primitive in ("scatter", "fill_between_y") else {})


def _finite(values: Any) -> np.ndarray:
    values = np.atleast_1d(np.asarray(values, float))
    return np.where(np.isfinite(values), values, np.nan)


PROBABILITY_LIMITS = (-0.03, 1.03)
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
