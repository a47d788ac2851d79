"""A Bayes factor over the values of a prior's hyperparameter."""

from typing import Any

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection

from pymc_bftest.design import Sensitivity
from pymc_bftest.errors import InputError
from pymc_bftest.plots import text
from pymc_bftest.plots.canvas import INK, Canvas, Visuals, require
from pymc_bftest.plots.marks import TWO_ERRORS, VISIBLE_ERROR, chosen_terms, thresholds
from pymc_bftest.plots.panel import Panel, padded, x_axis

PARTS = ("curve", "error", "bounds", "used", "thresholds", "reference")
MOST_CURVES = 10
#: Beyond this many nats, one term's curve would flatten the others.
CROWDING = 20


def plot_sensitivity(
    result: Sensitivity,
    *,
    terms: Any = None,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """The log Bayes factor as the prior changes, with the value that the analysis used.

    Parameters
    ----------
    result : Sensitivity
        Or a `BayesFactor` that was given one by ``with_sensitivity``.
    terms : list, optional
        For a selection, up to 10 terms. By default, those with the largest Bayes factors.
    plot_collection, backend, **pc_kwargs
        As for `plot_compare`.
    visuals : dict, optional
        For ``curve``, ``error``, ``bounds``, ``used``, ``thresholds`` and ``reference``.

    Examples
    --------
    >>> curve = bft.sensitivity(bft.ttest_from_stats(3.5, 30), [0.2, 0.707, 2])
    >>> pc = bft.plot_sensitivity(curve, backend="none")
    >>> np.exp(pc.get_viz("curve", "log_bf")["y"]).round(1).tolist()
    [16.8, 22.9, 13.0]
    """
    result = getattr(result, "sensitivity", None) or result
    require(result, Sensitivity)
    columns, labels = _curves(result, terms)
    heading = f"Bayes factor for {text.over(result.numerator, result.denominator)}"
    if len(columns) < len(result.terms):
        heading += f": {len(columns)} of {len(result.terms):,} terms"
    layout = {"height": 360 + len(columns) * (8 + max(len(label or "") for label in labels) // 3)}
    options = plot_collection, backend, visuals, pc_kwargs
    canvas = Canvas(result, heading, ["log_bf"], PARTS, layout, *options)

    panel, shape = canvas["log_bf"], (len(result.values), -1)
    log_bf, error = (each.reshape(shape)[:, columns] for each in (result.log_bf, result.error))
    used = np.atleast_1d(result.reference_log_bf)[columns]
    name = text.short(result.parameter, 70)
    across = x_axis(panel, name, np.append(result.values, result.reference))
    squeezed = len(columns) > 1 and np.ptp(padded(log_bf, 0)) > CROWDING
    x, up = across(result.values), np.arcsinh if squeezed else np.asarray
    rules = thresholds(panel, (1 / result.threshold, result.threshold), up)
    lower, upper = up(log_bf - 2 * error), up(log_bf + 2 * error)
    visible = np.nanmax(error, initial=0) > VISIBLE_ERROR and not result.terms
    for i, label in enumerate(labels):
        band = TWO_ERRORS if visible else None
        panel.band("error", x, lower[:, i], upper[:, i], color=f"C{i}", alpha=0.25, label=band)
        panel.line("curve", x, up(log_bf[:, i]), color=f"C{i}", label=label)
    if result.bound is not None:
        row, column = np.nonzero(np.reshape(result.bound, shape)[:, columns].astype(bool))
        style: dict[str, Any] = {"color": "B2", "marker": "C2", "size": 25, "label": "only a bound"}
        panel.points("bounds", x[row], up(log_bf[row, column]), **style)
    label = f"used: {result.reference:.4g}"
    panel.points("used", across(result.reference), up(used), color=INK, size=30, label=label)
    _y_axis(panel, padded(lower, upper, up(log_bf), up(used), rules), squeezed)
    return canvas.finish()


def _curves(result: Sensitivity, terms: Any) -> tuple[Any, list[Any]]:
    if not result.terms:
        if terms is not None:
            raise InputError("terms is for the sensitivity of a selection. Leave it out.")
        return [0], [None]
    index = pd.Index(result.terms, tupleize_cols=False)
    scores = pd.Series(np.asarray(result.reference_log_bf), index)
    columns = chosen_terms(scores, terms, MOST_CURVES, MOST_CURVES)
    return columns, text.distinct(index[columns])


def _y_axis(panel: Panel, limits: tuple[float, float], squeezed: bool) -> None:
    if not squeezed:
        panel.axis("y", "Log Bayes factor", limits)
        return
    steps = np.outer(10 ** np.arange(7), [1, 3]).ravel()
    values = np.concatenate([-steps[::-1], [0], steps])
    values = values[(limits[0] <= np.arcsinh(values)) & (np.arcsinh(values) <= limits[1])]
    panel.axis("y", "Log Bayes factor (compressed scale)", limits, (np.arcsinh(values), values))
