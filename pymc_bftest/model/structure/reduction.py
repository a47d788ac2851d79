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
    typical : callable or None
        Maps kept points and a generator to the density's points, with the other columns drawn
        from about where their mass lies given the kept ones.
    """

    kept: IntArray
    target: Target
    description: str
    error: float = 0.0
    typical: Callable[[FloatArray, np.random.Generator], FloatArray] | None = None

    def full_points(self, points: FloatArray, rng: np.random.Generator) -> FloatArray | None:
        """The density's points for these kept ones; None if the other columns are not known."""
        return self.typical(points, rng) if self.typical else None


def unreduced(density: ModelDensity) -> Reduction:
    return Reduction(
        kept=np.arange(density.dim),
        target=density.target,
        description="",
        typical=lambda points, rng: points,
    )
