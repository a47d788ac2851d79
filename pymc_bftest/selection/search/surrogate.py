"""Tunes a least-squares surrogate until its posterior over models is close to the true one."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.numerics.weights import kish_ess_from_sums
from pymc_bftest.selection.search.correction import ImportanceCorrection
from pymc_bftest.selection.search.tempered_gibbs import TemperedGibbs
from pymc_bftest.selection.space import distinct, stacked

ATTEMPTS = 6
#: Tuning stops at this ratio of the importance ESS to the number of models.
TARGET_RELATIVE_ESS = 0.6
#: The hill climb tries to add this many terms at each step.
ADDITIONS_TRIED = 150


class TunedSurrogate(NamedTuple):
    """A warm sampler, and models met on the way, with their approximate true log posterior."""

    sampler: TemperedGibbs
    probes: IntArray
    log_posterior: FloatArray

    def missed(self, log_mean_ratio: float, log_total: float, samples: float) -> float:
        """The posterior probability of the probes that the sample is too small to have weighed."""
        log_ratio = self.log_posterior - self.sampler.scanner.scores(self.probes)
        unseen = log_ratio - log_mean_ratio > np.log(samples / 100)
        return float(special.expit(special.logsumexp(self.log_posterior[unseen]) - log_total))


def tune(correction: ImportanceCorrection) -> TunedSurrogate:
    """Start from an expansion that favours no model. Learn an offset for each term's log odds, and
    where offsets cannot close the gap, expand again at the best model found."""
    marginal, space = correction.marginal, correction.space
    scorer, offsets = marginal.scorer(), np.zeros(space.p)
    probes, truth = np.empty((0, 1), dtype=np.intp), np.empty(0)
    tried: list[tuple[float, TemperedGibbs]] = []
    near = np.array([-1])
    for _ in range(ATTEMPTS):
        tilted = replace(space, log_odds=space.log_odds + offsets)
        sampler = TemperedGibbs(scorer, tilted, correction.rng, correction.mapper)
        snapshots = sampler.run(2).models[::2]
        first, same = distinct(snapshots)
        seen = correction.log_posterior(snapshots[first])
        nearby, heights = _hill_climb(correction, sampler, snapshots[first[seen.argmax()]])
        models, values = stacked([snapshots[first], nearby]), np.append(seen, heights)
        probes, truth = stacked([probes, models]), np.append(truth, values)
        kept = [row for row in distinct(probes)[0] if np.isfinite(truth[row])]
        probes, truth = probes[kept], truth[kept]
        scores = sampler.scanner.scores(models)
        usable = np.isfinite(values) & np.isfinite(scores)
        gap = np.subtract(values, scores, where=usable, out=np.zeros(len(models)))
        # Sampled models count by frequency; neighbours by how much they could matter.
        relevance = np.maximum(scores - scores.max(), values - values.max())[len(first) :]
        weights = np.where(usable, np.append(np.bincount(same), special.expit(relevance + 8)), 0.0)
        tried.append((_relative_ess(gap, weights), sampler))
        if tried[-1][0] > TARGET_RELATIVE_ESS:
            break
        change, left = _offsets(space.indicators(models), gap, weights)
        offsets = offsets + change
        best = space.model_columns(probes[truth.argmax()])
        elsewhere = marginal.recentres and not np.array_equal(near, best)
        if elsewhere and _relative_ess(left, weights) < TARGET_RELATIVE_ESS:
            near, scorer, offsets = best, marginal.scorer(best), np.zeros(space.p)
    return TunedSurrogate(max(tried, key=lambda attempt: attempt[0])[1], probes, truth)


def _hill_climb(
    correction: ImportanceCorrection, sampler: TemperedGibbs, start: IntArray
) -> tuple[IntArray, FloatArray]:
    """Steepest ascent on the true posterior. Returns the last model and those one term from it."""
    members = start[start >= 0]
    for _ in range(30):
        odds = next(sampler.scanner.log_odds([members]))
        outsiders = np.setdiff1d(np.argsort(-odds)[:ADDITIONS_TRIED], members)
        around = [members, *(np.setxor1d(members, [j]) for j in (*members, *outsiders))]
        models = stacked(around)
        heights = correction.log_posterior(models)
        if heights.argmax() == 0:
            break
        members = around[heights.argmax()]
    return models, heights


def _relative_ess(log_ratios: FloatArray, weights: FloatArray) -> float:
    log_ratios, weights = log_ratios[weights > 1e-3], weights[weights > 1e-3]
    ratios = np.exp(log_ratios - log_ratios.max())
    return float(kish_ess_from_sums(weights @ ratios, weights @ ratios**2) / weights.sum())


def _offsets(
    marks: sparse.csr_array, gap: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Regress the gap on size and, with a ridge, on the terms. Gives offsets and what is left."""
    used = np.flatnonzero(marks.T @ weights > 1e-3)
    design = np.column_stack([np.ones(len(gap)), marks.sum(axis=1), marks[:, used].toarray()])
    ridge = np.diag(np.append([1e-9, 1e-6], np.full(len(used), 0.1)))
    fit = np.linalg.solve(design.T * weights @ design + ridge, design.T @ (weights * gap))
    offsets = np.full(marks.shape[1], fit[1])
    offsets[used] += fit[2:]
    return offsets, gap - design @ fit
