"""Follows each element of a variable through a graph.

The answer may hold a dependence that is not real, but never lacks one that is: an operation with
no rule here is taken to mix all the elements of its inputs.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.subtensor import unflatten_index_variables
from scipy import sparse

from pymc_bftest.model.batched.pointwise import performer
from pymc_bftest.model.batched.program import Traced
from pymc_bftest.model.batched.rules import any_traced, shape_varies
from pymc_bftest.model.batched.tracing import Tracer
from pymc_bftest.model.ops import class_name, class_names, operation_name
from pymc_bftest.model.structure.groups.reach import Reach, union

type Reaches = list[Reach | None]
# Takes a node, its inputs' values and reaches, and its first output's shape.
type Rule = Callable[[Apply, list[Any], Reaches, tuple[int, ...]], Reach | Reaches | None]

_RULES: dict[str, Rule] = {}


class TracedGraph:
    """A graph with the shape of every variable in it, and the value of every constant one."""

    def __init__(self, outputs: Sequence[Variable], given: Mapping[Variable, Any]) -> None:
        self.nodes = list(toposort(outputs, blockers=list(given)))
        variables = [*outputs, *(v for node in self.nodes for v in (*node.inputs, *node.outputs))]
        with np.errstate(all="ignore"):
            traced = Tracer(allow_ragged=True).trace(variables, given)
        self.values = dict(zip(variables, traced, strict=True))
        #: Variables downstream of a shape that changes from point to point.
        self.ragged: set[Variable] = set()
        for node in self.nodes:
            values = [self.values[variable] for variable in node.inputs]
            if self.ragged.intersection(node.inputs) or shape_varies(node, values):
                self.ragged.update(node.outputs)

    def follow(self, sources: Mapping[Variable, Reach | None]) -> dict[Variable, Reach]:
        """The reach of every variable that depends on `sources`. A ragged one has a single set."""
        reaches = {variable: reach for variable, reach in sources.items() if reach is not None}
        for node in self.nodes:
            inputs = [reaches.get(variable) for variable in node.inputs]
            if any(inputs):
                found = zip(node.outputs, self._step(node, inputs), strict=True)
                reaches.update((variable, reach) for variable, reach in found if reach is not None)
        return reaches

    def _step(self, node: Apply, reaches: Reaches) -> Reaches:
        outputs = [self.values[variable] for variable in node.outputs]
        if node.outputs[0] in self.ragged:
            return [_everything(reaches)] * len(outputs)
        if not any_traced(outputs):
            return [None] * len(outputs)
        values = [self.values[variable] for variable in node.inputs]
        rule = next((_RULES[name] for name in class_names(node.op) if name in _RULES), None)
        if rule and (result := rule(node, values, reaches, outputs[0].shape)) is not None:
            return result if isinstance(result, list) else [result] * len(outputs)
        return [union([_everything(reaches)], output.shape) for output in outputs]


def _everything(reaches: Reaches) -> Reach | None:
    pooled = [reach.pooled(range(reach.rows.ndim)) for reach in reaches if reach]
    return union([reach.moved(0) for reach in pooled], ())


def _rule(*op_names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(op_names, function))
        return function

    return register


@_rule("Elemwise", "ScalarOp", "CheckAndRaise", "LogAddExp", "Alloc")
@_rule("SpecifyShape", "ScalarFromTensor", "TensorFromScalar", "TypeCastingOp", "DeepCopyOp")
def _elementwise(node: Apply, values: list[Any], reaches: Reaches, shape: Any) -> Any:
    kind = operation_name(node.op)
    if kind == "Second":  # its first input only lends a shape
        return [union(reaches[1:], shape)]
    if kind == "Switch" and not isinstance(condition := values[0], Traced):
        branches = zip(reaches[1:], (condition != 0, condition == 0), strict=True)
        return union([reach and reach.only(taken) for reach, taken in branches], shape)
    result = union(reaches, shape)
    if kind == "Mul" and result:
        for factor in values:
            result = result if isinstance(factor, Traced) else result.only(factor != 0)
    return result


@_rule("CAReduce", "LogSumExp", "Argmax", "Softmax", "LogSoftmax", "CumOp")
def _along_axes(node: Apply, values: list[Any], reaches: Reaches, shape: Any) -> Any:
    (reach,) = reaches
    if reach is None or node.op.axis is None or not reach.rows.ndim:
        return None
    pooled = reach.pooled([int(axis) % reach.rows.ndim for axis in np.atleast_1d(node.op.axis)])
    if len(shape) == reach.rows.ndim:
        return pooled.spread(shape)
    return pooled.moved(pooled.rows.reshape(shape))


@_rule("DimShuffle", "ExtractDiag", "Repeat", "Reshape", "Split", "JoinDims", "SplitDims")
def _rearrange(node: Apply, values: list[Any], reaches: Reaches, shape: Any) -> Any:
    if (reach := reaches[0]) is None or any_traced(values[1:]):
        return None
    return [reach.moved(rows) for rows in performer(node)(np.array(reach.rows), *values[1:])]


@_rule("Subtensor", "AdvancedSubtensor")
def _index(node: Apply, values: list[Any], reaches: Reaches, shape: Any) -> Any:
    """An index that varies can pick any element along its axis, and brings its own reach."""
    entries = list(unflatten_index_variables(values[1:], node.op.idx_list))
    source = reaches[0]
    varying = [axis for axis, entry in enumerate(entries) if isinstance(entry, Traced)]
    if not varying:
        return source and source.moved(source.rows[tuple(entries)])
    if any(not isinstance(entry, slice) and entry.dtype == bool for entry in entries):
        return None
    zeros = [np.zeros(e.shape, dtype=np.intp) if isinstance(e, Traced) else e for e in entries]
    parts = []
    if source is not None:
        pooled = source.pooled(varying)
        parts.append(pooled.moved(pooled.rows[tuple(zeros)]))
    own = unflatten_index_variables(reaches[1:], node.op.idx_list)
    for axis in varying:
        if (reach := own[axis]) is not None:
            # Indexing an array that counts along this axis shows where each index ends up.
            counter = np.arange(reach.rows.size).reshape(-1, *[1] * (values[0].ndim - axis - 1))
            lengths = (*values[0].shape[:axis], reach.rows.size, *values[0].shape[axis + 1 :])
            index = (*zeros[:axis], counter.reshape(reach.rows.shape), *zeros[axis + 1 :])
            parts.append(reach.moved(reach.rows.ravel()[np.broadcast_to(counter, lengths)[index]]))
    return union(parts, shape)


@_rule("IncSubtensor", "AdvancedIncSubtensor")
def _scatter(node: Apply, values: list[Any], reaches: Reaches, shape: Any) -> Any:
    if any_traced(values[2:]):
        return None
    base, added = reaches[:2]
    positions = np.arange(values[0].size).reshape(shape)
    targets = np.asarray(positions[unflatten_index_variables(values[2:], node.op.idx_list)])
    if base and node.op.set_instead_of_inc:
        base = base.only(~np.isin(positions, targets))
    added = added and added.sent(targets, added.spread(targets.shape).rows, shape)
    return union([base, added], shape)


@_rule("Join", "MakeVector")
def _join(node: Apply, values: list[Any], reaches: Reaches, shape: Any) -> Any:
    if class_name(node.op) == "MakeVector":
        axis = 0
    elif hasattr(node.op, "axis"):
        axis = node.op.axis
    else:  # PyTensor 3.3 passes the axis as the first input.
        axis, values, reaches = int(values[0]), values[1:], reaches[1:]
    width = next(reach.sets.shape[1] for reach in reaches if reach)
    tables, rows, offset = [sparse.csr_array((1, width), dtype=bool)], [], 1
    for value, reach in zip(values, reaches, strict=True):
        rows.append(np.atleast_1d(reach.rows + offset if reach else np.zeros(value.shape, np.intp)))
        if reach:
            tables.append(reach.sets)
            offset += reach.sets.shape[0]
    return Reach(np.concatenate(rows, axis), sparse.vstack(tables, format="csr"))


@_rule("Dot", "StructuredDot", "SparseDot")
def _dot(node: Apply, values: list[Any], reaches: Reaches, shape: Any) -> Any:
    (a, b), (left, right) = values, reaches
    if min(a.ndim, b.ndim) < 2:
        return None
    if right and len(shape) == 2 and _has_zeros(a):
        return _through(a, right)
    if left and len(shape) == 2 and _has_zeros(b):
        transposed = _through(b.T, left.moved(left.rows.T))
        return transposed.moved(transposed.rows.T)
    return union([left and left.pooled([a.ndim - 1]), right and right.pooled([b.ndim - 2])], shape)


def _has_zeros(matrix: Any) -> bool:
    return sparse.issparse(matrix) or not (isinstance(matrix, Traced) or matrix.all())


def _through(matrix: Any, reach: Reach) -> Reach:
    """The product of a constant matrix, such as a design of indicators, with a varying one."""
    row, inner = matrix.nonzero()
    shape = (matrix.shape[0], reach.rows.shape[1])
    return reach.sent(row[:, None] * shape[1] + np.arange(shape[1]), reach.rows[inner], shape)


@_rule(Blockwise.__name__)
def _stacked(node: Apply, values: list[Any], reaches: Reaches, shape: Any) -> Any:
    if "Dot" in class_names(node.op.core_op):
        return _dot(node, values, reaches, shape)
    if len(node.outputs) > 1:
        return None
    depth = node.op.batch_ndim(node)
    pooled = [reach.pooled(range(depth, reach.rows.ndim)) for reach in reaches if reach]
    core = (1,) * (len(shape) - depth)
    return union([p.moved(p.rows.reshape(p.rows.shape[:depth] + core)) for p in pooled], shape)


@_rule(OpFromGraph.__name__)
def _inner_graph(node: Apply, values: list[Any], reaches: Reaches, shape: Any) -> Any:
    inputs, outputs = node.op.inner_inputs, node.op.inner_outputs
    graph = TracedGraph(outputs, dict(zip(inputs, values, strict=True)))
    if graph.ragged:
        return None
    inner = graph.follow(dict(zip(inputs, reaches, strict=True)))
    return [inner.get(output) for output in outputs]
