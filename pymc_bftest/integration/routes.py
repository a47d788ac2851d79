"""Which estimator integrates which form of the model, and what is tried when one fails."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import (
    BFTestError,
    DiagnosticError,
    DrawsError,
    LimitError,
    UnsupportedModelError,
)
from pymc_bftest.estimators import quadrature
from pymc_bftest.estimators.estimate import ROUGH_ERROR, Estimate, Goal
from pymc_bftest.estimators.integrate import integrate, integrate_with_draws
from pymc_bftest.estimators.laplace import laplace
from pymc_bftest.estimators.modes import find_modes
from pymc_bftest.integration import patterns
from pymc_bftest.integration.partition import Partition
from pymc_bftest.integration.problem import ReducedModel
from pymc_bftest.integration.uncentring import uncentred, with_learned_scale
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.draws import Draws, moved_draws
from pymc_bftest.model.prior_draws import prior_points
from pymc_bftest.model.referee import DensityReplacedError
from pymc_bftest.model.structure.discontinuities import Discontinuities, find_discontinuities
from pymc_bftest.model.structure.gaussian import GaussianReduction, collapse_gaussian
from pymc_bftest.model.structure.groups import integrate_groups, sum_discrete
from pymc_bftest.model.structure.reduction import Reduction
from pymc_bftest.numerics.chains import Chains
from pymc_bftest.results.checks import failures
from pymc_bftest.results.numbers import quoted

#: Without draws, "auto" tries importance sampling up to this many parameters before it samples.
MOST_WITHOUT_DRAWS = 40
#: With draws, it still does so up to this many, or up to the next after a reduction.
FEW = 3
FEW_AFTER_REDUCTION = 16
#: Past this many remaining parameters, quadrature for each group is tried only after a plain
#: bridge.
FEW_GROUP_LEVEL = 8
#: With this much work for each point, it is so as soon as too many remain for a grid.
DEAR_POINT = 1e6
#: "auto" looks no further once an attempt passes its checks with this error.
ACCEPTABLE_ERROR = 0.05
#: Limits on the number of parameters that are integrated numerically.
MOST_FOR_BRIDGE = 20_000
MOST_FOR_LAPLACE = 2_000

#: Runs MCMC on the model; a longer and more careful run if given True.
type Sampler = Callable[[bool], Draws]


class Routes:
    """One method for each value of ``method``. ``notes`` gathers what a reader should be told."""

    def __init__(
        self,
        density: ModelDensity,
        draws: Draws | None,
        sample: Sampler,
        rng: np.random.Generator,
        goal: Goal,
    ) -> None:
        self._density, self._draws, self._sample = density, draws, sample
        self._rng, self._goal = rng, goal
        self._cells = Partition(density)
        self._cells.refuse_other_discrete()
        self.notes: list[str] = []
        #: Laplace's highest mode.
        self.mode: FloatArray | None = None

    def run(self, method: str) -> Estimate:
        """Work done on a density that the referee then replaces is done again."""
        while True:
            with suppress(DensityReplacedError):
                return getattr(self, method)()

    def analytic(self) -> Estimate:
        if not self._density.dim:
            return self._exact(self._problem(None))
        try:
            reduction = self._gaussian_reduction()
            obstacle = reduction.obstacle
        except UnsupportedModelError as refusal:
            reduction, obstacle = None, str(refusal)
        problem = self._problem(reduction)
        if reduction and not problem.n_free:
            return self._exact(problem)
        if estimate := self._with_moments(problem):
            return estimate
        if self._cells and problem.n_free:
            obstacle = (
                f"Under the priors of {quoted(self._cells.names)}, a closed form needs normal or "
                f"moment priors and known noise; here {quoted(sorted(set(problem.names)))} remain."
            )
        raise UnsupportedModelError(f'{obstacle} Use method="auto".')

    def laplace(self) -> Estimate:
        if not self._density.dim:
            return self.analytic()
        if self._other_discrete or not self._density.twice_differentiable:
            cause = (
                f"{quoted(self._other_discrete)} is discrete"
                if self._other_discrete
                else "the model has none"
            )
            raise UnsupportedModelError(
                f"Laplace's approximation needs exact second derivatives, and {cause}. Use "
                'method="auto".'
            )
        problem = self._problem(None)
        _limit(problem, MOST_FOR_LAPLACE, "Laplace's approximation")
        patterns.require_enumerable(problem, self._goal)
        target, hints = problem.target, problem.hints

        def at_the_modes() -> Estimate:
            modes = find_modes(target, self._likely(problem), problem.starts, hints, self._goal)
            estimate = laplace(
                target, problem.hessian, modes, problem.starts, hints, self._rng, self._goal
            )
            self.mode = modes.peaks.points[0]
            return estimate

        return self._refereed(problem, at_the_modes)

    def bridge(self) -> Estimate:
        if other := self._uncentred(None):
            return other.run("bridge")
        problem = self._problem(self._discrete_sum())
        if not problem.n_free:
            return self._exact(problem)
        return self._first_good(self._bridges(problem, resample=self._draws is None))

    def auto(self) -> Estimate:
        problem = self._problem(self._best_reduction() if self._density.dim else None)
        if other := self._uncentred(problem):
            return other.run("auto")
        if not problem.n_free and patterns.enumerable(problem, self._goal):
            return self._exact(problem)
        if estimate := self._with_moments(problem):
            return estimate
        if self._draws is None or self._cells:
            most = MOST_WITHOUT_DRAWS
        else:
            most = FEW if problem.reduction is None else FEW_AFTER_REDUCTION
        direct = problem.n_free <= most and patterns.enumerable(problem, self._goal)
        if self._is_dear(problem):
            return self._first_good(self._bridges(self._problem(None), problem, resample=True))
        attempts = [partial(self._without_draws, problem)] if direct else []
        return self._first_good([*attempts, *self._bridges(problem, resample=True)])

    def _uncentred(self, problem: ReducedModel | None) -> "Routes | None":
        """Routes on the same model, if a slab or nonlocal variable that is left has a funnel."""
        left = [rv for rv in self._cells.continuous if problem is None or rv.name in problem.names]
        if not (funnels := with_learned_scale(self._density, left)):
            return None
        density = uncentred(self._density, funnels)

        def moved(draws: Draws) -> Draws:
            return moved_draws(draws, self._density, density)

        draws = self._draws and moved(self._draws)
        other = Routes(
            density, draws, lambda careful: moved(self._sample(careful)), self._rng, self._goal
        )
        other.notes = self.notes
        return other

    def _is_dear(self, problem: ReducedModel) -> bool:
        """Whether the reduction costs so much, for what it leaves, that it comes second."""
        if problem.reduction is None or not problem.reduction.error or self._other_discrete:
            return False
        most = FEW_GROUP_LEVEL if problem.target.cost < DEAR_POINT else quadrature.MOST_DIMENSIONS
        return problem.n_free > most and not self._cells

    def _bridges(self, *problems: ReducedModel, resample: bool) -> list[Callable[[], Estimate]]:
        """Attempts on the user's draws or a plain run, and then perhaps on a careful run."""

        def on(draws: Callable[[], Draws]) -> Estimate:
            _limit(problems[-1], MOST_FOR_BRIDGE, "Bridge sampling")
            *cheap, last = [p for p in problems if p.n_free <= MOST_FOR_BRIDGE]
            chosen = draws()
            for problem in cheap:
                with suppress(DiagnosticError):
                    estimate = self._with_draws(problem, chosen)
                    if estimate.passed and estimate.error <= (
                        self._goal.target_error or 2 * ROUGH_ERROR
                    ):
                        return estimate
            return self._with_draws(last, chosen)

        first = partial(on, lambda: self._draws or self._sample(False))
        return [first, partial(on, partial(self._sample, True))] if resample else [first]

    def _first_good(self, attempts: list[Callable[[], Estimate]]) -> Estimate:
        results: list[Estimate] = []
        for attempt in attempts:
            try:
                results.append(attempt())
            except (DiagnosticError, LimitError) as refusal:
                if attempt is attempts[-1] and not results:
                    raise
                if isinstance(refusal, LimitError) and self._cells:
                    raise  # no sampler reduces the number of cells
                continue
            for earlier in results[:-1]:
                if earlier.method == "importance":
                    results[-1] = results[-1].checked_against(earlier)
            if results[-1].passed and results[-1].error <= ACCEPTABLE_ERROR:
                break
        best = min(reversed(results), key=lambda e: e.error if e.passed else math.inf)
        if self._draws is not None and best.passed:
            given = next((e for e in results if e.method == "bridge"), best)
            if not given.passed:
                self.notes.append(
                    f"The draws given were set aside for a longer run. {failures(given.checks)}"
                )
        return best

    def _refereed(self, problem: ReducedModel, attempt: Callable[[], Estimate]) -> Estimate:
        """The attempt's answer or refusal stands only if the density was PyMC's where it looked."""
        try:
            estimate = attempt()
        except (DiagnosticError, DrawsError, LimitError) as refusal:
            if checks := problem.refereed(self._rng.spawn(1)[0]).checks:
                raise DiagnosticError(checks[0].advice) from refusal
            raise
        verdict = problem.refereed(self._rng.spawn(1)[0])
        if estimate.passed and verdict.checks:  # no other route would fare better
            raise UnsupportedModelError(verdict.checks[0].advice)
        return estimate.widened(verdict.rounding).checked(*verdict.checks)

    def _exact(self, problem: ReducedModel) -> Estimate:
        patterns.require_enumerable(problem, self._goal)

        def exactly() -> Estimate:
            if len(problem.fixed):
                how = f"Sum over {2 ** len(problem.fixed):,} inclusion patterns"
                return problem.exactly(patterns.exact_sum(problem), how)
            nothing_free = "The likelihood itself, as nothing is free"
            value = float(problem.target.log_density(np.empty((1, 0)))[0])
            return problem.exactly(value, "Closed form" if problem.reduction else nothing_free)

        return self._refereed(problem, exactly)

    def _with_moments(self, problem: ReducedModel) -> Estimate | None:
        if not self._cells:
            return None
        from pymc_bftest.integration.moment_form import moment_closed_form  # it imports numba

        if (value := moment_closed_form(problem, self._rng)) is None:
            return None
        return self._refereed(
            problem, partial(problem.exactly, value, "Closed form for moment priors")
        )

    def _without_draws(self, problem: ReducedModel) -> Estimate:
        chains = None if self._draws is None else problem.chains(self._draws, self._rng)
        attempt = partial(
            integrate,
            problem.target,
            problem.starts,
            self._rng,
            self._goal,
            hints=problem.hints,
            chains=chains,
        )
        return problem.completed(self._refereed(problem, attempt))

    def _with_draws(self, problem: ReducedModel, draws: Draws) -> Estimate:
        chains = problem.chains(draws, self._rng)
        chains.require_length()
        return problem.completed(self._refereed(problem, partial(self._bridged, problem, chains)))

    def _bridged(self, problem: ReducedModel, chains: Chains) -> Estimate:
        if not patterns.enumerable(problem, self._goal):
            return patterns.from_visited(problem, chains, self._rng, self._goal)
        target, chains, hints, words = problem.with_one_labelling(chains)
        estimate = integrate_with_draws(
            target, chains, problem.starts, self._rng, self._goal, hints=hints
        )
        return replace(estimate, description=estimate.description + words)

    def _gaussian_reduction(self) -> GaussianReduction:
        return collapse_gaussian(self._density, keep=[*self._cells.needed, *self._steps.names])

    def _best_reduction(self) -> Reduction | None:
        """The one that leaves the fewest parameters, if it is worth the gradients that it costs."""
        found: list[Reduction] = []
        if not self._other_discrete:
            with suppress(Exception):  # a reduction only saves time, so no failure of one is final
                found.append(self._gaussian_reduction())
        if not found or len(found[0].kept) > FEW_GROUP_LEVEL + len(self._cells.indicator_columns):
            points, posterior = self._typical_points
            tolerance = min(self._goal.target_error or 1, 2 * ROUGH_ERROR) / 4
            groups, keep = None, self._steps.names
            with suppress(Exception):
                groups = integrate_groups(
                    self._density, points, posterior=posterior, tolerance=tolerance, keep=keep
                )
            if groups and set(self._cells.needed) <= set(self._density.names_of(groups.kept)):
                found.append(groups)
        if self._other_discrete:  # the groups include them, or are None
            return found[0] if found else self._discrete_sum()
        best = min(found, key=lambda reduction: len(reduction.kept), default=None)
        worthwhile = max(
            FEW_AFTER_REDUCTION + len(self._cells.indicator_columns), 0.7 * self._density.dim
        )
        return best if best and len(best.kept) <= worthwhile else None

    def _discrete_sum(self) -> Reduction | None:
        if not self._other_discrete:
            return None
        points, posterior = self._typical_points
        try:
            return sum_discrete(self._density, points, posterior=posterior)
        except BFTestError:
            raise
        except Exception:
            if self._density.fall_back(list(self._density.terms)):
                raise DensityReplacedError from None
            raise

    def _problem(self, reduction: Reduction | None) -> ReducedModel:
        return ReducedModel(self._density, self._cells, lambda: self._prior, reduction, self._steps)

    @cached_property
    def _steps(self) -> Discontinuities:
        return find_discontinuities(self._density, lambda: self._prior)

    def _likely(self, problem: ReducedModel) -> FloatArray:
        if self._draws is None:
            return problem.starts[:0]
        return problem.chains(self._draws, self._rng).points[:, -1]

    @cached_property
    def _other_discrete(self) -> list[str]:
        atoms = self._cells.indicator_columns
        return [b.name for b in self._density.blocks if b.discrete and b.columns.start not in atoms]

    @cached_property
    def _prior(self) -> FloatArray:
        return prior_points(self._density, 512 if self._density.dim <= 200 else 32, self._rng)

    @property
    def _typical_points(self) -> tuple[FloatArray, bool]:
        if self._draws is None:
            return self._prior, False
        return self._draws.points.reshape(-1, self._density.dim), True


def _limit(problem: ReducedModel, most: int, method: str) -> None:
    if problem.n_free > most:
        largest = max(problem.density.blocks, key=lambda block: block.size)
        raise LimitError(
            f"{method} takes up to {most:,} parameters, and this model leaves {problem.n_free:,}, "
            f"most of them in '{largest.name}'. Use method=\"auto\", which integrates out Gaussian "
            "and grouped effects, or marginalise them in the model."
        )
