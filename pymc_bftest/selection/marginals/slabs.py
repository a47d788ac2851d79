"""Priors on the coefficients of the terms that are in.

PyMC is imported only by the methods that build a model, as arrays and formulas do not need it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray, positive_number
from pymc_bftest.errors import InputError
from pymc_bftest.numerics.linalg import COLLINEAR, is_singular
from pymc_bftest.results import Record
from pymc_bftest.results.numbers import listed
from pymc_bftest.selection.data.design_matrix import DesignMatrix
from pymc_bftest.selection.marginals.least_squares import ScoreRule


class Slab(Record, ABC):
    #: The field that sets the slab's width.
    scale_name: ClassVar[str]
    #: Whether it is N(0, g σ² (X'X)⁻¹) given g, so that a model's columns must have full rank.
    is_g_prior: ClassVar[bool] = False

    @abstractmethod
    def describe(self, n: float) -> str: ...

    def scale_value(self, design: DesignMatrix) -> float:
        return getattr(self, self.scale_name)

    def with_scale(self, value: float, design: DesignMatrix) -> Self:
        return replace(self, **{self.scale_name: value})

    def column_priors(self, design: DesignMatrix, intercept: Any) -> "ColumnPriors":
        """Each column's independent prior. The slopes under a g-prior count as flat."""
        flat, counts = Independent(np.inf), [1, len(design.Z) - 1]
        parts = intercept or flat, self if isinstance(self, Independent) else flat
        sigmas = np.repeat([part.sigma for part in parts], counts)
        orders = np.repeat([part.order for part in parts], counts)
        return ColumnPriors(means=np.zeros(len(sigmas)), sigmas=sigmas, orders=orders, words="")


class ConjugateSlab(Slab):
    """A slab that a user can pass. With a Gaussian outcome, it is in units of σ."""

    #: What the prior adds to the diagonal of X'X.
    ridge = 0.0

    @abstractmethod
    def rule(self, n: int, k: IntArray, fixed_log_det: float) -> ScoreRule:
        """For a Gaussian outcome and models with ``k`` columns beside the intercept."""

    @abstractmethod
    def to_pymc(self, design: DesignMatrix, rows: IntArray, noise: Any) -> Any:
        """The variable ``coef``, in the user's units, for these rows of ``design.Z``."""


class GFamily(ConjugateSlab):
    """A g-prior, with g fixed or random."""

    is_g_prior = True
    #: Of the multivariate t that the coefficients have with g integrated out; None if it is no t.
    degrees: ClassVar[float | None] = None

    @abstractmethod
    def typical_g(self, n: float) -> float: ...

    def g_to_pymc(self, n: float) -> Any:
        return self.typical_g(n)

    def rule(self, n: int, k: IntArray, fixed_log_det: float) -> ScoreRule:
        """The part that does not depend on g. With n - 1 columns every model fits perfectly."""
        barred = np.where(k < n - 1, 0.0, -np.inf)
        return ScoreRule(barred, (n - 1 - k) / 2, least_pivot=COLLINEAR * n)

    def to_pymc(self, design: DesignMatrix, rows: IntArray, noise: Any) -> Any:
        import pymc as pm

        information = (design.Z[rows] * design.null_weights) @ design.Z[rows].T
        if is_singular(information):
            names = listed(design.columns.index[rows - 1])
            raise InputError(
                f"The columns {names} are collinear, so they have no g-prior. Drop one."
            )
        root = np.linalg.cholesky(np.linalg.inv(information)) / design.scale[rows, None]
        root = root * noise * pm.math.sqrt(self.g_to_pymc(design.total_weight))
        return pm.MvNormal("coef", mu=np.zeros(len(rows)), chol=root, dims="column")


