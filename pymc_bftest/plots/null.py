"""The prior against the posterior, at the null."""

from typing import Any

import numpy as np
from arviz_plots import PlotCollection

from pymc_bftest.hypotheses.curves import Curves, curves_of
from pymc_bftest.plots import text
from pymc_bftest.plots.canvas import NULL, Canvas, Visuals, require, two_abreast
from pymc_bftest.plots.marks import densities
from pymc_bftest.plots.panel import Panel
from pymc_bftest.results import BayesFactor

PARTS = ("prior", "posterior", "null", "heights")


def plot_null(
    result: BayesFactor,
    idata: Any = None,
    *,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """The tested quantity's prior and posterior under the alternative, with the null marked.

    A default test has exact curves, and dots at their heights at the null. A model has histograms,
    with a panel for each equation of the null. The Bayes factor in the title is the result's own;
    it is never read from the curves.

    Parameters
    ----------
    result : BayesFactor
        From `point_null` or a single default test.
    idata : DataTree, optional
        The model's posterior draws, if `point_null` did not have them.
    plot_collection, backend, **pc_kwargs
        As for `plot_compare`.
    visuals : dict, optional
        For ``prior``, ``posterior``, ``null`` and ``heights``.

    Examples
    --------
    >>> result = bft.ttest_from_stats(2.5, 30)
    >>> prior, posterior = bft.plot_null(result, backend="none").get_viz("heights", "null_0")["y"]
    >>> print(round(prior / posterior, 2), round(result.bf, 2))
    2.71 2.71
    """
    require(result, BayesFactor)
    every = curves_of(result, idata)
    panels = [f"null_{i}" for i in range(len(every))]
    layout = two_abreast(len(panels), 110, 220)
    options = plot_collection, backend, visuals, pc_kwargs
    canvas = Canvas(result, text.headline(result), panels, PARTS, layout, *options)
    for name, curves in zip(panels, every, strict=True):
        _draw(canvas[name], curves)
    return canvas.finish()


def _draw(panel: Panel, curves: Curves) -> None:
    top = densities(panel, curves.prior, curves.posterior)
    (lower, upper), view = curves.null, curves.prior[0][[0, -1]]
    if lower < upper:
        ends = np.clip(curves.null, *view)
        panel.band("null", ends, 0, top, color=NULL, alpha=0.25, label="null")
    else:
        panel.rule("null", x=lower, color=NULL, width=1.5, label="null")
    if lower == upper and curves.exact:
        heights = [np.interp(lower, *curve) for curve in (curves.prior, curves.posterior)]
        panel.points("heights", lower, heights, color="B1", size=30)
    panel.axis("x", text.short(curves.quantity, 44), view)
    panel.axis("y", "Density under the alternative" if curves.exact else "Density")
