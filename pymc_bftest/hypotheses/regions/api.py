"""`region_test`: the change, from prior to posterior, in the odds of two regions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pymc_bftest.arguments import RandomSeed, as_generator, one_of, positive_number, recorded_seed
from pymc_bftest.audit.declarations import Declarations
from pymc_bftest.audit.prepare import audited_draws
from pymc_bftest.comparison.fits import as_pair
from pymc_bftest.errors import DiagnosticError
from pymc_bftest.estimators.estimate import combined_errors
from pymc_bftest.hypotheses.expressions import Written
from pymc_bftest.hypotheses.regions.counts import CONFIDENCE, Odds
from pymc_bftest.hypotheses.regions.odds import Regions
from pymc_bftest.integration.mcmc import sample_posterior
from pymc_bftest.model.intake import as_pymc_model, is_model
from pymc_bftest.progress import progress
from pymc_bftest.results import BayesFactor, Check, Hypothesis, OnFailure, enforce
from pymc_bftest.results.checks import ON_FAILURE

LARGEST_REGION_ERROR = 0.5


@dataclass(frozen=True)
class RegionSource:
    """What `sensitivity` needs to find the odds again under another prior."""

    regions: Regions
    posterior: Odds
    sample_kwargs: Mapping[str, Any]


def region_test(
    idata: Any,
    alternative: Written,
    null: Written | None = None,
    *,
    model: Any = None,
    prior_odds: float = 1.0,
    potentials: Mapping[str, str] | None = None,
    normalized: Sequence[str] = (),
    shared_improper: Sequence[str] = (),
    on_failure: OnFailure = "raise",
    sample_kwargs: Mapping[str, Any] | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> BayesFactor:
    r"""The Bayes factor of one region of a model's parameters over another.

    Each hypothesis is the model with its prior restricted to the region, so

    .. math:: BF = \frac{P(A \mid y)}{P(B \mid y)} \Big/ \frac{P(A)}{P(B)}.

    Parameters
    ----------
    idata : xarray.DataTree, model or None
        Posterior draws of the unrestricted model. Or the model alone, which is then sampled.
    alternative : str or callable
        A condition on free variables and Deterministics: ``"delta > 0"``, ``"abs(delta) > 0.1"``,
        ``"mu[a] < mu[b] < mu[c]"``, or a function such as ``lambda p: p["delta"] > 0``, which gets
        each variable as a DataArray. A condition on an array must hold for all its elements.
    null : str or callable, optional
        By default, the complement. ``"unrestricted"`` is the whole model.
    model : pymc.Model or bambi.Model, optional
        By default, the model of the ``with`` context.
    prior_odds : float
        Of the hypotheses, for ``posterior_prob``. The model's own odds for the two regions are in
        ``statistics["log_prior_odds_of_regions"]``.
    potentials, normalized, shared_improper, on_failure, sample_kwargs, random_seed, progressbar
        As for `evidence`. A Flat prior on a variable that is not tested needs no declaration.

    Returns
    -------
    BayesFactor
        ``bound`` is set if a region was too rare to measure and the result is only a bound.

    Examples
    --------
    >>> import arviz as az
    >>> draws = np.random.default_rng(1).normal(0.5, 0.5**0.5, size=(4, 1000))
    >>> with pm.Model():
    ...     _ = pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=1.0)
    ...     result = bft.region_test(az.from_dict({"posterior": {"mu": draws}}), "mu > 0")
    >>> round(result.bf, 1)
    3.2
    """
    prior_odds = positive_number("prior_odds", prior_odds)
    one_of("on_failure", on_failure, ON_FAILURE)
    rng = as_generator(random_seed)
    declared = Declarations(potentials or {}, normalized, shared_improper)
    if model is None and (is_model(idata) or isinstance(idata, tuple)):
        model, idata = as_pair("idata", idata)
    model = as_pymc_model(model)
    regions = Regions(model, (alternative, null), declared, rng)
    if idata is None:
        idata = sample_posterior(model, rng, progressbar, **(sample_kwargs or {}))
    draws = audited_draws(regions.density, idata, rng)
    with progress("Regions", None, enabled=progressbar) as advance:
        prior = regions.prior_odds(draws.points.reshape(-1, regions.density.dim), advance)
        posterior = regions.posterior_odds(draws, advance)
    error = math.hypot(posterior.error, prior.error)
    precise = Check.at_most("error", error, LARGEST_REGION_ERROR, "Sample more draws.")
    checks = (*posterior.checks, *prior.checks, precise)
    bound = _bound(posterior, prior)
    enforce(checks, on_failure)
    sides = [
        Hypothesis(name=name, statement=text, priors=regions.distributions)
        for name, text in zip(("alternative", "null"), regions.statements, strict=True)
    ]
    notes = ["Each hypothesis is the model with its prior restricted to the region."]
    if bound:
        notes.append(f"A region was too rare to measure, so this is a {CONFIDENCE:.0%} bound.")
    return BayesFactor(
        log_bf=posterior.log_odds - prior.log_odds,
        error=error,
        error_sources=combined_errors(posterior.errors, prior.errors),
        bound=bound,
        alternative=sides[0],
        null=sides[1],
        prior_odds=prior_odds,
        method="region odds",
        description=f"Posterior odds of the regions {posterior.how}, over prior odds {prior.how}.",
        n_observations=regions.n_observations,
        statistics={
            "log_posterior_odds_of_regions": posterior.log_odds,
            "log_prior_odds_of_regions": prior.log_odds,
        },
        settings={"random_seed": recorded_seed(random_seed)},
        checks=checks,
        notes=tuple(notes),
        source=RegionSource(regions, posterior, sample_kwargs or {}),
    )


def _bound(posterior: Odds, prior: Odds) -> str | None:
    from_prior = {None: None, "lower": "upper", "upper": "lower"}[prior.bound]
    if {posterior.bound, from_prior} == {"lower", "upper"}:
        raise DiagnosticError(
            "A region is too rare to measure under both the prior and the posterior, so not even a "
            "bound follows. Widen it, or build each restriction into a model (with pm.Truncated or "
            "an ordered transform) and use bft.bayes_factor. For an equality, use bft.point_null."
        )
    return posterior.bound or from_prior
