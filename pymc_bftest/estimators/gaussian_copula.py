"""A first proposal for hyperparameters: their profiles through the mode, joined by a normal copula.

The log of a weakly supported scale has a peak and a long shoulder towards zero. The curvature at
the mode does not see the shoulder, and neither does a proposal adapted from its own points.
"""

import numpy as np
from scipy import interpolate, special

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.proposals import Proposal, gaussian
from pymc_bftest.estimators.proposals.linear import Rescale
from pymc_bftest.estimators.proposals.marginal import GRID, NODES, Reshape
from pymc_bftest.estimators.target import Target

#: Where each axis is evaluated, in conditional standard deviations from the mode.
STEPS = np.sinh(np.linspace(-5.5, 5.5, 33))
#: A profile is flattened by this power: the other coordinates are freer where it is low.
TEMPERING = 0.9


def profile_proposal(target: Target, mode: FloatArray, root: FloatArray) -> Proposal:
    """``root @ root.T`` is the covariance at the mode. Takes 33 evaluations for each dimension."""
    widths = 1 / np.linalg.norm(np.linalg.inv(root), axis=0)
    points = mode + STEPS[:, None] * np.diag(widths)[:, None]
    heights = target.log_density(points.reshape(-1, target.dim)).reshape(target.dim, -1)
    margins = Reshape(np.array([_quantiles(profile) for profile in heights]))
    copula = gaussian(np.zeros(target.dim), root / widths[:, None])
    return Proposal(target.dim, [Rescale(mode[:, None], widths[:, None]), margins, *copula])


def _quantiles(profile: FloatArray) -> FloatArray:
    """The points whose probabilities under the profile are those of NODES."""
    drops = np.nan_to_num(profile[len(STEPS) // 2] - profile, nan=np.inf).clip(0, 1e4)
    # The signed root of the drop is a straight line for a normal, so it interpolates well.
    roots = interpolate.PchipInterpolator(STEPS, np.sign(STEPS) * np.sqrt(drops))(GRID)
    density = np.exp(-TEMPERING * roots**2)
    below = np.cumsum(np.diff(GRID) * (density[1:] + density[:-1]))
    z = special.ndtri((below / below[-1]).clip(1e-12, 1 - 1e-12))
    return np.interp(NODES, z, GRID[1:]) + 1e-9 * NODES
