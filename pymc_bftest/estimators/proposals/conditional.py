"""Layers in which some coordinates' location and scale depend on others: funnels and ridges."""

from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.proposals.layers import Fitted, Layer, Sample

#: Up to this dimension any coordinate may depend on any other. Beyond it, only on a few hubs.
FULLY_COUPLED = 10
MOST_HUBS = 5
#: Quadratic terms stop growing this many standard deviations out, where no draw informs them.
QUADRATIC_REACH = 4.0
LOG_SCALE_LIMIT = 10.0
GAUSS_NEWTON_STEPS = 5


class ConditionalAffine:
    """``children = location + scale * z``, both quadratic (the scale in logs) in the parents."""

    def __init__(self, children: IntArray, parents: IntArray, x: FloatArray) -> None:
        self.children, self.parents = children, parents
        self._centre = x[parents].mean(axis=1, keepdims=True)
        self._spread = x[parents].std(axis=1, keepdims=True)
        # Each feature is a product of two rows of [1, parents, clipped parents].
        count = len(parents)
        clipped = range(count + 1, 2 * count + 1)
        pairs = combinations_with_replacement(clipped, 2)
        quadratic = [(i, j) for i, j in pairs if i == j or count <= MOST_HUBS]
        self._left, self._right = np.array([(0, i) for i in range(count + 1)] + quadratic).T
        #: For each child, the coefficients of its location and of its log scale.
        self.coefficients = np.zeros((len(children), 2, len(self._left)))
        self.cost = len(x) + len(children) * (8 + len(self._left) / 5) + 3 * len(self._left)

    def forward(self, z: FloatArray) -> tuple[FloatArray, Any]:
        location, log_scale = _evaluate(self.coefficients, self.features(z))
        x = z.copy()
        x[self.children] = location + np.exp(log_scale) * z[self.children]
        return x, log_scale.sum(axis=0)

    def inverse(self, x: FloatArray) -> tuple[FloatArray, Any]:
        location, log_scale = _evaluate(self.coefficients, self.features(x))
        z = x.copy()
        z[self.children] = (x[self.children] - location) * np.exp(-log_scale)
        return z, log_scale.sum(axis=0)

    def features(self, x: FloatArray) -> FloatArray:
        factors = self._factors(x)
        return factors[self._left] * factors[self._right]

    def inner_gradients(self, z: FloatArray, x: FloatArray, g: FloatArray) -> FloatArray:
        factors, own = self._factors(x), g[self.children]
        location, log_scale = _evaluate(self.coefficients, self.features(x))
        by_feature = self.coefficients[:, 0].T @ own
        by_feature += self.coefficients[:, 1].T @ (own * (x[self.children] - location) + 1)
        rows = np.eye(len(factors))
        by_factor = rows[self._left].T @ (by_feature * factors[self._right])
        by_factor += rows[self._right].T @ (by_feature * factors[self._left])
        plain, clipped = np.split(by_factor[1:], 2)
        within_reach = np.abs(factors[1 : len(plain) + 1]) < QUADRATIC_REACH
        inner = g.copy()
        inner[self.children] = own * np.exp(log_scale)
        inner[self.parents] += (plain + clipped * within_reach) / self._spread
        return inner

    def _factors(self, x: FloatArray) -> FloatArray:
        standard = (x[self.parents] - self._centre) / self._spread
        clipped = standard.clip(-QUADRATIC_REACH, QUADRATIC_REACH)
        return np.vstack([np.ones(x.shape[1]), standard, clipped])


