"""Chooses the variables of the field, and hands its parts to the estimator."""

from collections.abc import Iterator, Set
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.estimators.latent_gaussian import Field
from pymc_bftest.model.batched.program import Program, Traced, traced
from pymc_bftest.model.structure.gaussian import RecordedTerms
from pymc_bftest.model.structure.gaussian.quadratic_form import OriginalTerms, QuadraticForm
from pymc_bftest.model.structure.latent.predictors import Likelihood, dominators, summands


class FieldReader:
    """Making it reads only the operations, which is quick.

    Attributes
    ----------
    names : list of str
        The field's variables. Of two that cannot both join it, the larger does.
    is_gaussian : bool
        Whether the likelihood is Gaussian in them too, which leaves nothing to approximate.
    """

    def __init__(self, recorded: RecordedTerms) -> None:
        self._density, self._recording = recorded.density, recorded.recording
        self._terms, self._inputs, self._degree = recorded.terms, recorded.inputs, recorded.degree
        chosen: set[str] = set()
        for block in sorted(self._density.blocks, key=lambda block: -block.size):
            if recorded.has_gaussian_prior(block) and self._is_field(chosen | {block.name}):
                chosen.add(block.name)
        self.names = [name for name in self._inputs if name in chosen]
        self.is_gaussian = all(d.is_quadratic_in(chosen) for d in recorded.degrees.values())

    def field(self) -> Field:
        """Raises `UnsupportedModelError` with the reason, if the likelihood is not elementwise."""
        recording, density, names = self._recording, self._density, set(self.names)
        columns = density.columns_of(names)
        given = np.setdiff1d(np.arange(density.dim), columns)
        is_other = [name not in names for name in self._inputs]
        arrays = partial(recording.arrays, present=is_other)
        others = list(compress(recording.inputs, is_other))
        probe = arrays(OriginalTerms(recording, self._terms).probes(columns)[:1, given])

        gaussian, outside, parts = {}, [], []
        for name, term in self._terms.items():
            if not self._degree(term).present & names:
                outside.append(term)
            elif self._degree(term).is_quadratic_in(names):
                gaussian[name] = term
            else:
                for summand in summands(recording, term):
                    if self._degree(summand).present & names:
                        parts.append(self._likelihood(name, summand, others, probe))
                    else:
                        outside.append(summand)

        predictors = [part.predictor for part in parts]
        form = QuadraticForm(recording, names, list(gaussian.values()), outside, predictors)
        squares, program = form.squares, Program(recording.inputs, predictors)
        gaussian_terms = OriginalTerms(recording, gaussian)

        def at_points(points: FloatArray) -> tuple[FloatArray, FloatArray]:
            values = [each.reshape(-1, len(points)) for each in program(*recording.arrays(points))]
            constant = squares.constant.evaluate(form.table(points[:, given]))[0]
            return 2 * (constant - gaussian_terms(points)), np.vstack(values)

        return Field(
            names=self.names,
            owners=[density.owners[column] for column in given],
            columns=columns,
            given=given,
            prior=squares.residuals,
            predictors=squares.predictors,
            variables=squares.variables,
            table=form.table,
            table_size=form.scalars.size,
            table_cost=form.cost,
            outside=lambda points, table: form.outside(table),
            log_jacobian=lambda table: squares.log_jacobian.evaluate(table)[0],
            likelihood=lambda points, values: _evaluated(parts, arrays(points), values),
            likelihood_cost=sum(part.cost for part in parts),
            at_points=at_points,
        )

    def _is_field(self, names: Set[str]) -> bool:
        for name, term in self._terms.items():
            if self._degree(term).is_quadratic_in(names):
                continue
            parts = traced(summands(self._recording, term))
            involved = (part for part in parts if self._degree(part).present & names)
            if name in names or not all(any(self._predictors(part, names)) for part in involved):
                return False
        return True

    def _predictors(self, summand: Traced, names: Set[str]) -> Iterator[Traced]:
        sources = [value for name, value in self._inputs.items() if name in names]
        for array in dominators(summand, sources):
            if self._degree(array).is_linear_in(names):
                yield array

    def _likelihood(
        self, name: str, summand: Traced, others: list[Traced], probe: list[Any]
    ) -> Likelihood:
        """By the latest predictor that will do, as its posterior depends least on the others."""
        for predictor in self._predictors(summand, set(self.names)):
            if (likelihood := Likelihood(summand, predictor, others)).separate(probe):
                return likelihood
        raise UnsupportedModelError(f"An element of '{name}' depends on several predictors.")


def _evaluated(
    parts: list[Likelihood], others: list[Any], values: FloatArray
) -> tuple[FloatArray, Any]:
    if len(parts) == 1:
        return parts[0](values, others)
    pieces = np.split(values, np.cumsum([part.predictor.size for part in parts])[:-1])
    results = [part(piece, others) for part, piece in zip(parts, pieces, strict=True)]
    return np.vstack([each for each, _ in results]), sum(rest for _, rest in results)
