"""Turns tables and formulas into numeric columns grouped by term, for new data too."""

import re
import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_bftest.arguments import FloatArray, IntArray, as_floats
from pymc_bftest.errors import InputError
from pymc_bftest.results import Record

_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}


@dataclass(frozen=True)
class Columns:
    """Predictors with one row an observation. Each term's columns are adjacent."""

    matrix: FloatArray
    labels: pd.Index
    terms: pd.Index
    widths: IntArray
    #: Rows of (child, parent).
    heredity: IntArray = field(default_factory=lambda: np.empty((0, 2), dtype=np.intp))


def as_table(X: Any, name: str) -> pd.DataFrame:
    """A DataFrame, without copying an array of floats. Unnamed columns are x0, x1 and so on."""
    if isinstance(X, pd.DataFrame):
        table = X
    elif isinstance(X, pd.Series):
        table = X.to_frame("x0" if X.name is None else X.name)
    elif isinstance(X, Mapping):
        try:
            table = pd.DataFrame(X)
        except ValueError as error:
            raise InputError(f"{name} must hold columns of equal length ({error}).") from error
    elif hasattr(X, "to_pandas"):
        return as_table(X.to_pandas(), name)
    else:
        array = as_floats(name, X.toarray() if sparse.issparse(X) else X)
        if array.ndim not in (1, 2):
            raise InputError(f"{name} must have rows and columns, not the shape {array.shape}.")
        array = array[:, None] if array.ndim == 1 else array
        table = pd.DataFrame(array, columns=[f"x{j}" for j in range(array.shape[1])], copy=False)
    if table.columns.has_duplicates:
        repeated = listed(table.columns[table.columns.duplicated()].unique())
        raise InputError(f"{name} has several columns named {repeated}. Rename them.")
    return (
        table.set_axis(table.columns.to_flat_index(), axis=1)
        if table.columns.nlevels > 1
        else table
    )


def listed(labels: Any, most: int = 8) -> str:
    labels = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    more = f" and {len(labels) - most} more" if len(labels) > most else ""
    return ", ".join(map(repr, labels[:most])) + more


def refuse_missing(table: pd.DataFrame) -> None:
    missing = table.isna().any(axis=0)
    if missing.any():
        raise InputError(
            f"Values are missing in {listed(table.columns[missing])}. Nothing is dropped for you: "
            "remove those rows or impute them."
        )


def factor_levels(table: pd.DataFrame) -> dict[Hashable, list[Any]]:
    """The levels that occur in each column of text or categories, the reference first."""
    levels = {}
    for position in np.flatnonzero([dtype.kind not in "biuf" for dtype in table.dtypes]):
        name, column = table.columns[position], table.iloc[:, position]
        if column.dtype.kind in "mMc":
            raise InputError(f"{name!r} has the type {column.dtype}. Convert it to real numbers.")
        if column.dtype != object or pd.api.types.infer_dtype(column) not in _NUMBERS:
            levels[name] = (
                column.astype("category").cat.remove_unused_categories().cat.categories.tolist()
            )
    return levels


def refuse_unusable_factors(levels: Mapping[Hashable, list[Any]], table: pd.DataFrame) -> None:
    n = len(table)
    for name, found in levels.items():
        if len(found) > 2 and not isinstance(table[name].dtype, pd.CategoricalDtype):
            _refuse_numbers_as_text(name, found)
        if len(found) < 2:
            raise InputError(f"{name!r} is constant, so it cannot explain anything. Remove it.")
        if len(found) > max(n / 2, 5):
            raise InputError(
                f"{name!r} is text or categories with {len(found)} levels in {n} rows. If it holds "
                "numbers, convert it with pd.to_numeric; if it identifies rows, remove it."
            )


def _refuse_numbers_as_text(name: Hashable, levels: list[Any]) -> None:
    """One stray "?" in a file makes a whole column text, which would then enter as a factor."""
    values = pd.Series(levels, dtype=object)
    words = values[pd.to_numeric(values.map(str), errors="coerce").isna()]
    if len(words) < len(values) / 2:
        others = f", and also {listed(words)}" if len(words) else ""
        raise InputError(
            f"{name!r} holds numbers as text{others}. For a slope, convert it with pd.to_numeric; "
            "for a factor, with .astype('category')."
        )


