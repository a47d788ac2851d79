"""Whatever takes mass from a prior or adds it: transforms, invalid parameters and Potentials."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable

from pymc_bftest.audit import exact_mass
from pymc_bftest.audit.images import Image
from pymc_bftest.audit.weighted_mass import (
    Mass,
    escaping_variables,
    integrated_mass,
    simulated_mass,
)
from pymc_bftest.errors import ImproperPriorError, UnsupportedModelError
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.dists import Dist, constant, random_ancestors
from pymc_bftest.model.editing import prior_only
from pymc_bftest.model.prior_draws import PriorSampler
from pymc_bftest.model.shapes import shape_of
from pymc_bftest.numerics.budget import DEFAULT_ERROR, Budget, Share
from pymc_bftest.results import Correction
from pymc_bftest.results.numbers import listed


@dataclass(frozen=True, kw_only=True, eq=False)
class Restriction:
    """A factor on the prior."""

    name: str
    reason: str
    #: The summands of its log, which let discrete variables be summed out one at a time.
    log_terms: Variable
    #: The variable, if the factor comes from its transform.
    rv: Variable | None = None
    #: The mass, if it is known and is the same whatever values the variable's parents take.
    exact: Mass | None = None
    #: If sorting a draw gives a draw from the restricted prior, in which direction.
    ascending: bool | None = None
    #: Whether the factor is an indicator, which cannot make the mass infinite.
    bounded: bool = True

    @cached_property
    def log_weight(self) -> Variable:
        return self.log_terms.sum() if self.log_terms.ndim else self.log_terms


def log_indicator(holds: Variable) -> Variable:
    return pt.switch(holds, np.float64(0), -np.inf)


def transform_restriction(
    rv: Variable, dist: Dist, image: Image, transform: Transform, *, truncates: bool
) -> Restriction:
    forward = transform.forward(rv, *rv.owner.inputs)
    log_weight = log_indicator(~pt.any(pt.isnan(forward)))
    bounds = constant(image.lower), constant(image.upper)
    fixed = all(bound is not None for bound in bounds) and not image.on_surface
    exact, ascending = None, None
    if image.ascending is None:
        reason = "Its transform cuts off part of its prior."
        if fixed and (log_mass := exact_mass.log_interval_mass(dist, *bounds)) is not None:
            exact = Mass(log_mass, 0.0)
    elif not truncates and exact_mass.is_exchangeable(dist, image.lower, image.upper):
        shape = shape_of(rv)
        reason = f"Its ordered transform keeps one of {shape[-1]}! equally likely orders."
        exact, ascending = Mass(exact_mass.log_exchangeable_mass(shape), 0.0), image.ascending
    else:
        reason = "Its ordered transform keeps only the part of its prior that is in order."
        if fixed and (found := exact_mass.log_order_mass(dist, *bounds, ascending=image.ascending)):
            exact = Mass(*found)
    return Restriction(
        name=rv.name, reason=reason, log_terms=log_weight, rv=rv, exact=exact, ascending=ascending
    )


class LinkedRestrictions:
    """Those of ``restrictions`` that change the marginal prior of ``variables``, directly or not.

    To apply them to a draw, sort the variables in ``ascending`` and weight it by ``log_weight``.
    The variables in ``given`` are not drawn, so they link nothing.
    """

    def __init__(
        self,
        restrictions: Sequence[Restriction],
        variables: set[Variable],
        given: Collection[Variable],
    ) -> None:
        behind = {r: random_ancestors([r.log_weight], given) for r in restrictions}
        while True:
            # An exact mass is the same for all values of the parents, so it leaves them alone.
            linked = [r for r in behind if variables & ({r.rv} if r.exact else behind[r])]
            if (reached := variables.union(*map(behind.__getitem__, linked))) == variables:
                break
            variables = reached
        self.variables = variables
        self.ascending = {r.rv: r.ascending for r in linked if r.ascending is not None}
        self.weighting = [r for r in linked if r.ascending is None]

    @property
    def log_weight(self) -> Variable:
        return pt.add(np.float64(0), *(r.log_weight for r in self.weighting))


class Renormaliser:
    """Turns restrictions into corrections. ``constants`` are the corrections made so far."""

    def __init__(
        self,
        density: ModelDensity,
        images: Mapping[Variable, Image],
        constants: Sequence[Correction],
        rng: np.random.Generator,
        target_error: float,
    ) -> None:
        self._density, self._model, self._images = density, density.model, images
        self._constants, self._rng, self._target_error = list(constants), rng, target_error
        self._effort = float(np.clip((DEFAULT_ERROR / target_error) ** 2, 1, Share.REQUEST))

    def corrections(self, restrictions: Sequence[Restriction]) -> list[Correction]:
        observed, groups, apart = self._model.observed_RVs, [], list(restrictions)
        while first := next((r for r in apart if r.exact is None), None):
            variables = random_ancestors([first.log_weight], observed)
            group = LinkedRestrictions(apart, variables, observed)
            group.weighting = group.weighting or [first]  # a constant, which nothing links
            groups.append(group)
            apart = [r for r in apart if r not in group.weighting]
        found = [_correction([r], r.exact) for r in apart if r.exact]
        self._constants += found
        error = self._target_error / 2 / math.sqrt(len(groups) or 1)
        return found + [_correction(group.weighting, self._mass(group, error)) for group in groups]

    def _mass(self, group: LinkedRestrictions, target_error: float) -> Mass:
        total, members, name = group.log_weight, group.weighting, _name(group.weighting)
        if (value := constant(total)) is not None and np.isfinite(value):
            return Mass(float(value), 0.0)
        weights = [m.log_terms for m in members if m.rv is None]
        prior = prior_only(self._model, group.variables, weights)
        self_contained = not random_ancestors([total], ()) & set(self._model.observed_RVs)
        bounded = all(member.bounded for member in members)
        if self_contained and not bounded and (names := escaping_variables(prior, self._rng)):
            raise ImproperPriorError(
                f"With the Potential '{name}', the prior of {listed(names)} "
                "has infinite mass, so the model has no marginal likelihood. Give it a proper "
                f"prior, or if every model compared has this one, pass shared_improper={names}."
            )
        # Integration is far more precise where it works, and a short simulation checks it.
        sampler, rng = PriorSampler(self._density, group.ascending), self._rng
        best = simulated_mass(sampler, total, rng, target_error, effort=1 / 16)
        if self_contained and prior.free_RVs and not (bounded and _meets(best, target_error)):
            best = _more_credible(best, self._integrated(prior, target_error), bounded=bounded)
        if not _meets(best, target_error):
            longer = simulated_mass(sampler, total, rng, target_error, effort=self._effort)
            best = _more_credible(longer, best, bounded=bounded)
        if best is None:
            raise UnsupportedModelError(
                f"The prior mass left by '{name}' could not be measured: it is too small, "
                f"infinite or undefined. {members[-1].reason} Build the restriction into the "
                "prior instead, with pm.Truncated, pm.ZeroSumNormal or a sum of positive steps."
            )
        return best

    def _integrated(self, prior: pm.Model, target_error: float) -> Mass | None:
        rvs = prior.free_RVs
        angles = [rv for rv in rvs if self._images[rv].circular]
        budget = Budget(default_error=target_error, effort=self._effort / 3)
        mass = integrated_mass(prior, angles, self._rng, budget)
        names = {rv.name for rv in rvs}
        counted = sum(c.log_factor for c in self._constants if c.variable in names)
        return mass and Mass(mass.log_value + counted, mass.error)


def _meets(mass: Mass | None, target_error: float) -> bool:
    return mass is not None and mass.error <= target_error


def _more_credible(
    simulated: Mass | None, integrated: Mass | None, *, bounded: bool
) -> Mass | None:
    """If the two disagree, one has missed something.

    Integration can miss a mode. Simulation can miss a narrow peak, unless the weight is bounded.
    """
    if simulated is None or integrated is None:
        return simulated or integrated
    gap = integrated.log_value - simulated.log_value
    if abs(gap) < 4 * math.hypot(simulated.error, integrated.error):
        return min(simulated, integrated, key=lambda mass: mass.error)
    return integrated if gap > 0 and not bounded else simulated


def _name(members: Sequence[Restriction]) -> str:
    return ", ".join(dict.fromkeys(member.name for member in members))


def _correction(members: Sequence[Restriction], mass: Mass) -> Correction:
    name, reason = _name(members), " ".join(dict.fromkeys(member.reason for member in members))
    return Correction(variable=name, reason=reason, log_factor=-mass.log_value, error=mass.error)
