"""The proposal for a latent Gaussian model, and the estimate from its weights."""

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.estimate import Declined, Estimate
from pymc_bftest.estimators.importance.adaptation import adapt
from pymc_bftest.estimators.importance.samplers import defensive_if_skewed, sample_covering
from pymc_bftest.estimators.integrand import Integrand
from pymc_bftest.estimators.latent_gaussian import checks
from pymc_bftest.estimators.latent_gaussian.conditional import Approximation, SiteSolver
from pymc_bftest.estimators.latent_gaussian.field import Field, NoApproximationError
from pymc_bftest.estimators.latent_gaussian.fitting import fit_at_mode, with_enough_steps
from pymc_bftest.estimators.modes.search import ModeHints, find_modes
from pymc_bftest.estimators.proposals import Proposal, profile_proposal
from pymc_bftest.results.numbers import counted, listed

#: The proposal must cover this many of any draws.
COVERED_DRAWS = 100
LARGEST_MISMATCH = 1e-3


class FieldProposal(Proposal):
    """The other parameters from ``given``, if there are any, and then the field given those."""

    def __init__(self, fit: Approximation, given: Proposal | None) -> None:
        self._fit, self._given, field = fit, given, fit.field
        self._first = given.n_inputs if given else 0
        self.dim = len(field.columns) + len(field.given)
        self.n_inputs = self._first + len(field.columns)
        self.cost = fit.cost + 20.0 * len(field.columns) + (given.cost if given else 0)

    @np.errstate(all="ignore")
    def push(self, z: FloatArray) -> tuple[FloatArray, FloatArray]:
        field, x = self._fit.field, np.empty((self.dim, z.shape[1]))
        log_density = np.zeros(z.shape[1])
        if self._given:
            x[field.given], log_density = self._given.push(z[: self._first])
        for part, gaussians in self._fit.at(x[field.given].T):
            noise = z[self._first :, part]
            draws = gaussians.factor.sample_conditional(noise[:, None])
            x[field.columns, part] = field.variables.at(gaussians.table, draws)[:, 0]
            log_density[part] += gaussians.log_density(np.einsum("ij,ij->j", noise, noise))
        return x, log_density

    @np.errstate(all="ignore")
    def log_density(self, x: FloatArray) -> FloatArray:
        given = x[self._fit.field.given]
        log_density = self._given.log_density(given) if self._given else np.zeros(x.shape[1])
        for part, gaussians in self._fit.at(given.T):
            squares, predictors = self._fit.field.at_points(x[:, part].T)
            squares += gaussians.sites.squares(predictors) - gaussians.factor.residual
            log_density[part] += gaussians.log_density(squares)
        return log_density


@np.errstate(all="ignore")
def importance_from_field(integrand: Integrand, field: Field) -> Estimate | Declined:
    """Any draws serve as a start and as a check."""
    try:
        proposal, reference = field_proposal(integrand, field)
        _require_own_density(proposal, integrand.rng)
    except NoApproximationError as reason:
        return Declined(str(reason))
    chains = integrand.chains
    draws = chains.spaced(COVERED_DRAWS) if chains else integrand.starts[:0]
    estimate = sample_covering(integrand, proposal, reference, draws)
    size = counted(len(field.columns), "value")
    return estimate.described(f", from a Gaussian approximation to {listed(field.names)} ({size})")


def field_proposal(integrand: Integrand, field: Field) -> tuple[FieldProposal, float]:
    """With a guess at the log integral. Raises `NoApproximationError`."""
    rng, budget, spread = integrand.rng, integrand.budget, integrand.starts[:, field.given]
    # Near zero, but not on the saddle that mirror modes have there.
    starts = np.unique([np.full(len(field.given), 0.3), np.median(spread, axis=0)], axis=0)
    if chains := integrand.chains:
        starts = np.median(chains.spaced(COVERED_DRAWS)[None, :, field.given], axis=1)
    fit, mode, root = fit_at_mode(SiteSolver(field), starts, budget)
    checks.require_even_weights(fit, mode)
    checks.require_one_field_mode(fit, mode)
    if not len(mode):
        return FieldProposal(fit, None), fit.marginal.log_density(mode[None])[0]
    checks.require_no_mirror_mode(fit, mode)
    if len(find_modes(fit.marginal, mode[None], spread, ModeHints(), budget)) > 1:
        raise NoApproximationError("The other parameters have several modes.")
    fit = with_enough_steps(fit, mode, root)
    given, reference = adapt(
        fit.marginal, [profile_proposal(fit.marginal, mode, root)], rng, budget
    )
    return FieldProposal(fit, defensive_if_skewed(fit.marginal, given, rng)), reference


def _require_own_density(proposal: FieldProposal, rng: np.random.Generator) -> None:
    """The proposal's density must be the same by the sparse rows as by the model's own graph."""
    points, log_density = proposal.push(rng.standard_normal((proposal.n_inputs, 5)))
    if not np.median(np.abs(proposal.log_density(points) - log_density)) < LARGEST_MISMATCH:
        raise NoApproximationError("Its Gaussian form does not reproduce the model's density.")
