"""What an estimator is asked for, and what it returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from pymc_bftest.arguments import FloatArray
from pymc_bftest.results.checks import Check

DEFAULT_ERROR = 0.0002
#: The default budget, in the units of `Target.cost`. It takes about half a second.
DEFAULT_WORK = 9e8
#: An error above this is worth `REPAIR_FACTOR` times the default budget.
ROUGH_ERROR = 0.01
REPAIR_FACTOR = 30
#: An error that the user asked for is worth this many times the default budget.
REQUEST_FACTOR = 300
#: With a larger error than this, an estimate rests on a few points and bounds nothing.
LARGEST_FOR_FLOOR = 0.25


@dataclass(frozen=True, kw_only=True)
class Goal:
    """How far to refine. Work is counted, not timed, so that a seed fixes the answer.

    ``target_error`` of None means ``default_error``, as far as the default budget goes.
    ``effort`` multiplies every budget; without ``repair``, none goes beyond the default.
    ``advance`` is told of the work as it is done.
    """

    target_error: float | None = None
    default_error: float = DEFAULT_ERROR
    effort: float = 1.0
    repair: bool = True
    advance: Callable[[float], None] = lambda work: None

    @property
    def error(self) -> float:
        return self.target_error or self.default_error

    @property
    def work(self) -> float:
        return self.effort * DEFAULT_WORK

    def further_work(self, error: float, spent: float) -> float:
        """The work still worth doing on an estimate that has reached ``error`` for ``spent``."""
        if error <= self.error:
            return 0.0
        if not self.repair:
            budget = 1
        elif self.target_error is not None:
            # Sobol points can beat the square-root law, but hardly the first power.
            within_reach = spent * error / self.error < REQUEST_FACTOR * self.work
            budget = REQUEST_FACTOR if within_reach else 1
        else:
            budget = REPAIR_FACTOR if error > ROUGH_ERROR else 1
        return max(0.0, budget * self.work - spent)


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A log integral. ``error`` is one standard error, unless ``error_is_bound``."""

    log_value: float
    error: float
    method: str
    description: str
    checks: tuple[Check, ...] = ()
    error_is_bound: bool = False
    log_ratios: dict[str, FloatArray] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def widened(self, extra: float) -> "Estimate":
        """With an independent source of error added."""
        error = self.error + extra if self.error_is_bound else math.hypot(self.error, extra)
        return replace(self, error=error)

    def checked(self, *checks: Check) -> "Estimate":
        return replace(self, checks=(*self.checks, *checks))

    @property
    def floor(self) -> float:
        """A lower bound, even if the checks failed, as importance sampling errs by missing mass."""
        return self.log_value - 4 * self.error if self.error < LARGEST_FOR_FLOOR else -math.inf

    def checked_against(self, other: "Estimate") -> "Estimate":
        """Fails if another estimate of the same integral has found more mass."""
        shortfall = other.floor - self.log_value - 4 * self.error
        advice = (
            "Part of the posterior lies where the chains never went. Start some chains there with "
            "initvals, or give vague priors the scale of the effects that you expect."
        )
        check = Check.at_most("log mass that only another method found", shortfall, 0, advice)
        return self.checked(check) if shortfall > 0 else self
