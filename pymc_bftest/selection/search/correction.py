"""Importance sampling within models: the step from an approximate marginal to the true one.

Sums are kept for each chain, so that a jackknife over the chains gives the errors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.numerics.compiling import Mapper
from pymc_bftest.numerics.machine import TINY
from pymc_bftest.selection.marginals.base import Marginal
from pymc_bftest.selection.search.tempered_gibbs import CHAINS
from pymc_bftest.selection.space import ModelSpace, distinct

#: For each model, a number and a row of coefficients as long as the design's.
type Weighed = tuple[FloatArray, sparse.csr_array]
type Ratios = tuple[FloatArray, RatioSums]


@dataclass(frozen=True)
class ImportanceCorrection:
    """Applies a marginal to sets of models, in batches and on several cores."""

    marginal: Marginal
    space: ModelSpace
    rng: np.random.Generator
    mapper: Mapper = map

    def log_posterior(self, models: IntArray) -> FloatArray:
        """Approximate, and up to a constant."""
        values = self.space.log_prior_of(models)
        allowed = np.flatnonzero(values > -np.inf)
        batches = list(self.space.batches(models[allowed]))
        parts = self.mapper(self.marginal.approximate, [columns for _, columns in batches])
        for (rows, _), part in zip(batches, parts, strict=True):
            values[allowed[rows]] += part
        return values

    def weigh(self, models: IntArray, draws: int) -> Weighed:
        return self._batched(lambda c, rng: self.marginal.weigh(c, draws, rng), models, draws)

    def draw(self, models: IntArray) -> Weighed:
        return self._batched(self.marginal.draw, models, 64)

    def ratios(self, models: IntArray, scores: FloatArray, draws: int) -> Ratios:
        """Log ratios of the true posterior to ``scores``. The models come chain after chain."""
        logs, coefficients = self.weigh(models, draws)
        logs += self.space.log_prior_of(models) - scores
        log_unit, count = float(logs.max()), len(models)
        marks = sparse.hstack([self.space.indicators(models), np.ones((count, 1))], format="csr")

        def by_chain(weights: FloatArray, table: sparse.csr_array) -> FloatArray:
            bounds = np.arange(CHAINS + 1) * (count // CHAINS)
            return (sparse.csr_array((weights, np.arange(count), bounds)) @ table).toarray()

        ratios = np.exp(logs - log_unit)
        sums = by_chain(np.ones(count), marks), by_chain(ratios, marks)
        return logs, RatioSums(log_unit, *sums, by_chain(ratios, coefficients))

    def measure(self, models: IntArray, work: float) -> tuple[FloatArray, FloatArray]:
        """Each model's log marginal with its standard error, from about this much work."""
        repeats = 32
        draws = int(np.clip(work / (len(models) * repeats * self.marginal.cost), 1, 256))
        logs = self.weigh(np.repeat(models, repeats, axis=0), draws)[0].reshape(-1, repeats)
        top = logs.max(axis=1)
        values = np.exp(logs - top[:, None])
        mean = values.mean(axis=1)
        return top + np.log(mean), values.std(axis=1, ddof=1) / mean / np.sqrt(repeats)

    def _batched(self, one: Callable[..., tuple], models: IntArray, depth: int) -> Weighed:
        order = np.argsort(distinct(models)[1], kind="stable")  # repeats share one fit
        batches = list(self.space.batches(models[order], depth))
        rngs = self.rng.spawn(len(batches))
        parts = list(self.mapper(one, [columns for _, columns in batches], rngs))
        numbers = np.empty(len(models))
        for (rows, _), (part, _) in zip(batches, parts, strict=True):
            numbers[order[rows]] = part
        row = np.concatenate([np.repeat(order[rows], block.shape[1]) for rows, block in batches])
        column = np.concatenate([block.ravel() for _, block in batches])
        values = np.concatenate([coefficients.ravel() for _, coefficients in parts])
        shape = (len(models), self.space.starts[-1])
        return numbers, sparse.csr_array((values, (row, column)), shape=shape)


