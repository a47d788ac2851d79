"""The order of elimination, in a few levels of nodes that can each go all at once.

A level is a set of nodes of low degree, no two of them adjacent. Groups take one level for each
effect, and a Markov chain shrinks by a fixed share with each (cyclic reduction). What is left once
the graph has filled in is the tail, which is factored as a dense matrix.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_bftest.arguments import IntArray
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
    def by_neighbour(self) -> tuple[IntArray, sparse.csr_array]:
        """The distinct neighbours, and the matrix that sums the entries of each."""
        distinct, places = np.unique(self.neighbours, return_inverse=True)
        return distinct, summation(places, len(distinct))


class Plan:
    """From the symmetric pattern of the nodes. The constant is joined to all, and comes last."""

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
            self.levels.append(
                Level(slice(first, first + len(pivots)), entries, rows - first, columns)
            )
            first, self.entry_count = first + len(pivots), entries.stop
        self._keys = np.concatenate(keys)
        self.storage = self.tail_start + self.entry_count + self.tail_size**2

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
    alive = np.arange(pattern.shape[0])
    graph = sparse.csr_array(pattern + sparse.eye_array(len(alive)), dtype=bool)
    rng = np.random.default_rng(0)  # only breaks ties
    rounds: list[tuple[IntArray, ...]] = []
    while len(alive):
        chosen = _independent_set(graph, rng)
        if chosen.mean() < 0.1 and graph.nnz > 0.2 * len(alive) ** 2:
            break
        if graph.nnz > MAX_TAIL**2:
            break
        border = graph[chosen][:, ~chosen]
        edges = border.tocoo()
        rounds.append((alive[chosen], edges.row.astype(np.intp), alive[~chosen][edges.col]))
        graph, alive = graph[~chosen][:, ~chosen] + border.T @ border, alive[~chosen]
    if len(alive) > MAX_TAIL:
        raise UnsupportedModelError(
            f"{len(alive):,} of the Gaussian values all depend on one another, and the limit is "
            f"{MAX_TAIL:,}."
        )
    return rounds, alive


def _independent_set(graph: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """Luby's algorithm, lowest degree first. Every node is its own neighbour in ``graph``."""
    degrees = np.diff(graph.indptr)
    priority = degrees + rng.random(len(degrees))
    available = degrees <= 1.5 * np.quantile(degrees, 0.25, method="lower") + 1
    chosen = np.zeros(len(degrees), dtype=bool)
    while available.any():
        bids = np.where(available, priority, np.inf)
        winners = available & (bids == np.minimum.reduceat(bids[graph.indices], graph.indptr[:-1]))
        chosen |= winners
        available &= ~(graph @ winners)
    return chosen
