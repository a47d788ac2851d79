"""The odds of two regions under a model's prior and its posterior.

Counting draws always works, but says little of a rare region. Where the model is small enough,
each region is also integrated on its own, which is as accurate far in a tail as near the centre.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.audit.declarations import Declarations
from pymc_bftest.audit.model_audit import Audit
from pymc_bftest.audit.restricted_prior import RestrictedPrior
from pymc_bftest.audit.statements import likelihood_of, priors_of
from pymc_bftest.errors import DiagnosticError, InputError
from pymc_bftest.estimators.population import (
    MOST_DIMENSIONS,
    Population,
    affordable_size,
    populate,
)
from pymc_bftest.estimators.sobol_weights import power_of_two
from pymc_bftest.estimators.target import Target
from pymc_bftest.estimators.visits import EvaluationLog
from pymc_bftest.hypotheses.expressions import N_PROBES, Expression, Written
from pymc_bftest.hypotheses.regions.counts import Membership, Odds, from_chains, from_replicates
from pymc_bftest.model.data.observations import read_observations
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.dists import read_dist
from pymc_bftest.model.prior_draws import prior_points
from pymc_bftest.model.quantities import Quantities, Values
from pymc_bftest.model.referee import DensityReplacedError, affordable_points, referee
from pymc_bftest.model.structure.discontinuities import find_discontinuities
from pymc_bftest.model.structure.gaussian import collapse_gaussian
from pymc_bftest.model.structure.groups import integrate_groups
from pymc_bftest.model.structure.reduction import Reduction, unreduced
from pymc_bftest.numerics.chains import Chains
from pymc_bftest.results import Check

#: Prior counts with this error are left alone, in a few parameters and in many.
FINE_ERROR, FAIR_ERROR = 0.003, 0.03
#: Counts with a larger error are worth the larger budget.
ROUGH_ERROR = 0.1
WORK, REPAIR_WORK = 2e9, 4e10
REPLICATES = 16
ENOUGH_SEEDS = 300
#: Beyond this many parameters, those that can be are integrated out first.
FEW_PARAMETERS = 12
#: The most values that one batch of draws may hold.
BATCH_VALUES = 2**19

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
        self._points = prior_points(density, N_PROBES, rng)
        quantities, probes = Quantities(model), density.constrain(self._points)
        given = written[:1] if written[1] is None or written[1] == "unrestricted" else written
        self._conditions = [_condition(each, quantities, probes) for each in given]
        used = {name for condition in self._conditions for name in condition.used}
        if not (tested := quantities.parents(used)):
            raise InputError(f"'{self._conditions[0].text}' involves no free variable.")
        self.tested, self._seen_in_prior = tested, [self._points[:0], self._points[:0]]
        self._prior = RestrictedPrior(audit, density, tested, rng)
        self._focus = density.columns_of(tested)
        self._width = sum(quantities.evaluate(name, probes)[0].size for name in used)

    @property
    def statements(self) -> tuple[str, str]:
        first, *second = (condition.text for condition in self._conditions)
        otherwise = f"not ({first})" if self.written[1] is None else "the model as written"
        return first, second[0] if second else otherwise

    def posterior_odds(self, chains: Chains, advance: Advance) -> Odds:
        """Call `prior_odds` first: the points that it finds lead to a region with few draws."""
        inside = self._contain_points(chains.flat)
        seeds = [
            chains.flat[row] if row.sum() >= ENOUGH_SEEDS else np.vstack([chains.flat[row], found])
            for row, found in zip(inside, self._seen_in_prior, strict=True)
        ]
        counted = from_chains(inside, chains)
        while True:
            with suppress(DensityReplacedError):
                marginal = self._marginal(chains.flat if _is_rough(counted) else None)
                return self._refined(counted, marginal, chains.flat, seeds, advance)

    def posterior_odds_near(self, samples: tuple[Population, ...]) -> Odds | None:
        """Without draws, starting from the regions' samples under a similar prior."""
        seeds = [sample.resampled(2000, self._rng) for sample in samples]
        while True:
            with suppress(DensityReplacedError):
                marginal = self._marginal(None)
                return self._integrated(marginal, np.vstack(seeds), seeds, WORK, lambda _: None)

    def prior_odds(self, posterior: FloatArray, advance: Advance) -> Odds:
        """Points of the ``posterior`` can lead to a region that the prior rarely visits."""
        prior, rng = self._prior, self._rng
        size = np.clip(BATCH_VALUES / (len(prior.columns) + self._width), 256, 2**14)
        inside, log_weights = [], []
        for _ in range(REPLICATES):
            values, weights = prior.draw(power_of_two(size), rng)
            inside.append(self._contain(values))
            log_weights.append(weights)
            self._remember(values, inside[-1], posterior)
            advance(size)
        counted = from_replicates(np.stack(inside, axis=1), log_weights)
        enough = FINE_ERROR if len(prior.columns) <= FEW_PARAMETERS else FAIR_ERROR
        if counted and not counted.bound and counted.error <= enough:
            return counted
        seeds = [
            found if len(found) >= ENOUGH_SEEDS else np.vstack([found, posterior[row]])
            for row, found in zip(self._contain_points(posterior), self._seen_in_prior, strict=True)
        ]
        draws = prior_points(self.density, N_PROBES, rng)
        target = Target(
            dim=len(prior.columns),
            log_density=lambda part: prior.density.log_density(self._embed(prior.columns, part)),
            cost=prior.density.target.cost,
        )
        marginal = Reduction(kept=prior.columns, target=target, description="")
        return self._refined(counted, marginal, draws, seeds, advance)

    def _remember(self, values: Values, inside: Membership, posterior: FloatArray) -> None:
        """Keep prior draws from each region, with the other variables taken from the posterior."""
        for side, row in enumerate(inside):
            rows = np.flatnonzero(row)[: ENOUGH_SEEDS - len(self._seen_in_prior[side])]
            if len(rows):
                others = self.density.constrain(self._rng.choice(posterior, len(rows)))
                points = self.density.unconstrain(others | {k: v[rows] for k, v in values.items()})
                points = points[np.isfinite(points).all(axis=1)]
                self._seen_in_prior[side] = np.vstack([self._seen_in_prior[side], points])

    def _marginal(self, draws: FloatArray | None) -> Reduction:
        """The posterior of the tested variables and as few others as possible.

        Integrating over groups is dear, and is tried only if ``draws`` are given.
        """
        density = self.density
        found = [unreduced(density)]
        if density.dim <= FEW_PARAMETERS:
            return found[0]
        stepped = find_discontinuities(density, lambda: self._points).names
        with suppress(Exception):  # a reduction only saves time, so no failure of one is final
            found.append(collapse_gaussian(density, keep=[*self.tested, *stepped]))
        if draws is not None and len(found[-1].kept) > MOST_DIMENSIONS:
            with suppress(Exception):
                groups = integrate_groups(density, draws, keep=stepped)
                found += [groups] if groups and np.isin(self._focus, groups.kept).all() else []
        return min(found, key=lambda reduction: len(reduction.kept))

    def _refined(
        self,
        counted: Odds | None,
        marginal: Reduction,
        draws: FloatArray,
        seeds: list[FloatArray],
        advance: Advance,
    ) -> Odds:
        work = REPAIR_WORK if _is_rough(counted) else WORK
        integrated = self._integrated(marginal, draws, seeds, work, advance)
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

    def _integrated(
        self,
        marginal: Reduction,
        draws: FloatArray,
        seeds: list[FloatArray],
        work: float,
        advance: Advance,
    ) -> Odds | None:
        kept, density = marginal.kept, self.density
        cost = marginal.target.cost + self._width + 3 * density.dim
        size = affordable_size(len(kept), cost, work / 2)
        if not size or any(b.discrete and b.columns.start in kept for b in density.blocks):
            return None

        def log_density(side: int, target: Target, part: FloatArray) -> FloatArray:
            values, inside = np.full(len(part), -np.inf), self._contain_points(part, kept)[side]
            if inside.any():
                values[inside] = target.log_density(part[inside])
            advance(len(part))
            return values

        focus, samples, rounding = np.flatnonzero(np.isin(kept, self._focus)), [], 0.0
        for side, own in enumerate(seeds):
            visits = EvaluationLog(marginal.target)
            in_region = partial(log_density, side, visits.target)
            sample = populate(in_region, draws[:, kept], own[:, kept], focus, size, self._rng)
            # A region can lie far out, where the density has lost digits that it has at the draws.
            points, weights = visits.sample(affordable_points(density))
            if (full := marginal.full_points(points, self._rng.spawn(1)[0])) is not None:
                verdict = referee(density, full, weights)
                sample, rounding = None if verdict.checks else sample, rounding + verdict.rounding
            if not sample:
                return None
            samples.append(sample)
        how = f"by importance sampling with {size:,} points in each"
        return Odds(
            samples[0].log_mass - samples[1].log_mass,
            math.hypot(samples[0].error, samples[1].error, 2 * marginal.error, rounding),
            f"{how}, with {marginal.description}" if marginal.description else how,
            samples=lambda: self._completed(marginal, samples),
        )

    def _completed(self, marginal: Reduction, samples: list[Population]) -> tuple[Population, ...]:
        """With the columns that were integrated out drawn again, where that can be done."""
        if len(marginal.kept) == self.density.dim:
            return tuple(samples)
        if not hasattr(marginal, "complete"):
            return ()
        step = 1 + len(samples[0].points) * self.density.dim // (8 * BATCH_VALUES)
        return tuple(
            Population(marginal.complete(s.points[::step], self._rng), s.log_weights[::step])
            for s in samples
        )

    def _embed(self, columns: IntArray | slice, part: FloatArray) -> FloatArray:
        points = np.repeat(self._points[:1], len(part), axis=0)
        points[:, columns] = part
        return points

    def _contain_points(
        self, points: FloatArray, columns: IntArray | slice = slice(None)
    ) -> Membership:
        step = max(1, 8 * BATCH_VALUES // (self.density.dim + self._width))
        batches = (self._embed(columns, points[i : i + step]) for i in range(0, len(points), step))
        return np.hstack([self._contain(self.density.constrain(batch)) for batch in batches])

    def _contain(self, values: Values) -> Membership:
        """Shape (2, n)."""
        first, *second = (c(values) for c in self._conditions)
        first, *second = (x.reshape(len(x), -1).all(axis=1) for x in (first, *second))
        otherwise = ~first if self.written[1] is None else np.ones_like(first)
        return np.array([first, second[0] if second else otherwise])


def _is_rough(counted: Odds | None) -> bool:
    return counted is None or bool(counted.bound) or counted.error > ROUGH_ERROR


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
