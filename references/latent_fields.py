"""Latent Gaussian models on simulated data, and their evidence by dense algebra on a grid."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

#: Maps predictors to their log likelihoods, slopes and negated second derivatives.
type Family = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Problem:
    """``build(centred)`` gives the model, and ``truth()`` its log evidence with an error."""

    build: Callable[[bool], pm.Model]
    truth: Callable[[], tuple[float, float]] | None = None


def bernoulli(y: np.ndarray) -> Family:
    def family(eta):
        p = special.expit(eta)
        return special.log_expit((2 * y - 1) * eta), y - p, p * (1 - p)

    return family


def poisson(y: np.ndarray) -> Family:
    constant = special.gammaln(y + 1)
    return lambda eta: (y * eta - np.exp(eta) - constant, y - np.exp(eta), np.exp(eta))


def log_scale(y: np.ndarray) -> Family:
    def family(eta):
        squares = (y * np.exp(-eta)) ** 2
        return -eta - (squares + np.log(2 * np.pi)) / 2, squares - 1, 2 * squares

    return family


def on_grid(
    axes: Sequence[np.ndarray],
    log_prior: Callable[..., float],
    design: Callable[..., np.ndarray],
    family: Family,
    pairs: int = 200,
) -> tuple[float, float]:
    """The predictors are ``design(*node)`` times standard normals, and ``axes`` are even.

    At each node, those are integrated by importance sampling around their mode.
    """
    rng, values = np.random.default_rng(0), []
    for node in itertools.product(*axes):
        matrix = design(*node)
        z, unit = np.zeros(matrix.shape[1]), np.eye(matrix.shape[1])
        for _ in range(200):
            _, slope, weight = family(matrix @ z)
            precision = unit + matrix.T * weight @ matrix
            step = np.linalg.solve(precision, matrix.T @ slope - z)
            z += step / max(np.abs(matrix @ step).max(), 1)
            if np.abs(step).max() < 1e-3:
                break
        root = np.linalg.cholesky(np.linalg.inv(precision))
        noise = rng.normal(size=(pairs, len(z))) * np.array([1, -1])[:, None, None]
        draws = z + noise @ root.T
        ratios = family(draws @ matrix.T)[0].sum(-1) + (noise**2 - draws**2).sum(-1) / 2
        values.append(np.logaddexp(*ratios) + np.log(np.diag(root)).sum() + log_prior(*node))
    top = np.max(values)
    weights = np.exp(np.array(values) - top) / 2
    total, cell = weights.mean(axis=1).sum(), np.prod([axis[1] - axis[0] for axis in axes])
    error = np.sqrt(weights.var(axis=1).sum() / pairs) / total
    return float(top + np.log(total * cell)), float(error)


def half_normals(*scales: float) -> float:
    """Twice the normal density, as grids take midpoints of the positive line."""
    return stats.halfnorm.logpdf(scales).sum()


def midpoints(end: float, count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) * end / count


def effects(name: str, size: int, centred: bool):
    sd = pm.HalfNormal(f"sd_{name}")
    return pm.Normal(name, 0, sd, shape=size) if centred else sd * pm.Normal(name, shape=size)


def crossed_logistic(people: int, items: int, sd: float = 1.0) -> Problem:
    rng = np.random.default_rng(people + items)
    person, item = np.indices((people, items)).reshape(2, -1)
    x = rng.normal(size=len(person))
    eta = 0.3 * x + rng.normal(0, sd, people)[person] + rng.normal(0, 0.7, items)[item]
    y = rng.binomial(1, special.expit(eta))

    def build(centred):
        with pm.Model() as model:
            eta = pm.Normal("intercept") + pm.Normal("slope") * x
            eta += (
                effects("person", people, centred)[person] + effects("item", items, centred)[item]
            )
            pm.Bernoulli("y", logit_p=eta, observed=y)
        return model

    def design(first, second):
        return np.c_[x**0, x, first * np.eye(people)[person], second * np.eye(items)[item]]

    axes = [midpoints(3.6, 18)] * 2
    return Problem(build, lambda: on_grid(axes, half_normals, design, bernoulli(y)))


def volatility(steps: int) -> Problem:
    """The log of the noise's scale is a random walk, written as one or as a running sum."""
    rng = np.random.default_rng(steps)
    y = rng.normal(0, np.exp(np.cumsum(rng.normal(0, 0.1, steps))))

    def build(centred):
        with pm.Model() as model:
            sd = 0.2 * pm.HalfNormal("sd")
            if centred:
                h = pm.GaussianRandomWalk("h", 0, sd, init_dist=pm.Normal.dist(), shape=steps)
            else:
                shocks = sd * pm.Normal("z", shape=steps - 1)
                h = pt.cumsum(pt.concatenate([pm.Normal("first", shape=1), shocks]))
            pm.Normal("y", 0, pt.exp(h), observed=y)
        return model

    def design(sd):
        return np.tri(steps) * np.r_[1, np.full(steps - 1, 0.2 * sd)]

    return Problem(
        build, lambda: on_grid([midpoints(3, 30)], half_normals, design, log_scale(y), 10000)
    )


