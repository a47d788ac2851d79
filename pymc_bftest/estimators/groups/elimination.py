"""Sums a product of factors over discrete variables, by variable elimination.

The variables are coloured so that those which meet during elimination differ in colour. Giving all
variables of one colour the same value index then visits every entry of every table, so the model
is evaluated once for each combination of colours' indices, however many variables there are.
"""

import heapq
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.numerics.indexing import log_sum_exp

# More variables than this in one table would need over 2^MAX_WIDTH entries.
MAX_WIDTH = 30


@dataclass(frozen=True)
class Elimination:
    """An order in which to sum variables out.

    Attributes
    ----------
    colour : ndarray
        The table axis of each variable.
    bucket : ndarray
        For each factor, the variable whose table takes it in; -1 if it has no variables.
    rounds : list
        Variables of one colour to be summed out together, and the variables whose tables take the
        results; -1 where a result is final.
    """

    colour: IntArray
    bucket: IntArray
    rounds: list[tuple[IntArray, IntArray]]

    def axes(self, sizes: IntArray) -> tuple[int, ...]:
        """The length of each table axis, given the number of values of each variable."""
        return tuple(int(sizes[self.colour == c].max()) for c in np.unique(self.colour))

    def log_sum(self, tables: FloatArray, sizes: IntArray) -> FloatArray:
        """Sum tables of shape (points, *axes, variables) over each variable's first values."""
        return self._forward(tables, sizes)[0]

    def sample(self, tables: FloatArray, sizes: IntArray, rng: np.random.Generator) -> IntArray:
        """A joint draw of the value indices for each point, by backward sampling."""
        tables = self._forward(tables, sizes)[1]
        count, points = tables.shape[:2]
        # The place on each axis at which a variable's table is read. The last row is for roots.
        places = np.zeros((count + 1, points, tables.ndim - 2), dtype=np.intp)
        for variables, parents in reversed(self.rounds):
            axis, places[variables] = self.colour[variables[0]], places[parents]
            values = np.arange(tables.shape[2 + axis])[:, None, None]
            where = [
                values if i == axis else places[variables, :, i] for i in range(tables.ndim - 2)
            ]
            logs = tables[variables[:, None], np.arange(points), *where]
            logs = np.where(values < sizes[variables, None], logs, -np.inf)
            places[variables, :, axis] = (logs + rng.gumbel(size=logs.shape)).argmax(axis=0)
        return places[np.arange(count), :, self.colour].T

    def _forward(self, tables: FloatArray, sizes: IntArray) -> tuple[FloatArray, FloatArray]:
        """The sum, and each variable's table with the sums that it has taken in."""
        tables = np.moveaxis(tables, -1, 0).copy()
        total = np.zeros(tables.shape[1])
        for variables, parents in self.rounds:
            axis = 2 + self.colour[variables[0]]
            table = np.moveaxis(tables[variables], axis, 0).copy()
            table[np.arange(len(table))[:, None] >= sizes[variables]] = -np.inf
            message = np.expand_dims(log_sum_exp(table, 0)[0], axis)
            final = parents < 0
            first: Any = (slice(None), slice(None), *[0] * (tables.ndim - 2))
            total += message[final][first].sum(0)
            if len(np.unique(parents)) == len(parents):
                tables[parents[~final]] += message[~final]
            else:
                np.add.at(tables, parents[~final], message[~final])
        return total, tables


def plan_elimination(scopes: sparse.csr_array, sizes: IntArray) -> Elimination | None:
    """Plan the sum of factors whose variables are the rows of `scopes`; None if it is too wide."""
    if np.diff(scopes.indptr).max(initial=0) > MAX_WIDTH:
        return None
    cliques = _eliminate(sparse.csr_array(scopes.T @ scopes))
    if cliques is None:
        return None
    count = len(sizes)
    rank, parent = np.zeros(count, dtype=np.intp), np.full(count, -1)
    rank[list(cliques)] = np.arange(len(cliques))
    height = np.zeros(count, dtype=np.intp)
    for variable, others in cliques.items():
        if others:
            parent[variable] = above = min(others, key=rank.__getitem__)
            height[above] = max(height[above], height[variable] + 1)
    colour = _colour(cliques, sizes)
    members = defaultdict(list)
    for variable, key in enumerate(zip(height.tolist(), colour.tolist(), strict=True)):
        members[key].append(variable)
    rounds = [(np.array(members[key]), parent[members[key]]) for key in sorted(members)]

    bucket = np.full(scopes.shape[0], -1)
    filled = np.diff(scopes.indptr) > 0
    if filled.any():
        keys = rank[scopes.indices] * count + scopes.indices
        bucket[filled] = np.minimum.reduceat(keys, scopes.indptr[:-1][filled]) % count
    return Elimination(colour, bucket, rounds)


def _eliminate(links: sparse.csr_array) -> dict[int, set[int]] | None:
    """Linked variables by fewest neighbours first, each with its neighbours when its turn comes."""
    neighbours = {
        v: set(links.indices[links.indptr[v] : links.indptr[v + 1]].tolist()) - {v}
        for v in np.flatnonzero(np.diff(links.indptr) > 1).tolist()
    }
    queue = sorted((len(others), v) for v, others in neighbours.items())
    cliques: dict[int, set[int]] = {}
    while queue:
        degree, variable = heapq.heappop(queue)
        if variable in cliques or degree != len(neighbours[variable]):
            continue
        if degree >= MAX_WIDTH:
            return None
        cliques[variable] = others = neighbours[variable]
        for other in others:
            neighbours[other] |= others
            neighbours[other] -= {variable, other}
            heapq.heappush(queue, (len(neighbours[other]), other))
    return cliques


def _colour(cliques: dict[int, set[int]], sizes: IntArray) -> IntArray:
    """Colour in reverse order, each variable taking the free axis that it lengthens least."""
    colour = np.zeros(len(sizes), dtype=np.intp)
    lengths: list[int] = []
    for variable in reversed(cliques):
        size, used = int(sizes[variable]), {colour[other] for other in cliques[variable]}
        free = [c for c in range(len(lengths)) if c not in used]
        if not free:
            free = [len(lengths)]
            lengths.append(size)
        colour[variable] = best = min(free, key=lambda c: (max(size / lengths[c], 1), lengths[c]))
        lengths[best] = max(lengths[best], size)
    alone = np.setdiff1d(np.arange(len(sizes)), list(cliques))
    colour[alone] = np.argmax(lengths) if lengths else 0
    return colour
