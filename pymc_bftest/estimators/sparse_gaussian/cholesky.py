"""Cholesky factors of the normal equations, level by level, with their rounding error."""

from itertools import compress

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.sparse_gaussian.factor import Factor, Level, Plan
from pymc_bftest.estimators.sparse_gaussian.rows import LONG_ROW, Rows, gram
from pymc_bftest.numerics.indexing import distinct_pairs, runs, summation
from pymc_bftest.numerics.machine import (
    BLAS_SPEED,
    CALL_COST,
    CHUNK_ELEMENTS,
    EPSILON,
    chunks,
)

#: With this many points in a chunk, gathering whole rows is about as fast as copying.
AMPLE_CHUNK = 16


class Cholesky:
    """``chunk`` is the number of points to factor at once."""

    def __init__(self, rows: Rows, plan: Plan) -> None:
        self.plan = plan
        self._equations = NormalEquations(rows, plan)
        in_cache = 2 * CHUNK_ELEMENTS / self._equations.width
        self.chunk = int(max(1, in_cache, min(AMPLE_CHUNK, 2 * in_cache)))
        self._updates = [_Update(level, plan, self.chunk) for level in plan.levels]
        self._tail = _Tail(plan, [update.left_to_tail for update in self._updates])
        self.cost = self._equations.cost + self._tail.cost + sum(u.cost for u in self._updates)

    def __call__(self, table: FloatArray) -> tuple[Factor, FloatArray]:
        """The factor, and an estimate of the rounding error in its log integral.

        A pivot's relative error is the machine precision times the size of what was subtracted to
        get it, over its own size. Each pivot passes that error on to its neighbours.
        """
        factor = Factor(self.plan, self._equations(table), np.empty(table.shape[1]))
        magnitudes, loss = self._equations.magnitudes(table), np.zeros(table.shape[1])
        for level, update in zip(self.plan.levels, self._updates, strict=True):
            pivots, entries = factor.diagonal[level.pivots], factor.entries[level.entries]
            growth = magnitudes[level.pivots] / pivots
            loss += growth.sum(axis=0)
            entries /= np.sqrt(pivots, out=pivots).take(level.owners, axis=0)
            neighbours, add_up = level.by_neighbour
            magnitudes[neighbours] += add_up @ (entries**2 * growth.take(level.owners, axis=0))
            update(factor, entries)
        loss += self._tail(factor, magnitudes[self.plan.tail_start :])
        return factor, np.where(np.isfinite(factor.log_integral()), EPSILON * loss, np.inf)


class _Update:
    """Subtracts the outer products of a level's rows from the nodes that come later.

    ``left_to_tail`` says that BLAS is quicker for the products within the tail.
    """

    def __init__(self, level: Level, plan: Plan, chunk: int) -> None:
        own = np.arange(len(level.owners))
        partners = level.starts[level.owners + 1] - own
        in_tail = level.neighbours >= plan.tail_start
        dense_cost = level.size * plan.tail_size * (1 + plan.tail_size / 4 / BLAS_SPEED)
        self.left_to_tail = dense_cost < 3 * partners[in_tail].sum()
        partners[in_tail & self.left_to_tail] = 0

        left, right = np.repeat(own, partners), runs(own, partners)
        addresses = plan.address(level.neighbours[left], level.neighbours[right])
        order = np.argsort(addresses, kind="stable")
        #: In pieces whose products stay in the cache.
        self._pieces = []
        for part in chunks(len(order), chunk, CHUNK_ELEMENTS):
            distinct, places = np.unique(addresses[pairs := order[part]], return_inverse=True)
            add_up = summation(places, len(distinct))
            self._pieces.append((left[pairs], right[pairs], distinct, add_up))
        self.cost = 8 * level.size + 6 * len(own) + 4 * len(left) + self.left_to_tail * dense_cost

    def __call__(self, factor: Factor, entries: FloatArray) -> None:
        for left, right, addresses, add_up in self._pieces:
            products = entries.take(left, axis=0)
            products *= entries.take(right, axis=0)
            factor.values[addresses] = factor.values.take(addresses, axis=0) - add_up @ products


