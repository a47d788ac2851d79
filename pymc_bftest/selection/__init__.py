"""Variable selection and model averaging.

`api` reads the `data` into a design matrix, and the priors into a `problem`. One of the `marginals`
integrates the coefficients out of a model. A `search` goes through the `space` of models, and
`result` holds what it found.
"""

from pymc_bftest.selection.api import select
from pymc_bftest.selection.marginals.slabs import JZS, GPrior, HyperG
from pymc_bftest.selection.result import Selection

__all__ = ["JZS", "GPrior", "HyperG", "Selection", "select"]
