"""The Gaussian block's marginal density and conditional distribution."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.estimators.sparse_gaussian import Factor, GaussianIntegral
from pymc_bftest.model.batched.program import Traced
from pymc_bftest.model.structure.affine.recording import Recording, traced
from pymc_bftest.model.structure.affine.slots import SlotFunction
from pymc_bftest.model.structure.affine.terms import Terms, stacked
from pymc_bftest.model.structure.gaussian.originals import OriginalTerms
from pymc_bftest.model.structure.gaussian.squares import Squares

#: Elements of the table of slots that are computed at once.
TABLE_ELEMENTS = 2**18


@dataclass(frozen=True)
class _Chunk:
    """Some points: the slots, the factor, and the log density outside the squares."""

    points: slice
    table: FloatArray
    factor: Factor
    outside: FloatArray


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
        self,
        recording: Recording,
        names: Sequence[str],
        inside: Sequence[Any],
        outside: Sequence[Any],
        originals: OriginalTerms,
    ) -> None:
        """``inside`` holds the recorded terms that involve the block, and ``outside`` the rest.

        The former may have been restated, and are checked against the model's ``originals``.
        """
        density = recording.density
        self.names, self._recording = list(names), recording
        self.columns = density.columns_of(names)
        self.given = np.setdiff1d(np.arange(density.dim), self.columns)
        self._others = [b.name not in names for b in density.blocks]
        roots = list(zip(recording.inputs, self._others, strict=True))

        reader = Squares(recording, [value for value, other in roots if not other])
        form = reader.read(inside)
        self._variables = form.variables
        self._constant = form.constant
        sums = [reader.slots.elements(_total(term)) for term in traced(outside)]
        fixed = [Terms.constant(np.sum(term)) for term in outside if not isinstance(term, Traced)]
        # The first may veto a point at which the second is undefined.
        self._vetoes = _listed([*reader.guards, *sums, *fixed])
        self._offsets = _listed([form.constant, form.log_jacobian])
        self._slots = SlotFunction(reader.slots, [value for value, other in roots if other])

        probes = originals.probes(self.columns)[:, self.given]
        self._integral = GaussianIntegral(form.residuals, self._table(probes[:1]))
        for probe in probes:
            self._verify(probe[None], originals)
        self.cost = self._slots.cost + self._integral.cost + self._offsets.matrix.nnz

    def log_marginal(self, points: FloatArray) -> FloatArray:
        """The model's density, integrated over the block."""
        result = np.empty(len(points))
        with np.errstate(all="ignore"):
            for chunk in self._chunks(points):
                value = chunk.outside + chunk.factor.log_integral()
                value[np.isneginf(chunk.outside)] = -np.inf
                result[chunk.points] = np.where(np.isposinf(value), np.nan, value)
        return result

    def draw(self, points: FloatArray, rng: np.random.Generator, size: int = 1) -> FloatArray:
        """``size`` conditional draws at each point, with shape (n, size, len(columns))."""
        draws = np.empty((len(points), size, len(self.columns)))
        with np.errstate(all="ignore"):
            for chunk in self._chunks(points, width=size):
                noise = rng.standard_normal(draws[chunk.points].shape)
                draws[chunk.points] = self._colour(chunk, noise.T)
        return draws

    def join(self, points: FloatArray, values: Any) -> FloatArray:
        """The density's points, from the other variables' columns and the block's."""
        joined = np.empty((len(points), self._recording.density.dim))
        joined[:, self.given], joined[:, self.columns] = points, values
        return joined

    def _table(self, points: FloatArray) -> FloatArray:
        return self._slots(self._recording.arrays(points, self._others), len(points))

    def _chunks(self, points: FloatArray, width: int = 1) -> Iterator[_Chunk]:
        step = max(1, min(self._integral.chunk // width, TABLE_ELEMENTS // self._slots.size))
        # The slots are few, so they are computed for many chunks at once.
        stride = step * max(1, min(self._slots.chunk, TABLE_ELEMENTS // self._slots.size) // step)
        for first in range(0, len(points), stride):
            tables = self._table(points[first : first + stride])
            outside = self._outside(tables)
            for start in range(0, len(outside), step):
                part = slice(start, min(start + step, len(outside)))
                table = np.ascontiguousarray(tables[:, part])
                factor = self._integral.factor(table, needed=np.isfinite(outside[part]))
                yield _Chunk(slice(first + start, first + part.stop), table, factor, outside[part])

    def _outside(self, table: FloatArray) -> FloatArray:
        vetoes = _values(self._vetoes, table)
        value = vetoes.sum(axis=0) + _values(self._offsets, table).sum(axis=0)
        return np.where(np.isneginf(vetoes).any(axis=0), -np.inf, value)

    def _colour(self, chunk: _Chunk, noise: FloatArray) -> FloatArray:
        """The model's values (points, draws, columns) from noise of the transposed shape."""
        z = self._integral.colour(chunk.factor, noise)
        z = np.concatenate([z, np.ones((1, *z.shape[1:]))])
        variables = self._variables
        products = z[variables.nodes] * chunk.table[variables.slots, None]
        values = variables.matrix @ products.reshape(len(products), z[0].size)
        return values.reshape(len(values), *z.shape[1:]).T

    def _verify(self, probe: FloatArray, originals: OriginalTerms) -> None:
        """The model's density must be the marginal times the conditional, near and far."""
        noise = np.random.default_rng(1).normal(size=(len(self.columns), 2, 1)) * [[1], [5]]
        with np.errstate(all="ignore"):
            table = self._table(probe)
            chunk = _Chunk(slice(1), table, self._integral.factor(table), np.zeros(1))
            squares = chunk.factor.residual + (noise**2).sum(axis=0).ravel()
            expected = _values(self._constant, table)[0] - squares / 2
            points = self.join(probe.repeat(2, axis=0), self._colour(chunk, noise)[0])
        if not np.allclose(originals(points), expected, rtol=1e-7, atol=1e-5):
            raise UnsupportedModelError(
                "The Gaussian form does not reproduce the model's density, as happens when flat "
                "priors leave a combination of the values undetermined."
            )


def _listed(arrays: Sequence[Terms]) -> Terms:
    return stacked([Terms.constant([]), *arrays]).pruned()


def _total(term: Traced) -> Traced:
    return Traced(lambda x: x.reshape(-1, x.shape[-1]).sum(axis=0), term, cost=term.size / 2)


def _values(terms: Terms, table: FloatArray) -> FloatArray:
    return terms.matrix @ table[terms.slots]
