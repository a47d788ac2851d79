"""The one classification of PyTensor's operations, and how to tell which class an object has.

PyTensor's and PyMC's classes move between modules from version to version, and some are private, so
they are known by their name and their package. A class from anywhere else matches nothing, whatever
its name. Each graph analysis has its own rules, and attaches them to the kinds listed here.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Variable

_PACKAGES = ("pymc", "pytensor", "pymc_extras", "pymc_bart", "pymc_bftest")

#: Operations that return their first input, perhaps as another type or after checking it.
IDENTITIES = ("DeepCopyOp", "ScalarFromTensor", "SpecifyShape", "TensorFromScalar", "TypeCastingOp")
CHECKS = ("Assert", "CheckAndRaise", "CheckParameterValue")
#: Those that only move the elements of their first input. A reshape keeps each exactly once.
RESHAPES = ("DimShuffle", "JoinDims", "Reshape", "SplitDims")
INDEXING = ("AdvancedSubtensor", "Subtensor")
MOVES = (*RESHAPES, *INDEXING, "ExtractDiag", "Repeat", "Split")
#: Those whose every element is one of their first input's.
SELECTIONS = (*IDENTITIES, *CHECKS, *MOVES, "Alloc", "Max", "Min", "SortOp")
JOINS = ("Join", "MakeVector")
SCATTERS = ("AdvancedIncSubtensor", "IncSubtensor")
MATRIX_PRODUCTS = ("Dot", "StructuredDot")
SOLVES = ("CholeskySolve", "Solve", "SolveTriangular")
SOFTMAXES = ("LogSoftmax", "LogSumExp", "Softmax")
#: Those that mix elements along the axes in ``op.axis`` only.
ALONG_AXES = ("Argmax", "CAReduce", "CumOp", *SOFTMAXES)
#: Those that read their input's shape and not its values.
SHAPES = ("Shape", "Shape_i")
#: Those whose output's shape depends on the values of their inputs from this position on.
SIZED_BY = {"Nonzero": 0, "Unique": 0, "ARange": 0, "Eye": 0, "AllocEmpty": 0}
SIZED_BY |= {"Alloc": 1, "Repeat": 1, "Reshape": 1, "Split": 1}

#: Operations with steps: where their arguments cross, at whole numbers, or anywhere.
COMPARISONS = {"GE": np.greater_equal, "GT": np.greater, "LE": np.less_equal, "LT": np.less}
ROUNDINGS = ("Ceil", "Floor", "IntDiv", "RoundHalfAwayFromZero", "RoundHalfToEven", "Sign", "Trunc")
ALWAYS_STEPPED = ("Argmax", "ArgSortOp", "Mod", "SearchsortedOp")


class OpTable[T](dict[str, T]):
    """Rules by class name. ``@table.register(*names)`` adds a function."""

    def register(self, *names: str) -> Callable[[T], T]:
        def add(rule: T) -> T:
            self.update(dict.fromkeys(names, rule))
            return rule

        return add

    def find(self, op: object) -> T | None:
        """By its class or nearest base. None for a user's subclass, which may compute anything."""
        bases = filter(_is_known, type(op).__mro__ if class_name(op) else ())
        return next((self[kind.__name__] for kind in bases if kind.__name__ in self), None)


def _is_known(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in _PACKAGES


def is_a(thing: object, *class_names: str) -> bool:
    """``isinstance`` for any of these classes."""
    return any(kind.__name__ in class_names and _is_known(kind) for kind in type(thing).__mro__)


def class_name(op: object) -> str:
    """Empty for a user's own class."""
    return type(op).__name__ if _is_known(type(op)) else ""


def core_op(op: Any) -> Any:
    """The operation that a Blockwise applies to each item of a stack; any other, itself."""
    return getattr(op, "core_op", op)


def operation_name(op: Any) -> str:
    """`class_name`, of the scalar operation if ``op`` is elementwise."""
    return class_name(op.scalar_op if class_name(op) == "Elemwise" else op)


def made_by(variable: Variable) -> str:
    """The `operation_name` of its owner; empty if it has none."""
    return operation_name(variable.owner.op) if variable.owner else ""


def axes_of(op: Any, ndim: int) -> tuple[int, ...]:
    """The axes, none negative, along which one of `ALONG_AXES` acts on an array."""
    return tuple(range(ndim) if op.axis is None else (int(a) % ndim for a in np.ravel(op.axis)))


def failed_check_value(op: Any) -> float:
    """The log density after one of `CHECKS` has failed: -inf where PyMC says so, else NaN."""
    return -np.inf if getattr(op, "can_be_replaced_by_ninf", False) else np.nan


def has_complex_values(node: Apply) -> bool:
    types = (variable.type for variable in (*node.inputs, *node.outputs))
    return any(getattr(each, "dtype", "").startswith("complex") for each in types)
