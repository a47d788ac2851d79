"""Reads a stand-alone ``.dist()``: its family, its numbers and its log density."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import graph_inputs

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import ImproperPriorError, InputError
from pymc_bftest.model.batched import BatchedFunction, constant_values
from pymc_bftest.model.describe import Describer
from pymc_bftest.model.dists import Dist, constant, is_random, random_parents, read_dist


class StandaloneDist:
    """A continuous distribution of one number, with nothing random in its parameters."""

    def __init__(self, dist: Any, argument: str) -> None:
        if not isinstance(dist, pt.TensorVariable) or not is_random(dist) or dist.name:
            raise InputError(
                f"{argument} must be a distribution made with .dist(), such as "
                f"pm.Normal.dist(0, 1), not {dist!r}."
            )
        self._dist: Dist = read_dist(dist)
        self._argument, self.family = argument, self._dist.kind
        if self._dist.improper:
            raise ImproperPriorError(
                f"{argument} is flat, which makes the Bayes factor zero whatever the data. Give a "
                "proper one on the scale of the effects you expect, such as pm.Normal.dist(0, 1)."
            )
        if self._dist.discrete or getattr(dist.owner.op, "ndim_supp", False):
            raise InputError(f"{argument} must be a continuous distribution of a single number.")
        if any(random_parents(part.numeric_parameters()) for part in self._dist.parts()):
            raise InputError(
                f"{argument} has a random parameter. Fix it at a number, or write the model in "
                "PyMC and use bft.point_null."
            )

    @property
    def location_and_scale(self) -> tuple[FloatArray, FloatArray] | None:
        """None unless it is of a scale family. One that has no location has 0."""
        at, by = self._dist.location, self._dist.scale
        return None if by is None else (np.zeros(()) if at is None else constant(at), constant(by))

    @property
    def order(self) -> FloatArray | None:
        """That of a moment prior, 0 for a normal, and None for any other."""
        if (family := self._dist.family) and family.order:
            return self[family.order]
        return np.zeros(()) if self.family == "Normal" else None

    def __getitem__(self, parameter: str) -> FloatArray:
        return np.asarray(constant(self._dist.values[parameter]), dtype=float)

    def numbers(self) -> FloatArray:
        """The distinct finite numbers it was built from, among which are any edges and modes."""
        leaves = [v for v in graph_inputs([self._dist.rv]) if isinstance(v, pt.TensorVariable)]
        values = np.unique(np.concatenate([[0.0], *map(np.ravel, constant_values(leaves))]))
        return values[np.isfinite(values)]

    def log_density(self) -> Callable[[FloatArray], FloatArray]:
        if self._dist.rv.ndim:
            raise InputError(
                f"{self._argument} must be a scalar distribution; only Normal, Cauchy, Moment and "
                "Beta take arrays of parameters. Call the test once for each."
            )
        value = pt.dscalar()
        function = BatchedFunction([value], [pm.logp(self._dist.rv, value)])
        return lambda x: function(x.ravel())[0].reshape(x.shape)

    def __str__(self) -> str:
        return Describer({}).dist(self._dist)
