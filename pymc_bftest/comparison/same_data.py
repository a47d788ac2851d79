"""Refuses to compare models of different data."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

from pymc_bftest.comparison.reordering import ignores_order, match_rows
from pymc_bftest.errors import DataMismatchError
from pymc_bftest.model.data.observations import digest
from pymc_bftest.model.data.rows import ObservedRows, read_rows
from pymc_bftest.model.intake import as_pymc_model
from pymc_bftest.results import Observations

_MEANINGS = {
    "totals": (
        "take different totals as given, as a Multinomial takes the sum of its counts and Poissons "
        "do not. Condition on the same totals in both."
    ),
    "trials": "count them out of different numbers of trials. Give both the same n.",
    "atoms": "give a probability, rather than a density, to different ones. Censor the same rows.",
    "censoring": "censor them on different sides. Give both the same bounds.",
}


@dataclass(frozen=True, eq=False)
class Compared:
    """One side of a comparison. A saved result has no ``model``."""

    name: str
    observations: Observations
    likelihood: Mapping[str, str]
    model: Any

    @property
    def outcomes(self) -> Observations:
        return self.observations.with_potentials or self.observations

    @property
    def is_unread(self) -> bool:
        """Whether all its data are in Potentials whose outcome is not known."""
        return not self.outcomes.size and bool(self.observations.potential_digests)

    @property
    def unread_arrays(self) -> tuple[str, ...]:
        """Hashes of the arrays in hand-written Potentials; in format 1, of those in any."""
        held = self.observations
        return held.potential_digests if held.unread_arrays is None else held.unread_arrays

    @cached_property
    def rows(self) -> ObservedRows | None:
        if self.model is None:
            return None
        rows = read_rows(as_pymc_model(self.model), list(self.likelihood))
        # pm.set_data may have changed the model since its evidence was found.
        return rows if digest(rows.values) == self.outcomes.ordered_digest else None


def check_same_data(sides: list[Compared]) -> list[str]:
    """Refuses any pair whose data differ; returns notes on differences that were accepted."""
    # A match is not transitive: a model that ignores order, or n, matches two that differ.
    notes = [note for pair in combinations(sides, 2) if (note := _compare(*pair))]
    return notes[: len(sides) - 1]


def _compare(first: Compared, second: Compared) -> str | None:
    both = f"'{first.name}' and '{second.name}'"
    if first.is_unread or second.is_unread:
        _check_unread(first, second)
        return (
            f"A hand-written Potential does not say what its outcome is. {both} hold the same "
            "array where an outcome could stand."
        )
    ours, theirs = first.outcomes, second.outcomes
    if first.observations == second.observations:
        return None
    both_observe = first.observations.size and second.observations.size
    if both_observe and (first.unread_arrays or second.unread_arrays):
        ours, theirs = first.observations, second.observations
    _check_values(first.name, ours, second.name, theirs)
    if first.observations.unread_outcomes and second.observations.unread_outcomes:
        _check_unread_arrays(first, second)
    if ours.ordered_digest == theirs.ordered_digest:
        return None
    if not (ours.variable_digests and ours.variable_digests == theirs.variable_digests):
        _check_order(first, second)
    return f"{both} observe the same values in different orders."


def _check_values(first: str, ours: Observations, second: str, theirs: Observations) -> None:
    both = f"'{first}' {list(ours.sizes)} and '{second}' {list(theirs.sizes)}"
    if ours.size != theirs.size:
        raise _mismatch(
            f"'{first}' has {ours.size} observed values {ours.sizes} and '{second}' has "
            f"{theirs.size} {theirs.sizes}. Fit both to the same rows, in the same form (not "
            "counts in one and trials in the other)."
        )
    if ours.digest != theirs.digest:
        raise _mismatch(
            f"{both} observe different values. Model the same outcome on the same scale: "
            "LogNormal for y, not Normal for log y."
        )
    if not -ours.n_undecided <= ours.n_discrete - theirs.n_discrete <= theirs.n_undecided:
        raise _mismatch(
            f"'{first}' gives {ours.n_discrete} of the values a probability and '{second}' gives "
            f"{theirs.n_discrete}; the rest get a density, which depends on the units. Make both "
            "likelihoods discrete, or both continuous."
        )
    for kind, cause in _MEANINGS.items():
        one, other = ours.meanings.get(kind), theirs.meanings.get(kind)
        # A Poisson has no n, and is a fair rival to a Binomial for the same counts.
        if one and other and one != other and (one[0] == other[0] or kind == "totals"):
            raise _mismatch(f"{both} observe the same values, but {cause}")


def _check_order(first: Compared, second: Compared) -> None:
    ours, theirs = first.outcomes, second.outcomes
    match = match_rows(first.rows, second.rows) if first.rows and second.rows else None
    if match and match.proved:
        return
    harmless = bool(match and match.covered) or any(
        side.rows and ignores_order(side.rows) for side in (first, second)
    )
    renamed = len(ours.sizes) == len(theirs.sizes) == 1 and ours.sizes != theirs.sizes
    if match and match.refuted:
        cause = "beside the same predictor, so a row has a different outcome in each model"
    elif ours.distinctive or theirs.distinctive or (harmless and not renamed):
        return
    else:
        cause = (
            "as two different variables can (ranks, or binary ones with equal totals), and no "
            "predictor that both models hold shows that the rows are the same"
        )
    raise _mismatch(
        f"'{first.name}' {list(ours.sizes)} and '{second.name}' {list(theirs.sizes)} observe the "
        f"same values in different orders, {cause}. Give both the same outcome, in the same order."
    )


def _check_unread(first: Compared, second: Compared) -> None:
    if first.is_unread and second.is_unread:
        _check_unread_arrays(first, second)
        return
    unread, known = (first, second) if first.is_unread else (second, first)
    # Values that are not distinctive were hashed in their order.
    hashes, held = {known.outcomes.digest, known.outcomes.ordered_digest}, unread.observations
    candidates = (held.unread_arrays and held.unread_outcomes) or hashes
    if not (hashes.intersection(unread.unread_arrays) and hashes.intersection(candidates)):
        raise _mismatch(
            f"the Potentials of '{unread.name}' do not hold the outcome of '{known.name}'. Fit "
            "both to the same rows, in the same order."
        )


def _check_unread_arrays(first: Compared, second: Compared) -> None:
    """One holds every array that the other does, or they share one that can be an outcome."""
    records = first.observations, second.observations
    by_order = all(record.unread_arrays is not None for record in records)
    ours, theirs = (
        set(r.unread_arrays or () if by_order else r.potential_digests) for r in records
    )
    shared = set(records[0].unread_outcomes) & set(records[1].unread_outcomes)
    if not (shared or ours <= theirs or theirs <= ours):
        raise _mismatch(
            f"the Potentials of '{first.name}' and '{second.name}' share no array that can be "
            "their outcome. Fit both to the same rows, on the same scale and in the same order."
        )


def _mismatch(cause: str) -> DataMismatchError:
    return DataMismatchError(
        f"The models' data differ: {cause} If you have accounted for the difference, as with a "
        "Jacobian in a likelihood Potential, pass assume_same_data=True."
    )