def _as_factor(column: pd.Series, levels: list[Any]) -> pd.Categorical:
    codes = pd.Index(levels, dtype=object).get_indexer(column.astype(object))
    if (codes < 0).any():
        # A saved result holds levels such as dates and intervals as their text.
        codes = pd.Index(map(str, levels)).get_indexer(column.astype(object).map(str))
    if (codes < 0).any():
        unseen = listed(column[codes < 0].unique())
        raise InputError(f"{column.name!r} has the level {unseen}, which the fitted data lacked.")
    return pd.Categorical.from_codes(codes, pd.Index(levels, dtype=object))


def _require(table: pd.DataFrame, names: pd.Index) -> pd.DataFrame:
    if table.columns.equals(names):
        return table
    if len(lacking := names[~names.isin(table.columns)]):
        raise InputError(f"The new data lack the column {listed(lacking)}.")
    return table[names]


def _finite(table: pd.DataFrame) -> FloatArray:
    matrix = (
        table.to_numpy(dtype=float, na_value=np.nan)
        if _has_objects(table)
        else table.to_numpy(float)
    )
    unusable = ~np.isfinite(matrix).all(axis=0)
    if unusable.any():
        raise InputError(
            f"{listed(table.columns[unusable])} has missing or infinite values. Nothing is dropped "
            "for you: remove those rows or impute them."
        )
    return matrix


def _has_objects(table: pd.DataFrame) -> bool:
    return any(not isinstance(dtype, np.dtype) or dtype.kind == "O" for dtype in set(table.dtypes))


@dataclass(frozen=True, kw_only=True, eq=False)
class Table(Record):
    """Each column is a term. A factor has an indicator for every level but its first."""

    #: By column name, the number of numeric columns that it makes.
    widths: pd.Series
    levels: dict[Hashable, list[Any]]

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Table":
        levels = factor_levels(table)
        refuse_missing(table[list(levels)])
        refuse_unusable_factors(levels, table)
        widths = np.ones(table.shape[1], dtype=np.intp)
        widths[[table.columns.get_loc(name) for name in levels]] = [
            len(v) - 1 for v in levels.values()
        ]
        return cls(widths=pd.Series(widths, index=table.columns), levels=levels)

    def columns(self, X: Any) -> Columns:
        terms, table = self.widths.index, as_table(X, "X")
        if not isinstance(X, pd.DataFrame | Mapping):  # no names: by position
            table = table.T if table.shape == (len(terms), 1) and len(terms) > 1 else table
            if table.shape[1] != len(terms):
                raise InputError(f"X must have {len(terms)} columns, not {table.shape[1]}.")
            table = table.set_axis(terms, axis=1)
        table = _require(table, terms)
        if self.levels:
            refuse_missing(table)
            table = pd.concat([self._expanded(column) for _, column in table.items()], axis=1)
        try:
            return Columns(_finite(table), table.columns, terms, self.widths.to_numpy())
        except (TypeError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"X must hold numbers where the fitted data did ({error}).") from error

    def _expanded(self, column: pd.Series) -> pd.DataFrame:
        if column.name not in self.levels:
            return column.reset_index(drop=True).to_frame()
        levels = self.levels[column.name]
        marks = _as_factor(column, levels).codes[:, None] == np.arange(1, len(levels))
        return pd.DataFrame(marks, columns=[f"{column.name}[{level}]" for level in levels[1:]])


