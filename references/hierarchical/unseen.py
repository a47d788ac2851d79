"""Ten further styles of model. The references build the data's covariance directly."""

import numpy as np
import pymc as pm
import pytensor
from scipy import interpolate, special, stats

from references.hierarchical.truth import Problem, half_normal, log_normal, same


def _components(model, y, fixed, *varying):
    """The covariance is ``fixed`` plus each of ``varying`` times a half-normal scale squared."""
    stack = np.array(varying)

    def log_joint(u):
        return half_normal(u) + log_normal(y, fixed + np.tensordot(np.exp(2 * u), stack, 1))

    return Problem(model, log_joint, len(varying))


def three_level_meta_analysis(rng):
    study, dose, se = np.arange(45) // 3, rng.normal(size=45), rng.uniform(0.1, 0.5, 45)
    y = rng.normal(0.3 + 0.1 * dose + rng.normal(0, 0.3, 15)[study], se)
    with pm.Model() as model:
        studies = pm.Normal("studies", pm.Normal("mean"), pm.HalfNormal("between"), shape=15)
        effects = pm.Normal(
            "effects", studies[study] + pm.Normal("b") * dose, pm.HalfNormal("within")
        )
        pm.Normal("y", effects, se, observed=y)
    return _components(model, y, 1 + np.outer(dose, dose) + np.diag(se**2), same(study), np.eye(45))


def penalised_spline(rng):
    x = rng.uniform(0, 1, 80)
    basis = interpolate.BSpline.design_matrix(x, np.linspace(-0.2, 1.2, 22), 3).toarray()
    y = rng.normal(np.sin(6 * x), 0.3)
    with pm.Model() as model:
        w = pm.AR("w", [2, -1], sigma=pm.HalfNormal("rough"), init_dist=pm.Normal.dist(), shape=18)
        pm.Normal("y", pm.math.dot(basis, w), pm.HalfNormal("sigma"), observed=y)
    design = basis @ np.linalg.inv(np.r_[np.eye(2, 18), np.diff(np.eye(18), 2, axis=0)])
    line, bends = design[:, :2], design[:, 2:]
    return _components(model, y, line @ line.T, bends @ bends.T, np.eye(80))


def trend_and_season_with_gaps(rng):
    t = np.sort(rng.choice(96, 70, replace=False))
    y = rng.normal(rng.normal(0, 0.3, 96).cumsum()[t] + np.sin(t * np.pi / 6), 0.4)
    with pm.Model() as model:
        step = pm.HalfNormal("step")
        level = pm.GaussianRandomWalk("level", sigma=step, init_dist=pm.Normal.dist(), steps=95)
        season = pm.ZeroSumNormal("season", sigma=pm.HalfNormal("amplitude"), shape=12)
        pm.Normal(
            "y", level[t] + pm.math.concatenate([season] * 8)[t], pm.HalfNormal("s"), observed=y
        )
    return _components(model, y, 1.0, np.minimum.outer(t, t), same(t % 12) - 1 / 12, np.eye(70))


def league_margins(rng):
    home, away = np.nonzero(1 - np.eye(10))
    contrast = np.eye(10)[home] - np.eye(10)[away]
    y = rng.normal(0.3 + contrast @ rng.normal(0, 0.6, 10), 1)
    with pm.Model() as model:
        raw = pm.Normal("raw", sigma=pm.HalfNormal("spread"), shape=10)
        ability = pm.Deterministic("ability", raw - raw.mean())
        margin = pm.Normal("advantage") + ability[home] - ability[away]
        pm.Normal("y", margin, pm.HalfNormal("sigma"), observed=y)
    return _components(model, y, 1.0, contrast @ contrast.T, np.eye(90))


