"""Seeded variable-selection problems used for timing and accuracy comparisons.

Draws come from ``numpy.random.RandomState``, whose stream NumPy keeps fixed
across releases, so a problem name identifies the same data everywhere.

"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]

#: Signal sizes in units of sqrt(log(p) / n): from borderline to unmistakable.
SIGNALS = (6.0, -5.0, 4.0, -4.0, 3.0, -3.0, 2.5, -2.0, 1.5, -1.0)


@dataclass(frozen=True)
class Spec:
    """Size, AR(1) predictor correlation, seed and outcome family of a problem."""

    n: int
    p: int
    rho: float
    seed: int
    family: Literal["gaussian", "logistic"] = "gaussian"


@dataclass(frozen=True)
class Problem:
    """Predictors (no intercept column), outcome and the generating coefficients."""

    X: FloatArray
    y: FloatArray
    beta: FloatArray


PROBLEMS: dict[str, Spec] = {
    "enum10": Spec(n=200, p=10, rho=0.6, seed=10),
    "enum15": Spec(n=200, p=15, rho=0.6, seed=15),
    "enum20": Spec(n=200, p=20, rho=0.6, seed=20),
    "enum22": Spec(n=200, p=22, rho=0.6, seed=22),
    "enum25": Spec(n=200, p=25, rho=0.6, seed=25),
    "mcmc100": Spec(n=200, p=100, rho=0.9, seed=100),
    "mcmc1000": Spec(n=500, p=1000, rho=0.8, seed=1000),
    "mcmc10000": Spec(n=500, p=10000, rho=0.6, seed=10000),
    "logit15": Spec(n=500, p=15, rho=0.6, seed=515, family="logistic"),
}


def simulate(spec: Spec) -> Problem:
    """Draw a problem with min(10, p // 3) evenly spaced signals.

    Predictors are standard normal with corr(x_i, x_j) = rho ** |i - j|. The
    intercept is zero, and Gaussian outcomes have unit noise variance.
    """
    rng = np.random.RandomState(spec.seed)
    X = rng.standard_normal((spec.n, spec.p))
    innovation_sd = np.sqrt(1.0 - spec.rho**2)
    for j in range(1, spec.p):
        X[:, j] = spec.rho * X[:, j - 1] + innovation_sd * X[:, j]

    count = min(len(SIGNALS), spec.p // 3)
    sizes = np.array(SIGNALS)[np.linspace(0, len(SIGNALS) - 1, count).astype(int)]
    beta = np.zeros(spec.p)
    beta[np.arange(count) * (spec.p // count)] = sizes * np.sqrt(np.log(spec.p) / spec.n)

    if spec.family == "logistic":
        beta *= 2.0  # A binary outcome carries at most a quarter of the information.
        success = 1.0 / (1.0 + np.exp(-X @ beta))
        y = (rng.random_sample(spec.n) < success).astype(np.float64)
    else:
        y = X @ beta + rng.standard_normal(spec.n)
    return Problem(X=X, y=y, beta=beta)


def load(name: str) -> Problem:
    """Return the named entry of ``PROBLEMS``."""
    return simulate(PROBLEMS[name])


def change_score(n: int, p: int, rho: float, seed: int) -> Problem:
    """Two of p predictors are correlated ``rho``, and their change explains 80% of the outcome."""
    rng = np.random.RandomState(seed)
    X, beta = rng.standard_normal((n, p)), np.zeros(p)
    before, after = rng.choice(p, 2, replace=False)
    X[:, after] = rho * X[:, before] + np.sqrt(1 - rho**2) * X[:, after]
    beta[[before, after]] = np.array([-np.sign(rho), 1]) / np.sqrt(2 - 2 * abs(rho))
    return Problem(X=X, y=X @ beta + 0.5 * rng.standard_normal(n), beta=beta)
