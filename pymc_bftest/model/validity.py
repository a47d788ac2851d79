"""The conditions on parameters that the prior cannot be proved to meet."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, graph_inputs, walk

from pymc_bftest.model.dists import MIXTURES, Dist, Parameter, constant, random_parents
from pymc_bftest.model.families import COVARIANCE, DIST, SETTING
from pymc_bftest.model.intervals import REARRANGING, Intervals
from pymc_bftest.model.ops import is_a

#: A violation smaller than this, relative to one, is rounding.
ROUNDING, MATRIX_ROUNDING = 1e-9, 1e-6


@dataclass(frozen=True)
class Condition:
    """A requirement on a distribution's parameters.

    Attributes
    ----------
    holds : Variable
        A boolean scalar.
    may_give_nan : bool
        Whether PyMC's log density can be NaN, rather than -inf, where it fails.
    in_mixture : bool
        Whether its failure spares the other components of a mixture.
    """

    text: str
    holds: Variable
    may_give_nan: bool
    in_mixture: bool = False


def open_conditions(
    dist: Dist, ranges: Intervals, *, in_mixture: bool = False
) -> Iterator[Condition]:
    """The conditions of ``dist`` and its components that ``ranges`` leaves in doubt."""
    for condition in own_conditions(dist, ranges):
        yield replace(condition, in_mixture=in_mixture)
    for part in (*dist.components, *dist.marginalised):
        yield from open_conditions(part, ranges, in_mixture=in_mixture or dist.kind in MIXTURES)


def own_conditions(dist: Dist, ranges: Intervals) -> Iterator[Condition]:
    if dist.family is None or dist.in_loop:
        return
    for parameter in dist.parameters:
        if not _is_proved(parameter, ranges):
            text = f"{parameter.name} must be {parameter.domain.text}"
            yield Condition(text, _holds(parameter, ranges), not ranges(parameter.value).defined)
    for low, high in pairwise(dist.family.increasing):
        below, above = dist.values[low], dist.values[high]
        if ranges(below).upper > ranges(above).lower:
            yield Condition(f"{low} must not exceed {high}", ~pt.any(below > above), True)


def custom_conditions(dist: Dist, data: Variable, ranges: Intervals) -> Iterator[Condition]:
    """Those that the hand-written density of an observed variable checks."""
    if dist.family is None and not (dist.formula is not None or dist.partial or dist.marginalised):
        yield from stated_conditions(pm.logp(dist.rv, data, warn_rvs=False), ranges, data)


def stated_conditions(
    log_density: Variable, ranges: Intervals, data: Variable | None = None
) -> Iterator[Condition]:
    """The inequalities in the parameter checks that ``pm.logp`` leaves in a graph."""
    for variable in ancestors([log_density], random_parents([log_density], shapes=True)):
        node = variable.owner
        if node is None or not is_a(node.op, "CheckParameterValue"):
            continue
        broken = [
            pt.any(below > above + ROUNDING)
            for below, above in _inequalities(node.inputs[1:])
            if ranges(below).upper > ranges(above).lower
            and random_parents([below, above])
            and data not in ancestors([below, above])
        ]
        if broken:
            # A check in a branch that is not taken, or in one of several summands, does no harm.
            fatal = pt.any(broken) & ~(log_density.sum() > -np.inf)
            yield Condition(f"it needs {node.op.msg}", ~fatal, may_give_nan=False)


def _inequalities(conditions: list[Variable]) -> Iterator[tuple[Variable, Variable]]:
    """The smaller and the larger side of each comparison that must hold."""

    def operation(variable: Variable) -> object:
        node = variable.owner
        return node and (node.op.scalar_op if is_a(node.op, "Elemwise") else node.op)

    def parts(variable: Variable) -> list[Variable]:
        joins = is_a(operation(variable), "All", "AND", "MakeVector", *REARRANGING)
        return variable.owner.inputs if joins else []

    for variable in walk(conditions, parts):
        if is_a(operation(variable), "LT", "LE", "GT", "GE"):
            left, right = variable.owner.inputs
            yield (left, right) if is_a(operation(variable), "LT", "LE") else (right, left)


def _is_proved(parameter: Parameter, ranges: Intervals) -> bool:
    domain = parameter.domain
    if domain is COVARIANCE:
        return _is_gram_matrix(parameter.value) and ranges(parameter.value).defined
    return domain in (DIST, SETTING) or ranges(parameter.value).within(domain.lower, domain.upper)


def _is_gram_matrix(matrix: Variable) -> bool:
    """Whether it is L @ L.T, which is how PyMC stores ``chol=``."""
    node = matrix.owner
    if node is not None and is_a(node.op, "DimShuffle"):
        return _is_gram_matrix(node.inputs[0])
    if node is None or not is_a(getattr(node.op, "core_op", node.op), "Dot"):
        return node is not None and is_a(node.op, "WishartRV")
    left, right = node.inputs
    return right.owner is not None and (
        is_a(right.owner.op, "DimShuffle") and right.owner.inputs[0] is left
    )


def _holds(parameter: Parameter, ranges: Intervals) -> Variable:
    value, domain = parameter.value, parameter.domain
    if domain is COVARIANCE:
        fails = _is_indefinite(value)
    else:
        # Only a probability is commonly a difference, which rounding can push past its edge.
        slack = ROUNDING if domain.upper == 1 else 0.0
        fails = pt.any((value < domain.lower - slack) | (value > domain.upper + slack))
    # NaN is invalid if something like a square root made it. Otherwise it is overflow or rounding
    # far out in the prior, where the model is still defined.
    behind = ancestors([value], blockers=random_parents([value], shapes=True))
    if causes := [_is_undefined(v) for v in behind if v in ranges.undefined]:
        fails |= pt.any(pt.isnan(value)) & pt.any(causes)
    return ~fails


def _is_indefinite(matrix: Variable) -> Variable:
    size = pt.abs(matrix).max(axis=(-2, -1), keepdims=True)
    padded = matrix + (MATRIX_ROUNDING * size + 1e-300) * pt.eye(matrix.shape[-1])
    pivots = pt.diagonal(pt.linalg.cholesky(padded), axis1=-2, axis2=-1)
    return ~pt.all(pivots > 0) & pt.all(size < 1e300)


def _is_undefined(variable: Variable) -> Variable:
    node = variable.owner
    if node is not None and is_a(getattr(node.op, "core_op", node.op), "Cholesky"):
        return _is_indefinite(node.inputs[0])
    given = [pt.any(pt.isnan(v)) for v in (node.inputs if node else [])]
    return pt.all([pt.any(pt.isnan(variable)), *(~nan for nan in given)])


def has_missing_values(condition: Condition) -> bool:
    roots = (v for v in graph_inputs([condition.holds]) if isinstance(v.type, pt.TensorType))
    return any(np.isnan(constant(root)).any() for root in roots)