class RareSide(NamedTuple):
    """Draws given that a term is in or out, where that is too improbable to be met by chance.

    The log ratios have one row a chain. Each draw of a chain counts as its entry in ``weights``.
    """

    term: int
    inside: bool
    log_ratios: FloatArray
    weights: FloatArray


@dataclass(frozen=True)
class RatioSums:
    """Sums of the ratios of the true posterior to the approximate one, over sampled models.

    Each array has one row a chain. The last column of ``counts`` and ``ratios`` is over all models,
    and column j over those with term j. Ratios are in units of ``exp(log_unit)``, the largest seen.
    """

    log_unit: float
    counts: FloatArray
    ratios: FloatArray
    coefficients: FloatArray

    def __add__(self, other: "RatioSums") -> "RatioSums":
        if other.log_unit > self.log_unit:
            return other + self
        scale = np.exp(other.log_unit - self.log_unit)
        ratios = self.ratios + scale * other.ratios
        coefficients = self.coefficients + scale * other.coefficients
        return RatioSums(self.log_unit, self.counts + other.counts, ratios, coefficients)

    @property
    def log_mean(self) -> float:
        return self.log_unit + float(np.log(self.ratios[:, -1].sum() / self.counts[:, -1].sum()))

    @property
    def largest_share(self) -> float:
        """The most that one draw can move a probability. Kish's ESS is at least its inverse."""
        return float(1 / self.ratios[:, -1].sum())

    def log_odds_shift(self, rare: Sequence[RareSide] = ()) -> FloatArray:
        """What each term's log odds gain: the mean ratio with it over the mean ratio without it.

        Rows are as in `all_and_all_but_one`. A side that was seldom met is pooled with its draws in
        ``rare``, or else shrunk by one pseudo-observation of the mean ratio.
        """
        counts, ratios = all_and_all_but_one(self.counts), all_and_all_but_one(self.ratios)
        mean = ratios[:, -1:] / counts[:, -1:] + TINY
        counts = np.array([counts[:, -1:] - counts[:, :-1], counts[:, :-1]])
        ratios = np.array([np.maximum(ratios[:, -1:] - ratios[:, :-1], 0), ratios[:, :-1]])
        log_means = np.log((ratios + mean) / (counts + 1))
        for side in rare:
            at, top = np.s_[int(side.inside), :, side.term], side.log_ratios.max()
            more = all_and_all_but_one(np.exp(side.log_ratios - top).sum(axis=1) * side.weights)
            # Where the side was never met, its sum is only the rounding error of a difference.
            met = np.log(np.where(counts[at] > 0, ratios[at], 0) + TINY)
            total = np.logaddexp(met, np.log(more + TINY) + top - self.log_unit)
            count = all_and_all_but_one(side.weights * side.log_ratios.shape[1])
            count = counts[at] + count
            log_means[at] = np.where(count > 1e-9, total - np.log(count + TINY), log_means[at])
        return log_means[1] - log_means[0]

    def seldom_met(self, least: float) -> tuple[IntArray, IntArray]:
        """The terms that fewer than ``least`` models lack or have, and which: 0 or 1."""
        counts = self.counts.sum(axis=0)
        inside, outside = counts[:-1], counts[-1] - counts[:-1]
        terms = np.flatnonzero(np.minimum(inside, outside) < least)
        return terms, (inside < outside)[terms].astype(np.intp)

    def mean_coefficients(self, space: ModelSpace, inclusion: FloatArray) -> FloatArray:
        ratios = self.ratios.sum(axis=0)
        share = np.repeat(inclusion / (ratios[:-1] + TINY), space.widths)
        share = np.concatenate([np.full(space.starts[0], 1 / ratios[-1]), share])
        return self.coefficients.sum(axis=0) * share


def all_and_all_but_one(sums: FloatArray) -> FloatArray:
    """The sum over chains, and then the sum without each chain in turn."""
    total = sums.sum(axis=0, keepdims=True)
    return np.concatenate([total, np.maximum(total - sums, 0)])


def jackknife(values: FloatArray) -> FloatArray:
    """Standard errors, from rows as in `all_and_all_but_one`."""
    with np.errstate(invalid="ignore"):  # infinite log odds have none
        return values[1:].std(axis=0) * np.sqrt(CHAINS - 1)
