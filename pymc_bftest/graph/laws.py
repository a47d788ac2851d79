"""Reads a stand-alone ``.dist()``: its family, its numbers and its log density."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.printing import str_for_dist
from pymc.pytensorf import rvs_in_graph
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.variable import TensorVariable

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import ImproperPriorError, InputError
from pymc_bftest.graph.batched import BatchedFunction, constant_values

#: Where each family keeps its location and its scale among its parameters.
LOCATION_AND_SCALE: dict[str, tuple[int | None, int]] = {
    "t": (1, 2),
    "halfcauchy": (None, 0),
    "halfstudentt": (None, 1),
    **dict.fromkeys(("normal", "halfnormal", "cauchy", "laplace", "logistic"), (0, 1)),
    **dict.fromkeys(("moment", "inverse_moment", "exponential_moment"), (0, 1)),
}


class Law:
    """A continuous distribution of one number, with nothing random in its parameters."""

    def __init__(self, dist: Any, argument: str) -> None:
        op = getattr(getattr(dist, "owner", None), "op", None)
        if not isinstance(op, RandomVariable | SymbolicRandomVariable) or dist.name:
            raise InputError(
                f"{argument} must be a distribution made with .dist(), such as "
                f"pm.Normal.dist(0, 1), not {dist!r}."
            )
        if op.name in ("flat", "half_flat"):
            raise ImproperPriorError(
                f"{argument} is flat, which makes the Bayes factor zero whatever the data. Give a "
                "proper one on the scale of the effects you expect, such as pm.Normal.dist(0, 1)."
            )
        if not dist.dtype.startswith("float") or op.ndim_supp:
            raise InputError(f"{argument} must be a continuous distribution of a single number.")
        self._dist, self._argument = dist, argument
        self.family: str = op.name

    def parameters(self) -> list[FloatArray]:
        """In PyMC's order, for a family whose parameters are all numbers."""
        graphs = self._dist.owner.op.dist_params(self._dist.owner)
        self._refuse_random(graphs)
        return [np.asarray(value, dtype=float) for value in constant_values(graphs)]

    def numbers(self) -> FloatArray:
        """The distinct finite numbers it was built from, among which are any edges and modes."""
        leaves = [v for v in graph_inputs([self._dist]) if isinstance(v, TensorVariable)]
        values = np.unique(np.concatenate([[0.0], *map(np.ravel, constant_values(leaves))]))
        return values[np.isfinite(values)]

    def log_density(self) -> Callable[[FloatArray], FloatArray]:
        if self._dist.ndim:
            raise InputError(
                f"{self._argument} must be a scalar distribution; only Normal, Cauchy, Moment and "
                "Beta take arrays of parameters. Call the test once for each."
            )
        value = pt.dscalar()
        logp = pm.logp(self._dist, value, warn_rvs=False)
        self._refuse_random([logp])
        function = BatchedFunction([value], [logp])
        return lambda x: function(x.ravel())[0].reshape(x.shape)

    def __str__(self) -> str:
        return str(str_for_dist(self._dist))

    def _refuse_random(self, graphs: Any) -> None:
        if rvs_in_graph(list(graphs)):
            raise InputError(
                f"{self._argument} has a random parameter. Fix it at a number, or write the model "
                "in PyMC and use bft.point_null."
            )
