"""Arrays whose elements are short sums of (number) x (scalar) x (column).

A column is one element of a linear variable, and a scalar is one function of the other
variables. Index 0 of either stands for 1. The data are all in the numbers, so a million rows that
share a few scalars can later be summarised once.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.numerics.indexing import distinct_pairs, summation

#: The most terms in one array. Working on that many takes about 2 GB.
MAX_TERMS = 30_000_000

type Shape = tuple[int, ...]


@dataclass(frozen=True)
class Terms:
    """Element i of the flattened array is the sum of ``matrix[i, k] * scalars[k] * columns[k]``."""

    shape: Shape
    matrix: sparse.csr_array
    scalars: IntArray
    columns: IntArray

    @classmethod
    def constant(cls, values: Any) -> "Terms":
        flat = np.asarray(values, dtype=np.float64).ravel()
        present = flat != 0
        one = np.zeros(1, dtype=np.intp)
        matrix = _csr(flat[present], np.zeros(present.sum(), dtype=np.intp), present, 1)
        return cls(np.shape(values), matrix, one, one)

    @classmethod
    def of_columns(cls, columns: IntArray) -> "Terms":
        return cls(columns.shape, _identity(columns.size), 0 * columns.ravel(), columns.ravel())

    @classmethod
    def of_scalars(cls, scalars: IntArray) -> "Terms":
        return cls(scalars.shape, _identity(scalars.size), scalars.ravel(), 0 * scalars.ravel())

    @classmethod
    def from_entries(
        cls, shape: Shape, rows: IntArray, scalars: IntArray, columns: IntArray, numbers: FloatArray
    ) -> "Terms":
        keys, scalars, columns = distinct_pairs(scalars, columns)
        matrix = sparse.csr_array((numbers, (rows, keys)), shape=(math.prod(shape), len(scalars)))
        matrix.eliminate_zeros()
        return cls(shape, matrix, scalars, columns)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def counts(self) -> IntArray:
        """The number of terms in each element."""
        return np.diff(self.matrix.indptr).astype(np.intp)

    @property
    def positions(self) -> IntArray:
        return np.arange(self.size).reshape(self.shape)

    def entries(self) -> tuple[IntArray, IntArray, IntArray, FloatArray]:
        """The row, scalar, column and number of every term."""
        keys = self.matrix.indices
        rows = np.repeat(np.arange(self.size), self.counts)
        return rows, self.scalars[keys], self.columns[keys], self.matrix.data

    def evaluate(self, table: FloatArray) -> FloatArray:
        """An array without columns, as (elements, points), from the scalars' values."""
        return self.matrix @ table[self.scalars]

    def matrix_by(self, keys: np.ndarray, width: int) -> sparse.csr_array:
        """The matrix with its column k moved to ``keys[k]``."""
        return _csr(self.matrix.data.copy(), keys[self.matrix.indices], self.counts, width)

    def reshape(self, shape: Shape) -> "Terms":
        return replace(self, shape=shape)

    def take(self, positions: IntArray) -> "Terms":
        flat = positions.ravel()
        if flat.size == self.size and (flat == np.arange(self.size)).all():
            return self.reshape(positions.shape)
        check_term_count(self.counts[flat].sum())
        return replace(self, shape=positions.shape, matrix=self.matrix[flat])

    def broadcast(self, shape: Shape) -> "Terms":
        if self.shape == shape:
            return self
        check_term_count(math.prod(shape))
        return self.take(np.broadcast_to(self.positions, shape))

    def mapped(self, linear_map: sparse.csr_array, shape: Shape) -> "Terms":
        """``linear_map`` times the flattened array."""
        bound = self.counts[linear_map.indices].sum()
        check_term_count(min(bound, linear_map.shape[0] * len(self.scalars)))
        return replace(self, shape=shape, matrix=linear_map @ self.matrix)

    def gathered(self, destinations: IntArray, shape: Shape) -> "Terms":
        """Each element added to its destination in an array of zeros."""
        return self.mapped(summation(destinations.ravel(), math.prod(shape)), shape)

    def scaled(self, factors: Any) -> "Terms":
        each = np.repeat(np.broadcast_to(factors, self.shape).ravel(), self.counts)
        matrix = self.matrix.copy()
        matrix.data *= each
        matrix.eliminate_zeros()
        return replace(self, matrix=matrix)

    def only(self, chosen: Any) -> "Terms":
        """The terms whose place in ``scalars`` and ``columns`` is ``chosen``."""
        if chosen.all():
            return self
        return Terms(self.shape, self.matrix[:, chosen], self.scalars[chosen], self.columns[chosen])

    def pruned(self) -> "Terms":
        return self.only(np.bincount(self.matrix.indices, minlength=len(self.scalars)) > 0)


def total(parts: Sequence[Terms], shape: Shape) -> Terms:
    matrices, scalars, columns = _aligned([part.broadcast(shape) for part in parts])
    return Terms(shape, sum(matrices[1:], matrices[0]), scalars, columns)


def stacked(parts: Sequence[Terms]) -> Terms:
    """The flattened arrays, end to end."""
    matrices, scalars, columns = _aligned(parts or [Terms.constant([])])
    matrix = sparse.vstack(matrices, format="csr")
    return Terms(matrix.shape[:1], matrix, scalars, columns)


def check_term_count(count: Any) -> None:
    if count > MAX_TERMS:
        raise UnsupportedModelError(
            f"Written out, the linear structure has {int(count):,} terms, and the limit is "
            f"{MAX_TERMS:,}."
        )


def _aligned(parts: Sequence[Terms]) -> tuple[list[sparse.csr_array], IntArray, IntArray]:
    """Their matrices over one shared list of (scalar, column) pairs."""
    places, scalars, columns = distinct_pairs(
        np.concatenate([part.scalars for part in parts]),
        np.concatenate([part.columns for part in parts]),
    )
    ends = np.cumsum([len(part.scalars) for part in parts])
    keys = np.split(places.astype(np.int32), ends[:-1])
    matrices = [part.matrix_by(own, len(scalars)) for part, own in zip(parts, keys, strict=True)]
    return matrices, scalars, columns


def _identity(size: int) -> sparse.csr_array:
    return _csr(np.ones(size), np.arange(size), np.ones(size, dtype=np.intp), size)


def _csr(numbers: FloatArray, keys: IntArray, counts: Any, width: int) -> sparse.csr_array:
    starts = np.concatenate([[0], np.cumsum(counts)]).astype(np.int32)
    keys = keys.astype(np.int32, copy=False)
    return sparse.csr_array((numbers, keys, starts), shape=(len(counts), width))
