"""Many one-dimensional integrals at once, in log space, by adaptive Gauss-Legendre panels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import ArrayLike

from pymc_bftest.arguments import FloatArray, IntArray

ORDER = 20
MAX_SPLITS = 80
MAX_PANELS = 100  # unfinished ones an integral; more means a noisy integrand
ROWS_AT_ONCE = 512
FARTHEST = 45.0  # asinh of the distance, in widths, that stands for infinity
LEAST = -1e300  # the log unit of an integral in which nothing has been found
FIRST_CUTS = np.arcsinh([-9.0, 0.0, 9.0])
LANDMARK_CUTS = np.array([-100.0, -9.0, 0.0, 9.0, 100.0])

_NODES, _WEIGHTS = legendre.leggauss(ORDER)
# The integral, then the two highest Legendre coefficients, which measure what a panel leaves out.
_RULES = _WEIGHTS[:, None] * legendre.legvander(_NODES, ORDER - 1)[:, [0, -2, -1]] * [1, 20, 20]
_NODES_AND_EDGES = np.concatenate([[-1.0], _NODES, [1.0]])


@dataclass(frozen=True)
class LineIntegral:
    """Log integrals, bounds on their errors in nats, and the means that were asked for."""

    log_value: FloatArray
    error: FloatArray
    means: tuple[FloatArray, ...] = ()


def log_integral(
    log_f: Callable[..., FloatArray],
    args: Sequence[ArrayLike] = (),
    *,
    centre: ArrayLike = 0.0,
    width: ArrayLike = 1.0,
    lower: ArrayLike = -np.inf,
    upper: ArrayLike = np.inf,
    landmarks: Sequence[tuple[ArrayLike, ArrayLike]] = (),
    means_of: Sequence[Callable[..., FloatArray]] = (),
    tolerance: float = 1e-7,
) -> LineIntegral:
    """Integrate ``exp(log_f(x, *args))`` over x, for every element of the broadcast arguments.

    Parameters
    ----------
    log_f : callable
        Takes x of shape (m, k) and each of ``args`` as (m, 1). -inf is zero density. An integral
        that meets NaN or +inf between its limits comes back as NaN. With infinite limits x reaches
        1e19 widths, so use `numpy.logaddexp`, or give finite limits, which is also quicker.
    centre, width : array_like
        Roughly where the mass is. A poor guess costs time, not accuracy, if there is one peak.
    landmarks : sequence of (centre, width)
        Other places where there may be a peak.
    means_of : sequence of callables
        Smooth functions, called like ``log_f``, to average under the normalised integrand.
    tolerance : float
        The aim for ``error``, which is cautious. The caller checks that it was met.

    Examples
    --------
    >>> log_gamma = log_integral(lambda x, a: a * x - np.exp(x), [[3, 1000]])
    >>> log_gamma.log_value.round(6).tolist()
    [0.693147, 5905.220423]
    """
    given = [centre, width, lower, upper, *(part for mark in landmarks for part in mark), *args]
    arrays = np.broadcast_arrays(*(np.asarray(array, dtype=float) for array in given))
    shape, columns = arrays[0].shape, [array.reshape(-1, 1) for array in arrays]
    n_places = len(given) - len(args)
    answers = np.empty((2 + len(means_of), len(columns[0])))
    with np.errstate(all="ignore"):
        for start in range(0, answers.shape[1], ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            part = [column[rows] for column in columns]
            integrand = _Integrand(log_f, means_of, part[0], part[1], part[n_places:])
            answers[:, rows] = _refine(integrand, _first_cuts(*part[:n_places]), tolerance)
    log_value, error, *means = (answer.reshape(shape) for answer in answers)
    return LineIntegral(log_value, error, tuple(means))


@dataclass(frozen=True)
class _Integrand:
    """The integrand as a function of u, where x = centre + width sinh(u) draws the tails in."""

    log_f: Callable[..., FloatArray]
    means_of: Sequence[Callable[..., FloatArray]]
    centre: FloatArray
    width: FloatArray
    args: list[FloatArray]

    def on_panels(
        self, row: IntArray, middle: FloatArray, half: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Each panel's log unit, and in that unit its integral, its error and each weighted sum."""
        sinh = np.sinh(middle[:, None] + half[:, None] * _NODES_AND_EDGES)
        x, cosh = self.centre[row] + self.width[row] * sinh, np.sqrt(1 + sinh**2)
        args = [arg[row] for arg in self.args]
        logs = self.log_f(x, *args)
        edges = np.nan_to_num(logs[:, [0, -1]], nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
        top = np.maximum(logs[:, 1:-1].max(axis=1), edges.max(axis=1))
        shift = np.where(top == -np.inf, 0.0, top)[:, None]
        heights = np.exp(logs[:, 1:-1] - shift) * cosh[:, 1:-1]
        value, *left_out = (heights @ _RULES).T
        # A peak can hide between a panel's edge and its first node.
        hidden = np.where(edges > logs[:, [1, -2]] + 3, np.exp(edges - shift), 0.0)
        hidden = (hidden * cosh[:, [0, -1]]).sum(axis=1) * _WEIGHTS[0]
        error = np.abs(left_out).sum(axis=0) + hidden
        sums = [(heights * g(x[:, 1:-1], *args)) @ _WEIGHTS for g in self.means_of]
        return top + np.log(half * self.width[row, 0]), np.array([value, error, *sums])


def _first_cuts(
    centre: FloatArray, width: FloatArray, lower: FloatArray, upper: FloatArray, *marks: FloatArray
) -> FloatArray:
    def to_u(x: FloatArray) -> FloatArray:
        return np.clip(np.arcsinh((x - centre) / width), -FARTHEST, FARTHEST)

    first, last = to_u(lower), to_u(upper)
    cuts = [first, last, FIRST_CUTS + np.zeros_like(centre)]
    cuts += [to_u(at + by * LANDMARK_CUTS) for at, by in zip(marks[::2], marks[1::2], strict=True)]
    return np.sort(np.clip(np.hstack(cuts), first, last), axis=1)


def _refine(integrand: _Integrand, cuts: FloatArray, tolerance: float) -> FloatArray:
    """Halve every panel whose error matters to its integral, until none does."""
    n = len(cuts)
    row, place = np.nonzero(np.diff(cuts, axis=1) != 0)
    left, right = cuts[row, place], cuts[row, place + 1]
    middle, half = (left + right) / 2, (right - left) / 2
    unit = np.full(n, LEAST)
    totals = np.zeros((2 + len(integrand.means_of), n))
    for splits_left in range(MAX_SPLITS, -1, -1):
        if not len(row):
            break
        panel_unit, sums = integrand.on_panels(row, middle, half)
        old_unit, unit = unit, np.maximum(unit + np.log(totals[0] + totals[1]), LEAST)
        np.maximum.at(unit, row, panel_unit)
        totals = np.sign(totals) * np.exp(np.log(np.abs(totals)) + (old_unit - unit))
        sums *= np.exp(panel_unit - unit[row])
        # The log of a large integrand carries rounding noise that no splitting removes.
        allowed = np.maximum(tolerance / 4, 1e-15 * np.abs(unit))
        allowed *= totals[0] + np.bincount(row, sums[0], n)
        split = (sums[1] > allowed[row]) & (half > 1e-13 * np.abs(middle)) & (splits_left > 0)
        split &= np.bincount(row, split, n)[row] <= MAX_PANELS
        sums[1] += sums[0] * 1e-15 * np.abs(middle) / half  # the nodes themselves are rounded
        totals += [np.bincount(row, np.where(split, 0.0, part), n) for part in sums]
        row, middle, half = row[split], middle[split], half[split] / 2
        middle = np.concatenate([middle - half, middle + half])
        row, half = np.tile(row, 2), np.tile(half, 2)
    log_value = unit + np.log(totals[0])
    error = totals[1] / totals[0] + 1e-15 * (1 + np.abs(log_value))
    return np.array([log_value, np.where(totals[0] == 0, 0.0, error), *(totals[2:] / totals[0])])
