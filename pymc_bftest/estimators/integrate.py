"""The two ways in: integrate a density without draws, or with them. Both count every mode."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import spatial, special, stats

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import DiagnosticError, LimitError
from pymc_bftest.estimators.bridge import bridge, bridge_over_modes, bridge_over_scores
from pymc_bftest.estimators.estimate import REPAIR_FACTOR, Estimate, Goal
from pymc_bftest.estimators.importance import from_afar, from_modes
from pymc_bftest.estimators.modes import ModeHints, Modes, find_modes
from pymc_bftest.estimators.newton import cost_of_climb
from pymc_bftest.estimators.spikes import ScansThroughPeak, map_for_draws
from pymc_bftest.estimators.starts import in_another_basin
from pymc_bftest.estimators.target import Target
from pymc_bftest.estimators.warp_u import WarpU
from pymc_bftest.numerics.chains import LARGEST_R_HAT, Chains
from pymc_bftest.results.numbers import counted

#: Unvisited modes with less than this share of the mass may be left out and counted as error, at
#: the next multiple of the mass that Laplace's method gives them.
SMALL_SHARE = 0.02
LAPLACE_SLACK = 3.0
#: Up to this dimension, a density whose peaks are no guide is approached from the prior.
MOST_FROM_AFAR = 6
#: Draws that skip no more than this share of a scanned line still lead proposals into that part.
LARGEST_UNVISITED = 0.05
#: Up to this dimension, unvisited modes are sought whatever the cost.
ALWAYS_SEARCHED = 20
#: Squared gradients this many times their median, at one draw in a hundred, show a narrow neck.
STIFFNESS = 8.0
#: The error allowed for the mass that divergent chains leave in a funnel's neck. No proposal that
#: is fitted to those chains reaches it; on the centred eight schools it is 0.06 to 0.14 nats.
FUNNEL_ERROR = 0.1


def integrate(
    target: Target,
    starts: FloatArray,
    rng: np.random.Generator,
    goal: Goal | None = None,
    *,
    hints: ModeHints | None = None,
    chains: Chains | None = None,
) -> Estimate:
    """Without draws. ``starts`` are scattered points, such as prior draws.

    Any ``chains`` add starts, and must lie where the proposal goes. They need not have converged.
    """
    goal, hints = goal or Goal(), hints or ModeHints()
    likely = starts[:0] if chains is None else representatives(chains, hints)
    modes = find_modes(target, likely, starts, hints, goal)
    if chains is not None:
        some = chains.flat[:: math.ceil(chains.size / 100)]
        modes = replace(modes, unconverged_points=np.vstack([modes.unconverged_points, some]))
    return around_modes(target, modes, starts, hints, rng, goal)


def around_modes(
    target: Target,
    modes: Modes,
    starts: FloatArray,
    hints: ModeHints,
    rng: np.random.Generator,
    goal: Goal,
) -> Estimate:
    """`integrate`, once the search for modes is done."""
    from_peaks = partial(from_modes, target, modes, hints.label, rng, goal)
    if len(hints.fixed) or not all(check.passed for check in modes.checks):
        return from_peaks()
    scans = ScansThroughPeak(target, modes, starts, goal)
    from_scans = partial(scans.integrate, rng)
    if scans.find_hidden_mass(hints.irregular):
        return from_scans()
    from_prior = [] if hints.has_cells else [partial(from_afar, target, starts, modes, rng, goal)]
    if target.dim > MOST_FROM_AFAR:
        routes = [from_peaks, from_scans] if len(hints.irregular) else [from_peaks]
    elif len(hints.irregular):
        routes = [from_scans, from_peaks, *from_prior]
    else:
        routes = [from_peaks, *from_prior, from_scans]
    estimates = []
    for route in routes:
        try:
            estimates.append(route())
        except DiagnosticError:
            if route is routes[-1] and not estimates:
                raise
        if estimates and estimates[-1].passed:
            return estimates[-1]
    return max(estimates, key=lambda estimate: estimate.floor)


def integrate_with_draws(
    target: Target,
    chains: Chains,
    starts: FloatArray,
    rng: np.random.Generator,
    goal: Goal | None = None,
    *,
    hints: ModeHints | None = None,
) -> Estimate:
    """By bridge sampling, over several modes if the draws lie in several or miss one."""
    goal, hints = goal or Goal(), hints or ModeHints()
    if marginals := map_for_draws(target, chains, starts, hints, goal):
        scores = chains.moved_to(marginals.inverse(chains.flat), chains.names)
        levels = special.ndtr(np.sort(scores.flat[:, marginals.columns], axis=0))
        unvisited = np.diff(levels, axis=0, prepend=0, append=1).max()
        if unvisited < LARGEST_UNVISITED and all(check.passed for check in scores.checks()):
            return _bridge_one_mode(marginals.target(target), scores, rng, goal)
        return bridge_over_scores(marginals.target(target), scores, marginals.columns, rng, goal)
    stuck = chains.r_hats.max() > LARGEST_R_HAT
    narrowing = _diverges_at_a_neck(target, chains)
    # In high dimension a search is dear and the joint mode means little, so it needs a reason.
    allowance = REPAIR_FACTOR if stuck else 3 if narrowing else 1 / 100
    dear = cost_of_climb(target, target.dim) > allowance * goal.work
    if dear and target.dim > ALWAYS_SEARCHED and not hints.has_cells:
        return _bridge_one_mode(target, chains, rng, goal).widened(FUNNEL_ERROR * narrowing)

    likely = representatives(chains, hints, per_chain=4 if stuck else 1)
    modes = find_modes(target, likely, starts, hints, goal)
    if hints.has_cells and not len(modes):
        raise DiagnosticError(
            "No peak of the posterior was found, so its modes cannot be counted. That happens in a "
            "funnel: write each hierarchical variable as its scale times a standard one."
        )
    if len(hints.fixed) or (len(modes) > 1 and (stuck or hints.has_cells)):
        return _bridge_all_modes(target, modes, hints, chains, rng, goal)

    beyond = -math.inf
    if target.stepped and _has_unvisited_strays(target, modes, chains):
        # At a step a climb finds no shape from which to guess the mass, so that is measured.
        beyond = _log_mass_outside(
            target, chains, np.vstack([modes.unconverged_points, starts]), rng, goal
        )
    estimate = _bridge_one_mode(target, chains, rng, goal).checked(*modes.checks)
    # A neck that climbs slide down for ever is a funnel. One they climb out of is only a tail.
    estimate = estimate.widened(FUNNEL_ERROR * (narrowing and len(modes.unconverged_points) > 0))
    estimate = estimate.widened(float(np.logaddexp(0, beyond - estimate.log_value)))
    missed = np.logaddexp(0, _log_mass_missed(target, modes, chains) - estimate.log_value)
    allowing_for_them = estimate.widened(LAPLACE_SLACK * float(missed))
    if not missed > estimate.error / LAPLACE_SLACK:
        return allowing_for_them
    complete = _bridge_all_modes(target, modes, hints, chains, rng, goal)
    if missed > SMALL_SHARE or (complete.passed and complete.error < allowing_for_them.error):
        return complete
    return allowing_for_them


def _bridge_all_modes(
    target: Target,
    modes: Modes,
    hints: ModeHints,
    chains: Chains,
    rng: np.random.Generator,
    goal: Goal,
) -> Estimate:
    estimate = bridge_over_modes(WarpU(target, modes, hints.label), chains, rng, goal)
    description = f"{estimate.description} over {counted(len(modes), 'mode')}"
    estimate = replace(estimate, description=description).checked(*modes.checks)
    # The draws' convergence matters only if the proposal cannot stand alone.
    return estimate if estimate.passed or hints.has_cells else estimate.checked(*chains.checks())


def _diverges_at_a_neck(target: Target, chains: Chains) -> bool:
    if not chains.divergences or target.gradient is None:
        return False
    slopes = np.nan_to_num(target.gradient(chains.flat[:: math.ceil(chains.size / 2000)]))
    steepness = np.square(slopes / (np.abs(slopes).mean(axis=0) + 1e-300)).mean(axis=1)
    return bool(np.quantile(steepness, 0.99) > STIFFNESS * np.median(steepness))


def _bridge_one_mode(
    target: Target, chains: Chains, rng: np.random.Generator, goal: Goal
) -> Estimate:
    checks = chains.checks()
    if not all(check.passed for check in checks):  # more proposals cannot repair the draws
        goal = replace(goal, repair=False)
    return bridge(target, chains, rng, goal).checked(*checks)


def representatives(chains: Chains, hints: ModeHints, *, per_chain: int = 1) -> FloatArray:
    """A few draws of every chain, and one from each cell that the chains visited."""
    spaced = np.linspace(chains.points.shape[1] - 1, 0, per_chain, endpoint=False)
    some = chains.points[:, spaced.astype(int)].reshape(-1, chains.points.shape[2])
    if not hints.has_cells:
        return some
    return np.vstack([some, chains.flat[np.unique(hints.label(chains.flat), return_index=True)[1]]])


def _has_unvisited_strays(target: Target, modes: Modes, chains: Chains) -> bool:
    """Whether a climb ended on no peak, far above the draws or beyond a valley from them."""
    if not len(modes.unconverged_points):
        return False
    some = chains.flat[:: math.ceil(chains.size / 200)]
    high = modes.unconverged_points[
        target.log_density(modes.unconverged_points) > np.median(target.log_density(some))
    ]
    distances = spatial.distance.cdist(high, some, "seuclidean", V=some.var(axis=0) + 1e-300)
    nearest = some[distances.argmin(axis=1)]
    above = target.log_density(high) > target.log_density(some).max() + 1
    return bool(above.any() or len(in_another_basin(target, nearest, high, steps=50)))


def _log_mass_outside(
    target: Target, chains: Chains, starts: FloatArray, rng: np.random.Generator, goal: Goal
) -> float:
    """Roughly, of all that lies beyond the range of the draws in any coordinate."""
    low, high = chains.flat.min(axis=0), chains.flat.max(axis=0)

    def log_density(points: FloatArray) -> FloatArray:
        outside = ((points < low) | (points > high)).any(axis=1)
        return np.where(outside, target.log_density(points), -np.inf)

    rough = replace(goal, target_error=None, default_error=0.1, repair=False)
    with suppress(DiagnosticError, LimitError):
        return integrate(replace(target, log_density=log_density), starts, rng, rough).log_value
    return -math.inf


def _log_mass_missed(target: Target, modes: Modes, chains: Chains) -> float:
    """By Laplace's method, of the modes that lie far from every draw and beyond a valley."""
    near, missed = stats.chi2.ppf(0.9, target.dim), [-np.inf]
    for index, log_mass in enumerate(modes.log_masses):
        distances = np.square(modes.standardised(index, chains.flat)).sum(axis=1)
        nearest, peak = chains.flat[[distances.argmin()]], modes.peaks.points[index]
        if distances.min() > near and len(in_another_basin(target, nearest, peak, steps=50)):
            missed.append(log_mass)
    return float(special.logsumexp(missed))
