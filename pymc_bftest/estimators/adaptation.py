"""Improves a proposal on its own weighted points, without draws."""

from collections.abc import Sequence
from operator import attrgetter

import numpy as np
from scipy import optimize, special

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators import proposals
from pymc_bftest.estimators.estimate import Goal
from pymc_bftest.estimators.proposals import Proposal, Sample
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.weights import kish_ess, systematic_resample

MOST_ROUNDS = 8
#: Rounds stop once this share of the points is effective.
EFFICIENT = 0.55
#: Without a gradient, differences supply one up to this dimension.
MOST_DIFFERENCED = 16
#: A budget that buys fewer points than this never reaches the far tails.
SCARCE_POINTS = 8000


def adapt(
    target: Target,
    starts: Sequence[Proposal],
    rng: np.random.Generator,
    goal: Goal,
    *,
    rough: bool = False,
) -> tuple[Proposal, float]:
    """The most efficient proposal found from the best of ``starts``, and a guess at the integral.

    For a ``rough`` density gradients mislead, and the start may be far off, so rounds are many.
    """
    least = min(100 + 30 * target.dim, 4000)
    size = int(np.clip(goal.work / 60 / (target.cost + starts[-1].cost), least, 4000 + least))
    best = latest = max((_Trial(target, start, size, rng) for start in starts), key=_efficiency)
    for round_ in range(MOST_ROUNDS * (4 if rough else 1)):
        # A cheap target is worth one refit, however good the start.
        settled = best.efficiency > EFFICIENT and (
            round_ or (size == least and target.gradient is None)
        )
        if settled or not latest.efficiency:
            break
        latest = _Trial(target, latest.refit(rng, goal, rough), size, rng)
        goal.advance(size * target.cost)
        stalled = best.efficiency > 0.2 and latest.efficiency < 1.05 * best.efficiency
        best = max(best, latest, key=_efficiency)
        if stalled:
            break
    return best.proposal, float(special.logsumexp(best.log_weights) - np.log(size))


class _Trial:
    """A proposal with some of its points and their weights."""

    def __init__(
        self, target: Target, proposal: Proposal, size: int, rng: np.random.Generator
    ) -> None:
        self.target, self.proposal = target, proposal
        self.points, log_proposal = proposal.push(rng.standard_normal((target.dim, size)))
        self.log_density = target.log_density(self.points.T)
        usable = np.isfinite(self.log_density) & np.isfinite(log_proposal)
        self.log_weights = np.full(size, -np.inf)
        self.log_weights[usable] = self.log_density[usable] - log_proposal[usable]
        self.efficiency = kish_ess(self.log_weights) / size if usable.sum() >= 20 else 0.0

    def refit(self, rng: np.random.Generator, goal: Goal, rough: bool) -> Proposal:
        size = len(self.log_weights)
        chosen = systematic_resample(
            special.softmax(_tempered(self.log_weights, size / 10)), size // 2, rng
        )
        fit, held_out = chosen[chosen % 3 > 0], chosen[chosen % 3 == 0]
        if min(len(np.unique(fit)), len(np.unique(held_out))) < 5:
            return self.proposal
        points = self.points[:, fit]
        sample = Sample(points, None) if rough else sample_at(self.target, points, goal)
        unseen = self.points[:, held_out], self.log_density[held_out]
        scarce = goal.work / self.target.cost < SCARCE_POINTS
        return proposals.choose(sample, *unseen, good_enough=1e-4, scarce=scarce)[1]


_efficiency = attrgetter("efficiency")


def sample_at(target: Target, points: FloatArray, goal: Goal) -> Sample:
    """``points`` (columns) with their gradients, less the odd one where that is not finite."""
    if target.gradient is not None:
        gradients = target.gradient(points.T).T
    elif target.dim <= MOST_DIFFERENCED:
        affordable = int(goal.work / 8 / (target.cost * (target.dim + 1)))
        if affordable < 25 * target.dim:
            return Sample(points, None)
        points = points[:, :: -(-points.shape[1] // affordable)]
        gradients = _differences(target, points)
    else:
        return Sample(points, None)
    finite = np.isfinite(gradients).all(axis=0)
    if finite.mean() < 0.9:
        return Sample(points, None)
    return Sample(*(np.ascontiguousarray(array[:, finite]) for array in (points, gradients)))


def _differences(target: Target, points: FloatArray) -> FloatArray:
    steps = 1e-4 * points.std(axis=1)
    moved = points.T + np.vstack([0 * steps, np.diag(steps)])[:, None]
    values = target.log_density(moved.reshape(-1, target.dim)).reshape(target.dim + 1, -1)
    with np.errstate(invalid="ignore"):
        return (values[1:] - values[0]) / steps[:, None]


def _tempered(log_weights: FloatArray, wanted: float) -> FloatArray:
    """The weights, flattened until ``wanted`` points are effective."""

    def surplus(log_power: float) -> float:
        return kish_ess(np.exp(log_power) * log_weights) - wanted

    if surplus(0) >= 0:
        return log_weights
    log_power = -30.0 if surplus(-30) <= 0 else optimize.brentq(surplus, -30, 0, xtol=0.02)
    return np.exp(log_power) * log_weights