def disease_map(side: int) -> Problem:
    """BYM2 on a square lattice of areas."""
    rng, size = np.random.default_rng(side), side**2
    row, column = np.indices((side, side)).reshape(2, -1)
    adjacent = (np.abs(row - row[:, None]) + np.abs(column - column[:, None]) == 1).astype(int)
    y = rng.poisson(np.exp(1 + np.sin(row / 3) * np.cos(column / 4) / 2 + rng.normal(0, 0.2, size)))

    def build(centred):
        with pm.Model() as model:
            share, sd = pm.Beta("share", 2, 2), pm.HalfNormal("sd")
            smooth = pm.Normal("intercept") + sd * pt.sqrt(share) * pm.ICAR("smooth", W=adjacent)
            noise = sd * pt.sqrt(1 - share)
            if centred:
                eta = pm.Normal("rough", smooth, noise)
            else:
                eta = smooth + noise * pm.Normal("rough", shape=size)
            pm.Poisson("y", pt.exp(eta), observed=y)
        return model

    def truth():
        precision = np.diag(adjacent.sum(axis=1)) - adjacent + 1 / (0.001 * size) ** 2
        covariance = np.linalg.inv(precision)

        def design(share, sd):
            return np.linalg.cholesky(1 + sd**2 * (share * covariance + (1 - share) * np.eye(size)))

        def log_prior(share, sd):
            return stats.beta.logpdf(share, 2, 2) + half_normals(sd)

        return on_grid([midpoints(1, 24), midpoints(1.6, 20)], log_prior, design, poisson(y))

    return Problem(build, truth)


def gp_classification(size: int) -> Problem:
    rng = np.random.default_rng(size)
    x = np.sort(rng.uniform(0, 10, size))
    y = rng.binomial(1, special.expit(2 * np.sin(x)))

    def build(centred):
        with pm.Model() as model:
            kernel = pm.gp.cov.Matern32(1, pm.LogNormal("length", 0.5, 0.5))
            gp = pm.gp.Latent(cov_func=pm.HalfNormal("sd") ** 2 * kernel)
            f = gp.prior("f", x[:, None], reparameterize=not centred)
            pm.Bernoulli("y", logit_p=f, observed=y)
        return model

    def design(log_length, sd):
        distance = np.sqrt(3) * np.abs(x - x[:, None]) / np.exp(log_length)
        return np.linalg.cholesky(sd**2 * (1 + distance) * np.exp(-distance) + 1e-6 * np.eye(size))

    def log_prior(log_length, sd):
        return stats.norm.logpdf(log_length, 0.5, 0.5) + half_normals(sd)

    axes = [np.linspace(-2, 3, 16), midpoints(4.8, 16)]
    return Problem(build, lambda: on_grid(axes, log_prior, design, bernoulli(y)))


def crossed_slopes(people: int, items: int) -> Problem:
    """Negative binomial counts, with correlated intercepts and slopes for both factors."""
    rng = np.random.default_rng(people + items)
    person, item = np.indices((people, items)).reshape(2, -1)
    x = np.c_[np.ones(len(person)), rng.normal(size=len(person))]
    varying = rng.normal(0, [0.5, 0.3], (people, 2))[person] + rng.normal(0, 0.2, (items, 2))[item]
    y = rng.negative_binomial(5, 5 / (5 + np.exp((x * (varying + np.array([1, 0.2]))).sum(axis=1))))

    def correlated(name, size, centred):
        root = pm.LKJCholeskyCov(f"root_{name}", n=2, eta=2, sd_dist=pm.HalfNormal.dist(shape=2))[0]
        if centred:
            return pm.MvNormal(name, np.zeros(2), chol=root, shape=(size, 2))
        return pm.Normal(name, shape=(size, 2)) @ root.T

    def build(centred):
        with pm.Model() as model:
            slopes = pm.Normal("fixed", shape=2) + correlated("person", people, centred)[person]
            eta = (x * (slopes + correlated("item", items, centred)[item])).sum(axis=1)
            pm.NegativeBinomial("y", pt.exp(eta), pm.Exponential("alpha", 0.2), observed=y)
        return model

    return Problem(build)
