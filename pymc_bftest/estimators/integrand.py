"""The argument that every estimator takes."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import LimitError
from pymc_bftest.estimators.modes.newton import cost_of_ascent
from pymc_bftest.estimators.modes.search import ModeHints, Modes, find_modes
from pymc_bftest.estimators.modes.starts import LOW_DIMENSION
from pymc_bftest.estimators.smc.basins import MOST_BASINS
from pymc_bftest.estimators.smc.exploration import KEPT_POINTS, Explorer, explore
from pymc_bftest.estimators.smc.survey import RunSource, Survey, survey
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.budget import DEFAULT_BUDGET, Budget, Share
from pymc_bftest.numerics.chains import Chains

#: Up to this dimension, Newton's method looks for modes that draws missed, whatever the cost.
MAX_DIM_ALWAYS_SEARCHED = 20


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
        The source of exploration's points. None if the model's form rules out most distant modes.
    suspects : ndarray or None
        Points that are thought to lie near different modes.
    """

    target: Target
    starts: FloatArray
    rng: np.random.Generator
    budget: Budget = DEFAULT_BUDGET
    hints: ModeHints = field(default_factory=ModeHints)
    chains: Chains | None = None
    explored_runs: RunSource | None = None
    suspects: FloatArray | None = None

    @cached_property
    def survey(self) -> Survey:
        return survey(self.target, self.chains, self.explored_runs, self.around_peaks)

    @property
    def needs_survey(self) -> bool:
        """Newton's method covers a few dimensions by itself, if it finds just one smooth mode."""
        if len(self.around_peaks) or not self.explored_runs:
            return len(self.around_peaks) > 0
        if self.target.dim > LOW_DIMENSION or self.target.stepped:
            return True
        try:
            return len(self._first_modes) != 1 or len(self._first_modes.unconverged_points) > 0
        except LimitError:
            return True

    @cached_property
    def around_peaks(self) -> FloatArray:
        """Short chains from any suspects, and from where Newton's method ends if that is cheap.

        It reaches narrow modes that annealing passes by, as where a prior and the data conflict.
        """
        target, ends = self.target, self.starts[:0]
        cheap = self.budget.count(cost_of_ascent(target, target.dim), Share.PROBE)
        if cheap or target.dim <= MAX_DIM_ALWAYS_SEARCHED:
            with suppress(LimitError):
                ends = self._first_modes.peaks.points
                if target.stepped:  # a run stops at a step, with no peak to show for it
                    ends = np.vstack([ends, self._first_modes.unconverged_points])
        if self.suspects is not None:
            ends = np.vstack([ends, self.suspects])
        if len(ends) < 2:
            return np.empty((0, KEPT_POINTS, target.dim))

        def draw(size: int, rng: np.random.Generator) -> FloatArray:
            return np.resize(ends, (size, target.dim))

        explorer = Explorer(target=target, prior=target, draw=draw, jumps=False)
        return explore(explorer, self.rng, self.budget).runs

    @cached_property
    def _first_modes(self) -> Modes:
        return self.search_modes(per_chain=1)

    @cached_property
    def modes(self) -> Modes:
        """Draws and explored points join its unconverged ones, so that proposals must cover them.

        Newton's method covers a few dimensions by itself, until it finds more than one mode.
        """
        known, dim = [] if self.chains is None else [self.chains.spaced(100)], self.target.dim
        explores = self.explored_runs is not None
        modes = None if explores and dim > LOW_DIMENSION else self._first_modes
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
