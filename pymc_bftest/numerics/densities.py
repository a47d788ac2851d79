"""Densities and moments of the standard normal and t laws."""

from typing import Any

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray


def log_spherical_t(size: FloatArray, k: int, degrees: float) -> FloatArray:
    """The log density of a standard t, or normal, in k dimensions at squared length ``size``."""
    if degrees == np.inf:
        return -(size + k * np.log(2 * np.pi)) / 2
    constant = special.gammaln((degrees + k) / 2) - special.gammaln(degrees / 2)
    return constant - k / 2 * np.log(degrees * np.pi) - (degrees + k) / 2 * np.log1p(size / degrees)


def log_moment_constant(order: Any) -> Any:
    """log E[z^(2 order)] for a standard normal z, which normalises a moment prior."""
    return special.gammaln(order + 0.5) - special.gammaln(0.5) + order * np.log(2)
