"""Visits every model. With a closed form, memory does not grow with their number."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import InputError
from pymc_bftest.numerics.machine import TINY, chunks
from pymc_bftest.numerics.weights import systematic_resample
from pymc_bftest.progress import progress
from pymc_bftest.selection.search import rare_sides
from pymc_bftest.selection.search.correction import jackknife
from pymc_bftest.selection.search.kernels import walk_subsets
from pymc_bftest.selection.search.posterior import (
    MOST_TOP_MODELS,
    ROUND_WORK,
    ModelPosterior,
    Search,
)
from pymc_bftest.selection.search.tempered_gibbs import CHAINS
from pymc_bftest.selection.space import ModelSpace, from_masks

MODELS_A_TASK = 2**16
#: Importance sampling aims this many times below the target error, for up to this much work.
SPARE_ACCURACY, SPARE_WORK = 10.0, 6e8
_BITS = np.arange(256)[:, None] >> np.arange(8) & 1


class ModelSums:
    """Sums over the models visited, on the log scale, and two bounded lists of them.

    One has the top models. The other is a priority sample (Duffield, Lund and Thorup, 2007): the
    ``kept`` models with the largest weight over a uniform draw, which represent all the rest.
    """

    def __init__(self, p: int, kept: int, count: int = 0) -> None:
        self.p, self.kept, self.count = p, kept, count
        self.log_total = self.least_priority = self.least_score = -np.inf
        self.log_in = self.log_out = self.log_sizes = np.array(-np.inf)
        self.masks, self.means = np.empty(0, dtype=np.intp), np.array(0.0)
        self.scores = self.priorities = np.empty(0)

    def part(self, masks: IntArray, scores: FloatArray, rng: np.random.Generator) -> "ModelSums":
        """The sums of one task, without the models that can no longer make either list."""
        part = ModelSums(self.p, self.kept, count=int(np.count_nonzero(scores > -np.inf)))
        if not part.count:
            return part
        top = scores.max()
        weights = np.exp(np.maximum(scores - top, -700.0))
        part.log_total = top + math.log(weights.sum())
        part.log_in, part.log_out = _log_masses(masks, scores - top, weights, self.p) + top
        sizes = np.bincount(np.bitwise_count(masks), weights * (weights > TINY), self.p + 1)
        with np.errstate(divide="ignore"):
            part.log_sizes = np.log(sizes) + top
        priorities = scores - np.log(1 - rng.random(len(scores)))
        keep = np.flatnonzero((priorities > self.least_priority) | (scores > self.least_score))
        part.masks, part.scores, part.priorities = masks[keep], scores[keep], priorities[keep]
        return part

    def add(self, part: "ModelSums") -> None:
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
            self.least_score = np.partition(self.scores, -MOST_TOP_MODELS)[-MOST_TOP_MODELS]
            keep = (self.priorities >= self.least_priority) | (self.scores >= self.least_score)
            self.masks, self.scores = self.masks[keep], self.scores[keep]
            self.priorities = self.priorities[keep]

    def sample(self) -> tuple[IntArray, FloatArray, FloatArray]:
        """The models on either list, their scores, and weights that represent the posterior."""
        if not self.count:
            raise InputError(
                "Every model that model_prior allows is collinear or has too many columns for the "
                "observations. Allow smaller sizes, or remove the repeated terms."
            )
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


def _tasks(space: ModelSpace, decided: int = 0, required: int = 0) -> Iterator[tuple[int, ...]]:
    """Split by the first terms. Yields required bits, barred bits and a bound on the models."""
    room = space.largest - required.bit_count()
    count = sum(math.comb(space.p - decided, size) for size in range(room + 1))
    if count > MODELS_A_TASK:
        yield from _tasks(space, decided + 1, required | 1 << decided)
        yield from _tasks(space, decided + 1, required)
    elif count:
        yield required, (1 << decided) - 1 & ~required, count


class Enumeration(Search):
    def run(self) -> ModelPosterior:
        marginal, space = self.marginal, self.space
        if marginal.exact:
            sums = self._walk_all()
        else:
            sums, every = self._approximate_all()
        models, scores, weights = sums.sample()
        if marginal.exact:
            coefficients = marginal.coefficients(sums.means[:-1], sums.means[-1])
        elif space.starts[-1] <= marginal.exact_up_to:
            matter = weights > 1e-9 / len(weights)
            coefficients = weights[matter] @ self.correction.weigh(models[matter], 1)[1]
        else:
            return self._corrected(sums, every)
        return ModelPosterior(
            log_odds=sums.log_in - sums.log_out,
            log_odds_error=np.zeros(space.p),
            error=np.zeros(space.p),
            coefficients=coefficients,
            sizes=special.softmax(sums.log_sizes),
            models=models[weights > 0],
            weights=weights[weights > 0],
            top=self.top_models(models, scores),
            log_total=sums.log_total,
            method="enumerate",
            account=f"All {sums.count:,} models were visited",
        )

    def _walk_all(self) -> ModelSums:
        """``means`` has the candidate columns' averaged coefficients, then the shrinkage."""
        scorer, space = self.marginal.scorer(), self.space
        starts = space.starts - space.starts[0]
        q, levels = starts[-1], space.largest + 1
        gram = scorer.squares.bordered(np.arange(space.starts[0], space.starts[-1]))
        rule = scorer.make_rule(int(np.sort(space.widths)[::-1][: space.largest].sum()))
        prior = (space.needs @ (1 << np.arange(space.p)), space.log_odds, space.log_prior[:levels])
        total, seed = ModelSums(space.p, kept=2**14), int(self.rng.integers(2**63))

        def visit(task: tuple[int, ...]) -> ModelSums:
            required, barred, bound = task
            stack, sums = np.empty((levels, q + 1, q + 1)), np.zeros((levels, q + 3))
            stack[0] = gram
            masks, scores = np.empty(bound, np.intp), np.empty(bound)
            work = np.empty(levels, np.intp), sums, masks, scores
            count, unit = walk_subsets(stack, starts, *prior, rule, required, barred, *work)
            rng = np.random.default_rng([seed, required])
            part = total.part(masks[:count], scores[:count], rng)
            if part.count:
                part.means = sums[0, : q + 1] * np.exp(unit - part.log_total)
            return part

        tasks = list(_tasks(space))
        with progress("Visiting every model", len(tasks), enabled=self.progressbar) as advance:
            for part in self.correction.mapper(visit, tasks):
                total.add(part)
                advance(1)
        return total

    def _approximate_all(self) -> tuple[ModelSums, FloatArray]:
        """The sums under an approximate marginal, and the log posterior of each bit mask."""
        space = self.space
        sums, scores = ModelSums(space.p, kept=2**16), np.full(2**space.p, -np.inf)
        with progress("Visiting every model", 2**space.p, enabled=self.progressbar) as advance:
            for part in chunks(2**space.p, 1, 2**13):
                masks = np.arange(part.start, part.stop)
                masks = masks[np.bitwise_count(masks) <= space.largest]
                scores[masks] = self.correction.log_posterior(from_masks(masks, space.p))
                sums.add(sums.part(masks, scores[masks], self.rng))
                advance(part.stop - part.start)
        return sums, scores

    def _corrected(self, sums: ModelSums, every: FloatArray) -> ModelPosterior:
        """Weigh models drawn from the approximate posterior, until the error is small.

        ``every`` has the approximate log posterior of each bit mask.
        """
        marginal, space, rng = self.marginal, self.space, self.rng
        models, scores, weights = sums.sample()
        draws = int(np.clip(1e5 / marginal.cost, 2, 16))
        each = int(np.clip(ROUND_WORK / (CHAINS * draws * marginal.cost), 16, 256))
        sampled, ratios = np.zeros((2, len(models)))
        weighed, rare, work, cleared = None, None, 0.0, set()

        def on_side(term: int, inside: int, count: int) -> rare_sides.SideDraws:
            side = every.reshape(-1, 2, 2**term)[:, inside].ravel()
            if side.max() == -np.inf:
                return None
            weights = np.exp(side - side.max())
            places = rng.permutation(systematic_resample(weights, CHAINS * count, rng))
            masks = (places >> term << 1 | inside) << term | places % 2**term
            return from_masks(masks, space.p), side[places], np.ones(CHAINS)

        with progress("Correcting the approximation", None, enabled=self.progressbar) as advance:
            while True:
                rows = np.ravel([systematic_resample(weights, each, rng) for _ in range(CHAINS)])
                log_ratios, more = self.correction.ratios(models[rows], scores[rows], draws)
                weighed = more if weighed is None else weighed + more
                np.add.at(sampled, rows, 1)
                np.add.at(ratios, rows, np.exp(log_ratios))
                if rare is None:
                    rare = rare_sides.weigh(weighed, sums.log_in, on_side, self.correction)
                log_odds = sums.log_in - sums.log_out + weighed.log_odds_shift(rare)
                error = jackknife(special.expit(log_odds))
                if log_ratios.max() >= weighed.log_unit:
                    heaviest = rows[log_ratios.argmax()]
                work += len(rows) * (draws + 5) * marginal.cost
                worst = max(error.max(initial=0), weighed.largest_share)
                slow = work > min(SPARE_WORK, self.max_work / 10)
                if slow and worst > self.target_error and heaviest not in cleared:
                    marginal.require_finite(space.model_columns(models[heaviest]))
                    cleared.add(heaviest)
                spare = SPARE_ACCURACY if work < SPARE_WORK else 1.0
                if self.ends(max(error.max() * spare, worst), work):
                    break
                advance(1)
        weights = weights * (ratios + np.exp(weighed.log_mean)) / (sampled + 1)
        weights /= weights.sum()
        kept = weights > 1e-12
        particles = int(sampled.sum()) * draws
        return ModelPosterior(
            log_odds=log_odds[0],
            log_odds_error=jackknife(log_odds),
            error=error,
            coefficients=weighed.mean_coefficients(space, special.expit(log_odds[0])),
            sizes=np.bincount((models >= 0).sum(axis=1), weights, space.p + 1),
            models=models[kept],
            weights=weights[kept],
            top=self.top_models(models, scores),
            log_total=sums.log_total + weighed.log_mean,
            method="enumerate",
            account=f"All {sums.count:,} models were visited, and {particles:,} draws weighed",
            checks=self.checks(error, weighed),
        )
