"""Sparsity patterns: for each element of an array, the set of columns that it can depend on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from pymc_bftest.arguments import IntArray

# Links between sets and columns held at once. Only densely coupled columns need more.
MAX_LINKS = 10**7


class DenseDependenceError(Exception):
    """So many elements depend on so many columns that no useful independence is left."""


@dataclass(frozen=True)
class Sparsity:
    """Element ``i`` can depend on the columns in row ``rows[i]`` of `sets`."""

    rows: IntArray
    sets: sparse.csr_array

    @classmethod
    def identity(cls, shape: tuple[int, ...]) -> "Sparsity":
        size = math.prod(shape)
        return cls(np.arange(size).reshape(shape), sparse.eye_array(size, dtype=bool, format="csr"))

    def with_rows(self, rows: Any) -> "Sparsity":
        return Sparsity(np.asarray(rows), self.sets)

    def broadcast(self, shape: tuple[int, ...]) -> "Sparsity":
        return self.with_rows(np.broadcast_to(self.rows, shape))

    def matrix(self) -> sparse.csr_array:
        """One row for each element."""
        return _rows_of(self.sets, self.rows.ravel())

    def only(self, where: Any) -> "Sparsity":
        """No dependence outside `where`."""
        if np.all(where):
            return self
        count, width = self.sets.shape
        sets = sparse.vstack([self.sets, sparse.csr_array((1, width), dtype=bool)], format="csr")
        return Sparsity(np.where(where, self.rows, count), sets)

    def pooled(self, axes: Sequence[int]) -> "Sparsity":
        """The union along `axes`, which are kept with length 1."""
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(self.rows.shape))
        targets = np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), self.rows.shape)
        return self.scattered(targets, self.rows, shape)

    def scattered(self, targets: IntArray, rows: IntArray, shape: tuple[int, ...]) -> "Sparsity":
        """An array in which each flat position in `targets` takes in the matching set."""
        size = math.prod(shape)
        links = sparse.csr_array(
            (np.ones(rows.size, dtype=bool), (targets.ravel(), rows.ravel())),
            shape=(size, self.sets.shape[0]),
        )
        _refuse_dense(self.sets, links.indices)
        return Sparsity(np.arange(size).reshape(shape), links @ self.sets)


def union(patterns: Sequence[Sparsity | None], shape: tuple[int, ...]) -> Sparsity | None:
    """Elementwise, with broadcasting. None stands for no dependence at all."""
    present = [pattern.broadcast(shape) for pattern in patterns if pattern is not None]
    return reduce(_union, present) if present else None


def _union(a: Sparsity, b: Sparsity) -> Sparsity:
    if a.sets is b.sets and np.array_equal(a.rows, b.rows):
        return a
    count = b.sets.shape[0]
    pairs, rows = np.unique(a.rows * count + b.rows, return_inverse=True)
    sets = _rows_of(a.sets, pairs // count) + _rows_of(b.sets, pairs % count)
    return Sparsity(rows.reshape(a.rows.shape), sets)


def _rows_of(sets: sparse.csr_array, rows: IntArray) -> sparse.csr_array:
    _refuse_dense(sets, rows)
    return sets[rows]


def _refuse_dense(sets: sparse.csr_array, rows: IntArray) -> None:
    if np.diff(sets.indptr)[rows].sum(dtype=np.int64) > max(MAX_LINKS, 8 * len(rows)):
        raise DenseDependenceError
