"""Evaluation one point at a time, for operations and graphs that have no batched form."""

import math
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

import numpy as np
import pytensor
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode, get_default_mode
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import applys_between, graph_inputs
from pytensor.link.basic import PerformLinker
from pytensor.link.vm import VMLinker
from pytensor.tensor.rewriting.shape import ShapeFeature

from pymc_bftest.model.batched.program import ShapeVariesError, Traced
from pymc_bftest.model.ops import class_name, is_a
from pymc_bftest.numerics.machine import LOOP_COST

#: The work of compiling a graph, and of each operation in it.
COMPILE_COST, COMPILE_COST_PER_NODE = 1e9, 2e7
#: How many times as fast a graph runs once it is compiled.
COMPILED_SPEED = 50
#: The work of one call to a function, with the Python around it.
PYTHON_CALL_COST = 300
#: Rewrites that change no value. In Python they slow a graph down, or look for a compiler.
_FOR_SPEED_ONLY = ("fusion", "inplace", "BlasOpt", "cxx_only", "local_pow_to_nested_squaring")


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
    """The node's outputs, by a loop over the batch."""
    perform, one_at_a_time = _NanOnFailure(performer(node)), threading.Lock()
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

    outputs = Traced(loop, *(values[i] for i in traced), cost=0)
    outputs.cost = work_of(loop, [values[i].example for i in traced])
    return [Traced(itemgetter(i), outputs) for i in range(len(node.outputs))]


def work_of(function: Callable[..., Any], arguments: Sequence[Any]) -> float:
    """The work of code that we cannot read, from the calls that it makes. It must have run before.

    Unlike its time, that count is the same in every run. It is rounded in case a cache changes it.
    """
    calls, previous = 0, sys.getprofile()

    def count(frame: Any, event: str, _: Any) -> None:
        nonlocal calls
        calls += event.endswith("call")

    sys.setprofile(count)
    try:
        function(*arguments)
    finally:
        sys.setprofile(previous if callable(previous) else None)
    work = max(LOOP_COST, PYTHON_CALL_COST * calls) + 10 * sum(map(np.size, arguments))
    return 2.0 ** round(math.log2(work))


class _NanOnFailure:
    """Once a function has worked, a point at which it raises gets NaN, which the checks count.

    A solver or an operation of the user's may reject the extreme points that a search tries.
    """

    def __init__(self, function: Callable[..., list[Any]]) -> None:
        self._function = function
        self._last: list[Any] = []

    def __call__(self, *values: Any) -> list[Any]:
        try:
            self._last = self._function(*values)
        except Exception:
            if not self._last or any(np.asarray(each).dtype.kind != "f" for each in self._last):
                raise
            return [np.full(np.shape(each), np.nan) for each in self._last]
        return self._last


class PointwiseFunction:
    """PyTensor's own evaluation of a whole graph, with the interface of a `Program`.

    It starts in Python, which is ready at once, and is compiled once the work done and
    expected in Python passes that of compiling.
    """

    chunk = 64
    releases_lock = False
    calls = 0

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self._inputs, self._outputs = list(inputs), list(outputs)
        self._interpreted = _NanOnFailure(in_python(inputs, outputs, rewrite=True))
        self._compiled: Callable[..., list[Any]] | None = None
        nodes = list(applys_between([], outputs))
        self._compiles_well = all(class_name(node.op) for node in nodes)
        self._work_before_compiling = COMPILE_COST + COMPILE_COST_PER_NODE * len(nodes)
        self._python_cost, self._compiled_works = 0.0, False

    @property
    def cost(self) -> float:
        """That of a long run, in which the graph is compiled."""
        return LOOP_COST + self._python_cost / (COMPILED_SPEED if self._compiles_well else 1)

    def expect(self, points: int) -> None:
        """Compile now if so many more points would take longer in Python."""
        if points * self._python_cost > self._work_before_compiling:
            self._work_before_compiling = math.inf
            # Not every operation compiles, and Python can do them all.
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                self._compiled = _function(self._inputs, self._outputs, get_default_mode())

    def __call__(self, *arrays: Any) -> list[Any]:
        points = range(arrays[0].shape[-1] if arrays else 1)
        rows = [self.at(*(array[..., point] for array in arrays)) for point in points]
        return [np.stack(output, axis=-1) for output in zip(*rows, strict=True)]

    def at(self, *values: Any) -> list[Any]:
        """The outputs at one point."""
        typed = [np.array(x, v.type.dtype) for x, v in zip(values, self._inputs, strict=True)]
        self.expect(1)
        if self._compiled:
            try:
                results = self._compiled(*typed)
            except Exception:
                self._compiled = self._compiled if self._compiled_works else None
            else:
                self._compiled_works = True
                return results
        results = self._interpreted(*typed)
        self._python_cost = self._python_cost or work_of(self._interpreted, typed)
        self._work_before_compiling -= self._python_cost
        return results


class PointwiseOp(Op):
    """A graph as one operation, which PyTensor evaluates and none of our code looks into."""

    def __init__(self, graph: Variable) -> None:
        self.inputs = [v for v in graph_inputs([graph]) if not isinstance(v, Constant)]
        copies = [variable.type() for variable in self.inputs]
        inner = clone_replace(graph, dict(zip(self.inputs, copies, strict=True)))
        self._function = PointwiseFunction(copies, [inner])
        self.itypes, self.otypes = [each.type for each in copies], [graph.type]

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        outputs[0][0] = np.array(self._function.at(*inputs)[0], self.otypes[0].dtype)


def rewritten(graphs: Sequence[Variable]) -> list[Variable]:
    """Copies with the rewrites on which PyMC's densities rely to stay finite in their tails."""
    inputs = [v for v in graph_inputs(graphs) if not isinstance(v, Constant)]
    copy = FunctionGraph(inputs, list(graphs), features=[ShapeFeature()], copy_inputs=False)
    stages = ("canonicalize", "stabilize", "specialize")
    with warnings.catch_warnings(action="ignore"):
        return list(rewrite_graph(copy, include=stages, exclude=_FOR_SPEED_ONLY).outputs)


def in_python(
    inputs: Sequence[Variable], outputs: Sequence[Variable], *, rewrite: bool
) -> Callable[..., list[Any]]:
    """A PyTensor function that needs no compiler. A failed parameter check gives -inf."""
    return _function(inputs, outputs, python_mode(outputs, rewrite=rewrite))


def python_mode(outputs: Sequence[Variable], *, rewrite: bool) -> Mode:
    query = RewriteDatabaseQuery(["fast_run" if rewrite else "minimum_compile"])
    # Only the VM skips a branch that is not taken, but its first use compiles C for half a second.
    lazy = any(is_a(node.op, "IfElse") for node in applys_between([], outputs))
    linker = VMLinker(use_cloop=False, c_thunks=False) if lazy else PerformLinker()
    mode = Mode(linker, query.excluding(*_FOR_SPEED_ONLY))
    return mode.register((dfs_rewriter(_inline), 49))


@node_rewriter([OpFromGraph])
def _inline(graph: FunctionGraph, node: Apply) -> list[Variable]:
    """Left whole, such an operation compiles its inner graph."""
    return inline_ofg_node(node)


def _function(
    inputs: Sequence[Variable], outputs: Sequence[Variable], mode: Mode
) -> Callable[..., list[Any]]:
    # PyMC's own compile drops the checks inside the context of a model that has them off.
    checks = dfs_rewriter(local_check_parameter_to_ninf_switch)
    mode = mode.register((checks, 0.1))
    return pytensor.function(list(inputs), list(outputs), mode=mode, on_unused_input="ignore")
