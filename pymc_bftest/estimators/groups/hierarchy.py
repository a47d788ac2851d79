"""A density that is a product over groups, and a Gaussian approximation to each group."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Any, Self

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.numerics.machine import MAX_BATCH_ELEMENTS, chunks

# Maps some rows of a set of points, and nodes of shape (rows, nodes, groups, size), to the log
# density of each group at each node, of shape (rows, nodes, groups).
type GroupDensity = Callable[[IntArray, FloatArray], FloatArray]

# A search that has seen no finite density after this many steps gives up.
MOST_STEPS_OUTSIDE = 8
# Of the trust region, in standard deviations.
FIRST_RADIUS = 6.0
# The work of the rule itself for each group and node, on top of the model's.
NODE_COST = 20


@dataclass(frozen=True)
class Hierarchy:
    """A density that is a product over groups once `dim` shared parameters are fixed.

    Attributes
    ----------
    condition : callable
        Maps points of shape (n, dim) to the log of the factor that no group enters, and to the
        groups' density at those points.
    cost : float
        The work for one node of all groups at one point.
    counts : ndarray or float
        How many identical groups each stands for.
    """

    dim: int
    groups: int
    size: int
    condition: Callable[[FloatArray], tuple[FloatArray, GroupDensity]]
    cost: float
    counts: FloatArray | float = 1.0

    def work(self, nodes: int) -> float:
        return nodes * (self.cost + NODE_COST * self.groups * self.size)

    def in_chunks(self, function: Callable[[FloatArray], Any], points: FloatArray) -> FloatArray:
        parts = chunks(len(points), self.work(1), MAX_BATCH_ELEMENTS)
        return np.concatenate([np.empty(0), *(function(points[part]) for part in parts)])


@dataclass(frozen=True)
class LocalGaussians:
    """For each point and group, the map ``centre + root @ x`` from standard coordinates."""

    centre: FloatArray  # (points, groups, size)
    root: FloatArray  # (points, groups, size, size)

    @classmethod
    def unit(cls, centre: FloatArray) -> Self:
        size = centre.shape[-1]
        return cls(centre, np.broadcast_to(np.eye(size), (*centre.shape, size)))

    def __getitem__(self, rows: IntArray | slice) -> "LocalGaussians":
        return LocalGaussians(self.centre[rows], self.root[rows])

    def place(self, offsets: FloatArray) -> FloatArray:
        """Nodes of shape (points, offsets, groups, size)."""
        nodes = self.centre[:, None] + self.root[:, None, ..., 0] * offsets[:, None, :1]
        for axis in range(1, offsets.shape[1]):
            nodes += self.root[:, None, ..., axis] * offsets[:, None, axis : axis + 1]
        return nodes

    def at(self, standard: FloatArray) -> FloatArray:
        """The position of one vector in standard coordinates for each point and group."""
        return self.centre + np.einsum("...ij,...j->...i", self.root, standard)

    def log_volume(self) -> FloatArray:
        if self.root.shape[-1] == 1:
            return np.log(self.root[..., 0, 0])
        return np.linalg.slogdet(self.root).logabsdet

    def distance(self, to: FloatArray) -> FloatArray:
        """How many standard deviations separate the centres from other positions."""
        offset = np.linalg.solve(self.root, (to - self.centre)[..., None])
        return np.linalg.norm(offset[..., 0], axis=-1)


@cache
def stencil(size: int) -> FloatArray:
    """The origin, then each axis and each pair of axes, then the same reversed."""
    axes = np.eye(size)
    forward = np.array([*axes, *(first + second for first, second in combinations(axes, 2))])
    return np.vstack([np.zeros(size), forward, -forward])


def find_group_modes(
    density: GroupDensity, start: LocalGaussians, steps: int = 60
) -> LocalGaussians:
    """Each group's mode and the curvature there, by Newton's method in a trust region.

    Differences are taken one standard deviation wide, so they describe the bulk of the density,
    not its very peak. One evaluation serves all groups, so unlike `estimators.newton` this makes
    no line search and stops within about a standard deviation: quadrature needs no more.
    """
    search, rows = _TrustRegionNewton(start), np.arange(len(start.centre))
    for step in range(steps):
        if not rows.size:
            break
        with np.errstate(all="ignore"):
            search.advance(density, rows, step)
        rows = rows[~search.done[rows].all(axis=1)]
    return LocalGaussians(search.centre, search.root)


class _TrustRegionNewton:
    def __init__(self, start: LocalGaussians) -> None:
        self.centre, self.root = start.centre.copy(), start.root.copy()
        self.last_centre = start.centre.copy()
        self.last_value = np.full(start.centre.shape[:2], -np.inf)
        self.least_gain = np.zeros(start.centre.shape[:2])  # that justifies the last move
        self.radius = np.full(start.centre.shape[:2], FIRST_RADIUS)
        self.done = np.zeros(start.centre.shape[:2], dtype=bool)

    def advance(self, density: GroupDensity, rows: IntArray, step: int) -> None:
        centre, root, radius = self.centre[rows], self.root[rows], self.radius[rows]
        last_centre, last_value = self.last_centre[rows], self.last_value[rows]
        size = centre.shape[-1]
        values = np.fmax(density(rows, LocalGaussians(centre, root).place(stencil(size))), -np.inf)
        value, done = values[:, 0], self.done[rows]
        move, rescaling, close = _newton(values, size, radius, damped=step > 4)

        at_edge = ~np.isfinite(values).all(axis=1)
        outside = ~np.isfinite(values).any(axis=1)
        if at_edge.any():
            move[at_edge] = stencil(size)[values.argmax(axis=1)[at_edge]]
            rescaling[at_edge] = np.eye(size) * np.where(outside[at_edge], 3.0, 0.3)[:, None, None]
        # The wide differences do not aim at the exact mode, so a small loss is no overshoot.
        overshot = ~done & (value < last_value + self.least_gain[rows] - 1)
        taken = ~done & ~overshot

        retreat = np.where(overshot[..., None], 0.75 * last_centre + 0.25 * centre, centre)
        ahead = LocalGaussians(centre, root).at(move)
        self.centre[rows] = np.where(taken[..., None], ahead, retreat)
        rescaled = root * rescaling if size == 1 else root @ rescaling
        narrowed = root * np.where(overshot, 0.5, 1.0)[..., None, None]
        self.root[rows] = np.where(taken[..., None, None], rescaled, narrowed)
        self.last_centre[rows] = np.where(taken[..., None], centre, last_centre)
        self.last_value[rows] = np.where(taken, value, last_value)
        length = np.sqrt(np.einsum("...i,...i", move, move))
        expected = length * (values.max(axis=1) - value)
        least_gain = np.where((length > 2) & ~at_edge, expected / 10, 0.0)
        self.least_gain[rows] = np.where(taken, least_gain, self.least_gain[rows] / 4)
        widened = np.maximum(radius, 3 * length)
        self.radius[rows] = np.where(overshot, np.maximum(radius / 4, 1.0), widened)
        self.done[rows] = done | taken & (close & ~at_edge | outside & (step >= MOST_STEPS_OUTSIDE))


def _newton(
    values: FloatArray, size: int, radius: FloatArray, *, damped: bool
) -> tuple[FloatArray, FloatArray, np.ndarray]:
    """The move and the change of shape in standard coordinates, and whether both are small."""
    slope, curvature = _differences(values, size)
    if size == 1:
        precision, axes = curvature[..., 0], np.ones_like(curvature)
    else:
        precision, axes = np.linalg.eigh(curvature)
    along = np.einsum("...ij,...i->...j", axes, slope) / np.maximum(np.abs(precision), 1e-2)
    length = np.sqrt(np.einsum("...i,...i", along, along))
    surrounded = values.argmax(axis=1) == 0
    radius = np.where(surrounded, 1.0, radius)
    along *= (radius / np.fmax(length, radius))[..., None]
    move = np.einsum("...ij,...j->...i", axes, along)
    # Far from the mode the curvature says little, and narrowing would only slow the approach.
    tightest = np.where((length > 4) & ~surrounded, 1.0, 100.0)[..., None]
    factor = np.clip(precision, 1 / 9, tightest) ** (-0.25 if damped else -0.5)
    rescaling = np.einsum("...ik,...jk->...ij", axes * factor[..., None, :], axes)
    close = (length < 0.7) & ((precision > 0.5) & (precision < 2)).all(axis=-1)
    return move, rescaling, close


def _differences(values: FloatArray, size: int) -> tuple[FloatArray, FloatArray]:
    """The gradient and the negative Hessian from values on the stencil; zero where infinite."""
    change = np.moveaxis(values[:, 1:] - values[:, :1], 1, -1)
    change = np.where(np.isfinite(change), np.clip(change, -1e150, 1e150), 0.0)
    forward, backward = np.split(change, 2, axis=-1)
    bend = -(forward + backward)
    curvature = np.empty((*bend.shape[:2], size, size))
    axis, (first, second) = np.arange(size), np.triu_indices(size, 1)
    curvature[..., axis, axis] = bend[..., :size]
    mixed = (bend[..., size:] - bend[..., first] - bend[..., second]) / 2
    curvature[..., first, second] = curvature[..., second, first] = mixed
    return (forward - backward)[..., :size] / 2, curvature
