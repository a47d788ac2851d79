"""Removes latent variables that are conditionally independent, or nearly so.

Both reductions start from the same question: which elements of the log density depend on which
columns. Discrete variables are then summed out, and small groups of continuous ones integrated.
"""

from pymc_bftest.model.structure.groups.continuous import groups_are_quick, integrate_groups
from pymc_bftest.model.structure.groups.discrete import sum_discrete

__all__ = ["groups_are_quick", "integrate_groups", "sum_discrete"]
