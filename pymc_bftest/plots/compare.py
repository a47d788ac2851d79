"""Models side by side: their Bayes factors with errors, and their probabilities."""

from typing import Any

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection

from pymc_bftest.arguments import whole_number
from pymc_bftest.plots import text
from pymc_bftest.plots.canvas import ALTERNATIVE, AXIS, ROW, Canvas, Visuals, require
from pymc_bftest.plots.marks import error_bars, prior_to_posterior
from pymc_bftest.plots.panel import Panel, padded
from pymc_bftest.results import BayesFactor, Comparison

PARTS = ("estimate", "error", "values", "reference", "prior", "posterior", "change")


def plot_compare(
    result: Comparison | BayesFactor,
    *,
    max_models: int = 20,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Log Bayes factors with their errors, beside prior and posterior probabilities.

    Parameters
    ----------
    result : Comparison or BayesFactor
        An array of Bayes factors has a row for each test.
    max_models : int, default 20
        How many rows to draw: the most probable models, or the first tests.
    plot_collection : PlotCollection, optional
        From an earlier call, to draw on it again.
    backend : {"matplotlib", "plotly", "bokeh", "none"}, optional
        By default, ArviZ's ``rcParams["plot.backend"]``.
    visuals : dict, optional
        By name, False to leave a part out or a dict to restyle it: ``estimate``, ``error``,
        ``values``, ``reference``, ``prior``, ``posterior``, ``change``, and in every plot ``title``
        (which takes ``text``) and ``legend``.
    **pc_kwargs
        For ``PlotCollection.wrap``, such as ``figure_kwargs={"figsize": (8, 3)}``.

    Examples
    --------
    >>> pc = bft.plot_compare(bft.ttest_from_stats(2.5, 30), backend="none")
    >>> pc.get_viz("estimate", "log_bf")["x"].round(2).tolist()
    [0.0, 1.0]
    """
    require(result, Comparison, BayesFactor)
    if isinstance(result, Comparison):
        table, heading = _of_models(result)
        bounded = any(evidence.error_is_bound for evidence in result.evidences.values())
    else:
        (table, heading), bounded = _of_bayes_factor(result), result.error_is_bound
    if len(table) > whole_number("max_models", max_models):
        heading += f"\nThe first {max_models} of {len(table):,}"
    table = table.head(max_models)
    layout = {"height": AXIS + 30 + (ROW + 14) * len(table), "width_ratios": [3, 2]}
    options = plot_collection, backend, visuals, pc_kwargs
    canvas = Canvas(result, heading, ["log_bf", "probability"], PARTS, layout, *options)

    _log_bayes_factors(canvas["log_bf"], table, bounded)
    right = canvas["probability"]
    prior_to_posterior(right, right.rows(table.index, labelled=False), table, bounded=bounded)
    right.axis("x", "Probability")
    return canvas.finish()


def _log_bayes_factors(panel: Panel, table: pd.DataFrame, bounded: bool) -> None:
    rows, log_bf = panel.rows(table.index), table["log_bf"].to_numpy()
    panel.rule("reference", x=0)
    panel.points("estimate", log_bf, rows, color=ALTERNATIVE)
    ends = error_bars(panel, rows, log_bf, table["log_bf_error"], bounded)
    lower, upper = padded(ends, log_bf, 0)
    panel.axis("x", "Log Bayes factor", (lower, upper + (upper - lower) / 4))  # room for figures
    for row, value, relation in zip(rows, log_bf, table["relation"], strict=True):
        figure = f"{value:,.2f}" if abs(value) < 100 else f"{value:,.0f}"
        place = max(value, lower)  # an impossible model is at -inf
        panel.note("values", place, row + 0.3, f"  {relation}{figure}", horizontal_align="left")


def _of_models(result: Comparison) -> tuple[pd.DataFrame, str]:
    table = result.summary().rename(columns={"weight": "posterior"})
    table = table.assign(error=table["weight_error"], relation="")
    names = [name if ok else f"{name} (not reliable)" for name, ok in table["reliable"].items()]
    return table.set_axis(names), f"Each model over '{text.short(table.index[0], 60)}'"


def _of_bayes_factor(result: BayesFactor) -> tuple[pd.DataFrame, str]:
    table = result.summary().rename(columns={"error": "log_bf_error"})
    table = table.rename(columns={"posterior_prob": "posterior", "posterior_prob_error": "error"})
    table["prior"] = result.prior_odds / (1 + result.prior_odds)
    table["relation"] = text.RELATIONS.get(result.bound, "")
    if shape := np.shape(result.log_bf):
        names = [f"test {', '.join(map(str, cell))}" for cell in np.ndindex(shape)]
        return table.set_axis(names), f"Bayes factors for {text.sides(result)}"
    null = table.assign(log_bf=0.0, log_bf_error=0.0, relation="")
    null[["prior", "posterior"]] = 1 - null[["prior", "posterior"]]
    table = pd.concat([null, table]).set_axis([result.null.name, result.alternative.name])
    return table, text.headline(result)
