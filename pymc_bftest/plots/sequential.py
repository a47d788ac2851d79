"""Bayes factors as the data arrive: one real path, or many simulated ones."""

from typing import Any

import numpy as np
from arviz_plots import PlotCollection

from pymc_bftest.arguments import whole_number
from pymc_bftest.design import DesignAnalysis, RunningBayesFactor
from pymc_bftest.design.repeated import classified
from pymc_bftest.errors import InputError
from pymc_bftest.plots import text
from pymc_bftest.plots.canvas import ALTERNATIVE, INK, NEUTRAL, Canvas, Visuals, require
from pymc_bftest.plots.marks import TWO_ERRORS, VISIBLE_ERROR, outcomes, path, thresholds
from pymc_bftest.plots.panel import Panel, padded

PARTS = ("paths", "error", "stop", "sizes", "thresholds", "reference")
MOST_BARS = 40


def plot_sequential(
    result: RunningBayesFactor | DesignAnalysis,
    *,
    max_paths: int = 100,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """The log Bayes factor at each look, between the thresholds at which a study stops.

    Parameters
    ----------
    result : RunningBayesFactor, or DesignAnalysis with ``sequential=True``
        A design also gets the distribution of the final sample size.
    max_paths : int, default 100
        How many simulated paths to draw. The shares and the sizes are from all of them.
    plot_collection, backend, **pc_kwargs
        As for `plot_compare`.
    visuals : dict, optional
        For ``paths``, ``error``, ``stop``, ``sizes``, ``thresholds`` and ``reference``.

    Examples
    --------
    >>> path = bft.running_bayes_factor(bft.proportion_test, [1] * 10)
    >>> bft.plot_sequential(path, backend="none").get_viz("stop", "log_bf")["x"].tolist()
    [7.0]
    """
    require(result, RunningBayesFactor, DesignAnalysis)
    heading = f"Bayes factor for {text.sides(result)}"
    options = plot_collection, backend, visuals, pc_kwargs
    if isinstance(result, RunningBayesFactor):
        canvas = Canvas(result, heading, ["log_bf"], PARTS, {"height": 340}, *options)
        drawn = _observed(canvas["log_bf"], result)
    elif not result.sequential:
        raise InputError("This design has no paths. Use plot_design, or pass sequential=True.")
    else:
        heading += f"\nTruth: {text.short(result.truth, 150)}"
        layout = {"height": 480, "columns": 1, "height_ratios": [3, 1]}
        canvas = Canvas(result, heading, ["log_bf", "size"], PARTS, layout, *options)
        drawn = _simulated(canvas["log_bf"], result, whole_number("max_paths", max_paths))
        _final_sizes(canvas["size"], result)
    panel = canvas["log_bf"]
    panel.axis("x", "Sample size", _span(result))
    panel.axis("y", "Log Bayes factor", padded(drawn, thresholds(panel, result.thresholds)))
    return canvas.finish()


def _span(result: RunningBayesFactor | DesignAnalysis) -> tuple[float, float]:
    return padded(result.n, share=0.04)


def _observed(panel: Panel, result: RunningBayesFactor) -> Any:
    lower, upper = result.log_bf - 2 * result.error, result.log_bf + 2 * result.error
    if np.nanmax(result.error, initial=0) > VISIBLE_ERROR:
        style = {"color": ALTERNATIVE, "alpha": 0.25, "label": TWO_ERRORS}
        panel.band("error", result.n, lower, upper, **style)
    path(panel, "paths", result.n, result.log_bf, color=ALTERNATIVE)
    if (n := result.stopping_n) is not None:
        label = f"first {outcomes(result)[result.conclusion]['label']} at n = {n:,}"
        panel.points("stop", n, result.log_bf[result.n == n], color=INK, label=label)
    return [result.log_bf, lower, upper]


def _simulated(panel: Panel, result: DesignAnalysis, count: int) -> Any:
    stops, last = result.stopping_n[:count], result.log_bf[:count, -1]
    paths = np.where(result.n <= stops[:, None], result.log_bf[:count], np.nan)
    endings, shares = classified(last, result.thresholds), result.summary().iloc[-1]
    for name, style in outcomes(result).items():
        if share := shares[f"p_{name}"]:
            rows = endings[name]
            style["label"] += f": {share:.1%}"
            panel.segments("paths", result.n, paths[rows], width=1, alpha=0.5, **style)
            panel.points("stop", stops[rows], last[rows], color=style["color"], size=9)
    return paths


def _final_sizes(panel: Panel, result: DesignAnalysis) -> None:
    n = result.n
    gap = np.diff(n).min() if len(n) > 1 else 1
    # Edges lie between looks, so that no bar gets more of them than its neighbour.
    between = np.concatenate([[n[0] - gap / 2], (n[1:] + n[:-1]) / 2])
    edges = np.append(between[:: -(-len(n) // MOST_BARS)], n[-1] + gap / 2)
    shares = np.histogram(result.stopping_n, edges)[0] / result.n_sims
    panel.histogram("sizes", edges, shares, color=NEUTRAL, alpha=0.8)
    panel.axis("x", f"Final sample size (mean {result.stopping_n.mean():,.0f})", _span(result))
    panel.axis("y", "Share", (0, 1.08 * shares.max()))
