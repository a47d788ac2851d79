"""Independent truths and exact posterior draws, shared by the tests."""

from functools import cache

import numpy as np
import xarray as xr
from scipy import special, stats

import pymc_bftest as bft

SHAPE = (4, 1000)


def as_posterior(**draws):
    variables = {
        name: (("chain", "draw", *(f"{name}_dim_{i}" for i in range(x.ndim - 2))), x)
        for name, x in draws.items()
    }
    chains, length = next(iter(draws.values())).shape[:2]
    coords = {"chain": np.arange(chains), "draw": np.arange(length)}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables, coords)})


def assert_within_error(result, truth, uncertainty=1e-9, largest_error=0.05):
    """Four errors, as the suite makes many such comparisons. An inflated error fails too."""
    allowed = result.error * (1 if result.error_is_bound else 4) + 4 * uncertainty
    assert abs(result.log_evidence - truth) <= allowed, (result, truth)
    assert result.error < (0.3 if result.error_is_bound else largest_error), result


def assert_evidence(truth, model, idata=None, *, largest_error=1e-3, **options):
    """The evidence is within its error of ``truth``, which is good to 1e-5, and that is small."""
    options = {"random_seed": 1, "progressbar": False, "sample_kwargs": {"cores": 1}} | options
    result = bft.evidence(idata, model=model, **options)
    assert_within_error(result, truth, 1e-5, largest_error)
    return result


def on_grid(log_f, low, high, points=4001):
    """The log integral, by the trapezoid rule."""
    grid, step = np.linspace(low, high, points, retstep=True)
    return special.logsumexp(log_f(grid), b=np.r_[0.5, np.ones(points - 2), 0.5] * step)


def normal_slab_evidence(X, y, scale):
    """Of y ~ N(X b, 1) with independent b ~ N(0, scale²)."""
    return stats.multivariate_normal(cov=np.eye(len(y)) + scale**2 * X @ X.T).logpdf(y)


def normal_slab_posterior(X, y, scale):
    covariance = np.linalg.inv(X.T @ X + np.eye(X.shape[1]) / scale**2)
    return covariance @ X.T @ y, covariance


def moment_slab_evidence(X, y, scale):
    """The same under first-order moment priors, by the recursion for a normal's moments."""
    mean, covariance = normal_slab_posterior(X, y, scale)
    unit = np.eye(len(mean), dtype=int)

    @cache
    def moment(powers):
        if not any(powers):
            return 1.0
        first = np.flatnonzero(powers)[0]
        rest = powers - unit[first]
        return mean[first] * moment(tuple(rest)) + sum(
            rest[j] * covariance[first, j] * moment(tuple(rest - unit[j]))
            for j in np.flatnonzero(rest)
        )

    k = len(mean)
    return normal_slab_evidence(X, y, scale) + np.log(moment((2,) * k) / scale ** (2 * k))
