"""The terms that are Gaussian in a block, as functions of the other variables."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.model.batched.program import Program, Traced, with_batch_axis
from pymc_bftest.model.structure.affine.recording import Recording
from pymc_bftest.model.structure.affine.terms import stacked
from pymc_bftest.model.structure.gaussian.squares import Squares

PROBES = 3
#: Means and standard deviations of the points that are tried, in turn, until enough are valid.
PROBE_NORMALS = [(0.3, 0.3), (0.3, 0.3), (0, 0.6), (1, 1), (0, 2), (4, 4), (50, 50)]


class QuadraticForm:
    """``inside`` holds recorded terms that are Gaussian in ``names``; ``outside`` is free of them.

    Methods take the other variables' columns, as points of shape (n, columns).
    """

    def __init__(
        self,
        recording: Recording,
        names: Collection[str],
        inside: Sequence[Any],
        outside: Sequence[Any],
        predictors: Sequence[Traced] = (),
    ) -> None:
        self._recording = recording
        self._others = [block.name not in names for block in recording.density.blocks]
        roots = list(zip(recording.inputs, self._others, strict=True))
        reader = Squares(recording, [value for value, other in roots if not other])
        self.squares = reader.read(inside, predictors)
        sums = [reader.terms(_total(term)) for term in outside]
        # Where the first is -inf, the density is zero even if the second is undefined.
        self._other_terms = stacked([*reader.guards, *sums]).pruned()
        self._offsets = stacked([self.squares.constant, self.squares.log_jacobian]).pruned()
        self.scalars = reader.scalars
        self.scalars.freeze([value for value, other in roots if other])
        self.cost = self.scalars.cost + self._offsets.matrix.nnz

    def table(self, points: FloatArray) -> FloatArray:
        return self.scalars.evaluate(self._recording.arrays(points, self._others), len(points))

    def outside(self, table: FloatArray) -> FloatArray:
        """The log density outside the squares, in the squares' coordinates."""
        others = self._other_terms.evaluate(table)
        value = others.sum(axis=0) + self._offsets.evaluate(table).sum(axis=0)
        return np.where(np.isneginf(others).any(axis=0), -np.inf, value)


def _total(term: Any) -> Any:
    if not isinstance(term, Traced):
        return np.sum(term)
    return Traced(lambda x: x.reshape(-1, x.shape[-1]).sum(axis=0), term, cost=term.size / 2)


class OriginalTerms:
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
