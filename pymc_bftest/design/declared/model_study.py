"""Simulates the Bayes factor between two models, which are read once and then given new data."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm

from pymc_bftest.audit.declarations import Declarations
from pymc_bftest.audit.model_audit import Audit
from pymc_bftest.audit.statements import likelihood_of, priors_of
from pymc_bftest.comparison.evidence_job import EvidenceJob, EvidenceOptions
from pymc_bftest.comparison.fits import in_model, own_options, same_improper_priors
from pymc_bftest.design.callables import name_of, read_bayes_factor
from pymc_bftest.design.declared.model_rates import project, rate_between, replicates_for
from pymc_bftest.design.rates import Theory
from pymc_bftest.design.simulation.forward import Simulator, effective
from pymc_bftest.design.simulation.observed import (
    Data,
    observed_data,
    observing,
    refill,
    require_plain_data,
)
from pymc_bftest.design.simulation.replicates import is_start_of, leading
from pymc_bftest.design.studies import SIDES, Batch, OneAtATime, Outcomes, Study
from pymc_bftest.errors import (
    BFTestError,
    DataMismatchError,
    DiagnosticError,
    InputError,
    UnsupportedModelError,
)
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.results import Hypothesis
from pymc_bftest.results.checks import failures
from pymc_bftest.results.numbers import listed

#: Reading the models again costs about as much as three data sets, so a batch holds far more.
MODEL_BATCH_SIZE = 50


@dataclass(frozen=True)
class DataSource:
    """The model that makes the data, and the values at which some of its variables are held."""

    model: pm.Model
    given: dict[str, Any]


class ModelStudy(Study):
    """``models`` and ``sources`` are by sample size."""

    def __init__(
        self,
        models: Mapping[int, tuple[pm.Model, pm.Model]],
        sources: Mapping[int, DataSource],
        options: EvidenceOptions,
        test: Callable[[Any], Any] | None,
        regime: str,
        true_side: str | None,
        truth: str,
    ) -> None:
        self.models, self.sources, self.test, self._regime = models, sources, test, regime
        self.true_side, self._smallest, self._largest = true_side, min(models), max(models)
        self._options, pair = options, models[self._largest]
        self.options = list(own_options(dict(zip(SIDES, pair, strict=True)), options).values())
        how = f'method="{options.method}"' if test is None else f"the function {name_of(test)}"
        self.title = f"a pair of models, by {how}"
        self.alternative, self.null = self._hypotheses(self._largest)
        for n in models:
            _require_same_observations(*models[n], sources[n].model)
        simulator = self.simulator(sources[self._largest])
        drawn = f"; {', '.join(simulator.drawn)} drawn from the prior" if simulator.drawn else ""
        self.truth = truth + drawn

    def batch_size(self, n_sims: int) -> int:
        return MODEL_BATCH_SIZE

    def run(self, batch: Batch) -> Outcomes:
        return _Worker(self, batch.looks[-1]).run(batch)

    def simulator(self, source: DataSource) -> Simulator:
        audit = self._audit(source.model)
        require_plain_data(audit)
        return Simulator(audit, source.given)

    def _audit(self, model: pm.Model) -> Audit:
        def own(names: Iterable[str]) -> list[str]:
            return [name for name in names if name in model.named_vars]

        declared = self._options.declarations
        roles = {name: declared.potentials[name] for name in own(declared.potentials)}
        return Audit(
            model, Declarations(roles, own(declared.normalized), own(declared.shared_improper))
        )

    def _hypotheses(self, n: int) -> list[Hypothesis]:
        hypotheses, improper = [], {}
        for side, model in zip(SIDES, self.models[n], strict=True):
            audit = in_model(side, self._audit, model)
            in_model(side, require_plain_data, audit)
            priors = priors_of(audit)
            improper[side] = {rv.name: priors[rv.name] for rv in audit.shared}
            hypotheses.append(Hypothesis(name=side, priors=priors | likelihood_of(audit)))
        self.notes = tuple(same_improper_priors(improper))
        return hypotheses

    def require_nested_samples(self) -> None:
        _, data = self.simulator(self.sources[self._largest])(np.random.default_rng(0))
        for n, pair in self.models.items():
            for side, small, large in zip(SIDES, pair, self.models[self._largest], strict=True):
                if not is_start_of(small, large, data):
                    raise InputError(
                        f"The {side} at n = {n:,} is not the first part of the one at n = "
                        f"{self._largest:,}, so they are not one growing study. Make the "
                        "predictors once, for the largest n, and give each model their first rows."
                    )

    def theory(self, rng: np.random.Generator) -> Theory:
        try:
            return self._theory(rng)
        except BFTestError as obstacle:
            return Theory.unknown(self._regime, str(obstacle).rstrip("."))

    def _theory(self, rng: np.random.Generator) -> Theory:
        n, pair, source = self._largest, self.models[self._largest], self.sources[self._largest]
        small_pair, earlier = self.models[self._smallest], self.sources[self._smallest]
        latent = [_latent_effects(*both) for both in zip(small_pair, pair, strict=True)]
        for small, large, names in zip(small_pair, pair, latent, strict=True):
            before, after = priors_of(self._audit(small)), priors_of(self._audit(large))
            if changed := [k for k in after if k not in names and before.get(k) != after[k]]:
                raise UnsupportedModelError(f"the prior of '{changed[0]}' changes with n")
        if self._regime == "local":  # in the limit the null is true
            shared = {k: value for k, value in source.given.items() if k in pair[1].named_vars}
            earlier, source = DataSource(small_pair[1], shared), DataSource(pair[1], shared)
        growing = _latent_effects(earlier.model, source.model)
        if any(not np.array_equal(x, earlier.given[k]) for k, x in source.given.items()):
            raise UnsupportedModelError("the truth changes with n")
        parameters, data = self.simulator(source)(rng)
        drawn = {name: value for name, value in parameters.items() if name not in growing}
        varies = UnsupportedModelError(f"it depends on {listed(drawn)}, which truth does not set")
        if drawn and self._regime == "fixed":
            raise varies
        draw = self.simulator(replace(source, given=effective(source.model, source.given | drawn)))
        sizes = [b.size for b in ModelDensity(pair[0]).blocks if b.name not in latent[0]]
        count = replicates_for(sum(x.size for x in data.values()), sum(sizes), latent=any(latent))
        datasets = [draw(rng)[1] for _ in range(count)]
        above, below = (project(m, datasets, k, rng) for m, k in zip(pair, latent, strict=True))
        theory = rate_between(above, below, n)
        if drawn and theory.against == "n":
            raise varies
        return theory


def _latent_effects(small: pm.Model, large: pm.Model) -> list[str]:
    """The variables whose size grows with n, which do not count as parameters."""
    before = {block.name: block.shape for block in ModelDensity(small).blocks}
    return [b.name for b in ModelDensity(large).blocks if before.get(b.name) != b.shape]


def _require_same_observations(alternative: pm.Model, *others: pm.Model) -> None:
    def layout(model: pm.Model) -> dict[str, str]:
        kinds = {rv.name: "float" in rv.type.dtype for rv in model.observed_RVs}
        return {
            name: f"{'continuous' if kinds[name] else 'discrete'}, of shape {values.shape}"
            for name, values in observed_data(model).items()
        }

    for role, other in zip(("null", "truth"), others, strict=True):
        if layout(other) != layout(alternative):
            raise DataMismatchError(
                f"The alternative observes {layout(alternative)} and the {role} {layout(other)}. "
                "Give them observed variables of the same names, shapes and kinds."
            )


class _Worker(OneAtATime):
    """One batch's own copies, so that batches can share a process."""

    def __init__(self, study: ModelStudy, largest: int) -> None:
        self._study, self._draw = study, study.simulator(study.sources[largest])
        self._shapes: dict[int, dict[str, tuple[int, ...]]] = {}
        self._jobs: dict[int, list[EvidenceJob]] = {}

    def simulate(self, rng: np.random.Generator, n: int) -> Data:
        return self._draw(rng)[1]

    def analyse(self, data: Data, n: int, rng: np.random.Generator) -> dict[str, float]:
        study = self._study
        if n not in self._shapes:
            self._shapes[n] = {k: x.shape for k, x in observed_data(study.models[n][0]).items()}
        seen = {name: leading(data[name], shape) for name, shape in self._shapes[n].items()}
        if study.test is not None:
            return read_bayes_factor(study.test(seen))
        if n not in self._jobs:
            pairs = zip(study.models[n], study.options, strict=True)
            self._jobs[n] = [EvidenceJob(observing(m, seen), None, o, 0) for m, o in pairs]
        for job in self._jobs[n]:
            refill(job.prepared.model, seen)
        top, bottom = (job.rerun(rng) for job in self._jobs[n])
        if failed := failures((*top.checks, *bottom.checks)):
            raise DiagnosticError(failed)
        log_bf = top.log_evidence - bottom.log_evidence
        return {"log_bf": log_bf, "error": math.hypot(top.error, bottom.error)}
