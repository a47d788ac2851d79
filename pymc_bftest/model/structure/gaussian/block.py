"""The Gaussian block's marginal density and conditional distribution."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.estimators.sparse_gaussian import Factor, GaussianIntegral
from pymc_bftest.model.structure.affine.recording import Recording
from pymc_bftest.model.structure.gaussian.quadratic_form import OriginalTerms, QuadraticForm
from pymc_bftest.numerics.machine import BATCH_ELEMENTS, chunks


class GaussianBlock:
    """Some variables, which are jointly Gaussian given the data and the other variables.

    Methods take the other variables' columns, as points of shape (n, len(given)).

    Attributes
    ----------
    names : list of str
    columns, given : ndarray
        The density's columns inside and outside the block, in increasing order.
    cost : float
        The work of `log_marginal` for one point, in array elements.
    """

    def __init__(
        self, recording: Recording, names: list[str], inside: dict[str, Any], outside: list[Any]
    ) -> None:
        """``inside`` holds the recorded terms that involve the block, and ``outside`` the rest.

        The former may have been restated, and are checked against the model's terms of those names.
        """
        density = recording.density
        self.names, self._recording = names, recording
        self.columns = density.columns_of(names)
        self.given = np.setdiff1d(np.arange(density.dim), self.columns)
        self._form = form = QuadraticForm(recording, names, list(inside.values()), outside)

        originals = OriginalTerms(recording, inside)
        probes = originals.probes(self.columns)[:, self.given]
        self._integral = GaussianIntegral(form.squares.residuals, self._form.table(probes[:1]))
        for probe in probes:
            self._verify(probe[None], originals)
        self.cost = form.cost + self._integral.cost

    def log_marginal(self, points: FloatArray) -> FloatArray:
        """The model's density, integrated over the block."""
        result = np.empty(len(points))
        with np.errstate(all="ignore"):
            for rows, _, factor, outside in self._factors(points):
                value = np.where(np.isneginf(outside), -np.inf, outside + factor.log_integral())
                result[rows] = np.where(np.isposinf(value), np.nan, value)
        return result

    def draw(self, points: FloatArray, rng: np.random.Generator, size: int = 1) -> FloatArray:
        """``size`` conditional draws at each point, with shape (n, size, len(columns))."""
        draws = np.empty((len(points), size, len(self.columns)))
        with np.errstate(all="ignore"):
            for rows, table, factor, _ in self._factors(points, width=size):
                noise = rng.standard_normal(draws[rows].shape)
                draws[rows] = self._sample_conditional(table, factor, noise.T)
        return draws

    def full_points(self, points: FloatArray, rng: np.random.Generator) -> FloatArray:
        return self.join(points, self.draw(points, rng)[:, 0])

    def join(self, points: FloatArray, values: Any) -> FloatArray:
        """The density's points, from the other variables' columns and the block's."""
        joined = np.empty((len(points), self._recording.density.dim))
        joined[:, self.given], joined[:, self.columns] = points, values
        return joined

    def _factors(self, points: FloatArray, width: int = 1) -> Iterator[tuple[Any, ...]]:
        """By chunk: its rows, scalars and factor, and the log density outside the squares."""
        most = BATCH_ELEMENTS // self._form.scalars.size
        step = max(1, min(self._integral.chunk // width, most))
        # The scalars are few, so they are computed for many chunks at once.
        stride = step * max(1, min(self._form.scalars.chunk, most) // step)
        for first in range(0, len(points), stride):
            tables = self._form.table(points[first : first + stride])
            outside = self._form.outside(tables)
            for part in chunks(len(outside), 1, step):
                table = np.ascontiguousarray(tables[:, part])
                factor = self._integral.factor(table, needed=np.isfinite(outside[part]))
                yield slice(first + part.start, first + part.stop), table, factor, outside[part]

    def _sample_conditional(
        self, table: FloatArray, factor: Factor, noise: FloatArray
    ) -> FloatArray:
        """The model's values (points, draws, columns) from noise of the transposed shape."""
        z = self._integral.sample_conditional(factor, noise)
        return self._form.squares.variables.at(table, z).T

    def _verify(self, probe: FloatArray, originals: OriginalTerms) -> None:
        """The model's density must be the marginal times the conditional, near and far."""
        noise = np.random.default_rng(1).normal(size=(len(self.columns), 2, 1)) * [[1], [5]]
        with np.errstate(all="ignore"):
            table = self._form.table(probe)
            factor = self._integral.factor(table)
            squares = factor.residual + (noise**2).sum(axis=0).ravel()
            expected = self._form.squares.constant.evaluate(table)[0] - squares / 2
            draws = self._sample_conditional(table, factor, noise)[0]
        points = self.join(probe.repeat(2, axis=0), draws)
        if not np.allclose(originals(points), expected, rtol=1e-7, atol=1e-5):
            raise UnsupportedModelError(
                "The Gaussian form does not reproduce the model's density, as happens when flat "
                "priors leave a combination of the values undetermined."
            )
