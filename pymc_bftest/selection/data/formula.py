"""Turns a formula and a table into numeric columns grouped by term, for new data too."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pymc_bftest.arguments import FloatArray, IntArray, as_floats
from pymc_bftest.errors import BFTestError, InputError
from pymc_bftest.results import Record
from pymc_bftest.results.numbers import listed
from pymc_bftest.selection.data import factors, formula_terms
from pymc_bftest.selection.data.aliasing import Aliases
from pymc_bftest.selection.data.encoding import (
    Columns,
    finite_matrix,
    refuse_missing,
    refuse_saved_index,
)
from pymc_bftest.selection.data.formula_code import FormulaInput
from pymc_bftest.selection.data.formula_terms import Parsed, Term, plain_message
from pymc_bftest.tabular import as_table, refuse_totals, with_columns


@dataclass(frozen=True)
class FittedCoding:
    """The coding of the fitted rows. ``places`` are the matrix's columns, term after term."""

    spec: Any
    places: IntArray
    aliases: Aliases
    columns: Columns
    notes: list[str]
    levels: factors.Levels


@dataclass(frozen=True, kw_only=True, eq=False)
class Formula(Record, saved_as="Formula"):
    """A formula with the data that fix its levels, knots and centres."""

    formula: str
    #: What a dot stands for.
    available: list[str]
    data: pd.DataFrame
    levels: factors.Levels
    #: As in files of format 1: the order of the terms decides their columns, and none is left out.
    in_written_order: bool = True
    #: The levels of each categorical factor, such as ``C(a)``, so that printing evaluates nothing.
    coded_levels: factors.Levels | None = None

    @classmethod
    def of(cls, formula: str, table: pd.DataFrame, not_predictors: list[str]) -> "Formula":
        table = as_table("data", table.rename(columns=str))
        available = [name for name in table if name not in not_predictors]
        parsed = formula_terms.parse(formula, dict.fromkeys(table), available)
        formula_terms.containments(parsed.terms)
        used = parsed.columns_in(parsed.outcome + parsed.terms)
        data = table.loc[:, table.columns.isin(used)].reset_index(drop=True)
        refuse_missing(data)
        refuse_saved_index(data)
        refuse_totals("data", data.loc[:, data.columns.isin(parsed.columns_in(parsed.outcome))])
        levels = factors.factor_levels(data)
        codes = (parsed.factors.get(factor) for term in parsed.terms for factor in term)
        bare = {code.columns[0] for code in codes if code and code.is_name}
        factors.refuse_unusable_factors({k: v for k, v in levels.items() if k in bare}, data)
        factors.refuse_misspelt_levels(levels, data)
        made = cls(
            formula=formula, available=available, data=data, levels=levels, in_written_order=False
        )
        object.__setattr__(made, "coded_levels", made.coding.levels)
        return made

    def __getstate__(self) -> dict[str, Any]:
        """What was compiled from the text is compiled again."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _memory(self) -> dict[Any, Any]:
        return {}

    @cached_property
    def _parsed(self) -> Parsed:
        names = dict.fromkeys([*self.data, *self.available])
        return formula_terms.parse(self.formula, names, self.available)

    @contextmanager
    def _failing_clearly(self, part: str) -> Iterator[None]:
        from formulaic.errors import DataMismatchWarning

        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("error", DataMismatchWarning)
                yield
        except BFTestError:
            raise
        except Exception as error:  # the functions in a formula may raise anything
            raise InputError(f"{part} fails on these data: {plain_message(error)}") from error

    def _values(self, terms: list[Term], table: pd.DataFrame) -> dict[str, Any]:
        """Each factor of these terms."""
        columns = {
            name: pd.Series(
                factors.as_factor(column, self.levels[name])
                if name in self.levels
                else as_floats(repr(name), column).copy()
            )
            for name, column in table.items()
        }
        rows, values = FormulaInput(columns, len(table), self._memory), {}
        for label in dict.fromkeys(factor for term in terms for factor in term):
            if label in self._parsed.factors:
                with self._failing_clearly(f"{label!r} in the formula"):
                    values[label] = self._parsed.factors[label](rows)
        return values

    def _matrix(self, spec: Any, values: dict[str, Any], count: int) -> Any:
        with self._failing_clearly(f"The formula {self.formula!r}"):
            rows = pd.DataFrame(index=range(count))
            return spec.get_model_matrix(rows, context=values, na_action="raise")

    def _spec(self, terms: list[Term]) -> Any:
        from formulaic import SimpleFormula
        from formulaic.parser.types import Factor, Term

        def method(label: str) -> str:
            return "lookup" if label in self._parsed.factors else "literal"

        parts = ([Factor(f, eval_method=method(f)) for f in term] for term in terms)
        return SimpleFormula(list(map(Term, parts)), _ordering="none")

    def outcome(self) -> pd.Series:
        terms = self._parsed.outcome
        values, name = self._values(terms, self.data), ":".join(terms[0]) if terms else ""
        if len(terms) == 1 and isinstance(values.get(name), pd.Series):
            return values[name].rename(name)
        side = self._matrix(self._spec(terms), values, len(self.data))
        if side.shape[1] != 1:
            raise InputError(f"The left side of {self.formula!r} must be one column.")
        return pd.Series(side.to_numpy(float)[:, 0], name=name)

    @cached_property
    def coding(self) -> FittedCoding:
        terms, notes = self._parsed.terms, []
        values = self._values(terms, self.data)
        levels = _levels_of(values)
        coded = terms
        if not self.in_written_order:
            categorical = set(map(str, levels))
            if added := formula_terms.shared_margins(terms, categorical):
                terms = sorted([*terms, *added], key=len)
                notes.append(
                    f"{listed(map(':'.join, added))} is a term of its own, as it is part of "
                    "several interactions."
                )
            # Without its main effects, the coding of a:b would follow the order of a and b.
            lacking = formula_terms.lacking_margins(terms, categorical)
            coded = [tuple(sorted(term)) if lacking[term] > 1 else term for term in terms]
        side = self._matrix(self._spec([("1",), *coded]), values, len(self.data))
        found = list(side.model_spec.term_indices.values())[1:]
        names, widths = pd.Index(map(":".join, terms)), np.array(list(map(len, found)), np.intp)
        if not widths.all():
            raise InputError(f"{listed(names[widths == 0])} is constant or repeats other terms.")
        places = np.array([place for part in found for place in part], dtype=np.intp)
        table = pd.DataFrame(side).iloc[:, places]
        heredity = np.array(formula_terms.containments(terms), dtype=np.intp).reshape(-1, 2)
        columns = Columns(finite_matrix(table), table.columns, names, widths, heredity)
        suspect = (widths > 1) | np.array([len(term) > 1 for term in terms], dtype=bool)
        aliases = Aliases.among(columns, suspect & (not self.in_written_order))
        notes += aliases.notes(columns)
        columns = aliases.removed(columns)
        return FittedCoding(side.model_spec, places, aliases, columns, notes, levels)

    def columns(self, data: Any = None) -> Columns:
        coding = self.coding
        if data is None:
            return coding.columns
        needed = self.data.columns.isin(self._parsed.columns_in(self._parsed.terms))
        table = with_columns("The new data", data, self.data.columns[needed], as_text=True)
        refuse_missing(table)
        if self._depends_on_other_rows:
            raise InputError(
                f"In {self.formula!r} a row's value depends on the other rows, as with a rank or a "
                "lag, so new rows have none. Compute that term as a column of the data."
            )
        matrix = self._coded(table)
        coding.aliases.require_estimable(matrix)
        return replace(coding.columns, matrix=coding.aliases.kept(matrix), rows=table.index)

    def _coded(self, table: pd.DataFrame) -> FloatArray:
        values = self._values(self._parsed.terms, table)
        side = self._matrix(self.coding.spec, values, len(table))
        return finite_matrix(pd.DataFrame(side).iloc[:, self.coding.places])

    @cached_property
    def _depends_on_other_rows(self) -> bool:
        """Whether some fitted rows get other columns when they are coded without the rest."""
        if all(code.is_name for code in self._parsed.factors.values()):
            return False
        fitted, n = self.coding.columns.matrix, len(self.data)
        shuffled = np.random.default_rng(0).permutation(n)[: min(n // 2 + 1, 1000)]
        for rows in (shuffled, shuffled[:1]):
            try:
                again = self.coding.aliases.kept(self._coded(self.data.iloc[rows]))
            except InputError:
                return True
            if (np.abs(again - fitted[rows]) > 1e-8 * np.ptp(fitted, axis=0)).any():
                return True
        return False


def _levels_of(values: dict[str, Any]) -> factors.Levels:
    """The levels of the factors that are categorical, in the order of their coding."""
    levels: factors.Levels = {}
    for label, value in values.items():
        marks = getattr(value, "__formulaic_metadata__", None)
        value = getattr(value, "__wrapped__", value)
        declared = marks and marks.spans_intercept
        if isinstance(value, pd.Series) and (value.dtype.kind == "O" or declared):
            levels[label] = value.astype("category").cat.categories.tolist()
    return levels
