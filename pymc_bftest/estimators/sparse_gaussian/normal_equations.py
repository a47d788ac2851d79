"""[A b]' [A b] at each point, from sums over the data that are taken once."""

import numpy as np
from scipy import sparse

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.sparse_gaussian.ordering import Plan
from pymc_bftest.estimators.sparse_gaussian.rows import LONG_ROW, Rows, gram
from pymc_bftest.numerics.indexing import distinct_pairs

#: Multiplications that BLAS does in the time that NumPy takes for one element.
BLAS_SPEED = 16


class NormalEquations:
    """Each entry is a fixed combination of products of two slots."""

    def __init__(self, rows: Rows, plan: Plan) -> None:
        ranks = plan.rank[rows.nodes]
        varying = _rows_without_summary(rows)
        self._direct = _DirectRows(rows.subset(varying), plan) if varying.any() else None

        products = gram(rows.subset(~varying).matrix)
        upper = ranks[products.row] <= ranks[products.col]
        left, right = products.row[upper], products.col[upper]
        pairs = rows.slots[left], rows.slots[right]
        places, self._left, self._right = distinct_pairs(np.minimum(*pairs), np.maximum(*pairs))
        self._sums = sparse.csr_array(
            (products.data[upper], (plan.address(ranks[left], ranks[right]), places)),
            shape=(plan.storage, len(self._left)),
        )
        squares = np.bincount(rows.matrix.indices, rows.matrix.data**2, len(ranks))
        self._used, slots = np.unique(rows.slots, return_inverse=True)
        self._squares = sparse.csr_array(
            (squares, (ranks, slots)), (plan.size + 1, len(self._used))
        )

        self.width = max(plan.storage, len(self._left), self._direct.width if self._direct else 0)
        self.cost = plan.storage + 3 * len(self._left) + self._sums.nnz + self._squares.nnz
        self.cost += self._direct.cost if self._direct else 0

    def __call__(self, table: FloatArray) -> FloatArray:
        """The upper triangle, laid out as in `Plan.address`."""
        values = self._sums @ (table[self._left] * table[self._right])
        if self._direct:
            self._direct.add_to(values, table)
        return values

    def magnitudes(self, table: FloatArray) -> FloatArray:
        """The diagonal by rank, had nothing in it cancelled: the scale of its rounding errors."""
        return self._squares @ table[self._used] ** 2


class _DirectRows:
    """Rows that change entry by entry, as under a Gaussian process, multiplied out each time."""

    def __init__(self, rows: Rows, plan: Plan) -> None:
        row, node, values = rows.by_entry()
        ranks, column = np.unique(plan.rank[node], return_inverse=True)
        self._shape = rows.matrix.shape[0], len(ranks)
        self.width = max(self._shape) * len(ranks)
        entries = values.tocoo()
        self._values = sparse.csr_array(
            (entries.data, ((row * len(ranks) + column)[entries.row], entries.col)),
            shape=(self._shape[0] * len(ranks), values.shape[1]),
        )
        linked = gram(sparse.csr_array((np.ones(len(row)), (row, column))))
        left, right = (index[linked.row <= linked.col] for index in linked.coords)
        self._sources = left * len(ranks) + right
        self._addresses = plan.address(ranks[left], ranks[right])
        self.cost = values.nnz + 4 * len(left) + self.width * (2 + len(ranks) / 2 / BLAS_SPEED)

    def add_to(self, values: FloatArray, table: FloatArray) -> None:
        flat = self._values @ table[: self._values.shape[1]]
        matrices = np.ascontiguousarray(flat.T).reshape(-1, *self._shape)
        products = (matrices.mT @ matrices).reshape(len(matrices), -1)
        values[self._addresses] += products.T[self._sources]


def _rows_without_summary(rows: Rows) -> np.ndarray:
    """Long rows that share their terms with few others, if dense algebra suits them."""
    matrix = rows.matrix
    lengths = np.diff(matrix.indptr)
    rare = np.bincount(matrix.indices, minlength=matrix.shape[1]) <= 2
    rare_counts = np.diff(np.r_[0, np.cumsum(rare[matrix.indices])][matrix.indptr])
    chosen = (lengths > LONG_ROW) & (rare_counts > lengths / 2)
    width = len(np.unique(rows.nodes[matrix[chosen].indices]))
    dense_cost = chosen.sum() * width * (2 + width / 2 / BLAS_SPEED)
    return chosen & (dense_cost < 2 * (lengths[chosen] ** 2.0).sum())
