"""The model's own density, against which the recognised form is checked."""

from collections.abc import Sequence

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.model.batched.program import Program, with_batch_axis
from pymc_bftest.model.structure.affine.recording import Recording

PROBES = 3
#: Means and standard deviations of the points that are tried, in turn, until enough are valid.
SEARCH = [(0.3, 0.3), (0.3, 0.3), (0.0, 0.6), (1.0, 1.0), (0.0, 2.0), (4.0, 4.0), (50.0, 50.0)]


class OriginalTerms:
    """The sum of the terms with these names, as a function of the density's points."""

    def __init__(self, recording: Recording, names: Sequence[str]) -> None:
        self._recording = recording
        terms = recording.record([recording.density.terms[name] for name in names])
        self._program = Program(recording.inputs, [with_batch_axis(term) for term in terms])

    def __call__(self, points: FloatArray) -> FloatArray:
        with np.errstate(all="ignore"):
            terms = self._program(*self._recording.arrays(points))
            sums = [term.reshape(-1, term.shape[-1]).sum(axis=0) for term in terms]
            return sum(sums, np.zeros(len(points)))

    def probes(self, zeros: IntArray) -> FloatArray:
        """A few distinct points at which the sum is finite, with some columns held at zero."""
        density, rng = self._recording.density, np.random.default_rng(0)
        wanted = PROBES if len(zeros) < density.dim else 1
        found: list[FloatArray] = []
        for mean, spread in SEARCH:
            points = rng.normal(mean, spread, size=(wanted, density.dim))
            points = np.where(density.discrete, rng.random(points.shape) < 0.7, points)
            points[:, zeros] = 0
            found.extend(points[np.isfinite(self(points))])
            if len(found) >= wanted:
                break
        if not found:
            raise UnsupportedModelError("Its density was not finite at any point that was tried.")
        return np.array(found[:wanted])