@dataclass(frozen=True)
class GPrior(GFamily, saved_as="GPrior"):
    """Zellner's g-prior, b ~ N(0, g σ² (X'X)⁻¹), on the centred columns of each model.

    Parameters
    ----------
    g : float, optional
        The default is the number of observations, which gives the prior the information of one.

    Examples
    --------
    >>> bft.GPrior().describe(50)
    'g-prior with g = 50'
    """

    g: float | None = None
    scale_name, degrees = "g", np.inf

    def __post_init__(self) -> None:
        if self.g is not None:
            object.__setattr__(self, "g", positive_number("g", self.g))

    def typical_g(self, n: float) -> float:
        return n if self.g is None else self.g

    def describe(self, n: float) -> str:
        return f"g-prior with g = {self.typical_g(n):.7g}"

    def scale_value(self, design: DesignMatrix) -> float:
        return float(self.typical_g(design.total_weight))

    def rule(self, n: int, k: IntArray, fixed_log_det: float) -> ScoreRule:
        rule, g = super().rule(n, k, fixed_log_det), self.typical_g(n)
        power = np.full(len(k), (n - 1) / 2)
        base = rule.base + power * np.log1p(1 / g) - k / 2 * np.log1p(g)
        return rule._replace(base=base, power=power, lift=1 / g, shrinkage=g / (1 + g))


class GMixture(GFamily):
    """A g-prior with a prior on g."""

    @abstractmethod
    def log_density(self, log_g: FloatArray, n: float) -> FloatArray:
        """The log prior density of log g."""


@dataclass(frozen=True)
class HyperG(GMixture, saved_as="HyperG"):
    """The g-prior with density (a - 2)/2 (1 + g)^(-a/2) on g.

    Parameters
    ----------
    a : float, default 3
        Above 2. The shrinkage g/(1 + g) is Beta(1, a/2 - 1).

    References
    ----------
    .. [1] Liang, Paulo, Molina, Clyde and Berger (2008), Mixtures of g priors for Bayesian
       variable selection, JASA 103, 410-423.

    Examples
    --------
    >>> bft.HyperG().describe(50)
    'hyper-g prior with a = 3'
    """

    a: float = 3.0
    scale_name = "a"

    def __post_init__(self) -> None:
        object.__setattr__(self, "a", positive_number("a", self.a))
        if self.a <= 2:
            raise InputError(f"HyperG needs a above 2 to be a proper prior, not {self.a:g}.")

    def log_density(self, log_g: FloatArray, n: float) -> FloatArray:
        return np.log(self.a / 2 - 1) + log_g - self.a / 2 * np.logaddexp(0, log_g)

    def typical_g(self, n: float) -> float:
        return 2.0

    def describe(self, n: float) -> str:
        return f"hyper-g prior with a = {self.a:g}"

    def g_to_pymc(self, n: float) -> Any:
        import pymc as pm

        unshrunk = pm.Beta("unshrunk", self.a / 2 - 1, 1)  # 1 / (1 + g)
        return pm.Deterministic("g", 1 / unshrunk - 1)


@dataclass(frozen=True)
class JZS(GMixture, saved_as="JZS"):
    """The Jeffreys-Zellner-Siow prior: a multivariate Cauchy, or g ~ InvGamma(1/2, n scale²/2).

    Parameters
    ----------
    scale : float, default 1
        The Cauchy scale of a standardised effect. It is ``rscaleCont`` in R's BayesFactor, and
        its square is ``alpha`` in BAS.

    Examples
    --------
    >>> bft.JZS(scale=0.5).describe(50)
    'JZS prior with scale 0.5'
    """

    scale: float = 1.0
    scale_name, degrees = "scale", 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", positive_number("scale", self.scale))

    def log_density(self, log_g: FloatArray, n: float) -> FloatArray:
        log_ratio = np.log(self.typical_g(n) / 2) - log_g
        return log_ratio / 2 - np.exp(log_ratio) - special.gammaln(0.5)

    def typical_g(self, n: float) -> float:
        return n * self.scale**2

    def describe(self, n: float) -> str:
        return f"JZS prior with scale {self.scale:.4g}"

    def g_to_pymc(self, n: float) -> Any:
        import pymc as pm

        return pm.InverseGamma("g", alpha=0.5, beta=self.typical_g(n) / 2)


