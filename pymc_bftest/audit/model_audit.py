"""The audit of one model: every variable is passed, corrected or refused."""

from collections.abc import Iterator
from functools import cached_property
from math import log2, prod

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_bftest.audit import refusals
from pymc_bftest.audit.constants import missing_constants
from pymc_bftest.audit.declarations import Declarations
from pymc_bftest.audit.images import covers, read_image
from pymc_bftest.audit.outcomes import check_outcomes
from pymc_bftest.audit.restrictions import (
    Renormaliser,
    Restriction,
    log_indicator,
    transform_restriction,
)
from pymc_bftest.audit.weighted_mass import integrated_mass
from pymc_bftest.errors import ImproperPriorError, UnsupportedModelError
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.dists import Dist, random_ancestors, random_parents, read_dist
from pymc_bftest.model.editing import prior_only
from pymc_bftest.model.intervals import Intervals
from pymc_bftest.model.prior_draws import ordered_sampler, prior_points
from pymc_bftest.model.shapes import shape_of
from pymc_bftest.model.validity import (
    Condition,
    custom_conditions,
    has_missing_values,
    open_conditions,
    stated_conditions,
)
from pymc_bftest.numerics.budget import DEFAULT_BUDGET, Budget, Share
from pymc_bftest.results import Correction
from pymc_bftest.results.numbers import listed

#: The search for invalid parameters: its first and largest number of draws.
FIRST_SEARCH, LARGEST_SEARCH = 16, 2**14
#: With 32 draws, the last of these reaches about 5 standard deviations of a normal prior.
TAIL_STRETCHES = (1.5, 2.0, 3.0, 4.0)
#: A declared density of up to this many values is integrated, and must be this close, in nats.
LARGEST_CHECKED, MASS_TOLERANCE = 4, 1e-4


