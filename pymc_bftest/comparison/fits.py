"""Turns the fits that a user names into evidences that can be compared."""

from collections.abc import Mapping
from dataclasses import fields, replace
from difflib import get_close_matches
from typing import Any

import joblib

from pymc_bftest.arguments import RandomSeed, as_generator
from pymc_bftest.comparison.marginal_likelihood import Job, Options
from pymc_bftest.errors import BFTestError, DataMismatchError, ImproperPriorError, InputError
from pymc_bftest.graph.prepare import as_pymc_model, is_model
from pymc_bftest.results import Check, Evidence, Observations
from pymc_bftest.results.numbers import quoted


def options_from(keywords: Mapping[str, Any]) -> Options:
    known = [field.name for field in fields(Options)]
    for name in keywords.keys() - known:
        close = get_close_matches(name, known, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"bft.evidence takes {', '.join(known)}."
        raise InputError(f"{name!r} is not a keyword here. {hint}")
    return Options(**{name: value for name, value in keywords.items() if value is not None})


def comparable_evidences(
    fits: Mapping[str, Any],
    options: Options,
    *,
    assume_same_data: bool,
    cores: int,
    random_seed: RandomSeed,
) -> tuple[dict[str, Evidence], tuple[str, ...]]:
    """Each fit's evidence, and notes on the comparison. Every refusal that can come first does."""
    pairs = {
        name: as_pair(name, fit) for name, fit in fits.items() if not isinstance(fit, Evidence)
    }
    seeds = dict(
        zip(fits, as_generator(random_seed).integers(2**31, size=len(fits)).tolist(), strict=True)
    )
    own = own_options({name: model for name, (model, _) in pairs.items()}, options)
    jobs = {
        name: in_model(name, Job, *pair, own[name], seeds[name]) for name, pair in pairs.items()
    }

    described = {name: jobs[name].prepared if name in jobs else fit for name, fit in fits.items()}
    notes = [*same_improper_priors(described)]
    if assume_same_data:
        notes.append("The user declared that the models describe the same data.")
    else:
        notes += _same_data({name: each.observations for name, each in described.items()})

    run = joblib.Parallel(n_jobs=min(cores, max(len(jobs), 1)))
    results = run(joblib.delayed(in_model)(name, Job.run, job) for name, job in jobs.items())
    # A result from another process comes without its model.
    done = {name: replace(r, model=pairs[name][0]) for name, r in zip(jobs, results, strict=True)}
    evidences = {name: done.get(name, fit) for name, fit in fits.items()}
    notes += [f"{name}: {note}" for name, each in evidences.items() for note in each.notes]
    return evidences, tuple(notes)


def named_checks(evidences: Mapping[str, Evidence]) -> tuple[Check, ...]:
    return tuple(
        replace(check, name=f"'{name}' {check.name}")
        for name, evidence in evidences.items()
        for check in evidence.checks
    )


def as_pair(name: str, fit: Any) -> tuple[Any, Any]:
    if is_model(fit):
        return fit, None
    if isinstance(fit, tuple | list) and len(fit) == 2 and is_model(fit[0]) != is_model(fit[1]):
        return (fit[0], fit[1]) if is_model(fit[0]) else (fit[1], fit[0])
    raise InputError(
        f"'{name}' is a {type(fit).__name__}. A fit is a model, a (model, idata) pair, or an "
        "Evidence; draws alone do not hold the model's density."
    )


def own_options(models: Mapping[str, Any], options: Options) -> dict[str, Options]:
    """Each model gets the declarations about its own variables."""
    variables = {name: as_pymc_model(model).named_vars for name, model in models.items()}
    normalized = [options.normalized] if isinstance(options.normalized, str) else options.normalized
    for declared in (*options.potentials, *normalized):
        if not any(declared in names for names in variables.values()):
            raise InputError(
                f"'{declared}' is declared, but no model to be estimated has that variable."
            )
    return {
        name: replace(
            options,
            potentials={k: role for k, role in options.potentials.items() if k in names},
            normalized=[k for k in normalized if k in names],
        )
        for name, names in variables.items()
    }


def in_model(name: str, function: Any, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except BFTestError as refusal:
        refusal.args = (f"In model '{name}': {refusal}",)
        raise


def _same_data(observations: Mapping[str, Observations]) -> list[str]:
    (first, reference), *others = observations.items()
    notes = []
    for name, other in others:
        if any(not each.size and each.potential_digests for each in (reference, other)):
            if _possible_outcomes(reference) & _possible_outcomes(other):
                notes.append(
                    f"A Potential does not say what its outcome is. '{first}' and '{name}' hold at "
                    "least one array of data in common."
                )
                continue
            cause = f"'{first}' and '{name}' share no array of data. Fit both to the same rows."
        elif other.size != reference.size:
            cause = (
                f"'{first}' has {reference.size} observed values {reference.sizes} and '{name}' "
                f"has {other.size} {other.sizes}. Fit both to the same rows, in the same form (not "
                "counts in one and trials in the other)."
            )
        elif other.digest != reference.digest:
            cause = (
                f"'{first}' {list(reference.sizes)} and '{name}' {list(other.sizes)} observe "
                "different values. Model the same outcome on the same scale: LogNormal for y, not "
                "Normal for log y."
            )
        elif other.n_discrete != reference.n_discrete:
            cause = (
                f"'{first}' gives {reference.n_discrete} of the values a probability and '{name}' "
                f"gives {other.n_discrete}; the rest get a density, which depends on the units. "
                "Make both likelihoods discrete, or both continuous."
            )
        else:
            if other.ordered_digest != reference.ordered_digest:
                notes.append(f"'{first}' and '{name}' observe the same values in different orders.")
            continue
        raise DataMismatchError(
            f"The models' data differ: {cause} If you have accounted for the difference, as with a "
            "Jacobian in a likelihood Potential, pass assume_same_data=True."
        )
    return notes


def _possible_outcomes(observations: Observations) -> set[str]:
    return {observations.digest} if observations.size else set(observations.potential_digests)


def same_improper_priors(described: Mapping[str, Any]) -> list[str]:
    priors = {
        name: {v: each.priors[v] for v in each.shared_improper} for name, each in described.items()
    }
    (first, reference), *others = priors.items()
    for name, other in others:
        if other != reference:
            raise ImproperPriorError(
                f"An improper prior's constant cancels only if every model has it, but '{first}' "
                f"has {reference or 'none'} and '{name}' has {other or 'none'}. Give the variables "
                "that differ proper priors."
            )
    names = quoted(reference)
    return (
        [f"The improper prior on {names} is shared, so its constant cancels."] if reference else []
    )
