"""What a planned study will find, by its sample size."""

from typing import Any

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection

from pymc_bftest.design import DesignAnalysis
from pymc_bftest.plots import text
from pymc_bftest.plots.canvas import INK, Canvas, Visuals, require
from pymc_bftest.plots.marks import outcomes, path, thresholds
from pymc_bftest.plots.panel import PROBABILITY_LIMITS, Panel, padded, x_axis

PARTS = ("probability", "error", "mean", "spread", "theory", "thresholds", "reference")


def plot_design(
    result: DesignAnalysis,
    *,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """The chance of each outcome by sample size, and the log Bayes factor beside its theory.

    The theoretical line has the slope that holds for large n, and passes through the last mean.
    The bands about the chances are two Monte Carlo standard errors wide on each side.

    Parameters
    ----------
    result : DesignAnalysis
    plot_collection, backend, **pc_kwargs
        As for `plot_compare`.
    visuals : dict, optional
        For ``probability``, ``error``, ``mean``, ``spread``, ``theory``, ``thresholds`` and
        ``reference``.

    Examples
    --------
    >>> plan = bft.design_analysis(bft.design.TTest(), truth=0.5, n=[20, 50, 80], random_seed=1)
    >>> bft.plot_design(plan, backend="none").get_viz("mean", "log_bf")["x"].tolist()
    [20.0, 50.0, 80.0]
    """
    require(result, DesignAnalysis)
    heading = f"Bayes factor for {text.sides(result)}\nTruth: {text.short(result.truth, 150)}"
    options = plot_collection, backend, visuals, pc_kwargs
    canvas = Canvas(result, heading, ["outcome", "log_bf"], PARTS, {"height": 390}, *options)
    table = result.summary()
    label = "Largest sample size" if result.sequential else "Sample size"
    linear = result.rate is not None and result.rate.against == "n"
    left, right = canvas["outcome"], canvas["log_bf"]
    _chances(left, x_axis(left, label, result.n, may_log=not linear)(result.n), result, table)
    _growth(right, x_axis(right, label, result.n, may_log=not linear), result, table)
    return canvas.finish()


def _chances(panel: Panel, x: Any, result: DesignAnalysis, table: pd.DataFrame) -> None:
    styles = outcomes(result) | {"recovery": {"color": "C2", "label": "exact recovery"}}
    for name, style in styles.items():
        if f"p_{name}" not in table or (name == "failed" and not result.n_failed):
            continue
        share, error = table[f"p_{name}"], table[f"p_{name}_error"]
        lower, upper = ((share + sign * error).clip(0, 1) for sign in (-2, 2))
        panel.band("error", x, lower, upper, color=style["color"], alpha=0.2)
        path(panel, "probability", x, share, **style)
    panel.axis("y", "Probability", PROBABILITY_LIMITS)


def _growth(panel: Panel, across: Any, result: DesignAnalysis, table: pd.DataFrame) -> None:
    x, lower, upper = across(result.n), table["log_bf_q05"], table["log_bf_q95"]
    rules = thresholds(panel, result.thresholds)
    style = {"color": "B3", "alpha": 0.3, "label": "middle 90% of studies"}
    if len(x) > 1:
        panel.band("spread", x, lower, upper, **style)
    else:
        panel.segments("spread", x, np.c_[lower, upper], width=7, **style)
    path(panel, "mean", x, table["mean_log_bf"], color=INK, width=1.5, label="mean")
    if (rate := result.rate) is not None and np.isfinite(rate.theory):
        n = np.geomspace(result.n[0], result.n[-1], 60)
        label = f"theory: {rate.theory:.3g} {rate.against}"
        panel.line("theory", across(n), rate.line(n), color="C4", linestyle="C2", label=label)
    panel.axis("y", "Log Bayes factor", padded(lower, upper, table["mean_log_bf"], rules))
