"""The default tests as declared designs."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray, positive_number
from pymc_bftest.design.declared.default_study import DefaultDesign
from pymc_bftest.errors import InputError
from pymc_bftest.hypotheses import (
    correlation_test_from_stats,
    proportion_test,
    ttest_from_stats,
    ztest,
)
from pymc_bftest.results import BayesFactor


class ZTest(DefaultDesign):
    """`ztest` on the mean of n observations with known noise, for `design_analysis`.

    ``truth`` is theta: a number, a ``.dist()`` that says how it varies, or "prior" for the slab.

    Parameters
    ----------
    slab : PyMC ``.dist()``, optional
    sigma : float, default 1
        The standard deviation of one observation.
    **options
        The other keywords of `ztest`. They and the slab may be functions of n.

    Examples
    --------
    >>> shrinking = bft.design.ZTest(slab=lambda n: pm.Normal.dist(0, n**-0.5))
    >>> bft.design_analysis(shrinking, truth=2, regime="local", n=[100, 10_000]).rate.theory
    0.0
    """

    keywords = ("slab", "null", *DefaultDesign.keywords)

    def __init__(self, slab: Any = None, *, sigma: float = 1.0, **options: Any) -> None:
        super().__init__(slab=slab, **options)
        self.sigma = positive_number("sigma", sigma)

    def title(self, test: Any) -> str:
        return f"the z test, with sigma = {self.sigma:g}"

    def statistics(
        self, effects: FloatArray, looks: Sequence[int], rng: np.random.Generator
    ) -> Iterator[FloatArray]:
        noise = np.zeros(len(effects))
        for n, added in zip(looks, np.diff(looks, prepend=0), strict=True):
            noise += rng.normal(0, self.sigma * math.sqrt(added), len(effects))
            yield effects + noise / n

    def bayes_factor(self, statistic: Any, n: int, **options: Any) -> BayesFactor:
        return ztest(statistic, self.sigma / math.sqrt(n), **options)

    def divergence(self, truth: float, value: float) -> float:
        return ((truth - value) / self.sigma) ** 2 / 2

    def slab_draws(self, test: Any, rng: np.random.Generator, size: int) -> FloatArray:
        return rng.normal(test.null, 1, size)


class TTest(DefaultDesign):
    """`ttest` on normal data, for `design_analysis`.

    ``truth`` is the effect size delta: a number, a ``.dist()``, or "prior" for the slab.

    Parameters
    ----------
    groups : {1, 2}, default 1
        With 1, n counts observations or pairs. With 2, it is the size of the first group.
    ratio : float, default 1
        The second group has ``ratio * n`` observations, rounded up.
    **options
        The keywords of `ttest_from_stats`, such as ``scale``, ``slab`` and ``alternative``. They
        may be functions of n.

    Examples
    --------
    >>> design = bft.design.TTest(groups=2, alternative="greater")
    >>> bft.design_analysis(design, truth=0.5, n=[50, 150], random_seed=1).smallest_n(0.8)
    150
    """

    keywords = ("scale", "slab", *DefaultDesign.keywords)

    def __init__(self, *, groups: int = 1, ratio: float = 1.0, **options: Any) -> None:
        super().__init__(**options)
        if groups not in (1, 2) or (groups == 1 and ratio != 1):
            raise InputError(f"groups must be 1 or 2, and 2 for a ratio; it is {groups!r}.")
        self.groups, self.ratio = groups, positive_number("ratio", ratio)

    def title(self, test: Any) -> str:
        sizes = "n in each group" if self.ratio == 1 else f"groups of n and {self.ratio:g} n"
        return super().title(test) + (f", with {sizes}" if self.groups == 2 else "")

    def statistics(
        self, effects: FloatArray, looks: Sequence[int], rng: np.random.Generator
    ) -> Iterator[FloatArray]:
        x, y = _NormalSamples(len(effects), rng), _NormalSamples(len(effects), rng)
        for n in looks:
            x.grow(n)
            y.grow(self._second(n) or 0)
            variance = (x.squares[0] + y.squares[0]) / (x.n + y.n - self.groups)
            variance *= 1 / x.n + (1 / y.n if y.n else 0)
            yield (effects + x.mean[0] - y.mean[0]) / np.sqrt(variance)

    def bayes_factor(self, statistic: Any, n: int, **options: Any) -> BayesFactor:
        return ttest_from_stats(statistic, n, self._second(n), **options)

    def divergence(self, truth: float, value: float) -> float:
        # Two groups are one sample of all the observations, with a smaller effect.
        total = 1 + self.ratio if self.groups == 2 else 1
        unit = math.sqrt(self.ratio) / total
        square, product = 1 + (truth * unit) ** 2, truth * value * unit**2
        precision = (product + math.sqrt(product**2 + 4 * square)) / (2 * square)
        return total * (((value * unit) ** 2 - product * precision) / 2 - math.log(precision))

    def slab_draws(self, test: Any, rng: np.random.Generator, size: int) -> FloatArray:
        return test.slab.scale * rng.standard_cauchy(size)

    def _second(self, n: int) -> int | None:
        return math.ceil(round(self.ratio * n, 6)) if self.groups == 2 else None


class CorrelationTest(DefaultDesign):
    """`correlation_test` on n bivariate normal pairs, for `design_analysis`.

    ``truth`` is rho: a number, a ``.dist()``, or "prior" for the test's own prior.

    Parameters
    ----------
    **options
        The keywords of `correlation_test_from_stats`. They may be functions of n.

    Examples
    --------
    >>> plan = bft.design_analysis(bft.design.CorrelationTest(), truth=0.6, n=[20, 40])
    >>> round(plan.rate.theory, 4)
    0.2231
    """

    limits = (-1.0, 1.0)
    keywords = ("scale", *DefaultDesign.keywords)

    def statistics(
        self, effects: FloatArray, looks: Sequence[int], rng: np.random.Generator
    ) -> Iterator[FloatArray]:
        pairs, rest = _NormalSamples(len(effects), rng), np.sqrt(1 - effects**2)
        for n in looks:
            pairs.grow(n)
            (uu, vv), uv = pairs.squares, pairs.products
            # The data are u and rho u + rest v.
            yy = effects**2 * uu + 2 * effects * rest * uv + rest**2 * vv
            yield (effects * uu + rest * uv) / np.sqrt(uu * yy)

    def bayes_factor(self, statistic: Any, n: int, **options: Any) -> BayesFactor:
        return correlation_test_from_stats(statistic, n, **options)

    def divergence(self, truth: float, value: float) -> float:
        return math.log1p(-truth * value) - (math.log1p(-(truth**2)) + math.log1p(-(value**2))) / 2

    def slab_draws(self, test: Any, rng: np.random.Generator, size: int) -> FloatArray:
        return 2 * rng.beta(test.slab.shapes[0], test.slab.shapes[1], size) - 1


class ProportionTest(DefaultDesign):
    """`proportion_test` on n trials, for `design_analysis`.

    ``truth`` is the success probability p: a number, a ``.dist()``, or "prior" for the slab.

    Parameters
    ----------
    **options
        The keywords of `proportion_test`, such as ``null`` and ``slab``. They may be functions
        of n.

    Examples
    --------
    >>> design = bft.design.ProportionTest(null=0.25)
    >>> bft.design_analysis(design, truth=0.5, n=[20, 100], random_seed=1).smallest_n(0.9)
    100
    """

    limits = (0.0, 1.0)
    keywords = ("null", "slab", "log_odds_slab", *DefaultDesign.keywords)
    slab_keyword = "log_odds_slab"

    def statistics(
        self, effects: FloatArray, looks: Sequence[int], rng: np.random.Generator
    ) -> Iterator[FloatArray]:
        successes = np.zeros(len(effects))
        for added in np.diff(looks, prepend=0):
            successes = successes + rng.binomial(added, effects)
            yield successes

    def bayes_factor(self, statistic: Any, n: int, **options: Any) -> BayesFactor:
        return proportion_test(statistic, n, **options)

    def divergence(self, truth: float, value: float) -> float:
        return float(special.rel_entr([truth, 1 - truth], [value, 1 - value]).sum())

    def slab_draws(self, test: Any, rng: np.random.Generator, size: int) -> FloatArray:
        return rng.beta(test.slab.shapes[0], test.slab.shapes[1], size)


class _NormalSamples:
    """The sufficient statistics of ``size`` growing samples of standard normal pairs (u, v).

    ``mean`` and ``squares`` have a row for u and one for v. ``squares`` and ``products`` are sums
    about the means. The observations themselves are never drawn.
    """

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self.n, self._size, self._rng = 0, size, rng
        self.mean, self.squares = np.zeros((2, size)), np.zeros((2, size))
        self.products = np.zeros(size)

    def grow(self, n: int) -> None:
        """Add observations until there are ``n``."""
        if not (added := n - self.n):
            return
        step = self._rng.normal(0, added**-0.5, (2, self._size)) - self.mean
        between = self.n / n * added
        self.mean += step * (added / n)
        self.squares += between * step**2
        self.products += between * step[0] * step[1]
        if added > 1:
            # The new observations' own scatter is Wishart, by Bartlett's decomposition.
            first, slope = self._chi_square(added - 1), self._rng.normal(size=self._size)
            self.squares += [first, slope**2 + self._chi_square(added - 2)]
            self.products += np.sqrt(first) * slope
        self.n = n

    def _chi_square(self, df: int) -> FloatArray:
        return self._rng.gamma(df / 2, 2, self._size)
