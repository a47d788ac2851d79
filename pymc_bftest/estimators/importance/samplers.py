"""Importance sampling without draws, from a proposal that starts at the modes or at the prior."""

import math
from dataclasses import replace

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import DiagnosticError
from pymc_bftest.estimators.estimate import Estimate
from pymc_bftest.estimators.importance.adaptation import adapt
from pymc_bftest.estimators.importance.sobol import SobolWeights, importance_estimate
from pymc_bftest.estimators.integrand import Integrand
from pymc_bftest.estimators.modes.starts import NEGLIGIBLE_DEPTH
from pymc_bftest.estimators.proposals import Proposal, profile_proposal
from pymc_bftest.estimators.proposals.layers import Blend
from pymc_bftest.estimators.proposals.marginal import Sinh
from pymc_bftest.estimators.target import Target
from pymc_bftest.estimators.warp_u import WarpU
from pymc_bftest.results.checks import Check
from pymc_bftest.results.numbers import counted

#: The share of the points that a defensive mixture takes from its wide component.
DEFENSIVE_SHARE = 0.25
#: The log ratio of a coordinate's two tail lengths from which a proposal gets that component.
NOTABLE_SKEW = 0.4
#: In more dimensions, independent wide coordinates would hardly ever land on the density.
MAX_DIM_DEFENSIVE = 16


def importance_from_modes(integrand: Integrand, *, repair: bool = True) -> Estimate:
    """Several modes are first mapped onto one by Warp-U. See `Budget` for ``repair``."""
    target, modes, rng = integrand.target, integrand.modes, integrand.rng
    budget = replace(integrand.budget, repair=repair and integrand.budget.repair)
    if not len(modes):
        raise DiagnosticError(
            "No mode of the posterior was found: its density keeps rising or is flat in some "
            "direction, as in a funnel. Write each hierarchical variable as its scale times a "
            "standard one."
        )
    high = _high(target, modes.unconverged_points, modes.peaks.heights.max(), len(modes.free))
    if len(modes) == 1 and len(modes.free) == target.dim:
        warp, start = None, profile_proposal(target, modes.peaks.points[0], modes.peaks.roots[0])
    else:
        warp = WarpU(target, modes, integrand.hints.label)
        target, start, high = warp.target, Proposal(warp.target.dim, []), warp.forward(high, rng)
    proposal, reference = adapt(target, [start], rng, budget)
    proposal = defensive_if_skewed(target, proposal, rng)
    estimate = sample_covering(
        replace(integrand, target=target, budget=budget), proposal, reference, high
    )
    if len(modes) > 1:
        estimate = estimate.described(f" over {counted(len(modes), 'mode')}")
    return (estimate.mapped(warp.backward) if warp else estimate).checked(*modes.checks)


def importance_from_prior(integrand: Integrand) -> Estimate:
    """For a density with steps, kinks or plateaus, whose modes say little about its mass.

    The proposal begins as wide as the starts, and closes in.
    """
    target, rng = integrand.target, integrand.rng
    start = _wide(integrand.starts.T)
    proposal, reference = adapt(target, [start], rng, integrand.budget, smooth=False)
    return sample_covering(integrand, defensive(proposal, rng), reference, high_points(integrand))


def defensive(proposal: Proposal, rng: np.random.Generator) -> Proposal:
    """With a heavy-tailed component, if the dimension is low enough for that to help."""
    if proposal.dim > MAX_DIM_DEFENSIVE:
        return proposal
    return Blend(proposal, _wide(_some_points(proposal, rng)), DEFENSIVE_SHARE)


def high_points(integrand: Integrand) -> FloatArray:
    """The points of high density at which the search for modes ended, at a mode or not."""
    target, modes = integrand.target, integrand.modes
    reached = np.vstack([modes.peaks.points, modes.unconverged_points])
    return _high(target, reached, target.log_density(reached).max(initial=-np.inf), target.dim)


def sample_covering(
    integrand: Integrand, proposal: Proposal, reference: float, high: FloatArray
) -> Estimate:
    """Importance sampling, with a check that the proposal covers the points ``high``."""
    if not np.isfinite(reference):
        raise DiagnosticError(
            "The density is zero at nearly every point tried. Check the model with model.debug(), "
            "or pass draws from pm.sample()."
        )
    weights = SobolWeights(integrand.target, proposal, reference, integrand.rng)
    estimate = importance_estimate(weights, integrand.budget)
    if not len(high):
        return estimate
    log_weights = integrand.target.log_density(high) - proposal.log_density(high.T)
    missed = int((~(log_weights - estimate.log_value < math.log(weights.size))).sum())
    advice = (
        "The density is high in places that are no regular mode, as in a funnel. Write each "
        "hierarchical variable as its scale times a standard one."
    )
    name = "high-density points not covered by the proposal"
    return estimate.checked(Check.at_most(name, missed, 0, advice))


def _high(target: Target, points: FloatArray, top: float, n_free: int) -> FloatArray:
    """The points that may hold mass, where typical points lie ``n_free / 2`` under ``top``."""
    floor = top - n_free / 2 - NEGLIGIBLE_DEPTH
    return points[target.log_density(points) > floor] if len(points) else points


def _some_points(proposal: Proposal, rng: np.random.Generator) -> FloatArray:
    return proposal.push(rng.standard_normal((proposal.dim, 4000)))[0]


def _wide(points: FloatArray) -> Proposal:
    """Independent, heavy-tailed coordinates that span ``points`` (columns)."""
    low, middle, high = np.quantile(points, [0.16, 0.5, 0.84], axis=1, keepdims=True)
    return Proposal(len(points), [Sinh(np.arange(len(points)), middle, (high - low) / 2.5)])


def defensive_if_skewed(target: Target, proposal: Proposal, rng: np.random.Generator) -> Proposal:
    """Mixes in a wide component (Hesterberg, 1995) if the fit is skewed or near a zero density.

    In a long one-sided tail the fitted correlations are unreliable. At an edge of the support, a
    proposal that stops short of it looks more efficient than one that covers it.
    """
    if proposal.dim > MAX_DIM_DEFENSIVE:
        return proposal
    points = _some_points(proposal, rng)
    lowest, low, middle, high, highest = np.quantile(
        points, [0.02, 0.16, 0.5, 0.84, 0.98], axis=1, keepdims=True
    )
    skew = np.abs(np.log((highest - middle) / (middle - lowest))).max()
    probes = middle.T + np.vstack([reach * np.diag((high - low).ravel()) for reach in (-2, 2)])
    regular = skew < NOTABLE_SKEW and np.isfinite(target.log_density(probes)).all()
    return proposal if regular else Blend(proposal, _wide(points), DEFENSIVE_SHARE)
