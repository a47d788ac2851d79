"""Whether counts vary more than the Poisson or binomial distribution allows.

If they vary φ times as much, every log Bayes factor is about φ times too large, and noise is
selected with certainty.
"""

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.results import Check
from pymc_bftest.selection.data.design_matrix import DesignMatrix
from pymc_bftest.selection.marginals.likelihoods import Glm

#: Dispersion up to this changes little, however surely it is there.
HARMLESS_RATIO = 1.2
#: How often counts that are not overdispersed are refused.
FALSE_ALARMS = 0.002
#: The model with every column is tested if it has at most this many.
MOST_COLUMNS_TESTED = 200

_WAY_OUT = (
    "{outcome!r} varies more than a {dist} regression allows, so noise would be selected. Write a "
    "PyMC model with {other} and bft.SpikeAndSlab coefficients, then use pm.sample() and "
    "bft.inclusion."
)


def has_counts(design: DesignMatrix) -> bool:
    """Outcomes of 0 and 1 cannot be overdispersed, and their weights may be repeats."""
    proportions = design.family == "logistic" and not np.isin(design.y, (0, 1)).all()
    return design.family == "poisson" or proportions


def can_test_full_model(design: DesignMatrix) -> bool:
    return len(design.Z) <= min(design.n / 2, MOST_COLUMNS_TESTED)


def check_dispersion(design: DesignMatrix, columns: IntArray) -> tuple[Check, ...]:
    """A score test (Dean, 1992) at the fit of these columns, which the slab does not shrink.

    Rows are weighted in two ways: as they enter a term's evidence, and as in Pearson's statistic,
    where a few large means cannot hide the rest.
    """
    offset, weights = design.row_offsets, design.row_weights
    Z, y, vague = design.Z[columns], design.y, np.eye(len(columns)) / 100**2
    glm = Glm(design, offset, vague[: design.fixed, : design.fixed])
    modes = glm.modes(columns[None], vague[None])
    mean = design.glm.inverse_link(modes.centre[0] @ Z + offset)
    # Each excess has mean 0 under the model, and no part that a single event could produce.
    if design.family == "poisson":
        dist, other = "Poisson", "pm.NegativeBinomial"
        variance, repeats, pairs = mean, weights, np.ones(design.n)
        excess = (y - variance) ** 2 - y
    else:
        dist, other = "binomial", "pm.BetaBinomial"
        repeats, pairs = np.ones(design.n), np.maximum(1 - 1 / weights, 0)
        variance = weights * mean * (1 - mean)
        excess = (weights * (y - mean)) ** 2 - weights * (y * (1 - mean) ** 2 + (1 - y) * mean**2)
    leverage = variance * (np.linalg.solve(modes.factor[0], Z) ** 2).sum(axis=0)
    left = np.maximum(1 - leverage, 0)
    if repeats @ left < 2:  # a saturated model leaves nothing to judge by
        return ()

    def ratio_and_limit(weight: FloatArray) -> tuple[float, float]:
        expected = (repeats * weight) @ (variance * left) + 1e-100
        ratio = 1 + (repeats * weight) @ (excess + leverage * pairs * variance) / expected
        degrees = expected**2 / ((repeats * pairs * left) @ (weight * variance) ** 2 + 1e-100)
        return ratio, max(special.chdtri(degrees, FALSE_ALARMS / 2) / degrees, HARMLESS_RATIO)

    tests = map(ratio_and_limit, (np.ones(design.n), 1 / (1 + variance)))
    ratio, limit = max(tests, key=lambda test: test[0] / test[1])
    advice = _WAY_OUT.format(outcome=design.outcome, dist=dist, other=other)
    return (Check.at_most("dispersion", max(ratio, 0), round(limit, 2), advice),)
