"""Bridge sampling that counts the modes, spikes and regions that the chains did not visit."""

from dataclasses import replace

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import DiagnosticError
from pymc_bftest.estimators import proposals
from pymc_bftest.estimators.bridge import affordable_draws, bridge, bridge_with_proposal
from pymc_bftest.estimators.estimate import Declined, Estimate, Source
from pymc_bftest.estimators.importance.adaptation import adapt, with_gradients
from pymc_bftest.estimators.importance.line_scans import MarginalMap
from pymc_bftest.estimators.importance.spikes import scans_through_draws
from pymc_bftest.estimators.integrand import Integrand
from pymc_bftest.estimators.modes.newton import cost_of_ascent
from pymc_bftest.estimators.modes.search import Modes
from pymc_bftest.estimators.proposals import Proposal, Sample
from pymc_bftest.estimators.proposals.layers import standard_normal
from pymc_bftest.estimators.proposals.linear import rescale
from pymc_bftest.estimators.smc.basins import restricted
from pymc_bftest.estimators.smc.estimator import over_basins
from pymc_bftest.estimators.target import Target
from pymc_bftest.estimators.warp_u import WarpU
from pymc_bftest.numerics.budget import Share
from pymc_bftest.numerics.chains import LARGEST_R_HAT, Chains
from pymc_bftest.numerics.machine import TINY
from pymc_bftest.results.checks import failures
from pymc_bftest.results.numbers import counted

#: Unvisited modes with less than this share of the mass may be left out of a bridge.
SMALL_SHARE = 0.02
#: Draws that skip no more than this share of a scanned line still lead proposals into that part.
LARGEST_SCAN_GAP = 0.05
#: Squared gradients this many times their median, at one draw in a hundred, show high curvature.
HIGH_CURVATURE = 8.0
#: The allowance for the mass that divergent chains leave in a funnel's neck. No proposal that is
#: fitted to those chains reaches it; on the centred eight schools it is 0.06 to 0.14 nats.
FUNNEL_ERROR = 0.1


def bridge_all_modes(integrand: Integrand, *, hasty: bool = False) -> Estimate | Declined:
    """Over the basins that converged chains visit. Any others are integrated without the draws.

    If ``hasty``, it leaves poor draws, and repairs, to a later estimator.
    """
    target, chains = integrand.target, integrand.chains
    assert chains
    if integrand.hints.has_cells:
        return _bridge_cells(integrand, chains)
    if marginals := scans_through_draws(integrand, chains):
        return _bridge_scores(integrand, chains, marginals).mapped(marginals.backward)
    if hasty and not chains.converged:
        return Declined(failures(chains.checks()))
    own = (
        replace(integrand, budget=replace(integrand.budget, most_share=Share.IMPROVE))
        if hasty
        else integrand
    )
    if chains.converged and not integrand.needs_survey:
        return _with_funnel(_bridge_one_mode(own, chains), integrand, chains)
    survey = integrand.survey
    if survey.crowded and hasty:
        return Declined("The posterior has too many modes for draws to cover.")
    if survey.crowded or (len(survey.basins) > 1 and not chains.converged):
        return over_basins(integrand, survey.basins)
    visited, unvisited = survey.parted_by(target, chains)
    if unvisited:
        within = restricted(target, visited) if visited else None
        if not within or not np.isfinite(within.log_density(chains.flat)).all():
            return over_basins(integrand, survey.basins)
        target = within
    estimate = _bridge_one_mode(replace(own, target=target), chains)
    estimate = _with_funnel(estimate, integrand, chains)
    return over_basins(integrand, unvisited, estimate) if unvisited else estimate


def _bridge_cells(integrand: Integrand, chains: Chains) -> Estimate:
    modes = integrand.search_modes(per_chain=4 if chains.r_hats.max() > LARGEST_R_HAT else 1)
    if not len(modes):
        raise DiagnosticError(
            "No mode of the posterior was found, so its modes cannot be counted. That happens in a "
            "funnel: write each hierarchical variable as its scale times a standard one."
        )
    if len(integrand.hints.fixed) or len(modes) > 1:
        return _bridge_warp_u(integrand, chains, modes)
    estimate = _bridge_one_mode(integrand, chains).checked(*modes.checks)
    return _with_funnel(estimate, integrand, chains)


def _with_funnel(estimate: Estimate, integrand: Integrand, chains: Chains) -> Estimate:
    """If the optimiser converges from every start, high curvature is a tail and not a funnel."""
    target = integrand.target
    if not _diverges_at_high_curvature(target, chains):
        return estimate
    affordable = integrand.budget.count(cost_of_ascent(target, target.dim), Share.IMPROVE / 2)
    funnel = not affordable or len(integrand.search_modes(per_chain=1).unconverged_points) > 0
    return estimate.with_error(Source.DIVERGENCES, FUNNEL_ERROR * funnel)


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
    return estimate.mapped(warp.backward)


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
