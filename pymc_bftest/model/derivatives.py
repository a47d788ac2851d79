"""Gradient graphs that run quickly on a batch.

PyTensor differentiates a graph as it is written, and leaves the rest to rewrites that take seconds.
Here the few forms whose gradients would be slow get a derivative of ours first.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import applys_between, toposort
from pytensor.scalar.basic import ScalarOp
from pytensor.scalar.loop import ScalarLoop
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise

from pymc_bftest.model.batched.elementwise import FUNCTIONS
from pymc_bftest.model.batched.ode import PathGradient
from pymc_bftest.model.compat import DoublePrecision, with_body, with_properties
from pymc_bftest.model.ops import SOLVES, axes_of, class_name, made_by, operation_name
from pymc_bftest.numerics.indexing import LOWEST_EXPONENT
from pymc_bftest.numerics.machine import TINY


def gradients(scalar: Variable, inputs: Sequence[Variable]) -> list[Variable]:
    """Raises whatever an operation without a derivative raises."""
    # PyMC's own operations raise these.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return list(grad(*_restated([scalar]), list(inputs), disconnected_inputs="ignore"))


def has_open_loop(graphs: Sequence[Variable]) -> bool:
    """Whether they repeat a step until a condition holds, which cannot be done for a batch."""
    return any(
        isinstance(getattr(op, "scalar_op", None), ScalarLoop)
        or (isinstance(op, Scan) and op.info.as_while)
        for op in _operations(graphs)
    )


def _operations(graphs: Sequence[Variable]) -> list[Op]:
    outer = [node.op for node in applys_between([], graphs)]
    bodies = [op.inner_outputs for op in outer if isinstance(op, Scan)]
    return [*outer, *(op for body in bodies for op in _operations(body))]


class Differentiated(Op):
    """Its first input, as a function of the others whose derivative is ``slopes``.

    ``slopes`` maps the gradient in the value, the value and those inputs to their gradients.
    """

    __props__ = ("slopes",)

    def __init__(self, slopes: Callable[..., list[Any]]) -> None:
        self.slopes = slopes

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [inputs[0].type()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        outputs[0][0] = np.array(inputs[0])

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[position > 0] for position in range(len(node.inputs))]

    def pullback(self, inputs: Any, outputs: Any, weights: Any) -> list[Variable]:
        results = [DisconnectedType()()]
        for x, slope in zip(inputs[1:], self.slopes(*weights, *outputs, *inputs[1:]), strict=True):
            spread = np.flatnonzero(np.greater(x.type.broadcastable, slope.type.broadcastable))
            results.append(slope.sum(spread.tolist(), keepdims=True) if len(spread) else slope)
        return results


def _restated(graphs: Sequence[Variable]) -> list[Variable]:
    """The same values. Every original operation stays, so the density and its gradient share it."""
    new: dict[Variable, Variable] = {}
    for node in toposort(graphs):
        inputs = [new.get(variable, variable) for variable in node.inputs]
        if isinstance(node.op, Scan):
            outputs = Apply(with_body(node.op, _restated), inputs, _like(node.outputs)).outputs
        else:
            same = inputs == list(node.inputs)
            copy = node if same else Apply(node.op, inputs, _like(node.outputs))
            outputs = list(copy.outputs)
            if (form := _quicker_form(copy)) is not None:
                outputs[0] = outputs[0].type.filter_variable(form)
        new.update(zip(node.outputs, outputs, strict=True))
    return [new.get(graph, graph) for graph in graphs]


def _like(variables: Sequence[Variable]) -> list[Variable]:
    return [variable.type() for variable in variables]


def _quicker_form(node: Apply) -> Variable | None:
    name, value = operation_name(node.op), node.outputs[0]
    if name in _SLOPES:
        return Differentiated(_SLOPES[name])(value, *node.inputs)
    if name == "DifferentialEquation":
        return Differentiated(_PathSlopes(node.op))(value, *node.inputs)
    if name == "LogSumExp":
        [x] = node.inputs
        kept = pt.expand_dims(value, axes := axes_of(node.op, x.ndim))
        return Differentiated(_softmax)(kept, x).squeeze(axes)
    if name == "Switch" and (logit := _logit(*node.inputs[1:])) is not None:
        return Differentiated(_logistic_residual)(value, node.inputs[0], logit)
    if name == "Blockwise" and class_name(node.op.core_op) in SOLVES:
        return _one_solve(node.op.core_op, *node.inputs)
    return None


@dataclass(frozen=True)
class _PathSlopes:
    equation: Any

    def __call__(self, weight: Any, _: Any, start: Any, theta: Any) -> list[Any]:
        both = PathGradient(self.equation)(start, theta, weight)
        return [both[: self.equation.n_states], both[self.equation.n_states :]]


def _softmax(weight: Any, total: Any, x: Any) -> list[Any]:
    """From the total, which is known. An exponential that underflows is slow."""
    log_share = pt.maximum(x - pt.maximum(total, -1 / TINY), LOWEST_EXPONENT)
    return [weight * (pt.exp(log_share) - np.float64(math.exp(LOWEST_EXPONENT)))]


def _logit(hit: Variable, miss: Variable) -> Variable | None:
    """The x for which these are log p and log(1 - p), where p is the sigmoid of x."""
    if made_by(hit) != "Log" or made_by(p := hit.owner.inputs[0]) != "Sigmoid" or not miss.owner:
        return None
    if (made_by(miss), made_by(miss.owner.inputs[0])) not in [("Log1p", "Neg"), ("Log", "Sub")]:
        return None
    *one, subtracted = miss.owner.inputs[0].owner.inputs
    return p.owner.inputs[0] if subtracted is p and all(map(_is_one, one)) else None


def _is_one(x: Variable) -> bool:
    if made_by(x) == "DimShuffle":
        return _is_one(x.owner.inputs[0])
    return isinstance(x, Constant) and bool((x.data == 1).all())


def _logistic_residual(weight: Any, _: Any, outcome: Any, logit: Any) -> list[Any]:
    residual = pt.neq(outcome, 0) - pt.sigmoid(logit)
    return [pt.zeros_like(outcome, dtype=weight.dtype), weight * residual]


def _one_solve(op: Any, a: Any, b: Any) -> Variable | None:
    """Vectors that share a matrix, as its columns. Apart, each would get a gradient of its size."""
    if op.b_ndim != 1 or b.ndim < 2 or not all(a.type.broadcastable[:-2]):
        return None
    columns = b.reshape((-1, b.shape[-1])).T
    solve = Blockwise(with_properties(op, b_ndim=2))
    return solve(a.squeeze(tuple(range(a.ndim - 2))), columns).T.reshape(b.shape)


class _ShapeSlope(DoublePrecision, ScalarOp):
    """A central difference, where PyTensor sums up to 100,000 terms. It has no derivative."""

    def impl(self, *values: float) -> float:
        return FUNCTIONS[type(self).__name__](*map(np.atleast_1d, values)).item()


class GammaShapeSlope(_ShapeSlope):
    nin = 2


class BetaShapeSlope(_ShapeSlope):
    nin = 3


def _lower_gamma(weight: Any, _: Any, a: Any, x: Any) -> list[Any]:
    density = pt.exp(pt.special.xlogy(a - 1, x) - x - pt.gammaln(a))
    return [weight * Elemwise(GammaShapeSlope())(a, x), weight * density]


def _upper_gamma(weight: Any, *rest: Any) -> list[Any]:
    return _lower_gamma(-weight, *rest)


def _beta(weight: Any, _: Any, a: Any, b: Any, x: Any) -> list[Any]:
    kernel = pt.special.xlogy(a - 1, x) + pt.special.xlog1py(b - 1, -x)
    density, slope = pt.exp(kernel - pt.special.betaln(a, b)), Elemwise(BetaShapeSlope())
    return [weight * slope(a, b, x), -weight * slope(b, a, 1 - x), weight * density]


_SLOPES = {"GammaInc": _lower_gamma, "GammaIncC": _upper_gamma, "BetaInc": _beta}
