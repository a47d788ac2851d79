"""The shape of a random variable, without drawing it."""

from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.tensor.rewriting.shape import ShapeFeature

from pymc_bftest.graph.batched import constant_values


def shape_of(rv: Variable) -> tuple[int, ...]:
    if None not in rv.type.shape:
        return tuple(rv.type.shape)
    graph = FunctionGraph(outputs=[rv.shape], features=[ShapeFeature()], clone=True)
    rewrite_graph(graph, include=("canonicalize",), exclude=("constant_folding",))
    return tuple(map(int, constant_values(graph.outputs)[0]))
