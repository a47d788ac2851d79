"""A model's integral as an estimator needs it: a target, its landscape, starts and draws."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.estimate import Estimate
from pymc_bftest.estimators.modes import ModeHints
from pymc_bftest.estimators.target import Target
from pymc_bftest.estimators.visits import EvaluationLog
from pymc_bftest.integration.coordinates import Coordinates
from pymc_bftest.integration.label_switching import LabelSwitches
from pymc_bftest.integration.partition import Partition
from pymc_bftest.integration.sign_switching import SignSwitches
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.draws import Draws
from pymc_bftest.model.referee import Verdict, affordable_points, referee
from pymc_bftest.model.structure.discontinuities import Discontinuities, irregular_columns
from pymc_bftest.model.structure.reduction import Reduction
from pymc_bftest.numerics.chains import Chains
from pymc_bftest.results.numbers import quoted


class ReducedModel:
    """The columns that ``reduction`` keeps, or all of them. ``prior`` gives full prior points."""

    def __init__(
        self,
        density: ModelDensity,
        cells: Partition,
        prior: Callable[[], FloatArray],
        reduction: Reduction | None,
        steps: Discontinuities,
    ) -> None:
        self._steps = steps
        self.density, self.cells, self.reduction, self._prior = density, cells, reduction, prior
        self._coordinates = coordinates = Coordinates(density, reduction, lambda: prior()[0])
        self.kept, self.embed, self.project = (
            coordinates.kept,
            coordinates.embed,
            coordinates.project,
        )
        self.fixed = np.flatnonzero(np.isin(self.kept, cells.indicator_columns))
        self.n_free = len(self.kept) - len(self.fixed)
        self._stand_ins = cells.stand_ins(self.kept)

    @property
    def target(self) -> Target:
        return self._visits.target

    def refereed(self, rng: np.random.Generator) -> Verdict:
        """Check the density against PyMC's at points where ``target`` has been evaluated."""
        size = affordable_points(self.density)
        points, weights = self._visits.sample(size)
        if not len(self.kept) or not len(points):
            count = min(size, 16) if self.reduction else 1
            points, weights = np.zeros((count, len(self.kept))), np.full(count, 1 / count)
        with suppress(np.linalg.LinAlgError):
            if (full := self._coordinates.full_points(points, rng)) is not None:
                return referee(self.density, full, weights)
        # Values from the prior show a fault in our evaluation, but not what rounding costs.
        full = rng.choice(self._prior(), size)
        full[:, self.kept] = self.embed(np.resize(points, (size, len(self.kept))))[:, self.kept]
        return referee(self.density, full)

    @cached_property
    def _visits(self) -> EvaluationLog:
        stepped = not self._steps.names.isdisjoint(self.names)
        return EvaluationLog(replace(self._with_stand_ins(), stepped=stepped))

    def _with_stand_ins(self) -> Target:
        base = self._coordinates.target
        if (extra := self._stand_ins) is None:
            return base

        def gradient(points: FloatArray) -> FloatArray:
            assert base.gradient
            return base.gradient(points) + extra.gradient(self.embed(points))[:, self.kept]

        return Target(
            dim=base.dim,
            log_density=lambda points: (
                base.log_density(points) + extra.log_density(self.embed(points))
            ),
            gradient=gradient if base.gradient else None,
            cost=base.cost + extra.target.cost,
        )

    @cached_property
    def starts(self) -> FloatArray:
        return self.project(np.vstack([self._prior(), self._steps.points]))

    def hessian(self, point: FloatArray) -> FloatArray:
        """Exact, for a problem without a reduction."""
        return np.sum(
            [part.hessian(point) for part in (self.density, self._stand_ins) if part], axis=0
        )

    @cached_property
    def names(self) -> list[str]:
        return [self.density.owners[column] for column in self.kept]

    @cached_property
    def hints(self) -> ModeHints:
        cells, irregular = self.cells, irregular_columns(self.density, self._steps)
        irregular = np.flatnonzero(np.isin(self.kept, irregular))
        if not cells:
            return ModeHints(neighbours=self._images, irregular=irregular)

        def neighbours(points: FloatArray) -> tuple[FloatArray, IntArray]:
            mirrored, origins = cells.mirrored(self.embed(points))
            return self.project(mirrored), origins

        return ModeHints(
            fixed=self.fixed,
            label=lambda points: cells.label(self.embed(points)),
            variants=self.in_every_pattern if len(self.fixed) else None,
            neighbours=neighbours,
            irregular=irregular,
            advice=cells.advice,
        )

    def in_every_pattern(self, point: FloatArray, patterns: FloatArray | None = None) -> FloatArray:
        full = self.embed(point[None])[0]
        return self.project(self.cells.in_patterns(full, self._prior(), patterns))

    def chains(self, draws: Draws, rng: np.random.Generator) -> Chains:
        flat = draws.points.reshape(-1, self.density.dim)
        if self._stand_ins is not None:
            flat = self.cells.with_stand_in_draws(flat, rng)
        points = self.project(flat).reshape(*draws.points.shape[:2], -1)
        return Chains(points, self.names, draws.divergences)

    def with_one_labelling(self, chains: Chains) -> tuple[Target, Chains, ModeHints, str]:
        """If labels or signs can switch but do not, the same integral over one choice of them."""
        if self.cells:
            return self.target, chains, self.hints, ""
        if (ordering := self._relabellings.ordering(chains)) is None:
            return self._on_one_side(chains)
        base, log_count = self.target, math.log(ordering.count)

        def log_density(points: FloatArray) -> FloatArray:
            return np.where(ordering.holds(points), base.log_density(points) + log_count, -np.inf)

        target = replace(base, log_density=log_density, cost=base.cost + 20 * base.dim)
        relabelled = chains.moved_to(ordering.impose(chains.flat), chains.names)
        words = f", counting the {ordering.count:,} labellings of {quoted(ordering.names)}"
        return target, relabelled, ModeHints(), words

    def _on_one_side(self, chains: Chains) -> tuple[Target, Chains, ModeHints, str]:
        if (side := self._signs.one_side(chains)) is None:
            return self.target, chains, self.hints, ""
        reflected = chains.moved_to(side.impose(chains.flat), chains.names)
        words = f", counting the {2 ** len(side.masks):,} signs of {quoted(side.names)}"
        hints = replace(self.hints, neighbours=self._relabellings.neighbours)
        return side.target(self.target), reflected, hints, words

    def _images(self, points: FloatArray) -> tuple[FloatArray, IntArray]:
        images, rows = zip(
            self._relabellings.neighbours(points), self._signs.neighbours(points), strict=True
        )
        return np.vstack(images), np.concatenate(rows)

    @cached_property
    def _signs(self) -> SignSwitches:
        return SignSwitches(self._coordinates, self.target)

    def exactly(self, log_value: float, description: str) -> Estimate:
        exact = Estimate(log_value=log_value, error=0.0, method="analytic", description=description)
        return self.completed(exact)

    def completed(self, estimate: Estimate) -> Estimate:
        """With the reduction's share of the description and of the error."""
        if self.reduction is None:
            return estimate
        description = f"{estimate.description}, with {self.reduction.description}"
        return replace(estimate.widened(self.reduction.error), description=description)

    @cached_property
    def _relabellings(self) -> LabelSwitches:
        return LabelSwitches(self._coordinates, self.target)
