"""Simulated mixed models, time series and Gaussian processes of any size."""

import numpy as np
import pymc as pm
from scipy import linalg, sparse

from references.hierarchical.truth import Problem, half_normal


def grouped(rows: int = 100_000, groups: int = 5_000) -> Problem:
    rng = np.random.default_rng(1)
    group, x = rng.integers(groups, size=rows), rng.normal(size=rows)
    y = 1 + 0.5 * x + rng.normal(0, 0.7, groups)[group] + rng.normal(size=rows)
    with pm.Model() as model:
        a = pm.Normal("a", pm.Normal("mean"), pm.HalfNormal("tau"), shape=groups)
        pm.Normal("y", a[group] + pm.Normal("slope") * x, pm.HalfNormal("sigma"), observed=y)

    columns = np.c_[np.ones(rows), x, y]
    sums = np.array([np.bincount(group, column, groups) for column in columns.T])
    squares = columns.T @ columns

    def log_joint(u):
        between, within = np.exp(2 * u)
        ratios = between / within * sums[0]
        weighted = (squares - between / within * (sums / (1 + ratios)) @ sums.T) / within
        root = np.diag(np.linalg.cholesky(weighted + np.diag([1, 1, 0])))
        log_determinant = rows * np.log(2 * np.pi * within) + np.log1p(ratios).sum()
        return half_normal(u) - (log_determinant + root[2] ** 2) / 2 - np.log(root[:2]).sum()

    return Problem(model, log_joint, 2)


def nested(rows: int) -> Problem:
    """Three levels: 20 rows a class and 10 classes a school, on average."""
    rng = np.random.default_rng(2)
    classes, schools = rows // 20, rows // 200
    room, school = rng.integers(classes, size=rows), rng.integers(schools, size=classes)
    y = rng.normal(rng.normal(rng.normal(size=schools)[school], 0.5)[room], 1)
    with pm.Model() as model:
        top = pm.Normal("school", pm.Normal("mean"), pm.HalfNormal("between"), shape=schools)
        middle = pm.Normal("class", top[school], pm.HalfNormal("within"))
        pm.Normal("y", middle[room], pm.HalfNormal("sigma"), observed=y)
    return Problem(model)


def crossed(subjects: int = 200, items: int = 100, item_slope_sd: float = 0.3) -> Problem:
    """Every subject sees every item. Both have correlated intercepts and slopes."""
    rng = np.random.default_rng(3)
    rows = subjects * items
    indices, sizes = np.divmod(np.arange(rows), items), (subjects, items)
    fixed = np.c_[np.ones(rows), rng.normal(size=rows)]
    y = fixed @ [1.0, 0.5] + rng.normal(size=rows)
    for index, size, sds in zip(indices, sizes, ([0.8, 0.4], [0.5, item_slope_sd]), strict=True):
        effects = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], size) * sds
        y += (effects[index] * fixed).sum(axis=1)
    with pm.Model() as model:
        mean = fixed @ pm.Normal("b", shape=2)
        for name, index, size in zip(("subject", "item"), indices, sizes, strict=True):
            chol, _, _ = pm.LKJCholeskyCov(f"{name}_cov", n=2, eta=2, sd_dist=pm.HalfNormal.dist())
            effects = pm.Normal(name, shape=(size, 2)) @ chol.T
            mean += (effects[index] * fixed).sum(axis=1)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)

    places = np.arange(rows).repeat(2)
    blocks = [
        sparse.csr_array((fixed.ravel(), (places, (2 * index[:, None] + [0, 1]).ravel())))
        for index in indices
    ]
    columns = sparse.hstack([*blocks, sparse.csr_array(np.c_[fixed, y])])
    squares = (columns.T @ columns).toarray()

    def log_joint(u):
        """u: the five log scales, the noise last; then the two correlations' atanh."""
        sds, correlations = np.exp(u[:4]).reshape(2, 2), np.tanh(u[5:])
        roots = [
            sparse.kron(sparse.eye_array(size), sd[:, None] * [[1, 0], [r, np.sqrt(1 - r**2)]])
            for size, sd, r in zip(sizes, sds, correlations, strict=True)
        ]
        root = sparse.block_diag([*roots, np.eye(3)], format="csr")
        scaled = root.T @ (root.T @ squares).T * np.exp(-2 * u[4])
        scaled[np.diag_indices(len(scaled) - 1)] += 1
        pivots = np.diag(linalg.cholesky(scaled, check_finite=False))
        prior = half_normal(u[:5]) + np.log(0.75 * (1 - correlations**2) ** 2).sum()
        noise = rows * (u[4] + np.log(2 * np.pi) / 2)
        return prior - noise - np.log(pivots[:-1]).sum() - pivots[-1] ** 2 / 2

    return Problem(model, log_joint, 7)


def random_walk(steps: int, centred: bool = True) -> Problem:
    rng = np.random.default_rng(4)
    y = rng.normal(rng.normal(0, 0.5, steps).cumsum(), 1)
    with pm.Model() as model:
        tau = pm.HalfNormal("tau")
        if centred:
            level = pm.GaussianRandomWalk("level", 0, tau, init_dist=pm.Normal.dist(), shape=steps)
        else:
            level = pm.Normal("start") + tau * pm.Normal("z", shape=steps).cumsum()
        pm.Normal("y", level, pm.HalfNormal("sigma"), observed=y)
    return Problem(model)


def gaussian_process(points: int) -> Problem:
    rng = np.random.default_rng(5)
    x = np.sort(rng.uniform(0, 10, (points, 1)), axis=0)
    y = rng.normal(np.sin(2 * x[:, 0]), 0.3)
    with pm.Model() as model:
        kernel = pm.HalfNormal("eta") ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("length", 3, 3))
        f = pm.gp.Latent(cov_func=kernel).prior("f", x)
        pm.Normal("y", f, pm.HalfNormal("sigma"), observed=y)
    return Problem(model)
