"""Writes a log density as a function of the hyperparameters minus half a sum of squares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bftest.arguments import IntArray
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.estimators.sparse_gaussian import Rows
from pymc_bftest.model.batched.program import Traced
from pymc_bftest.model.structure.affine.expansion import Expansion
from pymc_bftest.model.structure.affine.recording import Recording, Role, Step
from pymc_bftest.model.structure.affine.scalars import split_magnitude
from pymc_bftest.model.structure.affine.terms import Terms, stacked, total
from pymc_bftest.numerics.indexing import distinct_pairs

#: A sum over more values than this would tie too many of them together.
MOST_COUPLED = 24


@dataclass(frozen=True)
class SumOfSquares:
    """The terms are ``constant - |residuals|² / 2``, in coordinates that need not be the model's.

    ``variables`` gives the model's values in those coordinates, and ``log_jacobian`` is the log
    determinant of that map. ``predictors`` gives any further arrays that were asked for.
    """

    constant: Terms
    residuals: Rows
    variables: Rows
    log_jacobian: Terms
    predictors: Rows


class Squares(Expansion):
    """Each square gets a column of its own, in which the log density is then linear.

    A running sum of independent steps would make every value depend on all earlier ones. So the
    sums replace the steps as coordinates, which leaves a Markov chain. A long plain sum, as in
    ZeroSumNormal, is the last of its running sums. The states of a scan replace its shocks.
    """

    def __init__(self, recording: Recording, variables: Sequence[Traced]) -> None:
        super().__init__(recording, variables)
        self._original = np.arange(1, self.column_count)
        self._squared: list[tuple[IntArray, Terms]] = []
        self._replaced: list[tuple[IntArray, Terms]] = []
        self._log_jacobians = [Terms.constant(0.0)]

    def read(self, terms: Sequence[Any], predictors: Sequence[Traced] = ()) -> SumOfSquares:
        arrays = self.expand([*terms, *predictors])
        whole = _sum_of_all([Terms.constant(0.0), *arrays[: len(terms)]]).pruned()
        squares = np.concatenate([self._original[:0], *(ids for ids, _ in self._squared)])
        if not np.isin(whole.columns, np.append(squares, 0)).all():
            raise UnsupportedModelError(
                "The density has a term that is linear in it, outside any square."
            )
        _, scalars, columns, numbers = whole.only(whole.columns > 0).entries()
        # A square whose weight is a sum of several terms is listed once, with that sum.
        rows, _, used = distinct_pairs(0 * columns, columns)
        weights = Terms.from_entries(used.shape, rows, scalars, 0 * rows, -2 * numbers)
        bases = stacked([base for _, base in self._squared])
        self._squared.clear()
        bases = self._in_new_coordinates(bases.take(np.searchsorted(squares, used)))
        residuals = self.scalars.multiply(bases, self.scalars.power(weights, 0.5))
        retired = np.concatenate([squares, *(old for old, _ in self._replaced)])
        live = np.delete(np.arange(self.column_count), np.append(retired, 0))
        return SumOfSquares(
            constant=whole.only(whole.columns == 0),
            residuals=_as_rows(residuals, live),
            variables=_as_rows(self._in_new_coordinates(Terms.of_columns(self._original)), live),
            log_jacobian=_sum_of_all(self._log_jacobians),
            predictors=_as_rows(self._in_new_coordinates(stacked(arrays[len(terms) :])), live),
        )

    def square(self, array: Terms) -> Terms:
        columns = self.new_columns(array.shape)
        self._squared.append((columns.ravel(), array))
        return Terms.of_columns(columns)

    def cumsum(self, array: Terms, axis: int) -> Terms:
        if array.shape[axis] > MOST_COUPLED and not self._has_squares(array):
            array = self._in_new_coordinates(array)
            if (sums := self._adopt_running_sums(array, axis)) is not None:
                return sums
        return super().cumsum(array, axis)

    def sum(self, array: Terms, axes: tuple[int, ...]) -> Terms:
        axis = max(axes, key=lambda axis: array.shape[axis], default=None)
        if axis is None or array.shape[axis] <= MOST_COUPLED or self._has_squares(array):
            return super().sum(array, axes)
        array = self._in_new_coordinates(array.pruned())
        plain = not array.scalars.any() and np.unique(array.matrix.data).size == 1
        if plain and (sums := self._adopt_running_sums(array, axis)) is not None:
            array = sums.take(np.take(sums.positions, [-1], axis))
        return super().sum(array, axes)

    def _step(self, step: Step) -> Terms:
        if step.role is Role.STATE:
            return Terms.of_columns(self.new_columns(step.output.shape))
        if step.role is not Role.RECURSION:
            return super()._step(step)
        sides = [self.terms(operand) for operand in step.operands]
        states, updates = stacked(sides[: len(sides) // 2]), stacked(sides[len(sides) // 2 :])
        equations = self._in_new_coordinates(total([states, updates.scaled(-1.0)], states.shape))
        pivots = self._pivots(equations, avoid=states.columns)
        if len(pivots) < equations.size:
            raise UnsupportedModelError("A scan has states that get no shock of their own.")
        self._solve_for(equations, pivots)
        return Terms.constant(0.0)

    def _has_squares(self, array: Terms) -> bool:
        return any(np.isin(ids[:1], array.columns).any() for ids, _ in self._squared)

    def _adopt_running_sums(self, steps: Terms, axis: int) -> Terms | None:
        """Make coordinates of the running sums, if the steps have columns of their own to replace.

        A step without one, such as a leading zero, is summed in the ordinary way.
        """
        owners = self._pivots(steps, avoid=steps.columns[:0])[:, 0]
        if len(owners) < 0.9 * steps.size:
            return None
        labels = np.zeros(steps.shape, dtype=np.intp)
        labels.flat[owners] = fresh = self.new_columns(owners.shape)
        ordinary = super().cumsum(steps.scaled(labels == 0), axis)
        labels = np.maximum.accumulate(labels, axis)  # each sum's latest new coordinate
        earlier = np.delete(np.insert(labels, 0, 0, axis), -1, axis)
        sums, previous = _coordinates(labels), _coordinates(earlier)
        equations = total([steps, previous, sums.scaled(-1.0)], steps.shape).take(owners)
        self._solve_for(equations, self._pivots(equations, avoid=fresh))
        return total([sums, ordinary], steps.shape)

    def _pivots(self, array: Terms, avoid: IntArray) -> IntArray:
        """Each row that has a column found in no other, and that term's place among the entries.

        The commonest scalar is preferred: a scale of all the steps, not a factor of just one.
        """
        rows, scalars, columns, _ = array.entries()
        alone = np.bincount(columns, minlength=1)[columns] == 1
        if any(block.discrete for block in self.recording.density.blocks):
            alone &= scalars == 0  # an indicator can make any other scalar exactly zero
        places = np.flatnonzero(alone & ~np.isin(columns, np.append(avoid, 0)))
        places = places[np.argsort(-np.bincount(scalars[places])[scalars[places]], kind="stable")]
        owners, firsts = np.unique(rows[places], return_index=True)
        return np.c_[owners, places[firsts]]

    def _solve_for(self, equations: Terms, pivots: IntArray) -> None:
        """Eliminate one column for each element of ``equations``, all of which equal zero."""
        _, scalars, columns, numbers = equations.entries()
        rows, places = pivots.T
        factors = Terms.from_entries(rows.shape, rows, scalars[places], 0 * rows, -numbers[places])
        if factors.scalars.any():
            inverses = self.scalars.power(factors, -1)
        else:
            inverses = Terms.constant(-1 / numbers[places])
        rest = equations.only(~np.isin(equations.columns, columns[places]))
        self._replaced.append((columns[places], self.scalars.multiply(rest, inverses)))
        sizes, units = split_magnitude(factors)
        self._log_jacobians += [
            self.scalars.apply(lambda x: -np.log(np.abs(x)), units),
            Terms.constant(-np.log(sizes)),
        ]

    def _in_new_coordinates(self, array: Terms) -> Terms:
        for old, expressions in self._replaced:
            affected = np.isin(array.columns, old)
            if not affected.any():
                continue
            part = array.only(affected)
            order = np.argsort(old)
            chosen = order[np.searchsorted(old, part.columns, sorter=order)]
            values = self.scalars.multiply(expressions.take(chosen), Terms.of_scalars(part.scalars))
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
    return Rows(array.matrix, array.scalars, nodes, len(live))
