"""Integrates kernels that are Dirichlet, beta, gamma or inverse gamma, recognised numerically.

In unconstrained coordinates such a log density is linear in a few sufficient statistics. Its
coefficients are solved from as many evaluations, and further evaluations confirm the form.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.groups.hierarchy import GroupDensity, Hierarchy
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.machine import MAX_BATCH_ELEMENTS, chunks

# Departure from the form that counts as rounding, relative to the size of the log density.
ROUNDING = 1e-9
# Where a gamma kernel is confirmed, from its mode: in standard deviations, and in its log.
NEAR, FAR = np.array([-6, -3, -1.5, 0.5, 2, 4]), np.array([-8, -4, 3])
# If the form fails at points that lie far out, it is tried within this distance of the origin.
FARTHEST_TRIAL = 5.0


@dataclass(frozen=True)
class _ExponentialFamily:
    """Densities proportional to ``exp(statistics(u) @ c)``, with every ``c`` positive.

    ``probes`` maps ``c`` of shape (points, 1, groups, -1) to nodes near the mode and far from it.
    ``draw`` maps ``c`` and a generator to a draw of ``u``.
    ``sign`` is 1 if ``exp(u)`` is a gamma variable, -1 if its reciprocal is, and otherwise 0.
    """

    statistics: Callable[[FloatArray], FloatArray]
    log_normaliser: Callable[[FloatArray], FloatArray]
    probes: Callable[[FloatArray], FloatArray]
    draw: Callable[[FloatArray, np.random.Generator], FloatArray]
    sign: int = 0

    def design(self, nodes: FloatArray) -> FloatArray:
        return np.concatenate([np.ones_like(nodes[..., :1]), self.statistics(nodes)], axis=-1)


def _log_gammas(shapes: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Raising the shape by one keeps a draw from underflowing when the shape is small."""
    return np.log(rng.gamma(shapes + 1)) - rng.exponential(size=shapes.shape) / shapes


def _centred_log_shares(shapes: FloatArray, rng: np.random.Generator) -> FloatArray:
    logs = _log_gammas(shapes, rng)
    return (logs - logs.mean(axis=-1, keepdims=True))[..., :-1]


def _gamma(sign: int) -> _ExponentialFamily:
    def probes(c: FloatArray) -> FloatArray:
        shape, rate = np.split(c, 2, axis=-1)
        near = NEAR[:, None, None] / np.sqrt(np.maximum(shape, 1))
        offsets = [near, FAR[:, None, None] + 0 * shape, -np.minimum(16 / shape, 40)]
        return sign * (np.log(shape / rate) + np.concatenate(offsets, axis=1))

    return _ExponentialFamily(
        lambda u: np.concatenate([sign * u, -np.exp(sign * u)], axis=-1),
        lambda c: special.gammaln(c[..., 0]) - c[..., 0] * np.log(c[..., 1]),
        probes,
        lambda c, rng: sign * (_log_gammas(c[..., :1], rng) - np.log(c[..., 1:])),
        sign,
    )


def _log_beta(shapes: FloatArray) -> FloatArray:
    return special.gammaln(shapes).sum(axis=-1) - special.gammaln(shapes.sum(axis=-1))


def _simplex_probes(shapes: FloatArray, scale: float = 1.0) -> FloatArray:
    """Draws of centred log shares, and scattered nodes, where a model's arithmetic is accurate."""
    rng = np.random.default_rng(0)
    logs = np.log(np.maximum(rng.gamma(np.repeat(shapes, 8, axis=1)), 1e-4))
    near = scale * (logs - logs.mean(axis=-1, keepdims=True))[..., :-1]
    far = rng.normal(size=near.shape) * 3 / np.sqrt(near.shape[-1])
    return np.concatenate([near, np.clip(far, -10, 10)], axis=1)


