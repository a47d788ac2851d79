"""Checks on a computation, and what happens when one fails."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pymc_bftest.errors import DiagnosticError, UnreliableResultWarning
from pymc_bftest.results.storage import Record

type OnFailure = Literal["raise", "warn"]
ON_FAILURE = ("raise", "warn")


@dataclass(frozen=True, kw_only=True)
class Check(Record, saved_as="Check"):
    """One diagnostic: its value, its limit, and what to do if it is beyond the limit."""

    name: str
    value: float
    limit: float
    passed: bool
    advice: str = ""

    @classmethod
    def at_most(cls, name: str, value: float, limit: float, advice: str) -> "Check":
        return cls._judged(name, value, limit, bool(value <= limit), advice)

    @classmethod
    def at_least(cls, name: str, value: float, limit: float, advice: str) -> "Check":
        return cls._judged(name, value, limit, bool(value >= limit), advice)

    @classmethod
    def _judged(cls, name: str, value: float, limit: float, passed: bool, advice: str) -> "Check":
        advice = "" if passed else advice
        return cls(name=name, value=float(value), limit=float(limit), passed=passed, advice=advice)

    def __str__(self) -> str:
        value = f"{self.value:.0f}" if 100 <= abs(self.value) < 1e9 else f"{self.value:.3g}"
        return f"{self.name} {value} (limit {self.limit:g})"


def failures(checks: Sequence[Check]) -> str:
    """Each failed check with its advice; empty if none failed."""
    return " ".join(f"Failed: {check}. {check.advice}" for check in checks if not check.passed)


def verdict(checks: Sequence[Check]) -> str:
    if failed := failures(checks):
        return f"NOT RELIABLE. {failed}"
    return f"All checks passed: {', '.join(map(str, checks))}." if checks else ""


def enforce(checks: Sequence[Check], on_failure: OnFailure) -> None:
    """Raise, or under ``on_failure="warn"`` warn, if any check failed."""
    failed = failures(checks)
    if failed and on_failure == "raise":
        raise DiagnosticError(f'{failed} To see the number anyway, pass on_failure="warn".')
    if failed:
        package = str(Path(__file__).parent.parent)
        warnings.warn(failed, UnreliableResultWarning, skip_file_prefixes=(package,))
