"""The Gaussian block's marginal density and conditional distribution."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.estimators.sparse_gaussian import Factor, GaussianIntegral
from pymc_bftest.model.batched.program import Program, Traced, with_batch_axis
from pymc_bftest.model.structure.affine.recording import Recording
from pymc_bftest.model.structure.affine.terms import stacked
from pymc_bftest.model.structure.gaussian.squares import Squares
from pymc_bftest.numerics.machine import BATCH_ELEMENTS, chunks

PROBES = 3
#: Means and standard deviations of the points that are tried, in turn, until enough are valid.
PROBE_NORMALS = [(0.3, 0.3), (0.3, 0.3), (0, 0.6), (1, 1), (0, 2), (4, 4), (50, 50)]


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
        self._others = [b.name not in names for b in density.blocks]
        roots = list(zip(recording.inputs, self._others, strict=True))

        reader = Squares(recording, [value for value, other in roots if not other])
        form = reader.read(list(inside.values()))
        self._variables, self._constant = form.variables, form.constant
        sums = [reader.terms(_total(term)) for term in outside]
        # Where the first is -inf, the density is zero even if the second is undefined.
        self._other_terms = stacked([*reader.guards, *sums]).pruned()
        self._offsets = stacked([form.constant, form.log_jacobian]).pruned()
        self._scalars = reader.scalars
        self._scalars.freeze([value for value, other in roots if other])

        originals = _OriginalTerms(recording, inside)
        probes = originals.probes(self.columns)[:, self.given]
        self._integral = GaussianIntegral(form.residuals, self._table(probes[:1]))
        for probe in probes:
            self._verify(probe[None], originals)
        self.cost = self._scalars.cost + self._integral.cost + self._offsets.matrix.nnz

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

    def _table(self, points: FloatArray) -> FloatArray:
        return self._scalars.evaluate(self._recording.arrays(points, self._others), len(points))

    def _factors(self, points: FloatArray, width: int = 1) -> Iterator[tuple[Any, ...]]:
        """By chunk: its rows, scalars and factor, and the log density outside the squares."""
        most = BATCH_ELEMENTS // self._scalars.size
        step = max(1, min(self._integral.chunk // width, most))
        # The scalars are few, so they are computed for many chunks at once.
        stride = step * max(1, min(self._scalars.chunk, most) // step)
        for first in range(0, len(points), stride):
            tables = self._table(points[first : first + stride])
            outside = self._outside(tables)
            for part in chunks(len(outside), 1, step):
                table = np.ascontiguousarray(tables[:, part])
                factor = self._integral.factor(table, needed=np.isfinite(outside[part]))
                yield slice(first + part.start, first + part.stop), table, factor, outside[part]

    def _outside(self, table: FloatArray) -> FloatArray:
        others = self._other_terms.evaluate(table)
        value = others.sum(axis=0) + self._offsets.evaluate(table).sum(axis=0)
        return np.where(np.isneginf(others).any(axis=0), -np.inf, value)

    def _sample_conditional(
        self, table: FloatArray, factor: Factor, noise: FloatArray
    ) -> FloatArray:
        """The model's values (points, draws, columns) from noise of the transposed shape."""
        z = self._integral.sample_conditional(factor, noise)
        z = np.concatenate([z, np.ones((1, *z.shape[1:]))])
        variables = self._variables
        products = z[variables.nodes] * table[variables.scalars, None]
        values = variables.matrix @ products.reshape(len(products), z[0].size)
        return values.reshape(len(values), *z.shape[1:]).T

    def _verify(self, probe: FloatArray, originals: "_OriginalTerms") -> None:
        """The model's density must be the marginal times the conditional, near and far."""
        noise = np.random.default_rng(1).normal(size=(len(self.columns), 2, 1)) * [[1], [5]]
        with np.errstate(all="ignore"):
            table = self._table(probe)
            factor = self._integral.factor(table)
            squares = factor.residual + (noise**2).sum(axis=0).ravel()
            expected = self._constant.evaluate(table)[0] - squares / 2
            draws = self._sample_conditional(table, factor, noise)[0]
        points = self.join(probe.repeat(2, axis=0), draws)
        if not np.allclose(originals(points), expected, rtol=1e-7, atol=1e-5):
            raise UnsupportedModelError(
                "The Gaussian form does not reproduce the model's density, as happens when flat "
                "priors leave a combination of the values undetermined."
            )


def _total(term: Any) -> Any:
    if not isinstance(term, Traced):
        return np.sum(term)
    return Traced(lambda x: x.reshape(-1, x.shape[-1]).sum(axis=0), term, cost=term.size / 2)


class _OriginalTerms:
    """The sum of the model's own terms with these names, against which the block is checked."""

    def __init__(self, recording: Recording, names: Iterable[str]) -> None:
        self._recording = recording
        terms = recording.record([recording.density.terms[name] for name in names])
        self._program = Program(recording.inputs, [with_batch_axis(_total(t)) for t in terms])

    def __call__(self, points: FloatArray) -> FloatArray:
        with np.errstate(all="ignore"):
            return sum(self._program(*self._recording.arrays(points)), np.zeros(len(points)))

    def probes(self, zeros: IntArray) -> FloatArray:
        """A few distinct points at which the sum is finite, with some columns held at zero."""
        density, rng = self._recording.density, np.random.default_rng(0)
        wanted = PROBES if len(zeros) < density.dim else 1
        found: list[FloatArray] = []
        for mean, spread in PROBE_NORMALS:
            points = rng.normal(mean, spread, size=(wanted, density.dim))
            points = np.where(density.discrete, rng.random(points.shape) < 0.7, points)
            points[:, zeros] = 0
            found.extend(points[np.isfinite(self(points))])
            if len(found) >= wanted:
                break
        if not found:
            raise UnsupportedModelError("Its density was not finite at any point that was tried.")
        return np.array(found[:wanted])
