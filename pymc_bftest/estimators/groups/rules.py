"""Quadrature rules for one group in standard coordinates, from coarse to fine."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.groups.frames import Frames, GroupDensity
from pymc_bftest.numerics.quadrature_rules import sinh_stretch, sinh_unstretch

# Nodes on each axis, by the number of axes. Gauss-Hermite suits nearly normal groups; from
# TRAPEZOID_FROM nodes on, a stretched trapezoid rule takes over for skewed and long-tailed ones.
ORDERS = {
    1: (5, 7, 9, 12, 16, 21, 31, 45, 65, 97, 145, 217, 325, 487, 731, 1097),
    2: (3, 5, 7, 9, 12, 16, 21, 31, 45, 65),
    3: (3, 4, 5, 6, 7, 9, 12, 16, 21),
    4: (3, 4, 5, 6, 7, 9, 11),
}
TRAPEZOID_FROM = 31
MAX_GROUP_SIZE = max(ORDERS)
# Values of the integrand held at once.
CHUNK = 2**20


@dataclass(frozen=True)
class Integrals:
    """A rule's result for each point and group."""

    log_value: FloatArray
    roughness: FloatArray  # the squared size of the finest detail that the rule resolves
    mean: FloatArray  # in standard coordinates


@dataclass(frozen=True)
class Rule:
    """Nodes and weights for the integral over R^size of a density close to a standard normal."""

    nodes: FloatArray  # (nodes, size)
    log_weights: FloatArray
    probes: FloatArray  # (probes, nodes): functions whose mean is zero if the rule is exact

    def integrate(self, density: GroupDensity, rows: IntArray, frames: Frames) -> Integrals:
        """Integrate the groups of `rows`, whose frames are given."""
        step = max(1, CHUNK // (len(self.nodes) * frames.centre.shape[1]))
        chunks = np.split(np.arange(len(rows)), range(step, len(rows), step))
        with np.errstate(all="ignore"):
            parts = [self._sums(density, rows[chunk], frames[chunk]) for chunk in chunks]
        return Integrals(*map(np.concatenate, zip(*parts, strict=True)))

    def _sums(
        self, density: GroupDensity, rows: IntArray, frames: Frames
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        values = density(rows, frames.place(self.nodes)) + self.log_weights[:, None]
        peak = np.fmax.reduce(values, axis=1)
        # Outer nodes can overflow to NaN. Inner ones that do so leave a gap, which shows as rough.
        mass = np.fmax(np.exp(values - peak[:, None]), 0.0)
        total = mass.sum(axis=1)
        mass /= np.fmax(total, 1.0)[:, None]
        return (
            peak + np.log(total) + frames.log_volume(),
            np.square(self.probes @ mass).sum(axis=1),
            mass.transpose(0, 2, 1) @ self.nodes,
        )


@cache
def rule(size: int, level: int) -> Rule:
    """The product rule at a position in ``ORDERS[size]``."""
    order = ORDERS[size][level]
    nodes, log_weights, probes = (_hermite if order < TRAPEZOID_FROM else _trapezoid)(order)
    grid = np.indices((order,) * size).reshape(size, -1)
    return Rule(
        nodes[grid].T, log_weights[grid].sum(axis=0), probes[:, grid].reshape(-1, order**size)
    )


def _hermite(order: int) -> tuple[FloatArray, FloatArray, FloatArray]:
    nodes, weights = special.roots_hermitenorm(order)
    degrees = np.array([[order - 2], [order - 1]])
    probes = special.eval_hermitenorm(degrees, nodes) / np.sqrt(special.factorial(degrees))
    return nodes, np.log(weights) + nodes**2 / 2, probes


def _trapezoid(order: int) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The sinh-stretched trapezoid rule, whose reach grows with the square of its order."""
    end = sinh_unstretch(np.array(order**2 / 40))
    grid, step = np.linspace(-end, end, order, retstep=True)
    nodes, log_jacobian = sinh_stretch(grid)
    phase = 0.9 * np.pi * np.arange(order)
    # Mass at the ends counts in full, so it is scaled up to survive being squared.
    ends = 1e3 * (np.abs(grid) > end - step / 2)
    probes = np.array([np.cos(phase), np.sin(phase), ends])
    return nodes, np.log(step) + log_jacobian, probes
