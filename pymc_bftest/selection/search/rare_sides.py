"""The odds of terms that are almost always in, or almost always out.

A strong term's Bayes factor is a ratio to the models without it, and a weak term's rests on the
models with it. Draws from the posterior meet neither side, so these get draws of their own.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.numerics.weights import LEAST_ESS, systematic_resample
from pymc_bftest.selection.search.correction import ImportanceCorrection, RareSide, RatioSums
from pymc_bftest.selection.search.posterior import ROUND_WORK
from pymc_bftest.selection.search.scanning import Scanner
from pymc_bftest.selection.search.tempered_gibbs import CHAINS
from pymc_bftest.selection.space import distinct, stacked, toggled

#: ``on_side(term, inside, count)`` draws ``count`` models for each chain from the approximate
#: posterior given that the term is in or out. It gives them, their approximate log posterior and
#: the chains' weights, or None if no such model is allowed.
type SideDraws = tuple[IntArray, FloatArray, FloatArray] | None
type OnSide = Callable[[int, int, int], SideDraws]

#: At most this many terms get draws of their own, with this many particles a model.
MOST_SIDES, PARTICLES = 64, 8
#: The sampler cuts log odds off not far beyond this, so a correction cannot be added to them.
SATURATED = 500.0
#: An interaction is estimated apart if its parents are all in for less than this share of the time.
SELDOM = 0.02
MODELS_SCORED = 10_000


def weigh(
    ratio_sums: RatioSums, rank: FloatArray, on_side: OnSide, correction: ImportanceCorrection
) -> list[RareSide]:
    """For the terms that need it; if there are too many, for those of the highest ``rank``."""
    terms, sides = ratio_sums.seldom_met(LEAST_ESS)
    first = np.argsort(-rank[terms], kind="stable")[:MOST_SIDES]
    cost = max(len(first), 1) * CHAINS * (PARTICLES + 5) * correction.marginal.cost
    count = int(np.clip(ROUND_WORK / cost, 2, 256))
    rare, models = [], []
    for term, inside in zip(terms[first], sides[first], strict=True):
        if drawn := on_side(term, inside, count):
            models.append(drawn[0])
            rare.append(RareSide(term, bool(inside), -drawn[1].reshape(CHAINS, count), drawn[2]))
    if rare:  # one call for all the sides keeps the batches large
        every = stacked(models)
        logs = correction.weigh(every, PARTICLES)[0] + correction.space.log_prior_of(every)
        for side, part in zip(rare, logs.reshape(-1, CHAINS, count), strict=True):
            side.log_ratios[:] += part
    return rare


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
        weights = totals * totals.sum() / (totals @ totals)  # they add up to Kish's ESS
        rows = np.full((CHAINS, count), gains.argmax())
        for chain in np.flatnonzero(totals):
            rows[chain] = chain * parts.shape[1] + systematic_resample(parts[chain], count, rng)
        return changed[rows.ravel()], scores[rows.ravel()], weights

    return on_side


def unmeasured_error(ratio_sums: RatioSums, rare: Sequence[RareSide]) -> FloatArray:
    """For the terms beyond `MOST_SIDES`, the typical correction that the weak terms needed."""
    change = (ratio_sums.log_odds_shift(rare) - ratio_sums.log_odds_shift())[0]
    weak = change[[side.term for side in rare if side.inside]]
    error = np.zeros(len(change))
    if len(weak):
        error[ratio_sums.seldom_met(CHAINS)[0]] = np.sqrt(np.mean(weak**2))
        error[[side.term for side in rare]] = 0
    return error


def unreached_interactions(
    models: IntArray, scanner: Scanner, rng: np.random.Generator
) -> tuple[IntArray, FloatArray, FloatArray]:
    """The interactions whose parents are seldom all in, their log odds, and the errors of these.

    Each term is added, with its parents, to the models in which the parents are as they most often
    are. The mean ratio of the posteriors is its odds.
    """
    space, children = scanner.space, np.unique(scanner.space.heredity[:, 0])
    if not len(children):
        return children, np.empty(0), np.empty(0)
    models = models[rng.integers(len(models), size=1024)]
    needs = space.needs[children]
    met = (space.indicators(models) @ needs.T).toarray() == needs.sum(axis=1)
    terms = children[met.mean(axis=0) < SELDOM]
    models = models[: int(np.clip(MODELS_SCORED // max(len(terms), 1), 16, len(models)))]
    before, marks = scanner.scores(models), space.indicators(models).toarray().astype(np.int32)
    rows, grown = [], [models[:0]]
    for term in terms:
        family = space.with_parents(np.array([term]))
        state = distinct(marks[:, family])[1]
        rows.append(np.flatnonzero(state == np.bincount(state).argmax()))
        grown.append(toggled(models[rows[-1]], family, inside=True))
    gains, after = np.full((len(terms), len(models)), -np.inf), scanner.scores(stacked(grown))
    for gain, own, first in zip(gains, rows, np.cumsum([0, *map(len, rows)]), strict=False):
        gain[own] = after[first : first + len(own)] - before[own]
    possible = gains.max(axis=1, initial=-np.inf) > -np.inf
    log_odds = special.logsumexp(gains[possible], axis=1) - np.log(len(models))
    spread = np.exp(gains[possible] - log_odds[:, None]).std(axis=1, ddof=1)
    return terms[possible], log_odds, spread / np.sqrt(len(models))
