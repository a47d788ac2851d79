"""Writes a log density as a function of the hyperparameters minus half a sum of squares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bftest.arguments import IntArray
from pymc_bftest.estimators.gaussian import Rows
from pymc_bftest.graph.batched.program import Traced
from pymc_bftest.graph.linear.expansion import Expansion
from pymc_bftest.graph.linear.recording import Recording
from pymc_bftest.graph.linear.slots import split_magnitude
from pymc_bftest.graph.linear.terms import Terms, stacked, total

#: A sum over more values than this would tie too many of them together.
LONG_SUM = 24


class NotSquaresError(Exception):
    """Some columns also appear outside the squares."""


@dataclass(frozen=True)
class SumOfSquares:
    """The terms are ``constant - |residuals|² / 2``, in coordinates that need not be the model's.

    ``variables`` gives the model's values in those coordinates, and ``log_jacobian`` is the log
    determinant of that map.
    """

    constant: Terms
    residuals: Rows
    variables: Rows
    log_jacobian: Terms


class Squares(Expansion):
    """Each square gets a column of its own, in which the log density is then linear.

    A running sum of independent steps would make every value depend on all earlier ones. So the
    sums replace the steps as coordinates, which leaves a Markov chain. A long plain sum, as in
    ZeroSumNormal, is the last of its running sums.
    """

    def __init__(self, recording: Recording, variables: Sequence[Traced]) -> None:
        super().__init__(recording, variables)
        self._original = np.arange(1, self.column_count)
        self._squared: list[tuple[IntArray, Terms]] = []
        self._replaced: list[tuple[IntArray, Terms]] = []
        self._log_jacobians = [Terms.constant(0.0)]

    def read(self, terms: Sequence[Any]) -> SumOfSquares:
        whole = _sum_of_all([Terms.constant(0.0), *self.expand(terms)]).pruned()
        squares = np.concatenate([self._original[:0], *(ids for ids, _ in self._squared)])
        if not np.isin(whole.columns, np.append(squares, 0)).all():
            raise NotSquaresError
        _, slots, columns, numbers = whole.only(whole.columns > 0).entries()
        # A square whose weight is a sum of several terms is listed once, with that sum.
        used, rows = np.unique(columns, return_inverse=True)
        weights = Terms.from_entries(used.shape, rows, slots, 0 * rows, -2 * numbers)
        bases = stacked([Terms.constant([]), *(base for _, base in self._squared)])
        self._squared.clear()
        bases = self._in_new_coordinates(bases.take(np.searchsorted(squares, used)))
        residuals = self.slots.multiply(bases, self.slots.power(weights, 0.5))
        retired = np.concatenate([squares, *(old for old, _ in self._replaced)])
        live = np.setdiff1d(np.arange(1, self.column_count), retired)
        return SumOfSquares(
            constant=whole.only(whole.columns == 0),
            residuals=_as_rows(residuals, live),
            variables=_as_rows(self._in_new_coordinates(Terms.of_columns(self._original)), live),
            log_jacobian=_sum_of_all(self._log_jacobians),
        )

    def square(self, array: Terms) -> Terms:
        columns = self.new_columns(array.shape)
        self._squared.append((columns.ravel(), array))
        return Terms.of_columns(columns)

    def cumsum(self, array: Terms, axis: int) -> Terms:
        if array.shape[axis] > LONG_SUM and not self._has_squares(array):
            array = self._in_new_coordinates(array)
            if (sums := self._adopt_running_sums(array, axis)) is not None:
                return sums
        return super().cumsum(array, axis)

    def sum(self, array: Terms, axes: tuple[int, ...]) -> Terms:
        axis = max(axes, key=lambda axis: array.shape[axis], default=None)
        if axis is None or array.shape[axis] <= LONG_SUM or self._has_squares(array):
            return super().sum(array, axes)
        array = self._in_new_coordinates(array.pruned())
        plain = not array.slots.any() and np.unique(array.matrix.data).size == 1
        if plain and (sums := self._adopt_running_sums(array, axis)) is not None:
            array = sums.take(np.take(sums.positions, [-1], axis))
        return super().sum(array, axes)

    def _has_squares(self, array: Terms) -> bool:
        return any(np.isin(ids[:1], array.columns).any() for ids, _ in self._squared)

    def _adopt_running_sums(self, steps: Terms, axis: int) -> Terms | None:
        """Make coordinates of the running sums, if the steps have columns of their own to give up.

        A step without one, such as a leading zero, is summed in the ordinary way.
        """
        rows, slots, columns, numbers = steps.entries()
        private = np.flatnonzero((np.bincount(columns, minlength=1)[columns] == 1) & (columns > 0))
        owners, firsts = np.unique(rows[private], return_index=True)
        pivots = private[firsts]
        if len(owners) < 0.9 * steps.size:
            return None
        labels = np.zeros(steps.size, dtype=np.intp)
        labels[owners] = self.new_columns(owners.shape)
        labels = labels.reshape(steps.shape)
        adopted = labels > 0
        labels = np.maximum.accumulate(labels, axis)  # each sum's latest new coordinate
        earlier = np.delete(np.insert(labels, 0, 0, axis), -1, axis)
        sums, previous = (_coordinates(ids) for ids in (labels, earlier))

        rest = steps.only(~np.isin(steps.columns, columns[pivots]))
        gaps = total([sums, previous.scaled(-1.0), rest.scaled(-1.0)], steps.shape).take(owners)
        own = np.arange(len(owners))
        factors = Terms.from_entries(own.shape, own, slots[pivots], 0 * own, numbers[pivots])
        if factors.slots.any():
            inverses = self.slots.power(factors, -1)
        else:
            inverses = Terms.constant(1 / numbers[pivots])
        self._replaced.append((columns[pivots], self.slots.multiply(gaps, inverses)))
        sizes, units = split_magnitude(factors)
        self._log_jacobians += [
            self.slots.apply(lambda x: -np.log(np.abs(x)), units),
            Terms.constant(-np.log(sizes)),
        ]
        return total([sums, super().cumsum(steps.scaled(~adopted), axis)], steps.shape)

    def _in_new_coordinates(self, array: Terms) -> Terms:
        for old, expressions in self._replaced:
            affected = np.isin(array.columns, old)
            if not affected.any():
                continue
            part = array.only(affected)
            order = np.argsort(old)
            chosen = order[np.searchsorted(old, part.columns, sorter=order)]
            values = self.slots.multiply(expressions.take(chosen), Terms.of_slots(part.slots))
            parts = [array.only(~affected), values.mapped(part.matrix, array.shape)]
            array = total(parts, array.shape).pruned()
        return array


def _coordinates(labels: IntArray) -> Terms:
    """The columns with these numbers, and zero in place of number 0."""
    rows = np.flatnonzero(labels)
    return Terms.from_entries(labels.shape, rows, 0 * rows, labels.flat[rows], np.ones(len(rows)))


def _sum_of_all(arrays: Sequence[Terms]) -> Terms:
    return total([array.gathered(0 * array.positions, ()) for array in arrays], ())


def _as_rows(array: Terms, live: IntArray) -> Rows:
    array = array.pruned()
    nodes = np.where(array.columns == 0, len(live), np.searchsorted(live, array.columns))
    return Rows(array.matrix, array.slots, nodes, len(live))
