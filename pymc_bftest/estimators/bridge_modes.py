"""Bridge sampling that counts the modes, spikes and regions that the chains did not visit."""

import math
from dataclasses import replace

import numpy as np
from scipy import spatial, special, stats

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import DiagnosticError, LimitError
from pymc_bftest.estimators import proposals
from pymc_bftest.estimators.bridge import affordable_draws, bridge, bridge_with_proposal
from pymc_bftest.estimators.estimate import Estimate, Source
from pymc_bftest.estimators.importance.adaptation import adapt, with_gradients
from pymc_bftest.estimators.importance.line_scans import MarginalMap
from pymc_bftest.estimators.importance.samplers import importance_from_modes
from pymc_bftest.estimators.importance.spikes import ScansThroughMode, scans_through_draws
from pymc_bftest.estimators.integrand import Integrand
from pymc_bftest.estimators.modes.newton import cost_of_ascent
from pymc_bftest.estimators.modes.search import Modes
from pymc_bftest.estimators.modes.starts import in_another_basin
from pymc_bftest.estimators.proposals import Proposal, Sample
from pymc_bftest.estimators.proposals.layers import standard_normal
from pymc_bftest.estimators.proposals.linear import rescale
from pymc_bftest.estimators.target import Target
from pymc_bftest.estimators.warp_u import WarpU
from pymc_bftest.numerics.budget import Share
from pymc_bftest.numerics.chains import LARGEST_R_HAT, Chains
from pymc_bftest.numerics.machine import TINY
from pymc_bftest.results.numbers import counted

#: Unvisited modes with less than this share of the mass may be left out of a bridge.
SMALL_SHARE = 0.02
#: Their mass comes from Laplace's method, so the allowance for them is this multiple of it.
LAPLACE_SLACK = 3.0
#: Draws that skip no more than this share of a scanned line still lead proposals into that part.
LARGEST_SCAN_GAP = 0.05
#: Up to this dimension, unvisited modes are sought whatever the cost.
MAX_DIM_ALWAYS_SEARCHED = 20
#: Squared gradients this many times their median, at one draw in a hundred, show high curvature.
HIGH_CURVATURE = 8.0
#: The allowance for the mass that divergent chains leave in a funnel's neck. No proposal that is
#: fitted to those chains reaches it; on the centred eight schools it is 0.06 to 0.14 nats.
FUNNEL_ERROR = 0.1


def bridge_all_modes(integrand: Integrand) -> Estimate:
    """Over one mode if that holds nearly all the mass, and otherwise by Warp-U over them all."""
    target, chains, hints = integrand.target, integrand.chains, integrand.hints
    assert chains
    if marginals := scans_through_draws(integrand, chains):
        return _bridge_scores(integrand, chains, marginals).mapped(marginals.backward)
    stuck = chains.r_hats.max() > LARGEST_R_HAT
    funnel = _diverges_at_high_curvature(target, chains)
    # In high dimension a search is expensive and the joint mode means little, so it needs a reason.
    share = Share.REPAIR if stuck else 3 * Share.ESTIMATE if funnel else Share.PROBE
    affordable = integrand.budget.count(cost_of_ascent(target, target.dim), share)
    if not affordable and target.dim > MAX_DIM_ALWAYS_SEARCHED and not hints.has_cells:
        estimate = _bridge_one_mode(integrand, chains)
        return estimate.with_error(Source.DIVERGENCES, FUNNEL_ERROR * funnel)

    modes = integrand.search_modes(per_chain=4 if stuck else 1)
    if hints.has_cells and not len(modes):
        raise DiagnosticError(
            "No mode of the posterior was found, so its modes cannot be counted. That happens in a "
            "funnel: write each hierarchical variable as its scale times a standard one."
        )
    if len(hints.fixed) or (len(modes) > 1 and (stuck or hints.has_cells)):
        return _bridge_warp_u(integrand, chains, modes)

    beyond = _log_mass_beyond_a_step(integrand, chains, modes)
    estimate = _bridge_one_mode(integrand, chains).checked(*modes.checks)
    # If the optimiser converges from every start, the high curvature is a tail and not a funnel.
    funnel = funnel and len(modes.unconverged_points) > 0
    estimate = estimate.with_error(Source.DIVERGENCES, FUNNEL_ERROR * funnel)
    estimate = estimate.with_error(Source.UNVISITED, np.logaddexp(0, beyond - estimate.log_value))
    missed = np.logaddexp(0, _log_mass_unvisited(target, modes, chains) - estimate.log_value)
    one_mode = estimate.with_error(Source.UNVISITED, LAPLACE_SLACK * missed)
    if not LAPLACE_SLACK * missed > estimate.error:
        return one_mode
    complete = _bridge_warp_u(integrand, chains, modes)
    better = complete.passed and complete.error < one_mode.error
    return complete if better or missed > SMALL_SHARE else one_mode


def _bridge_one_mode(integrand: Integrand, chains: Chains) -> Estimate:
    # More proposals cannot repair draws that have not converged.
    budget = integrand.budget if chains.converged else replace(integrand.budget, repair=False)
    return bridge(integrand.target, chains, integrand.rng, budget).checked(*chains.checks())


def _bridge_scores(integrand: Integrand, chains: Chains, marginals: MarginalMap) -> Estimate:
    """Where the draws skip a wide range of the scores, the proposal adapts without them."""
    target, rng, budget = marginals.target(integrand.target), integrand.rng, integrand.budget
    scores, columns = (
        chains.moved_to(marginals.forward(chains.flat), chains.names),
        marginals.columns,
    )
    levels = special.ndtr(np.sort(scores.flat[:, columns], axis=0))
    if np.diff(levels, axis=0, prepend=0, append=1).max() < LARGEST_SCAN_GAP and scores.converged:
        return _bridge_one_mode(replace(integrand, target=target), scores)
    scores = affordable_draws(scores, target, budget)
    points = scores.flat.T.copy()
    points[columns] = rng.standard_normal((len(columns), scores.size))
    start = proposals.fit((rescale,), Sample(points, None))
    proposal = adapt(target, [start], rng, budget, smooth=False)[0]
    return bridge_with_proposal(target, proposal, scores, rng, budget)


