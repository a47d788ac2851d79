"""Recognises generalised linear and mixed models, whose posteriors have no distant modes.

Given its scales, such a model is log-concave or nearly so. Any other model is explored for modes,
so the rules here err towards saying no.
"""

from enum import IntEnum

import numpy as np
import pymc as pm
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors, toposort

from pymc_bftest.model import ops
from pymc_bftest.model.dists import Dist, constant, read_dist


class _Form(IntEnum):
    """How an array depends on the free variables."""

    CONSTANT = 0
    #: Products, powers and sums of positive variables.
    SCALE = 1
    #: Linear in the other variables, given the scales.
    LINEAR = 2
    #: The exponential of one linear array; any other monotone function of one.
    EXPONENTIAL = 3
    LINKED = 4
    OTHER = 5


_PASSING = (*ops.IDENTITIES, *ops.CHECKS, *ops.MOVES, "Alloc", "Cast", "Identity")
_STACKING = (*ops.JOINS, *ops.SCATTERS, "Second")
_SUMS = ("Add", "Sub", "Neg", "Sum", "CumOp")
_POWERS = ("Abs", "Cholesky", "Pow", "Reciprocal", "Sign", "Sqr", "Sqrt")
_LINKS = ("Erf", "Erfc", "Exp", "Expm1", "Log", "Log1p", "Sigmoid", "Softmax", "Softplus")


def is_generalised_linear(model: pm.Model) -> bool:
    dists = {rv: read_dist(rv) for rv in model.basic_RVs}
    parts = [part for dist in dists.values() for part in dist.parts()]
    if model.potentials or not all(p.family and not p.family.makes_modes for p in parts):
        return False
    if any(dists[rv].discrete for rv in model.free_RVs):
        return False
    forms = {rv: _Form.SCALE if _is_scale(dists[rv]) else _Form.LINEAR for rv in model.free_RVs}
    parameters = [value for dist in dists.values() for value in dist.numeric_parameters()]
    inside = set(ancestors(parameters, model.basic_RVs))
    parents = {rv: {rv} for rv in model.free_RVs}
    for node in toposort(parameters, model.basic_RVs):
        if form := _form_of(node, [forms.get(each, _Form.CONSTANT) for each in node.inputs]):
            sets = [parents[each] for each in node.inputs if each in parents]
            of_factors = [any(dists[rv].kind != "LKJCholeskyCov" for rv in each) for each in sets]
            if len(sets) > 1 and ops.is_a(ops.core_op(node.op), *ops.MATRIX_PRODUCTS):
                form = _Form.OTHER if all(of_factors) else form  # as in a matrix factorisation
            elif ops.operation_name(node.op) == "Mul" and form > _Form.SCALE:
                form = form if sum(map(len, sets)) == len(set().union(*sets)) else _Form.OTHER
            forms |= dict.fromkeys(node.outputs, form)
            parents |= {output: set().union(*sets) for output in node.outputs}
    return all(forms.get(each) is not _Form.OTHER for each in inside.intersection(parameters))


def _is_scale(dist: Dist) -> bool:
    if dist.kind == "LKJCholeskyCov":
        return True
    lower: Variable = dist.bounds()[0]
    return (value := constant(lower)) is not None and bool(np.all(value >= 0))


def _form_of(node: Apply, inputs: list[_Form]) -> _Form:
    op, highest = getattr(node.op, "scalar_op", None), max(inputs, default=_Form.CONSTANT)
    op = op if ops.class_name(node.op) == "Elemwise" else ops.core_op(node.op)
    if not highest or ops.is_a(op, *ops.SHAPES):
        return _Form.CONSTANT
    first, others = inputs[0], max(inputs[1:], default=_Form.CONSTANT)
    varying = sum(form > _Form.SCALE for form in inputs)
    if ops.is_a(op, *ops.CHECKS) or (ops.is_a(op, *_PASSING) and not others):
        return first
    if ops.is_a(op, *_STACKING) and highest <= _Form.LINEAR:
        return highest
    if ops.is_a(op, *_SUMS) and getattr(op, "mode", "add") == "add":
        if highest > _Form.LINEAR:
            shifted = varying == 1 and not ops.is_a(op, "Sum", "CumOp")
            return max(highest, _Form.LINKED) if shifted else _Form.OTHER
        positive = min(inputs) is _Form.SCALE and not ops.is_a(op, "Sub", "Neg")
        return highest if positive else max(highest, _Form.LINEAR)
    if ops.is_a(op, "Mul") and varying <= 1:
        return highest
    if ops.is_a(op, *ops.MATRIX_PRODUCTS) and varying <= 1 and highest <= _Form.LINEAR:
        return highest
    if ops.is_a(op, "TrueDiv") and varying <= 1 and others is not _Form.LINEAR:
        return highest
    if ops.is_a(op, *_POWERS) and first is _Form.SCALE and not others:
        return first
    if ops.is_a(op, "Exp") and first <= _Form.LINEAR:
        return _Form.EXPONENTIAL
    if ops.is_a(op, "Log") and first in (_Form.SCALE, _Form.EXPONENTIAL):
        return _Form.LINEAR
    if ops.is_a(op, *_LINKS) or (ops.is_a(op, "Reciprocal", "Sqrt") and first > _Form.LINEAR):
        return max(first, _Form.LINKED)
    return _Form.OTHER
