"""The argument that every estimator takes."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.modes.search import ModeHints, Modes, find_modes
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.budget import DEFAULT_BUDGET, Budget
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
    """

    target: Target
    starts: FloatArray
    rng: np.random.Generator
    budget: Budget = DEFAULT_BUDGET
    hints: ModeHints = field(default_factory=ModeHints)
    chains: Chains | None = None

    @cached_property
    def modes(self) -> Modes:
        """Some of the draws join its unconverged points, so that proposals must cover them too."""
        modes = self.search_modes(per_chain=1)
        if self.chains is None:
            return modes
        points = np.vstack([modes.unconverged_points, self.chains.spaced(100)])
        return replace(modes, unconverged_points=points)

    def search_modes(self, per_chain: int) -> Modes:
        """From ``starts``, some draws of each chain, and a draw from each cell visited."""
        likely = self.starts[:0]
        if (chains := self.chains) is not None:
            spaced = np.linspace(chains.points.shape[1] - 1, 0, per_chain, endpoint=False)
            likely = chains.points[:, spaced.astype(int)].reshape(-1, self.target.dim)
            if self.hints.has_cells:
                first = np.unique(self.hints.label(chains.flat), return_index=True)[1]
                likely = np.vstack([likely, chains.flat[first]])
        return find_modes(self.target, likely, self.starts, self.hints, self.budget)
