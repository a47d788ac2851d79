"""Tells which of PyTensor's and PyMC's classes an object belongs to.

Those classes move between modules from version to version, and some are private, so they are known
by their name and their package. A class from anywhere else matches nothing, whatever its name.
"""

from typing import Any

from pytensor.graph.basic import Apply

_PACKAGES = ("pymc", "pytensor", "pymc_extras", "pymc_bart", "pymc_bftest")


def _is_known(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in _PACKAGES


def known_bases(thing: object) -> tuple[str, ...]:
    """Its class and that class's bases, less any of a user's own."""
    return tuple(kind.__name__ for kind in type(thing).__mro__ if _is_known(kind))


def is_a(thing: object, *class_names: str) -> bool:
    """``isinstance`` for any of these classes."""
    return any(kind.__name__ in class_names and _is_known(kind) for kind in type(thing).__mro__)


def class_name(op: object) -> str:
    """Empty for a user's own class."""
    return type(op).__name__ if _is_known(type(op)) else ""


def class_names(op: object) -> tuple[str, ...]:
    """`known_bases`, but none for a user's subclass, which may compute anything."""
    return known_bases(op) if _is_known(type(op)) else ()


def operation_name(op: Any) -> str:
    """`class_name`, of the scalar operation if ``op`` is elementwise."""
    return class_name(op.scalar_op if class_name(op) == "Elemwise" else op)


def has_complex_values(node: Apply) -> bool:
    types = (variable.type for variable in (*node.inputs, *node.outputs))
    return any(getattr(each, "dtype", "").startswith("complex") for each in types)
