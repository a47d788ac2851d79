"""Rules for linear algebra. Each covers the plain operation and its stacked (Blockwise) form."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from scipy import linalg, sparse

from pymc_bftest.arguments import FloatArray
from pymc_bftest.model import ops
from pymc_bftest.model.batched.program import Traced, reshape, with_batch_axis
from pymc_bftest.model.batched.rules import rule
from pymc_bftest.model.ops import class_name, core_op, has_complex_values
from pymc_bftest.numerics.machine import BLAS_SPEED, LOOP_COST

#: Up to this order, a Python loop over a matrix's rows beats one LAPACK call for each point.
SMALL_MATRIX = 12

#: The operations below, which also take stacks of matrices.
STACKABLE = {"Dot", "Cholesky", "MatrixInverse", "Det", "SLogDet", *ops.SOLVES}


@rule("Dot")
def _dot(node: Apply, a: Any, b: Any) -> Any:
    if sparse.issparse(a) or sparse.issparse(b):
        return _sparse_dot(node, a, b)
    if a.ndim < 2 or b.ndim < 2:
        return None
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    inner = a.shape[-1]
    cost = np.prod(shape) * (1 + inner / BLAS_SPEED)
    if not isinstance(a, Traced) and a.size == shape[-2] * inner and b.size == inner * shape[-1]:
        return reshape(_left_product(a.reshape(-1, inner), reshape(b, b.shape[-2:]), cost), shape)
    if not isinstance(b, Traced):
        return Traced(lambda x: np.swapaxes(b, -1, -2)[..., None, :, :] @ x, a, cost=cost)
    if inner <= SMALL_MATRIX or max(shape[-2:]) <= SMALL_MATRIX:
        operands = map(with_batch_axis, (a, b))
        return Traced(
            np.einsum, "...ijz,...jkz->...ikz", *operands, cost=np.prod(shape) * inner / 2
        )
    return _stacked(np.matmul, a, b, cost=cost)


def _left_product(matrix: Any, b: Traced, cost: float) -> Traced:
    def product(x: FloatArray) -> FloatArray:
        return (matrix @ x.reshape(len(x), -1)).reshape(matrix.shape[0], *x.shape[1:])

    return Traced(product, b, cost=cost)


@rule("StructuredDot")
def _sparse_dot(node: Apply, a: Any, b: Any) -> Any:
    if not sparse.issparse(a):
        return None
    return _left_product(a, b, a.nnz * b.size / len(b.example))


@rule("Cholesky")
def _cholesky(node: Apply, a: Traced) -> Any:
    lower = core_op(node.op).lower
    return _stacked(lambda stack: np.linalg.cholesky(stack, upper=not lower), a)


@rule("MatrixInverse")
def _inverse(node: Apply, a: Traced) -> Any:
    return _stacked(np.linalg.inv, a)


@rule("Det")
def _determinant(node: Apply, a: Traced) -> Any:
    determinant = _stacked(np.linalg.det, a)
    determinant.kind = "Det"
    return determinant


@rule("SLogDet")
def _log_determinant(node: Apply, a: Traced) -> Any:
    return [_stacked(lambda stack, i=i: np.linalg.slogdet(stack)[i], a) for i in range(2)]


@rule(*ops.SOLVES)
def _solve(node: Apply, a: Any, b: Any) -> Any:
    op = core_op(node.op)
    structure = getattr(op, "assume_a", "gen")
    unusual = getattr(op, "unit_diagonal", False) or structure not in ("gen", "sym", "her", "pos")
    if unusual or has_complex_values(node):
        return None
    columns = reshape(b, (*b.shape, 1)) if op.b_ndim == 1 else b
    stacked = columns.shape
    if shares_matrix := a.size == a.shape[-1] ** 2 < a.shape[-1] * columns.size // stacked[-1]:
        a, columns = reshape(a, a.shape[-2:]), _moved(columns, -2, 0)
        side_by_side = columns.shape
        columns = reshape(columns, (stacked[-2], columns.size // stacked[-2]))
    if class_name(op) == "Solve":
        solution = _stacked(partial(_solve_stack, structure, op.lower), a, columns)
    elif class_name(op) == "SolveTriangular":
        solution = _solve_triangular(a, columns, lower=op.lower)
    else:
        flipped = _moved(a, -1, -2)
        below, above = (a, flipped) if op.lower else (flipped, a)
        solution = _solve_triangular(
            above, _solve_triangular(below, columns, lower=True), lower=False
        )
    if shares_matrix:
        solution = _moved(reshape(solution, side_by_side), 0, -2)
    return reshape(solution, solution.shape[:-1]) if op.b_ndim == 1 else solution


def _moved(x: Any, source: int, destination: int) -> Any:
    if not isinstance(x, Traced):
        return np.moveaxis(x, source, destination)
    order = list(range(x.ndim + 1))
    order.insert(destination % x.ndim, order.pop(source % x.ndim))
    return Traced(np.transpose, x, order, cost=0)


def _solve_stack(structure: str, lower: bool, a: FloatArray, b: FloatArray) -> FloatArray:
    if structure != "gen":  # LAPACK then reads one triangle only
        half = a if lower else a.mT
        a = np.tril(half) + np.tril(half, -1).mT
    if structure == "pos":
        np.linalg.cholesky(a)  # raises unless it is positive definite
    return np.linalg.solve(a, b)


def _solve_triangular(a: Any, b: Any, *, lower: bool) -> Traced:
    order = a.shape[-1]

    def by_rows(matrix: FloatArray, right: FloatArray) -> FloatArray:
        x = np.empty(np.broadcast_shapes(matrix[..., :1, :].shape, right.shape))
        for i in range(order) if lower else reversed(range(order)):
            done = slice(0, i) if lower else slice(i + 1, order)
            known = np.einsum("...jz,...jkz->...kz", matrix[..., i, done, :], x[..., done, :, :])
            x[..., i, :, :] = (right[..., i, :, :] - known) / matrix[..., i, i, None, :]
        return x

    def by_lapack(matrix: FloatArray, right: FloatArray) -> FloatArray:
        return linalg.solve_triangular(matrix, right, lower=lower, check_finite=False)

    def one_matrix(right: FloatArray) -> FloatArray:
        rows_first = np.moveaxis(right, -3, 0)
        x = by_lapack(a.reshape(order, order), rows_first.reshape(order, -1))
        return np.moveaxis(x.reshape(rows_first.shape), 0, -3)

    if not isinstance(b, Traced) and b.ndim == a.ndim == 2 and b.shape[1] > 2 * order:
        # Many columns of data: one small inverse for each point, then one product for them all.
        inverse = _solve_triangular(a, np.eye(order), lower=lower)
        return Traced(partial(np.matmul, b.T), inverse, cost=b.size * (1 + order / BLAS_SPEED))
    if order <= SMALL_MATRIX:
        result = Traced(by_rows, with_batch_axis(a), with_batch_axis(b), cost=b.size * order)
        result.calls = 6 * order + 4
        return result
    if not isinstance(a, Traced) and a.size == order**2:
        return Traced(one_matrix, b, cost=b.size * (2 + order / BLAS_SPEED))
    return _stacked(by_lapack, a, b, cost=LOOP_COST + b.size * order)


def _stacked(function: Callable[..., FloatArray], *operands: Any, cost: Any = None) -> Traced:
    """Apply a function of stacks of matrices. A singular matrix gives NaN for its point alone."""

    def on_points(*stacks: FloatArray) -> FloatArray:
        try:
            return function(*stacks)
        except np.linalg.LinAlgError:
            if (size := max(map(len, stacks))) == 1:
                identity = np.broadcast_to(np.eye(stacks[0].shape[-1]), stacks[0].shape)
                return function(identity, *stacks[1:]) * np.nan
            rows = ([s[i : i + 1] if len(s) > 1 else s for s in stacks] for i in range(size))
            return np.concatenate([on_points(*row) for row in rows])

    def batch_last(*arrays: FloatArray) -> FloatArray:
        return np.moveaxis(on_points(*(np.moveaxis(a, -1, 0) for a in arrays)), 0, -1)

    if cost is None:
        cost = 100 + operands[0].size * (6 + operands[0].shape[-1] / BLAS_SPEED)
    result = Traced(batch_last, *map(with_batch_axis, operands), cost=cost)
    result.calls = 20
    return result
