"""Gives each leaf of the elimination the skew and tails of its own conditional density.

A leaf is a value that is drawn after all its neighbours, as the effects of the larger factor are.
With few observations each, their small departures from normality add up to most of the variance of
the log weights. Bending their normal scores removes that, and has a diagonal Jacobian.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.latent_gaussian.conditional import Gaussians
from pymc_bftest.estimators.latent_gaussian.sites import likelihood_at
from pymc_bftest.numerics.indexing import summation

#: The scores at which each leaf's density is evaluated.
GRID, SPACING = np.linspace(-7, 7, 29, retstep=True)
#: A map bends within about this many standard deviations, and is straight beyond.
BEND = 2.5
LEAST_SLOPE = 0.25
IDENTITY = np.array([0.0, 1.0, 0.0, 0.0])[:, None]


@dataclass(frozen=True)
class Skew:
    """An increasing map of the score of each of the ``leaves``, with four ``coefficients``."""

    leaves: IntArray
    coefficients: FloatArray

    def forward(self, noise: FloatArray) -> tuple[FloatArray, FloatArray]:
        """For scores of shape (nodes, draws): the bent ones, and the log Jacobian."""
        bent = noise.copy()
        bent[self.leaves], slopes = _bent(self.coefficients, noise[self.leaves])
        return bent, np.log(slopes).sum(axis=0)

    def log_ratio(self, bent: FloatArray) -> FloatArray:
        """Of the density of bent scores to the normal's, from the leaves' rows only."""
        noise = np.zeros_like(bent)
        width = np.abs(bent - _bent(self.coefficients, noise)[0]) / LEAST_SLOPE
        for _ in range(45):
            noise += np.sign(bent - _bent(self.coefficients, noise)[0]) * (width := width / 2)
        slopes = _bent(self.coefficients, noise)[1]
        return ((bent**2 - noise**2) / 2 - np.log(slopes)).sum(axis=0)


def fit_skew(gaussian: Gaussians, point: FloatArray) -> Skew:
    """By least squares on the quantiles of each leaf's density."""
    leaves = gaussian.factor.plan.leaves
    heights = np.nan_to_num(_log_densities(gaussian, point, leaves), nan=-np.inf)
    masses = special.softmax(heights, axis=1)
    # The trapezoid rule with its end correction.
    below = np.cumsum(masses, axis=1) - masses / 2 - np.gradient(masses, axis=1) / 12
    scores = special.ndtri(below.clip(1e-9, 1 - 1e-9))
    radius = np.hypot(BEND, scores)
    basis = np.stack([np.ones_like(scores), scores, radius, scores / radius], axis=1)
    weighted = basis * masses[:, None]
    gram = weighted @ basis.mT + 1e-10 * np.eye(len(IDENTITY))
    fitted = np.linalg.solve(gram, weighted @ GRID[:, None])[..., 0].T
    least = _bent(fitted, np.sinh(GRID[None]))[1].min(axis=1)
    share = (1 - LEAST_SLOPE) / (1 - np.minimum(least, LEAST_SLOPE))
    return Skew(leaves, IDENTITY + np.nan_to_num(share * (fitted - IDENTITY)))


def _log_densities(gaussian: Gaussians, point: FloatArray, leaves: IntArray) -> FloatArray:
    """Of each leaf's score on the grid, averaged over the other values' scores."""
    field, sites, mean = gaussian.field, gaussian.sites, gaussian.mean_predictors
    labels = np.zeros(field.prior.size + 1)
    labels[leaves] = 1 + np.arange(len(leaves))
    is_leaf = labels[:-1, None] > 0
    # No predictor holds two leaves. Label 0 collects those with none.
    owners = field.predictors.incidence()[:, :-1].sign() @ labels[gaussian.factor.plan.rank[:-1]]
    reach = gaussian.predictors_at(1.0 * is_leaf) - mean
    rest = gaussian.predictors_at(gaussian.fixed_noise() * ~is_leaf).std(axis=1, keepdims=True)
    add_up, heights = summation(owners, len(leaves) + 1)[1:], -(GRID**2) / 2
    for side in (-rest, rest):
        values = mean + side + reach * GRID
        misfit = (
            likelihood_at(field, point, values) + (sites.roots * (values - sites.data)) ** 2 / 2
        )
        heights = heights + add_up @ misfit / 2
    return heights


def _bent(coefficients: FloatArray, noise: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The map's values and slopes."""
    shift, scale, skew, tails = coefficients[..., None]
    radius = np.sqrt(BEND**2 + noise * noise)
    sine = noise / radius
    values = shift + scale * noise + skew * radius + tails * sine
    return values, scale + skew * sine + tails * (1 - sine * sine) / radius
