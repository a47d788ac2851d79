"""Graphs of a model's value variables, as functions of a chain's state."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import find_rng_nodes
from pytensor.compile import Mode
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors, applys_between, graph_inputs

#: The value of each value variable, by name.
type State = dict[str, NDArray[Any]]

#: Interpreting this many operations at every draw costs less than compiling them.
SMALL_GRAPH = 16


def free_inputs(graphs: Sequence[Variable]) -> list[Variable]:
    return [v for v in graph_inputs(graphs) if not isinstance(v, Constant | SharedVariable)]


def depends_on(graph: Variable, variables: Collection[Variable]) -> bool:
    return any(variable in variables for variable in ancestors([graph]))


def total(terms: Sequence[Variable]) -> Variable:
    sums = (pt.as_tensor(term, allow_xtensor_conversion=True).sum() for term in terms)
    return pt.add(pt.constant(np.float64(0)), *sums)


class StateFunction:
    """Compiled with ``compile_kwargs``, or interpreted if those are None."""

    def __init__(self, outputs: Sequence[Variable], compile_kwargs: Mapping[str, Any] | None):
        inputs = free_inputs(outputs)
        self._inputs = [(variable.name, variable.type.dtype) for variable in inputs]
        # Generators of our own, so that drawing leaves the model's as they were.
        fresh = {rng: pt.random.shared_rng(seed=None) for rng in find_rng_nodes(list(outputs))}
        self._rngs = list(fresh.values())
        options = {"mode": Mode("py", "fast_compile")} if compile_kwargs is None else compile_kwargs
        outputs = graph_replace(list(outputs), fresh) if fresh else list(outputs)
        self._function = compile_graph(inputs, outputs, on_unused_input="ignore", **options)
        self._function.trust_input = True

    def seed(self, rng: np.random.Generator) -> None:
        for shared in self._rngs:
            shared.set_value(np.random.default_rng(rng.integers(2**63)), borrow=True)

    def __call__(self, state: State) -> list[NDArray[Any]]:
        return self._function(*(np.asarray(state[name], dtype) for name, dtype in self._inputs))


class Parameters:
    """Graphs that are often constant or tiny, each evaluated no more often than it must be."""

    def __init__(self, graphs: Mapping[Any, Variable], compile_kwargs: Mapping[str, Any]) -> None:
        self._varying = [key for key, graph in graphs.items() if free_inputs([graph])]
        fixed = {key: graph for key, graph in graphs.items() if key not in self._varying}
        values = StateFunction(list(fixed.values()), None)({}) if fixed else []
        self.fixed = dict(zip(fixed, values, strict=True))
        outputs = [graphs[key] for key in self._varying]
        small = len(list(applys_between([], outputs))) <= SMALL_GRAPH
        self._function = outputs and StateFunction(outputs, None if small else compile_kwargs)

    def varying(self, state: State) -> dict[Any, NDArray[Any]]:
        if not self._function:
            return {}
        return dict(zip(self._varying, self._function(state), strict=True))

    def __call__(self, state: State) -> dict[Any, NDArray[Any]]:
        return self.fixed | self.varying(state)
