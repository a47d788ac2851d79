"""Restates the log of a written probability so that it stays finite in the tails.

PyTensor does this for a few spellings, and which ones depends on its version. Here the probability
is first reduced to a + b F(z), for a known distribution function F, so any spelling will do.
"""

import math
from dataclasses import dataclass

import pytensor.tensor as pt
from pymc.distributions.dist_math import normal_lcdf
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from pymc_bftest.model.ops import made_by


@dataclass(frozen=True)
class _Summand:
    """``weight`` times F(z), given by log F(z) and log(1 - F(z))."""

    weight: float
    log_cdf: Variable
    log_survival: Variable


def on_log_scale(graph: Variable) -> Variable:
    """``graph`` itself if there is nothing to restate. Its constants must have been folded."""
    restated = {}
    for variable in ancestors([graph]):
        name = made_by(variable)
        if name in ("Log", "Log1p") and (form := _affine(variable.owner.inputs[0])):
            stable = _log_of(form[0] + (name == "Log1p"), form[1])
            if stable is not None:
                restated[variable] = variable.type.filter_variable(stable.astype(variable.dtype))
    return graph_replace(graph, restated, strict=False) if restated else graph


def _log_of(offset: float, summands: list[_Summand]) -> Variable | None:
    """The log of the sum, if that is a multiple of F, of 1 - F or of a difference of two Fs."""
    match sorted(summands, key=lambda summand: summand.weight):
        case [only] if only.weight > 0 and offset == 0:
            return math.log(only.weight) + only.log_cdf
        case [only] if only.weight < 0 and offset == -only.weight:
            return math.log(offset) + only.log_survival
        case [low, high] if high.weight == -low.weight > 0 and offset == 0:
            # The probability of an interval, from whichever tail is nearer.
            below = high.log_cdf + pt.log1mexp(low.log_cdf - high.log_cdf)
            above = low.log_survival + pt.log1mexp(high.log_survival - low.log_survival)
            in_upper_tail = high.log_survival < -math.log(2)
            return math.log(high.weight) + pt.switch(in_upper_tail, above, below)
    return None


def _affine(x: Variable, factor: float = 1.0) -> tuple[float, list[_Summand]] | None:
    """``factor * x`` as a number plus summands, if it has that form."""
    if (number := _number(x)) is not None:
        return factor * number, []
    if x.owner is None:
        return None
    name, inputs = made_by(x), x.owner.inputs
    numbers = [_number(each) for each in inputs]
    if name in ("Add", "Sub", "Neg"):
        signs = {"Add": [1] * len(inputs), "Sub": [1, -1], "Neg": [-1]}[name]
        parts = [_affine(each, factor * sign) for each, sign in zip(inputs, signs, strict=True)]
        known = [part for part in parts if part]
        whole = sum(part[0] for part in known), [s for part in known for s in part[1]]
        return whole if len(known) == len(parts) else None
    if name == "Mul" and numbers.count(None) == 1:
        product = math.prod(number for number in numbers if number is not None)
        return _affine(inputs[numbers.index(None)], factor * product)
    if name == "TrueDiv" and numbers[1]:
        return _affine(inputs[0], factor / numbers[1])
    return _distribution_function(name, inputs[0], factor)


def _distribution_function(
    name: str, z: Variable, factor: float
) -> tuple[float, list[_Summand]] | None:
    if name in ("Sigmoid", "Tanh"):
        offset, weight, z = (0, 1, z) if name == "Sigmoid" else (-1, 2, 2 * z)
        logs = -pt.softplus(-z), -pt.softplus(z)
    elif name in ("Erf", "Erfc"):
        offset, weight, z = (-1, 2, z) if name == "Erf" else (0, 2, -z)
        logs = normal_lcdf(0.0, math.sqrt(0.5), z), normal_lcdf(0.0, math.sqrt(0.5), -z)
    elif name in ("Exp", "Expm1"):
        offset, weight = -(name == "Expm1"), 1
        logs = z, pt.log1mexp(z)
    else:
        return None
    return factor * offset, [_Summand(factor * weight, *logs)]


def _number(x: Variable) -> float | None:
    is_number = isinstance(x, Constant) and x.data.size == 1 and x.data.dtype.kind in "biuf"
    return float(x.data.item()) if is_number else None
