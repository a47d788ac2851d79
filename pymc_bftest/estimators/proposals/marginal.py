"""Layers that map each coordinate on its own, to give it its own skew and tails.

They are fitted to draws, or without draws to the density's profiles through its mode.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import interpolate, ndimage, special
from scipy.integrate import cumulative_trapezoid

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.proposals.layers import Fitted, Proposal, Sample
from pymc_bftest.estimators.proposals.linear import Rescale, gaussian
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.machine import TINY

#: The 98% range over the interquartile range: 3.4 for a normal, 5.6 for a Laplace, 32 for a Cauchy.
HEAVY_RATIO = 6.5
#: A marginal transform is linear between these values of z, and beyond them.
NODES = np.linspace(-5, 5, 321)
SPACING = NODES[1] - NODES[0]
#: Each fitted density is integrated on this grid.
GRID = np.sinh(np.linspace(-5.5, 5.5, 881))
DEGREE = 5
#: Past the outer draws the log density falls linearly, and at least this steeply.
LEAST_SLOPE = 0.25
#: A histogram is blurred over this many cells of GRID, and gives this share to a wide normal.
HISTOGRAM_BLUR, WIDE_SHARE = 3.0, 0.1
#: One that is closer to a normal than this, in nats, shows only noise.
LEAST_DIVERGENCE = 0.1
#: Where each axis is evaluated, in conditional standard deviations from the mode.
PROFILE_STEPS = np.sinh(np.linspace(-5.5, 5.5, 33))
#: A profile is flattened by this power: the other coordinates spread out where it is low.
TEMPERING = 0.9
#: A tail is a shoulder if it ends up this far out where a normal's would be at 2.
SHOULDER = 3.0
MOST_SHOULDERS = 4
#: The weight of the profiles through each shoulder, against 1 for those through the mode.
SHOULDER_WEIGHT = 0.2


@dataclass(frozen=True)
class Sinh:
    """Gives the coordinates in ``rows`` polynomial tails, as an uninformed Cauchy prior has."""

    rows: IntArray
    centre: FloatArray
    scale: FloatArray

    @property
    def cost(self) -> float:
        return 10.0 * len(self.rows)

    def forward(self, z: FloatArray) -> tuple[FloatArray, Any]:
        x = z.copy()
        x[self.rows] = self.centre + self.scale * np.sinh(z[self.rows])
        return x, self._log_slope(z)

    def inverse(self, x: FloatArray) -> tuple[FloatArray, Any]:
        z = x.copy()
        z[self.rows] = np.arcsinh((x[self.rows] - self.centre) / self.scale)
        return z, self._log_slope(z)

    def inner_gradients(self, z: FloatArray, x: FloatArray, g: FloatArray) -> FloatArray:
        inner, own = g.copy(), z[self.rows]
        inner[self.rows] = g[self.rows] * self.scale * np.cosh(own) + np.tanh(own)
        return inner

    def _log_slope(self, z: FloatArray) -> FloatArray:
        return np.log(self.scale * np.cosh(z[self.rows])).sum(axis=0)


def fit_tail_transform(sample: Sample) -> Fitted:
    quantiles = np.quantile(sample.points, [0.01, 0.25, 0.5, 0.75, 0.99], axis=1, keepdims=True)
    lowest, low, middle, high, highest = quantiles
    rows = np.flatnonzero((highest - lowest > HEAVY_RATIO * (high - low)) & (high > low))
    if not len(rows):
        return [], sample
    layer = Sinh(rows, middle[rows], (high - low)[rows] / 2)
    z = layer.inverse(sample.points)[0]
    x, g = sample.points, sample.gradients
    return [layer], Sample(z, None if g is None else layer.inner_gradients(z, x, g))


class MarginalTransform:
    """An increasing, piecewise linear map of each coordinate, from NODES to ``values``."""

    def __init__(self, values: FloatArray) -> None:
        self._values = values
        slopes = np.diff(values, axis=1) / SPACING
        self._slopes = slopes.ravel()
        self._intercepts = (values[:, :-1] - slopes * NODES[:-1]).ravel()
        self._first_cell = slopes.shape[1] * np.arange(len(values))[:, None]
        self.cost = 14.0 * len(values)

    def forward(self, z: FloatArray) -> tuple[FloatArray, Any]:
        cells = self._cells(z)
        slopes = self._slopes.take(cells, mode="clip")
        return self._intercepts.take(cells, mode="clip") + slopes * z, np.log(slopes).sum(axis=0)

    def inverse(self, x: FloatArray) -> tuple[FloatArray, Any]:
        z, slopes = self.inverse_with_slopes(x)
        return z, np.log(slopes).sum(axis=0)

    def inner_gradients(self, z: FloatArray, x: FloatArray, g: FloatArray) -> FloatArray:
        """As if the slopes changed smoothly."""
        cells = self._cells(z)
        return g * self._slopes.take(cells, mode="clip") + self._bends.take(cells, mode="clip")

    @cached_property
    def _bends(self) -> FloatArray:
        log_slopes = np.log(self._slopes).reshape(len(self._values), -1)
        bends = ndimage.uniform_filter1d(np.gradient(log_slopes, SPACING, axis=1), 9)
        bends[:, [0, -1]] = 0
        return bends.ravel()

    def _cells(self, z: FloatArray) -> IntArray:
        cells = ((z - NODES[0]) / SPACING).clip(0, len(NODES) - 2).astype(np.intp)
        return cells + self._first_cell

    def inverse_with_slopes(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        cells = np.array(list(map(np.searchsorted, self._values[:, 1:-1], x))) + self._first_cell
        return (x - self._intercepts[cells]) / self._slopes[cells], self._slopes[cells]


def fit_marginal_transform(sample: Sample) -> Fitted:
    """Regress each coordinate's gradient on the coordinate, which estimates its marginal score."""
    x, g = sample.points, sample.gradients
    scores = [_fit_score(row, None if g is None else g[i]) for i, row in enumerate(x)]
    log_densities = cumulative_trapezoid([on_grid for on_grid, _ in scores], GRID, initial=0)
    layer = MarginalTransform(_quantiles_at_nodes(_cell_masses(log_densities)))
    z, slopes = layer.inverse_with_slopes(x)
    fitted = np.array([at_x for _, at_x in scores])
    return [layer], Sample(z, None if g is None else (g - fitted) * slopes - z)


