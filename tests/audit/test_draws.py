"""The draws here are exact, and their stored log densities come from SciPy."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import pymc_bftest as bft
from pymc_bftest.audit.prepare import Declarations, prepare
from tests.audit.helpers import Y, assert_right, evidence, trace

pytestmark = pytest.mark.internals

SHAPE = (4, 1000)
COUNTS = np.array([3, 1, 4, 2, 6])


def audit(model, idata):
    rng = np.random.default_rng(1)
    return prepare(model, idata, Declarations(), rng=rng, target_error=2e-4).draws


def poisson_model(counts=COUNTS, beta=1.0, exposure=1.0):
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, beta)
        pm.Poisson("y", rate * pm.Data("exposure", exposure), observed=counts)
        pm.Deterministic("forecast", rate * pm.Data("horizon", 2.0))
    return model


def poisson_trace(*, lp=True, seed=1, offset=0.0, **groups):
    rate = np.random.default_rng(seed).gamma(2 + COUNTS.sum(), 1 / (1 + COUNTS.size), SHAPE)
    if lp:
        log_likelihood = stats.poisson.logpmf(COUNTS, rate[..., None]).sum(axis=-1)
        log_prior = stats.gamma.logpdf(rate, 2) + np.log(rate)
        groups["sample_stats"] = {"lp": log_likelihood + log_prior + offset, "diverging": rate > 5}
    return trace({"rate": rate}, **groups)


def test_draws_reach_the_unconstrained_space():
    idata = poisson_trace()
    draws = audit(poisson_model(), idata)
    np.testing.assert_allclose(draws.points[..., 0], np.log(idata.posterior["rate"]))
    assert draws.divergences == (idata.posterior["rate"] > 5).sum() > 0


@pytest.mark.parametrize("changed", [{"beta": 1.01}, {"exposure": 1.01}, {"counts": COUNTS[:4]}])
def test_the_stored_density_exposes_a_small_change(changed):
    with pytest.raises(bft.DrawsError, match=r"log density that the sampler stored.*'rate'"):
        audit(poisson_model(**changed), poisson_trace())


def test_a_constant_in_the_stored_density_is_harmless():
    assert audit(poisson_model(), poisson_trace(offset=1.386)).points.shape == (*SHAPE, 1)


@pytest.mark.parametrize("lp", [True, False])
def test_changed_data_are_named(lp):
    data = {
        "observed_data": xr.Dataset({"y": ("row", COUNTS)}),
        "constant_data": xr.Dataset({"exposure": 1.0, "horizon": 2.0}),
    }
    model, idata = poisson_model(), poisson_trace(lp=lp, **data)
    pm.set_data({"horizon": 5.0}, model=model)
    audit(model, idata)
    pm.set_data({"exposure": 1.001}, model=model)
    with pytest.raises(bft.DrawsError, match="'exposure' holds other values"):
        audit(model, idata)
    with pytest.raises(bft.DrawsError, match="'y' holds other values"):
        audit(poisson_model(COUNTS + 1), idata)


def test_without_a_stored_density_another_posterior_is_detected():
    for seed in range(5):
        audit(poisson_model(), poisson_trace(lp=False, seed=seed))
    with pytest.raises(bft.DrawsError, match="'rate' are not from this model's posterior"):
        audit(poisson_model(beta=2.0), poisson_trace(lp=False))


def test_a_density_with_a_jump_is_not_mistaken_for_another_posterior():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Pareto("top", 2, 1), observed=[1.5, 3.0])
    top = stats.pareto.rvs(4, scale=3, size=SHAPE, random_state=1)
    assert audit(model, trace({"top": top})).points.shape == (*SHAPE, 1)


def test_a_thinned_posterior_is_matched_to_its_statistics():
    idata = poisson_trace()
    idata["posterior"] = idata["posterior"].isel(draw=slice(100, None, 3))
    assert audit(poisson_model(), idata).diverging.shape == (4, 300)


def test_axes_and_labels_are_matched_by_name():
    means = np.arange(6.0).reshape(2, 3) * 10
    with pm.Model(coords={"a": ["u", "t"], "b": [3, 1, 2]}) as model:
        pm.Normal("x", means, dims=("a", "b"))
    values = np.random.default_rng(1).normal(means, size=(*SHAPE, 2, 3))
    x = xr.DataArray(values, dims=("chain", "draw", "a", "b")).assign_coords(
        a=["u", "t"], b=[3, 1, 2]
    )
    shuffled = x.sortby("a").sortby("b").transpose("b", "draw", "chain", "a").to_dataset(name="x")
    np.testing.assert_array_equal(audit(model, shuffled).points, values.reshape(*SHAPE, 6))


@pytest.mark.parametrize(
    ("idata", "message"),
    [
        (trace({"other": np.ones(SHAPE)}), "lack 'rate'"),
        (trace({"rate": np.ones((*SHAPE, 2))}), r"'rate' has shape \(2,\)"),
        (trace({"rate": -np.ones(SHAPE)}), "'rate' has draws that are outside its bounds"),
        (trace({"rate": np.full(SHAPE, np.nan)}), "'rate' has draws that are NaN"),
        (trace({"rate": np.ones((4, 0))}), "at least one draw"),
        (trace({"rate": np.ones(SHAPE)}).sel(chain=0), "chain and draw"),
        (xr.DataTree.from_dict({"prior": xr.Dataset()}), "no posterior group"),
        ({"rate": np.ones(SHAPE)}, "not a dict"),
    ],
)
def test_unusable_draws(idata, message):
    with pytest.raises(bft.BFTestError, match=message):
        audit(poisson_model(), idata)


def saturated_beta():
    with pm.Model() as model:
        pm.Binomial("y", n=6, p=pm.Beta("p", 0.05, 0.05), observed=6)
    a, b = (stats.loggamma.rvs(k, size=SHAPE, random_state=i) for i, k in enumerate([6.05, 0.05]))
    return model, a - b


def saturated_trace(logits, lp=True):
    log_density = 6.05 * special.log_expit(logits) + 0.05 * special.log_expit(-logits)
    stored = {"sample_stats": {"lp": log_density - special.betaln(0.05, 0.05)}} if lp else {}
    return trace({"p": special.expit(logits)}, **stored)


@pytest.mark.parametrize("lp", [True, False])
@pytest.mark.parametrize(("limit", "sign"), [(np.inf, "on the bound"), (36.5, "stop at")])
def test_draws_at_a_bound_are_set_aside_unless_they_are_needed(limit, sign, lp):
    model, logits = saturated_beta()
    idata = saturated_trace(np.where(logits < limit, logits, 1.0), lp)
    result = evidence(model, idata)
    assert_right(result, special.betaln(6.05, 0.05) - special.betaln(0.05, 0.05))
    assert "set aside" in result.notes[-1]
    assert sign in result.notes[-1]
    assert result.idata is None
    with pytest.raises(bft.DrawsError, match=f"'p' has posterior mass closer.*{sign}"):
        evidence(model, idata, method="bridge")


def test_draws_at_a_bound_must_still_belong_to_the_model():
    with pm.Model() as other:
        pm.Binomial("y", n=9, p=pm.Beta("p", 0.05, 0.05), observed=9)
    logits = saturated_beta()[1]
    with pytest.raises(bft.DrawsError, match="log density that the sampler stored differs"):
        evidence(other, saturated_trace(logits))
    with pytest.raises(bft.DrawsError, match="'y' holds other values"):
        evidence(other, trace({"p": special.expit(logits)}, observed_data=xr.Dataset({"y": 6})))


def test_conjugate_rates_that_underflow_beside_a_vague_coefficient():
    counts, treated = np.array([[0, 2, 0, 5], [0, 4, 1, 3]]), np.array([[0.0], [1]])
    with pm.Model() as model:
        risk = pm.math.exp(pm.Normal("b", 0, 1000) * treated)
        pm.Poisson("y", risk * pm.Gamma("rate", 0.01, 0.01, shape=4), observed=counts)
    b, totals = np.linspace(-5, 5, 2001)[:, None], counts.sum(axis=0) + 0.01
    each = special.gammaln(totals) - totals * np.log(1.01 + np.exp(b)) + b * counts[1]
    each += 0.01 * np.log(0.01) - special.gammaln(0.01) - special.gammaln(counts + 1).sum(axis=0)
    result = evidence(model, None)
    assert "integrated out exactly" in result.description
    log_f = each.sum(axis=1) + stats.norm.logpdf(b[:, 0], 0, 1000)
    assert_right(result, special.logsumexp(log_f, b=0.005))


def test_stored_unconstrained_draws_replace_rounded_or_missing_ones():
    model, logits = saturated_beta()
    for posterior in ({"p": special.expit(logits)}, {"other": logits}):
        idata = trace(posterior, unconstrained_posterior={"p_logodds__": logits})
        np.testing.assert_allclose(audit(model, idata).points[..., 0], logits, rtol=1e-6)


def test_angles_that_straddle_the_cut():
    with pm.Model() as model:
        pm.VonMises("y", pm.VonMises("angle", 3.0, 1.0), 2.0, observed=3.0)
    angle = np.random.default_rng(1).vonmises(3.0, 3.0, SHAPE)
    truth = np.log(special.i0(3) / (2 * np.pi * special.i0(1) * special.i0(2)))
    assert_right(evidence(model, trace({"angle": angle}), method="bridge"), truth)


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["nuts", "compound", "slice", "smc"])
def test_real_samplers_pass_and_are_refused_for_another_model(sampler, tmp_path):
    def model_with(sigma):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("mu", 0, sigma), observed=Y)
            pm.HalfNormal("idle")
        return model

    quiet = {"random_seed": 1, "chains": 2, "cores": 1, "progressbar": False}
    with model_with(1.0) as model:
        steps = {
            "nuts": pm.NUTS,
            "compound": lambda: [pm.NUTS([model["idle"]]), pm.Metropolis([model["mu"]])],
            "slice": pm.Slice,
        }
        idata = (
            pm.sample_smc(1000, **quiet)
            if sampler == "smc"
            else pm.sample(step=steps[sampler](), **quiet)
        )
    if sampler != "smc":
        idata.to_netcdf(tmp_path / "trace.nc", engine="h5netcdf")
        idata = xr.open_datatree(tmp_path / "trace.nc").load()
    truth = stats.multivariate_normal(cov=np.eye(5) + 1).logpdf(Y)
    assert_right(evidence(model, idata, method="bridge"), truth)
    with pytest.raises(bft.DrawsError, match="'mu'"):
        evidence(model_with(0.3), idata, method="bridge")
