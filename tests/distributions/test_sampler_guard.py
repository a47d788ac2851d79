"""Every way to fit a model is right or refused."""

import functools
import importlib.machinery
import importlib.util

import numpy as np
import pymc as pm
import pytest
from pymc.sampling import mcmc
from scipy import special, stats

import pymc_bftest as bft
from tests.distributions.truth import Grid, assert_mean, axis, columns, moment_pdf, sample

pytestmark = pytest.mark.internals

PRIORS = {
    "atom": lambda: bft.SpikeAndSlab("b", pm.Normal.dist()),
    "nonlocal": lambda: bft.Moment("b", 0, 0.5),
    "truncated": lambda: pm.Truncated("b", bft.Moment.dist(0, 0.5), -1, 1),
}


def model_with(prior):
    with pm.Model() as model:
        pm.Normal("y", prior(), 0.1, observed=0.1)
    return model


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize(
    "route",
    [
        pm.NUTS,
        pm.Metropolis,
        pm.Slice,
        lambda: pm.sample(nuts_sampler="nutpie"),
        lambda: pm.sample(nuts_sampler="numpyro"),
        lambda: pm.sample(nuts_sampler="blackjax"),
        pm.find_MAP,
    ],
)
def test_routes_that_would_be_wrong_are_refused(prior, route):
    with (
        model_with(PRIORS[prior]),
        pytest.raises(bft.UnsupportedModelError, match=r"'b.*pm.sample"),
    ):
        route()


def test_variational_inference_is_refused():
    with model_with(PRIORS["nonlocal"]), pytest.raises(bft.UnsupportedModelError, match="'b'"):
        pm.fit(10)
    with model_with(PRIORS["atom"]), pytest.raises(Exception, match="b_included"):
        pm.fit(10)


def test_nutpie_itself_is_refused():
    nutpie = pytest.importorskip("nutpie")
    with pytest.raises(bft.UnsupportedModelError, match="nutpie"):
        nutpie.compile_pymc_model(model_with(PRIORS["nonlocal"]))


def test_a_one_sided_prior_keeps_every_route():
    with model_with(lambda: pm.Truncated("b", bft.Moment.dist(0, 0.5), lower=0)):
        assert [value.name for value in pm.NUTS().vars] == ["b_interval__"]


def test_other_variables_may_have_steps_of_their_own():
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 0.2), bft.Moment("b", 0, 0.5)
        pm.Normal("y", a + b, 0.1, observed=0.1)
        idata = sample(model, 500, step=pm.Metropolis([a]))
    prior = axis(lambda x: moment_pdf(x, 0.5), -2, 2)
    Grid(lambda b: stats.norm.logpdf(0.1, b, np.sqrt(0.05)), prior).check(
        columns(idata, "b"), lambda b: b > 0
    )


def test_the_whole_law_cannot_be_a_free_variable():
    with pm.Model(), pytest.raises(bft.UnsupportedModelError, match="atom"):
        pm.Mixture("b", [0.5, 0.5], [bft.SpikeAndSlab.dist(pm.Normal.dist()), pm.Normal.dist()])


def test_a_transform_that_cuts_the_support_is_refused():
    model = model_with(lambda: bft.Moment("b", transform=pm.distributions.transforms.log))
    with pytest.raises(bft.UnsupportedModelError, match=r"pm\.Truncated"):
        sample(model)


def test_using_the_slab_directly_is_refused():
    with pm.Model() as model:
        bft.SpikeAndSlab("b", pm.Normal.dist())
        pm.Normal("y", model["b_slab"], observed=0)
    with pytest.raises(bft.UnsupportedModelError, match="Use 'b'"):
        sample(model)


def test_too_many_coupled_coefficients_are_refused_and_separate_ones_are_not():
    with pm.Model() as model:
        b = bft.SpikeAndSlab("b", pm.Normal.dist(), 0.01, shape=5001)
        pm.Normal("y", b, 0.1, observed=np.arange(5001) == 7)
        assert sample(model, 5, tune=2).posterior["b_included"][..., 7].all()
        pm.Normal("total", b.sum(), observed=1)
    with pytest.raises(bft.LimitError, match=r"bft\.select"):
        sample(model)


def test_smc_is_refused_for_atoms_and_right_for_a_nonlocal_prior():
    options = {"chains": 4, "cores": 1, "random_seed": 1, "progressbar": False}
    with model_with(PRIORS["atom"]), pytest.raises(bft.UnsupportedModelError, match="sample_smc"):
        pm.sample_smc(**options)
    with model_with(PRIORS["nonlocal"]):
        idata = pm.sample_smc(200, compute_convergence_checks=False, **options)
    grid = Grid(lambda b: stats.norm.logpdf(0.1, b, 0.1), axis(lambda x: moment_pdf(x, 0.5), -1, 1))
    grid.check(columns(idata, "b"), lambda b: b > 0, lambda b: b)


def test_fixing_the_slab_leaves_a_test_of_two_points():
    model = pm.do(model_with(PRIORS["atom"]), {"b_slab": 0.1})
    assert_mean(sample(model, 500).posterior["b_included"], special.expit(0.5))


