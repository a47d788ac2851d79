"""One of the models that a spike-and-slab prior averages over."""

from collections.abc import Mapping

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.truncated import TruncatedRV
from pymc.model.fgraph import fgraph_from_model, model_free_rv, model_from_fgraph, model_observed_rv
from pytensor.graph.fg import FunctionGraph
from pytensor.tensor import TensorVariable as Tensor
from pytensor.tensor.random.op import RandomVariable

from pymc_bftest.arguments import IntArray
from pymc_bftest.distributions.reading import fixed_shape, spike_and_slab_variables, untruncated


def fix_inclusion(model: pm.Model, patterns: Mapping[str, ArrayLike]) -> pm.Model:
    """A copy in which each named variable's indicators are observed to be ``patterns[name]``.

    Its evidence is p(data, pattern), so the evidences of all patterns sum to the model's. The
    slab becomes a vector of the included elements, and goes if there are none. A slab that cannot
    be indexed, such as a mixture, stays whole; its excluded elements integrate to 1.
    """
    fgraph, memo = fgraph_from_model(_without_initvals(model))
    for variable in spike_and_slab_variables(model):
        if variable.name not in patterns:
            continue
        pattern = np.reshape(patterns[variable.name], fixed_shape(variable.indicator))
        observed = pt.constant(pattern.astype("int8"))
        old = memo[variable.indicator]
        new = model_observed_rv(old.owner.inputs[0], observed, old.name, *old.owner.op.dims)
        _replace(fgraph, old, observed, new)
        kept = np.flatnonzero(observed.data.ravel()[variable.groups])
        _shrink(fgraph, memo[variable.slab], kept, variable.groups.shape)
    return model_from_fgraph(fgraph, mutate_fgraph=True)


def _without_initvals(model: pm.Model) -> pm.Model:
    """A view of the model that PyMC agrees to clone."""
    view = object.__new__(type(model))
    view.__dict__ = model.__dict__ | {"rvs_to_initial_values": dict.fromkeys(model.free_RVs)}
    return view


def _shrink(fgraph: FunctionGraph, old: Tensor, kept: IntArray, shape: tuple[int, ...]) -> None:
    rv, value = old.owner.inputs
    flat = pt.zeros(int(np.prod(shape)), dtype=rv.dtype)
    if not len(kept):
        _replace(fgraph, old, flat.reshape(shape), None)
    elif (part := _elements(rv, kept, shape)) is not None:
        new = model_free_rv(part, part.type(value.name), old.owner.op.transform, old.name)
        _replace(fgraph, old, flat[kept].set(new).reshape(shape), new)


def _replace(fgraph: FunctionGraph, old: Tensor, use: Tensor, entry: Tensor | None) -> None:
    """Give the clients of ``old`` the value ``use``, and its place in the model to ``entry``."""
    if entry is not None:
        fgraph.add_output(entry, import_missing=True)
    fgraph.remove_output(fgraph.outputs.index(old))
    fgraph.replace(old, old.type.filter_variable(use), import_missing=True)


def _elements(rv: Tensor, kept: IntArray, shape: tuple[int, ...]) -> Tensor | None:
    """The law of some elements of ``rv``, if its parameters are all elementwise."""

    def pick(parameter: Tensor) -> Tensor:
        if all(parameter.type.broadcastable):
            return parameter.squeeze()
        return pt.broadcast_to(parameter, shape).ravel()[kept]

    op, size = rv.owner.op, (len(kept),)
    if isinstance(op, TruncatedRV):
        base, lower, upper = untruncated(rv)
        part = _elements(base, kept, shape)
        bounds = (pick(lower), pick(upper))
        return None if part is None else op.rv_op(part, *bounds, op.max_n_steps, size=size)
    symbolic = isinstance(op, SymbolicRandomVariable) and "[size]" in (op.extended_signature or "")
    if not (symbolic or isinstance(op, RandomVariable)) or any(op.ndims_params):
        return None
    params = [pick(parameter) for parameter in op.dist_params(rv.owner)]
    if symbolic:
        return op.rebuild_rv(*params, size=size) if hasattr(op, "rv_op") else None
    return op.make_node(pt.random.shared_rng(seed=None), size, *params).default_output()
