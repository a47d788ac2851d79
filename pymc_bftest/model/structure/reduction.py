"""A model with some of its variables integrated out."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.target import Target
from pymc_bftest.model.density import ModelDensity


@dataclass(frozen=True, kw_only=True)
class Reduction:
    """The marginal density of some columns of a `ModelDensity`. It has the same integral.

    Attributes
    ----------
    kept : ndarray
        The columns that remain, in increasing order. None remain if the evidence is a closed form;
        the target then takes points of shape (n, 0).
    description : str
        A clause for the result, such as "'a' (85 values) integrated out exactly".
    error : float
        A bound on the numerical error of the inner integral, in nats.
    full_points : callable
        Maps kept points and a generator to the density's points, with the other columns drawn
        from about where their mass lies given the kept ones. It returns None if that is unknown.
    exact_conditional : bool
        Whether ``full_points`` draws from the exact conditional distribution of those columns.
    typical_points : ndarray or None
        Kept points near the mass, from a reduction that is slow far from it.
    conditional_points : callable or None
        Where it does not, a slower function that does, for posterior draws.
    """

    kept: IntArray
    target: Target
    description: str
    error: float = 0.0
    full_points: Callable[[FloatArray, np.random.Generator], FloatArray | None] = lambda *_: None
    exact_conditional: bool = False
    typical_points: FloatArray | None = None
    conditional_points: Callable[[FloatArray, np.random.Generator], FloatArray] | None = None


def unreduced(density: ModelDensity) -> Reduction:
    return Reduction(
        kept=np.arange(density.dim),
        target=density.target,
        description="",
        full_points=lambda points, rng: points,
        exact_conditional=True,
    )