def frozen(model):
    optimization = pytest.importorskip("pymc.model.transform.optimization")
    if not hasattr(optimization, "freeze_model"):
        pytest.skip("not in this version of PyMC")
    return optimization.freeze_model(model)


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("route", [pm.NUTS, pm.Metropolis, pm.Slice, pm.find_MAP])
def test_a_frozen_model_is_guarded_even_once_it_has_built_its_density(prior, route):
    with frozen(model_with(PRIORS[prior])) as model:
        for _ in range(2):
            with pytest.raises(bft.UnsupportedModelError, match="cannot be trusted with 'b"):
                route()
            model.compile_logp()
            model.logp(jacobian=False)
            model.logp_dlogp_function(ravel_inputs=True)


def test_a_frozen_model_is_sampled_and_read():
    with pm.Model() as model:
        b = bft.SpikeAndSlab("b", pm.Normal.dist(), pm.Uniform("w", 0.25, 0.75))
        pm.Normal("y", b + pm.Normal("a", 0, 0.06), 0.08, observed=0.2)
    odds = stats.norm.pdf(0.2, 0, 1.01**0.5) / stats.norm.pdf(0.2, 0, 0.1)
    with frozen(model) as model:
        result = bft.inclusion(sample(model, 400))
    assert abs(result.inclusion["b"] - odds / (1 + odds)) < 4 * result.error["b"] < 0.15
    assert result.prior_inclusion["b"] == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize("prior", PRIORS)
def test_calls_that_only_report_a_density_keep_working(prior, capsys):
    model = model_with(PRIORS[prior])
    point = model.initial_point()
    total = model.compile_logp()(point)
    assert sum(model.point_logps(round_vals=8).values()) == pytest.approx(total)
    model.debug()
    assert "No problems found" in capsys.readouterr().out
    seen = []
    idata = sample(
        model,
        3,
        tune=2,
        callback=lambda **_: seen.append(model.logp()),
        idata_kwargs={"log_likelihood": True},
    )
    assert len(seen) == 10
    pm.stats.compute_log_prior(idata, model=model, progressbar=False)
    assert {"log_prior", "log_likelihood"} <= set(idata.children)
    assert pm.sample_prior_predictive(4, model=model).prior["b"].size == 4


@pytest.mark.parametrize("name", ["nutpie_or_not", "nutpie", "pymc_extras_notes", "pymc"])
def test_the_name_of_a_script_does_not_matter(name, tmp_path):
    (path := tmp_path / f"{name}.py").write_text("def run(f, *args):\n    return f(*args)\n")
    spec = importlib.util.spec_from_file_location(name, path)
    spec.loader.exec_module(script := importlib.util.module_from_spec(spec))
    model = model_with(PRIORS["atom"])
    assert script.run(model.logp).ndim == 0
    assert script.run(sample, model, 5).posterior["b"].shape == (2, 5)


def recoded(monkeypatch, function, **names):
    """Rename the function, or some of its local variables, as a later PyMC might."""
    code = function.__code__
    own = {
        field: tuple(names.get(name, name) for name in getattr(code, field))
        for field in ("co_varnames", "co_cellvars")
    }
    title = names.get(code.co_name, code.co_name)
    monkeypatch.setattr(function, "__code__", code.replace(co_name=title, **own))


def moved(monkeypatch, module):
    monkeypatch.setattr(module, "__spec__", importlib.machinery.ModuleSpec("pymc.elsewhere", None))


@pytest.mark.parametrize(
    ("change", "route"),
    [
        (lambda m: recoded(m, pm.Model.logp, logp="log_density"), pm.NUTS),
        (lambda m: recoded(m, pm.Model.logp, self="model"), pm.Slice),
        (lambda m: recoded(m, pm.Slice.__init__, vars="variables"), pm.Slice),
        (lambda m: recoded(m, pm.Slice.__init__, self="step"), pm.Slice),
        (lambda m: recoded(m, mcmc.init_nuts, init_nuts="start"), pm.init_nuts),
        (lambda m: recoded(m, mcmc.assign_step_methods, assign_step_methods="choose"), pm.sample),
        (lambda m: moved(m, pm.tuning.starting), pm.find_MAP),
        (lambda m: moved(m, pm.variational.opvi), lambda: pm.fit(10)),
        (lambda m: m.setattr(mcmc, "STEP_METHODS", [pm.NUTS]), pm.sample),
    ],
)
def test_a_change_in_pymc_ends_in_a_refusal(change, route, monkeypatch):
    model = model_with(PRIORS["nonlocal"])
    change(monkeypatch)
    with model, pytest.raises(bft.UnsupportedModelError, match=r"pm\.sample\(\)"):
        route()


def test_a_frozen_model_whose_cache_has_moved_is_refused(monkeypatch):
    model = frozen(model_with(PRIORS["nonlocal"]))
    monkeypatch.setattr(type(model), "logp", functools.cache(pm.Model.logp))
    with pytest.raises(bft.UnsupportedModelError, match="upgrade pymc_bftest"):
        model.logp()
