"""What an estimator returns: an estimate with its error by source, or a reason to decline."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.numerics.weights import WeightedSample
from pymc_bftest.results.checks import Check

#: With a larger error than this, an estimate rests on a few points and bounds nothing.
LARGEST_ERROR_FOR_BOUND = 0.25


class Source(StrEnum):
    """The sources of error, by the names that users see. Only the first is a standard error."""

    MONTE_CARLO = "Monte Carlo"
    QUADRATURE = "quadrature"
    REDUCTION = "inner integral"
    ROUNDING = "rounding"
    PRIOR_MASS = "prior normalisation"
    LAPLACE = "bias of Laplace's approximation"
    MIXING = "allowance for slow mixing"
    DIVERGENCES = "allowance for divergences"
    HEAVY_TAIL = "allowance for heavy-tailed weights"
    UNVISITED = "allowance for mass that the draws missed"
    UNSEEN_MODES = "allowance for modes that were not found"
    DISAGREEMENT = "allowance for disagreement between estimators"


def combined_errors(*parts: Mapping[Any, float]) -> dict[Any, float]:
    """By source, of a sum or difference of independent estimates."""
    sources = dict.fromkeys(source for part in parts for source in part)
    return {str(each): math.hypot(*(part.get(each, 0) for part in parts)) for each in sources}


@dataclass(frozen=True)
class Declined:
    """Why an estimator does not apply, in a sentence for the user."""

    reason: str


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A log integral.

    Attributes
    ----------
    errors : dict
        In nats, by `Source`. They add in squares, or linearly if ``error_is_bound``.
    log_ratios : dict
        Some log weights, for `plot_bridge`.
    draw : callable or None
        Maps a size and a generator to a new weighted sample of the density.
    """

    log_value: float
    method: str
    description: str
    errors: dict[Source, float] = field(default_factory=dict)
    checks: tuple[Check, ...] = ()
    error_is_bound: bool = False
    log_ratios: dict[str, FloatArray] = field(default_factory=dict)
    draw: Callable[[int, np.random.Generator], WeightedSample] | None = None

    @property
    def error(self) -> float:
        return self._combined(*self.errors.values())

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def lower_bound(self) -> float:
        """It holds even if the checks failed, as grids and weights err by missing mass."""
        usable = self.error < LARGEST_ERROR_FOR_BOUND
        return self.log_value - 4 * self.error if usable else -math.inf

    def with_error(self, source: Source, amount: float) -> "Estimate":
        total = self._combined(self.errors.get(source, 0.0), amount)
        return replace(self, errors=self.errors | {source: total}) if amount else self

    def scaled_errors(self, factor: float) -> dict[Source, float]:
        return {source: factor * error for source, error in self.errors.items()}

    def checked(self, *checks: Check) -> "Estimate":
        return replace(self, checks=(*self.checks, *checks))

    def described(self, clause: str) -> "Estimate":
        return replace(self, description=self.description + clause)

    def mapped(self, to_original: Callable[[FloatArray], FloatArray]) -> "Estimate":
        """For an estimate made after a change of variables: its samples are mapped back."""
        if (draw := self.draw) is None:
            return self

        def mapped(size: int, rng: np.random.Generator) -> WeightedSample:
            sample = draw(size, rng)
            return replace(sample, points=to_original(sample.points))

        return replace(self, draw=mapped)

    def _combined(self, *errors: float) -> float:
        return float(sum(errors)) if self.error_is_bound else math.hypot(*errors)