def fit_conditional_affine(sample: Sample) -> Fitted:
    """Condition the other coordinates on the hubs, then each hub on those that fit worse."""
    x, g = sample.points, sample.gradients
    if g is None:
        return [], sample
    everything = np.arange(len(x))
    hubs = everything if len(x) <= FULLY_COUPLED else _hubs(x, g)
    if not len(hubs):
        return [], sample
    leaves = np.setdiff1d(everything, hubs)
    layers: list[Layer] = []

    def add_layer(children: IntArray, parents: IntArray, x: FloatArray, g: FloatArray) -> Any:
        some = slice(None, None, max(1, min(len(children) // 100, x.shape[1] // 600)))
        layer, _ = _fit(children, parents, x[:, some], g[:, some])
        layers.append(layer)
        z = layer.inverse(x)[0]
        return z, layer.inner_gradients(z, x, g)

    if len(leaves):
        x, g = add_layer(leaves, hubs, x, g)
    some = slice(None, None, max(1, x.shape[1] // 400))
    misfits = [_fit(hubs[hubs == i], hubs[hubs != i], x[:, some], g[:, some])[1] for i in hubs]
    order = hubs[np.argsort(misfits)]
    for i in range(len(order) - 1):
        x, g = add_layer(order[i : i + 1], order[i + 1 :], x, g)
    return layers, Sample(x, g)


def _hubs(x: FloatArray, g: FloatArray) -> IntArray:
    """The coordinates that best predict the others' departures from a standard normal."""
    step = max(1, x.size // 500_000)
    x, g = x[:, ::step], g[:, ::step]
    # Both effects are compressed, so that the few draws deep in a funnel do not decide.
    residual = np.arcsinh(x + g)
    standard = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
    influence = np.zeros(len(x))
    for effect in (residual, np.arcsinh(np.abs(g)) - np.arcsinh(np.abs(x))):
        projected = np.linalg.multi_dot([standard, effect.T, effect])
        influence += np.einsum("in,in->i", projected, standard)
        influence -= np.einsum("in,in->i", standard, effect) ** 2
    ranked = np.argsort(-influence)[:MOST_HUBS]
    return ranked[influence[ranked] > 2 * np.median(influence)]


def _fit(
    children: IntArray, parents: IntArray, x: FloatArray, g: FloatArray
) -> tuple[ConditionalAffine, float]:
    """Least squares on ``scale * gradient + z``, which is zero where z is standard normal."""
    layer = ConditionalAffine(children, parents, x)
    features, own, slope = layer.features(x), x[children], g[children]
    size = len(features)
    rows, columns = np.triu_indices(size)
    products = features[rows] * features[columns]
    square = np.zeros((size, size), dtype=np.intp)
    square[rows, columns] = square[columns, rows] = np.arange(len(rows))

    def state(coefficients: FloatArray) -> list[FloatArray]:
        location, log_scale = _evaluate(coefficients, features)
        shrink = np.exp(-log_scale)
        scaled_slope, z = slope / shrink, (own - location) * shrink
        return [
            scaled_slope + z,
            -shrink,
            scaled_slope - z,
        ]  # the residual, and its two derivatives

    # From the identity, a few steps cannot reach a deep funnel, where |x / gradient| is scale².
    linear = features[: len(parents) + 1]
    log_scales = np.log((np.abs(own) + 1e-3) / (np.abs(slope) + 1e-3)) / 2
    funnel = layer.coefficients.copy()
    funnel[:, 1, : len(linear)] = np.linalg.lstsq(linear.T, log_scales.T)[0].T
    starts = layer.coefficients, funnel
    plain, steep = (np.square(state(start)[0]).mean(axis=1) for start in starts)
    layer.coefficients[steep < plain / 2] = funnel[steep < plain / 2]

    current = state(layer.coefficients)
    damping = np.full(len(children), 1e-3)
    for _ in range(GAUSS_NEWTON_STEPS):
        residual, a, b = current
        loss = np.square(residual).mean(axis=1)
        aa, ab, bb = ((w @ products.T)[:, square] for w in (a * a, a * b, b * b))
        normal = np.block([[aa, ab], [ab, bb]])
        diagonal = np.arange(2 * size)
        normal[:, diagonal, diagonal] *= 1 + damping[:, None]
        normal[:, diagonal, diagonal] += 1e-6 + 20 * loss[:, None]
        right = np.hstack([(residual * d) @ features.T for d in (a, b)])
        trial = layer.coefficients - np.linalg.solve(normal, right[..., None]).reshape(-1, 2, size)
        proposed = state(trial)
        better = np.square(proposed[0]).mean(axis=1) < loss
        layer.coefficients[better] = trial[better]
        current = proposed if better.all() else state(layer.coefficients)
        if better.all() and np.square(current[0]).mean() > 0.97 * loss.mean():
            break
        damping = np.where(better, damping / 10, np.maximum(10 * damping, 0.3))
    return layer, float(np.square(current[0]).mean())


def _evaluate(coefficients: FloatArray, features: FloatArray) -> tuple[FloatArray, FloatArray]:
    log_scale = (coefficients[:, 1] @ features).clip(-LOG_SCALE_LIMIT, LOG_SCALE_LIMIT)
    return coefficients[:, 0] @ features, log_scale
