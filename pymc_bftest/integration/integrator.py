"""The one entry point: reduces a density, tries the routes in order, and checks the answer."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from pymc_bftest.errors import DiagnosticError, LimitError, UnsupportedModelError
from pymc_bftest.estimators.estimate import Declined
from pymc_bftest.estimators.laplace import laplace
from pymc_bftest.integration import patterns, routes
from pymc_bftest.integration.latent_route import by_latent_field
from pymc_bftest.integration.mcmc import Mcmc
from pymc_bftest.integration.reduced_model import ReducedModel, Region
from pymc_bftest.integration.reductions import (
    FEW_LEFT,
    LATENT_FIELD,
    ModelStructure,
    RouteLog,
)
from pymc_bftest.integration.route_loop import Integral, refereed_outcome, try_routes
from pymc_bftest.integration.routes import Route
from pymc_bftest.integration.task import Task
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.draws import Draws
from pymc_bftest.model.referee import DensityReplacedError
from pymc_bftest.model.reparameterise import moved_draws, moved_points, non_centred
from pymc_bftest.model.structure.reduction import Reduction
from pymc_bftest.numerics.budget import ACCEPTABLE_ERROR, ROUGH_ERROR, Budget
from pymc_bftest.results.checks import failures

MAX_DIM_LAPLACE = 2_000
#: Laplace's bias is measured to this error, or to ten times the budget's if that is smaller.
LAPLACE_BIAS_ERROR = 0.002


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
        model = ReducedModel(
            self._structure, reduction, region, raw=method in ("laplace", "bridge")
        )
        task = Task(
            method, model, self._budget, partial(mcmc.draws, density) if mcmc else None, region
        )
        if method == "laplace":
            return _by_laplace(task, log)
        if first:
            task.estimates[LATENT_FIELD] = replace(first.estimate, draw=None)
        return try_routes(task, log)

    def _by_latent_field(self, log: RouteLog) -> Integral | None:
        """It works on all the parameters, and so spares the search for a reduction."""
        if (field := self._structure.latent_field(log)) is None:
            return None
        task = Task("auto", ReducedModel(self._structure, None, raw=True), self._budget, None, None)
        try:
            self._budget.announce(LATENT_FIELD)
            outcome = refereed_outcome(Route(LATENT_FIELD, partial(by_latent_field, field)), task)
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
        """Draws that are at hand may be worth a bridge. Without them, little would do better."""
        drawn = self._structure.draws is not None
        return self._budget.target_error or 2 * (ROUGH_ERROR if drawn else ACCEPTABLE_ERROR)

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
    reference = try_routes(task, log)
    estimate = laplace(task.integrand, model.hessian, reference.estimate)
    log[reference.route] = "Used to measure the bias of Laplace's approximation."
    return replace(reference, estimate=estimate, mode=task.integrand.modes.peaks.points[0])
