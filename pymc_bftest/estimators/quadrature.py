"""The trapezoid rule around one mode, which converges exponentially on a smooth density.

The grid is stretched so that tails need few nodes, and grows outwards from the mode until the
density is negligible, so it follows any connected shape. Grids can agree with one another and all
miss what lies between their nodes, so the last one is run again at random shifts (Cranley and
Patterson, 1976), each of which is unbiased whatever the density. A density that is known to have
steps is left to importance sampling.
"""

import math
from functools import partial

import numpy as np
from scipy import special
from scipy.stats import qmc

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.estimate import Declined, Estimate, Source
from pymc_bftest.estimators.importance.adaptation import adapt
from pymc_bftest.estimators.importance.sobol import weighted_sample
from pymc_bftest.estimators.integrand import Integrand
from pymc_bftest.estimators.modes.search import Modes
from pymc_bftest.estimators.proposals import profile_proposal
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.budget import DEFAULT_ERROR, ROUGH_ERROR, Budget, Share
from pymc_bftest.numerics.machine import TINY
from pymc_bftest.numerics.quadrature_rules import sinh_stretch, sinh_unstretch
from pymc_bftest.numerics.weights import WeightedSample, power_of_two
from pymc_bftest.results.checks import Check

MAX_DIM_QUADRATURE = 4
#: The spacing, in standard deviations, starts here and shrinks by the next factor.
FIRST_STEP = 1.3
REFINEMENT = 0.72
MOST_GRIDS = 12
#: For each multiple of the budget.
MOST_NODES = 130_000
#: Nodes this many nats below the tolerance end the grid's growth.
MARGIN = 4.0
#: After more grids than this a kink is likely, and with it a chance agreement between grids, so
#: the shifted grids get more work.
USUAL_GRIDS = 5
#: The shifted grids have this many nodes in all, or four grids' if that is more.
MOST_SHIFTED = 2**14
_BITS = 15


def quadrature(integrand: Integrand) -> Estimate | Declined:
    target, budget = integrand.target, integrand.budget
    if target.stepped:
        return Declined("The density has a step, which a grid can miss.")
    if target.dim > MAX_DIM_QUADRATURE:
        return Declined(f"{target.dim:,} parameters are too many for a grid.")
    if len(modes := integrand.modes) != 1 or len(modes.free) != target.dim:
        return Declined("The posterior does not have one regular mode.")
    tolerance = budget.error / 10
    grids = _Grids(target, modes, depth=MARGIN + target.dim - math.log(tolerance), budget=budget)
    values: list[float] = []
    error = math.inf
    while len(values) < MOST_GRIDS and error > tolerance:
        value = grids.integral(FIRST_STEP * REFINEMENT ** len(values))
        if value is None:
            break
        values.append(value)
        error = _error(values) if len(values) >= 3 else math.inf
        grids.allow(Share.REPAIR / 3 if error > ROUGH_ERROR / 5 else 3)
    if error > tolerance:  # convergence was slow, so later grids would have added more
        error *= 3
    if not math.isfinite(error):
        return Declined("The budget does not pay for three grids.")
    # A grid that fails a check is still returned, as it bounds the mass that a sampler must find.
    limit = budget.target_error or ROUGH_ERROR
    check = Check.at_most("change between the last grids", error, limit, "Raise effort.")
    if check.passed:
        share = Share.ESTIMATE / 3 if len(values) > USUAL_GRIDS else Share.PILOT
        gaps = np.abs(grids.shifted_integrals(share, integrand.rng) - values[-1])
        # A sheared grid is a little coarser. If that may be all, a finer one must pass instead.
        slight = 3 * max(error, tolerance) < gaps.max() < min(budget.error, DEFAULT_ERROR)
        if slight and (finer := grids.integral(FIRST_STEP * REFINEMENT ** len(values))) is not None:
            error = max(error, abs(finer - values[-1]))
            values.append(finer)
            gaps = np.abs(grids.shifted_integrals(share, integrand.rng) - finer)
        advice = "The density has a feature that is narrower than the grid's spacing."
        limit = 3 * max(error, tolerance)
        check = Check.at_most("change when the grid is shifted", gaps.max(), limit, advice)
        error = math.hypot(np.maximum(error, math.sqrt(np.mean(gaps**2))), tolerance / 20)
    return Estimate(
        log_value=values[-1],
        errors={Source.QUADRATURE: error},
        method="quadrature",
        description=f"Quadrature on {grids.size:,} nodes",
        checks=modes.checks if check.passed else (*modes.checks, check),
        draw=partial(_weighted_sample, integrand),
    )


