"""Integrates groups whose conditional density is Dirichlet, beta, gamma or inverse gamma.

In unconstrained coordinates such a log density is linear in a few known statistics. Its
coefficients are solved from as many evaluations, and further evaluations confirm the form.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.groups.frames import Frames, GroupDensity
from pymc_bftest.estimators.groups.hierarchy import Hierarchy
from pymc_bftest.estimators.target import Target

# Departure from the form that counts as rounding, relative to the size of the log density.
ROUNDING = 1e-9


@dataclass(frozen=True)
class _Family:
    """Densities proportional to ``exp(statistics(u) @ c)``, with every ``c`` positive."""

    statistics: Callable[[FloatArray], FloatArray]
    log_normaliser: Callable[[FloatArray], FloatArray]
    draw: Callable[[FloatArray, np.random.Generator], FloatArray]


def _log_beta(shapes: FloatArray) -> FloatArray:
    return special.gammaln(shapes).sum(axis=-1) - special.gammaln(shapes.sum(axis=-1))


def _log_gamma_draws(shapes: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Kept within the range in which a model's own arithmetic is accurate."""
    return np.log(np.maximum(rng.gamma(shapes), 1e-4))


def _simplex_draws(shapes: FloatArray, rng: np.random.Generator) -> FloatArray:
    logs = _log_gamma_draws(shapes, rng)
    return (logs - logs.mean(axis=-1, keepdims=True))[..., :-1]


def _gamma(sign: int) -> _Family:
    return _Family(
        lambda u: np.concatenate([sign * u, -np.exp(sign * u)], axis=-1),
        lambda c: special.gammaln(c[..., 0]) - c[..., 0] * np.log(c[..., 1]),
        lambda c, rng: sign * (_log_gamma_draws(c[..., :1], rng) - np.log(c[..., 1:])),
    )


_BETA = _Family(
    lambda u: special.log_expit(np.concatenate([u, -u], axis=-1)),
    _log_beta,
    lambda c, rng: -np.diff(_log_gamma_draws(c, rng), axis=-1),
)
# The coordinates are centred log shares without the last; their Jacobian is K times the product.
_DIRICHLET = _Family(
    lambda u: special.log_softmax(np.concatenate([u, -u.sum(-1, keepdims=True)], -1), axis=-1),
    lambda c: _log_beta(c) - np.log(c.shape[-1]),
    _simplex_draws,
)


class _ClosedForm:
    def __init__(self, hierarchy: Hierarchy, family: _Family) -> None:
        self.hierarchy, self.family = hierarchy, family
        size = hierarchy.size
        axes = np.eye(size + 1, size) - 1 / (size + 1)
        self.checks = np.cos(np.arange(1, size + 1)) * np.array([[2.3], [-3.1]])
        self.nodes = np.vstack([np.zeros(size), 2 * axes, self.checks])
        self.solver = np.linalg.inv(self._design(self.nodes[: size + 2])).T

    def __call__(self, points: FloatArray) -> FloatArray:
        return self.hierarchy.in_chunks(self._chunk, points)

    def _design(self, nodes: FloatArray) -> FloatArray:
        return np.concatenate([np.ones_like(nodes[..., :1]), self.family.statistics(nodes)], -1)

    def _fit(self, density: GroupDensity, count: int) -> tuple[FloatArray, np.ndarray]:
        """The constant and the coefficients of each group, and the points where they hold."""
        origin = Frames.unit(np.zeros((count, self.hierarchy.groups, self.hierarchy.size)))
        values = density(np.arange(count), origin.place(self.nodes)).transpose(0, 2, 1)
        fit = values[..., :-2] @ self.solver
        misfit = np.abs(fit @ self._design(self.checks).T - values[..., -2:])
        holds = (misfit < ROUNDING * (1 + np.abs(values).max(-1, keepdims=True))).all(axis=(1, 2))
        # A coefficient below the rounding error of the others is lost, and with it the integral.
        resolved = fit[..., 1:] > 1e-12 * np.abs(values).max(axis=-1, keepdims=True)
        return fit, holds & resolved.all(axis=(1, 2))

    def _chunk(self, points: FloatArray) -> FloatArray:
        shared, density = self.hierarchy.condition(points)
        with np.errstate(all="ignore"):
            fit, holds = self._fit(density, len(points))
            total = shared + (fit[..., 0] + self.family.log_normaliser(fit[..., 1:])).sum(axis=1)
        return np.where(holds, total, np.where(shared == -np.inf, -np.inf, np.nan))

    def is_right(self, points: FloatArray) -> bool:
        """Whether the form holds at most points, both where each group's mass lies and far away."""
        rng = np.random.default_rng(0)
        with np.errstate(all="ignore"):
            fit, holds = self._fit(self.hierarchy.condition(points)[1], len(points))
            if holds.mean() < 0.75:
                return False
            fit = fit[holds, None]
            near = self.family.draw(np.repeat(fit[..., 1:], 8, axis=1), rng)
            far = rng.normal(size=near.shape) * 3 / np.sqrt(self.hierarchy.size)
            nodes = np.concatenate([near, np.clip(far, -10, 10)], axis=1)
            values = self.hierarchy.condition(points)[1](np.flatnonzero(holds), nodes)
            parts = self._design(nodes) * fit
            misfit = np.abs(parts.sum(axis=-1) - values)
            return bool((misfit < 1e2 * ROUNDING * (1 + np.abs(parts).sum(axis=-1))).all())


def in_closed_form(hierarchy: Hierarchy, points: FloatArray) -> Target | None:
    """The marginal density of the shared parameters, or None unless the groups are conjugate."""
    families = [*[_BETA, _gamma(1), _gamma(-1)] * (hierarchy.size == 1), _DIRICHLET]
    trials = points[np.linspace(0, len(points) - 1, 8 if hierarchy.dim else 1).astype(int)]
    for family in families:
        marginal = _ClosedForm(hierarchy, family)
        if marginal.is_right(trials):
            cost = hierarchy.work(len(marginal.nodes) + 2)
            return Target(dim=hierarchy.dim, log_density=marginal, cost=cost)
    return None
