"""The posterior from the sampler, run until its Monte Carlo error meets the target."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.numerics.machine import TINY
from pymc_bftest.numerics.weights import systematic_resample
from pymc_bftest.progress import progress
from pymc_bftest.results.inclusion import RULE_OF_THREE
from pymc_bftest.selection.search import rare_sides, surrogate
from pymc_bftest.selection.search.correction import RatioSums, all_and_all_but_one, jackknife
from pymc_bftest.selection.search.posterior import (
    WORK_PER_SECOND,
    ModelPosterior,
    Search,
    TopModels,
)
from pymc_bftest.selection.search.tempered_gibbs import CHAINS, ROUND_LENGTH, Stage, TemperedGibbs
from pymc_bftest.selection.space import distinct, stacked

#: The most models that are kept to represent the posterior.
MOST_MODELS_KEPT = 2**15
#: Below this probability, the scans of every term are more precise than the chains.
LEAST_SAMPLED_PROB = 2e-4
#: The chains cannot be relied on to visit what is rarer than this.
RESOLUTION = float(special.logit(0.999))
#: So a term less probable than that may have as much again in models that no chain met.
UNVISITED_ERROR = 0.5

type Estimates = tuple[FloatArray, FloatArray, FloatArray]


@dataclass(frozen=True)
class Epoch:
    """Consecutive stages, added up. ``halves`` says which half of the chains each model is from."""

    rounds: int
    sums: FloatArray
    means: FloatArray
    ratio_sums: RatioSums | None
    models: IntArray
    log_weights: FloatArray
    halves: IntArray
    scores: FloatArray
    best_models: IntArray

    @property
    def time(self) -> float:
        return CHAINS * self.rounds * ROUND_LENGTH

    def __add__(self, other: "Epoch") -> "Epoch":
        models = stacked([self.models, other.models])
        log_weights = np.append(self.log_weights, other.log_weights)
        halves, scores = np.append(self.halves, other.halves), np.append(self.scores, other.scores)
        if len(models) > MOST_MODELS_KEPT:
            total = special.logsumexp(log_weights)
            rng = np.random.default_rng(self.rounds)
            rows = systematic_resample(np.exp(log_weights - total), MOST_MODELS_KEPT, rng)
            models, halves, scores = models[rows], halves[rows], scores[rows]
            log_weights = np.full(MOST_MODELS_KEPT, total - np.log(MOST_MODELS_KEPT))
        ratios = self.ratio_sums and other.ratio_sums and self.ratio_sums + other.ratio_sums
        totals = self.rounds + other.rounds, self.sums + other.sums, self.means + other.means
        best = stacked([self.best_models, other.best_models])[-512:]
        return Epoch(*totals, ratios, models, log_weights, halves, scores, best)


class Sampling(Search):
    def run(self) -> ModelPosterior:
        marginal, space = self.marginal, self.space
        with progress("Sampling models", 1.0, enabled=self.progressbar) as advance:
            tuned = None if marginal.exact else surrogate.tune(self.correction)
            parts = space, self.rng, self.correction.mapper
            self.sampler = tuned.sampler if tuned else TemperedGibbs(marginal.scorer(), *parts)
            run, (log_odds, log_odds_error, error), jumps = self._sample(advance)
        inclusion = special.expit(log_odds)
        first, same = distinct(run.models)
        shares = special.softmax(run.log_weights)
        models, weights = run.models[first], np.bincount(same, shares)
        # By score and not by frequency, which would bias the normalising constant.
        candidates = [models[np.argsort(-run.scores[first])[:500]], run.best_models]
        candidates += [tuned.probes[np.argsort(-tuned.log_posterior)[:100]]] if tuned else []
        unranked = stacked(candidates)
        unranked = unranked[distinct(unranked)[0]]
        top = self.top_models(unranked, self.correction.log_posterior(unranked))
        log_total = _log_total(top, run, shares)

        if tuned and (ratios := run.ratio_sums):
            coefficients = ratios.mean_coefficients(space, inclusion)
            missed = tuned.missed(ratios.log_mean, log_total, ratios.counts[:, -1].sum())
            checks = self.checks(error, ratios)
            checks += (self.check("probability of models missed", missed),)
        else:
            means, time_in = run.means.sum(axis=0), run.sums[:, 2].sum(axis=0)
            slopes = means[:-1] * np.repeat(inclusion / np.maximum(time_in, 1e-100), space.widths)
            coefficients = marginal.coefficients(slopes, means[-1] / run.time)
            checks = self.checks(error)
        return ModelPosterior(
            log_odds=log_odds,
            log_odds_error=log_odds_error,
            error=error,
            resolution=RESOLUTION,
            coefficients=coefficients,
            sizes=np.bincount((models >= 0).sum(axis=1), weights, space.p + 1),
            models=models,
            weights=weights,
            top=top,
            log_total=log_total,
            method="sample",
            account=f"{CHAINS} chains of tempered Gibbs sampling made {jumps:,} moves",
            checks=checks,
        )

    def _sample(self, advance: Callable[[float], None]) -> tuple[Epoch, Estimates, int]:
        """Add stages until the budget ends. The first tenth of a long run is dropped as warm-up."""
        # However small the errors look, rare models need this long to show.
        least = int(np.clip(np.ceil(0.2 / self.target_error**2 / (CHAINS * ROUND_LENGTH)), 2, 200))
        epochs: list[Epoch] = []
        self.rare: list[rare_sides.RareSide] | None = None
        rounds, done, jumps, work, shown = min(least, 4), 0, 0, 0.0, 0.0
        while True:
            stage = self.sampler.run(rounds)
            epoch, weighing = self._epoch(stage)
            spent = stage.work + weighing
            done, jumps, work = done + rounds, jumps + stage.jumps, work + spent
            fresh = not epochs or epochs[-1].rounds > done / 8
            epochs.append(epoch if fresh else epochs.pop() + epoch)
            while sum(part.rounds for part in epochs[1:]) >= 0.9 * done:
                del epochs[0]
            run = reduce(add, epochs)
            if self.rare is None and run.ratio_sums and done >= least:
                on_side = rare_sides.flipped(stage.models, self.sampler.scanner, self.rng)
                rank = self._log_odds(run)[0]
                self.rare = rare_sides.weigh(run.ratio_sums, rank, on_side, self.correction)
            worst = float(jackknife(special.expit(self._log_odds(run))).max())
            worst = max(worst, run.ratio_sums.largest_share if run.ratio_sums else 0.0)
            if (done >= least or work > self.max_work) and self.ends(worst, work):
                estimates = self._estimates(run, stage)
                worst = max(worst, float(estimates[2].max()))
                if self.ends(worst, work):
                    return run, estimates, jumps
                unsure = np.flatnonzero(estimates[2] > self.target_error)
                self.sampler.prioritise(self.sampler.space.with_parents(unsure))
            needed = max(done * (worst / self.target_error) ** 2 * 1.1, least)
            advance(max(done / needed - shown, 0.0))
            shown = max(shown, done / needed)
            if fresh:
                self.sampler.adapt(run.sums[:, 0].sum(axis=0) / run.time, swaps=True)
            # A stage is at most a few seconds' work, so that Ctrl-C is prompt.
            longest = max(3 * WORK_PER_SECOND * rounds / spent, 1)
            rounds = int(np.ceil(min(max(needed - done, done / 8), 2 * done, longest)))

    def _epoch(self, stage: Stage) -> tuple[Epoch, float]:
        """The stage, importance weighted if it ran on a surrogate, and the work that took."""
        marginal = self.marginal
        stride = 2 if marginal.exact else 2 ** int(np.clip(np.log2(marginal.cost / 1e3), 0, 6))
        models, scores = stage.models[::stride], stage.scores[::stride]
        ratio_sums, log_weights, work = None, np.zeros(len(models)), 0.0
        if not marginal.exact:
            log_weights, ratio_sums = self.correction.ratios(models, scores, 4)
            scores = scores + log_weights
            work = 14 * len(models) * marginal.cost
        halves = np.arange(len(models)) * 2 // len(models)
        parts = (stage.sums, stage.means, ratio_sums, models, log_weights, halves, scores)
        return Epoch(stage.rounds, *parts, stage.best_models), work

    def _estimates(self, run: Epoch, last: Stage) -> Estimates:
        """Each term's log odds, their standard error, and that of its probability."""
        rows, space = self._log_odds(run), self.sampler.space
        log_odds, spread, error = rows[0].copy(), jackknife(rows), jackknife(special.expit(rows))
        # The spread between the chains does not show what they all take from one source.
        shared = self.sampler.scan_error() * self._left_to_scans(run)
        scanner, rare = self.sampler.scanner, self.rare or []
        terms, odds, errors = rare_sides.unreached_interactions(last.models, scanner, self.rng)
        if run.ratio_sums:
            odds = odds + run.ratio_sums.log_odds_shift(rare)[0, terms]
        better = (errors < spread[terms]) | (odds > log_odds[terms] + 4 * spread[terms] + errors)
        terms, odds, errors = terms[better], odds[better], errors[better]
        if len(terms):
            # The parents gain what the chains missed. As no chain confirms it, it is error too.
            missed = special.expit(odds) - special.expit(log_odds[terms])
            gained = np.logaddexp(log_odds, np.log(np.maximum(missed @ space.needs[terms], TINY)))
            shared, log_odds = np.hypot(shared, gained - log_odds + max(missed.max(), 0)), gained
            log_odds[terms], spread[terms], error[terms], shared[terms] = odds, 0.0, 0.0, errors
        if run.ratio_sums:
            shared = np.hypot(shared, rare_sides.unmeasured_error(run.ratio_sums, rare))
        shared = np.hypot(shared, UNVISITED_ERROR * (log_odds < -RESOLUTION))
        variance = special.expit(log_odds) * special.expit(-log_odds)
        # Models that the run was to meet only a few times may not have been met.
        unmet = np.minimum(RULE_OF_THREE / (run.time * variance + TINY), UNVISITED_ERROR)
        unmet *= log_odds >= -RESOLUTION  # the rarer terms have their allowance already
        spread = np.hypot(np.hypot(spread, shared), unmet)
        return log_odds, spread, np.hypot(error, variance * shared)

    def _left_to_scans(self, run: Epoch) -> NDArray[np.bool_]:
        """The terms so seldom in that the scans estimate them better than the chains do."""
        share = run.sums[:, 0].sum(axis=0) / run.sums[:, :2, 0].sum()
        seldom = np.maximum(share, self.sampler.scanned) < LEAST_SAMPLED_PROB
        return seldom & (self.sampler.proposal_prob < 1)

    def _log_odds(self, run: Epoch) -> FloatArray:
        """Rows as in `all_and_all_but_one`."""
        inside, outside = (all_and_all_but_one(run.sums[:, side]) for side in (0, 1))
        time = inside[:, :1] + outside[:, :1]
        inside = np.where(self._left_to_scans(run), self.sampler.scanned * time, inside)
        shift = run.ratio_sums.log_odds_shift(self.rare or []) if run.ratio_sums else 0.0
        return np.log(inside + TINY) - np.log(outside + TINY) + shift


def _log_total(top: TopModels, run: Epoch, shares: FloatArray) -> float:
    """The normalising constant, by capture and recapture.

    The top models that one half of the chains met have a known mass, and the other half says what
    share of the posterior that is.
    """
    count = len(top.models)
    same = distinct(stacked([top.models, run.models]))[1]
    halves = [run.halves == half for half in (0, 1)]
    seen = [np.bincount(same[count:], shares * half, len(same))[same[:count]] for half in halves]
    highest = top.log_posterior[0]
    mass = sum(np.exp(top.log_posterior[found > 0] - highest).sum() for found in seen)
    share = sum(seen[1 - i][seen[i] > 0].sum() / shares[halves[1 - i]].sum() for i in (0, 1))
    if not share > 0:  # none was met by both halves, so each is too improbable to measure
        return np.inf
    return float(max(highest + np.log(mass / share), special.logsumexp(top.log_posterior)))
