"""Each operation of the batched interpreter against PyTensor's own, tails included."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.graph.op import Op
from pytensor.graph.traversal import applys_between
from pytensor.scalar.basic import Cos
from pytensor.tensor.elemwise import Elemwise

from pymc_bftest.model.batched import BatchedFunction, pointwise
from pymc_bftest.model.batched.pointwise import PointwiseFunction, in_python
from pymc_bftest.model.batched.rules import RULES
from pymc_bftest.model.ops import core_op
from tests.model.lazy import ifelse

pytestmark = [pytest.mark.internals, pytest.mark.filterwarnings("ignore")]

SIZES = np.array([1e-300, 1e-17, 1e-8, 0.1, 0.5, 0.999999, 1, 1.5, 2.5, 9, 40, 700, 750, 1e11])
TAILS = np.r_[-SIZES, 0, SIZES, -np.inf, np.inf]

UNARY = """abs arccos arccosh arcsin arcsinh arctan arctanh ceil cos cosh digamma erf erfc erfcinv
erfcx erfinv exp exp2 expm1 floor gamma gammaln i0 i1 isinf isnan j0 j1 log log10 log1mexp log1p
log2 neg reciprocal round_half_away_from_zero round_half_to_even sigmoid sign sin sinh softplus sqr
sqrt tan tanh tri_gamma trunc"""
BINARY = """add arctan2 eq gammainc gammaincc gammainccinv gammaincinv ge gt int_div iv jv le
lt maximum minimum mod mul neq owens_t pow sub true_div"""


def agree(inputs, output, arrays, *, batched=True, **tolerance):
    ours = BatchedFunction(inputs, [output])
    [got] = ours(*arrays)
    reference = in_python(inputs, [output], rewrite=False)
    expected = [reference(*point)[0] for point in zip(*arrays, strict=True)]
    np.testing.assert_allclose(got, expected, **{"rtol": 1e-11, "atol": 1e-300} | tolerance)
    # Otherwise PyTensor would have been compared with itself.
    assert batched != any(isinstance(p, PointwiseFunction) for p in ours._programs.values())


@pytest.mark.parametrize("name", UNARY.split())
def test_functions_of_one_number(name):
    x = pt.dscalar()
    # We give up on the log gamma function where its differences are noise.
    agree([x], getattr(pt, name)(x), [TAILS[TAILS < 1e12] if name == "gammaln" else TAILS])


@pytest.mark.parametrize("name", BINARY.split())
def test_functions_of_two_numbers(name):
    x, y = pt.dscalars("x", "y")
    values = TAILS[np.isfinite(TAILS) & (TAILS != 0)][::2]
    grid = [axis.ravel() for axis in np.meshgrid(values, values)]
    agree([x, y], getattr(pt, name)(x, y), grid)


ROWS, MASK, WAVE = np.array([2, 0, 2, 1]), np.array([True, False, True]), np.exp(1j * np.arange(3))
FIXED = np.arange(1.0, 10).reshape(3, 3) + 8 * np.eye(3)


def recursion(v, m, k):
    return pytensor.scan(lambda x, last: pt.tanh(last) + x, [v], [v[0]], return_updates=False)


def wrapped(v, m, k):
    inner = v.type()
    return OpFromGraph([inner], [pt.cumsum(inner) * 2])(v)


def solved(structure, lower):
    return lambda v, m, k: pt.linalg.solve(m + FIXED, v, assume_a=structure, lower=lower)


#: Of a vector, a matrix that is not symmetric, and an index.
ARRAYS = {
    "clip": lambda v, m, k: pt.clip(m, v, 0.5),
    "switch": lambda v, m, k: pt.switch(v > 0, m, v[:, None]),
    "switch by data": lambda v, m, k: pt.switch(MASK, pt.exp(v), pt.exp(-v)),
    "logic": lambda v, m, k: ((v > 0) & ~(m > 0)) | ((v < 1) ^ MASK),
    "casts": lambda v, m, k: (3 * v).astype("int64") + v.astype("bool") + pt.sqrt(k),
    "whole numbers": lambda v, m, k: (k - 5) // 2 + (k - 5) % 3 + k / 2 + k**2,
    "scalars": lambda v, m, k: pt.tensor_from_scalar(-pt.scalar_from_tensor(v[0])),
    "sums": lambda v, m, k: m.sum() + m.sum(0) + m.prod(1) + m.mean(-1) + m.var(0) + (m > 0).sum(1),
    "extremes": lambda v, m, k: m.max(0) - m.min() + (m > 0).all(1) + (m > 0).any(0) + m.argmax(1),
    "running": lambda v, m, k: pt.cumsum(m, 0) + pt.cumprod(m, -1) + pt.cumsum(m)[:3],
    "softmax": lambda v, m, k: pt.special.softmax(400 * m, axis=0),
    "log softmax": lambda v, m, k: pt.special.log_softmax(400 * m, axis=-1),
    "logsumexp": lambda v, m, k: pt.logaddexp(v, m) + pt.logsumexp(m, axis=0) + pt.logsumexp(m),
    "shapes": lambda v, m, k: pt.specify_shape(m, (3, 3)).T.reshape((9,))[: m[1:].shape[0]],
    "broadcast": lambda v, m, k: (
        pt.broadcast_to(v, (2, 3)) + pt.ones_like(m)[:2] + pt.tile(v, (2, 1))
    ),
    "slices": lambda v, m, k: m[::-1, 1] + m[-1] + pt.diagonal(m) + pt.repeat(v, 2)[1:4],
    "indices": lambda v, m, k: m[ROWS, ROWS[::-1]] + m[:, ROWS][0] + v[MASK].sum(),
    "index by point": lambda v, m, k: m[k] + m[:, k - 2] + pt.as_tensor(FIXED)[k, ROWS[:3]],
    "set": lambda v, m, k: m[1].set(v)[:, 0].inc(1.0)[ROWS[1:], 2].set(v[0]),
    "add at repeats": lambda v, m, k: v[ROWS].inc(m.ravel()[:4]),
    "set by point": lambda v, m, k: v[k].set(m[0, 0]),
    "join": lambda v, m, k: (
        pt.concatenate([m, v[:, None], FIXED], 1)[0] + pt.stack([v[0], 1.0, k])[2]
    ),
    "split": lambda v, m, k: pt.split(m, [1, 2], n_splits=2, axis=1)[1],
    "triangles": lambda v, m, k: pt.tril(m) - pt.triu(m, 1) + pt.diag(v),
    "sort": lambda v, m, k: pt.sort(m, axis=0) + pt.argsort(v),
    "products": lambda v, m, k: m @ v + v @ FIXED + FIXED @ v + (m @ m.T)[0] + pt.outer(v, v)[1],
    "stacked product": lambda v, m, k: pt.stack([m, m.T]) @ pt.stack([FIXED, m]),
    "einsum": lambda v, m, k: pt.einsum("ij,j,ik->k", m, v, m),
    "kronecker": lambda v, m, k: pt.linalg.kron(m, FIXED),
    "lower Cholesky": lambda v, m, k: pt.linalg.cholesky(m + FIXED + 5 * np.eye(3)),
    "upper Cholesky": lambda v, m, k: pt.linalg.cholesky(m + FIXED, lower=False),
    "failed Cholesky": lambda v, m, k: pt.linalg.cholesky(m + np.eye(3)).sum(),
    "inverse": lambda v, m, k: pt.linalg.inv(m) + pt.linalg.det(m),
    "log determinant": lambda v, m, k: pt.stack(pt.linalg.slogdet(m)),
    "lower solve": lambda v, m, k: pt.linalg.solve_triangular(m, v, lower=True),
    "transposed solve": lambda v, m, k: pt.linalg.solve_triangular(m, m.T, trans=1),
    "unit solve": lambda v, m, k: pt.linalg.solve_triangular(m, v, unit_diagonal=True),
    "Cholesky solve": lambda v, m, k: pt.linalg.cho_solve((m, False), v),
    "indefinite solve": lambda v, m, k: pt.linalg.solve(m + np.eye(3), m, assume_a="pos"),
    **{
        f"solve {structure} {lower}": solved(structure, lower)
        for structure in ["gen", "sym", "her", "pos", "tridiagonal", "diagonal", "upper triangular"]
        for lower in [False, True]
    },
    "complex modulus": lambda v, m, k: pt.abs(1 - v * WAVE) + pt.angle(pt.exp(v * WAVE) + 3j),
    "complex parts": lambda v, m, k: (
        pt.real((m * WAVE) @ pt.conj(v * WAVE)) + pt.imag(v * WAVE).sum()
    ),
    "complex log": lambda v, m, k: pt.imag(pt.log(pt.exp(10j * v))),
    "complex solve": lambda v, m, k: pt.abs(pt.linalg.solve_triangular(m * WAVE, v * WAVE)),
    "both branches": lambda v, m, k: ifelse(k > 0, v, -v),
    "check": lambda v, m, k: pytensor.raise_op.Assert()(v, k >= 0),
    "scan": recursion,
    "wrapped graph": wrapped,
}
#: These have no batched form.
RAGGED = {
    "slice": lambda v, m, k: pt.zeros_like(v[:k]).shape[0] + v[0],
    "filled slices": lambda v, m, k: pt.concatenate([pt.zeros_like(v[:k]), pt.ones_like(v[k:])]),
    "mask": lambda v, m, k: pt.ones_like(v[v > 0]).sum(),
    "range": lambda v, m, k: pt.arange(k).shape[0] * v,
    "unique": lambda v, m, k: pt.unique(v > 0).shape[0] * v,
    "lazy branch": lambda v, m, k: ifelse(k < 2, v[k + 1], np.float64(0)),
}


def agree_on_arrays(expression, *, batched):
    inputs = [pt.tensor(shape=(3,)), pt.tensor(shape=(3, 3)), pt.lscalar()]
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=(12, 3)), rng.normal(size=(12, 3, 3)), np.arange(12) % 3]
    agree(inputs, expression(*inputs), arrays, batched=batched, atol=1e-11, rtol=1e-9)


@pytest.mark.parametrize("name", ARRAYS)
def test_operations_on_arrays(name):
    agree_on_arrays(ARRAYS[name], batched=True)


@pytest.mark.parametrize("name", RAGGED)
def test_graphs_whose_shapes_or_branches_follow_the_point(name):
    agree_on_arrays(RAGGED[name], batched=False)


def test_every_rule_is_exercised():
    inputs = [pt.tensor(shape=(3,)), pt.tensor(shape=(3, 3)), pt.lscalar()]
    nodes = applys_between([], [expression(*inputs) for expression in ARRAYS.values()])
    used = {RULES.find(core_op(node.op)) for node in nodes}
    # The first has a model in test_density.py. Only PyTensor's rewrites make the other.
    untested = set(RULES.values()) - used
    assert untested <= {RULES[name] for name in ["StructuredDot", "SLogDet"]}


@pytest.mark.parametrize(
    ("expression", "exact"),
    [
        (lambda x: pt.log(pt.exp(x)), lambda x: x),
        (lambda x: pt.log(pt.sigmoid(x)), lambda x: -np.logaddexp(0, -x)),
        (lambda x: pt.log(1 - pt.sigmoid(x)), lambda x: -np.logaddexp(0, x)),
        (lambda x: pt.log1p(-pt.sigmoid(x)), lambda x: -np.logaddexp(0, x)),
        (lambda x: pt.log1p(pt.exp(x)), lambda x: np.logaddexp(0, x)),
        (lambda x: pt.log(1 + pt.exp(x)), lambda x: np.logaddexp(0, x)),
    ],
)
def test_our_own_rewrites_are_exact_in_the_tails(expression, exact):
    x, values = pt.dscalar(), TAILS[np.isfinite(TAILS)]
    np.testing.assert_allclose(BatchedFunction([x], [expression(x)])(values)[0], exact(values))


@pytest.mark.parametrize("name", ["Det", "Sum", "DimShuffle", "Shape", "Softmax", "Elemwise"])
def test_a_users_operation_is_not_mistaken_for_its_namesake(name):
    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(inputs[0].trace())

    op = type(name, (Op,), {"itypes": [pt.dmatrix], "otypes": [pt.dscalar], "perform": perform})()
    agree_on_arrays(lambda v, m, k: op(pt.dmatrix.filter_variable(m)), batched=True)


def test_a_users_subclass_or_scalar_operation_keeps_its_own_meaning():
    class Exp(Cos):
        nfunc_spec = None

        def output_types(self, types):
            return types

        def impl(self, x):
            return 2 + np.tanh(x)

    class Halved(type(pt.linalg.det(pt.dmatrix()).owner.op.core_op)):
        def perform(self, node, inputs, outputs):
            outputs[0][0] = np.asarray(np.linalg.det(inputs[0]) / 2)

    own = Elemwise(Exp())
    agree_on_arrays(lambda v, m, k: pt.log(own(v)) + Halved()(m), batched=True)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_trigonometry_on_long_arrays(name):
    x = pt.dscalar()
    values = np.r_[np.linspace(-50, 50, 999), np.pi / 2 * np.arange(-8, 9), TAILS]
    [got] = BatchedFunction([x], [getattr(pt, name)(x)])(values)
    np.testing.assert_allclose(got, getattr(np, name)(values), rtol=1e-14, atol=1e-15)
    assert np.nanmax(np.abs(got)) <= 1


def test_long_sums_along_any_axes():
    x, values = pt.tensor(shape=(5, 6, 7)), np.random.default_rng(0).normal(size=(30, 5, 6, 7))
    values[0, 0, 0], values[1, :, 1], values[2, 2, 2, 2] = -np.inf, -np.inf, np.inf
    for axis in [0, 1, 2, (0, 1), (0, 2), None]:
        agree([x], x.sum(axis), [values], atol=1e-13)
        agree([x], pt.logsumexp(300 * x, axis), [values])


def test_an_array_is_not_overwritten_while_a_view_of_it_is_needed():
    x, values = pt.tensor(shape=(4,)), np.arange(8.0).reshape(2, 4)
    shared = pt.exp(x)
    outputs = [-shared, shared[1:3], shared + 1, shared[1:3] * 2, x + 1]
    for order in (outputs, outputs[::-1]):
        results = dict(zip(order, BatchedFunction([x], order)(values), strict=True))
        np.testing.assert_allclose(results[outputs[3]], 2 * np.exp(values[:, 1:3]))
        np.testing.assert_allclose(results[outputs[1]], np.exp(values[:, 1:3]))
    assert (values.ravel() == np.arange(8)).all()


def test_the_cost_of_a_users_operation_follows_its_work():
    def cost(steps):
        def perform(self, node, inputs, outputs):
            outputs[0][0] = np.asarray(sum(abs(inputs[0]) for _ in range(steps)))

        types = {"itypes": [pt.dscalar], "otypes": [pt.dscalar]}
        x = pt.dscalar()
        return BatchedFunction([x], [type("Own", (Op,), types | {"perform": perform})()(x)]).cost

    assert 50 <= cost(100_000) / cost(1000) <= 200


def test_a_pointwise_graph_is_compiled_only_before_long_work(monkeypatch):
    k = pt.lscalar()
    function = BatchedFunction([k], [pt.arange(k).sum()])
    function(np.arange(100))
    modes, compile_ = [], pointwise._function
    monkeypatch.setattr(pointwise, "get_default_mode", lambda: Mode("py", None))
    monkeypatch.setattr(pointwise, "_function", lambda *a: modes.append(a[2]) or compile_(*a))
    [program] = function._programs.values()
    program.expect(100)
    assert not modes
    program.expect(10**6)
    assert len(modes) == 1
    assert (function([3, 5])[0] == [3, 10]).all()
