"""Copies of a model: edited ones, with a graph of their own, and views that share its graph."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.transforms import Transform
from pymc.model import fgraph as model_graph
from pytensor.graph.basic import Variable
from pytensor.tensor.random.op import RandomVariable

from pymc_bftest.arguments import IntArray
from pymc_bftest.model import compat
from pymc_bftest.model.dists import read_dist


class ModelEditor:
    """Collects changes to a copy of ``model``; `finish` returns the copy."""

    def __init__(self, model: pm.Model) -> None:
        self._graph = compat.graph_of(model)

    def __getitem__(self, name: str) -> Variable:
        return next(entry for entry in self._graph.outputs if entry.owner.op.name == name)

    @property
    def free_names(self) -> list[str]:
        ops = (node.op for node in self._graph.toposort())
        return [op.name for op in ops if isinstance(op, model_graph.ModelFreeRV)]

    def distribution(self, name: str) -> Variable:
        return self[name].owner.inputs[0]

    def transform(self, name: str) -> Any:
        return self[name].owner.op.transform

    def add_free(self, name: str, distribution: Variable, transform: Any) -> Variable:
        if transform is None:
            value = distribution.type(name)
        else:
            value = transform.forward(distribution, *distribution.owner.inputs)
            value = value.type(f"{name}_{transform.name}__")
        return self._add(model_graph.model_free_rv(distribution, value, transform, name))

    def add_potential(self, name: str, log_weight: Variable) -> None:
        self._add(model_graph.model_potential(log_weight, name))

    def add_data(self, shared: Variable) -> Variable:
        self._add(compat.model_data(shared, shared.name))
        return shared

    def determine(self, name: str, expression: Any) -> None:
        """Turn a free variable into a Deterministic."""
        old = self[name]
        expression = old.type.filter_variable(pt.cast(pt.as_tensor(expression), old.dtype))
        self._graph.remove_output(self._graph.outputs.index(old))
        self._add(model_graph.model_deterministic(expression.copy(), name, *old.owner.op.dims))
        if old in self._graph.variables:
            self._graph.replace(old, expression, import_missing=True)

    def redistribute(self, name: str, distribution: Variable) -> None:
        """Give a free variable another distribution of the same shape."""
        old = self[name]
        new = old.owner.op(distribution, old.owner.inputs[1])
        self._graph.replace(old, new, import_missing=True)

    def finish(self) -> pm.Model:
        return model_graph.model_from_fgraph(self._graph, mutate_fgraph=True)

    def _add(self, entry: Variable) -> Variable:
        self._graph.add_output(entry, import_missing=True)
        return entry


def rebuilt(
    rv: Variable, change: Callable[[str, Variable], Variable], size: Any = None
) -> Variable | None:
    """The same family with ``change(name, parameter)`` for each parameter; None if PyMC cannot."""
    op, dist = rv.owner.op, read_dist(rv)
    if isinstance(op, TruncatedRV):
        base = rebuilt(dist.values["dist"], change, size)
        bounds = [change(name, dist.values[name]) for name in ("lower", "upper")]
        size = rv.shape if size is None else size
        return None if base is None else op.rv_op(base, *bounds, op.max_n_steps, size=size)
    symbolic = isinstance(op, SymbolicRandomVariable) and "[size]" in (op.extended_signature or "")
    if not (isinstance(op, RandomVariable) or (symbolic and hasattr(op, "rv_op"))):
        return None
    size = op.size_param(rv.owner) if size is None else size
    parameters = [change(p.name, p.value) for p in dist.parameters]
    if symbolic:
        return op.rebuild_rv(*parameters, size=size)
    return op.make_node(pt.random.shared_rng(seed=None), size, *parameters).default_output()


def elements(rv: Variable, chosen: IntArray, shape: tuple[int, ...]) -> Variable | None:
    """The distribution of some flat positions of ``rv``, if its parameters are all elementwise."""

    def pick(name: str, parameter: Variable) -> Variable:
        if all(parameter.type.broadcastable):
            return parameter.squeeze()
        return pt.broadcast_to(parameter, shape).ravel()[np.asarray(chosen)]

    dist = read_dist(rv)
    inner = dist.components[0].rv if dist.kind == "Truncated" else rv
    if not dist.family or any(getattr(inner.owner.op, "ndims_params", None) or [1]):
        return None
    return rebuilt(rv, pick, (len(chosen),))


def with_transforms(
    model: pm.Model, transforms: Mapping[Variable, Transform], data: Any = None
) -> pm.Model:
    """The whole model, with other transforms on some free variables, and perhaps other data."""
    view = _with_variables(model, model.basic_RVs, transforms, data or {})
    view.potentials.extend(model.potentials)
    view.deterministics.extend(model.deterministics)
    view.data_vars.extend(model.data_vars)
    view.named_vars.update(model.named_vars)
    view.named_vars_to_dims.update(model.named_vars_to_dims)
    return view


def prior_only(
    model: pm.Model, variables: Collection[Variable], log_weights: Sequence[Variable]
) -> pm.Model:
    """Some free variables, which must include their own ancestors, with new Potentials."""
    view = _with_variables(model, [rv for rv in model.free_RVs if rv in variables], {}, {})
    view.named_vars.update({rv.name: rv for rv in view.free_RVs})
    view.potentials.extend(w.copy(name=f"log weight {i}") for i, w in enumerate(log_weights))
    return view


def _with_variables(
    model: pm.Model, variables: Sequence[Variable], transforms: Any, data: Any
) -> pm.Model:
    view, observed = compat.empty_like(model), set(model.observed_RVs)
    values = model.rvs_to_values | dict.fromkeys(transforms) | data
    for rv in variables:
        transform = transforms.get(rv, model.rvs_to_transforms[rv])
        compat.add_variable(view, rv, transform, values[rv], observed=rv in observed)
    view.rvs_to_initial_values |= {rv: model.rvs_to_initial_values[rv] for rv in view.free_RVs}
    return view
