"""Priors over the subsets of ``p`` candidate terms.

Each is a prior π(s) on a model's size, shared equally by the C(p, s) models of that size.
`select`, `compare` and `SpikeAndSlab` all take them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray, as_floats, positive_number, probability, whole_number
from pymc_bftest.errors import InputError

__all__ = ["Bernoulli", "BetaBinomial", "BySize", "Complexity", "ModelPrior", "Uniform"]


def log_choose(p: int) -> FloatArray:
    """log C(p, s) for s from 0 to p."""
    sizes = np.arange(p + 1)
    return special.gammaln(p + 1) - special.gammaln(sizes + 1) - special.gammaln(p - sizes + 1)


@dataclass(frozen=True)
class ModelPrior(ABC):
    """Base of the model priors.

    Parameters
    ----------
    max_size : int, optional
        Larger models get probability 0, and the rest are scaled up to sum to 1.

    Examples
    --------
    >>> prior = bft.model_priors.BetaBinomial(max_size=2)
    >>> np.exp(prior.log_size_prior(4)).round(3).tolist()
    [0.333, 0.333, 0.333, 0.0, 0.0]
    >>> round(prior.prior_inclusion(4), 3)
    0.25
    """

    _: KW_ONLY
    max_size: int | None = None

    def __post_init__(self) -> None:
        if self.max_size is not None:
            whole_number("max_size", self.max_size, least=0)

    @abstractmethod
    def _log_size_weights(self, p: int) -> FloatArray:
        """log π(s) for s from 0 to p, up to a constant."""

    @abstractmethod
    def _words(self, p: int) -> str: ...

    def log_size_prior(self, p: int) -> FloatArray:
        """The log probability of each size from 0 to ``p``."""
        weights = self._log_size_weights(p)
        if self.max_size is not None:
            weights[self.max_size + 1 :] = -np.inf
        if not np.isfinite(weights).any():
            raise InputError(f"{self!r} gives no size up to {p} any weight. Allow at least one.")
        return weights - special.logsumexp(weights)

    def log_model_prior(self, p: int) -> FloatArray:
        """The log probability of one model of each size from 0 to ``p``."""
        return self.log_size_prior(p) - log_choose(p)

    def prior_inclusion(self, p: int) -> float:
        """The prior probability that any one of the ``p`` terms is in."""
        return float(np.exp(self.log_size_prior(p)) @ np.arange(p + 1)) / max(p, 1)

    def describe(self, p: int) -> str:
        """The prior in words, for a report."""
        limit = "" if self.max_size is None else f", cut off above size {self.max_size}"
        return self._words(p) + limit


def _share(expected_size: float, p: int) -> float:
    if expected_size >= p:
        raise InputError(
            f"expected_size is {expected_size:g}, but there are only {p} candidate terms. "
            "Give a smaller one."
        )
    return expected_size / p


@dataclass(frozen=True)
class Uniform(ModelPrior):
    """Every subset is equally probable. This does not correct for multiplicity.

    Examples
    --------
    >>> np.exp(bft.model_priors.Uniform().log_model_prior(2)).round(2).tolist()
    [0.25, 0.25, 0.25]
    """

    def _log_size_weights(self, p: int) -> FloatArray:
        return log_choose(p)

    def _words(self, p: int) -> str:
        return "uniform over models"


@dataclass(frozen=True)
class Bernoulli(ModelPrior):
    """Each term is in with the same fixed probability, independently.

    Parameters
    ----------
    prob : float, default 0.5
    expected_size : float, optional
        In place of ``prob``, which is then ``expected_size / p``.

    Examples
    --------
    >>> round(bft.model_priors.Bernoulli(expected_size=5).prior_inclusion(100), 6)
    0.05
    """

    prob: float | None = None
    _: KW_ONLY
    expected_size: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.expected_size is not None:
            positive_number("expected_size", self.expected_size)
            if self.prob is not None:
                raise InputError("Give Bernoulli either prob or expected_size, not both.")
        if self.prob is not None:
            probability("prob", self.prob)

    def _prob(self, p: int) -> float:
        if self.expected_size is not None:
            return _share(self.expected_size, p)
        return 0.5 if self.prob is None else self.prob

    def _log_size_weights(self, p: int) -> FloatArray:
        return log_choose(p) + np.arange(p + 1) * special.logit(self._prob(p))

    def _words(self, p: int) -> str:
        return f"each term in with probability {self._prob(p):.4g}, independently"


@dataclass(frozen=True)
class BetaBinomial(ModelPrior):
    """Terms share an inclusion probability with a Beta(a, b) prior.

    This corrects for multiplicity: the more null candidates, the more evidence a term needs.
    With a = b = 1 every size is equally probable.

    Parameters
    ----------
    a, b : float, default 1
    expected_size : float, optional
        In place of ``b``, which is then ``a (p - expected_size) / expected_size``.

    Examples
    --------
    >>> bft.model_priors.BetaBinomial(expected_size=5).describe(100)
    'beta-binomial(1, 19) on model size'
    """

    a: float = 1.0
    b: float | None = None
    _: KW_ONLY
    expected_size: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        positive_number("a", self.a)
        if self.b is not None:
            positive_number("b", self.b)
        if self.expected_size is not None:
            positive_number("expected_size", self.expected_size)
            if self.b is not None:
                raise InputError("Give BetaBinomial either b or expected_size, not both.")

    def _b(self, p: int) -> float:
        if self.expected_size is not None:
            return self.a * (1 / _share(self.expected_size, p) - 1)
        return 1.0 if self.b is None else self.b

    def _log_size_weights(self, p: int) -> FloatArray:
        sizes = np.arange(p + 1)
        return log_choose(p) + special.betaln(self.a + sizes, self._b(p) + p - sizes)

    def _words(self, p: int) -> str:
        return f"beta-binomial({self.a:.4g}, {self._b(p):.4g}) on model size"


@dataclass(frozen=True)
class Complexity(ModelPrior):
    """π(s) ∝ (c pᵃ)⁻ˢ, for sparse problems with many candidates.

    Parameters
    ----------
    a, c : float, default 1

    References
    ----------
    .. [1] Castillo, Schmidt-Hieber and van der Vaart (2015), Bayesian linear regression with
       sparse priors, Annals of Statistics 43, 1986-2018.

    Examples
    --------
    >>> np.exp(bft.model_priors.Complexity().log_size_prior(10))[:3].round(3).tolist()
    [0.9, 0.09, 0.009]
    """

    a: float = 1.0
    c: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        positive_number("a", self.a)
        positive_number("c", self.c)

    def _log_size_weights(self, p: int) -> FloatArray:
        return -np.arange(p + 1) * (np.log(self.c) + self.a * np.log(max(p, 1)))

    def _words(self, p: int) -> str:
        return f"complexity prior on model size s, proportional to ({self.c:g} p^{self.a:g})^-s"


@dataclass(frozen=True)
class BySize(ModelPrior):
    """Any prior on model size.

    Parameters
    ----------
    weights : sequence of float, or callable
        The weights of sizes 0, 1, 2 and so on, or a function from a size to its weight. They
        need not sum to 1. Sizes past the end of a sequence get weight 0.

    Examples
    --------
    >>> round(bft.model_priors.BySize([1, 2, 1]).prior_inclusion(10), 6)
    0.1
    >>> round(bft.model_priors.BySize(lambda size: 0.5**size).prior_inclusion(50), 6)
    0.02
    """

    weights: Sequence[float] | Callable[[int], float]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.weights):
            object.__setattr__(self, "weights", tuple(self._checked(self.weights).tolist()))

    @staticmethod
    def _checked(values: Sequence[float]) -> FloatArray:
        weights = as_floats("weights", values)
        if weights.ndim != 1 or (weights < 0).any() or not weights.any():
            raise InputError(
                "weights must give one non-negative number for each size, not all of them 0."
            )
        return weights

    def _log_size_weights(self, p: int) -> FloatArray:
        if callable(self.weights):
            largest = p if self.max_size is None else min(p, self.max_size)
            given = self._checked([self.weights(size) for size in range(largest + 1)])
        else:
            given = np.array(self.weights[: p + 1])
        with np.errstate(divide="ignore"):
            return np.log(np.pad(given, (0, p + 1 - len(given))))

    def _words(self, p: int) -> str:
        first = ", ".join(f"{value:.3g}" for value in np.exp(self.log_size_prior(p)[:8]))
        return f"probabilities {first}{', ...' if p >= 8 else ''} on model sizes from 0 up"
