"""Makes the figure, with its panels in proportion on every back end."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from arviz_base import rcParams
from arviz_plots import PlotCollection

from pymc_bftest.arguments import one_of

BACKENDS = ("matplotlib", "plotly", "bokeh", "none")
#: In dots: the figure's width, a line of its heading, and the room that an axis takes.
WIDTH, LINE, GAP = 760, 22, 70


def new_collection(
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
