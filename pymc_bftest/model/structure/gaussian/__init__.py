"""Finds the variables in which a model is linear and Gaussian, and integrates them out.

The log density's own graph is read, not the distributions' names: any term that is minus a sum of
squares of affine expressions will do.
"""

from pymc_bftest.model.structure.gaussian.block import GaussianBlock
from pymc_bftest.model.structure.gaussian.collapse import GaussianReduction, collapse_gaussian
from pymc_bftest.model.structure.gaussian.recorded import RecordedTerms

__all__ = ["GaussianBlock", "GaussianReduction", "RecordedTerms", "collapse_gaussian"]
