"""The posterior from the sampler, run until its Monte Carlo error meets the target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.numerics.weights import systematic_resample
from pymc_bftest.progress import progress
from pymc_bftest.selection import surrogate
from pymc_bftest.selection.budget import Budget
from pymc_bftest.selection.estimates import (
    TINY,
    Corrections,
    RareSide,
    all_and_all_but_one,
    jackknife,
)
from pymc_bftest.selection.found import Found, Leaders
from pymc_bftest.selection.rare_sides import flipped, unmeasured_error, weigh_rare_sides
from pymc_bftest.selection.sampler import CHAINS, HORIZON, Sampler, Stage
from pymc_bftest.selection.space import distinct, stacked
from pymc_bftest.selection.unreached import unreached_interactions
from pymc_bftest.selection.weighing import Weigher

#: The most models that are kept to stand for the posterior.
KEPT = 2**15
#: Below this probability, the scans of every term are more precise than the chains.
NEGLIGIBLE = 2e-4
#: The chains cannot be relied on to visit what is rarer than this.
RESOLUTION = float(special.logit(0.999))
#: So a term less probable than that may have as much again in models that no chain met.
UNVISITED_ERROR = 0.5
WORK_A_SECOND = 4e9

type Estimates = tuple[FloatArray, FloatArray, FloatArray]


@dataclass(frozen=True)
class Epoch:
    """Consecutive stages, added up. ``halves`` says which half of the chains each model is from."""

    rounds: int
    sums: FloatArray
    means: FloatArray
    corrections: Corrections | None
    models: IntArray
    log_weights: FloatArray
    halves: IntArray
    scores: FloatArray
    leaders: IntArray

    def __add__(self, other: "Epoch") -> "Epoch":
        models = stacked([self.models, other.models])
        log_weights = np.append(self.log_weights, other.log_weights)
        halves, scores = np.append(self.halves, other.halves), np.append(self.scores, other.scores)
        if len(models) > KEPT:
            total = special.logsumexp(log_weights)
            rng = np.random.default_rng(self.rounds)
            rows = systematic_resample(np.exp(log_weights - total), KEPT, rng)
            models, halves, scores = models[rows], halves[rows], scores[rows]
            log_weights = np.full(KEPT, total - np.log(KEPT))
        return Epoch(
            self.rounds + other.rounds,
            self.sums + other.sums,
            self.means + other.means,
            self.corrections + other.corrections
            if self.corrections and other.corrections
            else None,
            models,
            log_weights,
            halves,
            scores,
            stacked([self.leaders, other.leaders])[-512:],
        )

    def left_to_scans(self, sampler: Sampler) -> NDArray[np.bool_]:
        share = self.sums[:, 0].sum(axis=0) / self.sums[:, :2, 0].sum()
        return (np.maximum(share, sampler.scanned) < NEGLIGIBLE) & (sampler.offered < 1)

    def log_odds(self, sampler: Sampler, rare: Sequence[RareSide] = ()) -> FloatArray:
        """Rows as in `all_and_all_but_one`."""
        inside, outside = (all_and_all_but_one(self.sums[:, side]) for side in (0, 1))
        time = inside[:, :1] + outside[:, :1]
        inside = np.where(self.left_to_scans(sampler), sampler.scanned * time, inside)
        log_odds = np.log(inside + TINY) - np.log(outside + TINY)
        return log_odds + self.corrections.log_odds_shift(rare) if self.corrections else log_odds


def sample(weigher: Weigher, budget: Budget, rng: np.random.Generator) -> Found:
    marginal, space = weigher.marginal, weigher.space
    with progress("Sampling models", 1.0, enabled=budget.progressbar) as advance:
        tuned = None if marginal.exact else surrogate.tune(weigher, rng)
        sampler = (
            tuned.sampler if tuned else Sampler(marginal.quadratic(), space, rng, weigher.mapper)
        )
        if not tuned:
            sampler.warm_up()
        run, (log_odds, log_odds_error, error), jumps = _run(sampler, weigher, budget, rng, advance)
    inclusion = special.expit(log_odds)
    first, same = distinct(run.models)
    shares = special.softmax(run.log_weights)
    models, weights = run.models[first], np.bincount(same, shares)
    # By score and not by frequency, which would bias the normalising constant.
    candidates = [models[np.argsort(-run.scores[first])[:500]], run.leaders]
    candidates += [tuned.probes[np.argsort(-tuned.log_posterior)[:100]]] if tuned else []
    unranked = stacked(candidates)
    unranked = unranked[distinct(unranked)[0]]
    leaders = Leaders.among(unranked, weigher.log_posterior(unranked), weigher, rng)
    log_total = _log_total(leaders, run, shares)

    if tuned and run.corrections:
        coefficients = run.corrections.mean_coefficients(space, inclusion)
        missed = tuned.missed(
            run.corrections.log_mean, log_total, run.corrections.counts[:, -1].sum()
        )
        checks = budget.checks(error, run.corrections.largest_share)
        checks += (budget.check("probability of models missed", missed),)
    else:
        means, time_in = run.means.sum(axis=0), run.sums[:, 2].sum(axis=0)
        slopes = means[:-1] * np.repeat(inclusion / np.maximum(time_in, 1e-100), space.widths)
        coefficients = marginal.coefficients(slopes, means[-1] / (CHAINS * run.rounds * HORIZON))
        checks = budget.checks(error)
    return Found(
        log_odds=log_odds,
        log_odds_error=log_odds_error,
        error=error,
        resolution=RESOLUTION,
        coefficients=coefficients,
        sizes=np.bincount((models >= 0).sum(axis=1), weights, space.p + 1),
        models=models,
        weights=weights,
        leaders=leaders,
        log_total=log_total,
        method="sample",
        account=f"{CHAINS} chains of tempered Gibbs sampling made {jumps:,} moves",
        checks=checks,
    )


def _estimates(
    run: Epoch, last: Stage, rare: Sequence[RareSide], sampler: Sampler, rng: np.random.Generator
) -> Estimates:
    """Each term's log odds, their standard error, and that of its probability."""
    rows, space = run.log_odds(sampler, rare), sampler.space
    log_odds, spread, error = rows[0].copy(), jackknife(rows), jackknife(special.expit(rows))
    # The spread between the chains does not show what they all take from one source.
    shared = sampler.scan_error() * run.left_to_scans(sampler)
    terms, odds, errors = unreached_interactions(last.models, sampler.scanner, rng)
    if run.corrections:
        odds = odds + run.corrections.log_odds_shift(rare)[0, terms]
    better = (errors < spread[terms]) | (odds > log_odds[terms] + 4 * spread[terms] + errors)
    terms, odds, errors = terms[better], odds[better], errors[better]
    if len(terms):
        # The parents gain what the chains missed. No chain has confirmed it, so it is error too.
        missed = special.expit(odds) - special.expit(log_odds[terms])
        gained = np.logaddexp(log_odds, np.log(np.maximum(missed @ space.needs[terms], TINY)))
        shared, log_odds = np.hypot(shared, gained - log_odds + max(missed.max(), 0)), gained
        log_odds[terms], spread[terms], error[terms], shared[terms] = odds, 0.0, 0.0, errors
    if run.corrections:
        shared = np.hypot(shared, unmeasured_error(run.corrections, rare))
    shared = np.hypot(shared, UNVISITED_ERROR * (log_odds < -RESOLUTION))
    variance = special.expit(log_odds) * special.expit(-log_odds)
    # The rule of three: models that the run was to meet up to three times may not have been met.
    unmet = np.minimum(3 / (CHAINS * run.rounds * HORIZON * variance + TINY), UNVISITED_ERROR)
    unmet *= log_odds >= -RESOLUTION  # the rarer terms have their allowance already
    return log_odds, np.hypot(np.hypot(spread, shared), unmet), np.hypot(error, variance * shared)


