"""Quadrature rules for one group in standard coordinates, from coarse to fine, and their error."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.groups.hierarchy import GroupDensity, LocalGaussians, find_group_modes
from pymc_bftest.numerics.machine import chunks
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
# A search from a distant start that stopped early would look like a second mode.
DISTANT_START_STEPS = 200
# A mode whose mass is this many nats below that of the first is ignored.
NEGLIGIBLE_MODE = 30.0
# One-dimensional groups are also scanned by a dense rule, at this many points.
SCANNED_POINTS = 3
SCAN_LEVEL = ORDERS[1].index(145)


@dataclass(frozen=True)
class Integrals:
    """A rule's result for each point and group."""

    log_value: FloatArray
    roughness: FloatArray  # the squared size of the finest detail that the rule resolves
    mean: FloatArray  # in standard coordinates


@dataclass(frozen=True)
class ProductRule:
    """Nodes and weights for the integral over R^size of a density close to a standard normal."""

    nodes: FloatArray  # (nodes, size)
    log_weights: FloatArray
    probes: FloatArray  # (probes, nodes): functions whose mean is zero if the rule is exact

    @np.errstate(all="ignore")
    def integrate(self, density: GroupDensity, rows: IntArray, fits: LocalGaussians) -> Integrals:
        """Integrate the groups of ``rows``, with the nodes centred and scaled by their ``fits``."""
        parts = []
        for part in chunks(len(rows), len(self.nodes) * fits.centre.shape[1]):
            values = density(rows[part], fits[part].place(self.nodes)) + self.log_weights[:, None]
            peak = np.fmax.reduce(values, axis=1)
            # Outer nodes can overflow to NaN. Inner ones that do so leave a gap, which is rough.
            mass = np.fmax(np.exp(values - peak[:, None]), 0.0)
            total = mass.sum(axis=1)
            mass /= np.fmax(total, 1.0)[:, None]
            log_value = peak + np.log(total) + fits[part].log_volume()
            parts.append((log_value, np.square(self.probes @ mass).sum(1), mass.mT @ self.nodes))
        return Integrals(*map(np.concatenate, zip(*parts, strict=True)))


@cache
def product_rule(size: int, level: int) -> ProductRule:
    """The product rule at a position in ``ORDERS[size]``."""
    order = ORDERS[size][level]
    nodes, log_weights, probes = (_hermite if order < TRAPEZOID_FROM else _trapezoid)(order)
    grid = np.indices((order,) * size).reshape(size, -1)
    probes = probes[:, grid].reshape(-1, order**size)
    return ProductRule(nodes[grid].T, log_weights[grid].sum(axis=0), probes)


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


class RuleErrors:
    """Measures each rule's error at a few typical values of the shared parameters.

    `guesses` are further starts for the search for modes, of shape (starts, points, groups, size).
    `counts` is as in `Hierarchy`.
    """

    def __init__(
        self,
        density: GroupDensity,
        start: LocalGaussians,
        guesses: FloatArray,
        counts: FloatArray | float,
    ) -> None:
        self.density, self.guesses, self.counts = density, guesses, counts
        self.rows = np.arange(guesses.shape[1])
        self.gaussians = find_group_modes(density, start[np.zeros_like(self.rows)])
        self.size = guesses.shape[-1]
        self._results: dict[int, Integrals] = {}

    def integrals(self, level: int) -> Integrals:
        if level not in self._results:
            rule = product_rule(self.size, level)
            self._results[level] = rule.integrate(self.density, self.rows, self.gaussians)
        return self._results[level]

    def total(self, level: int) -> FloatArray:
        return self._summed(self.integrals(level).log_value)

    def roughness(self, level: int) -> FloatArray:
        return self._summed(self.integrals(level).roughness)

    def discretisation_error(self, level: int) -> FloatArray:
        """Twice the larger change to the next two rules, at each point."""
        with np.errstate(invalid="ignore"):
            changes = [np.abs(self.total(level + step) - self.total(level)) for step in (1, 2)]
        return 2 * np.maximum(*changes)

    def missed_mass(self, level: int) -> FloatArray:
        """The error from modes and spikes that the rule does not see, at each point.

        A rule that covers every mode gives the same integral and the same mean from each of them.
        Otherwise the other mode's whole mass is missed.
        """
        own = self.integrals(level)
        at_mean = LocalGaussians(self.gaussians.at(own.mean), self.gaussians.root)
        missed = np.zeros_like(own.log_value)
        for mode, elsewhere in self._other_modes:
            other = product_rule(self.size, level).integrate(self.density, self.rows, mode)
            with np.errstate(all="ignore"):
                ratio = np.exp(other.log_value - own.log_value)
            same = at_mean.distance(mode.at(other.mean)) < 0.1
            missed = np.fmax(missed, np.where(elsewhere, np.abs(ratio - same), 0))
        return self._summed(missed) + self._found_by_scan(level)

    def _summed(self, by_group: FloatArray) -> FloatArray:
        return (by_group * self.counts).sum(axis=1)

    def _found_by_scan(self, level: int) -> float:
        """What the dense rule finds beyond the finer rule that confirmed this one."""
        if self.size > 1 or level + 2 >= SCAN_LEVEL:
            return 0.0
        with np.errstate(invalid="ignore"):
            gaps = self._scan - self.total(level + 2)[:SCANNED_POINTS]
        return float(np.nan_to_num(np.abs(gaps)).mean())

    @cached_property
    def _scan(self) -> FloatArray:
        rows, rule = self.rows[:SCANNED_POINTS], product_rule(1, SCAN_LEVEL)
        return self._summed(rule.integrate(self.density, rows, self.gaussians[rows]).log_value)

    @cached_property
    def _other_modes(self) -> list[tuple[LocalGaussians, np.ndarray]]:
        """The modes found from scattered starts, each with the groups for which it is a new one."""
        centre, root = self.gaussians.centre, self.gaussians.root
        direction = np.random.default_rng(0).normal(size=centre.shape)
        direction /= np.linalg.norm(direction, axis=-1, keepdims=True)
        distant = [self.gaussians.at(k * direction) for k in (-20, -6, 6, 20)]
        modes, least = [], self._log_mass(self.gaussians) - NEGLIGIBLE_MODE
        for start in [*self.guesses, -centre, *distant]:
            found = find_group_modes(self.density, LocalGaussians(start, root), DISTANT_START_STEPS)
            elsewhere = self.gaussians.distance(found.centre) > 2
            elsewhere &= self._log_mass(found) > least
            if elsewhere.any():
                modes.append((found, elsewhere))
        return modes

    def _log_mass(self, gaussians: LocalGaussians) -> FloatArray:
        return self.density(self.rows, gaussians.centre[:, None])[:, 0] + gaussians.log_volume()
