"""Importance sampling within models: the step from an approximate marginal to the true one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.numerics.compiling import Mapper
from pymc_bftest.selection.marginal import Marginal
from pymc_bftest.selection.space import Space, distinct

type _OneBatch = Callable[[IntArray, np.random.Generator], tuple[FloatArray, FloatArray]]


@dataclass(frozen=True)
class Weigher:
    """Applies a marginal to sets of models, in batches and on several cores."""

    marginal: Marginal
    space: Space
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

    def weigh(
        self, models: IntArray, draws: int, rng: np.random.Generator
    ) -> tuple[FloatArray, sparse.csr_array]:
        """`Marginal.weigh`, with the coefficients in a row as long as the design's."""
        return self._over_batches(
            lambda c, rng: self.marginal.weigh(c, draws, rng), models, draws, rng
        )

    def draw(
        self, models: IntArray, rng: np.random.Generator
    ) -> tuple[FloatArray, sparse.csr_array]:
        """`Marginal.draw`, likewise."""
        return self._over_batches(self.marginal.draw, models, 64, rng)

    def require_finite(self, model: IntArray) -> None:
        fixed, terms = np.arange(self.space.starts[0]), model[model >= 0]
        self.marginal.require_finite(np.append(fixed, self.space.columns_of(terms)))

    def measure(
        self, models: IntArray, seconds: float, rng: np.random.Generator
    ) -> tuple[FloatArray, FloatArray]:
        """Each model's log marginal with its standard error, from about this much work."""
        repeats = 32
        draws = int(np.clip(1e9 * seconds / (len(models) * repeats * self.marginal.cost), 1, 256))
        logs = self.weigh(np.repeat(models, repeats, axis=0), draws, rng)[0].reshape(-1, repeats)
        top = logs.max(axis=1)
        values = np.exp(logs - top[:, None])
        mean = values.mean(axis=1)
        return top + np.log(mean), values.std(axis=1, ddof=1) / mean / np.sqrt(repeats)

    def _over_batches(
        self, one: _OneBatch, models: IntArray, depth: int, rng: np.random.Generator
    ) -> tuple[FloatArray, sparse.csr_array]:
        order = np.argsort(distinct(models)[1], kind="stable")  # repeats share one fit
        batches = list(self.space.batches(models[order], depth))
        parts = list(self.mapper(one, [columns for _, columns in batches], rng.spawn(len(batches))))
        numbers = np.empty(len(models))
        numbers[np.concatenate([order[rows] for rows, _ in batches])] = np.concatenate(
            [number for number, _ in parts]
        )
        row = np.concatenate([np.repeat(order[rows], block.shape[1]) for rows, block in batches])
        column = np.concatenate([block.ravel() for _, block in batches])
        values = np.concatenate([coefficients.ravel() for _, coefficients in parts])
        shape = (len(models), self.space.starts[-1])
        return numbers, sparse.csr_array((values, (row, column)), shape=shape)
