"""Fits the approximation at the mode of the other parameters, which it finds on the way."""

from dataclasses import replace

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.latent_gaussian.conditional import Approximation, Gaussians, SiteSolver
from pymc_bftest.estimators.latent_gaussian.field import NoApproximationError
from pymc_bftest.estimators.latent_gaussian.sites import (
    Marginals,
    Sites,
    expected_likelihood,
    matched_sites,
)
from pymc_bftest.estimators.modes.newton import ascend, cost_of_ascent
from pymc_bftest.numerics.budget import Budget, Share

VARIANCE_ROUNDS, MOST_NEWTON_STEPS, MOST_REFITS = 3, 50, 8
#: In nats: Newton's method stops at the first gain, and the proposal takes a step for the second.
LEAST_GAIN, GAIN_WORTH_A_STEP = 1e-3, 0.1
MOST_STEPS_AT_A_POINT = 5
#: With more other parameters than this, the search for their mode must fit the budget.
ALWAYS_SEARCHED = 8


def fit_at_mode(
    solver: SiteSolver, starts: FloatArray, budget: Budget
) -> tuple[Approximation, FloatArray, FloatArray]:
    """The approximation, the mode, and a root of the covariance there.

    From the best of ``starts``, the sites and the other parameters are fitted in turn.
    """
    ones = np.ones((solver.field.n_predictors, 1))
    fits = [
        Approximation(solver, marginals_at(solver, x, Marginals(0 * ones, ones))) for x in starts
    ]
    heights = [fit.marginal.log_density(x[None])[0] for fit, x in zip(fits, starts, strict=True)]
    if not np.isfinite(heights).any():
        raise NoApproximationError("Its approximation was not finite at any start.")
    best = int(np.nanargmax(heights))
    fit, point, root = fits[best], starts[best], 0.1 * np.eye(starts.shape[1])
    if not len(point):
        return fit, point, root
    work, failures = cost_of_ascent(fit.marginal, len(point)), 0
    if len(point) > ALWAYS_SEARCHED and work > budget.work(Share.REPAIR / 6):
        raise NoApproximationError(f"The search over {len(point)} other parameters is too long.")
    for _ in range(MOST_REFITS):
        peak = ascend(fit.marginal, point[None], root)
        budget.advance(work)
        # Sites from a poor start can hide the mode once, but a funnel has none.
        if (failures := failures + (not peak.regular[0])) > 1 or np.isinf(peak.heights[0]):
            break
        moved, point = peak.points[0] - point, peak.points[0]
        root = peak.roots[0] if peak.regular[0] else 0.1 * np.eye(len(point))
        if peak.regular[0] and np.linalg.norm(np.linalg.solve(root, moved)) < 0.5:
            return fit, point, root
        fit = Approximation(solver, marginals_at(solver, point, fit.reference))
    raise NoApproximationError("No mode of the other parameters was found.")


def with_enough_steps(fit: Approximation, mode: FloatArray, root: FloatArray) -> Approximation:
    """The fewest after which another gains little, two standard deviations from the mode."""
    points = mode + 2 * np.vstack([root.T, -root.T])
    heights = fit.marginal.log_density(points)
    while fit.steps <= MOST_STEPS_AT_A_POINT:
        further = replace(fit, steps=fit.steps + 1)
        before, heights = heights, further.marginal.log_density(points)
        changes = np.abs(heights - before)[np.isfinite(heights) | np.isfinite(before)]
        if changes.sum() <= GAIN_WORTH_A_STEP * len(changes):
            return fit
        fit = further
    raise NoApproximationError("The field changes too much with the other parameters.")


def marginals_at(solver: SiteSolver, point: FloatArray, start: Marginals) -> Marginals:
    """The predictors' means and standard deviations at one point; NaN if the fit fails."""
    table = solver.field.table(point[None])
    gaussian = solver(table, Sites(start.mean, 1 / start.sd))
    z, sd = gaussian.mean, _standard_deviations(gaussian)
    for round_ in range(VARIANCE_ROUNDS):
        z, gaussian = highest_mean(solver, point, z, sd)
        found = _standard_deviations(gaussian)
        change = np.log(found / sd)
        # A wide predictor under an exponential link would swing from too wide to too narrow.
        sd = np.where((change > 0.7) | (round_ > 0) & (change < -0.7), np.sqrt(found * sd), found)
        if not np.abs(change).max() > 0.1:
            break
    return Marginals(solver.field.predictors.at(table, z)[:, 0], sd)


def highest_mean(
    solver: SiteSolver, point: FloatArray, z: FloatArray, sd: FloatArray
) -> tuple[FloatArray, Gaussians]:
    """Newton's method from ``z`` with a line search, at fixed standard deviations."""
    field, points = solver.field, point[None]
    table = field.table(points)

    def height_at(z: FloatArray) -> tuple[float, Marginals]:
        around = Marginals(field.predictors.at(table, z)[:, 0], sd)
        prior = np.square(field.prior.at(table, z)).sum() / 2
        return expected_likelihood(field, points, around)[0] - prior, around

    height, around = height_at(z)
    for _ in range(MOST_NEWTON_STEPS):
        sites = matched_sites(field, points, around, cautious=True)
        move, before = solver(table, sites).mean - z, height
        for length in 0.25 ** np.arange(12):
            trial, there = height_at(z + length * move)
            if trial > height - LEAST_GAIN:
                z, height, around = z + length * move, trial, there
                break
        if not height - before > LEAST_GAIN:
            break
    return z, solver(table, matched_sites(field, points, around))


def _standard_deviations(gaussian: Gaussians) -> FloatArray:
    """Never so small that differences of the likelihood would be lost to rounding."""
    sd = gaussian.predictors_at(gaussian.fixed_noise()).std(axis=1, keepdims=True)
    return np.maximum(sd, 1e-6 * np.abs(gaussian.mean_predictors) + 1e-4 * np.median(sd) + 1e-30)