_GAMMA = {sign: _gamma(sign) for sign in (1, -1)}
_BETA = _ExponentialFamily(
    lambda u: special.log_expit(np.concatenate([u, -u], axis=-1)),
    _log_beta,
    lambda c: _simplex_probes(c, 2.0),  # a logit is twice the first centred log share
    lambda c, rng: 2 * _centred_log_shares(c, rng),
)
# The coordinates are centred log shares without the last; their Jacobian is K times the product.
_DIRICHLET = _ExponentialFamily(
    lambda u: special.log_softmax(np.concatenate([u, -u.sum(-1, keepdims=True)], -1), axis=-1),
    lambda c: _log_beta(c) - np.log(c.shape[-1]),
    _simplex_probes,
    _centred_log_shares,
)


@cache
def _interpolation(family: _ExponentialFamily, size: int) -> tuple[FloatArray, FloatArray]:
    """Nodes, of which the last two only check the fit, and the map from the others to the fit."""
    axes = np.eye(size + 1, size) - 1 / (size + 1)
    nodes = np.vstack([np.zeros(size), 2 * axes, np.cos(np.arange(1, size + 1)) * [[2.3], [-3.1]]])
    return nodes, np.linalg.inv(family.design(nodes[:-2])).T


class _Kernels:
    """A family fitted to each group at each point. ``shape`` is (points, groups, size).

    ``fit`` has the constant and the coefficients, in coordinates measured from ``centre``. A gamma
    kernel loses digits far from its mode, so it is refitted until that lies within ``slack``.
    """

    def __init__(
        self, family: _ExponentialFamily, density: GroupDensity, shape: Any, slack: float = 9.0
    ) -> None:
        self.family, self.density, self.centre = family, density, np.zeros(shape)
        self.fit, misfit = np.empty((*shape[:2], shape[2] + 2)), np.empty(shape[0])
        rows, steps = np.arange(shape[0]), np.zeros(shape)
        for _ in range(12):
            self.centre[rows] += steps
            self.fit[rows], misfit[rows] = self._solve(rows)
            c = self.fit[rows, :, 1:]
            logs = np.log(np.fmax(c, 1e-6 * np.fmax.reduce(c, axis=-1, keepdims=True)))
            steps = family.sign * np.nan_to_num(np.maximum(logs[..., :1], 0) - logs[..., 1:])
            again = (np.abs(steps) > slack).any(axis=(1, 2)) & (misfit[rows] < 1e3 * ROUNDING)
            if not again.any():
                break
            rows, steps = rows[again], steps[again]
        self.holds = (misfit < ROUNDING) & np.isfinite(self.fit).all(axis=(1, 2))
        self.log_integral = (self.fit[..., 0] + family.log_normaliser(self.fit[..., 1:])).sum(1)

    def probe(self, rows: IntArray) -> tuple[FloatArray, FloatArray]:
        """The misfit of these points at the family's probes, and the terms of the fit there."""
        nodes = self.family.probes(self.fit[rows, None, :, 1:])
        terms = self.family.design(nodes) * self.fit[rows, None]
        return np.abs(terms.sum(-1) - self.density(rows, self.centre[rows, None] + nodes)), terms

    def _solve(self, rows: IntArray) -> tuple[FloatArray, FloatArray]:
        nodes, solver = _interpolation(self.family, self.centre.shape[-1])
        values = self.density(rows, self.centre[rows, None] + nodes[:, None]).transpose(0, 2, 1)
        fit, size = values[..., :-2] @ solver, np.abs(values).max(axis=-1, keepdims=True)
        misfit = np.abs(fit @ self.family.design(nodes[-2:]).T - values[..., -2:]) / (1 + size)
        # A coefficient below the rounding error of the others is lost, and with it the integral.
        fit[..., 1:][fit[..., 1:] <= 1e-12 * size] = np.nan
        return fit, misfit.max(axis=(1, 2))


