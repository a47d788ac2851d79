"""Importance weights: their effective size, tempering, resampling, and when to trust them."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize, special

from pymc_bftest.arguments import FloatArray, IntArray

#: With a smaller effective sample size, the weights' own standard error cannot be trusted.
LEAST_ESS = 200
#: The Pareto k up to which weights have a finite variance, and the usual limit for their mean.
FINITE_VARIANCE_K, LARGEST_K = 0.5, 0.7


@dataclass(frozen=True)
class WeightedSample:
    """Points (rows), and the log of the density over the proposal's density at each.

    The points are independent, or else ``n_chains`` Markov chains, one after the other.
    """

    points: FloatArray
    log_weights: FloatArray
    n_chains: int = 0

    @property
    def log_mass(self) -> float:
        """The importance sampling estimate of the density's log integral."""
        return float(special.logsumexp(self.log_weights) - np.log(len(self.points)))

    @property
    def ess(self) -> float:
        return kish_ess(self.log_weights)

    @property
    def error(self) -> float:
        """The standard error of `log_mass`."""
        return math.sqrt(max(1 / self.ess - 1 / len(self.points), 0))

    def tempered(self, ess: float) -> "WeightedSample":
        """With the weights raised to the largest power, up to 1, that leaves this ESS."""

        def surplus(log_power: float) -> float:
            return kish_ess(np.exp(log_power) * self.log_weights) - ess

        if surplus(0) >= 0:
            return self
        log_power = -40.0 if surplus(-40) <= 0 else optimize.brentq(surplus, -40, 0, xtol=0.02)
        return replace(self, log_weights=np.exp(log_power) * self.log_weights)

    def resampled(self, size: int, rng: np.random.Generator) -> FloatArray:
        """Equally weighted points, in random order."""
        rows = systematic_resample(special.softmax(self.log_weights), size, rng)
        return self.points[rng.permutation(rows)]


def kish_ess(log_weights: FloatArray) -> float:
    """Kish's effective sample size; 0 if no point has any weight."""
    if (top := log_weights.max()) == -np.inf:
        return 0.0
    weights = np.exp(log_weights - top)
    return float(kish_ess_from_sums(weights.sum(), weights @ weights))


def kish_ess_from_sums(total: Any, sum_of_squares: Any) -> Any:
    return total**2 / sum_of_squares


def pareto_k(largest: FloatArray, size: int) -> float:
    """The shape of the weights' tail (Vehtari et al., 2024); -inf if they are too even for one.

    ``largest`` has all ``size`` weights, or the largest few hundred, in units of their mean.
    """
    if largest.max() <= np.clip(size / 400, 10, 30):
        return -math.inf
    from arviz_stats.base import array_stats  # slow to import, and seldom needed

    with np.errstate(all="ignore"):
        return float(array_stats.pareto_khat(largest[None], tail="right", r_eff=1.0))


def has_reliable_error(log_weights: FloatArray) -> bool:
    """Whether enough weights are effective, and their variance is finite."""
    positive = log_weights[log_weights != -np.inf]
    if not len(positive) or not np.isfinite(positive).all() or kish_ess(positive) < LEAST_ESS:
        return False
    return pareto_k(special.softmax(positive) * len(positive), len(positive)) <= FINITE_VARIANCE_K


def systematic_resample(weights: FloatArray, count: int, rng: np.random.Generator) -> IntArray:
    """``count`` row numbers, each as often as its weight calls for, to within one."""
    totals = np.cumsum(weights)
    return np.searchsorted(totals, (np.arange(count) + rng.random()) / count * totals[-1], "right")


def relative_standard_error(replicate_means: FloatArray) -> float:
    """Of the log of their mean, with a margin for the uncertainty of their own spread."""
    count = len(replicate_means)
    spread = replicate_means.std(ddof=1) / replicate_means.mean()
    return float((1 + 2 / count) * spread / math.sqrt(count))


def power_of_two(at_most: float) -> int:
    """Sobol points are balanced only in such numbers."""
    return 2 ** int(math.log2(max(at_most, 1)))
