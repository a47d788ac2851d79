"""Cholesky factors of the normal equations, level by level, with their rounding error."""

import numpy as np
from scipy.linalg import lapack

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.sparse_gaussian.factor import Factor
from pymc_bftest.estimators.sparse_gaussian.normal_equations import BLAS_SPEED, NormalEquations
from pymc_bftest.estimators.sparse_gaussian.ordering import Level, Plan
from pymc_bftest.estimators.sparse_gaussian.rows import Rows
from pymc_bftest.numerics.indexing import runs, summation

#: The cost of one call to BLAS or LAPACK, in array elements.
CALL_COST = 2000


class Cholesky:
    def __init__(self, rows: Rows, plan: Plan) -> None:
        self.plan = plan
        self._equations = NormalEquations(rows, plan)
        self._updates = [_Update(level, plan) for level in plan.levels]
        self.width = max([self._equations.width, *(update.width for update in self._updates)])
        self.cost = self._equations.cost + sum(update.cost for update in self._updates)
        if plan.tail_size > 1:
            self.cost += 2 * CALL_COST + plan.tail_size**2 * (4 + plan.tail_size / 4 / BLAS_SPEED)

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
            entries /= np.sqrt(pivots, out=pivots)[level.owners]
            neighbours, add_up = level.by_neighbour
            magnitudes[neighbours] += add_up @ (entries**2 * growth[level.owners])
            update(factor, entries)
        loss += _factor_tail(factor, magnitudes[self.plan.tail_start :])
        error = np.finfo(float).eps * loss
        return factor, np.where(np.isfinite(factor.log_integral()), error, np.inf)


class _Update:
    """Subtracts the outer products of a level's rows from the nodes that come later."""

    def __init__(self, level: Level, plan: Plan) -> None:
        own = np.arange(len(level.owners))
        partners = level.starts[level.owners + 1] - own
        in_tail = level.neighbours >= plan.tail_start
        self._shape = level.size, plan.tail_size
        area = level.size * plan.tail_size
        dense_cost = CALL_COST + area * (1 + plan.tail_size / 2 / BLAS_SPEED) + plan.tail_size**2
        dense = dense_cost < 4 * partners[in_tail].sum()
        self._in_tail = own[in_tail & dense]
        places = level.owners * plan.tail_size + level.neighbours - plan.tail_start
        self._dense_places = places[self._in_tail]
        partners[self._in_tail] = 0

        self._left, self._right = np.repeat(own, partners), runs(own, partners)
        addresses = plan.address(level.neighbours[self._left], level.neighbours[self._right])
        self._addresses, places = np.unique(addresses, return_inverse=True)
        self._add_up = summation(places, len(self._addresses))
        self.width = max(len(self._left), area * dense)
        self.cost = 8 * level.size + 6 * len(own) + 4 * len(self._left) + dense * dense_cost

    def __call__(self, factor: Factor, entries: FloatArray) -> None:
        factor.values[self._addresses] -= self._add_up @ (
            entries[self._left] * entries[self._right]
        )
        if len(self._in_tail):
            flat = np.zeros((entries.shape[1], self._shape[0] * self._shape[1]))
            flat[:, self._dense_places] = entries[self._in_tail].T
            border = flat.reshape(-1, *self._shape)
            factor.tail[...] -= np.moveaxis(border.mT @ border, 0, -1)


def _factor_tail(factor: Factor, magnitudes: FloatArray) -> FloatArray:
    """Completes the factor in place, and returns the tail's share of the rounding error."""
    tail = factor.tail
    factor.residual[:] = tail[-1, -1]
    if len(tail) == 1:
        return magnitudes[-1]
    tail[-1, -1] = 2 * np.abs(tail[-1, -1]) + 1  # the last pivot is not needed, and may be zero
    # Transposed twice: LAPACK reads by columns.
    stack = np.ascontiguousarray(np.moveaxis(tail, -1, 0))
    for matrix in stack:
        if lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)[1]:
            matrix[...] = np.nan
    tail[...] = np.moveaxis(stack, 0, -1)
    squares = stack[:, :-1] ** 2
    factor.residual[:] -= squares[:, :, -1].sum(axis=1)
    pivots = np.diagonal(squares, axis1=1, axis2=2)
    passed_on = ((magnitudes[:-1].T / pivots)[:, None] @ squares)[:, 0]
    return (passed_on[:, :-1] / pivots).sum(axis=1) + passed_on[:, -1] + magnitudes[-1]
