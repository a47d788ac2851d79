"""The conditions on parameters that the prior cannot be proved to meet."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import graph_inputs

from pymc_bftest.graph.audit.families import COVARIANCE, LAW, SETTING, is_a
from pymc_bftest.graph.audit.laws import MIXTURES, Law, Parameter, constant
from pymc_bftest.graph.audit.ranges import Ranges

#: A violation smaller than this, relative to one, is rounding.
ROUNDING = 1e-9


@dataclass(frozen=True)
class Condition:
    """``holds`` is a boolean scalar. ``in_mixture`` marks a failure that spares the other parts."""

    text: str
    holds: Variable
    in_mixture: bool = False


def open_conditions(law: Law, ranges: Ranges, *, in_mixture: bool = False) -> Iterator[Condition]:
    """The conditions of ``law`` and its components that ``ranges`` leaves in doubt."""
    for text, holds in own_conditions(law, ranges):
        yield Condition(text, holds, in_mixture)
    for part in (*law.components, *law.marginalised):
        yield from open_conditions(part, ranges, in_mixture=in_mixture or law.kind in MIXTURES)


def own_conditions(law: Law, ranges: Ranges) -> Iterator[tuple[str, Variable]]:
    if law.family is None or law.in_loop:
        return
    for parameter in law.parameters:
        if not _is_proved(parameter, ranges):
            yield f"{parameter.name} must be {parameter.domain.text}", _holds(parameter, ranges)
    for low, high in pairwise(law.family.increasing):
        below, above = law.values[low], law.values[high]
        if ranges(below).upper > ranges(above).lower:
            yield f"{low} must not exceed {high}", ~pt.any(below > above)


def _is_proved(parameter: Parameter, ranges: Ranges) -> bool:
    domain = parameter.domain
    if domain is COVARIANCE:
        return _is_gram_matrix(parameter.value)
    return domain in (LAW, SETTING) or ranges(parameter.value).within(domain.lower, domain.upper)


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


def _holds(parameter: Parameter, ranges: Ranges) -> Variable:
    value, domain = parameter.value, parameter.domain
    if domain is COVARIANCE:
        size = pt.abs(value).max(axis=(-2, -1), keepdims=True)
        padded = value + (ROUNDING * size + 1e-300) * pt.eye(value.shape[-1])
        pivots = pt.diagonal(pt.linalg.cholesky(padded), axis1=-2, axis2=-1)
        fails = ~pt.all(pivots > 0) & pt.all(size < 1e300)
    else:
        # Only a probability is commonly a difference, which rounding can push past its edge.
        slack = ROUNDING if domain.upper == 1 else 0.0
        fails = pt.any((value < domain.lower - slack) | (value > domain.upper + slack))
    # Unless something like a square root can be undefined, NaN is overflow far out in the prior.
    return ~fails if ranges(value).defined else ~(fails | pt.any(pt.isnan(value)))


def has_missing_values(condition: Condition) -> bool:
    roots = (v for v in graph_inputs([condition.holds]) if isinstance(v.type, pt.TensorType))
    return any(np.isnan(constant(root)).any() for root in roots)
