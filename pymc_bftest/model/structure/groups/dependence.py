"""Propagates sparsity patterns through a graph: which elements depend on which columns.

The answer may hold a dependence that is not real, but never lacks one that is: an operation with
no rule here is taken to mix all the elements of its inputs.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.subtensor import unflatten_index_variables
from scipy import sparse

from pymc_bftest.model import ops
from pymc_bftest.model.batched.pointwise import performer
from pymc_bftest.model.batched.program import Traced, traced
from pymc_bftest.model.batched.rules import shape_varies
from pymc_bftest.model.batched.tracing import Tracer
from pymc_bftest.model.compat import join_axis, joined_inputs
from pymc_bftest.model.ops import axes_of, class_name, operation_name
from pymc_bftest.model.structure.groups.sparsity import Sparsity, union

type Patterns = list[Sparsity | None]
#: A rule takes a node, its inputs' values and patterns, and its first output's shape.
_RULES = ops.OpTable[Callable[..., Sparsity | Patterns | None]]()
_rule = _RULES.register


class TracedGraph:
    """A graph with the shape of every variable in it, and the value of every constant one."""

    def __init__(self, outputs: Sequence[Variable], given: Mapping[Variable, Any]) -> None:
        self.nodes = list(toposort(outputs, blockers=list(given)))
        variables = [*outputs, *(v for node in self.nodes for v in (*node.inputs, *node.outputs))]
        with np.errstate(all="ignore"):
            values = Tracer(allow_ragged=True).trace(variables, given)
        self.values = dict(zip(variables, values, strict=True))
        #: Variables downstream of a shape that changes from point to point.
        self.ragged: set[Variable] = set()
        for node in self.nodes:
            values = [self.values[variable] for variable in node.inputs]
            if self.ragged.intersection(node.inputs) or shape_varies(node, values):
                self.ragged.update(node.outputs)

    def propagate(self, sources: Mapping[Variable, Sparsity | None]) -> dict[Variable, Sparsity]:
        """The pattern of each variable that depends on ``sources``; a ragged one has one set."""
        patterns = {variable: pattern for variable, pattern in sources.items() if pattern}
        for node in self.nodes:
            inputs = [patterns.get(variable) for variable in node.inputs]
            if any(inputs):
                found = zip(node.outputs, self._step(node, inputs), strict=True)
                patterns.update((variable, pattern) for variable, pattern in found if pattern)
        return patterns

    def _step(self, node: Apply, patterns: Patterns) -> Patterns:
        outputs = [self.values[variable] for variable in node.outputs]
        if node.outputs[0] in self.ragged:
            return [_union_of_all(patterns)] * len(outputs)
        if not traced(outputs):
            return [None] * len(outputs)
        values = [self.values[variable] for variable in node.inputs]
        rule = _RULES.find(node.op)
        if rule and (result := rule(node, values, patterns, outputs[0].shape)) is not None:
            return result if isinstance(result, list) else [result] * len(outputs)
        return [union([_union_of_all(patterns)], output.shape) for output in outputs]


def _union_of_all(patterns: Patterns) -> Sparsity | None:
    pooled = [pattern.pooled(range(pattern.rows.ndim)) for pattern in patterns if pattern]
    return union([pattern.with_rows(0) for pattern in pooled], ())


@_rule("Elemwise", "ScalarOp", "LogAddExp", "Alloc", *ops.CHECKS, *ops.IDENTITIES)
def _elementwise(node: Apply, values: list[Any], patterns: Patterns, shape: Any) -> Any:
    kind = operation_name(node.op)
    if kind == "Second":  # its first input only lends a shape
        return [union(patterns[1:], shape)]
    if kind == "Switch" and not isinstance(condition := values[0], Traced):
        branches = zip(patterns[1:], (condition != 0, condition == 0), strict=True)
        return union([pattern and pattern.only(taken) for pattern, taken in branches], shape)
    result = union(patterns, shape)
    if kind == "Mul" and result:
        for factor in values:
            result = result if isinstance(factor, Traced) else result.only(factor != 0)
    return result


@_rule(*ops.ALONG_AXES)
def _along_axes(node: Apply, values: list[Any], patterns: Patterns, shape: Any) -> Any:
    (pattern,) = patterns
    if pattern is None or not pattern.rows.ndim:
        return None
    pooled = pattern.pooled(axes_of(node.op, pattern.rows.ndim))
    if len(shape) == pattern.rows.ndim:
        return pooled.broadcast(shape)
    return pooled.with_rows(pooled.rows.reshape(shape))


@_rule(*ops.MOVES)
def _rearrange(node: Apply, values: list[Any], patterns: Patterns, shape: Any) -> Any:
    if (pattern := patterns[0]) is None or traced(values[1:]):
        return None
    moved = performer(node)(np.array(pattern.rows), *values[1:])
    return [pattern.with_rows(rows) for rows in moved]


@_rule(*ops.INDEXING)  # replaces the rule above
def _index(node: Apply, values: list[Any], patterns: Patterns, shape: Any) -> Any:
    """An index that varies can pick any element along its axis, and brings its own pattern."""
    entries = list(unflatten_index_variables(values[1:], node.op.idx_list))
    source = patterns[0]
    varying = [axis for axis, entry in enumerate(entries) if isinstance(entry, Traced)]
    if not varying:
        return source and source.with_rows(source.rows[tuple(entries)])
    if any(not isinstance(entry, slice) and entry.dtype == bool for entry in entries):
        return None
    zeros = [np.zeros(e.shape, dtype=np.intp) if isinstance(e, Traced) else e for e in entries]
    parts = []
    if source is not None:
        pooled = source.pooled(varying)
        parts.append(pooled.with_rows(pooled.rows[tuple(zeros)]))
    own = unflatten_index_variables(patterns[1:], node.op.idx_list)
    for axis in varying:
        if (pattern := own[axis]) is not None:
            # Indexing an array that counts along this axis shows where each index ends up.
            counter = np.arange(pattern.rows.size).reshape(-1, *[1] * (values[0].ndim - axis - 1))
            lengths = (*values[0].shape[:axis], pattern.rows.size, *values[0].shape[axis + 1 :])
            index = (*zeros[:axis], counter.reshape(pattern.rows.shape), *zeros[axis + 1 :])
            chosen = np.broadcast_to(counter, lengths)[index]
            parts.append(pattern.with_rows(pattern.rows.ravel()[chosen]))
    return union(parts, shape)


@_rule(*ops.SCATTERS)
def _scatter(node: Apply, values: list[Any], patterns: Patterns, shape: Any) -> Any:
    if traced(values[2:]):
        return None
    base, added = patterns[:2]
    positions = np.arange(values[0].size).reshape(shape)
    targets = np.asarray(positions[unflatten_index_variables(values[2:], node.op.idx_list)])
    if base and node.op.set_instead_of_inc:
        base = base.only(~np.isin(positions, targets))
    added = added and added.scattered(targets, added.broadcast(targets.shape).rows, shape)
    return union([base, added], shape)


@_rule(*ops.JOINS)
def _join(node: Apply, values: list[Any], patterns: Patterns, shape: Any) -> Any:
    axis, parts = join_axis(node.op, values), joined_inputs(node.op)
    width = next(pattern.sets.shape[1] for pattern in patterns if pattern)
    tables, rows, offset = [sparse.csr_array((1, width), dtype=bool)], [], 1
    for value, pattern in zip(values[parts], patterns[parts], strict=True):
        rows.append(pattern.rows + offset if pattern else np.zeros(value.shape, np.intp))
        if pattern:
            tables.append(pattern.sets)
            offset += pattern.sets.shape[0]
    joined = np.concatenate([np.atleast_1d(part) for part in rows], axis)
    return Sparsity(joined, sparse.vstack(tables, format="csr"))


@_rule(*ops.MATRIX_PRODUCTS)
def _dot(node: Apply, values: list[Any], patterns: Patterns, shape: Any) -> Any:
    (a, b), (left, right) = values, patterns
    if min(a.ndim, b.ndim) < 2:
        return None
    if right and len(shape) == 2 and _has_zeros(a):
        return _constant_product(a, right)
    if left and len(shape) == 2 and _has_zeros(b):
        transposed = _constant_product(b.T, left.with_rows(left.rows.T))
        return transposed.with_rows(transposed.rows.T)
    return union([left and left.pooled([a.ndim - 1]), right and right.pooled([b.ndim - 2])], shape)


def _has_zeros(matrix: Any) -> bool:
    return sparse.issparse(matrix) or not (isinstance(matrix, Traced) or matrix.all())


def _constant_product(matrix: Any, pattern: Sparsity) -> Sparsity:
    """The product of a constant matrix, such as a design of indicators, with a varying one."""
    row, inner = matrix.nonzero()
    shape = (matrix.shape[0], pattern.rows.shape[1])
    targets = row[:, None] * shape[1] + np.arange(shape[1])
    return pattern.scattered(targets, pattern.rows[inner], shape)


@_rule("Blockwise")
def _stacked(node: Apply, values: list[Any], patterns: Patterns, shape: Any) -> Any:
    if class_name(node.op.core_op) == "Dot":
        return _dot(node, values, patterns, shape)
    if len(node.outputs) > 1:
        return None
    depth = node.op.batch_ndim(node)
    pooled = [pattern.pooled(range(depth, pattern.rows.ndim)) for pattern in patterns if pattern]
    core = (1,) * (len(shape) - depth)
    return union([p.with_rows(p.rows.reshape(p.rows.shape[:depth] + core)) for p in pooled], shape)


@_rule("OpFromGraph")
def _inner_graph(node: Apply, values: list[Any], patterns: Patterns, shape: Any) -> Any:
    inputs, outputs = node.op.inner_inputs, node.op.inner_outputs
    graph = TracedGraph(outputs, dict(zip(inputs, values, strict=True)))
    if graph.ragged:
        return None
    inner = graph.propagate(dict(zip(inputs, patterns, strict=True)))
    return [inner.get(output) for output in outputs]