@dataclass(frozen=True, kw_only=True, eq=False)
class Formula(Record):
    """A formula with the data that fix its levels, knots and centres."""

    formula: str
    #: What a dot stands for.
    available: list[str]
    data: pd.DataFrame
    levels: dict[Hashable, list[Any]]

    @classmethod
    def of(cls, formula: str, table: pd.DataFrame, not_predictors: list[str]) -> "Formula":
        import formulaic

        table = as_table(table.rename(columns=str), "data")
        if "1" in table and _mentions(formula, "."):
            raise InputError(
                "A formula reads the column named 1 as the intercept. Rename the columns, as with "
                "data.add_prefix('x')."
            )
        try:
            available = [name for name in table if name not in not_predictors]
            context = {"__formulaic_variables_available__": available}
            parsed = formulaic.Formula.from_spec(formula, context=context)
        except (formulaic.errors.FormulaicError, SyntaxError) as error:
            raise InputError(f"The formula {formula!r} could not be read: {error}") from error
        if not hasattr(parsed, "lhs") or isinstance(parsed.rhs, tuple):
            raise InputError(
                f"The formula must have the form 'y ~ a + b', not {formula!r}. For group-level "
                "terms, write a PyMC model with bft.SpikeAndSlab."
            )
        # Any column that the text mentions may be needed, whatever function it is inside.
        text = " ".join(
            factor.expr for term in (*parsed.lhs, *parsed.rhs) for factor in term.factors
        )
        data = table.loc[:, [_mentions(text, name) for name in table]].reset_index(drop=True)
        refuse_missing(data)
        levels = factor_levels(data)
        bare = {factor.expr for term in parsed.rhs for factor in term.factors}
        if "Intercept" in bare:
            raise InputError(
                "A formula keeps the name 'Intercept' for its own. Rename that column."
            )
        refuse_unusable_factors({name: levels[name] for name in levels if name in bare}, data)
        return cls(formula=formula, available=available, data=data, levels=levels)

    @cached_property
    def matrices(self) -> Any:
        import formulaic

        context = {"__formulaic_variables_available__": self.available}
        parsed = formulaic.Formula.from_spec(self.formula, context=context)
        return self._evaluate(parsed.get_model_matrix, self.data)

    def _evaluate(self, build: Any, table: pd.DataFrame) -> Any:
        import formulaic

        data = {
            name: _as_factor(column, self.levels[name])
            if name in self.levels
            else as_floats(repr(name), column)
            for name, column in table.items()
        }
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("error", formulaic.errors.DataMismatchWarning)
                return build(
                    pd.DataFrame(data, index=range(len(table))), context={}, na_action="raise"
                )
        except (formulaic.errors.FormulaicError, ValueError, Warning) as error:
            raise InputError(
                f"The formula {self.formula!r} fails on these data: {error}"
            ) from error

    def outcome(self) -> pd.Series:
        side = self.matrices.lhs
        (name, *others) = map(str, side.model_spec.formula)
        if name in self.levels and not others:
            return pd.Series(_as_factor(self.data[name], self.levels[name]), name=name)
        if side.shape[1] != 1:
            raise InputError(f"The left side of {self.formula!r} must be one column.")
        return pd.Series(side.to_numpy(float)[:, 0], name=name)

    def columns(self, data: Any = None) -> Columns:
        side = self.matrices.rhs
        spec = side.model_spec
        if data is not None:
            needed = self.data.columns[
                self.data.columns.isin(list(spec.variables_by_source.get("data", ())))
            ]
            table = _require(as_table(data, "The new data").rename(columns=str), needed)
            refuse_missing(table)
            side = self._evaluate(spec.get_model_matrix, table)
        places = {term: found for term, found in spec.term_indices.items() if term.degree}
        if len(places) == len(spec.term_indices):
            raise InputError(
                f"Every model has an intercept: remove the 0 or -1 from {self.formula!r}."
            )
        if empty := [str(term) for term, found in places.items() if not found]:
            raise InputError(f"{listed(empty)} is constant or repeats other terms. Remove it.")
        terms = sorted(places, key=lambda term: term.degree)
        table = pd.DataFrame(side).iloc[:, [place for term in terms for place in places[term]]]
        sets = [frozenset(term.factors) for term in terms]
        heredity = [
            (i, j)
            for i, child in enumerate(sets)
            if len(child) > 1
            for j in range(i)
            if sets[j] < child
        ]
        return Columns(
            _finite(table),
            table.columns,
            pd.Index(list(map(str, terms))),
            np.array([len(places[term]) for term in terms], dtype=np.intp),
            np.array(heredity, dtype=np.intp).reshape(-1, 2),
        )


def _mentions(text: str, name: str) -> bool:
    return name in text and re.search(rf"(?<!\w){re.escape(name)}(?![\w(])", text) is not None
