"""The proposal for a latent Gaussian model, and the estimate from its weights."""

from collections.abc import Sequence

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

#: The proposal must cover this many of any draws.
COVERED_DRAWS = 100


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
def importance_from_field(
    integrand: Integrand, field: Field, names: Sequence[str]
) -> Estimate | Declined:
    """``names`` has the variable of each column. Any draws serve as a start and as a check."""
    try:
        proposal, reference = field_proposal(integrand, field, names)
    except NoApproximationError as reason:
        return Declined(str(reason))
    chains = integrand.chains
    draws = chains.spaced(COVERED_DRAWS) if chains else integrand.starts[:0]
    return sample_covering(integrand, proposal, reference, draws)


def field_proposal(
    integrand: Integrand, field: Field, names: Sequence[str]
) -> tuple[FieldProposal, float]:
    """With a guess at the log integral. Raises `NoApproximationError`."""
    rng, budget, spread = integrand.rng, integrand.budget, integrand.starts[:, field.given]
    starts = [np.zeros(len(field.given)), np.median(spread, axis=0)]
    if chains := integrand.chains:
        starts = [np.median(chains.spaced(COVERED_DRAWS)[:, field.given], axis=0)]
    solver = SiteSolver(field)
    fit, mode, root = fit_at_mode(solver, np.array(starts if len(field.given) else starts[:1]), budget)
    checks.require_even_weights(fit, mode)
    checks.require_one_field_mode(fit, mode)
    if not len(mode):
        return FieldProposal(fit, None), fit.marginal.log_density(mode[None])[0]
    checks.require_no_mirror_mode(fit, mode, [names[column] for column in field.given])
    if len(find_modes(fit.marginal, mode[None], spread, ModeHints(), budget)) > 1:
        raise NoApproximationError("The other parameters have several modes.")
    fit = with_enough_steps(fit, mode, root)
    import os
    if os.environ.get("DBG"): print("steps", fit.steps, "cost", fit.cost, "mode", mode.round(2))
    given, reference = adapt(fit.marginal, [profile_proposal(fit.marginal, mode, root)], rng, budget)
    return FieldProposal(fit, defensive_if_skewed(fit.marginal, given, rng)), reference
