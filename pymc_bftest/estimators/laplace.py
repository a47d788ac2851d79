"""Laplace's approximation, with its gap from the truth measured by importance sampling."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import linalg, special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import DiagnosticError
from pymc_bftest.estimators.estimate import Estimate, Goal
from pymc_bftest.estimators.integrate import around_modes
from pymc_bftest.estimators.modes import ModeHints, Modes
from pymc_bftest.estimators.target import Target
from pymc_bftest.results.numbers import counted

#: The gap is measured to this error at least, and to a tenth of itself where that is cheap.
GAP_ERROR = 0.002
#: Only this many modes get an exact Hessian. Lighter ones keep the search's, from differences.
MOST_EXACT = 256

type Hessian = Callable[[FloatArray], FloatArray]


def laplace(
    target: Target,
    hessian: Hessian,
    modes: Modes,
    starts: FloatArray,
    hints: ModeHints,
    rng: np.random.Generator,
    goal: Goal,
) -> Estimate:
    """The sum over modes. The error is a bound: the measured gap plus three standard errors."""
    rough = replace(goal, target_error=None, default_error=min(GAP_ERROR, goal.error * 10))
    reference = around_modes(target, modes, starts, hints, rng, rough)
    if not len(modes):
        raise DiagnosticError(
            "The posterior has no regular peak, so Laplace's approximation does not exist. Use "
            'method="auto".'
        )
    log_masses = modes.log_masses
    for index, point in enumerate(modes.peaks.points[:MOST_EXACT]):
        log_masses[index] = _log_mass(target, hessian, point, modes.free)
    log_value = float(special.logsumexp(log_masses))
    gap = log_value - reference.log_value
    checker = {"importance": "importance sampling"}.get(reference.method, reference.method)
    return replace(
        reference,
        log_value=log_value,
        error=abs(gap) + 3 * reference.error,
        error_is_bound=True,
        method="laplace",
        description=(
            f"Laplace's approximation at {counted(len(modes), 'mode')}, which {checker} "
            f"puts {abs(gap):.2g} too {'high' if gap > 0 else 'low'} "
            f"(standard error {reference.error:.1g})"
        ),
    )


def _log_mass(target: Target, hessian: Hessian, point: FloatArray, free: IntArray) -> float:
    assert target.gradient
    point = point.copy()
    for _ in range(2):  # a Newton step, which takes the search's mode to full precision
        factor = _factorise(-hessian(point)[np.ix_(free, free)])
        step = linalg.cho_solve(factor, target.gradient(point[None])[0, free])
        trial = point.copy()
        trial[free] += step
        heights = target.log_density(np.array([point, trial]))
        point = trial if heights[1] > heights[0] else point
    log_volume = len(free) * math.log(2 * math.pi) / 2 - np.log(np.diag(factor[0])).sum()
    return float(np.nanmax(heights) + log_volume)


def _factorise(precision: FloatArray) -> tuple[FloatArray, bool]:
    try:
        return linalg.cho_factor(precision)
    except (linalg.LinAlgError, ValueError) as error:
        raise DiagnosticError(
            "The Hessian at the mode is not negative definite, so Laplace's approximation does not "
            'exist. Use method="auto".'
        ) from error