def fit_histogram_transform(sample: Sample) -> Fitted:
    """For standardised coordinates that may each have several modes. It drops the gradients."""
    counts = np.array([np.histogram(row, GRID)[0] for row in sample.points], dtype=float)
    masses = ndimage.gaussian_filter1d(counts / sample.points.shape[1], HISTOGRAM_BLUR, axis=1)
    normal, wide = (_cell_masses(-((GRID / width) ** 2) / 2) + TINY for width in (1, 2))
    masses = (1 - WIDE_SHARE) * masses + WIDE_SHARE * wide
    masses[special.rel_entr(masses, (normal + wide / 10) / 1.1).sum(axis=1) < LEAST_DIVERGENCE] = (
        normal
    )
    layer = MarginalTransform(_quantiles_at_nodes(masses))
    return [layer], Sample(layer.inverse(sample.points)[0], None)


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
    departure *= max(0.0, 1 - 1.5 * DEGREE * noise / max(departure @ moments, TINY))
    departure[1] -= 1
    on_grid = departure @ design(GRID)
    on_grid = np.where(low >= GRID, np.maximum(on_grid, LEAST_SLOPE), on_grid)
    return np.where(high <= GRID, np.minimum(on_grid, -LEAST_SLOPE), on_grid), departure @ basis


def _cell_masses(log_density: FloatArray) -> FloatArray:
    """The share of the mass between each two points of GRID, along the last axis."""
    density = np.exp(log_density - log_density.max(axis=-1, keepdims=True))
    masses = np.diff(GRID) * (density[..., 1:] + density[..., :-1])
    return masses / masses.sum(axis=-1, keepdims=True)


def _quantiles_at_nodes(masses: FloatArray) -> FloatArray:
    """For each row of cell masses, the points whose probabilities are those of NODES."""
    cdf = np.cumsum(masses, axis=1) / masses.sum(axis=1, keepdims=True)
    scores = special.ndtri(cdf.clip(1e-12, 1 - 1e-12))
    return np.array([np.interp(NODES, z, GRID[1:]) for z in scores]) + 1e-9 * NODES


def profile_proposal(target: Target, mode: FloatArray, root: FloatArray) -> Proposal:
    """The density's profiles through ``mode``, joined by a normal copula.

    ``root @ root.T`` is the covariance at the mode. The log of a weakly supported scale has a long
    shoulder towards zero, which neither that curvature nor an adapted proposal sees. Other
    coordinates can spread more widely on a shoulder, as a correlation does when its scale vanishes,
    so the profiles through the longest shoulders are mixed in.
    """
    widths = 1 / np.linalg.norm(np.linalg.inv(root), axis=0)
    masses = _profiles(target, mode, widths)
    ends = np.ravel([np.interp([-2, 2], NODES, row) for row in _quantiles_at_nodes(masses)])
    for end in np.argsort(-np.abs(ends))[:MOST_SHOULDERS]:
        if abs(ends[end]) > SHOULDER:
            along = np.arange(target.dim) == end // 2
            others = _profiles(target, mode + along * widths * ends[end], widths)
            masses[~along] += SHOULDER_WEIGHT * others[~along]
    margins = MarginalTransform(_quantiles_at_nodes(masses))
    copula = gaussian(np.zeros(target.dim), root / widths[:, None])
    return Proposal(target.dim, [Rescale(mode[:, None], widths[:, None]), margins, *copula])


def _profiles(target: Target, centre: FloatArray, widths: FloatArray) -> FloatArray:
    """For each axis through ``centre``, the share of its mass in each cell of GRID."""
    points = centre + PROFILE_STEPS[:, None] * np.diag(widths)[:, None]
    heights = target.log_density(points.reshape(-1, target.dim)).reshape(target.dim, -1)
    inside = np.isfinite(heights)
    heights = np.where(inside, heights, -1e300)
    drops = (heights.max(axis=1, keepdims=True) - heights).clip(0, 1e4)
    sides = np.sign(PROFILE_STEPS - PROFILE_STEPS[drops.argmin(axis=1), None])
    # The support may end anywhere before the first step outside it, so that step keeps some mass.
    inward = np.take_along_axis(drops, np.arange(len(PROFILE_STEPS)) - sides.astype(int), axis=1)
    drops = np.where(inside, drops, np.minimum(inward + 1, 1e4))
    # The signed root of the drop is a straight line for a normal, so it interpolates well.
    roots = interpolate.PchipInterpolator(PROFILE_STEPS, sides * np.sqrt(drops), axis=1)(GRID)
    return _cell_masses(-TEMPERING * roots**2)
