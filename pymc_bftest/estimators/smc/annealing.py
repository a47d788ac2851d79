"""Integrates one basin, by repeating a pilot's annealing on independent islands.

These runs adapt nothing, so each is unbiased, and their spread is the error.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from pymc_bftest.errors import DiagnosticError
from pymc_bftest.estimators.estimate import Estimate, Source, combined_errors
from pymc_bftest.estimators.importance.samplers import defensive
from pymc_bftest.estimators.importance.sobol import REPLICATES, SobolWeights, importance_estimate
from pymc_bftest.estimators.smc.pilot import FEW_TEMPERATURES, Pilot, Tuner, jump, normal_population
from pymc_bftest.estimators.smc.population import cost_of_batch, cost_of_gradients
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.budget import ACCEPTABLE_ERROR, Budget, Share
from pymc_bftest.numerics.weights import relative_standard_error
from pymc_bftest.results.checks import Check

LEAST_PARTICLES = 8
#: Beyond this standard deviation of the runs' log estimates, their spread understates the error.
LARGEST_RUN_SPREAD = 0.5
#: The mean of skewed runs is usually too low. The allowance is this multiple of their variance.
SKEW_ALLOWANCE = 0.4
#: Particles stick at the mouth of a funnel, and miss its neck. On five such models, the estimate
#: was too low by about this multiple of the share that stuck.
STUCK_ALLOWANCE = 0.7
UNFITTED = (
    "The posterior is too far from any shape that can be fitted to it. Raise effort, or "
    "reparameterise: identify each component or factor, or try a hierarchy's other centring."
)


class Annealer:
    """Making one makes a first `estimate`. ``target`` may lack what is beyond the pilot's reach.

    Attributes
    ----------
    work : float
        The work of the runs on which the estimate rests; 0 if importance sampling was enough.
    """

    def __init__(self, target: Target, tuner: Tuner, pilot: Pilot, budget: Budget) -> None:
        if not math.isfinite(pilot.log_mass):
            raise DiagnosticError(f"The density is zero at every point tried. {UNFITTED}")
        self._tuner, self._stages, self.work = tuner, pilot.stages, 0.0
        self._scores = pilot.proposal.pull_back(target)
        if plain := self._by_importance(target, pilot, budget):
            self.estimate: Estimate = plain
        else:
            self.extend(budget.work(Share.ESTIMATE / 2))

    def extend(self, work: float) -> None:
        """Anneal again. The runs are pooled, unless the earlier ones were too short to trust."""
        scores, size = self._scores, REPLICATES * LEAST_PARTICLES
        value = cost_of_batch(scores, size=size)
        leap = cost_of_gradients(scores, size=size) if scores.gradient else value
        least = sum(leap * each.leaps + value * (1 + 2 * each.jumps) for each in self._stages)
        work = max(work, least)
        latest, earlier = self._run(work / least), self.estimate if self.work else None
        if earlier and earlier.errors[Source.MONTE_CARLO] < 1.5 * ACCEPTABLE_ERROR:
            self.work += work
            self.estimate = _pooled(earlier, latest, work / self.work)
        else:
            self.estimate, self.work = latest, work

    def _by_importance(self, target: Target, pilot: Pilot, budget: Budget) -> Estimate | None:
        if len(pilot.stages) > FEW_TEMPERATURES:
            return None
        proposal = defensive(pilot.proposal, self._tuner.rng)
        weights = SobolWeights(target, proposal, pilot.log_mass, self._tuner.rng)
        estimate = importance_estimate(weights, replace(budget, most_share=Share.IMPROVE))
        points = self._tuner.points
        known = target.log_density(points) - proposal.log_density(points.T)
        # A weight that a sample of this size would hardly meet shows mass that it has missed.
        covered = not np.any(known - estimate.log_value > math.log(weights.size / 4))
        precise = estimate.error * budget.weight <= (budget.target_error or 0.8 * ACCEPTABLE_ERROR)
        return estimate if estimate.passed and covered and precise else None

    def _run(self, multiple: float) -> Estimate:
        """With ``multiple`` times the least work: first on more particles, then on more steps."""
        rng, budget = self._tuner.rng, self._tuner.budget
        size = int(min(LEAST_PARTICLES * multiple**0.5, 4 * self._tuner.batch // REPLICATES))
        finer = max(1, round(multiple * LEAST_PARTICLES / size))
        tries, stuck = math.ceil(finer * len(self._stages) / 2), []
        population, checks = normal_population(self._scores, (REPLICATES, size), tries, rng, budget)
        for stage in self._stages:
            for beta in np.linspace(population.beta, stage.beta, finer + 1)[1:]:
                population.reweight(beta)
                # Step sizes that depended on the particles would bias the estimate.
                population.steps = rng.choice(stage.steps, REPLICATES * size)
                population.move(stage.leaps, adapt=False)
                jump(population, stage.jumps)
                stuck.append(population.stuck_share)
        log_value = float(special.logsumexp(population.log_masses) - math.log(REPLICATES))
        ratios = np.nan_to_num(np.exp(population.log_masses - log_value), nan=0)
        spread = float(np.log(ratios.clip(0.01)).std()) if ratios.any() else math.inf
        late = np.nan_to_num(stuck[2 * len(stuck) // 3 :])
        return Estimate(
            log_value=log_value,
            errors={
                Source.MONTE_CARLO: relative_standard_error(ratios) if ratios.any() else math.inf,
                Source.HEAVY_TAIL: SKEW_ALLOWANCE * spread**2,
                Source.MIXING: STUCK_ALLOWANCE * max(float(late.mean()), 0),
            },
            method="smc",
            description=(
                f"Sequential Monte Carlo with {REPLICATES} runs of {size:,} particles and "
                f"{len(stuck):,} temperatures"
            ),
            checks=(
                Check.at_most("spread of the runs", spread, LARGEST_RUN_SPREAD, UNFITTED),
                *checks,
            ),
        )


def _pooled(earlier: Estimate, later: Estimate, share: float) -> Estimate:
    """The later run has this share of the work. A short run errs by missing mass, if at all."""
    gap = later.log_value - earlier.log_value
    if not abs(gap) < 3 * math.hypot(earlier.error, later.error):
        return later.with_error(Source.DISAGREEMENT, max(-gap, 0))
    errors = combined_errors(later.scaled_errors(share), earlier.scaled_errors(1 - share))
    errors[Source.MIXING] = later.errors[Source.MIXING]  # more runs do not lower it
    log_value = earlier.log_value + math.log1p(share * math.expm1(gap))
    return replace(later, log_value=log_value, errors=errors)
