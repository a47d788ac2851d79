"""One-sample, paired and two-sample t tests (Jeffreys, 1961; Rouder et al., 2009)."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from pymc_bftest.arguments import FloatArray, flag
from pymc_bftest.errors import InputError
from pymc_bftest.hypotheses.default_tests import inputs
from pymc_bftest.hypotheses.default_tests.base import JEFFREYS, DefaultTest, LikelihoodRatio
from pymc_bftest.hypotheses.default_tests.likelihoods import INTERPOLATION_ERROR, TLikelihood
from pymc_bftest.hypotheses.default_tests.ranges import Interval, Range, read_ranges
from pymc_bftest.hypotheses.default_tests.slabs import ScaledSlab, cauchy, read_slab
from pymc_bftest.numerics.line_integral import LineIntegral, log_integral
from pymc_bftest.results import BayesFactor
from pymc_bftest.tabular import in_one_layout

DEFAULT_SCALE = 2**-0.5


def ttest(
    x: ArrayLike,
    y: ArrayLike | None = None,
    paired: bool = False,
    alternative: str = "two-sided",
    *,
    null: ArrayLike = 0.0,
    scale: ArrayLike = DEFAULT_SCALE,
    slab: Any = None,
    interval: Interval | None = None,
    complement: bool = False,
    null_interval: Interval | None = None,
    axis: int = 0,
    prior_odds: float = 1.0,
) -> BayesFactor:
    """Test a mean, or the difference ``x - y`` between two means, from the data.

    The effect size is ``delta = (mean or difference - null) / sigma``. The noise sigma has
    Jeffreys' prior under both hypotheses, and two groups share one sigma.

    Parameters
    ----------
    x, y : array_like
    paired : bool
        Pairs are matched by position.
    alternative : {"two-sided", "greater", "less"}
    null : array_like
        The mean or difference under the null, in the units of the data.
    scale, slab, interval, complement, null_interval
        As in `ttest_from_stats`; all refer to delta.
    axis : int
        The axis that runs over observations. Any other axes give an array of tests.
    prior_odds : float

    Examples
    --------
    >>> extra_sleep = [1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4]
    >>> round(bft.ttest(extra_sleep).bf, 4)
    17.2589
    """
    x, y = in_one_layout(x=x, y=y)
    null, scale = inputs.by_test(null=null, scale=scale)
    tests = {"x": inputs.columns_of(x, axis), "y": inputs.columns_of(y, axis)}
    labels, null = inputs.labels(**tests, null=null, scale=scale), inputs.numbers("null", null)
    if flag("paired", paired) and y is None:
        raise InputError("paired=True needs y. If x already holds differences, leave paired out.")
    if y is None:
        title, x = "One-sample", inputs.sample("x", x, axis, least=2)
        t, n1, n2 = _one_sample(x, inputs.largest(x), null, "The values of x")
    elif paired:
        title, (x, y) = "Paired", inputs.pairs(x, y, axis, least=2)
        t, n1, n2 = _one_sample(x - y, inputs.largest(x, y), null, "The differences x - y")
    else:
        groups = inputs.sample("x", x, axis, least=1), inputs.sample("y", y, axis, least=1)
        title, (t, n1, n2) = "Two-sample", _two_samples(*groups, null)
    ranges = read_ranges(0.0, alternative, interval, complement, null_interval)
    test = _test_of(title, t, n1, n2, _slab(scale, slab), ranges, null)
    return replace(test, labels=labels).run(prior_odds)


def ttest_from_stats(
    t: ArrayLike,
    n1: ArrayLike,
    n2: ArrayLike | None = None,
    scale: ArrayLike = DEFAULT_SCALE,
    interval: Interval | None = None,
    complement: bool = False,
    *,
    alternative: str = "two-sided",
    slab: Any = None,
    null_interval: Interval | None = None,
    prior_odds: float = 1.0,
) -> BayesFactor:
    """Test the effect size ``delta = 0`` from a t statistic. Arrays give an array of tests.

    Parameters
    ----------
    t : array_like
        For two samples, the statistic with pooled variance, not Welch's.
    n1, n2 : array_like
        The group sizes. For one sample or for pairs, leave out ``n2``.
    scale : array_like
        Of the Cauchy prior on delta; ``rscale`` in R's BayesFactor.
    interval : (lower, upper), optional
        Restricts the prior to this range, or with ``complement=True`` to the rest. None is an open
        end. The null stays the point 0.
    complement : bool
    alternative : {"two-sided", "greater", "less"}
    slab : PyMC ``.dist()``, optional
        Any continuous prior for delta in place of the Cauchy: an informed
        ``pm.StudentT.dist(3, mu=0.35, sigma=0.1)``, say, or ``bft.Moment.dist(0, 0.3)``.
    null_interval : (lower, upper), optional
        Makes the null this range of the prior, and the alternative what lies beyond it.
    prior_odds : float

    Examples
    --------
    >>> round(bft.ttest_from_stats(0.5, 20, alternative="greater").bf, 5)
    0.35351
    >>> bft.ttest_from_stats([0.5, 50], [20, 10_000]).log_bf.round(3).tolist()
    [-1.347, 1110.928]
    """
    t, n1, n2, scale = inputs.by_test(t=t, n1=n1, n2=n2, scale=scale)
    labels = inputs.labels(t=t, n1=n1, n2=n2, scale=scale)
    n1 = inputs.counts("n1", n1, least=2 if n2 is None else 1)
    n2 = None if n2 is None else inputs.counts("n2", n2, least=1)
    title = "One-sample or paired" if n2 is None else "Two-sample"
    ranges = read_ranges(0.0, alternative, interval, complement, null_interval)
    test = _test_of(title, inputs.numbers("t", t), n1, n2, _slab(scale, slab), ranges)
    return replace(test, labels=labels).run(prior_odds)


@dataclass(frozen=True, kw_only=True)
class EffectSizeTest(DefaultTest):
    quantity: ClassVar[str] = "delta"
    slab: ScaledSlab
    effective_n: FloatArray

    def likelihood(self) -> LikelihoodRatio:
        t, df, root_n = self.statistics["t"], self.statistics["df"], np.sqrt(self.effective_n)
        of_shift = TLikelihood(df)
        return LikelihoodRatio(
            log_ratio=lambda delta, root_n, t, df: of_shift(delta * root_n, t, df),
            args=[root_n, t, df],
            centre=t / root_n,
            width=np.sqrt(1 + t**2 / (2 * df)) / root_n,
            error=INTERPOLATION_ERROR,
        )

    def unrestricted(self) -> LineIntegral | None:
        slab, df = self.slab, self.statistics["df"]
        fit, signal = self.statistics["t"] ** 2 / df, self.effective_n * slab.scale**2
        if np.any(slab.location != 0):
            return None
        if slab.order is not None:
            return LineIntegral(_log_bf_moment(signal, fit, df, slab.order), np.zeros(()))
        if slab.family != "Cauchy":
            return None
        # Beyond these limits on log g lies less than 1e-9 of the integral. Starting the panels at
        # the lower one, where the integrand is steepest, takes the fewest.
        upper = np.maximum(np.log((1 + fit * df) / signal), 0) + 23
        within = log_integral(
            _log_cauchy_mixture, [signal, fit, df], centre=-4, width=3, lower=-4, upper=upper
        )
        return LineIntegral(within.log_value, within.error + 1e-9)


def _log_bf_normal(signal: FloatArray, fit: FloatArray, df: FloatArray) -> FloatArray:
    """``signal`` is n times the variance of delta, and ``fit`` is t² / df."""
    return ((df + 1) * np.log1p(fit * signal / (1 + signal + fit)) - np.log1p(signal)) / 2


def _log_bf_moment(signal: FloatArray, fit: FloatArray, df: FloatArray, order: int) -> FloatArray:
    power = special.hyp2f1(-order, (df + 1) / 2, 0.5, -fit * signal / (1 + signal + fit))
    return _log_bf_normal(signal, fit, df) + np.log(power) - order * np.log1p(signal)


def _log_cauchy_mixture(log_g: FloatArray, signal: Any, fit: Any, df: Any) -> FloatArray:
    """A Cauchy is a normal whose variance g is InverseGamma(1/2, 1/2)."""
    g = np.exp(log_g)
    return _log_bf_normal(signal * g, fit, df) - (log_g + 1 / g + np.log(2 * np.pi)) / 2


def _slab(scale: ArrayLike, slab: Any) -> ScaledSlab:
    if slab is None:
        return cauchy(0.0, inputs.positive("scale", scale))
    if scale is not DEFAULT_SCALE:
        raise InputError("Give scale or slab, not both: a slab has its own scale.")
    return read_slab(slab, 0.0)


def _test_of(
    title: str,
    t: FloatArray,
    n1: Any,
    n2: Any,
    slab: ScaledSlab,
    ranges: tuple[Range, Range | None],
    null: Any = 0.0,
) -> EffectSizeTest:
    inputs.common_shape(t=t, n1=n1, n2=n2, scale=slab.scale)
    shift = f"{inputs.shown(null)} + " if np.any(null) else ""
    if n2 is None:
        n, df, effective_n = n1, n1 - 1, n1
        data = "x - y" if title == "Paired" else "x"
        model = {"sigma": JEFFREYS, data: f"Normal({shift}delta sigma, sigma)"}
    else:
        n, df, effective_n = n1 + n2, n1 + n2 - 2, n1 * n2 / (n1 + n2)
        inputs.require("n1 + n2", n, n >= 3, "at least 3")
        model = {"mu": "Flat", "sigma": JEFFREYS}
        model |= {"x": f"Normal(mu + {shift}delta sigma, sigma)", "y": "Normal(mu, sigma)"}
    return EffectSizeTest(
        title=f"{title} t test" + (f" against {inputs.shown(null)}" if shift else ""),
        slab=slab,
        ranges=ranges,
        model=model,
        n_observations=np.asarray(n)[()],
        statistics={"t": t, "df": np.asarray(df, float), "effect_size": t / np.sqrt(effective_n)},
        effective_n=effective_n,
    )


type Statistic = tuple[FloatArray, int, int | None]


def _one_sample(x: FloatArray, unit: FloatArray, null: FloatArray, what: str) -> Statistic:
    inputs.common_shape(tests=x[..., 0], null=null)
    n, sd = x.shape[-1], (x / unit).std(axis=-1, ddof=1)
    inputs.require_spread(what, sd)
    return (x.mean(axis=-1) - null) / unit[..., 0] / sd * np.sqrt(n), n, None


def _two_samples(x: FloatArray, y: FloatArray, null: FloatArray) -> Statistic:
    inputs.common_shape(x=x[..., 0], y=y[..., 0], null=null)
    n1, n2, unit = x.shape[-1], y.shape[-1], inputs.largest(x, y)
    if n1 + n2 < 3:
        raise InputError("x and y have one observation each, and this test needs three in all.")
    squares = sum((inputs.deviations(group / unit) ** 2).sum(axis=-1) for group in (x, y))
    sd = np.sqrt(squares / (n1 + n2 - 2))
    inputs.require_spread("The values within x and within y", sd)
    difference = (x.mean(axis=-1) - y.mean(axis=-1) - null) / unit[..., 0]
    return difference / sd / np.sqrt(1 / n1 + 1 / n2), n1, n2
