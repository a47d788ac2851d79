"""Walks a PyTensor graph, folding what is constant and recording the rest."""

import math
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise

from pymc_bftest.model.batched import matrices, moves, ode, rules
from pymc_bftest.model.batched.pointwise import as_value, looped, performer
from pymc_bftest.model.batched.program import (
    Program,
    ShapeVariesError,
    Traced,
    batch_size,
    placeholder,
    reshape,
    row,
    traced,
    with_batch_axis,
)
from pymc_bftest.model.compat import core_node
from pymc_bftest.model.ops import class_name

#: Constants up to this size are compared by value when looking for repeated work.
SMALL_CONSTANT = 8


class Tracer:
    """With ``allow_ragged``, a shape that depends on the point is taken at the example point."""

    def __init__(self, *, allow_ragged: bool = False) -> None:
        self._allow_ragged = allow_ragged
        #: What was computed point by point. Only computing it shows whether its shape stays.
        self.looped: list[Traced] = []
        # Holds the inputs too, so that the identities in the keys stay theirs.
        self._done: dict[Any, tuple[list[Any], list[Any]]] = {}

    def trace(self, outputs: Sequence[Variable], given: Mapping[Variable, Any]) -> list[Any]:
        return self._trace_nodes(toposort(outputs, blockers=list(given)), outputs, given)

    def _trace_nodes(
        self, nodes: Iterable[Apply], outputs: Sequence[Variable], given: Mapping[Variable, Any]
    ) -> list[Any]:
        values = dict(given)

        def value_of(variable: Variable) -> Any:
            if variable not in values:
                values[variable] = _root_value(variable)
            return values[variable]

        for node in nodes:
            inputs = [value_of(variable) for variable in node.inputs]
            key = (node.op, *map(_cache_key, inputs))
            if key not in self._done:
                self._done[key] = (self.evaluate(node, inputs), inputs)
            for variable, value in zip(node.outputs, self._done[key][0], strict=True):
                values.setdefault(variable, value)
        return [value_of(output) for output in outputs]

    def evaluate(self, node: Apply, inputs: list[Any]) -> list[Any]:
        """One operation's outputs. A subclass can watch or replace each step here."""
        op, constant = node.op, not traced(inputs)
        if not (constant or self._allow_ragged) and rules.shape_varies(node, inputs):
            raise ShapeVariesError
        rule = rules.RULES.find(core := op.core_op if isinstance(op, Blockwise) else op)
        if core is not op and class_name(core) not in matrices.STACKABLE:
            rule = self._blockwise
        if rule and (not constant or rule in rules.ALSO_FOR_CONSTANTS):
            result = rule(node, *inputs)
            if result is not None:
                return result if isinstance(result, list) else [result]
        if isinstance(op, OpFromGraph):
            return self.trace(op.inner_outputs, dict(zip(op.inner_inputs, inputs, strict=True)))
        if isinstance(op, Scan) and (unrolled := self._unroll(op, inputs)) is not None:
            return unrolled
        if constant:
            return performer(node)(*inputs)
        if class_name(op) == "DifferentialEquation" and ode.Solver.covers(op):
            # The second output is PyMC's sensitivities, which our gradient does not use.
            return [ode.Solver(op, Tracer().trace).path(*inputs), looped(node, inputs)[1]]
        if isinstance(op, ode.PathGradient) and ode.Solver.covers(op.equation):
            return [ode.Solver(op.equation, Tracer().trace).gradient(*inputs)]
        self.looped += (outputs := looped(node, inputs))
        return outputs

    def _blockwise(self, node: Apply, *values: Any) -> list[Any]:
        """Trace the core operation, and fold the stacking axes into the batch."""
        depth = node.op.batch_ndim(node)
        stack = np.broadcast_shapes(*(value.shape[:depth] for value in values))
        core = core_node(node)
        given = [
            reshape(v, v.shape[depth:]) if np.prod(v.shape[:depth]) == 1 else v for v in values
        ]
        if np.prod(stack) == 1:
            results = self.trace(core.outputs, dict(zip(core.inputs, given, strict=True)))
            return [reshape(result, stack + result.shape) for result in results]

        varying = [i for i, v in enumerate(values) if isinstance(v, Traced) or given[i] is v]
        for i in varying:
            example = values[i].example[..., 0] if isinstance(values[i], Traced) else values[i]
            given[i] = placeholder(np.asarray(example[(0,) * depth]))
        inner = Tracer(allow_ragged=True)  # a stacked shape is traced, though it stays the same
        results = inner.trace(core.outputs, dict(zip(core.inputs, given, strict=True)))
        program = Program([given[i] for i in varying], [with_batch_axis(r) for r in results])

        def run(*arrays: Any) -> list[Any]:
            tail = (*stack, batch_size(arrays))
            moved = [np.moveaxis(a, range(depth), range(-depth - 1, -1)) for a in arrays]
            shapes = [a.shape[: -depth - 1] for a in moved]
            flat = [
                np.broadcast_to(a, shape + tail).reshape(*shape, -1)
                for a, shape in zip(moved, shapes, strict=True)
            ]
            filled = [np.broadcast_to(r, (*r.shape[:-1], math.prod(tail))) for r in program(*flat)]
            unfolded = [r.reshape(r.shape[:-1] + tail) for r in filled]
            return [np.moveaxis(r, range(-depth - 1, -1), range(depth)) for r in unfolded]

        arrays = [with_batch_axis(values[i]) for i in varying]
        outputs = Traced(run, *arrays, cost=program.cost * np.prod(stack))
        outputs.calls += program.calls
        return [Traced(itemgetter(i), outputs, cost=0) for i in range(len(results))]

    def _unroll(self, op: Scan, inputs: list[Any]) -> list[Any] | None:
        """A recursion of fixed length, as one copy of its body for each step."""
        info = op.info
        if info.as_while or info.n_untraced_sit_sot or traced(inputs[:1]):
            return None
        # A gradient's states are updated in place, at several taps. The others grow by a row.
        updated = [[row(b, i) for i in range(b.shape[0])] for b in op.outer_mitmot(inputs)]
        buffers = [*op.outer_mitsot(inputs), *op.outer_sitsot(inputs)]
        taps = [*info.mit_sot_in_slices, *info.sit_sot_in_slices]
        lengths = [buffer.shape[0] for buffer in buffers] + list(map(int, op.outer_nitsot(inputs)))
        histories = [
            [row(buffer, i) for i in range(-min(lags))]
            for buffer, lags in zip(buffers, taps, strict=True)
        ] + [[] for _ in range(info.n_nit_sot)]
        reads, writes = (
            [(rows, tap) for rows, own in zip(updated, slices, strict=True) for tap in own]
            for slices in (info.normalized_mit_mot_in_slices, info.normalized_mit_mot_out_slices)
        )
        body = list(toposort(op.inner_outputs))
        for step in range(int(inputs[0])):
            arguments = [
                *(row(sequence, step) for sequence in op.outer_seqs(inputs)),
                *(rows[step + tap] for rows, tap in reads),
                *(past[lag] for past, lags in zip(histories, taps, strict=False) for lag in lags),
                *op.outer_non_seqs(inputs),
            ]
            given = dict(zip(op.inner_inputs, arguments, strict=True))
            results = self._trace_nodes(body, op.inner_outputs, given)
            for (rows, tap), result in zip(writes, results, strict=False):
                rows[step + tap] = result
            for history, result in zip(histories, results[len(writes) :], strict=True):
                history.append(result)
        if any(len(history) < length for history, length in zip(histories, lengths, strict=True)):
            return None
        kept = [history[-length:] for history, length in zip(histories, lengths, strict=True)]
        return [moves.stack(rows) for rows in [*updated, *kept]]


def scan_states(op: Scan, inputs: list[Any]) -> tuple[list[Any], list[tuple[int, ...]]] | None:
    """For each state, the input that starts with its initial values, and the lags that are read.

    None unless the scan has a fixed length, and each state follows from earlier ones alone.
    """
    info = op.info
    if info.n_mit_mot or info.as_while or info.n_untraced_sit_sot or traced(inputs[:1]):
        return None
    buffers = [*op.outer_mitsot(inputs), *op.outer_sitsot(inputs)]
    return buffers, [*info.mit_sot_in_slices, *info.sit_sot_in_slices]


def _root_value(variable: Variable) -> Any:
    if isinstance(variable, SharedVariable):
        return as_value(variable.get_value())
    if isinstance(variable, Constant):
        return as_value(variable.data)
    raise ValueError(f"The graph depends on '{variable}', which is not among its inputs.")


def _cache_key(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.size <= SMALL_CONSTANT:
        return value.dtype, value.shape, value.tobytes()
    return id(value)
