"""How many inclusion patterns of spike-and-slab variables can be summed, and what to do if more."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from pymc_bftest.errors import LimitError
from pymc_bftest.estimators.estimate import Declined, Estimate, Source
from pymc_bftest.estimators.importance.samplers import importance_from_modes
from pymc_bftest.estimators.integrand import Integrand
from pymc_bftest.estimators.modes.newton import cost_of_ascent
from pymc_bftest.estimators.modes.search import MOST_MODES
from pymc_bftest.integration.closed_forms import closed_form
from pymc_bftest.integration.reduced_model import ReducedModel
from pymc_bftest.numerics.budget import Budget, Share
from pymc_bftest.numerics.chains import Chains, autocorrelation_ess
from pymc_bftest.results.checks import Check

#: The most patterns in an exact sum.
MOST_PATTERNS = 2**20
#: The least posterior probability of the patterns that are integrated, when not all can be.
LEAST_COVERAGE = 0.05


def enumerable(model: ReducedModel, budget: Budget) -> bool:
    return not len(model.fixed) or 2 ** len(model.fixed) <= _affordable(model, budget)


def require_enumerable(model: ReducedModel, budget: Budget) -> None:
    if not enumerable(model, budget):
        raise LimitError(
            f"There are 2^{len(model.fixed)} inclusion patterns, and this method can sum about "
            f'{_affordable(model, budget):,}. Pass draws and use method="auto". '
            f"{model.partition.advice}"
        )


def from_visited(model: ReducedModel, integrand: Integrand) -> Estimate:
    """Integrate the patterns that the first half of the draws favours.

    The second half then measures their posterior probability, which is the share of the evidence
    that they hold.
    """
    chains, rng = integrand.chains, integrand.rng
    assert chains
    indicators = chains.points[..., model.fixed]
    distinct, codes = np.unique(indicators.reshape(chains.size, -1), axis=0, return_inverse=True)
    early, late = np.array_split(codes.reshape(indicators.shape[:2]), 2, axis=1)
    counts = np.bincount(early.ravel(), minlength=len(distinct))
    most = min(np.count_nonzero(counts), _affordable(model, integrand.budget))
    chosen = np.argsort(-counts)[:most]
    if isinstance(estimate := closed_form(model, distinct[chosen]), Declined):
        hints = replace(model.hints, variants=partial(model.in_patterns, patterns=distinct[chosen]))
        starts = rng.permutation(chains.flat[np.isin(codes.ravel(), chosen)])
        estimate = importance_from_modes(
            replace(integrand, starts=starts, hints=hints, chains=None)
        )
        estimate = estimate.described(f" in {len(chosen):,} inclusion patterns")

    inside = np.isin(late, chosen).astype(float)
    coverage = max(inside.mean(), 1 / inside.size)
    # One more miss than was seen keeps the error honest when there were none.
    missed = 1 - coverage + 1 / inside.size
    # Noise too small to hide poor mixing, without which a constant size would have no R-hat.
    sizes = indicators.sum(axis=2) + rng.normal(scale=0.01, size=indicators.shape[:2])
    mixing = Chains(sizes[..., None], model.partition.names)
    error = math.sqrt(missed / coverage / min(autocorrelation_ess(inside), mixing.ess / 2))
    advice = f"The posterior is spread over too many patterns. {model.partition.advice}"
    check = Check.at_least("probability of the patterns summed", coverage, LEAST_COVERAGE, advice)
    log_value = estimate.log_value - math.log(coverage)
    estimate = replace(estimate, log_value=log_value, method="importance", draw=None)
    estimate = estimate.described(f", which hold {coverage:.1%} of the draws")
    return estimate.with_error(Source.MONTE_CARLO, error).checked(check, *mixing.checks())


def _affordable(model: ReducedModel, budget: Budget) -> int:
    if not model.n_free:
        return budget.count(model.target.cost, Share.REPAIR, 64, MOST_PATTERNS)
    return budget.count(
        cost_of_ascent(model.target, model.n_free), Share.REPAIR, 64, MOST_MODES / 3
    )
