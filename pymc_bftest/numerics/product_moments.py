"""The exact expectation of a product of squares under a normal law."""

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.numerics.compiling import kernel

#: Laws handled side by side. As quadrature nodes for 1/σ², they are exact for this many squares.
LANES = 8
MOST_SQUARES = 2 * LANES - 1


def log_product_moment(means: FloatArray, covariances: FloatArray) -> FloatArray:
    """log E[∏ x²] for laws with means (m, k) and covariances (m, k, k), which may be singular.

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
                        table[subset, a, lane] = odd[lane] + twice * table[rest, last, lane]
                        table[subset, k + a, lane] = (
                            even[lane] + mean[a, lane] * table[rest, last, lane]
                        )
                else:
                    for lane in range(LANES):
                        table[subset, a, lane] = odd[lane]
                        table[subset, 2 * k, lane] = even[lane] + mean[a, lane] * odd[lane]
        for lane in range(LANES):
            for j in range(k):
                out[model, j, lane] = table[(1 << k) - 1, j, lane]
            out[model, k, lane] = table[(1 << k) - 1, 2 * k, lane]
