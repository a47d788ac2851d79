import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import sparse

from pymc_bftest.model.batched import BatchedFunction
from pymc_bftest.model.batched.program import placeholder
from pymc_bftest.model.structure.groups.dependence import TracedGraph
from pymc_bftest.model.structure.groups.sparsity import Sparsity

pytestmark = pytest.mark.internals

TABLE = np.random.default_rng(0).normal(size=(2, 3, 2))
DESIGN = np.array([[1.0, 0, 0], [0, 2, 3], [0, 0, 0]])
LOWER = np.array([[1.0, 0, 0], [1, 2, 0], [3, 1, 1]])


def sign(x):
    return (x > 0).astype("int64")


def sparse_product(x):
    from pytensor.sparse import as_sparse_variable, structured_dot

    return structured_dot(as_sparse_variable(sparse.csr_matrix(DESIGN)), x)


# Each maps a 3 by 3 matrix to another, and is followed without any false dependence.
EXACT = {
    "transpose": lambda x: x.T * 2,
    "broadcast": lambda x: x[:, :1] * x[:1],
    "gather": lambda x: x[np.array([2, 2, 0])],
    "gather_two_axes": lambda x: x[np.array([[0], [2], [1]]), np.array([1, 1, 0])],
    "mask": lambda x: pt.tile(x[np.eye(3, dtype=bool)], (3, 1)),
    "reverse": lambda x: x.ravel()[::-1].reshape((3, 3)),
    "row_sums": lambda x: x - x.mean(axis=1, keepdims=True),
    "softmax": lambda x: pt.special.softmax(x, axis=0),
    "logsumexp": lambda x: x * pt.logsumexp(x, axis=1, keepdims=True),
    "join": lambda x: pt.concatenate([x[1:], np.ones((1, 3))]),
    "stack": lambda x: pt.tile(pt.stack([x[0, 1], 1.0, x[2, 2]]), (3, 1)),
    "set": lambda x: x[0].set(x[:, 2]),
    "increment": lambda x: x[np.array([1, 1])].inc(x[::2]),
    "design_on_the_left": lambda x: pt.dot(DESIGN, x),
    "design_on_the_right": lambda x: x @ DESIGN,
    "sparse_design": sparse_product,
    "product": lambda x: x @ x,
    "zeros": lambda x: x * DESIGN,
    "fixed_switch": lambda x: pt.switch(DESIGN > 0, x, x.T),
    "shape_only": lambda x: pt.ones_like(x) * x[0, 0] + x.shape[0],
    "index": lambda x: pt.as_tensor(TABLE[:, 0, 0])[sign(x)],
    "scalar_index": lambda x: x[1:][sign(x[0, 0])] * np.ones((3, 1)),
    "index_between_slices": lambda x: pt.as_tensor(TABLE)[0, :, sign(x[0])],
    "separated_indices": lambda x: pt.as_tensor(TABLE)[sign(x[0]), :, sign(x[1])],
    "index_in_last_axis": lambda x: x[:, :2][:, sign(x[:, 2])],
}
CAUTIOUS = {
    "cumulative": lambda x: x.cumsum(axis=1),
    "sort": lambda x: pt.sort(x, axis=0),
    "solve": lambda x: pt.linalg.solve_triangular(LOWER, x, lower=True, b_ndim=1),
    "einsum": lambda x: pt.einsum("ij,ij->i", x, x)[:, None] + x,
    "scatter_by_value": lambda x: x[sign(x[0, 0])].set(1.0),
    "diagonal": lambda x: pt.diag(pt.diag(x)),
}


def claimed_and_seen(expression):
    """The dependence that the analysis reports, and that which changing each input shows."""
    x = pt.matrix("x", shape=(3, 3))
    output = expression(x)
    graph = TracedGraph([output], {x: placeholder(np.ones((3, 3)))})
    pattern = graph.propagate({x: Sparsity.identity((3, 3))}).get(output)
    claimed = pattern.matrix().toarray() if pattern else np.zeros((9, 9), dtype=bool)
    function, rng = BatchedFunction([x], [output]), np.random.default_rng(1)
    base, seen = rng.normal(size=(60, 9)), np.zeros((9, 9), dtype=bool)
    for column in range(9):
        changed = np.where(np.arange(9) == column, rng.normal(size=base.shape), base)
        before, after = (function(v.reshape(-1, 3, 3))[0].reshape(-1, 9) for v in (base, changed))
        seen[:, column] = ~np.isclose(before, after, rtol=1e-9, equal_nan=True).all(axis=0)
    return claimed, seen


@pytest.mark.parametrize("name", EXACT)
def test_common_operations_are_followed_exactly(name):
    np.testing.assert_array_equal(*claimed_and_seen(EXACT[name]))


@pytest.mark.parametrize("seed", range(30))
def test_no_dependence_is_missed_in_random_compositions(seed):
    operations = [*EXACT.values(), *CAUTIOUS.values()]
    first, second, third = np.random.default_rng(seed).choice(operations, size=3)
    last = list(CAUTIOUS.values())[seed % len(CAUTIOUS)] if seed < 12 else third
    claimed, seen = claimed_and_seen(lambda x: last(first(x)) + second(x))
    assert seen.any()
    assert not (seen & ~claimed).any()
