"""What a search returns, and the table of leading models that every search ends with."""

from dataclasses import dataclass

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.results import Check, Record
from pymc_bftest.selection.space import stacked
from pymc_bftest.selection.weighing import Weigher

#: How many leading models have their approximation measured by importance sampling.
MEASURED = 100


@dataclass(frozen=True, kw_only=True, eq=False)
class Leaders(Record, saved_as="Leaders"):
    """The most probable models, best first.

    Bayes factors are over the model with no candidate term. ``correction`` is what importance
    sampling added to the approximate log Bayes factor.
    """

    models: IntArray
    log_posterior: FloatArray
    log_bf: FloatArray
    error: FloatArray
    correction: FloatArray

    @classmethod
    def among(
        cls, models: IntArray, scores: FloatArray, weigher: Weigher, rng: np.random.Generator
    ) -> "Leaders":
        """From distinct models and their log posteriors, which may be approximate."""
        marginal, space = weigher.marginal, weigher.space
        best = np.argsort(-scores, kind="stable")[: 1000 if marginal.exact else MEASURED]
        best = best[scores[best] > -np.inf]
        models, log_prior = models[best], space.log_prior_of(models[best])
        null = marginal.approximate(np.arange(space.starts[0])[None])
        approximate = np.append(scores[best] - log_prior, null)
        value, error = approximate, np.zeros(len(approximate))
        if not marginal.exact:
            with_null = stacked([models, np.empty((1, 0), np.int32)])
            value, error = weigher.measure(with_null, 0.03, rng)
            first = np.append(np.arange(min(len(models), 10)), -1)
            value[first], error[first] = weigher.measure(with_null[first], 0.1, rng)
        order = np.argsort(-(value[:-1] + log_prior), kind="stable")
        correction = value - approximate
        return cls(
            models=models[order],
            log_posterior=(value[:-1] + log_prior)[order],
            log_bf=value[order] - value[-1],
            error=np.hypot(error[order], error[-1]),
            correction=correction[order] - correction[-1],
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Found(Record, saved_as="Found"):
    """The posterior over the candidate terms, in the order and on the scale of the design.

    Attributes
    ----------
    log_odds, log_odds_error, error : array
        Each term's log odds of inclusion, their standard error, and that of its probability.
    resolution : float
        Log odds beyond this are only known to be beyond it.
    coefficients : array
        Averaged over the models.
    sizes : array
        The probability of each number of candidate terms.
    models, weights : array
        A weighted sample that stands for the posterior.
    log_total : float
        The normalising constant of ``leaders.log_posterior``.
    """

    log_odds: FloatArray
    log_odds_error: FloatArray
    error: FloatArray
    resolution: float = np.inf
    coefficients: FloatArray
    sizes: FloatArray
    models: IntArray
    weights: FloatArray
    leaders: Leaders
    log_total: float
    method: str
    account: str
    checks: tuple[Check, ...] = ()