def heritability(rng):
    kinship = (same(np.arange(60) // 5) + np.eye(60)) / 2
    y = rng.multivariate_normal(np.ones(60), 0.6 * kinship + 0.4 * np.eye(60))
    with pm.Model() as model:
        share, total = pm.Uniform("share"), pm.HalfNormal("total")
        genes = pm.MvNormal("genes", np.zeros(60), cov=share * total**2 * kinship)
        pm.Normal("y", pm.Normal("mean") + genes, total * pm.math.sqrt(1 - share), observed=y)

    def log_joint(u):
        share = special.expit(u[0])
        cov = 1 + np.exp(2 * u[1]) * (share * kinship + (1 - share) * np.eye(60))
        return stats.logistic.logpdf(u[0]) + half_normal(u[1]) + log_normal(y, cov)

    return Problem(model, log_joint, 2)


def small_areas(rng):
    path = np.eye(6, k=1) + np.eye(6, k=-1)
    neighbours = np.kron(path, np.eye(6)) + np.kron(np.eye(6), path)
    se = rng.uniform(0.2, 0.6, 36)
    covariance = np.linalg.inv(np.diag(neighbours.sum(axis=0)) - 0.9 * neighbours)
    y = rng.normal(rng.multivariate_normal(np.ones(36), covariance), se)
    with pm.Model() as model:
        spatial = pm.CAR("spatial", np.zeros(36), neighbours.astype(int), alpha=0.9, tau=1)
        local = pm.Normal("local", pm.Normal("mean"), pm.HalfNormal("b"), shape=36)
        pm.Normal("y", pm.HalfNormal("a") * spatial + local, se, observed=y)
    return _components(model, y, 1 + np.diag(se**2), covariance, np.eye(36))


def growth_curves_with_unequal_noise(rng):
    child, age = np.arange(100) // 5, np.tile(np.linspace(-1, 1, 5), 20)
    clinic = child % 2
    y = rng.normal(
        rng.normal(1, 0.7, 20)[child] + rng.normal(1, 0.3, 20)[child] * age, 0.3 + 0.3 * clinic
    )
    with pm.Model() as model:
        coefficients = pm.Normal("b", shape=2) + pm.HalfNormal("sd", shape=2) * pm.Normal(
            "z", shape=(20, 2)
        )
        mean = pytensor.tensor.einsum("ij,ij->i", coefficients[child], np.c_[age**0, age])
        pm.Normal("y", mean, pm.HalfNormal("noise", shape=2)[clinic], observed=y)
    ages, noises = np.outer(age, age), (np.diag(1.0 - clinic), np.diag(1.0 * clinic))
    return _components(model, y, 1 + ages, same(child), same(child) * ages, *noises)


def decay_curves(rng):
    batch, t = np.arange(60) // 6, np.tile(np.linspace(0, 3, 6), 10)
    y = rng.normal(0.2 + rng.normal(2, 0.5, 10)[batch] * np.exp(-0.8 * t), 0.15)
    with pm.Model() as model:
        start = pm.Normal("start", pm.Normal("typical", 0, 2), pm.HalfNormal("spread"), shape=10)
        curve = pm.Normal("floor") + start[batch] / pm.math.exp(pm.HalfNormal("rate") * t)
        pm.Normal("y", curve, pm.HalfNormal("sigma"), observed=y)

    def log_joint(u):
        spread, rate, sigma = np.exp(u)
        decay = np.exp(-rate * np.add.outer(t, t))
        cov = 1 + decay * (4 + spread**2 * same(batch)) + sigma**2 * np.eye(60)
        return half_normal(u) + log_normal(y, cov)

    return Problem(model, log_joint, 3)


def autoregression_by_scan(rng):
    lags = np.subtract.outer(np.arange(60), np.arange(60))
    y = rng.normal(np.tril(0.7 ** abs(lags)) @ rng.normal(0, 0.8, 60), 0.5)
    with pm.Model() as model:
        rho, shocks = pm.Uniform("rho"), pm.HalfNormal("tau") * pm.Normal("z", shape=60)
        state = pytensor.scan(
            lambda shock, last, rho: rho * last + shock,
            sequences=shocks,
            outputs_info=np.float64(0),
            non_sequences=rho,
            return_updates=False,
        )
        pm.Normal("y", state, 0.5, observed=y)

    def log_joint(u):
        weights = np.tril(special.expit(u[0]) ** abs(lags)) * np.exp(u[1])
        cov = weights @ weights.T + np.eye(60) / 4
        return stats.logistic.logpdf(u[0]) + half_normal(u[1]) + log_normal(y, cov)

    return Problem(model, log_joint, 2)


def heavy_tailed_laboratories(rng):
    lab = np.arange(24) // 6
    y = rng.normal(0, 0.8, 4)[lab] + 0.5 * rng.standard_t(4, 24)
    with pm.Model() as model:
        bias = pm.Normal("bias", pm.Normal("mean"), 0.8, shape=4)
        pm.StudentT("y", nu=4, mu=bias[lab], sigma=pm.HalfNormal("sigma"), observed=y)

    def log_joint(u):
        fit = stats.t.logpdf(y, 4, u[lab], np.exp(u[4])).sum()
        return half_normal(u[4]) + log_normal(u[:4], 1 + 0.64 * np.eye(4)) + fit

    return Problem(model, log_joint, 5)


UNSEEN = [
    three_level_meta_analysis,
    penalised_spline,
    trend_and_season_with_gaps,
    league_margins,
    heritability,
    small_areas,
    growth_curves_with_unequal_noise,
    decay_curves,
    autoregression_by_scan,
    heavy_tailed_laboratories,
]
