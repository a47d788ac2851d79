"""Evaluation one point at a time, for operations and graphs that have no batched form."""

import threading
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from pymc.pytensorf import compile as compile_function
from pytensor.graph.basic import Apply, Variable

from pymc_bftest.graph.batched.program import ShapeVariesError, Traced

#: The cost of one call from Python, in array elements.
LOOP_COST = 10_000


def performer(node: Apply) -> Callable[..., list[Any]]:
    """PyTensor's own Python implementation of ``node``."""
    node = Apply(node.op, [v.type() for v in node.inputs], [v.type() for v in node.outputs])
    storage: dict[Variable, list[Any]] = {v: [None] for v in [*node.inputs, *node.outputs]}
    computed = {variable: [True] for variable in storage}
    thunk = node.op.make_thunk(node, storage, computed, [], impl="py")

    def perform(*values: Any) -> list[Any]:
        for variable, value in zip(node.inputs, values, strict=True):
            storage[variable][0] = value
        for variable in node.outputs:
            storage[variable][0] = None
        thunk()
        return [as_value(storage[variable][0]) for variable in node.outputs]

    return perform


def as_value(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, np.generic | int | float) else value


def looped(node: Apply, values: Sequence[Any]) -> list[Traced]:
    perform, one_at_a_time = performer(node), threading.Lock()
    traced = [i for i, value in enumerate(values) if isinstance(value, Traced)]
    shapes: list[tuple[int, ...]] = []

    def loop(*arrays: Any) -> list[Any]:
        results = []
        for point in range(arrays[0].shape[-1]):
            arguments = list(values)
            for i, array in zip(traced, arrays, strict=True):
                arguments[i] = np.array(array[..., point], dtype=node.inputs[i].type.dtype)
            with one_at_a_time:
                results.append(perform(*arguments))
            shapes[:] = shapes or map(np.shape, results[0])
            numeric = all(isinstance(result, np.ndarray) for result in results[-1])
            if not numeric or list(map(np.shape, results[-1])) != shapes:
                raise ShapeVariesError
        return [np.stack(output, axis=-1) for output in zip(*results, strict=True)]

    outputs = Traced(loop, *(values[i] for i in traced), cost=LOOP_COST)
    return [Traced(itemgetter(i), outputs) for i in range(len(node.outputs))]


class CompiledLoop:
    """Stands in for a `Program` when shapes inside the graph change from point to point."""

    chunk = 256
    releases_lock = False
    cost = float(LOOP_COST)

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self._dtypes = [variable.type.dtype for variable in inputs]
        self._function = compile_function(list(inputs), list(outputs), on_unused_input="ignore")

    def __call__(self, *arrays: Any) -> list[Any]:
        rows = [
            self._function(*map(np.array, (array[..., point] for array in arrays), self._dtypes))
            for point in range(arrays[0].shape[-1])
        ]
        return [np.stack(output, axis=-1) for output in zip(*rows, strict=True)]
