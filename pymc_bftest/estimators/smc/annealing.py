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
from pymc_bftest.errors import DiagnosticError
from pymc_bftest.estimators import proposals
from pymc_bftest.estimators.estimate import Estimate, Source, combined_errors
from pymc_bftest.estimators.importance.adaptation import with_gradients
from pymc_bftest.estimators.importance.sobol import (
    REPLICATES,
    SobolWeights,
    importance_estimate,
    weighted_sample,
)
from pymc_bftest.estimators.proposals import Proposal, Sample
from pymc_bftest.estimators.proposals.layers import standard_normal
from pymc_bftest.estimators.smc.basins import Cut, beyond_reach
from pymc_bftest.estimators.smc.population import GRADIENT_COST, Logistic, Population, cost_of_batch
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.budget import ACCEPTABLE_ERROR, Budget, Share
from pymc_bftest.numerics.weights import WeightedSample, relative_standard_error
from pymc_bftest.results.checks import Check

MOST_REFITS, MOST_TEMPERATURES, MOST_LEAPS = 3, 150, 12
LEAST_PARTICLES = 8
#: How often a pilot's particle may be drawn in search of the support.
MOST_TRIES = 30
#: The share of the particles that each step of the pilot leaves effective.
STEP_EFFICIENCY = 0.7
#: With no more steps than this, plain importance sampling is tried first.
FEW_TEMPERATURES = 3
#: Beyond this standard deviation of the runs' log estimates, their spread understates the error.
LARGEST_RUN_SPREAD = 1.0
#: The mean of skewed runs is usually too low. The allowance is this multiple of their variance.
SKEW_ALLOWANCE = 0.25
#: Pilots of the same mass differ by about this many nats.
PILOT_NOISE = 1.0
#: Jumps are left out at temperatures where fewer than this share are accepted.
LEAST_JUMP_RATE = 0.03
UNFITTED = (
    "The posterior is too far from any shape that can be fitted to it. Raise effort, or "
    "reparameterise: identify each component or factor, or try a hierarchy's other centring."
)


@dataclass(frozen=True)
class _Stage:
    """One temperature, and how to move at it."""

    beta: float
    steps: FloatArray
    leaps: int
    jumps: int


@dataclass(frozen=True)
class _Pilot:
    proposal: Proposal
    stages: list[_Stage]
    population: Population

    @property
    def log_mass(self) -> float:
        return float(self.population.log_masses[0])


