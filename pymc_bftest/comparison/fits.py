"""Turns the fits that a user names into evidences that can be compared."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import joblib

from pymc_bftest.arguments import RandomSeed, as_generator, flag, known_keywords, whole_number
from pymc_bftest.comparison.evidence_job import EvidenceJob, EvidenceOptions
from pymc_bftest.comparison.same_data import Compared, check_same_data
from pymc_bftest.errors import BFTestError, ImproperPriorError, InputError
from pymc_bftest.model.intake import as_pymc_model, is_model
from pymc_bftest.numerics.budget import DEFAULT_ERROR
from pymc_bftest.numerics.collector import few_full_collections
from pymc_bftest.results import Check, Evidence
from pymc_bftest.results.numbers import listed

#: Up to this many models each get the precision of a single evidence.
FULL_PRECISION = 4
LARGEST_SHARED_ERROR = 0.005


def options_from(keywords: Mapping[str, Any]) -> EvidenceOptions:
    known_keywords(keywords, [field.name for field in fields(EvidenceOptions)])
    return EvidenceOptions(**{name: value for name, value in keywords.items() if value is not None})


@few_full_collections()
def comparable_evidences(
    fits: Mapping[str, Any],
    options: EvidenceOptions,
    assume_same_data: bool,
    cores: int,
    random_seed: RandomSeed,
) -> tuple[dict[str, Evidence], tuple[str, ...]]:
    """Each fit's evidence, and notes. Every model is audited and compared before any is run."""
    assume_same_data = flag("assume_same_data", assume_same_data)
    cores = whole_number("cores", cores)
    pairs = {k: as_pair(k, fit) for k, fit in fits.items() if not isinstance(fit, Evidence)}
    drawn = as_generator(random_seed).integers(2**31, size=len(fits)).tolist()
    seeds = dict(zip(fits, drawn, strict=True))
    own = own_options({name: model for name, (model, _) in pairs.items()}, options)
    error = shared_error(len(pairs))
    jobs = {k: in_model(k, EvidenceJob, *fit, own[k], seeds[k], error) for k, fit in pairs.items()}

    described = {name: jobs[name].prepared if name in jobs else fit for name, fit in fits.items()}
    improper = {k: {v: x.priors[v] for v in x.shared_improper} for k, x in described.items()}
    notes = same_improper_priors(improper)
    if assume_same_data:
        notes.append("The user declared that the models describe the same data.")
    else:
        sides = [Compared(k, v.observations, v.likelihood, v.model) for k, v in described.items()]
        notes += check_same_data(sides)

    calls = [joblib.delayed(in_model)(name, EvidenceJob.run, job) for name, job in jobs.items()]
    results = joblib.Parallel(n_jobs=min(cores, max(len(jobs), 1)))(calls)
    # A result from another process comes without its model.
    done = {
        name: replace(r, model=pairs[name][0], sample_kwargs=options.sample_kwargs)
        for name, r in zip(jobs, results, strict=True)
    }
    evidences = {name: done.get(name, fit) for name, fit in fits.items()}
    notes += [f"{name}: {note}" for name, each in evidences.items() for note in each.notes]
    return evidences, tuple(notes)


def shared_error(count: int) -> float:
    """Where each of so many integrals stops by default, so that they share the work of a few."""
    return min(DEFAULT_ERROR * max(count / FULL_PRECISION, 1) ** 2, LARGEST_SHARED_ERROR)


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


def own_options(models: Mapping[str, Any], options: EvidenceOptions) -> dict[str, EvidenceOptions]:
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
    """Calls the function, and puts the model's name in any refusal."""
    try:
        return function(*arguments)
    except BFTestError as refusal:
        refusal.args = (f"In model '{name}': {refusal}",)
        raise


def same_improper_priors(priors: Mapping[str, Mapping[str, str]]) -> list[str]:
    """Refuses unless each model has the same improper priors; returns a note on any."""
    (first, reference), *others = priors.items()
    for name, other in others:
        if other != reference:
            raise ImproperPriorError(
                f"An improper prior's constant cancels only if every model has it, but '{first}' "
                f"has {reference or 'none'} and '{name}' has {other or 'none'}. Give the variables "
                "that differ proper priors."
            )
    note = f"The improper prior on {listed(reference)} is shared, so its constant cancels."
    return [note] if reference else []
