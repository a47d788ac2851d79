"""An expression as ``offset + design @ coefficients``, both functions of the other variables."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.model.batched.program import Traced
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.structure.affine.degrees import degrees_of
from pymc_bftest.model.structure.affine.expansion import Expansion
from pymc_bftest.model.structure.affine.recording import Recording

type ColumnScaling = tuple[sparse.csr_array, Callable[[FloatArray], FloatArray]]


class AffineForm:
    """The flattened expression is ``offset + design @ coefficients``.

    The coefficients are the variables on their own scale, whatever their transforms, flattened
    and end to end. Points are the density's, and the coefficients' own columns are ignored.

    Attributes
    ----------
    shape : tuple
        The expression's shape.
    columns : dict
        Each variable's slice of the design's columns.
    constant_design, constant_offset : bool
        Whether it is free of the other variables, so that any point gives the same.
    """

    def __init__(self, recording: Recording, output: Any, variables: dict[str, Traced]) -> None:
        expansion = Expansion(recording, list(variables.values()))
        (terms,) = expansion.expand([output])
        terms = terms.pruned()
        self._recording = recording
        self._table = expansion.scalars
        self._table.freeze(recording.inputs)
        self._offset, self._design = terms.only(terms.columns == 0), terms.only(terms.columns > 0)
        self._width = expansion.column_count - 1
        ends = np.cumsum([0, *(value.size for value in variables.values())]).tolist()
        self.shape = terms.shape
        self.columns = dict(zip(variables, map(slice, ends[:-1], ends[1:]), strict=True))
        self.constant_design = not self._design.scalars.any()
        self.constant_offset = not self._offset.scalars.any()

    def offset(self, points: FloatArray) -> FloatArray:
        """The expression where all coefficients are 0, with shape (points, elements)."""
        return self._offset.evaluate(self._scalars(points)).T

    def design(self, point: FloatArray) -> sparse.csr_array:
        """The derivatives at one point, with shape (elements, coefficients)."""
        design = self._design
        values = self._scalars(point[None])[design.scalars, 0]
        entries = (values, design.columns - 1, np.arange(len(values) + 1))
        return design.matrix @ sparse.csr_array(entries, shape=(len(values), self._width))

    @cached_property
    def column_scaling(self) -> ColumnScaling | None:
        """The design as a fixed matrix times one factor for each column, if it has that form."""
        design = self._design
        if len(np.unique(design.columns)) < len(design.columns):
            return None
        scalars = np.zeros(self._width, dtype=np.intp)
        scalars[design.columns - 1] = design.scalars
        matrix = design.matrix_by(design.columns - 1, self._width)
        return matrix, lambda points: self._scalars(points)[scalars].T

    def _scalars(self, points: FloatArray) -> FloatArray:
        return self._table.evaluate(self._recording.arrays(points), len(points))


def affine_form(density: ModelDensity, expression: Any, names: Sequence[str]) -> AffineForm:
    """``expression`` as an affine function of the free variables ``names``, given the others.

    The expression may be written in the model's random variables or in its value variables.

    Raises
    ------
    UnsupportedModelError
        If it is not affine in them. The message names the variable.
    """
    recording = Recording(density)
    graphs = density.in_values([*(density.model[name] for name in names), expression])
    *values, output = recording.record(graphs)
    variables = dict(zip(names, values, strict=True))
    (degree,) = degrees_of(recording, [output], variables)
    for name in names:
        if name in degree.nonlinear | degree.squared:
            raise UnsupportedModelError(f"'{name}' does not enter linearly.")
        if partners := sorted(degree.multipliers_of(name).intersection(names)):
            raise UnsupportedModelError(f"'{name}' is multiplied by '{partners[0]}'.")
    return AffineForm(recording, output, variables)
