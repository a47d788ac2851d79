"""The coordinates that an estimator works in, and the way between them and a model's columns."""

from collections.abc import Callable

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.target import Target
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.structure.gaussian import Chart
from pymc_bftest.model.structure.reduction import Reduction


class Coordinates:
    """The columns that ``reduction`` keeps, or all. ``filler`` gives any one full point."""

    def __init__(
        self, density: ModelDensity, reduction: Reduction | None, filler: Callable[[], FloatArray]
    ) -> None:
        self.density, self._reduction, self._filler = density, reduction, filler
        self.kept = np.arange(density.dim) if reduction is None else reduction.kept.astype(np.intp)
        self._chart = Chart(density, self.kept)

    @property
    def target(self) -> Target:
        if self._reduction is None:
            return self.density.target
        return self._chart.target(self._reduction.target)

    def project(self, full: FloatArray) -> FloatArray:
        return full if self._reduction is None else self._chart.from_model(full[:, self.kept])

    def full_points(self, points: FloatArray, rng: np.random.Generator) -> FloatArray | None:
        """Full points with likely values in the other columns; None if those are not known."""
        if self._reduction is None:
            return points
        return self._reduction.full_points(self._chart.to_model(points), rng)

    def embed(self, points: FloatArray) -> FloatArray:
        """Full points, with arbitrary values in the columns that are integrated out."""
        if self._reduction is None:
            return points
        full = np.tile(self._filler(), (len(points), 1))
        full[:, self.kept] = self._chart.to_model(points)
        return full
