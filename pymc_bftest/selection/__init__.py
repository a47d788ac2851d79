"""Variable selection and model averaging.

`api` reads the data into a `design` and the priors into a `problem`. A `marginal` integrates the
coefficients out of a model. `exhaustive` and `stochastic` search the `space` of models with the
compiled `kernels`, and `weighing` corrects any approximation. `result` holds what they found.
"""

from pymc_bftest.selection.api import select
from pymc_bftest.selection.result import Selection
from pymc_bftest.selection.slabs import JZS, GPrior, HyperG

__all__ = ["JZS", "GPrior", "HyperG", "Selection", "select"]