def _weighted_sample(integrand: Integrand, size: int, rng: np.random.Generator) -> WeightedSample:
    """A grid is too coarse to be reweighted, so a proposal is fitted at the mode."""
    target, peaks = integrand.target, integrand.modes.peaks
    start = profile_proposal(target, peaks.points[0], peaks.roots[0])
    return weighted_sample(target, adapt(target, [start], rng, integrand.budget)[0], size, rng)


def _error(values: list[float]) -> float:
    """The last change. Two grids can agree by chance, so the change before counts too.

    It counts for little if it was small or had itself fallen fast: exponential convergence.
    """
    *earlier, before, last = np.abs(np.diff(values))
    slowness = min(300 * before, before / (earlier[-1] + TINY) if earlier else 1)
    return float(max(last, before * np.clip(slowness, 0.02, 0.3)))


class _Grids:
    def __init__(self, target: Target, modes: Modes, depth: float, budget: Budget) -> None:
        self._target, self._modes, self._depth, self._budget = target, modes, depth, budget
        self._spent = 0
        self.allow(3)
        high = modes.standardised(0, modes.unconverged_points)
        #: Where the last grid found mass, and every other point that is known to be high.
        self._seeds = np.vstack([np.zeros(target.dim), sinh_unstretch(high)])
        #: The last grid's nodes that hold mass, in whole steps, and its step.
        self._nodes, self._step = np.empty((0, target.dim), np.int64), 0.0
        self.size = 0

    def allow(self, share: float) -> None:
        """Set the limit on all the grids' nodes, by their share of the budget."""
        self._limit = self._budget.count(self._target.cost, share, most=share * MOST_NODES)

    def integral(self, step: float) -> float | None:
        """None if the budget runs out or the density is undefined somewhere that matters."""
        dim = self._target.dim
        if self._spent + self.size / REFINEMENT**dim > self._limit:
            return None
        around = np.vstack([np.zeros(dim), np.eye(dim), -np.eye(dim)]).astype(np.int64)
        frontier = np.round(self._seeds / step).astype(np.int64)
        seen, kept, heights = np.empty(0, dtype=np.int64), [], np.empty(0)
        while len(frontier):
            nodes = (frontier[:, None] + around).reshape(-1, dim)
            keys, first = np.unique(_keys(nodes), return_index=True)
            new = ~np.isin(keys, seen, assume_unique=True)
            nodes, seen = nodes[first[new]], np.append(seen, keys[new])
            self._spent += len(nodes)
            if self._spent > self._limit or np.abs(nodes).max(initial=0) * step > 60:
                return None
            latest = self._heights(nodes * step)
            if not (latest < np.inf).all():
                return None
            heights = np.append(heights, latest)
            frontier = nodes[latest > heights.max() - self._depth]
            kept.append(frontier)
        self._nodes, self._step, self.size = np.vstack(kept), step, len(heights)
        self._seeds = self._nodes * step
        return float(self._total(heights))

    def shifted_integrals(self, share: float, rng: np.random.Generator) -> FloatArray:
        """The last grid's, at shifts that are random and together fill its cells evenly.

        Each copy is sheared too, so that its nodes do not line up along the axes.
        """
        dim, affordable = self._target.dim, self._budget.count(self._target.cost, share)
        count = power_of_two(min(affordable, max(MOST_SHIFTED, 4 * self.size)) / self.size)
        shears = np.tril(rng.random((count, dim, dim)), -1)
        shears[1::2] = shears[1::2].mT
        shifts = qmc.Sobol(dim, rng=rng).random(count)[:, None] + self._nodes @ shears
        heights = self._heights(((self._nodes + shifts % 1 - 0.5) * self._step).reshape(-1, dim))
        return self._total(heights.reshape(count, -1))

    def _total(self, heights: FloatArray) -> FloatArray:
        volume = self._target.dim * math.log(self._step) + self._modes.log_volumes[0]
        return special.logsumexp(heights, axis=-1) + volume

    def _heights(self, t: FloatArray) -> FloatArray:
        if not len(t):
            return np.empty(0)
        peaks, (nodes, log_jacobian) = self._modes.peaks, sinh_stretch(t)
        points = peaks.points[0] + nodes @ peaks.roots[0].T
        self._budget.advance(len(t) * self._target.cost)
        return self._target.log_density(points) + log_jacobian.sum(axis=1)


def _keys(nodes: IntArray) -> IntArray:
    return (nodes + 2 ** (_BITS - 1)) @ (1 << _BITS * np.arange(nodes.shape[1]))
