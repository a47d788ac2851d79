"""Integrates one fundamental domain of a symmetry, and counts its images."""

from collections.abc import Callable
from dataclasses import replace

from pymc_bftest.estimators.estimate import Declined, Estimate
from pymc_bftest.estimators.integrand import Integrand
from pymc_bftest.estimators.modes.search import ModeHints
from pymc_bftest.estimators.smc.exploration import promising
from pymc_bftest.estimators.smc.survey import likeliest, mapped
from pymc_bftest.integration.reduced_model import ReducedModel
from pymc_bftest.integration.symmetries.circles import find_circles
from pymc_bftest.integration.symmetries.labels import LabelSwitches
from pymc_bftest.integration.symmetries.rotations import find_rotation
from pymc_bftest.integration.symmetries.signs import OneSide, SignSwitches
from pymc_bftest.numerics.chains import Chains


class Symmetries:
    """Label switching, sign switching, rotations and angles. A model with a partition has its cells counted instead."""

    def __init__(self, model: ReducedModel) -> None:
        self._model, self._labels, self._signs = model, LabelSwitches(model), SignSwitches(model)

    def in_one_domain(
        self, estimator: Callable[[Integrand], Estimate | Declined], integrand: Integrand
    ) -> Estimate | Declined:
        """If the chains do not cross a symmetry freely, they are moved into one domain of it.

        Without chains, an exploration's chains show the symmetries.
        """
        chains, hints, find = integrand.chains, integrand.hints, integrand.explored_runs
        if hints.has_cells or not find or self._model.is_generalised_linear:
            return estimator(integrand)
        explored = find(0)
        runs = chains or (
            explored is not None and Chains(promising(integrand.target, explored), [])
        )
        if not runs:
            return estimator(integrand)
        domain = (
            find_rotation(self._model, runs)
            or self._labels.ordering(runs)
            or self._signs.one_side(runs)
            or find_circles(self._model, likeliest(integrand.target, chains, explored))
        )
        if not domain:
            return estimator(integrand)
        within = replace(
            integrand,
            target=domain.target(integrand.target),
            chains=chains and chains.moved_to(domain.impose(chains.flat), chains.names),
            hints=hints if isinstance(domain, OneSide) else ModeHints(),
            explored_runs=mapped(find, domain.impose),
        )
        if isinstance(estimate := estimator(within), Declined):
            return estimate
        # Points from one domain are no sample of the whole density.
        return replace(estimate, draw=None).described(f", counting {domain}")
