"""Tunes a quadratic problem until its posterior over models is close to the true one."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse, special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.selection.sampler import Sampler
from pymc_bftest.selection.space import distinct, stacked
from pymc_bftest.selection.weighing import Weigher

ATTEMPTS = 6
#: The effective share of the importance sample at which tuning stops.
CLOSE_ENOUGH = 0.6
NEIGHBOURS = 150


@dataclass(frozen=True)
class Tuned:
    """A warm sampler, and models met on the way, with their approximate true log posterior."""

    sampler: Sampler
    probes: IntArray
    log_posterior: FloatArray

    def missed(self, log_mean_ratio: float, log_total: float, samples: float) -> float:
        """The posterior probability of the probes that the sample is too small to have weighed."""
        log_ratio = self.log_posterior - self.sampler.scanner.scores(self.probes)
        unseen = log_ratio - log_mean_ratio > np.log(samples / 100)
        return float(special.expit(special.logsumexp(self.log_posterior[unseen]) - log_total))


def tune(weigher: Weigher, rng: np.random.Generator) -> Tuned:
    """Start from an expansion that favours no model. Learn an offset for each term's log odds, and
    where offsets cannot close the gap, expand again at the best model found."""
    marginal, space = weigher.marginal, weigher.space
    quadratic, offsets = marginal.quadratic(), np.zeros(space.p)
    probes, truth = stacked([np.empty((0, 1), dtype=np.intp)]), np.empty(0)
    tried: list[tuple[float, Sampler]] = []
    near = np.array([-1])
    for _ in range(ATTEMPTS):
        tilted = replace(space, log_odds=space.log_odds + offsets)
        sampler = Sampler(quadratic, tilted, rng, weigher.mapper)
        sampler.warm_up()
        snapshots = sampler.run(2).models[::2]
        first, same = distinct(snapshots)
        seen = weigher.log_posterior(snapshots[first])
        nearby, heights = _climb(weigher, sampler, snapshots[first[seen.argmax()]])
        models, values = stacked([snapshots[first], nearby]), np.append(seen, heights)
        probes, truth = _merged(probes, truth, models, values)
        scores = sampler.scanner.scores(models)
        usable = np.isfinite(values) & np.isfinite(scores)
        gap = np.subtract(values, scores, where=usable, out=np.zeros(len(models)))
        # Sampled models count by frequency; neighbours by how much they could matter.
        relevance = np.maximum(scores - scores.max(), values - values.max())[len(first) :]
        weights = np.where(usable, np.append(np.bincount(same), special.expit(relevance + 8)), 0.0)
        tried.append((_effective_share(gap, weights), sampler))
        if tried[-1][0] > CLOSE_ENOUGH:
            break
        change, left = _offsets(space.indicators(models), gap, weights)
        offsets = offsets + change
        best = probes[truth.argmax()]
        best = np.append(np.arange(space.starts[0]), space.columns_of(best[best >= 0]))
        elsewhere = marginal.recentres and not np.array_equal(near, best)
        if elsewhere and _effective_share(left, weights) < CLOSE_ENOUGH:
            near, quadratic, offsets = best, marginal.quadratic(best), np.zeros(space.p)
    return Tuned(max(tried, key=lambda attempt: attempt[0])[1], probes, truth)


def _merged(
    models: IntArray, values: FloatArray, more: IntArray, more_values: FloatArray
) -> tuple[IntArray, FloatArray]:
    models, values = stacked([models, more]), np.append(values, more_values)
    first = distinct(models)[0]
    first = first[np.isfinite(values[first])]
    return models[first], values[first]


def _climb(weigher: Weigher, sampler: Sampler, start: IntArray) -> tuple[IntArray, FloatArray]:
    """Steepest ascent on the true posterior. Returns the last model and those one term from it."""
    members = start[start >= 0]
    for _ in range(30):
        odds = next(sampler.scanner.log_odds([members]))
        outsiders = np.setdiff1d(np.argsort(-odds)[:NEIGHBOURS], members)
        around = [members, *(np.setxor1d(members, [j]) for j in (*members, *outsiders))]
        models = stacked([terms[None] for terms in around])
        heights = weigher.log_posterior(models)
        if heights.argmax() == 0:
            break
        members = around[heights.argmax()]
    return models, heights


def _effective_share(log_ratios: FloatArray, weights: FloatArray) -> float:
    log_ratios, weights = log_ratios[weights > 1e-3], weights[weights > 1e-3]
    ratios = np.exp(log_ratios - log_ratios.max())
    return float((weights @ ratios) ** 2 / (weights @ ratios**2 * weights.sum()))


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
