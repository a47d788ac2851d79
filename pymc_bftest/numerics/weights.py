"""What any weighted sample needs: its effective size, its tail, and an unweighted copy."""

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray


def kish_ess(log_weights: FloatArray) -> float:
    """Kish's effective sample size; 0 if no point has any weight."""
    if (top := log_weights.max()) == -np.inf:
        return 0.0
    weights = np.exp(log_weights - top)
    return float(weights.sum() ** 2 / (weights @ weights))


def pareto_k(weights: FloatArray) -> float:
    """The shape of the tail of the largest 3√n weights (Vehtari et al., 2024)."""
    from arviz_stats.base import array_stats  # slow to import, and seldom needed

    return float(array_stats.pareto_khat(weights[None], tail="right", r_eff=1.0))


def systematic_resample(weights: FloatArray, count: int, rng: np.random.Generator) -> IntArray:
    """``count`` row numbers, each as often as its weight calls for, to within one."""
    totals = np.cumsum(weights)
    return np.searchsorted(totals, (np.arange(count) + rng.random()) / count * totals[-1], "right")
