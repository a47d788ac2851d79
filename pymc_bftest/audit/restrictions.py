"""Whatever takes mass from a prior or adds it: transforms, invalid parameters and Potentials."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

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
from pymc_bftest.estimators.estimate import DEFAULT_ERROR, REQUEST_FACTOR, Goal
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.dists import Dist, constant, random_ancestors
from pymc_bftest.model.editing import prior_only
from pymc_bftest.model.prior_draws import PriorSampler
from pymc_bftest.model.shapes import shape_of
from pymc_bftest.results import Correction


@dataclass(frozen=True, kw_only=True, eq=False)
class Restriction:
    """A factor on the prior.

    Attributes
    ----------
    log_weight : Variable
        A scalar expression of the model's random variables.
    log_terms : Variable or None
        Its summands, which let discrete variables be summed out one at a time.
    rv : Variable or None
        The variable, if the factor comes from its transform.
    exact : Mass or None
        The mass, if it is known and is the same whatever values the variable's parents take.
    ascending : bool or None
        If sorting a draw gives a draw from the restricted prior, in which direction.
    bounded : bool
        Whether the factor is an indicator, which cannot make the mass infinite.
    """

    name: str
    reason: str
    log_weight: Variable
    log_terms: Variable | None = None
    rv: Variable | None = None
    exact: Mass | None = None
    ascending: bool | None = None
    bounded: bool = True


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
        name=rv.name, reason=reason, log_weight=log_weight, rv=rv, exact=exact, ascending=ascending
    )


@dataclass
class _Group:
    """Restrictions that share variables, and so have one mass between them."""

    members: list[Restriction]
    variables: set[Variable] = field(default_factory=set)

    @property
    def name(self) -> str:
        return ", ".join(dict.fromkeys(member.name for member in self.members))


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
        self._effort = float(np.clip((DEFAULT_ERROR / target_error) ** 2, 1, REQUEST_FACTOR))

    def corrections(self, restrictions: Sequence[Restriction]) -> list[Correction]:
        unknown = [r for r in restrictions if r.exact is None]
        touched = self._ancestors(unknown)
        # A known mass stays apart, unless its variable must be drawn and sorting will not do.
        apart = [
            r for r in restrictions if r.exact and (r.rv not in touched or r.ascending is not None)
        ]
        found = [_correction(r.name, r.reason, r.exact) for r in apart if r.exact]
        self._constants += found
        self._ascending = {r.rv: r.ascending for r in apart if r.ascending is not None}
        groups = self._grouped([r for r in restrictions if r not in apart])
        for group in groups:
            mass = self._mass(group, self._target_error / 2 / math.sqrt(len(groups)))
            reasons = " ".join(dict.fromkeys(member.reason for member in group.members))
            found.append(_correction(group.name, reasons, mass))
        return found

    def _ancestors(self, restrictions: Sequence[Restriction]) -> set[Variable]:
        return random_ancestors([r.log_weight for r in restrictions], self._model.observed_RVs)

    def _grouped(self, restrictions: Sequence[Restriction]) -> list[_Group]:
        groups: list[_Group] = []
        for restriction in restrictions:
            own = self._ancestors([restriction])
            linked = [group for group in groups if group.variables & own]
            members = [member for group in linked for member in group.members] + [restriction]
            merged = _Group(members, own.union(*(group.variables for group in linked)))
            groups = [group for group in groups if not group.variables & own] + [merged]
        return groups

    def _mass(self, group: _Group, target_error: float) -> Mass:
        total = pt.add(np.float64(0), *(member.log_weight for member in group.members))
        if (value := constant(total)) is not None and np.isfinite(value):
            return Mass(float(value), 0.0)
        weights = [
            m.log_weight if m.log_terms is None else m.log_terms
            for m in group.members
            if m.rv is None
        ]
        prior = prior_only(self._model, group.variables, weights)
        self_contained = not random_ancestors([total], ()) & set(self._model.observed_RVs)
        bounded = all(member.bounded for member in group.members)
        if self_contained and not bounded and (names := escaping_variables(prior, self._rng)):
            raise ImproperPriorError(
                f"With the Potential '{group.name}', the prior of {', '.join(map(repr, names))} "
                "has infinite mass, so the model has no marginal likelihood. Give it a proper "
                f"prior, or if every model compared has this one, pass shared_improper={names}."
            )
        # Integration is far more precise where it works, and a short simulation checks it.
        sampler, rng = PriorSampler(self._density, self._ascending), self._rng
        best = simulated_mass(sampler, total, rng, target_error, effort=1 / 16)
        if self_contained and prior.free_RVs and not (bounded and _meets(best, target_error)):
            best = _better(best, self._integrated(prior, target_error), bounded=bounded)
        if not _meets(best, target_error):
            longer = simulated_mass(sampler, total, rng, target_error, effort=self._effort)
            best = _better(longer, best, bounded=bounded)
        if best is None:
            raise UnsupportedModelError(
                f"The prior mass left by '{group.name}' could not be measured: it is too small, "
                f"infinite or undefined. {group.members[-1].reason} Build the restriction into the "
                "prior instead, with pm.Truncated, pm.ZeroSumNormal or a sum of positive steps."
            )
        return best

    def _integrated(self, prior: pm.Model, target_error: float) -> Mass | None:
        rvs = prior.free_RVs
        angles = [rv for rv in rvs if self._images[rv].circular]
        goal = Goal(default_error=target_error, effort=self._effort / 3)
        mass = integrated_mass(prior, angles, self._rng, goal)
        names = {rv.name for rv in rvs}
        counted = sum(c.log_factor for c in self._constants if c.variable in names)
        return mass and Mass(mass.log_value + counted, mass.error)


def _meets(mass: Mass | None, target_error: float) -> bool:
    return mass is not None and mass.error <= target_error


def _better(simulated: Mass | None, integrated: Mass | None, *, bounded: bool) -> Mass | None:
    """If the two disagree, one has missed something.

    Integration can miss a mode. Simulation can miss a narrow peak, unless the weight is bounded.
    """
    if simulated is None or integrated is None:
        return simulated or integrated
    gap = integrated.log_value - simulated.log_value
    if abs(gap) < 4 * math.hypot(simulated.error, integrated.error):
        return min(simulated, integrated, key=lambda mass: mass.error)
    return integrated if gap > 0 and not bounded else simulated


def _correction(name: str, reason: str, mass: Mass) -> Correction:
    return Correction(variable=name, reason=reason, log_factor=-mass.log_value, error=mass.error)
