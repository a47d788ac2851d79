"""Both factorisations of random sparse problems, against dense least squares."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from pymc_bftest.estimators.sparse_gaussian import Rows
from pymc_bftest.estimators.sparse_gaussian.cholesky import Cholesky
from pymc_bftest.estimators.sparse_gaussian.factor import Plan
from pymc_bftest.estimators.sparse_gaussian.qr import SparseQR


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    size=st.integers(1, 90),
    count=st.integers(1, 150),
    share=st.sampled_from([0.005, 0.02, 0.1, 0.9]),
    seed=st.integers(0, 1000),
)
def test_factorisations_match_dense_least_squares(size, count, share, seed):
    rng = np.random.default_rng(seed)
    nodes = np.tile(np.arange(size + 1), 2)
    scalars = np.r_[np.zeros(size + 1, dtype=int), rng.integers(1, 4, size + 1)]
    data = rng.normal(size=(count, len(nodes))) * (rng.random((count, len(nodes))) < share)
    matrix = np.r_[np.eye(size, len(nodes)), data]
    rows = Rows(sparse.csr_array(matrix), scalars, nodes, size)
    table = np.r_[np.ones((1, 2)), rng.normal(size=(3, 2))]

    full = (matrix * table[scalars, 1]).reshape(-1, 2, size + 1).sum(axis=1)
    a, b = full[:, :-1], full[:, -1]
    mean = np.linalg.lstsq(a, -b)[0]
    truth = -(np.linalg.slogdet(a.T @ a / (2 * np.pi))[1] + np.sum((a @ mean + b) ** 2)) / 2

    incidence = rows.incidence()[:, :-1]
    plan = Plan(sparse.csr_array(incidence.T @ incidence))
    units = np.eye(size)[..., None].repeat(2, axis=2)
    for factor in (Cholesky(rows, plan)(table)[0], SparseQR(rows, plan)(table)):
        root = factor.sample_conditional(units)[..., 1] - mean[:, None]
        assert factor.log_integral()[1] == pytest.approx(truth, abs=1e-7)
        np.testing.assert_allclose(root @ root.T, np.linalg.inv(a.T @ a), atol=1e-7)


def test_compression_keeps_the_sums_of_squares():
    rng = np.random.default_rng(0)
    patterns = rng.random((12, 6)) < 0.5
    matrix = rng.normal(size=(400, 6)) * patterns[rng.geometric(0.3, size=400) % 12]
    rows = Rows(sparse.csr_array(matrix), np.zeros(6, dtype=int), np.arange(6), 5)
    fewer = rows.compressed().matrix.toarray()
    assert len(fewer) < 100
    np.testing.assert_allclose(fewer.T @ fewer, matrix.T @ matrix, atol=1e-10)


def test_a_chain_takes_few_levels_and_little_fill():
    size = 20_000
    plan = Plan(sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(size, size), format="csr"))
    assert len(plan.levels) < 2 * np.log2(size)
    assert plan.storage < 5 * size


def test_a_grand_mean_does_not_tie_its_groups_together():
    parents = np.r_[np.zeros(500, dtype=int), 1 + np.arange(5000) % 500]
    tree = sparse.csr_array((np.ones(5500), (parents, 1 + np.arange(5500))), shape=(5501, 5501))
    assert Plan(tree + tree.T).storage <= 3 * 5501
