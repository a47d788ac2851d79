"""The shapes of random variables and of their values, without drawing them."""

import pymc as pm
from pymc.pytensorf import rvs_in_graph
from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.rewriting.shape import ShapeFeature
from pytensor.tensor.variable import TensorVariable

from pymc_bftest.model.batched import constant_values
from pymc_bftest.model.dims import as_tensors


def shape_of(rv: Variable) -> tuple[int, ...]:
    if None not in rv.type.shape:
        return tuple(rv.type.shape)
    graph = FunctionGraph(outputs=[rv.shape], features=[ShapeFeature()], clone=True)
    rewrite_graph(graph, include=("canonicalize",), exclude=("constant_folding",))
    return tuple(map(int, constant_values(graph.outputs)[0]))


def value_shapes(model: pm.Model) -> list[tuple[int, ...]]:
    """Each free variable's shape in the unconstrained space."""
    shapes = [_quick_shape(model, rv) for rv in model.free_RVs]
    if None not in shapes:
        return [shape or () for shape in shapes]
    by_name = model.eval_rv_shapes()
    return [tuple(map(int, by_name[model.rvs_to_values[rv].name])) for rv in model.free_RVs]


def _quick_shape(model: pm.Model, rv: Variable) -> tuple[int, ...] | None:
    """The shape in the common cases, which spares PyMC's compiling a function to find it."""
    value = model.rvs_to_values[rv]
    if None not in value.type.shape:
        return tuple(value.type.shape)
    op, transform = rv.owner.op, model.rvs_to_transforms[rv]
    if not isinstance(op, RandomVariable) or op.ndim_supp or getattr(transform, "ndim_supp", 0):
        return None
    size = op.size_param(rv.owner)
    if not isinstance(size, TensorVariable) or rvs_in_graph(size):
        return None
    return tuple(map(int, constant_values(as_tensors([size]))[0]))
