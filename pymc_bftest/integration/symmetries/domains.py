"""Counts the images of a symmetry: as starts for the mode search, or in one fundamental domain."""

from dataclasses import replace

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.bridge_modes import bridge_all_modes
from pymc_bftest.estimators.estimate import Estimate
from pymc_bftest.estimators.integrand import Integrand
from pymc_bftest.estimators.modes.search import ModeHints
from pymc_bftest.integration.reduced_model import ReducedModel
from pymc_bftest.integration.symmetries.labels import LabelSwitches
from pymc_bftest.integration.symmetries.signs import SignSwitches


class Symmetries:
    """Label and sign switching. A model with a partition has its cells counted instead."""

    def __init__(self, model: ReducedModel) -> None:
        self._model, self._labels, self._signs = model, LabelSwitches(model), SignSwitches(model)

    @property
    def hints(self) -> ModeHints:
        """The model's, with the images of each mode as its neighbours."""
        hints = self._model.hints
        return hints if hints.has_cells else replace(hints, neighbours=self._neighbours)

    def bridge(self, integrand: Integrand) -> Estimate:
        """If the chains do not cross a symmetry freely, they are moved into one domain of it."""
        chains, hints = integrand.chains, integrand.hints
        assert chains
        if hints.has_cells:
            return bridge_all_modes(integrand)
        ordering = self._labels.ordering(chains)
        if not (domain := ordering or self._signs.one_side(chains)):
            return bridge_all_modes(integrand)
        within = replace(
            integrand,
            target=domain.target(integrand.target),
            chains=chains.moved_to(domain.impose(chains.flat), chains.names),
            hints=ModeHints() if ordering else replace(hints, neighbours=self._labels.neighbours),
        )
        # Points from one domain are no sample of the whole density.
        return replace(bridge_all_modes(within), draw=None).described(f", counting {domain}")

    def _neighbours(self, points: FloatArray) -> tuple[FloatArray, IntArray]:
        found = [symmetry.neighbours(points) for symmetry in (self._labels, self._signs)]
        return np.vstack([images for images, _ in found]), np.concatenate([r for _, r in found])
