"""The integral of exp(-|A z + b|² / 2) over z, for many values of a sparse A and b at once.

`factor` plans the elimination. `cholesky` carries it out from sufficient statistics, and measures
what it loses to rounding. Where that is too much, `qr` does it again from the rows.
Throughout, the last axis of an array runs over the points.
"""

from pymc_bftest.estimators.sparse_gaussian.factor import Factor
from pymc_bftest.estimators.sparse_gaussian.integral import GaussianIntegral
from pymc_bftest.estimators.sparse_gaussian.rows import Rows

__all__ = ["Factor", "GaussianIntegral", "Rows"]
