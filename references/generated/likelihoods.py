"""Likelihoods for generated models. Each has a PyMC form and a SciPy twin."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats


@dataclass(frozen=True)
class Likelihood:
    """Of ``y``, given a linear predictor ``eta`` and a scale ``s``.

    ``kind`` is "real" if ``eta`` and ``s`` are in the units of ``y``, else "binary", "count" or
    "time". ``build(name, y, eta, s)`` adds it to the model in context.
    """

    text: str
    kind: str
    draw: Callable
    log_pdf: Callable
    build: Callable
    has_scale: bool = True


def location_scale(text, twin, dist):
    return Likelihood(
        text,
        "real",
        lambda rng, eta, s: eta + s * twin.rvs(eta.shape, random_state=rng),
        lambda y, eta, s: twin.logpdf((y - eta) / s) - np.log(s),
        lambda name, y, eta, s: dist(name, eta, s, observed=y),
    )


def skew_normal(alpha):
    def dist(name, eta, s, observed):
        return pm.SkewNormal(name, mu=eta, sigma=s, alpha=alpha, observed=observed)

    def log_pdf(y, eta, s):
        z = (y - eta) / s
        return np.log(2 / s) + stats.norm.logpdf(z) + special.log_ndtr(alpha * z)

    base = location_scale(f"SkewNormal(alpha={alpha})", stats.skewnorm(alpha), dist)
    return Likelihood(base.text, "real", base.draw, log_pdf, base.build)


def censored():
    """The largest fifth of the values are known only to be at least the largest of the rest."""

    def draw(rng, eta, s):
        y = rng.normal(eta, s)
        return np.minimum(y, np.quantile(y, 0.8))

    def build(name, y, eta, s):
        top = y.max(axis=-1, keepdims=True)
        return pm.Censored(name, pm.Normal.dist(eta, s), lower=None, upper=top, observed=y)

    def log_pdf(y, eta, s):
        return np.where(y == y.max(), special.log_ndtr((eta - y) / s), stats.norm.logpdf(y, eta, s))

    return Likelihood("censored Normal", "real", draw, log_pdf, build)


def written_mixture():
    def build(name, y, eta, s):
        parts = pt.stack([pm.logp(pm.Normal.dist(eta, k * s), y) for k in (1.0, 1.5)])
        return pm.Potential(f"{name}_likelihood", pt.log(pt.exp(parts + np.log(0.5)).sum(axis=0)))

    def log_pdf(y, eta, s):
        return np.logaddexp(*(stats.norm.logpdf(y, eta, k * s) for k in (1.0, 1.5))) + np.log(0.5)

    def draw(rng, eta, s):
        return rng.normal(eta, s * rng.choice([1.0, 1.5], eta.shape))

    return Likelihood("log(sum(exp())) of two normals", "real", draw, log_pdf, build)


def binary(text, link, log_p, log_q=None):
    log_q = log_q or (lambda eta: log_p(-eta))
    return Likelihood(
        f"Bernoulli({text})",
        "binary",
        lambda rng, eta, s: (np.log(rng.random(eta.shape)) < log_p(eta)) * 1,
        lambda y, eta, s: np.where(y, log_p(eta), log_q(eta)),
        lambda name, y, eta, s: pm.Bernoulli(name, link(eta), observed=y),
        has_scale=False,
    )


def poisson(text, link, log_mean):
    return Likelihood(
        f"Poisson({text})",
        "count",
        lambda rng, eta, s: rng.poisson(np.exp(log_mean(eta))),
        lambda y, eta, s: y * log_mean(eta) - np.exp(log_mean(eta)) - special.gammaln(y + 1),
        lambda name, y, eta, s: pm.Poisson(name, link(eta), observed=y),
        has_scale=False,
    )


def _log_softplus(eta):
    return np.where(eta < -35, eta, np.log(np.logaddexp(0, eta)))


def _log_cloglog(eta):
    return np.where(eta < -35, eta, np.log(-np.expm1(-np.exp(eta))))


def _negative_binomial(y, eta, s):
    log_choose = special.gammaln(y + 3) - special.gammaln(3) - special.gammaln(y + 1)
    return (
        log_choose + 3 * special.log_expit(np.log(3) - eta) + y * special.log_expit(eta - np.log(3))
    )


def _zero_inflated(y, eta, s):
    count = np.log(0.7) + y * eta - np.exp(eta) - special.gammaln(y + 1)
    return np.where(y == 0, np.logaddexp(np.log(0.3), count), count)


def _weibull(y, eta, s):
    z = (np.log(y) - eta) / s
    return z - np.exp(z) - np.log(s * y)


def _student(name, eta, s, observed):
    return pm.StudentT(name, nu=4, mu=eta, sigma=s, observed=observed)


NORMAL = location_scale("Normal", stats.norm(), pm.Normal)
LIKELIHOODS = [
    NORMAL,
    NORMAL,
    location_scale("StudentT(4)", stats.t(4), _student),
    location_scale("Logistic", stats.logistic(), pm.Logistic),
    location_scale("Gumbel", stats.gumbel_r(), pm.Gumbel),
    skew_normal(3),
    skew_normal(-10),
    censored(),
    written_mixture(),
    binary("sigmoid(x)", pm.math.sigmoid, special.log_expit),
    binary("1 / (1 + exp(-x))", lambda x: 1 / (1 + pt.exp(-x)), special.log_expit),
    binary("exp(x) / (1 + exp(x))", lambda x: pt.exp(x) / (1 + pt.exp(x)), special.log_expit),
    binary("(1 + tanh(x / 2)) / 2", lambda x: (1 + pt.tanh(x / 2)) / 2, special.log_expit),
    binary("invprobit(x)", pm.math.invprobit, special.log_ndtr),
    binary("(1 + erf(x / √2)) / 2", lambda x: (1 + pt.erf(x / np.sqrt(2))) / 2, special.log_ndtr),
    binary(
        "1 - exp(-exp(x))", lambda x: 1 - pt.exp(-pt.exp(x)), _log_cloglog, lambda x: -np.exp(x)
    ),
    poisson("exp(x)", pt.exp, lambda eta: eta),
    poisson("log(1 + exp(x))", lambda x: pt.log(1 + pt.exp(x)), _log_softplus),
    Likelihood(
        "NegativeBinomial(exp(x), 3)",
        "count",
        lambda rng, eta, s: rng.negative_binomial(3, 3 / (3 + np.exp(eta))),
        _negative_binomial,
        lambda name, y, eta, s: pm.NegativeBinomial(name, mu=pt.exp(eta), alpha=3, observed=y),
        has_scale=False,
    ),
    Likelihood(
        "ZeroInflatedPoisson(0.7, exp(x))",
        "count",
        lambda rng, eta, s: rng.poisson(np.exp(eta)) * (rng.random(eta.shape) < 0.7),
        _zero_inflated,
        lambda name, y, eta, s: pm.ZeroInflatedPoisson(name, 0.7, pt.exp(eta), observed=y),
        has_scale=False,
    ),
    Likelihood(
        "Weibull(1 / s, exp(x))",
        "time",
        lambda rng, eta, s: np.exp(eta) * rng.weibull(1 / s, eta.shape),
        _weibull,
        lambda name, y, eta, s: pm.Weibull(name, 1 / s, pt.exp(eta), observed=y),
    ),
    Likelihood(
        "LogNormal",
        "time",
        lambda rng, eta, s: rng.lognormal(eta, s),
        lambda y, eta, s: stats.norm.logpdf(np.log(y), eta, s) - np.log(y),
        lambda name, y, eta, s: pm.LogNormal(name, eta, s, observed=y),
    ),
]
