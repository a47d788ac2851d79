"""Affine forms, against PyTensor's own evaluation of the expression."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from scipy import sparse

from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.structure.affine import affine_form

pytestmark = pytest.mark.internals

RNG = np.random.default_rng(0)
N = 90
X = RNG.normal(size=(N, 4))
GROUP = RNG.integers(4, size=N)
WEIGHT = RNG.uniform(0.5, 2, size=N)
SPARSE = pytensor.sparse.as_sparse(sparse.csr_matrix(X * (X > 0)))


def spd(s):
    return pt.diag(s) + 0.1 * pt.outer(s, s)


# b has shape (4,) and c (4, 2); s is a positive vector of 4 that the design may depend on.
AFFINE = {
    "matmul": lambda b, c, s: X @ b + 3,
    "dot_on_the_left": lambda b, c, s: pt.dot(b, X.T) - s[0],
    "product_and_sum": lambda b, c, s: (X * b).sum(axis=1),
    "python_sum": lambda b, c, s: sum(b[j] * X[:, j] for j in range(4)),
    "data": lambda b, c, s: pm.Data("X", X) @ pm.Deterministic("d", b * s),
    "indexed": lambda b, c, s: c[GROUP, 0] + c[GROUP, 1] * X[:, 0] + b[pm.Data("g", GROUP)],
    "scaled_design": lambda b, c, s: (X * s) @ c,
    "weights": lambda b, c, s: b[GROUP] / pt.sqrt(s[GROUP] / WEIGHT) + pt.log(s[0] * WEIGHT),
    "functions_of_others": lambda b, c, s: b[0] * pt.exp(-((X @ s) ** 2)) + pt.tanh(s[GROUP]),
    "cumsum": lambda b, c, s: pt.cumsum(c * s[:, None], axis=0) + pt.cumsum(b)[:, None],
    "joined": lambda b, c, s: pt.concatenate([[0.0], b, s, -c.ravel()]),
    "stacked": lambda b, c, s: pt.stack([b[0], s[1], c.mean()]),
    "set": lambda b, c, s: pt.zeros(6)[[5, 1, 2, 3]].set(b)[:4].inc(c[:, 1] * s),
    "scatter_add": lambda b, c, s: pt.zeros(4)[GROUP].inc(X @ b),
    "einsum": lambda b, c, s: pt.einsum("ij,jk,j->ki", X, c, s),
    "batched_matmul": lambda b, c, s: X.reshape(9, 10, 4) @ c,
    "cholesky": lambda b, c, s: pt.linalg.cholesky(spd(s)) @ c,
    "solve": lambda b, c, s: pt.linalg.solve(spd(s), b),
    "constant_solve": lambda b, c, s: pt.linalg.solve_triangular(X[:4], c, lower=True),
    "mask": lambda b, c, s: pt.where(X[:, 0] > 0, b[0], X @ b),
    "threshold": lambda b, c, s: pt.switch((X[:, 0] > s[0]) & (X[:, 1] < s[1]), b[0], b[1] + 1),
    "rearranged": lambda b, c, s: pt.diff(pt.tile(pt.repeat(pt.roll(b, 1), 2), 2))[::-1],
    "padded": lambda b, c, s: pt.pad(b, 2) + pt.ones_like(c).sum(),
    "kron": lambda b, c, s: pt.linalg.kron(X[:2, :2], c),
    "diagonal": lambda b, c, s: pt.diag(s) @ pt.diag(b),
    "sparse": lambda b, c, s: pytensor.sparse.structured_dot(SPARSE, c),
    "sparse_vector": lambda b, c, s: pytensor.sparse.dot(SPARSE, b),
    "absent": lambda b, c, s: s * 2,
}


def build(expression):
    with pm.Model() as model:
        b = pm.Gamma("b", 2, 1, shape=4)  # a transform must not matter
        c = pm.StudentT("c", nu=3, shape=(4, 2))
        s = pm.HalfNormal("s", shape=4)
        return ModelDensity(model), expression(b, c, s)


@pytest.fixture
def without_compiling():
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


@pytest.mark.usefixtures("without_compiling")
@pytest.mark.parametrize("name", AFFINE)
def test_form_reproduces_the_expression(name):
    density, expression = build(AFFINE[name])
    form = affine_form(density, expression, ["b", "c"])
    points = np.random.default_rng(1).normal(size=(3, density.dim))
    rvs = density.model.free_RVs
    mode = pytensor.compile.mode.Mode(linker="py", optimizer=None)
    evaluate = pytensor.function(rvs, expression, mode=mode, on_unused_input="ignore")
    for point, offset in zip(points, form.offset(points), strict=True):
        b, c, s = np.exp(point[:4]), point[4:12], np.exp(point[12:])
        value = (offset + form.design(point) @ np.r_[b, c]).reshape(form.shape)
        np.testing.assert_allclose(value, evaluate(b, c.reshape(4, 2), s), atol=1e-10)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (lambda b, c, s: pt.exp(c) + b[0], "'c' does not enter linearly"),
        (lambda b, c, s: pt.log(b), "'b' does not enter linearly"),
        (lambda b, c, s: b**2, "'b' does not enter linearly"),
        (lambda b, c, s: b[0] * b[1], "'b' does not enter linearly"),
        (lambda b, c, s: s / b, "'b' does not enter linearly"),
        (lambda b, c, s: pt.switch(b > 1, b, 0), "'b' does not enter linearly"),
        (lambda b, c, s: pt.cumprod(b), "'b' does not enter linearly"),
        (lambda b, c, s: c.astype("int64"), "'c' does not enter linearly"),
        (lambda b, c, s: b @ c, "'b' is multiplied by 'c'"),
    ],
)
def test_refusal_names_the_variable(expression, message):
    with pytest.raises(UnsupportedModelError, match=message):
        affine_form(*build(expression), ["b", "c"])


def test_column_scaling_separates_data_from_scales():
    density, expression = build(lambda b, c, s: X @ (b * s))
    form = affine_form(density, expression, ["b"])
    matrix, factors = form.column_scaling
    points = np.random.default_rng(2).normal(size=(2, density.dim))
    assert form.constant_offset
    assert not form.constant_design
    np.testing.assert_allclose(matrix.toarray(), X)
    np.testing.assert_allclose(factors(points), np.exp(points[:, 12:]))


def test_named_dimensions():
    with pm.Model(coords={"row": range(N), "term": range(4)}) as model:
        x = pmd.Data("x", X, dims=("row", "term"))
        b = pmd.Normal("b", dims="term")
        mean = x.dot(b) + (x * b).sum("term")
    form = affine_form(ModelDensity(model), mean, ["b"])
    assert form.constant_design
    np.testing.assert_allclose(form.design(np.zeros(4)).toarray(), 2 * X)
