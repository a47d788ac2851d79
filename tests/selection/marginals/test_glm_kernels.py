"""The compiled log likelihoods, far into the tails."""

import numpy as np
import pytest
from scipy import special

from pymc_bftest.selection.marginals.glm_kernels import TILE, log_likelihoods


@pytest.mark.parametrize("logistic", [True, False])
@pytest.mark.parametrize("y", [0.0, 1.0])
def test_no_linear_predictor_is_clipped(logistic, y):
    eta = np.append(np.linspace(-50, 50, 1001), [-1e6, -700, 100, 700])
    data, found = np.array([[y], [1.0], [0.0]]), np.zeros((1, len(eta)))
    model, betas = np.zeros((1, 1), dtype=np.intp), eta.reshape(1, -1, 1)
    log_likelihoods((np.ones((1, 1)), data, logistic), model, betas, np.empty((3, TILE)), found)
    truth = special.log_expit((2 * y - 1) * eta) if logistic else y * eta - np.exp(eta)
    np.testing.assert_allclose(found[0], truth, rtol=1e-12, atol=1e-13)
