"""The same factor from the rows themselves, by multifrontal QR with row pivoting.

The normal equations square the ratios of scales, so a group scale of 1e-8 beside a noise of 1
leaves them no digits. Householder reflections that take the largest row first do not mix heavy rows
into light ones (Powell and Reid, 1969), and stay accurate there.
"""

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.sparse_gaussian.factor import Factor, Level, Plan
from pymc_bftest.estimators.sparse_gaussian.rows import Rows
from pymc_bftest.numerics.indexing import runs

#: Fronts wider than this go to LAPACK, with their rows sorted in place of pivoting.
WIDE_FRONT = 40
#: The most elements in all fronts together.
MAX_ELEMENTS = 20_000_000


class SparseQR:
    """Raises MemoryError if the fronts would hold more than `MAX_ELEMENTS`.

    A front holds the rows whose first node is its pivot. Once it is triangular, its first row
    joins the factor, and the others pass to the fronts of their own first nodes.
    """

    def __init__(self, rows: Rows, plan: Plan) -> None:
        self.plan = plan
        row, node, self._values = rows.by_entry()
        #: For each stack of fronts of one shape, the places in the pool of its entries and its R.
        self._fronts: list[tuple[IntArray, slice]] = []
        self._pool_size = 1 + len(row)  # place 0 holds a zero, for padding
        self._row_count = rows.matrix.shape[0]
        self._factor_sources = np.zeros(plan.storage, dtype=np.intp)
        self.width = 0

        first = np.full(self._row_count, plan.size)
        np.minimum.at(first, row, plan.rank[node])
        # For each waiting entry: its row's first node, its row, its node, its place in the pool.
        waiting = np.stack([first[row], row, plan.rank[node], 1 + np.arange(len(row))])
        for level in plan.levels:
            due = waiting[0] < level.pivots.stop
            waiting = np.hstack([waiting[:, ~due], *self._plan_level(level, waiting[:, due])])
        self._plan_tail(waiting)
        self.width += self._pool_size

    def __call__(self, table: FloatArray) -> Factor:
        pool = np.zeros((self._pool_size, table.shape[1]))
        pool[1 : 1 + self._values.shape[0]] = self._values @ table[: self._values.shape[1]]
        for sources, results in self._fronts:
            triangles = _triangles(pool[sources].reshape(*sources.shape[:2], -1))
            pool[results] = triangles.reshape(-1, table.shape[1])
        values = pool[self._factor_sources]
        return Factor(self.plan, values, values[-1] ** 2)

    def _plan_level(self, level: Level, entries: IntArray) -> list[IntArray]:
        first, row, node, source = entries
        owner, offset = first - level.pivots.start, level.entries.start
        row, heights = _number_within(owner, row, level.size)
        column = 1 + self.plan.entry(first, node) - offset - level.starts[owner]
        column[node == first] = 0
        widths = 1 + np.diff(level.starts)
        # Fronts of about the same shape are padded to one.
        kinds = 64 * np.ceil(np.log2(np.maximum(heights, 1))) + np.ceil(np.log2(widths))
        produced = []
        for kind in np.unique(kinds):
            members, chosen = np.flatnonzero(kinds == kind), kinds[owner] == kind
            shape = (int(heights[members].max(initial=1)), widths[members].max(), len(members))
            where = (row[chosen], column[chosen], np.searchsorted(members, owner[chosen]))
            results = self._add_fronts(shape, where, source[chosen])
            produced.append(self._distribute(level, members, heights[members], results))
        return produced

    def _distribute(
        self, level: Level, members: IntArray, heights: IntArray, results: IntArray
    ) -> IntArray:
        """Note where the factor's rows will be, and return the entries of the other rows."""
        starts, degrees = level.starts[members], np.diff(level.starts)[members]
        self._factor_sources[level.pivots.start + members] = results[0, 0]
        front = np.repeat(np.arange(len(members)), degrees)
        entry = runs(starts, degrees)
        addresses = self.plan.tail_start + level.entries.start + entry
        self._factor_sources[addresses] = results[0, 1 + entry - starts[front], front]

        counts = np.clip(heights - 1, 0, degrees)
        front, step = np.repeat(np.arange(len(members)), counts), runs(0 * counts, counts)
        lengths = degrees[front] - step
        row = np.repeat(np.arange(len(front)), lengths)
        column, front, step = runs(step, lengths), front[row], step[row]
        first, node = (level.neighbours[starts[front] + place] for place in (step, column))
        row += self._row_count
        self._row_count += len(lengths)
        return np.stack([first, row, node, results[1 + step, 1 + column, front]])

    def _plan_tail(self, entries: IntArray) -> None:
        _, row, node, source = entries
        size = self.plan.tail_size
        row, (height,) = _number_within(0 * row, row, 1)
        where = (row, node - self.plan.tail_start, 0 * row)
        results = self._add_fronts((max(height, size), size, 1), where, source)
        self._factor_sources[-(size**2) :] = results.ravel()

    def _add_fronts(
        self, shape: tuple[int, int, int], where: tuple[IntArray, ...], source: IntArray
    ) -> IntArray:
        height, width, count = map(int, shape)
        self.width += height * width * count
        if self.width > MAX_ELEMENTS:
            raise MemoryError
        sources = np.zeros(shape, dtype=np.intp)
        sources[where] = source
        results = slice(self._pool_size, self._pool_size + min(height, width) * width * count)
        self._fronts.append((sources, results))
        self._pool_size = results.stop
        return np.r_[results].reshape(-1, width, count)


def _number_within(owners: IntArray, rows: IntArray, size: int) -> tuple[IntArray, IntArray]:
    """Number the distinct rows of each owner from 0, and count them."""
    keys, places = np.unique(owners << 32 | rows, return_inverse=True)
    counts = np.bincount(keys >> 32, minlength=size)
    return places - (np.cumsum(counts) - counts)[owners], counts


def _triangles(a: FloatArray) -> FloatArray:
    """The R of each matrix in a stack of shape (rows, columns, matrices), which is overwritten."""
    height, width, count = a.shape
    if width <= WIDE_FRONT:
        for k in range(min(height, width)):
            _reflect(a[k:, k:])
        return a[:width]
    _reflect(a)
    if height > 1:
        rest = np.moveaxis(a[1:, 1:], -1, 0)
        order = np.argsort(-np.abs(rest[:, :, :-1]).max(axis=2), axis=1, kind="stable")
        triangles = np.linalg.qr(rest[np.arange(count)[:, None], order], mode="r")
        a[1:width, 1:] = np.moveaxis(triangles, 0, -1)
    return a[:width]


def _reflect(a: FloatArray) -> None:
    """Clear the first column below its top, in place, with its largest entry as the pivot."""
    matrices = np.arange(a.shape[2])
    largest = np.abs(a[:, 0]).argmax(axis=0)
    a[largest, :, matrices], a[0] = a[0].T.copy(), a[largest, :, matrices].T
    pivot = a[0, 0].copy()
    below = a[1:, 0] / np.where(pivot == 0, 1, pivot)
    norm = np.sqrt(1 + np.einsum("iz,iz->z", below, below))
    top = (a[0, 1:] + np.einsum("iz,ijz->jz", below, a[1:, 1:])) / norm
    a[1:, 1:] -= below[:, None] * ((a[0, 1:] + top) / (1 + norm))
    a[0, 0], a[0, 1:], a[1:, 0] = pivot * norm, top, 0
