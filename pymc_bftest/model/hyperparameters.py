"""One number in a model's priors, made adjustable in a private copy of the model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import InputError, UnsupportedModelError
from pymc_bftest.model.batched import BatchedFunction
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.dists import Dist, Parameter, constant, random_parents, read_dist
from pymc_bftest.model.editing import ModelEditor, rebuilt
from pymc_bftest.model.families import DIST, SCALE, SETTING
from pymc_bftest.model.partitions import atoms_of
from pymc_bftest.results.numbers import listed

DATA_NAME = "varied_hyperparameter"
USE_DATA = "Write the number as a pm.Data in the model, and pass its name as over=."


@dataclass(frozen=True)
class Hyperparameter:
    """A scalar ``pm.Data``, or one parameter of the priors of ``names``."""

    names: tuple[str, ...]
    parameter: str | None
    #: The name of the ``pm.Data`` that holds it in the copies.
    data_name: str
    #: Its value in the models as given: 1 if it multiplies parameters that differ.
    reference: float
    description: str
    #: Whether larger values only widen the priors.
    is_scale: bool = False

    @classmethod
    def read(
        cls, models: Sequence[pm.Model], names: Sequence[str], parameter: str | None
    ) -> "Hyperparameter":
        names = tuple(_resolved(models, name) for name in names)
        found = [(model, model[name]) for name in names for model in models if name in model]
        if data := [v for model, v in found if v in model.data_vars]:
            return cls((), None, names[0], _value_of_data(names, data), f"'{names[0]}'")
        dists = [read_dist(v) for model, v in found if v in model.free_RVs]
        values = [_as_written(dist, _parameter(dist, parameter)).ravel() for dist in dists]
        distinct = np.unique(np.concatenate(values))
        what = "the scale" if parameter is None else parameter
        what = f"{what} of the prior on {listed(names)}"
        if len(distinct) > 1:
            return cls(names, parameter, DATA_NAME, 1.0, f"a factor on {what}", parameter is None)
        return cls(names, parameter, DATA_NAME, float(distinct[0]), what, parameter is None)

    def adjustable(self, model: pm.Model) -> pm.Model:
        """A copy in which the ``pm.Data`` named ``data_name`` sets it."""
        editor = ModelEditor(model)
        if own := [rv.name for rv in model.free_RVs if rv.name in self.names]:
            data = editor.add_data(pytensor.shared(np.float64(self.reference), name=DATA_NAME))
        for name in own:
            editor.redistribute(name, self._with_data(name, editor.distribution(name), data))
        return editor.finish()

    def set(self, copy: pm.Model, value: float) -> None:
        copy[self.data_name].set_value(np.asarray(value, dtype=copy[self.data_name].dtype))

    def moves(self, copy: pm.Model, variables: Sequence[Variable]) -> bool:
        """Whether any of the copy's ``variables``, or of its density's terms, depends on it."""
        return self.data_name in copy and copy[self.data_name] in set(ancestors(variables))

    def log_density(self, density: ModelDensity) -> Callable[[FloatArray, float], FloatArray]:
        """The terms of a copy's density that depend on it, at any points and value."""
        data = density.model[self.data_name]
        terms = [term.sum() for term in density.terms.values() if self.moves(density.model, [term])]
        given = data.type()
        total = graph_replace(sum(terms[1:], terms[0]), {data: given})
        function = BatchedFunction([*(block.value for block in density.blocks), given], [total])
        return lambda points, at: function(*density.split(points), np.full(len(points), at))[0]

    def _with_data(self, name: str, distribution: Variable, data: Variable) -> Variable:
        dist = read_dist(distribution)
        varied = _parameter(dist, self.parameter)
        written = _as_written(dist, varied)
        new = data * (written / self.reference if self.reference else np.ones_like(written))
        new = pt.specify_shape(1 / new if varied.is_reciprocal else new, varied.value.type.shape)
        changed = rebuilt(distribution, lambda key, old: new if key == varied.name else old)
        if changed is None:
            raise UnsupportedModelError(
                f"The {dist.name} prior of '{name}' is composite. {USE_DATA}"
            )
        return changed


def _resolved(models: Sequence[pm.Model], name: str) -> str:
    known = {v.name: v for model in models for v in (*model.free_RVs, *model.data_vars)}
    slabs = {atom.name: atom.slab.name for model in models for atom in atoms_of(model)}
    if name in known or name in slabs:
        return name if name in known else slabs[name]
    raise InputError(
        f"over must name a free variable or a pm.Data, not {name!r}. The choices are "
        f"{listed(known)}."
    )


def _value_of_data(names: Sequence[str], data: list[Variable]) -> float:
    values = {float(v.get_value()) for v in data if not v.ndim and v.dtype.startswith("float")}
    if len(names) > 1 or len(values) != 1 or any(v.ndim for v in data):
        raise InputError(
            f"To be varied, the pm.Data '{data[0].name}' must be named alone and hold one float "
            "(1.0, not 1), the same in both models."
        )
    return values.pop()


def _parameter(dist: Dist, name: str | None) -> Parameter:
    """One of its own or, if it is truncated, of the distribution inside. By default the scale."""
    parts = [*dist.components, dist] if dist.kind == "Truncated" else [dist]
    every = (p for part in parts if part.family for p in part.parameters)
    known = {p.name: p for p in every if p.domain not in (DIST, SETTING)}
    if name is None:
        name = next((key for key, p in known.items() if p.domain is SCALE), "sigma")
    if name not in known:
        choices = f"Choose parameter= from {listed(known)}. Or: " if known else ""
        raise InputError(
            f"The {dist.name} prior of '{dist.rv.name}' has no parameter '{name}'. "
            f"{choices}{USE_DATA}"
        )
    return known[name]


def _as_written(dist: Dist, parameter: Parameter) -> FloatArray:
    if (value := constant(parameter.value)) is None:
        parent = random_parents([parameter.value], shapes=True)[0].name
        raise InputError(
            f"The {parameter.name} of '{dist.rv.name}' depends on '{parent}', which is random. "
            f"Vary that variable's prior with over='{parent}'. Or: {USE_DATA}"
        )
    return 1 / value if parameter.is_reciprocal else np.asarray(value, dtype=float)
