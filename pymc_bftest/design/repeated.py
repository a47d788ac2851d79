"""What planning, calibration and monitoring share: many Bayes factors, read against thresholds."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import InputError
from pymc_bftest.results import Hypothesis, Result
from pymc_bftest.results.numbers import counted
from pymc_bftest.results.rendering import Block, Heading, spaced_rows

LISTED_REASONS = 10


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RepeatedTest(Result):
    """One test run on many data sets. ``log_bf`` is NaN where it failed; ``failures`` says why."""

    title: str
    alternative: Hypothesis
    null: Hypothesis
    log_bf: FloatArray
    failures: pd.DataFrame

    @property
    def n_failed(self) -> int:
        """Over all the sample sizes."""
        return int(self.failures["count"].sum())

    def _failures(self, treatment: str, noun: str = "simulation") -> list[Block]:
        reasons = [f"{count:,} × {why}" for why, count in self.failures.itertuples(index=False)]
        return [f"{counted(self.n_failed, noun)} failed. {treatment}", reasons] if reasons else []

    def _method(self, numerical_error: float, random_seed: int | None) -> list[Block]:
        blocks: list[Block] = []
        for role, side in (("Numerator", self.alternative), ("Denominator", self.null)):
            if side.statement or side.priors:
                blocks += side.specification(role)
        seed = "" if random_seed is None else f" Random seed: {random_seed}."
        error = f"The largest error reported for a log Bayes factor is {numerical_error:.2g}."
        return [*blocks, Heading("Computation"), error + seed]


def rows_by_n(table: pd.DataFrame) -> pd.DataFrame:
    return spaced_rows(table).rename(index="n = {:,}".format).rename_axis(None)


def failure_table(reasons: Iterable[str]) -> pd.DataFrame:
    """The commonest reasons, and one row for the rest. An empty reason is no failure."""
    counts = pd.Series(list(filter(None, reasons)), dtype=object).value_counts()
    rows = list(counts.head(LISTED_REASONS).items())
    if rest := counts.iloc[LISTED_REASONS:].sum():
        rows.append(("Other reasons", rest))
    return pd.DataFrame(rows, columns=["reason", "count"]).astype({"count": int})


def largest_error(errors: FloatArray) -> float:
    return float(errors.max(where=np.isfinite(errors), initial=0))


def notes_on_bounds(errors: FloatArray) -> tuple[str, ...]:
    count = np.isinf(errors).sum()
    note = (
        f"{count:,} of the Bayes factors were too extreme to measure, so bounds take their place. "
        "Means and percentiles understate them."
    )
    return (note,) if count else ()


def read_thresholds(threshold: Any) -> tuple[float, float]:
    """The Bayes factors at or below which the null wins, and at or above which it loses."""
    if isinstance(threshold, Real) and float(threshold) > 1:
        return 1 / float(threshold), float(threshold)
    try:
        lower, upper = map(float, threshold)
    except (TypeError, ValueError):
        lower = upper = np.nan
    if not 0 <= lower < 1 < upper:
        raise InputError(
            "threshold must be a Bayes factor above 1, or a pair such as (1/6, 10) with "
            f"one below 1 for the null and one above 1 for the alternative, not {threshold!r}."
        )
    return lower, upper


def log_bounds(thresholds: tuple[float, float]) -> tuple[float, float]:
    with np.errstate(divide="ignore"):
        return tuple(np.log(thresholds).tolist())


def classified(log_bf: FloatArray, thresholds: tuple[float, float]) -> dict[str, Any]:
    """For each thing that a test can conclude, where it does so."""
    lower, upper = log_bounds(thresholds)
    return {
        "alternative": log_bf >= upper,
        "null": log_bf <= lower,
        "inconclusive": (lower < log_bf) & (log_bf < upper),
        "failed": np.isnan(log_bf),
    }
