"""Densities of the standard normal, t and moment distributions, and draws from a tabulated one."""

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


def log_moment_kernel(z: Any, order: Any) -> Any:
    """log of z^(2 order) exp(-z²/2), the unnormalised moment density. numba can compile it."""
    return order * np.log(z * z) - z * z / 2


def log_moment_constant(order: Any) -> Any:
    """log E[z^(2 order)] for a standard normal z, which normalises a moment prior."""
    return special.gammaln(order + 0.5) - special.gammaln(0.5) + order * np.log(2)


def draw_on_grid(grid: FloatArray, log_density: FloatArray, rng: np.random.Generator) -> FloatArray:
    """One draw a row, from a density given at evenly spaced points along the last axis."""
    totals = np.cumsum(np.exp(log_density - log_density.max(axis=-1, keepdims=True)), axis=-1)
    cell = (totals < rng.random((*totals.shape[:-1], 1)) * totals[..., -1:]).sum(axis=-1)
    return grid[..., 0] + (cell + rng.random(cell.shape) - 0.5) * (grid[..., 1] - grid[..., 0])


def normal_moments(mean: Any, sd: Any, highest: int) -> list[Any]:
    """E[x^j] for a normal x, from j = 0 to at least ``highest``."""
    moments = [1.0, mean]
    for j in range(1, highest):
        moments.append(mean * moments[j] + j * sd**2 * moments[j - 1])
    return moments
