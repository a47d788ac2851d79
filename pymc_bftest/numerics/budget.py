"""How much work a computation may do. Work is counted, not timed, so that a seed fixes the answer.

The unit of work is one array element computed, which takes about a nanosecond.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

DEFAULT_ERROR = 0.0002
#: An estimate with a larger error than this gets `Share.REPAIR`.
ROUGH_ERROR = 0.01
#: The default budget, which takes about half a second.
DEFAULT_WORK = 9e8


class Share:
    """What each kind of task may spend, as a multiple of the default budget."""

    #: A check that runs on every call, such as the comparison with PyTensor.
    ROUTINE_CHECK = 1 / 200
    #: A search that seldom finds anything, or one round of fitting a proposal.
    PROBE = 1 / 60
    #: A step that prepares or confirms an estimate, such as the first search for modes.
    PILOT = 1 / 25
    #: A fit that the estimate depends on, such as gradients from differences.
    FIT = 1 / 8
    #: The estimate itself.
    ESTIMATE = 1.0
    #: An estimate that would otherwise be rough or wrong.
    REPAIR = 30.0
    #: An error that the user asked for.
    REQUEST = 300.0


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The error to aim for, and the work allowed.

    Attributes
    ----------
    target_error : float or None
        None means ``default_error``, as far as the default budget goes.
    effort : float
        Multiplies every share.
    repair : bool
        Whether an estimate may go beyond the default budget.
    advance : callable
        Is told of the work as it is done, for a progress bar.
    """

    target_error: float | None = None
    default_error: float = DEFAULT_ERROR
    effort: float = 1.0
    repair: bool = True
    advance: Callable[[float], None] = lambda work: None

    @property
    def error(self) -> float:
        return self.target_error or self.default_error

    def work(self, share: float = Share.ESTIMATE) -> float:
        return share * self.effort * DEFAULT_WORK

    def count(
        self, cost: float, share: float = Share.ESTIMATE, least: int = 0, most: float = math.inf
    ) -> int:
        """How many items of this cost the share pays for, within the limits."""
        return int(min(max(self.work(share) / max(cost, 1), least), most))

    def further_work(self, error: float, spent: float) -> float:
        """The work still worth doing on an estimate that has reached ``error`` for ``spent``."""
        if error <= self.error:
            return 0.0
        share = Share.ESTIMATE
        if self.repair and self.target_error is None and error > ROUGH_ERROR:
            share = Share.REPAIR
        # Sobol points can beat the square-root rate, but hardly the first power.
        elif self.repair and self.target_error:
            within_reach = spent * error / self.error < self.work(Share.REQUEST)
            share = Share.REQUEST if within_reach else share
        return max(0.0, self.work(share) - spent)


#: For tasks that ``effort`` does not reach.
DEFAULT_BUDGET = Budget()


def probe_count(cost: float) -> int:
    """At how many points of this cost to make a check that runs on every call."""
    return DEFAULT_BUDGET.count(cost, Share.ROUTINE_CHECK, 8, 256)
