"""Turns a table into numeric columns grouped by term, for new data too."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import InputError
from pymc_bftest.results import Record
from pymc_bftest.results.numbers import listed
from pymc_bftest.selection.data import factors
from pymc_bftest.tabular import with_columns


@dataclass(frozen=True)
class Columns:
    """Predictors with one row an observation. Each term's columns are adjacent."""

    matrix: FloatArray
    labels: pd.Index
    terms: pd.Index
    widths: IntArray
    #: Rows of (child, parent).
    heredity: IntArray = field(default_factory=lambda: np.empty((0, 2), dtype=np.intp))
    rows: pd.Index | None = None


def refuse_missing(table: pd.DataFrame) -> None:
    missing = table.isna().to_numpy()
    if len(table) > 1 and missing.all(axis=0).any():
        empty = listed(table.columns[missing.all(axis=0)])
        raise InputError(f"Every value is missing in {empty}. Remove that column, or fill it in.")
    if missing.any():
        raise InputError(
            f"Values are missing in {listed(table.columns[missing.any(axis=0)])}, the first in the "
            f"row at position {missing.any(axis=1).argmax()}. Nothing is dropped for you: remove "
            "those rows or impute them."
        )


def refuse_saved_index(table: pd.DataFrame) -> None:
    """pandas and polars give these names to the row numbers that DataFrame.to_csv() writes."""
    for name in ("Unnamed: 0", ""):
        if name in table and table[name].dtype.kind in "iu" and table[name].is_unique:
            raise InputError(
                f"The column {name!r} looks like the row numbers of a saved table. Remove it, or "
                "if it is a predictor, give it a name."
            )


def finite_matrix(table: pd.DataFrame) -> FloatArray:
    plain = all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in set(table.dtypes))
    matrix = table.to_numpy(float) if plain else table.to_numpy(float, na_value=np.nan)
    unusable = ~np.isfinite(matrix).all(axis=0)
    if unusable.any():
        if len(table) > 1 and np.isnan(matrix).all(axis=0).any():
            refuse_missing(table)
        raise InputError(
            f"{listed(table.columns[unusable])} has missing or infinite values. Nothing is dropped "
            "for you: remove those rows or impute them."
        )
    return matrix


@dataclass(frozen=True, kw_only=True, eq=False)
class Table(Record, saved_as="Table"):
    """Each column is a term. A factor has an indicator for every level but its first."""

    #: By column name, the number of numeric columns that it makes.
    widths: pd.Series
    levels: factors.Levels

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Table":
        refuse_saved_index(table)
        levels = factors.factor_levels(table)
        refuse_missing(table[list(levels)])
        factors.refuse_unusable_factors(levels, table)
        factors.refuse_misspelt_levels(levels, table)
        widths = np.ones(table.shape[1], dtype=np.intp)
        for name, found in levels.items():
            widths[table.columns.get_loc(name)] = len(found) - 1
        return cls(widths=pd.Series(widths, index=table.columns), levels=levels)

    def columns(self, X: Any) -> Columns:
        terms = self.widths.index
        table = with_columns("X", X, terms)
        rows = table.index
        if self.levels:
            refuse_missing(table)
            table = pd.concat([self._expanded(column) for _, column in table.items()], axis=1)
        try:
            matrix = finite_matrix(table)
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(f"X must hold numbers where the fitted data did ({error}).") from error
        return Columns(matrix, table.columns, terms, self.widths.to_numpy(), rows=rows)

    def _expanded(self, column: pd.Series) -> pd.DataFrame:
        if column.name not in self.levels:
            return column.reset_index(drop=True).to_frame()
        levels = self.levels[column.name]
        marks = factors.as_factor(column, levels).codes[:, None] == np.arange(1, len(levels))
        return pd.DataFrame(marks, columns=[f"{column.name}[{level}]" for level in levels[1:]])
