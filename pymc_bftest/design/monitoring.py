"""The Bayes factor of real data, as they arrive."""

from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.design.callables import first_rows, name_of, read_bayes_factor
from pymc_bftest.design.repeated import (
    RepeatedTest,
    classified,
    failure_table,
    largest_error,
    notes_on_bounds,
    read_thresholds,
    rows_by_n,
)
from pymc_bftest.design.studies import SIDES, Study, UsageError, read_sizes, reason_for
from pymc_bftest.errors import BFTestError, InputError
from pymc_bftest.progress import progress
from pymc_bftest.results.numbers import exp, from_log
from pymc_bftest.results.rendering import Block, Heading
from pymc_bftest.tabular import labelled

MOST_DEFAULT_LOOKS = 1000


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RunningBayesFactor(RepeatedTest, saved_as="RunningBayesFactor"):
    """The Bayes factor after each look at the data, from `running_bayes_factor`.

    Attributes
    ----------
    n, log_bf, error : ndarray
        One for each look. They are NaN where the test refused; ``failures`` says why.
    thresholds : (lower, upper)

    Examples
    --------
    >>> path = bft.design.running_bayes_factor(bft.proportion_test, [1] * 10)
    >>> path.stopping_n, path.conclusion
    (7, 'alternative')
    """

    group: ClassVar[str] = "running_bayes_factor"

    n: IntArray
    error: FloatArray
    thresholds: tuple[float, float]

    @property
    def stopping_n(self) -> int | None:
        """The first look at which the Bayes factor reached a threshold, if any did."""
        reached = self.n[np.isin(self._readings, SIDES)]
        return int(reached[0]) if len(reached) else None

    @property
    def conclusion(self) -> str:
        """At that look: "alternative", "null" or, if there is none, "inconclusive"."""
        return str(next((r for r in self._readings if r in SIDES), "inconclusive"))

    @property
    def _readings(self) -> Any:
        where = classified(self.log_bf, self.thresholds)
        return np.select(list(where.values()), list(where), "")

    def summary(self) -> pd.DataFrame:
        """By n: ``log_bf``, its ``error``, ``bf``, and the ``evidence`` at that look."""
        columns = {"log_bf": self.log_bf, "error": self.error, "bf": exp(self.log_bf)}
        return pd.DataFrame(columns | {"evidence": self._readings}, pd.Index(self.n, name="n"))

    def _overview(self) -> list[Block]:
        lower, upper = self.thresholds
        reading = f"It has not reached {upper:.4g} or {lower:.4g}."
        if self.stopping_n is not None:
            level = upper if self.conclusion == "alternative" else lower
            reading = (
                f"It first reached {level:.4g}, for the {self.conclusion}, at n = "
                f"{self.stopping_n:,}."
            )
        sides = f"'{self.alternative.name}' over '{self.null.name}'"
        return [
            Heading(f"Bayes factor for {sides} at n = {self.n[-1]:,}: {from_log(self.log_bf[-1])}"),
            f"{reading} The test, {self.title}, was run {len(self.n):,} times.",
            rows_by_n(self.summary()),
            *self._failures("Their rows are NaN.", "look"),
        ]

    def _particulars(self) -> list[Block]:
        return self._method(largest_error(self.error), None)


def running_bayes_factor(
    test: Callable[..., Any],
    *data: Any,
    n: Any = None,
    threshold: float | tuple[float, float] = 10,
    progressbar: bool = True,
    **test_kwargs: Any,
) -> RunningBayesFactor:
    """Run a test on the first n rows of the data, for growing n.

    Call it again when more data have come: the earlier looks stay as they were.

    Parameters
    ----------
    test : callable
        Such as `ttest`. It gets the first n rows of each of ``data``, and returns a Bayes factor.
    *data : array or table
        In the order of arrival, and of one length. For groups that fill unevenly, give one table
        and a function that splits it.
    n : list of int, optional
        The looks. By default after every row or, beyond 1,000 rows, after every 10, 100 or more.
        Looks that the data have not yet reached are left for later.
    threshold : float or (lower, upper), default 10
    progressbar : bool, default True
    **test_kwargs
        For ``test``.

    Examples
    --------
    >>> extra_sleep = [1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4]
    >>> path = bft.design.running_bayes_factor(bft.ttest, extra_sleep, n=range(5, 21))
    >>> path.summary()["bf"].round(2).loc[10].item(), path.conclusion
    (17.26, 'alternative')
    """
    if not callable(test) or not data:
        raise InputError("Give a test and its data, as in running_bayes_factor(bft.ttest, x, y).")
    # A tuple of numbers is one sample; any other tuple holds several.
    data = tuple(list(d) if isinstance(d, tuple) and all(map(np.isscalar, d)) else d for d in data)
    # Each part reaches the test in its own type, unless it is lazy and so has no rows yet.
    data = tuple(
        d if isinstance(d, Sized) and not isinstance(d, xr.Dataset) else labelled("data", d)
        for d in data
    )
    thresholds, total = read_thresholds(threshold), _row_count(data)
    looks = _looks(n, total)
    # A refusal at the last look is raised, since it points to a mistake in the call.
    last = test(*first_rows(data, looks[-1], total), **test_kwargs)
    figures, reasons = [read_bayes_factor(last)], []
    with progress("Looks", len(looks), enabled=progressbar) as advance:
        for look in looks[-2::-1]:
            try:
                returned = test(*first_rows(data, look, total), **test_kwargs)
                figures.append(read_bayes_factor(returned))
            except UsageError:
                raise
            except BFTestError as refusal:
                figures.append({"log_bf": np.nan, "error": np.nan})
                reasons.append(reason_for(refusal))
            advance(1)
    table = pd.DataFrame(figures[::-1], dtype=float)
    return RunningBayesFactor(
        title=name_of(test),
        alternative=getattr(last, "alternative", Study.alternative),
        null=getattr(last, "null", Study.null),
        n=np.array(looks),
        log_bf=table["log_bf"].to_numpy(),
        error=table["error"].to_numpy(),
        thresholds=thresholds,
        failures=failure_table(reasons),
        notes=notes_on_bounds(table["error"].to_numpy()),
    )


def _row_count(data: Any) -> int:
    first = data[0]
    while isinstance(first, Mapping | tuple) and len(first):
        first = next(iter(first.values() if isinstance(first, Mapping) else first))
    if not hasattr(first, "__len__") or not len(first):
        raise InputError("The data must be lists, arrays or tables with at least one row.")
    return len(first)


def _looks(n: Any, total: int) -> list[int]:
    if n is None:
        step = 10 ** len(str((total - 1) // MOST_DEFAULT_LOOKS).lstrip("0"))
        return [*range(step, total, step), total]
    if not (looks := [look for look in read_sizes(n) if look <= total]):
        raise InputError(f"The data have {total:,} rows, fewer than the first look in n.")
    return looks
