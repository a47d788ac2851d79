"""The sensitivity of Bayes factors that came from PyMC models."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

from pymc_bftest.arguments import FloatArray
from pymc_bftest.audit.prepare import audited_draws
from pymc_bftest.comparison.evidence_job import EvidenceJob, EvidenceOptions
from pymc_bftest.design.prior_sensitivity.reweighting import Fit, Point, Track
from pymc_bftest.errors import DiagnosticError, InputError
from pymc_bftest.hypotheses.regions.api import RegionSource
from pymc_bftest.hypotheses.regions.counts import Odds
from pymc_bftest.hypotheses.regions.odds import Regions
from pymc_bftest.integration.mcmc import Mcmc
from pymc_bftest.integration.route_loop import LARGEST_SAMPLE, LEAST_SAMPLE
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.hyperparameters import Hyperparameter
from pymc_bftest.model.intake import as_pymc_model
from pymc_bftest.model.null_model import Equations, null_model
from pymc_bftest.model.prior_draws import prior_points
from pymc_bftest.model.reparameterise import moved_points
from pymc_bftest.numerics.chains import Chains
from pymc_bftest.numerics.weights import WeightedSample
from pymc_bftest.progress import progress
from pymc_bftest.results import BayesFactor, Evidence

#: The work of reading a model, which a refit adds to that of its estimators.
READING_WORK = 1.5e8
WORK_PER_COLUMN = 30


@dataclass(frozen=True)
class Run:
    """The settings that every refit shares."""

    hyperparameter: Hyperparameter
    largest_error: float
    rng: np.random.Generator
    progressbar: bool


def read_hyperparameter(result: BayesFactor, over: Any, parameter: str | None) -> Hyperparameter:
    models = _models(result)
    if isinstance(result.source, RegionSource):
        tested = result.source.regions.tested
    elif isinstance(result.source, Equations):
        tested = result.source.tested
    else:
        shared = {rv.name for rv in models[1].free_RVs}
        tested = [rv.name for rv in models[0].free_RVs if rv.name not in shared]
    if over is None and len(tested) != 1:
        names = tested or [rv.name for rv in models[0].free_RVs]
        raise InputError(
            f"Say whose prior to vary, with over= one or a list of {', '.join(map(repr, names))}, "
            "or the name of a pm.Data."
        )
    names = tested if over is None else list(over) if isinstance(over, list | tuple) else [over]
    return Hyperparameter.read(models, [getattr(name, "name", name) for name in names], parameter)


def curve(result: BayesFactor, values: FloatArray, run: Run) -> list[Point]:
    """The log Bayes factor at each value."""
    copies = [run.hyperparameter.adjustable(model) for model in _models(result)]
    if not any(run.hyperparameter.moves(m, [*m.basic_RVs, *m.potentials]) for m in copies):
        raise InputError(f"Nothing in the model depends on {run.hyperparameter.description}.")
    with progress("Sensitivity", 2 * len(values), enabled=run.progressbar) as advance:
        if isinstance(result.source, RegionSource):
            track = _RegionTrack(result.source, copies[0], run)
            above = track.follow(values, run.largest_error, advance)
            below = [track.prior_odds(value, advance) for value in values]
        else:
            sides = _sides(result, copies, run)
            above, below = (side.follow(values, run.largest_error, advance) for side in sides)
    return [
        Point(
            top.log_value - bottom.log_value,
            math.hypot(top.error, bottom.error),
            max(top.method, bottom.method, key=["computed", "reweighted", "refitted"].index),
            (*top.checks, *bottom.checks),
        )
        for top, bottom in zip(above, below, strict=True)
    ]


def _models(result: BayesFactor) -> list[pm.Model]:
    """Those that the user wrote."""
    if isinstance(result.source, RegionSource):
        return [result.source.regions.density.model]
    evidences = result.evidences[:1] if isinstance(result.source, Equations) else result.evidences
    return [as_pymc_model(evidence.model) for evidence in evidences]


def _sides(result: BayesFactor, copies: list[pm.Model], run: Run) -> list["_EvidenceTrack"]:
    if not isinstance(result.source, Equations):
        return [_EvidenceTrack(*pair, run) for pair in zip(result.evidences, copies, strict=True)]
    hyperparameter, (full,), equations = run.hyperparameter, copies, result.source
    null = null_model(full, equations)

    def derive(value: float) -> pm.Model:
        hyperparameter.set(full, value)
        return null_model(full, equations).model

    # Conditioning computes numbers from the prior, which then no longer follow the dial.
    stale = hyperparameter.moves(full, [full[name] for name in null.conditioned])
    return [
        _EvidenceTrack(result.evidences[0], full, run),
        _EvidenceTrack(result.evidences[1], null.model, run, derive if stale else None),
    ]


class _ModelTrack(Track):
    def __init__(self, copy: pm.Model, run: Run) -> None:
        self._copy, self._run, self._density = copy, run, ModelDensity(copy)
        self.is_scale, terms = run.hyperparameter.is_scale, self._density.terms
        self._moving = [name for name in terms if run.hyperparameter.moves(copy, [terms[name]])]
        if self._moving:
            self._log_density = run.hyperparameter.log_density(self._density)

    def log_density(self, points: FloatArray, value: float) -> FloatArray:
        return self._log_density(points, value)

    def _at(self, value: float) -> pm.Model:
        self._run.hyperparameter.set(self._copy, value)
        return self._copy


class _EvidenceTrack(_ModelTrack):
    def __init__(
        self,
        evidence: Evidence,
        copy: pm.Model,
        run: Run,
        derive: Callable[[float], pm.Model] | None = None,
    ) -> None:
        super().__init__(copy, run)
        self._derive = derive
        # A curve needs less precision than one fit, and no more than was asked of that.
        self._enough, asked = run.largest_error / 4, evidence.settings["target_error"] or 0
        self._options = EvidenceOptions.of(evidence)
        if asked > self._enough:
            self._options = replace(self._options, target_error=asked)
        self.first = self._fit(run.hyperparameter.reference, evidence, "computed")

    def follow(
        self, values: FloatArray, largest_error: float, advance: Callable[[float], None]
    ) -> list[Point]:
        if self._moving or self._derive:
            return super().follow(values, largest_error, advance)
        advance(len(values))
        return [self.first.point] * len(values)

    def refit(self, value: float, previous: Fit) -> Fit:
        model = (self._derive or self._at)(value)
        evidence = EvidenceJob(model, None, self._options, self._run.rng, self._enough).run()
        return self._fit(value, evidence, "refitted")

    def _fit(self, value: float, evidence: Evidence, method: str) -> Fit:
        checks = evidence.checks if method == "refitted" else ()
        point = Point(evidence.log_evidence, evidence.error, method, checks)
        # A correction that follows the prior is not in the weights. An exact refit beats them.
        shifting = any(c.error or c.variable in self._moving for c in evidence.corrections)
        if shifting or self._derive or evidence.method == "analytic":
            return Fit(value, point, tuple)
        size, price = _sample_size(evidence, first=method == "computed")
        return Fit(value, point, lambda: self._samples(value, evidence, size), price)

    def _samples(self, value: float, evidence: Evidence, size: int) -> tuple[WeightedSample, ...]:
        """Weighted points if they can be had, as they reach farther than draws; else draws."""
        self._at(value)
        density = self._density.with_terms(self._density.terms)  # it reads the value anew
        sample = evidence.integral.weighted_sample(density, self._run.rng, size) if size else None
        return tuple(filter(None, [sample or self._converged_draws(evidence, density)]))

    def _converged_draws(self, evidence: Evidence, density: ModelDensity) -> WeightedSample | None:
        if evidence.idata is None:
            return None
        source = ModelDensity(as_pymc_model(evidence.model))
        draws = audited_draws(source, evidence.idata, self._run.rng)
        chains = Chains(draws.points, source.owners, draws.divergences)
        if not all(check.passed for check in chains.checks_of_moving()):
            return None
        points = moved_points(chains.flat, source, density)
        return WeightedSample(points, np.zeros(chains.size), len(chains.points))


def _sample_size(evidence: Evidence, *, first: bool) -> tuple[int, float]:
    """Of a weighted sample, or 0 for none, and its work as a multiple of a refit's."""
    # An integral from another process, or with no proposal, is not kept.
    if (integral := evidence.integral) is None or not integral.model.has_exact_full_points:
        return 0, 0.0
    # Each point is weighed, completed with what was integrated out, and weighed at new values.
    per_point = 2 * integral.model.target.cost + WORK_PER_COLUMN * integral.model.density.dim
    refit = READING_WORK + evidence.work
    size = int(np.clip((1 if first else 0.25) * refit / per_point, LEAST_SAMPLE, LARGEST_SAMPLE))
    price = (size + LEAST_SAMPLE) * per_point / refit  # a proposal may have to be fitted first
    return (0, 0.0) if evidence.idata is not None and price > 2 else (size, price)


