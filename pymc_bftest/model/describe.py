"""Each variable's distribution as text, much as its author wrote it."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import walk
from pytensor.tensor.elemwise import Elemwise

from pymc_bftest.model import ops
from pymc_bftest.model.dists import Dist, Parameter, constant, is_random
from pymc_bftest.model.families import DIST, SETTING
from pymc_bftest.model.ops import class_name, core_op, is_a, made_by

#: A longer expression is shown as f(its variables).
MAX_LENGTH = 60
MAX_OPERATIONS = 60
MAX_LISTED = 6

_OPERATORS = {
    **{"GT": (" > ", 0), "GE": (" >= ", 0), "LT": (" < ", 0), "LE": (" <= ", 0)},
    **{"Add": (" + ", 1), "Sub": (" - ", 1), "Mul": (" * ", 2), "TrueDiv": (" / ", 2)},
    **{"Dot": (" @ ", 2), "Pow": ("**", 4)},
}
_NEUTRAL = {"Add": "0", "Mul": "1"}
_NEGATION, _ATOM = 3, 5
#: PyMC adds these for broadcasting, types and checks, so they are left out of the text.
#: Saved results are matched by that text, so the list must not follow changes to `ops.IDENTITIES`.
_HIDDEN: tuple[str, ...] = ("Alloc", "Cast", "CheckAndRaise", "DimShuffle", "Identity")
_HIDDEN += ("SpecifyShape", "TensorFromXTensor", "ViewOp")


class Describer:
    """``names`` holds the variables to call by name: the model's random and named ones."""

    def __init__(self, names: Mapping[Variable, str]) -> None:
        self._names = names

    def dist(self, dist: Dist) -> str:
        components = iter(dist.components)
        arguments = [
            self.dist(next(components)) if p.domain is DIST else self._parameter(p)
            for p in dist.parameters
            if p.domain is not SETTING and not dist.in_loop
        ]
        text = f"{dist.name}({', '.join(arguments)})" if arguments else dist.name
        for hidden in dist.marginalised:
            text += f", with {hidden.rv.name or 'a variable'} ~ {self.dist(hidden)} marginalised"
        return text

    def expression(self, variable: Variable, *, exact: bool = False) -> str:
        """With ``exact``, different expressions never read the same, however long they are."""
        behind = list(walk([variable], self._sources))
        if len(behind) <= MAX_OPERATIONS:
            text = self._written(variable)[0]
            if len(text) <= MAX_LENGTH and not (exact and ("…" in text or "values" in text)):
                return text
        names = sorted(self._names[v] for v in behind if v in self._names)
        return f"f{'#' + self._fingerprint(behind) if exact else ''}({', '.join(names)})"

    def _sources(self, variable: Variable) -> list[Variable]:
        """The inputs that give it its values, as opposed to its shape."""
        if variable in self._names or variable.owner is None or is_random(variable):
            return []
        op, inputs = _operation(variable), variable.owner.inputs
        if is_a(op, "Second"):
            return inputs[1:]
        return inputs[:1] if is_a(op, *_HIDDEN) else inputs

    def _parameter(self, parameter: Parameter) -> str:
        value = parameter.value
        if parameter.key.startswith("1/"):
            value = _reciprocal(value)
        text = self.expression(value)
        return f"{parameter.name}={text}" if parameter.key.endswith("=") else text

    def _written(self, variable: Variable) -> tuple[str, int]:
        """The text, and how tightly it binds."""
        if variable in self._names or is_random(variable):
            return self._names.get(variable, variable.name or "…"), _ATOM
        node, op = variable.owner, _operation(variable)
        if is_a(op, "Second", *_HIDDEN):
            return self._written(*self._sources(variable))
        if not any(v in self._names or is_random(v) for v in walk([variable], self._sources)):
            return _numbers(constant(variable)), _ATOM
        name = class_name(op)
        if name == "Mul" and (precision := _precision_behind(variable)) is not None:
            return f"1 / sqrt({self._operand(precision, 0)})", _OPERATORS["TrueDiv"][1]
        if name in ops.INDEXING:
            return f"{self._operand(node.inputs[0], _ATOM)}[…]", _ATOM
        if name == "Neg":
            return f"-{self._operand(node.inputs[0], _NEGATION)}", _NEGATION
        if name in _OPERATORS:
            return self._infix(name, node.inputs)
        if name in ops.JOINS:
            return f"[{', '.join(self._operand(v, 0) for v in node.inputs)}]", _ATOM
        return f"{_function_name(op)}({', '.join(self._operand(v, 0) for v in node.inputs)})", _ATOM

    def _infix(self, name: str, inputs: list[Variable]) -> tuple[str, int]:
        sign, strength = _OPERATORS[name]
        parts = [self._written(v) for v in inputs]
        parts = [part for part in parts if part[0] != _NEUTRAL.get(name)] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        needed = [strength + (name == "Pow"), *[strength + 1] * (len(parts) - 1)]
        return sign.join(map(_bracketed, parts, needed)), strength

    def _operand(self, variable: Variable, strength: int) -> str:
        return _bracketed(self._written(variable), strength)

    def _fingerprint(self, variables: list[Variable]) -> str:
        digest = hashlib.sha256()
        for variable in variables:
            if variable in self._names or variable.owner is not None:
                digest.update(self._names.get(variable, str(_operation(variable))).encode())
            else:
                digest.update(str(np.asarray(constant(variable)).tolist()).encode())
        return digest.hexdigest()[:8]


def _bracketed(written: tuple[str, int], strength: int) -> str:
    text, own = written
    return text if own >= strength else f"({text})"


def _operation(variable: Variable) -> object:
    op = variable.owner and variable.owner.op
    return op.scalar_op if isinstance(op, Elemwise) else core_op(op)


def _function_name(op: object) -> str:
    if is_a(op, "CumOp"):
        return "cumsum" if getattr(op, "mode", "") == "add" else "cumprod"
    return type(op).__name__.lower()


def _precision_behind(product: Variable) -> Variable | None:
    """PyMC stores ``tau=t`` as a sigma of abs(t)**-0.5 * sign(t)."""
    power, sign = product.owner.inputs[0], product.owner.inputs[-1]
    if (made_by(power), made_by(sign)) != ("Pow", "Sign"):
        return None
    (base, exponent), [precision] = power.owner.inputs, sign.owner.inputs
    matches = made_by(base) == "Abs" and base.owner.inputs[0] is precision
    return precision if matches and np.all(constant(exponent) == -0.5) else None


def _reciprocal(value: Variable) -> Variable:
    while made_by(value) == "DimShuffle":
        value = value.owner.inputs[0]
    if made_by(value) == "Reciprocal":
        return value.owner.inputs[0]
    return 1 / value.astype("float64")


def _numbers(array: NDArray[Any] | None) -> str:
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
        return "…"
    if array.size and (array == array.flat[0]).all():
        return f"{array.flat[0]:.6g}"
    if array.size > MAX_LISTED:
        return f"[{array.size} values]"
    return f"[{', '.join(f'{x:.6g}' for x in array.flat)}]"
