"""Measures the error of the rules for groups, at a few typical values of the shared parameters."""

from functools import cached_property

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.groups.frames import Frames, GroupDensity, settle
from pymc_bftest.estimators.groups.rules import ORDERS, Integrals, rule

# A search from a distant start that stopped early would look like a second mode.
PATIENT_STEPS = 200
# A mode this many nats lighter than the one in hand is ignored.
NEGLIGIBLE = 30.0
# One-dimensional groups are also scanned by a dense rule, at this many points.
SCANNED = 3
SCAN_LEVEL = ORDERS[1].index(145)


class Trials:
    """The groups' density at some points, and each rule's results there.

    `guesses` are further starts for the search for modes, of shape (starts, points, groups, size).
    """

    def __init__(self, density: GroupDensity, start: Frames, guesses: FloatArray) -> None:
        self.density, self.guesses = density, guesses
        self.rows = np.arange(guesses.shape[1])
        self.frames = settle(density, start[np.zeros_like(self.rows)])
        self.size = guesses.shape[-1]
        self._results: dict[int, Integrals] = {}

    def integrals(self, level: int) -> Integrals:
        if level not in self._results:
            used = rule(self.size, level)
            self._results[level] = used.integrate(self.density, self.rows, self.frames)
        return self._results[level]

    def total(self, level: int) -> FloatArray:
        return self.integrals(level).log_value.sum(axis=1)

    def discretisation_error(self, level: int) -> FloatArray:
        """Twice the larger change to the next two rules, at each point."""
        with np.errstate(invalid="ignore"):
            changes = [np.abs(self.total(level + step) - self.total(level)) for step in (1, 2)]
        return 2 * np.maximum(*changes)

    def missed_mass(self, level: int) -> FloatArray:
        """The error from modes and spikes that the rule does not see, at each point.

        A rule that covers every mode gives the same integral and the same mean from each of them.
        Otherwise the other mode's whole mass is missed.
        """
        own = self.integrals(level)
        at_mean = Frames(_mean(self.frames, own), self.frames.root)
        missed = np.zeros_like(own.log_value)
        for rival, elsewhere in self._rivals:
            other = rule(self.size, level).integrate(self.density, self.rows, rival)
            with np.errstate(all="ignore"):
                ratio = np.exp(other.log_value - own.log_value)
            same = at_mean.distance(_mean(rival, other)) < 0.1
            missed = np.fmax(missed, np.where(elsewhere, np.abs(ratio - same), 0))
        return missed.sum(axis=1) + self._found_by_scan(level)

    def _found_by_scan(self, level: int) -> float:
        """What the dense rule finds beyond the finer rule that confirmed this one."""
        if self.size > 1 or level + 2 >= SCAN_LEVEL:
            return 0.0
        with np.errstate(invalid="ignore"):
            return float(np.nan_to_num(np.abs(self._scan - self.total(level + 2)[:SCANNED])).mean())

    @cached_property
    def _scan(self) -> FloatArray:
        rows = self.rows[:SCANNED]
        return rule(1, SCAN_LEVEL).integrate(self.density, rows, self.frames[rows]).log_value.sum(1)

    @cached_property
    def _rivals(self) -> list[tuple[Frames, np.ndarray]]:
        """Frames reached from scattered starts, each with the groups where it lies elsewhere."""
        centre, root = self.frames.centre, self.frames.root
        direction = np.random.default_rng(0).normal(size=centre.shape)
        direction /= np.linalg.norm(direction, axis=-1, keepdims=True)
        deviation = np.einsum("...ij,...j->...i", root, direction)
        rivals, least = [], self._log_mass(self.frames) - NEGLIGIBLE
        for start in [*self.guesses, -centre, *(centre + k * deviation for k in (-20, -6, 6, 20))]:
            found = settle(self.density, Frames(start, root), PATIENT_STEPS)
            elsewhere = (self.frames.distance(found.centre) > 2) & (self._log_mass(found) > least)
            if elsewhere.any():
                rivals.append((found, elsewhere))
        return rivals

    def _log_mass(self, frames: Frames) -> FloatArray:
        return self.density(self.rows, frames.centre[:, None])[:, 0] + frames.log_volume()


def _mean(frames: Frames, integrals: Integrals) -> FloatArray:
    return frames.centre + np.einsum("...ij,...j->...i", frames.root, integrals.mean)