class Annealer:
    """``points`` (rows) should be spread roughly like the density. Call `pilot`, then `start`.

    Unless the points are ``converged``, Markov chains first move them. If the density is
    ``multimodal``, the moves include jumps.

    Attributes
    ----------
    log_mass : float
        A guess at the log integral. Before `pilot` it is too high, by the proposal's misfit.
    work : float
        The work of the annealing runs on which `estimate` rests; 0 if there are none.
    """

    estimate: Estimate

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
        self._points, self._converged, self.work = points, converged, 0.0
        self._proposal, self.log_mass = self._fit(points)

    def pilot(self, floor: float = -math.inf) -> None:
        """Refit the proposal to the pilot's own particles, while that shortens the path.

        A log mass under ``floor`` is not worth a refit.
        """
        if not self._converged:
            self._points = self._settled()
            self._proposal = self._fit(self._points)[0]
        best = latest = self._pilot(self._proposal)
        for _ in range(MOST_REFITS):
            if len(best.stages) < FEW_TEMPERATURES or best.log_mass < floor:
                break
            # Some of the first points stay, so that a part which one pilot loses is not forgotten.
            own = self._draws(latest.proposal, latest.population)
            places = np.arange(0, len(own), 4)
            first = self._points[places * len(self._points) // len(own)]
            latest = self._pilot(self._fit(np.insert(own, places, first, axis=0))[0])
            # A short path is no gain if the proposal has closed in on part of the mass.
            gain, before = latest.log_mass - best.log_mass, len(best.stages)
            if gain > PILOT_NOISE or (gain > -PILOT_NOISE and len(latest.stages) < before):
                best = latest
            if gain < PILOT_NOISE and len(best.stages) > 0.85 * before:
                break
        self._proposal, self._stages = best.proposal, best.stages
        self._reached = best.proposal.push(best.population.points)[0].T
        self._scores, self.log_mass = best.proposal.pull_back(self._target), best.log_mass

    @property
    def beyond_reach(self) -> Cut:
        """The part of the space that the pilot's particles show no sign of."""
        return beyond_reach(self._target, self._proposal, self._reached)

    def confine(self, target: Target) -> None:
        """Integrate ``target`` instead, which may differ only beyond reach."""
        self._target, self._scores = target, self._proposal.pull_back(target)

    def start(self, budget: Budget) -> None:
        """Make a first `estimate`, by plain importance sampling if the proposal is close enough."""
        if not math.isfinite(self.log_mass):
            raise DiagnosticError(f"The density is zero at every point tried. {UNFITTED}")
        if len(self._stages) <= FEW_TEMPERATURES:
            weights = SobolWeights(self._target, self._proposal, self.log_mass, self._rng)
            plain = importance_estimate(weights, replace(budget, most_share=Share.ESTIMATE))
            known = self._target.log_density(self._points)
            known -= self._proposal.log_density(self._points.T) + plain.log_value
            # A weight that a sample of this size would hardly meet shows mass that it has missed.
            covered = not np.any(known > math.log(weights.size / 4))
            enough = budget.target_error or ACCEPTABLE_ERROR / 2
            if plain.passed and covered and plain.error * budget.weight <= enough:
                self.estimate = plain
                return
        self.extend(budget.work(Share.ESTIMATE / 2))

    def extend(self, work: float) -> None:
        """Anneal again. The runs are pooled, unless the earlier ones were too short to trust."""
        unit = sum(self._cost(stage, REPLICATES * LEAST_PARTICLES) for stage in self._stages)
        work = max(work, unit)
        latest = self._run(work / unit)
        if self.work and self.estimate.passed and self.estimate.error < 2 * ACCEPTABLE_ERROR:
            self.work += work
            self.estimate = _pooled(self.estimate, latest, work / self.work)
        else:
            self.estimate, self.work = latest, work

    def _fit(self, points: FloatArray) -> tuple[Proposal, float]:
        """The proposal that best covers the later points, and its mean log weight there."""
        target, step = self._target, math.ceil(len(points) / (3000 + 10 * self._target.dim))
        own, unseen = np.split(points[::step].T, [2 * len(points[::step]) // 3], axis=1)
        heights, sample = target.log_density(unseen.T), with_gradients(target, own, self._budget)
        found = []
        # Gradients make a fit precise, but not of a curved ridge, or at an edge of the support.
        for each in (sample, Sample(own, None))[: 1 + (sample.gradients is not None)]:
            proposal = proposals.choose(each, unseen, heights, good_enough=1e-3)[1]
            log_weights = np.nan_to_num(heights - proposal.log_density(unseen), nan=1e100)
            found.append((proposal, log_weights.mean()))
            inside = np.isfinite(weighted_sample(target, proposal, 32, self._rng).log_weights)
            if log_weights.var() < 1 and inside.mean() > 0.9:
                break
        return min(found, key=lambda each: each[1])

    def _settled(self) -> FloatArray:
        """Draws of Markov chains that start at the given points, once they have stopped rising."""
        scores, points = self._proposal.pull_back(self._target), self._points
        starts = points[np.linspace(0, len(points) - 1, self._batch).astype(int)]
        starts = self._proposal.scores(starts.T)
        population = Population(self._normal, scores, starts, 1, self._rng, self._budget.advance)
        population.hold()
        population.steps /= 2
        for _ in range(MOST_REFITS + 2):
            before = self._target.log_density(self._proposal.push(population.points)[0].T)
            for _ in range(3):
                self._tuned_move(population)
            after = self._target.log_density(self._proposal.push(population.points)[0].T)
            if not np.median(after - before) > 0.3 * scores.dim**0.5:
                break
        return self._draws(self._proposal, population)

    def _draws(self, proposal: Proposal, population: Population) -> FloatArray:
        """From further moves of its particles. Rows go particle by particle."""
        dim, kept = proposal.dim, []
        for _ in range(max(3, (600 + 10 * dim) // self._batch)):
            self._tuned_move(population)
            kept.append(population.points)
        points = proposal.push(np.stack(kept, axis=2).reshape(dim, -1))[0].T
        return points[np.isfinite(self._target.log_density(points))]

    def _pilot(self, proposal: Proposal) -> _Pilot:
        population = self._started(proposal.pull_back(self._target), 1, self._batch, 1, self._rng)
        stages: list[_Stage] = []
        while population.beta < 1:
            beta, left = population.next_beta(STEP_EFFICIENCY), MOST_TEMPERATURES - len(stages)
            if population.beta:
                beta = max(beta, population.beta ** (1 - 1 / left))
            population.reweight(beta, always_resample=True)
            for _ in range(1 if stages else 2):
                stage = self._tuned_move(population)
            stages.append(stage)
        return _Pilot(proposal, stages, population)

    def _tuned_move(self, population: Population) -> _Stage:
        """The trajectory is about a standard deviation of the proposal long."""
        leaps = int(min(math.ceil(0.8 / np.median(population.steps)), MOST_LEAPS))
        leaps = population.move(leaps if population.smooth else min(2 * leaps, 8), adapt=True)
        # A particle that kept its own step size would linger wherever that is small.
        population.steps = self._rng.permutation(population.steps)
        jumps = int(self._jumps and population.jump(self._spread, 1) > LEAST_JUMP_RATE)
        return _Stage(population.beta, population.steps.copy(), leaps, jumps)

    def _run(self, multiple: float) -> Estimate:
        """With ``multiple`` times the least work: first on more particles, then on more steps."""
        size = int(min(LEAST_PARTICLES * multiple**0.5, 4 * self._batch // REPLICATES))
        finer = max(1, round(multiple * LEAST_PARTICLES / size))
        population = self._anneal(REPLICATES, size, finer, self._rng)
        log_masses = population.log_masses
        log_value = float(special.logsumexp(log_masses) - math.log(REPLICATES))
        ratios = np.exp(log_masses - log_value)
        spread = float(np.nan_to_num(np.log(ratios.clip(0.01)).std(), nan=np.inf))
        return Estimate(
            log_value=log_value,
            errors={
                Source.MONTE_CARLO: relative_standard_error(ratios),
                Source.HEAVY_TAIL: SKEW_ALLOWANCE * spread**2,
            },
            method="smc",
            description=(
                f"Sequential Monte Carlo with {REPLICATES} runs of {size:,} particles and "
                f"{finer * len(self._stages):,} temperatures"
            ),
            checks=(Check.at_most("spread of the runs", spread, LARGEST_RUN_SPREAD, UNFITTED),),
            draw=partial(self._weighted_sample, min(finer, 4)),
        )

    def _anneal(self, islands: int, size: int, finer: int, rng: np.random.Generator) -> Population:
        tries = math.ceil(finer * len(self._stages) / 2)
        population = self._started(self._scores, islands, size, tries, rng)
        for stage in self._stages:
            for beta in np.linspace(population.beta, stage.beta, finer + 1)[1:]:
                population.reweight(beta)
                # Step sizes that depended on the particles would bias the estimate.
                population.steps = rng.choice(stage.steps, islands * size)
                population.move(stage.leaps, adapt=False)
                population.jump(self._spread, stage.jumps)
        return population

    def _weighted_sample(self, finer: int, size: int, rng: np.random.Generator) -> WeightedSample:
        """Each particle is an island, as resampling would make their weights dependent."""
        population = self._anneal(size, 1, finer, rng)
        return WeightedSample(self._proposal.push(population.points)[0].T, population.log_weights)

    def _started(
        self, scores: Target, islands: int, size: int, tries: int, rng: np.random.Generator
    ) -> Population:
        """Standard normal points within the support, weighted by each island's share of hits.

        Shorter steps in temperature cannot lower that share's variance, so it gets more ``tries``.
        """
        dim, count = scores.dim, islands * size
        points, hits = np.zeros((dim, count)), np.zeros(count)
        for done in range(1, max(tries, MOST_TRIES) + 1):
            new = rng.standard_normal((dim, count))
            inside = np.isfinite(scores.log_density(new.T))
            points, hits = np.where(inside | (hits == 0), new, points), hits + inside
            if hits.mean() > 0.98 * done or (done >= tries and hits.mean() > 2):
                break
        self._budget.advance(done * cost_of_batch(scores, size=count))
        population = Population(self._normal, scores, points, islands, rng, self._budget.advance)
        population.weigh(np.log(hits / done))
        return population

    def _cost(self, stage: _Stage, size: int) -> float:
        move = 1 + GRADIENT_COST * stage.leaps if self._scores.gradient else stage.leaps
        return (move + 2 * stage.jumps) * cost_of_batch(self._normal, self._scores, size=size)


def _pooled(earlier: Estimate, later: Estimate, share: float) -> Estimate:
    """The later run has this share of the work. A short run errs by missing mass, if at all."""
    gap = later.log_value - earlier.log_value
    if abs(gap) > 3 * math.hypot(earlier.error, later.error):
        return later.with_error(Source.DISAGREEMENT, max(-gap, 0))
    errors = combined_errors(later.scaled_errors(share), earlier.scaled_errors(1 - share))
    log_value = earlier.log_value + math.log1p(share * math.expm1(gap))
    return replace(later, log_value=log_value, errors=errors)
