"""The argument that every estimator takes."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import LimitError
from pymc_bftest.estimators.modes.newton import cost_of_ascent
from pymc_bftest.estimators.modes.search import ModeHints, Modes, find_modes
from pymc_bftest.estimators.modes.starts import LOW_DIMENSION
from pymc_bftest.estimators.smc.basins import MOST_BASINS
from pymc_bftest.estimators.smc.exploration import KEPT_POINTS
from pymc_bftest.estimators.smc.survey import RunSource, Survey, survey
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.budget import DEFAULT_BUDGET, Budget, Share
from pymc_bftest.numerics.chains import Chains


@dataclass(frozen=True)
class Integrand:
    """A density, with what is known of where its mass lies.

    Attributes
    ----------
    starts : ndarray
        Scattered points, such as prior draws, from which to search for modes.
    chains : Chains or None
        Posterior draws. Only bridge sampling needs them to have converged.
    explored_runs : callable or None
        The source of exploration's points. None if the density is known to have no distant modes.
    """

    target: Target
    starts: FloatArray
    rng: np.random.Generator
    budget: Budget = DEFAULT_BUDGET
    hints: ModeHints = field(default_factory=ModeHints)
    chains: Chains | None = None
    explored_runs: RunSource | None = None

    @cached_property
    def survey(self) -> Survey:
        return survey(self.target, self.chains, self.explored_runs)

    @cached_property
    def modes(self) -> Modes:
        """Draws and explored points join its unconverged ones, so that proposals must cover them.

        Newton's method covers a few dimensions by itself, until it finds more than one mode.
        """
        known, dim = [] if self.chains is None else [self.chains.spaced(100)], self.target.dim
        explores = self.explored_runs is not None
        modes = None if explores and dim > LOW_DIMENSION else self.search_modes(per_chain=1)
        if modes is None or (explores and dim > 1 and len(modes) > 1):
            if self.survey.crowded and modes is None:
                raise LimitError(f"The posterior has over {MOST_BASINS} modes. {self.hints.advice}")
            known += [basin.points[:: KEPT_POINTS // 2] for basin in self.survey.basins]
            likely = [basin.points[[basin.heights.argmax()]] for basin in self.survey.basins]
            if modes is not None:
                most = self.budget.count(cost_of_ascent(self.target, dim), Share.FIT, least=1)
                points = np.vstack([modes.peaks.points, *known])
                likely += [modes.peaks.points, points[:: math.ceil(len(points) / most)]]
            modes = self.search_modes(per_chain=1, likely=np.vstack([self.starts[:0], *likely]))
        return replace(modes, unconverged_points=np.vstack([modes.unconverged_points, *known]))

    def search_modes(self, per_chain: int, likely: FloatArray | None = None) -> Modes:
        """From ``starts``, some draws of each chain, and a draw from each cell visited."""
        likely = self.starts[:0] if likely is None else likely
        if (chains := self.chains) is not None:
            spaced = np.linspace(chains.points.shape[1] - 1, 0, per_chain, endpoint=False)
            likely = np.vstack([likely, *chains.points[:, spaced.astype(int)]])
            if self.hints.has_cells:
                first = np.unique(self.hints.label(chains.flat), return_index=True)[1]
                likely = np.vstack([likely, chains.flat[first]])
        return find_modes(self.target, likely, self.starts, self.hints, self.budget)
