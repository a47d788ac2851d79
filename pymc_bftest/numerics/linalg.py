"""Dense factorisations that LAPACK lacks: batched with singular members, or updated in place.

The NumPy functions take a batch of matrices. The compiled ones are for other kernels to call.
"""

import math

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.numerics.compiling import inlined

#: A column with less than this share of its variance left is a combination of the others.
COLLINEAR = 1e-11


def cholesky(
    grams: FloatArray, variances: FloatArray | None = None
) -> tuple[FloatArray, FloatArray]:
    """Lower factors and log determinants. A singular matrix gives the identity and NaN.

    A pivot is judged against ``variances``, by default the matrix's own diagonal.
    """
    least = COLLINEAR * (np.diagonal(grams, axis1=1, axis2=2) if variances is None else variances)
    factor = np.zeros_like(grams)
    singular = np.zeros(len(grams), dtype=bool)
    for c in range(grams.shape[1]):
        column = grams[:, c:, c] - np.einsum("mij,mj->mi", factor[:, c:, :c], factor[:, c, :c])
        singular |= ~(column[:, 0] > least[:, c])
        factor[:, c:, c] = column / np.sqrt(np.where(singular, np.inf, column[:, 0]))[:, None]
    factor[singular] = np.eye(grams.shape[1])
    log_det = 2 * np.log(np.diagonal(factor, axis1=1, axis2=2)).sum(axis=1)
    return factor, np.where(singular, np.nan, log_det)


def is_singular(gram: FloatArray) -> bool:
    return bool(np.isnan(cholesky(gram[None])[1][0]))


def solve_lower(factor: FloatArray, vectors: FloatArray) -> FloatArray:
    solved = np.empty_like(vectors)
    for c in range(vectors.shape[1]):
        known = np.einsum("mj,mj->m", factor[:, c, :c], solved[:, :c])
        solved[:, c] = (vectors[:, c] - known) / factor[:, c, c]
    return solved


def covariance_root(factor: FloatArray) -> FloatArray:
    """The lower Cholesky factors of the inverses of ``factor @ factor.T``."""
    inverse = np.linalg.inv(factor)
    return np.linalg.cholesky(inverse.mT @ inverse)


@inlined
def eliminate(
    stack: FloatArray, level: int, first: int, last: int, end: int, least: float, log: bool
) -> float:
    """Gaussian elimination of columns ``first:last`` from the upper triangle of ``stack[level]``.

    Returns their log determinant (0 unless ``log``), or NaN at a pivot up to ``least``.
    """
    log_det = 0.0
    for c in range(first, last):
        pivot = stack[level, c, c]
        if not pivot > least:
            return np.nan
        if log:
            log_det += math.log(pivot)
        for i in range(c + 1, end):
            factor = stack[level, c, i] / pivot
            for j in range(i, end):
                stack[level, i, j] -= factor * stack[level, c, j]
    return log_det


@inlined
def sweep_operator(gram: FloatArray, c: int, row: FloatArray) -> None:
    """Move column c into the regression, or out of it. Columns that are in have negative pivots."""
    size, pivot = len(gram), gram[c, c]
    for j in range(size):
        row[j] = gram[c, j]
    for i in range(size):
        factor = row[i] / pivot
        for j in range(size):
            gram[i, j] -= factor * row[j]
    for j in range(size):
        gram[c, j] = gram[j, c] = row[j] / abs(pivot)
    gram[c, c] = -1.0 / pivot


@inlined
def extend_cholesky(factor: FloatArray, k: int) -> float:
    """Turn row k of a matrix into row k of its lower factor, given the factor's earlier rows.

    Returns the pivot, whose square root the caller puts on the diagonal.
    """
    new, pivot = factor[k], factor[k, k]
    for row in range(k):
        above, value = factor[row], new[row]
        for column in range(row):
            value -= above[column] * new[column]
        new[row] = value / above[row]
        pivot -= new[row] ** 2
    return pivot


@inlined
def back_substitute(factor: FloatArray, vector: FloatArray, k: int) -> None:
    """Solve ``factor.T @ x = vector`` in place, for the first k rows of a lower factor."""
    for row in range(k - 1, -1, -1):
        entries, value = factor[row], vector[row] / factor[row, row]
        vector[row] = value
        for column in range(row):
            vector[column] -= entries[column] * value
