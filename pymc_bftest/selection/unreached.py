"""The odds of interactions that the chains seldom reach, as their parents are seldom all in."""

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.selection.scanning import Scanner
from pymc_bftest.selection.space import distinct, stacked, toggled

#: An interaction is estimated here if its parents are all in for less than this share of the time.
SELDOM = 0.02
#: Roughly how many models are scored.
WORK = 10_000


def unreached_interactions(
    models: IntArray, scanner: Scanner, rng: np.random.Generator
) -> tuple[IntArray, FloatArray, FloatArray]:
    """Those terms, their log odds, and the errors of these, from a sample of the posterior.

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
    models = models[: int(np.clip(WORK // max(len(terms), 1), 16, len(models)))]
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
