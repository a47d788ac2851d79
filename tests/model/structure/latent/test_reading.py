"""Which variables join a latent field, and whether its parts add up to the model's density."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy.sparse.linalg import spsolve

from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.structure.gaussian import RecordedTerms
from pymc_bftest.model.structure.latent import FieldReader

pytestmark = pytest.mark.internals

RNG = np.random.default_rng(3)
GROUP, OTHER = RNG.integers(30, size=(2, 90))
COUNTS, REAL = RNG.poisson(2, 90), RNG.normal(size=90)


def ordinal(u):
    cuts = pm.Normal("cuts", [-1, 0, 1], transform=pm.distributions.transforms.ordered)
    pm.OrderedLogistic("y", u[GROUP], cuts, observed=COUNTS.clip(0, 3), compute_p=False)


def indexed_after_the_link(u):
    pm.Poisson("y", pt.exp(u + pm.Normal("mean"))[GROUP], observed=COUNTS)


def written_by_hand(u):
    eta = u[GROUP] - u[OTHER]
    pm.Potential("y", (COUNTS * eta - pt.exp(eta)).sum() + 2)


def two_outcomes(u):
    pm.Poisson("y", pt.exp(pt.cumsum(u))[GROUP], observed=COUNTS)
    pm.StudentT("w", nu=4, mu=u[OTHER] * pm.Normal("loading"), observed=REAL)
    pm.Normal("v", u[GROUP] + pm.Normal("mean"), observed=REAL)


def dispersion_on_the_log_scale(u):
    pm.NegativeBinomial("y", pt.exp(u[GROUP]), pt.exp(pm.Normal("log_alpha")), observed=COUNTS)


def censored_with_untouched_rows(u):
    mean = pt.concatenate([u[GROUP[:80]], pm.StudentT("other", nu=3) * np.ones(10)])
    pm.Censored("y", pm.Normal.dist(mean), lower=0, upper=None, observed=REAL.clip(0))


@pytest.mark.parametrize(
    ("body", "names"),
    [
        (ordinal, ["z"]),
        (indexed_after_the_link, ["z", "mean"]),
        (written_by_hand, ["z"]),
        (two_outcomes, ["z", "mean"]),
        (dispersion_on_the_log_scale, ["z"]),
        (censored_with_untouched_rows, ["z"]),
    ],
)
def test_the_parts_add_up_to_the_density(body, names):
    with pm.Model() as model:
        body(pm.HalfNormal("sd") * pm.Normal("z", shape=30))
    density = ModelDensity(model)
    field = FieldReader(RecordedTerms(density)).field()
    assert field.names == names
    point = 0.3 * np.random.default_rng(0).normal(size=(1, density.dim))
    given = point[:, field.given]
    table, variables = field.table(given), field.variables
    offsets = variables.matrix_of_constants(len(table)) @ table[:, 0]
    z = spsolve(variables.design(table[:, 0]), point[0, field.columns] - offsets)[:, None, None]
    each, rest = field.likelihood(given, field.predictors.at(table, z)[:, 0])
    total = field.outside(given, table) - field.log_jacobian(table) + each.sum() + rest
    total -= np.square(field.prior.at(table, z)).sum() / 2
    np.testing.assert_allclose(total, density.log_density(point), rtol=1e-10)
