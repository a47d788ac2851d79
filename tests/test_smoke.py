"""One use of each dependency. CI also runs this file on their lowest declared versions."""

from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, special, stats

import pymc_bftest as bft
from tests.exact import assert_within_error, normal_slab_evidence

pytestmark = pytest.mark.slow

QUIET = {"random_seed": 1, "progressbar": False}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(20, 2))
Y = X[:, 0] / 2 + RNG.normal(size=20)


def regression(prior):
    with pm.Model() as model:
        pm.Normal("y", X @ prior(), 1, observed=Y)
    return model


def test_a_comparison_is_right_and_can_be_saved_and_drawn(tmp_path):
    models = [regression(lambda s=s: pm.Normal("b", 0, s, shape=2)) for s in (1, 3)]
    result = bft.bayes_factor(*models, cores=2)
    truth = normal_slab_evidence(X, Y, 1) - normal_slab_evidence(X, Y, 3)
    assert result.log_bf == pytest.approx(truth)
    result.to_netcdf(tmp_path / "result.nc")
    assert bft.from_netcdf(tmp_path / "result.nc").report() == result.report()
    bft.plot_compare(result, backend="matplotlib").savefig(tmp_path / "result.png")
    assert (tmp_path / "result.png").read_bytes().startswith(b"\x89PNG")


def test_saved_results_open():
    for path in (Path(__file__).parent / "results" / "format_1").glob("*.nc"):
        assert type(bft.from_netcdf(path)).__name__ == path.stem


def test_a_gaussian_process():
    x = X[:, :1]
    with pm.Model() as model:
        kernel = pm.gp.cov.ExpQuad(1, pm.Uniform("length", 0.5, 3))
        pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x, Y, sigma=1, jitter=0)
    lengths = np.linspace(0.5, 3, 201)
    covariances = np.eye(20) + np.exp(-((x - x.T) ** 2) / (2 * lengths[:, None, None] ** 2))
    heights = [stats.multivariate_normal.pdf(Y, cov=cov) for cov in covariances]
    truth = np.log(integrate.simpson(heights, x=lengths) / 2.5)
    assert_within_error(bft.evidence(model, **QUIET), truth, 1e-7)


def test_bridge_sampling_on_draws_of_our_own():
    model = regression(lambda: pm.Normal("b", shape=2))
    result = bft.evidence(model, method="bridge", sample_kwargs={"cores": 1}, **QUIET)
    assert_within_error(result, normal_slab_evidence(X, Y, 1))


def test_sampling_a_spike_and_slab():
    model = regression(lambda: bft.SpikeAndSlab("b", pm.Normal.dist(), shape=2))
    idata = pm.sample(tune=100, cores=1, model=model, **QUIET)
    patterns = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], bool)
    truth = special.softmax([normal_slab_evidence(X[:, p], Y, 1) for p in patterns]) @ patterns
    result = bft.inclusion(idata, model=model)
    assert (abs(result.inclusion - truth) < 4 * result.error).all()
    assert len(az.summary(idata, var_names=["b"])) == 2


def test_selection_from_a_formula():
    table = pd.DataFrame({"y": Y + 3 * X[:, 0], "a": X[:, 0], "g": list("uvwx") * 5})
    assert list(bft.select("y ~ a + g", table, **QUIET).median_model) == ["a"]


def test_the_default_t_test():
    gain = [1.2, 2.4, 1.3, 1.3, 0, 1, 1.8, 0.8, 4.6, 1.4]
    assert bft.ttest(gain).bf == pytest.approx(17.2589, abs=1e-4)
