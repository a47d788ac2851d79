"""The residuals A z + b, with the data separated from what changes between points."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.numerics.indexing import distinct_pairs, row_hashes, runs, summation

#: Rows with more entries than this are worth handing to dense linear algebra.
LONG_ROW = 8


@dataclass(frozen=True)
class Rows:
    """Residual i is the sum over k of ``matrix[i, k] * table[scalars[k]] * z[nodes[k]]``.

    The table of scalars is given later, for each point. Node number ``size`` is the constant 1.
    """

    matrix: sparse.csr_array
    scalars: IntArray
    nodes: IntArray
    size: int

    def subset(self, chosen: Any) -> "Rows":
        return replace(self, matrix=self.matrix[chosen])

    def at(self, table: FloatArray, z: FloatArray) -> FloatArray:
        """The residuals (rows, draws, points) at ``z`` (nodes, draws, points)."""
        z = np.concatenate([z, np.ones((1, *z.shape[1:]))])
        products = z[self.nodes] * table[self.scalars, None]
        values = self.matrix @ products.reshape(len(products), z[0].size)
        return values.reshape(len(values), *z.shape[1:])

    def design(self, scalars: FloatArray) -> sparse.csc_array:
        """A, at one point's scalars."""
        by_node = summation(self.nodes, self.size + 1)[:-1] * scalars[self.scalars]
        return sparse.csc_array(self.matrix @ by_node.T)

    def matrix_of_constants(self, n_scalars: int) -> sparse.csr_array:
        """The map from the table to b."""
        constant = self.nodes == self.size
        return self.matrix[:, constant] @ summation(self.scalars[constant], n_scalars).T.tocsr()

    def incidence(self) -> sparse.csr_array:
        """Positive where a row involves a node."""
        return abs(self.matrix.sign()) @ summation(self.nodes, self.size + 1).T.tocsr()

    def by_entry(self) -> tuple[IntArray, IntArray, sparse.csr_array]:
        """The row and node of each entry of [A b], and the map from the table to their values."""
        entries = self.matrix.tocoo()
        places, rows, nodes = distinct_pairs(entries.row, self.nodes[entries.col])
        shape = (len(rows), self.scalars.max(initial=0) + 1)
        values = sparse.csr_array((entries.data, (places, self.scalars[entries.col])), shape)
        return rows, nodes, values

    def compressed(self) -> "Rows":
        """The same sum of squares in fewer rows: those with the same terms become a triangle."""
        matrix = self.matrix.sorted_indices()
        patterns = pd.factorize(row_hashes(matrix.indices.astype(np.uint64), matrix.indptr))[0]
        heights, order = np.bincount(patterns), np.argsort(patterns, kind="stable")
        firsts = np.cumsum(heights) - heights
        widths = np.diff(matrix.indptr)[order[firsts]]
        tall = heights > 2 * widths
        kinds = np.where(tall & (widths > 0), 64 * widths + np.ceil(np.log2(heights)), 0)
        parts = [matrix[~tall[patterns]]]
        for kind in np.unique(kinds[kinds > 0]):
            chosen = np.flatnonzero(kinds == kind)
            counts, offsets = heights[chosen], np.arange(widths[chosen[0]])
            stack = np.zeros((len(chosen), counts.max(), len(offsets)))
            places = matrix.indptr[order[runs(firsts[chosen], counts)], None] + offsets
            stack[np.arange(counts.max()) < counts[:, None]] = matrix.data[places]
            triangles = np.linalg.qr(stack, mode="r")
            keys = matrix.indices[matrix.indptr[order[firsts[chosen]], None] + offsets]
            block, row, column = np.nonzero(triangles)
            where = block * len(offsets) + row, keys[block, column]
            shape = keys.size, matrix.shape[1]
            parts.append(sparse.csr_array((triangles[block, row, column], where), shape))
        return replace(self, matrix=sparse.vstack(parts, format="csr"))

    def shifted(self, origin: FloatArray) -> "Rows":
        """The same residuals in terms of z - origin."""
        own = np.arange(len(self.nodes))
        places, scalars, nodes = distinct_pairs(
            np.tile(self.scalars, 2), np.r_[self.nodes, np.full_like(own, self.size)]
        )
        numbers = np.r_[np.ones(len(own)), np.append(origin, 0.0)[self.nodes]]
        change = sparse.csr_array((numbers, (np.tile(own, 2), places)))
        return Rows(self.matrix @ change, scalars, nodes, self.size)


def gram(matrix: sparse.csr_array) -> sparse.coo_array:
    """``matrix.T @ matrix``, with its dense part left to BLAS."""
    long = np.diff(matrix.indptr) > LONG_ROW
    if not long.any():
        return (matrix.T @ matrix).tocoo()
    short, wide = matrix[~long], matrix[long]
    full = np.bincount(wide.indices, minlength=wide.shape[1]) > wide.shape[0] / 4
    dense, thin = wide[:, full].toarray(), wide[:, ~full]
    mixed = sparse.csr_array(thin.T @ dense)
    blocks = [[sparse.csr_array(dense.T @ dense), mixed.T], [mixed, thin.T @ thin]]
    places = np.argsort(np.argsort(~full, kind="stable"))
    return (sparse.block_array(blocks, format="csr")[places][:, places] + short.T @ short).tocoo()
