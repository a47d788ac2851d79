"""Finds mass in a narrow spike or beyond a gap by line scans, and integrates such a density."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.estimate import Estimate
from pymc_bftest.estimators.importance.adaptation import adapt
from pymc_bftest.estimators.importance.line_scans import REGULAR_NODES, LineScan, MarginalMap
from pymc_bftest.estimators.importance.samplers import DEFENSIVE_SHARE, high_points, sample_covering
from pymc_bftest.estimators.integrand import Integrand
from pymc_bftest.estimators.modes.starts import highest, interquartile_ranges
from pymc_bftest.estimators.proposals import Proposal
from pymc_bftest.estimators.proposals.layers import Blend
from pymc_bftest.estimators.proposals.linear import gaussian
from pymc_bftest.numerics.budget import Share
from pymc_bftest.numerics.chains import Chains


@dataclass(frozen=True)
class ScansThroughMode:
    """Line scans through the widest of the integrand's modes."""

    integrand: Integrand

    @cached_property
    def show_hidden_mass(self) -> bool:
        """Whether there is mass that a proposal fitted at the modes could miss, and not know it.

        Without an irregular column, the coordinates are scanned only if that is cheap.
        """
        integrand, dim = self.integrand, self.integrand.target.dim
        if len(integrand.hints.irregular):
            return self._scan(_affordable_columns(integrand)).shows_hidden_mass()
        affordable = integrand.budget.count(_cost_of_line(integrand), Share.PROBE)
        return dim <= affordable and self._has_spike_beside_the_modes()

    def importance(self) -> Estimate:
        """Importance sampling of normal scores, which spread out each spike, gap or step."""
        integrand, covariance = self.integrand, self._centre_and_covariance[1]
        dim, widths = integrand.target.dim, np.sqrt(np.diag(covariance))
        correlation = 0.99 * covariance / np.outer(widths, widths) + 0.01 * np.eye(dim)
        marginals = self._scan(np.arange(dim)).change_of_variables()
        scores = replace(integrand, target=marginals.target(integrand.target))
        plain = Proposal(dim, [])
        correlated = Proposal(dim, gaussian(np.zeros(dim), np.linalg.cholesky(correlation)))
        proposal, reference = adapt(
            scores.target, [plain, correlated], scores.rng, scores.budget, smooth=False
        )
        high = marginals.forward(high_points(integrand))
        estimate = sample_covering(scores, Blend(proposal, plain, DEFENSIVE_SHARE), reference, high)
        return estimate.mapped(marginals.backward)

    def _has_spike_beside_the_modes(self) -> bool:
        """A distant mode that was found already, and is about as wide, is no spike."""
        scan, peaks = self._scan(np.arange(self.integrand.target.dim)), self.integrand.modes.peaks
        spreads = np.linalg.norm(peaks.roots, axis=2)
        for column, value in scan.spikes():
            near = np.abs(peaks.points[:, column] - value) < 8 * spreads[:, column]
            if not (near & (spreads[:, column] > scan.widths[column] / 5)).any():
                return True
        return False

    def _scan(self, columns: IntArray) -> LineScan:
        (centre, covariance), integrand = self._centre_and_covariance, self.integrand
        return LineScan(integrand.target, centre, covariance[columns], columns, integrand.starts)

    @cached_property
    def _centre_and_covariance(self) -> tuple[FloatArray, FloatArray]:
        """Without a mode, the highest point known and a tenth of the prior's spread."""
        modes, starts = self.integrand.modes, self.integrand.starts
        if len(modes):
            widest = modes.peaks[int(modes.log_volumes.argmax())]
            return widest.points, widest.roots @ widest.roots.T
        centre = highest(self.integrand.target, np.vstack([modes.unconverged_points, starts]))
        return centre, np.diag(interquartile_ranges(starts) / 10) ** 2


def scans_through_draws(integrand: Integrand, chains: Chains) -> MarginalMap | None:
    """Normal scores for the irregular coordinates, if scans through the draws show hidden mass.

    Chains seldom enter a narrow spike, leave it or cross a gap, and nor does a fit to them.
    """
    if integrand.hints.has_cells or not len(integrand.hints.irregular):
        return None
    some = chains.spaced(1000)
    centre, deviations = highest(integrand.target, some), some - some.mean(axis=0)
    if not deviations.any(axis=0).all():  # such chains fail their own checks
        return None

    def scan(columns: IntArray) -> LineScan:
        covariance = deviations[:, columns].T @ deviations / len(some)
        return LineScan(integrand.target, centre, covariance, columns, integrand.starts)

    if not scan(_affordable_columns(integrand)).shows_hidden_mass():
        return None
    return scan(integrand.hints.irregular).change_of_variables()


def _cost_of_line(integrand: Integrand) -> float:
    return (len(integrand.starts) + len(REGULAR_NODES)) * integrand.target.cost


def _affordable_columns(integrand: Integrand) -> IntArray:
    """Evenly spaced irregular ones, as neighbouring columns mostly share a prior."""
    columns, count = (
        integrand.hints.irregular,
        integrand.budget.count(_cost_of_line(integrand), least=1),
    )
    return columns[:: math.ceil(len(columns) / count)]