@dataclass(frozen=True)
class Independent(ConjugateSlab, saved_as="Independent"):
    """Independent coefficients with density ∝ b^(2 order) N(b; 0, sigma²). Order 0 is normal."""

    sigma: float
    order: int = 0
    scale_name = "sigma"

    @property
    def ridge(self) -> float:  # type: ignore[override]
        return self.sigma**-2

    def describe(self, n: float) -> str:
        if self.order:
            return f"Moment(0, {self.sigma:.4g}, order={self.order})"
        return f"Normal(0, {self.sigma:.4g})"

    def rule(self, n: int, k: IntArray, fixed_log_det: float) -> ScoreRule:
        """For the normal factor of the density."""
        base = -k * np.log(self.sigma) - (fixed_log_det - np.log(n)) / 2
        return ScoreRule(base, np.full(len(k), (n - 1) / 2), ridged=True)

    def to_pymc(self, design: DesignMatrix, rows: IntArray, noise: Any) -> Any:
        return self.variable("coef", noise / design.scale[rows], dims="column")

    def variable(self, name: str, unit: Any = 1.0, **dims: str) -> Any:
        import pymc as pm

        from pymc_bftest.distributions import Moment

        if self.order:
            return Moment(name, mu=0, sigma=self.sigma * unit, order=self.order, **dims)
        return pm.Normal(name, 0, self.sigma * unit, **dims)


@dataclass(frozen=True, kw_only=True, eq=False)
class ColumnPriors(Slab, saved_as="ColumnPriors"):
    """Independent priors ∝ (b - mean)^(2 order) N(b; mean, sigma²). An infinite sigma is flat.

    Only the fixed columns may have a mean other than 0.
    """

    means: FloatArray
    sigmas: FloatArray
    orders: IntArray
    words: str
    scale_name = "sigma"

    def describe(self, n: float) -> str:
        return self.words

    def column_priors(self, design: DesignMatrix, intercept: Any) -> Self:
        return self

    def scale_value(self, design: DesignMatrix) -> float:
        return float((self.sigmas / design.scale)[design.fixed])

    def with_scale(self, value: float, design: DesignMatrix) -> Self:
        """The candidates' slabs are scaled together."""
        factor = value / self.scale_value(design)
        sigmas = np.append(self.sigmas[: design.fixed], factor * self.sigmas[design.fixed :])
        words = f"{self.words}, with the slab's scale times {factor:.4g}"
        return replace(self, sigmas=sigmas, words=words)


def slab_or_default(slab: Any, family: str) -> ConjugateSlab:
    if slab is None:
        return JZS() if family == "gaussian" else Independent(1.0)
    return read_slab("slab", slab)


def read_slab(name: str, slab: Any) -> ConjugateSlab:
    if isinstance(slab, ConjugateSlab):
        return slab
    choices = "bft.GPrior(), bft.HyperG(), bft.JZS(), pm.Normal.dist(0, s) or bft.Moment.dist(0, s)"
    if not hasattr(slab, "owner"):
        raise InputError(f"{name} must be {choices}, not {slab!r}.")
    from pymc_bftest.model.slab import StandaloneDist

    dist = StandaloneDist(slab, name)
    order, shape = dist.order, dist.location_and_scale
    if order is None or shape is None or shape[0].any() or shape[1].size > 1:
        raise InputError(
            f"{name} must be {choices} with one number s, not {dist}. For other priors, write a "
            "model with bft.SpikeAndSlab, and use pm.sample() and bft.inclusion."
        )
    return Independent(positive_number(f"The sigma of {name}", shape[1].item()), int(order.item()))
