"""Fits a proposal to some of a density's points, and tunes the annealing from it.

The particles move in the proposal's normal scores. A pilot run chooses the temperatures and step
sizes, as in Syed et al., "Optimised annealed sequential Monte Carlo samplers".
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators import proposals
from pymc_bftest.estimators.importance.adaptation import with_gradients
from pymc_bftest.estimators.importance.sobol import check_undefined, weighted_sample
from pymc_bftest.estimators.proposals import Proposal, Recipe, Sample
from pymc_bftest.estimators.proposals.layers import standard_normal
from pymc_bftest.estimators.proposals.linear import correlate, rescale
from pymc_bftest.estimators.proposals.marginal import fit_histogram_transform
from pymc_bftest.estimators.smc.basins import Cut, beyond_reach
from pymc_bftest.estimators.smc.metric import LOW_RANK
from pymc_bftest.estimators.smc.population import Logistic, Population, cost_of_batch
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.budget import Budget, Share
from pymc_bftest.results.checks import Check

MOST_REFITS, MOST_TEMPERATURES, MOST_LEAPS = 3, 150, 12
#: How often a particle may be drawn in search of the support.
MOST_TRIES = 30
#: The share of the particles that each step of a pilot leaves effective.
STEP_EFFICIENCY = 0.7
#: With no more steps than this, the proposal may do for plain importance sampling.
FEW_TEMPERATURES = 3
#: Pilots of the same mass differ by about this many nats.
PILOT_NOISE = 1.0
#: Jumps are left out at temperatures where fewer than this share are accepted.
LEAST_JUMP_RATE = 0.03
#: Close to a standard normal, in any dimension.
JUMP_SCALE = 0.6


@dataclass(frozen=True)
class Temperature:
    """An inverse temperature, and how to move at it."""

    beta: float
    steps: FloatArray
    leaps: int
    jumps: int


@dataclass(frozen=True)
class Pilot:
    """``population`` is as the run left it."""

    proposal: Proposal
    stages: list[Temperature]
    population: Population

    @property
    def log_mass(self) -> float:
        return float(self.population.log_masses[0])

    def beyond_reach(self, target: Target) -> Cut:
        """The part of the space that its particles show no sign of."""
        return beyond_reach(target, self.proposal, self.proposal.push(self.population.points)[0].T)


def jump(population: Population, times: int) -> float:
    column = np.ones((len(population.points), 1))
    return population.jump(Logistic(0 * column, JUMP_SCALE * column), times)


def normal_population(
    scores: Target, shape: tuple[int, int], tries: int, rng: np.random.Generator, budget: Budget
) -> tuple[Population, tuple[Check, ...]]:
    """Standard normal points within the support, weighted by their shares of hits.

    ``shape`` is the number and size of the islands. Shorter steps in temperature cannot lower the
    variance of those shares, so a longer run asks for more ``tries``.
    """
    dim, count = scores.dim, math.prod(shape)
    points, hits = np.zeros((dim, count)), np.zeros(count)
    undefined = 0
    for done in range(1, max(tries, MOST_TRIES) + 1):
        new = rng.standard_normal((dim, count))
        heights = scores.log_density(new.T)
        inside, undefined = np.isfinite(heights), undefined + int((~(heights < np.inf)).sum())
        points, hits = np.where(inside | (hits == 0), new, points), hits + inside
        if hits.mean() > 0.98 * done or (done >= tries and hits.mean() > 2):
            break
    budget.advance(done * cost_of_batch(scores, size=count))
    population = Population(_normal(dim), scores, points, shape[0], rng, budget.advance)
    population.weigh(np.log(hits / done))
    return population, check_undefined(undefined, done * count)


def _normal(dim: int) -> Target:
    return Target(
        dim=dim, log_density=lambda z: standard_normal(z.T), gradient=np.negative, cost=dim
    )


class Tuner:
    """``points`` (rows) should be spread roughly like ``target``.

    Unless they are ``converged``, Markov chains first move them. If they are ``crowded`` into too
    many modes to part, the proposal only joins their histograms, as a finer fit would lose some
    modes, and the moves include jumps.

    Attributes
    ----------
    bound : float
        The points' mean log weight. It is above the log integral, if they have stopped rising.
    """

    def __init__(
        self,
        target: Target,
        points: FloatArray,
        rng: np.random.Generator,
        budget: Budget,
        *,
        converged: bool = False,
        crowded: bool = False,
    ) -> None:
        self.target, self.points, self.rng, self.budget = target, points, rng, budget
        self.batch = budget.count(target.cost + 60 * target.dim, Share.ROUTINE_CHECK / 4, 128, 512)
        self._converged, self._crowded = converged, crowded
        self._first, self.bound = self._fit(points)

    def pilot(self, floor: float = -math.inf) -> Pilot:
        """Refits to each pilot's particles while that shortens the path, unless under ``floor``."""
        proposal = self._first
        if self._crowded:
            return self._run(proposal)
        if not self._converged:
            self.points = self._settled(proposal)
            proposal = self._fit(self.points)[0]
        best = latest = self._run(proposal)
        most = best.log_mass
        for _ in range(MOST_REFITS):
            if len(best.stages) < FEW_TEMPERATURES or not best.log_mass > floor:
                break
            latest = self._run(self._refit(latest if latest.log_mass > -math.inf else best))
            # A short path is no gain if the proposal has closed in on part of the mass.
            gain, before, most = (
                latest.log_mass - most,
                len(best.stages),
                max(most, latest.log_mass),
            )
            if gain > PILOT_NOISE or (gain > -PILOT_NOISE and len(latest.stages) < before):
                best = latest
            if gain < PILOT_NOISE and len(best.stages) > 0.85 * before:
                break
        return best

    def _fit(self, points: FloatArray) -> tuple[Proposal, float]:
        """The proposal that best covers the later points, and its mean log weight there."""
        target, step = self.target, math.ceil(len(points) / (3000 + 10 * self.target.dim))
        own, unseen = np.split(points[::step].T, [2 * len(points[::step]) // 3], axis=1)
        if self._crowded:
            rank = target.dim if 5 * target.dim < len(points) else LOW_RANK
            steps: Recipe = (rescale, fit_histogram_transform, partial(correlate, rank=rank))
            return proposals.fit(steps, Sample(points.T, None)), math.inf
        heights, sample = target.log_density(unseen.T), with_gradients(target, own, self.budget)
        found = []
        # Gradients make a fit precise, but not of a curved ridge, or at an edge of the support.
        for each in (sample, Sample(own, None))[: 1 + (sample.gradients is not None)]:
            proposal = proposals.choose(each, unseen, heights, good_enough=1e-3)[1]
            log_weights = np.nan_to_num(heights - proposal.log_density(unseen), nan=1e100)
            found.append((proposal, float(log_weights.mean())))
            inside = np.isfinite(weighted_sample(target, proposal, 32, self.rng).log_weights)
            if log_weights.var() < 1 and inside.mean() > 0.9:
                break
        return min(found, key=lambda each: each[1])

    def _refit(self, pilot: Pilot) -> Proposal:
        """Some of the first points stay, so that a part which one pilot loses is not forgotten."""
        own = self._draws(pilot.proposal, pilot.population)
        cut, places = beyond_reach(self.target, pilot.proposal, own), np.arange(0, len(own), 4)
        first = self.points[~cut.contains(self.points, self.target.log_density(self.points))]
        first = first[places * len(first) // len(own)] if len(first) else own[places]
        return self._fit(np.insert(own, places, first, axis=0))[0]

    def _settled(self, proposal: Proposal) -> FloatArray:
        """Draws of Markov chains that start at the given points, once they have stopped rising."""
        dim, rows = proposal.dim, np.linspace(0, len(self.points) - 1, self.batch).astype(int)
        scores, starts = proposal.pull_back(self.target), proposal.scores(self.points[rows].T)
        population = Population(_normal(dim), scores, starts, 1, self.rng, self.budget.advance)
        population.hold()
        population.steps /= 2
        after = self.target.log_density(self.points[rows])
        for _ in range(MOST_REFITS + 2):
            for _ in range(3):
                self._tuned_move(population)
            before, after = after, self.target.log_density(proposal.push(population.points)[0].T)
            if not np.median(after - before) > 0.3 * dim**0.5:
                break
        return self._draws(proposal, population)

    def _draws(self, proposal: Proposal, population: Population) -> FloatArray:
        """From further moves of its particles. Rows go particle by particle."""
        dim, kept = proposal.dim, []
        for _ in range(max(3, (600 + 10 * dim) // self.batch)):
            self._tuned_move(population)
            kept.append(population.points)
        points = proposal.push(np.stack(kept, axis=2).reshape(dim, -1))[0].T
        usable = np.isfinite(self.target.log_density(points))
        return points[usable] if usable.mean() > 0.1 else self.points

    def _run(self, proposal: Proposal) -> Pilot:
        scores, stages = proposal.pull_back(self.target), list[Temperature]()
        population = normal_population(scores, (1, self.batch), 1, self.rng, self.budget)[0]
        while population.beta < 1:
            beta, left = population.next_beta(STEP_EFFICIENCY), MOST_TEMPERATURES - len(stages)
            if population.beta:
                beta = max(beta, population.beta ** (1 - 1 / left))
            population.reweight(beta, always_resample=True)
            if not stages:
                self._tuned_move(population)
            stages.append(self._tuned_move(population))
        return Pilot(proposal, stages, population)

    def _tuned_move(self, population: Population) -> Temperature:
        """The trajectory is about a standard deviation of the proposal long."""
        leaps = math.ceil(min(0.8 / np.median(population.steps), MOST_LEAPS))
        leaps = population.move(leaps if population.smooth else min(2 * leaps, 8), adapt=True)
        # A particle that kept its own step size would linger wherever that is small.
        population.steps = self.rng.permutation(population.steps)
        jumps = int(self._crowded and jump(population, 1) > LEAST_JUMP_RATE)
        return Temperature(population.beta, population.steps.copy(), leaps, jumps)
