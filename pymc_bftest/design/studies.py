"""What every design comes down to: a study that can simulate a batch of its own outcomes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_bftest.arguments import FloatArray, as_floats, whole_number
from pymc_bftest.design.rates import Theory
from pymc_bftest.errors import InputError, LimitError
from pymc_bftest.results import Hypothesis

REGIMES = {
    "null": "the null is true",
    "fixed": "a fixed alternative, which stays as it is while n grows",
    "local": "local alternatives, which approach the null as h/√n",
    "growing": "a model space that grows with n",
}
#: As a truth, it stands for draws from the hypothesis's own prior.
PRIOR = "prior"
SIDES = ("alternative", "null")
MOST_BAYES_FACTORS = 50_000_000
MOST_SIZES = 1_000_000
LARGEST_N = 10**15


@dataclass(frozen=True, kw_only=True)
class Batch:
    """The simulations from ``start`` up to ``stop``. Their seeds depend on nothing else.

    Each is tested at the sample sizes ``looks`` in turn, until its log Bayes factor leaves
    ``bounds``. A fixed-n design has one look. Batches in different streams are independent.
    """

    looks: tuple[int, ...]
    start: int = 0
    stop: int
    entropy: int
    stream: int = 0
    bounds: tuple[float, float] = (-math.inf, math.inf)

    @property
    def size(self) -> int:
        return self.stop - self.start

    def split(self, size: int) -> list["Batch"]:
        starts = range(self.start, self.stop, size)
        return [replace(self, start=start, stop=min(start + size, self.stop)) for start in starts]

    def generator(self, index: int) -> np.random.Generator:
        return np.random.default_rng([self.entropy, self.stream, self.looks[-1], index])

    def continues(self, log_bf: Any) -> Any:
        return (self.bounds[0] < log_bf) & (log_bf < self.bounds[1])


@dataclass(frozen=True)
class Outcomes:
    """Figures by simulation and look, NaN where none was computed, and each failure's reason."""

    figures: dict[str, FloatArray]
    failures: list[str]

    @classmethod
    def blank(cls, batch: Batch, measures: Sequence[str] = ()) -> "Outcomes":
        shape = (batch.size, len(batch.looks))
        figures = {name: np.full(shape, np.nan) for name in ("log_bf", "error", *measures)}
        return cls(figures, [""] * batch.size)

    @classmethod
    def joined(cls, parts: Sequence["Outcomes"]) -> "Outcomes":
        figures = {k: np.concatenate([part.figures[k] for part in parts]) for k in parts[0].figures}
        return cls(figures, [reason for part in parts for reason in part.failures])


class Study(ABC):
    """A test with a stated truth, at stated sample sizes.

    Attributes
    ----------
    title, truth : str
        For the report. A checkpoint is matched on them too.
    true_side : {"alternative", "null", None}
        Which hypothesis holds, if that is known.
    """

    title: str
    truth: str
    true_side: str | None
    alternative = Hypothesis(name="alternative")
    null = Hypothesis(name="null")
    notes: tuple[str, ...] = ()

    def batch_size(self, n_sims: int) -> int:
        """It must not depend on the machine, since a batch is the unit of seeding and saving."""
        return min(math.ceil(n_sims / 40), 100)  # shows progress, and loses little when killed

    @abstractmethod
    def run(self, batch: Batch) -> Outcomes: ...

    @abstractmethod
    def theory(self, rng: np.random.Generator) -> Theory: ...

    def columns(self) -> dict[str, FloatArray]:
        """Further columns of the summary that need no simulation."""
        return {}


class Declared(ABC):
    """A test whose structure is known, so that it can be prepared once and given a theory."""

    regimes: tuple[str, ...] = ("null", "fixed", "local")

    @property
    def fixed_size(self) -> int | None:
        """The sample size, if the design has only one."""
        return None

    def usual_regime(self, truth: Any) -> str:
        return "null" if truth is None else "fixed"

    @abstractmethod
    def under(self, truth: Any, regime: str, sizes: Sequence[int], *, sequential: bool) -> Study:
        """The study that this design becomes under a truth."""


class OneAtATime(ABC):
    """Runs a batch through `simulate` and `analyse`, recording whatever goes wrong in them."""

    measures: tuple[str, ...] = ()

    @abstractmethod
    def simulate(self, rng: np.random.Generator, n: int) -> Any: ...

    @abstractmethod
    def analyse(self, data: Any, n: int, rng: np.random.Generator) -> Mapping[str, float]:
        """``log_bf``, ``error`` and the measures, for the part of ``data`` that is seen at ``n``.

        An infinite error marks a Bayes factor that is only a bound.
        """

    def run(self, batch: Batch) -> Outcomes:
        outcomes = Outcomes.blank(batch, self.measures)
        for row in range(batch.size):
            try:
                self._run_looks(batch, row, outcomes)
            except UsageError:
                raise
            except Exception as error:
                outcomes.failures[row] = reason_for(error)
        return outcomes

    def _run_looks(self, batch: Batch, row: int, outcomes: Outcomes) -> None:
        rng = batch.generator(batch.start + row)
        data = self.simulate(rng, batch.looks[-1])
        for column, n in enumerate(batch.looks):
            figures = self.analyse(data, n, rng)
            if math.isnan(figures["log_bf"]):
                raise FloatingPointError("The Bayes factor is NaN.")
            for name, value in figures.items():
                outcomes.figures[name][row, column] = value
            if not batch.continues(figures["log_bf"]):
                break


class UsageError(InputError):
    """A mistake in the call, not in one data set. It stops the run instead of being counted."""


def reason_for(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"[:500]


def is_prior(truth: Any) -> bool:
    return isinstance(truth, str) and truth == PRIOR


def at_size(setting: Any, n: int) -> Any:
    """A setting that may be a function of the sample size."""
    return setting(n) if callable(setting) else setting


def read_sizes(n: Any) -> list[int]:
    """Distinct sample sizes, in increasing order."""
    # A range holds no memory until it is converted, and may be too long even for len().
    counted = n[: MOST_SIZES + 1] if isinstance(n, range) else n
    if np.size(sizes := as_floats("n", counted).ravel()) > MOST_SIZES:
        raise LimitError(
            f"n holds over {MOST_SIZES:,} sample sizes, the limit. Give fewer, such as "
            "np.geomspace(10, 10**9, 50).round()."
        )
    wrong = sizes[(sizes < 1) | (sizes > LARGEST_N) | (np.abs(sizes - sizes.round()) > 1e-6)]
    if len(wrong) or not len(sizes):
        raise InputError(
            f"n must be one or more whole numbers from 1 to {LARGEST_N:.0e}, not "
            f"{wrong[0] if len(wrong) else 'empty'}. Round a computed grid with np.round."
        )
    return np.unique(sizes.round().astype(np.int64)).tolist()


def read_n_sims(n_sims: Any, n_sizes: int) -> int:
    n_sims = whole_number("n_sims", n_sims, least=2)
    if n_sims * n_sizes > MOST_BAYES_FACTORS:
        raise LimitError(
            f"{n_sims:,} simulations at {n_sizes:,} sample size(s) are more than the "
            f"{MOST_BAYES_FACTORS:,} Bayes factors that a result can hold. Lower n_sims, which at "
            "10,000 gives every probability to 0.005, or give fewer values of n."
        )
    return n_sims
