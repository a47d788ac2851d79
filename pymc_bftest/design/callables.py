"""The general form: one function that makes data, and one that tests them."""

import math
from collections.abc import Mapping, Sized
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from pymc_bftest.design.rates import Theory
from pymc_bftest.design.studies import OneAtATime, Study, UsageError
from pymc_bftest.errors import DiagnosticError, InputError
from pymc_bftest.results.checks import failures


class Callables(OneAtATime, Study):
    """With ``longest``, data are made at that size, and the test sees their first n rows."""

    def __init__(
        self,
        test: Any,
        simulate: Any,
        regime: str | None,
        longest: int | None = None,
    ) -> None:
        if not callable(test) or not callable(simulate):
            raise InputError(
                "Give a declared design, such as bft.design.TTest(), or two functions: test(data), "
                "which returns a Bayes factor, and simulate(rng, n), which returns data."
            )
        self._test, self._simulate, self._regime, self._longest = test, simulate, regime, longest
        self.title = f"the function {name_of(test)}"
        self.truth = f"data from the function {name_of(simulate)}"
        self.true_side = regime and ("null" if regime == "null" else "alternative")

    def simulate(self, rng: np.random.Generator, n: int) -> Any:
        return self._simulate(rng, n)

    def analyse(self, data: Any, n: int, rng: np.random.Generator) -> dict[str, float]:
        seen = data if self._longest is None else first_rows(data, n, self._longest)
        return read_bayes_factor(self._test(seen))

    def theory(self, rng: np.random.Generator) -> Theory:
        return Theory.unknown(self._regime, "a rate needs a declared design, such as a ModelPair")


def name_of(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


def read_bayes_factor(returned: Any) -> dict[str, float]:
    """From a result, or from a plain number, which is the Bayes factor itself."""
    if isinstance(returned, np.ndarray) and returned.size == 1:
        returned = returned.item()
    if isinstance(returned, Real) and not isinstance(returned, bool) and not float(returned) < 0:
        return {"log_bf": math.log(returned) if returned != 0 else -math.inf, "error": 0.0}
    if np.size(getattr(returned, "log_bf", ())) != 1:
        got = returned if isinstance(returned, Real) else f"a {type(returned).__name__}"
        raise UsageError(
            f"test must return one Bayes factor, but returned {got}. Return a result such as that "
            "of bft.ttest, or the Bayes factor itself as a number: not its logarithm, or an array."
        )
    if failed := failures(getattr(returned, "checks", ())):
        raise DiagnosticError(failed)
    if getattr(returned, "reliable", True) is False:
        raise DiagnosticError("The test marked its result as not reliable.")
    error = math.inf if getattr(returned, "bound", None) else getattr(returned, "error", 0.0)
    return {"log_bf": np.asarray(returned.log_bf).item(), "error": np.asarray(error).item()}


def first_rows(data: Any, n: int, total: int) -> Any:
    """The first n of ``total`` rows, of an array or table, or of each in a tuple or dict."""
    if isinstance(data, Mapping):
        return {name: first_rows(part, n, total) for name, part in data.items()}
    if isinstance(data, tuple):
        parts = [first_rows(part, n, total) for part in data]
        return data._make(parts) if hasattr(data, "_make") else tuple(parts)
    # Not every library's columns have a shape, but all have a length.
    sized = isinstance(data, Sized) and not isinstance(data, str) and getattr(data, "ndim", 1) > 0
    rows = data.shape[0] if sparse.issparse(data) else len(data) if sized else None
    if rows != total:
        got = f"a {type(data).__name__}" if rows is None else f"{rows:,} rows"
        raise UsageError(
            f"Data for repeated looks must have one row for each of the {total:,} observations, "
            f"not {got}. Give an array or table, or a tuple or dict of them, and no "
            "summary statistics."
        )
    return getattr(data, "iloc", data)[:n]