def _bridge_warp_u(integrand: Integrand, chains: Chains, modes: Modes) -> Estimate:
    """Draws that move freely between all the modes are bridged as usual, in the warped space.

    Other draws say nothing of how the modes share the mass, so they only start the proposal.
    """
    warp, rng, budget = (
        WarpU(integrand.target, modes, integrand.hints.label),
        integrand.rng,
        integrand.budget,
    )
    target, some = warp.target, affordable_draws(chains, warp.target, budget)
    warped = some.moved_to(warp.forward(some.flat, rng), ["the modes"] * target.dim)
    log_density = target.log_density(warped.flat)
    if not np.isfinite(log_density).all():
        raise DiagnosticError(
            "Some draws lie far from every mode of the posterior. Sample for longer, or "
            "reparameterise."
        )
    if warp.share_unvisited(warped.flat) < SMALL_SHARE / 2 and warped.converged:
        estimate = bridge(target, warped, rng, budget).checked(*warped.checks())
    else:
        fitted = _fit_within_modes(replace(integrand, target=target), warped.flat, log_density)
        proposal = adapt(target, [Proposal(target.dim, []), fitted], rng, budget)[0]
        estimate = bridge_with_proposal(target, proposal, warped, rng, budget)
    estimate = estimate.described(f" over {counted(len(modes), 'mode')}").checked(*modes.checks)
    # The draws' convergence matters only if the proposal cannot stand alone.
    checks = [] if estimate.passed or integrand.hints.has_cells else chains.checks()
    return estimate.mapped(warp.backward).checked(*checks)


def _fit_within_modes(
    integrand: Integrand, warped: FloatArray, log_density: FloatArray
) -> Proposal:
    """A fit to warped draws whose last coordinate, which picks the mode, is drawn anew."""
    points, half, rng = warped.T.copy(), len(warped) // 2, integrand.rng
    sample = with_gradients(integrand.target, points[:, :half], integrand.budget)
    picker = rng.standard_normal(sample.points.shape[1])
    gradients = None if sample.gradients is None else np.vstack([sample.gradients[:-1], -picker])
    sample = Sample(np.vstack([sample.points[:-1], picker]), gradients)
    log_density = log_density - standard_normal(points[-1:])
    points[-1] = rng.standard_normal(len(warped))
    log_density += standard_normal(points[-1:])
    return proposals.choose(sample, points[:, half:], log_density[half:], good_enough=0.01)[1]


def _diverges_at_high_curvature(target: Target, chains: Chains) -> bool:
    if not chains.divergences or target.gradient is None:
        return False
    slopes = np.nan_to_num(target.gradient(chains.spaced(2000)))
    steepness = np.square(slopes / (np.abs(slopes).mean(axis=0) + TINY)).mean(axis=1)
    return bool(np.quantile(steepness, 0.99) > HIGH_CURVATURE * np.median(steepness))


def _log_mass_beyond_a_step(integrand: Integrand, chains: Chains, modes: Modes) -> float:
    """Roughly, of all that lies outside the range of the draws, if the search found any there.

    At a step the optimiser finds no curvature from which to guess the mass, so it is measured.
    """
    target, points = integrand.target, modes.unconverged_points
    if not target.stepped or not len(points) or not _any_unvisited(target, points, chains):
        return -math.inf
    low, high = chains.flat.min(axis=0), chains.flat.max(axis=0)

    def log_density(points: FloatArray) -> FloatArray:
        outside = ((points < low) | (points > high)).any(axis=1)
        return np.where(outside, target.log_density(points), -np.inf)

    rough = replace(integrand.budget, target_error=None, default_error=0.1, repair=False)
    starts = np.vstack([points, integrand.starts])
    outside = Integrand(replace(target, log_density=log_density), starts, integrand.rng, rough)
    log_mass = -math.inf
    for estimator in (importance_from_modes, lambda same: ScansThroughMode(same).importance()):
        try:
            log_mass = max(log_mass, estimator(outside).log_value)
        except (DiagnosticError, LimitError):
            continue
    return log_mass


def _any_unvisited(target: Target, points: FloatArray, chains: Chains) -> bool:
    """Whether any point is far above the draws, or is high and in another basin than theirs."""
    some = chains.spaced(200)
    at_draws = target.log_density(some)
    high = points[target.log_density(points) > np.median(at_draws)]
    distances = spatial.distance.cdist(high, some, "seuclidean", V=some.var(axis=0) + TINY)
    nearest = some[distances.argmin(axis=1)]
    above = target.log_density(high) > at_draws.max() + 1
    return bool(above.any() or len(in_another_basin(target, nearest, high, steps=50)))


def _log_mass_unvisited(target: Target, modes: Modes, chains: Chains) -> float:
    """By Laplace's method, of the modes that lie far from every draw and in another basin."""
    near, missed = stats.chi2.ppf(0.9, target.dim), [-np.inf]
    for index, log_mass in enumerate(modes.log_masses):
        distances = np.square(modes.standardised(index, chains.flat)).sum(axis=1)
        nearest, peak = chains.flat[[distances.argmin()]], modes.peaks.points[index]
        if distances.min() > near and len(in_another_basin(target, nearest, peak, steps=50)):
            missed.append(log_mass)
    return float(special.logsumexp(missed))
