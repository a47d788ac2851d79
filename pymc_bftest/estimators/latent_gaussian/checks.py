"""Reasons not to sample the approximation, found before the work is spent.

Weights cannot show a mode that the proposal never reaches, so other modes are searched for.
"""

import numpy as np
from scipy.sparse.linalg import splu

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.latent_gaussian.conditional import Approximation
from pymc_bftest.estimators.latent_gaussian.field import NoApproximationError
from pymc_bftest.estimators.latent_gaussian.fitting import highest_mean
from pymc_bftest.estimators.latent_gaussian.sites import Sites, likelihood_at
from pymc_bftest.estimators.modes.starts import NEGLIGIBLE_DEPTH, in_another_basin

#: Where each element of the likelihood is scanned, in standard deviations of its predictor.
_REACH = np.r_[0.5, 1.5 ** np.arange(18)]
SCAN = np.r_[-_REACH[::-1], 0, _REACH]
#: A smaller rise or bend along a scan, in nats, may be rounding.
LEAST_RISE = 1e-3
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
