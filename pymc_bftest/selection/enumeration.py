"""Visits every model. With a closed form, memory does not grow with their number."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import InputError
from pymc_bftest.numerics.compiling import Mapper
from pymc_bftest.progress import progress
from pymc_bftest.selection.kernels import walk_subsets
from pymc_bftest.selection.quadratic import Quadratic
from pymc_bftest.selection.space import Space, from_masks

MODELS_A_TASK = 2**16
#: How many of the most probable models are kept.
LEADERS = 1000
_BITS = np.arange(256)[:, None] >> np.arange(8) & 1


@dataclass
class Tally:
    """Sums over the models visited, on the log scale, and two bounded lists of them.

    One list has the leaders. The other is a priority sample (Duffield, Lund and Thorup, 2007): the
    ``kept`` models with the largest weight over a uniform draw, which stand for all the rest.
    """

    p: int
    kept: int
    count: int = 0
    log_total: float = -np.inf
    log_in: FloatArray = field(default_factory=lambda: np.array(-np.inf))
    log_out: FloatArray = field(default_factory=lambda: np.array(-np.inf))
    log_sizes: FloatArray = field(default_factory=lambda: np.array(-np.inf))
    means: FloatArray = field(default_factory=lambda: np.array(0.0))
    masks: IntArray = field(default_factory=lambda: np.empty(0, dtype=np.intp))
    scores: FloatArray = field(default_factory=lambda: np.empty(0))
    priorities: FloatArray = field(default_factory=lambda: np.empty(0))
    least_priority: float = -np.inf
    least_score: float = -np.inf

    def part(self, masks: IntArray, scores: FloatArray, rng: np.random.Generator) -> "Tally":
        """The tally of one task, without the models that can no longer make either list."""
        part = Tally(self.p, self.kept, count=int(np.count_nonzero(scores > -np.inf)))
        if not part.count:
            return part
        top = scores.max()
        weights = np.exp(np.maximum(scores - top, -700.0))
        part.log_total = top + math.log(weights.sum())
        part.log_in, part.log_out = _log_masses(masks, scores - top, weights, self.p) + top
        sizes = np.bincount(np.bitwise_count(masks), weights * (weights > 1e-300), self.p + 1)
        with np.errstate(divide="ignore"):
            part.log_sizes = np.log(sizes) + top
        priorities = scores - np.log(1 - rng.random(len(scores)))
        keep = np.flatnonzero((priorities > self.least_priority) | (scores > self.least_score))
        part.masks, part.scores, part.priorities = masks[keep], scores[keep], priorities[keep]
        return part

    def add(self, part: "Tally") -> None:
        if not part.count:
            return
        total = np.logaddexp(self.log_total, part.log_total)
        self.means = self.means + (part.means - self.means) * np.exp(part.log_total - total)
        self.count, self.log_total = self.count + part.count, total
        for name in ("log_in", "log_out", "log_sizes"):
            setattr(self, name, np.logaddexp(getattr(self, name), getattr(part, name)))
        for name in ("masks", "scores", "priorities"):
            setattr(self, name, np.concatenate([getattr(self, name), getattr(part, name)]))
        if len(self.masks) > 2 * self.kept:
            self._prune()

    def _prune(self) -> None:
        if len(self.masks) > self.kept + 1:
            self.least_priority = np.partition(self.priorities, -self.kept - 1)[-self.kept - 1]
            self.least_score = np.partition(self.scores, -LEADERS)[-LEADERS]
            keep = (self.priorities >= self.least_priority) | (self.scores >= self.least_score)
            self.masks, self.scores = self.masks[keep], self.scores[keep]
            self.priorities = self.priorities[keep]

    def checked(self) -> "Tally":
        if not self.count:
            raise InputError(
                "Every model that model_prior allows is collinear or has too many columns for the "
                "observations. Allow smaller sizes, or remove the repeated terms."
            )
        return self

    def sample(self) -> tuple[IntArray, FloatArray, FloatArray]:
        """The models on either list, their scores, and weights that stand for the posterior."""
        self._prune()
        sampled = self.priorities > self.least_priority
        weights = np.where(sampled, np.maximum(self.scores, self.least_priority), -np.inf)
        return from_masks(self.masks, self.p), self.scores, special.softmax(weights)


def _log_masses(masks: IntArray, scores: FloatArray, weights: FloatArray, p: int) -> FloatArray:
    """For each term, the log of the weight of the models with it and of those without it."""
    octets = masks.astype("<i8", copy=False)[:, None].view(np.uint8)
    counts = np.array([np.bincount(octets[:, i], weights, 256) for i in range(p // 8 + 1)])
    masses = np.array([(counts @ _BITS).ravel()[:p], (counts @ (1 - _BITS)).ravel()[:p]])
    with np.errstate(divide="ignore"):
        logs = np.log(masses)
    # Overwhelming evidence underflows on the scale of the best model.
    for without, term in np.argwhere((masses > 0) & (masses < 1e-250)):
        chosen = scores[(masks >> term & 1) != without]
        top = chosen.max()
        logs[without, term] = top
        if top > -np.inf:
            logs[without, term] += np.log(np.exp(chosen[chosen > top - 50] - top).sum())
    return logs


def _tasks(space: Space, decided: int = 0, required: int = 0) -> Iterator[tuple[int, int, int]]:
    """Split by the first terms. Yields required bits, barred bits and a bound on the models."""
    room = space.largest - required.bit_count()
    count = sum(math.comb(space.p - decided, size) for size in range(room + 1))
    if count > MODELS_A_TASK:
        yield from _tasks(space, decided + 1, required | 1 << decided)
        yield from _tasks(space, decided + 1, required)
    elif count:
        yield required, (1 << decided) - 1 & ~required, count


def enumerate_quadratic(
    quadratic: Quadratic, space: Space, rng: np.random.Generator, mapper: Mapper, progressbar: bool
) -> Tally:
    """``means`` holds the candidate columns' averaged coefficients, then the averaged shrinkage."""
    starts = space.starts - space.starts[0]
    q, levels = starts[-1], space.largest + 1
    gram = quadratic.squares.bordered(np.arange(space.starts[0], space.starts[-1]))
    rule = quadratic.make_rule(int(np.sort(space.widths)[::-1][: space.largest].sum()))
    needs = space.needs @ (1 << np.arange(space.p))
    tally, seed = Tally(space.p, kept=2**14), int(rng.integers(2**63))

    def visit(task: tuple[int, int, int]) -> Tally:
        required, barred, bound = task
        stack, sums = np.empty((levels, q + 1, q + 1)), np.zeros((levels, q + 3))
        stack[0] = gram
        path, masks, scores = np.empty(levels, np.intp), np.empty(bound, np.intp), np.empty(bound)
        prior = (needs, space.log_odds, space.log_prior[:levels])
        count, unit = walk_subsets(
            stack, starts, *prior, rule, required, barred, path, sums, masks, scores
        )
        part = tally.part(masks[:count], scores[:count], np.random.default_rng([seed, required]))
        if part.count:
            part.means = sums[0, : q + 1] * np.exp(unit - part.log_total)
        return part

    tasks = list(_tasks(space))
    with progress("Visiting every model", len(tasks), enabled=progressbar) as advance:
        for part in mapper(visit, tasks):
            tally.add(part)
            advance(1)
    return tally


def enumerate_with(
    log_posterior: Callable[[IntArray], FloatArray],
    space: Space,
    rng: np.random.Generator,
    progressbar: bool,
) -> tuple[Tally, FloatArray]:
    """The same for any function that scores a set of models, and each bit mask's score."""
    tally, step, scores = Tally(space.p, kept=2**16), 2**13, np.full(2**space.p, -np.inf)
    with progress("Visiting every model", 2**space.p, enabled=progressbar) as advance:
        for first in range(0, 2**space.p, step):
            masks = np.arange(first, min(first + step, 2**space.p))
            masks = masks[np.bitwise_count(masks) <= space.largest]
            scores[masks] = log_posterior(from_masks(masks, space.p))
            tally.add(tally.part(masks, scores[masks], rng))
            advance(step)
    return tally, scores
