"""The Gaussian block's marginal density and conditional distribution."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.estimators.gaussian import Factor, GaussianIntegral
from pymc_bftest.graph.batched.program import Program, Traced, with_batch_axis
from pymc_bftest.graph.gaussian.squares import Squares
from pymc_bftest.graph.linear.recording import Recording, traced
from pymc_bftest.graph.linear.slots import SlotFunction
from pymc_bftest.graph.linear.terms import Terms, stacked

#: Points at which the recognised form is compared with the model's own density.
PROBES = 3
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
    ) -> None:
        """``inside`` holds the recorded terms that involve the block, and ``outside`` the rest."""
        density = recording.density
        self.names, self._recording = list(names), recording
        self._ranges = {b.name: np.r_[b.columns] for b in density.blocks if b.name in names}
        self.columns = np.concatenate([np.arange(0), *self._ranges.values()])
        self.given = np.setdiff1d(np.arange(density.dim), self.columns)
        self._others = [b.name not in names for b in density.blocks]
        roots = list(zip(recording.inputs, self._others, strict=True))

        reader = Squares(recording, [value for value, other in roots if not other])
        form = reader.read(inside)
        self._variables = form.variables
        self._scalars = [
            stacked([Terms.constant([]), *parts]).pruned()
            for parts in (
                [form.constant, form.log_jacobian],
                reader.guards,
                [reader.slots.elements(_total(term)) for term in traced(outside)],
            )
        ]
        self._fixed = sum(float(np.sum(term)) for term in outside if not isinstance(term, Traced))
        self._slots = SlotFunction(reader.slots, [value for value, other in roots if other])

        exact = Program(recording.inputs, [with_batch_axis(term) for term in inside])
        probes = self._probes(exact)
        self._integral = GaussianIntegral(form.residuals, self._table(probes[:1]))
        self._verify(probes, exact)
        self.cost = self._slots.cost + self._integral.cost + self._scalars[0].matrix.nnz

    def log_marginal(self, points: FloatArray) -> FloatArray:
        """The model's density, integrated over the block."""
        result = np.empty(len(points))
        with np.errstate(all="ignore"):
            for chunk in self._chunks(points):
                value = chunk.outside + chunk.factor.log_integral()
                value[np.isneginf(chunk.outside)] = -np.inf
                result[chunk.points] = np.where(np.isposinf(value), np.nan, value)
        return result

    def columns_of(self, names: Sequence[str]) -> IntArray:
        """The places of some members' values within the block."""
        return np.searchsorted(self.columns, np.concatenate([self._ranges[name] for name in names]))

    def moments(
        self, points: FloatArray, names: Sequence[str] | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """The conditional means (n, k) and covariances (n, k, k) of all members, or of ``names``."""
        chosen = self.columns_of(self.names if names is None else names)
        size, k = len(self.columns), len(chosen)
        row, node, values = self._variables.subset(chosen).by_entry()
        means, covariances = np.empty((len(points), k)), np.empty((len(points), k, k))
        with np.errstate(all="ignore"):
            for chunk in self._chunks(points, width=k):
                n = chunk.table.shape[1]
                means[chunk.points] = self._colour(chunk, np.zeros((size, 1, n)))[:, 0, chosen]
                weights = np.zeros((size + 1, k, n))
                weights[node, row] = values @ chunk.table[: values.shape[1]]
                covariances[chunk.points] = chunk.factor.covariance(weights[:-1])
        return means, covariances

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
        constant, guards, others = (_values(terms, table) for terms in self._scalars)
        impossible = np.isneginf(guards).any(axis=0) | np.isneginf(others).any(axis=0)
        value = self._fixed + sum(part.sum(axis=0) for part in (constant, guards, others))
        return np.where(impossible, -np.inf, value)

    def _colour(self, chunk: _Chunk, noise: FloatArray) -> FloatArray:
        """The model's values (points, draws, columns) from noise of the transposed shape."""
        z = self._integral.colour(chunk.factor, noise)
        z = np.concatenate([z, np.ones((1, *z.shape[1:]))])
        variables = self._variables
        products = z[variables.nodes] * chunk.table[variables.slots, None]
        values = variables.matrix @ products.reshape(len(products), z[0].size)
        return values.reshape(len(values), *z.shape[1:]).T

    def _probes(self, exact: Program) -> FloatArray:
        """A few points at which the block's terms are finite."""
        rng = np.random.default_rng(0)
        found: list[FloatArray] = []
        for spread in (0.3, 0.3, 0.6, 1.0, 1.0, 2.0, 4.0):
            points = rng.normal(size=(PROBES, len(self.given))) * spread
            points += spread * (spread != 0.6)
            found.extend(points[np.isfinite(self._exact(exact, self.join(points, 0.0)))])
            if len(found) >= PROBES:
                break
        if not found:
            raise UnsupportedModelError("Its density was not finite at any point that was tried.")
        return np.array(found[: PROBES if len(self.given) else 1])

    def _exact(self, exact: Program, points: FloatArray) -> FloatArray:
        with np.errstate(all="ignore"):
            terms = exact(*self._recording.arrays(points))
        return sum((t.reshape(-1, t.shape[-1]).sum(axis=0) for t in terms), np.zeros(len(points)))

    def _verify(self, probes: FloatArray, exact: Program) -> None:
        """The model's density must be the marginal times the conditional, near and far."""
        rng = np.random.default_rng(1)
        for probe in probes[:, None]:
            with np.errstate(all="ignore"):
                table = self._table(probe)
                chunk = _Chunk(slice(1), table, self._integral.factor(table), np.zeros(1))
                noise = rng.normal(size=(len(self.columns), 2, 1)) * [[1], [5]]
                constant = _values(self._scalars[0], table)[0]
                expected = constant - (chunk.factor.residual + (noise**2).sum(axis=0).ravel()) / 2
                points = self.join(probe.repeat(2, axis=0), self._colour(chunk, noise)[0])
            if not np.allclose(self._exact(exact, points), expected, rtol=1e-7, atol=1e-5):
                raise UnsupportedModelError(
                    "The Gaussian form does not reproduce the model's density, as happens when "
                    "flat priors leave a combination of the values undetermined."
                )


def _total(term: Traced) -> Traced:
    return Traced(lambda x: x.reshape(-1, x.shape[-1]).sum(axis=0), term, cost=term.size / 2)


def _values(terms: Terms, table: FloatArray) -> FloatArray:
    return terms.matrix @ table[terms.slots]
