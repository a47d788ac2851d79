"""Proposals: standard normal points pushed through a few invertible maps.

Each map is fitted in closed form, or in a few Gauss-Newton steps, so that the density's gradient
looks as much as possible like a standard normal's. The noise of such a fit shrinks with its misfit,
which is what lets a few thousand draws fit thousands of coefficients.
"""

from pymc_bftest.estimators.proposals.fitting import Recipe, choose, fit
from pymc_bftest.estimators.proposals.layers import Proposal, Sample
from pymc_bftest.estimators.proposals.marginal import profile_proposal

__all__ = ["Proposal", "Recipe", "Sample", "choose", "fit", "profile_proposal"]
