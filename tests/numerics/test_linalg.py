"""The dense factorisations, against LAPACK."""

import numpy as np
import pytest

from pymc_bftest.numerics import linalg

ROOTS = np.random.default_rng(0).normal(size=(3, 5, 9))
GRAMS, VECTORS = ROOTS @ ROOTS.mT, ROOTS[..., 0]


def test_a_singular_matrix_does_not_spoil_its_batch():
    repeated = ROOTS[0, [0, 1, 2, 1, 4]]
    factor, log_det = linalg.cholesky(np.array([*GRAMS, repeated @ repeated.T]))
    np.testing.assert_allclose(factor, [*np.linalg.cholesky(GRAMS), np.eye(5)], atol=1e-12)
    np.testing.assert_allclose(log_det, [*np.linalg.slogdet(GRAMS)[1], np.nan])
    solved = linalg.solve_lower(factor[:3], VECTORS)
    np.testing.assert_allclose(solved, np.linalg.solve(factor[:3], VECTORS[..., None])[..., 0])


def test_a_pivot_is_judged_against_the_variance_that_it_was_left_from():
    left = np.full((1, 1, 1), 1e-14)
    assert not linalg.is_singular(left[0])
    assert np.isnan(linalg.cholesky(left, variances=np.ones((1, 1)))[1])


def test_a_factor_built_row_by_row():
    factor, vector = np.tril(GRAMS[0]), VECTORS[0].copy()
    for k in range(5):
        factor[k, k] = np.sqrt(linalg.extend_cholesky.py_func(factor, k))
    np.testing.assert_allclose(factor, np.linalg.cholesky(GRAMS[0]))
    linalg.back_substitute.py_func(factor, vector, 5)
    np.testing.assert_allclose(factor.T @ vector, VECTORS[0])


def test_elimination_and_sweeps_leave_the_schur_complement():
    gram = GRAMS[0]
    stack, swept, inverse = gram[None].copy(), gram.copy(), np.linalg.inv(gram[:2, :2])
    complement = gram[2:, 2:] - gram[2:, :2] @ inverse @ gram[:2, 2:]
    log_det = linalg.eliminate.py_func(stack, 0, 0, 2, 5, 0.0, True)
    assert log_det == pytest.approx(np.linalg.slogdet(gram[:2, :2])[1])
    np.testing.assert_allclose(np.triu(stack[0, 2:, 2:]), np.triu(complement))
    for column in (0, 3, 1, 3):  # a second sweep undoes the first
        linalg.sweep_operator.py_func(swept, column, np.empty(5))
    np.testing.assert_allclose(swept[2:, 2:], complement)
    np.testing.assert_allclose(swept[:2, :2], -inverse)
