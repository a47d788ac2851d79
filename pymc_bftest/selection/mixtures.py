"""Bayes factors under mixtures of g-priors, as verified polynomial tables.

The Bayes factor depends on a model only through its k columns and t = -log(1 - R²), so a few
hundred integrals serve any number of models.
"""

from functools import lru_cache

import numpy as np
from numpy.polynomial import chebyshev

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import DiagnosticError
from pymc_bftest.numerics.line_integral import log_integral
from pymc_bftest.selection.kernels import TABLE_ORDER, Rule
from pymc_bftest.selection.slabs import GMixture

#: The largest error allowed in a log Bayes factor.
TOLERANCE = 2e-8
SIZES_AT_ONCE = 8
MOST_PIECES = 1024

_NODES = chebyshev.chebpts1(TABLE_ORDER)
# Each piece is checked at an end, where interpolation is at its worst.
_POINTS = np.append(_NODES, 1.0)
_TO_POWERS = np.linalg.inv(np.vander(_NODES)).T


def log_integrand(
    slab: GMixture, n: int, log_g: FloatArray, k: FloatArray, t: FloatArray
) -> FloatArray:
    """log of BF(g) p(log g), less the (n - 1 - k) t / 2 to which it tends."""
    inflation = np.logaddexp(0, log_g)
    misfit = inflation - log_g - np.logaddexp(0, t - log_g)
    return (n - 1) / 2 * misfit - k / 2 * (inflation - t) + slab.log_density(log_g, n)


def likely_log_g(
    slab: GMixture, n: int, k: FloatArray, t: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Roughly the centre and the width of the posterior of log g."""
    centre = np.log((np.expm1(t) * (n - 1 - k) + slab.typical_g(n)) / (k + 1))
    return centre, np.sqrt(2 / (k + 1)) + 0.3


def with_table(rule: Rule, slab: GMixture, n: int, sizes: range, largest_t: float) -> Rule:
    """``rule`` with a table whose rows are for models with ``sizes`` columns."""
    stretch = (n - 1) / 4
    # Rounding up lets similar data sets share tables.
    span = float(np.ceil(2 * np.log1p(stretch * largest_t) + 0.01) / 2)
    rows = [
        row
        for first in range(sizes.start, sizes.stop, SIZES_AT_ONCE)
        for row in _rows(slab, n, range(first, min(first + SIZES_AT_ONCE, n - 1)), stretch, span)
    ][: len(sizes)]
    table = np.zeros((len(rows), max(map(len, rows)), 2, TABLE_ORDER))
    for padded, row in zip(table, rows, strict=True):
        padded[: len(row)] = row
    density = np.array([len(row) / span for row in rows])
    return rule._replace(stretch=stretch, pieces_per_unit=density, table=table)


@lru_cache(maxsize=256)
def _rows(slab: GMixture, n: int, sizes: range, stretch: float, span: float) -> list[FloatArray]:
    """For each size, the pieces' coefficients, with more pieces until they pass their check."""
    rows = {0: np.zeros((1, 2, TABLE_ORDER))}
    pieces = int(np.ceil(1.5 * span))
    while pending := [k for k in sizes if k not in rows]:
        if pieces > MOST_PIECES:
            raise DiagnosticError(
                f"The {slab.describe(n)} could not be integrated to {TOLERANCE:g} with {n} "
                f"observations and {pending[0]} columns. Use bft.GPrior(), which needs no integral."
            )
        place = (np.arange(pieces)[:, None] + (_POINTS + 1) / 2) * span / pieces
        values = _integrate(slab, n, np.array(pending)[:, None, None], np.expm1(place) / stretch)
        powers = values[..., :-1] @ _TO_POWERS
        error = np.abs(powers.sum(axis=-1) - values[..., -1]).max(axis=(1, 2))
        allowed = TOLERANCE + 1e-14 * n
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
