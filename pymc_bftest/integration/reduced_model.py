"""A model's density in the coordinates that the estimators work in, and the way back."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.importance.adaptation import MAX_DIM_DIFFERENCES
from pymc_bftest.estimators.modes.search import ModeHints
from pymc_bftest.estimators.quadrature import MAX_DIM_QUADRATURE
from pymc_bftest.estimators.target import EvaluationLog, Target
from pymc_bftest.integration.partial_correlations import PartialCorrelations
from pymc_bftest.integration.reductions import ModelStructure
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.draws import Draws
from pymc_bftest.model.generalised_linear import is_generalised_linear
from pymc_bftest.model.quantities import Values
from pymc_bftest.model.referee import Verdict, referee
from pymc_bftest.model.reparameterise import NonCentred
from pymc_bftest.model.structure.discontinuities import irregular_columns
from pymc_bftest.model.structure.reduction import Reduction, unreduced
from pymc_bftest.numerics.budget import DEFAULT_BUDGET, Share, probe_count
from pymc_bftest.numerics.chains import Chains
from pymc_bftest.numerics.machine import MAX_BATCH_ELEMENTS, chunks


@dataclass(frozen=True)
class Region:
    """Part of a model's space, over which to integrate.

    Attributes
    ----------
    contains : callable
        Maps a batch of values of the free variables to whether each lies in the region.
    width : int
        How many numbers it computes for one point.
    seeds, around : ndarray
        Points of the density: any that lie in the region, and some from where the mass is.
    """

    contains: Callable[[Values], np.ndarray]
    width: int
    seeds: FloatArray
    around: FloatArray


class ReducedModel:
    """The columns that ``reduction`` keeps, or all of them, restricted to any ``region``.

    If ``raw``, and there is no reduction, the coordinates are the density's own.

    Attributes
    ----------
    kept : ndarray
        Those columns. "Full" points have all the density's columns.
    fixed : ndarray
        The places, among the kept columns, of spike-and-slab indicators.
    """

    def __init__(
        self,
        structure: ModelStructure,
        reduction: Reduction | None,
        region: Region | None = None,
        *,
        raw: bool = False,
    ) -> None:
        self.structure, self.reduction, self._region = structure, reduction, region
        self.density: ModelDensity = structure.density
        self.partition = structure.partition
        self._reduction = reduction or unreduced(self.density)
        self.kept = self._reduction.kept.astype(np.intp)
        self.names = [self.density.owners[column] for column in self.kept]
        self.fixed = np.flatnonzero(np.isin(self.kept, self.partition.indicator_columns))
        self.n_free = len(self.kept) - len(self.fixed)
        # These have no gradient, so they are used only where that is gone or differences can do.
        untied = reduction or (
            MAX_DIM_QUADRATURE < len(self.kept) <= MAX_DIM_DIFFERENCES and not raw
        )
        self._coordinates = PartialCorrelations(
            self.density, self.kept if untied else self.kept[:0]
        )
        self._pseudo_priors = self.partition.pseudo_priors(self.kept)

    def project(self, full: FloatArray) -> FloatArray:
        return self._coordinates.forward(full[:, self.kept] if self.reduction else full)

    def embed(self, points: FloatArray) -> FloatArray:
        """Full points, with arbitrary values in the columns that are integrated out."""
        if not self.reduction:
            return self._coordinates.backward(points)
        full = np.tile(self.structure.prior_points[0], (len(points), 1))
        full[:, self.kept] = self._coordinates.backward(points)
        return full

    def full_points(self, points: FloatArray, rng: np.random.Generator) -> FloatArray | None:
        """With likely values in the columns that are integrated out; None if those are unknown."""
        with suppress(np.linalg.LinAlgError):
            return self._reduction.full_points(self._coordinates.backward(points), rng)
        return None

    @property
    def has_exact_full_points(self) -> bool:
        """Whether `full_points` turns draws of the target into draws of the model's density."""
        return self._reduction.exact_conditional and self._pseudo_priors is None

    @property
    def has_conditional(self) -> bool:
        return self._reduction.exact_conditional or bool(self._reduction.conditional_points)

    def conditional_points(self, points: FloatArray, rng: np.random.Generator) -> Any:
        """With the columns that are integrated out drawn given the rest, if `has_conditional`."""
        draw = self._reduction.conditional_points or self._reduction.full_points
        return draw(self._coordinates.backward(points), rng)

    @cached_property
    def target(self) -> Target:
        base = self._log.target
        if (region := self._region) is None:
            return base

        def log_density(points: FloatArray) -> FloatArray:
            values = np.full(len(points), -np.inf)
            for rows in chunks(len(points), self.density.dim + region.width, MAX_BATCH_ELEMENTS):
                inside = region.contains(self.density.constrain(self.embed(points[rows])))
                if inside.any():
                    values[rows][inside] = base.log_density(points[rows][inside])
            return values

        cost = base.cost + region.width + 3 * self.density.dim
        return replace(base, log_density=log_density, cost=cost, stepped=True)

    @cached_property
    def starts(self) -> FloatArray:
        starts = self.project(np.vstack([self.structure.prior_points, self.structure.steps.points]))
        if (typical := self._reduction.typical_points) is None or not self.is_generalised_linear:
            return starts
        # Such a model has no distant modes, so draws of a vague prior are pulled in.
        typical = self._coordinates.forward(typical)
        centre, reach = np.median(typical, axis=0), 2 + 10 * typical.std(axis=0)
        shrinkage = np.maximum(np.quantile(np.abs(starts - centre), 0.9, axis=0) / reach, 1)
        return starts if self.partition else centre + (starts - centre) / shrinkage

    @cached_property
    def hints(self) -> ModeHints:
        partition = self.partition
        irregular = irregular_columns(self.density, self.structure.steps)
        hints = ModeHints(irregular=np.flatnonzero(np.isin(self.kept, irregular)))
        if not partition:
            return hints

        def neighbours(points: FloatArray) -> tuple[FloatArray, IntArray]:
            mirrored, origins = partition.mirrored(self.embed(points))
            return self.project(mirrored), origins

        return replace(
            hints,
            fixed=self.fixed,
            label=lambda points: partition.label(self.embed(points)),
            variants=self.in_patterns if len(self.fixed) else None,
            neighbours=neighbours,
            advice=partition.advice,
        )

    @cached_property
    def untransformed_columns(self) -> dict[str, IntArray]:
        """Of each continuous variable whose columns are linear in its values, in its shape."""
        transforms = self.density.model.rvs_to_transforms
        return {
            block.name: np.searchsorted(self.kept, np.r_[block.columns]).reshape(block.shape)
            for block in self.density.blocks
            if block.size and block.columns.start in self.kept and not block.discrete
            if transforms[block.rv] is None
            or getattr(transforms[block.rv], "name", "") in ("zerosum", NonCentred.name)
        }

    @cached_property
    def is_generalised_linear(self) -> bool:
        return is_generalised_linear(self.density.model) and not self.structure.steps.names

    def in_patterns(self, point: FloatArray, patterns: FloatArray | None = None) -> FloatArray:
        """``point`` in each of the inclusion patterns, by default all."""
        full, prior = self.embed(point[None])[0], self.structure.prior_points
        return self.project(self.partition.in_patterns(full, prior, patterns))

    def chains(self, draws: Draws) -> Chains:
        flat = draws.points.reshape(-1, self.density.dim)
        if self._pseudo_priors is not None:
            flat = self.partition.with_pseudo_prior_draws(flat, self.structure.rng)
        points = self.project(flat).reshape(*draws.points.shape[:2], -1)
        return Chains(points, self.names, draws.divergences)

    def hessian(self, point: FloatArray) -> FloatArray:
        """Exact, for a model without a reduction."""
        parts = filter(None, (self.density, self._pseudo_priors))
        return np.sum([part.hessian(point) for part in parts], axis=0)

    def refereed(self) -> Verdict:
        """Check the density against PyMC's at points where ``target`` has been evaluated."""
        size, rng = probe_count(self.density.cost), self.structure.rng.spawn(1)[0]
        points, weights = self._log.sample(size)
        if not len(self.kept) or not len(points):
            count = (
                DEFAULT_BUDGET.count(self.target.cost, Share.PROBE, 1, min(size, 16))
                if self.reduction
                else 1
            )
            points, weights = np.zeros((count, len(self.kept))), np.full(count, 1 / count)
        if (full := self.full_points(points, rng)) is not None:
            return referee(self.density, full, weights)
        # Conjugate groups have no rounding, or they would not have fitted their closed form. Values
        # from the prior are enough to show a fault in our evaluation.
        full = rng.choice(self.structure.prior_points, size)
        full[:, self.kept] = self._coordinates.backward(np.resize(points, (size, len(self.kept))))
        return referee(self.density, full)

    @cached_property
    def _log(self) -> EvaluationLog:
        stepped = not self.structure.steps.names.isdisjoint(self.names)
        base = replace(self._coordinates.target(self._reduction.target), stepped=stepped)
        if (extra := self._pseudo_priors) is None:
            return EvaluationLog(base)

        def log_density(points: FloatArray) -> FloatArray:
            return base.log_density(points) + extra.log_density(self.embed(points))

        def gradient(points: FloatArray) -> FloatArray:
            assert base.gradient
            return base.gradient(points) + extra.gradient(self.embed(points))[:, self.kept]

        slopes, cost = gradient if base.gradient else None, base.cost + extra.cost
        return EvaluationLog(replace(base, log_density=log_density, gradient=slopes, cost=cost))
