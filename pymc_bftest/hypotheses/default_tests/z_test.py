"""The Bayes factor for a normal estimate with a known standard error."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.polynomial import hermite_e
from numpy.typing import ArrayLike

from pymc_bftest.arguments import FloatArray
from pymc_bftest.hypotheses.default_tests.base import DefaultTest, Function, LikelihoodRatio
from pymc_bftest.hypotheses.default_tests.ranges import Interval, read_ranges
from pymc_bftest.hypotheses.inputs import by_test, common_shape, counts, labels, numbers, positive
from pymc_bftest.hypotheses.slabs import ScaledSlab, moment, read_slab
from pymc_bftest.numerics.densities import log_moment_constant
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
    interval : (lower, upper), optional
        Restricts the slab to this range, or with ``complement=True`` to the rest. None is an open
        end. The null stays a point.
    complement : bool
    null_interval : (lower, upper), optional
        Makes the null this range of the slab, and the alternative what lies beyond it.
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
        def log_ratio(x: FloatArray, z: FloatArray, se: FloatArray, *points: Any) -> FloatArray:
            shift = (x - points[0]) / se
            return shift * (z - shift / 2)

        estimate, se, z = self.statistics.values()
        args = [z, se, self.null, self._pivot]
        return LikelihoodRatio(log_ratio=log_ratio, args=args, centre=estimate, width=se)

    def unrestricted(self) -> LineIntegral | None:
        """A Moment slab is a Normal one times a power, whose posterior mean is a finite sum."""
        slab, (estimate, se, z) = self.slab, self.statistics.values()
        if slab.order is None:
            return None
        spread = np.hypot(se, slab.scale)
        surprise = (estimate - slab.location) / spread
        log_bf = np.log(se / spread) + (z - surprise) * (z + surprise) / 2
        nodes, weights = hermite_e.hermegauss(slab.order + 2)
        sd = se / spread
        mean = surprise * slab.scale / spread
        size = np.hypot(mean, sd)
        power = weights * ((mean / size)[..., None] + (sd / size)[..., None] * nodes) ** (
            2 * slab.order
        )
        total = power.sum(axis=-1)
        log_bf += np.log(total / weights.sum()) + 2 * slab.order * np.log(size)
        means = [power @ (nodes**k) / total * (sd * slab.scale) ** k for k in (1, 2)]
        return LineIntegral(log_bf - log_moment_constant(slab.order), np.zeros(()), tuple(means))

    def means_of(self) -> Sequence[Function]:
        return [lambda x, *args: x - args[3], lambda x, *args: (x - args[3]) ** 2]

    def posterior(self, means: Sequence[FloatArray]) -> dict[str, Any]:
        first, second = means
        return {"slab_mean": self._pivot + first, "slab_sd": np.sqrt(second - first**2)}

    @property
    def _pivot(self) -> FloatArray:
        """The posterior mean under a Normal slab. Moments about it lose no digits."""
        slab, (estimate, se, _) = self.slab, self.statistics.values()
        weight = (slab.scale / np.hypot(se, slab.scale)) ** 2
        return slab.location + weight * (estimate - slab.location)
