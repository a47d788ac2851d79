"""The test of one binomial proportion."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import InputError
from pymc_bftest.hypotheses.default_tests import inputs
from pymc_bftest.hypotheses.default_tests.base import DefaultTest, LikelihoodRatio
from pymc_bftest.hypotheses.default_tests.ranges import Interval, read_ranges
from pymc_bftest.hypotheses.default_tests.slabs import BetaSlab, Slab, read_beta, read_slab
from pymc_bftest.numerics.line_integral import LineIntegral
from pymc_bftest.results import BayesFactor


def proportion_test(
    successes: ArrayLike,
    n: ArrayLike | None = None,
    null: ArrayLike = 0.5,
    alternative: str = "two-sided",
    *,
    slab: Any = None,
    log_odds_slab: Any = None,
    interval: Interval | None = None,
    complement: bool = False,
    null_interval: Interval | None = None,
    axis: int = 0,
    prior_odds: float = 1.0,
) -> BayesFactor:
    """Test that a success probability p equals ``null``. Arrays of counts give an array of tests.

    Parameters
    ----------
    successes : array_like
        The count, or without ``n`` the outcomes themselves, as 0 and 1 or False and True.
    n : array_like, optional
        The number of trials.
    null : array_like
    alternative : {"two-sided", "greater", "less"}
    slab : ``pm.Beta.dist()``, optional
        The prior on p. The default is uniform.
    log_odds_slab : PyMC ``.dist()``, optional
        In place of ``slab``, any continuous prior on ``logit(p) - logit(null)``. R's BayesFactor
        uses ``pm.Logistic.dist(0, 0.5)``.
    interval, complement, null_interval
        Ranges of p, as in `ttest_from_stats`.
    axis : int
        For outcomes, the axis that runs over trials.
    prior_odds : float

    Examples
    --------
    >>> round(bft.proportion_test(15, 20).bf, 4)
    3.2206
    """
    successes, n, null = inputs.by_test(successes=successes, n=n, null=null)
    tests = inputs.columns_of(successes, axis) if n is None else successes
    labels = inputs.labels(successes=tests, n=n, null=null)
    if n is None:
        successes, n = _count(successes, axis)
    successes, n = inputs.counts("successes", successes, least=0), inputs.counts("n", n, least=1)
    null = inputs.numbers("null", null)
    inputs.common_shape(successes=successes, n=n, null=null)
    inputs.require("successes", successes, successes <= n, "at most n")
    inputs.require("null", null, (null > 0) & (null < 1), "strictly between 0 and 1")
    return BinomialTest(
        title="Test of a proportion",
        slab=_slab(slab, log_odds_slab, special.logit(null)),
        null=null,
        ranges=read_ranges(null, alternative, interval, complement, null_interval),
        model={"successes": "Binomial(n, p)"},
        n_observations=n[()],
        statistics={"successes": successes, "n": n},
        labels=labels,
    ).run(prior_odds)


@dataclass(frozen=True, kw_only=True)
class BinomialTest(DefaultTest):
    """The line is the log odds ratio of p to the null."""

    quantity: ClassVar[str] = "p"

    def to_line(self, value: Any) -> Any:
        return special.logit(np.clip(value, 0, 1)) - special.logit(self.null)

    def from_line(self, x: Any) -> Any:
        return special.expit(x + special.logit(self.null))

    def likelihood(self) -> LikelihoodRatio:
        def log_ratio(x: FloatArray, wins: Any, losses: Any, origin: Any) -> FloatArray:
            log_p = special.log_expit(origin + x) - special.log_expit(origin)
            log_q = special.log_expit(-origin - x) - special.log_expit(-origin)
            return wins * log_p + losses * log_q

        (wins, losses), origin = self._outcomes, special.logit(self.null)
        return LikelihoodRatio(
            log_ratio=log_ratio,
            args=[wins, losses, origin],
            centre=np.log((wins + 0.5) / (losses + 0.5)) - origin,
            width=np.sqrt(1 / (wins + 0.5) + 1 / (losses + 0.5)),
            error=1e-15 * np.max(wins + losses),
        )

    def unrestricted(self) -> LineIntegral | None:
        if not isinstance(self.slab, BetaSlab):
            return None
        (wins, losses), (a, b) = self._outcomes, self.slab.shapes
        log_null = wins * np.log(self.null) + losses * np.log1p(-self.null)
        log_bf = special.betaln(a + wins, b + losses) - special.betaln(a, b) - log_null
        # With many millions of trials, rounding in the log gamma functions starts to show.
        rounding = 1e-15 * special.gammaln(a + b + wins + losses)
        return LineIntegral(log_bf, np.where(rounding < 1e-9, 0.0, rounding))

    def slab_statement(self) -> dict[str, str]:
        name = "p" if isinstance(self.slab, BetaSlab) else "logit(p) - logit(null)"
        return {name: str(self.slab)}

    @property
    def _outcomes(self) -> tuple[FloatArray, FloatArray]:
        successes, n = self.statistics.values()
        return successes, n - successes


def _count(outcomes: ArrayLike, axis: int) -> tuple[FloatArray, int]:
    trials = inputs.sample("successes", outcomes, axis, least=1)
    if np.ndim(outcomes) == 0 or not np.isin(trials, (0, 1)).all():
        raise InputError(
            "Without n, successes must hold the outcomes, each 0 or 1. For a count, also give n."
        )
    return trials.sum(axis=-1), trials.shape[-1]


def _slab(slab: Any, log_odds_slab: Any, origin: FloatArray) -> Slab:
    if log_odds_slab is None:
        return BetaSlab(alpha=1, beta=1, origin=origin) if slab is None else read_beta(slab, origin)
    if slab is not None:
        raise InputError("Give slab or log_odds_slab, not both.")
    return read_slab(log_odds_slab, 0.0, "log_odds_slab")
