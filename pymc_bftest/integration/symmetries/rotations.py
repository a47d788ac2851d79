"""Rotations: matrices whose rows can all be turned together, as unidentified loadings can.

The mass then lies on curved orbits, which no proposal follows. So each orbit is integrated exactly,
through the LQ decomposition of some of the rows.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations, islice, product

import numpy as np
from scipy import linalg, special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.proposals.layers import standard_normal
from pymc_bftest.estimators.target import Target
from pymc_bftest.integration.reduced_model import ReducedModel
from pymc_bftest.integration.symmetries.labels import MOST_AXIS_SETS, MOST_COMPONENTS
from pymc_bftest.numerics.chains import Chains
from pymc_bftest.results.numbers import listed


def find_rotation(model: ReducedModel, chains: Chains) -> "Triangular | None":
    """Candidates come from the variables' shapes, and the density says whether one is real."""
    target, probes, rng = model.target, chains.flat[[0, -1]], model.structure.rng
    variables = model.untransformed_columns
    lengths = {n for each in variables.values() if each.ndim > 1 for n in each.shape}
    for length in sorted(n for n in lengths if 1 < n <= MOST_COMPONENTS):
        heights = target.log_density(probes)
        turn = np.linalg.qr(rng.standard_normal((length, length)))[0]
        turns = np.array([turn, turn * np.r_[-1, np.ones(length - 1)]])  # one of them reflects
        for names, rows in islice(_candidates(variables, length), MOST_AXIS_SETS):
            turned = probes.copy()
            turned[:, rows] = probes[:, rows] @ turns
            if np.allclose(target.log_density(turned), heights, rtol=1e-10, atol=1e-8):
                return Triangular(_best_first(rows, chains), names, rng)
    return None


def _candidates(
    variables: dict[str, IntArray], length: int
) -> Iterator[tuple[tuple[str, ...], IntArray]]:
    """Sets of variables, with their columns as at least ``length`` rows of that length."""
    having = [name for name, each in variables.items() if length in each.shape]
    for size in range(len(having), 0, -1):
        for names in combinations(having, size):
            chosen = [variables[name] for name in names]
            for axes in product(*(np.flatnonzero(np.equal(c.shape, length)) for c in chosen)):
                moved = map(np.moveaxis, chosen, axes, [-1] * size)
                if len(rows := np.vstack([each.reshape(-1, length) for each in moved])) >= length:
                    yield names, rows


def _best_first(rows: IntArray, chains: Chains) -> IntArray:
    """The first rows fix the rotation, so they should be long, well measured and unlike."""
    matrices = chains.points[0][:, rows]
    lengths = np.linalg.norm(matrices, axis=2)
    standard = matrices[-1] / (lengths.std(axis=0)[:, None] + 1e-9 * lengths.max())
    return rows[linalg.qr(standard.T, mode="r", pivoting=True)[1]]


@dataclass(frozen=True)
class Triangular:
    """The rotation in which the first ``rows`` are lower triangular, with a positive diagonal.

    The entries above the diagonal are left as standard normal variables, so no column is dropped.
    """

    rows: IntArray
    names: tuple[str, ...]
    rng: np.random.Generator

    def __str__(self) -> str:
        return f"all rotations of {listed(self.names)}"

    def impose(self, points: FloatArray) -> FloatArray:
        order, points = self.rows.shape[1], points.copy()
        turns, triangles = np.linalg.qr(points[:, self.rows[:order]].mT)
        turns *= np.sign(np.diagonal(triangles, axis1=1, axis2=2))[:, None]
        points[:, self.rows] = points[:, self.rows] @ turns
        points[:, self._spare] = self.rng.standard_normal((len(points), len(self._spare)))
        return points

    def target(self, base: Target) -> Target:
        order, spare = self.rows.shape[1], self._spare
        diagonal, powers = np.diag(self.rows[:order]), np.arange(order)[::-1]
        log_volume = order * math.log(2) + order**2 / 2 * math.log(math.pi)
        log_volume -= special.multigammaln(order / 2, order)
        used = ~np.isin(np.arange(base.dim), spare)

        def log_density(points: FloatArray) -> FloatArray:
            own = special.xlogy(powers, np.abs(points[:, diagonal])).sum(axis=1) + log_volume
            total = base.log_density(points * used) + own + standard_normal(points[:, spare].T)
            return np.where((points[:, diagonal] > 0).all(axis=1), total, -np.inf)

        def gradient(points: FloatArray) -> FloatArray:
            assert base.gradient
            slopes = np.where(used, base.gradient(points * used), -points)
            slopes[:, diagonal] += powers / points[:, diagonal]
            return slopes

        return replace(base, log_density=log_density, gradient=gradient if base.gradient else None)

    @property
    def _spare(self) -> IntArray:
        return self.rows[np.triu_indices(self.rows.shape[1], 1)]
