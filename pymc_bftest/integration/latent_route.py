"""The route for a latent Gaussian field. It comes before any reduction, and so before `ROUTES`."""

from dataclasses import replace

import numpy as np

from pymc_bftest.estimators.estimate import Declined
from pymc_bftest.estimators.integrand import Integrand
from pymc_bftest.estimators.latent_gaussian import Field, importance_from_field
from pymc_bftest.estimators.smc.survey import mapped
from pymc_bftest.integration.partial_correlations import PartialCorrelations
from pymc_bftest.integration.routes import Outcome
from pymc_bftest.integration.task import Task


def by_latent_field(field: Field, task: Task) -> Outcome:
    """Any covariance matrix is in partial correlations, as it is after a reduction."""
    model, density = task.model, task.model.density
    whole = PartialCorrelations(density, np.arange(density.dim))
    given = PartialCorrelations(density, field.given)
    moved = replace(
        field,
        table=lambda points: field.table(given.backward(points)),
        outside=lambda points, table: field.outside(points, table) + given.log_jacobian(points),
        likelihood=lambda points, values: field.likelihood(given.backward(points), values),
        at_points=lambda points: field.at_points(whole.backward(points)),
    )
    if chains := model.chains(task.draws) if task.draws else None:
        chains = chains.moved_to(whole.forward(chains.flat), chains.names)
    target, starts = whole.target(model.target), whole.forward(model.starts)
    runs = None if model.is_generalised_linear else mapped(task.explored_runs, whole.forward)
    integrand = Integrand(
        target, starts, model.structure.rng, task.budget, chains=chains, explored_runs=runs
    )
    outcome = importance_from_field(integrand, moved)
    return outcome if isinstance(outcome, Declined) else outcome.mapped(whole.backward)
