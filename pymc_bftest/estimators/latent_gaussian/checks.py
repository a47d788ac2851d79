"""Reasons not to sample the approximation, found before the work is spent.

Weights cannot show a mode that the proposal never reaches, so other modes are searched for.
"""

import numpy as np
from scipy.sparse.linalg import splu

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.integrand import Integrand
from pymc_bftest.estimators.latent_gaussian.conditional import Approximation
from pymc_bftest.estimators.latent_gaussian.field import NoApproximationError
from pymc_bftest.estimators.latent_gaussian.fitting import highest_mean
from pymc_bftest.estimators.latent_gaussian.sites import Sites, likelihood_at
from pymc_bftest.estimators.modes.search import ModeHints, find_modes
from pymc_bftest.estimators.modes.starts import NEGLIGIBLE_DEPTH, in_another_basin
from pymc_bftest.estimators.smc.survey import mapped
from pymc_bftest.numerics.budget import Share

#: Where each element of the likelihood is scanned, in standard deviations of its predictor.
_REACH = np.r_[0.5, 1.5 ** np.arange(18)]
SCAN = np.r_[-_REACH[::-1], 0, _REACH]
#: A smaller rise or bend along a scan, in nats, may be rounding.
LEAST_RISE = 1e-3
LEAST_STARTS = 32
#: Where each other parameter is followed, in standard deviations, until the log density has
#: fallen by the next figure.
_RAYS, EMPTY_DEPTH = 2.5 * 1.5 ** np.arange(10), 10.0
#: In nats, between two ways to compute the proposal's density.
LARGEST_MISMATCH = 1e-3


def require_true_form(fit: Approximation, mode: FloatArray) -> None:
    """The sparse rows must give what the model's graph does, and the Jacobian what LU does."""
    field, gaussian = fit.field, fit.at_one(mode)
    noise = np.random.default_rng(0).standard_normal((field.prior.size, 2, 1))
    z, table = gaussian.factor.sample_conditional(noise), gaussian.table
    points = np.empty((2, len(field.columns) + len(mode)))
    points[:, field.given], points[:, field.columns] = mode, field.variables.at(table, z)[..., 0].T
    pivots = splu(field.variables.design(table[:, 0])).U.diagonal()
    gaps = np.r_[
        gaussian.squares_at(points) - np.square(noise).sum(axis=(0, 2)),
        np.log(np.abs(pivots)).sum() - field.log_jacobian(table),
    ]
    if not (np.abs(gaps) < LARGEST_MISMATCH).all():
        raise NoApproximationError("Its Gaussian form does not reproduce the model's density.")


def require_one_field_mode(fit: Approximation, mode: FloatArray) -> None:
    """A log-concave likelihood leaves the field one mode. Any other must pass further tests."""
    mean, sd = fit.reference.mean, fit.reference.sd
    grid = np.sort(np.hstack([mean + sd * SCAN, -mean]), axis=1)
    heights = np.nan_to_num(likelihood_at(fit.field, mode, grid), nan=-np.inf, neginf=-np.inf)
    tolerance = LEAST_RISE + 1e-9 * np.abs(heights)
    from_left = np.maximum.accumulate(heights, axis=1)
    from_right = np.maximum.accumulate(heights[:, ::-1], axis=1)[:, ::-1]
    ridge = np.minimum(from_left, from_right)
    # Far tails are ragged with rounding, and hold no mass.
    matters = ridge > from_left[:, -1:] - NEGLIGIBLE_DEPTH
    if (matters & ((heights + tolerance < ridge) | np.isneginf(heights))).any():
        raise NoApproximationError("The likelihood has several modes in its predictor.")
    share = (grid[:, 1:-1] - grid[:, :-2]) / (grid[:, 2:] - grid[:, :-2])
    chords = (1 - share) * heights[:, :-2] + share * heights[:, 2:]
    if not (matters[:, 1:-1] & ((heights + tolerance)[:, 1:-1] < chords)).any():
        return

    # Heavy tails can side with the data or with the prior, so start from each.
    table = fit.field.table(mode[None])
    nearly_best = np.where(heights > from_left[:, -1:] - 0.1, np.abs(grid - mean), np.inf)
    best = np.take_along_axis(grid, nearly_best.argmin(axis=1)[:, None], axis=1)
    ends = []
    for sites in (Sites(mean, 1 / sd), Sites(best, 3 / sd), Sites(mean, 1e-2 / sd)):
        z = highest_mean(fit.solver, mode, fit.solver(table, sites).mean, sd)[0]
        ends.append(fit.field.predictors.at(table, z)[:, 0])
    if (np.ptp(ends, axis=0) > 2 * sd).any():
        raise NoApproximationError("The field has several modes.")


