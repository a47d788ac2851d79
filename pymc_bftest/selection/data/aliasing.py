"""Columns that repeat the intercept, or the terms that their own term contains.

An empty cell of an interaction makes one, and so does a spline whose basis sums to 1. With it, the
term would have no g-prior.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import InputError
from pymc_bftest.numerics.indexing import runs
from pymc_bftest.numerics.machine import TINY
from pymc_bftest.results.numbers import listed
from pymc_bftest.selection.data.encoding import Columns

#: A column with less than this share of its length left is a combination of the others.
LEAST_RESIDUAL = 1e-10


@dataclass(frozen=True)
class Alias:
    """In the fitted rows, ``column`` is ``constant`` plus ``others`` times ``weights``."""

    label: str
    column: int
    others: IntArray
    weights: FloatArray
    constant: float
    #: The column's largest value, against which rounding is judged.
    size: float


@dataclass(frozen=True)
class Aliases:
    found: list[Alias]

    @classmethod
    def among(cls, columns: Columns, suspect: NDArray[np.bool_]) -> "Aliases":
        """Within the ``suspect`` terms."""
        matrix, (child, parent) = columns.matrix, columns.heredity.T
        if not suspect.any() or len(matrix) < 3:
            return cls([])
        starts = np.cumsum(columns.widths) - columns.widths
        involved = np.union1d(np.flatnonzero(suspect), parent)
        used = runs(starts[involved], columns.widths[involved])
        means, root = matrix.mean(axis=0), matrix[:, used]
        root -= means[used]
        root[:, np.ptp(root, axis=0) == 0] = 0  # what is left of a constant is rounding
        lengths = np.maximum(np.linalg.norm(root, axis=0), TINY)
        root /= lengths
        if len(root) > len(used):  # the triangle has the same angles, in fewer rows
            root = np.linalg.qr(root, mode="r")
            if (np.abs(np.diag(root)) > LEAST_RESIDUAL).all():
                return cls([])
        found, dropped = [], np.zeros(len(used), dtype=bool)
        for term in np.flatnonzero(suspect):
            family = np.append(parent[slice(*np.searchsorted(child, [term, term + 1]))], term)
            own = np.searchsorted(used, runs(starts[family], columns.widths[family]))
            own = own[~dropped[own]]
            independent = _independent(root[:, own])
            repeated, basis = own[~independent & (used[own] >= starts[term])], own[independent]
            if not len(repeated):
                continue
            dropped[repeated] = True
            fits = np.linalg.lstsq(root[:, basis], root[:, repeated])[0].T
            for place, fit in zip(repeated, fits, strict=True):
                column, weights = int(used[place]), fit * lengths[place] / lengths[basis]
                constant = means[column] - means[used[basis]] @ weights
                size, label = np.abs(matrix[:, column]).max(), columns.labels[column]
                found.append(Alias(label, column, used[basis], weights, constant, size))
        return cls(found)

    def kept(self, matrix: FloatArray) -> FloatArray:
        return np.delete(matrix, [a.column for a in self.found], axis=1) if self.found else matrix

    def _widths(self, columns: Columns) -> IntArray:
        """How many columns each term keeps."""
        owners = np.repeat(np.arange(len(columns.terms)), columns.widths)
        return np.bincount(self.kept(owners[None])[0], minlength=len(columns.terms))  # type: ignore[arg-type]

    def removed(self, columns: Columns) -> Columns:
        """Without these columns, and without any term that has no others."""
        widths = self._widths(columns)
        left = widths > 0
        return replace(
            columns,
            matrix=self.kept(columns.matrix),
            labels=columns.labels.delete([alias.column for alias in self.found]),
            terms=columns.terms[left],
            widths=widths[left],
            heredity=(np.cumsum(left) - 1)[columns.heredity[left[columns.heredity].all(axis=1)]],
        )

    def notes(self, columns: Columns) -> list[str]:
        if not self.found:
            return []
        notes = [
            f"The column {listed(alias.label for alias in self.found)} is left out: in these data "
            "it repeats the intercept and other columns, as when a combination of levels has no "
            "rows."
        ]
        if len(gone := columns.terms[self._widths(columns) == 0]):
            notes.append(f"That leaves nothing of {listed(gone)}, which the data cannot test.")
        return notes

    def require_estimable(self, matrix: FloatArray) -> None:
        """Refuse new rows in which a dropped column is no longer that combination of the others."""
        for alias in self.found:
            parts = matrix[:, alias.others] * alias.weights
            gap = np.abs(matrix[:, alias.column] - alias.constant - parts.sum(axis=1))
            size = np.abs(parts).sum(axis=1) + abs(alias.constant) + alias.size
            if (wrong := gap > 1e-6 * size).any():
                raise InputError(
                    f"The new row at position {wrong.argmax()} has a combination of values that "
                    f"the fitted data lacked, so {alias.label!r} has no estimate. Leave the row "
                    "out, or fit the formula without that interaction."
                )


def _independent(columns: FloatArray) -> NDArray[np.bool_]:
    """Which of these unit columns are no combination of those before them."""
    basis, marks = np.empty((min(columns.shape), len(columns))), np.zeros(columns.shape[1], bool)
    rank = 0
    for j, column in enumerate(columns.T):
        for _ in range(2):  # the second pass removes the rounding error of the first
            column = column - (basis[:rank] @ column) @ basis[:rank]
        if (left := np.linalg.norm(column)) > LEAST_RESIDUAL and rank < len(basis):
            basis[rank], marks[j], rank = column / left, True, rank + 1
    return marks
