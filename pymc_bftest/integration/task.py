"""What every route is given: the model, its integrand and what earlier routes have found."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.estimate import Estimate
from pymc_bftest.estimators.importance.spikes import ScansThroughMode
from pymc_bftest.estimators.integrand import Integrand
from pymc_bftest.estimators.smc.exploration import Explorations, Explorer
from pymc_bftest.estimators.smc.survey import RunSource, mapped
from pymc_bftest.integration.reduced_model import ReducedModel, Region
from pymc_bftest.integration.symmetries.domains import Domain, find_domain
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.draws import Draws
from pymc_bftest.model.prior_draws import prior_points
from pymc_bftest.numerics.budget import (
    Budget,
)
from pymc_bftest.numerics.chains import Chains


@dataclass
class Task:
    """One integral, on its way through the routes.

    Attributes
    ----------
    method : str
        That of `evidence`, or "region".
    mcmc : callable or None
        Samples the model, once: for longer and more carefully if given True.
    estimates : dict
        Those of earlier routes, by name.
    too_many_modes : bool
        Whether an earlier route's search for modes reached its limit.
    explorations : dict
        Those made so far, by whether they are of all the variables.
    """

    method: str
    model: ReducedModel
    budget: Budget
    mcmc: Callable[[bool], Draws] | None
    region: Region | None
    estimates: dict[str, Estimate] = field(default_factory=dict)
    too_many_modes: bool = False
    explorations: dict[bool, Explorations] = field(default_factory=dict)

    @property
    def draws(self) -> Draws | None:
        return self.model.structure.draws

    @cached_property
    def domain(self) -> Domain | None:
        return find_domain(self.model, self.integrand)

    @cached_property
    def integrand(self) -> Integrand:
        usable = self.draws and not Chains(self.draws.points, []).is_short
        return self.integrand_with(self.draws if usable else None)

    @cached_property
    def scans(self) -> ScansThroughMode:
        return ScansThroughMode(self.integrand)

    def integrand_with(self, draws: Draws | None) -> Integrand:
        model, chains = self.model, self.model.chains(draws) if draws else None
        rng, hints = model.structure.rng, model.hints
        may_have_modes = not (hints.has_cells or model.is_generalised_linear)
        explored_runs = self.explored_runs if may_have_modes else None
        return Integrand(model.target, model.starts, rng, self.budget, hints, chains, explored_runs)

    @cached_property
    def explored_runs(self) -> RunSource:
        """It works on all the variables if they have a gradient, as a reduction has none."""
        model, density, rng = self.model, self.model.density, self.model.structure.rng
        whole = not model.structure.discrete and (not model.reduction or density.differentiable)

        def runs(index: int) -> FloatArray | None:
            if whole not in self.explorations:
                explorer = (
                    _from_prior_of(density)
                    if whole
                    else Explorer.around(model.target, model.starts)
                )
                self.explorations[whole] = Explorations(explorer, rng, self.budget)
            return self.explorations[whole].runs(index)

        return mapped(runs, model.project if whole else lambda points: points)


def _from_prior_of(density: ModelDensity) -> Explorer:
    prior = density.with_terms({block.name: density.terms[block.name] for block in density.blocks})
    return Explorer(target=density.target, prior=prior.target, draw=partial(prior_points, density))
