"""What the two searches share: their result, their stopping rule and their checks."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.results import Check, OnFailure, Record
from pymc_bftest.results.storage import saved_as
from pymc_bftest.selection.search.correction import ImportanceCorrection, RatioSums
from pymc_bftest.selection.space import stacked

#: How many top models are kept: in closed form, and where each needs importance sampling.
MOST_TOP_MODELS, MOST_MEASURED = 1000, 100
#: Turns ``max_seconds`` into the units of work of `numerics.budget`.
WORK_PER_SECOND = 1e9
#: The work of one round of importance sampling.
ROUND_WORK = 5e7
_WAY_OUT = (
    "Raise max_seconds or target_error, or make the search easier with a sparser model_prior, "
    "a narrower slab or fewer near-duplicate terms. If a term separates the outcome, use a Normal "
    "slab."
)


@dataclass(frozen=True, kw_only=True)
class Settings(Record, saved_as="Settings"):
    method: str
    target_error: float
    max_seconds: float
    on_failure: OnFailure
    seed: int
    progressbar: bool
    cores: int | None


@dataclass(frozen=True, kw_only=True, eq=False)
class TopModels(Record, saved_as="Leaders"):
    """The most probable models, best first.

    Bayes factors are over the model with no candidate term. ``correction`` is what importance
    sampling added to the approximate log Bayes factor.
    """

    models: IntArray
    log_posterior: FloatArray
    log_bf: FloatArray
    error: FloatArray
    correction: FloatArray


@dataclass(frozen=True, kw_only=True, eq=False)
class ModelPosterior(Record, saved_as="Found"):
    """The posterior over the candidate terms, in the order and on the scale of the design."""

    #: Each term's log odds of inclusion, their standard error, and that of its probability.
    log_odds: FloatArray
    log_odds_error: FloatArray
    error: FloatArray
    #: Log odds beyond this are only known to be beyond it.
    resolution: float = np.inf
    #: Averaged over the models.
    coefficients: FloatArray
    #: The probability of each number of candidate terms.
    sizes: FloatArray
    #: With ``weights``, a sample that represents the posterior.
    models: IntArray
    weights: FloatArray
    top: TopModels = field(metadata=saved_as("leaders"))
    #: The normalising constant of ``top.log_posterior``.
    log_total: float
    method: str
    account: str
    checks: tuple[Check, ...] = ()


class Search(ABC):
    """Its limit is counted in work, not timed, so that a seed fixes the result."""

    def __init__(self, correction: ImportanceCorrection, settings: Settings) -> None:
        self.correction, self.rng = correction, correction.rng
        self.marginal, self.space = correction.marginal, correction.space
        self.target_error, self.progressbar = settings.target_error, settings.progressbar
        self.max_work = settings.max_seconds * WORK_PER_SECOND

    @abstractmethod
    def run(self) -> ModelPosterior: ...

    def ends(self, error: float, work: float) -> bool:
        """Whether the target is met, or out of reach."""
        needed = work * (error / self.target_error) ** 2
        hopeless = work > self.max_work / 10 and needed > 10 * self.max_work
        return not error > self.target_error or work > self.max_work or hopeless

    def checks(self, error: FloatArray, ratios: RatioSums | None = None) -> tuple[Check, ...]:
        checks = [self.check("largest Monte Carlo error", float(error.max(initial=0)))]
        checks += [self.check("largest importance weight", ratios.largest_share)] if ratios else []
        return tuple(checks)

    def check(self, name: str, value: float) -> Check:
        return Check.at_most(name, value, self.target_error, _WAY_OUT)

    def top_models(self, models: IntArray, scores: FloatArray) -> TopModels:
        """From distinct models and their log posteriors, which may be approximate."""
        exact, measure = self.marginal.exact, self.correction.measure
        best = np.argsort(-scores, kind="stable")[: MOST_TOP_MODELS if exact else MOST_MEASURED]
        best = best[scores[best] > -np.inf]
        models, log_prior = models[best], self.space.log_prior_of(models[best])
        null = self.marginal.approximate(np.arange(self.space.starts[0])[None])
        approximate = np.append(scores[best] - log_prior, null)
        value, error = approximate, np.zeros(len(approximate))
        if not exact:
            with_null = stacked([models, np.empty(0, np.intp)])
            value, error = measure(with_null, 3e7)
            first = np.append(np.arange(min(len(models), 10)), -1)
            value[first], error[first] = measure(with_null[first], 1e8)
        order = np.argsort(-(value[:-1] + log_prior), kind="stable")
        correction = value - approximate
        return TopModels(
            models=models[order],
            log_posterior=(value[:-1] + log_prior)[order],
            log_bf=value[order] - value[-1],
            error=np.hypot(error[order], error[-1]),
            correction=correction[order] - correction[-1],
        )
