"""The affine array through which a term depends on a field, and the term as a function of it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.model.batched.program import Program, Traced, traced
from pymc_bftest.model.structure.affine.recording import Recording, Role
from pymc_bftest.numerics.indexing import summation
from pymc_bftest.numerics.machine import chunks


def summands(recording: Recording, term: Any) -> list[Any]:
    """The arrays whose elements add up to the term, without the checks that tie them together."""
    if (step := recording.steps.get(term) if isinstance(term, Traced) else None) is None:
        return [term]
    if step.role in (Role.CHECK, Role.SUM) or (step.role is Role.ADD and term.size == 1):
        return [part for operand in step.operands for part in summands(recording, operand)]
    return [term]


def dominators(array: Traced, sources: Sequence[Traced]) -> Iterator[Traced]:
    """The arrays that lie on every path from ``sources`` to ``array``, the latest first."""
    order, reached = [*sources, *Program(sources, [array]).steps], set(sources)
    for value in order:
        if not reached.isdisjoint(traced(value.arguments)):
            reached.add(value)
    cut = {array} & reached
    for value in reversed(order):
        if value in cut:
            if len(cut) == 1:
                yield value
            if value in sources:
                return
            cut = cut - {value} | reached.intersection(traced(value.arguments))


class Likelihood:
    """A summand as a function of its predictor, and of the variables ``others``."""

    def __init__(self, summand: Traced, predictor: Traced, others: Sequence[Traced]) -> None:
        self.predictor, self._size = predictor, summand.size
        self._program = Program([predictor, *others], [summand])
        self._add_up: Any = None
        self.cost = self._program.cost + 2 * summand.size

    def __call__(self, values: FloatArray, others: list[Any]) -> tuple[FloatArray, Any]:
        """The sum for each element of the predictor, and of the elements that depend on none."""
        elements = self._elements(values, others)
        if self._add_up is None:
            return elements, 0.0
        sums = self._add_up @ elements
        return sums[:-1], sums[-1]

    def separate(self, others: list[Any]) -> bool:
        """Find which element of the predictor each element depends on; False if on several."""
        if (owners := self._owners(others)) is None:
            return False
        if not np.array_equal(owners, np.arange(self.predictor.size)):
            self._add_up = summation(owners, self.predictor.size + 1)
        return True

    def _elements(self, values: FloatArray, others: list[Any]) -> FloatArray:
        (result,) = self._program(values.reshape(*self.predictor.shape, -1), *others)
        return np.broadcast_to(result.reshape(self._size, -1), (self._size, values.shape[1]))

    def _owners(self, others: list[Any]) -> IntArray | None:
        """Moves the elements that have each bit of their index set, and then the rest."""
        size = self.predictor.size
        powers = 2 ** np.arange(max((size - 1).bit_length(), 1))
        has_bit = np.arange(size)[:, None] & powers > 0
        moved = np.hstack([has_bit, ~has_bit])
        start = np.random.default_rng(0).uniform(0.2, 0.5, (size, 1))  # valid under any usual link
        changed = np.empty((self._size, moved.shape[1]), dtype=bool)
        with np.errstate(all="ignore"):
            before = self._elements(start, others)
            for part in chunks(moved.shape[1], self._size):
                repeated = [each.repeat(part.stop - part.start, axis=-1) for each in others]
                after = self._elements(start + 0.3 * moved[:, part], repeated)
                changed[:, part] = ~np.isclose(after, before, rtol=1e-13, atol=0)
        by_set, by_rest = np.hsplit(changed, 2)
        if (by_set & by_rest).any():
            return None
        return np.where(changed.any(axis=1), by_set @ powers, size)
