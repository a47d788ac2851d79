"""When a Monte Carlo search stops, and how it is then judged."""

from dataclasses import dataclass

from pymc_bftest.arguments import FloatArray
from pymc_bftest.results import Check

_WAY_OUT = (
    "Raise max_seconds or target_error, or make the search easier with a sparser model_prior, "
    "a narrower slab or fewer near-duplicate terms. If a term separates the outcome, use a Normal "
    "slab."
)


@dataclass(frozen=True)
class Budget:
    """Seconds are counted from the work done, not by the clock, so a seed fixes the result."""

    target_error: float
    max_seconds: float
    progressbar: bool

    def ends(self, error: float, seconds: float) -> bool:
        """Whether the target is met, or out of reach."""
        needed = seconds * (error / self.target_error) ** 2
        hopeless = seconds > self.max_seconds / 10 and needed > 10 * self.max_seconds
        return not error > self.target_error or seconds > self.max_seconds or hopeless

    def checks(self, error: FloatArray, largest_share: float | None = None) -> tuple[Check, ...]:
        values = {"largest Monte Carlo error": float(error.max(initial=0))}
        if largest_share is not None:
            values["largest importance weight"] = largest_share
        return tuple(self.check(name, value) for name, value in values.items())

    def check(self, name: str, value: float) -> Check:
        return Check.at_most(name, value, self.target_error, _WAY_OUT)
