"""Invertible maps and their composition. Points are the columns of a (dim, n) array."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.quadrature_rules import sinh_stretch


@dataclass(frozen=True)
class Sample:
    """Points from a density, and its gradient at each where that can be had."""

    points: FloatArray
    gradients: FloatArray | None


class Layer(Protocol):
    """Both directions also return the log Jacobian of `forward`. ``cost`` is work for a point."""

    @property
    def cost(self) -> float: ...

    def forward(self, z: FloatArray) -> tuple[FloatArray, Any]: ...

    def inverse(self, x: FloatArray) -> tuple[FloatArray, Any]: ...

    def inner_gradients(self, z: FloatArray, x: FloatArray, g: FloatArray) -> FloatArray:
        """From a density's gradient ``g`` at ``x``, that of the density of ``z``."""


#: New layers, outermost first, and the sample mapped back through them.
type Fitted = tuple[list[Layer], Sample]


class HeavyTails:
    """Stretches each coordinate's tails, so that weights fall to zero far out.

    That guards against tails heavier than the fit could see, and Sobol points integrate the
    resulting one-dimensional effects almost exactly. The stretch weakens as dimension grows.
    """

    def __init__(self, dim: int, tail_weight: float) -> None:
        self.rate = tail_weight * min(0.6, 0.8 * dim**-0.45)
        self.cost = 8.0 * dim

    def forward(self, z: FloatArray) -> tuple[FloatArray, Any]:
        x, log_jacobian = sinh_stretch(z, 1 / self.rate)
        return x, log_jacobian.sum(axis=0)

    def inverse(self, x: FloatArray) -> tuple[FloatArray, Any]:
        scaled = self.rate * x
        return np.arcsinh(scaled) / self.rate, np.log1p(scaled**2).sum(axis=0) / 2

    def inner_gradients(self, z: FloatArray, x: FloatArray, g: FloatArray) -> FloatArray:
        slopes = np.sqrt(1 + np.square(self.rate * x))
        return g * slopes + self.rate**2 * x / slopes


class Proposal:
    """A normalised density on R^dim. ``layers`` run from the outermost to the innermost.

    ``n_inputs`` is the number of standard normals that make one point. ``tail_weight`` scales the
    stretch of the tails.
    """

    def __init__(self, dim: int, layers: Sequence[Layer], tail_weight: float = 1.0) -> None:
        self.dim = self.n_inputs = dim
        self.tail_weight = tail_weight
        self.layers = [*layers, HeavyTails(dim, tail_weight)]
        self.cost = 20.0 * dim + sum(layer.cost for layer in self.layers)

    def push(self, z: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The points that standard normal ``z`` map to, and the log density there."""
        log_density = standard_normal(z)
        with np.errstate(all="ignore"):
            for layer in reversed(self.layers):
                z, log_jacobian = layer.forward(z)
                log_density -= log_jacobian
        return z, log_density

    def log_density(self, x: FloatArray) -> FloatArray:
        z, log_jacobian = pull(self.layers, x)
        return standard_normal(z) - log_jacobian

    def scores(self, x: FloatArray) -> FloatArray:
        """The normal scores that `push` maps to ``x``."""
        return pull(self.layers, x)[0]

    def pull_back(self, target: Target) -> Target:
        """``target`` as a density of the normal scores. It has the same integral."""

        def log_density(scores: FloatArray) -> FloatArray:
            x, log_proposal = self.push(scores.T)
            return target.log_density(x.T) - log_proposal + standard_normal(scores.T)

        def gradient(scores: FloatArray) -> FloatArray:
            assert target.gradient
            stages = [scores.T]
            for layer in reversed(self.layers):
                stages.append(layer.forward(stages[-1])[0])
            g = target.gradient(stages[-1].T).T
            for layer, x, z in zip(self.layers, stages[::-1], stages[-2::-1], strict=False):
                g = layer.inner_gradients(z, x, g)
            return g.T

        slopes, cost = gradient if target.gradient else None, target.cost + self.cost
        return replace(target, log_density=log_density, gradient=slopes, cost=cost)


class Blend(Proposal):
    """A defensive mixture, with a ``share`` from ``reserve``. The last input picks the part."""

    def __init__(self, main: Proposal, reserve: Proposal, share: float) -> None:
        self.dim, self.n_inputs = main.dim, main.dim + 1
        self.cost = 3 * (main.cost + reserve.cost)
        self._parts, self._share = (main, reserve), share

    def push(self, z: FloatArray) -> tuple[FloatArray, FloatArray]:
        spare = np.abs(z[-1]) < special.ndtri((1 + self._share) / 2)  # mirrored pairs stay together
        x = np.empty((self.dim, len(spare)))
        for part, own in zip(self._parts, (~spare, spare), strict=True):
            x[:, own] = part.push(z[:-1, own])[0]
        return x, self.log_density(x)

    def log_density(self, x: FloatArray) -> FloatArray:
        main, reserve = (np.nan_to_num(part.log_density(x), nan=-np.inf) for part in self._parts)
        return np.logaddexp(main + math.log1p(-self._share), reserve + math.log(self._share))


def pull(layers: Sequence[Layer], x: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The points that the layers map to ``x``, and the log Jacobian of that map."""
    total = np.zeros(x.shape[1])
    with np.errstate(all="ignore"):
        for layer in layers:
            x, log_jacobian = layer.inverse(x)
            total += log_jacobian
    return x, total


def standard_normal(z: FloatArray) -> FloatArray:
    return -0.5 * (np.einsum("ij,ij->j", z, z) + len(z) * math.log(2 * math.pi))