class Audit:
    """Making one raises every refusal that needs no simulation."""

    def __init__(self, model: pm.Model, declarations: Declarations) -> None:
        self.model, self._declared = model, declarations
        self.dists = {rv: read_dist(rv) for rv in model.basic_RVs}
        refusals.check_evaluation(model, self.dists)
        declarations.check_against(model)
        #: Conditions on parameters that the prior breaks, as `corrections` has found them.
        self._broken: list[Condition] = []
        self.prior_potentials = [
            p for p in model.potentials if declarations.potentials[p.name] == "prior"
        ]
        self.likelihood_potentials = [p for p in model.potentials if p not in self.prior_potentials]
        for rv in model.observed_RVs:
            self._check_likelihood(rv, self.dists[rv])
        for rv in model.free_RVs:
            self._check_prior(rv, self.dists[rv])
        transforms = model.rvs_to_transforms
        self.images = {
            rv: read_image(rv, self.dists[rv], transforms[rv], vouched=self._is_vouched(rv))
            for rv in model.free_RVs
        }
        self._intervals = Intervals({rv: (i.lower, i.upper) for rv, i in self.images.items()})
        #: The variables whose transform may cut off part of their support.
        self.truncated = [rv for rv in model.free_RVs if not self._is_covered(rv)]
        for rv in self.truncated:
            refusals.check_not_censored_data(rv, model, self.likelihood_potentials)
        # The observed and the missing part of an imputed variable have one constant between them.
        once = {dist.rv: (rv, dist) for rv, dist in self.dists.items() if rv not in self.shared}
        self._constants = [
            correction
            for rv, dist in once.values()
            for correction in missing_constants(rv.name, dist, self._intervals)
        ]

    @cached_property
    def shared(self) -> list[Variable]:
        """Those declared ``shared_improper``, less any whose prior is plainly proper."""
        weighted = random_parents(self.prior_potentials)
        return [
            rv
            for rv in self.model.free_RVs
            if rv.name in self._declared.shared_improper
            and (self.dists[rv].improper or rv in weighted or not self.dists[rv].listed)
        ]

    def _is_vouched(self, rv: Variable) -> bool:
        return self._declared.vouches_for(rv.name) or rv in self.shared

    def _check_likelihood(self, rv: Variable, dist: Dist) -> None:
        if dist.improper:
            raise ImproperPriorError(
                f"'{rv.name}' is observed, but its distribution is or contains a Flat one, so the "
                "data have no probability. Give it a proper distribution, init_dist included."
            )
        if not self._is_vouched(rv):
            refusals.check_listed(rv.name, dist)

    def _check_prior(self, rv: Variable, dist: Dist) -> None:
        if dist.improper and rv not in (*self.shared, *random_parents(self.prior_potentials)):
            flat = next(part for part in dist.parts() if part.family and part.family.improper)
            where = "" if flat is dist else f" inside its {dist.name}"
            raise ImproperPriorError(
                f"'{rv.name}' has a {flat.name} prior{where}, so this model's marginal likelihood "
                "is defined only up to an arbitrary constant. Give it a proper prior on the scale "
                "of effects you expect. If it is a nuisance parameter with the same prior in every "
                f"model compared, pass shared_improper=[{rv.name!r}]."
            )
        if dist.discrete and self.model.rvs_to_transforms[rv] is not None:
            raise UnsupportedModelError(
                f"'{rv.name}' is discrete but has a transform, so PyMC treats it as continuous. "
                "Give it default_transform=None, and no transform=."
            )
        refusals.check_no_atoms(rv.name, dist)
        if not self._is_vouched(rv):
            refusals.check_listed(rv.name, dist)
            refusals.check_smooth(rv.name, dist)

    def corrections(
        self, density: ModelDensity, rng: np.random.Generator, target_error: float
    ) -> list[Correction]:
        """What to add to the log integral of ``density``, after `unwrap_angles` for any angles."""
        check_outcomes(density, self.dists, self._intervals, rng)
        for rv in self.model.free_RVs:
            if not self.dists[rv].listed and rv not in self.shared:
                self._check_declared_mass(rv, rng)
        restrictions = self.restrictions(density, rng)
        renormaliser = Renormaliser(density, self.images, self._constants, rng, target_error)
        return [*self._constants, *renormaliser.corrections(restrictions)]

    def _check_declared_mass(self, rv: Variable, rng: np.random.Generator) -> None:
        """Test the declaration where that is quick: a small variable with fixed parameters."""
        dist, image = self.dists[rv], self.images[rv]
        fixed = not random_parents([parameter.value for parameter in dist.parameters])
        plain = image.ascending is None and not (
            image.circular or dist.partial or dist.marginalised
        )
        if not (fixed and plain and prod(shape_of(rv)) <= LARGEST_CHECKED):
            return
        mass = integrated_mass(prior_only(self.model, [rv], []), [], rng, Budget(effort=0.1))
        if mass is not None and abs(mass.log_value) > 5 * mass.error + MASS_TOLERANCE:
            raise UnsupportedModelError(
                f"'{rv.name}' is declared normalised, but the log of its density's integral, over "
                f"the range of its transform, is {mass.log_value:.6g}. Subtract that from its logp."
            )

    def restrictions(self, density: ModelDensity, rng: np.random.Generator) -> list[Restriction]:
        """Every factor on the proper priors, which draws made from the distributions alone lack."""
        by_transforms = [r for rv in self.model.free_RVs if (r := self._by_transform(rv))]
        reason = "A Potential in the prior changes its mass."
        by_potentials = [
            Restriction(name=p.name, reason=reason, log_terms=p, bounded=False)
            for p in self.prior_potentials
        ]
        every = [*by_transforms, *self._by_validity(density, by_transforms, rng), *by_potentials]
        return [restriction for restriction in every if not self._is_shared(restriction)]

    def zero_where_invalid(self, density: ModelDensity) -> ModelDensity:
        """PyMC gives NaN, not zero density, for some of what `corrections` counted as invalid."""
        conditions = [condition.holds for condition in self._broken if condition.may_give_nan]
        if not conditions:
            return density
        [valid] = density.in_values([pt.all(conditions)])
        terms = {name: pt.switch(valid, term, -np.inf) for name, term in density.terms.items()}
        return density.with_terms(terms)

    def _is_covered(self, rv: Variable) -> bool:
        dist, image = self.dists[rv], self.images[rv]
        # A density that the user vouches for is taken to be normalised over its transform's range.
        covered = image.first is None or not dist.listed or covers(image, dist, self._intervals)
        if image.circular and not covered:
            raise UnsupportedModelError(
                f"'{rv.name}' has the circular transform, but its prior reaches beyond (-pi, pi). "
                "Use pm.VonMises, or pm.Uniform(-np.pi, np.pi)."
            )
        return covered

    def _by_transform(self, rv: Variable) -> Restriction | None:
        image, truncates = self.images[rv], rv in self.truncated
        if image.ascending is None and not truncates:
            return None
        transform = self.model.rvs_to_transforms[rv]
        return transform_restriction(rv, self.dists[rv], image, transform, truncates=truncates)

    def _is_shared(self, restriction: Restriction) -> bool:
        """Whether it belongs to the shared improper prior, whose constant is left to cancel."""
        if restriction.rv in self.shared:
            return True
        variables = random_ancestors([restriction.log_weight], self.model.observed_RVs)
        improper = [rv.name for rv in self.shared if rv in variables]
        if not improper or restriction.exact:
            return False
        if variables <= set(self.shared):
            return True
        raise ImproperPriorError(
            f"'{restriction.name}' ties proper priors to the improper one of {listed(improper)}, "
            f"so they cannot be normalised. {restriction.reason} Keep the improper prior in a "
            "Potential of its own, or make it proper."
        )

    def _by_validity(
        self, density: ModelDensity, by_transforms: list[Restriction], rng: np.random.Generator
    ) -> list[Restriction]:
        """A restriction for each condition on a parameter that some prior draws break."""
        if not (names := dict(self._unproved_conditions())):
            return []
        rates = self._failure_rates(density, list(names), by_transforms, rng)
        rare = _failing_in_the_tails(density, [c for c in names if not rates[c]], rng.spawn(1)[0])
        self._broken = [c for c in names if rates[c] or c in rare]
        return [_invalid_region(names[c], c, rates[c]) for c in self._broken]

    def _unproved_conditions(self) -> Iterator[tuple[Condition, str]]:
        """Each with the name of its variable or Potential."""
        intervals = self._intervals
        for rv, dist in self.dists.items():
            yield from ((c, rv.name) for c in open_conditions(dist, intervals))
        for rv in self.model.observed_RVs:
            conditions = custom_conditions(self.dists[rv], self.model.rvs_to_values[rv], intervals)
            yield from ((c, rv.name) for c in conditions)
        for potential in self.likelihood_potentials:
            yield from ((c, potential.name) for c in stated_conditions(potential, intervals))

    def _failure_rates(
        self,
        density: ModelDensity,
        conditions: list[Condition],
        by_transforms: list[Restriction],
        rng: np.random.Generator,
    ) -> dict[Condition, float]:
        """How often each condition fails at prior draws that the transforms can reach."""
        graphs = [condition.holds for condition in conditions]
        involved = random_ancestors(graphs, self.model.observed_RVs)
        reach = sum((r.log_weight for r in by_transforms if r.rv in involved), pt.zeros(()))
        sampler, size = ordered_sampler(density), FIRST_SEARCH
        reached, *held = sampler([reach, *graphs], size, rng)
        growth = DEFAULT_BUDGET.count(sampler.work, Share.PROBE, most=LARGEST_SEARCH / size)
        if involved and growth >= 2:
            size *= 2 ** int(log2(growth))
            reached, *held = sampler([reach, *graphs], size, rng, sobol=True)
        return {
            c: (~holds & (reached == 0)).mean() for c, holds in zip(conditions, held, strict=True)
        }


