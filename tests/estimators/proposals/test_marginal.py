import numpy as np

from pymc_bftest.estimators.proposals import profile_proposal
from pymc_bftest.estimators.target import Target


def test_profile_proposal_reaches_a_distant_shoulder():
    def log_density(x):  # in each coordinate, a tenth of the mass lies far to the left
        peak, shoulder = -(x**2) / 2 + np.log(0.9), -(((x + 12) / 8) ** 2) / 2 + np.log(0.1 / 8)
        return (np.logaddexp(peak, shoulder) - np.log(2 * np.pi) / 2).sum(axis=1)

    proposal = profile_proposal(
        Target(dim=5, log_density=log_density, cost=1), np.zeros(5), np.eye(5)
    )
    points, log_proposal = proposal.push(np.random.default_rng(0).normal(size=(5, 4000)))
    weights = np.exp(log_density(points.T) - log_proposal)
    np.testing.assert_allclose(proposal.log_density(points), log_proposal, atol=1e-4)
    assert weights.std() < 1
    assert abs(weights.mean() - 1) < 3 * weights.std() / np.sqrt(4000)
