"""Whether two tables that hold the same values, in different orders, hold the same rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.model.data.observations import LOG_COINCIDENCE, is_distinctive, pair_hashes
from pymc_bftest.model.data.rows import ObservedRows


@dataclass(frozen=True)
class Match:
    """What the predictors say.

    Attributes
    ----------
    proved : bool
        They go with the same values in both tables, beyond coincidence.
    covered : bool
        One model sees nothing of a row but columns that match, so its evidence is the same for
        the other's data.
    refuted : bool
        Both tables have the same predictor, and it goes with other values.
    """

    proved: bool
    covered: bool
    refuted: bool


@dataclass(frozen=True, eq=False)
class _Column:
    raw: FloatArray
    outcome: IntArray
    is_predictor: bool = False

    @cached_property
    def ranks(self) -> IntArray:
        """So that a predictor matches itself in other units."""
        return _ranks(self.raw)

    @cached_property
    def key(self) -> int:
        return int(pair_hashes(self.outcome, self.ranks).sum())

    @cached_property
    def ordered(self) -> FloatArray:
        return np.sort(self.raw)


def ignores_order(rows: ObservedRows) -> bool:
    return rows.complete and not (rows.predictors or rows.places or rows.variable.any())


def match_rows(first: ObservedRows, second: ObservedRows) -> Match:
    split = bool(first.variable.any() or second.variable.any())
    (ours, our_spares), (theirs, their_spares) = (_columns(r, split) for r in (first, second))
    our_misses = _unmatched(ours, theirs + their_spares)
    if our_misses is None or (their_misses := _unmatched(theirs, ours + our_spares)) is None:
        return Match(proved=True, covered=False, refuted=False)
    return Match(
        proved=False,
        covered=(first.complete and not our_misses) or (second.complete and not their_misses),
        refuted=any(_is_same_predictor(a, b) for a in our_misses for b in their_misses),
    )


def _columns(rows: ObservedRows, split: bool) -> tuple[list[_Column], list[_Column]]:
    """Those that the model depends on, and those by which another model may be split."""
    outcome = _ranks(rows.values)
    own = [_Column(place, outcome) for place in rows.places]
    own += [_Column(predictor, outcome, is_predictor=True) for predictor in rows.predictors]
    spares = [_unlabelled(column.ranks, outcome) for column in own if split]
    if rows.variable.any():
        own.insert(0, _unlabelled(_ranks(rows.variable), outcome))
    return own, spares


def _unlabelled(groups: IntArray, outcome: IntArray) -> _Column:
    """Groups that are named by the values in them."""
    return _Column(_group_hashes(groups, outcome)[groups].astype(float), outcome)


def _group_hashes(groups: IntArray, labels: NDArray) -> NDArray[np.uint64]:
    sums = np.zeros(groups.max() + 1, np.uint64)
    np.add.at(sums, groups, pd.util.hash_array(labels + 1))
    return sums


def _unmatched(ours: list[_Column], theirs: list[_Column]) -> list[_Column] | None:
    """Our columns that have no match; or None, as soon as the matches are beyond coincidence.

    Each match refines the rows' labels, so the columns match jointly.
    """
    misses, log_chance = [], 0.0
    labels = [columns[0].outcome.astype(np.uint64) for columns in (ours, theirs) if columns]
    for column in ours:
        for candidate in (other for other in theirs if other.key == column.key):
            refined = [
                pair_hashes(x, c.ranks) for x, c in zip(labels, (column, candidate), strict=True)
            ]
            if refined[0].sum() != refined[1].sum():
                continue
            both = column.is_predictor and candidate.is_predictor
            alike = np.array_equal(column.ordered, candidate.ordered)
            informative = both and _is_informative(column, alike)
            if informative or alike or not both:
                log_chance += _log_chance(labels[0], column.ranks) if informative else 0
                labels = refined
                break
        else:
            misses.append(column)
        if log_chance < 2 * LOG_COINCIDENCE:  # squared, as many pairs of columns are tried
            return None
    return misses


def _is_informative(column: _Column, same_values: bool) -> bool:
    """Whether a match means anything. A column computed from the outcome matches by
    construction, and so do the ranks of one that sorts the outcome."""
    ranks, outcome = column.ranks, column.outcome
    monotone = any((np.diff(x[np.lexsort((x, outcome))]) >= 0).all() for x in (ranks, -ranks))
    follows = len(np.unique(pair_hashes(outcome, ranks))) == outcome.max() + 1
    if follows and (monotone or outcome.max() + 1 < len(outcome) / 2):
        return False
    return same_values or not monotone


def _log_chance(labels: NDArray[np.uint64], groups: IntArray) -> float:
    """Of this contingency table, if the labels were shuffled."""
    if len(np.unique(_group_hashes(groups, labels))) == 1:
        return 0.0  # the same in every group, as by design

    def log_orders(x: NDArray) -> float:
        return special.gammaln(np.unique(x, return_counts=True)[1] + 1).sum()

    margins = log_orders(labels) + log_orders(groups) - special.gammaln(len(labels) + 1)
    return margins - log_orders(pair_hashes(labels, groups))


def _is_same_predictor(first: _Column, second: _Column) -> bool:
    if not (first.is_predictor and second.is_predictor):
        return False
    if np.array_equal(first.raw, second.raw):
        return True
    return np.array_equal(first.ordered, second.ordered) and is_distinctive(first.ordered)


def _ranks(values: FloatArray) -> IntArray:
    return np.unique(values, return_inverse=True)[1]
