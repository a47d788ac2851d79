"""Reasons not to sample the approximation, found before the work is spent.

Weights cannot show a mode that the proposal never reaches, so other modes are searched for.
"""

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.latent_gaussian.conditional import Approximation
from pymc_bftest.estimators.latent_gaussian.field import NoApproximationError
from pymc_bftest.estimators.latent_gaussian.fitting import highest_mean, predictor_draws
from pymc_bftest.estimators.latent_gaussian.sites import Sites
from pymc_bftest.estimators.modes.starts import NEGLIGIBLE_DEPTH, in_another_basin
from pymc_bftest.numerics.machine import chunks

#: With a larger variance of the log weights at the mode, too few of them would be effective.
LARGEST_VARIANCE = 4.0
#: Where each element of the likelihood is scanned, in standard deviations of its predictor.
_REACH = np.r_[0.5, 1.5 ** np.arange(18)]
SCAN = np.r_[-_REACH[::-1], 0, _REACH]
#: A smaller rise or bend along a scan, in nats, may be rounding.
LEAST_RISE = 1e-3


def require_even_weights(fit: Approximation, mode: FloatArray) -> None:
    ((_, gaussian),) = fit.at(mode[None])
    draws = predictor_draws(gaussian)
    log_weights = _likelihood(fit, mode, draws).sum(axis=0) + gaussian.sites.squares(draws) / 2
    # From quantiles, as a few very small weights do no harm.
    middle, high = np.quantile(np.nan_to_num(log_weights, nan=-np.inf), [0.16, 0.84])
    if not (variance := ((high - middle) / 2) ** 2) <= LARGEST_VARIANCE:
        raise NoApproximationError(
            f"The field is too far from Gaussian: the log weights have a variance of {variance:.3g}."
        )


def require_one_field_mode(fit: Approximation, mode: FloatArray) -> None:
    """A log-concave likelihood leaves the field one mode. Any other must pass further tests."""
    mean, sd = fit.reference.mean, fit.reference.sd
    grid = np.sort(np.hstack([mean + sd * SCAN, -mean]), axis=1)
    heights = np.nan_to_num(_likelihood(fit, mode, grid), nan=-np.inf, neginf=-np.inf)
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


def _likelihood(fit: Approximation, point: FloatArray, predictors: FloatArray) -> FloatArray:
    values = np.empty(predictors.shape)
    for part in chunks(predictors.shape[1], len(predictors)):
        points = np.tile(point, (part.stop - part.start, 1))
        values[:, part] = fit.field.likelihood(points, predictors[:, part])[0]
    return values
