"""The triangular factor R of [A b]: the order of elimination, its storage, and solves with it.

Nodes are eliminated a level at a time. A level is a set of nodes of low degree, no two of them
adjacent. Groups take one level for each effect, and a Markov chain shrinks by a fixed share with
each (cyclic reduction). What is left once the graph has filled in is the tail, a dense matrix.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.numerics.indexing import summation

#: The largest dense matrix that is factored at each point, which takes about a second.
MAX_TAIL = 5000


@dataclass(frozen=True)
class Level:
    """Some consecutive rows of the triangular factor. Nodes are numbered by rank.

    ``entries`` is the place of the rows' off-diagonal entries among those of all levels. Each has
    a row, counted from the level's first, in ``owners`` and a column in ``neighbours``.
    """

    pivots: slice
    entries: slice
    owners: IntArray
    neighbours: IntArray

    @property
    def size(self) -> int:
        return self.pivots.stop - self.pivots.start

    @cached_property
    def starts(self) -> IntArray:
        return np.searchsorted(self.owners, np.arange(self.size + 1))

    @cached_property
    def by_owner(self) -> sparse.csr_array:
        """The matrix that sums the entries of each row."""
        return summation(self.owners, self.size)

    @cached_property
    def by_neighbour(self) -> tuple[IntArray, sparse.csr_array]:
        """The distinct neighbours, and the matrix that sums the entries of each."""
        distinct, places = np.unique(self.neighbours, return_inverse=True)
        return distinct, summation(places, len(distinct))


class Plan:
    """The symbolic factorisation of a symmetric pattern. The constant, b's node, comes last."""

    def __init__(self, pattern: sparse.csr_array) -> None:
        self.size = pattern.shape[0]
        rounds, tail = _eliminate(pattern)
        self.rank = np.argsort(np.concatenate([*(r[0] for r in rounds), tail, [self.size]]))
        self.tail_start, self.tail_size = self.size - len(tail), len(tail) + 1
        self.levels: list[Level] = []
        keys, first, self.entry_count = [np.zeros(0, dtype=np.intp)], 0, 0
        for pivots, owners, neighbours in rounds:
            rows = first + np.r_[owners, np.arange(len(pivots))]
            columns = np.r_[self.rank[neighbours], np.full(len(pivots), self.size)]
            keys.append(np.sort(rows * (self.size + 1) + columns))
            rows, columns = np.divmod(keys[-1], self.size + 1)
            entries = slice(self.entry_count, self.entry_count + len(rows))
            ranks = slice(first, first + len(pivots))
            self.levels.append(Level(ranks, entries, rows - first, columns))
            first, self.entry_count = ranks.stop, entries.stop
        self._keys = np.concatenate(keys)
        self.storage = self.tail_start + self.entry_count + self.tail_size**2

    def subtrees(self, height: int) -> tuple[IntArray, IntArray]:
        """The levels' nodes at this height of the elimination tree, where leaves have height 0.

        Also, for each rank, the place among those of its own ancestor there, or -1.
        """
        parents = [level.neighbours[level.starts[:-1]] for level in self.levels]
        heights, places = np.zeros(self.size + 1, np.intp), np.full(self.size + 1, -1)
        for level, above in zip(self.levels, parents, strict=True):
            np.maximum.at(heights, above, heights[level.pivots] + 1)
        tops = np.flatnonzero(heights[: self.tail_start] == height)
        places[tops] = np.arange(len(tops))
        for level, above in zip(self.levels[::-1], parents[::-1], strict=True):
            places[level.pivots] = np.maximum(places[level.pivots], places[above])
        return tops, places

    def entry(self, rows: IntArray, columns: IntArray) -> IntArray:
        """Places among the levels' off-diagonal entries."""
        return np.searchsorted(self._keys, rows * (self.size + 1) + columns)

    def address(self, first: IntArray, second: IntArray) -> IntArray:
        """Places in one array of the levels' diagonal, their other entries, and the tail."""
        rows, columns, start = np.minimum(first, second), np.maximum(first, second), self.tail_start
        places = start + self.entry_count + (rows - start) * self.tail_size + columns - start
        in_level = rows < start
        rows, columns = rows[in_level], columns[in_level]
        places[in_level] = np.where(rows == columns, rows, start + self.entry(rows, columns))
        return places


