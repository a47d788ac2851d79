"""Compiled log likelihoods and posterior modes of logistic and Poisson regressions.

A `GlmData` is the columns (one a row), three rows of the outcome, the weights and the offset, and
whether the regression is logistic.
"""

import math

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.numerics.compiling import inlined, kernel
from pymc_bftest.numerics.linalg import back_substitute, extend_cholesky
from pymc_bftest.numerics.machine import TINY

type GlmData = tuple[FloatArray, FloatArray, bool]

#: Observations handled at once, so that they stay in the processor's cache.
TILE = 512
#: Newton's method stops when the step would gain less than this, in nats.
GLM_TOLERANCE = 1e-3


@inlined
def exp_minus(x: float) -> float:
    """exp(-x) for x ≥ 0, to 13 digits or within 3e-20, which is lost beside 1.

    Loops over this and `log1p_unit` vectorise, and take half the time of the C library's.
    """
    x = -min(x, 45.0) / 128
    value = 1.0
    for term in range(12, 0, -1):
        value = 1.0 + value * x * (1.0 / term)
    for _ in range(7):
        value *= value
    return value


@inlined
def log1p_unit(x: float) -> float:
    """log1p on [0, 1], as twice an inverse hyperbolic tangent."""
    z = x / (2.0 + x)
    value = 0.0
    for term in range(12, -1, -1):
        value = value * (z * z) + 1.0 / (2 * term + 1)
    return 2.0 * z * value


@inlined
def _tile(glm: GlmData, columns: IntArray, beta: FloatArray, start: int, work: FloatArray) -> float:
    """One tile's log likelihood. Leaves residuals in ``work[1]``, variances in ``work[2]``."""
    Z, data, logistic = glm
    y, weight, offset = data[0, start:], data[1, start:], data[2, start:]
    count, total = min(TILE, len(y)), 0.0
    eta, residual, variance = work[0], work[1], work[2]
    for i in range(count):
        eta[i] = offset[i]
    for j in range(len(columns)):
        column, slope = Z[columns[j], start:], beta[j]
        for i in range(count):
            eta[i] += slope * column[i]
    if logistic:
        for i in range(count):
            odds = exp_minus(abs(eta[i]))
            likelier = 1.0 / (1.0 + odds)
            total += weight[i] * (y[i] * eta[i] - max(eta[i], 0.0) - log1p_unit(odds))
            residual[i] = weight[i] * (y[i] - (likelier if eta[i] > 0 else odds * likelier))
            variance[i] = weight[i] * odds * likelier * likelier
    else:
        for i in range(count):
            mean = math.exp(eta[i])
            total += weight[i] * (y[i] * eta[i] - mean)
            residual[i] = weight[i] * (y[i] - mean)
            variance[i] = weight[i] * mean
    return total


@kernel
def log_likelihoods(
    glm: GlmData, models: IntArray, betas: FloatArray, work: FloatArray, out: FloatArray
) -> None:
    """Add to ``out`` the log likelihood of each of ``betas``, by model and draw."""
    for m in range(len(models)):
        for start in range(0, glm[0].shape[1], TILE):
            for draw in range(betas.shape[1]):
                out[m, draw] += _tile(glm, models[m], betas[m, draw], start, work)


@inlined
def _newton_step(factor: FloatArray, step: FloatArray) -> float:
    """Factorise the curvature and turn the gradient into the step, in place. Returns its gain."""
    gain = 0.0
    for a in range(len(step)):
        factor[a, a] = math.sqrt(max(extend_cholesky(factor, a), TINY))
        for c in range(a):
            step[a] -= factor[a, c] * step[c]
            factor[c, a] = 0.0
        step[a] /= factor[a, a]
        gain += step[a] ** 2 / 2
    back_substitute(factor, step, len(step))
    return gain


@kernel
def find_modes(
    glm: GlmData,
    models: IntArray,
    precisions: FloatArray,
    origin: FloatArray,
    work: FloatArray,
    step: FloatArray,
    modes: FloatArray,
    factors: FloatArray,
    peaks: FloatArray,
) -> None:
    """Newton's method under a centred normal prior, from ``modes``.

    ``peaks`` comes in as the value at ``origin``, where a start that is worse is moved. It goes out
    as the log likelihood less half the prior's quadratic form, or NaN without convergence.
    ``factors`` receives the Cholesky factors of the curvature.
    """
    Z, k = glm[0], models.shape[1]
    for m in range(len(models)):
        columns, beta, factor = models[m], modes[m], factors[m]
        reached, peaks[m] = peaks[m], np.nan
        for iteration in range(200):
            value = 0.0
            for a in range(k):
                step[1, a] = 0.0
                for b in range(k):
                    factor[a, b] = precisions[m, a, b]
                    step[1, a] -= precisions[m, a, b] * beta[b]
                value += step[1, a] * beta[a] / 2
            for start in range(0, Z.shape[1], TILE):
                value += _tile(glm, columns, beta, start, work)
                count = min(TILE, Z.shape[1] - start)
                for a in range(k):
                    first, total = Z[columns[a], start:], 0.0
                    for i in range(count):
                        total += first[i] * work[1, i]
                        work[0, i] = first[i] * work[2, i]
                    step[1, a] += total
                    for b in range(a + 1):
                        second, total = Z[columns[b], start:], 0.0
                        for i in range(count):
                            total += work[0, i] * second[i]
                        factor[a, b] += total
            if not value >= reached - 1e-11 * abs(reached):
                for a in range(k):
                    step[0, a] /= 2
                    beta[a] = beta[a] - step[0, a] if iteration else origin[a]
                if not iteration:
                    reached = -np.inf
                continue
            reached, gain = value, _newton_step(factor, step[1])
            for a in range(k):
                step[0, a] = step[1, a]
                beta[a] += step[0, a]
            if gain < GLM_TOLERANCE + 1e-11 * abs(value):
                peaks[m] = value + gain
                break
