"""Adaptive importance sampling on Sobol points, from the modes. It needs no draws."""

import math
from dataclasses import replace

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import DiagnosticError
from pymc_bftest.estimators import sobol_weights as weights
from pymc_bftest.estimators.adaptation import adapt
from pymc_bftest.estimators.estimate import Estimate, Goal
from pymc_bftest.estimators.line_scans import MarginalMap
from pymc_bftest.estimators.modes import Modes
from pymc_bftest.estimators.newton import Labeller
from pymc_bftest.estimators.proposals import Proposal, profile_proposal
from pymc_bftest.estimators.proposals.layers import Blend
from pymc_bftest.estimators.proposals.linear import gaussian
from pymc_bftest.estimators.proposals.tails import Sinh
from pymc_bftest.estimators.quadrature import quadrature
from pymc_bftest.estimators.sobol_weights import SobolWeights
from pymc_bftest.estimators.target import Target
from pymc_bftest.estimators.warp_u import WarpU
from pymc_bftest.results.checks import Check
from pymc_bftest.results.numbers import counted

#: A point this many nats under the highest mode, beyond half the dimension, cannot hide much mass.
HARMLESS_DEPTH = 15.0
#: Quadrature whose error is this many times the goal has not settled.
UNSETTLED = 4
#: The log ratio of a coordinate's two tail lengths at which a reserve joins the proposal.
NOTABLE_SKEW = 0.4
RESERVE_SHARE = 0.25
#: In more dimensions, independent coordinates would hardly ever land on the density.
MOST_FOR_RESERVE = 16


def from_modes(
    target: Target, modes: Modes, label: Labeller, rng: np.random.Generator, goal: Goal
) -> Estimate:
    """By quadrature where that settles, and otherwise by importance sampling."""
    on_grid = quadrature(target, modes, rng, goal)
    if on_grid is not None and on_grid.error < UNSETTLED * goal.error:
        return on_grid
    sampled = importance(target, modes, label, rng, replace(goal, repair=on_grid is None))
    if on_grid is None:
        return sampled
    if not sampled.passed:
        return on_grid
    # At a kink the grids converge slowly, and sampling may do better.
    best = min(sampled, on_grid, key=lambda estimate: estimate.error)
    gap = abs(sampled.log_value - on_grid.log_value)
    return best.widened(gap) if gap > 4 * math.hypot(sampled.error, on_grid.error) else best


def importance(
    target: Target, modes: Modes, label: Labeller, rng: np.random.Generator, goal: Goal
) -> Estimate:
    if not len(modes):
        raise DiagnosticError(
            "No peak of the posterior was found: its density keeps rising or is flat in some "
            'direction, as in a funnel. Pass draws from pm.sample() and use method="auto".'
        )
    warp = None
    if len(modes) == 1 and len(modes.free) == target.dim:
        working = target
        start = profile_proposal(target, modes.peaks.points[0], modes.peaks.roots[0])
    else:
        warp = WarpU(target, modes, label)
        working, start = warp.target, Proposal(warp.target.dim, [])
    proposal, reference = adapt(working, [start], rng, goal)
    unconverged_points = modes.unconverged_points[
        _high(target, modes.unconverged_points, modes.peaks.heights.max(), len(modes.free))
    ]
    located = unconverged_points if warp is None else warp.fold(unconverged_points, rng)
    proposal = _with_reserve(working, proposal, rng)
    return _sample(working, proposal, reference, located, len(modes), rng, goal).checked(
        *modes.checks
    )


def from_afar(
    target: Target, starts: FloatArray, modes: Modes, rng: np.random.Generator, goal: Goal
) -> Estimate:
    """For a density with steps, kinks or plateaus, whose peaks say little about its mass.

    The proposal begins as wide as ``starts`` and closes in. It must end up covering every high
    point that the search for modes reached.
    """
    proposal, reference = adapt(target, [_wide(starts.T)], rng, goal, rough=True)
    reserve = _wide(proposal.push(rng.standard_normal((target.dim, 4000)))[0])
    high = _high_ends(target, modes)
    return _sample(target, Blend(proposal, reserve, RESERVE_SHARE), reference, high, 1, rng, goal)


