"""Posterior draws without MCMC, so that tests compile nothing."""

import arviz as az
import numpy as np
import pymc as pm
from scipy import special, stats

SLEEP = np.array([1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4])


def as_idata(**draws):
    return az.from_dict(
        {"posterior": {k: np.reshape(x, (4, -1, *np.shape(x)[1:])) for k, x in draws.items()}}
    )


def normal_means(observed, se, scale=1.0, seed=0):
    """Independent N(0, scale) means, each observed once; the model, draws and posterior."""
    observed = np.asarray(observed, dtype=float)
    coords = {"group": list("abcdefghijkl")[: observed.size]} if 1 < observed.size <= 12 else {}
    with pm.Model(coords=coords) as model:
        shape = {"dims": "group"} if coords else {"shape": observed.shape}
        pm.Normal("y", pm.Normal("mu", 0, scale, **shape), se, observed=observed)
    shrink = scale**2 / (scale**2 + se**2)
    posterior = stats.norm(observed * shrink, se * np.sqrt(shrink))
    draws = posterior.rvs((4000, *observed.shape), random_state=seed)
    return model, as_idata(mu=draws), posterior


def effect_size_model(data, prior):
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma", 5)
        pm.Normal("d", prior() * sigma, sigma, observed=data)
    return model


class EffectSizeGrid:
    """`effect_size_model` on a fine grid: its integrals, and exact draws."""

    def __init__(self, data):
        self.data, self.steps = data, (0.002, 0.01)
        self.delta, self.log_sigma = np.arange(-6.999, 7, 0.002), np.arange(-2, 3.5, 0.01)
        self._joint = self._log_joint(self.delta[:, None])
        self._marginal = special.logsumexp(self._joint, axis=1)
        self._marginal -= special.logsumexp(self._log_joint(0.0))

    def _log_joint(self, delta):
        sigma, n = np.exp(self.log_sigma), len(self.data)
        misfit = n * (self.data.var() / sigma**2 + (self.data.mean() / sigma - delta) ** 2)
        return (1 - n) * self.log_sigma - misfit / 2 - sigma**2 / 50

    def log_bf(self, log_prior, where=True):
        """Against delta = 0; with ``where``, the part of it from those values of delta."""
        terms = np.where(where, self._marginal + log_prior(self.delta), -np.inf)
        return special.logsumexp(terms) + np.log(self.steps[0])

    def draws(self, log_prior, seed=0):
        rng = np.random.default_rng(seed)
        shares = special.softmax(self._joint + log_prior(self.delta)[:, None])
        i, j = np.unravel_index(rng.choice(shares.size, 4000, p=shares.ravel()), shares.shape)
        jitter = (rng.random((4000, 2)) - 0.5) * self.steps
        return as_idata(
            delta=self.delta[i] + jitter[:, 0], sigma=np.exp(self.log_sigma[j] + jitter[:, 1])
        )
