"""Tries the routes in order, checks each answer, and returns the best."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import DiagnosticError, DrawsError, LimitError, UnsupportedModelError
from pymc_bftest.estimators.estimate import Declined, Estimate, Source
from pymc_bftest.integration import routes
from pymc_bftest.integration.reduced_model import ReducedModel
from pymc_bftest.integration.reductions import (
    GAUSSIAN_BLOCK,
    RouteLog,
)
from pymc_bftest.integration.routes import ROUTES, Outcome, Route
from pymc_bftest.integration.task import Task
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.reparameterise import moved_points
from pymc_bftest.numerics.budget import Budget
from pymc_bftest.numerics.machine import MAX_BATCH_ELEMENTS
from pymc_bftest.numerics.weights import WeightedSample, has_reliable_error
from pymc_bftest.results.checks import Check, failures

#: The least and most points in a weighted sample.
LEAST_SAMPLE, LARGEST_SAMPLE = 2**12, 2**15


@dataclass(frozen=True, kw_only=True)
class Integral:
    """What `Integrator.integrate` returns.

    Attributes
    ----------
    estimate : Estimate
        The log integral, its error by source, and its checks, which may have failed.
    route : str
        The name of the route that gave it.
    routes : dict
        For each reduction and route that was considered, in order: what came of it, and why.
    mode : ndarray or None
        The highest mode, from Laplace's method only.
    """

    estimate: Estimate
    route: str
    routes: RouteLog
    model: ReducedModel
    mode: FloatArray | None = None

    @property
    def affordable_size(self) -> int:
        """How large a weighted sample the default budget and the memory allow."""
        most = min(LARGEST_SAMPLE, MAX_BATCH_ELEMENTS / max(self.model.density.dim, 1))
        return Budget().count(self.model.target.cost, most=most)

    def weighted_sample(
        self, density: ModelDensity, rng: np.random.Generator, size: int | None = None
    ) -> WeightedSample | None:
        """Points from the proposal that gave the estimate, in the columns of ``density``.

        That may be any density over the same variables. None if there is no such proposal, or if
        the weights are unreliable or do not give the estimate again.
        """
        estimate, model = self.estimate, self.model
        if estimate.draw is None or not model.has_exact_full_points:
            return None
        with np.errstate(all="ignore"):
            sample = estimate.draw(size or max(self.affordable_size, LEAST_SAMPLE), rng)
            if not has_reliable_error(sample.log_weights):
                return None
            gap = abs(sample.log_mass - estimate.log_value)
            positive = sample.log_weights > -np.inf
            full = model.full_points(sample.points[positive], rng)
            if full is None or gap > 4 * math.hypot(sample.error, estimate.error):
                return None
            log_weights = sample.log_weights[positive] + math.log(positive.mean())
            return WeightedSample(moved_points(full, model.density, density), log_weights)


def try_routes(task: Task, log: RouteLog) -> Integral:
    """Tries the routes until one is good enough, and notes in ``log`` what came of each."""
    estimates, refusal = task.estimates, None
    for route in ROUTES:
        if task.method not in route.methods:
            continue
        try:
            task.budget.announce(route.name)
            outcome = refereed_outcome(route, task)
        except (DiagnosticError, LimitError) as error:
            if isinstance(error, LimitError) and task.model.partition:
                raise  # no route reduces the number of cells
            task.too_many_modes |= isinstance(error, LimitError)
            refusal, log[route.name] = error, f"Failed: {error}"
        else:
            if isinstance(outcome, Declined):
                log[route.name] = f"Declined: {outcome.reason}"
                continue
            estimates[route.name] = outcome = _checked_against(outcome, estimates.values())
            log[route.name] = failures(outcome.checks) or f"Set aside: error {outcome.error:.2g}."
        if any(e.passed and e.error <= route.enough(task.budget) for e in estimates.values()):
            break
    if not estimates:
        raise refusal or UnsupportedModelError(f'{_main_reason(task, log)} Use method="auto".')
    for i, name in enumerate(estimates):  # a later route may have failed, and still found more
        estimates[name] = _checked_against(estimates[name], [*estimates.values()][i + 1 :])
    passed = {name: each for name, each in estimates.items() if each.passed}
    name = (
        min(reversed(passed), key=lambda name: passed[name].error) if passed else [*estimates][-1]
    )
    log[name] = f"Used. {failures(estimates[name].checks)}".strip()
    estimate = _with_disagreement(estimates[name], passed.values())
    return Integral(estimate=estimate, route=name, routes=log, model=task.model)


def _main_reason(task: Task, log: RouteLog) -> str:
    """Why the method's first route declined, or the Gaussian block if a closed form needed that."""
    name = next(route.name for route in ROUTES if task.method in route.methods)
    if task.method == "smc":
        name = routes.SMC
    elif task.method == "analytic" and not (task.model.reduction or task.model.partition):
        name = GAUSSIAN_BLOCK
    return log[name].removeprefix("Declined: ")


def refereed_outcome(route: Route, task: Task) -> Outcome:
    """The route's answer or refusal stands only if the density was PyMC's where it looked."""
    unreduced = not route.reduced and routes.reduction_is_expensive(task)
    if route.reduced is False and not unreduced:
        return Declined("There is no expensive reduction to avoid.")
    if unreduced:
        task = replace(task, model=ReducedModel(task.model.structure, None))
    try:
        outcome = route.run(task)
    except (DiagnosticError, DrawsError, LimitError) as refusal:
        if checks := task.model.refereed().checks:
            raise DiagnosticError(checks[0].advice) from refusal
        raise
    if isinstance(outcome, Declined):
        return outcome
    verdict = task.model.refereed()
    if outcome.passed and verdict.checks:  # no other route would fare better
        raise UnsupportedModelError(verdict.checks[0].advice)
    if reduction := task.model.reduction:
        outcome = outcome.described(f", with {reduction.description}")
        outcome = outcome.with_error(Source.REDUCTION, reduction.error)
    if unreduced:
        outcome = replace(outcome, draw=None)  # its points are not in the reduced model's columns
    return outcome.with_error(Source.ROUNDING, verdict.rounding).checked(*verdict.checks)


def _checked_against(estimate: Estimate, others: Collection[Estimate]) -> Estimate:
    """It fails if another route that needs no draws has found more mass."""
    bounds = [other.lower_bound for other in others if other.method != "bridge"]
    shortfall = max(bounds, default=-math.inf) - estimate.log_value - 4 * estimate.error
    advice = (
        "Part of the posterior lies where this method never went. Start some chains there with "
        "initvals, or give vague priors the scale of the effects that you expect."
    )
    check = Check.at_most("log mass that only another method found", shortfall, 0, advice)
    return estimate.checked(check) if shortfall > 0 else estimate


def _with_disagreement(best: Estimate, others: Collection[Estimate]) -> Estimate:
    """With an allowance if a less precise estimate is higher, beyond both their errors."""
    gaps = (
        other.log_value - best.log_value
        for other in others
        if other.log_value - best.log_value > 4 * math.hypot(best.error, other.error)
    )
    return best.with_error(Source.DISAGREEMENT, max(gaps, default=0))
