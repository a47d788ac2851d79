"""A density that is a Gaussian in some columns, times an elementwise likelihood."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.sparse_gaussian import Rows


class NoApproximationError(Exception):
    """The field has no Gaussian approximation that is worth sampling. The message says why."""


@dataclass(frozen=True, kw_only=True)
class Field:
    """The log density is ``outside - |prior|² / 2 + likelihood(predictors)``, in coordinates z.

    Points are rows, and hold only the ``given`` columns. In other arrays, the last axis runs over
    the points.

    Attributes
    ----------
    names, owners : list of str
        The variables in the field, and the variable of each ``given`` column.
    columns, given : ndarray
        The density's columns inside and outside the field.
    prior, predictors, variables : Rows
        Affine functions of z. The last gives the field's columns.
    table : callable
        Maps points to the ``table_size`` scalars of those rows, for ``table_cost`` each.
    outside : callable
        A function of the points and their table.
    log_jacobian : callable
        Maps the table to the log determinant of ``variables``.
    likelihood : callable
        Maps points and the predictors' values to each predictor's log likelihood, and to the sum
        of what no predictor enters.
    at_points : callable
        Maps points with all columns to ``|prior|²`` and the predictors, by the model's own graph.
    """

    names: list[str]
    owners: list[str]
    columns: IntArray
    given: IntArray
    prior: Rows
    predictors: Rows
    variables: Rows
    table: Callable[[FloatArray], FloatArray]
    table_size: int
    table_cost: float
    outside: Callable[[FloatArray, FloatArray], FloatArray]
    log_jacobian: Callable[[FloatArray], FloatArray]
    likelihood: Callable[[FloatArray, FloatArray], tuple[FloatArray, Any]]
    likelihood_cost: float
    at_points: Callable[[FloatArray], tuple[FloatArray, FloatArray]]

    @property
    def is_hierarchical(self) -> bool:
        """Whether the other parameters scale any of it, in its prior or in its predictors."""
        first, second = self.table(np.outer([0.3, 0.4], np.ones(len(self.given)))).T
        used = (rows.scalars[rows.nodes < rows.size] for rows in (self.prior, self.predictors))
        return any((first[each] != second[each]).any() for each in used)

    @property
    def n_predictors(self) -> int:
        return self.predictors.matrix.shape[0]
