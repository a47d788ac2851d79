"""A penalised least-squares problem over subsets of columns, and the rule that scores its fits."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.selection.kernels import LEAST_RSS, Rule, score_all

#: With more columns than this, the Gram matrix is computed in parts, as they are needed.
MOST_COLUMNS_HELD = 2000
MOST_ENTRIES_KEPT = 1_000_000
#: A column with less than this share of its variance left is a combination of the others.
COLLINEAR = 1e-11


class LeastSquares:
    """Products of the ``columns`` (one a row) and the ``outcome``, with ``ridge`` on the diagonal.

    The first ``fixed`` columns are in every model. The outcome is scaled to length 1.
    """

    def __init__(
        self, columns: FloatArray, outcome: FloatArray, ridge: FloatArray, fixed: int
    ) -> None:
        self.columns, self.ridge, self.fixed = columns, ridge, fixed
        self.length = float(np.linalg.norm(outcome)) or 1.0
        self.outcome = outcome / self.length
        self.moments = columns @ self.outcome
        self.held = columns @ columns.T if len(columns) <= MOST_COLUMNS_HELD else None
        self._known_rows: dict[int, FloatArray] = {}
        rows = self.rows(np.arange(fixed))
        self.fixed_root = np.linalg.cholesky(rows[:, :fixed])
        whitening = np.linalg.inv(self.fixed_root)
        self.fixed_part = whitening @ rows
        self.fixed_fit = whitening @ self.moments[:fixed]
        self.fixed_log_det = 2 * float(np.log(np.diag(self.fixed_root)).sum())

    @cached_property
    def diagonal(self) -> FloatArray:
        return np.einsum("ij,ij->i", self.columns, self.columns) + self.ridge

    def rows(self, which: IntArray) -> FloatArray:
        """Whole rows of the Gram matrix."""
        rows = self._computed_rows(which) if self.held is None else self.held[which]
        rows[np.arange(len(which)), which] += self.ridge[which]
        return rows

    def _computed_rows(self, which: IntArray) -> FloatArray:
        """A search asks for the same few again and again, so the first ones are kept."""
        known, rows = self._known_rows, np.empty((len(which), len(self.columns)))
        new = np.array([column not in known for column in which], dtype=bool)
        if new.any():
            rows[new] = self.columns[which[new]] @ self.columns.T
        for row, column in zip(rows, which, strict=True):
            if column in known:
                row[:] = known[column]
            elif (len(known) + 1) * len(row) <= MOST_ENTRIES_KEPT:
                known[column] = row.copy()
        return rows

    def gram(self, which: IntArray) -> FloatArray:
        if self.held is None:
            chosen = self.columns[which]
            gram = chosen @ chosen.T
        else:
            gram = self.held.take(which[:, None] * len(self.held) + which)
        gram.flat[:: len(which) + 1] += self.ridge[which]
        return gram

    def grams(self, models: IntArray) -> FloatArray:
        """One Gram matrix for each row of column numbers."""
        used, local = np.unique(models, return_inverse=True)
        return self.gram(used)[local[:, :, None], local[:, None, :]]

    def bordered(self, which: IntArray) -> FloatArray:
        """The Gram matrix of these columns and the outcome, given the fixed columns."""
        gram = np.empty((len(which) + 1, len(which) + 1))
        gram[:-1, :-1] = self.gram(which)
        gram[-1, :-1] = gram[:-1, -1] = self.moments[which]
        gram[-1, -1] = 1.0
        part = np.concatenate([self.fixed_part[:, which], self.fixed_fit[:, None]], axis=1)
        gram -= np.dot(part.T, part)
        return gram

    def fixed_coefficients(self, others: FloatArray, shrinkage: float) -> FloatArray:
        """The fixed columns' mean coefficients, from those of the rest and the mean shrinkage."""
        left = shrinkage * self.fixed_fit - self.fixed_part[:, self.fixed :] @ others
        return linalg.solve_triangular(self.fixed_root, left, lower=True, trans="T")


@dataclass
class Quadratic:
    """A problem that the compiled searches can solve.

    ``make_rule(k)`` gives a rule that is good for up to k candidate columns.
    """

    squares: LeastSquares
    make_rule: Callable[[int], Rule]

    def score(self, k: IntArray, rss: FloatArray, log_det: FloatArray) -> FloatArray:
        """Log Bayes factors. ``k`` and ``log_det`` leave out the fixed columns."""
        rule = self.make_rule(int(k.max()))
        scores = np.empty(len(k))
        score_all(rule, k, rss, log_det * rule.ridged, scores)
        return scores

    def log_bf(self, models: IntArray) -> FloatArray:
        """Log Bayes factors of models given as rows of column numbers, the fixed ones first."""
        squares = self.squares
        factor, log_det = factorise(squares.grams(models))
        fit = forward(factor, squares.moments[models])
        rss = 1 - (fit**2).sum(axis=1)
        k = np.full(len(models), models.shape[1] - squares.fixed)
        scores = self.score(k, rss, np.nan_to_num(log_det - squares.fixed_log_det))
        if self.make_rule(0).order:
            inverse = np.linalg.inv(factor)[:, :, squares.fixed :]
            means, variances = (inverse * fit[..., None]).sum(axis=1), (inverse**2).sum(axis=1)
            scores += self.tilt(k[0], rss[:, None], means, variances).sum(axis=1)
        return np.where(np.isnan(log_det), -np.inf, scores)

    def tilt(self, k: int, rss: FloatArray, means: FloatArray, variances: FloatArray) -> FloatArray:
        """Each column's part in the stand-in for a moment prior: see `Rule`."""
        rule = self.make_rule(0)
        precision = 2 * (rule.power[k] / (np.maximum(rss, LEAST_RSS) + rule.lift) + rule.slope)
        return rule.order * np.log(means**2 * precision + rule.order * variances)


def factorise(grams: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Cholesky factors and log determinants. A singular matrix gives the identity and NaN."""
    factor = np.zeros_like(grams)
    singular = np.zeros(len(grams), dtype=bool)
    for c in range(grams.shape[1]):
        column = grams[:, c:, c] - np.einsum("mij,mj->mi", factor[:, c:, :c], factor[:, c, :c])
        singular |= ~(column[:, 0] > COLLINEAR * grams[:, c, c])
        factor[:, c:, c] = column / np.sqrt(np.where(singular, np.inf, column[:, 0]))[:, None]
    factor[singular] = np.eye(grams.shape[1])
    log_det = 2 * np.log(np.diagonal(factor, axis1=1, axis2=2)).sum(axis=1)
    return factor, np.where(singular, np.nan, log_det)


def forward(factor: FloatArray, vectors: FloatArray) -> FloatArray:
    """Solve each lower triangular system."""
    solved = np.empty_like(vectors)
    for c in range(vectors.shape[1]):
        known = np.einsum("mj,mj->m", factor[:, c, :c], solved[:, :c])
        solved[:, c] = (vectors[:, c] - known) / factor[:, c, c]
    return solved
