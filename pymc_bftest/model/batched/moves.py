"""Rules for the operations that only move elements: indexing, setting and joining."""

from operator import itemgetter
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor.subtensor import unflatten_index_variables

from pymc_bftest.model import ops
from pymc_bftest.model.batched import elementwise
from pymc_bftest.model.batched.pointwise import performer
from pymc_bftest.model.batched.program import (
    Traced,
    batch_size,
    broadcast,
    reshape,
    row,
    traced,
    with_batch_axis,
)
from pymc_bftest.model.batched.rules import rule, shape_varies
from pymc_bftest.model.compat import join_axis, joined_inputs
from pymc_bftest.numerics.indexing import summation


@rule(*ops.MOVES)
def _rearrange(node: Apply, x: Any, *settings: Any) -> Any:
    """These only move elements, so running one on the elements' positions shows where they go."""
    positions = np.arange(x.size).reshape(x.shape)
    if not traced(settings):
        return [_gather(x, moved) for moved in performer(node)(positions, *settings)]
    return _index_by_point(node, x, positions, settings) if hasattr(node.op, "idx_list") else None


@rule("DimShuffle")  # replaces the rule above by one that copies nothing
def _dimshuffle(node: Apply, x: Traced) -> Any:
    shape = tuple(1 if axis == "x" else x.shape[axis] for axis in node.op.new_order)
    if (long := [axis for axis in node.op.shuffle if x.shape[axis] != 1]) != sorted(long):
        x = Traced(np.transpose, x, [*node.op.shuffle, *node.op.drop, x.ndim], cost=0)
    return reshape(x, shape)


def _gather(x: Traced, positions: Any) -> Any:
    rows = _whole_rows(x, positions)
    if rows is not None and positions.ndim < x.ndim:  # a scan's other steps need not be kept
        return Traced(np.asarray, row(x, rows[0]), cost=0)
    flat, wanted = reshape(x, (x.size,)), positions.ravel()
    if (run := _as_slice(wanted)) is None:
        result = Traced(lambda a: a.take(positions, axis=0), flat)
    else:
        part = x if wanted.size == x.size else Traced(itemgetter(run), flat, cost=0)
        result = reshape(part, positions.shape)
    if rows is not None:
        result.rows = [row(x, index) for index in rows]
    return result


def _whole_rows(x: Traced, positions: Any) -> list[int] | None:
    """Which of the rows that ``x`` was stacked from these are, if they are such rows."""
    if (
        not x.rows
        or not positions.size
        or x.shape[1:] not in (positions.shape, positions.shape[1:])
    ):
        return None
    table = positions.reshape(-1, width := x.size // x.shape[0])
    rows = (table[:, 0] // width).tolist()
    whole = (table == np.add.outer(np.multiply(rows, width), np.arange(width))).all()
    return rows if whole and (positions.ndim == x.ndim or traced([x.rows[rows[0]]])) else None


def _as_slice(positions: Any) -> slice | None:
    is_run = positions.size and (np.diff(positions) == 1).all()
    return slice(positions[0], positions[-1] + 1) if is_run else None


def _index_by_point(node: Apply, x: Any, positions: Any, settings: tuple[Any, ...]) -> Any:
    """Integer indices that differ from point to point."""
    entries = unflatten_index_variables(settings, node.op.idx_list)
    axes = [axis for axis, entry in enumerate(entries) if not isinstance(entry, slice)]
    if shape_varies(node, [x, *settings]) or any(entries[axis].dtype == bool for axis in axes):
        return None
    # NumPy puts the index arrays' axes first unless the arrays stand side by side.
    first = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    batch_axis = first + max(entries[axis].ndim for axis in axes)

    def pick(flat: Any, *arrays: Any) -> Any:
        by_axis = dict(zip(axes, arrays, strict=True))
        index = tuple(by_axis.get(axis, entry) for axis, entry in enumerate(entries))
        chosen = np.moveaxis(positions[index], batch_axis, -1)
        return flat[chosen, np.arange(flat.shape[-1])]

    return Traced(pick, *map(with_batch_axis, [reshape(x, (x.size,)), *(entries[a] for a in axes)]))


@rule(*ops.SCATTERS)
def _scatter(node: Apply, x: Any, y: Any, *settings: Any) -> Any:
    if traced(settings) or getattr(node.op, "ignore_duplicates", False):
        return None
    index = unflatten_index_variables(settings, node.op.idx_list)
    positions = np.asarray(np.arange(x.size).reshape(x.shape)[index])
    rows, assign = positions.ravel(), node.op.set_instead_of_inc
    run = _as_slice(rows)
    adder = None if assign or run else summation(rows, x.size)

    def scatter(base: Any, values: Any) -> Any:
        if adder is not None:
            return base + (adder @ values).astype(base.dtype, copy=False)
        result = np.empty((len(base), max(base.shape[1], values.shape[1])), base.dtype)
        result[...] = base
        result[run or rows] = values if assign else base[run] + values
        return result

    base = reshape(elementwise.cast(x, x.dtype), (x.size,))
    values = reshape(broadcast(y, positions.shape), (rows.size,))
    flat = Traced(scatter, with_batch_axis(base), with_batch_axis(values), cost=x.size + rows.size)
    return reshape(flat, x.shape)


@rule(*ops.JOINS)
def _join(node: Apply, *values: Any) -> Any:
    parts = [reshape(part, part.shape or (1,)) for part in values[joined_inputs(node.op)]]
    return concatenate(parts, join_axis(node.op, values) % parts[0].ndim)


def concatenate(parts: list[Any], axis: int) -> Any:
    def join(*arrays: Any) -> Any:
        size = batch_size(arrays)
        filled = [a if a.shape[-1] == size else a.repeat(size, axis=-1) for a in arrays]
        return np.concatenate(filled, axis)

    if not traced(parts):
        return np.concatenate(parts, axis)
    return parts[0] if len(parts) == 1 else Traced(join, *map(with_batch_axis, parts))


def stack(rows: list[Any]) -> Any:
    """The result remembers its rows, so that a gradient reuses what was computed from them."""

    def fill(*arrays: Any) -> Any:
        result = np.empty((*shape, batch_size(arrays)), dtype)
        for index, array in enumerate(arrays):
            result[index] = array
        return result

    if not traced(rows):
        return np.stack(rows)
    shape, dtype = (len(rows), *rows[0].shape), np.result_type(*{each.dtype for each in rows})
    result = Traced(fill, *map(with_batch_axis, rows))
    result.rows, result.calls = rows, len(rows) // 4 + 1
    return result
