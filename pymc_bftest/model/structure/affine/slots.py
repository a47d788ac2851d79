"""The table of scalar functions of the other variables, and arithmetic that adds to it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.model.batched.program import Program, Traced
from pymc_bftest.model.structure.affine.terms import Terms, require_room
from pymc_bftest.numerics.indexing import distinct_pairs, row_hashes, runs

#: A factor with more terms than this in an element is summed before it multiplies anything.
LONG_SUM = 4


@dataclass(frozen=True)
class _Stage:
    slots: slice
    compute: Callable[[FloatArray], Any]
    cost: float


class Slots:
    """Slots are elements of recorded arrays, or functions of earlier slots."""

    def __init__(self) -> None:
        self.count = 1
        self.atoms: dict[Traced, slice] = {}
        self.stages: list[_Stage] = []

    def elements(self, array: Traced) -> Terms:
        """One slot for each element of a recorded array."""
        if array not in self.atoms:
            self.atoms[array] = self._reserve(array.size)
        return Terms.of_slots(np.r_[self.atoms[array]].reshape(array.shape))

    def apply(self, function: Callable[..., Any], *arguments: Terms) -> Terms:
        """An elementwise function of arrays without columns, once for each distinct element."""
        shape = np.broadcast_shapes(*(argument.shape for argument in arguments))
        matrices = [_by_slot(argument.broadcast(shape), self.count) for argument in arguments]
        places, firsts = _distinct_rows(matrices)
        distinct = [matrix[firsts] for matrix in matrices]
        slots = self._add(
            len(firsts),
            lambda table: function(*(matrix @ table[: matrix.shape[1]] for matrix in distinct)),
            cost=sum(2 * matrix.nnz for matrix in distinct) + 4 * len(firsts),
        )
        return Terms.of_slots(slots).take(places.reshape(shape))

    def reduce(self, function: np.ufunc, argument: Terms) -> Terms:
        """One slot for a reduction that ignores repeats, such as a minimum."""
        matrix = _by_slot(argument, self.count)
        distinct = matrix[_distinct_rows([matrix])[1]]
        slots = self._add(
            1, lambda table: function.reduce(distinct @ table[: distinct.shape[1]]), distinct.nnz
        )
        return Terms.of_slots(slots.reshape(()))

    def power(self, base: Terms, exponent: float) -> Terms:
        sizes, units = split_magnitude(base)
        return self.apply(lambda x: x**exponent, units).scaled(sizes**exponent)

    def multiply(self, array: Terms, factor: Terms) -> Terms:
        """The elementwise product of two arrays, of which at most one has columns."""
        if factor.columns.any() or (not array.columns.any() and _width(factor) > _width(array)):
            array, factor = factor, array
        if _width(factor) > LONG_SUM:
            factor = self.apply(np.positive, factor)
        shape = np.broadcast_shapes(array.shape, factor.shape)
        array = array.broadcast(shape)
        if len(factor.slots) == 1:
            array = array.scaled(factor.matrix.toarray().reshape(factor.shape))
            return replace(array, slots=self.products(array.slots, factor.slots))
        factor = factor.broadcast(shape)
        rows, slots, columns, numbers = array.entries()
        repeats = factor.counts[rows]
        require_room(repeats.sum())
        partners = runs(factor.matrix.indptr[rows], repeats)
        own = np.repeat(np.arange(len(rows)), repeats)
        slots = self.products(slots[own], factor.slots[factor.matrix.indices[partners]])
        numbers = numbers[own] * factor.matrix.data[partners]
        return Terms.from_entries(shape, rows[own], slots, columns[own], numbers)

    def products(self, first: IntArray, second: IntArray) -> IntArray:
        places, first, second = distinct_pairs(*np.broadcast_arrays(first, second))
        slots, new = first + second, (first > 0) & (second > 0)
        if new.any():
            left, right = first[new], second[new]
            slots[new] = self._add(len(left), lambda t: t[left] * t[right], 3 * len(left))
        return slots[places]

    def _add(self, count: int, compute: Callable[[FloatArray], Any], cost: float) -> IntArray:
        self.stages.append(_Stage(self._reserve(count), compute, cost))
        return np.r_[self.stages[-1].slots]

    def _reserve(self, count: int) -> slice:
        self.count += count
        return slice(self.count - count, self.count)


class SlotFunction:
    """Computes every slot from the recording's input arrays: (slots, points)."""

    def __init__(self, slots: Slots, inputs: Sequence[Traced]) -> None:
        self._slots = slots
        self._program = Program(inputs, list(slots.atoms))
        self.size = slots.count
        self.chunk = self._program.chunk
        self.cost = self._program.cost + self.size + sum(stage.cost for stage in slots.stages)

    def __call__(self, arrays: Sequence[Any], n: int) -> FloatArray:
        table = np.ones((self.size, n))
        with np.errstate(all="ignore"):
            values = self._program(*arrays)
            for slots, value in zip(self._slots.atoms.values(), values, strict=True):
                table[slots] = value.reshape(-1, value.shape[-1])
            for stage in self._slots.stages:
                table[stage.slots] = stage.compute(table)
        return table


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


def _by_slot(array: Terms, count: int) -> sparse.csr_array:
    matrix = array.matrix
    parts = (matrix.data, array.slots[matrix.indices], matrix.indptr)
    return sparse.csr_array(parts, shape=(array.size, count))


def _distinct_rows(matrices: Sequence[sparse.csr_array]) -> tuple[IntArray, IntArray]:
    """Each row's place among the distinct rows, and an example of each. Rows are 64-bit hashes."""
    digest = np.zeros(matrices[0].shape[0], dtype=np.uint64)
    for matrix in matrices:
        slots = pd.util.hash_array(matrix.indices.astype(np.uint64))
        by_row = row_hashes(matrix.data.view(np.uint64) ^ slots, matrix.indptr)
        digest = pd.util.hash_array(digest) + by_row
    places, distinct = pd.factorize(digest)
    examples = np.empty(len(distinct), dtype=np.intp)
    examples[places] = np.arange(len(places))
    return places, examples
