"""Tests that each label is a coin toss with the probability that its log odds state."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from pymc_bftest.arguments import FloatArray

#: With three tests, the smallest combined p-value is then 3 / 10,000.
LABEL_REPLICATES = 9_999
#: Neighbouring probabilities are pooled into this many groups, so the work is bounded.
MOST_GROUPS = 500
#: Log odds beyond this are as good as certain.
CERTAIN = 40.0


def p_values(
    log_odds: FloatArray, labels: NDArray[np.bool_], rng: np.random.Generator
) -> dict[str, float]:
    """For a shift of the log odds, for a stretch, and for a departure of any shape.

    Each is a statistic of the residuals, label less probability, ranked among those of labels
    that are drawn afresh from the stated probabilities. That needs no large-sample approximation.
    """
    odds, counts, hits = _grouped(log_odds.clip(-CERTAIN, CERTAIN), labels)
    stated = special.expit(odds)

    def statistics(seen: NDArray[np.int64]) -> FloatArray:
        residuals = seen - counts * stated
        running = residuals.cumsum(axis=-1)
        # The stretch is the excess log loss, so one confident mistake is enough to show in it.
        return np.abs([running[..., -1], residuals @ odds, np.ptp(running, axis=-1)])

    fresh = statistics(rng.binomial(counts, stated, (LABEL_REPLICATES, len(odds))))
    as_large = (fresh >= statistics(hits)[:, None] * (1 - 1e-9)).sum(axis=1)
    shares = ((as_large + 1) / (LABEL_REPLICATES + 1)).tolist()
    return dict(zip(("shift", "stretch", "shape"), shares, strict=True))


def _grouped(
    log_odds: FloatArray, labels: NDArray[np.bool_]
) -> tuple[FloatArray, NDArray[np.int64], NDArray[np.int64]]:
    """Each group's pooled log odds, its size, and its true labels. Groups are equally narrow."""
    # The cells are 0.04 wide near even odds, and widen in the tails.
    cells = np.round(np.arcsinh(log_odds / 4) * MOST_GROUPS / 6)
    _, group, counts = np.unique(cells, return_inverse=True, return_counts=True)
    for_it, against = (np.bincount(group, special.expit(sign * log_odds)) for sign in (1, -1))
    return np.log(for_it / against), counts, np.bincount(group, labels).astype(np.int64)


def shift_of(log_odds: FloatArray, labels: NDArray[np.bool_]) -> tuple[float, float]:
    """The constant by which the log odds are too high, by maximum likelihood, with its error."""
    log_odds = log_odds.clip(-CERTAIN, CERTAIN)
    if labels.all() or not labels.any():
        return math.nan, math.inf

    def score(shift: float) -> float:
        margins = np.where(labels, shift - log_odds, log_odds - shift)
        return float(np.where(labels, -1, 1) @ special.expit(margins))

    shift = optimize.brentq(score, -2 * CERTAIN, 2 * CERTAIN)
    information = special.expit(log_odds - shift) @ special.expit(shift - log_odds)
    return float(shift), float(information**-0.5)
