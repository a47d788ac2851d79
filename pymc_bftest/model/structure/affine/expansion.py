"""Rewrites recorded arrays as sparse terms, one operation at a time."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.subtensor import unflatten_index_variables
from scipy import sparse

from pymc_bftest.arguments import IntArray
from pymc_bftest.model import ops
from pymc_bftest.model.batched.elementwise import cast, function_of
from pymc_bftest.model.batched.pointwise import performer
from pymc_bftest.model.batched.program import Traced, traced
from pymc_bftest.model.compat import join_axis, with_properties
from pymc_bftest.model.ops import axes_of, class_name, failed_check_value
from pymc_bftest.model.structure.affine.recording import Recording, Role, Step
from pymc_bftest.model.structure.affine.scalars import ScalarTable, split_magnitude
from pymc_bftest.model.structure.affine.terms import Terms, check_term_count, stacked, total
from pymc_bftest.numerics.indexing import runs

#: An array of the other variables is expanded only if it, or an ancestor, is larger than this.
SMALL_ARRAY = 64
#: It is never expanded if one of these made it.
OPAQUE = {Role.OTHER, Role.SOLVE, Role.CUMSUM, Role.STATE, Role.RECURSION}
#: The k for which f(c x) = c^k f(x) whenever c is positive.
HOMOGENEOUS = {"Sqrt": 0.5, "Reciprocal": -1, "Abs": 1, "Sign": 0}


class Expansion:
    """Expands arrays that `degrees_of` has found to be linear in ``variables``.

    The variables' elements are the columns 1, 2, ... in order. ``guards`` collects the parameter
    checks that were passed on the way, as arrays that are 0 where the check holds.
    """

    def __init__(self, recording: Recording, variables: Sequence[Traced]) -> None:
        self.recording, self.scalars = recording, ScalarTable()
        self.guards: list[Terms] = []
        self.column_count = 1
        self._terms = {v: Terms.of_columns(self.new_columns(v.shape)) for v in variables}
        self._linear = set(variables)
        self._large = {value for value in recording.inputs if value.size > SMALL_ARRAY}
        for output, step in recording.steps.items():
            if not self._linear.isdisjoint(traced(step.operands)):
                self._linear.add(output)
            if output.size > SMALL_ARRAY or not self._large.isdisjoint(traced(step.inputs)):
                self._large.add(output)

    def new_columns(self, shape: tuple[int, ...]) -> IntArray:
        first, self.column_count = self.column_count, self.column_count + math.prod(shape)
        return np.arange(first, self.column_count).reshape(shape)

    def expand(self, outputs: Sequence[Any]) -> list[Terms]:
        """Call it only once, as it frees each intermediate result after its last use."""
        needed, plan = set(traced(outputs)), []
        for output, step in reversed(self.recording.steps.items()):
            if output in needed and output not in self._terms and self._expands(step):
                inputs = set(traced(_expanded_inputs(step)))
                plan.append((step, inputs - needed))
                needed |= inputs
        with np.errstate(all="ignore"):
            for step, finished in reversed(plan):
                self._terms[step.output] = self._step(step).broadcast(step.output.shape)
                for value in finished:
                    self._terms.pop(value, None)
        return [self.terms(output) for output in outputs]

    def terms(self, value: Any) -> Terms:
        if not isinstance(value, Traced):
            return Terms.constant(value)
        return self._terms[value] if value in self._terms else self.scalars.elements(value)

    def _expands(self, step: Step) -> bool:
        if step.output in self._linear:
            return True
        if step.role is Role.MATMUL and len(traced(step.operands)) == 2:
            return False
        if step.role is Role.ELEMENTWISE and not function_of(step.op.scalar_op):
            return False
        return step.output in self._large and step.role not in OPAQUE

    def _step(self, step: Step) -> Terms:
        shape, linear = step.output.shape, step.output in self._linear
        if step.role is Role.MATMUL:
            return self._matmul(*step.operands)
        operands = [self.terms(operand) for operand in step.operands]
        match step.role:
            case Role.BROADCAST:
                return operands[0]
            case Role.MOVE:
                moved = performer(step.node)(operands[0].positions, *step.settings)
                return operands[0].take(moved[step.position].astype(np.intp))
            case Role.JOIN:
                return _join(step, operands)
            case Role.SCATTER:
                return _scatter(step, *operands)
            case Role.ADD:
                return total(operands, shape)
            case Role.SUBTRACT:
                return total([operands[0], operands[1].scaled(-1.0)], shape)
            case Role.NEGATE:
                return operands[0].scaled(-1.0)
            case Role.MULTIPLY:
                return reduce(self.scalars.multiply, operands)
            case Role.DIVIDE:
                return self.scalars.multiply(operands[0], self._reciprocal(step.settings[0]))
            case Role.SQUARE:
                return self.square(operands[0]) if linear else self.scalars.power(operands[0], 2)
            case Role.SWITCH if linear or not traced(step.settings):
                return self._switch(step.settings[0], operands, shape)
            case Role.CHECK:
                self._guard(step)
                return operands[0]
            case Role.SUM:
                return self.sum(operands[0], axes_of(step.op, len(operands[0].shape)))
            case Role.CUMSUM:
                return self.cumsum(operands[0], step.op.axis)
            case Role.SOLVE:
                return self._solve(step, operands[0])
            case Role.ALL:
                return self.scalars.reduce(np.logical_and, self.terms(step.inputs[0]))
        return self._elementwise(step)

    def square(self, array: Terms) -> Terms:
        raise NotImplementedError("A square is not linear.")

    def sum(self, array: Terms, axes: tuple[int, ...]) -> Terms:
        shape = tuple(n for axis, n in enumerate(array.shape) if axis not in axes)
        destinations = np.expand_dims(np.arange(math.prod(shape)).reshape(shape), axes)
        return array.gathered(np.broadcast_to(destinations, array.shape), shape)

    def cumsum(self, array: Terms, axis: int) -> Terms:
        along = np.moveaxis(array.positions, axis, -1).ravel()
        sources = np.flatnonzero(array.counts[along])
        lengths = array.shape[axis] - sources % array.shape[axis]
        check_term_count(lengths.sum())
        places = (along[runs(sources, lengths)], np.repeat(along[sources], lengths))
        entries = (np.ones(lengths.sum()), places)
        return array.mapped(sparse.csr_array(entries, shape=(array.size,) * 2), array.shape)

    def _reciprocal(self, value: Any) -> Terms:
        if isinstance(value, Traced):
            return self.scalars.power(self.terms(value), -1)
        return Terms.constant(1 / cast(value, float))

    def _switch(self, condition: Any, branches: list[Terms], shape: tuple[int, ...]) -> Terms:
        if isinstance(condition, Traced):
            tests = (lambda x: x != 0, lambda x: x == 0)
            masks = [self.scalars.apply(test, self.terms(condition)) for test in tests]
            return total(list(map(self.scalars.multiply, branches, masks)), shape)
        if_true, if_false = branches
        chosen = np.where(condition, if_true.positions, if_false.positions + if_true.size)
        return stacked(branches).take(chosen)

    def _guard(self, step: Step) -> None:
        failed = failed_check_value(step.op)
        for condition in map(self.terms, step.settings):
            self.guards.append(self.scalars.apply(lambda x: np.where(x, 0.0, failed), condition))

    def _elementwise(self, step: Step) -> Terms:
        """A function of the other variables. Known factors stay outside it where they can."""
        name, function = class_name(step.op.scalar_op), function_of(step.op.scalar_op)
        assert function is not None
        first, *others = map(self.terms, step.inputs)
        sizes, units = split_magnitude(first)
        if name == "Log":
            logs = [self.scalars.apply(np.log, units), Terms.constant(np.log(sizes))]
            return total(logs, units.shape)
        if (degree := _homogeneous_degree(name, step.inputs[1:])) is not None:
            return self.scalars.apply(function, units, *others).scaled(sizes**degree)
        return self.scalars.apply(_typed(function, step), first, *others)

    def _matmul(self, left: Any, right: Any) -> Terms:
        """Either side may be a constant, a recorded array or already terms."""
        if not isinstance(right, Traced | Terms):
            flipped = right.T if right.ndim <= 2 else np.swapaxes(right, -1, -2)
            return _transposed(self._matmul(flipped, _transposed(self.terms(left))))
        right = right if isinstance(right, Terms) else self.terms(right)
        if not isinstance(left, Traced):
            return _constant_matmul(left, right)
        left = self.terms(left)
        product = self.scalars.multiply(
            left.reshape((*left.shape, 1)),
            right.reshape((*right.shape[:-2], 1, *right.shape[-2:])),
        )
        return self.sum(product, (len(product.shape) - 2,))

    def _solve(self, step: Step, right: Terms) -> Terms:
        matrix = step.node.inputs[0].type()
        for_matrices = Blockwise(with_properties(step.op, b_ndim=2))
        graph = for_matrices(matrix, pt.constant(np.eye(step.settings[0].shape[-1])))
        (inverse,) = self.recording.trace([graph], {matrix: step.settings[0]})
        if step.op.b_ndim == 1:
            right = right.reshape((*right.shape, 1))
        return self._matmul(inverse, right).reshape(step.output.shape)


def _expanded_inputs(step: Step) -> list[Any]:
    if step.role is Role.STATE:
        return []
    return step.operands if step.role is Role.SOLVE else step.operands + step.settings


def _homogeneous_degree(name: str, others: Sequence[Any]) -> float | None:
    """As in `HOMOGENEOUS`, given the function's other arguments. None if there is no such k."""
    if traced(others) or any(other.size != 1 for other in others):
        return None
    if name == "Pow":
        return float(others[0].item())
    if name in ops.COMPARISONS and not others[0].any():
        return 0
    return HOMOGENEOUS.get(name)


