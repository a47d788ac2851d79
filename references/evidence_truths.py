"""Recompute the log evidence of every case with NumPy and SciPy, by two routes each.

Only data and recorded values come from ``cases.py``; every density is written out here.
Run ``python -m references.evidence_truths [name ...]``. The exit status is 1 if the two routes
disagree or the recorded value is stale.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import integrate, optimize, special, stats

from references import evidence as cases

#: Maps points of shape (n, dimension) to n log densities.
LogDensity = Callable[[np.ndarray], np.ndarray]

LOG_2PI = np.log(2 * np.pi)


class Truth(NamedTuple):
    value: float
    error: float
    second_route: float


# Integration


def in_batches(log_f: LogDensity, points: np.ndarray) -> np.ndarray:
    batches = [log_f(points[i : i + 256]) for i in range(0, len(points), 256)]
    return np.concatenate(batches)


def tensor_grid(nodes: np.ndarray, dimension: int) -> np.ndarray:
    return np.stack(np.meshgrid(*[nodes] * dimension), axis=-1).reshape(-1, dimension)


def standardise(log_f: LogDensity, start: Sequence[float]) -> LogDensity:
    """Change variables linearly, keeping the integral, so the peak is round and at zero."""
    peak = optimize.minimize(lambda x: -log_f(x[None])[0], np.asarray(start, float)).x
    steps = 1e-3 * np.eye(len(peak))
    curvature = np.array(
        [
            log_f(peak + step - steps)
            + log_f(peak - step + steps)
            - log_f(peak + step + steps)
            - log_f(peak - step - steps)
            for step in steps
        ]
    ) / (4 * 1e-3**2)
    scale = np.linalg.cholesky(np.linalg.inv(curvature))
    log_volume = np.log(np.diag(scale)).sum()
    return lambda z: in_batches(log_f, peak + z @ scale.T) + log_volume


def trapezoid(log_f: LogDensity, dimension: int, step: float, half_width: int) -> float:
    """Trapezoid rule on a sinh-stretched grid with ``half_width`` nodes each side of zero."""
    t = tensor_grid(step * np.arange(-half_width, half_width + 1), dimension)
    log_weights = np.log(step * np.cosh(t / 3)).sum(axis=1)
    return special.logsumexp(log_f(3 * np.sinh(t / 3)) + log_weights)


def gauss_hermite(log_f: LogDensity, dimension: int, order: int) -> float:
    nodes, weights = special.roots_hermitenorm(order)
    log_weights = tensor_grid(np.log(weights) + nodes**2 / 2, dimension).sum(axis=1)
    return special.logsumexp(log_f(tensor_grid(nodes, dimension)) + log_weights)


def importance(log_f: LogDensity, dimension: int, size: int) -> tuple[float, float]:
    """Estimate and standard error from 16 scrambled Sobol sets mapped to a Student t."""
    rng = np.random.default_rng(0)
    proposal = stats.multivariate_t(np.zeros(dimension), df=4)
    estimates = []
    for _ in range(16):
        u = stats.qmc.Sobol(dimension + 1, seed=rng).random(size) + 2.0**-31
        z = special.ndtri(u[:, 1:]) / np.sqrt(stats.chi2.ppf(u[:, :1], 4) / 4)
        estimates.append(special.logsumexp(log_f(z) - proposal.logpdf(z)) - np.log(size))
    pooled = special.logsumexp(estimates) - np.log(16)
    return pooled, stats.sem(np.exp(np.array(estimates) - pooled))


def integrate_density(log_f: LogDensity, start: Sequence[float]) -> Truth:
    """Integrate a unimodal density over up to six real variables.

    Up to three variables, the value is a trapezoid rule, its error is the change on a
    coarser, wider grid and the second route is importance sampling. Above that, the value
    is importance sampling with its standard error and the second route is Gauss-Hermite.
    """
    dimension = len(start)
    log_g = standardise(log_f, start)
    if dimension <= 3:
        grids = [(0.6, 12), (0.8, 11)] if dimension == 3 else [(0.2, 42), (0.3, 32)]
        fine, coarse = (trapezoid(log_g, dimension, *grid) for grid in grids)
        return Truth(fine, abs(fine - coarse), importance(log_g, dimension, 2**12)[0])
    order = {4: 15, 5: 9, 6: 7}[dimension]
    return Truth(*importance(log_g, dimension, 2**14), gauss_hermite(log_g, dimension, order))


def log_quad(log_f: Callable[[float], float], lower: float, upper: float) -> float:
    grid = np.linspace(lower, upper, 41)[1:-1]
    top = max(log_f(x) for x in grid)
    area, _ = integrate.quad(lambda x: np.exp(log_f(x) - top), lower, upper, points=grid, limit=400)
    return top + np.log(area)


# Densities


def normal(x: np.ndarray, mean: np.ndarray | float, sd: np.ndarray | float) -> np.ndarray:
    return -0.5 * (((x - mean) / sd) ** 2 + LOG_2PI) - np.log(sd)


def on_log_scale(prior: stats.rv_continuous, t: np.ndarray) -> np.ndarray:
    """Log density of t when exp(t) follows ``prior``."""
    return prior.logpdf(np.exp(t)) + t


def gaussian_block(
    y: np.ndarray, design: np.ndarray, precision: np.ndarray, noise_sd: np.ndarray
) -> np.ndarray:
    """Log density of y = design @ b + noise with b ~ N(0, precision^-1) integrated out.

    ``precision`` has shape (n, q, q) and ``noise_sd`` has shape (n,).
    """
    variance = noise_sd**2
    posterior = precision + design.T @ design / variance[:, None, None]
    score = design.T @ y / variance[:, None]
    explained = (score * np.linalg.solve(posterior, score[..., None])[..., 0]).sum(axis=1)
    log_det = np.linalg.slogdet(posterior)[1] - np.linalg.slogdet(precision)[1]
    return -0.5 * (len(y) * np.log(2 * np.pi * variance) + log_det + y @ y / variance - explained)


def diagonal_precision(sds: Sequence[np.ndarray | float], sizes: Sequence[int]) -> np.ndarray:
    """Precision matrices of independent blocks, each with one sd (a number or a batch)."""
    sd = np.repeat(np.column_stack(np.broadcast_arrays(*sds)), sizes, axis=1)
    return np.eye(sum(sizes)) / sd[:, None, :] ** 2


def normal_inverse_gamma(y: np.ndarray, spread: np.ndarray, shape: float, rate: float) -> Truth:
    """Evidence of y ~ N(0, v * spread) with v ~ InverseGamma(shape, rate)."""
    exact = stats.multivariate_t(shape=rate / shape * spread, df=2 * shape).logpdf(y)
    squares, log_det = y @ np.linalg.solve(spread, y), np.linalg.slogdet(spread)[1]

    def log_f(t: float) -> float:
        likelihood = -0.5 * (len(y) * (LOG_2PI + t) + log_det + squares * np.exp(-t))
        return likelihood + on_log_scale(stats.invgamma(shape, scale=rate), t)

    centre = np.log(squares / len(y))
    return Truth(exact, 0.0, log_quad(log_f, centre - 3, centre + 4))


# Cases


def pima(predictors: tuple[str, ...]) -> Truth:
    data = cases.pima_data(predictors)
    signed = data["X"] * (2 * data["y"] - 1)[:, None]

    def log_f(beta: np.ndarray) -> np.ndarray:
        return special.log_expit(beta @ signed.T).sum(axis=1) + normal(beta, 0, 10).sum(axis=1)

    return integrate_density(log_f, np.zeros(signed.shape[1]))


def sleep_t_test() -> Truth:
    def log_f(p: np.ndarray) -> np.ndarray:
        delta, sigma = p[:, :1], np.exp(p[:, 1:])
        return (
            normal(cases.SLEEP_GAIN, delta * sigma, sigma).sum(axis=1)
            + stats.cauchy.logpdf(p[:, 0], scale=np.sqrt(0.5))
            + on_log_scale(stats.halfnorm(scale=3), p[:, 1])
        )

    return integrate_density(log_f, [1, 0])


def eight_schools() -> Truth:
    def log_f(p: np.ndarray) -> np.ndarray:
        sd = np.hypot(cases.SCHOOL_SE, np.exp(p[:, 1:]))
        return (
            normal(cases.SCHOOL_EFFECT, p[:, :1], sd).sum(axis=1)
            + normal(p[:, 0], 0, 5)
            + on_log_scale(stats.halfcauchy(scale=5), p[:, 1])
        )

    return integrate_density(log_f, [4, 1])


def radon() -> Truth:
    data = cases.radon_data()
    y = data["log_radon"]
    design = np.column_stack([np.ones(len(y)), data["floor"], np.eye(85)[data["county"] - 1]])

    def log_f(t: np.ndarray) -> np.ndarray:
        sigma_a, sigma_y = np.exp(t).T
        precision = diagonal_precision([10.0, sigma_a], [2, 85])
        prior = on_log_scale(stats.expon(), t).sum(axis=1)
        return gaussian_block(y, design, precision, sigma_y) + prior

    return integrate_density(log_f, [-1, -0.3])


def hierarchical_500() -> Truth:
    data = cases.hierarchical_data()
    size = np.bincount(data["group"])
    mean = np.bincount(data["group"], data["y"]) / size
    within = ((data["y"] - mean[data["group"]]) ** 2).sum()

    def log_f(p: np.ndarray) -> np.ndarray:
        tau, sigma = np.exp(p[:, 1]), np.exp(p[:, 2])
        sd = np.sqrt(tau[:, None] ** 2 + sigma[:, None] ** 2 / size)
        residuals = (size - 1).sum() * np.log(2 * np.pi * sigma**2) + within / sigma**2
        return (
            normal(mean, p[:, :1], sd).sum(axis=1)
            - 0.5 * (residuals + np.log(size).sum())
            + normal(p[:, 0], 0, 5)
            + on_log_scale(stats.halfnorm(scale=2), p[:, 1:]).sum(axis=1)
        )

    return integrate_density(log_f, [1, 0, 0])


def conjugate_100() -> Truth:
    data = cases.wide_regression_data()
    return normal_inverse_gamma(data["y"], np.eye(300) + 0.25 * data["X"] @ data["X"].T, 3, 2)


def dirichlet_multinomial() -> Truth:
    data = cases.multinomial_data()
    counts, alpha = data["counts"], data["alpha"]
    exact = stats.dirichlet_multinomial.logpmf(counts, alpha, counts.sum(axis=1)).sum()
    one_species_at_a_time = sum(
        stats.betabinom.logpmf(row[k], row[k:].sum(), alpha[k], alpha[k + 1 :].sum())
        for row in counts
        for k in range(len(alpha) - 1)
    )
    return Truth(exact, 0.0, one_species_at_a_time)


def poisson_glmm() -> Truth:
    data = cases.poisson_data()
    y, membership = data["y"], np.eye(100)[data["site"]]
    z, step = np.linspace(-7, 7, 113, retstep=True)
    log_weights = normal(z, 0, 1) + np.log(step)

    def log_f(p: np.ndarray) -> np.ndarray:
        eta = p[:, :1] + p[:, 1:2] * data["x"]
        effect = (np.exp(p[:, 2:]) * z)[:, None, :]
        exposure = (np.exp(eta) @ membership)[:, :, None]
        by_node = (y @ membership)[:, None] * effect - exposure * np.exp(effect)
        return (
            special.logsumexp(by_node + log_weights, axis=2).sum(axis=1)
            + eta @ y
            - special.gammaln(y + 1).sum()
            + normal(p[:, :2], 0, np.array([2, 1])).sum(axis=1)
            + on_log_scale(stats.halfnorm(), p[:, 2])
        )

    return integrate_density(log_f, [0.3, 0.4, -0.4])


def robust_regression() -> Truth:
    data = cases.outlier_data()

    def log_f(p: np.ndarray) -> np.ndarray:
        mean, sigma, nu = p[:, :1] + p[:, 1:2] * data["x"], np.exp(p[:, 2:3]), np.exp(p[:, 3:])
        constant = -special.betaln(nu / 2, 0.5) - np.log(sigma * np.sqrt(nu))
        kernel = -(nu + 1) / 2 * np.log1p(((data["y"] - mean) / sigma) ** 2 / nu)
        return (
            (constant + kernel).sum(axis=1)
            + normal(p[:, :2], 0, 5).sum(axis=1)
            + on_log_scale(stats.halfcauchy(), p[:, 2])
            + on_log_scale(stats.gamma(2, scale=10), p[:, 3])
        )

    return integrate_density(log_f, [1, 2, -0.7, 0.7])


def banana() -> Truth:
    def without_a(y: float, b: float) -> float:
        return normal(b, 0, 1) + normal(y, b**2, np.hypot(1, 0.3))

    value = sum(log_quad(partial(without_a, y), -8, 8) for y in cases.BANANA_Y)
    nodes, step = np.linspace(-8, 8, 801, retstep=True)
    a, b = tensor_grid(nodes, 2).T
    log_weights = normal(a, 0, 1) + normal(b, 0, 1) + 2 * np.log(step)
    on_grid = sum(special.logsumexp(normal(y, a + b**2, 0.3) + log_weights) for y in cases.BANANA_Y)
    return Truth(value, abs(value - on_grid), on_grid)


def change_point() -> Truth:
    y = cases.change_point_data()["y"]

    def exact(counts: np.ndarray) -> float:
        shape, rate = 1 + counts.sum(), 0.5 + len(counts)
        constant = np.log(0.5) - special.gammaln(counts + 1).sum()
        return constant + special.gammaln(shape) - shape * np.log(rate)

    def on_grid(counts: np.ndarray) -> float:
        t, step = np.linspace(-30, 4, 3401, retstep=True)
        likelihood = stats.poisson.logpmf(counts, np.exp(t)[:, None]).sum(axis=1)
        return special.logsumexp(likelihood + on_log_scale(stats.expon(scale=2), t), b=step)

    def over_switches(segment: Callable[[np.ndarray], float]) -> float:
        return special.logsumexp([segment(y[:k]) + segment(y[k:]) for k in range(1, 40)], b=1 / 39)

    return Truth(over_switches(exact), 0.0, over_switches(on_grid))


def mixture() -> Truth:
    """Twice the integral over mu[0] < mu[1].

    The unordered model gets its factor of two from the mirror-image mode, and the
    ordered model gets it from normalising a prior that is cut in half.
    """
    y = cases.mixture_data()["y"]

    def log_f(p: np.ndarray) -> np.ndarray:
        low, log_gap, logit_w, log_sigma = p.T
        high, sigma = low + np.exp(log_gap), np.exp(log_sigma)
        log_w, log_rest = special.log_expit(logit_w), special.log_expit(-logit_w)
        likelihood = np.logaddexp(
            log_w + normal(y[:, None], low, sigma), log_rest + normal(y[:, None], high, sigma)
        ).sum(axis=0)
        means = np.log(2) + normal(low, 0, 3) + normal(high, 0, 3) + log_gap
        weight = np.log(6) + 2 * (log_w + log_rest)
        return likelihood + means + weight + on_log_scale(stats.halfnorm(scale=2), log_sigma)

    return integrate_density(log_f, [-2, 1.4, -0.6, 0])


TRUTHS: dict[str, Callable[[], Truth]] = {
    "pima_small": lambda: pima(cases.PIMA_SMALL),
    "pima_large": lambda: pima(cases.PIMA_LARGE),
    "sleep_t_test": sleep_t_test,
    "eight_schools": eight_schools,
    "eight_schools_funnel": eight_schools,
    "radon": radon,
    "hierarchical_500": hierarchical_500,
    "conjugate_100": conjugate_100,
    "dirichlet_multinomial": dirichlet_multinomial,
    "poisson_glmm": poisson_glmm,
    "robust_regression": robust_regression,
    "banana": banana,
    "change_point": change_point,
    "mixture_unordered": mixture,
    "mixture_ordered": mixture,
}


def report(truths: Mapping[str, Callable[[], Truth]], names: Sequence[str]) -> int:
    """Print each truth, and return 1 if any fails its cross-check or its recorded value."""
    status = 0
    for name in names or truths:
        truth, case = truths[name](), cases.CASES[name]
        gap = truth.second_route - truth.value
        agrees = abs(gap) <= 0.002 and abs(truth.value - case.log_evidence) <= 3 * case.uncertainty
        status |= not agrees
        print(
            f"{name:24}{truth.value:14.6f}  error {truth.error:.1e}  second route {gap:+.1e}"
            f"  {'ok' if agrees else 'MISMATCH'}",
            flush=True,
        )
    return status


if __name__ == "__main__":
    sys.exit(report(TRUTHS, sys.argv[1:]))
