"""The parts of a Scan that is a plain forward recursion."""

from typing import Any

from pytensor.scan.op import Scan


def is_forward(op: Scan) -> bool:
    """Whether it has no stopping rule, and each state follows from earlier ones alone."""
    return not (op.info.n_mit_mot or op.info.as_while or op.info.n_untraced_sit_sot)


def taps(op: Scan) -> list[tuple[int, ...]]:
    """For each state, the lags at which the body reads it."""
    return [*op.info.mit_sot_in_slices, *op.info.sit_sot_in_slices]


def buffers(op: Scan, inputs: list[Any]) -> list[Any]:
    """For each state, the input that starts with its initial values."""
    return [*op.outer_mitsot(inputs), *op.outer_sitsot(inputs)]
