"""Interval arithmetic on a graph: proves most parameters valid without drawing anything."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from math import inf, pi
from typing import Any

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import walk_toposort
from pytensor.tensor.elemwise import Elemwise
from scipy import sparse, special

from pymc_bftest.model import ops
from pymc_bftest.model.compat import joined_inputs
from pymc_bftest.model.dists import MIXTURES, Dist, is_random, read_dist
from pymc_bftest.model.ops import class_name, core_op, has_complex_values, is_a, made_by


@dataclass(frozen=True)
class Interval:
    """Bounds on every element. Where it is not ``defined``, an element may also be NaN."""

    lower: float = -inf
    upper: float = inf
    defined: bool = True

    def within(self, lower: float, upper: float) -> bool:
        return self.defined and lower <= self.lower and self.upper <= upper


class Intervals:
    """The range of any expression under the prior. ``images`` are those of the transforms."""

    def __init__(self, images: Mapping[Variable, tuple[Variable, Variable]]) -> None:
        self._images = images
        self._known: dict[Variable, Interval] = {}
        #: The variables that may be NaN even when their inputs are not.
        self.undefined: set[Variable] = set()

    def __call__(self, variable: Variable) -> Interval:
        # Not recursive, because a model built in a loop is deeper than Python's stack.
        for each in walk_toposort([variable], self._unknown_inputs):
            if each not in self._known:
                own = self._range(each)
                if not own.defined:
                    self.undefined.add(each)
                inputs_defined = all(self._known[v].defined for v in _inputs(each))
                self._known[each] = own if inputs_defined else replace(own, defined=False)
        return self._known[variable]

    def _unknown_inputs(self, variable: Variable) -> list[Variable]:
        return [v for v in _inputs(variable) if v not in self._known]

    def support(self, dist: Dist) -> Interval:
        if dist.formula is not None:
            return self(dist.formula)
        if dist.kind in MIXTURES:
            return _union(*map(self.support, dist.components))
        own = self._between(*dist.bounds())
        if dist.kind == "Truncated":
            return _intersection(own, self.support(dist.components[0]))
        return own

    def _is_proportion(self, variable: Variable) -> bool:
        """Whether it is a / (a + b) with both positive, as in a negative binomial's p."""
        if made_by(variable) != "TrueDiv":
            return False
        part, whole = map(_unpadded, variable.owner.inputs)
        terms = whole.owner.inputs if made_by(whole) == "Add" else []
        return part in map(_unpadded, terms) and all(self._known[t].lower >= 0 for t in terms)

    def _between(self, lower: Variable, upper: Variable) -> Interval:
        return Interval(self(lower).lower, self(upper).upper)

    def _range(self, variable: Variable) -> Interval:
        if isinstance(variable, Constant):
            return _of_data(variable.data)
        if isinstance(variable, SharedVariable):
            return _of_data(variable.get_value(borrow=True))
        if variable.owner is None:
            return Interval()
        if is_random(variable):
            support = self.support(read_dist(variable))
            image = self._images.get(variable)
            return _intersection(support, self._between(*image)) if image else support
        inputs = [self._known[v] for v in variable.owner.inputs]
        with np.errstate(all="ignore"):
            result = (
                Interval(0, 1) if self._is_proportion(variable) else _apply(variable.owner, inputs)
            )
        return Interval() if np.isnan([result.lower, result.upper]).any() else result


def _inputs(variable: Variable) -> list[Variable]:
    return [] if variable.owner is None or is_random(variable) else variable.owner.inputs


def _unpadded(variable: Variable) -> Variable:
    padded = variable.owner is not None and getattr(variable.owner.op, "is_left_expand_dims", False)
    return _unpadded(variable.owner.inputs[0]) if padded else variable


def _of_data(data: object) -> Interval:
    if sparse.issparse(data):
        data = np.append(data.data, 0)  # type: ignore[attr-defined]
    array = np.asarray(data)
    if array.dtype.kind not in "biuf" or array.size == 0:
        return Interval()
    lower, upper = float(array.min()), float(array.max())
    return Interval(defined=False) if np.isnan(lower) else Interval(lower, upper)


def _union(*ranges: Interval) -> Interval:
    return Interval(min(r.lower for r in ranges), max(r.upper for r in ranges))


def _intersection(a: Interval, b: Interval) -> Interval:
    return Interval(max(a.lower, b.lower), min(a.upper, b.upper))


def _add(a: Interval, b: Interval) -> Interval:
    return Interval(a.lower + b.lower, a.upper + b.upper)


def _negate(a: Interval) -> Interval:
    return Interval(-a.upper, -a.lower)


def _multiply(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0.0 for x in (a.lower, a.upper) for y in (b.lower, b.upper)]
    return Interval(min(corners), max(corners))