def _invalid_region(name: str, condition: Condition, failure_rate: float) -> Restriction:
    parents = listed(rv.name for rv in random_parents([condition.holds]) if rv.name)
    if not parents or (failure_rate == 1 and has_missing_values(condition)):
        raise UnsupportedModelError(
            f"'{name}' has an invalid parameter: {condition.text}. Check its inputs, above all for "
            "missing values in a predictor; no row is dropped for you."
        )
    if condition.in_mixture:
        raise UnsupportedModelError(
            f"In a component of '{name}', {condition.text}, but the prior of {parents} allows "
            "other values, at which the mixture loses mass. Give it a prior that keeps the "
            "parameter valid."
        )
    reason = f"The prior of {parents} allows invalid values: {condition.text}."
    return Restriction(name=name, reason=reason, log_terms=log_indicator(condition.holds))


def _failing_in_the_tails(
    density: ModelDensity, conditions: list[Condition], rng: np.random.Generator
) -> list[Condition]:
    """Those that fail at prior draws stretched away from their centre.

    Such a region is too rare for the draws themselves, but it has mass, which must be measured.
    """
    if not (conditions := [c for c in conditions if random_parents([c.holds])]):
        return []
    function = density.function([condition.holds for condition in conditions])
    size = DEFAULT_BUDGET.count(function.cost, Share.ROUTINE_CHECK, 2 * FIRST_SEARCH, 512)
    points = prior_points(density, size, rng)
    centre = np.median(points, axis=0)
    stretched = centre + (points - centre) * np.resize(TAIL_STRETCHES, (size, 1))
    held = function(np.where(density.discrete, points, stretched))
    return [c for c, holds in zip(conditions, held, strict=True) if not holds.all()]