def _typed(function: Callable[..., Any], step: Step) -> Callable[..., Any]:
    """The table holds floats, and logical operations need their Booleans back."""
    logical = class_name(step.op.scalar_op) in ("AND", "OR", "XOR", "Invert")
    dtypes = [variable.type.dtype if logical else float for variable in step.node.inputs]
    return lambda *arrays: function(*map(cast, arrays, dtypes))


def _join(step: Step, parts: list[Terms]) -> Terms:
    starts = np.cumsum([0] + [part.size for part in parts])
    positions = [np.atleast_1d(p.positions + s) for p, s in zip(parts, starts, strict=False)]
    return stacked(parts).take(np.concatenate(positions, join_axis(step.op, step.inputs)))


def _scatter(step: Step, base: Terms, values: Terms) -> Terms:
    index = unflatten_index_variables(step.settings, step.op.idx_list)
    positions = base.positions
    destinations = np.asarray(positions[index])
    if step.op.set_instead_of_inc:
        positions[index] = base.size + values.positions
        return stacked([base, values]).take(positions)
    added = values.broadcast(destinations.shape).gathered(destinations, base.shape)
    return total([base, added], base.shape)


def _transposed(array: Terms) -> Terms:
    return array.take(np.swapaxes(array.positions, -1, -2)) if len(array.shape) > 1 else array


def _constant_matmul(left: Any, right: Terms) -> Terms:
    if len(right.shape) == 1:
        return right.mapped(sparse.csr_array(left, dtype=np.float64), left.shape[:1])
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    (rows, inner), width = left.shape[-2:], right.shape[-1]
    if not sparse.issparse(left):
        nonzeros = np.count_nonzero(left) / math.prod(left.shape[:-2])  # in each matrix
        check_term_count(math.prod(stack) * nonzeros * width)
        left = np.broadcast_to(left, (*stack, rows, inner)).reshape(-1, inner)
    blocks = sparse.csr_array(left, dtype=np.float64)
    shifts = np.repeat(np.arange(blocks.shape[0]) // rows * inner, np.diff(blocks.indptr))
    diagonal = sparse.csr_array(
        (blocks.data, blocks.indices + shifts, blocks.indptr),
        shape=(blocks.shape[0], math.prod(stack) * inner),
    )
    if width > 1:
        diagonal = sparse.kron(diagonal, sparse.eye_array(width), format="csr")
    return right.broadcast((*stack, inner, width)).mapped(diagonal, (*stack, rows, width))
