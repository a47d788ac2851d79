"""Independent parts of a generated model. The log evidences of a model's blocks add up."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from references.generated.integrals import Axis, log_integral
from references.generated.likelihoods import LIKELIHOODS, NORMAL
from references.generated.priors import real_prior, scale_prior


@dataclass(frozen=True)
class Part:
    """``build(prefix)`` adds it to the model in context, and ``truth()`` is its log evidence."""

    text: str
    build: Callable
    truth: Callable


def _unit(rng):
    return 10.0 ** rng.choice([-6, -3, 0, 3, 6], p=[0.07, 0.08, 0.7, 0.08, 0.07])


def regression(rng, *, plain=False):
    """A slope, with an intercept or a scale or neither, and perhaps one row that does not fit."""
    likelihood = rng.choice(LIKELIHOODS)
    second = rng.choice(["", "intercept", "scale" if likelihood.has_scale else "intercept"])
    n = rng.choice([8, 20, 40] if second else [5, 30, 300])
    y_unit, x_unit = _unit(rng) if likelihood.kind == "real" else 1.0, _unit(rng)
    unit = y_unit / x_unit
    x, slope = x_unit * rng.normal(size=n), unit * rng.choice([0, 0.3, 1.0])
    scale = y_unit * rng.uniform(0.4, 1)
    y = likelihood.draw(rng, slope * x, scale)
    if outlier := rng.random() < 0.3:
        if likelihood.kind == "binary":
            x[0], y[0] = x_unit * rng.choice([5, 12, 60]), 0
        elif likelihood.kind == "real":
            y[0] = rng.choice([-1, 1]) * scale * rng.choice([3, 8])
        else:
            y[0] = 30 * (y[0] + 1)
    priors = [real_prior(rng, unit, plain=plain)]
    if second:
        priors.append((scale_prior if second == "scale" else real_prior)(rng, y_unit, plain=plain))

    def arguments(b, other=None):
        return b, other if second == "intercept" else 0, other if second == "scale" else scale

    def build(prefix):
        names = [f"{prefix}slope", f"{prefix}{second}"]
        b, a, s = arguments(*(p.build(name, ()) for p, name in zip(priors, names, strict=False)))
        likelihood.build(f"{prefix}y", y, a + b * x, s)

    def log_likelihood(*values):
        b, a, s = arguments(*(value[..., None] for value in values))
        return likelihood.log_pdf(y, a + b * x, s).sum(axis=-1)

    def truth():
        axes = [Axis.around(priors[0], slope, unit / n**0.5)]
        if second == "scale":
            axes.append(Axis.around(priors[1], scale, 1 / n**0.5, is_log=True))
        elif second:
            axes.append(Axis.around(priors[1], 0, y_unit / n**0.5))
        return log_integral(log_likelihood, axes)

    text = f"{likelihood.text}, {n} rows{' with an outlier' * outlier}; slope ~ {priors[0].text}"
    return Part(text + (f"; {second} ~ {priors[1].text}" if second else ""), build, truth)


def many_means(rng):
    """A vector of means under one prior, each with its own rows."""
    likelihood, count = rng.choice(LIKELIHOODS), int(rng.choice([3, 6, 15, 50]))
    unit = _unit(rng) if likelihood.kind == "real" else 1.0
    prior = real_prior(rng, unit, plain=count > 6)
    means = unit * rng.normal(0, 0.7, count)
    y = likelihood.draw(rng, np.repeat(means[:, None], 20, axis=1), unit)

    def build(prefix):
        eta = prior.build(f"{prefix}mean", (count,))[:, None] + np.zeros(y.shape)
        likelihood.build(f"{prefix}y", y, eta, unit)

    def truth():
        return sum(
            log_integral(
                lambda m, row=row: likelihood.log_pdf(row, m[:, None], unit).sum(axis=1),
                [Axis.around(prior, mean, unit / 4)],
            )
            for mean, row in zip(means, y, strict=True)
        )

    return Part(f"{likelihood.text}, {count} means ~ {prior.text}", build, truth)


def hierarchy(rng):
    """Normal group effects with an unknown spread, centred or not."""
    likelihood, count = rng.choice(LIKELIHOODS), int(rng.choice([5, 12, 30]))
    unit, centred = _unit(rng) if likelihood.kind == "real" else 1.0, rng.random() < 0.5
    prior = scale_prior(rng, unit, plain=True)
    effects = unit * rng.normal(0, rng.choice([0.3, 1.0]), count)
    y = likelihood.draw(rng, np.repeat(effects[:, None], 8, axis=1), unit)

    def build(prefix):
        spread = prior.build(f"{prefix}spread", ())
        effect = pm.Normal(f"{prefix}effect", 0, spread if centred else 1, shape=count)
        eta = (effect if centred else spread * effect)[:, None] + np.zeros(y.shape)
        likelihood.build(f"{prefix}y", y, eta, unit)

    def truth():
        # One grid serves every spread: its steps are in proportion to the distance from zero.
        t, step = np.linspace(-34, 34, 13_601, retstep=True)
        grid = 1e-9 * unit * np.sinh(t)
        with np.errstate(all="ignore"):
            logs = np.array([likelihood.log_pdf(row, grid[:, None], unit).sum(axis=1) for row in y])
        tops = np.nanmax(logs, axis=1, keepdims=True)
        fits = np.nan_to_num(np.exp(logs - tops)) * 1e-9 * unit * np.cosh(t) * step

        def log_likelihood(spread):
            weights = stats.norm.pdf(grid[:, None], 0, np.maximum(spread, 1e-8 * unit))
            return (np.log(fits @ weights) + tops).sum(axis=0)

        return log_integral(log_likelihood, [Axis.around(prior, unit / 2, 0.5, is_log=True)])

    form = "centred" if centred else "non-centred"
    return Part(f"{likelihood.text}, {count} {form} groups; spread ~ {prior.text}", build, truth)


def change_point(rng):
    """A shift from an unknown row on, by a switch, by slices or in continuous time."""
    likelihood = rng.choice([NORMAL, *LIKELIHOODS[9:]])
    n, prior = int(rng.choice([12, 30])), real_prior(rng, 1.0, plain=True)
    rows, form = np.arange(n), rng.choice(["switch", "slices", "continuous"])
    y = likelihood.draw(rng, 1.5 * (rows >= 2 * n // 3), 1.0)

    def build(prefix):
        shift = prior.build(f"{prefix}shift", ())
        if form == "continuous":
            start = pm.Uniform(f"{prefix}start", 0, n - 1)
        else:
            start = pm.DiscreteUniform(f"{prefix}start", 1, n - 1)
        if form == "slices":
            ones = pt.ones(n)
            eta = pt.concatenate([0 * ones[:start], shift * ones[start:]])
        else:
            eta = pt.switch(rows >= start, shift, 0.0)
        likelihood.build(f"{prefix}y", y, eta, 1.0)

    def log_likelihood(shift):
        before, after = (likelihood.log_pdf(y, eta, 1.0) for eta in (0.0 * rows, shift[:, None]))
        each = np.cumsum(before)[:-1] + np.cumsum(after[:, ::-1], axis=1)[:, -2::-1]
        return special.logsumexp(each, axis=1) - np.log(n - 1)

    def truth():
        return log_integral(log_likelihood, [Axis.around(prior, 1.0, 0.3)])

    return Part(f"{likelihood.text}, change point by {form}; shift ~ {prior.text}", build, truth)


def proportions(rng):
    """Conjugate beta-binomial groups, whose likelihood may be switched off inside a window."""
    count, (a, b) = int(rng.choice([1, 4, 25])), rng.choice([0.5, 1.0, 2.0, 20.0], 2)
    n = rng.choice([10, 200])
    k = rng.binomial(n, rng.beta(3, 4, count))
    low = rng.uniform(0.2, 0.6)
    high = low + 10 ** rng.uniform(-3.5, -1.5) * (rng.random() < 0.7)

    def build(prefix):
        p = pm.Beta(f"{prefix}p", a, b, shape=count)
        pm.Binomial(f"{prefix}k", n, p, observed=k)
        if high > low:
            pm.Potential(f"{prefix}likelihood", pt.switch((p > low) & (p < high), -np.inf, 0.0))

    def truth():
        posterior = stats.beta(a + k, b + n - k)
        kept = posterior.cdf(low) + posterior.sf(high)
        return float((stats.betabinom.logpmf(k, n, a, b) + np.log(kept)).sum())

    text = f"{count} Binomial({n}) with p ~ Beta({a}, {b}), not in ({low:.4f}, {high:.4f})"
    return Part(text, build, truth)
