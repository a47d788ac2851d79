"""One evaluation of a model's graphs, with a note of how each array came about."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import compress, repeat
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Variable

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.model import ops
from pymc_bftest.model.batched.elementwise import cast
from pymc_bftest.model.batched.program import ShapeVariesError, Traced, placeholder, traced
from pymc_bftest.model.batched.tracing import Tracer
from pymc_bftest.model.compat import is_zero_sum_check, joined_inputs
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.ops import class_name, core_op, has_complex_values, operation_name


class Role(Enum):
    """What an operation does to its operands. Its other inputs are settings."""

    MOVE = auto()
    BROADCAST = auto()
    JOIN = auto()
    SCATTER = auto()
    ADD = auto()
    SUBTRACT = auto()
    NEGATE = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    SQUARE = auto()
    SWITCH = auto()
    CHECK = auto()
    SUM = auto()
    CUMSUM = auto()
    MATMUL = auto()
    SOLVE = auto()
    ELEMENTWISE = auto()
    ALL = auto()
    #: The states of a scan, and the equations that tie them to the scan's body.
    STATE = auto()
    RECURSION = auto()
    OTHER = auto()


FIRST, SECOND, EVERY, NONE = slice(0, 1), slice(1, 2), slice(None), slice(0)

#: By class name of the operation, or of its scalar operation: the role, and the operands.
ROLES: dict[str, tuple[Role, slice]] = {
    **dict.fromkeys(ops.MOVES, (Role.MOVE, FIRST)),
    **dict.fromkeys(ops.JOINS, (Role.JOIN, EVERY)),
    **dict.fromkeys(ops.CHECKS, (Role.CHECK, FIRST)),
    **dict.fromkeys(ops.SCATTERS, (Role.SCATTER, slice(2))),
    **dict.fromkeys(ops.MATRIX_PRODUCTS, (Role.MATMUL, EVERY)),
    **dict.fromkeys(ops.SOLVES, (Role.SOLVE, SECOND)),
    "Alloc": (Role.BROADCAST, FIRST),
    "Second": (Role.BROADCAST, SECOND),
    "Add": (Role.ADD, EVERY),
    "Sub": (Role.SUBTRACT, EVERY),
    "Neg": (Role.NEGATE, FIRST),
    "Mul": (Role.MULTIPLY, EVERY),
    "TrueDiv": (Role.DIVIDE, FIRST),
    "Sqr": (Role.SQUARE, FIRST),
    "Switch": (Role.SWITCH, slice(1, 3)),
    "Sum": (Role.SUM, FIRST),
    "CumOp": (Role.CUMSUM, FIRST),
    "All": (Role.ALL, NONE),
}
#: Roles whose settings may vary from point to point. Indices and shapes may not.
VARYING_SETTINGS = {Role.DIVIDE, Role.SWITCH, Role.CHECK, Role.SOLVE, Role.ELEMENTWISE, Role.ALL}


@dataclass(frozen=True)
class Step:
    """How ``output``, number ``position`` among the outputs of ``node``, was computed."""

    node: Apply
    inputs: list[Any]
    output: Traced
    position: int
    role: Role
    operands: list[Any]
    settings: list[Any]

    @property
    def op(self) -> Any:
        return core_op(self.node.op)


class Recording(Tracer):
    """Arrays are known by identity: the tracer computes each distinct one only once."""

    def __init__(self, density: ModelDensity) -> None:
        super().__init__()
        self.density = density
        self.inputs = [placeholder(a[..., 0]) for a in self.arrays(np.zeros((1, density.dim)))]
        self.steps: dict[Traced, Step] = {}
        self._given = {b.value: x for b, x in zip(density.blocks, self.inputs, strict=True)}
        self._roots = set(self.inputs)

    def record(self, graphs: Sequence[Variable]) -> list[Any]:
        try:
            with np.errstate(all="ignore"):
                return self.trace(graphs, self._given)
        except ShapeVariesError:
            raise UnsupportedModelError("A shape in the model depends on a parameter.") from None

    def arrays(self, points: FloatArray, present: Sequence[bool] | None = None) -> list[Any]:
        """The inputs of a program, from points that hold all blocks or only those ``present``."""
        arrays, start = [], 0
        for block in compress(self.density.blocks, present or repeat(True)):
            part = points[:, start : start + block.size].T.reshape(*block.shape, len(points))
            arrays.append(np.ascontiguousarray(cast(part, block.value.type.dtype)))
            start += block.size
        return arrays

    def evaluate(self, node: Apply, inputs: list[Any]) -> list[Any]:
        outputs = super().evaluate(node, inputs)
        for position, output in enumerate(outputs):
            if traced([output]) and output not in self.steps and output not in self._roots:
                self.steps[output] = Step(node, inputs, output, position, *_classify(node, inputs))
        return outputs


def _classify(node: Apply, inputs: list[Any]) -> tuple[Role, list[Any], list[Any]]:
    op = core_op(node.op)
    elementwise, name = class_name(op) == "Elemwise", operation_name(op)
    role, chosen = ROLES.get(name, (Role.ELEMENTWISE if elementwise else Role.OTHER, NONE))
    if name == "Pow" and not traced(inputs[1:]) and (inputs[1] == 2).all():
        role, chosen = Role.SQUARE, FIRST
    elif name == "Mul" and len(inputs) == 2 and inputs[0] is inputs[1]:
        return Role.SQUARE, inputs[:1], []
    elif role is Role.JOIN:
        chosen = joined_inputs(op)
    elif name == "Cast" and node.outputs[0].type.dtype.startswith("float"):
        role, chosen = Role.BROADCAST, FIRST

    positions = set(range(len(inputs))[chosen.start : chosen.stop])
    settings = [] if name == "Second" else [v for i, v in enumerate(inputs) if i not in positions]
    if role is Role.CHECK and is_zero_sum_check(op):
        settings = []  # ZeroSumNormal's transform meets this condition by construction
    if (
        (traced(settings) and role not in VARYING_SETTINGS)
        or (op is not node.op and role not in (Role.MOVE, Role.MATMUL, Role.SOLVE))
        or (role is Role.CUMSUM and op.mode != "add")
        or (role is Role.ALL and node.outputs[0].type.ndim)
        or getattr(op, "ignore_duplicates", False)
        or has_complex_values(node)
        or not name
    ):
        return Role.OTHER, [], inputs
    return role, inputs[chosen], settings
