"""Gives the values low in the elimination tree the skew and tails of their own densities.

Such are the effects of the larger factor. With few observations each, their small departures from
normality add up to most of the variance of the log weights. Bending their normal scores removes
that, and has a diagonal Jacobian.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.latent_gaussian.conditional import Gaussians
from pymc_bftest.estimators.latent_gaussian.sites import likelihood_at
from pymc_bftest.numerics.indexing import summation

#: The scores at which each node's density is evaluated.
GRID, SPACING = np.linspace(-7, 7, 29, retstep=True)
#: A map bends within about this many standard deviations, and is straight beyond.
BEND = 2.5
LEAST_SLOPE = 0.25
#: Nodes this low in the tree are bent, which covers groups of as many effects.
HEIGHTS = 3
IDENTITY = np.array([0.0, 1.0, 0.0, 0.0])[:, None]


@dataclass(frozen=True)
class Skew:
    """An increasing map of the score of each of the ``nodes``, with four ``coefficients``."""

    nodes: IntArray
    coefficients: FloatArray

    def forward(self, noise: FloatArray) -> tuple[FloatArray, FloatArray]:
        """For scores of shape (nodes, draws): the bent ones, and the log Jacobian."""
        bent = noise.copy()
        bent[self.nodes], slopes = _bent(self.coefficients, noise[self.nodes])
        return bent, np.log(slopes).sum(axis=0)

    def log_ratio(self, bent: FloatArray) -> FloatArray:
        """Of the density of bent scores to the normal's, from the rows of ``nodes`` only."""
        noise = np.zeros_like(bent)
        width = np.abs(bent - _bent(self.coefficients, noise)[0]) / LEAST_SLOPE
        for _ in range(45):
            noise += np.sign(bent - _bent(self.coefficients, noise)[0]) * (width := width / 2)
        slopes = _bent(self.coefficients, noise)[1]
        return ((bent**2 - noise**2) / 2 - np.log(slopes)).sum(axis=0)


def fit_skew(gaussian: Gaussians, point: FloatArray) -> Skew:
    """By least squares on the quantiles of each node's density."""
    subtrees = [gaussian.factor.plan.subtrees(height) for height in range(HEIGHTS)]
    nodes = np.concatenate([tops for tops, _ in subtrees])
    parts = [_log_densities(gaussian, point, *each) for each in subtrees if len(each[0])]
    heights = np.nan_to_num(np.vstack(parts), nan=-np.inf)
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
    return Skew(nodes, IDENTITY + np.nan_to_num(share * (fitted - IDENTITY)))


def _log_densities(
    gaussian: Gaussians, point: FloatArray, tops: IntArray, places: IntArray
) -> FloatArray:
    """Of the score of each of ``tops`` on the grid, averaged over the other nodes' scores."""
    field, sites, mean = gaussian.field, gaussian.sites, gaussian.mean_predictors
    chosen = np.isin(np.arange(field.prior.size), tops)[:, None]
    # A score moves only its own subtree, and no predictor meets two. Label 0 is for none.
    labels = 1 + places[gaussian.factor.plan.rank]
    owners = (field.predictors.incidence().sign() * labels).max(axis=1).toarray().ravel()
    reach = gaussian.predictors_at(chosen.astype(float)) - mean
    rest = gaussian.predictors_at(gaussian.fixed_noise() * ~chosen).std(axis=1, keepdims=True)
    add_up, heights = summation(owners, len(tops) + 1)[1:], -(GRID**2) / 2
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
