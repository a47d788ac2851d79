"""How much work a computation may do. Work is counted, not timed, so that a seed fixes the answer.

The unit of work is one array element computed, which takes about a nanosecond.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

DEFAULT_ERROR = 0.0002
#: An estimate with a larger error than the first gets `Share.IMPROVE`. One that is not safely
#: within the second gets `Share.REPAIR`, and other routes are tried. Past the third it is refused.
ROUGH_ERROR, ACCEPTABLE_ERROR, LARGEST_EVIDENCE_ERROR = 0.01, 0.05, 0.3
#: A repair may overrun its share by this factor, if that is expected to make the error acceptable.
WITHIN_REACH = 3.0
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
    #: An estimate that would otherwise be rough.
    IMPROVE = 6.0
    #: An estimate that would otherwise be of little use, or wrong.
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
    advance, announce : callable
        Are told of the work as it is done, and of each task as it starts, for a progress bar.
    weight : float
        Multiplies an estimate's error before it is judged, if that is only part of a sum.
    most_share : float
        What a repair may spend.
    """

    target_error: float | None = None
    default_error: float = DEFAULT_ERROR
    effort: float = 1.0
    repair: bool = True
    advance: Callable[[float], None] = lambda work: None
    announce: Callable[[str], None] = lambda task: None
    weight: float = 1.0
    most_share: float = Share.REPAIR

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

    def for_part(self, share: float) -> "Budget":
        """For a term with this share of a sum. Together the terms do the work of one estimate."""
        return replace(self, weight=math.sqrt(share), effort=self.effort * max(share, 0.02))

    def further_work(self, error: float, spent: float) -> float:
        """The work still worth doing on an estimate that has reached ``error`` for ``spent``."""
        if (error := error * self.weight) <= self.error:
            return 0.0
        share = Share.ESTIMATE
        if self.repair and self.target_error is None and error > ROUGH_ERROR:
            share = self.most_share if error > 0.9 * ACCEPTABLE_ERROR else Share.IMPROVE
        # Sobol points can beat the square-root rate, but hardly the first power.
        elif self.repair and self.target_error:
            within_reach = spent * error / self.error < self.work(Share.REQUEST)
            share = Share.REQUEST if within_reach else share
        return max(0.0, self.work(share) - spent)

    def next_run(self, error: float, behind: float, spent: float) -> float:
        """The work for one more run, or 0. The ``error`` so far rests on the work ``behind`` it."""
        allowed = self.further_work(error, spent)
        goal = self.target_error or (0.8 * ACCEPTABLE_ERROR if error > ACCEPTABLE_ERROR / 2 else 0)
        needed = behind * max((error / (goal or self.error)) ** 2 - 1, 0.5)
        wanted = min(needed, 10 * behind)
        rough = self.repair and not self.target_error and error > ACCEPTABLE_ERROR
        if rough and spent + needed < WITHIN_REACH * self.work(self.most_share):
            return wanted
        hopeless = error * (behind / (behind + allowed)) ** 0.75 > LARGEST_EVIDENCE_ERROR
        hopeless &= spent > self.work(Share.IMPROVE)  # a very short run says little of a long one
        return 0.0 if hopeless or allowed < behind / 2 else min(wanted, allowed)


#: For tasks that ``effort`` does not reach.
DEFAULT_BUDGET = Budget()


def probe_count(cost: float) -> int:
    """At how many points of this cost to make a check that runs on every call."""
    return DEFAULT_BUDGET.count(cost, Share.ROUTINE_CHECK, 8, 256)