def require_no_mirror_mode(fit: Approximation, mode: FloatArray) -> None:
    """Negates each column, each variable and all of them, as a loading's sign is not identified."""
    owners = np.array(fit.field.owners)
    sets = [np.eye(len(mode), dtype=bool), owners[:, None] == owners, owners == owners]
    images = np.where(np.unique(np.vstack(sets), axis=0), -mode, mode)
    top, *heights = fit.marginal.log_density(np.vstack([mode, images]))
    if len(in_another_basin(fit.marginal, images[heights > top - NEGLIGIBLE_DEPTH], mode)):
        raise NoApproximationError("The other parameters have a mirror mode.")


def search_other_modes(
    integrand: Integrand, fit: Approximation, mode: FloatArray, root: FloatArray
) -> FloatArray:
    """Searches as a reduction to the other parameters would be. Returns high points to cover."""
    marginal, given, budget = fit.marginal, fit.field.given, integrand.budget
    starts = integrand.starts[: budget.count(marginal.cost, Share.FIT, LEAST_STARTS), given]
    if runs := integrand.explored_runs:
        runs, starts = mapped(runs, lambda points: points[:, given]), np.vstack([starts, mode])
        modes = Integrand(marginal, starts, integrand.rng, budget, explored_runs=runs).modes
    else:
        modes = find_modes(marginal, mode[None], starts, ModeHints(), budget)
    distances = np.linalg.norm(np.linalg.solve(root, (modes.peaks.points - mode).T), axis=0)
    if (distances > 1).any() or not all(check.passed for check in modes.checks):
        raise NoApproximationError("The other parameters have several modes.")
    top, *heights = marginal.log_density(np.vstack([mode, modes.unconverged_points]))
    return modes.unconverged_points[heights > top - len(mode) / 2 - NEGLIGIBLE_DEPTH / 2]


def box_with_mass(fit: Approximation, mode: FloatArray, root: FloatArray) -> FloatArray:
    """Lower and upper limits of the other parameters, beyond which a failed factor loses nothing.

    Extreme scales leave the factor no digits, so the density must have fallen away before them.
    """
    ridges = (covariance := root @ root.T) / np.sqrt(np.diag(covariance))[:, None]
    points = mode + np.array([-ridges, ridges])[:, :, None] * _RAYS[:, None]
    top, *heights = fit.marginal.log_density(np.vstack([mode, points.reshape(-1, len(mode))]))
    drops = top - np.reshape(heights, points.shape[:3])
    box = np.array([[-np.inf], [np.inf]]).repeat(len(mode), axis=1)
    for side, column in np.ndindex(box.shape):
        ray = np.r_[0, drops[side, column], np.nan]
        if ray[end := np.argmin(ray < EMPTY_DEPTH)] >= EMPTY_DEPTH:
            box[side, column] = points[side, column, end - 1, column]
        elif ray[end - 1] < EMPTY_DEPTH / 2:
            name = fit.field.owners[column]
            raise NoApproximationError(f"'{name}' has mass at values too extreme to approximate.")
    return box