def _reciprocal(a: Interval) -> Interval:
    if a.lower >= 0:
        return Interval(np.divide(1.0, a.upper), np.divide(1.0, abs(a.lower)))
    return _negate(_reciprocal(_negate(a))) if a.upper <= 0 else Interval()


def _absolute(a: Interval) -> Interval:
    return Interval(max(a.lower, -a.upper, 0.0), max(a.upper, -a.lower))


def _power(base: Interval, exponent: Interval) -> Interval:
    if base.lower >= 0:
        return _RULES["Exp"](_multiply(_RULES["Log"](base), exponent))
    whole = exponent.lower == exponent.upper and exponent.lower % 1 == 0
    if whole and exponent.lower % 2 == 0:
        return _power(_absolute(base), exponent)
    return Interval(defined=whole)


def _increasing(f: Any, lower: float = -inf, upper: float = inf) -> Callable[..., Interval]:
    """The rule for a function that increases in each argument, and is defined on this range."""

    def rule(*ranges: Interval) -> Interval:
        if not all(lower <= r.lower and r.upper <= upper for r in ranges):
            return Interval(defined=False)
        return Interval(f(*(r.lower for r in ranges)), f(*(r.upper for r in ranges)))

    return rule


def _total(a: Interval) -> Interval:
    """The sum of any number of elements."""
    return Interval(0 if a.lower >= 0 else -inf, 0 if a.upper <= 0 else inf)


_RULES: dict[str, Any] = {
    "Abs": _absolute,
    "Add": lambda *ranges: reduce(_add, ranges),
    "ArcCos": lambda a: Interval(0, pi, a.within(-1, 1)),
    "ArcCosh": _increasing(np.arccosh, 1),
    "ArcSin": _increasing(np.arcsin, -1, 1),
    "ArcTan": _increasing(np.arctan),
    "ArcTanh": _increasing(np.arctanh, -1, 1),
    "Clip": _increasing(np.clip),
    "Cos": lambda a: Interval(-1, 1),
    "Erf": _increasing(special.erf),
    "Erfc": lambda a: _increasing(lambda x: special.erfc(-x))(_negate(a)),
    "Erfinv": _increasing(special.erfinv, -1, 1),
    "Exp": _increasing(np.exp),
    "Expm1": _increasing(np.expm1),
    "Identity": _union,
    "Log": _increasing(np.log, 0),
    "Log10": _increasing(np.log10, 0),
    "Log1p": _increasing(np.log1p, -1),
    "Log2": _increasing(np.log2, 0),
    "Maximum": _increasing(np.maximum),
    "Minimum": _increasing(np.minimum),
    "Mul": lambda *ranges: reduce(_multiply, ranges),
    "Neg": _negate,
    "Pow": _power,
    "Reciprocal": _reciprocal,
    "Second": lambda _, a: _union(a),
    "Sigmoid": _increasing(special.expit),
    "Sign": _increasing(np.sign),
    "Sin": lambda a: Interval(-1, 1),
    "Softplus": _increasing(lambda x: np.logaddexp(0, x)),
    "Sqr": lambda a: _multiply(_absolute(a), _absolute(a)),
    "Sqrt": _increasing(np.sqrt, 0),
    "Sub": lambda a, b: _add(a, _negate(b)),
    "Switch": lambda _, a, b: _union(a, b),
    "Tanh": _increasing(np.tanh),
    "TrueDiv": lambda a, b: _multiply(a, _reciprocal(b)),
}


def _apply(node: Apply, inputs: list[Interval]) -> Interval:
    op = core_op(node.op)
    if getattr(node.outputs[0].type, "dtype", "") == "bool":
        return Interval(0, 1)
    if not class_name(op) or has_complex_values(node):
        return Interval(0) if made_by(node.outputs[0]) == "Abs" else Interval()
    if isinstance(op, Elemwise):
        if is_a(op.scalar_op, "Cast"):
            whole = not node.outputs[0].type.dtype.startswith("float")
            return _increasing(np.trunc)(*inputs) if whole else _union(*inputs)
        return _RULES.get(class_name(op.scalar_op), lambda *_: Interval())(*inputs)
    if is_a(op, *ops.SELECTIONS):
        return _union(inputs[0])
    if is_a(op, *ops.JOINS) and inputs:
        return _union(*inputs[joined_inputs(op)])
    if is_a(op, "Softmax"):
        return Interval(0, 1)
    if is_a(op, *ops.SHAPES):
        return Interval(0, inf)
    if is_a(op, "Sum") or (is_a(op, "CumOp") and op.mode == "add"):
        return _total(inputs[0])
    if is_a(op, "Dot"):
        return _total(_multiply(*inputs))
    # The factor of a matrix that is not positive definite is NaN.
    return Interval(defined=not is_a(op, "Cholesky"))
