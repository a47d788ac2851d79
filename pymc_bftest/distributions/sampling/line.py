"""One coefficient's prior, and proposals from that prior times a Gaussian likelihood."""

import math
from typing import Any

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.numerics.compiling import cached, inlined
from pymc_bftest.numerics.densities import log_moment_kernel

FLAT, NORMAL, STUDENT, LAPLACE, MOMENT, INVERSE_MOMENT, EXPONENTIAL_MOMENT = range(7)

#: The columns of a table of priors. Locations and bounds are measured from the null. PRECISION is
#: that of a normal approximation to the prior, which collapsed moves use to shift coefficients.
FAMILY, LOC, SCALE, SHAPE, LOWER, UPPER, LOG_CONSTANT, PRECISION = range(8)

compiled = cached(error_model="numpy")
_log_moment_kernel = inlined(log_moment_kernel)


@inlined
def _kernel(family: float, shape: float, z: float) -> tuple[float, float]:
    """The log density, up to a constant, and its slope, at a distance of ``z`` scales."""
    if family == NORMAL:
        return -z * z / 2, -z
    if family == MOMENT:
        return _log_moment_kernel(z, shape), 2 * shape / z - z
    if family == STUDENT:
        return -(shape + 1) / 2 * math.log1p(z * z / shape), -(shape + 1) * z / (shape + z * z)
    if family == LAPLACE:
        return -z, -1.0
    if family == INVERSE_MOMENT:
        return -2 * math.log(z) - 1 / (z * z), 2 * (1 - z * z) / (z * z * z)
    if family == EXPONENTIAL_MOMENT:
        return -1 / (z * z) - z * z / 2, 2 / (z * z * z) - z
    return 0.0, 0.0


@compiled
def log_prior(priors: FloatArray, j: int, t: float) -> float:
    if not priors[j, LOWER] <= t <= priors[j, UPPER]:
        return -math.inf
    z = abs(t - priors[j, LOC]) / priors[j, SCALE]
    return priors[j, LOG_CONSTANT] + _kernel(priors[j, FAMILY], priors[j, SHAPE], z)[0]


@compiled
def _mode(family: float, shape: float, b: float, a: float, low: float, high: float) -> float:
    """Of kernel(z) exp(b z - a z² / 2) between two positive bounds."""
    if family == MOMENT:
        root = math.sqrt(b * b + 8 * shape * (a + 1))
        z = (b + root) / (2 * (a + 1)) if b > 0 else 4 * shape / (root - b)
        return min(max(z, low), high)
    if _kernel(family, shape, low)[1] + b - a * low <= 0:
        return low
    for _ in range(32):
        z = math.sqrt(low * high)
        if _kernel(family, shape, z)[1] + b - a * z > 0:
            low = z
        else:
            high = z
    return high


@compiled
def _piece(priors: FloatArray, j: int, b: float, a: float, sign: float, span: Any) -> Any:
    """The log mass, mode, width and bounds of kernel(z) exp(b z - a z² / 2) on a side's span."""
    family, shape = priors[j, FAMILY], priors[j, SHAPE]
    loc, scale = priors[j, LOC], priors[j, SCALE]
    first, second = sign * (priors[j, LOWER] - loc) / scale, sign * (priors[j, UPPER] - loc) / scale
    low, high = max(min(first, second), span[0]), min(max(first, second), span[1])
    if low >= high:
        return -math.inf, 0.0, 1.0, 0.0, 0.0
    b *= sign
    z = _mode(family, shape, b, a, max(low, 1e-12), min(high, 1e12))
    height, prior_slope = _kernel(family, shape, z)
    bend = a + (prior_slope - _kernel(family, shape, z * 1.001)[1]) / (z * 0.001)
    # At a bound the target falls away with a slope, which then sets the width.
    fall = prior_slope + b - a * z
    width = 1 / math.sqrt(max(bend, a / 2, 0.25 / (1 + z * z)) + fall * fall / 3)
    inside = _cdf(False, (high - z) / width) - _cdf(False, (low - z) / width)
    log_mass = height + z * (b - a * z / 2) + math.log(width * inside)
    return log_mass, z, width, (low - z) / width, (high - z) / width


#: A logistic distribution of this scale is the nearest to a standard normal.
LOGISTIC_SCALE = 0.58
CAUCHY_SCALE = 2.0


@compiled
def _cdf(cauchy: bool, u: float) -> float:
    """Of a proposal's body, which is logistic, or of its Cauchy tails."""
    if cauchy:
        return 0.5 + math.atan(u / CAUCHY_SCALE) / math.pi
    return 1 / (1 + math.exp(-u / LOGISTIC_SCALE))


