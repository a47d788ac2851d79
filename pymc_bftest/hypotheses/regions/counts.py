"""The odds of two regions from the draws that fall in them, or a bound if too few do."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.estimate import Source
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.reparameterise import moved_points
from pymc_bftest.numerics.chains import Chains, autocorrelation_ess
from pymc_bftest.numerics.weights import WeightedSample, kish_ess
from pymc_bftest.results import Check

CONFIDENCE = 0.99
#: Fewer effective draws than this in a region give a bound, not an estimate.
LEAST_HITS = 20

#: The first axis runs over the two regions.
type Membership = NDArray[np.bool_]


@dataclass(frozen=True)
class Odds:
    """``samples`` gives any weighted points of each region, in the columns of a given density."""

    log_odds: float
    errors: dict[Source, float]
    how: str
    bound: str | None = None
    checks: tuple[Check, ...] = ()
    samples: Callable[[ModelDensity], tuple[WeightedSample, ...]] = lambda density: ()

    @property
    def error(self) -> float:
        return math.hypot(*self.errors.values())


def from_chains(inside: Membership, chains: Chains, density: ModelDensity) -> Odds | None:
    n_chains, how = len(chains.points), f"from {chains.size:,} draws"
    shares = inside.mean(axis=1)
    own = [autocorrelation_ess(row.reshape(n_chains, -1).astype(float)) for row in inside]
    if min(shares * own) < LEAST_HITS:
        # So few visits cannot show their own autocorrelation.
        return _bounded(shares, min(*own, chains.ess), how)
    influence = inside[0] / shares[0] - inside[1] / shares[1]
    variance = influence.var() / autocorrelation_ess(influence.reshape(n_chains, -1))
    errors = {Source.MONTE_CARLO: math.sqrt(variance + min(own) ** -2)}

    def samples(target: ModelDensity) -> tuple[WeightedSample, ...]:
        points = moved_points(chains.flat, density, target)
        return tuple(WeightedSample(points, np.where(row, 0, -np.inf), n_chains) for row in inside)

    return Odds(math.log(shares[0] / shares[1]), errors, how, samples=samples)


def from_replicates(inside: Membership, log_weights: list[Any]) -> Odds | None:
    """``inside`` has shape (2, replicate, draw)."""
    if log_weights[0] is None:
        return None
    logs, how = np.array(log_weights), f"from {inside[0].size:,} prior draws"
    if not (size := kish_ess(logs.ravel())):
        return None
    parts = (inside * special.softmax(logs)).sum(axis=2)
    shares = parts.sum(axis=1)
    hits = min(kish_ess(np.where(row, logs, -np.inf).ravel()) for row in inside)
    if hits < LEAST_HITS:
        return _bounded(shares, size, how)
    influence = parts[0] / shares[0] - parts[1] / shares[1]
    error = math.hypot(1.1 * influence.std(ddof=1) * math.sqrt(len(logs)), 1 / hits)
    return Odds(math.log(shares[0] / shares[1]), {Source.MONTE_CARLO: error}, how)


def _bounded(shares: FloatArray, size: float, how: str) -> Odds | None:
    """From the Clopper-Pearson limit on the rarer region's probability."""
    rare, common = np.sort(shares)
    if common * size < LEAST_HITS:
        return None
    most = special.betaincinv(rare * size + 1, max((1 - rare) * size, 1), CONFIDENCE)
    errors = {Source.MONTE_CARLO: math.sqrt(max(1 - common, 1 / size) / (common * size))}
    if shares[0] < shares[1]:
        return Odds(math.log(most / common), errors, how, "upper")
    return Odds(math.log(common / most), errors, how, "lower")
