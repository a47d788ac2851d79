"""Integrates a density near some of its points, by annealing from a proposal fitted to them.

The particles move in the proposal's normal scores. A pilot run chooses the temperatures and step
sizes (as in Syed et al., "Optimised annealed sequential Monte Carlo samplers"). The runs that give
the estimate adapt nothing, so each is unbiased, and their spread is the error.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators import proposals
from pymc_bftest.estimators.estimate import Estimate, Source
from pymc_bftest.estimators.importance.adaptation import with_gradients
from pymc_bftest.estimators.importance.sobol import REPLICATES, SobolWeights, importance_estimate
from pymc_bftest.estimators.proposals import Proposal, Sample
from pymc_bftest.estimators.proposals.layers import standard_normal
from pymc_bftest.estimators.smc.population import GRADIENT_COST, Logistic, Population, cost_of_batch
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.budget import ACCEPTABLE_ERROR, Budget, Share
from pymc_bftest.numerics.weights import WeightedSample, relative_standard_error
from pymc_bftest.results.checks import Check

MOST_REFITS, MOST_TEMPERATURES, MOST_LEAPS = 3, 150, 12
#: The share of the particles that each step of the pilot leaves effective.
STEP_EFFICIENCY = 0.7
#: With no more steps than this, plain importance sampling is tried first.
FEW_TEMPERATURES = 3
#: Beyond this standard deviation of the runs' log estimates, their spread understates the error.
LARGEST_RUN_SPREAD = 1.0
#: Jumps are left out at temperatures where fewer than this share are accepted.
LEAST_JUMP_RATE = 0.03


@dataclass(frozen=True)
class _Stage:
    """One temperature, and how to move at it."""

    beta: float
    steps: FloatArray
    leaps: int
    jumps: int


class Annealer:
    """``points`` (rows) should be spread roughly like the density. Call `pilot`, then `estimate`.

    If the points are ``converged``, the proposal is not refitted to points of our own. If the
    density is ``multimodal``, the moves include jumps.

    Attributes
    ----------
    log_mass : float
        A guess at the log integral. Before `pilot` it is too high, by the proposal's misfit.
    """

    def __init__(
        self,
        target: Target,
        points: FloatArray,
        rng: np.random.Generator,
        budget: Budget,
        *,
        converged: bool = False,
        multimodal: bool = False,
    ) -> None:
        self._target, self._rng, self._budget = target, rng, budget
        dim, self._jumps = target.dim, multimodal
        self._normal = Target(
            dim=dim, log_density=lambda z: standard_normal(z.T), gradient=np.negative, cost=dim
        )
        self._spread = Logistic(np.zeros((dim, 1)), np.full((dim, 1), 0.6))
        self._batch = budget.count(target.cost + 60 * dim, Share.ROUTINE_CHECK / 4, 128, 512)
        self._points, self._refits = points, 0 if converged else MOST_REFITS
        self._proposal, self.log_mass, self._misfit = self._fit(points)
        self._stages: list[_Stage] = []

    def pilot(self) -> None:
        for refit in range(self._refits):
            before, points = self._misfit, self._sample_from(self._points)
            risen = np.subtract(
                *(np.median(self._target.log_density(each[::4])) for each in (points, self._points))
            )
            self._points, (self._proposal, _, self._misfit) = points, self._fit(points)
            settled = abs(risen) < 0.5 * self._target.dim**0.5
            if settled and (self._misfit < 0.5 or (refit and self._misfit > 0.6 * before)):
                break
        self._scores = self._proposal.pull_back(self._target)
        self._stages, self.log_mass = self._schedule()

    def estimate(self, budget: Budget) -> Estimate:
        if len(self._stages) <= FEW_TEMPERATURES:
            weights = SobolWeights(self._target, self._proposal, self.log_mass, self._rng)
            plain = importance_estimate(weights, replace(budget, repair=bool(budget.target_error)))
            if plain.passed and plain.error <= (budget.target_error or ACCEPTABLE_ERROR / 2):
                return plain
        unit = sum(map(partial(self._cost, size=REPLICATES * 8), self._stages))
        work = spent = max(budget.work(Share.ESTIMATE / 2), unit)
        estimate, pooled = self._run(work / unit, budget), work
        while work := budget.next_run(estimate.error, pooled, spent):
            latest = self._run(work / unit, budget)
            if estimate.passed and estimate.error < 2 * ACCEPTABLE_ERROR:
                estimate, pooled = _pooled(estimate, latest, work / (pooled + work)), pooled + work
            else:
                estimate, pooled = latest, work
            spent += work
        return estimate

    def _fit(self, points: FloatArray) -> tuple[Proposal, float, float]:
        """The proposal that best covers the later points, and its log weights' moments there."""
        target, step = self._target, math.ceil(len(points) / (3000 + 10 * self._target.dim))
        own, unseen = np.split(points[::step].T, [2 * len(points[::step]) // 3], axis=1)
        heights, sample = target.log_density(unseen.T), with_gradients(target, own, self._budget)
        found = []
        # Gradients make a fit precise, but too narrow where the mass lies on a curved ridge.
        for each in (sample, Sample(own, None))[: 1 + (sample.gradients is not None)]:
            proposal = proposals.choose(each, unseen, heights, good_enough=1e-3)[1]
            log_weights = np.nan_to_num(heights - proposal.log_density(unseen), nan=1e100)
            found.append((proposal, log_weights.mean(), log_weights.var()))
            if log_weights.var() < 1:
                break
        return min(found, key=lambda each: each[1])

    def _sample_from(self, points: FloatArray) -> FloatArray:
        """By Markov chains that start at some of the points. Rows go chain by chain."""
        scores = self._proposal.pull_back(self._target)
        starts = points[np.linspace(0, len(points) - 1, self._batch).astype(int)]
        population = self._population(scores, self._proposal.scores(starts.T), 1)
        population.hold()
        population.steps /= 2
        kept, wanted = [], 4 + max(4, (700 + 8 * scores.dim) // self._batch)
        per_leap = GRADIENT_COST * cost_of_batch(scores, size=self._batch)
        most = self._budget.count(wanted * per_leap, Share.ESTIMATE / 2, 3, MOST_LEAPS)
        for _ in range(wanted):
            self._tuned_move(population, most)
            kept.append(population.points)
        moved = self._proposal.push(np.stack(kept[4:], axis=2).reshape(scores.dim, -1))[0].T
        moved = moved.reshape(self._batch, -1, scores.dim)[self._rng.permutation(self._batch)]
        moved = moved.reshape(-1, scores.dim)
        return moved[np.isfinite(self._target.log_density(moved))]

    def _schedule(self) -> tuple[list[_Stage], float]:
        normal = self._rng.standard_normal((self._scores.dim, self._batch))
        population, stages = self._population(self._scores, normal, 1), list[_Stage]()
        while population.beta < 1:
            beta, left = population.next_beta(STEP_EFFICIENCY), MOST_TEMPERATURES - len(stages)
            if population.beta:
                beta = max(beta, population.beta ** (1 - 1 / left))
            population.reweight(beta, always_resample=True)
            for _ in range(1 if stages else 3):
                stage = self._tuned_move(population)
            stages.append(stage)
        return stages, float(population.log_masses[0])

    def _tuned_move(self, population: Population, most: int = MOST_LEAPS) -> _Stage:
        """The trajectory is about a standard deviation of the proposal long."""
        leaps = int(min(math.ceil(0.8 / np.median(population.steps)), most))
        leaps = population.move(leaps if population.smooth else min(2 * leaps, 8), adapt=True)
        jumps = int(self._jumps and population.jump(self._spread, 1) > LEAST_JUMP_RATE)
        return _Stage(population.beta, population.steps.copy(), leaps, jumps)

    def _run(self, multiple: float, budget: Budget) -> Estimate:
        """With ``multiple`` times the least work: first on more particles, then on more steps."""
        size = int(np.clip(8 * multiple**0.5, 8, max(4 * self._batch // REPLICATES, 8)))
        finer = max(1, round(multiple * 8 / size))
        population = self._anneal(REPLICATES, size, finer, self._rng, budget)
        log_masses = population.log_masses
        log_value = float(special.logsumexp(log_masses) - math.log(REPLICATES))
        ratios = np.exp(log_masses - log_value)
        advice = (
            "The posterior is too far from any shape that can be fitted to it. Raise effort, or "
            "reparameterise: identify each component or factor, and try a hierarchy's other centring."
        )
        spread = float(np.nan_to_num(np.log(ratios.clip(0.01)).std(), nan=np.inf))
        return Estimate(
            log_value=log_value,
            errors={Source.MONTE_CARLO: relative_standard_error(ratios)},
            method="smc",
            description=(
                f"Sequential Monte Carlo with {REPLICATES} runs of {size:,} particles and "
                f"{finer * len(self._stages):,} temperatures"
            ),
            checks=(Check.at_most("spread of the runs", spread, LARGEST_RUN_SPREAD, advice),),
            draw=partial(self._weighted_sample, min(finer, 4), budget),
        )

    def _anneal(
        self, islands: int, size: int, finer: int, rng: np.random.Generator, budget: Budget
    ) -> Population:
        normal = rng.standard_normal((self._scores.dim, islands * size))
        population = Population(self._normal, self._scores, normal, islands, rng, budget.advance)
        for stage in self._stages:
            for beta in np.linspace(population.beta, stage.beta, finer + 1)[1:]:
                population.reweight(beta)
                # Step sizes that depended on the particles would bias the estimate.
                population.steps = rng.choice(stage.steps, islands * size)
                population.move(stage.leaps, adapt=False)
                population.jump(self._spread, stage.jumps)
        return population

    def _weighted_sample(
        self, finer: int, budget: Budget, size: int, rng: np.random.Generator
    ) -> WeightedSample:
        """Each particle is an island, as resampling would make their weights dependent."""
        population = self._anneal(size, 1, finer, rng, budget)
        return WeightedSample(self._proposal.push(population.points)[0].T, population.log_weights)

    def _population(self, scores: Target, points: FloatArray, islands: int) -> Population:
        return Population(self._normal, scores, points, islands, self._rng, self._budget.advance)

    def _cost(self, stage: _Stage, size: int) -> float:
        move = 1 + GRADIENT_COST * stage.leaps if self._scores.gradient else stage.leaps
        return (move + 2 * stage.jumps) * cost_of_batch(self._normal, self._scores, size=size)


def _pooled(earlier: Estimate, later: Estimate, share: float) -> Estimate:
    """The later run has this share of the work. A short run errs by missing mass, if at all."""
    gap = later.log_value - earlier.log_value
    if abs(gap) > 3 * math.hypot(earlier.error, later.error):
        return later.with_error(Source.DISAGREEMENT, max(-gap, 0))
    error = math.hypot(share * later.error, (1 - share) * earlier.error)
    log_value = earlier.log_value + math.log1p(share * math.expm1(gap))
    return replace(later, log_value=log_value, errors={Source.MONTE_CARLO: error})