def from_scores(
    target: Target,
    marginals: MarginalMap,
    correlation: FloatArray,
    modes: Modes,
    rng: np.random.Generator,
    goal: Goal,
) -> Estimate:
    """For a density with spikes, gaps or steps along its axes, which ``marginals`` spreads out."""
    scores = marginals.target(target)
    starts = [
        Proposal(target.dim, layers)
        for layers in ([], gaussian(np.zeros(target.dim), np.linalg.cholesky(correlation)))
    ]
    proposal, reference = adapt(scores, starts, rng, goal, rough=True)
    reserve = Proposal(target.dim, [])
    high = marginals.inverse(_high_ends(target, modes))
    return _sample(scores, Blend(proposal, reserve, RESERVE_SHARE), reference, high, 1, rng, goal)


def _high_ends(target: Target, modes: Modes) -> FloatArray:
    """The high points at which climbs ended, on a peak or not."""
    reached = np.vstack([modes.peaks.points, modes.unconverged_points])
    top = target.log_density(reached).max(initial=-np.inf)
    return reached[_high(target, reached, top, target.dim)]


def _sample(
    target: Target,
    proposal: Proposal,
    reference: float,
    must_reach: FloatArray,
    n_modes: int,
    rng: np.random.Generator,
    goal: Goal,
) -> Estimate:
    if not np.isfinite(reference):
        raise DiagnosticError(
            "The density is zero at nearly every point tried. Check the model with model.debug(), "
            "or pass draws from pm.sample()."
        )
    tally = SobolWeights(target, proposal, reference, rng)
    estimate = weights.refine([tally], lambda: _summarise(tally, n_modes), goal, unaided=True)
    if not len(must_reach):
        return estimate
    return estimate.checked(_stray_check(tally, must_reach, estimate.log_value))


def _wide(points: FloatArray) -> Proposal:
    """Independent, heavy-tailed coordinates that span ``points`` (columns)."""
    low, middle, high = np.quantile(points, [0.16, 0.5, 0.84], axis=1, keepdims=True)
    return Proposal(len(points), [Sinh(np.arange(len(points)), middle, (high - low) / 2.5)])


def _with_reserve(target: Target, proposal: Proposal, rng: np.random.Generator) -> Proposal:
    """A skewed fit is a sign of shoulders, along which its curves and correlations go astray.

    And at a cliff, a fit that stops short looks better than one that goes over. In both cases,
    some points come from independent, heavy-tailed coordinates around the same centre.
    """
    if proposal.dim > MOST_FOR_RESERVE:
        return proposal
    points = proposal.push(rng.standard_normal((proposal.dim, 4000)))[0]
    lowest, low, middle, high, highest = np.quantile(
        points, [0.02, 0.16, 0.5, 0.84, 0.98], axis=1, keepdims=True
    )
    skew = np.abs(np.log((highest - middle) / (middle - lowest))).max()
    probes = middle.T + np.vstack([reach * np.diag((high - low).ravel()) for reach in (-2, 2)])
    smooth = skew < NOTABLE_SKEW and np.isfinite(target.log_density(probes)).all()
    return proposal if smooth else Blend(proposal, _wide(points), RESERVE_SHARE)


def _summarise(tally: SobolWeights, n_modes: int) -> Estimate:
    means = tally.means()[0] + 1e-300
    log_value = tally.reference + math.log(means.mean())
    return Estimate(
        log_value=log_value,
        error=math.hypot(
            weights.standard_error(means), weights.rare_weight_error(tally, log_value)
        ),
        method="importance",
        description=(
            f"Importance sampling with {tally.size:,} Sobol points"
            + (f" over {counted(n_modes, 'mode')}" if n_modes > 1 else "")
        ),
        checks=tuple(weights.undefined_check([tally])),
        log_ratios={"proposal": tally.first - log_value},
    )


def _high(target: Target, points: FloatArray, top: float, n_free: int) -> np.ndarray:
    floor = top - n_free / 2 - HARMLESS_DEPTH
    return target.log_density(points) > floor if len(points) else np.zeros(0, bool)


def _stray_check(tally: SobolWeights, unconverged_points: FloatArray, log_value: float) -> Check:
    """Climbs that ended high but on no peak must at least lie where the proposal goes."""
    log_weights = tally.target.log_density(unconverged_points) - tally.proposal.log_density(
        unconverged_points.T
    )
    missed = int((~(log_weights - log_value < math.log(tally.size))).sum())
    advice = (
        "The density is high in places that are no regular peak, as in a funnel. Pass draws from "
        'pm.sample() and use method="auto".'
    )
    return Check.at_most("high points out of the proposal's reach", missed, 0, advice)
