"""Fits the proposal for a latent Gaussian model, and estimates the integral from its weights."""

from dataclasses import replace

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.estimate import Declined, Estimate
from pymc_bftest.estimators.importance.adaptation import adapt
from pymc_bftest.estimators.importance.samplers import defensive_if_skewed, sample_covering
from pymc_bftest.estimators.integrand import Integrand
from pymc_bftest.estimators.latent_gaussian import checks
from pymc_bftest.estimators.latent_gaussian.conditional import Gaussians, SiteSolver
from pymc_bftest.estimators.latent_gaussian.field import Field, NoApproximationError
from pymc_bftest.estimators.latent_gaussian.fitting import fit_at_mode, with_enough_steps
from pymc_bftest.estimators.latent_gaussian.proposal import FieldProposal
from pymc_bftest.estimators.latent_gaussian.sites import likelihood_at
from pymc_bftest.estimators.latent_gaussian.skew import Skew, fit_skew
from pymc_bftest.estimators.proposals import profile_proposal
from pymc_bftest.estimators.target import Target
from pymc_bftest.results.numbers import counted, listed

#: The proposal must cover this many of any draws.
COVERED_DRAWS = 100
#: Variances of the log weights at the mode. From the first, a skew is tried. From the second, the
#: variational bound is too loose to locate the other parameters. With the third, too few weights
#: would be effective.
VARIANCE_TO_SKEW, VARIANCE_TO_TILT, LARGEST_VARIANCE = 0.1, 2.0, 2.3
TILT_PAIRS = 96


@np.errstate(all="ignore")
def importance_from_field(integrand: Integrand, field: Field) -> Estimate | Declined:
    """Any draws serve as a start and as a check, so they need not have converged."""
    try:
        proposal, reference, high = field_proposal(integrand, field)
    except NoApproximationError as reason:
        return Declined(str(reason))
    if chains := integrand.chains:
        high = np.vstack([high, chains.spaced(COVERED_DRAWS)])
    estimate = sample_covering(integrand, proposal, reference, high)
    size = counted(len(field.columns), "value")
    return estimate.described(f", from a Gaussian approximation to {listed(field.names)} ({size})")


def field_proposal(integrand: Integrand, field: Field) -> tuple[FieldProposal, float, FloatArray]:
    """With a guess at the log integral, and points to cover. Raises `NoApproximationError`."""
    rng, budget, spread = integrand.rng, integrand.budget, integrand.starts[:, field.given]
    # Near zero, but not on the saddle that mirror modes have there.
    starts = np.unique([np.full(len(field.given), 0.3), np.median(spread, axis=0)], axis=0)
    if chains := integrand.chains:
        starts = np.median(chains.spaced(COVERED_DRAWS)[None, :, field.given], axis=1)
    fit, mode, root = fit_at_mode(SiteSolver(field), starts, budget)
    checks.require_true_form(fit, mode)
    skew, unskewed_variance = _best_skew(fit.at_one(mode), mode)
    checks.require_one_field_mode(fit, mode)
    if not len(mode):
        reference = fit.marginal.log_density(mode[None])[0] + unskewed_variance / 2
        return FieldProposal(fit, skew), reference, integrand.starts[:0]
    checks.require_no_mirror_mode(fit, mode)
    high = checks.search_other_modes(integrand, fit, mode, root)
    fit = with_enough_steps(fit, mode, root)
    marginal, box = fit.marginal, checks.box_with_mass(fit, mode, root)
    if unskewed_variance > VARIANCE_TO_TILT:
        marginal, mode = _tilted(integrand, FieldProposal(fit, skew), marginal, mode, root)
    given, reference = adapt(marginal, [profile_proposal(marginal, mode, root)], rng, budget)
    proposal = FieldProposal(fit, skew, defensive_if_skewed(marginal, given, rng), box)
    centres = proposal.push_given(high.T, np.zeros((len(field.columns), len(high))))[0]
    return proposal, reference, centres.T


def _best_skew(gaussian: Gaussians, mode: FloatArray) -> tuple[Skew | None, float]:
    """One that evens the weights, if any does, and the variance of their logs without it."""
    noise = gaussian.fixed_noise()

    def variance_with(skew: Skew | None) -> float:
        bent, log_jacobian = skew.forward(noise) if skew else (noise, 0.0)
        values = gaussian.predictors_at(bent)
        misfit = likelihood_at(gaussian.field, mode, values).sum(axis=0)
        misfit += (gaussian.sites.squares(values) + (noise**2 - bent**2).sum(axis=0)) / 2
        # From quantiles, as a few very small weights do no harm.
        low, high = np.quantile(np.nan_to_num(misfit + log_jacobian, nan=-1e300), [0.16, 0.84])
        return float(((high - low) / 2) ** 2)

    skew, least = None, (plain := variance_with(None))
    if plain > VARIANCE_TO_SKEW and gaussian.factor.plan.levels:
        fitted = fit_skew(gaussian, mode)
        if (variance := variance_with(fitted)) < 0.8 * plain:
            skew, least = fitted, variance
    if not least <= LARGEST_VARIANCE:
        raise NoApproximationError(
            f"It is too far from Gaussian: the log weights have a variance of {least:.3g}."
        )
    return skew, plain


def _tilted(
    integrand: Integrand,
    proposal: FieldProposal,
    marginal: Target,
    mode: FloatArray,
    root: FloatArray,
) -> tuple[Target, FloatArray]:
    """``marginal`` plus a regression of its gap to the true weights, and the mode of that."""
    rng, inverse = integrand.rng, np.linalg.inv(root)
    scores = rng.standard_normal((len(mode) + proposal.n_inputs, TILT_PAIRS))
    own, noise = np.split(np.hstack([scores, -scores]), [len(mode)])
    points, log_proposal = proposal.push_given(given := mode[:, None] + root @ own, noise)
    gaps = integrand.target.log_density(points.T) - log_proposal - marginal.log_density(given.T)
    usable = gaps > np.nanmedian(gaps) - 15
    design = np.vstack([np.ones(len(gaps)), own]).T
    level, *slopes = np.linalg.lstsq(design[usable], gaps[usable])[0]

    def log_density(points: FloatArray) -> FloatArray:
        bounded = 8 * np.tanh((points - mode) @ inverse.T / 8)
        return marginal.log_density(points) + level + bounded @ slopes

    return replace(marginal, log_density=log_density), mode + root @ slopes
