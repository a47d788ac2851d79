"""The scales and correlations within modes, learned from a population's own moves.

A move's change of gradient shows the curvature along it, as in quasi-Newton methods. That holds
however far the particle is from equilibrium, and wherever the other modes lie.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators import proposals
from pymc_bftest.estimators.proposals import Sample
from pymc_bftest.estimators.proposals.linear import Correlate, correlate
from pymc_bftest.estimators.smc.population import Population
from pymc_bftest.numerics.machine import TINY

#: A particle's log scale counts only as far as it differs from the others' by more than this.
NOISE = 0.7
#: The weight of the latest move in each scale.
LEARNING_RATE = 0.3
MAX_DIM_DENSE, LOW_RANK = 300, 24


class LearnedMetric:
    """Each particle has its own scales, as modes differ. They share the correlations."""

    def __init__(self, population: Population, spread: FloatArray) -> None:
        """``spread`` is a column with the prior's scales."""
        self._population = population
        dim, size = population.points.shape
        self._log_scales = np.log(spread) + np.zeros((dim, size))
        self._widest = self._log_scales + 3
        self._scale, self._shape = spread, list[Correlate]()
        self._recent: list[FloatArray] = []
        self._moves_per_fit = int(np.clip(4 * dim / size, 3, 8))

    def times(self, z: FloatArray) -> FloatArray:
        return self._scale * (self._shape[0].times(z) if self._shape else z)

    def transposed(self, g: FloatArray) -> FloatArray:
        return self._shape[0].times(self._scale * g) if self._shape else self._scale * g

    def move(self, leaps: int) -> int:
        """Move the population, and learn from it. Returns the leaps made."""
        population = self._population
        points, gradients = population.points, population.gradients
        made = population.move(leaps, self, adapt=True)
        if gradients is None or (after := population.gradients) is None:
            changes = (population.points - np.median(population.points, axis=1, keepdims=True))[
                None
            ]
            own = np.log(np.quantile(np.abs(changes[0]), 0.68, axis=1, keepdims=True))
        else:
            changes = np.array([population.points - points, after - gradients])
            own = np.minimum(np.log(np.abs(changes[0] / changes[1])) / 2, self._widest)
        self._log_scales += LEARNING_RATE * np.nan_to_num(own - self._log_scales, neginf=0).clip(
            -6, 3
        )
        usual = np.median(self._log_scales, axis=1, keepdims=True)
        gaps = self._log_scales - usual
        self._scale = np.exp(usual + gaps - gaps.clip(-NOISE, NOISE))
        standard = changes * np.array([1 / self._scale, self._scale])[: len(changes)]
        self._recent.append(standard[..., :: max(1, points.shape[1] // (100 + 4 * len(points)))])
        if len(self._recent) == self._moves_per_fit:
            self._fit_shape(np.concatenate(self._recent, axis=2))
            self._recent.clear()
        return made

    def _fit_shape(self, changes: FloatArray) -> None:
        """Each change counts alike, so that a few up a wall do not set the shape for all."""
        lengths, dim = np.sqrt(np.square(changes).sum(axis=(0, 1))), changes.shape[1]
        moved = (lengths > TINY) & (lengths < np.inf)
        if (count := int(moved.sum())) < 16:
            return
        changes = changes[..., moved] * (dim**0.5 / lengths[moved])
        sample = Sample(changes[0], changes[1] if len(changes) > 1 else None)
        dense = dim <= MAX_DIM_DENSE and count > dim * (1.5 if len(changes) > 1 else 10)
        rank = dim if dense else min(dim, count // 8, LOW_RANK)
        self._shape = [
            replace(layer, stretches=layer.stretches.clip(1e-4, 1e2))
            for layer in proposals.fit([partial(correlate, rank=rank)], sample).layers
            if isinstance(layer, Correlate)
        ]
