"""Bayes factors between two models, and posterior probabilities over many."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from pymc_bftest.arguments import RandomSeed, as_floats, positive_number
from pymc_bftest.comparison.fits import comparable_evidences, named_checks, options_from
from pymc_bftest.errors import InputError
from pymc_bftest.estimators.estimate import combined_errors
from pymc_bftest.model_priors import ModelPrior
from pymc_bftest.results import BayesFactor, Comparison, Evidence, Hypothesis, enforce
from pymc_bftest.tabular import has_labels, labelled


def bayes_factor(
    alternative: Any,
    null: Any,
    prior_odds: float = 1.0,
    *,
    names: Sequence[str] = ("alternative", "null"),
    assume_same_data: bool = False,
    cores: int = 1,
    random_seed: RandomSeed = None,
    **evidence_kwargs: Any,
) -> BayesFactor:
    """The evidence for ``alternative`` over ``null``.

    Parameters
    ----------
    alternative, null : pymc.Model, (model, idata) or Evidence
        The numerator and the denominator. They must observe the same data.
    prior_odds : float, default 1
        Of the alternative over the null.
    names : pair of str
        What to call them in the output.
    assume_same_data : bool, default False
        Skip the comparison of the observed data, where you have accounted for a difference.
    cores : int, default 1
        Estimate the models in this many processes. The answer does not depend on it.
    random_seed : int or Generator, optional
    **evidence_kwargs
        For `evidence`, such as ``method``, ``target_error`` (for each model) and ``on_failure``.

    Examples
    --------
    >>> y = [0.9, 1.4, 0.3, 1.8]
    >>> with pm.Model() as effect:
    ...     _ = pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=y)
    >>> with pm.Model() as no_effect:
    ...     _ = pm.Normal("y", 0, 1, observed=y)
    >>> round(bft.bayes_factor(effect, no_effect).bf, 3)
    3.1
    """
    prior_odds = positive_number("prior_odds", prior_odds)
    if isinstance(names, str) or len(names) != 2 or names[0] == names[1]:
        raise InputError(f"names must be two different names, not {names!r}.")
    options = options_from(evidence_kwargs)
    fits = dict(zip(map(str, names), (alternative, null), strict=True))
    evidences, notes = comparable_evidences(fits, options, assume_same_data, cores, random_seed)
    _require_possible(evidences)
    top, bottom = evidences.values()
    bound = top.error_is_bound or bottom.error_is_bound
    # An evidence saved by version 0.1.0 does not name its sources.
    sources = [e.error_sources or ({"unnamed": e.error} if e.error else {}) for e in (top, bottom)]
    sides = [Hypothesis(name=name, priors=each.priors) for name, each in evidences.items()]
    result = BayesFactor(
        log_bf=top.log_evidence - bottom.log_evidence,
        error=top.bound + bottom.bound if bound else math.hypot(top.error, bottom.error),
        error_is_bound=bound,
        error_sources={} if bound else combined_errors(*sources),
        alternative=sides[0],
        null=sides[1],
        prior_odds=prior_odds,
        method=" and ".join(dict.fromkeys([top.method, bottom.method])),
        description=" ".join(f"{name}: {each.description}" for name, each in evidences.items()),
        n_observations=top.observations.size,
        evidences=(top, bottom),
        checks=named_checks(evidences),
        notes=notes,
    )
    _enforce_new(evidences, fits, options.on_failure)
    return result


def compare(
    fits: Mapping[str, Any],
    prior: Mapping[str, float] | Sequence[float] | ModelPrior | None = None,
    *,
    terms: Mapping[str, Collection[str]] | None = None,
    assume_same_data: bool = False,
    cores: int = 1,
    random_seed: RandomSeed = None,
    **evidence_kwargs: Any,
) -> Comparison:
    """Posterior probabilities of several models of the same data.

    Parameters
    ----------
    fits : dict
        By name, each a model, a ``(model, idata)`` pair or an `Evidence`.
    prior : dict, list or ModelPrior, optional
        Prior weights by name or in order, which are scaled to sum to 1; equal by default. One of
        `model_priors` weighs each model by its number of terms.
    terms : dict, optional
        The terms that each model has, for a `model_priors` prior and for `Comparison.inclusion`.
        By default they are its free variables.
    assume_same_data, cores, random_seed, **evidence_kwargs
        As for `bayes_factor`.

    Examples
    --------
    >>> def coin(a):
    ...     with pm.Model() as model:
    ...         pm.Binomial("heads", n=20, p=pm.Beta("p", a, a), observed=17)
    ...     return model
    >>> table = bft.compare({"nearly fair": coin(20), "any bias": coin(1)}, random_seed=1).summary()
    >>> table["weight"].round(2).to_dict()
    {'any bias': 0.91, 'nearly fair': 0.09}
    """
    if not isinstance(fits, Mapping) or len(fits) < 2:
        raise InputError(
            'fits must be a dict of two or more models, such as {"null": m0, "linear": m1}.'
        )
    named = _by_name("fits", fits, [str(name) for name in fits])
    options = options_from(evidence_kwargs)
    weights = None if isinstance(prior, ModelPrior) else _given_weights(prior, list(named))
    stated = None if terms is None else _by_name("terms", terms, list(named))
    evidences, notes = comparable_evidences(named, options, assume_same_data, cores, random_seed)
    held = {
        name: (each,) if isinstance(each, str) else tuple(map(str, each))
        for name, each in (stated or {name: e.priors for name, e in evidences.items()}).items()
    }
    if isinstance(prior, ModelPrior):
        weights, words = _weights_by_size(prior, held)
        notes += (words,)
    assert weights is not None
    _require_possible({name: e for name, e in evidences.items() if weights[name] > 0})
    _enforce_new(evidences, named, options.on_failure)
    return Comparison(
        evidences=evidences, prior=weights, terms=held, checks=named_checks(evidences), notes=notes
    )


def _enforce_new(evidences: Mapping[str, Evidence], fits: dict[str, Any], on_failure: Any) -> None:
    """An Evidence that comes in unreliable was accepted when it was made, and stays marked."""
    enforce(named_checks({k: e for k, e in evidences.items() if fits[k] is not e}), on_failure)


def _require_possible(evidences: Mapping[str, Evidence]) -> None:
    if all(each.log_evidence == -math.inf for each in evidences.values()):
        raise InputError(
            f"The data have probability zero under each of {list(evidences)}. Check them with "
            "model.debug()."
        )


def _by_name(argument: str, values: Any, names: list[str]) -> dict[str, Any]:
    by_name = {str(name): value for name, value in values.items()}
    if sorted(by_name) != sorted(names):
        raise InputError(
            f"{argument} must have one entry for each of {names}, but has {list(values.keys())}."
        )
    return {name: by_name[name] for name in names}


def _given_weights(prior: Any, names: list[str]) -> dict[str, float]:
    prior = prior if isinstance(prior, Mapping) else labelled("prior", prior)
    if isinstance(prior, Mapping) or (isinstance(prior, pd.Series) and has_labels(prior.index)):
        prior = list(_by_name("prior", prior, names).values())
    weights = np.ones(len(names)) if prior is None else as_floats("prior", prior)
    if weights.shape != (len(names),) or (weights < 0).any() or not weights.any():
        raise InputError(
            f"prior must be {len(names)} weights, none negative and not all zero, not "
            f"{weights.tolist()}."
        )
    return dict(zip(names, (weights / weights.sum()).tolist(), strict=True))


def _weights_by_size(
    prior: ModelPrior, terms: Mapping[str, tuple[str, ...]]
) -> tuple[dict[str, float], str]:
    sets = [set(each) for each in terms.values()]
    optional = set.union(*sets) - set.intersection(*sets)
    log_weights = prior.log_model_prior(len(optional))[[len(each & optional) for each in sets]]
    if not np.isfinite(log_weights).any():
        raise InputError(
            f"{prior!r} gives every model in the table probability zero. Allow their sizes."
        )
    words = (
        f"Model prior: {prior.describe(len(optional))}, over the terms {sorted(optional)}, scaled "
        "to sum to 1 over this table."
    )
    return dict(zip(terms, special.softmax(log_weights).tolist(), strict=True)), words
