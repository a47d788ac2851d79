"""The Bayes factor of one hypothesis over another, or an array of them."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special

from pymc_bftest.results.base import Result
from pymc_bftest.results.evidence import Evidence
from pymc_bftest.results.numbers import counted, error_breakdown, exp, from_log, with_error
from pymc_bftest.results.rendering import PRINTED_ROWS, Block, Heading, flat_table
from pymc_bftest.results.storage import NOT_PICKLED, Record

REGIME = (
    "The Bayes factor is consistent for fixed alternatives and a fixed prior. Under local "
    "alternatives (effects of order 1/√n) a fixed prior ends up favouring the smaller hypothesis."
)


@dataclass(frozen=True, kw_only=True)
class Hypothesis(Record, saved_as="Hypothesis"):
    """One side of a Bayes factor: a short name, what it claims, and its priors as text."""

    name: str
    statement: str = ""
    priors: dict[str, str] = field(default_factory=dict)

    def specification(self, role: str, evidence: Evidence | None = None) -> list[Block]:
        """As a report states it. Its model's ``evidence`` says more than the priors do."""
        priors = [f"{name} ~ {dist}" for name, dist in self.priors.items()]
        model = [*evidence.specification(), *evidence.account()] if evidence else [priors]
        return [Heading(f"{role}: {self.name}"), self.statement, *model]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BayesFactor(Result, saved_as="BayesFactor"):
    """The evidence for ``alternative`` (the numerator) over ``null`` (the denominator).

    The figures are floats, or arrays of one shape for a vectorised test.

    Attributes
    ----------
    log_bf : float or ndarray
        In nats.
    error : float or ndarray
        Of ``log_bf``, to be read like one standard error, though it may include allowances for
        bias and numerical error. It is a bound if ``error_is_bound``.
    error_sources : dict
        The parts of ``error`` by name, in nats. Their squares sum to its square. It is empty for
        a bound, and for the default tests, whose only error is that of quadrature.
    bound : {None, "lower", "upper"}
        Set when ``log_bf`` is only a bound on the true value.
    alternative, null : Hypothesis
    prior_odds : float
        Of the alternative over the null.
    method : str
        A short name. ``description`` says how the figure was computed.
    n_observations : int, ndarray or None
    labels : tuple
        The names of a row of tests, from a Series' index or a DataFrame's columns.
    statistics : dict
        Further figures of the test, such as ``t``, each shaped like ``log_bf``.
    settings : dict
        The arguments that shaped the computation.
    evidences : tuple of Evidence
        The alternative's and the null's, when two models were compared.
    sensitivity : Sensitivity or None
        Stated in the report when present.

    Examples
    --------
    >>> result = bft.ttest_from_stats(2.5, 30)
    >>> round(result.bf, 2), round(result.posterior_prob, 2)
    (2.71, 0.73)
    """

    group: ClassVar[str] = "bayes_factor"

    log_bf: Any
    error: Any
    alternative: Hypothesis
    null: Hypothesis
    method: str
    description: str
    prior_odds: float = 1.0
    error_is_bound: bool = False
    error_sources: dict[str, float] = field(default_factory=dict)
    bound: str | None = None
    n_observations: Any = None
    labels: tuple[Any, ...] = ()
    statistics: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    evidences: tuple[Evidence, ...] = ()
    sensitivity: Result | None = None
    #: The test itself, which a restored result lacks. What it offers is stated by the protocols
    #: `CurveSource`, for plots, and `ScaleSource`, for `sensitivity`.
    source: object = field(default=None, metadata=NOT_PICKLED)

    @property
    def bf(self) -> Any:
        """``exp(log_bf)``, which is infinite beyond 709 nats."""
        return _plain(exp(self.log_bf))

    @property
    def posterior_prob(self) -> Any:
        """The alternative's posterior probability, given ``prior_odds``."""
        return _plain(special.expit(self._log_odds))

    @property
    def posterior_prob_error(self) -> Any:
        """``error`` carried through to ``posterior_prob``."""
        above, below = (special.expit(self._log_odds + step) for step in (self.error, -self.error))
        return _plain((above - below) / 2)

    @property
    def _log_odds(self) -> Any:
        return self.log_bf + np.log(self.prior_odds)

    def with_sensitivity(self, curve: Result) -> "BayesFactor":
        """A copy whose report, and saved form, include a curve from `sensitivity`."""
        return replace(self, sensitivity=curve)

    def summary(self) -> pd.DataFrame:
        """One row a test, with the numerator and denominator named."""
        columns = {
            "numerator": self.alternative.name,
            "denominator": self.null.name,
            "log_bf": self.log_bf,
            "error": self.error,
            "bf": self.bf,
            "prior_odds": self.prior_odds,
            "posterior_prob": self.posterior_prob,
            "posterior_prob_error": self.posterior_prob_error,
            **({"bound": self.bound} if self.bound else {}),
            **self.statistics,
            "reliable": self.reliable,
        }
        index = pd.Index(self.labels, tupleize_cols=False) if self.labels else None
        return flat_table(columns, index)

    def _overview(self) -> list[Block]:
        sides = f"'{self.alternative.name}' over '{self.null.name}'"
        statements = [
            f"{h.name}: {h.statement}" for h in (self.alternative, self.null) if h.statement
        ]
        if np.ndim(self.log_bf):
            table = self.summary()[["log_bf", "error", "bf", "posterior_prob", *self.statistics]]
            hidden = len(table) - PRINTED_ROWS
            return [
                Heading(f"{counted(len(table), 'Bayes factor')} for {sides}"),
                statements,
                table.head(PRINTED_ROWS),
                f"summary() has the other {hidden:,}." if hidden > 0 else "",
                self.description,
            ]
        log_bf = float(self.log_bf)
        relation = {None: "", "lower": "at least ", "upper": "at most "}[self.bound]
        favoured = self.alternative if log_bf >= 0 else self.null
        estimate = with_error(log_bf, float(self.error), bound=self.error_is_bound)
        reading = f" The data favour '{favoured.name}' by {from_log(abs(log_bf))} to 1."
        return [
            Heading(f"Bayes factor for {sides}: {relation}{from_log(log_bf)}"),
            statements,
            f"Log Bayes factor {relation}{estimate}.{'' if self.bound else reading}",
            f"Posterior probability of '{self.alternative.name}': {relation}"
            f"{self.posterior_prob:.4g}, from prior odds of {self.prior_odds:g}.",
            self.description,
        ]

    def _particulars(self) -> list[Block]:
        sources = error_breakdown(self.error_sources)
        blocks: list[Block] = [f"Sources of the error, in nats: {sources}."] if sources else []
        blocks += self.alternative.specification("Numerator", *self.evidences[:1])
        blocks += self.null.specification("Denominator", *self.evidences[1:])
        blocks += [Heading("Scope"), f"Prior odds: {self.prior_odds:g}. {self._sample_size()}"]
        if self.statistics and not np.ndim(self.log_bf):
            blocks += [[f"{name}: {value:.6g}" for name, value in self.statistics.items()]]
        blocks += [REGIME]
        if self.sensitivity is not None:
            blocks += self.sensitivity._printed()
        return blocks

    def _sample_size(self) -> str:
        if self.n_observations is None:
            return "The test was given summary figures, without the sample size."
        least, most = np.min(self.n_observations), np.max(self.n_observations)
        return f"Sample size: {least:,.0f}" + ("." if least == most else f" to {most:,.0f}.")


def _plain(values: Any) -> Any:
    return values if np.ndim(values) else float(values)
