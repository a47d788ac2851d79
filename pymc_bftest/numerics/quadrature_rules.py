"""Nodes and weights for integrals over the real line of densities close to a standard normal."""

import numpy as np

from pymc_bftest.arguments import FloatArray

#: The stretched grid is close to even within this many standard deviations.
EVEN_RANGE = 3.0


def sinh_stretch(grid: FloatArray, even_range: float = EVEN_RANGE) -> tuple[FloatArray, FloatArray]:
    """The nodes for an evenly spaced ``grid``, and the log Jacobian of each.

    The trapezoid rule on the grid, with these as log weights, converges exponentially on a smooth
    density. Beyond ``even_range`` the nodes spread out geometrically, so long tails need few.
    """
    scaled = grid / even_range
    return even_range * np.sinh(scaled), np.log(np.cosh(scaled))


def sinh_unstretch(nodes: FloatArray) -> FloatArray:
    """The grid positions that `sinh_stretch` maps to these nodes."""
    return EVEN_RANGE * np.arcsinh(nodes / EVEN_RANGE)
