"""The callable that traces a graph on first use and runs it chunk by chunk."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pytensor.graph.basic import Variable

from pymc_bftest.graph.batched.elementwise import cast
from pymc_bftest.graph.batched.pointwise import CompiledLoop
from pymc_bftest.graph.batched.program import (
    Program,
    ShapeVariesError,
    placeholder,
    with_batch_axis,
)
from pymc_bftest.graph.batched.tracing import Tracer


def constant_values(outputs: Sequence[Variable]) -> list[Any]:
    """The present values of graphs that depend on constants and shared variables only."""
    with np.errstate(all="ignore"):
        return Tracer().trace(outputs, {})


class BatchedFunction:
    """``outputs`` as a function of ``inputs``, each with a leading batch axis.

    Shared variables are read at the first call. A failed parameter check gives -inf for its own
    point, as in PyMC. Everything is computed in double precision.
    """

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)
        self._programs: dict[Any, Program | CompiledLoop] = {}

    @property
    def cost(self) -> float:
        """The work for one point. Unless the inputs' shapes are static, call the function first."""
        if not self._programs:
            self(*(np.ones((1, *variable.type.shape)) for variable in self.inputs))
        return next(reversed(self._programs.values())).cost

    def __call__(self, *arrays: ArrayLike) -> list[NDArray[Any]]:
        batches = [
            cast(np.asarray(array), variable.type.dtype)
            for array, variable in zip(arrays, self.inputs, strict=True)
        ]
        shapes = tuple(batch.shape[1:] for batch in batches)
        with np.errstate(all="ignore"):
            try:
                if shapes not in self._programs:
                    self._programs[shapes] = self._trace(batches)
                return _run(self._programs[shapes], batches)
            except ShapeVariesError:
                self._programs[shapes] = CompiledLoop(self.inputs, self.outputs)
                return _run(self._programs[shapes], batches)

    def _trace(self, batches: list[NDArray[Any]]) -> Program:
        examples = [b[0] if len(b) else np.ones(b.shape[1:], b.dtype) for b in batches]
        inputs = [placeholder(np.array(example)) for example in examples]
        outputs = Tracer().trace(self.outputs, dict(zip(self.inputs, inputs, strict=True)))
        return Program(inputs, [with_batch_axis(output) for output in outputs])


def _run(program: Program | CompiledLoop, batches: list[NDArray[Any]]) -> list[NDArray[Any]]:
    size = len(batches[0]) if batches else 1
    if size == 0:
        one_point = _run(program, [np.ones((1, *b.shape[1:]), b.dtype) for b in batches])
        return [result[:0] for result in one_point]
    columns = [np.moveaxis(batch, 0, -1) for batch in batches]
    results: list[NDArray[Any]] = []
    for start in range(0, size, program.chunk):
        chunk = slice(start, start + program.chunk)
        values = program(*(np.ascontiguousarray(column[..., chunk]) for column in columns))
        results = results or [np.empty((*v.shape[:-1], size), v.dtype) for v in values]
        for result, value in zip(results, values, strict=True):
            result[..., chunk] = value
    return [np.moveaxis(result, -1, 0) for result in results]
