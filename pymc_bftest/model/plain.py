"""Plain tensors in place of the labelled ones of ``pymc.dims``.

`dims` rewrites a whole model with these. `density` needs them too, because the step method works
on the user's own model, whose value variables it cannot replace.
"""

from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import applys_between, graph_inputs
from pytensor.tensor.variable import TensorVariable


def has_dims(variable: Variable) -> bool:
    return hasattr(variable.type, "dims")


def plain_twin(variable: Variable) -> TensorVariable:
    return pt.TensorType(variable.type.dtype, variable.type.shape)(variable.name)


def like(variable: Variable, twin: TensorVariable) -> Variable:
    """``twin`` with the dimensions of ``variable``, if that has any."""
    if not has_dims(variable):
        return twin
    from pytensor.xtensor import as_xtensor  # slow to import, and only pymc.dims models need it

    return as_xtensor(twin, dims=variable.type.dims)


def as_tensors(graphs: Sequence[Variable]) -> list[TensorVariable]:
    """`lowered`, except that graphs with nothing to rewrite are not copied."""
    tensors = [pt.as_tensor(graph, allow_xtensor_conversion=True) for graph in graphs]
    labelled = any(has_dims(node.outputs[0]) for node in applys_between([], tensors))
    return lowered(tensors) if labelled else tensors


def lowered(graphs: Sequence[Variable]) -> list[TensorVariable]:
    """Copies over the same inputs, with every ``pymc.dims`` operation rewritten."""
    tensors = [pt.as_tensor(graph, allow_xtensor_conversion=True) for graph in graphs]
    inputs = [v for v in graph_inputs(tensors) if not isinstance(v, Constant)]
    copy = FunctionGraph(inputs, tensors, copy_inputs=False)
    return list(rewrite_graph(copy, include=("lower_xtensor",)).outputs)
