"""Warp-U (Wang, Jones and Meng, 2022): maps many modes onto one, so that one proposal serves all.

The space is cut into one region for each mode. An extra coordinate picks the mode, in proportion to
its mass, and the others are standardised by that mode's location and shape. The result is close to
a standard normal, and has the same integral as the original.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.modes.newton import Labeller
from pymc_bftest.estimators.modes.search import Modes
from pymc_bftest.estimators.proposals.layers import standard_normal
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.machine import MAX_BATCH_ELEMENTS

#: The masses are only Laplace's, so visits go by this power of them, which favours light modes.
FLATTENING = 0.85
#: The share of visits that is spread evenly over modes in the same cell.
EVEN_SHARE = 0.1
#: Regions are bounded by comparing Student t densities with these degrees of freedom.
BORDER_DF = 30


class WarpU:
    def __init__(self, original: Target, modes: Modes, label: Labeller) -> None:
        self._original, self._modes, self._label = original, modes, label
        self._shares = special.softmax(FLATTENING * modes.log_masses)
        # Where regions meet, each holds some of its neighbour's tail, so none may go unvisited.
        sharing = np.unique(modes.peaks.labels, return_inverse=True, return_counts=True)
        self._shares += (sharing[2][sharing[1]] > 1) * EVEN_SHARE / len(modes)
        self._shares /= self._shares.sum()
        self._edges = np.cumsum(self._shares)[:-1]
        self._offsets = modes.log_volumes - np.log(self._shares)
        self._cells: dict[int, list[int]] = {}
        for index, cell in enumerate(modes.peaks.labels.tolist()):
            self._cells.setdefault(cell, []).append(index)
        self._sorted_labels = np.array(sorted(self._cells))
        self._first_in_cell = np.array([self._cells[cell][0] for cell in self._sorted_labels])
        self._crowded = {cell: members for cell, members in self._cells.items() if len(members) > 1}
        free, crowd = len(modes.free), max(map(len, self._cells.values()))
        self.target = Target(
            dim=free + 1,
            log_density=self._log_density,
            gradient=self._gradient if original.gradient else None,
            cost=original.cost + 200 + free * original.dim + crowd * free * (4 + free / 8),
            stepped=original.stepped,
        )

    def forward(self, points: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Where ``points`` lie in the warped space; NaN for those in no mode's region."""
        regions = self._regions(points)
        warped = np.full((len(points), self.target.dim), np.nan)
        for index, rows in _groups(regions):
            if index >= 0:
                warped[rows, :-1] = self._modes.standardised(index, points[rows])
        within = rng.uniform(1e-6, 1 - 1e-6, len(points)) * self._shares[regions]
        warped[:, -1] = special.ndtri(np.append(0, self._edges)[regions] + within)
        return warped

    def backward(self, warped: FloatArray) -> FloatArray:
        return self._unwarp(warped)[0]

    def share_unvisited(self, warped: FloatArray) -> float:
        """By Laplace's method, the mass of the modes that none of the points belongs to."""
        visited = np.unique(self._unwarp(warped)[1])
        return float(1 - special.softmax(self._modes.log_masses)[visited].sum())

    def _unwarp(self, warped: FloatArray) -> tuple[FloatArray, IntArray]:
        chosen = np.searchsorted(self._edges, special.ndtr(warped[:, -1]))
        return self._modes.peaks.points[chosen] + self._times_roots(chosen, warped[:, :-1]), chosen

    def _times_roots(
        self, chosen: IntArray, vectors: FloatArray, *, transposed: bool = False
    ) -> FloatArray:
        roots = self._modes.peaks.roots.mT if transposed else self._modes.peaks.roots
        if len(chosen) * roots[0].size < MAX_BATCH_ELEMENTS:
            return np.einsum("nij,nj->ni", roots[chosen], vectors)
        result = np.empty((len(chosen), roots.shape[1]))
        for index, rows in _groups(chosen):
            result[rows] = vectors[rows] @ roots[index].T
        return result

    def _log_density(self, warped: FloatArray) -> FloatArray:
        points, chosen = self._unwarp(warped)
        inside = self._regions(points) == chosen
        values = np.full(len(points), -np.inf)
        values[inside] = self._original.log_density(points[inside])
        return values + self._offsets[chosen] + standard_normal(warped[:, -1:].T)

    def _gradient(self, warped: FloatArray) -> FloatArray:
        assert self._original.gradient
        points, chosen = self._unwarp(warped)
        slopes = self._times_roots(chosen, self._original.gradient(points), transposed=True)
        return np.column_stack([slopes, -warped[:, -1]])

    def _regions(self, points: FloatArray) -> IntArray:
        """The mode whose region holds each point; -1 in a cell with no mode."""
        labels = self._label(points)
        places = np.searchsorted(self._sorted_labels, labels).clip(max=len(self._cells) - 1)
        regions = np.where(self._sorted_labels[places] == labels, self._first_in_cell[places], -1)
        for cell, members in self._crowded.items():
            rows = np.flatnonzero(labels == cell)
            regions[rows] = np.array(members)[
                np.argmax([self._log_t_density(i, points[rows]) for i in members], axis=0)
            ]
        return regions

    def _log_t_density(self, index: int, points: FloatArray) -> FloatArray:
        distances = np.square(self._modes.standardised(index, points)).sum(axis=1)
        power = (BORDER_DF + len(self._modes.free)) / 2
        return self._modes.peaks.heights[index] - power * np.log1p(distances / BORDER_DF)


def _groups(keys: IntArray) -> Iterator[tuple[int, IntArray]]:
    order = np.argsort(keys, kind="stable")
    values, starts = np.unique(keys[order], return_index=True)
    return zip(values.tolist(), np.split(order, starts[1:]), strict=False)
