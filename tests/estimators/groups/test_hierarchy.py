import numpy as np
import pytest
from scipy import special

from pymc_bftest.estimators.groups.hierarchy import LocalGaussians, find_group_modes
from pymc_bftest.estimators.groups.rules import DISTANT_START_STEPS


@pytest.mark.parametrize("family", ["poisson", "logistic"])
@pytest.mark.parametrize("size", [1, 2, 3])
def test_the_mode_is_found_from_scattered_starts(size, family):
    rng = np.random.default_rng(size)
    design = rng.normal(size=(500, 8, size))
    design[..., 0] = 1
    scale = np.exp(rng.uniform(-4, 0.7, size=(500, size)))
    eta = np.einsum("gri,gi->gr", design, scale * rng.normal(size=scale.shape)).clip(max=6)
    y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.binomial(1, special.expit(eta))

    def density(rows, nodes):
        eta = np.einsum("gri,...gi->...gr", design, nodes)
        partition = np.exp(eta) if family == "poisson" else np.logaddexp(0, eta)
        return (y * eta - partition).sum(axis=-1) - np.square(nodes / scale).sum(axis=-1) / 2

    starts = np.zeros((3, 500, size))
    starts[1:] = 3 * rng.normal(size=(2, 500, size))
    gaussians = find_group_modes(density, LocalGaussians.unit(starts), DISTANT_START_STEPS)
    # The densities are log-concave, so the exact Newton step measures the distance to the mode.
    eta = np.einsum("gri,ngi->ngr", design, gaussians.centre)
    mean = np.exp(eta) if family == "poisson" else special.expit(eta)
    variance = mean if family == "poisson" else mean * (1 - mean)
    slope = np.einsum("ngr,gri->ngi", y - mean, design) - gaussians.centre / scale**2
    precision = np.einsum("ngr,gri,grj->ngij", variance, design, design)
    precision += np.eye(size) / scale[..., None] ** 2
    distance = np.sqrt((slope * np.linalg.solve(precision, slope[..., None])[..., 0]).sum(axis=-1))
    strengths = np.linalg.eigvalsh(gaussians.root.mT @ precision @ gaussians.root)
    assert (distance > 1.5).sum() == 0
    assert ((strengths < 0.1) | (strengths > 10)).sum() == 0
