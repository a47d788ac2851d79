"""Draws of every group from its distribution given the shared parameters."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.groups.conjugate import ConjugateMarginal
from pymc_bftest.estimators.groups.hierarchy import Hierarchy, LocalGaussians, find_group_modes
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.machine import chunks

#: Each round draws this many candidates, and cuts the distance from the conditional about tenfold.
CANDIDATES, ROUNDS = 16, 4
#: Of the t distribution from which they come, whose tails bound the weights.
DEGREES = 4


def conditional_of(hierarchy: Hierarchy, marginal: Target) -> Any:
    """Something with ``draw_groups(points, rng)``, which gives the shape (n, groups, size)."""
    exact = isinstance(marginal.log_density, ConjugateMarginal)
    return marginal.log_density if exact else _Resampler(hierarchy)


@dataclass(frozen=True)
class _Resampler:
    """Iterated sampling importance resampling (Andrieu, Doucet and Holenstein, 2010)."""

    hierarchy: Hierarchy

    @np.errstate(all="ignore")
    def draw_groups(self, points: FloatArray, rng: np.random.Generator) -> FloatArray:
        shape = self.hierarchy.groups, self.hierarchy.size
        typical = self.hierarchy.condition(np.median(points, axis=0)[None])[1]
        start = find_group_modes(typical, LocalGaussians.unit(np.zeros((1, *shape))))
        parts = chunks(len(points), CANDIDATES * shape[0] * shape[1])
        return np.concatenate([self._chunk(points[part], start, rng) for part in parts])

    def _chunk(self, points: FloatArray, start: LocalGaussians, rng: np.random.Generator) -> Any:
        density, rows = self.hierarchy.condition(points)[1], np.arange(len(points))
        gaussians = find_group_modes(density, start[0 * rows])
        count, groups, size = gaussians.centre.shape
        chosen = np.zeros((count, 1, groups, size))
        for _ in range(ROUNDS):
            new = rng.standard_normal((count, CANDIDATES, groups, size))
            new /= np.sqrt(rng.chisquare(DEGREES, (*new.shape[:-1], 1)) / DEGREES)
            z = np.concatenate([chosen, new], axis=1)
            nodes = np.moveaxis(gaussians.at(np.moveaxis(z, 1, 0)), 0, 1)
            log_t = -(DEGREES + size) / 2 * np.log1p((z**2).sum(axis=-1) / DEGREES)
            log_weights = np.fmax(density(rows, nodes) - log_t, -np.inf)
            best = (log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=1)
            chosen = np.take_along_axis(z, best[:, None, :, None], axis=1)
        return gaussians.at(chosen[:, 0])
