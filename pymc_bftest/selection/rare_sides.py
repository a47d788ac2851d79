"""Corrects the approximation on the improbable side of each term.

A strong term's Bayes factor is a ratio to the models without it, and a weak term's rests on the
models with it. Draws from the posterior meet neither, so they get draws of their own.
"""

from collections.abc import Callable, Sequence

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.numerics.weights import systematic_resample
from pymc_bftest.selection.estimates import Corrections, RareSide
from pymc_bftest.selection.sampler import CHAINS
from pymc_bftest.selection.scanning import Scanner
from pymc_bftest.selection.space import stacked, toggled
from pymc_bftest.selection.weighing import Weigher

#: ``on_side(term, inside, count)`` draws ``count`` models for each chain from the approximate
#: posterior given that the term is in or out. It gives them, their approximate log posterior and
#: the chains' weights, or None if no such model is allowed.
type SideDraws = tuple[IntArray, FloatArray, FloatArray] | None
type OnSide = Callable[[int, int, int], SideDraws]

#: A side with fewer of the posterior's draws than this gets its own.
ENOUGH = 200
MOST_TERMS = 64
NANOSECONDS = 5e7
DRAWS = 8
#: The sampler cuts log odds off not far beyond this, so a correction cannot be added to them.
SATURATED = 500.0


def weigh_rare_sides(
    corrections: Corrections,
    rank: FloatArray,
    on_side: OnSide,
    weigher: Weigher,
    rng: np.random.Generator,
) -> list[RareSide]:
    """For the terms that need it; if there are too many, for those of the highest ``rank``."""
    terms, sides = corrections.seldom_met(ENOUGH)
    first = np.argsort(-rank[terms], kind="stable")[:MOST_TERMS]
    cost = max(len(first), 1) * CHAINS * (DRAWS + 5) * weigher.marginal.cost
    count = int(np.clip(NANOSECONDS / cost, 2, 256))
    drawn = {
        (int(term), bool(side)): found
        for term, side in zip(terms[first], sides[first], strict=True)
        if (found := on_side(term, side, count)) is not None
    }
    if not drawn:
        return []
    models = stacked([models for models, _, _ in drawn.values()])
    logs = weigher.weigh(models, DRAWS, rng)[0] + weigher.space.log_prior_of(models)
    return [
        RareSide(*side, (row - scores).reshape(CHAINS, count), weights)
        for (side, (_, scores, weights)), row in zip(
            drawn.items(), logs.reshape(len(drawn), -1), strict=True
        )
    ]


def flipped(models: IntArray, scanner: Scanner, rng: np.random.Generator) -> OnSide:
    """Reaches a side from a stage's snapshots, by putting the term in or taking it out."""
    space = scanner.space
    sample = models[:: len(models) // (32 * CHAINS)]
    before = scanner.scores(sample)

    def on_side(term: int, inside: int, count: int) -> SideDraws:
        child, parent = space.heredity.T
        moved = np.append(parent[child == term] if inside else child[parent == term], term)
        changed = toggled(sample, moved, inside=bool(inside))
        scores = scanner.scores(changed)
        gains = np.where((sample == term).any(axis=1) == inside, -np.inf, scores - before)
        if gains.max() < -SATURATED:
            return None
        # Each chain has its own part of the sample, so their spread shows a dominant model.
        parts = np.exp(gains - gains.max()).reshape(CHAINS, -1)
        totals = parts.sum(axis=1)
        rows = np.concatenate(
            [
                chain * len(part) + systematic_resample(part, count, rng)
                if totals[chain] > 0
                else np.full(count, gains.argmax())
                for chain, part in enumerate(parts)
            ]
        )
        return changed[rows], scores[rows], totals * totals.sum() / (totals @ totals)

    return on_side


def unmeasured_error(corrections: Corrections, rare: Sequence[RareSide]) -> FloatArray:
    """For the terms beyond `MOST_TERMS`, the typical correction that the weak terms needed."""
    change = (corrections.log_odds_shift(rare) - corrections.log_odds_shift())[0]
    weak = change[[side.term for side in rare if side.inside]]
    error = np.zeros(len(change))
    if len(weak):
        error[corrections.seldom_met(CHAINS)[0]] = np.sqrt(np.mean(weak**2))
        error[[side.term for side in rare]] = 0
    return error
