import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_bftest as bft
from tests.plots.helpers import ODD, exact_draws, normal_mean

QUIET = {"random_seed": 1, "progressbar": False}


@pytest.fixture(scope="session")
def selection():
    rng = np.random.default_rng(1)
    X = pd.DataFrame(rng.normal(size=(80, 4)), columns=[ODD, "weak", "c", "d"])
    return bft.select(X, X[ODD] + 0.25 * X["weak"] + rng.normal(size=80), **QUIET)


@pytest.fixture(scope="session")
def comparison():
    with pm.Model() as point:
        pm.Normal("y", 0, 1, observed=[0.3, 1, 2])
    return bft.compare({ODD: normal_mean(1), "point": point, "far": normal_mean(60)}, **QUIET)


@pytest.fixture(scope="session")
def atoms():
    """Independent draws of three spike-and-slab means, and their `Inclusion`."""
    rng, labels = np.random.default_rng(1), [ODD, "b, c", "rare"]
    with pm.Model(coords={"g": labels}) as model:
        b = bft.SpikeAndSlab("b", pm.Normal.dist(0, 1), dims="g")
        pm.Normal("y", b, 0.2, observed=[1, 0.45, 0])
    included = (rng.random((4, 1000, 3)) < [0.9, 0.6, 0.001]).astype("int8")
    slab = rng.normal([1, 0.4, 0], 0.2, included.shape)
    idata = exact_draws(labels, b=slab * included, b_slab=slab, b_included=included)
    return bft.inclusion(idata, model=model), idata


@pytest.fixture(scope="session")
def two_means():
    """Each mean is N(0, 1) before and N(y / 2, 1 / 2) after."""
    with pm.Model(coords={"g": [ODD, "b"]}) as model:
        pm.Normal("y", pm.Normal("mu", dims="g"), 1, observed=[2.0, -1.0])
    mu = np.random.default_rng(1).normal([1, -0.5], 0.5**0.5, (4, 2000, 2))
    return model, exact_draws([ODD, "b"], mu=mu)


@pytest.fixture(scope="session")
def sequential():
    looks = range(10, 101, 5)
    design = bft.design.TTest()
    return bft.design_analysis(
        design, truth=0.3, n=looks, n_sims=200, threshold=(1 / 4, 10), sequential=True, **QUIET
    )


@pytest.fixture(scope="session")
def calls(selection, comparison, atoms, two_means, sequential):
    """By name, a plot and its arguments."""
    (model, idata), test = two_means, bft.ttest_from_stats(2.5, 30)
    point_null = bft.point_null(idata, {"mu[b]": 0}, model=model, **QUIET)
    plan = bft.design_analysis(bft.design.TTest(), n=[10, 100, 1000], n_sims=100, **QUIET)
    bridge = bft.evidence(idata, model=model, method="bridge", **QUIET)
    return {
        "compare models": (bft.plot_compare, comparison),
        "compare tests": (bft.plot_compare, bft.ttest_from_stats([1, 2, 30], 300)),
        "null of test": (bft.plot_null, test),
        "null of model": (bft.plot_null, point_null),
        "atom of test": (bft.plot_atom, test),
        "atom of draws": (bft.plot_atom, *atoms),
        "atom of selection": (bft.plot_atom, selection),
        "inclusion of selection": (bft.plot_inclusion, selection),
        "inclusion of draws": (bft.plot_inclusion, atoms[0]),
        "inclusion of models": (bft.plot_inclusion, comparison),
        "space of selection": (bft.plot_model_space, selection),
        "space of draws": (bft.plot_model_space, atoms[0]),
        "space of models": (bft.plot_model_space, comparison),
        "sensitivity of test": (bft.plot_sensitivity, bft.sensitivity(test)),
        "sensitivity of selection": (bft.plot_sensitivity, bft.sensitivity(selection, [0.5, 2])),
        "design": (bft.plot_design, plan),
        "sequential design": (bft.plot_sequential, sequential),
        "running": (bft.plot_sequential, bft.running_bayes_factor(bft.proportion_test, [1] * 9)),
        "calibration": (bft.plot_calibration, bft.calibrate(bft.design.ZTest(), n=5, **QUIET)),
        "bridge": (bft.plot_bridge, bridge),
    }
