"""The most probable models, and the terms that they hold."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection

from pymc_bftest.arguments import whole_number
from pymc_bftest.distributions import Inclusion
from pymc_bftest.plots import text
from pymc_bftest.plots.canvas import ALTERNATIVE, AXIS, NEUTRAL, ROW, Canvas, Visuals, require
from pymc_bftest.plots.panel import Panel, whole_ticks
from pymc_bftest.results import Comparison
from pymc_bftest.selection import Selection

PARTS = ("probability", "included", "excluded", "prior", "posterior")
BARS_HEIGHT = 130


def plot_model_space(
    result: Selection | Inclusion | Comparison,
    *,
    max_models: int = 20,
    max_terms: int = 20,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """The leading models' probabilities, above a grid of the terms that each one has.

    A selection also gets the prior and posterior of the number of terms.

    Parameters
    ----------
    result : Selection, Inclusion or Comparison
    max_models, max_terms : int, default 20
        The most probable models are drawn, with the terms that carry most weight among them.
    plot_collection, backend, **pc_kwargs
        As for `plot_compare`.
    visuals : dict, optional
        For ``probability``, ``included``, ``excluded``, ``prior`` and ``posterior``.

    Examples
    --------
    >>> X = np.random.default_rng(1).normal(size=(50, 3))
    >>> pc = bft.plot_model_space(bft.select(X[:, :2], X[:, 0] + X[:, 2]), backend="none")
    >>> list(pc.viz["plot"])
    ['models', 'terms', 'size']
    """
    require(result, Selection, Inclusion, Comparison)
    models = _top_models(result, whole_number("max_models", max_models))
    weights: dict[Any, float] = defaultdict(float)
    for held, probability in zip(models["terms"], models["probability"], strict=True):
        for term in held:
            weights[term] += probability
    terms = sorted(weights, key=lambda term: -weights[term])[: whole_number("max_terms", max_terms)]
    share = text.probability(models["probability"].sum())
    heading = f"The {len(models)} most probable models, with total probability {share}"
    if len(terms) < len(weights):
        heading += f"\nThe leading {len(terms)} of their {len(weights):,} terms"
    heights = {"models": BARS_HEIGHT, "terms": 60 + (ROW - 4) * len(terms)}
    heights |= {"size": BARS_HEIGHT + 20} if isinstance(result, Selection) else {}
    layout = {"height": AXIS + sum(heights.values()), "height_ratios": [*heights.values()]}
    options = plot_collection, backend, visuals, pc_kwargs
    canvas = Canvas(result, heading, list(heights), PARTS, layout | {"columns": 1}, *options)

    ranks, top, grid = np.arange(len(models)), canvas["models"], canvas["terms"]
    top.bars("probability", ranks, models["probability"], color=ALTERNATIVE)
    top.axis("y", "Probability", (0, 1.08 * models["probability"].max() or 1))
    _grid(grid, terms, models)
    for panel, label in ((top, ""), (grid, "Rank of the model")):
        panel.axis("x", label, (-0.6, len(ranks) - 0.4), whole_ticks(0, ranks[-1], 20))
    if isinstance(result, Selection):
        _sizes(canvas["size"], result.size)
    return canvas.finish()


def _top_models(result: Selection | Inclusion | Comparison, count: int) -> pd.DataFrame:
    if not isinstance(result, Comparison):
        return result.top_models(count)
    weight = result.summary()["weight"].head(count)
    terms = [result.terms[name] for name in weight.index]
    return pd.DataFrame({"terms": terms, "probability": weight.to_numpy()})


def _grid(panel: Panel, terms: list[Any], models: pd.DataFrame) -> None:
    rows = panel.rows(terms or ["(no terms)"])
    has = np.array([[term in held for held in models["terms"]] for term in terms], bool, ndmin=2)
    size = min(90, (400 / len(models)) ** 2)
    row, rank = np.nonzero(~has)
    panel.points("excluded", rank, rows[row], color=NEUTRAL, size=size / 15, alpha=0.6)
    row, rank = np.nonzero(has)
    panel.points("included", rank, rows[row], color=ALTERNATIVE, size=size)


def _sizes(panel: Panel, sizes: pd.DataFrame) -> None:
    last = sizes.index[sizes["posterior"] >= 1e-3 * sizes["posterior"].max()].max()
    sizes = sizes.loc[: max(1.5 * last, 20)]
    for part, shift, color in (("prior", -0.2, NEUTRAL), ("posterior", 0.2, ALTERNATIVE)):
        panel.bars(part, sizes.index + shift, sizes[part], span=0.4, color=color, label=part)
    largest = sizes.index[-1]
    panel.axis("x", "Number of terms", (-0.6, largest + 0.6), whole_ticks(0, largest, 20))
    panel.axis("y", "Probability", (0, 1.08 * sizes.to_numpy().max()))
