"""A model's free variables and Deterministics by name, as functions of the free ones' values."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import NDArray
from pytensor.graph.replace import graph_replace

from pymc_bftest.errors import InputError
from pymc_bftest.model.bambi import reported_intercepts
from pymc_bftest.model.batched import BatchedFunction
from pymc_bftest.model.dists import random_ancestors, random_parents
from pymc_bftest.results.numbers import listed

#: Arrays by name, each with a leading axis over draws.
type Values = Mapping[str, NDArray[Any]]


class Quantities:
    """Names mean what they do in the user's draws, which for Bambi's intercepts is ``aliases``."""

    def __init__(self, model: pm.Model) -> None:
        self._model, self.aliases = model, reported_intercepts(model)
        names = (v.name for v in (*model.free_RVs, *model.deterministics))
        self.names = [name for name in names if name not in self.aliases.values()]
        self._functions: dict[str, tuple[list[str], BatchedFunction]] = {}

    def require(self, name: Any) -> None:
        if name not in self.names:
            close = difflib.get_close_matches(str(name), self.names, n=8, cutoff=0)
            raise InputError(
                f"{name!r} is not a free variable or Deterministic of the model. The nearest names "
                f"are {listed(close)}."
            )

    def evaluate(self, name: str, free: Values) -> NDArray[Any]:
        self.require(name)
        name = self.aliases.get(name, name)
        if self._model[name] in self._model.free_RVs:
            return free[name]
        if name not in self._functions:
            self._functions[name] = self._compile(name)
        parents, function = self._functions[name]
        [values] = function(*(free[parent] for parent in parents))
        return np.broadcast_to(values, (len(next(iter(free.values()))), *values.shape[1:]))

    def parents(self, names: Iterable[str]) -> list[str]:
        """The free variables that ``names`` are computed from, in the model's order."""
        found = random_parents([self._model[self.aliases.get(name, name)] for name in names])
        return [rv.name for rv in self._model.free_RVs if rv in found]

    def ancestors(self, names: Iterable[str]) -> list[str]:
        """The free variables behind the model's own ``names``, through their priors too."""
        found = random_ancestors([self._model[name] for name in names], ())
        return [rv.name for rv in self._model.free_RVs if rv in found]

    def axes(self, name: str, shape: tuple[int, ...]) -> dict[str, pd.Index]:
        """Each dimension's name and labels, as ArviZ would give them."""
        dims = self._model.named_vars_to_dims.get(name) or (None,) * len(shape)
        axes = {}
        for axis, (dim, length) in enumerate(zip(dims, shape, strict=True)):
            labels = self._model.coords.get(dim)
            dim = f"{name}_dim_{axis}" if dim is None or dim in axes else dim
            axes[dim] = pd.Index(range(length) if labels is None else labels, tupleize_cols=False)
        return axes

    def _compile(self, name: str) -> tuple[list[str], BatchedFunction]:
        model = self._model
        parents = random_parents([model[name]], shapes=True)
        inputs = {rv: rv.type() for rv in parents if rv in model.free_RVs}
        data = {
            rv: rv.type.filter_variable(model.rvs_to_values[rv].astype(rv.dtype))
            for rv in parents
            if rv in model.observed_RVs
        }
        [output] = graph_replace([model[name]], inputs | data, strict=False)
        return [rv.name for rv in inputs], BatchedFunction(list(inputs.values()), [output])
