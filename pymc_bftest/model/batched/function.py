"""The callable that traces a graph on first use and runs it chunk by chunk."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pytensor.graph.basic import Variable
from threadpoolctl import ThreadpoolController

from pymc_bftest.model.batched.elementwise import cast
from pymc_bftest.model.batched.pointwise import PointwiseFunction
from pymc_bftest.model.batched.program import Program, placeholder, with_batch_axis
from pymc_bftest.model.batched.rounding import perturbed
from pymc_bftest.model.batched.tracing import Tracer

#: Python's lock is held between NumPy calls, so more threads than this would only wait.
MOST_THREADS = 4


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
        self._programs: dict[Any, Program | PointwiseFunction] = {}

    @property
    def cost(self) -> float:
        """The work for one point. Unless the inputs' shapes are static, call the function first."""
        if not self._programs:
            self(*(np.ones((1, *variable.type.shape)) for variable in self.inputs))
        return next(reversed(self._programs.values())).cost

    def __call__(self, *arrays: ArrayLike) -> list[NDArray[Any]]:
        batches, shapes = self._batches(arrays)
        with np.errstate(all="ignore"):
            if not isinstance(self._programs.get(shapes), PointwiseFunction):
                # Whatever our own evaluation cannot do, PyTensor's may, so no failure is final.
                with suppress(Exception):
                    if shapes not in self._programs:
                        self._programs[shapes] = self._trace(batches)
                    return _run(self._programs[shapes], batches)
                self._programs[shapes] = PointwiseFunction(self.inputs, self.outputs)
            return _run(self._programs[shapes], batches)

    def with_rounding_errors(self, *arrays: ArrayLike) -> Iterator[list[NDArray[Any]]]:
        """The outputs as they might be in exact arithmetic. Call the function itself first."""
        batches, shapes = self._batches(arrays)
        if isinstance(program := self._programs[shapes], Program):
            for sign in (1, -1):
                yield _run(perturbed(program, sign), batches)

    def _batches(self, arrays: Sequence[ArrayLike]) -> tuple[list[NDArray[Any]], tuple[Any, ...]]:
        batches = [
            cast(np.asarray(array), variable.type.dtype)
            for array, variable in zip(arrays, self.inputs, strict=True)
        ]
        return batches, tuple(batch.shape[1:] for batch in batches)

    def _trace(self, batches: list[NDArray[Any]]) -> Program:
        examples = [b[0] if len(b) else np.ones(b.shape[1:], b.dtype) for b in batches]
        inputs, tracer = [placeholder(np.array(example)) for example in examples], Tracer()
        outputs = tracer.trace(self.outputs, dict(zip(self.inputs, inputs, strict=True)))
        return Program(inputs, [with_batch_axis(output) for output in outputs], tracer.looped)


def _run(program: Program | PointwiseFunction, batches: list[NDArray[Any]]) -> list[NDArray[Any]]:
    size = len(batches[0]) if batches else 1
    if size == 0:
        one_point = _run(program, [np.ones((1, *b.shape[1:]), b.dtype) for b in batches])
        return [result[:0] for result in one_point]
    columns = [np.moveaxis(batch, 0, -1) for batch in batches]
    chunks = [slice(start, start + program.chunk) for start in range(0, size, program.chunk)]

    def run(chunk: slice) -> list[Any]:
        with np.errstate(all="ignore"):  # each thread has its own
            return program(*(np.ascontiguousarray(column[..., chunk]) for column in columns))

    results: list[NDArray[Any]] = []
    with _mapper(threaded=program.releases_lock and len(chunks) >= 8) as map_:
        for chunk, values in zip(chunks, map_(run, chunks), strict=True):
            results = results or [np.empty((*v.shape[:-1], size), v.dtype) for v in values]
            for result, value in zip(results, values, strict=True):
                result[..., chunk] = value
    return [np.moveaxis(result, -1, 0) for result in results]


@contextmanager
def _mapper(*, threaded: bool) -> Iterator[Callable[..., Iterator[Any]]]:
    """Borrow the threads that BLAS may use, so that limits such as OMP_NUM_THREADS hold."""
    threads = max((pool["num_threads"] for pool in _blas().info()), default=1) if threaded else 1
    if threads == 1:
        yield map
        return
    workers = ThreadPoolExecutor(min(threads, MOST_THREADS))
    try:
        with _blas().limit(limits=1):
            yield workers.map
    finally:
        workers.shutdown(cancel_futures=True)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
