"""Sums over independent chains, and the estimates and errors that follow from them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.selection.sampler import CHAINS
from pymc_bftest.selection.space import Space

TINY = 1e-300


@dataclass(frozen=True)
class Corrections:
    """Sums of the ratios of the true posterior to the approximate one, over sampled models.

    Each array has one row a chain. The last column of ``counts`` and ``ratios`` is over all models,
    and column j over those with term j. Ratios are in units of ``exp(log_unit)``, the largest seen.
    """

    log_unit: float
    counts: FloatArray
    ratios: FloatArray
    coefficients: FloatArray

    @classmethod
    def of(
        cls, space: Space, models: IntArray, log_ratios: FloatArray, coefficients: sparse.csr_array
    ) -> "Corrections":
        """The rows are equally many from each chain in turn."""
        log_unit, count = float(log_ratios.max()), len(models)
        marks = sparse.hstack([space.indicators(models), np.ones((count, 1))], format="csr")

        def by_chain(weights: FloatArray, table: sparse.csr_array) -> FloatArray:
            bounds = np.arange(CHAINS + 1) * (count // CHAINS)
            return (sparse.csr_array((weights, np.arange(count), bounds)) @ table).toarray()

        ratios = np.exp(log_ratios - log_unit)
        sums = by_chain(np.ones(count), marks), by_chain(ratios, marks)
        return cls(log_unit, *sums, by_chain(ratios, coefficients))

    def __add__(self, other: "Corrections") -> "Corrections":
        if other.log_unit > self.log_unit:
            return other + self
        scale = np.exp(other.log_unit - self.log_unit)
        return replace(
            self,
            counts=self.counts + other.counts,
            ratios=self.ratios + scale * other.ratios,
            coefficients=self.coefficients + scale * other.coefficients,
        )

    @property
    def log_mean(self) -> float:
        return self.log_unit + float(np.log(self.ratios[:, -1].sum() / self.counts[:, -1].sum()))

    @property
    def largest_share(self) -> float:
        return float(1 / self.ratios[:, -1].sum())

    def log_odds_shift(self) -> FloatArray:
        """What each term's log odds gain: the mean ratio with it over the mean ratio without it.

        Rows are as in `all_and_all_but_one`. One imaginary average model on each side steadies the
        terms that were seldom in or seldom out.
        """
        counts, ratios = all_and_all_but_one(self.counts), all_and_all_but_one(self.ratios)
        mean = ratios[:, -1:] / counts[:, -1:] + TINY
        inside = (ratios[:, :-1] + mean) / (counts[:, :-1] + 1)
        left = np.maximum(ratios[:, -1:] - ratios[:, :-1], 0)
        return np.log(inside * (counts[:, -1:] - counts[:, :-1] + 1) / (left + mean))

    def mean_coefficients(self, space: Space, inclusion: FloatArray) -> FloatArray:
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
