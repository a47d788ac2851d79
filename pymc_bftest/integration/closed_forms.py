"""Integrals that need no estimator."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.estimate import Declined, Estimate
from pymc_bftest.estimators.modes.newton import Peaks, ascend, polish
from pymc_bftest.estimators.modes.search import Modes
from pymc_bftest.estimators.proposals.layers import standard_normal
from pymc_bftest.estimators.target import Target
from pymc_bftest.integration.reduced_model import ReducedModel
from pymc_bftest.model.structure.gaussian import GaussianReduction
from pymc_bftest.numerics.weights import WeightedSample, systematic_resample
from pymc_bftest.results.numbers import counted, listed

MOST_MOMENT_INDICATORS = 10
#: The density must be this close to a normal's, in nats, at every probe.
NORMALITY_TOLERANCE = 1e-7
#: How many times as wide as that normal the proposal for posterior draws is.
MOMENT_WIDTH = 1.5


def closed_form(model: ReducedModel, patterns: FloatArray | None = None) -> Estimate | Declined:
    """For a model with nothing left but indicators, which are summed over ``patterns`` or all."""
    if model.n_free and model.partition:
        return Declined(
            f"Under the priors of {listed(model.partition.names)}, a closed form needs normal or "
            f"moment priors and known noise; here {listed(sorted(set(model.names)))} remain."
        )
    if model.n_free:
        obstacle = isinstance(model.reduction, GaussianReduction) and model.reduction.obstacle
        return Declined(obstacle or f"The model leaves {counted(model.n_free, 'parameter')}.")
    if len(model.fixed):
        points = model.in_patterns(model.starts[0], patterns)
        how = f"Sum over {len(points):,} inclusion patterns"
    else:
        points = np.empty((1, 0))
        how = "Closed form" if model.reduction else "The likelihood itself, as nothing is free"
    estimate = _exact(log_terms := model.target.log_density(points), how)

    def draw(size: int, rng: np.random.Generator) -> WeightedSample:
        rows = systematic_resample(special.softmax(log_terms), size, rng)
        return WeightedSample(points[rows], np.full(size, estimate.log_value))

    return replace(estimate, draw=draw)


def moment_closed_form(model: ReducedModel) -> Estimate | Declined:
    """For moment priors on all that is left of a linear Gaussian model with known noise.

    A moment prior is a normal times a power. Without the powers the posterior is normal, so the
    evidence is that normal's mass times its expectation of their product.
    """
    free = np.setdiff1d(np.arange(len(model.kept)), model.fixed)
    if (powers := model.partition.moment_powers(model.kept[free])) is None:
        return Declined("Not every parameter that is left has a moment prior.")
    # It imports numba, which is slow.
    from pymc_bftest.numerics.moments import MOST_SQUARES, log_product_moment

    (centres, orders), target = powers, model.target
    if orders.sum() > MOST_SQUARES or len(model.fixed) > MOST_MOMENT_INDICATORS:
        return Declined("There are too many coefficients.")
    not_normal = Declined("The likelihood is not normal in the coefficients.")
    if target.stepped:  # the probes below could all miss a gap
        return not_normal

    def orders_at(points: FloatArray) -> FloatArray:
        return orders * model.partition.included(model.embed(points))[:, model.kept[free]]

    def without_powers(points: FloatArray) -> FloatArray:
        squares = special.xlogy(orders_at(points), (points[:, free] - centres) ** 2)
        return target.log_density(points) - squares.sum(axis=1)

    normal = replace(target, log_density=without_powers, gradient=None)
    root = np.diag(model.starts.std(axis=0) / 10)[:, free]
    peaks = ascend(normal, model.in_patterns(model.starts[0]), root)
    if not len(peaks := peaks[np.isfinite(peaks.heights)]):  # a model prior can rule patterns out
        return not_normal
    peaks = polish(normal, peaks)
    for z in 2 * model.structure.rng.standard_normal((4, len(free), 1)):
        drop = without_powers(peaks.points + (peaks.roots @ z)[..., 0]) - peaks.heights
        expected = standard_normal(z) - standard_normal(0 * z)
        if not np.allclose(drop, expected, 0, NORMALITY_TOLERANCE):
            return not_normal

    log_masses = Modes(peaks, free, peaks.points[:0]).log_masses
    for i, counts in enumerate(orders_at(peaks.points).astype(int)):
        if len(factors := np.repeat(np.arange(len(free)), counts)):
            rows = peaks.roots[i, free[factors]]
            mean = (peaks.points[i, free] - centres)[factors]
            log_masses[i] += log_product_moment(mean[None], (rows @ rows.T)[None])[0]
    estimate = _exact(log_masses, "Closed form for moment priors")
    return replace(estimate, draw=partial(_around, target, peaks, log_masses))


def _around(
    target: Target, peaks: Peaks, log_masses: FloatArray, size: int, rng: np.random.Generator
) -> WeightedSample:
    """From each pattern's normal, widened to cover the modes that the powers push outwards."""
    shares = special.log_softmax(log_masses)
    rows, roots = systematic_resample(np.exp(shares), size, rng), MOMENT_WIDTH * peaks.roots
    z = rng.standard_normal((size, roots.shape[2]))
    points = peaks.points[rows]
    for row in np.unique(rows):
        points[rows == row] += z[rows == row] @ roots[row].T
    log_volumes = np.linalg.slogdet(roots.mT @ roots).logabsdet / 2
    log_proposal = (shares - log_volumes)[rows] + standard_normal(z.T)
    return WeightedSample(points, target.log_density(points) - log_proposal)


def _exact(log_terms: FloatArray, description: str) -> Estimate:
    log_value = float(special.logsumexp(log_terms))
    return Estimate(log_value=log_value, method="analytic", description=description)
