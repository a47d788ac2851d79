"""The odds of two regions under a model's prior and its posterior.

Counting draws always works, but says little of a rare region. Where the model is small enough,
each region is also integrated on its own, which is as accurate far in a tail as near the centre.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

from pymc_bftest.arguments import FloatArray
from pymc_bftest.audit.declarations import Declarations
from pymc_bftest.audit.model_audit import Audit
from pymc_bftest.audit.restricted_prior import RestrictedPrior
from pymc_bftest.audit.statements import likelihood_of, priors_of
from pymc_bftest.audit.weighted_mass import PRIOR_REPLICATES
from pymc_bftest.errors import BFTestError, DiagnosticError, InputError
from pymc_bftest.estimators.estimate import combined_errors
from pymc_bftest.hypotheses.expressions import EXPRESSION_PROBES, Expression, Written
from pymc_bftest.hypotheses.regions.counts import Membership, Odds, from_chains, from_replicates
from pymc_bftest.integration.integrator import Integrator
from pymc_bftest.integration.reduced_model import Region
from pymc_bftest.integration.reductions import FEW_LEFT
from pymc_bftest.model.data.observations import read_observations
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.dists import read_dist
from pymc_bftest.model.draws import Draws
from pymc_bftest.model.editing import prior_only
from pymc_bftest.model.prior_draws import prior_points
from pymc_bftest.model.quantities import Quantities, Values
from pymc_bftest.numerics.budget import Budget
from pymc_bftest.numerics.chains import Chains
from pymc_bftest.numerics.machine import BATCH_ELEMENTS, MAX_BATCH_ELEMENTS, chunks
from pymc_bftest.numerics.weights import WeightedSample, power_of_two
from pymc_bftest.results import Check

#: The error to aim for in each region's mass.
REGION_ERROR = 0.001
#: Counts with a larger error are worth the budget for a repair.
ROUGH_COUNT_ERROR = 0.1
ENOUGH_SEEDS = 300

type Advance = Callable[[float], None]


class Regions:
    """Two regions of one model. The second may be None, for the complement of the first."""

    def __init__(
        self,
        model: pm.Model,
        written: tuple[Written, Written | None],
        declared: Declarations,
        rng: np.random.Generator,
    ) -> None:
        self.written, self.declared, self._rng = written, declared, rng
        audit = Audit(model, _with_flat_priors_shared(model, declared))
        self.density = density = ModelDensity(model)
        self.distributions = priors_of(audit) | likelihood_of(audit)
        self.n_observations = read_observations(
            model, audit.dists, audit.likelihood_potentials
        ).size
        self._points = prior_points(density, EXPRESSION_PROBES, rng)
        quantities, probes = Quantities(model), density.constrain(self._points)
        given = written[:1] if written[1] is None or written[1] == "unrestricted" else written
        self._conditions = [_condition(each, quantities, probes) for each in given]
        used = {name for condition in self._conditions for name in condition.used}
        if not (tested := quantities.parents(used)):
            raise InputError(f"'{self._conditions[0].text}' involves no free variable.")
        self.tested, self._seen_in_prior = tested, [self._points[:0], self._points[:0]]
        self._prior = RestrictedPrior(audit, density, tested, rng)
        self._width = sum(quantities.evaluate(name, probes)[0].size for name in used)

    @property
    def statements(self) -> tuple[str, str]:
        first, *second = (condition.text for condition in self._conditions)
        otherwise = f"not ({first})" if self.written[1] is None else "the model as written"
        return first, second[0] if second else otherwise

    def posterior_odds(self, draws: Draws, advance: Advance) -> Odds:
        """Call `prior_odds` first: the points that it finds lead to a region with few draws."""
        chains = Chains(draws.points, self.density.owners, draws.divergences)
        chains.require_length()
        inside = self._contain_points(chains.flat)
        own = [chains.flat[row] for row in inside]
        seeds = list(map(_enough_seeds, own, self._seen_in_prior))
        counted = from_chains(inside, chains, self.density)
        integrated = self._integrated(
            self.density, chains.flat, seeds, _budget(counted, advance), draws
        )
        odds = self._better(counted, integrated)
        return replace(odds, checks=(*chains.checks_of_moving(), *odds.checks))

    def posterior_odds_near(self, samples: tuple[WeightedSample, ...]) -> Odds | None:
        """Without draws, starting from the regions' samples under a similar prior."""
        seeds = [sample.resampled(2000, self._rng) for sample in samples]
        budget = Budget(default_error=REGION_ERROR, repair=False)
        return self._integrated(self.density, np.vstack(seeds), seeds, budget)

    def prior_odds(self, posterior: FloatArray, advance: Advance) -> Odds:
        """Points of the ``posterior`` can lead to a region that the prior rarely visits."""
        prior, rng = self._prior, self._rng
        size = np.clip(BATCH_ELEMENTS / (len(prior.columns) + self._width), 256, 2**14)
        inside, log_weights = [], []
        for _ in range(PRIOR_REPLICATES):
            values, weights = prior.draw(power_of_two(size), rng)
            inside.append(self._contain(values))
            log_weights.append(weights)
            self._remember(values, inside[-1], posterior)
            advance(size)
        counted = from_replicates(np.stack(inside, axis=1), log_weights)
        # Integration would gain little on such counts, and less in many parameters.
        enough = REGION_ERROR * (3 if len(prior.columns) <= FEW_LEFT else 30)
        if counted and not counted.bound and counted.error <= enough:
            return counted
        model = prior_only(self.density.model, [block.rv for block in prior.blocks], [])
        density = ModelDensity(model).with_terms(prior.density.terms)
        others = [posterior[row] for row in self._contain_points(posterior)]
        seeds = [each[:, prior.columns] for each in map(_enough_seeds, self._seen_in_prior, others)]
        around, budget = prior_points(density, EXPRESSION_PROBES, rng), _budget(counted, advance)
        return self._better(counted, self._integrated(density, around, seeds, budget))

    def _remember(self, values: Values, inside: Membership, posterior: FloatArray) -> None:
        """Keep prior draws from each region, with the other variables taken from the posterior."""
        for side, row in enumerate(inside):
            rows = np.flatnonzero(row)[: ENOUGH_SEEDS - len(self._seen_in_prior[side])]
            if len(rows):
                others = self.density.constrain(self._rng.choice(posterior, len(rows)))
                points = self.density.unconstrain(others | {k: v[rows] for k, v in values.items()})
                points = points[np.isfinite(points).all(axis=1)]
                self._seen_in_prior[side] = np.vstack([self._seen_in_prior[side], points])

    def _integrated(
        self,
        density: ModelDensity,
        around: FloatArray,
        seeds: list[FloatArray],
        budget: Budget,
        draws: Draws | None = None,
    ) -> Odds | None:
        """None unless both regions can be integrated, and pass their checks."""
        integrator = Integrator(density, self._rng, budget, draws=draws, keep=self.tested)
        integrals = []
        for side, own in enumerate(seeds):
            region = Region(partial(self._contain_in, side), self._width, own, around)
            try:
                integrals.append(integrator.integrate(region=region))
            except BFTestError:
                return None
            if not integrals[-1].estimate.passed:
                return None
        first, second = (integral.estimate for integral in integrals)
        reduction = integrals[0].model.reduction

        def samples(target: ModelDensity) -> tuple[WeightedSample, ...]:
            found = [integral.weighted_sample(target, self._rng) for integral in integrals]
            return tuple(filter(None, found)) if all(found) else ()

        return Odds(
            first.log_value - second.log_value,
            combined_errors(first.errors, second.errors),
            "by importance sampling" + (f", with {reduction.description}" if reduction else ""),
            samples=samples,
        )

    def _better(self, counted: Odds | None, integrated: Odds | None) -> Odds:
        """The more precise, with a check that the two agree."""
        if integrated and counted and not counted.bound:
            gap = abs(integrated.log_odds - counted.log_odds)
            gap /= math.hypot(integrated.error, counted.error)
            advice = (
                "The draws and the model's density disagree about the regions, as when chains miss "
                "a mode. Sample more chains, for longer."
            )
            check = Check.at_most("gap to the counted odds, in standard errors", gap, 5, advice)
            return replace(min(integrated, counted, key=lambda odds: odds.error), checks=(check,))
        if found := integrated or counted:
            return found
        raise DiagnosticError(
            f"The odds of '{self.statements[0]}' against '{self.statements[1]}' could not be "
            "measured: too few draws lie in either region. Check the conditions, or widen them."
        )

    def _contain_points(self, points: FloatArray) -> Membership:
        batches = chunks(len(points), self.density.dim + self._width, MAX_BATCH_ELEMENTS)
        return np.hstack([self._contain(self.density.constrain(points[rows])) for rows in batches])

    def _contain_in(self, side: int, values: Values) -> np.ndarray:
        return self._contain(values)[side]

    def _contain(self, values: Values) -> Membership:
        """Shape (2, n)."""
        first, *second = (c(values) for c in self._conditions)
        first, *second = (x.reshape(len(x), -1).all(axis=1) for x in (first, *second))
        otherwise = ~first if self.written[1] is None else np.ones_like(first)
        return np.array([first, second[0] if second else otherwise])


