"""The partition of a model's space by atoms and nonlocal zeros into cells, each with its own mode.

A cell is one inclusion pattern with one sign for each included nonlocal element.
"""

import math
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.model.batched import constant_values
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.partitions import atoms_of, zeros_of
from pymc_bftest.results.numbers import listed


class Partition:
    """Points here have all of the density's columns. False for a model with neither prior."""

    def __init__(self, density: ModelDensity) -> None:
        self._density = density
        self._blocks = blocks = {block.rv: block for block in density.blocks}
        self._atoms, self._zeros = atoms_of(density.model), zeros_of(density.model)
        columns = np.arange(density.dim)
        self.indicator_columns = _joined(
            [columns[blocks[a.indicator].columns] for a in self._atoms]
        )
        self._signed_columns = _joined([columns[blocks[v.rv].columns] for v in self._zeros])
        #: For each slab column, the column of its indicator; -1 for the others.
        self._indicator_of = np.full(density.dim, -1)
        for atom in self._atoms:
            indicator = blocks[atom.indicator].columns.start
            self._indicator_of[blocks[atom.slab].columns] = indicator + atom.groups.ravel()
        if self._zeros:
            self._offsets = density.function([v.rv - v.centre for v in self._zeros])
        n_bits = len(self.indicator_columns) + len(self._signed_columns)
        self._hash = np.random.default_rng(0).integers(2**62, size=n_bits)

    def __bool__(self) -> bool:
        return bool(self._atoms or self._zeros)

    @property
    def names(self) -> list[str]:
        slabs = {atom.slab for atom in self._atoms}
        return [a.name for a in self._atoms] + [v.name for v in self._zeros if v.rv not in slabs]

    @property
    def needed(self) -> list[str]:
        """The variables that the cells' labels depend on, which no reduction may integrate out."""
        centres = [variable.centre for variable in self._zeros]
        own = [atom.indicator for atom in self._atoms] + [variable.rv for variable in self._zeros]
        return self._density.parents_of([*centres, *own])

    @property
    def continuous(self) -> list[Any]:
        """The slabs and the nonlocal variables."""
        return list(dict.fromkeys([a.slab for a in self._atoms] + [v.rv for v in self._zeros]))

    @property
    def advice(self) -> str:
        names = listed(self.names)
        return (
            f"Each combination of included terms and signs of {names} is a separate posterior "
            "mode. Test fewer of them at a time, or use bft.inclusion or bft.select, which need no "
            "evidence."
        )

    def refuse_other_discrete(self) -> None:
        indicators = {atom.indicator for atom in self._atoms}
        others = [b.name for b in self._density.blocks if b.discrete and b.rv not in indicators]
        if others and self._atoms:
            raise UnsupportedModelError(
                f"The discrete variable '{others[0]}' cannot be summed out together with the atom "
                f"of '{self._atoms[0].name}'. Marginalise it in the model, as with pm.Mixture."
            )

    def label(self, points: FloatArray) -> IntArray:
        """A hash of each point's cell."""
        signs = (self._signed_offsets(points) > 0) & self.included(points)[:, self._signed_columns]
        return np.hstack([points[:, self.indicator_columns] > 0.5, signs]) @ self._hash

    def mirrored(self, points: FloatArray) -> tuple[FloatArray, IntArray]:
        """Each point with one included nonlocal element on its other side, and the point's row."""
        rows, which = np.nonzero(self.included(points)[:, self._signed_columns])
        result, columns = points[rows], self._signed_columns[which]
        if not len(rows):
            return result, rows
        offsets = self._signed_offsets(points)[rows, which]
        waiting = np.ones(len(rows), dtype=bool)
        for reach in (1.0, 0.3, 0.03, 0.001):  # a truncated prior may be short on the other side
            todo = np.flatnonzero(waiting)
            values = {k: v.copy() for k, v in self._density.constrain(points[rows[todo]]).items()}
            for variable in self._zeros:
                block = self._blocks[variable.rv]
                element = columns[todo] - block.columns.start
                own = np.flatnonzero((element >= 0) & (element < block.size))
                flat = values[block.name].reshape(len(todo), block.size)
                flat[own, element[own]] -= (1 + reach) * offsets[todo[own]]
            moved = self._density.unconstrain(values)[np.arange(len(todo)), columns[todo]]
            result[todo, columns[todo]], waiting[todo] = moved, ~np.isfinite(moved)
            if not waiting.any():
                break
        return result[~waiting], rows[~waiting]

    def in_patterns(
        self, point: FloatArray, prior: FloatArray, patterns: FloatArray | None
    ) -> FloatArray:
        """``point`` in each of the patterns, by default all. ``prior`` gives new slabs a start."""
        if patterns is None:
            count = len(self.indicator_columns)
            patterns = ((np.arange(2**count)[:, None] >> np.arange(count)) & 1).astype(float)
        point = np.where(self.included(point[None])[0], point, np.quantile(prior, 0.7, axis=0))
        points = np.repeat(point[None], len(patterns), axis=0)
        points[:, self.indicator_columns] = patterns
        return points

    def pseudo_priors(self, kept: IntArray) -> ModelDensity | None:
        """A term that gives each excluded slab element a standard normal pseudo-prior.

        Nothing depends on an excluded element, so the integral is unchanged (Carlin and Chib,
        1995), and the slab's own modes and heavy tails are removed.
        """
        terms = {}
        for atom in self._atoms:
            slab, indicator = self._blocks[atom.slab], self._blocks[atom.indicator]
            involved = self._density.parents_of([atom.slab, *atom.slab.owner.inputs])
            if set(involved) <= set(self._density.names_of(kept)):
                normal = -(slab.value**2 + math.log(2 * math.pi)) / 2
                included = indicator.value.ravel()[atom.groups]
                terms[slab.name] = pt.switch(included, 0, normal - self._density.terms[slab.name])
        return self._density.with_terms(terms) if terms else None

    def moment_powers(self, columns: IntArray) -> tuple[FloatArray, FloatArray] | None:
        """Each column's centre and order, if these are exactly the columns with moment priors."""
        plain = all(
            v.order is not None and self._density.model.rvs_to_transforms[v.rv] is None
            for v in self._zeros
        )
        if not self._zeros or not plain or not np.array_equal(columns, self._signed_columns):
            return None
        parameters = [[v.centre, v.order] for v in self._zeros]
        if self._density.parents_of([value for pair in parameters for value in pair]):
            return None
        shapes = [self._blocks[v.rv].shape for v in self._zeros]
        parts = [
            [np.broadcast_to(value, shape).ravel() for value in constant_values(pair)]
            for pair, shape in zip(parameters, shapes, strict=True)
        ]
        centres, orders = np.hstack(parts)
        return centres, orders

    def with_pseudo_prior_draws(self, points: FloatArray, rng: np.random.Generator) -> FloatArray:
        return np.where(self.included(points), points, rng.standard_normal(points.shape))

    def included(self, points: FloatArray) -> np.ndarray:
        """False for the slab elements that each point excludes."""
        return (self._indicator_of < 0) | (points[:, self._indicator_of] > 0.5)

    def _signed_offsets(self, points: FloatArray) -> FloatArray:
        if not self._zeros or not len(points):
            return np.empty((len(points), len(self._signed_columns)))
        return np.hstack([offset.reshape(len(points), -1) for offset in self._offsets(points)])


def _joined(columns: list[IntArray]) -> IntArray:
    return np.concatenate([np.empty(0, dtype=np.intp), *columns])