def _run(
    sampler: Sampler,
    weigher: Weigher,
    budget: Budget,
    rng: np.random.Generator,
    advance: Callable[[float], None],
) -> tuple[Epoch, Estimates, int]:
    """Add stages until the budget ends. The first tenth of a long run is dropped as warm-up."""
    # However small the errors look, rare models need this long to show.
    least = int(np.clip(np.ceil(0.2 / budget.target_error**2 / (CHAINS * HORIZON)), 2, 200))
    epochs: list[Epoch] = []
    rare: list[RareSide] | None = None
    rounds, done, jumps, seconds, shown = min(least, 4), 0, 0, 0.0, 0.0
    while True:
        stage = sampler.run(rounds)
        epoch, weighing = _epoch(stage, weigher, rng)
        spent = stage.work / WORK_A_SECOND + weighing
        done, jumps, seconds = done + rounds, jumps + stage.jumps, seconds + spent
        fresh = not epochs or epochs[-1].rounds > done / 8
        epochs.append(epoch if fresh else epochs.pop() + epoch)
        while sum(part.rounds for part in epochs[1:]) >= 0.9 * done:
            del epochs[0]
        run = reduce(add, epochs)
        if rare is None and run.corrections and done >= least:
            on_side = flipped(stage.models, sampler.scanner, rng)
            rare = weigh_rare_sides(
                run.corrections, run.log_odds(sampler)[0], on_side, weigher, rng
            )
        worst = float(jackknife(special.expit(run.log_odds(sampler, rare or []))).max())
        worst = max(worst, run.corrections.largest_share if run.corrections else 0.0)
        if (done >= least or seconds > budget.max_seconds) and budget.ends(worst, seconds):
            estimates = _estimates(run, stage, rare or [], sampler, rng)
            worst = max(worst, float(estimates[2].max()))
            if budget.ends(worst, seconds):
                return run, estimates, jumps
            unsure = np.flatnonzero(estimates[2] > budget.target_error)
            sampler.hurry(sampler.space.with_parents(unsure))
        needed = max(done * (worst / budget.target_error) ** 2 * 1.1, least)
        advance(max(done / needed - shown, 0.0))
        shown = max(shown, done / needed)
        if fresh:
            sampler.adapt(run.sums[:, 0].mean(axis=0) / (run.rounds * HORIZON), swaps=True)
        # A stage is at most a few seconds' work, shared among the chains, so Ctrl-C is prompt.
        longest = max(3.0 * rounds / spent, 1)
        rounds = int(np.ceil(min(max(needed - done, done / 8), 2 * done, longest)))


