"""Generated models of 25 to 200 parameters, with mirror modes or unlike modes, and their truths.

Each comes with exact draws from every mode, so that chains can be put in any of them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from references.exact_draws import as_idata
from references.generated.models import score_of

#: Maps a generator and a shape to draws of each variable.
type Sampler = Callable[[np.random.Generator, tuple[int, ...]], dict[str, np.ndarray]]


@dataclass(frozen=True)
class Multimodal:
    text: str
    model: pm.Model
    log_evidence: float
    modes: list[Sampler]
    potentials: dict[str, str] = field(default_factory=dict)
    uncertainty: float = 1e-6

    def truth(self) -> float:
        return self.log_evidence


def score(seed: int) -> dict:
    """In turn with no draws, with every chain in one mode, and with chains in different ones."""
    case, rng, turn = multimodal(seed), np.random.default_rng(seed), seed // len(KINDS) % 3
    modes = [case.modes[i % len(case.modes) if turn == 2 else 0] for i in range(4)]
    draws = np.concatenate([mode(rng, (1000,))["x"] for mode in modes])
    return score_of(case, seed, as_idata(x=draws) if turn else None)


def multimodal(seed: int) -> Multimodal:
    rng = np.random.default_rng([seed, 1])
    dim = round(np.exp(rng.uniform(np.log(25), np.log(200))))
    return KINDS[seed % len(KINDS)](rng, dim)


def _normal_posterior(design, y, noise, mean, sd):
    """The log evidence of a linear model, and a sampler of its coefficients."""
    covariance = np.linalg.inv(design.T @ design / noise**2 + np.eye(len(mean)) / sd**2)
    centre = covariance @ (design.T @ y / noise**2 + mean / sd**2)
    marginal = sd**2 * design @ design.T + noise**2 * np.eye(len(y))
    log_evidence = stats.multivariate_normal.logpdf(y, design @ mean, marginal)
    return log_evidence, lambda rng, shape: {
        "x": rng.multivariate_normal(centre, covariance, shape)
    }


def _design(rng, dim, rows):
    """Correlated predictors."""
    shared = rng.uniform(0, 0.8) * rng.normal(size=(rows, 1))
    return (rng.normal(size=(rows, dim)) + shared) / np.sqrt(dim)


def rival_likelihoods(rng, dim):
    """The data follow one of several designs, which differ in their signs and a little in scale.

    A much narrower mode would draw nothing to it from the prior, and no method could find it.
    """
    count, design = rng.integers(2, 5), _design(rng, dim, 2 * dim)
    y = design @ rng.normal(size=dim) + 0.2 * rng.normal(size=2 * dim)
    mirror = rng.random() < 0.4
    factors = [np.ones(dim)] + [
        np.where(rng.random(dim) < rng.uniform(0.2, 1), -1, 1)
        * (1 if mirror else np.exp(rng.normal(0, 3 / dim)))
        for _ in range(count - 1)
    ]
    mean = np.full(dim, rng.choice([0, 0.05]))
    parts = [_normal_posterior(design * each, y, 0.2, mean, 1) for each in factors]
    # The weights make the modes' masses comparable.
    log_weights = special.log_softmax(rng.normal(0, 0.7, count) - [value for value, _ in parts])
    with pm.Model() as model:
        x = pm.Normal("x", mean)
        fits = [pm.logp(pm.Normal.dist((design * each) @ x, 0.2), y).sum() for each in factors]
        pm.Potential("fit", pt.logsumexp(pt.stack(fits) + log_weights))
    truth = special.logsumexp(log_weights + [value for value, _ in parts])
    text = f"{count} {'mirror' if mirror else 'rival'} likelihoods, {dim} parameters"
    return Multimodal(text, model, truth, [draw for _, draw in parts], {"fit": "likelihood"})


def mixture_prior(rng, dim):
    """Its components differ in width, and may share their centre."""
    count, concentric = rng.integers(2, 4), rng.random() < 0.3
    means = rng.normal(size=(count, dim)) * (not concentric) * rng.uniform(0.5, 2)
    sds = rng.permutation([1, 0.3, 0.08] if concentric else rng.uniform(0.3, 1.2, 3))[:count]
    design, weights = _design(rng, dim, rows := rng.integers(2, 6)), rng.dirichlet([4] * count)
    y = design @ means.mean(axis=0) + rng.normal(size=rows)
    parts = [_normal_posterior(design, y, 1.0, *each) for each in zip(means, sds, strict=True)]
    with pm.Model() as model:
        components = [
            pm.MvNormal.dist(mean, sd**2 * np.eye(dim)) for mean, sd in zip(means, sds, strict=True)
        ]
        pm.Normal("y", design @ pm.Mixture("x", weights, components), 1, observed=y)
    truth = special.logsumexp([value for value, _ in parts], b=weights)
    text = f"{count} {'concentric' if concentric else 'separate'} components, {dim} parameters"
    return Multimodal(text, model, truth, [draw for _, draw in parts])


#: Responses that take one value at two or three places, with unlike slopes there.
CURVES = {
    "square": lambda t: t**2,
    "lopsided": lambda t: np.exp(t) - 1.5 * t - 1,
    "cubic": lambda t: 1 + t**3 - 1.5 * t,
    "shifted": lambda t: (t - 0.4) ** 2,
}


def folded_responses(rng, dim):
    """A few combinations of the parameters are seen through a curve, and the rest directly."""
    count, rotated = rng.integers(1, 4), rng.random() < 0.6
    axes = stats.ortho_group.rvs(dim, random_state=rng) if rotated else np.eye(dim)
    names, noise = rng.choice(list(CURVES), count), rng.uniform(0.03, 0.15)
    sds = np.exp(rng.uniform(-2, 0, dim - count))
    y = rng.normal(0, np.hypot(1, sds))
    with pm.Model() as model:
        t = axes @ pm.Normal("x", shape=dim)
        curved = pt.stack([CURVES[name](t[i]) for i, name in enumerate(names)])
        pm.Normal("curved", curved, noise, observed=np.ones(count))
        pm.Normal("y", t[count:], sds, observed=y)
    grid, step = np.linspace(-6, 6, 60_001, retstep=True)
    lines = [stats.norm.pdf(grid) * stats.norm.pdf(1, CURVES[name](grid), noise) for name in names]
    truth = stats.norm.logpdf(y, 0, np.hypot(1, sds)).sum() + np.log(np.sum(lines, 1) * step).sum()

    def on_side(side: np.ndarray) -> Sampler:
        def draw(rng, shape):
            first = [rng.choice(grid, shape, p=each * side / (each @ side)) for each in lines]
            rest = rng.normal(y / (1 + sds**2), sds / np.hypot(1, sds), (*shape, len(y)))
            return {"x": np.concatenate([np.stack(first, axis=-1), rest], axis=-1) @ axes}

        return draw

    text = f"{', '.join(names)}{', rotated' * rotated}, {dim} parameters"
    return Multimodal(text, model, truth, [on_side(grid > 0.6), on_side(grid < -0.55)])


KINDS = (rival_likelihoods, mixture_prior, folded_responses)
