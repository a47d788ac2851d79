"""The posterior from a visit to every model."""

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray
from pymc_bftest.numerics.weights import systematic_resample
from pymc_bftest.progress import progress
from pymc_bftest.selection.budget import Budget
from pymc_bftest.selection.enumeration import Tally, enumerate_quadratic, enumerate_with
from pymc_bftest.selection.estimates import Corrections, jackknife
from pymc_bftest.selection.found import Found, Leaders
from pymc_bftest.selection.rare_sides import SideDraws, weigh_rare_sides
from pymc_bftest.selection.sampler import CHAINS
from pymc_bftest.selection.space import from_masks
from pymc_bftest.selection.weighing import Weigher

#: Importance sampling aims this much below the target error, for as long as that is quick.
SPARE_ACCURACY = 10.0
QUICK_SECONDS = 0.6


def visit_all(weigher: Weigher, budget: Budget, rng: np.random.Generator) -> Found:
    marginal, space = weigher.marginal, weigher.space
    if marginal.exact:
        tally = enumerate_quadratic(
            marginal.quadratic(), space, rng, weigher.mapper, budget.progressbar
        )
    else:
        tally, every = enumerate_with(weigher.log_posterior, space, rng, budget.progressbar)
    models, scores, weights = tally.checked().sample()
    if marginal.exact:
        coefficients = marginal.coefficients(tally.means[:-1], tally.means[-1])
    elif space.starts[-1] <= marginal.exact_up_to:
        matter = weights > 1e-9 / len(weights)
        coefficients = weights[matter] @ weigher.weigh(models[matter], 1, rng)[1]
    else:
        return _corrected(tally, every, weigher, budget, rng)
    return Found(
        log_odds=tally.log_in - tally.log_out,
        log_odds_error=np.zeros(space.p),
        error=np.zeros(space.p),
        coefficients=coefficients,
        sizes=special.softmax(tally.log_sizes),
        models=models[weights > 0],
        weights=weights[weights > 0],
        leaders=Leaders.among(models, scores, weigher, rng),
        log_total=tally.log_total,
        method="enumerate",
        account=f"All {tally.count:,} models were visited",
    )


def _corrected(
    tally: Tally, every: FloatArray, weigher: Weigher, budget: Budget, rng: np.random.Generator
) -> Found:
    """Weigh models drawn from the approximate posterior, until the error is small.

    ``every`` has the approximate log posterior of each bit mask.
    """
    marginal, space = weigher.marginal, weigher.space
    models, scores, weights = tally.sample()
    log_marginals = scores - space.log_prior_of(models)
    draws = int(np.clip(1e5 / marginal.cost, 2, 16))
    each = int(np.clip(5e7 / (CHAINS * draws * marginal.cost), 16, 256))
    corrections, seconds, sampled, ratios = None, 0.0, np.zeros(len(models)), np.zeros(len(models))
    rare, cleared = None, set()

    def on_side(term: int, inside: int, count: int) -> SideDraws:
        side = every.reshape(-1, 2, 2**term)[:, inside].ravel()
        if side.max() == -np.inf:
            return None
        places = rng.permutation(
            systematic_resample(np.exp(side - side.max()), CHAINS * count, rng)
        )
        masks = (places >> term << 1 | inside) << term | places % 2**term
        return from_masks(masks, space.p), side[places], np.ones(CHAINS)

    with progress("Correcting the approximation", None, enabled=budget.progressbar) as advance:
        while True:
            rows = np.concatenate([systematic_resample(weights, each, rng) for _ in range(CHAINS)])
            logs, coefficients = weigher.weigh(models[rows], draws, rng)
            log_ratios = logs - log_marginals[rows]
            more = Corrections.of(space, models[rows], log_ratios, coefficients)
            corrections = more if corrections is None else corrections + more
            np.add.at(sampled, rows, 1)
            np.add.at(ratios, rows, np.exp(log_ratios))
            if rare is None:
                rare = weigh_rare_sides(corrections, tally.log_in, on_side, weigher, rng)
            log_odds = tally.log_in - tally.log_out + corrections.log_odds_shift(rare)
            error = jackknife(special.expit(log_odds))
            if log_ratios.max() >= corrections.log_unit:
                heaviest = rows[log_ratios.argmax()]
            seconds += len(rows) * (draws + 5) * marginal.cost / 1e9
            worst = max(error.max(initial=0), corrections.largest_share)
            slow = seconds > min(QUICK_SECONDS, budget.max_seconds / 10)
            if slow and worst > budget.target_error and heaviest not in cleared:
                weigher.require_finite(models[heaviest])
                cleared.add(heaviest)
            spare = SPARE_ACCURACY if seconds < QUICK_SECONDS else 1.0
            if budget.ends(max(error.max() * spare, worst), seconds):
                break
            advance(1)
    weights = weights * (ratios + np.exp(corrections.log_mean)) / (sampled + 1)
    weights /= weights.sum()
    kept = weights > 1e-12
    particles = int(sampled.sum()) * draws
    return Found(
        log_odds=log_odds[0],
        log_odds_error=jackknife(log_odds),
        error=error,
        coefficients=corrections.mean_coefficients(space, special.expit(log_odds[0])),
        sizes=np.bincount((models >= 0).sum(axis=1), weights, space.p + 1),
        models=models[kept],
        weights=weights[kept],
        leaders=Leaders.among(models, scores, weigher, rng),
        log_total=tally.log_total + corrections.log_mean,
        method="enumerate",
        account=f"All {tally.count:,} models were visited, and {particles:,} draws weighed",
        checks=budget.checks(error, corrections.largest_share),
    )
