"""How fast the evidence grows with n: in theory, and in the simulations."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.results import Record

SCALES: dict[str, Any] = {"log n": np.log, "√n": np.sqrt, "n": lambda n: np.asarray(n, float)}


@dataclass(frozen=True)
class Theory:
    """For large n, the log Bayes factor is ``slope`` times ``against``. NaN means unknown."""

    statement: str
    against: str = "log n"
    slope: float = math.nan
    error: float = 0.0

    @classmethod
    def unknown(cls, regime: str | None, reason: str) -> "Theory":
        against = "log n" if regime in ("null", "local") else "n"
        return cls(f"No theoretical rate is given: {reason}.", against)

    @classmethod
    def occam(cls, extra: float, order: float) -> "Theory":
        """Both hypotheses reach the truth, where the larger one's prior goes as |x|^(2 order)."""
        words = f"-(d1 - d0)/2 log n with d1 - d0 = {extra:g}"
        if order:
            sign, kind = ("less", "zero") if order > 0 else ("plus", "pole or zero")
            words += f", {sign} {abs(order):g} log n for a prior's {kind} at the null"
        return cls(f"Theory: {words}.", "log n", -extra / 2 - order + 0.0)

    @classmethod
    def gap(cls, gap: float, error: float = 0.0) -> "Theory":
        words = "the gap between the two hypotheses' smallest Kullback-Leibler divergences"
        return cls(f"Theory: n times {words} from the truth.", "n", gap, error)


BEYOND_POWERS = Theory(
    "Theory: the prior vanishes at the null faster than any power, so the log Bayes factor falls "
    "faster than any multiple of log n. For inverse and exponential moment priors it is of order "
    "-√n.",
    "√n",
)


@dataclass(frozen=True, kw_only=True)
class Rate(Record, saved_as="Rate"):
    """The slope of the mean log Bayes factor, simulated and in theory.

    Attributes
    ----------
    against : {"log n", "√n", "n"}
    simulated, error : float
        By least squares over ``sizes``, the larger half of the sample sizes, with its Monte Carlo
        standard error.
    theory, theory_error : float
        The limit for large n, or NaN if none is known. ``statement`` says which and why.

    Examples
    --------
    >>> rate = bft.design_analysis(bft.design.ZTest(), n=[1e3, 1e6], random_seed=1).rate
    >>> rate.against, rate.theory, round(rate.simulated, 1)
    ('log n', -0.5, -0.5)
    """

    against: str
    simulated: float
    error: float
    theory: float
    theory_error: float
    statement: str
    sizes: tuple[int, ...]
    last_mean: float

    @classmethod
    def fitted(cls, theory: Theory, n: Any, means: FloatArray, errors: FloatArray) -> "Rate":
        larger = slice(min(len(n) // 2, len(n) - 2), None)
        x = SCALES[theory.against](n[larger])
        weights = (x - x.mean()) / np.square(x - x.mean()).sum()
        with np.errstate(invalid="ignore"):
            simulated = float(weights @ means[larger])
        return cls(
            against=theory.against,
            simulated=simulated,
            error=float(np.linalg.norm(weights * errors[larger])),
            theory=float(theory.slope),
            theory_error=float(theory.error),
            statement=theory.statement,
            sizes=tuple(map(int, n[larger])),
            last_mean=float(means[-1]),
        )

    def line(self, n: Any) -> FloatArray:
        """The line with the theoretical slope through the mean at the largest sample size."""
        scale = SCALES[self.against]
        return self.last_mean + self.theory * (scale(n) - scale(self.sizes[-1]))

    def __str__(self) -> str:
        theory = "" if math.isnan(self.theory) else f"; for large n it is {self.theory:.4g}"
        error = f" (standard error {self.theory_error:.2g})" if self.theory_error else ""
        return (
            f"From n = {self.sizes[0]:,} to {self.sizes[-1]:,}, the slope of the mean log Bayes "
            f"factor against {self.against} is {self.simulated:.4g} (standard error "
            f"{self.error:.2g}){theory}{error}. {self.statement}"
        )
