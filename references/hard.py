"""Models whose evidence is hard to find, each in PyMC and as a NumPy likelihood for other tools.

All the data are simulated. ``hard_truths.py`` recomputes every ``log_evidence``. PyMC is imported
only by ``build``, so that the likelihoods run where it is not installed.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy import special, stats

Values = dict[str, np.ndarray]


@dataclass(frozen=True)
class Problem:
    """A model with independent priors.

    Attributes:
        priors: By name, a SciPy distribution and how many elements have it.
        likelihood: The log likelihood of a batch, from arrays of shape (n, elements) by name.
        describe: Adds the same model's variables to the PyMC model in context.
        options: What ``bft.evidence`` must be told.
    """

    name: str
    priors: dict[str, tuple[Any, int]]
    likelihood: Callable[..., np.ndarray]
    describe: Callable[[Any], None]
    log_evidence: float
    uncertainty: float
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def dim(self) -> int:
        return sum(size for _, size in self.priors.values())

    def build(self) -> Any:
        import pymc as pm

        with pm.Model() as model:
            self.describe(pm)
        return model

    def split(self, points: np.ndarray) -> Values:
        ends = np.cumsum([size for _, size in self.priors.values()])
        return dict(zip(self.priors, np.split(points, ends[:-1], axis=1), strict=True))

    def from_cube(self, levels: np.ndarray) -> np.ndarray:
        return np.hstack([self.priors[k][0].ppf(u) for k, u in self.split(levels).items()])

    def log_prior(self, points: np.ndarray) -> np.ndarray:
        return sum(self.priors[k][0].logpdf(x).sum(axis=1) for k, x in self.split(points).items())

    def log_likelihood(self, points: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.fmax(self.likelihood(**self.split(points)), -np.inf)


def log_normal(x, mean, sd):
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd) - 0.5 * np.log(2 * np.pi)


# The egg box and the shells are those of Feroz, Hobson and Bridges (2009).


def egg_box(x):
    return (2 + np.cos(x / 2).prod(axis=1)) ** 5


def egg_box_model(pm):
    x = pm.Uniform("x", 0, 10 * np.pi, shape=2)
    pm.Potential("fit", (2 + pm.math.cos(x / 2).prod()) ** 5)


SHELL_RADIUS, SHELL_WIDTH, SHELL_BOX = 2.0, 0.1, 6.0


def shell_centres(dim):
    return np.outer([-3.5, 3.5], np.arange(dim) == 0)


def shells(x):
    radii = np.linalg.norm(x[:, None] - shell_centres(x.shape[1]), axis=2)
    return np.logaddexp(*log_normal(radii, SHELL_RADIUS, SHELL_WIDTH).T)


def shells_model(dim, pm):
    x = pm.Uniform("x", -SHELL_BOX, SHELL_BOX, shape=dim)
    radii = pm.math.sqrt(((x - shell_centres(dim)) ** 2).sum(axis=1))
    each = pm.logp(pm.Normal.dist(SHELL_RADIUS, SHELL_WIDTH), radii)
    pm.Potential("fit", pm.math.logsumexp(each))


# One planet's pull on its star, at 120 nights over 600 days. The period may be 2 to 1,000 days.

NIGHTS = np.sort(np.random.default_rng(1).uniform(-300, 300, 120))
INSTRUMENT_SD = 1.0
ORBIT = {"log_period": np.log(37.0), "log_k": np.log(4.0), "e": 0.35, "omega": 2.5, "phase": 3.5}
ORBIT |= {"offset": 1.5, "jitter": 1.0}
ORBIT_RANGES = {"log_period": np.log([2, 1000]), "log_k": np.log([0.1, 100]), "e": (0, 0.7)}
ORBIT_RANGES |= {"omega": (0, 2 * np.pi), "phase": (0, 2 * np.pi), "offset": (-100, 100)}
ORBIT_RANGES |= {"jitter": (0, 20)}


def velocity(math, log_period, log_k, e, omega, phase, offset, jitter):
    """Its mean and spread on each night. Kepler's equation gets four of Newton's steps."""
    mean_anomaly = 2 * np.pi * NIGHTS * math.exp(-log_period) + phase
    anomaly = mean_anomaly + e * math.sin(mean_anomaly)
    for _ in range(4):
        miss = anomaly - e * math.sin(anomaly) - mean_anomaly
        anomaly = anomaly - miss / (1 - e * math.cos(anomaly))
    along, across = math.cos(anomaly), math.sqrt(1 - e**2) * math.sin(anomaly)
    shape = ((along - e) * math.cos(omega) - across * math.sin(omega)) / (1 - e * along)
    mean = offset + math.exp(log_k) * (shape + e * math.cos(omega))
    return mean, math.sqrt(INSTRUMENT_SD**2 + jitter**2)


VELOCITIES = np.random.default_rng(2).normal(*velocity(np, **ORBIT))


def orbit(**parameters):
    return log_normal(VELOCITIES, *velocity(np, **parameters)).sum(axis=1)


def orbit_model(pm):
    parameters = {name: pm.Uniform(name, *ends) for name, ends in ORBIT_RANGES.items()}
    pm.Normal("y", *velocity(pm.math, **parameters), observed=VELOCITIES)


# Three normal components, in any order.

MIXTURE = {"sticks": [0.3, 0.6], "mu": [-4.0, 0.0, 5.0], "sd": [0.8, 1.0, 1.2]}
_LABELS = np.repeat([0, 1, 2], [45, 63, 42])
MIXED = np.random.default_rng(3).normal(*(np.take(MIXTURE[k], _LABELS) for k in ("mu", "sd")))


def weights_of(sticks):
    """Uniform on the simplex, if the sticks are Beta(1, 2) and Beta(1, 1)."""
    first, second = sticks.T
    return np.column_stack([first, (1 - first) * second, (1 - first) * (1 - second)])


def mixture(first, second, mu, sd):
    log_weights = np.log(weights_of(np.hstack([first, second])))
    each = log_weights[:, :, None] + log_normal(MIXED, mu[:, :, None], sd[:, :, None])
    return special.logsumexp(each, axis=1).sum(axis=1)


def mixture_model(pm):
    mu, sd = pm.Normal("mu", 0, 5, shape=3), pm.LogNormal("sd", 0, 0.5, shape=3)
    pm.NormalMixture("y", pm.Dirichlet("w", np.ones(3)), mu, sigma=sd, observed=MIXED)


# One factor behind 12 tests of 150 people, with the scores integrated out. Its sign is free.

LOADINGS = np.linspace(0.4, 0.9, 12)
_NOISE = np.random.default_rng(4).normal(size=(150, 13))
SCORES = _NOISE[:, :1] * LOADINGS + 0.7 * _NOISE[:, 1:]


def factor(loadings, sd):
    scaled, moments = loadings / sd**2, SCORES.T @ SCORES
    spike = 1 + (loadings * scaled).sum(axis=1)
    squares = sd**-2 @ np.diag(moments) - ((scaled @ moments) * scaled).sum(axis=1) / spike
    log_determinant = np.log(spike) + 2 * np.log(sd).sum(axis=1)
    return -0.5 * (squares + len(SCORES) * log_determinant + SCORES.size * np.log(2 * np.pi))


def factor_model(pm):
    loadings, sd = pm.Normal("loadings", shape=12), pm.LogNormal("sd", 0, 0.5, shape=12)
    covariance = loadings[:, None] * loadings + np.eye(12) * sd**2
    pm.MvNormal("y", np.zeros(12), covariance, observed=SCORES)


# Two-parameter logistic items: 60 people answer 10.

_RNG = np.random.default_rng(5)
_LOGITS = _RNG.lognormal(0, 0.3, 10) * (_RNG.normal(size=(60, 1)) - _RNG.normal(size=10))
ANSWERS = (_RNG.random((60, 10)) < special.expit(_LOGITS)).astype(int)


def items(slope, difficulty, ability):
    logits = slope[:, None] * (ability[:, :, None] - difficulty[:, None])
    return -np.log1p(np.exp((1 - 2 * ANSWERS) * logits)).sum(axis=(1, 2))


def items_model(pm):
    slope, difficulty = pm.LogNormal("slope", 0, 0.5, shape=10), pm.Normal("difficulty", shape=10)
    ability = pm.Normal("ability", shape=60)
    pm.Bernoulli("y", logit_p=slope * (ability[:, None] - difficulty), observed=ANSWERS)


# Stochastic volatility: 100 returns, whose log standard deviation is a random walk.

_SHOCKS = np.random.default_rng(6).normal(size=(2, 100))
RETURNS = np.exp(np.cumsum(0.15 * _SHOCKS[0])) * _SHOCKS[1]


def volatility(level, step, shocks):
    log_sd = level + step * np.cumsum(shocks, axis=1)
    return (log_normal(RETURNS * np.exp(-log_sd), 0, 1) - log_sd).sum(axis=1)


def volatility_model(pm):
    level, step = pm.Normal("level"), pm.LogNormal("step", -2, 0.5)
    log_sd = level + step * pm.Normal("shocks", shape=100).cumsum()
    pm.Normal("y", 0, pm.math.exp(log_sd), observed=RETURNS)


_FIT = {"potentials": {"fit": "likelihood"}}
_BOX, _NORMAL, _SCALE = stats.uniform(-SHELL_BOX, 2 * SHELL_BOX), stats.norm(), stats.lognorm(0.5)
_EGG_BOX = {"x": (stats.uniform(0, 10 * np.pi), 2)}
_ORBIT = {name: (stats.uniform(low, high - low), 1) for name, (low, high) in ORBIT_RANGES.items()}
_MIXTURE = {"first": (stats.beta(1, 2), 1), "second": (stats.uniform(), 1)}
_MIXTURE |= {"mu": (stats.norm(0, 5), 3), "sd": (_SCALE, 3)}
_FACTOR = {"loadings": (_NORMAL, 12), "sd": (_SCALE, 12)}
_ITEMS = {"slope": (_SCALE, 10), "difficulty": (_NORMAL, 10), "ability": (_NORMAL, 60)}
_VOLATILITY = {"level": (_NORMAL, 1), "step": (stats.lognorm(0.5, scale=np.exp(-2)), 1)}
_VOLATILITY |= {"shocks": (_NORMAL, 100)}

PROBLEMS = {
    problem.name: problem
    for problem in [
        Problem("egg_box", _EGG_BOX, egg_box, egg_box_model, 235.85594, 1e-05, _FIT),
        Problem(
            "shells_10",
            {"x": (_BOX, 10)},
            shells,
            partial(shells_model, 10),
            -14.59049,
            1e-05,
            _FIT,
        ),
        Problem(
            "shells_30",
            {"x": (_BOX, 30)},
            shells,
            partial(shells_model, 30),
            -60.12777,
            1e-05,
            _FIT,
        ),
        Problem("orbit", _ORBIT, orbit, orbit_model, -237.8260, 0.001),
        Problem("mixture", _MIXTURE, mixture, mixture_model, -389.5076, 0.001),
        Problem("factor", _FACTOR, factor, factor_model, -2118.4081, 0.002),
        Problem("items", _ITEMS, items, items_model, -367.8983, 0.004),
        Problem("volatility", _VOLATILITY, volatility, volatility_model, -250.2143, 0.0001),
    ]
}
