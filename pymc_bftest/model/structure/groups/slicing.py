"""Rewrites a graph so that it computes only some elements of an array."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.variable import TensorVariable

from pymc_bftest.arguments import IntArray
from pymc_bftest.model import ops
from pymc_bftest.model.batched.pointwise import performer
from pymc_bftest.model.batched.program import Traced, traced
from pymc_bftest.model.compat import join_axis, joined_inputs
from pymc_bftest.model.ops import axes_of, class_name
from pymc_bftest.model.structure.groups.dependence import TracedGraph


class Slicer:
    """Passes the choice of elements up through each operation, as far as it has a rule."""

    def __init__(self, outputs: Sequence[Variable], given: Mapping[Variable, Any]) -> None:
        self._graph = TracedGraph(outputs, given)
        self._done: dict[tuple[Variable, bytes], TensorVariable] = {}

    def __call__(self, variable: Variable, wanted: IntArray) -> TensorVariable:
        """The same vector as ``variable.ravel()[wanted]``."""
        return pt.broadcast_to(self._sliced(variable, wanted), wanted.shape)

    def _sliced(self, variable: Variable, wanted: IntArray) -> TensorVariable:
        """It may have one element in place of equal ones."""
        if (key := (variable, wanted.tobytes())) not in self._done:
            value = self._graph.values[variable]
            if not isinstance(value, Traced):
                result = pt.constant(np.ravel(value)[wanted if np.size(value) > 1 else [0]])
            elif value.size == 1:
                result = variable.reshape((1,))
            elif (result := self._by_rule(variable, wanted)) is None:
                result = variable.ravel()[wanted]
            self._done[key] = result
        return self._done[key]

    def _by_rule(self, variable: Variable, wanted: IntArray) -> TensorVariable | None:
        if (node := variable.owner) is None or variable in self._graph.ragged:
            return None
        name, shape = class_name(node.op), self._graph.values[variable].shape
        values = [self._graph.values[each] for each in node.inputs]

        def broadcast(number: int) -> TensorVariable:
            positions = np.broadcast_to(_positions(values[number]), shape)
            return self._sliced(node.inputs[number], positions.flat[wanted])

        if name == "Elemwise" and len(node.outputs) == 1:
            return node.op(*map(broadcast, range(len(values))))
        if name in ("Alloc", "SpecifyShape"):
            return broadcast(0)
        if name in ops.CHECKS:
            return node.op(broadcast(0), *node.inputs[1:])
        if name in ops.MOVES and not traced(values[1:]):
            moved = performer(node)(_positions(values[0]), *values[1:])[variable.index]
            return self._sliced(node.inputs[0], moved.flat[wanted].astype(np.intp))
        if name == "Sum":
            axes = axes_of(node.op, values[0].ndim)
            last = np.moveaxis(_positions(values[0]), axes, range(-len(axes), 0))
            rows = last.reshape(np.prod(shape), -1)[wanted]
            return self(node.inputs[0], rows.ravel()).reshape(rows.shape).sum(axis=1)
        if (
            class_name(ops.core_op(node.op)) == "Dot"
            and not traced(values[:1])
            and shape[1:] == (1,)
        ):
            return (pt.constant(values[0][wanted]) @ node.inputs[1]).ravel()
        if name == "Join":
            return self._joined(
                node.inputs[joined_inputs(node.op)], join_axis(node.op, values), wanted
            )
        return None

    def _joined(self, parts: list[Variable], axis: int, wanted: IntArray) -> TensorVariable:
        positions = [_positions(self._graph.values[part]) for part in parts]
        labels = [np.full(each.shape, number) for number, each in enumerate(positions)]
        source, place = (np.concatenate(each, axis).flat[wanted] for each in (labels, positions))
        pieces = [self(parts[number], place[source == number]) for number in np.unique(source)]
        return pt.concatenate(pieces)[np.argsort(np.argsort(source, kind="stable"))]


def _positions(value: Any) -> IntArray:
    return np.arange(value.size).reshape(value.shape)
