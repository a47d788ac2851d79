"""Rewrites a ``pymc.dims`` model in plain tensors, so that the rest of the library reads one kind."""

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.logprob.transforms import ChainedTransform, Transform
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.tensor.elemwise import DimShuffle

from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.graph.audit.families import is_a
from pymc_bftest.graph.audit.laws import is_random, random_parents
from pymc_bftest.graph.density import _as_tensors
from pymc_bftest.graph.views import empty_like

_SAME_TRANSFORMS = {
    "log": transforms.log,
    "logodds": transforms.logodds,
    "circular": transforms.circular,
    "simplex": transforms.simplex,
}


def has_dims(variable: Variable) -> bool:
    return hasattr(variable.type, "dims")


class Lowering:
    """Builds the plain ``model``. Its variables keep their names, but may have their axes turned."""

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
        opened = {p: _like(p, hole) for p, hole in holes.items()}
        [lowered] = _as_tensors([opened.get(graph) or graph_replace(graph, opened, strict=False)])
        filled = {hole: self._done[p] for p, hole in holes.items()}
        return (
            filled[lowered] if lowered in filled else graph_replace(lowered, filled, strict=False)
        )

    def _variables_behind(self, graphs: list[Variable]) -> list[Variable]:
        from pytensor.graph.traversal import ancestors

        variables = self._source.rvs_to_values
        return [v for v in ancestors(graphs, blockers=variables) if v in variables]

    def _add(self, rv: Variable) -> None:
        if rv in self._done:
            return
        source = self._source
        self._done[rv] = turned = self._rebuilt(rv)
        new, axes = turned, list(range(rv.type.ndim))
        while isinstance(new.owner.op, DimShuffle):
            axes = [axes[i] for i in _inverse(new.owner.op.new_order)]
            new = new.owner.inputs[0]
        if not is_random(new):
            raise _unreadable(rv)
        dims = source.named_vars_to_dims.get(rv.name)
        dims = dims and tuple(dims[i] for i in axes)
        name = source.name_of(rv.name)
        if rv in source.observed_RVs:
            data = self._plain(source.rvs_to_values[rv]).transpose(axes)
            new.name = rv.name
            self.model.observed_RVs.append(new)
            self.model.create_value_var(new, default_transform=None, transform=None, value_var=data)
            self.model.add_named_variable(new, dims)
        else:
            transform = self._transform(rv, source.rvs_to_transforms[rv], dims)
            self.model.register_rv(new, name, dims=dims, default_transform=transform)

    def _rebuilt(self, rv: Variable) -> Variable:
        [core] = random_parents([rv])
        if is_a(core.owner.op, "DimCensoredRV"):
            base, *bounds = (
                self._plain(
                    v.expand_dims([d for d in core.dims if d not in v.dims]).transpose(*core.dims)
                )
                for v in core.owner.inputs[:3]
            )
            if not is_random(base):
                raise _unreadable(rv)
            return pm.Censored.dist(base, *bounds).transpose([core.dims.index(d) for d in rv.dims])
        if is_a(core.owner.op, "DimSymbolicRandomVariable", "MinibatchRandomVariable") and has_dims(
            rv
        ):
            raise _unreadable(rv)
        return self._plain(rv, below=True)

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
            raise _unreadable(rv)
        if transform.name == "zerosum":
            return transforms.ZeroSumTransform([dims.index(d) - len(dims) for d in transform.dims])
        if transform.name == "interval":
            bounds = tuple(self._plain(bound) for bound in (transform.lower, transform.upper))
            if any(bound.type.ndim for bound in bounds):
                raise _unreadable(rv)
            return transforms.Interval(bounds_fn=lambda *_: bounds)
        if transform.name not in _SAME_TRANSFORMS:
            raise _unreadable(rv)
        return _SAME_TRANSFORMS[transform.name]


def _like(variable: Variable, plain: Variable) -> Variable:
    from pytensor.xtensor import as_xtensor

    return as_xtensor(plain, dims=variable.type.dims) if has_dims(variable) else plain


def _inverse(order: tuple[int, ...]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _unreadable(rv: Variable) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"'{rv.name}' is a pymc.dims variable with a custom distribution or transform, which cannot "
        "be checked for a missing constant. Write this one variable with plain pymc."
    )
