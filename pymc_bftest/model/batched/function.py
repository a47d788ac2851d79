"""The callable that traces a graph on first use and runs it chunk by chunk."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial, reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pytensor.graph.basic import Variable
from threadpoolctl import ThreadpoolController

from pymc_bftest.model.batched.elementwise import cast
from pymc_bftest.model.batched.ode import SOLVER_ERROR
from pymc_bftest.model.batched.pointwise import PointwiseFunction
from pymc_bftest.model.batched.program import Program, Traced, placeholder, with_batch_axis
from pymc_bftest.model.batched.tracing import Tracer
from pymc_bftest.model.ops import ROUNDINGS
from pymc_bftest.numerics.machine import CALL_COST, EPSILON, MAX_BATCH_ELEMENTS, TINY, chunks

#: Python's lock is held between NumPy calls, so more threads than this would only wait.
MOST_THREADS = 4
#: Functions that keep whole numbers whole. Their zeros are exact, and comparisons rely on that.
EXACT = {"", "Abs", "Add", "Clip", "Maximum", "Minimum", "Mod", "Mul", "Neg", "Sqr", "Sub"}
EXACT |= {"Switch", *ROUNDINGS}
#: Functions that are zero or infinite at ordinary arguments.
NO_UNDERFLOW = (EXACT - {"Mul", "Sqr"}) | {"GammaLn", "Log", "Log10", "Log2", "Log1mexp"}
_STRONG = {
    "Mul": lambda a, b: np.where((a == 0) | (b == 0), 0, a * b),
    "TrueDiv": lambda a, b: np.where(a == 0, 0, a / b),
}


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
        self._strong: dict[Any, Program] = {}

    @property
    def cost(self) -> float:
        """The work for one point. Unless the inputs' shapes are static, call the function first."""
        return self._latest.cost

    @property
    def overhead(self) -> float:
        """The work for one call, however few its points."""
        return self._latest.calls * CALL_COST / 2

    @property
    def _latest(self) -> Program | PointwiseFunction:
        if not self._programs:
            self(*(np.ones((1, *variable.type.shape)) for variable in self.inputs))
        return next(reversed(self._programs.values()))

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
                yield _run(_perturbed(program, sign), batches)

    def with_strong_zeros(self, *arrays: ArrayLike) -> list[NDArray[Any]]:
        """The outputs if zero times anything is zero. Call the function itself first.

        A gradient multiplies the slope of a branch that is not taken by zero, though it may be NaN.
        """
        batches, shapes = self._batches(arrays)
        if isinstance(program := self._programs[shapes], Program):
            if shapes not in self._strong:
                self._strong[shapes] = program.with_functions(
                    lambda step: _STRONG.get(step.kind, step.function)
                )
            program = self._strong[shapes]
        return _run(program, batches)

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
    if isinstance(program, PointwiseFunction):
        program.expect(size)
    columns = [batch.transpose(*range(1, batch.ndim), 0) for batch in batches]
    parts = list(chunks(size, 1, program.chunk))
    _keep_freed_memory()

    def run(chunk: slice) -> list[Any]:
        with np.errstate(all="ignore"):  # each thread has its own
            return program(*(np.ascontiguousarray(column[..., chunk]) for column in columns))

    results: list[NDArray[Any]] = []
    with _mapper(threaded=program.releases_lock and len(parts) >= 8) as map_:
        for chunk, values in zip(parts, map_(run, parts), strict=True):
            results = results or [np.empty((*v.shape[:-1], size), v.dtype) for v in values]
            for result, value in zip(results, values, strict=True):
                result[..., chunk] = value
    return [result.transpose(-1, *range(result.ndim - 1)) for result in results]


@cache
def _keep_freed_memory() -> None:
    """Glibc returns memory to the system once twice the largest block yet freed lies idle.

    Each chunk would then fault its pages in afresh, which doubles its time. This block, just under
    the 32 MB that glibc counts, is never touched.
    """
    np.empty(MAX_BATCH_ELEMENTS - 1024)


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


def _perturbed(program: Program, sign: int) -> Program:
    """A copy that moves each difference by its rounding error, in the direction of ``sign``.

    Digits are lost when nearly equal numbers are subtracted, as in 1 + erf(x), or when a value
    underflows or overflows, as in log(sum(exp(x))); the copy keeps such values in range. The result
    then changes, whereas a true edge of the support stays where it is.
    """
    rounded: set[int] = set()
    for step in program.steps:
        if step.kind not in EXACT or any(id(argument) in rounded for argument in step.arguments):
            rounded.add(id(step))

    def function_of(step: Traced) -> Callable[..., Any]:
        if id(step) not in rounded or not step.kind or step.dtype != np.float64:
            return step.function
        if step.kind in ("Add", "Sub"):
            return partial(_difference, step.function, sign)
        if step.kind == "ODE":
            return lambda *inputs: step.function(*inputs) * (1 + sign * SOLVER_ERROR)
        if step.kind == "Log1p":
            return lambda x: np.log1p(x * (1 - EPSILON))
        if step.kind in ("Prod", "Det"):
            return lambda x: _within_range(step.function(x), np.True_)
        return step.function if step.kind in NO_UNDERFLOW else partial(_bounded, step.function)

    return program.with_functions(function_of)


def _difference(function: Callable[..., Any], sign: int, a: Any, b: Any) -> Any:
    result, size = function(a, b), np.abs(a)
    return np.where(np.abs(result) < size / 2, result + sign * EPSILON * size, result)


def _bounded(function: Callable[..., Any], *arguments: Any) -> Any:
    ordinary = reduce(np.logical_and, (np.isfinite(a) & (a != 0) for a in arguments))
    return _within_range(function(*arguments), ordinary)


def _within_range(result: Any, where: Any) -> Any:
    return np.where(where, np.copysign(np.abs(result).clip(TINY, 1 / TINY), result), result)
