"""How the data moved each term's probability of being in the model."""

from typing import Any

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection

from pymc_bftest.arguments import whole_number
from pymc_bftest.distributions import Inclusion
from pymc_bftest.errors import InputError
from pymc_bftest.plots.canvas import ALTERNATIVE, AXIS, NEUTRAL, ROW, Canvas, Visuals, require
from pymc_bftest.plots.marks import chosen_terms, prior_to_posterior
from pymc_bftest.plots.panel import PROBABILITY_LIMITS, Panel, padded, whole_ticks
from pymc_bftest.results import Comparison
from pymc_bftest.selection import Selection

PARTS = ("prior", "posterior", "change", "error", "reference")
OVERVIEW_HEIGHT = 170


def plot_inclusion(
    result: Selection | Inclusion | Comparison,
    *,
    terms: Any = None,
    max_terms: int = 20,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Prior and posterior inclusion probabilities, with their errors.

    Parameters
    ----------
    result : Selection, Inclusion or Comparison
    terms : list, optional
        The terms to draw, in this order. By default, the most probable first.
    max_terms : int, default 20
        Beyond this many, a second panel has every term by its position.
    plot_collection, backend, **pc_kwargs
        As for `plot_compare`.
    visuals : dict, optional
        For ``prior``, ``posterior``, ``change``, ``error`` and ``reference`` (the line at 1/2).

    Examples
    --------
    >>> X = np.random.default_rng(1).normal(size=(50, 3))
    >>> pc = bft.plot_inclusion(bft.select(X[:, :2], X[:, 0] + X[:, 2]), backend="none")
    >>> pc.get_viz("prior", "inclusion")["x"].round(2).tolist()
    [0.5, 0.5]
    """
    require(result, Selection, Inclusion, Comparison)
    table = _probabilities(result)
    places = chosen_terms(table["posterior"], terms, whole_number("max_terms", max_terms))
    shown = table.iloc[places]
    heading, panels = "Inclusion probabilities", ["inclusion"]
    height = AXIS + 20 + ROW * len(shown)
    layout: dict[str, Any] = {"height": height, "columns": 1}
    if terms is None and len(shown) < len(table):
        heading += f": the highest {len(shown)} of {len(table):,}"
        panels.append("all_terms")
        layout |= {"height": height + OVERVIEW_HEIGHT, "height_ratios": [height, OVERVIEW_HEIGHT]}
    options = plot_collection, backend, visuals, pc_kwargs
    canvas = Canvas(result, heading, panels, PARTS, layout, *options)

    panel = canvas["inclusion"]
    prior_to_posterior(panel, panel.rows(shown.index), shown)
    panel.rule("reference", x=0.5, linestyle="C1")
    panel.axis("x", "Probability that the term is in the model")
    if "all_terms" in panels:
        _by_position(canvas["all_terms"], table)
    return canvas.finish()


def _probabilities(result: Selection | Inclusion | Comparison) -> pd.DataFrame:
    table = result.inclusion() if isinstance(result, Comparison) else result
    if table.inclusion.empty:
        raise InputError("There is no term that may be left out. For models, use plot_compare.")
    columns = {"prior": table.prior_inclusion, "posterior": table.inclusion, "error": table.error}
    return pd.DataFrame(columns)


def _by_position(panel: Panel, table: pd.DataFrame) -> None:
    places = np.arange(len(table))
    stems = np.column_stack([np.zeros(len(table)), table["posterior"]])
    panel.segments("posterior", places[:, None], stems, color=ALTERNATIVE, width=1.2)
    panel.line("prior", places, table["prior"], color=NEUTRAL, width=1)
    panel.rule("reference", y=0.5, linestyle="C1")
    limits = padded(places, share=0.01)
    panel.axis("x", "Every term, by its position", limits, whole_ticks(0, len(table)))
    panel.axis("y", "Probability", PROBABILITY_LIMITS)
