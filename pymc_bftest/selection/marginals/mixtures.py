"""Bayes factors under mixtures of g-priors, as verified polynomial tables.

The Bayes factor depends on a model only through its k columns and t = -log(1 - R²), so a few
hundred integrals serve any number of models.
"""

from functools import lru_cache

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import DiagnosticError, InputError
from pymc_bftest.numerics.densities import draw_on_grid
from pymc_bftest.numerics.line_integral import log_integral
from pymc_bftest.selection.data.design_matrix import DesignMatrix
from pymc_bftest.selection.marginals.conjugate import Conjugate
from pymc_bftest.selection.marginals.least_squares import LEAST_RSS, TABLE_ORDER, ScoreRule
from pymc_bftest.selection.marginals.slabs import GMixture

#: The largest error allowed in a log Bayes factor.
LOG_BF_ERROR = 2e-8
SIZES_AT_ONCE = 8
MOST_PIECES = 1024

_NODES = chebyshev.chebpts1(TABLE_ORDER)
# Each piece is checked at an end, where interpolation is at its worst.
_POINTS = np.append(_NODES, 1.0)
_TO_POWERS = np.linalg.inv(np.vander(_NODES)).T


class ConjugateMixture(Conjugate):
    """The hyper-g and JZS slabs. Their table grows as a search reaches larger models."""

    method = f"integration over g, to {LOG_BF_ERROR:g} in log Bayes factor"

    def __init__(self, design: DesignMatrix, slab: GMixture) -> None:
        super().__init__(design, slab)
        self.slab, self._rules = slab, dict[int, ScoreRule]()
        self._stretch = (self.n - 1) / 4
        largest_t = -np.log(self._least_rss(design))
        # Rounding up lets similar data sets share tables.
        self._span = float(np.ceil(2 * np.log1p(self._stretch * largest_t) + 0.01) / 2)

    def _least_rss(self, design: DesignMatrix) -> float:
        """A bound on 1 - R², from the model with every column."""
        q = len(self.squares.columns)
        if q >= min(self.n, 300):
            return LEAST_RSS
        gram, moment = self.squares.gram(np.arange(q)), self.squares.moments
        rss = 1 - moment @ np.linalg.lstsq(gram, moment, rcond=1e-14)[0]
        if rss < 100 * LEAST_RSS:
            raise InputError(
                f"The predictors fit {design.outcome!r} perfectly, so its Bayes factors are "
                "infinite under a mixture of g-priors. Remove any column computed from the "
                "outcome, or use slab=bft.GPrior()."
            )
        return float(rss)

    def rule_for(self, k: int) -> ScoreRule:
        reach = (k // SIZES_AT_ONCE + 1) * SIZES_AT_ONCE
        if reach not in self._rules:
            self._rules[reach] = self._tabulate(min(self.sizes[:reach][-1] + 1, self.n - 1))
        return self._rules[reach]

    def _tabulate(self, stop: int) -> ScoreRule:
        """The rule with a table for the models of fewer than ``stop`` columns."""
        rows: list[FloatArray] = []
        for first in range(self.sizes[0], stop, SIZES_AT_ONCE):
            sizes = range(first, min(first + SIZES_AT_ONCE, self.n - 1))
            rows += _rows(self.slab, self.n, sizes, self._stretch, self._span)[: stop - first]
        table = np.zeros((len(rows), max(map(len, rows)), 2, TABLE_ORDER))
        for padded, row in zip(table, rows, strict=True):
            padded[: len(row)] = row
        density = np.array([len(row) / self._span for row in rows])
        return self.rule._replace(stretch=self._stretch, pieces_per_unit=density, table=table)

    def _shrinkage(self, k: int, rss: FloatArray, rng: np.random.Generator) -> FloatArray:
        if k == 0:
            return np.ones(rss.shape)
        t, size = -np.log(rss)[..., None], np.array(float(k))
        centre, width = likely_log_g(self.slab, self.n, size, t)
        grid = centre + np.linspace(-8 - 4 * width, 14 * width, 512)
        log_density = log_integrand(self.slab, self.n, grid, size, t)
        return special.expit(draw_on_grid(grid, log_density, rng))


def log_integrand(
    slab: GMixture, n: int, log_g: FloatArray, k: FloatArray, t: FloatArray
) -> FloatArray:
    """log of BF(g) p(log g), less the (n - 1 - k) t / 2 to which it tends."""
    inflation = np.logaddexp(0, log_g)
    misfit = inflation - log_g - np.logaddexp(0, t - log_g)
    return (n - 1) / 2 * misfit - k / 2 * (inflation - t) + slab.log_density(log_g, n)


def likely_log_g(slab: GMixture, n: int, k: FloatArray, t: FloatArray) -> tuple[FloatArray, ...]:
    """Roughly the centre and the width of the posterior of log g."""
    centre = np.log((np.expm1(t) * (n - 1 - k) + slab.typical_g(n)) / (k + 1))
    return centre, np.sqrt(2 / (k + 1)) + 0.3


@lru_cache(maxsize=256)
def _rows(slab: GMixture, n: int, sizes: range, stretch: float, span: float) -> list[FloatArray]:
    """For each size, the pieces' coefficients, with more pieces until they pass their check."""
    rows = {0: np.zeros((1, 2, TABLE_ORDER))}
    pieces = int(np.ceil(1.5 * span))
    while pending := [k for k in sizes if k not in rows]:
        if pieces > MOST_PIECES:
            raise DiagnosticError(
                f"The {slab.describe(n)} could not be integrated to {LOG_BF_ERROR:g} with {n} "
                f"observations and {pending[0]} columns. Use bft.GPrior(), which needs no integral."
            )
        place = (np.arange(pieces)[:, None] + (_POINTS + 1) / 2) * span / pieces
        values = _integrate(slab, n, np.array(pending)[:, None, None], np.expm1(place) / stretch)
        powers = values[..., :-1] @ _TO_POWERS
        error = np.abs(powers.sum(axis=-1) - values[..., -1]).max(axis=(1, 2))
        allowed = LOG_BF_ERROR + 1e-14 * n
        rows |= {k: row for k, row, e in zip(pending, powers, error, strict=True) if e <= allowed}
        pieces *= 2
    return [rows[k] for k in sizes]


def _integrate(slab: GMixture, n: int, k: FloatArray, t: FloatArray) -> FloatArray:
    """The log integral and the mean of g / (1 + g), by size, piece, which of the two, and point."""
    centre, width = likely_log_g(slab, n, k, t)
    integral = log_integral(
        lambda log_g, k, t: log_integrand(slab, n, log_g, k, t),
        [k, t],
        centre=centre,
        width=width,
        lower=np.minimum(centre, 0) - 40,
        upper=centre + 70,
        means_of=[lambda log_g, k, t: 1 / (1 + np.exp(-log_g))],
    )
    return np.stack([integral.log_value, integral.means[0]], axis=-2)
