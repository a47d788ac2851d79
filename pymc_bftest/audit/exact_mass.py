"""The prior mass of an interval or of an ordering, where it needs no simulation."""

from math import lgamma, prod

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from pymc_bftest.arguments import FloatArray
from pymc_bftest.model.batched import BatchedFunction
from pymc_bftest.model.dists import Dist, constant, is_random, random_parents
from pymc_bftest.model.ops import is_a
from pymc_bftest.model.shapes import shape_of

#: Where the first knots of the grid lie in each element's distribution, as log odds.
KNOT_LOG_ODDS = np.linspace(-24, 24, 49)
ORDER_TOLERANCE = 1e-6
MAX_GRID_VALUES = 2**21


def is_exchangeable(dist: Dist, *bounds: Variable) -> bool:
    """Whether, given their parents, the elements along the last axis are independent and alike."""
    return _is_scalar_family(dist) and all(
        map(_is_constant_in_row, [*dist.numeric_parameters(), *bounds])
    )


def log_exchangeable_mass(shape: tuple[int, ...]) -> float:
    """Each row is equally likely to be in any of its K! orders."""
    return -prod(shape[:-1]) * lgamma(shape[-1] + 1)


def _is_scalar_family(dist: Dist) -> bool:
    # The last axis of a mixture's parameters can be that of its components.
    return all(
        (part.family is not None or part.name == "LogitNormal")
        and part.kind != "Mixture"
        and not (part.partial or part.marginalised)
        and getattr(part.rv.owner.op, "ndim_supp", 0) == 0
        for part in dist.parts()
    )


def _is_constant_in_row(value: Variable) -> bool:
    """Whether it is proved not to vary along its last axis."""
    if value.type.ndim == 0 or value.type.broadcastable[-1]:
        return True
    if (array := constant(value)) is not None:
        return bool((array == array[..., :1]).all())
    op, inputs = value.owner.op, value.owner.inputs
    if is_random(value):
        return False
    if isinstance(op, DimShuffle):
        return op.is_left_expand_dims and _is_constant_in_row(inputs[0])
    if isinstance(op, Elemwise):
        return all(map(_is_constant_in_row, inputs))
    return is_a(op, "Alloc") and _is_constant_in_row(inputs[0])


class _Marginals:
    """The distribution functions of independent elements whose parameters are all fixed."""

    def __init__(self, dist: Dist) -> None:
        if not _is_scalar_family(dist) or random_parents(dist.numeric_parameters(), shapes=True):
            raise NotImplementedError
        self.shape = shape_of(dist.rv)
        value = pt.tensor(dtype="float64", shape=self.shape)
        self._log_cdf = BatchedFunction([value], [pm.logcdf(dist.rv, value)])

    def log_cdf(self, values: FloatArray) -> FloatArray:
        """``values`` has a leading axis; the rest broadcasts against the variable."""
        values = np.broadcast_to(values, (len(values), *self.shape))
        [result] = self._log_cdf(values)
        return np.where(np.isinf(values), np.where(values > 0, 0.0, -np.inf), result)

    def quantiles(self, log_odds: FloatArray) -> FloatArray:
        """Roughly, by bisection on a scale that spans all floats."""
        wanted = -np.logaddexp(0, -log_odds).reshape(-1, *[1] * len(self.shape))
        middle, step = np.zeros((len(log_odds), *self.shape)), 256.0
        for _ in range(42):
            middle += np.where(self.log_cdf(1e-100 * np.sinh(middle)) > wanted, -step, step)
            step /= 2
        return 1e-100 * np.sinh(middle)


def _log_differences(log_cdf: FloatArray) -> FloatArray:
    below, above = log_cdf[:-1], log_cdf[1:]
    with np.errstate(all="ignore"):
        return np.where(above > below, above + np.log(-np.expm1(below - above)), -np.inf)


def log_interval_mass(dist: Dist, lower: ArrayLike, upper: ArrayLike) -> float | None:
    """The log probability that every element is inside its bounds; None if it is not exact."""
    try:
        marginals = _Marginals(dist)
    except NotImplementedError:
        return None
    edges = np.stack([np.broadcast_to(edge, marginals.shape) for edge in (lower, upper)])
    logs = _log_differences(marginals.log_cdf(edges.astype(float)))
    # Further out, a distribution function that was computed as one less a tail has lost its digits.
    return float(logs.sum()) if (logs > -20).all() else None


def log_order_mass(
    dist: Dist, lower: FloatArray, upper: FloatArray, *, ascending: bool
) -> tuple[float, float] | None:
    """The log probability that each row is in order and inside the bounds, and its error."""
    try:
        marginals = _Marginals(dist)
    except NotImplementedError:
        return None
    if np.unique(lower).size > 1 or np.unique(upper).size > 1:
        return None
    edges = np.array([float(np.min(lower)), float(np.max(upper))])
    knots = np.unique(np.clip(marginals.quantiles(KNOT_LOG_ODDS), *edges))
    estimates: list[float] = []
    while knots.size * prod(marginals.shape) <= MAX_GRID_VALUES:
        grid = np.concatenate([edges[:1], knots, edges[1:]])
        cells = _log_differences(marginals.log_cdf(grid.reshape(-1, *[1] * len(marginals.shape))))
        estimates.append(_log_ascending_mass(cells if ascending else cells[..., ::-1]))
        if len(estimates) > 2:
            # Halving the cells quarters the error, which extrapolation removes.
            coarse, fine = estimates[-2:] + np.diff(estimates[-3:]) / 3
            if abs(fine - coarse) < ORDER_TOLERANCE:
                return float(fine), float(abs(fine - coarse))
        knots = np.interp(np.arange(0, knots.size - 0.75, 0.5), np.arange(knots.size), knots)
    return None


def _log_ascending_mass(cells: FloatArray) -> float:
    """From the log mass of each (cell, *row, element), that of ascending rows."""
    below = np.zeros(cells.shape[:-1])
    for element in np.moveaxis(cells, -1, 0):
        totals = np.logaddexp.accumulate(element + below, axis=0)
        before = np.concatenate([np.full_like(totals[:1], -np.inf), totals[:-1]])
        below = np.logaddexp(before, totals) - np.log(2)
    return float(totals[-1].sum())