class _Tail:
    """Factors the dense matrix that is left, a point at a time."""

    def __init__(self, plan: Plan, dense: list[bool]) -> None:
        size, self._height = plan.tail_size, 0
        entries, places = [np.arange(0)], [np.arange(0)]
        for level in compress(plan.levels, dense):
            own = np.flatnonzero(level.neighbours >= plan.tail_start)
            entries.append(level.entries.start + own)
            rows = self._height + level.owners[own]
            places.append(rows * size + level.neighbours[own] - plan.tail_start)
            self._height += level.size
        self._entries, self._places = np.concatenate(entries), np.concatenate(places)
        self.cost = (size > 1) * (2 * CALL_COST + size**2 * (4 + size / 4 / BLAS_SPEED))

    def __call__(self, factor: Factor, magnitudes: FloatArray) -> FloatArray:
        """Completes the factor in place, and returns the tail's share of the rounding error."""
        tail = factor.tail
        if len(tail) == 1:
            tail[0, 0] -= np.square(factor.entries.take(self._entries, axis=0)).sum(axis=0)
            factor.residual[:] = tail[0, 0]
            return magnitudes[-1]
        stack = np.ascontiguousarray(np.moveaxis(tail, -1, 0))
        border = np.zeros((self._height, len(tail)))
        # Matrices are passed transposed, as BLAS and LAPACK read by columns.
        if self._height:
            for matrix, values in zip(stack, factor.entries[self._entries].T, strict=True):
                border.ravel()[self._places] = values
                blas.dsyrk(-1.0, border.T, 1.0, matrix.T, lower=True, overwrite_c=True)
        factor.residual[:] = stack[:, -1, -1]
        stack[:, -1, -1] = 2 * np.abs(factor.residual) + 1  # that pivot is not needed, and may be 0
        for matrix in stack:
            if lapack.dpotrf(matrix.T, lower=True, overwrite_a=True, clean=False)[1]:
                matrix[...] = np.nan
        tail[...] = np.moveaxis(stack, 0, -1)
        squares = stack[:, :-1] ** 2
        factor.residual[:] -= squares[:, :, -1].sum(axis=1)
        pivots = np.diagonal(squares, axis1=1, axis2=2)
        passed_on = ((magnitudes[:-1].T / pivots)[:, None] @ squares)[:, 0]
        return (passed_on[:, :-1] / pivots).sum(axis=1) + passed_on[:, -1] + magnitudes[-1]


class NormalEquations:
    """[A b]' [A b] at each point, from sums over the data that are taken once.

    Each entry is a fixed combination of products of two scalars.
    """

    def __init__(self, rows: Rows, plan: Plan) -> None:
        ranks = plan.rank[rows.nodes]
        varying = _rows_without_summary(rows)
        self._direct = _DirectRows(rows.subset(varying), plan) if varying.any() else None

        products = gram(rows.subset(~varying).matrix)
        upper = ranks[products.row] <= ranks[products.col]
        left, right = products.row[upper], products.col[upper]
        pairs = rows.scalars[left], rows.scalars[right]
        places, self._left, self._right = distinct_pairs(np.minimum(*pairs), np.maximum(*pairs))
        self._sums = sparse.csr_array(
            (products.data[upper], (plan.address(ranks[left], ranks[right]), places)),
            shape=(plan.storage, len(self._left)),
        )
        squares = np.bincount(rows.matrix.indices, rows.matrix.data**2, len(ranks))
        self._used, scalars = np.unique(rows.scalars, return_inverse=True)
        shape = plan.size + 1, len(self._used)
        self._squares = sparse.csr_array((squares, (ranks, scalars)), shape)

        self.width = max(plan.storage, len(self._left), self._direct.width if self._direct else 0)
        self.cost = plan.storage + 3 * len(self._left) + self._sums.nnz + self._squares.nnz
        self.cost += self._direct.cost if self._direct else 0

    def __call__(self, table: FloatArray) -> FloatArray:
        """The upper triangle, laid out as in `Plan.address`."""
        values = self._sums @ (table.take(self._left, axis=0) * table.take(self._right, axis=0))
        if self._direct:
            self._direct.add_to(values, table)
        return values

    def magnitudes(self, table: FloatArray) -> FloatArray:
        """The diagonal by rank, summed without cancellation: the scale of its rounding errors."""
        return self._squares @ table[self._used] ** 2


class _DirectRows:
    """Rows that change entry by entry, as under a Gaussian process, multiplied out each time."""

    def __init__(self, rows: Rows, plan: Plan) -> None:
        row, node, values = rows.by_entry()
        ranks, column = np.unique(plan.rank[node], return_inverse=True)
        self._shape = rows.matrix.shape[0], len(ranks)
        self.width = max(self._shape) * len(ranks)
        entries = values.tocoo()
        self._values = sparse.csr_array(
            (entries.data, ((row * len(ranks) + column)[entries.row], entries.col)),
            shape=(self._shape[0] * len(ranks), values.shape[1]),
        )
        linked = gram(sparse.csr_array((np.ones(len(row)), (row, column))))
        left, right = (index[linked.row <= linked.col] for index in linked.coords)
        self._sources = left * len(ranks) + right
        self._addresses = plan.address(ranks[left], ranks[right])
        self.cost = values.nnz + 4 * len(left) + self.width * (2 + len(ranks) / 2 / BLAS_SPEED)

    def add_to(self, values: FloatArray, table: FloatArray) -> None:
        flat = self._values @ table[: self._values.shape[1]]
        matrices = np.ascontiguousarray(flat.T).reshape(-1, *self._shape)
        products = (matrices.mT @ matrices).reshape(len(matrices), -1)
        values[self._addresses] += products.T[self._sources]


def _rows_without_summary(rows: Rows) -> np.ndarray:
    """Long rows that share their terms with few others, if dense algebra suits them."""
    matrix = rows.matrix
    lengths = np.diff(matrix.indptr)
    rare = np.bincount(matrix.indices, minlength=matrix.shape[1]) <= 2
    rare_counts = np.diff(np.r_[0, np.cumsum(rare[matrix.indices])][matrix.indptr])
    chosen = (lengths > LONG_ROW) & (rare_counts > lengths / 2)
    width = len(np.unique(rows.nodes[matrix[chosen].indices]))
    dense_cost = chosen.sum() * width * (2 + width / 2 / BLAS_SPEED)
    return chosen & (dense_cost < 2 * (lengths[chosen] ** 2.0).sum())
