"""E[∏ x^(2 order)] under a normal distribution, the factor by which a moment prior differs from a
normal one: exactly, by moment matching, or by importance sampling.

Every function takes a batch of distributions.
"""

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.numerics.compiling import kernel
from pymc_bftest.numerics.densities import log_moment_constant

#: Means handled side by side. As quadrature nodes for 1/σ², they are exact for this many squares.
LANES = 8
MOST_SQUARES = 2 * LANES - 1


def log_product_moment(means: FloatArray, covariances: FloatArray) -> FloatArray:
    """log E[∏ x²] for means (m, k) and covariances (m, k, k), which may be singular.

    k is at most `MOST_SQUARES`. For a higher power, repeat the coordinate.

    Examples
    --------
    >>> np.exp(log_product_moment(np.zeros((1, 2)), np.ones((1, 2, 2)))).round(6).tolist()
    [3.0]
    """
    log_unit, moments, _ = product_moments(np.repeat(means[..., None], LANES, axis=2), covariances)
    return log_unit + np.log(moments[:, 0])


def product_moments(
    means: FloatArray, covariances: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """For means of shape (m, k, LANES): a log unit, and in it E[∏ x²] and each E[∏ x² / x_j]."""
    count, k, _ = means.shape
    # Each coordinate in units of its root mean square, so that no product overflows.
    units = np.sqrt((means**2).mean(axis=2) + np.diagonal(covariances, axis1=1, axis2=2))
    dist = (means / units[..., None], covariances / units[..., None] / units[:, None])
    out, table = np.empty((count, k + 1, LANES)), np.empty((2**k, 2 * k + 1, LANES))
    _recurse(*map(np.ascontiguousarray, dist), table, out)
    return 2 * np.log(units).sum(axis=1), out[:, k], out[:, :k] / units[..., None]


@kernel
def _recurse(
    means: FloatArray, covariances: FloatArray, table: FloatArray, out: FloatArray
) -> None:
    """For each model and lane, E[∏ x²] into ``out[:, k]`` and E[∏ x² / x_j] into ``out[:, j]``.

    Stein's lemma, E[x_a f] = m_a E[f] + Σ_j C_aj E[∂f/∂x_j], gives a recursion over subsets S of
    the k coordinates, at a cost of 2^k k² in place of the (2k - 1)!! terms of Isserlis's theorem.
    With P the product over S and h its last member, ``table[S]`` holds E[P / x_j] at j,
    E[P / (x_j x_h)] at k + j, and E[P] at 2k.
    """
    k = means.shape[1]
    members, odd, even = np.empty(k, np.intp), np.empty(LANES), np.empty(LANES)
    for model in range(len(means)):
        mean, covariance = means[model], covariances[model]
        for lane in range(LANES):
            table[0, 2 * k, lane] = 1.0
        for subset in range(1, 1 << k):
            count = 0
            for j in range(k):
                members[count] = j
                count += (subset >> j) & 1
                if subset >> j == 1:
                    break
            last = members[count - 1]
            for place in range(count):
                a = members[place]
                rest = subset ^ (1 << a)
                # Taking x_last out again leaves `inner`; for a itself as the last, that is `rest`.
                inner = rest & ~(1 << last)
                source = rest if a != last else subset
                for lane in range(LANES):
                    odd[lane] = mean[a, lane] * table[rest, 2 * k, lane]
                    even[lane] = covariance[a, last] * table[inner, 2 * k, lane]
                for other in range(count - 1):
                    j = members[other]
                    if j != a:
                        twice = 2.0 * covariance[a, j]
                        for lane in range(LANES):
                            odd[lane] += twice * table[rest, j, lane]
                            even[lane] += twice * table[source, k + j, lane]
                if a != last:
                    twice = 2.0 * covariance[a, last]
                    for lane in range(LANES):
                        odd_last = table[rest, last, lane]
                        table[subset, a, lane] = odd[lane] + twice * odd_last
                        table[subset, k + a, lane] = even[lane] + mean[a, lane] * odd_last
                else:
                    for lane in range(LANES):
                        table[subset, a, lane] = odd[lane]
                        table[subset, 2 * k, lane] = even[lane] + mean[a, lane] * odd[lane]
        for lane in range(LANES):
            for j in range(k):
                out[model, j, lane] = table[(1 << k) - 1, j, lane]
            out[model, k, lane] = table[(1 << k) - 1, 2 * k, lane]


def log_normaliser(sigmas: FloatArray, orders: IntArray) -> FloatArray:
    """The log of E[∏ b^(2 order)] under independent N(0, sigma²), for each row."""
    log_sigmas = np.log(np.where(orders > 0, sigmas, 1.0))
    return (log_moment_constant(orders) + 2 * orders * log_sigmas).sum(axis=-1)


def match_moments(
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
    from its tilted conditional, so the weights, whose mean is the expectation of the product, vary
    only through the correlations. Returns the draws of root⁻¹ (x - mean), and the log weights.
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

    Its even part is a mixture of chi distributions, which gives |t|; the sign follows.
    """
    square, power = z * z + 1e-200, np.arange(order.max() + 1)[:, None, None]
    counts = special.comb(2 * order, 2 * power) * np.exp(log_moment_constant(power))
    parts = np.cumsum(counts * square ** np.maximum(order - power, 0), axis=0)
    chosen = (parts[:-1] < rng.random(z.shape) * parts[-1]).sum(axis=0)
    size = rng.standard_normal(z.shape) ** 2
    for i in range(order.max()):
        size += 2 * rng.standard_exponential(z.shape) * (chosen > i)
    size = np.sqrt(size)
    up, down = ((z + size) ** 2) ** order, ((z - size) ** 2) ** order
    return np.where(rng.random(z.shape) * (up + down) < up, size, -size), parts[-1]