def _budget(counted: Odds | None, advance: Advance) -> Budget:
    rough = counted is None or bool(counted.bound) or counted.error > ROUGH_COUNT_ERROR
    return Budget(default_error=REGION_ERROR, repair=rough, advance=advance)


def _enough_seeds(best: FloatArray, others: FloatArray) -> FloatArray:
    return best if len(best) >= ENOUGH_SEEDS else np.vstack([best, others])


def _with_flat_priors_shared(model: pm.Model, declared: Declarations) -> Declarations:
    """Both hypotheses are the same model, so whatever is improper in it is shared."""
    if "prior" in declared.potentials.values():
        return declared  # a Flat variable may get its prior from one
    flat = [rv.name for rv in model.free_RVs if read_dist(rv).improper]
    return replace(declared, shared_improper=[*declared.shared_improper, *flat])


def _condition(written: Any, quantities: Quantities, probes: Values) -> Expression:
    try:
        condition = Expression(written, quantities, probes)
    except InputError as refusal:
        if isinstance(written, str) and " = " in written:
            raise InputError(f"'{written}' is an equation. Use bft.point_null.") from refusal
        raise
    if condition(probes).dtype != bool:
        raise InputError(
            f"'{condition.text}' gives numbers. A region is true or false, as in 'delta > 0'."
        )
    return condition
