"""Rules that turn inclusion probabilities into a list of terms."""

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray, positive_number, probability
from pymc_bftest.errors import InputError


def choose(
    log_odds: FloatArray,
    fdr: float | None,
    false_inclusion: float | None,
    false_exclusion: float | None,
) -> IntArray:
    if (fdr is None) == (false_inclusion is None and false_exclusion is None):
        raise InputError("Give either fdr, or the losses false_inclusion and false_exclusion.")
    if fdr is None:
        losses = {"false_inclusion": false_inclusion, "false_exclusion": false_exclusion}
        taking, leaving = (1 if v is None else positive_number(k, v) for k, v in losses.items())
        return np.flatnonzero(log_odds > np.log(taking / leaving))
    fdr = probability("fdr", fdr)
    order = np.argsort(-log_odds, kind="stable")
    rates = np.cumsum(special.expit(-log_odds[order])) / np.arange(1, len(order) + 1)
    return np.sort(order[rates <= fdr])
