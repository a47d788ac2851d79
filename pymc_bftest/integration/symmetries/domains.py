"""Counts the images of a symmetry: as starts for the mode search, or in one fundamental domain."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.estimate import Declined, Estimate
from pymc_bftest.estimators.integrand import Integrand
from pymc_bftest.estimators.modes.search import ModeHints
from pymc_bftest.estimators.smc.exploration import promising
from pymc_bftest.estimators.smc.survey import mapped
from pymc_bftest.integration.reduced_model import ReducedModel
from pymc_bftest.integration.symmetries.labels import LabelSwitches
from pymc_bftest.integration.symmetries.rotations import find_rotation
from pymc_bftest.integration.symmetries.signs import SignSwitches
from pymc_bftest.numerics.chains import Chains


class Symmetries:
    """Label switching, sign switching and rotations. A model with a partition has its cells counted instead."""

    def __init__(self, model: ReducedModel) -> None:
        self._model, self._labels, self._signs = model, LabelSwitches(model), SignSwitches(model)

    @property
    def hints(self) -> ModeHints:
        """The model's, with the images of each mode as its neighbours."""
        hints = self._model.hints
        return hints if hints.has_cells else replace(hints, neighbours=self._neighbours)

    def in_one_domain(
        self, estimator: Callable[[Integrand], Estimate | Declined], integrand: Integrand
    ) -> Estimate | Declined:
        """If the chains do not cross a symmetry freely, they are moved into one domain of it.

        Without chains, an exploration's chains show the symmetries.
        """
        chains, hints, find = integrand.chains, integrand.hints, integrand.explored_runs
        if hints.has_cells or not find or self._model.is_generalised_linear:
            return estimator(integrand)
        if not (runs := chains):
            if (first := find(0)) is None:
                return estimator(integrand)
            runs = Chains(promising(integrand.target, first), [])
        complete = find_rotation(self._model, runs) or self._labels.ordering(runs)
        if not (domain := complete or self._signs.one_side(runs)):
            return estimator(integrand)

        within = replace(
            integrand,
            target=domain.target(integrand.target),
            chains=chains and chains.moved_to(domain.impose(chains.flat), chains.names),
            hints=ModeHints() if complete else replace(hints, neighbours=self._labels.neighbours),
            explored_runs=mapped(find, domain.impose),
        )
        if isinstance(estimate := estimator(within), Declined):
            return estimate
        # Points from one domain are no sample of the whole density.
        return replace(estimate, draw=None).described(f", counting {domain}")

    def _neighbours(self, points: FloatArray) -> tuple[FloatArray, IntArray]:
        found = [symmetry.neighbours(points) for symmetry in (self._labels, self._signs)]
        return np.vstack([images for images, _ in found]), np.concatenate([r for _, r in found])
