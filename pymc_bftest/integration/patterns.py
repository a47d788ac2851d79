"""Sums over the inclusion patterns of spike-and-slab variables."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import LimitError
from pymc_bftest.estimators.estimate import REPAIR_FACTOR, Estimate, Goal
from pymc_bftest.estimators.integrate import integrate
from pymc_bftest.estimators.modes import MOST_MODES
from pymc_bftest.estimators.newton import cost_of_climb
from pymc_bftest.integration.problem import ReducedModel
from pymc_bftest.numerics.chains import Chains, autocorrelation_ess
from pymc_bftest.results.checks import Check

#: The most patterns in an exact sum.
MOST_PATTERNS = 2**20
#: The least posterior probability of the patterns that are integrated, when not all can be.
LEAST_COVERAGE = 0.05


def enumerable(problem: ReducedModel, goal: Goal) -> bool:
    return not len(problem.fixed) or 2 ** len(problem.fixed) <= _affordable(problem, goal)


def require_enumerable(problem: ReducedModel, goal: Goal) -> None:
    if not enumerable(problem, goal):
        raise LimitError(
            f"There are 2^{len(problem.fixed)} inclusion patterns, and this method can sum about "
            f'{_affordable(problem, goal):,}. Pass draws and use method="auto". '
            f"{problem.cells.advice}"
        )


def exact_sum(problem: ReducedModel, patterns: FloatArray | None = None) -> float:
    """For a problem with nothing left but its indicators."""
    points = problem.in_every_pattern(problem.starts[0], patterns)
    return float(special.logsumexp(problem.target.log_density(points)))


def from_visited(
    problem: ReducedModel, chains: Chains, rng: np.random.Generator, goal: Goal
) -> Estimate:
    """Integrate the patterns that the first half of the draws favours.

    The second half then measures their posterior probability, which is the share of the evidence
    that they hold.
    """
    indicators = chains.points[..., problem.fixed]
    distinct, codes = np.unique(indicators.reshape(chains.size, -1), axis=0, return_inverse=True)
    early, late = np.array_split(codes.reshape(indicators.shape[:2]), 2, axis=1)
    counts = np.bincount(early.ravel(), minlength=len(distinct))
    chosen = np.argsort(-counts)[: min(np.count_nonzero(counts), _affordable(problem, goal))]
    if problem.n_free:
        variants = partial(problem.in_every_pattern, patterns=distinct[chosen])
        hints = replace(problem.hints, variants=variants)
        starts = chains.flat[np.isin(codes.ravel(), chosen)]
        estimate = integrate(problem.target, rng.permutation(starts), rng, goal, hints=hints)
    else:
        value = exact_sum(problem, distinct[chosen])
        estimate = Estimate(log_value=value, error=0.0, method="importance", description="A sum")

    inside = np.isin(late, chosen).astype(float)
    coverage = max(inside.mean(), 1 / inside.size)
    # One more miss than was seen keeps the error honest when there were none.
    missed = 1 - coverage + 1 / inside.size
    advice = f"The posterior is spread over too many patterns. {problem.cells.advice}"
    estimate = replace(
        estimate,
        log_value=estimate.log_value - math.log(coverage),
        description=(
            f"{estimate.description} in {len(chosen):,} inclusion patterns, which hold "
            f"{coverage:.1%} of the draws"
        ),
    )
    # Noise too small to hide poor mixing, without which a constant size would have no R-hat.
    sizes = indicators.sum(axis=2) + rng.normal(scale=0.01, size=indicators.shape[:2])
    mixing = Chains(sizes[..., None], problem.cells.names)
    size = min(autocorrelation_ess(inside), mixing.ess / 2)
    return estimate.widened(math.sqrt(missed / coverage / size)).checked(
        Check.at_least("probability of the patterns summed", coverage, LEAST_COVERAGE, advice),
        *mixing.checks(),
    )


def _affordable(problem: ReducedModel, goal: Goal) -> int:
    budget = REPAIR_FACTOR * goal.work
    if not problem.n_free:
        return int(min(MOST_PATTERNS, max(budget / problem.target.cost, 64)))
    return int(np.clip(budget / cost_of_climb(problem.target, problem.n_free), 64, MOST_MODES / 3))
