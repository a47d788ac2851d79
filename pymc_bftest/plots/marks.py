"""Groups of marks that several plots share."""

import difflib
import math
from typing import Any

import numpy as np
import pandas as pd

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.design.repeated import log_bounds
from pymc_bftest.errors import InputError, LimitError
from pymc_bftest.plots import text
from pymc_bftest.plots.canvas import ALTERNATIVE, FAILED, INK, NEUTRAL, NULL
from pymc_bftest.plots.panel import PROBABILITY_LIMITS, Panel

MOST_DOTS = 25
TWO_ERRORS = "± 2 errors"
#: In nats. A band of a smaller error would hide behind its line.
VISIBLE_ERROR = 0.002


def prior_to_posterior(
    panel: Panel, rows: np.ndarray, table: pd.DataFrame, *, bounded: bool = False
) -> None:
    """For each row, the ``prior`` probability joined to the ``posterior``, with its ``error``."""
    moves = table[["prior", "posterior"]].to_numpy()
    panel.segments("change", moves, rows[:, None], color=NEUTRAL, width=1)
    panel.points("prior", moves[:, 0], rows, color=NEUTRAL, size=25, label="prior")
    panel.points("posterior", moves[:, 1], rows, color=ALTERNATIVE, label="posterior")
    if table["error"].max() > 1e-4:
        error_bars(panel, rows, moves[:, 1], table["error"], bounded, limits=(0, 1))
    panel.axis("x", limits=PROBABILITY_LIMITS)


def error_bars(
    panel: Panel, rows: Any, x: Any, errors: Any, bounded: bool, limits: Any = (-np.inf, np.inf)
) -> FloatArray:
    """Returns their ends."""
    ends = np.clip(x[:, None] + np.outer(errors, [-1, 1]) * (1 if bounded else 2), *limits)
    label = "error bound" if bounded else TWO_ERRORS
    if np.max(errors) > 0:
        panel.segments("error", ends, rows[:, None], color=INK, width=1.2, label=label)
    return ends


def path(panel: Panel, part: str, x: Any, y: Any, **style: Any) -> None:
    """A line, with a dot at each point if they are few."""
    if len(x) <= MOST_DOTS:
        panel.points(part, x, y, color=style["color"], size=16)
    panel.line(part, x, y, **style)


def thresholds(panel: Panel, factors: tuple[float, float], place: Any = np.asarray) -> FloatArray:
    """Rules at a Bayes factor of 1 and at the lower and upper threshold; returns their heights."""
    names = [f"1/{1 / x:.3g}" if x < 1 else f"{x:.4g}" for x in factors if 0 < x < math.inf]
    heights = place([0.0, *log_bounds(factors)])
    label = f"Bayes factor of {' and '.join(names)}"
    panel.rule("reference", y=0)
    for height in heights[1:]:
        panel.rule("thresholds", y=height, color="B2", linestyle="C1", label=label)
    return heights


def densities(panel: Panel, prior: Any, posterior: Any) -> float:
    """Each is a pair (x, density); the prior may be None. Returns the top of the panel."""
    panel.band(
        "posterior", posterior[0], 0, posterior[1], color=ALTERNATIVE, alpha=0.55, label="posterior"
    )
    top = np.nanmax(posterior[1])
    if prior is not None:
        panel.line("prior", *prior, color="B2", width=1.5, label="prior")
        # A prior's pole must not flatten the posterior.
        top = np.clip(np.nanmax(prior[1]), top, 3 * top)
    panel.axis("y", limits=(-0.02 * top, 1.08 * top))
    return float(1.08 * top)


def outcomes(result: Any) -> dict[str, dict[str, str]]:
    """The colour and the label of each way in which a study can end."""
    alternative, null = text.distinct([result.alternative.name, result.null.name])
    return {
        "alternative": {"color": ALTERNATIVE, "label": f"compelling for '{alternative}'"},
        "null": {"color": NULL, "label": f"compelling for '{null}'"},
        "inconclusive": {"color": NEUTRAL, "label": "inconclusive"},
        "failed": {"color": FAILED, "label": "failed"},
    }


MOST_NAMED = 200


def chosen_terms(scores: pd.Series, terms: Any, count: int, most: int = MOST_NAMED) -> IntArray:
    """The positions of ``terms`` in the index or, if None, of the ``count`` highest scores."""
    if terms is None:
        return np.argsort(-scores.to_numpy(), kind="stable")[:count]
    places = {term: place for place, term in enumerate(scores.index)}
    single = not pd.api.types.is_list_like(terms) or (isinstance(terms, tuple) and terms in places)
    terms = [terms] if single else list(terms)
    if not terms:
        raise InputError("terms is empty. Name at least one, or leave it out.")
    if len(terms) > most:
        raise LimitError(f"This plot has room for {most} terms, not {len(terms):,}. Name fewer.")
    for term in terms:
        if term not in places:
            close = difflib.get_close_matches(str(term), list(map(str, places)), n=5, cutoff=0)
            raise InputError(
                f"{term!r} is not a term that can be drawn. The nearest names are "
                f"{', '.join(map(repr, close))}."
            )
    return np.array([places[term] for term in terms])