@dataclass(frozen=True)
class ConjugateMarginal:
    """The log density of the shared parameters."""

    hierarchy: Hierarchy
    family: _ExponentialFamily

    def __call__(self, points: FloatArray) -> FloatArray:
        return self.hierarchy.in_chunks(self._chunk, points)

    @np.errstate(all="ignore")
    def draw_groups(self, points: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Exactly, from the groups' distribution at each point, with shape (n, groups, size)."""
        parts = chunks(len(points), self.hierarchy.work(1), MAX_BATCH_ELEMENTS)
        fits = (self._kernels(points[part])[1] for part in parts)
        return np.concatenate([k.centre + self.family.draw(k.fit[..., 1:], rng) for k in fits])

    @np.errstate(all="ignore")
    def _chunk(self, points: FloatArray) -> FloatArray:
        shared, kernels = self._kernels(points)
        total = np.where(kernels.holds, shared + kernels.log_integral, np.nan)
        return np.where(shared == -np.inf, -np.inf, total)

    def _kernels(self, points: FloatArray) -> tuple[FloatArray, _Kernels]:
        shared, density = self.hierarchy.condition(points)
        shape = (len(points), self.hierarchy.groups, self.hierarchy.size)
        return shared, _Kernels(self.family, density, shape)


@np.errstate(all="ignore")
def conjugate_groups(
    hierarchy: Hierarchy, points: FloatArray, vague: bool = False
) -> Target | None:
    """The marginal density of the shared parameters, or None unless the groups are conjugate."""
    groups, size = hierarchy.groups, hierarchy.size
    trials = points[np.linspace(0, len(points) - 1, 8 if hierarchy.dim else 1).astype(int)]
    # Draws from a vague prior overflow. The form is tested again wherever it is used.
    trials = (
        trials / np.maximum(np.abs(trials).max(axis=0) / FARTHEST_TRIAL, 1) if vague else trials
    )
    for family in [*[_BETA, *_GAMMA.values()] * (size == 1), _DIRICHLET]:
        kernels = _Kernels(family, hierarchy.condition(trials)[1], (len(trials), groups, size))
        if kernels.holds.mean() >= 0.75:
            misfit, terms = kernels.probe(np.flatnonzero(kernels.holds))
            if (misfit < 1e2 * ROUNDING * (1 + np.abs(terms).sum(axis=-1))).all():
                log_density = ConjugateMarginal(hierarchy, family)
                cost = hierarchy.work(size + 6)
                return Target(dim=hierarchy.dim, log_density=log_density, cost=cost)
    again = not vague and np.abs(trials).max(initial=0) > 2 * FARTHEST_TRIAL
    return conjugate_groups(hierarchy, points, vague=True) if again else None


@np.errstate(all="ignore")
def conjugate_scale(
    log_density: Callable[[FloatArray], FloatArray], sign: int
) -> tuple[float, float, Callable[[int, np.random.Generator], FloatArray]] | None:
    """For a gamma kernel in ``exp(sign * u)``: its log integral, an error bound and a sampler of u.

    None if ``log_density``, which takes points of shape (n, 1), has another form. A vague prior
    that is not conjugate comes very close to this one, so the tolerance is tighter than for groups.
    """
    kernels = _Kernels(
        _GAMMA[sign], lambda _, u: log_density(u.reshape(-1, 1))[None, :, None], (1, 1, 1), 0.01
    )
    if not np.isfinite(kernels.fit).all():
        return None
    misfit, terms = kernels.probe(np.arange(1))
    if not (misfit < 3e-7 + 1e-11 * np.abs(terms.sum(axis=-1))).all():
        return None
    _, shape, rate = kernels.fit.ravel()

    def draw(size: int, rng: np.random.Generator) -> FloatArray:
        logs = _log_gammas(np.full(size, shape), rng)
        return kernels.centre[0] + sign * (logs[:, None] - np.log(rate))

    return kernels.log_integral.item(), float(misfit[0, : len(NEAR)].max()), draw
