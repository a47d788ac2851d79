"""A first proposal for hyperparameters: their profiles through the mode, joined by a normal copula.

The log of a weakly supported scale has a peak and a long shoulder towards zero. The curvature at
the mode does not see the shoulder, and neither does a proposal adapted from its own points.
"""

import numpy as np
from scipy import interpolate

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.proposals.layers import Proposal
from pymc_bftest.estimators.proposals.linear import Rescale, gaussian
from pymc_bftest.estimators.proposals.marginal import (
    GRID,
    NODES,
    Reshape,
    cell_masses,
    quantiles_at_nodes,
)
from pymc_bftest.estimators.target import Target

#: Where each axis is evaluated, in conditional standard deviations from the mode.
STEPS = np.sinh(np.linspace(-5.5, 5.5, 33))
#: A profile is flattened by this power: the other coordinates are freer where it is low.
TEMPERING = 0.9
#: A tail is a shoulder if it ends up this far out where a normal's would be at 2.
SHOULDER = 3.0
MOST_SHOULDERS = 4
#: The weight of the profiles through each shoulder, against 1 for those through the mode.
SHOULDER_WEIGHT = 0.2


def profile_proposal(target: Target, mode: FloatArray, root: FloatArray) -> Proposal:
    """``root @ root.T`` is the covariance at the mode.

    Other coordinates can be much freer on a shoulder, as a correlation is when its scale vanishes.
    So the profiles through the longest shoulders are mixed in.
    """
    widths = 1 / np.linalg.norm(np.linalg.inv(root), axis=0)
    masses = _profiles(target, mode, widths)
    reaches = np.array(
        [np.interp([-2, 2], NODES, quantiles_at_nodes(row)) for row in masses]
    ).ravel()
    for end in np.argsort(-np.abs(reaches))[:MOST_SHOULDERS]:
        if abs(reaches[end]) > SHOULDER:
            along = np.arange(target.dim) == end // 2
            others = _profiles(target, mode + along * widths * reaches[end], widths)
            masses[~along] += SHOULDER_WEIGHT * others[~along]
    margins = Reshape(np.array([quantiles_at_nodes(row) for row in masses]))
    copula = gaussian(np.zeros(target.dim), root / widths[:, None])
    return Proposal(target.dim, [Rescale(mode[:, None], widths[:, None]), margins, *copula])


def _profiles(target: Target, centre: FloatArray, widths: FloatArray) -> FloatArray:
    """For each axis through ``centre``, the share of its mass in each cell of GRID."""
    points = centre + STEPS[:, None] * np.diag(widths)[:, None]
    heights = target.log_density(points.reshape(-1, target.dim)).reshape(target.dim, -1)
    heights = np.where(np.isfinite(heights), heights, -1e300)
    drops = (heights.max(axis=1, keepdims=True) - heights).clip(0, 1e4)
    sides = np.sign(STEPS - STEPS[drops.argmin(axis=1), None])
    # A cliff may lie anywhere up to the first step beyond it, so that step stays in reach.
    inward = np.take_along_axis(drops, np.arange(len(STEPS)) - sides.astype(int), axis=1)
    drops = np.where(heights > -1e300, drops, np.minimum(inward + 1, 1e4))
    # The signed root of the drop is a straight line for a normal, so it interpolates well.
    roots = interpolate.PchipInterpolator(STEPS, sides * np.sqrt(drops), axis=1)(GRID)
    return cell_masses(-TEMPERING * roots**2)
