"""The basins that exploration and any posterior draws have found between them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators import proposals
from pymc_bftest.estimators.proposals import Sample
from pymc_bftest.estimators.proposals.linear import correlate, rescale
from pymc_bftest.estimators.smc.basins import LEAST_SIDE, Basin, beyond_reach, split
from pymc_bftest.estimators.smc.exploration import (
    GROWTH,
    KEPT_POINTS,
    Exploration,
    Explorer,
    depth_of_doubt,
    explore,
    promising,
    rough_log_mass,
    rough_log_masses,
)
from pymc_bftest.estimators.smc.metric import LOW_RANK
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.budget import Budget, Share
from pymc_bftest.numerics.chains import Chains

#: Each chain is cut into this many runs, each as long as an exploring chain's.
RUNS_PER_CHAIN = 16
#: Only this many of the likeliest exploring chains are looked at.
MOST_RUNS = 320
MOST_EXPLORATIONS = 4
#: Exploration goes on, while it finds more mass, until this many chains have found the heavy basins,
#: and the next number each one of them.
LEAST_FINDERS, LEAST_FINDERS_EACH = 16, 3

#: Maps 0, 1, ... to the runs of each `Expeditions` in turn.
type RunSource = Callable[[int], FloatArray | None]


class Expeditions:
    """Explorations of growing effort. Each is made once, however many surveys ask for it."""

    def __init__(self, explorer: Explorer, rng: np.random.Generator, budget: Budget) -> None:
        self._explorer, self._rng, self._budget = explorer, rng, budget
        self._made: list[Exploration] = []

    def runs(self, index: int) -> FloatArray | None:
        """Shape (chain, point, dim); None if so much effort is not affordable."""
        if index == len(self._made):
            last = self._made[-1] if self._made else None
            affordable = not last or GROWTH * last.work < self._budget.work(Share.REPAIR / 2)
            if index == MOST_EXPLORATIONS or not affordable:
                return None
            self._made.append(explore(self._explorer, self._rng, self._budget, last))
        return self._made[index].runs


@dataclass(frozen=True)
class Survey:
    """Runs that are chains have negative numbers.

    Attributes
    ----------
    basins : list of Basin
        Empty if no point with a positive density was found.
    crowded : bool
        Whether there were too many basins to part, so that one stands for them all.
    """

    basins: list[Basin]
    crowded: bool = False

    def parted_by(self, target: Target, chains: Chains) -> tuple[list[Basin], list[Basin]]:
        """The basins that the chains visit, and the others, cut anew where the chains fall short."""
        draws = chains.spaced(2000)
        sample = Sample(draws[::2].T, None)
        if target.gradient:
            sample = Sample(sample.points, np.nan_to_num(target.gradient(draws[::2]).T))
        rank = target.dim if 3 * target.dim < len(draws) else LOW_RANK
        cut = beyond_reach(
            target, proposals.fit([rescale, partial(correlate, rank=rank)], sample), draws
        )
        visited, others = [], [basin for basin in self.basins if not self.is_visited(basin)]
        for basin in filter(self.is_visited, self.basins):
            missed = basin.within(cut)
            if is_cut := len(missed.points) >= LEAST_SIDE:
                others += split(target, missed) or [missed]
            visited.append(basin.within(-cut) if is_cut else basin)
        return visited, others

    @staticmethod
    def is_visited(basin: Basin) -> bool:
        return bool((basin.runs < 0).any())

    @staticmethod
    def was_found_by_luck(basin: Basin) -> bool:
        """One chain alone reached it, so others like it were probably missed."""
        return bool(basin.runs.min() == basin.runs.max() >= 0)


def survey(target: Target, chains: Chains | None, find: RunSource | None) -> Survey:
    """Explores until every basin that may hold mass has been found twice, or the budget ends."""
    drawn = runs = np.empty((0, KEPT_POINTS, target.dim))
    if chains is not None:
        rows = np.linspace(0, chains.points.shape[1] - 1, RUNS_PER_CHAIN * KEPT_POINTS).astype(int)
        drawn = chains.points[:, rows].reshape(-1, KEPT_POINTS, target.dim)
    found, index, level, top = None, 0, -np.inf, -np.inf
    while find and (latest := find(index)) is not None:
        earlier, new = (rough_log_masses(target, each) for each in (runs, latest))
        # Earlier runs had less time to settle, so only their better finds are kept.
        better = earlier > new.max(initial=-np.inf) - _margin(target.dim)
        runs, index = np.concatenate([latest, runs[better]]), index + 1
        runs = promising(target, runs)[:MOST_RUNS]
        found = _basins(target, np.concatenate([drawn, runs]), len(drawn))
        if not len(new):
            continue
        before, (level, top) = (level, top), np.quantile(new, [0.5, 1])
        stalled = np.max([level, top] - np.array(before)) < 2 + target.dim**0.5
        if stalled if found.crowded else _is_complete(found.basins, target.dim, stalled):
            break
    return found or _basins(target, drawn, len(drawn))


def _margin(dim: int) -> float:
    """A rough log mass within this of the best may be that of a heavy basin."""
    return 5 + dim / 8


def _is_complete(basins: list[Basin], dim: int, stalled: bool) -> bool:
    """If few runs reach the best basins, a better one with a smaller catchment is likely."""
    log_masses = np.array([rough_log_mass(basin.points, basin.heights) for basin in basins])
    floor = log_masses.max(initial=-np.inf) - _margin(dim)
    heavy = [basin for basin, log_mass in zip(basins, log_masses, strict=True) if log_mass > floor]
    finders = [len(np.unique(basin.runs[basin.runs >= 0])) for basin in heavy]
    if stalled:
        return not any(map(Survey.was_found_by_luck, heavy))
    each = min(finders) if len(heavy) > 1 else LEAST_FINDERS_EACH
    # If only the draws have found the one basin, it is beyond these chains, and more will not help.
    return sum(finders) not in range(1, LEAST_FINDERS) and each >= LEAST_FINDERS_EACH


def _basins(target: Target, runs: FloatArray, from_chains: int) -> Survey:
    heights = target.log_density(runs.reshape(-1, target.dim)).reshape(runs.shape[:2])
    log_masses = rough_log_masses(target, runs)
    kept = log_masses > log_masses.max(initial=-np.inf) - depth_of_doubt(target.dim)
    usable = kept[:, None] & np.isfinite(heights)
    numbers = np.broadcast_to(np.arange(len(runs))[:, None] - from_chains, heights.shape)
    if not usable.any():
        return Survey([])
    whole = Basin(runs[usable], heights[usable], numbers[usable])
    basins = split(target, whole)
    return Survey(basins or [whole], crowded=not basins)
