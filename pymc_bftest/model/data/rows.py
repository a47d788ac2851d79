"""A model's observed values as rows of a table, beside whatever else tells them apart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.traversal import walk
from pytensor.tensor import TensorVariable
from scipy import sparse

from pymc_bftest.arguments import FloatArray
from pymc_bftest.model.data.observations import Outcome, observed_outcomes, stated_outcomes
from pymc_bftest.model.data.potentials import PotentialData, varying
from pymc_bftest.model.dists import constant, is_random, operation, read_dist, value_inputs
from pymc_bftest.model.ops import is_a
from pymc_bftest.model.shapes import shape_of

#: No more of a table than this is read.
VALUES_READ, COLUMNS_READ = 10**7, 500
#: They treat every row alike, so a row's place among the others does not matter to them.
_ROW_WISE = (
    *("Elemwise", "DimShuffle", "Alloc", "SpecifyShape", "ViewOp", "CheckAndRaise", "Dot"),
    *("AdvancedSubtensor", "AdvancedSubtensor1", "CAReduce", "Softmax", "LogSoftmax"),
    *("StructuredDot", "Shape", "Shape_i"),
)


@dataclass(frozen=True, eq=False)
class ObservedRows:
    """Every column has an entry for each of the ``values``."""

    values: FloatArray
    #: The model's other data: predictors, group indices, numbers of trials, bounds.
    predictors: list[FloatArray]
    #: The positions that the model depends on, as time in a series or the column of a matrix.
    places: list[FloatArray]
    #: Which observed variable holds the value.
    variable: FloatArray
    #: Whether the model depends on a value's row through these columns alone.
    complete: bool


def read_rows(model: pm.Model, potential_names: Sequence[str]) -> ObservedRows:
    dists = {rv: read_dist(rv) for rv in model.observed_RVs}
    potentials = [p for p in model.potentials if p.name in potential_names]
    held = {p.name: PotentialData(p, model.basic_RVs) for p in potentials}
    outcomes = [*observed_outcomes(model, dists), *stated_outcomes(held)]
    sizes = [outcome.values.size for outcome in outcomes]
    room = int(np.clip(VALUES_READ // max(sum(sizes), 1), 4, COLUMNS_READ))
    predictors, places = zip(*(_columns(outcome, room) for outcome in outcomes), strict=True)
    plain = all(data.stated for data in held.values()) and not any(map(_has_gaps, outcomes))
    return ObservedRows(
        values=np.concatenate([outcome.values.ravel() for outcome in outcomes]),
        predictors=list(islice(_joined(predictors, sizes), room)),
        places=list(_joined(places, sizes)),
        variable=np.repeat(np.arange(len(sizes), dtype=float), sizes),
        complete=plain and sum(map(len, predictors)) < room,
    )


def _has_gaps(outcome: Outcome) -> bool:
    """Missing values were left out, so the rest no longer line up with the predictors."""
    dist = outcome.dist
    return dist is not None and (dist.partial or outcome.values.ndim != outcome.source.ndim)


def _joined(parts: Sequence[list[FloatArray]], sizes: list[int]) -> Iterator[FloatArray]:
    """Variables that were split from one table have the same columns. Any others are padded."""
    if len(set(map(len, parts))) == 1:
        yield from map(np.concatenate, zip(*parts, strict=True))
        return
    for columns, end, size in zip(parts, np.cumsum(sizes), sizes, strict=True):
        for column in columns:
            yield np.pad(column, (end - size, sum(sizes) - end), constant_values=-np.inf)


def _columns(outcome: Outcome, room: int) -> tuple[list[FloatArray], list[FloatArray]]:
    data, source = outcome.values, outcome.source
    random = varying([source])
    graph = list(walk([source], lambda v: value_inputs(v) if v in random else []))
    tensors = [v for v in graph if v not in random and getattr(v.type, "ndim", 0) > 0]
    aligned = (column for v in tensors for column in _aligned(constant(v), data.shape))
    predictors = list(islice((c for c in aligned if (c != c[0]).any()), room))

    n_joint = getattr(source.owner.op, "ndim_supp", 0) or 0
    axes = set(range(data.ndim - n_joint, data.ndim))
    for variable in graph[1:]:
        if variable in random and isinstance(variable, TensorVariable):
            lengths = _lengths_by_place(variable)
            axes |= {axis for axis, n in enumerate(data.shape) if {n, None} & lengths}
    indices = np.indices(data.shape, float, sparse=True)
    places: list[FloatArray] = [
        indices[axis] for axis in sorted(axes) if axis >= 0 and data.shape[axis] > 1
    ]
    if 0 < n_joint < data.ndim:
        # Values that are drawn together stay together.
        weights = np.random.default_rng(0).random(data.shape[-n_joint:])
        places.append((data * weights).sum(tuple(range(-n_joint, 0)), keepdims=True))
    return predictors, [np.broadcast_to(place, data.shape).ravel() for place in places]


def _lengths_by_place(variable: TensorVariable) -> set[int | None]:
    """The lengths of the axes along which it may treat each place differently; None if unknown."""
    if is_random(variable):
        return set(shape_of(variable)) if variable.name or variable.owner.op.ndim_supp else set()
    row_wise = is_a(variable.owner.op, *_ROW_WISE) or is_a(operation(variable), "Dot")
    return set() if row_wise else set(variable.type.shape)


def _aligned(array: Any, shape: tuple[int, ...]) -> Iterator[FloatArray]:
    """The columns of an array that has an entry for each value, or for each index of one axis."""
    if sparse.issparse(array):
        array = array.toarray() if np.prod(array.shape) <= VALUES_READ else array.argmax(axis=1)
    array = np.real(np.asarray(array))
    if array.size < 2 or not shape:
        return
    if array.shape[: len(shape)] == shape:
        yield from (column.astype(float) for column in array.reshape(np.prod(shape), -1).T)
        return
    for axis, length in enumerate(shape):
        if length > 1 and length in array.shape:
            table = np.moveaxis(array, array.shape.index(length), -1).reshape(-1, length)
            along = [length if other == axis else 1 for other in range(len(shape))]
            for column in table:
                yield np.broadcast_to(column.reshape(along), shape).ravel().astype(float)