class _RegionTrack(_ModelTrack):
    """The posterior odds of the regions. Their prior odds need no draws, and are found afresh."""

    def __init__(self, source: RegionSource, copy: pm.Model, run: Run) -> None:
        super().__init__(copy, run)
        self._regions, self._sample_kwargs = source.regions, source.sample_kwargs
        samples = source.posterior.samples(self._density)
        point = replace(_point(source.posterior, "computed"), checks=())
        self.first = Fit(run.hyperparameter.reference, point, lambda: samples)

    def refit(self, value: float, previous: Fit) -> Fit:
        regions, rng = self._regions_at(value), self._run.rng
        odds = regions.posterior_odds_near(previous.samples) if previous.samples else None
        if odds is None:
            draws = Mcmc(regions.density, rng, False, self._sample_kwargs).draws(
                regions.density, careful=False
            )
            odds = regions.posterior_odds(draws, lambda _: None)
        return Fit(value, _point(odds, "refitted"), partial(odds.samples, regions.density))

    def prior_odds(self, value: float, advance: Callable[[float], None]) -> Point:
        regions, rng = self._regions_at(value), self._run.rng
        known = [sample.resampled(500, rng) for sample in self.first.samples]
        known = known or [prior_points(regions.density, 16, rng)]
        odds = regions.prior_odds(np.vstack(known), lambda _: None)
        advance(1)
        return _point(odds, "computed")

    def _regions_at(self, value: float) -> Regions:
        return Regions(
            self._at(value), self._regions.written, self._regions.declared, self._run.rng
        )


def _point(odds: Odds, method: str) -> Point:
    if odds.bound:
        raise DiagnosticError(
            "A region is too rare to measure under some of these priors, and a bound makes no "
            "curve. Try a narrower range of values, or wider regions."
        )
    return Point(odds.log_odds, odds.error, method, odds.checks)
