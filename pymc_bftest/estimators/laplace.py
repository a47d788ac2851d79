"""Laplace's approximation, with its bias measured against a numerical integral."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import DiagnosticError
from pymc_bftest.estimators.estimate import Estimate, Source
from pymc_bftest.estimators.integrand import Integrand
from pymc_bftest.estimators.modes.newton import polish
from pymc_bftest.results.numbers import counted

#: Only this many modes get an exact Hessian. Lighter ones keep the search's, from differences.
MOST_EXACT_HESSIANS = 256


def laplace(
    integrand: Integrand, hessian: Callable[[FloatArray], FloatArray], reference: Estimate
) -> Estimate:
    """The sum over modes. Its error is a bound: the gap from ``reference``, plus three errors."""
    modes, free = integrand.modes, integrand.modes.free
    if not len(modes):
        raise _does_not_exist("The posterior has no regular mode")
    log_masses, peaks = (
        modes.log_masses,
        polish(integrand.target, modes.peaks[:MOST_EXACT_HESSIANS]),
    )
    for index, (point, height) in enumerate(zip(peaks.points, peaks.heights, strict=True)):
        try:
            root = np.linalg.cholesky(np.asarray_chkfinite(-hessian(point)[np.ix_(free, free)]))
        except ValueError as error:  # LinAlgError is one
            raise _does_not_exist("The Hessian at the mode is not negative definite") from error
        log_masses[index] = height - np.log(np.diag(root) / math.sqrt(2 * math.pi)).sum()
    log_value = float(special.logsumexp(log_masses))
    gap = log_value - reference.log_value
    checker = {"importance": "importance sampling"}.get(reference.method, reference.method)
    return replace(
        reference,
        log_value=log_value,
        errors={Source.LAPLACE: abs(gap) + 3 * reference.error},
        error_is_bound=True,
        method="laplace",
        description=(
            f"Laplace's approximation at {counted(len(modes), 'mode')}, which {checker} "
            f"puts {abs(gap):.2g} too {'high' if gap > 0 else 'low'} "
            f"(error {reference.error:.1g})"
        ),
    )


def _does_not_exist(cause: str) -> DiagnosticError:
    return DiagnosticError(
        f'{cause}, so Laplace\'s approximation does not exist. Use method="auto".'
    )
