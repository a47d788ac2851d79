"""Label switching: sets of array axes whose entries can be permuted together.

Candidates come from the variables' shapes. Whether one is a symmetry is settled by the density.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, combinations, islice

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.target import Target
from pymc_bftest.integration.reduced_model import ReducedModel
from pymc_bftest.numerics.chains import Chains
from pymc_bftest.numerics.machine import TINY
from pymc_bftest.results.numbers import listed

#: An axis up to this long may run over the components of a mixture, or over factors.
MOST_COMPONENTS = 20
MOST_AXIS_SETS = 128
#: Components this many standard deviations apart never change places.
WELL_SEPARATED = 6.0
#: R-hat across components, under which they are taken to have mixed.
ALIKE_R_HAT = 1.03


@dataclass(frozen=True)
class Axes:
    """Axes of one length, each as (variable, axis); the batch is axis 0."""

    length: int
    members: tuple[tuple[str, int], ...]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.members))


class LabelSwitches:
    def __init__(self, model: ReducedModel) -> None:
        self._density, self._kept, self._target = model.density, model.kept, model.target
        self._embed, self._project = model.embed, model.project

    def ordering(self, chains: Chains) -> "Ordering | None":
        """One labelling for each exact symmetry that the chains do not cross freely."""
        probes = chains.flat[[0, -1]]
        keys: list[tuple[Axes, FloatArray]] = []
        for axes in self._candidates:
            taken = {name for other, _ in keys for name in other.names}
            if taken.isdisjoint(axes.names) and self._is_symmetry(axes, probes):
                features = self.features(chains.flat, axes)
                if not _crosses_freely(features.reshape(*chains.points.shape[:2], axes.length, -1)):
                    keys.append((axes, _separating_direction(features)))
        return Ordering(self, keys) if keys else None

    def permuted(self, points: FloatArray, axes: Axes, orders: IntArray) -> FloatArray:
        values = self._density.constrain(self._embed(points))
        for name, axis in axes.members:
            shape = [1] * values[name].ndim
            shape[0], shape[axis] = orders.shape
            values[name] = np.take_along_axis(values[name], orders.reshape(shape), axis)
        return self._project(self._density.unconstrain(values))

    def features(self, points: FloatArray, axes: Axes) -> FloatArray:
        """What describes each component, as an array of shape (point, component, feature)."""
        values = self._density.constrain(self._embed(points))
        parts = []
        for name in axes.names:
            first, *others = (axis for member, axis in axes.members if member == name)
            part = np.diagonal(values[name], 0, first, others[0]) if others else values[name]
            part = np.moveaxis(part, -1 if others else first, 1)
            parts.append(part.reshape(len(points), axes.length, math.prod(part.shape[2:])))
        return np.concatenate(parts, axis=2)

    @cached_property
    def _candidates(self) -> list[Axes]:
        blocks = [b for b in self._density.blocks if b.shape and b.columns.start in self._kept]
        if not any(min(block.shape) <= MOST_COMPONENTS for block in blocks):
            return []
        values = self._density.constrain(self._embed(np.zeros((1, len(self._kept)))))
        by_length: dict[int, list[tuple[str, int]]] = {}
        for block in blocks:
            for axis, length in enumerate(values[block.name].shape):
                if 2 <= length <= MOST_COMPONENTS:
                    by_length.setdefault(length, []).append((block.name, axis))
        return [
            Axes(length, members)
            for length, axes in by_length.items()
            for members in islice(_subsets(axes), MOST_AXIS_SETS)
        ]

    def _is_symmetry(self, axes: Axes, probes: FloatArray) -> bool:
        # One swap and one rotation generate every permutation.
        same = np.arange(axes.length)
        orders = np.repeat([same, [1, 0, *same[2:]], np.roll(same, 1)], len(probes), axis=0)
        values = self._target.log_density(self.permuted(np.tile(probes, (3, 1)), axes, orders))
        own, *others = values.reshape(3, -1)
        return bool(np.isfinite(values).all() and np.allclose(others, own, rtol=1e-11, atol=1e-8))


@dataclass(frozen=True)
class Ordering:
    """The labelling in which each symmetry's components increase along a direction."""

    switches: LabelSwitches
    keys: Sequence[tuple[Axes, FloatArray]]

    @property
    def count(self) -> int:
        return math.prod(math.factorial(axes.length) for axes, _ in self.keys)

    def __str__(self) -> str:
        names = (name for axes, _ in self.keys for name in axes.names)
        return f"the {self.count:,} labellings of {listed(names)}"

    def target(self, base: Target) -> Target:
        """``base`` times the number of labellings. In this one, it has the same integral."""

        def log_density(points: FloatArray) -> FloatArray:
            steps = [np.diff(self.switches.features(points, axes) @ key) for axes, key in self.keys]
            ordered = (np.hstack(steps) >= 0).all(axis=1)
            return np.where(ordered, base.log_density(points) + math.log(self.count), -np.inf)

        return replace(base, log_density=log_density, cost=base.cost + 20 * base.dim)

    def impose(self, points: FloatArray) -> FloatArray:
        for axes, key in self.keys:
            orders = np.argsort(self.switches.features(points, axes) @ key, axis=1)
            points = self.switches.permuted(points, axes, orders)
        return points


def _subsets(items: list[tuple[str, int]]) -> "chain[tuple[tuple[str, int], ...]]":
    """The whole set first, as the likeliest."""
    return chain.from_iterable(combinations(items, size) for size in range(len(items), 0, -1))


def _separating_direction(features: FloatArray) -> FloatArray:
    """Of the single features and some mixes, the one that best tells the components apart."""
    features = features[:: max(1, len(features) // 500)]
    count = features.shape[2]
    mixes = np.random.default_rng(0).normal(size=(count, 30 if count > 1 else 0))
    directions = np.hstack([np.eye(count), mixes]) / (features.std(axis=(0, 1))[:, None] + TINY)
    gaps = np.diff(np.sort(features @ directions, axis=1), axis=1)
    separations = gaps.mean(axis=0) / (gaps.std(axis=0) + TINY)
    return directions[:, np.argmax(np.minimum(separations, WELL_SEPARATED).sum(axis=0))]


def _crosses_freely(features: FloatArray) -> bool:
    """Whether all components look alike in every chain. Shape (chain, draw, component, feature)."""
    return bool(Chains(np.concatenate(np.moveaxis(features, 2, 0)), []).r_hats.max() < ALIKE_R_HAT)
