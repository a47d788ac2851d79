"""Posterior draws as an estimator sees them, and whether they have converged."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import DiagnosticError
from pymc_bftest.numerics.machine import CHUNK_ELEMENTS, chunks
from pymc_bftest.results.checks import Check
from pymc_bftest.results.numbers import counted

LARGEST_R_HAT = 1.05
#: An R-hat above this adds an allowance to the error.
SETTLED_R_HAT = 1.01
LEAST_MCMC_ESS = 50
LEAST_DRAWS = 200
LARGEST_DIVERGENT_SHARE = 0.02


@dataclass(frozen=True)
class Chains:
    """``points`` has shape (chain, draw, dim); ``names`` has the variable of each coordinate."""

    points: FloatArray
    names: Sequence[str]
    divergences: int = 0

    @property
    def size(self) -> int:
        return self.points.shape[0] * self.points.shape[1]

    @property
    def flat(self) -> FloatArray:
        return self.points.reshape(self.size, -1)

    def thinned(self, at_least: int) -> "Chains":
        step = max(1, self.size // at_least)
        return replace(
            self, points=self.points[:, ::step], divergences=math.ceil(self.divergences / step)
        )

    def spaced(self, most: int) -> FloatArray:
        """Evenly spaced draws from all the chains, as rows."""
        return self.flat[:: math.ceil(self.size / most)]

    def moved_to(self, flat: FloatArray, names: Sequence[str]) -> "Chains":
        """The same draws in other coordinates."""
        return replace(self, points=flat.reshape(*self.points.shape[:2], -1), names=names)

    @cached_property
    def r_hats(self) -> FloatArray:
        """Each coordinate's `rank_r_hat`."""
        parts = (
            self.points[..., i] for i in chunks(self.points.shape[2], self.size, CHUNK_ELEMENTS)
        )
        return np.concatenate([np.empty(0), *(rank_r_hat(np.moveaxis(p, 2, 0)) for p in parts)])

    @cached_property
    def ess(self) -> float:
        """The smallest effective sample size among the coordinates with the largest R-hat."""
        return min(autocorrelation_ess(self.points[..., i]) for i in np.argsort(-self.r_hats)[:3])

    @property
    def converged(self) -> bool:
        return not self.is_short and all(check.passed for check in self.checks())

    @property
    def is_short(self) -> bool:
        return self.size < LEAST_DRAWS or self.points.shape[1] < LEAST_DRAWS / 10

    def require_length(self) -> None:
        chains, draws, _ = self.points.shape
        if self.is_short:
            raise DiagnosticError(
                f"{counted(chains, 'chain')} of {counted(draws, 'draw')} are too few for bridge "
                f"sampling, which needs {LEAST_DRAWS} in all. Sample more; PyMC's default is "
                "enough."
            )

    def checks(self) -> list[Check]:
        worst = self.names[int(self.r_hats.argmax())]
        longer = (
            f"The chains have not converged for '{worst}'. Sample for longer, or reparameterise."
        )
        checks = [
            Check.at_most("R-hat", self.r_hats.max(), LARGEST_R_HAT, longer),
            Check.at_least("effective sample size", self.ess, LEAST_MCMC_ESS, longer),
        ]
        if self.divergences:
            advice = (
                "The chains missed part of the posterior. Raise target_accept, or reparameterise "
                "(for a hierarchy, try the other centring)."
            )
            limit = int(LARGEST_DIVERGENT_SHARE * self.size)
            checks.append(Check.at_most("divergences", self.divergences, limit, advice))
        return checks

    def checks_of_moving(self) -> list[Check]:
        """Without the discrete coordinates that nearly never change, whose R-hat means nothing."""
        moving = np.flatnonzero((self.flat % 1).any(axis=0) | (self.flat.var(axis=0) > 0.05))
        names = [self.names[i] for i in moving.tolist()]
        return self.moved_to(self.flat[:, moving], names).checks() if names else []


def rank_r_hat(draws: FloatArray) -> FloatArray:
    """ArviZ's R-hat (Vehtari et al., 2021) of (coordinate, chain, draw) values; inf if constant.

    It is the larger of two split R-hats on normal scores: of the values, and of their distances
    from the median. ArviZ's own takes 0.4 s to import and 2 ms for each coordinate.
    """
    half = draws.shape[2] // 2
    halves = np.concatenate([draws[..., :half], draws[..., draws.shape[2] - half :]], axis=1)
    pooled = halves.reshape(len(halves), -1)
    found = np.zeros(len(pooled))
    for values in (pooled, np.abs(pooled - np.median(pooled, axis=1, keepdims=True))):
        scores = _normal_scores(values).reshape(halves.shape)
        within, between = scores.var(2, ddof=1).mean(1), scores.mean(2).var(1, ddof=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            found = np.fmax(found, np.sqrt((half - 1) / half + between / within))
    return np.where(found > 0, found, np.inf)


def _normal_scores(values: FloatArray) -> FloatArray:
    """Blom's scores of each row's ranks. Tied values share their mean rank."""
    order, size = np.argsort(values, axis=1), values.shape[1]
    places, ordered = np.arange(size), np.take_along_axis(values, order, axis=1)
    new = np.diff(ordered, prepend=-np.inf, append=np.inf) != 0
    first = np.maximum.accumulate(np.where(new[:, :-1], places, 0), axis=1)
    last = np.minimum.accumulate(np.where(new[:, 1:], places, size)[:, ::-1], axis=1)[:, ::-1]
    by_doubled_place = special.ndtri((np.arange(2 * size - 1) / 2 + 5 / 8) / (size + 1 / 4))
    scores = np.empty(values.shape)
    np.put_along_axis(scores, order, by_doubled_place[first + last], axis=1)
    return scores


def autocorrelation_ess(series: FloatArray) -> float:
    """For the mean of a (chain, draw) array; never more than its size.

    It is ArviZ's estimator, on split chains with Geyer's monotone sequence. Importing ArviZ's own
    would add a quarter to the time of a first call.
    """
    half = series.shape[1] // 2
    if half < 2 or np.ptp(series) == 0:
        return float(series.size)
    halves = np.concatenate([series[:, :half], series[:, -half:]]) / np.abs(series).max()
    means = halves.mean(axis=1, keepdims=True)
    power = np.abs(np.fft.rfft(halves - means, 2 * half)) ** 2
    covariances = np.fft.irfft(power.mean(axis=0))[: half - half % 2] / half
    within = covariances[0] * half / (half - 1)
    correlations = 1 - (within - covariances) / (covariances[0] + means.var(ddof=1))
    pairs = np.minimum.accumulate(correlations.reshape(-1, 2).sum(axis=1))
    return float(series.size / max(2 * pairs[pairs > 0].sum() - 1, 1))
