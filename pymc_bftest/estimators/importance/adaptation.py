"""Adaptive importance sampling: refits a proposal to its own weighted points, without draws."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators import proposals
from pymc_bftest.estimators.importance.sobol import weighted_sample
from pymc_bftest.estimators.proposals import Proposal, Sample
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.budget import Budget, Share
from pymc_bftest.numerics.weights import systematic_resample

MOST_ROUNDS = 8
#: Rounds stop once this share of the points is effective.
GOOD_EFFICIENCY = 0.55
#: Without a gradient, finite differences supply one up to this dimension.
MAX_DIM_DIFFERENCES = 16
#: A budget that buys fewer points than this never reaches the far tails.
SCARCE_POINTS = 8000


def adapt(
    target: Target,
    starts: Sequence[Proposal],
    rng: np.random.Generator,
    budget: Budget,
    *,
    smooth: bool = True,
) -> tuple[Proposal, float]:
    """The most efficient proposal found from the best of ``starts``, and a guess at the integral.

    Unless the density is ``smooth``, its gradients are not used, and more rounds are allowed.
    """
    least = min(100 + 30 * target.dim, 4000)
    size = budget.count(target.cost + starts[-1].cost, Share.PROBE, least, 4000 + least)
    best = latest = max(_Trial(target, start, size, rng) for start in starts)
    for round_ in range(MOST_ROUNDS * (1 if smooth else 4)):
        # A cheap target is worth one refit, however good the start.
        expensive = size == least and target.gradient is None
        if (best.efficiency > GOOD_EFFICIENCY and (round_ or expensive)) or not latest.efficiency:
            break
        latest = _Trial(target, latest.refit(rng, budget, smooth), size, rng)
        budget.advance(size * target.cost)
        stalled = best.efficiency > 0.2 and latest.efficiency < 1.05 * best.efficiency
        best = max(best, latest)
        if stalled:
            break
    return best.proposal, best.sample.log_mass


class _Trial:
    """A proposal with a weighted sample from it. Trials are ordered by efficiency."""

    def __init__(
        self, target: Target, proposal: Proposal, size: int, rng: np.random.Generator
    ) -> None:
        self.target, self.proposal = target, proposal
        self.sample = weighted_sample(target, proposal, size, rng)
        usable = np.isfinite(self.sample.log_weights).sum() >= 20
        self.efficiency = self.sample.ess / size if usable else 0.0

    def __lt__(self, other: "_Trial") -> bool:
        return self.efficiency < other.efficiency

    def refit(self, rng: np.random.Generator, budget: Budget, smooth: bool) -> Proposal:
        points, size = self.sample.points.T, len(self.sample.points)
        weights = special.softmax(self.sample.tempered(size / 10).log_weights)
        chosen = systematic_resample(weights, size // 2, rng)
        fit, held_out = chosen[chosen % 3 > 0], chosen[chosen % 3 == 0]
        if min(len(np.unique(fit)), len(np.unique(held_out))) < 5:
            return self.proposal
        fitted, unseen = points[:, fit], points[:, held_out]
        sample = with_gradients(self.target, fitted, budget) if smooth else Sample(fitted, None)
        log_density = self.sample.log_weights[held_out] + self.proposal.log_density(unseen)
        scarce = budget.count(self.target.cost) < SCARCE_POINTS
        return proposals.choose(sample, unseen, log_density, good_enough=1e-4, scarce=scarce)[1]


def with_gradients(target: Target, points: FloatArray, budget: Budget) -> Sample:
    """``points`` (columns) with their gradients, less the odd one where that is not finite."""
    if target.gradient is not None:
        gradients = target.gradient(points.T).T
    else:
        affordable = budget.count(target.cost * (target.dim + 1), Share.FIT)
        if target.dim > MAX_DIM_DIFFERENCES or affordable < 25 * target.dim:
            return Sample(points, None)
        points = points[:, :: -(-points.shape[1] // affordable)]
        gradients = _finite_differences(target, points)
    finite = np.isfinite(gradients).all(axis=0)
    if finite.mean() < 0.9:
        return Sample(points, None)
    return Sample(*(np.ascontiguousarray(array[:, finite]) for array in (points, gradients)))


def _finite_differences(target: Target, points: FloatArray) -> FloatArray:
    steps = 1e-4 * points.std(axis=1)
    moved = points.T + np.vstack([0 * steps, np.diag(steps)])[:, None]
    values = target.log_density(moved.reshape(-1, target.dim)).reshape(target.dim + 1, -1)
    with np.errstate(invalid="ignore"):
        return (values[1:] - values[0]) / steps[:, None]
