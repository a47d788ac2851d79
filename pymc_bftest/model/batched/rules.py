"""How each kind of PyTensor operation acts on a batch.

A rule takes a node and its inputs' values, at least one of them traced. It returns the outputs,
or None for a form that it does not cover, which is then computed one point at a time.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor.subtensor import unflatten_index_variables

from pymc_bftest.model import ops
from pymc_bftest.model.batched import elementwise, special
from pymc_bftest.model.batched.program import (
    Traced,
    broadcast,
    reshape,
    traced,
    with_batch_axis,
)
from pymc_bftest.model.ops import axes_of, class_name, failed_check_value, has_complex_values
from pymc_bftest.numerics.indexing import log_sum_exp

#: NumPy reduces so short an axis slowly when the batch is small, so its slices are combined.
SHORT_AXIS = 4
#: Sums of this many elements for each point are left to BLAS.
LONG_SUM = 128

RULES = ops.OpTable[Callable[..., Any]]()
rule = RULES.register


def shape_varies(node: Apply, values: Sequence[Any]) -> bool:
    """Whether the shape of the node's outputs depends on the point."""
    name = class_name(node.op)
    if name in ops.INDEXING:
        return any(map(_sizes_by_value, unflatten_index_variables(values[1:], node.op.idx_list)))
    if name == "Scan":
        return bool(traced(values if node.op.info.as_while else values[:1]))
    return name in ops.SIZED_BY and bool(traced(values[ops.SIZED_BY[name] :]))


def _sizes_by_value(entry: Any) -> bool:
    if isinstance(entry, slice):
        return bool(traced([entry.start, entry.stop, entry.step]))
    return isinstance(entry, Traced) and entry.dtype == bool


@rule("Elemwise")
def elementwise_rule(node: Apply, *values: Any) -> Any:
    kind, dtype = class_name(node.op.scalar_op), node.outputs[0].type.dtype
    if has_complex_values(node):
        return _complex_elementwise(node, *values)
    if kind in ("Cast", "Identity"):
        return elementwise.cast(values[0], dtype)
    if kind == "Second":
        return broadcast(values[1], np.broadcast_shapes(values[0].shape, values[1].shape))
    if (function := elementwise.function_of(node.op.scalar_op)) is None:
        return None
    untouched = {"Switch": 1, "PolyGamma": 1}.get(kind, len(values) if dtype == "bool" else 0)
    arguments = [*values[:untouched], *(elementwise.cast(v, dtype) for v in values[untouched:])]
    return elementwise.cast(elementwise.apply(kind, *arguments, function=function), dtype)


def _complex_elementwise(node: Apply, *values: Any) -> Any:
    """NumPy's own functions only: our rewrites and faster versions assume real numbers."""
    function = elementwise.numpy_function_of(node.op.scalar_op)
    if function is None or not traced(values) or len(node.outputs) > 1:
        return None
    arrays = [with_batch_axis(elementwise.cast(value, value.dtype)) for value in values]
    if isinstance(function, np.ufunc) and function.nin == 2:
        return Traced(lambda *all_: reduce(function, all_), *arrays)
    return Traced(function, *arrays)


@rule("ScalarOp")
def _scalar(node: Apply, *values: Any) -> Any:
    function = elementwise.function_of(node.op)
    if function is None or len(values) != getattr(function, "nin", len(values)):
        return None
    return Traced(function, *map(with_batch_axis, values))


@rule("IfElse")
def _if_else(node: Apply, condition: Any, *branches: Any) -> Any:
    """Both branches are computed. If the one not taken raises, the caller goes point by point."""
    count = len(node.outputs)
    pairs = list(zip(branches[:count], branches[count:], strict=True))
    if not isinstance(condition, Traced):
        return [if_true if condition else if_false for if_true, if_false in pairs]
    if any(if_true.shape != if_false.shape for if_true, if_false in pairs):
        return None
    return [elementwise.apply("Switch", reshape(condition, (1,) * a.ndim), a, b) for a, b in pairs]


@rule(*ops.CHECKS)
def check_rule(node: Apply, value: Any, *conditions: Any) -> Any:
    """A failed check affects its own point only."""
    for condition in conditions:
        if isinstance(condition, Traced) or not condition:
            axes, kept = (1,) * value.ndim, elementwise.cast(value, float)
            failed = np.full(axes, failed_check_value(node.op))
            value = elementwise.apply("Switch", reshape(condition, axes), kept, failed)
    return value


@rule("CAReduce")
def reduce_rule(node: Apply, x: Any) -> Any:
    if not x.ndim:  # PyMC's CAR sums a scalar along an axis, which NumPy would reject
        return elementwise.cast(x, node.outputs[0].type.dtype)
    function = elementwise.function_of(node.op.scalar_op)
    if not isinstance(x, Traced) or not isinstance(function, np.ufunc):
        return None
    x, axes = elementwise.cast(x, node.outputs[0].type.dtype), axes_of(node.op, x.ndim)
    if math.prod(x.shape[axis] for axis in axes) == 1:
        return reshape(x, tuple(n for axis, n in enumerate(x.shape) if axis not in axes))

    def by_slices(array: Any) -> Any:
        return reduce(function, array.transpose(order))

    order = [axes[0], *(axis for axis in range(x.ndim + 1) if axis != axes[0])]
    short = len(axes) == 1 and 1 < x.shape[axes[0]] <= SHORT_AXIS
    reduction: Any = by_slices if short else partial(function.reduce, axis=axes)
    if function is np.add and x.dtype == float and x.size >= LONG_SUM and not short:
        reduction = special.summer(x.shape, axes)
    return Traced(reduction, x, kind="Prod" if function is np.multiply else "", cost=x.size / 2)


@rule("CumOp")
def _cumulative(node: Apply, x: Traced) -> Any:
    function = np.cumsum if node.op.mode == "add" else np.cumprod
    return Traced(function, x, node.op.axis, cost=2 * x.size)


@rule(*ops.SOFTMAXES)
def _softmax(node: Apply, x: Traced) -> Any:
    axes = axes_of(node.op, x.ndim)
    total = Traced(partial(log_sum_exp, axis=axes), x, cost=3 * x.size)
    total.calls = 6
    if (name := class_name(node.op)) == "LogSumExp":
        return reshape(total, tuple(n for axis, n in enumerate(x.shape) if axis not in axes))
    log_share = elementwise.apply("Sub", x, total)
    return log_share if name == "LogSoftmax" else Traced(np.exp, log_share, kind="Softmax")


@rule("LogAddExp")
def _log_add_exp(node: Apply, *values: Any) -> Any:
    ndim = node.outputs[0].type.ndim
    aligned = [reshape(v, (1,) * (ndim - v.ndim) + v.shape) for v in values]
    return elementwise.apply("LogAddExp", *aligned)


@rule(*ops.SHAPES)
def _shape(node: Apply, x: Traced) -> Any:
    return np.array(x.shape[node.op.i] if hasattr(node.op, "i") else x.shape, dtype=np.int64)


@rule(*ops.IDENTITIES, "Differentiated")
def _unchanged(node: Apply, x: Any, *_: Any) -> Any:
    return x


@rule("Alloc")
def _alloc(node: Apply, x: Any, *shape: Any) -> Any:
    return None if traced(shape) else broadcast(x, tuple(map(int, shape)))


#: PyTensor's own versions of these would lose precision, or raise.
ALSO_FOR_CONSTANTS = (elementwise_rule, check_rule, reduce_rule)
