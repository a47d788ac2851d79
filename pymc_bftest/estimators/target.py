"""What an estimator integrates."""

from collections.abc import Callable
from dataclasses import dataclass

from pymc_bftest.arguments import FloatArray


@dataclass(frozen=True, kw_only=True)
class Target:
    """An unnormalised density on all of R^dim.

    Attributes
    ----------
    log_density : callable
        Maps points of shape (n, dim) to n values, in memory that does not grow with n. It gives
        -inf for zero density and NaN where it cannot be computed, and raises for neither.
    gradient : callable or None
        Maps the same points to an array of their shape.
    cost : float
        The work for one point, counted in array elements computed (about a nanosecond each).
        Budgets are counted in this unit, not in seconds, so that a seed fixes the answer.
    stepped : bool
        Whether the density is known to have a step, a gap or an edge somewhere.
    """

    dim: int
    log_density: Callable[[FloatArray], FloatArray]
    cost: float
    gradient: Callable[[FloatArray], FloatArray] | None = None
    stepped: bool = False
