"""Simulates a default test a whole batch at a time, and derives its rate from its slab."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar, cast

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray, known_keywords
from pymc_bftest.design.rates import BEYOND_POWERS, Theory
from pymc_bftest.design.studies import (
    Batch,
    Declared,
    Outcomes,
    Study,
    at_size,
    is_prior,
    reason_for,
)
from pymc_bftest.errors import BFTestError, InputError, LimitError
from pymc_bftest.hypotheses.default_tests.base import DefaultTest
from pymc_bftest.results import BayesFactor

VECTORISED_BATCH_SIZE = 2500
#: A hypothesis's range must hold about one in this many of the slab's draws.
MOST_REJECTIONS = 10_000


class DefaultDesign(Declared):
    """A default test with its keywords, any of which may be a function of n."""

    #: The tested quantity lies strictly between these.
    limits: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    keywords: ClassVar[tuple[str, ...]] = ("alternative", "interval", "complement", "null_interval")
    #: The keyword whose ``.dist()`` is the slab on the test's line. Without it, `slab_draws` draws.
    slab_keyword: ClassVar[str] = "slab"

    def __init__(self, **options: Any) -> None:
        known_keywords(options, self.keywords)
        self.options = options

    @abstractmethod
    def statistics(
        self, effects: FloatArray, looks: Sequence[int], rng: np.random.Generator
    ) -> Iterator[FloatArray]:
        """The test statistic of each study at each look, as its sample grows."""

    @abstractmethod
    def bayes_factor(self, statistic: Any, n: int, **options: Any) -> BayesFactor: ...

    @abstractmethod
    def divergence(self, truth: float, value: float) -> float:
        """The Kullback-Leibler divergence for one unit of n, minimised over other parameters."""

    @abstractmethod
    def slab_draws(self, test: DefaultTest, rng: np.random.Generator, size: int) -> FloatArray: ...

    def title(self, test: DefaultTest) -> str:
        return f"the {test.title[0].lower()}{test.title[1:]}"

    def options_at(self, n: int) -> dict[str, Any]:
        return {name: at_size(value, n) for name, value in self.options.items()}

    def under(self, truth: Any, regime: str, sizes: Sequence[int], *, sequential: bool) -> Study:
        return DefaultStudy(self, truth, regime, sizes)


class DefaultStudy(Study):
    def __init__(
        self, design: DefaultDesign, truth: Any, regime: str, sizes: Sequence[int]
    ) -> None:
        self._design, self._truth, self._regime, self._sizes = design, truth, regime, sizes
        (first, _), (last, test) = self._example(sizes[0]), self._example(sizes[-1])
        self.title, self.alternative, self.null = design.title(test), last.alternative, last.null
        self._centre = float(test.null)
        self.truth, self.true_side = self._read_truth(test)
        if (first.alternative, first.null) != (last.alternative, last.null):
            self.notes = (
                f"The hypotheses change with n. At n = {sizes[0]:,}: {first.description} At n = "
                f"{sizes[-1]:,}: {last.description}",
            )

    def batch_size(self, n_sims: int) -> int:
        return VECTORISED_BATCH_SIZE

    def run(self, batch: Batch) -> Outcomes:
        rng, outcomes = batch.generator(batch.start), Outcomes.blank(batch)
        effects = self._effects(batch.looks[-1], rng, batch.size)
        running = np.arange(batch.size)
        for column, statistic in enumerate(self._design.statistics(effects, batch.looks, rng)):
            self._test(statistic, running, batch.looks[column], column, outcomes)
            running = running[batch.continues(outcomes.figures["log_bf"][running, column])]
            if not len(running):
                break
        return outcomes

    def _test(self, statistic: Any, rows: IntArray, n: int, column: int, into: Outcomes) -> None:
        try:
            result = self._design.bayes_factor(statistic[rows], n, **self._design.options_at(n))
        except BFTestError as refusal:
            # One bad data set fails the whole array, so bisect to find it.
            if len(rows) == 1:
                into.failures[rows[0]] = reason_for(refusal)
            for half in np.array_split(rows, 2) if len(rows) > 1 else ():
                self._test(statistic, half, n, column, into)
        else:
            into.figures["log_bf"][rows, column] = result.log_bf
            into.figures["error"][rows, column] = result.error

    def _example(self, n: int) -> tuple[BayesFactor, DefaultTest]:
        """The result for arbitrary data, and its test, which show what the options mean at n."""
        result = self._design.bayes_factor(0, n, **self._design.options_at(n))
        if np.ndim(result.log_bf):
            raise InputError("A design is for one test, so its settings cannot be arrays.")
        return result, cast(DefaultTest, result.source)

    def _read_truth(self, test: DefaultTest) -> tuple[str, str | None]:
        truth, name, local = self._truth, test.quantity, self._regime == "local"
        if self._regime == "null":
            if is_prior(truth) and test.ranges[1]:
                return f"{name} is drawn from the null's prior", "null"
            if truth is None or is_prior(truth) or (isinstance(truth, Real) and truth == test.null):
                return f"{name} = {self._centre:g}", _side_of(self._centre, test)
            raise InputError(f'Under regime="null", {name} is {self._centre:g}. Leave out truth.')
        if is_prior(truth) and not local:
            return f"{name} is drawn from the alternative's prior", "alternative"
        start = f"{self._centre:g} + " if self._centre else ""
        if isinstance(truth, Real):
            value = float(self._effects(self._sizes[0], np.random.default_rng(0), 1)[0])
            shown = f"{start}{truth:g}/√n" if local else f"{value:g}"
            return f"{name} = {shown}", _side_of(value, test)
        if not hasattr(truth, "owner"):
            raise InputError(
                f'truth must be one value of {name}, a .dist() for it, or "prior" (unless the '
                f"regime is local), not {truth!r}. For several values, run one analysis each."
            )
        from pymc_bftest.model.slab import StandaloneDist  # imports PyMC

        dist = StandaloneDist(truth, "truth")
        return f"{name} = {start}h/√n, h ~ {dist}" if local else f"{name} ~ {dist}", "alternative"

    def _effects(self, n: int, rng: np.random.Generator, size: int) -> FloatArray:
        if is_prior(self._truth):
            return self._from_prior(n, rng, size)
        if self._regime == "null":
            return np.full(size, self._centre)
        if isinstance(self._truth, Real):
            values = np.full(size, float(self._truth))
        else:
            values = _drawer(self._truth)(rng, size)
        if self._regime == "local":
            values = self._centre + values / math.sqrt(n)
        lower, upper = self._design.limits
        if len(outside := values[~((lower < values) & (values < upper))]):
            raise InputError(
                f"truth gives {outside[0]:g} at n = {n:,}, but it must lie strictly between "
                f"{lower:g} and {upper:g}. Change it, or truncate its distribution."
            )
        return values

    def _from_prior(self, n: int, rng: np.random.Generator, size: int) -> FloatArray:
        test = self._example(n)[1]
        allowed = test.ranges[self._regime == "null"]
        if allowed is None:
            return np.full(size, self._centre)
        slab = self._design.options_at(n).get(self._design.slab_keyword)
        draw = partial(self._design.slab_draws, test) if slab is None else _drawer(slab)
        kept = np.empty(0)
        for _ in range(MOST_REJECTIONS):
            values = draw(rng, size) if slab is None else test.from_line(draw(rng, size))
            kept = np.append(kept, values[allowed.nearest(values) == values])
            if len(kept) >= size:
                return kept[:size]
        raise LimitError(
            f"The slab gives {allowed.statement(test.quantity)} too little probability to draw "
            "from it. Choose a slab that has its mass there."
        )

    def theory(self, rng: np.random.Generator) -> Theory:
        first, last = (self._example(n)[1] for n in (self._sizes[0], self._sizes[-1]))
        if self._regime == "fixed" and not isinstance(self._truth, Real):
            return Theory.unknown(self._regime, "each value of the truth has its own")
        truth = float(self._truth) if self._regime == "fixed" else self._centre
        if (first.ranges, first.null) != (last.ranges, last.null):
            return Theory.unknown(self._regime, "the hypotheses change with n")
        alternative, null = _nearest(truth, last)
        with np.errstate(all="ignore"):
            power = _local_power(last, alternative)
        if math.isnan(power):
            return Theory.unknown(self._regime, "the slab has no mass near the truth")
        if alternative != null:
            if str(first.slab) != str(last.slab):
                return Theory.unknown("fixed", "the slab changes with n")
            divergence = self._design.divergence
            return Theory.gap(divergence(truth, null) - divergence(truth, alternative))
        if last.ranges[1] is not None:
            return Theory("Theory: on the border of two ranges it stays bounded.", "log n", 0.0)
        return self._penalty(first, last, power, inside=truth == null)

    def _penalty(self, first: DefaultTest, last: DefaultTest, power: float, inside: bool) -> Theory:
        """The rate when the null is as near to the truth as any value under the alternative."""
        shrinkage = math.log(float(first.slab.scale / last.slab.scale))
        shrinkage /= math.log(self._sizes[-1] / self._sizes[0])
        if str(first.slab) == str(last.slab):
            if power == math.inf:
                return BEYOND_POWERS
            if inside:
                return Theory.occam(1, power / 2)
            words = "Theory: the truth is on the far side of the null, which doubles the penalty."
            return Theory(words, "log n", -(power + 1))
        left = round(1 - 2 * shrinkage, 9)
        centred = inside and getattr(last.slab, "location", None) == self._centre
        if centred and left <= 0:
            words = "Theory: the slab shrinks as fast as the standard error, so it stays bounded."
            return Theory(words, "log n", 0.0)
        if not centred or power == math.inf:
            return Theory.unknown(self._regime, "the slab changes with n")
        fixed = Theory.occam(1, power / 2)
        words = f" That is scaled by {left:.3g}, as the slab's scale goes as n^{-shrinkage:.3g}."
        return replace(fixed, slope=fixed.slope * left, statement=fixed.statement + words)


def _drawer(dist: Any) -> Callable[[np.random.Generator, int], FloatArray]:
    from pymc_bftest.design.simulation.forward import drawer  # imports PyMC

    return drawer(dist)


def _nearest(value: float, test: DefaultTest) -> list[float]:
    """The values nearest to this one that the alternative and the null allow."""
    return [float(allowed.nearest(value) if allowed else test.null) for allowed in test.ranges]


def _side_of(value: float, test: DefaultTest) -> str | None:
    alternative, null = _nearest(value, test)
    return "null" if value == null else "alternative" if value == alternative else None


def _local_power(test: DefaultTest, value: float) -> float:
    """The a for which the slab goes as |x - value|^a; infinite beyond any power, NaN if it is 0."""
    slab, width = test.slab, float(test.slab.landmarks[0][1])
    steps = width * np.array([[1e-4, 1e-5, 1e-6], [-1e-4, -1e-5, -1e-6]])
    heights = slab.log_density(test.to_line(value) + steps, *slab.parameters)
    far, near = -np.diff(np.nan_to_num(heights, nan=-np.inf, neginf=-np.inf).max(axis=0))
    if not np.isfinite(near):
        return math.nan
    return math.inf if near > 2 * abs(far) + 1 else round(near / math.log(10), 2) + 0.0
