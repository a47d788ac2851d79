"""The test of a Pearson correlation (Jeffreys, 1961; Ly, Verhagen and Wagenmakers, 2016)."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import InputError
from pymc_bftest.hypotheses.default_tests import inputs
from pymc_bftest.hypotheses.default_tests.base import JEFFREYS, DefaultTest, LikelihoodRatio
from pymc_bftest.hypotheses.default_tests.likelihoods import (
    INTERPOLATION_ERROR,
    CorrelationLikelihood,
)
from pymc_bftest.hypotheses.default_tests.ranges import Interval, read_ranges
from pymc_bftest.hypotheses.default_tests.slabs import BetaSlab
from pymc_bftest.results import BayesFactor
from pymc_bftest.tabular import in_one_layout


def correlation_test(
    x: ArrayLike,
    y: ArrayLike,
    alternative: str = "two-sided",
    *,
    scale: ArrayLike = 1.0,
    interval: Interval | None = None,
    complement: bool = False,
    null_interval: Interval | None = None,
    axis: int = 0,
    prior_odds: float = 1.0,
) -> BayesFactor:
    """Test that the correlation of bivariate normal data is zero.

    Parameters
    ----------
    x, y : array_like
        Matched by position.
    alternative, scale, interval, complement, null_interval
        As in `correlation_test_from_stats`.
    axis : int
        The axis that runs over observations. Any other axes give an array of tests.
    prior_odds : float

    Examples
    --------
    >>> result = bft.correlation_test([1, 2, 3, 4, 5, 6], [2, 1, 4, 3, 7, 8])
    >>> round(result.statistics["r"], 3), round(result.bf, 2)
    (0.901, 5.32)
    """
    x, y = in_one_layout(x=x, y=y)
    labels = inputs.labels(x=inputs.columns_of(x, axis), y=inputs.columns_of(y, axis))
    first, second = inputs.pairs(x, y, axis, least=3)
    r = (_standardised("x", first) * _standardised("y", second)).mean(axis=-1)
    if np.any(np.abs(r) > 1 - inputs.RELATIVE_ROUNDING):
        raise InputError(
            "x and y lie exactly on a line, so the Bayes factor is infinite. Check that one was "
            "not computed from the other."
        )
    return correlation_test_from_stats(
        pd.Series(r, index=labels) if r.shape == (len(labels),) else r,
        first.shape[-1],
        alternative,
        scale=scale,
        interval=interval,
        complement=complement,
        null_interval=null_interval,
        prior_odds=prior_odds,
    )


def correlation_test_from_stats(
    r: ArrayLike,
    n: ArrayLike,
    alternative: str = "two-sided",
    *,
    scale: ArrayLike = 1.0,
    interval: Interval | None = None,
    complement: bool = False,
    null_interval: Interval | None = None,
    prior_odds: float = 1.0,
) -> BayesFactor:
    """Test ``rho = 0`` from a sample correlation. Arrays give an array of tests.

    Parameters
    ----------
    r, n : array_like
        Pearson's correlation and the number of pairs.
    alternative : {"two-sided", "greater", "less"}
    scale : array_like
        The prior on rho is Beta(1 / scale, 1 / scale), stretched over (-1, 1); the default is
        uniform. It is ``rscale`` in R's BayesFactor, whose default is 1/3.
    interval, complement, null_interval
        Ranges of rho, as in `ttest_from_stats`.
    prior_odds : float

    Examples
    --------
    >>> round(bft.correlation_test_from_stats(-0.856, 64, alternative="greater").bf, 7)
    0.0185712
    """
    r, n, scale = inputs.by_test(r=r, n=n, scale=scale)
    labels = inputs.labels(r=r, n=n, scale=scale)
    r, n = inputs.numbers("r", r), inputs.counts("n", n, least=3)
    scale = inputs.positive("scale", scale)
    inputs.require("r", r, np.abs(r) < 1, "strictly between -1 and 1")
    inputs.common_shape(r=r, n=n, scale=scale)
    return PearsonTest(
        title="Correlation test",
        slab=BetaSlab(alpha=1.0, beta=1.0, scale=scale, remark=" stretched over (-1, 1)"),
        ranges=read_ranges(0.0, alternative, interval, complement, null_interval),
        model={
            "each mean": "Flat",
            "each standard deviation": JEFFREYS,
            "(x, y)": "bivariate normal with correlation rho",
        },
        n_observations=n[()],
        statistics={"r": r, "n": n},
        labels=labels,
    ).run(prior_odds)


@dataclass(frozen=True, kw_only=True)
class PearsonTest(DefaultTest):
    """The line is the log odds of (1 + rho) / 2, which is twice Fisher's transform."""

    quantity: ClassVar[str] = "rho"

    def to_line(self, value: Any) -> Any:
        return 2 * np.arctanh(np.clip(value, -1, 1))

    def from_line(self, x: Any) -> Any:
        return np.tanh(x / 2)

    def likelihood(self) -> LikelihoodRatio:
        observed, n = np.arctanh(self.statistics["r"]), self.statistics["n"]
        on_fishers_scale = CorrelationLikelihood(n)
        return LikelihoodRatio(
            log_ratio=lambda x, observed, n: on_fishers_scale(x / 2, observed, n),
            args=[observed, n],
            centre=2 * observed,
            width=2 / np.sqrt(n - 2),
            error=INTERPOLATION_ERROR,
        )


def _standardised(name: str, values: FloatArray) -> FloatArray:
    centred = inputs.deviations(values / inputs.largest(values))
    sd = centred.std(axis=-1)
    inputs.require_spread(f"The values of {name}", sd)
    return centred / sd[..., None]
