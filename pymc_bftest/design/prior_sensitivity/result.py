"""A Bayes factor as a function of one prior hyperparameter, and what can be concluded from it."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import interpolate, special

from pymc_bftest.arguments import FloatArray
from pymc_bftest.results import Result
from pymc_bftest.results.numbers import exp, from_log
from pymc_bftest.results.rendering import Block, Heading, flat_table, spaced_rows

PRINTED_CONCLUSIONS = 20


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Sensitivity(Result, saved_as="Sensitivity"):
    """A Bayes factor over a range of one hyperparameter, from `sensitivity`.

    Attributes
    ----------
    parameter : str
        What was varied.
    values : ndarray
        In increasing order.
    log_bf, error : ndarray
        One for each value. For a selection they are of the inclusion Bayes factors, with a column
        for each of ``terms``.
    bound : ndarray or None
        If any ``log_bf`` is only a bound, which.
    methods : tuple of str
        How each value was reached: "computed", "reweighted" or "refitted".
    reference : float
        The value in the analysis itself, and ``reference_log_bf`` the log Bayes factor there.
    threshold : float
        The Bayes factor, either way, that counts as a conclusion.
    result : BayesFactor or Selection
        The analysis itself, which `report` includes.

    Examples
    --------
    >>> curve = bft.sensitivity(bft.ttest_from_stats(3.5, 30), threshold=10)
    >>> curve.conclusion, np.round(curve.holds, 2).tolist(), round(curve.flip_prior_odds, 3)
    ('alternative', [0.1, 2.71], 0.044)
    """

    group: ClassVar[str] = "sensitivity"

    parameter: str
    values: FloatArray
    log_bf: FloatArray
    error: FloatArray
    methods: tuple[str, ...]
    reference: float
    reference_log_bf: Any
    threshold: float
    numerator: str
    denominator: str
    prior_odds: Any
    result: Result
    terms: tuple[Any, ...] = ()
    bound: Any = None

    @property
    def bf(self) -> FloatArray:
        return exp(self.log_bf)

    @property
    def conclusion(self) -> Any:
        """The hypothesis that the analysis favours by ``threshold`` or more, or "inconclusive"."""
        return self._column("conclusion")

    @property
    def holds(self) -> tuple[Any, Any]:
        """The range of values, about ``reference``, that give the same `conclusion`.

        An end is interpolated, or is the last value tried if the conclusion lasts that far.
        """
        return self._column("holds_from"), self._column("holds_to")

    @property
    def flip_prior_odds(self) -> Any:
        """The prior odds at which the analysis leaves the two hypotheses equally probable."""
        return self._column("flip_prior_odds")

    def conclusions(self) -> pd.DataFrame:
        """`conclusion`, `holds` and `flip_prior_odds`, with a row for each term of a selection."""
        curves = self.log_bf.reshape(len(self.values), -1).T
        rows = map(self._conclude, curves, np.atleast_1d(self.reference_log_bf))
        index = pd.Index(self.terms, name="term", tupleize_cols=False) if self.terms else None
        return pd.DataFrame(rows, index=index)

    def summary(self) -> pd.DataFrame:
        """One row for each value, or for a selection, for each value and term."""
        down = (-1, 1) if self.terms else (-1,)
        columns = {
            "value": self.values.reshape(down),
            **({"term": pd.Series(self.terms).to_numpy()} if self.terms else {}),
            "numerator": self.numerator,
            "denominator": self.denominator,
            "log_bf": self.log_bf,
            "error": self.error,
            "bf": self.bf,
            "posterior_prob": special.expit(self.log_bf + np.log(self.prior_odds)),
            "flip_prior_odds": exp(-self.log_bf),
            **({} if self.bound is None else {"bound": self.bound}),
            "method": np.reshape(self.methods, down),
            "reliable": self.reliable,
        }
        return flat_table(columns)

    def _column(self, name: str) -> Any:
        column = self.conclusions()[name]
        return column if self.terms else column.tolist()[0]

    def _conclude(self, curve: FloatArray, at_reference: float) -> dict[str, Any]:
        values, first = np.unique(np.append(self.reference, self.values), return_index=True)
        # An estimated inclusion probability can be exactly 0 or 1.
        curve = np.nan_to_num(np.append(at_reference, curve)[first], posinf=50, neginf=-50)
        level, logged = np.log(self.threshold), values[0] > 0
        side = int(np.sign(at_reference)) if abs(at_reference) >= level else 0
        ends = np.log(values) if logged else values
        crossings = np.empty(0)
        if len(values) > 1:
            smooth = interpolate.Akima1DInterpolator(ends, curve, method="makima")
            levels = [side * level] if side else [-level, level]
            crossings = np.concatenate([smooth.solve(y, extrapolate=False) for y in levels])
            crossings = np.exp(crossings) if logged else crossings
        return {
            "conclusion": ("inconclusive", self.numerator, self.denominator)[side],
            "holds_from": crossings[crossings < self.reference].max(initial=values[0]),
            "holds_to": crossings[crossings > self.reference].min(initial=values[-1]),
            "flip_prior_odds": exp(-at_reference),
        }

    def _overview(self) -> list[Block]:
        sides = f"'{self.numerator}' over '{self.denominator}'"
        counts = pd.Series(self.methods).value_counts()
        how = ", ".join(f"{count} {method}" for method, count in counts.items())
        blocks: list[Block] = [
            Heading(f"Sensitivity of the Bayes factor for {sides} to {self.parameter}"),
            f"The analysis used {self.reference:.4g}. Values from {self.values[0]:.4g} to "
            f"{self.values[-1]:.4g} were tried ({how}); the largest error in a log Bayes factor is "
            f"{np.nanmax(self.error, initial=0):.2g}.",
        ]
        if self.terms:
            table = self.conclusions()
            hidden = len(table) - PRINTED_CONCLUSIONS
            if hidden > 0:
                table = table.nsmallest(PRINTED_CONCLUSIONS, "flip_prior_odds")
            return [
                *blocks,
                f"A conclusion needs a Bayes factor of {self.threshold:g}.",
                table,
                f"conclusions() has the other {hidden:,} terms." if hidden > 0 else "",
            ]
        table = spaced_rows(self.summary())[["value", "log_bf", "error", "bf", "method"]]
        return [*blocks, self._in_words(), table.set_axis([""] * len(table))]

    def _in_words(self) -> str:
        (lower, upper), claim = self.holds, self.conclusion
        subject = "neither hypothesis" if claim == "inconclusive" else f"'{claim}'"
        least, most = min(self.values[0], self.reference), max(self.values[-1], self.reference)
        return (
            f"The data favour {subject} by {self.threshold:g} to 1 or more for values from "
            f"{lower:.3g}{' (the least tried)' if lower == least else ''} to "
            f"{upper:.3g}{' (the most tried)' if upper == most else ''}. At {self.reference:.4g}, "
            f"'{self.numerator}' is the more probable if its prior odds exceed "
            f"{from_log(-self.reference_log_bf)}."
        )

    def _particulars(self) -> list[Block]:
        return [*self.result._printed(), *self.result._particulars()]
