"""What the results of `select` and `inclusion` share: a table of inclusion probabilities."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from pymc_bftest.arguments import IntArray, whole_number
from pymc_bftest.results.base import Result
from pymc_bftest.results.numbers import counted

#: An event that N independent draws all missed has probability below 3 / N, with 95% confidence.
RULE_OF_THREE = 3
PRINTED_TERMS, PRINTED_MODELS = 25, 5


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class InclusionTable(Result):
    """Each Series has one row a term. `Selection` and `Inclusion` describe them."""

    #: The Series that `summary` starts with.
    summary_columns: ClassVar[str]

    inclusion: pd.Series
    error: pd.Series
    prior_inclusion: pd.Series
    log_bf: pd.Series
    log_bf_error: pd.Series
    bound: pd.Series
    coef: pd.Series

    def __post_init__(self) -> None:
        if self.bound.dtype == bool:  # earlier files of a Selection mark lower bounds as True
            object.__setattr__(self, "bound", self.bound.map({True: "lower", False: ""}))

    @property
    def bf(self) -> pd.Series:
        """``exp(log_bf)``: for inclusion over exclusion."""
        with np.errstate(over="ignore"):
            return np.exp(self.log_bf).rename("bf")

    @property
    def median_model(self) -> list[Any]:
        """The terms whose inclusion probability is at least one half (Barbieri and Berger)."""
        return self._model_with(np.flatnonzero(self.inclusion >= 0.5))

    def summary(self) -> pd.DataFrame:
        """One row a term, with the attributes of these names, and what is known of its effect."""
        table = pd.DataFrame({name: getattr(self, name) for name in self.summary_columns.split()})
        return table.assign(**self._effects(), reliable=self.reliable)

    def top_models(self, count: int = 10) -> pd.DataFrame:
        """The most probable models: up to 100, or 1,000 for a `Selection` in closed form.

        Each has its ``terms``, ``size`` and ``probability``. An `Inclusion` adds ``error``, the
        standard error of ``probability``. A `Selection` adds ``log_bf`` over the model with no
        candidate term, ``log_bf_error``, and the ``correction`` that importance sampling made to
        it. Forced terms are in ``terms`` but not in ``size``.
        """
        return self._top_models(whole_number("count", count)).rename_axis("rank")

    @abstractmethod
    def _top_models(self, count: int) -> pd.DataFrame: ...

    @abstractmethod
    def _effects(self) -> dict[str, Any]:
        """The columns of `summary` on the coefficients."""

    def _model_with(self, rows: IntArray) -> list[Any]:
        """The terms of the smallest allowed model that has those in these rows."""
        return self.inclusion.index[rows].tolist()

    def _leading_rows(self) -> tuple[pd.DataFrame, str]:
        """The rows of `summary` to print, with ``bound`` as a sign, and a note on the others."""
        table, hidden = self.summary(), len(self.inclusion) - PRINTED_TERMS
        table = table.nlargest(PRINTED_TERMS, "inclusion") if hidden > 0 else table
        signs = table["bound"].map({"lower": "> ", "upper": "< ", "": ""})
        note = f"summary() also has {counted(hidden, 'less probable term')}." if hidden > 0 else ""
        return table.assign(bound=signs), note


def joined_terms(terms: Sequence[Hashable], most: int | None = None) -> str:
    shown = ", ".join(map(str, terms[:most])) or "(none)"
    return shown + ", ..." * (len(terms[:most]) < len(terms))
