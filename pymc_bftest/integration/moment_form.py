"""The closed form for moment priors in a linear Gaussian model with known noise.

A moment prior is a normal times a power. Without the powers the posterior is normal, so the
evidence is that normal's mass times its expectation of their product.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.modes import Modes
from pymc_bftest.estimators.newton import Peaks, ascend
from pymc_bftest.estimators.proposals.layers import standard_normal
from pymc_bftest.integration.problem import ReducedModel
from pymc_bftest.numerics.product_moments import MOST_SQUARES, log_product_moment

MOST_INDICATORS = 10
#: The density must be this close to a normal's, in nats, at every probe.
TOLERANCE = 1e-7


def moment_closed_form(problem: ReducedModel, rng: np.random.Generator) -> float | None:
    """None unless all that is left to integrate is moment coefficients of a normal posterior."""
    free = np.setdiff1d(np.arange(len(problem.kept)), problem.fixed)
    powers = problem.cells.moment_powers(problem.kept[free])
    if powers is None or powers[1].sum() > MOST_SQUARES or len(problem.fixed) > MOST_INDICATORS:
        return None
    if problem.target.stepped:  # the probes below could all miss a gap
        return None
    centres, orders = powers

    def orders_at(points: FloatArray) -> FloatArray:
        return orders * problem.cells.included(problem.embed(points))[:, problem.kept[free]]

    def without_powers(points: FloatArray) -> FloatArray:
        squares = special.xlogy(orders_at(points), (points[:, free] - centres) ** 2)
        return problem.target.log_density(points) - squares.sum(axis=1)

    normal = replace(problem.target, log_density=without_powers, gradient=None)
    root = np.diag(problem.starts.std(axis=0) / 10)[:, free]
    peaks = ascend(normal, problem.in_every_pattern(problem.starts[0]), root)
    peaks = peaks[np.isfinite(peaks.heights)]  # a model prior can rule patterns out
    if not len(peaks):
        return None
    peaks = _centred(without_powers, peaks)
    for z in 2 * rng.standard_normal((4, len(free), 1)):
        drop = without_powers(peaks.points + (peaks.roots @ z)[..., 0]) - peaks.heights
        if not np.allclose(drop, standard_normal(z) - standard_normal(0 * z), 0, TOLERANCE):
            return None

    log_masses = Modes(peaks, free, peaks.points[:0]).log_masses
    for i, counts in enumerate(orders_at(peaks.points).astype(int)):
        if len(factors := np.repeat(np.arange(len(free)), counts)):
            rows = peaks.roots[i, free[factors]]
            mean = (peaks.points[i, free] - centres)[factors]
            log_masses[i] += log_product_moment(mean[None], (rows @ rows.T)[None])[0]
    return float(special.logsumexp(log_masses))


def _centred(log_density: Callable[[FloatArray], FloatArray], peaks: Peaks) -> Peaks:
    """A climb stops where rounding hides its gains. For a normal, wide differences do the rest."""
    points = peaks.points
    for column in np.moveaxis(peaks.roots, 2, 0):
        slope = (log_density(points + column) - log_density(points - column)) / 2
        points = points + slope[:, None] * column
    return replace(peaks, points=points, heights=log_density(points))
