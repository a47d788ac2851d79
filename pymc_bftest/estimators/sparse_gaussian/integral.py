"""Chooses, point by point, between the fast Cholesky factorisation and the stable QR one."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.sparse_gaussian.cholesky import Cholesky
from pymc_bftest.estimators.sparse_gaussian.factor import Factor, Plan
from pymc_bftest.estimators.sparse_gaussian.qr import SparseQR
from pymc_bftest.estimators.sparse_gaussian.rows import Rows, gram
from pymc_bftest.numerics.machine import CALL_COST, chunks

#: Rounding error that is accepted in a log integral: absolute, and relative to the residual.
TOLERANCE, RELATIVE_TOLERANCE = 1e-7, 1e-10
#: Where the QR factorisation would not fit in memory, a larger error than this gives NaN.
TOLERANCE_WITHOUT_QR = 1e-3


class GaussianIntegral:
    """The Gaussian in z whose log density is minus half the sum of the squared ``rows``.

    ``reference`` is the table at one ordinary point, with shape (scalars, 1).
    """

    def __init__(self, rows: Rows, reference: FloatArray) -> None:
        self.size = rows.size
        self._plan = Plan(sparse.csr_array(gram(rows.incidence()[:, :-1])))
        self._rows, self._cholesky = rows, Cholesky(rows, self._plan)
        self._origin = np.zeros(rows.size)
        with np.errstate(all="ignore"):
            self._centre(reference)
        self.chunk = self._cholesky.chunk
        calls = 20 * (2 + len(self._plan.levels))
        self.cost = float(self._cholesky.cost + CALL_COST * calls / self.chunk)

    def factor(self, table: FloatArray, needed: Any = True) -> Factor:
        """For about ``chunk`` points. The factor is NaN where it cannot be computed."""
        with np.errstate(all="ignore"):
            factor, error = self._cholesky(table)
            relative = RELATIVE_TOLERANCE * np.nan_to_num(factor.residual, posinf=0)
            inexact = np.flatnonzero(needed & ~(error < TOLERANCE + relative))
            if len(inexact) and (qr := self._qr):
                for points in (inexact[chunk] for chunk in chunks(len(inexact), qr.width)):
                    again = qr(table[:, points])
                    factor.values[:, points], factor.residual[points] = again.values, again.residual
            else:
                factor.values[:, ~(error < TOLERANCE_WITHOUT_QR + relative)] = np.nan
        return factor

    def sample_conditional(self, factor: Factor, noise: FloatArray) -> FloatArray:
        """As `Factor.sample_conditional`, in the coordinates that were given."""
        return factor.sample_conditional(noise) + self._origin[:, None, None]

    @cached_property
    def _qr(self) -> SparseQR | None:
        try:
            return SparseQR(self._rows.compressed(), self._plan)
        except MemoryError:
            return None

    def _centre(self, reference: FloatArray) -> None:
        """Data far from zero would cancel in every sum of squares, so measure z from a fit."""
        factor, error = self._cholesky(reference)
        if error[0] <= 1e-13 * (self.size + factor.residual[0]):
            return
        origin = factor.sample_conditional(np.zeros((self.size, 1, 1))).ravel()
        if np.isfinite(origin).all():
            rows = self._rows.shifted(origin)
            cholesky = Cholesky(rows, self._plan)
            if cholesky(reference)[1][0] < error[0] / 10:
                self._origin, self._rows, self._cholesky = origin, rows, cholesky
