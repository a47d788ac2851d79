"""Priors for generated models. Each has a PyMC form and a SciPy twin."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from scipy import stats

import pymc_bftest as bft


@dataclass(frozen=True)
class Prior:
    """``build(name, shape)`` adds the variable, and any prior Potential, to the model in context.

    ``log_pdf`` is normalised. It is smooth between its ``breaks``, and zero outside ``support``.
    """

    text: str
    build: Callable
    log_pdf: Callable
    support: tuple[float, float] = (-np.inf, np.inf)
    breaks: tuple[float, ...] = field(default=())


def stock(family, twin, *parameters, breaks=(), **keywords):
    shown = [f"{p:.3g}" for p in parameters] + [f"{k}={v}" for k, v in keywords.items()]
    return Prior(
        f"{family.__name__}({', '.join(shown)})",
        lambda name, shape: family(name, *parameters, shape=shape, **keywords),
        twin.logpdf,
        twin.support(),
        breaks,
    )


def cut_normal(text, build, mu, sigma, low, high):
    twin = stats.truncnorm((low - mu) / sigma, (high - mu) / sigma, mu, sigma)
    return Prior(f"{text}({mu:.3g}, {sigma:.3g})", build, twin.logpdf, (low, high))


def mixture(text, weight, parts, twins, breaks):
    return Prior(
        text,
        lambda name, shape: pm.Mixture(name, [weight, 1 - weight], parts(), shape=shape),
        lambda x: np.logaddexp(
            np.log(weight) + twins[0].logpdf(x), np.log1p(-weight) + twins[1].logpdf(x)
        ),
        breaks=breaks,
    )


def with_gap(rng, unit, s):
    gap = unit * 10 ** rng.uniform(-3, -0.5)
    return mixture(
        f"Normal(0, {s:.3g}) without |x| < {gap:.3g}",
        0.5,
        lambda: [
            pm.TruncatedNormal.dist(0, s, upper=-gap),
            pm.TruncatedNormal.dist(0, s, lower=gap),
        ],
        [stats.truncnorm(-np.inf, -gap / s, 0, s), stats.truncnorm(gap / s, np.inf, 0, s)],
        (-gap, gap),
    )


def with_spike(rng, unit, s):
    width, weight = unit * 10 ** rng.uniform(-4, -1), rng.choice([0.1, 0.5])
    flat = rng.random() < 0.5
    return mixture(
        f"{weight} of {'Uniform' if flat else 'Normal'} of width {width:.3g}, Normal(0, {s:.3g})",
        weight,
        lambda: [
            pm.Uniform.dist(-width, width) if flat else pm.Normal.dist(0, width),
            pm.Normal.dist(0, s),
        ],
        [stats.uniform(-width, 2 * width) if flat else stats.norm(0, width), stats.norm(0, s)],
        tuple(width * np.array([-8, -3, -1, 1, 3, 8])),
    )


def reweighted(rng, unit, s):
    """A Potential multiplies the prior by a constant, perhaps zero, inside a window."""
    centre, half = unit * rng.uniform(-1, 1), unit * 10 ** rng.uniform(-2.5, -0.5)
    log_factor, by_distance = rng.choice([-np.inf, -1.0, 2.0]), rng.random() < 0.5
    low, high, twin = centre - half, centre + half, stats.norm(0, s)
    log_mass = np.log1p(np.expm1(log_factor) * (twin.cdf(high) - twin.cdf(low)))

    def build(name, shape):
        x = pm.Normal(name, 0, s, shape=shape)
        inside = pt.abs(x - centre) < half if by_distance else (x > low) & (x < high)
        pm.Potential(f"{name}_prior", pt.switch(inside, log_factor, 0.0))
        return x

    return Prior(
        f"Normal(0, {s:.3g}) times exp({log_factor}) on ({low:.4g}, {high:.4g})",
        build,
        lambda x: twin.logpdf(x) + np.where(abs(x - centre) < half, log_factor, 0) - log_mass,
        breaks=(low, high),
    )


def floored(rng, unit, s):
    floor = unit * rng.uniform(-1, 0.5)

    def by_potential(name, shape):
        x = pm.Normal(name, 0, s, shape=shape)
        pm.Potential(f"{name}_prior", pt.switch(x > floor, 0.0, -np.inf))
        return x

    def by_transform(name, shape):
        return pm.Normal(name, 0, s, shape=shape, transform=transforms.Interval(floor, None))

    def by_truncation(name, shape):
        return pm.Truncated(name, pm.Normal.dist(0, s), lower=floor, shape=shape)

    build = rng.choice([by_potential, by_transform, by_truncation])
    return cut_normal(f"Normal above {floor:.3g} {build.__name__}", build, 0, s, floor, np.inf)


def moment(rng, unit, s):
    return Prior(
        f"Moment(0, {s:.3g})",
        lambda name, shape: bft.Moment(name, 0, s, shape=shape),
        lambda x: 2 * np.log(abs(x) / s) + stats.norm.logpdf(x, 0, s),
        breaks=(0.0,),
    )


def student(rng, unit, s):
    return Prior(
        f"StudentT(3, 0, {s:.3g})",
        lambda name, shape: pm.StudentT(name, nu=3, sigma=s, shape=shape),
        stats.t(3, 0, s).logpdf,
    )


def real_prior(rng, unit, *, plain=False):
    """For a value near ``unit``. A ``plain`` one has no Potential and one mode."""
    s = unit * rng.choice([1.0, 2.5, 10.0, 1000.0], p=[0.35, 0.3, 0.2, 0.15])
    ordinary = [
        stock(pm.Normal, stats.norm(0, s), 0, s),
        stock(pm.Normal, stats.norm(0, s), 0, s),
        stock(pm.Cauchy, stats.cauchy(0, s), 0, s),
        stock(pm.Laplace, stats.laplace(0, s), 0, s, breaks=(0.0,)),
        stock(pm.Logistic, stats.logistic(0, s), 0, s),
        stock(pm.Gumbel, stats.gumbel_r(0, s), 0, s),
        stock(pm.Uniform, stats.uniform(-3 * s, 6 * s), -3 * s, 3 * s),
        student(rng, unit, s),
    ]
    if plain or rng.random() < 0.6:
        return rng.choice(ordinary)
    return rng.choice([with_gap, with_spike, reweighted, floored, moment])(rng, unit, s)


def scale_prior(rng, unit, *, plain=False):
    s = unit * rng.choice([1.0, 3.0, 100.0], p=[0.5, 0.3, 0.2])
    ordinary = [
        stock(pm.HalfNormal, stats.halfnorm(0, s), s),
        stock(pm.HalfCauchy, stats.halfcauchy(0, s), s),
        stock(pm.Exponential, stats.expon(0, s), 1 / s),
        stock(pm.Gamma, stats.gamma(2, 0, s), 2, 1 / s),
        stock(pm.InverseGamma, stats.invgamma(2, 0, unit), 2, unit),
        stock(pm.LogNormal, stats.lognorm(1.5, 0, s), np.log(s), 1.5),
        stock(pm.Weibull, stats.weibull_min(1.5, 0, s), 1.5, s),
        stock(pm.Uniform, stats.uniform(0, 10 * s), 0, 10 * s),
    ]
    if plain or rng.random() < 0.7:
        return rng.choice(ordinary)
    # The first lets the scale be negative, with a probability from 0.16 down to 3e-5.
    sigma = s / rng.uniform(1, 4)

    def unguarded(name, shape):
        return pm.Normal(name, s, sigma, shape=shape)

    def logged(name, shape):
        return pm.Normal(name, s, sigma, shape=shape, transform=transforms.log)

    return rng.choice(
        [
            cut_normal("Normal", unguarded, s, sigma, 0, np.inf),
            cut_normal("Normal with a log transform", logged, s, sigma, 0, np.inf),
            stock(pm.HalfNormal, stats.halfnorm(0, s), s, default_transform=None),
            stock(pm.Gamma, stats.gamma(0.001, 0, 1000 * unit), 0.001, 0.001 / unit),
            stock(pm.InverseGamma, stats.invgamma(0.01, 0, 0.01 * unit), 0.01, 0.01 * unit),
        ]
    )
