"""A layer that gives each coordinate its own skew and tails."""

from typing import Any

import numpy as np
from scipy import special
from scipy.integrate import cumulative_trapezoid

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.proposals.layers import Fitted, Sample

#: The map is linear between these values of z, and beyond them.
NODES = np.linspace(-5, 5, 321)
SPACING = NODES[1] - NODES[0]
#: Each fitted density is integrated on this grid.
GRID = np.sinh(np.linspace(-5.5, 5.5, 881))
DEGREE = 5
#: Past the outer draws the log density falls linearly, and at least this steeply.
LEAST_SLOPE = 0.25


class Reshape:
    """An increasing, piecewise linear map of each coordinate, from NODES to ``values``."""

    def __init__(self, values: FloatArray) -> None:
        self._values = values
        slopes = np.diff(values, axis=1) / SPACING
        self._slopes = slopes.ravel()
        self._intercepts = (values[:, :-1] - slopes * NODES[:-1]).ravel()
        self._first_cell = slopes.shape[1] * np.arange(len(values))[:, None]
        self.cost = 14.0 * len(values)

    def forward(self, z: FloatArray) -> tuple[FloatArray, Any]:
        cells = ((z - NODES[0]) / SPACING).clip(0, len(NODES) - 2).astype(np.intp)
        cells += self._first_cell
        slopes = self._slopes.take(cells, mode="clip")
        return self._intercepts.take(cells, mode="clip") + slopes * z, np.log(slopes).sum(axis=0)

    def inverse(self, x: FloatArray) -> tuple[FloatArray, Any]:
        z, slopes = self.inverse_with_slopes(x)
        return z, np.log(slopes).sum(axis=0)

    def inverse_with_slopes(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        cells = np.array(list(map(np.searchsorted, self._values[:, 1:-1], x))) + self._first_cell
        return (x - self._intercepts[cells]) / self._slopes[cells], self._slopes[cells]


def reshape(sample: Sample) -> Fitted:
    """Regress each coordinate's gradient on the coordinate, which estimates its marginal score."""
    x, g = sample.points, sample.gradients
    scores = [_fit_score(row, None if g is None else g[i]) for i, row in enumerate(x)]
    log_densities = cumulative_trapezoid([on_grid for on_grid, _ in scores], GRID, initial=0)
    layer = Reshape(np.array([quantiles_at_nodes(row) for row in cell_masses(log_densities)]))
    z, slopes = layer.inverse_with_slopes(x)
    if g is None:
        return [layer], Sample(z, None)
    return [layer], Sample(z, (g - np.array([at_x for _, at_x in scores])) * slopes - z)


def _fit_score(x: FloatArray, g: FloatArray | None) -> tuple[FloatArray, FloatArray]:
    """The fitted derivative of the log density, on GRID and at ``x``."""
    outer = max(1, len(x) // 1000)
    low, high = np.partition(x, [outer, -outer - 1])[[outer, -outer - 1]]

    def design(values: FloatArray) -> FloatArray:
        inside = values.clip(low, high)
        rows = np.ones((DEGREE + 1, len(values)))
        rows[1], squashed = inside, np.arcsinh(inside)
        rows[2] = squashed**2
        for power in range(3, DEGREE + 1):
            rows[power] = rows[power - 1] * squashed
        return rows

    basis = design(x)
    gram = basis @ basis.T + 1e-8 * np.eye(DEGREE + 1)
    if g is None:
        # Integration by parts: the mean of (basis × score) is minus the mean of the basis's slope.
        moments = (design(x - 0.01) - design(x + 0.01)).sum(axis=1) / 0.02 + basis @ basis[1]
    else:
        moments = basis @ (g + basis[1])
    departure = np.linalg.solve(gram, moments)
    # Keep the departure from a standard normal only as far as it stands out from the noise.
    noise = 2.0 if g is None else np.var(g + basis[1] - departure @ basis)
    departure *= max(0.0, 1 - 1.5 * DEGREE * noise / max(departure @ moments, 1e-300))
    departure[1] -= 1
    on_grid = departure @ design(GRID)
    on_grid = np.where(low >= GRID, np.maximum(on_grid, LEAST_SLOPE), on_grid)
    return np.where(high <= GRID, np.minimum(on_grid, -LEAST_SLOPE), on_grid), departure @ basis


def cell_masses(log_density: FloatArray) -> FloatArray:
    """The share of the mass between each two points of GRID, along the last axis."""
    density = np.exp(log_density - log_density.max(axis=-1, keepdims=True))
    masses = np.diff(GRID) * (density[..., 1:] + density[..., :-1])
    return masses / masses.sum(axis=-1, keepdims=True)


def quantiles_at_nodes(masses: FloatArray) -> FloatArray:
    """The points whose probabilities are those of NODES."""
    z = special.ndtri((np.cumsum(masses) / masses.sum()).clip(1e-12, 1 - 1e-12))
    return np.interp(NODES, z, GRID[1:]) + 1e-9 * NODES
