"""Passages that the printed forms of simulations share."""

import numpy as np
import pandas as pd

from pymc_bftest.arguments import FloatArray
from pymc_bftest.results import Hypothesis
from pymc_bftest.results.numbers import counted
from pymc_bftest.results.rendering import Block, Heading

PRINTED_ROWS = 12


def some_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Evenly spaced rows, the first and last among them, labelled as ``n = 20``."""
    rows = np.unique(np.linspace(0, len(table) - 1, PRINTED_ROWS).round().astype(int))
    return table.iloc[rows].rename(index="n = {:,}".format).rename_axis(None)


def failures(table: pd.DataFrame, treatment: str, noun: str = "simulation") -> list[Block]:
    if table.empty:
        return []
    reasons = [f"{count:,} × {reason}" for reason, count in table.itertuples(index=False)]
    return [f"{counted(table['count'].sum(), noun)} failed. {treatment}", reasons]


def hypotheses(alternative: Hypothesis, null: Hypothesis) -> list[Block]:
    blocks: list[Block] = []
    for role, each in (("Numerator", alternative), ("Denominator", null)):
        if each.statement or each.priors:
            priors = [f"{name} ~ {dist}" for name, dist in each.priors.items()]
            blocks += [Heading(f"{role}: {each.name}"), each.statement, priors]
    return blocks


def largest_error(errors: FloatArray) -> float:
    return float(errors.max(where=np.isfinite(errors), initial=0))


def on_bounds(errors: FloatArray) -> tuple[str, ...]:
    if not (count := int(np.isinf(errors).sum())):
        return ()
    return (
        f"{count:,} of the Bayes factors were too extreme to measure, and stand at their bounds. "
        "Means and percentiles understate them.",
    )


def computation(numerical_error: float, random_seed: int | None) -> list[Block]:
    seed = "" if random_seed is None else f" Random seed: {random_seed}."
    error = f"The largest numerical error reported for a log Bayes factor is {numerical_error:.2g}."
    return [Heading("Computation"), error + seed]
