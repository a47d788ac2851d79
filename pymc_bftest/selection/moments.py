"""Expectations of products of even powers under a normal law, which moment priors call for.

Every function takes a batch of laws, and ``orders``, the power of each coordinate halved.
"""

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.numerics.densities import log_moment_constant


def log_normaliser(sigmas: FloatArray, orders: IntArray) -> FloatArray:
    """The log of E[∏ b^(2 order)] under independent N(0, sigma²), for each row."""
    log_sigmas = np.log(np.where(orders > 0, sigmas, 1.0))
    return (log_moment_constant(orders) + 2 * orders * log_sigmas).sum(axis=-1)


def approximate(
    mean: FloatArray, covariance: FloatArray, orders: IntArray
) -> tuple[FloatArray, FloatArray]:
    """log E[∏ x^(2 order)], by matching two moments after each factor, and the mean that results.

    It is exact for up to two factors of order 1.
    """
    mean, covariance, log_value = mean.copy(), covariance.copy(), np.zeros(len(mean))
    for j in np.flatnonzero(orders.any(axis=0)):
        sd = np.sqrt(covariance[:, j, j])
        z, slope = mean[:, j] / sd, covariance[:, j] / sd[:, None]
        raw = [np.ones_like(z), z]
        for power in range(2, 2 * orders[:, j].max() + 1):
            raw.append(z * raw[-1] + (power - 1) * raw[-2])
        degree = 2 * orders[:, j]
        value, below, two_below = np.take_along_axis(
            np.array(raw), np.maximum(degree - np.arange(3)[:, None], 0), axis=0
        )
        shift = degree * below / value
        growth = degree * (degree - 1) * two_below / value - shift**2
        log_value += np.log(value) + degree * np.log(sd)
        mean += slope * shift[:, None]
        covariance += slope[:, :, None] * (slope * growth[:, None])[:, None, :]
    return log_value, mean


def tilted_draws(
    mean: FloatArray,
    root: FloatArray,
    scales: FloatArray,
    orders: IntArray,
    rng: np.random.Generator,
) -> tuple[FloatArray, FloatArray]:
    """Weighted draws from N(mean, scale² root root') times ∏ x^(2 order).

    ``root`` is lower triangular, and ``scales`` has one column a draw. Each coordinate is drawn
    from its own tilted law given the earlier ones, so the weights, whose mean is the expectation of
    the product, vary only through the correlations. Returns the whitened draws, for which
    x = mean + root @ draws, and the log weights.
    """
    (count, k), draws = mean.shape, scales.shape[1]
    half = rng.standard_normal((count, k, (draws + 1) // 2))
    # Mirrored pairs cancel the skewness of whatever the draws are weighed against.
    white = np.concatenate([half, -half], axis=2)[..., :draws] * scales[:, None]
    log_weight = np.zeros((count, draws))
    for j in np.flatnonzero(orders.any(axis=0)):
        centre = mean[:, j, None] + (root[:, j, None, :j] @ white[:, :j])[:, 0]
        sd = root[:, j, j, None] * scales
        step, moment = tilted_step(centre / sd, orders[:, j, None], rng)
        white[:, j] = step * scales
        log_weight += np.log(moment) + 2 * orders[:, j, None] * np.log(sd)
    return white, log_weight


def tilted_step(
    z: FloatArray, order: IntArray, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """A draw from the density ∝ (z + t)^(2 order) N(t; 0, 1), and its normalising constant.

    The even part of the density is a mixture of chi laws, which gives |t|; the sign follows.
    """
    square, power = z * z + 1e-200, np.arange(order.max() + 1)[:, None, None]
    counts = (
        special.comb(2 * order, 2 * power) * special.factorial2(2 * power + 1) / (2 * power + 1)
    )
    parts = np.cumsum(counts * square ** np.maximum(order - power, 0), axis=0)
    chosen = (parts[:-1] < rng.random(z.shape) * parts[-1]).sum(axis=0)
    size = rng.standard_normal(z.shape) ** 2
    for i in range(order.max()):
        size += 2 * rng.standard_exponential(z.shape) * (chosen > i)
    size = np.sqrt(size)
    up, down = ((z + size) ** 2) ** order, ((z - size) ** 2) ** order
    return np.where(rng.random(z.shape) * (up + down) < up, size, -size), parts[-1]
