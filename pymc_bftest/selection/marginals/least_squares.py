"""A penalised least-squares problem over subsets of columns, and the rule that scores its fits."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.numerics.compiling import inlined, kernel
from pymc_bftest.numerics.linalg import cholesky, solve_lower

#: With more columns than this, the Gram matrix is computed in parts, as they are needed.
MOST_COLUMNS_HELD = 2000
MOST_ENTRIES_KEPT = 1_000_000
#: A smaller unexplained share is rounding error.
LEAST_RSS = 1e-13
#: Coefficients in each polynomial piece of a table.
TABLE_ORDER = 10


class ScoreRule(NamedTuple):
    """The log Bayes factor of a model with k candidate columns, from its least-squares fit.

    ``base[k] - power[k] log(rss + lift) - slope rss - log det / 2``, where the determinant counts
    only if ``ridged``. A mixture of g-priors adds ``table[k, piece, 0]``, a polynomial in
    ``log1p(-stretch log rss)``, and has its shrinkage in ``table[k, piece, 1]``.

    The surrogate for a moment prior adds ``order`` times the sum over the candidate columns of
    log(b² / σ² + order v), with b a coefficient and v its unit variance. Only `jump` reads it.
    """

    base: FloatArray
    power: FloatArray
    lift: float = 0.0
    slope: float = 0.0
    ridged: bool = False
    least_pivot: float = 0.0
    shrinkage: float = 1.0
    order: float = 0.0
    stretch: float = 0.0
    pieces_per_unit: FloatArray = np.empty(0)
    table: FloatArray = np.empty((0, 0, 2, TABLE_ORDER))


@inlined
def score_fit(rule: ScoreRule, k: int, rss: float, log_det: float) -> tuple[float, float]:
    """Log Bayes factor and shrinkage. NaN asks for a longer table."""
    rss = min(max(rss, LEAST_RSS), 1.0)
    log_rss = math.log(rss + rule.lift)
    value = rule.base[k] - rule.power[k] * log_rss - rule.slope * rss - 0.5 * log_det
    if rule.stretch == 0.0 or value == -np.inf:
        return value, rule.shrinkage
    if k >= len(rule.table):
        return np.nan, np.nan
    place = math.log(1.0 - rule.stretch * log_rss) * rule.pieces_per_unit[k]
    piece = min(int(place), rule.table.shape[1] - 1)
    x = 2.0 * (place - piece) - 1.0
    rest = shrinkage = 0.0
    for i in range(TABLE_ORDER):
        rest = rest * x + rule.table[k, piece, 0, i]
        shrinkage = shrinkage * x + rule.table[k, piece, 1, i]
    return value + rest, shrinkage


@inlined
def noise_precision(rule: ScoreRule, k: int, rss: Any) -> Any:
    """The estimate of 1/σ²."""
    return 2.0 * (rule.power[k] / (np.maximum(rss, LEAST_RSS) + rule.lift) + rule.slope)


@kernel
def _score_all(rule: ScoreRule, k: int, rss: FloatArray, log_det: FloatArray, out: Any) -> None:
    for i in range(len(out)):
        out[i] = score_fit(rule, k, rss[i], log_det[i])[0]


class ColumnProjection(NamedTuple):
    """Every column and the outcome, in a model's orthonormal basis, which ``whitening`` makes."""

    whitening: FloatArray
    columns: FloatArray
    outcome: FloatArray
    log_det: float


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
        self.fixed_fit = self.regress(np.arange(fixed))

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

    def fit(self, models: IntArray) -> tuple[FloatArray, ...]:
        """For rows of columns: Cholesky factors, the outcome whitened by them, rss and log det.

        The last leaves out the fixed columns, and is NaN if the model is collinear.
        """
        factor, log_det = cholesky(self.grams(models))
        white = solve_lower(factor, self.moments[models])
        return factor, white, 1 - (white**2).sum(axis=1), log_det - self.fixed_fit.log_det

    def regress(self, which: IntArray, rows: FloatArray | None = None) -> ColumnProjection:
        """On these columns, whose ``rows`` of the Gram matrix may be at hand already."""
        rows = self.rows(which) if rows is None else rows
        root = np.linalg.cholesky(rows[:, which])
        whitening, log_det = np.linalg.inv(root), 2 * float(np.log(np.diag(root)).sum())
        return ColumnProjection(
            whitening, whitening @ rows, whitening @ self.moments[which], log_det
        )

    def bordered(self, which: IntArray) -> FloatArray:
        """The Gram matrix of these columns and the outcome, given the fixed columns."""
        gram = np.empty((len(which) + 1, len(which) + 1))
        gram[:-1, :-1] = self.gram(which)
        gram[-1, :-1] = gram[:-1, -1] = self.moments[which]
        gram[-1, -1] = 1.0
        fit = self.fixed_fit
        part = np.concatenate([fit.columns[:, which], fit.outcome[:, None]], axis=1)
        gram -= np.dot(part.T, part)
        return gram

    def fixed_coefficients(self, others: FloatArray, shrinkage: float) -> FloatArray:
        """The fixed columns' mean coefficients, from those of the rest and the mean shrinkage."""
        fit = self.fixed_fit
        return (shrinkage * fit.outcome - fit.columns[:, self.fixed :] @ others) @ fit.whitening


@dataclass
class SubsetScorer:
    """Log Bayes factors from least-squares fits, which is all that the compiled searches can use.

    ``make_rule(k)`` gives a rule that is good for up to k candidate columns.
    """

    squares: LeastSquares
    make_rule: Callable[[int], ScoreRule]

    def score(self, k: int, rss: FloatArray, log_det: FloatArray) -> FloatArray:
        """Log Bayes factors. ``k`` and ``log_det`` leave out the fixed columns."""
        rule, scores = self.make_rule(int(k)), np.empty(len(rss))
        _score_all(rule, int(k), rss, log_det * rule.ridged, scores)
        return scores

    def log_bf(self, models: IntArray) -> FloatArray:
        """Log Bayes factors of models given as rows of column numbers, the fixed ones first."""
        (factor, fit, rss, log_det), fixed = self.squares.fit(models), self.squares.fixed
        k = models.shape[1] - fixed
        scores = self.score(k, rss, np.nan_to_num(log_det))
        if self.make_rule(0).order:
            inverse = np.linalg.inv(factor)[:, :, fixed:]
            means, variances = (inverse * fit[..., None]).sum(axis=1), (inverse**2).sum(axis=1)
            scores += self.moment_term(k, rss[:, None], means, variances).sum(axis=1)
        return np.where(np.isnan(log_det), -np.inf, scores)

    def moment_term(
        self, k: int, rss: FloatArray, means: FloatArray, variances: FloatArray
    ) -> FloatArray:
        """Each column's part in the surrogate for a moment prior: see `ScoreRule`."""
        rule = self.make_rule(0)
        precision = noise_precision.py_func(rule, k, rss)
        return rule.order * np.log(means**2 * precision + rule.order * variances)
