"""The table of scalar functions of the other variables, and arithmetic that adds to it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.model.batched.program import Program, Traced
from pymc_bftest.model.structure.affine.terms import Terms, check_term_count
from pymc_bftest.numerics.indexing import distinct_pairs, row_hashes, runs

#: A factor with more terms than this in an element is summed before it multiplies anything.
MOST_DISTRIBUTED = 4


class ScalarTable:
    """Each scalar is an element of a recorded array, or a function of earlier scalars."""

    def __init__(self) -> None:
        self.size, self.cost = 1, 0.0
        self._arrays: dict[Traced, slice] = {}
        self._stages: list[tuple[slice, Callable[[FloatArray], Any]]] = []

    def freeze(self, inputs: Sequence[Traced]) -> None:
        """Prepare for `evaluate`, from these of the recording's inputs. Add nothing afterwards."""
        self._program = Program(inputs, list(self._arrays))
        self.chunk = self._program.chunk
        self.cost += self._program.cost + self.size

    def evaluate(self, arrays: Sequence[Any], n: int) -> FloatArray:
        """Every scalar at ``n`` points, with shape (scalars, points)."""
        table = np.ones((self.size, n))
        with np.errstate(all="ignore"):
            for rows, value in zip(self._arrays.values(), self._program(*arrays), strict=True):
                table[rows] = value.reshape(-1, value.shape[-1])
            for rows, compute in self._stages:
                table[rows] = compute(table)
        return table

    def elements(self, array: Traced) -> Terms:
        """One scalar for each element of a recorded array."""
        if array not in self._arrays:
            self._arrays[array] = self._reserve(array.size)
        return Terms.of_scalars(np.r_[self._arrays[array]].reshape(array.shape))

    def apply(self, function: Callable[..., Any], *arguments: Terms) -> Terms:
        """An elementwise function of arrays without columns, once for each distinct element."""
        shape = np.broadcast_shapes(*(argument.shape for argument in arguments))
        matrices = [a.broadcast(shape).matrix_by(a.scalars, self.size) for a in arguments]
        places, firsts = _distinct_rows(matrices)
        distinct = [matrix[firsts] for matrix in matrices]
        scalars = self._add(
            len(firsts),
            lambda table: function(*(matrix @ table[: matrix.shape[1]] for matrix in distinct)),
            cost=sum(2 * matrix.nnz for matrix in distinct) + 4 * len(firsts),
        )
        return Terms.of_scalars(scalars).take(places.reshape(shape))

    def reduce(self, function: np.ufunc, argument: Terms) -> Terms:
        """One scalar for a reduction that ignores repeats, such as a minimum."""
        matrix = argument.matrix_by(argument.scalars, self.size)
        distinct = matrix[_distinct_rows([matrix])[1]]
        scalars = self._add(
            1, lambda table: function.reduce(distinct @ table[: distinct.shape[1]]), distinct.nnz
        )
        return Terms.of_scalars(scalars.reshape(()))

    def power(self, base: Terms, exponent: float) -> Terms:
        sizes, units = split_magnitude(base)
        return self.apply(lambda x: x**exponent, units).scaled(sizes**exponent)

    def multiply(self, array: Terms, factor: Terms) -> Terms:
        """The elementwise product of two arrays, of which at most one has columns."""
        if factor.columns.any() or (not array.columns.any() and _width(factor) > _width(array)):
            array, factor = factor, array
        if _width(factor) > MOST_DISTRIBUTED:
            factor = self.apply(np.positive, factor)
        shape = np.broadcast_shapes(array.shape, factor.shape)
        array = array.broadcast(shape)
        if len(factor.scalars) == 1:
            array = array.scaled(factor.matrix.toarray().reshape(factor.shape))
            return replace(array, scalars=self.products(array.scalars, factor.scalars))
        factor = factor.broadcast(shape)
        rows, scalars, columns, numbers = array.entries()
        repeats = factor.counts[rows]
        check_term_count(repeats.sum())
        partners = runs(factor.matrix.indptr[rows], repeats)
        own = np.repeat(np.arange(len(rows)), repeats)
        scalars = self.products(scalars[own], factor.scalars[factor.matrix.indices[partners]])
        numbers = numbers[own] * factor.matrix.data[partners]
        return Terms.from_entries(shape, rows[own], scalars, columns[own], numbers)

    def products(self, first: IntArray, second: IntArray) -> IntArray:
        places, first, second = distinct_pairs(*np.broadcast_arrays(first, second))
        scalars, new = first + second, (first > 0) & (second > 0)
        if new.any():
            left, right = first[new], second[new]
            scalars[new] = self._add(len(left), lambda t: t[left] * t[right], 3 * len(left))
        return scalars[places]

    def _add(self, count: int, compute: Callable[[FloatArray], Any], cost: float) -> IntArray:
        self._stages.append((rows := self._reserve(count), compute))
        self.cost += cost
        return np.r_[rows]

    def _reserve(self, count: int) -> slice:
        self.size += count
        return slice(self.size - count, self.size)


def split_magnitude(array: Terms) -> tuple[FloatArray, Terms]:
    """Positive numbers, and an array that they multiply to give ``array``.

    Known weights times one scale then leave a single distinct element.
    """
    if (array.counts != 1).any() or not np.isfinite(array.matrix.data).all():
        return np.ones(array.shape), array
    units = array.matrix.sign()
    return np.abs(array.matrix.data).reshape(array.shape), replace(array, matrix=units)


def _width(array: Terms) -> float:
    return array.matrix.nnz / max(array.size, 1)


def _distinct_rows(matrices: Sequence[sparse.csr_array]) -> tuple[IntArray, IntArray]:
    """Each row's place among the distinct rows, and one row of each. Rows are compared by hash."""
    digest = np.zeros(matrices[0].shape[0], dtype=np.uint64)
    for matrix in matrices:
        scalars = pd.util.hash_array(matrix.indices.astype(np.uint64))
        by_row = row_hashes(matrix.data.view(np.uint64) ^ scalars, matrix.indptr)
        digest = pd.util.hash_array(digest) + by_row
    places, distinct = pd.factorize(digest)
    examples = np.empty(len(distinct), dtype=np.intp)
    examples[places] = np.arange(len(places))
    return places, examples
