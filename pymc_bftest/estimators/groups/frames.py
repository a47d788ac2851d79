"""Finds the centre and spread of many small densities at once, without derivatives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Self

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray

# Maps some rows of a set of points, and nodes of shape (rows, nodes, groups, size), to the log
# density of each group at each node, of shape (rows, nodes, groups).
type GroupDensity = Callable[[IntArray, FloatArray], FloatArray]

# A search that has seen no finite density after this many steps gives up.
BLIND_STEPS = 8
FIRST_RADIUS = 6.0


@dataclass(frozen=True)
class Frames:
    """For each point and group, the map ``centre + root @ x`` from standard coordinates."""

    centre: FloatArray  # (points, groups, size)
    root: FloatArray  # (points, groups, size, size)

    @classmethod
    def unit(cls, centre: FloatArray) -> Self:
        size = centre.shape[-1]
        return cls(centre, np.broadcast_to(np.eye(size), (*centre.shape, size)))

    def __getitem__(self, rows: IntArray) -> "Frames":
        return Frames(self.centre[rows], self.root[rows])

    def place(self, offsets: FloatArray) -> FloatArray:
        """Nodes of shape (points, offsets, groups, size)."""
        nodes = self.centre[:, None] + self.root[:, None, ..., 0] * offsets[:, None, :1]
        for axis in range(1, offsets.shape[1]):
            nodes += self.root[:, None, ..., axis] * offsets[:, None, axis : axis + 1]
        return nodes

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


def settle(density: GroupDensity, start: Frames, steps: int = 60) -> Frames:
    """Move each frame to its group's mode and fit it to the curvature there.

    This is Newton's method in a trust region. Differences are taken one standard deviation wide,
    so they describe the bulk of the density, not its very peak.
    """
    search = _Search(start)
    rows = np.arange(len(start.centre))
    for step in range(steps):
        if not rows.size:
            break
        with np.errstate(all="ignore"):
            search.advance(density, rows, step)
        rows = rows[~search.done[rows].all(axis=1)]
    return Frames(search.centre, search.root)


class _Search:
    def __init__(self, start: Frames) -> None:
        self.centre, self.root = start.centre.copy(), start.root.copy()
        self.last_centre = start.centre.copy()
        self.last_value = np.full(start.centre.shape[:2], -np.inf)
        self.promise = np.zeros(start.centre.shape[:2])  # the least gain that justifies a move
        self.radius = np.full(start.centre.shape[:2], FIRST_RADIUS)
        self.done = np.zeros(start.centre.shape[:2], dtype=bool)

    def advance(self, density: GroupDensity, rows: IntArray, step: int) -> None:
        centre, root, radius = self.centre[rows], self.root[rows], self.radius[rows]
        last_centre, last_value = self.last_centre[rows], self.last_value[rows]
        size = centre.shape[-1]
        values = np.fmax(density(rows, Frames(centre, root).place(stencil(size))), -np.inf)
        value, done = values[:, 0], self.done[rows]
        move, reshape, close = _newton(values, size, radius, damped=step > 4)

        broken = ~np.isfinite(values).all(axis=1)
        blind = ~np.isfinite(values).any(axis=1)
        if broken.any():
            move[broken] = stencil(size)[values.argmax(axis=1)[broken]]
            reshape[broken] = np.eye(size) * np.where(blind[broken], 3.0, 0.3)[:, None, None]
        # The wide differences do not aim at the exact mode, so a small loss is no overshoot.
        overshot = ~done & (value < last_value + self.promise[rows] - 1)
        taken = ~done & ~overshot

        retreat = np.where(overshot[..., None], 0.75 * last_centre + 0.25 * centre, centre)
        ahead = centre + np.einsum("...ij,...j->...i", root, move)
        self.centre[rows] = np.where(taken[..., None], ahead, retreat)
        reshaped = root * reshape if size == 1 else root @ reshape
        narrowed = root * np.where(overshot, 0.5, 1.0)[..., None, None]
        self.root[rows] = np.where(taken[..., None, None], reshaped, narrowed)
        self.last_centre[rows] = np.where(taken[..., None], centre, last_centre)
        self.last_value[rows] = np.where(taken, value, last_value)
        length = np.sqrt(np.einsum("...i,...i", move, move))
        promise = np.where((length > 2) & ~broken, length * (values.max(axis=1) - value) / 10, 0.0)
        self.promise[rows] = np.where(taken, promise, self.promise[rows] / 4)
        widened = np.maximum(radius, 3 * length)
        self.radius[rows] = np.where(overshot, np.maximum(radius / 4, 1.0), widened)
        self.done[rows] = done | taken & (close & ~broken | blind & (step >= BLIND_STEPS))


def _newton(
    values: FloatArray, size: int, radius: FloatArray, *, damped: bool
) -> tuple[FloatArray, FloatArray, np.ndarray]:
    """The move and the change of shape in standard coordinates, and whether both are small."""
    slope, curvature = _differences(values, size)
    if size == 1:
        strength, axes = curvature[..., 0], np.ones_like(curvature)
    else:
        strength, axes = np.linalg.eigh(curvature)
    along = np.einsum("...ij,...i->...j", axes, slope) / np.maximum(np.abs(strength), 1e-2)
    length = np.sqrt(np.einsum("...i,...i", along, along))
    surrounded = values.argmax(axis=1) == 0
    radius = np.where(surrounded, 1.0, radius)
    move = np.einsum(
        "...ij,...j->...i", axes, along * (radius / np.fmax(length, radius))[..., None]
    )
    # Far from the mode the curvature says little, and a narrow frame would only slow the approach.
    tightest = np.where((length > 4) & ~surrounded, 1.0, 100.0)[..., None]
    factor = np.clip(strength, 1 / 9, tightest) ** (-0.25 if damped else -0.5)
    reshape = np.einsum("...ik,...jk->...ij", axes * factor[..., None, :], axes)
    close = (length < 0.7) & ((strength > 0.5) & (strength < 2)).all(axis=-1)
    return move, reshape, close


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
