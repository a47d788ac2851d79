"""The conditions on parameters that the prior cannot be proved to meet."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, graph_inputs, walk

from pymc_bftest.model.dists import MIXTURES, Dist, Parameter, constant, operation, random_parents
from pymc_bftest.model.families import COVARIANCE, DIST, SETTING
from pymc_bftest.model.intervals import Intervals
from pymc_bftest.model.ops import SELECTIONS, is_a
from pymc_bftest.numerics.machine import TINY

#: A violation smaller than this, relative to one, is rounding.
SLACK, MATRIX_SLACK = 1e-9, 1e-6


@dataclass(frozen=True)
class Condition:
    """A requirement on a distribution's parameters."""

    text: str
    #: A boolean scalar.
    holds: Variable
    #: Whether PyMC's log density can be NaN, rather than -inf, where it fails.
    may_give_nan: bool
    #: Whether its failure spares the other components of a mixture.
    in_mixture: bool = False


def open_conditions(
    dist: Dist, intervals: Intervals, *, in_mixture: bool = False
) -> Iterator[Condition]:
    """The conditions of ``dist`` and its components that ``intervals`` leaves in doubt."""
    for condition in own_conditions(dist, intervals):
        yield replace(condition, in_mixture=in_mixture)
    for part in (*dist.components, *dist.marginalised):
        yield from open_conditions(part, intervals, in_mixture=in_mixture or dist.kind in MIXTURES)


def own_conditions(dist: Dist, intervals: Intervals) -> Iterator[Condition]:
    if dist.family is None or dist.in_loop:
        return
    for parameter in dist.parameters:
        if not _is_proved(parameter, intervals):
            text = f"{parameter.name} must be {parameter.domain.text}"
            yield Condition(
                text, _holds(parameter, intervals), not intervals(parameter.value).defined
            )
    for low, high in pairwise(dist.family.increasing):
        below, above = dist.values[low], dist.values[high]
        if intervals(below).upper > intervals(above).lower:
            yield Condition(f"{low} must not exceed {high}", ~pt.any(below > above), True)


def custom_conditions(dist: Dist, data: Variable, intervals: Intervals) -> Iterator[Condition]:
    """Those that the hand-written density of an observed variable checks."""
    if dist.family is None and not (dist.formula is not None or dist.partial or dist.marginalised):
        yield from stated_conditions(pm.logp(dist.rv, data, warn_rvs=False), intervals, data)


def stated_conditions(
    log_density: Variable, intervals: Intervals, data: Variable | None = None
) -> Iterator[Condition]:
    """The inequalities in the parameter checks that ``pm.logp`` leaves in a graph."""
    for variable in ancestors([log_density], random_parents([log_density], shapes=True)):
        node = variable.owner
        if node is None or not is_a(node.op, "CheckParameterValue"):
            continue
        broken = [
            pt.any(below > above + SLACK)
            for below, above in _inequalities(node.inputs[1:])
            if intervals(below).upper > intervals(above).lower
            and random_parents([below, above])
            and data not in ancestors([below, above])
        ]
        if broken:
            # A check in a branch that is not taken, or in one of several summands, does no harm.
            fatal = pt.any(broken) & ~(log_density.sum() > -np.inf)
            yield Condition(f"it needs {node.op.msg}", ~fatal, may_give_nan=False)


def _inequalities(conditions: list[Variable]) -> Iterator[tuple[Variable, Variable]]:
    """The smaller and the larger side of each comparison that must hold."""

    def parts(variable: Variable) -> list[Variable]:
        joins = is_a(operation(variable), "All", "AND", "MakeVector", *SELECTIONS)
        return variable.owner.inputs if joins else []

    for variable in walk(conditions, parts):
        if is_a(operation(variable), "LT", "LE", "GT", "GE"):
            left, right = variable.owner.inputs
            yield (left, right) if is_a(operation(variable), "LT", "LE") else (right, left)


def _is_proved(parameter: Parameter, intervals: Intervals) -> bool:
    domain = parameter.domain
    if domain is COVARIANCE:
        return _is_gram_matrix(parameter.value) and intervals(parameter.value).defined
    return domain in (DIST, SETTING) or intervals(parameter.value).within(
        domain.lower, domain.upper
    )


def _is_gram_matrix(matrix: Variable) -> bool:
    """Whether it is L @ L.T, which is how PyMC stores ``chol=``."""
    if is_a(op := operation(matrix), "DimShuffle"):
        return _is_gram_matrix(matrix.owner.inputs[0])
    if not is_a(op, "Dot"):
        return is_a(op, "WishartRV")
    left, right = matrix.owner.inputs
    return is_a(operation(right), "DimShuffle") and right.owner.inputs[0] is left


def _holds(parameter: Parameter, intervals: Intervals) -> Variable:
    value, domain = parameter.value, parameter.domain
    if domain is COVARIANCE:
        fails = _is_indefinite(value)
    else:
        # Only a probability is commonly a difference, which rounding can push past its edge.
        slack = SLACK if domain.upper == 1 else 0.0
        fails = pt.any((value < domain.lower - slack) | (value > domain.upper + slack))
    # NaN is invalid if something like a square root made it. Otherwise it is overflow or rounding
    # far out in the prior, where the model is still defined.
    behind = ancestors([value], blockers=random_parents([value], shapes=True))
    if causes := [_is_undefined(v) for v in behind if v in intervals.undefined]:
        fails |= pt.any(pt.isnan(value)) & pt.any(causes)
    return ~fails


def _is_indefinite(matrix: Variable) -> Variable:
    size = pt.abs(matrix).max(axis=(-2, -1), keepdims=True)
    padded = matrix + (MATRIX_SLACK * size + TINY) * pt.eye(matrix.shape[-1])
    pivots = pt.diagonal(pt.linalg.cholesky(padded), axis1=-2, axis2=-1)
    return ~pt.all(pivots > 0) & pt.all(size < 1e300)


def _is_undefined(variable: Variable) -> Variable:
    node = variable.owner
    if node is not None and is_a(operation(variable), "Cholesky"):
        return _is_indefinite(node.inputs[0])
    given = [pt.any(pt.isnan(v)) for v in (node.inputs if node else [])]
    return pt.all([pt.any(pt.isnan(variable)), *(~nan for nan in given)])


def has_missing_values(condition: Condition) -> bool:
    roots = (v for v in graph_inputs([condition.holds]) if isinstance(v.type, pt.TensorType))
    return any(np.isnan(constant(root)).any() for root in roots)
