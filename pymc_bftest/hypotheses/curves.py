"""The prior and posterior of a tested quantity, as points for a plot to join.

They are for the eye only: no Bayes factor is ever read from them.
"""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import InputError
from pymc_bftest.results import BayesFactor

#: The view takes in the prior's bulk only as far as this many times the posterior's range.
WIDEST_VIEW = 2

type Outline = tuple[FloatArray, FloatArray]


@dataclass(frozen=True)
class Curves:
    """Densities under the alternative. ``null`` is an interval, with equal ends for a point."""

    quantity: str
    null: tuple[float, float]
    prior: Outline
    posterior: Outline
    exact: bool = False


@runtime_checkable
class CurveSource(Protocol):
    """A ``BayesFactor.source`` that `plot_null` and `plot_atom` can draw."""

    def curves(self, result: BayesFactor, idata: Any) -> list[Curves]: ...


def curves_of(result: BayesFactor, idata: Any) -> list[Curves]:
    if np.ndim(result.log_bf):
        raise InputError("This plot is for one test. Run that test alone, or use plot_compare.")
    if not isinstance(result.source, CurveSource):
        raise InputError(
            "This plot needs the result of point_null or of a default test, as it was returned: a "
            "saved one has lost its model. For any other Bayes factor, use plot_compare."
        )
    return result.source.curves(result, idata)


def histogram(values: FloatArray, edges: FloatArray, weights: Any = None) -> Outline:
    """A density that counts the values beyond the edges in its total. Unlike a kernel estimate,
    it smooths over no gap or boundary."""
    total = len(values) if weights is None else weights.sum()
    heights = np.histogram(values, edges, weights=weights)[0] / total / np.diff(edges)
    return np.repeat(edges, 2), np.concatenate([[0], np.repeat(heights, 2), [0]])


def bins(values: FloatArray) -> FloatArray:
    count = int(np.clip(2 * len(values) ** (1 / 3), 5, 50))
    return np.histogram_bin_edges(values, count, tuple(np.quantile(values, [0.001, 0.999])))


def view_grid(places: list[tuple[Any, Any]], marks: FloatArray) -> FloatArray:
    """Fine about the likelihood's peak, the slab's bulk, and each side of the ``marks``."""
    (centre, width), *landmarks = ((float(at), float(by)) for at, by in places)
    marks = marks[np.isfinite(marks)]
    lower, upper = min(centre - 4.5 * width, *marks), max(centre + 4.5 * width, *marks)
    reach = WIDEST_VIEW * (upper - lower) / 2
    bulk = np.array([[at - 2.5 * by, at + 2.5 * by] for at, by in landmarks])
    lower = min(lower - width, max(bulk.min(), lower - reach))
    upper = max(upper + width, min(bulk.max(), upper + reach))
    steps = np.linspace(-6, 6, 161)
    near = [at + by * steps for at, by in [(centre, width), *landmarks]]
    sides = np.add.outer(marks, 1e-6 * width * np.array([-1, 0, 1])).ravel()
    line = np.unique(np.concatenate([np.linspace(lower, upper, 301), *near, sides]))
    return line[(lower <= line) & (line <= upper)]


def curves_from_draws(
    quantity: str, null: float, prior: FloatArray, weights: FloatArray, posterior: FloatArray
) -> Curves:
    edges = bins(posterior)
    lower, upper = min(edges[0], null), max(edges[-1], null)
    bulk = np.quantile(prior, [0.02, 0.98], weights=weights, method="inverted_cdf")
    span = upper - lower
    lower -= np.clip(lower - bulk[0], span / 10, WIDEST_VIEW * span / 2)
    upper += np.clip(bulk[1] - upper, span / 10, WIDEST_VIEW * span / 2)
    # With an edge at the null, a prior that starts there does not spill over it.
    step = (upper - lower) / 50
    wide = null + step * np.arange((lower - null) // step, (upper - null) // step + 2)
    x, heights = histogram(prior, wide, weights)
    return Curves(quantity, (null, null), (x[1:-1], heights[1:-1]), histogram(posterior, edges))
