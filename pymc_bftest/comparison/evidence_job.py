"""One model's evidence as a job, which is audited at once and can be run in another process."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import cloudpickle
import numpy as np

from pymc_bftest.arguments import RandomSeed, as_generator, one_of, positive_number, recorded_seed
from pymc_bftest.audit.prepare import Declarations, prepare
from pymc_bftest.errors import BFTestError, DiagnosticError, UnsupportedModelError
from pymc_bftest.estimators.estimate import Estimate, Source
from pymc_bftest.integration.integrator import Integrator
from pymc_bftest.integration.mcmc import Mcmc
from pymc_bftest.integration.routes import BRIDGE, LONGER_RUN, SMC
from pymc_bftest.numerics.budget import DEFAULT_ERROR, LARGEST_EVIDENCE_ERROR, Budget
from pymc_bftest.progress import progress
from pymc_bftest.results import Check, Evidence, OnFailure
from pymc_bftest.results.checks import ON_FAILURE

METHODS = ("auto", "analytic", "laplace", "bridge", "smc")


@dataclass(frozen=True, kw_only=True)
class EvidenceOptions:
    """The keywords of `evidence`, checked."""

    method: str = "auto"
    target_error: float | None = None
    effort: float = 1.0
    potentials: Mapping[str, str] = field(default_factory=dict)
    normalized: Sequence[str] = ()
    shared_improper: Sequence[str] = ()
    on_failure: OnFailure = "raise"
    sample_kwargs: Mapping[str, Any] = field(default_factory=dict)
    progressbar: bool = True

    def __post_init__(self) -> None:
        one_of("method", self.method, METHODS)
        one_of("on_failure", self.on_failure, ON_FAILURE)
        positive_number("effort", self.effort)
        if self.target_error is not None:
            positive_number("target_error", self.target_error)

    @classmethod
    def of(cls, evidence: Evidence) -> "EvidenceOptions":
        """For finding it again, quietly and at the default precision."""
        settings = evidence.settings
        return cls(
            effort=settings.get("effort", 1.0),
            potentials=settings.get("potentials", {}),
            normalized=settings.get("normalized", ()),
            shared_improper=evidence.shared_improper,
            sample_kwargs=evidence.sample_kwargs or {},
            progressbar=False,
        )

    @property
    def declarations(self) -> Declarations:
        return Declarations(self.potentials, self.normalized, self.shared_improper)


class EvidenceJob:
    """One model's evidence. Making the job audits the model, quickly; `run` does the work.

    ``default_error`` is where work stops if the options have no target.
    """

    def __init__(
        self,
        model: Any,
        idata: Any,
        options: EvidenceOptions,
        random_seed: RandomSeed,
        default_error: float = DEFAULT_ERROR,
    ) -> None:
        self._arguments = (model, idata, options, random_seed, default_error)
        self._default_error = default_error
        self._options, self._idata, self._seed = options, idata, random_seed
        self._rng = as_generator(random_seed)
        target_error = options.target_error or default_error
        with _refusing_on_failure():
            self.prepared = prepare(
                model, idata, options.declarations, rng=self._rng, target_error=target_error
            )

    def __reduce__(self) -> tuple[Any, ...]:
        # joblib's own pickler cannot take a PyMC model.
        return _job_from, (cloudpickle.dumps(self._arguments),)

    def run(self) -> Evidence:
        """The result, with any failed checks in it."""
        if (unusable := self.prepared.unusable_draws) is None:
            return self._run(may_sample=True)
        # New draws would fare no better, so the refusal stands unless the model needs none.
        try:
            result = self._run(may_sample=False)
        except BFTestError as refusal:
            raise unusable from refusal
        if not result.reliable:
            raise unusable
        note = f"The draws given were set aside, as the model needs none. {unusable.cause}"
        return replace(result, notes=(*result.notes, note), idata=None)

    def _run(self, *, may_sample: bool) -> Evidence:
        options, prepared, rng = self._options, self.prepared, self._rng
        from_priors = math.hypot(*(correction.error for correction in prepared.corrections))
        mcmc = Mcmc(prepared.sampled, rng, options.progressbar, options.sample_kwargs)
        with progress("Evidence", None, enabled=options.progressbar) as advance:
            target_error = self._own_share(from_priors)
            budget = Budget(
                target_error=target_error, effort=options.effort, announce=partial(advance, 0)
            )
            budget = replace(
                budget, default_error=self._default_error, advance=(work := _Tally(advance))
            )
            sampler = mcmc if may_sample else None
            integrator = Integrator(
                prepared.density, rng, budget, draws=prepared.draws, mcmc=sampler
            )
            with _refusing_on_failure():
                integral = integrator.integrate(options.method)
        estimate = integral.estimate.with_error(Source.PRIOR_MASS, from_priors)
        if math.isnan(estimate.log_value) or estimate.log_value == math.inf:
            raise DiagnosticError(
                f"The model's log density is {estimate.log_value}. Check the data and the "
                "parameters of each distribution with model.debug()."
            )
        log_evidence = estimate.log_value + sum(c.log_factor for c in prepared.corrections)
        log_fit = None if integral.mode is None else self._log_likelihood(integral.mode)
        notes = prepared.notes
        if prepared.draws and integral.route == LONGER_RUN:
            notes += (
                f"The draws given were set aside for a longer run. {integral.routes[BRIDGE]}",
            )
        elif (
            prepared.draws and integral.route == SMC and "Failed" in integral.routes.get(BRIDGE, "")
        ):
            reason = integral.routes[BRIDGE].removeprefix("Declined: ")
            notes += (f"The draws given were set aside, except as starting points. {reason}",)
        return Evidence(
            log_evidence=float(log_evidence),
            error=float(estimate.error),
            error_is_bound=estimate.error_is_bound,
            method=estimate.method,
            description=f"{estimate.description}.",
            checks=(*estimate.checks, *self._error_checks(estimate)),
            notes=notes,
            error_sources={
                str(name): float(error) for name, error in estimate.errors.items() if error
            },
            routes=integral.routes,
            n_parameters=prepared.density.dim,
            priors=prepared.priors,
            likelihood=prepared.likelihood,
            observations=prepared.observations,
            corrections=tuple(prepared.corrections),
            shared_improper=tuple(prepared.shared_improper),
            log_fit=log_fit,
            log_occam=None if log_fit is None else log_evidence - log_fit,
            log_ratios=estimate.log_ratios,
            settings={
                "method": options.method,
                "target_error": options.target_error,
                "effort": options.effort,
                "potentials": dict(options.potentials),
                "normalized": options.normalized,
                "random_seed": recorded_seed(self._seed),
            },
            model=self._arguments[0] or prepared.model,
            idata=self._idata if mcmc.idata is None else mcmc.idata,
            integral=integral if estimate.draw else None,  # it holds the whole density
            sample_kwargs=options.sample_kwargs,
            work=work.total,
        )

    def rerun(self, rng: np.random.Generator) -> Evidence:
        """`run` without draws, after the data in ``prepared.model`` have changed in place."""
        prepared = self.prepared
        if prepared.corrections or prepared.density is not prepared.sampled:
            # What the audit changed can depend on the data, or have an error of its own.
            return EvidenceJob(prepared.model, None, self._options, rng).run()
        density = prepared.density.with_terms(prepared.density.terms)  # it reads the data anew
        self.prepared = replace(
            prepared, density=density, sampled=density, draws=None, unusable_draws=None
        )
        self._rng, self._idata = rng, None
        return self.run()

    def _own_share(self, from_priors: float) -> float | None:
        """The part of the target that is left after the corrections' error, with a margin."""
        if (target := self._options.target_error) is None:
            return None
        return 0.97 * math.sqrt(max(target**2 - from_priors**2, target**2 / 4))

    def _log_likelihood(self, point: np.ndarray) -> float:
        density = self.prepared.density
        terms = {name: density.terms[name] for name in self.prepared.likelihood}
        return float(density.with_terms(terms).log_density(point[None])[0])

    def _error_checks(self, estimate: Estimate) -> list[Check]:
        target = self._options.target_error
        limit = min(target or LARGEST_EVIDENCE_ERROR, LARGEST_EVIDENCE_ERROR)
        if estimate.error <= limit:
            return []
        if estimate.method == "laplace":
            advice = 'The posterior is too far from normal for Laplace. Use method="auto".'
        elif target is not None and estimate.error < LARGEST_EVIDENCE_ERROR:
            advice = (
                f"That needs about {(estimate.error / limit) ** 2:,.0f} times this work. Raise "
                "effort, sample more draws, or accept a larger target_error."
            )
        else:
            advice = "Raise effort, or reparameterise the model."
        return [Check.at_most("error", estimate.error, limit, advice)]


@dataclass
class _Tally:
    advance: Callable[[float], None]
    total: float = 0.0

    def __call__(self, work: float) -> None:
        self.total += work
        self.advance(work)


@contextmanager
def _refusing_on_failure() -> Iterator[None]:
    """For what is left once every slower way to read and evaluate the model has been tried."""
    try:
        yield
    except BFTestError:
        raise
    except Exception as error:
        raise UnsupportedModelError(
            f"This model could not be read or evaluated ({type(error).__name__}: {error}). Check "
            "it with model.debug(), and check any sample_kwargs. If both are sound, write its "
            "unusual operations with standard ones, and please report this as a fault."
        ) from error


def _job_from(pickled: bytes) -> EvidenceJob:
    return EvidenceJob(*cloudpickle.loads(pickled))
