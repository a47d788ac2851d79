"""The Bayes factor for a normal estimate with a known standard error."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from pymc_bftest.arguments import FloatArray
from pymc_bftest.hypotheses.default_tests.base import DefaultTest, Function, LikelihoodRatio
from pymc_bftest.hypotheses.default_tests.inputs import (
    by_test,
    common_shape,
    counts,
    labels,
    numbers,
    positive,
)
from pymc_bftest.hypotheses.default_tests.ranges import Interval, read_ranges
from pymc_bftest.hypotheses.default_tests.slabs import ScaledSlab, moment, read_slab
from pymc_bftest.numerics.densities import log_moment_constant, normal_moments
from pymc_bftest.numerics.line_integral import LineIntegral
from pymc_bftest.results import BayesFactor


def ztest(
    estimate: ArrayLike,
    se: ArrayLike,
    slab: Any = None,
    *,
    null: ArrayLike = 0.0,
    alternative: str = "two-sided",
    interval: Interval | None = None,
    complement: bool = False,
    null_interval: Interval | None = None,
    n: ArrayLike | None = None,
    prior_odds: float = 1.0,
) -> BayesFactor:
    r"""Test ``theta = null`` from an estimate that is normal about theta.

    .. math:: BF_{10} = \int N(\hat\theta; \theta, se^2) \, \pi(\theta) \, d\theta
        \; / \; N(\hat\theta; \theta_0, se^2)

    Parameters
    ----------
    estimate, se : array_like
        They broadcast, with ``null`` and the slab's parameters, to give an array of tests.
    slab : PyMC ``.dist()``, optional
        Any continuous prior for theta, in the units of ``estimate``. The default is Normal with
        mean ``null`` and standard deviation 1. Normal, Cauchy and Moment take array parameters.
    null : array_like
    alternative : {"two-sided", "greater", "less"}
    interval, complement, null_interval
        Ranges of theta, as in `ttest_from_stats`.
    n : array_like, optional
        The sample size, for the report only.
    prior_odds : float

    Returns
    -------
    BayesFactor
        ``statistics`` holds ``slab_mean`` and ``slab_sd``, of theta's posterior under the
        alternative. ``1 - posterior_prob`` is the null's probability.

    Examples
    --------
    >>> result = bft.ztest(0.8, 0.2, slab=pm.Normal.dist(0, 1))
    >>> round(result.bf, 2), round(result.statistics["slab_mean"], 4)
    (429.77, 0.7692)
    """
    estimate, se, null, n = by_test(estimate=estimate, se=se, null=null, n=n)
    names = labels(estimate=estimate, se=se, null=null, n=n)
    estimate, se, null = numbers("estimate", estimate), positive("se", se), numbers("null", null)
    common_shape(estimate=estimate, se=se, null=null)
    return NormalMeanTest(
        title="z test",
        slab=moment(null, 1.0, 0) if slab is None else read_slab(slab, null),
        null=null,
        ranges=read_ranges(null, alternative, interval, complement, null_interval),
        model={"estimate": "Normal(theta, se)"},
        n_observations=None if n is None else counts("n", n, least=1)[()],
        statistics={"estimate": estimate, "se": se, "z": (estimate - null) / se},
        labels=names,
    ).run(prior_odds)


@dataclass(frozen=True, kw_only=True)
class NormalMeanTest(DefaultTest):
    quantity: ClassVar[str] = "theta"
    slab: ScaledSlab

    def likelihood(self) -> LikelihoodRatio:
        def log_ratio(x: FloatArray, pivot: Any, z: Any, se: Any, null: Any) -> FloatArray:
            shift = (x - null) / se
            return shift * (z - shift / 2)

        estimate, se, z = self.statistics.values()
        args = [self._pivot, z, se, self.null]  # the pivot is there for `means_of`
        return LikelihoodRatio(log_ratio=log_ratio, args=args, centre=estimate, width=se)

    def unrestricted(self) -> LineIntegral | None:
        """A Moment slab is a Normal one times a power, whose posterior mean is a normal moment."""
        slab, (estimate, se, z) = self.slab, self.statistics.values()
        if slab.order is None:
            return None
        spread = np.hypot(se, slab.scale)
        surprise = (estimate - slab.location) / spread
        log_bf = np.log(se / spread) + (z - surprise) * (z + surprise) / 2
        # Under the Normal slab, the posterior of (theta - location) / scale is N(mean, sd²).
        mean, sd, power = surprise * slab.scale / spread, se / spread, 2 * slab.order
        unit = np.hypot(mean, sd)
        moments = normal_moments(mean / unit, sd / unit, power)
        log_bf += np.log(moments[power]) + power * np.log(unit) - log_moment_constant(slab.order)
        # Stein's lemma gives the moments about the pivot.
        first = power * sd / unit * moments[power - 1] / moments[power]
        second = 1 + power * (power - 1) * (sd / unit) ** 2 * moments[power - 2] / moments[power]
        width = sd * slab.scale
        return LineIntegral(log_bf, np.zeros(()), (first * width, second * width**2))

    def means_of(self) -> Sequence[Function]:
        return [lambda x, pivot, *_: x - pivot, lambda x, pivot, *_: (x - pivot) ** 2]

    def posterior(self, means: Sequence[FloatArray]) -> dict[str, Any]:
        first, second = means
        return {"slab_mean": self._pivot + first, "slab_sd": np.sqrt(second - first**2)}

    @property
    def _pivot(self) -> FloatArray:
        """The posterior mean under a Normal slab. Moments about it lose no digits."""
        slab, (estimate, se, _) = self.slab, self.statistics.values()
        weight = (slab.scale / np.hypot(se, slab.scale)) ** 2
        return slab.location + weight * (estimate - slab.location)
