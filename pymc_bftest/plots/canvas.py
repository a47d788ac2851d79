"""A PlotCollection of named panels, with the arguments and the heading that all plots share."""

import math
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np
import xarray as xr
from arviz_base import rcParams
from arviz_plots import PlotCollection

from pymc_bftest.arguments import one_of
from pymc_bftest.errors import InputError
from pymc_bftest.plots import text
from pymc_bftest.plots.panel import Panel
from pymc_bftest.results import Result

type Visuals = Mapping[str, Mapping[str, Any] | bool] | None

BACKENDS = ("matplotlib", "plotly", "bokeh", "none")
#: In dots: the figure's width, a line of its heading, and the room that an axis takes.
WIDTH, LINE, GAP = 760, 22, 70
#: Dots of height for a row of a list, and for an axis with its label and the legend.
ROW, AXIS = 24, 110
ALTERNATIVE, NULL, FAILED, NEUTRAL, INK = "C0", "C1", "C3", "B3", "B1"


def require(result: Any, *kinds: type) -> None:
    if not isinstance(result, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise InputError(
            f"This plot draws a result of type {wanted}, not {type(result).__name__}. Pass the "
            "result itself, not its summary or its draws."
        )


def two_abreast(count: int, margin: int, row_height: int) -> dict[str, Any]:
    """The layout of this many like panels."""
    return {"height": margin + row_height * math.ceil(count / 2), "columns": min(count, 2)}


class Canvas:
    """``canvas[name]`` is a `Panel`; `finish` adds the heading and legend.

    Parameters
    ----------
    parts : list of str
        The visuals that the user may restyle or switch off, besides the title and the legend.
    layout : dict
        See `_new_collection`.
    """

    def __init__(
        self,
        result: Result,
        heading: str,
        panels: Sequence[str],
        parts: Sequence[str],
        layout: dict[str, Any],
        plot_collection: PlotCollection | None,
        backend: str | None,
        visuals: Visuals,
        pc_kwargs: dict[str, Any],
    ) -> None:
        self._visuals = dict(visuals or {})
        for name in self._visuals:
            one_of("A key of visuals", name, [*parts, "title", "legend"])
        self._heading = self._lines(result, heading)
        self._reliable = result.reliable
        self._entries: dict[str, dict[str, Any]] = {}
        if plot_collection is None:
            lines = len(self._heading.splitlines())
            plot_collection = _new_collection(panels, layout, lines, backend, pc_kwargs)
        elif missing := [name for name in panels if name not in _panels_of(plot_collection)]:
            raise InputError(
                f"plot_collection has no panel {missing[0]!r}. Pass the one that an earlier call "
                f'returned, or one made with cols=["__variable__"] from variables {list(panels)}.'
            )
        self.collection = plot_collection

    def __getitem__(self, name: str) -> Panel:
        return Panel(self.collection, name, self._visuals, self._entries)

    def finish(self) -> PlotCollection:
        collection, backend = self.collection, self.collection.backend
        if self._heading:
            style = {"size": 12 if backend == "matplotlib" else 15} | self._style("title")
            style |= {} if self._reliable else {"color": "#c00000"}
            style.pop("text", None)
            collection.add_title(text.literal(self._heading, backend, heading=True), **style)
        if self._entries and self._visuals.get("legend") is not False:
            self._legend()
        if backend == "plotly":  # its margin does not grow with the title
            top = 50 + LINE * len(self._heading.splitlines())
            collection.get_viz("figure").update_layout(
                margin_t=top, title_y=1, title_yanchor="top", title_pad_t=LINE
            )
        return collection

    def _style(self, name: str) -> dict[str, Any]:
        style = self._visuals.get(name)
        return dict(style) if isinstance(style, Mapping) else {}

    def _lines(self, result: Result, heading: str) -> str:
        """A failed check is stated even if the title is switched off."""
        heading = self._style("title").get("text", heading)
        lines = [] if self._visuals.get("title") is False else [heading]
        if not result.reliable:
            failed = dict.fromkeys(check.name for check in result.checks if not check.passed)
            lines.insert(0, text.short(f"NOT RELIABLE. Failed: {', '.join(failed)}", 78))
        lines = "\n".join(lines).splitlines()
        return "\n".join(textwrap.fill(line, text.LINE_LENGTH) for line in lines)

    def _legend(self) -> None:
        backend = self.collection.backend
        labels = [text.literal(label, backend) for label in self._entries]
        columns = max(1, min(len(labels), 102 // (max(map(len, self._entries)) + 8)))
        places: dict[str, dict[str, Any]] = {
            "matplotlib": {"loc": "outside lower center", "ncols": columns, "frameon": False},
            "plotly": {
                "legend_orientation": "h",
                "legend_yref": "container",
                "legend_y": 0,
                "legend_traceorder": "normal",
            },
            "bokeh": {
                "margin": 5,
                "location": "top",
                "border_line_color": None,
                "visual_kwargs": {"x": [math.nan], "y": [math.nan]},
            },
        }
        # For bokeh, arviz-plots calls a deprecated method of xarray. The user can do nothing there.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=FutureWarning, module=r"arviz_plots\.")
            import_module(f"arviz_plots.backend.{backend}").legend(
                self.collection,
                list(self._entries.values()),
                labels,
                update_visuals=False,
                **places.get(backend, {}) | self._style("legend"),
            )


def _panels_of(collection: Any) -> list[str]:
    if not isinstance(collection, PlotCollection) or "plot" not in collection.viz.children:
        return []
    return list(collection.viz["plot"].data_vars)


def _new_collection(
    panels: Sequence[str],
    layout: dict[str, Any],
    heading_lines: int,
    backend: str | None,
    pc_kwargs: dict[str, Any],
) -> PlotCollection:
    """``layout`` has the ``height`` in dots without the heading, and may have ``columns``,
    ``width_ratios`` and ``height_ratios``. The user's ``pc_kwargs`` win over it."""
    backend = rcParams["plot.backend"] if backend is None else backend
    one_of("backend", backend, BACKENDS)
    figure, options = dict(layout), dict(pc_kwargs)
    columns, height = figure.pop("columns", len(panels)), figure.pop("height")
    rows, chosen = math.ceil(len(panels) / columns), options.pop("figure_kwargs", {})
    rearranged = options.setdefault("col_wrap", columns) != columns
    if rearranged or backend == "bokeh":  # which gives each panel its neighbour's ratio
        figure = {}
    if "figsize" not in chosen:
        total = height + LINE * heading_lines + GAP * (backend == "plotly")
        figure |= {"figsize": (WIDTH, total), "figsize_units": "dots"}
    if backend == "matplotlib":
        figure["layout"] = "constrained"
    if backend == "plotly" and not rearranged:
        figure["vertical_spacing"] = GAP / height
    collection = PlotCollection.wrap(
        xr.Dataset(dict.fromkeys(panels, 0)),
        cols=["__variable__"],
        backend=backend,
        figure_kwargs=figure | chosen,
        **options,
    )
    if backend == "bokeh" and not rearranged and "figsize" not in chosen:
        widths = _shares(WIDTH - 3 * GAP, layout.get("width_ratios", [1] * columns))
        heights = _shares(height - GAP * (rows + 1) / 2, layout.get("height_ratios", [1] * rows))
        for i, name in enumerate(panels):
            # With the frame's size set, long labels and the legend widen the figure.
            frame = {"frame_width": widths[i % columns], "frame_height": heights[i // columns]}
            collection.get_target(name, {}).update(**frame)
    return collection


def _shares(total: float, ratios: Sequence[float]) -> list[int]:
    return [int(share) for share in total * np.divide(ratios, sum(ratios))]
