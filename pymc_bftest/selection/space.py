"""The models that are allowed, their prior probabilities, and ways to write a set of them.

A set of models is an integer array with one row each: its candidate terms, then -1 as padding.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.model_priors import log_choose
from pymc_bftest.numerics.indexing import runs
from pymc_bftest.numerics.machine import MAX_BATCH_ELEMENTS, chunks

#: With more parent terms than this, the prior under heredity is summed by Monte Carlo.
MOST_PARENTS_COUNTED = 16
#: Matrix entries in one batch of models.
BATCH_ENTRIES = 400_000


@dataclass(frozen=True)
class ModelSpace:
    """Subsets of the candidate terms."""

    #: Term j has columns ``starts[j]:starts[j + 1]``. Those before ``starts[0]`` are always in.
    starts: IntArray
    #: Rows of (child, parent). Parents come before their children.
    heredity: IntArray
    #: The log prior of one model of each size from 0 to p, up to a constant.
    log_prior: FloatArray
    #: What each term adds to that.
    log_odds: FloatArray

    @property
    def p(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def widths(self) -> IntArray:
        return np.diff(self.starts)

    @cached_property
    def largest(self) -> int:
        return int(np.flatnonzero(np.isfinite(self.log_prior))[-1])

    @cached_property
    def needs(self) -> sparse.csr_array:
        """Row j marks the parents of term j."""
        marks = np.ones(len(self.heredity), dtype=np.int32)
        return sparse.csr_array((marks, tuple(self.heredity.T)), shape=(self.p, self.p))

    def log_count(self) -> float:
        """The log of the number of models, heredity aside."""
        return float(special.logsumexp(log_choose(self.p)[: self.largest + 1]))

    def columns_of(self, terms: IntArray) -> IntArray:
        return runs(self.starts[terms], self.widths[terms])

    def model_columns(self, model: IntArray) -> IntArray:
        """The fixed columns, and then those of one model's terms."""
        return np.append(np.arange(self.starts[0]), self.columns_of(model[model >= 0]))

    def with_parents(self, terms: IntArray) -> IntArray:
        child, parent = self.heredity.T
        return np.union1d(terms, parent[np.isin(child, terms)])

    def indicators(self, models: IntArray) -> sparse.csr_array:
        row, place = np.nonzero(models >= 0)
        marks = (np.ones(len(row)), (row, models[row, place]))
        return sparse.csr_array(marks, shape=(len(models), self.p))

    def log_prior_of(self, models: IntArray) -> FloatArray:
        marks = self.indicators(models)
        wanted = marks @ self.needs
        orphaned = wanted.sum(axis=1) > wanted.multiply(marks).sum(axis=1)
        log_prior = self.log_prior[(models >= 0).sum(axis=1)] + marks @ self.log_odds
        return np.where(orphaned, -np.inf, log_prior)

    def batches(self, models: IntArray, depth: int = 1) -> Iterator[tuple[IntArray, IntArray]]:
        """Row numbers and column numbers of models with equally many columns, fixed ones first.

        ``depth`` is the number of coefficient vectors that the caller will hold for each model.
        """
        totals = np.append(self.widths, 0)[models].sum(axis=1)
        fixed = np.arange(self.starts[0])
        for total in np.unique(totals):
            alike = np.flatnonzero(totals == total)
            k = total + len(fixed) + 1
            step = int(np.clip(BATCH_ENTRIES // (k * (k + depth)), 1, 1024))
            for rows in np.split(alike, range(step, len(alike), step)):
                terms = models[rows]
                columns = self.columns_of(terms[terms >= 0]).reshape(len(rows), total)
                yield rows, np.hstack([np.tile(fixed, (len(rows), 1)), columns])

    def prior_summary(self) -> tuple[FloatArray, FloatArray]:
        """Each term's prior inclusion probability, and the prior of each size."""
        if len(self.heredity):
            return _prior_under_heredity(self)
        if self.log_odds.any():  # independent terms: the sizes are equally weighted
            inclusion, sizes = special.expit(self.log_odds), np.ones(1)
            for prob in inclusion:
                sizes = np.convolve(sizes, [1 - prob, prob])
            return inclusion, sizes
        sizes = special.softmax(self.log_prior + log_choose(self.p))
        return np.full(self.p, sizes @ np.arange(self.p + 1) / max(self.p, 1)), sizes


def from_marks(marks: NDArray[np.bool_], terms: IntArray) -> IntArray:
    """Models from rows of flags, one for each of ``terms``."""
    sizes = marks.sum(axis=1)
    models: np.ndarray = np.full((len(marks), int(sizes.max(initial=1))), -1, dtype=np.int32)
    models[np.arange(models.shape[1]) < sizes[:, None]] = terms[np.nonzero(marks)[1]]
    return models


def from_masks(masks: IntArray, p: int) -> IntArray:
    """Models from integers whose bit j marks term j."""
    octets = masks.astype("<i8")[:, None].view(np.uint8)
    marks = np.unpackbits(octets, axis=1, count=p, bitorder="little")
    return from_marks(marks.view(bool), np.arange(p))


def toggled(models: IntArray, terms: IntArray, *, inside: bool) -> IntArray:
    """The models with all of ``terms`` put in, or taken out."""
    changed = np.where(np.isin(models, terms), -1, models)
    if inside:
        changed = np.hstack([changed, np.tile(terms, (len(models), 1))])
    return np.sort(changed.astype(np.uint32), axis=1).astype(np.int32)  # -1 goes last


def stacked(sets: Sequence[IntArray]) -> IntArray:
    """Sets of models, or single unpadded models, as one set."""
    sets = [models[None] if models.ndim == 1 else models for models in sets]
    width = max(1, *(models.shape[1] for models in sets))
    joined: np.ndarray = np.full((sum(map(len, sets)), width), -1, dtype=np.int32)
    row = 0
    for models in sets:
        joined[row : row + len(models), : models.shape[1]] = models
        row += len(models)
    return joined


def distinct(models: IntArray) -> tuple[IntArray, IntArray]:
    """The row of each distinct model, and for every row the number of its distinct model."""
    padded = stacked([models])
    rows = padded.view(f"V{padded.shape[1] * padded.itemsize}").ravel()
    return np.unique(rows, return_index=True, return_inverse=True)[1:]


def _prior_under_heredity(space: ModelSpace) -> tuple[FloatArray, FloatArray]:
    """Sum over the states of the parents. The childless terms that these allow are exchangeable."""
    parents = np.unique(space.heredity[:, 1])
    leaves = np.setdiff1d(np.arange(space.p), parents)
    states, log_weight = _parent_states(space.needs[parents][:, parents].toarray())
    lacks = space.needs[leaves][:, parents].astype(np.float32)
    parts = list(chunks(len(states), len(leaves), MAX_BATCH_ELEMENTS))

    def allowed(rows: slice) -> NDArray[np.bool_]:
        return lacks @ (~states[rows]).T.astype(np.float32) == 0

    free = np.concatenate([allowed(rows).sum(axis=0) for rows in parts])
    kinds, kind = np.unique(states.sum(axis=1) * (space.p + 1) + free, return_inverse=True)
    log_mass = np.full((len(kinds), space.p + 1), -np.inf)
    leaf_share = np.zeros(len(kinds))
    for i, (size, count) in enumerate(zip(*np.divmod(kinds, space.p + 1), strict=True)):
        reach = slice(size, size + count + 1)
        log_mass[i, reach] = log_choose(count) + space.log_prior[reach]
        if count and np.isfinite(log_mass[i]).any():
            leaf_share[i] = special.softmax(log_mass[i, reach]) @ np.arange(count + 1) / count
    log_total = special.logsumexp(log_mass, axis=1)
    weight = special.softmax(log_weight + log_total[kind])
    inclusion = np.zeros(space.p)
    inclusion[parents] = weight @ states
    inclusion[leaves] = sum(allowed(rows) @ (weight * leaf_share[kind])[rows] for rows in parts)
    within = np.exp(log_mass - np.nan_to_num(log_total)[:, None])
    return inclusion, np.bincount(kind, weight) @ within


def _parent_states(needs: IntArray) -> tuple[NDArray[np.bool_], FloatArray]:
    """Every allowed state of the parents, or an importance sample of them, with log weights."""
    count = len(needs)
    if count <= MOST_PARENTS_COUNTED:
        states = (np.arange(2**count)[:, None] >> np.arange(count) & 1).astype(bool)
        states = states[~(states & (~states @ needs.T > 0)).any(axis=1)]
        return states, np.zeros(len(states))
    # The prior is a property of the problem, so it must not vary with the user's seed.
    rng = np.random.default_rng(0)
    draws = 2**MOST_PARENTS_COUNTED
    prob = np.sin((np.arange(draws) + 0.5) / draws * np.pi / 2) ** 2  # strata of Beta(1/2, 1/2)
    states, offered = np.zeros((draws, count), dtype=bool), np.zeros(draws)
    for j in range(count):
        able = states[:, needs[j] > 0].all(axis=1)
        states[:, j] = able & (rng.random(draws) < prob)
        offered += able
    taken = states.sum(axis=1)
    return states, -special.betaln(taken + 0.5, offered - taken + 0.5)
