"""Stated probabilities against how often they came true."""

from typing import Any

from arviz_plots import PlotCollection

from pymc_bftest.design import Calibration
from pymc_bftest.plots import text
from pymc_bftest.plots.canvas import ALTERNATIVE, NEUTRAL, Canvas, Visuals, require
from pymc_bftest.plots.panel import PROBABILITY_LIMITS

PARTS = ("observed", "band", "reference", "counts")


def plot_calibration(
    result: Calibration,
    *,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """How often the alternative made the data, against its stated posterior probability.

    Parameters
    ----------
    result : Calibration
    plot_collection, backend, **pc_kwargs
        As for `plot_compare`.
    visuals : dict, optional
        For ``observed``, ``band``, ``reference`` and ``counts``.

    Examples
    --------
    >>> check = bft.calibrate(bft.design.ZTest(), n=5, random_seed=1)
    >>> list(bft.plot_calibration(check, backend="none").viz["plot"])
    ['calibration', 'counts']
    """
    require(result, Calibration)
    heading = (
        f"Bayes factor for {text.sides(result)}: {result.verdict} (p = {result.p_value:.2g})\n"
        f"{len(result.log_bf):,} simulations"
        + (f", of which {result.n_failed:,} failed" if result.n_failed else "")
    )
    layout = {"height": 500, "columns": 1, "height_ratios": [4, 1]}
    options = plot_collection, backend, visuals, pc_kwargs
    canvas = Canvas(result, heading, ["calibration", "counts"], PARTS, layout, *options)

    table, main, below = result.summary(), canvas["calibration"], canvas["counts"]
    stated = table["predicted"].to_numpy()
    main.line("reference", [0, 1], [0, 1], color="B2", width=1, linestyle="C1")
    style = {"color": NEUTRAL, "width": 6, "alpha": 0.5, "label": "95% range if calibrated"}
    main.segments("band", stated[:, None], table[["lower", "upper"]], **style)
    main.points("observed", stated, table["observed"], color=ALTERNATIVE, label="observed")
    main.axis("x", limits=PROBABILITY_LIMITS)
    main.axis("y", "Share of data sets that it made", PROBABILITY_LIMITS)
    below.bars("counts", stated, table["count"], span=0.02, color=NEUTRAL)
    below.axis(
        "x", f"Posterior probability of '{text.short(result.alternative.name)}'", PROBABILITY_LIMITS
    )
    below.axis("y", "Data sets", (0, 1.08 * table["count"].max()))
    return canvas.finish()