def _epoch(stage: Stage, weigher: Weigher, rng: np.random.Generator) -> tuple[Epoch, float]:
    """The stage, weighed if its problem only resembles the true one, and the seconds that took."""
    marginal, space = weigher.marginal, weigher.space
    stride = 2 if marginal.exact else 2 ** int(np.clip(np.log2(marginal.cost / 1e3), 0, 6))
    models, scores = stage.models[::stride], stage.scores[::stride]
    corrections, log_weights, seconds = None, np.zeros(len(models)), 0.0
    if not marginal.exact:
        logs, coefficients = weigher.weigh(models, 4, rng)
        log_weights = logs + space.log_prior_of(models) - scores
        scores = scores + log_weights
        corrections = Corrections.of(space, models, log_weights, coefficients)
        seconds = 14 * len(models) * marginal.cost / 1e9
    halves = np.arange(len(models)) * 2 // len(models)
    parts = (stage.sums, stage.means, corrections, models, log_weights, halves, scores)
    return Epoch(stage.rounds, *parts, stage.leaders), seconds


def _log_total(leaders: Leaders, run: Epoch, shares: FloatArray) -> float:
    """The normalising constant, by capture and recapture.

    The leaders that one half of the chains met have a known mass, and the other half says what
    share of the posterior that is.
    """
    count = len(leaders.models)
    same = distinct(stacked([leaders.models, run.models]))[1]
    halves = [run.halves == half for half in (0, 1)]
    seen = [
        np.bincount(same[count:], shares * half, same.max() + 1)[same[:count]] for half in halves
    ]
    top = leaders.log_posterior[0]
    mass = sum(np.exp(leaders.log_posterior[found > 0] - top).sum() for found in seen)
    share = sum(seen[1 - i][seen[i] > 0].sum() / shares[halves[1 - i]].sum() for i in (0, 1))
    if not share > 0:  # no leader was met twice, so each has a probability too small to measure
        return np.inf
    return float(max(top + np.log(mass / share), special.logsumexp(leaders.log_posterior)))
