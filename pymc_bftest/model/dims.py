"""Rewrites a ``pymc.dims`` model in plain tensors, so that the library reads only one kind."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.logprob.transforms import ChainedTransform, Transform
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle

from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.model.compat import add_variable, empty_like
from pymc_bftest.model.dists import inlined
from pymc_bftest.model.ops import is_a
from pymc_bftest.model.plain import has_dims, like, lowered

_SAME_TRANSFORMS = {
    "log": transforms.log,
    "logodds": transforms.logodds,
    "circular": transforms.circular,
    "simplex": transforms.simplex,
}


class Lowering:
    """Builds the plain ``model``. Variables keep their names, but their axes may be turned."""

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
        opened = {p: like(p, hole) for p, hole in holes.items()}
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
        self._done[rv] = turned = self._plain(_unwrapped(rv, rv.name), below=True)
        new, axes = turned, list(range(rv.type.ndim))
        while isinstance(new.owner.op, DimShuffle) and new.owner.op.is_transpose:
            axes = [axes[i] for i in _inverse(new.owner.op.new_order)]
            new = new.owner.inputs[0]
        dims = source.named_vars_to_dims.get(rv.name)
        dims = dims and tuple(dims[i] for i in axes)
        name = source.name_of(rv.name)
        if rv in source.observed_RVs:
            data = self._plain(source.rvs_to_values[rv]).transpose(axes)
            new.name = rv.name
            self.model.observed_RVs.append(new)
            add_variable(self.model, new, data, None)
            self.model.add_named_variable(new, dims)
        else:
            transform = self._transform(rv, source.rvs_to_transforms[rv], dims)
            self.model.register_rv(new, name, dims=dims, default_transform=transform)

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


def _inverse(order: tuple[int, ...]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _unreadable(name: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"'{name}' is a pymc.dims variable with a hand-written logp or transform, which "
        "cannot be checked for a missing constant. Write this one variable with plain pymc."
    )
