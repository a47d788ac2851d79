"""Lays many modes on top of one another, so that one proposal serves them all.

The space is cut into one region for each mode. An extra coordinate picks the mode, in proportion to
its mass, and the others are standardised by that mode's location and shape. The result is close to
a standard normal, and has the same integral as the original. This is the idea of Warp-U.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.modes import Modes
from pymc_bftest.estimators.newton import Labeller
from pymc_bftest.estimators.proposals.layers import standard_normal
from pymc_bftest.estimators.target import Target

#: The masses are only Laplace's, so light modes are visited more often than they seem to merit.
FLATTENING = 0.85
#: The share of visits that is spread evenly over modes in the same cell.
EVEN_SHARE = 0.1
#: Regions are drawn by Student t densities with these degrees of freedom.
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

    def fold(self, points: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Where ``points`` lie in the folded space; NaN for those in no mode's region."""
        regions = self._regions(points)
        folded = np.full((len(points), self.target.dim), np.nan)
        for index, rows in _groups(regions):
            if index >= 0:
                folded[rows, :-1] = self._modes.standardised(index, points[rows])
        within = rng.uniform(1e-6, 1 - 1e-6, len(points)) * self._shares[regions]
        folded[:, -1] = special.ndtri(np.append(0, self._edges)[regions] + within)
        return folded

    def share_unvisited(self, folded: FloatArray) -> float:
        """By Laplace's method, the mass of the modes that none of the points belongs to."""
        return float(
            1 - special.softmax(self._modes.log_masses)[np.unique(self._unfold(folded)[1])].sum()
        )

    def _unfold(self, folded: FloatArray) -> tuple[FloatArray, IntArray]:
        chosen = np.searchsorted(self._edges, special.ndtr(folded[:, -1]))
        return self._modes.peaks.points[chosen] + self._times_roots(chosen, folded[:, :-1]), chosen

    def _times_roots(
        self, chosen: IntArray, vectors: FloatArray, *, transposed: bool = False
    ) -> FloatArray:
        roots = self._modes.peaks.roots.mT if transposed else self._modes.peaks.roots
        if len(chosen) * roots[0].size < 2**22:
            return np.einsum("nij,nj->ni", roots[chosen], vectors)
        result = np.empty((len(chosen), roots.shape[1]))
        for index, rows in _groups(chosen):
            result[rows] = vectors[rows] @ roots[index].T
        return result

    def _log_density(self, folded: FloatArray) -> FloatArray:
        points, chosen = self._unfold(folded)
        inside = self._regions(points) == chosen
        values = np.full(len(points), -np.inf)
        values[inside] = self._original.log_density(points[inside])
        return values + self._offsets[chosen] + standard_normal(folded[:, -1:].T)

    def _gradient(self, folded: FloatArray) -> FloatArray:
        assert self._original.gradient
        points, chosen = self._unfold(folded)
        slopes = self._times_roots(chosen, self._original.gradient(points), transposed=True)
        return np.column_stack([slopes, -folded[:, -1]])

    def _regions(self, points: FloatArray) -> IntArray:
        labels = self._label(points)
        places = np.searchsorted(self._sorted_labels, labels).clip(max=len(self._cells) - 1)
        regions = np.where(self._sorted_labels[places] == labels, self._first_in_cell[places], -1)
        for cell, members in self._crowded.items():
            rows = np.flatnonzero(labels == cell)
            regions[rows] = np.array(members)[
                np.argmax([self._claim(i, points[rows]) for i in members], axis=0)
            ]
        return regions

    def _claim(self, index: int, points: FloatArray) -> FloatArray:
        distances = np.square(self._modes.standardised(index, points)).sum(axis=1)
        power = (BORDER_DF + len(self._modes.free)) / 2
        return self._modes.peaks.heights[index] - power * np.log1p(distances / BORDER_DF)


def _groups(keys: IntArray) -> Iterator[tuple[int, IntArray]]:
    order = np.argsort(keys, kind="stable")
    values, starts = np.unique(keys[order], return_index=True)
    return zip(values.tolist(), np.split(order, starts[1:]), strict=False)
