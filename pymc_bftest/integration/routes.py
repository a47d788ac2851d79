"""The ordered table of routes. A route gives an estimate, or says why it does not apply."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pymc_bftest.errors import LimitError
from pymc_bftest.estimators.bridge_modes import bridge_all_modes
from pymc_bftest.estimators.estimate import Declined, Estimate, Source
from pymc_bftest.estimators.importance.samplers import importance_from_modes, importance_from_prior
from pymc_bftest.estimators.importance.spikes import scans_through_draws
from pymc_bftest.estimators.importance.t_mixture import importance_from_t_mixture
from pymc_bftest.estimators.integrand import Integrand
from pymc_bftest.estimators.modes.starts import LOW_DIMENSION
from pymc_bftest.estimators.quadrature import MAX_DIM_QUADRATURE, quadrature
from pymc_bftest.estimators.smc.estimator import anneal, sequential_monte_carlo
from pymc_bftest.estimators.smc.exploration import promising
from pymc_bftest.integration import patterns
from pymc_bftest.integration.closed_forms import closed_form, moment_closed_form
from pymc_bftest.integration.reduced_model import ReducedModel
from pymc_bftest.integration.reductions import FEW_LEFT, MAX_DIM_GROUP_LEVEL
from pymc_bftest.integration.symmetries.domains import find_domain, in_domain
from pymc_bftest.integration.task import Task
from pymc_bftest.numerics.budget import (
    ACCEPTABLE_ERROR,
    Budget,
)
from pymc_bftest.numerics.chains import Chains

#: The most parameters for which the routes that need no draws come before MCMC, and before draws
#: that are at hand. After a reduction, the second limit is `FEW_LEFT`.
MAX_DIM_BEFORE_MCMC, MAX_DIM_BEFORE_DRAWS = 40, 3
MAX_DIM_BRIDGE, MAX_DIM_SMC = 20_000, 1_000
#: For each parameter, this many weighted points of a region start its annealing.
SEED_POINTS = 1000
#: With this much work for a point, a reduction is expensive as soon as a grid cannot finish it.
EXPENSIVE_EVALUATION = 1e6

type Outcome = Estimate | Declined


@dataclass(frozen=True)
class Route:
    """One row of `ROUTES`.

    Attributes
    ----------
    methods : tuple of str
        The values of `Task.method` under which it is tried.
    enough : callable
        Gives the error at which no later route is tried.
    reduced : bool or None
        Whether it works on the model after its reduction, or on all the parameters. If None, that
        depends on whether the reduction is expensive.
    """

    name: str
    run: Callable[[Task], Outcome]
    methods: tuple[str, ...] = ("auto", "laplace")
    enough: Callable[[Budget], float] = lambda budget: ACCEPTABLE_ERROR
    reduced: bool | None = True


def _closed_form(task: Task) -> Outcome:
    if task.method == "analytic" and not task.model.n_free:
        patterns.require_enumerable(task.model, task.budget)
    return (not task.model.n_free and _too_many_patterns(task)) or closed_form(task.model)


def _line_scans(task: Task) -> Outcome:
    regular = not len(task.model.hints.irregular)
    if (
        declined := _needs_draws(task)
        or (regular and _has_several_modes(task))
        or _cannot_scan(task)
    ):
        return declined
    irregular = len(task.integrand.hints.irregular) and task.model.n_free <= LOW_DIMENSION
    if task.scans.show_hidden_mass or irregular:
        return task.scans.importance()
    return Declined("They show no spike or gap.")


def _quadrature(task: Task) -> Outcome:
    few = task.model.n_free <= MAX_DIM_QUADRATURE
    return _needs_draws(task) or (few and _has_hidden_mass(task)) or quadrature(task.integrand)


def _from_modes(task: Task) -> Outcome:
    # After a grid, which converges slowly at a kink, this only tries for a smaller error.
    repair = not (QUADRATURE in task.estimates and task.estimates[QUADRATURE].passed)
    declined = _needs_draws(task) or _has_several_modes(task) or _has_hidden_mass(task)
    return declined or importance_from_modes(task.integrand, repair=repair)


def _from_prior(task: Task) -> Outcome:
    if task.model.n_free > LOW_DIMENSION or task.model.partition:
        return Declined("Prior draws do not cover so many parameters or cells.")
    declined = _needs_draws(task) or _cannot_scan(task) or _has_hidden_mass(task)
    return declined or importance_from_prior(task.integrand)


def _within_region(task: Task) -> Outcome:
    model, region = task.model, task.region
    assert region
    tested = model.structure.kept_columns
    if len(model.fixed) or not np.isin(tested, model.kept).all():
        return Declined("It cannot move discrete variables.")
    integrand = Integrand(
        model.target, model.project(region.around), model.structure.rng, task.budget
    )
    focus = np.flatnonzero(np.isin(model.kept, tested))
    try:
        return importance_from_t_mixture(integrand, model.project(region.seeds), focus)
    except np.linalg.LinAlgError:
        return Declined("The points in the region lie on a surface.")


def _bridge_unreduced(task: Task) -> Outcome:
    if task.model.n_free > MAX_DIM_BRIDGE:
        return Declined("It is too large.")
    return _bridge_given_draws(task)


def _bridge(task: Task, *, longer: bool = False, hasty: bool = False) -> Outcome:
    model = task.model
    require_dimension(model, MAX_DIM_BRIDGE, "Bridge sampling")
    if task.draws and not longer:
        draws = task.draws
    elif task.mcmc and not (task.draws and task.method == "bridge"):
        draws = task.mcmc(longer)
    else:
        return Declined("No draws may be made here.")
    Chains(draws.points, []).require_length()
    integrand = task.integrand if draws is task.draws else task.integrand_with(draws)
    if patterns.enumerable(model, task.budget):
        domain = task.domain if draws is task.draws else find_domain(model, integrand)
        return in_domain(domain, partial(bridge_all_modes, hasty=hasty), integrand)
    return patterns.from_visited(model, integrand)


def _bridge_given_draws(task: Task) -> Outcome:
    """Where annealing can follow, it needs no MCMC, and makes better use of a large budget."""
    if task.method == "bridge" or _cannot_anneal(task):
        return _bridge(task)
    return _bridge(task, hasty=True) if task.draws else Declined("No draws were given.")


def _bridge_own_run(task: Task) -> Outcome:
    """NUTS follows many dependent variables better than annealing does, but finds no modes."""
    if _cannot_anneal(task) or task.method == "bridge":
        return _bridge(task, longer=True)
    annealed = task.estimates.get(SMC)
    if task.draws or (annealed and (annealed.passed or Source.UNSEEN_MODES in annealed.errors)):
        return Declined("More MCMC would do no better than sequential Monte Carlo.")
    return _bridge(task)


def _annealing_in_region(task: Task) -> Outcome:
    rough, rng = task.estimates.get(WITHIN_REGION), task.model.structure.rng
    if not (rough and rough.draw and task.budget.repair):
        return Declined("It has no start, or counting draws is precise enough.")
    sample = rough.draw(SEED_POINTS * task.model.n_free, rng)
    points = sample.tempered(len(sample.points) / 20).resampled(len(sample.points) // 10, rng)
    return anneal(task.model.target, points, rng, task.budget)


def _smc(task: Task) -> Outcome:
    if declined := _cannot_anneal(task):
        return declined
    if any(Source.UNSEEN_MODES in each.errors and each.passed for each in task.estimates.values()):
        return Declined("It has been used already, for the modes that the draws missed.")
    integrand = task.integrand
    if not (integrand.explored_runs or (integrand.chains and integrand.chains.converged)):
        integrand = replace(integrand, explored_runs=task.explored_runs)
    runs = task.explored_runs(0) if len(integrand.hints.irregular) else None
    chains = None if runs is None else Chains(promising(integrand.target, runs), [])
    if chains and scans_through_draws(integrand, chains):
        return Declined("Line scans show a spike or a gap, which particles would pass by.")
    return in_domain(task.domain, sequential_monte_carlo, integrand)


def _cannot_anneal(task: Task) -> Declined | None:
    if task.model.partition:
        return Declined("Sequential Monte Carlo cannot move between signs or inclusion patterns.")
    if task.model.n_free > MAX_DIM_SMC:
        return Declined(f"Sequential Monte Carlo takes up to {MAX_DIM_SMC:,} parameters.")
    return None


QUADRATURE, BRIDGE, SMC = "quadrature", "bridge sampling", "sequential Monte Carlo"
WITHIN_REGION, LONGER_RUN = "importance sampling within a region", "bridge sampling of a new run"
ROUTES = (
    Route("closed form", _closed_form, ("auto", "analytic", "bridge", "smc")),
    Route(
        "closed form for moment priors",
        lambda task: moment_closed_form(task.model),
        ("auto", "analytic"),
    ),
    Route("importance sampling from line scans", _line_scans),
    Route(QUADRATURE, _quadrature, enough=lambda budget: 4 * budget.error),
    Route("importance sampling from the modes", _from_modes),
    Route("importance sampling from the prior", _from_prior),
    Route(WITHIN_REGION, _within_region, ("region",)),
    Route("annealing within a region", _annealing_in_region, ("region",)),
    Route(
        "bridge sampling without the reduction",
        _bridge_unreduced,
        ("auto",),
        enough=lambda budget: budget.target_error or ACCEPTABLE_ERROR,
        reduced=False,
    ),
    Route(BRIDGE, _bridge_given_draws, ("auto", "bridge")),
    Route(SMC, _smc, ("auto", "laplace", "smc"), reduced=None),
    Route(LONGER_RUN, _bridge_own_run, ("auto", "bridge")),
)


def reduction_is_expensive(task: Task) -> bool:
    """Whether it costs so much, for what it leaves, that a bridge without it comes first."""
    model = task.model
    if not (model.reduction and model.reduction.error) or model.structure.discrete:
        return False
    cheap = model.target.cost < EXPENSIVE_EVALUATION
    most = MAX_DIM_GROUP_LEVEL if cheap else MAX_DIM_QUADRATURE
    return model.n_free > most and not model.partition and bool(task.draws or task.mcmc)


def require_dimension(model: ReducedModel, most: int, method: str) -> None:
    if model.n_free > most:
        largest = max(model.density.blocks, key=lambda block: block.size)
        raise LimitError(
            f"{method} takes up to {most:,} parameters, and this model leaves {model.n_free:,}, "
            f"most of them in '{largest.name}'. Only method=\"auto\" integrates out Gaussian "
            "and grouped effects. Failing that, marginalise them in the model."
        )


def _too_many_patterns(task: Task) -> Declined | None:
    if patterns.enumerable(task.model, task.budget):
        return None
    return Declined(f"There are 2^{len(task.model.fixed)} inclusion patterns, too many to sum.")


def _needs_draws(task: Task) -> Declined | None:
    """Why the routes that work without draws are passed over, if they are."""
    model = task.model
    if task.too_many_modes:
        return Declined("The search for modes reached its limit.")
    if reduction_is_expensive(task):
        return Declined("The reduction makes each point expensive.")
    if task.method == "auto" and (task.draws or task.mcmc):
        most = MAX_DIM_BEFORE_MCMC
        if task.draws and not model.partition:
            most = FEW_LEFT if model.reduction else MAX_DIM_BEFORE_DRAWS
        if model.n_free > most:
            return Declined(f"With {model.n_free:,} parameters, other routes do better.")
    return _too_many_patterns(task)


def _has_several_modes(task: Task) -> Declined | None:
    """In more than a few dimensions, sequential Monte Carlo counts them better."""
    if task.model.n_free <= LOW_DIMENSION or _cannot_anneal(task):
        return None
    if not task.integrand.explored_runs:
        return None
    if task.domain:
        return Declined(f"Other routes count {task.domain}.")
    if len(task.integrand.survey.basins) > 1 or task.integrand.survey.crowded:
        return Declined("Exploration found several modes, which need not each have a peak.")
    return None


def _cannot_scan(task: Task) -> Declined | None:
    if len(task.model.fixed):
        return Declined("It cannot move between inclusion patterns.")
    if not all(check.passed for check in task.integrand.modes.checks):
        return Declined("The search for modes was still finding new ones.")
    return None


def _has_hidden_mass(task: Task) -> Declined | None:
    if not _cannot_scan(task) and task.scans.show_hidden_mass:
        return Declined("Line scans show mass in a spike or beyond a gap.")
    return None
