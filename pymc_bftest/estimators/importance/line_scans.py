"""Scans a density along each coordinate, at nodes that are dense wherever the prior has mass.

A spike in a mixture prior is invisible at the posterior's own scale, but the prior's draws fall in
it. The same scan, refined at every step and gap, gives a change of variable for each coordinate
under which those features are as wide as their mass, so that any sampler sees them.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.modes.starts import NEGLIGIBLE_DEPTH
from pymc_bftest.estimators.target import Target

#: Nodes are placed by the inverse hyperbolic sine of their distance from the centre, in standard
#: deviations. These are the regular ones.
REGULAR_NODES = np.r_[-30:-6:2.0, -6:-2.5:0.25, -2.5:2.5:0.1, 2.5:6:0.25, 6:31:2.0] + 0.013
#: A point this many nats above the regular nodes on both sides of it lies in a spike.
SPIKE_HEIGHT = 1.5
#: This many nats under the top, a density has faded away.
FADED_DEPTH = 200.0
#: A heavy tail: more than the second share of the mass beyond the first node, 27 deviations out.
FAR_NODE, FAR_SHARE = 4.0, 1e-3
#: A cell is split while its ends differ by this many nats and it may hold the next share of mass.
LARGEST_CHANGE, LEAST_SHARE = 0.25, 2e-5
MOST_REFINEMENTS = 24


class LineScan:
    """Through ``centre``. As each of ``columns`` moves, the others follow their regression on it.

    ``covariance`` has the rows ``columns`` of a covariance matrix, and ``scattered`` has points
    from the prior.
    """

    def __init__(
        self,
        target: Target,
        centre: FloatArray,
        covariance: FloatArray,
        columns: IntArray,
        scattered: FloatArray,
    ) -> None:
        self._target, self._centre, self.columns = target, centre, columns
        self.widths = np.sqrt(covariance[np.arange(len(columns)), columns])
        self._directions = covariance / self.widths[:, None]
        self._from_prior = np.sort(self._places(scattered[:, columns]), axis=0).T
        self._nodes = [np.union1d(REGULAR_NODES, own) for own in self._from_prior]
        self._heights = self._evaluate(self._nodes)

    def spikes(self) -> list[tuple[int, float]]:
        """The column and the value of each scattered point that lies in one."""
        found = []
        for i, (nodes, heights) in enumerate(zip(self._nodes, self._heights, strict=True)):
            regular = heights[np.isin(nodes, REGULAR_NODES)]
            cell = np.searchsorted(REGULAR_NODES, nodes).clip(1, len(REGULAR_NODES) - 1)
            around = np.maximum(regular[cell - 1], regular[cell])
            inside = (heights > around + SPIKE_HEIGHT) & (
                heights > heights.max() - NEGLIGIBLE_DEPTH
            )
            values = self._centre[self.columns[i]] + self.widths[i] * np.sinh(nodes[inside])
            found += [(int(self.columns[i]), value) for value in values.tolist()]
        return found

    def shows_hidden_mass(self) -> bool:
        """Whether any line has mass in a spike, beyond a gap, or in a heavy tail."""
        for nodes, heights in zip(self._nodes, self._heights, strict=True):
            high = np.flatnonzero(heights > heights.max() - NEGLIGIBLE_DEPTH)
            far = _shares(nodes, heights)[np.abs(nodes[1:]) > FAR_NODE].sum()
            if not len(high) or np.isinf(heights[high[0] : high[-1]]).any() or far > FAR_SHARE:
                return True
        return bool(self.spikes())

    def change_of_variables(self) -> "MarginalMap":
        self._refine()
        # The scan is only a guess at the marginal, so the prior and heavy tails get a share too.
        defensive = min(0.06, 0.3 / len(self.columns))
        tables = []
        for nodes, heights, own in zip(self._nodes, self._heights, self._from_prior, strict=True):
            prior = np.diff(np.interp(nodes, own, np.linspace(0, 1, len(own))))
            tails = np.diff(np.arctan(np.sinh(nodes / 2))) / np.pi
            masses = (1 - 2 * defensive) * _shares(nodes, heights) + defensive * (prior + tails)
            scores = special.ndtri((np.r_[0, np.cumsum(masses)] + 1e-9) / (masses.sum() + 2e-9))
            rising = np.r_[True, np.diff(scores) > 1e-13]
            tables.append((scores[rising], nodes[rising]))
        centres = self._centre[self.columns]
        ends = np.sinh(list(map(_where_mass_ends, self._nodes, self._heights))).T
        return MarginalMap(self.columns, centres, self.widths, tables, centres + self.widths * ends)

    def _refine(self) -> None:
        for _ in range(MOST_REFINEMENTS):
            new = []
            for nodes, heights in zip(self._nodes, self._heights, strict=True):
                with np.errstate(invalid="ignore"):
                    steep = np.abs(np.diff(heights)) > LARGEST_CHANGE
                cells = np.flatnonzero(steep & (_shares(nodes, heights) > LEAST_SHARE))
                new.append((nodes[cells] + np.outer([1 / 3, 2 / 3], np.diff(nodes)[cells])).ravel())
            if not any(map(len, new)):
                return
            for i, heights in enumerate(self._evaluate(new)):
                self._nodes[i], order = np.unique(np.r_[self._nodes[i], new[i]], return_index=True)
                self._heights[i] = np.r_[self._heights[i], heights][order]

    def _places(self, values: FloatArray) -> FloatArray:
        places = np.arcsinh((values - self._centre[self.columns]) / self.widths)
        return places.clip(REGULAR_NODES[0], REGULAR_NODES[-1])

    def _evaluate(self, nodes: list[FloatArray]) -> list[FloatArray]:
        heights = [
            self._target.log_density(self._centre + np.sinh(own)[:, None] * direction)
            if len(own)
            else own
            for own, direction in zip(nodes, self._directions, strict=True)
        ]
        return [np.where(np.isfinite(own), own, -np.inf) for own in heights]


def _shares(nodes: FloatArray, heights: FloatArray) -> FloatArray:
    """Each cell's share of the line's mass, by the trapezoid rule."""
    if not np.isfinite(heights).any():
        return np.zeros(len(nodes) - 1)
    values = np.exp(heights - heights.max()) * np.cosh(nodes)
    masses = (values[1:] + values[:-1]) * np.diff(nodes)
    return masses / masses.sum()


def _where_mass_ends(nodes: FloatArray, heights: FloatArray) -> tuple[float, float]:
    """The first node on each side at which the density has been seen to fade away, if it has."""
    is_low = heights < heights.max() - FADED_DEPTH
    held, faded = nodes[~is_low], nodes[is_low & np.isfinite(heights)]
    return faded[faded < held[0]].max(initial=-np.inf), faded[faded > held[-1]].min(initial=np.inf)


@dataclass(frozen=True)
class MarginalMap:
    """Maps some coordinates to normal scores. Each table has scores and their nodes.

    Below and above the two rows of ``ends``, a NaN density is taken for an overflow, and for zero.
    """

    columns: IntArray
    centres: FloatArray
    widths: FloatArray
    tables: list[tuple[FloatArray, FloatArray]]
    ends: FloatArray

    def backward(self, scores: FloatArray) -> FloatArray:
        return self._with_log_jacobian(scores)[0]

    def _with_log_jacobian(self, scores: FloatArray) -> tuple[FloatArray, FloatArray]:
        points, log_jacobian = scores.copy(), np.zeros(len(scores))
        for column, centre, width, (knots, nodes) in self._each():
            places, slopes = _interpolated(scores[:, column], knots, nodes)
            points[:, column] = centre + width * np.sinh(places)
            log_jacobian += np.log(slopes * np.cosh(places)) + math.log(width)
        return points, log_jacobian

    def forward(self, points: FloatArray) -> FloatArray:
        scores = points.copy()
        for column, centre, width, (knots, nodes) in self._each():
            places = np.arcsinh((points[:, column] - centre) / width)
            scores[:, column] = _interpolated(places, nodes, knots)[0]
        return scores

    def target(self, base: Target) -> Target:
        """``base`` as a density of the scores, with the same integral."""

        def log_density(scores: FloatArray) -> FloatArray:
            with np.errstate(over="ignore"):
                points, log_jacobian = self._with_log_jacobian(scores)
            far = ~np.isfinite(log_jacobian)
            points[far] = 0
            values, own = base.log_density(points), points[:, self.columns]
            far |= np.isnan(values) & ((own < self.ends[0]) | (own > self.ends[1])).any(axis=1)
            return np.where(far, -np.inf, values + log_jacobian)

        cost = base.cost + 100 * len(self.columns)
        return replace(base, log_density=log_density, gradient=None, cost=cost, stepped=True)

    def _each(self) -> Any:
        return zip(self.columns, self.centres, self.widths, self.tables, strict=True)


def _interpolated(x: FloatArray, knots: FloatArray, values: FloatArray) -> tuple[Any, Any]:
    """The broken line through the knots, continued beyond them, and its slope."""
    cell = np.searchsorted(knots, x).clip(1, len(knots) - 1) - 1
    slopes = (np.diff(values) / np.diff(knots))[cell]
    return values[cell] + slopes * (x - knots[cell]), slopes
