"""Angles: bounded parameters at whose two ends the density is the same, as at a phase's.

The bounds cut such a posterior into pieces, which look like separate modes. So the circles are cut
elsewhere, after a shear that straightens a ridge along which two angles have a constant sum or
difference. That is a change of variables, and leaves the integral as it is whatever the density.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import permutations, product

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.target import Target
from pymc_bftest.integration.reduced_model import ReducedModel
from pymc_bftest.model.ops import is_a
from pymc_bftest.numerics.chains import Chains
from pymc_bftest.results.numbers import listed

MOST_BOUNDED = 64
#: After PyMC's transform, these values lie a billionth and a hundredth of the range from a bound.
NEAR_BOUND, INSIDE = 21.0, 4.6
#: A shear must raise the mean resultant length of an angle by this much.
LEAST_SHEAR_GAIN = 0.05


def find_circles(
    model: ReducedModel, runs: Chains, heavy_points: Callable[[], FloatArray]
) -> "Recut | None":
    """``heavy_points`` says where the mass lies. It costs more than ``runs`` do."""
    transforms, blocks = model.density.model.rvs_to_transforms, model.density.blocks
    names = [block.name for block in blocks if is_a(transforms[block.rv], "IntervalTransform")]
    bounded = np.flatnonzero(np.isin(model.names, names))
    if not 0 < len(bounded) <= MOST_BOUNDED:
        return None
    points = runs.flat
    probes = np.tile(points[[0, -1]], (4, len(bounded), 1, 1))
    places = np.array([-NEAR_BOUND, NEAR_BOUND, -INSIDE, INSIDE])[:, None]
    probes[:, np.arange(len(bounded)), :, bounded] = places
    heights = model.target.log_density(probes.reshape(-1, points.shape[1])).reshape(4, -1, 2)
    low, high, above, below = heights - _log_slope(places)[..., None]
    joined = np.abs(high - low) < 1e-3 * np.maximum(np.abs(above - low), np.abs(below - high))
    # An even function also has equal ends. It is worth cutting anew only if its mass is there.
    smooth = ((above - low) * (below - high) < 0).all(axis=1)
    at_ends = (np.abs(points[:, bounded]) > INSIDE).any(axis=0)
    if not len(angles := bounded[joined.all(axis=1) & (smooth | at_ends)]):
        return None
    turns, shear = special.expit(heavy_points()[:, angles]), np.eye(len(angles))
    for (i, j), sign in product(permutations(range(len(angles)), 2), (1, -1)):
        own, other = turns @ shear[i], turns @ shear[j]
        if abs(_resultant(own + sign * other)) > abs(_resultant(own)) + LEAST_SHEAR_GAIN:
            shear[i] += sign * shear[j]
    cuts = np.array([_emptiest(column % 1) for column in shear @ turns.T])
    return Recut(angles, shear, cuts, list(dict.fromkeys(model.names[i] for i in angles)))


def _resultant(turns: FloatArray) -> complex:
    return complex(np.exp(2j * np.pi * turns).mean())


def _emptiest(turns: FloatArray) -> float:
    """Where a kernel estimate of the density on the circle is lowest."""
    grid = np.arange(48) / 48
    return float(grid[np.exp(6 * np.cos(2 * np.pi * (grid[:, None] - turns))).sum(axis=1).argmin()])


def _log_slope(logits: FloatArray) -> FloatArray:
    return special.log_expit(logits) + special.log_expit(-logits)


@dataclass(frozen=True)
class Recut:
    """In turns, the new ``angles`` are ``shear`` times the old ones, less ``cuts``."""

    angles: IntArray
    shear: FloatArray
    cuts: FloatArray
    names: list[str]

    def __str__(self) -> str:
        return f"the whole circle of {listed(self.names)}"

    def impose(self, points: FloatArray) -> FloatArray:
        return self._with(points, special.expit(points[:, self.angles]) @ self.shear.T - self.cuts)

    def target(self, base: Target) -> Target:
        angles, inverse = self.angles, np.linalg.inv(self.shear).round()

        def original(points: FloatArray) -> FloatArray:
            return self._with(points, (special.expit(points[:, angles]) + self.cuts) @ inverse.T)

        def log_density(points: FloatArray) -> FloatArray:
            old = original(points)
            log_jacobians = _log_slope(points[:, angles]) - _log_slope(old[:, angles])
            return base.log_density(old) + log_jacobians.sum(axis=1)

        def gradient(points: FloatArray) -> FloatArray:
            assert base.gradient
            old, new = original(points), points[:, angles]
            slopes, logits = base.gradient(old), old[:, angles]
            by_turn = (slopes[:, angles] + np.tanh(logits / 2)) / np.exp(_log_slope(logits))
            slopes[:, angles] = by_turn @ inverse * np.exp(_log_slope(new)) - np.tanh(new / 2)
            return slopes

        slopes, cost = gradient if base.gradient else None, base.cost + 100 * len(angles)
        return replace(base, log_density=log_density, gradient=slopes, cost=cost)

    def _with(self, points: FloatArray, turns: FloatArray) -> FloatArray:
        points = points.copy()
        points[:, self.angles] = special.logit((turns % 1).clip(1e-12, 1 - 1e-12))
        return points
