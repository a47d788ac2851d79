"""The curvature of the log likelihood, held whole or, if it is diagonal, as one row."""

import numpy as np
from scipy import linalg, sparse

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.distributions.sampling.kernel import Groups, QuadraticLikelihood
from pymc_bftest.errors import LimitError

#: The most coefficients whose curvature is held whole. It then takes 200 MB in each chain.
MAX_COUPLED = 5000

#: Swaps are mostly proposed between a group and this many others, the most correlated with it.
NEIGHBOURS = 8


def require_room(size: int) -> None:
    if size > MAX_COUPLED:
        raise LimitError(
            f"The model has {size:,} spike-and-slab or nonlocal coefficients that share "
            f"observations, and pm.sample() can take {MAX_COUPLED:,}. For a regression of this "
            "size use bft.select."
        )


def gram(design: sparse.csr_array, weights: FloatArray) -> FloatArray:
    """The weighted cross products of the columns."""
    n, size = design.shape
    weights = np.broadcast_to(weights, n)
    if np.diff(design.indptr).max(initial=0) <= 1:
        return (design.power(2).T @ weights)[None]
    require_room(size)
    if design.nnz < n * size / 20:
        return np.ascontiguousarray((design.T @ (design * weights[:, None])).toarray())
    rooted = design.toarray() * np.sqrt(weights)[:, None]
    return rooted.T @ rooted


def times(matrix: FloatArray, vector: FloatArray) -> FloatArray:
    return matrix[0] * vector if len(matrix) == 1 else matrix @ vector


def diagonal(matrix: FloatArray) -> FloatArray:
    return matrix[0] if len(matrix) == 1 else matrix.diagonal()


def precision_factor(
    q: QuadraticLikelihood, ridge: FloatArray, included: IntArray
) -> FloatArray | None:
    """The upper Cholesky factor of the included coefficients' precision, if it has one."""
    precision = q.weight * q.matrix[np.ix_(included, included)] + np.diag(ridge[included])
    factor, failed = linalg.lapack.dpotrf(precision, clean=True)
    return None if failed or not len(included) else factor


def positive_part(matrix: FloatArray) -> FloatArray:
    """A symmetric matrix with the signs of its eigenvalues dropped, whatever its units."""
    if np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal()):
        return np.abs(matrix.diagonal())[None]
    scales = np.sqrt(np.abs(matrix.diagonal()))
    scales = np.outer(*[np.where(scales > 0, scales, 1)] * 2)
    values, vectors = linalg.eigh((matrix + matrix.T) / (2 * scales))
    return np.ascontiguousarray((vectors * np.abs(values)) @ vectors.T * scales)


def neighbours(matrix: FloatArray, ridge: FloatArray, first: int, groups: Groups) -> IntArray:
    """For each group, the groups that could best replace it, the closest first.

    The coefficients before ``first`` are always in, so closeness is judged given them.
    """
    count = len(groups.log_odds)
    if len(matrix) == 1 or count < 2:
        return np.empty((count, 0), dtype=np.intp)
    members = groups.members[: groups.starts[count]]
    cross = matrix[:first, members]
    inverse = linalg.pinvh(matrix[:first, :first] + np.diag(ridge[:first]))
    fitted = inverse @ cross
    scales = np.sqrt(np.abs(matrix[members, members] - (cross * fitted).sum(0)) + ridge[members])
    closest = np.empty((count, min(NEIGHBOURS, count - 1)), dtype=np.intp)
    for group in range(count):
        rows = slice(*groups.starts[group : group + 2])
        partial = matrix[np.ix_(members[rows], members)] - cross[:, rows].T @ fitted
        by_element = (np.abs(partial) / scales[rows, None]).max(axis=0) / scales
        closeness = np.maximum.reduceat(by_element, groups.starts[:count])
        closeness[group] = -1
        chosen = np.argpartition(-closeness, closest.shape[1] - 1)[: closest.shape[1]]
        closest[group] = chosen[np.argsort(-closeness[chosen])]
    return closest
