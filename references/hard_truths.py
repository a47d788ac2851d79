"""Recomputes the log evidences in ``hard.py``. Run ``python -m references.hard_truths``.

Each needs only NumPy and SciPy, and uses facts about its model that the tools are not told.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import integrate, optimize, special, stats

from references import hard
from references.hard import PROBLEMS, Problem

Truth = tuple[float, float]


def egg_box() -> Truth:
    """The midpoint rule, whose error is spectrally small as the box ends at symmetry axes."""
    axis = (np.arange(1000) + 0.5) * 10 * np.pi / 1000
    points = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    return special.logsumexp(hard.egg_box(points), b=1 / len(points)), 1e-6


def shells(dim: int) -> Truth:
    """Along the radius. Each shell lies within the box, to five of its widths."""
    profile = stats.norm(hard.SHELL_RADIUS, hard.SHELL_WIDTH).pdf
    moment = integrate.quad(lambda r: r ** (dim - 1) * profile(r), 1, 3)[0]
    log_sphere = math.log(2) + dim / 2 * math.log(math.pi) - special.gammaln(dim / 2)
    return math.log(2 * moment) + log_sphere - dim * math.log(2 * hard.SHELL_BOX), 1e-5


def around(problem: Problem, start: np.ndarray, images: int = 1, size: int = 200_000) -> Truth:
    """Importance sampling of the mode near ``start``, which has so many identical images."""
    rng = np.random.default_rng(0)

    def log_density(scores: np.ndarray) -> np.ndarray:
        parts = np.array_split(np.atleast_2d(scores), max(1, len(scores) // 2000))
        return np.concatenate(
            [
                problem.log_likelihood(problem.from_cube(special.ndtr(part)))
                + stats.norm.logpdf(part).sum(axis=1)
                for part in parts
            ]
        )

    levels = np.hstack([problem.priors[k][0].cdf(x) for k, x in problem.split(start[None]).items()])
    fit = optimize.minimize(lambda z: -log_density(z[None])[0], special.ndtri(levels[0]))
    steps = 1e-4 * np.eye(len(mean := fit.x))
    corners = [
        a * b * log_density((mean + a * steps[:, None] + b * steps).reshape(-1, len(mean)))
        for a in (1, -1)
        for b in (1, -1)
    ]
    covariance = np.linalg.inv(-sum(corners).reshape(steps.shape) / 4e-8)
    for count in [size // 5] * 2 + [size]:
        proposal = stats.multivariate_t(mean, covariance, df=8, seed=rng)
        scores = proposal.rvs(count)
        log_weights = log_density(scores) - proposal.logpdf(scores)
        shares = special.softmax(log_weights)
        mean, covariance = shares @ scores, np.cov(scores.T, aweights=shares)
    error = math.sqrt(shares @ shares - 1 / size)
    return special.logsumexp(log_weights, b=images / size), error


def items() -> Truth:
    """With each person's ability integrated out by Gauss-Hermite quadrature."""
    nodes, weights = special.roots_hermitenorm(41)

    def likelihood(slope, difficulty):
        logits = slope[:, None] * (nodes[:, None] - difficulty[:, None])
        each = logits @ hard.ANSWERS.T - np.logaddexp(0, logits).sum(axis=2, keepdims=True)
        return np.log(weights / weights.sum() @ np.exp(each)).sum(axis=1)

    problem = PROBLEMS["items"]
    priors = {name: problem.priors[name] for name in ("slope", "difficulty")}
    start = np.repeat([1.0, 0.0], 10)
    return around(replace(problem, priors=priors, likelihood=likelihood), start)


def volatility() -> Truth:
    """A filter on a grid of log standard deviations, at each of a grid of step sizes."""
    states, width = np.linspace(-7, 7, 1401, retstep=True)
    scores, spacing = np.linspace(-4.5, 4.5, 31, retstep=True)
    totals = []
    for step in np.exp(-2 + 0.5 * scores):
        moves = stats.norm.pdf(states[:, None], states, step) * width
        mass, total = stats.norm.pdf(states) * width, 0.0
        for value in hard.RETURNS:
            mass = (moves @ mass) * stats.norm.pdf(value, 0, np.exp(states))
            total += math.log(mass.sum())
            mass /= mass.sum()
        totals.append(total)
    return special.logsumexp(totals + stats.norm.logpdf(scores), b=spacing), 1e-4


TRUTHS = {
    "egg_box": egg_box,
    "shells_10": lambda: shells(10),
    "shells_30": lambda: shells(30),
    # The signal is so strong that no other period holds any mass.
    "orbit": lambda: around(PROBLEMS["orbit"], np.array([*hard.ORBIT.values()])),
    "mixture": lambda: around(PROBLEMS["mixture"], np.hstack([*hard.MIXTURE.values()]), images=6),
    "factor": lambda: around(PROBLEMS["factor"], np.r_[hard.LOADINGS, np.full(12, 0.7)], images=2),
    "items": items,
    "volatility": volatility,
}

if __name__ == "__main__":
    for name, find in TRUTHS.items():
        value, error = find()
        print(f"{name:12} {value:.5f} ± {error:.1g}   stored: {PROBLEMS[name].log_evidence}")
