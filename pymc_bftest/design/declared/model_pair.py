"""Any two PyMC models as a declared design."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from pymc_bftest.comparison.fits import options_from
from pymc_bftest.design.callables import name_of
from pymc_bftest.design.declared.model_study import DataSource, ModelStudy
from pymc_bftest.design.simulation.observed import observed_data
from pymc_bftest.design.studies import Declared, Study, at_size, is_prior
from pymc_bftest.errors import InputError
from pymc_bftest.model.intake import as_pymc_model, is_model

#: An error of this size in a log evidence changes no probability in a design.
EVIDENCE_TARGET_ERROR = 0.02


class ModelPair(Declared):
    """The Bayes factor between two PyMC models, for `design_analysis` and `calibrate`.

    Each model is built once for each n, and simulated data take the place of its observations.
    So nothing else in it, such as a prior's scale, may be computed from the observed values.

    ``truth`` is a dict of values for the alternative's variables, or under ``regime="null"`` for
    the null's; those left out are drawn from their priors, and "prior" leaves out all. Under
    ``regime="local"`` the values of the variables that the null lacks are divided by √n. ``truth``
    may also be a third model, or a function of n that returns one, to make data that neither fits.

    Parameters
    ----------
    alternative, null : pymc.Model, or a function of n that returns one
        With the same observed variables; zeros will do as their data. Or give one function that
        returns both models, which keeps their predictors the same.
    test : callable, optional
        In place of `bayes_factor`. It gets a dict of the observed variables' values.
    **evidence_kwargs
        For `evidence`. Here ``target_error`` is 0.02 by default.

    Examples
    --------
    >>> def models(n):
    ...     with pm.Model() as effect:
    ...         pm.Normal("y", pm.Normal("mu"), observed=np.zeros(n))
    ...     with pm.Model() as no_effect:
    ...         pm.Normal("y", 0, observed=np.zeros(n))
    ...     return effect, no_effect
    >>> design = bft.design.ModelPair(models)
    >>> plan = bft.design_analysis(design, truth={"mu": 1}, n=[20, 40], n_sims=20, random_seed=1)
    >>> plan.rate.against, round(plan.rate.theory, 1)
    ('n', 0.5)
    """

    def __init__(
        self,
        alternative: Any,
        null: Any = None,
        *,
        test: Callable[[Any], Any] | None = None,
        **evidence_kwargs: Any,
    ) -> None:
        both = null is None and callable(alternative) and not is_model(alternative)
        if not both and not all(is_model(m) or callable(m) for m in (alternative, null)):
            raise InputError(
                "Give the alternative and the null, each a model or a function of n that returns "
                "one, or give one function that returns both."
            )
        if test is not None and not callable(test):
            raise InputError(f"test must be a function of the data, not {test!r}.")
        self._given, self._test = [alternative] if both else [alternative, null], test
        options = options_from({"target_error": EVIDENCE_TARGET_ERROR} | evidence_kwargs)
        if options.method == "laplace" and "target_error" not in evidence_kwargs:
            options = replace(options, target_error=None)
        # The simulations are what runs in parallel.
        sample_kwargs = {"cores": 1, **options.sample_kwargs}
        self._options = replace(options, progressbar=False, sample_kwargs=sample_kwargs)

    @property
    def fixed_size(self) -> int | None:
        return _size_of(self._given)

    def under(self, truth: Any, regime: str, sizes: Sequence[int], *, sequential: bool) -> Study:
        if (size := _size_of([*self._given, truth])) is not None and list(sizes) != [size]:
            raise InputError(
                f"A model that is already built has one sample size, here n={size}. To try others, "
                "or to count n in another way, give a function of n that builds it."
            )
        models = {n: self._pair(n) for n in sizes}
        sources = {n: _source(truth, regime, n, *pair) for n, pair in models.items()}
        own = is_model(truth) or callable(truth)
        side = "null" if regime == "null" else None if own else "alternative"
        words = _truth_in_words(truth, regime, models[sizes[-1]][1])
        study = ModelStudy(models, sources, self._options, self._test, regime, side, words)
        if sequential:
            study.require_nested_samples()
        return study

    def _pair(self, n: int) -> tuple[pm.Model, pm.Model]:
        built = [_built(each, n) for each in self._given]
        if len(built) == 1 and isinstance(built[0], tuple | list):
            built = list(built[0])
        if len(built) != 2 or not all(map(is_model, built)):
            kinds = " and ".join(type(each).__name__ for each in built)
            raise InputError(f"At n = {n:,} there must be two models, not {kinds}. Return them.")
        return as_pymc_model(built[0]), as_pymc_model(built[1])


def _size_of(given: Sequence[Any]) -> int | None:
    """The number of observed values in the first that is a model, not a function."""
    for model in filter(is_model, given):
        return max(1, sum(x.size for x in observed_data(as_pymc_model(model)).values()))
    return None


def _built(given: Any, n: int) -> Any:
    return given if is_model(given) else given(n)


def _source(truth: Any, regime: str, n: int, alternative: pm.Model, null: pm.Model) -> DataSource:
    if is_model(truth) or callable(truth):
        if regime == "local" or not is_model(model := _built(truth, n)):
            raise InputError(
                'A function given as truth must return a model, under regime="fixed" or "null". '
                "For values that change with n, give a dict of functions."
            )
        return DataSource(as_pymc_model(model), {})
    if truth is not None and not is_prior(truth) and not hasattr(truth, "items"):
        raise InputError(
            f'truth must be a dict such as {{"b": 0.3}}, "prior", or a model, not {truth!r}.'
        )
    side, model = ("null", null) if regime == "null" else ("alternative", alternative)
    values = {name: at_size(value, n) for name, value in _values(truth).items()}
    known = [variable.name for variable in (*model.free_RVs, *model.deterministics)]
    if unknown := [name for name in values if name not in known]:
        raise InputError(f"truth sets {unknown[0]!r}, but the {side}'s variables are {known}.")
    if regime != "local":
        return DataSource(model, values)
    if not (tested := [name for name in values if name not in null.named_vars]):
        raise InputError(
            'Under regime="local", truth must give h for a variable that the null lacks.'
        )
    return DataSource(model, values | {name: np.divide(values[name], n**0.5) for name in tested})


def _values(truth: Any) -> Mapping[str, Any]:
    return {} if truth is None or is_prior(truth) else dict(truth.items())


def _truth_in_words(truth: Any, regime: str, null: pm.Model) -> str:
    if is_model(truth) or callable(truth):
        return "a model of its own" + ("" if is_model(truth) else f", from {name_of(truth)}")

    def setting(name: str, value: Any) -> str:
        shown = "a function of n" if callable(value) else np.array2string(np.asarray(value))
        return f"{name} = {shown}" + "/√n" * (regime == "local" and name not in null.named_vars)

    settings = ", ".join(setting(*item) for item in _values(truth).items())
    side = "the null" if regime == "null" else "the alternative"
    return f"{side} with {settings}" if settings else side
