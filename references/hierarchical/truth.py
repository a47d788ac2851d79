"""Log evidences from densities written out in NumPy, with none of the package's code."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
from scipy import linalg, optimize, special, stats
from scipy.stats import qmc


@dataclass(frozen=True)
class Problem:
    """A model, and its joint density with the Gaussian variables integrated out by hand."""

    model: pm.Model
    log_joint: Callable[[np.ndarray], float] | None = None
    dim: int = 0

    def truth(self, points: int = 2**14) -> tuple[float, float]:
        """By importance sampling from a Student t on scrambled Sobol points, with its error."""
        start, bounds = np.zeros(self.dim), [(-5, 3)] * self.dim
        fit = optimize.minimize(lambda u: -self.log_joint(u), start, bounds=bounds, tol=1e-12)
        centre, cov = fit.x, np.linalg.inv(-_hessian(self.log_joint, fit.x))
        pilot, log_weights = self._weighted(centre, 1.5 * cov, points // 8, seed=0)
        weights = special.softmax(log_weights)
        centre, cov = weights @ pilot, np.atleast_2d(np.cov(pilot.T, aweights=weights))
        runs = [self._weighted(centre, cov, points // 8, seed)[1] for seed in range(1, 9)]
        values = special.logsumexp(runs, axis=1) - np.log(points // 8)
        return special.logsumexp(values) - np.log(8), values.std(ddof=1) / np.sqrt(8)

    def _weighted(self, centre, cov, size, seed):
        freedom = 2 if self.dim <= 3 else 5
        units = stats.t.ppf(qmc.Sobol(self.dim, rng=seed).random(size), df=freedom)
        root = np.linalg.cholesky(cov)
        points = centre + units @ root.T
        log_proposal = stats.t.logpdf(units, df=freedom).sum(axis=1) - np.log(np.diag(root)).sum()
        return points, np.array([self._log_joint(point) for point in points]) - log_proposal

    def _log_joint(self, point):
        """Zero density at scales so extreme that they overflow or make a matrix singular."""
        try:
            return self.log_joint(point) if -30 < point.min() <= point.max() < 15 else -np.inf
        except np.linalg.LinAlgError:
            return -np.inf


def log_normal(y: np.ndarray, cov: np.ndarray) -> float:
    lower = np.linalg.cholesky(cov)
    white = linalg.solve_triangular(lower, y, lower=True, check_finite=False)
    return -white @ white / 2 - np.log(np.diag(lower)).sum() - len(y) / 2 * np.log(2 * np.pi)


def half_normal(logs: np.ndarray) -> float:
    """The density of the logs of standard half-normal scales."""
    return np.sum(logs - np.exp(2 * logs) / 2 + np.log(2 / np.pi) / 2)


def same(group: np.ndarray) -> np.ndarray:
    return (group[:, None] == group).astype(float)


def _hessian(function, point, step=1e-3):
    def slope(at):
        return optimize.approx_fprime(at, function, step)

    hessian = np.atleast_2d(optimize.approx_fprime(point, slope, step))
    return (hessian + hessian.T) / 2