def _eliminate(pattern: sparse.csr_array) -> tuple[list[tuple[IntArray, ...]], IntArray]:
    """For each level its nodes and their edges; and the nodes that are left."""
    left = np.arange(pattern.shape[0])
    graph = sparse.csr_array(pattern + sparse.eye_array(len(left)), dtype=bool)
    rng = np.random.default_rng(0)  # only breaks ties
    rounds: list[tuple[IntArray, ...]] = []
    while len(left):
        chosen = _independent_set(graph, rng)
        filled_in = chosen.mean() < 0.1 and graph.nnz > 0.2 * len(left) ** 2
        if filled_in or graph.nnz > MAX_TAIL**2:
            break
        border = graph[chosen][:, ~chosen]
        edges = border.tocoo()
        rounds.append((left[chosen], edges.row.astype(np.intp), left[~chosen][edges.col]))
        graph, left = graph[~chosen][:, ~chosen] + border.T @ border, left[~chosen]
    if len(left) > MAX_TAIL:
        raise UnsupportedModelError(
            f"{len(left):,} of the Gaussian values all depend on one another, and the limit is "
            f"{MAX_TAIL:,}."
        )
    return rounds, left


def _independent_set(graph: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """Luby's algorithm, lowest degree first. Every node is its own neighbour in ``graph``."""
    degrees = np.diff(graph.indptr)
    priority = degrees + rng.random(len(degrees))
    available = degrees <= 1.5 * np.quantile(degrees, 0.25, method="lower") + 1
    chosen = np.zeros(len(degrees), dtype=bool)
    while available.any():
        priorities = np.where(available, priority, np.inf)
        winners = available & (
            priorities == np.minimum.reduceat(priorities[graph.indices], graph.indptr[:-1])
        )
        chosen |= winners
        available &= ~(graph @ winners)
    return chosen


@dataclass(frozen=True)
class Factor:
    """``values`` is laid out as in `Plan.address`. ``residual`` is the least sum of squares."""

    plan: Plan
    values: FloatArray
    residual: FloatArray

    @property
    def diagonal(self) -> FloatArray:
        return self.values[: self.plan.tail_start]

    @property
    def entries(self) -> FloatArray:
        return self.values[self.plan.tail_start :][: self.plan.entry_count]

    @property
    def tail(self) -> FloatArray:
        size = self.plan.tail_size
        return self.values[-(size**2) :].reshape(size, size, -1)

    def log_integral(self) -> FloatArray:
        return self.log_volume() - self.residual / 2

    def log_volume(self) -> FloatArray:
        """The log integral over the density at the mean."""
        parts = (self.diagonal, np.diagonal(self.tail).T[:-1])
        half_log_determinant = sum(np.log(np.abs(part)).sum(axis=0) for part in parts)
        return self.plan.size / 2 * math.log(2 * math.pi) - half_log_determinant

    def sample_conditional(self, noise: FloatArray) -> FloatArray:
        """Draws from standard normals of shape (nodes, draws, points). Zero gives the mean."""
        start = self.plan.tail_start
        z = np.concatenate([noise, np.ones((1, *noise.shape[1:]))])
        z[start:-1] = self._solve_tail(z[start:-1] - self.tail[:-1, -1:])
        for level in reversed(self.plan.levels):
            products = self.entries[level.entries, None] * z.take(level.neighbours, axis=0)
            sums = level.by_owner @ products.reshape(len(products), -1)
            z[level.pivots] -= sums.reshape(-1, *z.shape[1:])
            z[level.pivots] /= self.diagonal[level.pivots, None]
        return z[self.plan.rank[:-1]]

    def scores(self, z: FloatArray) -> FloatArray:
        """The noise of the levels' nodes that `sample_conditional` maps to z (nodes, points)."""
        z = np.vstack([z[np.argsort(self.plan.rank[:-1])], np.ones(z.shape[1])])
        noise = z[: self.plan.tail_start] * self.diagonal
        for level in self.plan.levels:
            products = self.entries[level.entries] * z[level.neighbours]
            noise[level.pivots] += level.by_owner @ products
        return noise

    def _solve_tail(self, right: FloatArray) -> FloatArray:
        if not len(right):
            return right
        solutions = np.empty_like(right)
        for point in range(right.shape[-1]):
            upper = self.tail[:-1, :-1, point]
            solved, singular = lapack.dtrtrs(upper.T, right[..., point], lower=True, trans=True)
            solutions[..., point] = np.nan if singular else solved
        return solutions
