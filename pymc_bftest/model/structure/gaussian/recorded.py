"""A density's terms, recorded once for every search for Gaussian variables."""

from typing import Any

from pymc_bftest.model.batched.program import Traced
from pymc_bftest.model.density import Block, ModelDensity
from pymc_bftest.model.structure.affine.degrees import Degree, degrees_of
from pymc_bftest.model.structure.gaussian.recursions import RecursionRecording
from pymc_bftest.model.structure.gaussian.restating import restated_terms


class RecordedTerms:
    """``terms`` and their ``degrees`` are by name, as are the free variables' ``inputs``."""

    def __init__(self, density: ModelDensity) -> None:
        self.density, self.source = density, density.terms
        self.recording = recording = RecursionRecording(density)
        graphs = density.terms | restated_terms(density)
        self.terms = dict(zip(graphs, recording.record(list(graphs.values())), strict=True))
        self.inputs = {b.name: x for b, x in zip(density.blocks, recording.inputs, strict=True)}
        arrays = [*recording.inputs, *recording.steps]
        self._known = dict(zip(arrays, degrees_of(recording, arrays, self.inputs), strict=True))
        self.degrees = {name: self.degree(term) for name, term in self.terms.items()}

    def degree(self, array: Any) -> Degree:
        """An array that a rule made for itself may hold anything."""
        if not isinstance(array, Traced):
            return Degree()
        return self._known.get(array) or Degree(frozenset(self.inputs)).distorted()

    def has_gaussian_prior(self, block: Block) -> bool:
        own, name = self.degrees[block.name], block.name
        if block.discrete or name in own.nonlinear:
            return False
        if name in own.present:
            return name in own.squared
        return any(name in d.squared | d.nonlinear for d in self.degrees.values())  # a flat prior
