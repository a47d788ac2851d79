"""Random small problems for `select`, and their posteriors.

The truth visits every model with NumPy and SciPy alone, from the priors as the manual states them.
An answer is wrong if it is beyond both four combined standard errors and 0.002.
"""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
from scipy import optimize, special, stats

import pymc_bftest as bft

FLOOR = 0.002


@dataclass(frozen=True)
class Case:
    """``blocks`` has each term's columns, and ``allowed`` the log prior of each subset of terms."""

    words: str
    formula: str
    data: pd.DataFrame
    options: dict
    family: str
    slab: tuple[str, float]
    blocks: dict[str, np.ndarray]
    allowed: dict[tuple[str, ...], float]
    weights: np.ndarray
    offset: np.ndarray


def generate(seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    family, n = pick("gaussian", "gaussian", "logistic", "poisson"), pick(15, 30, 60, 150)
    kinds = ["g", "jzs", "normal", "moment"] + ["hyper-g"] * (family == "gaussian")
    kind, rho, strength = pick(*kinds), pick(0, 0, 0.6, 0.95), pick(0, 0.3, 1, 3)
    wide = family == "gaussian" and kind != "moment"
    values = rng.normal(size=(n, rng.integers(1, 7 if wide else 4)))
    values = np.sqrt(1 - rho) * values + np.sqrt(rho) * rng.normal(size=(n, 1))
    if outlier := rng.random() < 0.25:
        values[0, 0] = pick(-1, 1) * (pick(6, 30) if family != "poisson" else 6)
    columns = {f"x{j}": column for j, column in enumerate(values.T)}
    units = 10.0 ** (rng.integers(-9, 10, len(columns)) * (rng.random() < 0.4))
    data = pd.DataFrame((values + pick(0, 0, 3, 1e3)) * units, columns=list(columns))
    blocks = {name: data[[name]].to_numpy() for name in data}
    eta = values @ (strength * rng.normal(size=len(columns)) * (rng.random(len(columns)) < 0.6))
    if rng.random() < 0.35:
        codes = rng.permutation(np.arange(n) % pick(2, 3))
        data["f"] = np.array(list("abc"))[codes]
        blocks["f"] = np.eye(codes.max() + 1)[codes, 1:]
        eta += pick(0, strength) * rng.normal(size=3)[codes]
    if len(columns) > 1 and len(blocks) < (6 if wide else 4) and rng.random() < 0.3:
        blocks["x0:x1"] = blocks["x0"] * blocks["x1"]
        eta += pick(0, strength / 2) * values[:, 0] * values[:, 1]

    options = {"family": family, "method": pick("auto", "auto", "sample")}
    weights, offset = np.ones(n), np.zeros(n)
    if rng.random() < 0.2:
        offset = options["offset"] = rng.normal(0, 0.5, n)
    if rng.random() < 0.2 and family != "poisson":
        weights = options["weights"] = rng.integers(1, 6, n).astype(float)
    if family == "gaussian":
        noise = rng.normal(size=n) / np.sqrt(weights)
        noise[-1] *= 20 if outlier else 1
        unit = pick(1, 1, 1e-8, 1e8) if "offset" not in options else 1
        data["y"] = (eta + offset + noise + pick(0, 1e4)) * unit
    elif family == "logistic":
        chance = special.expit(eta + offset + pick(0, -1.5))
        data["y"] = rng.binomial(weights.astype(int), chance) / weights
    else:
        eta = eta / max(1, np.abs(eta).max() / 5)
        data["y"] = rng.poisson(np.exp(eta + offset + pick(-1, 1, 3)))
    if data["y"].nunique() == 1:
        return generate([*np.ravel(seed), 0])

    size, options["slab"] = _slab(kind, n, pick)
    forced = ["x0"] if len(blocks) > 1 and rng.random() < 0.2 else []
    options["include"] = forced
    candidates = [name for name in blocks if name not in forced]
    options["model_prior"], log_prior = _model_prior(len(candidates), pick)
    allowed = {
        (*forced, *subset): log_prior(s)
        for s in range(len(candidates) + 1)
        for subset in itertools.combinations(candidates, s)
        if "x0:x1" not in subset or {"x0", "x1"} <= {*forced, *subset}
    }
    formula = f"y ~ {' + '.join(blocks)}"
    words = f"{family}, {formula}, n={n}, {kind}({size:g}), {options['method']}"
    return Case(
        words, formula, data, options, family, (kind, size), blocks, allowed, weights, offset
    )


def _slab(kind, n, pick):
    sizes, make = {
        "g": ((4, n, 50 * n), bft.GPrior),
        "jzs": ((0.35, 1), bft.JZS),
        "hyper-g": ((2.5, 3, 4), bft.HyperG),
        "normal": ((0.3, 1, 10), lambda s: pm.Normal.dist(0, s)),
        "moment": ((0.3, 1), lambda s: bft.Moment.dist(0, s)),
    }[kind]
    size = pick(*sizes)
    return size, make(size)


def _model_prior(p, pick):
    """The prior, and apart from it the log prior of one model of size s, unnormalised."""
    priors, a, b = bft.model_priors, pick(0.5, 1, 2), pick(1, 5)
    return pick(
        (priors.Uniform(), lambda s: 0.0),
        (priors.Bernoulli(0.2), lambda s: s * np.log(0.25)),
        (priors.BetaBinomial(a, b), lambda s: special.betaln(a + s, b + p - s)),
        (priors.Complexity(), lambda s: -s * np.log(p) - np.log(special.comb(p, s))),
    )


def truth(case):
    """By candidate term: inclusion and log_bf, each with the error of this computation."""
    rng, gaussian = np.random.default_rng(0), case.family == "gaussian"
    weights = case.weights / (case.weights.mean() if gaussian else 1)
    marginals = []
    for terms in case.allowed:
        X = np.hstack([np.empty((len(weights), 0)), *(case.blocks[term] for term in terms)])
        X = X - np.average(X, axis=0, weights=weights)
        X = X / np.sqrt(weights @ X**2 / (weights.sum() - gaussian))
        marginals.append(
            (_gaussian(case, X, weights), 0.0) if gaussian else _generalised(case, X, rng)
        )
    values, errors = np.transpose(marginals)
    priors, rows = np.array(list(case.allowed.values())), {}
    for term in case.blocks.keys() - case.options["include"]:
        inside = np.array([term in terms for terms in case.allowed])
        odds = [
            special.logsumexp(scores[inside]) - special.logsumexp(scores[~inside])
            for scores in (values + priors, priors)
        ]
        parts = [special.softmax((values + priors)[s]) * errors[s] for s in (inside, ~inside)]
        error, share = np.linalg.norm(np.concatenate(parts)), special.expit(odds[0])
        rows[term] = share, error * share * (1 - share), odds[0] - odds[1], error
    return pd.DataFrame(rows, ["inclusion", "error", "log_bf", "log_bf_error"]).T.sort_index()


def _gaussian(case, X, weights):
    """The log Bayes factor over the intercept alone."""
    (kind, size), (n, k) = case.slab, X.shape
    if not k:
        return 0.0
    y = case.data["y"].to_numpy() - case.offset
    y = (y - np.average(y, weights=weights)) * np.sqrt(weights)
    X, y = X * np.sqrt(weights)[:, None], y / np.linalg.norm(y)
    if kind in ("normal", "moment"):
        covariance = np.linalg.inv(X.T @ X + np.eye(k) / size**2)
        mean = covariance @ X.T @ y
        rss = 1 - y @ X @ mean
        value = (np.linalg.slogdet(covariance / size**2)[1] - (n - 1) * np.log(rss)) / 2
        if kind == "normal":
            return value
        # The mean product of squares is a polynomial, which these two Gauss rules do exactly.
        nodes, shares = special.roots_hermitenorm(k + 1)
        places = np.array(list(itertools.product(range(k + 1), repeat=k)))
        spread, shares = nodes[places] @ np.linalg.cholesky(covariance).T, shares[places].prod(1)
        gammas, masses = special.roots_genlaguerre(k + 1, (n - 1) / 2 - 1)
        scaled = np.sqrt(2 * gammas / rss)[:, None, None] * mean + spread
        moment = masses @ ((scaled / size) ** 2).prod(axis=2) @ shares
        return value + np.log(moment / masses.sum() / shares.sum())
    rss = np.sum((y - X @ np.linalg.lstsq(X, y)[0]) ** 2)
    log_g, step = np.linspace(-30, 70, 10_001, retstep=True)
    g = size if kind == "g" else np.exp(log_g)
    log_bf = (n - 1 - k) / 2 * np.log1p(g) - (n - 1) / 2 * np.log1p(g * rss)
    if kind == "g":
        return log_bf
    jzs = kind == "jzs"
    prior = stats.invgamma(0.5, scale=n * size**2 / 2) if jzs else stats.lomax(size / 2 - 1)
    return special.logsumexp(log_bf + prior.logpdf(g) + log_g) + np.log(step)


def _generalised(case, X, rng):
    """The log marginal likelihood and its error, by adaptive importance sampling."""
    (kind, size), (n, k) = case.slab, X.shape
    y, weights, logistic = case.data["y"].to_numpy(), case.weights, case.family == "logistic"
    mean = np.average(y, weights=weights)
    information = X.T * weights @ X * (mean * (1 - mean) if logistic else mean)
    shape = np.eye(k) * size**2
    if kind in ("g", "jzs"):
        shape = np.linalg.inv(information) * (size if kind == "g" else weights.sum() * size**2)
    design = np.column_stack([np.ones(n), X])
    prior = k and stats.multivariate_t(np.zeros(k), shape, df=1 if kind == "jzs" else np.inf)

    def log_density(points):
        eta = points @ design.T + case.offset
        fit = y * eta - (np.logaddexp(0, eta) if logistic else np.exp(np.minimum(eta, 200)))
        return fit @ weights + (prior.logpdf(points[:, 1:]) if k else 0)

    start = np.append(special.logit(mean) if logistic else np.log(mean), np.zeros(k))
    centre = optimize.minimize(lambda point: -log_density(point[None])[0], start, jac="3-point").x
    eta = design @ centre + case.offset
    variance = special.expit(eta) * special.expit(-eta) if logistic else np.exp(eta)
    curvature = design.T * (weights * variance) @ design
    curvature[1:, 1:] += np.linalg.inv(shape)
    covariance = np.linalg.inv(curvature)
    for count in (2000, 2000, 12_000):
        # A fifth of the points come from a wide Cauchy, which covers separated data.
        narrow = stats.multivariate_t(centre, covariance, df=8, seed=rng)
        wide = stats.multivariate_t(centre, 4 * covariance, df=1, seed=rng)
        points = np.append(narrow.rvs(count * 4 // 5), wide.rvs(count // 5)).reshape(count, -1)
        proposal = np.logaddexp(np.log(4) + narrow.logpdf(points), wide.logpdf(points)) - np.log(5)
        log_w = log_density(points) - proposal
        if kind == "moment":
            log_w += np.log((points[:, 1:] / size) ** 2).sum(axis=1)
        near = special.softmax(log_w) * (narrow.logpdf(points) > narrow.logpdf(centre) - 30)
        centre = near @ points / near.sum()
        covariance = 0.2 * covariance + 0.8 * np.atleast_2d(np.cov(points.T, aweights=near))
    w = np.exp(log_w - log_w.max())
    return log_w.max() + np.log(w.mean()), w.std() / w.mean() / np.sqrt(count)


def compare(case, seed=1):
    """One row for each figure of each term: its ``gap`` from the truth, and their joint ``error``.

    A lower bound has a gap only if the truth is below it.
    """
    quiet = {"random_seed": seed, "progressbar": False, "cores": 1}
    exact = truth(case)
    found = bft.select(case.formula, case.data, **case.options, **quiet).summary().loc[exact.index]
    tables = {}
    for name, error in (("inclusion", "error"), ("log_bf", "log_bf_error")):
        gap, stated = found[name] - exact[name], found[error]
        if name == "log_bf":
            bound = found["bound"] == "lower"
            gap, stated = gap.mask(bound, gap.clip(0)), stated.mask(bound, 0)
        parts = {"gap": gap, "stated": stated, "error": np.hypot(stated, exact[error])}
        tables[name] = pd.DataFrame({"truth": exact[name], **parts})
    table = pd.concat(tables)
    return table.assign(wrong=~(table["gap"].abs() <= np.maximum(4 * table["error"], FLOOR)))
