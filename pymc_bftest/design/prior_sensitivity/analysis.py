"""`sensitivity`: how much a Bayes factor owes to the choice of prior."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol, cast, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from pymc_bftest.arguments import (
    FloatArray,
    RandomSeed,
    as_floats,
    as_generator,
    one_of,
    positive_number,
)
from pymc_bftest.design.prior_sensitivity.result import Sensitivity
from pymc_bftest.errors import InputError, LimitError
from pymc_bftest.hypotheses.default_tests.inputs import positive
from pymc_bftest.progress import progress
from pymc_bftest.results import BayesFactor, Check, OnFailure, enforce
from pymc_bftest.results.checks import ON_FAILURE

N_VALUES = 31
MOST_GRID_VALUES = 10_000


@runtime_checkable
class ScaleSource(Protocol):
    """A selection, or a ``BayesFactor.source``, that can be computed again at another scale."""

    @property
    def slab_scale(self) -> tuple[str, float]:
        """What the scale is called, and its value."""

    def with_slab_scale(self, scale: Any) -> Any: ...


def sensitivity(
    result: Any,
    values: ArrayLike | None = None,
    *,
    over: str | Sequence[str] | None = None,
    parameter: str | None = None,
    reference: float | None = None,
    threshold: float = 3.0,
    target_error: float = 0.02,
    on_failure: OnFailure = "raise",
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> Sensitivity:
    """A Bayes factor as a curve over the slab's scale, or over any other prior hyperparameter.

    For PyMC models the one fit is reweighted, and a model is refitted only where the weights fail.

    Parameters
    ----------
    result : BayesFactor, Selection or callable
        From a default test, `point_null`, `region_test`, `bayes_factor` or `select`; or any
        function from a value to such a result, which is called for each value.
    values : array_like, optional
        By default, 31 from a tenth to ten times the value that the analysis used.
    over : str or list of str, optional
        For PyMC models: the free variables whose prior to vary, or one scalar ``pm.Data``. The
        default is the tested variable. It is varied in every model that has it.
    parameter : str, optional
        Which parameter of that prior, such as ``"nu"``. The default is its scale. If the elements
        have different ones, ``values`` are factors on them all.
    reference : float, optional
        For a function: the value that the analysis uses. The default is the middle one.
    threshold : float
        The Bayes factor, either way, that counts as a conclusion.
    target_error : float
        A model is refitted where reweighting would add more than this to the error.
    on_failure, random_seed, progressbar
        As for `evidence`.

    Examples
    --------
    >>> curve = bft.sensitivity(bft.ttest_from_stats(3.5, 30), [0.2, 0.707, 1, 2])
    >>> curve.bf.round(1).tolist()
    [16.8, 22.9, 20.4, 13.0]
    """
    one_of("on_failure", on_failure, ON_FAILURE)
    if positive_number("threshold", threshold) < 1:
        raise InputError(f"threshold is a Bayes factor either way, so at least 1, not {threshold}.")
    if reference is not None and not callable(result):
        raise InputError("reference is for a function. A result holds the value that it used.")
    if isinstance(result, BayesFactor) and not isinstance(result.source, ScaleSource):
        settings = positive_number("target_error", target_error), as_generator(random_seed)
        found = _of_models(result, values, over, parameter, *settings, progressbar)
    elif over is not None or parameter is not None:
        raise InputError(
            "over and parameter are for Bayes factors of PyMC models. Here the slab's scale is "
            "varied; for anything else, pass a function from the value to the result."
        )
    elif isinstance(result, BayesFactor):
        found = _about(result) | _in_one_call(cast(ScaleSource, result.source), values)
    elif isinstance(result, ScaleSource):
        name, used = result.slab_scale
        grid = _grid(values, used, floor=2.0 if name == "a" else 0.0)  # hyper-g needs a > 2
        found = _of_calls(result.with_slab_scale, grid, result, progressbar)
        found |= {"parameter": f"the slab's {name}", "reference": used}
    elif callable(result) and values is not None:
        grid = _grid(values, 1.0)
        middle = grid[len(grid) // 2]
        used = float(middle if reference is None else as_floats("reference", reference))
        found = _of_calls(result, grid, result(used), progressbar)
        found |= {"parameter": "the function's argument", "reference": used}
    else:
        raise InputError(
            "sensitivity takes a Bayes factor, a selection, or a function with values=, not a "
            f"{type(result).__name__} alone. For two fits, call bft.bayes_factor first."
        )
    new_checks = found.pop("checks")
    enforce(new_checks, on_failure)
    inherited = (check for check in found["result"].checks if not check.passed)
    return Sensitivity(threshold=threshold, checks=(*inherited, *new_checks), **found)


def _in_one_call(source: ScaleSource, values: ArrayLike | None) -> dict[str, Any]:
    name, used = source.slab_scale
    grid = positive("values", _grid(values, used))
    curve = source.with_slab_scale(grid)
    return {
        "parameter": name,
        "reference": used,
        "values": grid,
        "log_bf": curve.log_bf,
        "error": curve.error,
        "methods": ("computed",) * len(grid),
        "checks": curve.checks,
    }


def _of_models(
    result: BayesFactor, values: ArrayLike | None, over: Any, parameter: str | None, *settings: Any
) -> dict[str, Any]:
    from pymc_bftest.design.prior_sensitivity import models  # imports PyMC

    about = _about(result)
    with_models = result.evidences and all(e.model is not None for e in result.evidences)
    if not with_models and (result.evidences or result.source is None):
        raise InputError(
            "A result that was saved or pickled no longer holds its test or models. Compute it "
            "again, and pass that."
        )
    if result.bound:
        raise InputError("This Bayes factor is only a bound, so it has no curve. Widen a region.")
    hyperparameter = models.read_hyperparameter(result, over, parameter)
    grid = _grid(values, hyperparameter.reference)
    if hyperparameter.is_scale:
        positive("values", grid)
    points = models.curve(result, grid, models.Run(hyperparameter, *settings))
    return about | {
        "parameter": hyperparameter.description,
        "reference": hyperparameter.reference,
        "values": grid,
        "log_bf": np.array([point.log_value for point in points]),
        "error": np.array([point.error for point in points]),
        "methods": tuple(point.method for point in points),
        "checks": _failed(grid, [point.checks for point in points]),
    }


def _of_calls(
    call: Callable[[float], Any], grid: FloatArray, base: Any, progressbar: bool
) -> dict[str, Any]:
    about, rows, checks = _about(base), [], []
    with progress("Sensitivity", len(grid), enabled=progressbar) as advance:
        for value in grid.tolist():
            result = call(value)
            if isinstance(result, BayesFactor):
                rows.append((result.log_bf, result.error, result.bound is not None))
            else:
                parts = (result.log_bf, result.log_bf_error, result.bound)
                rows.append(tuple(part.to_numpy()[_candidates(base)] for part in parts))
            checks.append(result.checks)
            advance(1)
    log_bf, error, bound = map(np.array, zip(*rows, strict=True))
    bound = bound.astype(bool)  # a selection says "lower", "upper" or ""
    return about | {
        "values": grid,
        "log_bf": log_bf,
        "error": error,
        "bound": bound if bound.any() else None,
        "methods": ("refitted",) * len(grid),
        "checks": _failed(grid, checks),
    }


def _about(result: Any) -> dict[str, Any]:
    """What a curve repeats of the analysis itself."""
    if isinstance(result, BayesFactor):
        if np.ndim(result.log_bf):
            raise InputError(
                "This result holds an array of tests, and a curve is for one. For many, give the "
                "test an array of scales that broadcasts against them."
            )
        return {
            "result": replace(result, sensitivity=None),
            "reference_log_bf": float(result.log_bf),
            "numerator": result.alternative.name,
            "denominator": result.null.name,
            "prior_odds": result.prior_odds,
        }
    if not isinstance(result, ScaleSource):
        raise InputError(
            f"The function must give a Bayes factor or a selection, not a {type(result).__name__}."
        )
    selection: Any = result
    free = _candidates(result)
    prior = selection.prior_inclusion.to_numpy()[free]
    return {
        "result": result,
        "reference_log_bf": selection.log_bf.to_numpy()[free],
        "numerator": "included",
        "denominator": "excluded",
        "prior_odds": prior / (1 - prior),
        "terms": tuple(selection.log_bf.index[free]),
    }


def _candidates(selection: Any) -> np.ndarray:
    """A term that is forced in has no Bayes factor."""
    return selection.log_bf.notna().to_numpy()


def _grid(values: ArrayLike | None, used: float, floor: float = 0.0) -> FloatArray:
    if values is None and used <= floor:
        raise InputError(f"No default range follows from the value used, {used:g}. Give values=.")
    if values is None:
        return floor + (used - floor) * np.logspace(-1, 1, N_VALUES)
    grid = np.unique(as_floats("values", values))
    if not len(grid):
        raise InputError("values is empty. Leave it out for the default range.")
    if len(grid) > MOST_GRID_VALUES:
        raise LimitError(f"values has {len(grid):,} entries; the limit is {MOST_GRID_VALUES:,}.")
    return grid


def _failed(grid: FloatArray, checks: Sequence[Sequence[Check]]) -> tuple[Check, ...]:
    """The first few checks that failed, each named by its value."""
    failed = [
        replace(check, name=f"at {value:.4g}, {check.name}")
        for value, own in zip(grid, checks, strict=True)
        for check in own
        if not check.passed
    ]
    return tuple(failed[:5])
