"""The levels of text and category columns, and the refusal of those that may be typing slips."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from pymc_bftest.errors import InputError
from pymc_bftest.results.numbers import listed

type Levels = dict[Hashable, list[Any]]

_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
#: Digits with any marks for decimals and thousands, and any sign, bound, bracket or currency.
_TYPED_NUMBER = re.compile(
    r"[-+<>\u2264\u2265=~(']*(?:[a-z]{0,2}¤|usd|eur|gbp|chf)?[-+(]?"
    r"[.,]?\d[\d.,'_·\u066b\u066c]*(?:e[-+]?\d+)?(?:[%‰¤]|usd|eur|gbp|chf)?[-)]?"
)
_DASHES = re.compile(r"[\u2010-\u2015\u2212]")
#: Accents, and a terminal's colour codes.
_INVISIBLE = re.compile(r"[\u0300-\u036f]|\x1b\[[\d;]*m")
#: Quotes around a label, a stop after it, and what joins its words. "A-" and "A*" keep their signs.
_PUNCTUATION = re.compile(r"""^["'“‘]+|["'“”.,;]+$|(?<=[^\W\d])[-_](?=[^\W\d])""")


def factor_levels(table: pd.DataFrame) -> Levels:
    """The levels that occur in each column of text or categories, the reference first."""
    levels = {}
    for position in np.flatnonzero([dtype.kind not in "biuf" for dtype in table.dtypes]):
        name, column = table.columns[position], table.iloc[:, position]
        if column.dtype.kind in "mMc":
            raise InputError(f"{name!r} has the type {column.dtype}. Convert it to real numbers.")
        if _is_declared(column) or pd.api.types.infer_dtype(column) not in _NUMBERS:
            try:
                found = column.astype("category").cat.remove_unused_categories()
            except (TypeError, NotImplementedError) as error:
                raise InputError(
                    f"{name!r} must hold one number or label in each row ({error})."
                ) from error
            levels[name] = found.cat.categories.tolist()
    return levels


def _is_declared(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def _normal_form(level: Any) -> str:
    """A level without its case, spaces, accents, Unicode form and outer punctuation."""
    text = _INVISIBLE.sub("", unicodedata.normalize("NFKD", str(level))).casefold()
    text = _DASHES.sub("-", text).replace("’", "'")
    text = "".join(c for c in text if unicodedata.category(c) not in ("Zs", "Zl", "Zp", "Cf", "Cc"))
    return _PUNCTUATION.sub("", text) or text


def refuse_misspelt_levels(levels: Levels, table: pd.DataFrame) -> None:
    for name, found in levels.items():
        if _is_declared(table[name]):
            continue
        spellings = defaultdict(list)
        for level in found:
            spellings[_normal_form(level)].append(level)
        way_out = "or if they are meant, declare the column with .astype('category')."
        if "" in spellings:
            raise InputError(
                f"{name!r} has the blank values {listed(spellings[''])}. Remove those rows or fill "
                f"them in, {way_out}"
            )
        if alike := [group for group in spellings.values() if len(group) > 1]:
            groups = "; ".join(" and ".join(_distinctly(group[:4])) for group in alike[:4])
            raise InputError(
                f"{name!r} has values that differ only by case, spaces, accents, punctuation or "
                f"Unicode form: {groups}. Spell them alike, as with .str.strip().str.lower(), "
                + way_out
            )


def _distinctly(levels: list[Any]) -> list[str]:
    """With escapes for those that would look the same."""
    looks = {unicodedata.normalize("NFKC", repr(level)) for level in levels}
    return list(map(repr if len(looks) == len(levels) else ascii, levels))


def refuse_unusable_factors(levels: Levels, table: pd.DataFrame) -> None:
    n = len(table)
    for name, found in levels.items():
        if not _is_declared(table[name]):
            _refuse_numbers_as_text(name, found)
        if len(found) < 2:
            raise InputError(f"{name!r} is constant, so it cannot explain anything. Remove it.")
        if len(found) > max(n / 2, 5):
            raise InputError(
                f"{name!r} is text or categories with {len(found)} levels in {n} rows, such as "
                f"{listed(found[:3])}. If it holds numbers, convert it with pd.to_numeric; if it "
                "identifies rows, remove it."
            )


def _refuse_numbers_as_text(name: Hashable, levels: list[Any]) -> None:
    """One "?" in a file makes a whole column text, which would then enter as a factor."""

    def is_number(level: Any) -> bool:
        text = "".join("¤" if unicodedata.category(c) == "Sc" else c for c in _normal_form(level))
        return _TYPED_NUMBER.fullmatch(text) is not None

    numbers = [level for level in levels if is_number(level)]
    if len(numbers) > max(len(levels) / 2, 1):
        words = [level for level in levels if not is_number(level)]
        others = f", and also {listed(words)}" if words else ""
        raise InputError(
            f"{name!r} holds numbers as text, such as {listed(numbers[:3])}{others}. For a slope, "
            "convert it with pd.to_numeric, or read the file with decimal=, thousands= or "
            "na_values=; for a factor, use .astype('category')."
        )


def as_factor(column: pd.Series, levels: list[Any]) -> pd.Categorical:
    codes = pd.Index(levels, dtype=object).get_indexer(column.astype(object))
    if (codes < 0).any():
        # A saved result holds levels such as dates and intervals as their text.
        codes = pd.Index(map(str, levels)).get_indexer(column.astype(object).map(str))
    if (codes < 0).any():
        raise InputError(
            f"{column.name!r} has the level {listed(column[codes < 0].unique())}, which the fitted "
            f"data lacked. They had {listed(levels, 20)}."
        )
    return pd.Categorical.from_codes(codes, pd.Index(levels, dtype=object))
