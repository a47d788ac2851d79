"""The simulated evidence of a planned study, and what can be read from it."""

import math
import warnings
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray, flag, one_of, probability
from pymc_bftest.design.rates import Rate
from pymc_bftest.design.repeated import RepeatedTest, classified, rows_by_n
from pymc_bftest.design.studies import REGIMES, SIDES
from pymc_bftest.errors import InputError
from pymc_bftest.results.rendering import Block, Heading

PERCENTILES = (5, 25, 50, 75, 95)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DesignAnalysis(RepeatedTest, saved_as="DesignAnalysis"):
    """The operating characteristics of a test, from `design_analysis`.

    Attributes
    ----------
    n : ndarray
        The sample sizes.
    log_bf : ndarray
        A row for each simulation and a column for each sample size; NaN where one failed. In a
        sequential design a row is one study's path, which keeps its value once it has stopped.
    thresholds : (lower, upper)
        The Bayes factors that count as compelling for the null and for the alternative.
    regime : {"null", "fixed", "local", "growing", None}
    truth : str
        What generated the data. ``true_side`` names the hypothesis that holds, or is None.
    rate : Rate or None
        The slope of the mean log Bayes factor beside its theoretical value. It takes two or more
        sample sizes, a design that is not sequential, and no Bayes factor that is only a bound.
    failures : DataFrame
        Why simulations failed, and how many did.
    numerical_error : float
        The largest error that the test reported for a log Bayes factor.
    measures : dict
        For a selection, further figures shaped like ``log_bf``.

    Examples
    --------
    >>> looks = range(10, 201, 10)
    >>> plan = bft.design_analysis(
    ...     bft.design.TTest(), truth=0.5, n=looks, sequential=True, random_seed=1
    ... )
    >>> last = plan.summary().loc[200]
    >>> print(last["p_compelling"].round(1), last["expected_n"].round(-1))
    1.0 40.0
    """

    group: ClassVar[str] = "design_analysis"

    regime: str | None
    truth: str
    true_side: str | None
    n: IntArray
    thresholds: tuple[float, float]
    sequential: bool
    numerical_error: float
    rate: Rate | None = None
    measures: dict[str, FloatArray] = field(default_factory=dict)
    constants: dict[str, FloatArray] = field(default_factory=dict)
    random_seed: int | None = None

    @property
    def n_sims(self) -> int:
        return len(self.log_bf)

    @property
    def stopping_n(self) -> IntArray:
        """In a sequential design, where each study reached a threshold, failed or ran out."""
        if not self.sequential:
            raise InputError("Only a design with sequential=True has stopping times.")
        return self.n[np.minimum(self._outcomes["inconclusive"].sum(axis=1), len(self.n) - 1)]

    def summary(self) -> pd.DataFrame:
        """One row for each sample size; in a sequential design, for each choice of the largest.

        ``p_alternative``, ``p_null``, ``p_inconclusive`` and ``p_failed`` sum to 1. Where it is
        known which hypothesis holds, ``p_compelling`` and ``p_misleading`` name the first two by
        whether they are right. ``mean_log_bf`` and the percentiles ``log_bf_q05`` to
        ``log_bf_q95`` are over the simulations that did not fail. ``expected_n`` is a sequential
        study's mean size. Each ``*_error`` is a Monte Carlo standard error.
        """
        return self._table.copy()

    def smallest_n(
        self,
        target: float = 0.8,
        outcome: str | None = None,
        *,
        confidence: float | None = None,
        interpolate: bool = False,
    ) -> int:
        """The smallest sample size from which on an outcome has probability ``target`` or more.

        Parameters
        ----------
        target : float, default 0.8
        outcome : {"alternative", "null", "recovery"}, optional
            Compelling evidence for that hypothesis, or a selection's exact recovery. By default,
            for the true hypothesis, or for the alternative if neither is known to hold.
        confidence : float, optional
            Allow for Monte Carlo error: be this sure, such as 0.95, that the target is met.
        interpolate : bool, default False
            Look between the simulated sizes, taking the probit of the probability as linear in √n.
        """
        flag("interpolate", interpolate)
        outcome = outcome or self.true_side or "alternative"
        one_of("outcome", outcome, SIDES + ("recovery",) * ("p_recovery" in self.measures))
        shares = self._table[f"p_{outcome}"].to_numpy()
        if confidence is not None:
            hits, level = np.round(shares * self.n_sims), 1 - probability("confidence", confidence)
            shares = np.nan_to_num(special.betaincinv(hits, self.n_sims - hits + 1, level))
        short = np.flatnonzero(shares < probability("target", target))
        if not len(short):
            return int(self.n[0])
        if short[-1] == len(self.n) - 1:
            raise InputError(
                f"At the largest sample size, {self.n[-1]:,}, p_{outcome} is {shares[-1]:.3g}, "
                f"which is short of {target:g}. Simulate larger n, or lower the threshold."
            )
        around = slice(short[-1], short[-1] + 2)
        if not interpolate:
            return int(self.n[around][1])
        edge = min(0.5 / self.n_sims, (1 - target) / 2, target / 2)
        probits = special.ndtri(shares[around].clip(edge, 1 - edge))
        root = np.interp(special.ndtri(target), probits, np.sqrt(self.n[around]))
        return min(math.ceil(root**2), int(self.n[around][1]))

    @cached_property
    def _outcomes(self) -> dict[str, Any]:
        return classified(self.log_bf, self.thresholds)

    @cached_property
    def _table(self) -> pd.DataFrame:
        shares = {f"p_{name}": _share(held) for name, held in self._outcomes.items()}
        failed = shares.pop("p_failed")
        figures = shares | {"mean_log_bf": _mean(self.log_bf), "p_failed": failed}
        if self.true_side is not None:
            wrong = SIDES[1 - SIDES.index(self.true_side)]
            figures["p_compelling"] = shares[f"p_{self.true_side}"]
            figures["p_misleading"] = shares[f"p_{wrong}"]
        if self.sequential:
            figures["expected_n"] = _mean(np.minimum(self.stopping_n[:, None], self.n))
        for name, values in self.measures.items():
            figures[name] = _share(values == 1) if name.startswith("p_") else _mean(values)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            spread = np.nanpercentile(self.log_bf, PERCENTILES, axis=0, method="nearest")
        columns = {name: value for name, (value, _) in figures.items()} | self.constants
        columns |= {f"{name}_error": error for name, (_, error) in figures.items()}
        columns |= {f"log_bf_q{q:02}": row for q, row in zip(PERCENTILES, spread, strict=True)}
        columns["n_failed"] = self._outcomes["failed"].sum(axis=0)
        return pd.DataFrame(columns, index=pd.Index(self.n, name="n"))

    def _overview(self) -> list[Block]:
        shown = ["p_alternative", "p_null", "p_inconclusive", "mean_log_bf"]
        shown += ["expected_n"] * self.sequential + ["p_failed"] * bool(self.n_failed)
        errors = self._table[[f"{name}_error" for name in shown[:3]]].to_numpy()
        more = [*self.constants, *self.measures]
        regime = f"Regime: {REGIMES[self.regime]}." if self.regime else "No regime was stated."
        return [
            Heading(f"{'Sequential design' if self.sequential else 'Design'} for {self.title}"),
            f"{regime} Truth: {self.truth}.",
            self._rule(),
            rows_by_n(self._table[shown]),
            rows_by_n(self._table[more]) if more else "",
            f"From {self.n_sims:,} simulations{'' if self.sequential else ' at each n'}; the "
            f"probabilities have Monte Carlo errors of at most {errors.max():.2g}.",
            str(self.rate or ""),
            *self._failures("They count in p_failed, and not in the means."),
        ]

    def _rule(self) -> str:
        lower, upper = self.thresholds
        rule = (
            f"Evidence is compelling at a Bayes factor of {upper:.4g} or more for the alternative, "
            f"and {lower:.4g} or less for the null."
        )
        if self.true_side is not None:
            rule += f" Evidence against the {self.true_side} is misleading."
        if self.sequential:
            rule += (
                f" A study is tested up to {len(self.n):,} times, and stops once the evidence is "
                "compelling. Each row takes its n as the largest."
            )
        return rule

    def _particulars(self) -> list[Block]:
        return self._method(self.numerical_error, self.random_seed)


def _share(held: Any) -> tuple[FloatArray, FloatArray]:
    # An outcome that was never seen is not impossible, so its error is not zero.
    shrunk = (held.sum(axis=0) + 1) / (len(held) + 2)
    return held.mean(axis=0), np.sqrt(shrunk * (1 - shrunk) / len(held))


def _mean(values: Any) -> tuple[FloatArray, FloatArray]:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        count = (~np.isnan(values)).sum(axis=0)
        return np.nanmean(values, axis=0), np.nanstd(values, axis=0, ddof=1) / np.sqrt(count)
