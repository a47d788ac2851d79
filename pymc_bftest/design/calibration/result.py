"""The outcome of a calibration check."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special, stats

from pymc_bftest.design.repeated import RepeatedTest
from pymc_bftest.results.rendering import Block, Heading

PROBABILITY_BINS = 10
#: A check is inconclusive if it would usually miss a Bayes factor this many times too large.
GROSS_FACTOR = 2
#: A computation that fails more often than this has not been checked where it is hardest.
MOST_FAILED = 0.05


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Calibration(RepeatedTest, saved_as="Calibration"):
    """Whether stated posterior probabilities match how often they come true, from `calibrate`.

    Attributes
    ----------
    log_bf : ndarray
        One for each simulation; NaN where it failed. ``failures`` says why.
    from_alternative : ndarray of bool
        Which data sets the alternative made.
    p_values : dict
        For a ``"shift"`` of the log Bayes factor, a ``"stretch"``, and any ``"shape"``.
    shift, shift_error : float
        By how much the log Bayes factor is too high, if by a constant, and its standard error.

    Examples
    --------
    >>> def doubled(x):
    ...     return 2 * bft.ztest(x.mean(), x.size**-0.5).bf
    >>> def effect(rng, n):
    ...     return rng.normal(rng.normal(), 1, n)
    >>> def no_effect(rng, n):
    ...     return rng.normal(0, 1, n)
    >>> check = bft.calibrate(test=doubled, simulate=(effect, no_effect), n=5, random_seed=1)
    >>> check.verdict, bool(abs(check.shift - np.log(2)) < 3 * check.shift_error)
    ('miscalibrated', True)
    """

    group: ClassVar[str] = "calibration"

    n: int
    from_alternative: NDArray[np.bool_]
    p_values: dict[str, float]
    level: float
    shift: float
    shift_error: float
    numerical_error: float
    random_seed: int | None = None

    @property
    def p_value(self) -> float:
        """The smallest of ``p_values``, corrected for their number."""
        return min(1.0, len(self.p_values) * min(self.p_values.values()))

    @property
    def detectable_shift(self) -> float:
        """The error in the log Bayes factor that this check would catch half the time."""
        return float(stats.norm.isf(self.level / len(self.p_values) / 2) * self.shift_error)

    @property
    def verdict(self) -> str:
        """One of "calibrated", "miscalibrated" and "inconclusive".

        It is inconclusive if a factor of 2 could hide, or over 5% of the simulations failed.
        """
        if self.p_value <= self.level:
            return "miscalibrated"
        sharp = self.detectable_shift <= math.log(GROSS_FACTOR)
        return "calibrated" if sharp and not self._often_failed else "inconclusive"

    @property
    def _often_failed(self) -> bool:
        return self.n_failed > MOST_FAILED * len(self.log_bf)

    @property
    def passed(self) -> bool:
        """Whether the verdict is "calibrated"."""
        return self.verdict == "calibrated"

    def summary(self) -> pd.DataFrame:
        """One row for each tenth of the alternative's posterior probability that occurred.

        ``predicted`` is the mean probability, and ``observed`` the share of the ``count`` data sets
        that the alternative made. Under calibration it lies from ``lower`` to ``upper`` in at least
        95% of rows.
        """
        done = ~np.isnan(self.log_bf)
        stated = special.expit(self.log_bf[done])
        draws = pd.DataFrame({"predicted": stated, "observed": self.from_alternative[done]})
        bins = draws.groupby(
            np.minimum((stated * PROBABILITY_BINS).astype(int), PROBABILITY_BINS - 1)
        )
        table = bins.mean().assign(count=bins.size())[["count", "predicted", "observed"]]
        band = stats.binom.interval(0.95, table["count"], table["predicted"])
        table = table.assign(lower=band[0] / table["count"], upper=band[1] / table["count"])
        names = [f"{i / PROBABILITY_BINS:g} to {(i + 1) / PROBABILITY_BINS:g}" for i in table.index]
        return table.set_axis(pd.Index(names, name="bin"))

    def _overview(self) -> list[Block]:
        reading = {
            "calibrated": "The stated probabilities match how often they came true.",
            "miscalibrated": "The Bayes factor is not right for data from these priors.",
            "inconclusive": (
                f"Nothing wrong was seen, but a factor of {GROSS_FACTOR} could have been missed. "
                "Raise n_sims, or use a smaller sample, which leaves more doubt to test."
            ),
        }[self.verdict]
        if self._often_failed and self.verdict == "inconclusive":
            reading = "Too many simulations failed for a verdict. Fix the failures listed below."
        return [
            Heading(f"Calibration of {self.title} at n = {self.n:,}: {self.verdict}"),
            f"{reading} From {len(self.log_bf):,} simulations, p = {self.p_value:.2g} (level "
            f"{self.level:g}).",
            f"Estimated constant error of the log Bayes factor: {self.shift:+.2f} (standard error "
            f"{self.shift_error:.2g}).",
            self.summary(),
            *self._failures("The verdict leaves them out."),
        ]

    def _particulars(self) -> list[Block]:
        tests = ", ".join(f"{name} {p:.2g}" for name, p in self.p_values.items())
        return [
            *self._method(self.numerical_error, self.random_seed),
            "Each data set came from one hypothesis's prior, at even odds. The residuals were "
            "ranked among those of labels drawn from the stated probabilities, with a Bonferroni "
            f"correction over three statistics (p-values: {tests}).",
        ]