@compiled
def _weight(log_mass: float, top: float) -> float:
    """A piece is proposed now and then however small its mass seems, unless it is empty."""
    return max(math.exp(log_mass - top), 0.002) if log_mass > -math.inf else 0.0


@compiled
def propose(
    priors: FloatArray, j: int, slope: float, curvature: float, t: float, rng: Any
) -> tuple[float, float]:
    """A value from about prior(t) exp(slope t - curvature t² / 2), and its log proposal density.

    A new value is drawn if ``t`` is NaN. The proposal is exact for a normal prior. For the others
    it has a piece on each side of the centre: a logistic density with Cauchy tails.
    """
    family, loc, scale = priors[j, FAMILY], priors[j, LOC], priors[j, SCALE]
    if family == NORMAL and priors[j, LOWER] == -math.inf and priors[j, UPPER] == math.inf:
        precision = curvature + 1 / scale**2
        mean = (slope + loc / scale**2) / precision
        if math.isnan(t):
            radius = math.sqrt(-2 * math.log1p(-rng.random()) / precision)
            t = mean + radius * math.cos(2 * math.pi * rng.random())
        return t, (math.log(precision / (2 * math.pi)) - precision * (t - mean) ** 2) / 2

    heavy = family in (STUDENT, INVERSE_MOMENT)
    a, b = curvature * scale**2, scale * (slope - curvature * loc)
    ahead = math.copysign(1.0, b)
    # Weak data far out in a heavy tail give their side a second mode, which gets its own piece.
    cut = math.inf
    if heavy and 0 < a < 1 and b * b > 2 * a:
        power = 1 + priors[j, SHAPE]  # of the tail; the valley solves b - a z = power / z
        cut = (abs(b) - math.sqrt(max(b * b - 4 * a * power, 0))) / (2 * a)
    pieces = (
        _piece(priors, j, b, a, -ahead, (0.0, math.inf)),
        _piece(priors, j, b, a, ahead, (0.0, cut)),
        _piece(priors, j, b, a, ahead, (cut, math.inf)),
    )
    top = max(pieces[0][0], pieces[1][0], pieces[2][0])
    behind = _weight(pieces[0][0], top)
    near, far = _weight(pieces[1][0], top), _weight(pieces[2][0], top)
    if math.isnan(t):
        u = rng.random() * (behind + near + far)
        chosen = int(u >= behind) + int(u >= behind + near)
    else:
        chosen = int(ahead * (t - loc) >= 0) + int(ahead * (t - loc) > cut * scale)
    _, mode, width, low, high = pieces[chosen]
    sign, share = ahead if chosen else -ahead, (behind, near, far)[chosen] / (behind + near + far)
    tails = 0.03 + (0.6 / (1 + a) if heavy else 0.0)
    if math.isnan(t):
        cauchy = rng.random() < tails
        p = _cdf(cauchy, low) + rng.random() * (_cdf(cauchy, high) - _cdf(cauchy, low))
        u = CAUCHY_SCALE * math.tan(math.pi * (p - 0.5))
        u = u if cauchy else LOGISTIC_SCALE * math.log(p / (1 - p))
        t = loc + sign * scale * (mode + width * u)
    u = (abs(t - loc) / scale - mode) / width
    decay = math.exp(-abs(u) / LOGISTIC_SCALE)
    body = decay / (1 + decay) ** 2 / LOGISTIC_SCALE / (_cdf(False, high) - _cdf(False, low))
    tail = CAUCHY_SCALE / math.pi / (CAUCHY_SCALE**2 + u * u) / (_cdf(True, high) - _cdf(True, low))
    return t, math.log(share * ((1 - tails) * body + tails * tail) / (width * scale))


@compiled
def tabulate(columns: FloatArray) -> FloatArray:
    """The priors' table, from rows: a `KernelPrior`, a log density, its distance, and the null."""
    priors = np.empty((columns.shape[1], PRECISION + 1))
    for j in range(len(priors)):
        family, shape = columns[FAMILY, j], columns[SHAPE, j]
        height, distance, null = columns[-3, j], columns[-2, j], columns[-1, j]
        for column in range(LOG_CONSTANT):
            shifted = column == LOC or column >= LOWER
            priors[j, column] = columns[column, j] - (null if shifted else 0.0)
        # A prior without an atom needs no constant, and is given none.
        priors[j, LOG_CONSTANT] = height - (_kernel(family, shape, distance)[0] if distance else 0)
        variance = 1.0 if family == NORMAL else 2 * shape + 1 if family == MOMENT else 2.0
        priors[j, PRECISION] = 1 / (variance * columns[SCALE, j] ** 2)
    return priors
