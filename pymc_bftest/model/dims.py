"""Rewrites ``pymc.dims`` models and graphs in plain tensors, so that we read only one kind.

The step method works on the user's own model, so `density` also rewrites single graphs.
"""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.logprob.transforms import ChainedTransform, Transform
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, applys_between, graph_inputs
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.variable import TensorVariable

from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.model.compat import add_variable, empty_like
from pymc_bftest.model.dists import inlined
from pymc_bftest.model.ops import is_a

_SAME_TRANSFORMS = {
    "log": transforms.log,
    "logodds": transforms.logodds,
    "circular": transforms.circular,
    "simplex": transforms.simplex,
}


def has_dims(variable: Variable) -> bool:
    return hasattr(variable.type, "dims")


def plain_input(variable: Variable) -> TensorVariable:
    return pt.TensorType(variable.type.dtype, variable.type.shape)(variable.name)


def with_dims_of(variable: Variable, plain: TensorVariable) -> Variable:
    """``plain`` with the dimensions of ``variable``, if that has any."""
    if not has_dims(variable):
        return plain
    from pytensor.xtensor import as_xtensor  # slow to import, and only pymc.dims models need it

    return as_xtensor(plain, dims=variable.type.dims)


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


class Lowering:
    """Builds the plain ``model``. Variables keep their names, but their axes may be transposed."""

    def __init__(self, source: pm.Model) -> None:
        self.model = empty_like(source)
        self._source = source
        #: For each variable of the source, its replacement, of the same type.
        self._done: dict[Variable, Variable] = {}
        for data in source.data_vars:
            self.model.register_data_var(data, source.named_vars_to_dims.get(data.name))
        for rv in source.basic_RVs:
            self._add(rv)
        for kind in ("potentials", "deterministics"):
            for variable in getattr(source, kind):
                plain = self._plain(variable).copy(name=variable.name)
                getattr(self.model, kind).append(plain)
                self.model.add_named_variable(plain, source.named_vars_to_dims.get(variable.name))

    def _plain(self, graph: Variable, *, below: bool = False) -> Variable:
        """``graph`` over the new variables. With ``below``, it is itself a variable to rebuild."""
        parents = self._variables_behind(graph.owner.inputs if below else [graph])
        for parent in parents:
            self._add(parent)
        # Rewriting clones what it sees, so the new variables go in afterwards.
        holes = {p: pt.tensor(dtype=p.type.dtype, shape=p.type.shape) for p in parents}
        opened = {p: with_dims_of(p, hole) for p, hole in holes.items()}
        plain = _as_tensor(opened[graph] if graph in opened else graph_replace(graph, opened))
        filled = {hole: self._done[p] for p, hole in holes.items()}
        return filled[plain] if plain in filled else graph_replace(plain, filled, strict=False)

    def _variables_behind(self, graphs: list[Variable]) -> list[Variable]:
        variables = self._source.rvs_to_values
        return [v for v in ancestors(graphs, blockers=variables) if v in variables]

    def _add(self, rv: Variable) -> None:
        if rv in self._done:
            return
        source = self._source
        self._done[rv] = new = self._plain(_unwrapped(rv, rv.name), below=True)
        axes = list(range(rv.type.ndim))
        while isinstance(new.owner.op, DimShuffle) and new.owner.op.is_transpose:
            axes = [axes[i] for i in np.argsort(new.owner.op.new_order)]
            new = new.owner.inputs[0]
        dims = source.named_vars_to_dims.get(rv.name)
        dims = dims and tuple(dims[i] for i in axes)
        new.name, observed = rv.name, rv in source.observed_RVs
        data = self._plain(source.rvs_to_values[rv]).transpose(axes) if observed else None
        transform = None if observed else self._transform(rv, source.rvs_to_transforms[rv], dims)
        add_variable(self.model, new, transform, data, observed=observed)
        self.model.add_named_variable(new, dims)

    def _transform(
        self, rv: Variable, transform: Transform | None, dims: tuple[str, ...]
    ) -> Transform | None:
        if transform is None or not has_dims(rv):
            return transform
        if isinstance(transform, ChainedTransform):
            return ChainedTransform(
                [self._transform(rv, t, dims) for t in transform.transform_list]
            )
        if not type(transform).__module__.startswith("pymc."):
            raise _unreadable(rv.name)
        if transform.name == "zerosum":
            return transforms.ZeroSumTransform([dims.index(d) - len(dims) for d in transform.dims])
        if transform.name == "interval":
            bounds = tuple(self._plain(bound) for bound in (transform.lower, transform.upper))
            if any(bound.type.ndim for bound in bounds):
                raise _unreadable(rv.name)
            return transforms.Interval(bounds_fn=lambda *_: bounds)
        if transform.name not in _SAME_TRANSFORMS:
            raise _unreadable(rv.name)
        return _SAME_TRANSFORMS[transform.name]


def _unwrapped(rv: Variable, name: str) -> Variable:
    """A censored or custom variable as the expression from which PyMC derives its density."""
    op = rv.owner.op
    if has_dims(rv) and is_a(op, "Transpose"):
        return _unwrapped(rv.owner.inputs[0], name).transpose(*rv.dims)
    if not is_a(op, "DimSymbolicRandomVariable"):
        return rv
    if not op.inline_logprob:
        raise _unreadable(name)
    return inlined(rv.owner)[rv.index]


def _as_tensor(graph: Variable) -> Variable:
    [plain] = lowered([graph])
    casts = (v for v in ancestors([plain]) if v.owner and is_a(v.owner.op, "XRNGToRNG"))
    return graph_replace(plain, {cast: pytensor.shared(np.random.default_rng()) for cast in casts})


def _unreadable(name: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"'{name}' is a pymc.dims variable with a hand-written logp or transform, which "
        "cannot be checked for a missing constant. Write this one variable with plain pymc."
    )
