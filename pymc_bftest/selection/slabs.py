"""Priors on the coefficients of the terms that are in."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray, positive_number
from pymc_bftest.errors import InputError
from pymc_bftest.results import Record


@dataclass(frozen=True)
class GPrior(Record, saved_as="GPrior"):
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

    def __post_init__(self) -> None:
        if self.g is not None:
            object.__setattr__(self, "g", positive_number("g", self.g))

    def typical_g(self, n: float) -> float:
        return n if self.g is None else self.g

    def describe(self, n: float) -> str:
        return f"g-prior with g = {self.typical_g(n):.7g}"


class GMixture(Record, ABC):
    """A g-prior with a prior on g."""

    @abstractmethod
    def log_density(self, log_g: FloatArray, n: float) -> FloatArray:
        """The log prior density of log g."""

    @abstractmethod
    def typical_g(self, n: float) -> float: ...

    @abstractmethod
    def describe(self, n: float) -> str: ...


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

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", positive_number("scale", self.scale))

    def log_density(self, log_g: FloatArray, n: float) -> FloatArray:
        log_ratio = np.log(self.typical_g(n) / 2) - log_g
        return log_ratio / 2 - np.exp(log_ratio) - special.gammaln(0.5)

    def typical_g(self, n: float) -> float:
        return n * self.scale**2

    def describe(self, n: float) -> str:
        return f"JZS prior with scale {self.scale:.4g}"


@dataclass(frozen=True)
class Independent(Record, saved_as="Independent"):
    """Independent coefficients with density ∝ b^(2 order) N(b; 0, sigma²). Order 0 is normal."""

    sigma: float
    order: int = 0

    def describe(self, n: float) -> str:
        if self.order:
            return f"Moment(0, {self.sigma:.4g}, order={self.order})"
        return f"Normal(0, {self.sigma:.4g})"


type Slab = GPrior | GMixture | Independent


def read_slab(name: str, slab: Any) -> Slab:
    if isinstance(slab, GPrior | GMixture | Independent):
        return slab
    choices = "bft.GPrior(), bft.HyperG(), bft.JZS(), pm.Normal.dist(0, s) or bft.Moment.dist(0, s)"
    if not hasattr(slab, "owner"):
        raise InputError(f"{name} must be {choices}, not {slab!r}.")
    from pymc_bftest.model.slab import StandaloneDist

    dist = StandaloneDist(slab, name)
    if dist.family not in ("Normal", "Moment") or dist["mu"].any() or dist["sigma"].size > 1:
        raise InputError(
            f"{name} must be {choices} with one number s, not {dist}. For other priors, write a "
            "model with bft.SpikeAndSlab, and use pm.sample() and bft.inclusion."
        )
    order = int(dist["order"].item()) if dist.family == "Moment" else 0
    return Independent(positive_number(f"The sigma of {name}", dist["sigma"].item()), order)
