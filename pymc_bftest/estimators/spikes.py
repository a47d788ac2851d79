"""Decides, by line scans, whether a density has mass in a spike or beyond a gap."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.estimate import Estimate, Goal
from pymc_bftest.estimators.importance import from_scores
from pymc_bftest.estimators.line_scans import REGULAR, LineScan, MarginalMap
from pymc_bftest.estimators.modes import ModeHints, Modes
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.chains import Chains

#: Coordinates that give no cause for suspicion are scanned if that takes this share of the budget.
ROUTINE_SHARE = 1 / 50


@dataclass(frozen=True)
class ScansThroughPeak:
    """Through the widest of ``modes``. ``starts`` are points from the prior."""

    target: Target
    modes: Modes
    starts: FloatArray
    goal: Goal

    def find_hidden_mass(self, irregular: IntArray) -> bool:
        """Whether there is any that a proposal fitted at the modes could miss, and not know it."""
        if len(irregular):
            scan = self._scan(_affordable(irregular, self.target, self.starts, self.goal))
            return bool(scan.spikes()) or scan.is_scattered()
        cost = _cost_of_line(self.target, self.starts) * self.target.dim
        return cost < ROUTINE_SHARE * self.goal.work and self._has_spike_beside_the_modes()

    def integrate(self, rng: np.random.Generator) -> Estimate:
        """By importance sampling, with every coordinate transformed by its scan."""
        dim, covariance = self.target.dim, self._peak[1]
        widths = np.sqrt(np.diag(covariance))
        correlation = 0.99 * covariance / np.outer(widths, widths) + 0.01 * np.eye(dim)
        marginals = self._scan(np.arange(dim)).change_of_variables()
        return from_scores(self.target, marginals, correlation, self.modes, rng, self.goal)

    def _has_spike_beside_the_modes(self) -> bool:
        """A distant mode that was found already, and is about as wide, is no spike."""
        scan, peaks = self._scan(np.arange(self.target.dim)), self.modes.peaks
        spreads = np.linalg.norm(peaks.roots, axis=2)
        for column, value in scan.spikes():
            near = np.abs(peaks.points[:, column] - value) < 8 * spreads[:, column]
            if not (near & (spreads[:, column] > scan.widths[column] / 5)).any():
                return True
        return False

    def _scan(self, columns: IntArray) -> LineScan:
        centre, covariance = self._peak
        return LineScan(self.target, centre, covariance[columns], columns, self.starts)

    @cached_property
    def _peak(self) -> tuple[FloatArray, FloatArray]:
        """Its place and covariance. Without one, the highest point and a part of the prior's."""
        if len(self.modes):
            widest = self.modes.peaks[int(self.modes.log_volumes.argmax())]
            return widest.points, widest.roots @ widest.roots.T
        known = np.vstack([self.modes.unconverged_points, self.starts])
        low, high = np.quantile(self.starts, [0.25, 0.75], axis=0)
        highest = known[np.nan_to_num(self.target.log_density(known), nan=-np.inf).argmax()]
        return highest, np.diag(np.where(high > low, high - low, 1.0) ** 2 / 100)


def map_for_draws(
    target: Target, chains: Chains, starts: FloatArray, hints: ModeHints, goal: Goal
) -> MarginalMap | None:
    """The transform of the irregular coordinates, if scans through the draws find that need.

    Chains seldom enter a narrow spike, leave it or cross a gap, and nor does a fit to them.
    """
    if hints.has_cells or not len(hints.irregular):
        return None
    some = chains.flat[:: math.ceil(chains.size / 1000)]
    centre, deviations = some[target.log_density(some).argmax()], some - some.mean(axis=0)
    if not deviations.any(axis=0).all():  # such chains fail their own checks
        return None

    def scan(columns: IntArray) -> LineScan:
        covariance = deviations[:, columns].T @ deviations / len(some)
        return LineScan(target, centre, covariance, columns, starts)

    lines = scan(_affordable(hints.irregular, target, starts, goal))
    if not (lines.spikes() or lines.is_scattered()):
        return None
    return scan(hints.irregular).change_of_variables()


def _cost_of_line(target: Target, starts: FloatArray) -> float:
    return (len(starts) + len(REGULAR)) * target.cost


def _affordable(columns: IntArray, target: Target, starts: FloatArray, goal: Goal) -> IntArray:
    """Evenly spaced ones, as neighbouring columns mostly share a prior."""
    return columns[:: math.ceil(len(columns) * _cost_of_line(target, starts) / goal.work)]
