"""The one entry point: reduces a density, tries the routes in order, and checks the answer."""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import DiagnosticError, DrawsError, LimitError, UnsupportedModelError
from pymc_bftest.estimators.estimate import Declined, Estimate, Source
from pymc_bftest.estimators.laplace import laplace
from pymc_bftest.integration import patterns, routes
from pymc_bftest.integration.latent_route import by_latent_field
from pymc_bftest.integration.mcmc import Mcmc
from pymc_bftest.integration.reduced_model import ReducedModel, Region
from pymc_bftest.integration.reductions import (
    FEW_LEFT,
    GAUSSIAN_BLOCK,
    LATENT_FIELD,
    ModelStructure,
    RouteLog,
)
from pymc_bftest.integration.routes import ROUTES, Outcome, Route
from pymc_bftest.integration.task import Task
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.draws import Draws
from pymc_bftest.model.referee import DensityReplacedError
from pymc_bftest.model.reparameterise import moved_draws, moved_points, non_centred
from pymc_bftest.model.structure.reduction import Reduction
from pymc_bftest.numerics.budget import ACCEPTABLE_ERROR, Budget
from pymc_bftest.numerics.machine import MAX_BATCH_ELEMENTS
from pymc_bftest.numerics.weights import WeightedSample, has_reliable_error
from pymc_bftest.results.checks import Check, failures

MAX_DIM_LAPLACE = 2_000
#: Laplace's bias is measured to this error, or to ten times the budget's if that is smaller.
LAPLACE_BIAS_ERROR = 0.002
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


class Integrator:
    """Integrates one density. Its structure is read once, however many regions are asked for.

    Parameters
    ----------
    draws : Draws, optional
    mcmc : Mcmc, optional
        Makes draws if a route needs them. Without either, only routes that need none are tried.
    keep : collection of str
        Variables that must not be integrated out, because a region depends on them.
    """

    def __init__(
        self,
        density: ModelDensity,
        rng: np.random.Generator,
        budget: Budget,
        *,
        draws: Draws | None = None,
        mcmc: Mcmc | None = None,
        keep: Collection[str] = (),
    ) -> None:
        self._density, self._budget, self._mcmc = density, budget, mcmc
        self._structure = ModelStructure(density, draws, keep, rng)
        self._reductions: dict[str, tuple[Reduction | None, RouteLog]] = {}

    def integrate(self, method: str = "auto", *, region: Region | None = None) -> Integral:
        """Raises a `BFTestError` if no route gives an estimate."""
        self._structure.partition.refuse_other_discrete()
        while True:
            # Far tails overflow, and the checks see to that.
            with suppress(DensityReplacedError), np.errstate(all="ignore"):
                return self._integrate("region" if region else method, region)
            self._reductions.clear()  # the referee has replaced the density that they were made of

    def _integrate(self, method: str, region: Region | None) -> Integral:
        if method == "laplace" and not self._density.dim:
            method = "analytic"
        earlier: RouteLog = {}
        first = self._by_latent_field(earlier) if method == "auto" else None
        if first and first.estimate.passed and first.estimate.error <= self._enough_for_a_field:
            return first
        reduction, log = self._reduce(method)
        log = earlier | log
        density, mcmc = self._structure.density, self._mcmc
        if region:
            move = partial(moved_points, source=self._density, target=density)
            region = replace(region, seeds=move(region.seeds), around=move(region.around))
        model = ReducedModel(self._structure, reduction, region)
        task = Task(
            method, model, self._budget, partial(mcmc.draws, density) if mcmc else None, region
        )
        if method == "laplace":
            return _by_laplace(task, log)
        if first:
            task.estimates[LATENT_FIELD] = replace(first.estimate, draw=None)
        return _try_routes(task, log)

    def _by_latent_field(self, log: RouteLog) -> Integral | None:
        """It works on all the parameters, and so spares the search for a reduction."""
        if (field := self._structure.latent_field(log)) is None:
            return None
        task = Task("auto", ReducedModel(self._structure, None), self._budget, None, None)
        try:
            self._budget.announce(LATENT_FIELD)
            outcome = _refereed(Route(LATENT_FIELD, partial(by_latent_field, field)), task)
        except (DiagnosticError, LimitError) as error:
            outcome = Declined(str(error))
        if isinstance(outcome, Declined):
            log[LATENT_FIELD] = f"Declined: {outcome.reason}"
            return None
        log[LATENT_FIELD] = failures(outcome.checks) or f"Set aside: error {outcome.error:.2g}."
        used = log | {LATENT_FIELD: "Used."}
        return Integral(estimate=outcome, route=LATENT_FIELD, routes=used, model=task.model)

    @property
    def _enough_for_a_field(self) -> float:
        return self._budget.target_error or 2 * ACCEPTABLE_ERROR

    def _reduce(self, method: str) -> tuple[Reduction | None, RouteLog]:
        """Slabs and nonlocal variables that are left are non-centred; if much is left, all are.

        No proposal follows a centred funnel into its neck, so the mass there would be lost.
        """
        while method not in self._reductions:
            structure, log = self._structure, dict[str, str]()
            reduction, density = structure.reduction(method, self._budget, log), structure.density
            left = [density.owners[i] for i in reduction.kept] if reduction else density.owners
            every = method == "smc" or (method == "auto" and len(left) > FEW_LEFT)
            funnels = [rv for rv in structure.partition.continuous if rv.name in left]
            if every and not structure.discrete:
                funnels = density.model.free_RVs
            if method in ("analytic", "laplace") or not (other := non_centred(density, funnels)):
                self._reductions[method] = reduction, log
            else:
                draws = structure.draws and moved_draws(structure.draws, density, other)
                self._structure = replace(structure, density=other, draws=draws)
        reduction, log = self._reductions[method]
        return reduction, dict(log)


def _try_routes(task: Task, log: RouteLog) -> Integral:
    """Tries the routes until one is good enough, and notes in ``log`` what came of each."""
    estimates, refusal = task.estimates, None
    for route in ROUTES:
        if task.method not in route.methods:
            continue
        try:
            task.budget.announce(route.name)
            outcome = _refereed(route, task)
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


def _refereed(route: Route, task: Task) -> Outcome:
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


def _checked_against(estimate: Estimate, earlier: Collection[Estimate]) -> Estimate:
    """It fails if an earlier route that needs no draws has found more mass."""
    bounds = [other.lower_bound for other in earlier if other.method != "bridge"]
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


def _by_laplace(task: Task, log: RouteLog) -> Integral:
    """The routes give the numerical integral against which the approximation is measured."""
    model, budget = task.model, task.budget
    if (discrete := model.structure.discrete) or not model.density.twice_differentiable:
        cause = f"'{discrete[0]}' is discrete" if discrete else "the model has none"
        raise UnsupportedModelError(
            f"Laplace's approximation needs exact second derivatives, and {cause}. Use "
            'method="auto".'
        )
    routes.require_dimension(model, MAX_DIM_LAPLACE, "Laplace's approximation")
    patterns.require_enumerable(model, budget)
    error = min(LAPLACE_BIAS_ERROR, 10 * budget.error)
    task = replace(task, budget=replace(budget, target_error=None, default_error=error))
    reference = _try_routes(task, log)
    estimate = laplace(task.integrand, model.hessian, reference.estimate)
    log[reference.route] = "Used to measure the bias of Laplace's approximation."
    return replace(reference, estimate=estimate, mode=task.integrand.modes.peaks.points[0])
