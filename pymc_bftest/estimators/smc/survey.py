"""The basins that exploration and any posterior draws have found between them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.smc.basins import Basin, split
from pymc_bftest.estimators.smc.exploration import (
    GROWTH,
    KEPT_POINTS,
    Exploration,
    Explorer,
    depth_of_doubt,
    explore,
    rough_log_mass,
    rough_log_masses,
)
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.budget import Budget, Share
from pymc_bftest.numerics.chains import Chains

#: Each chain is cut into this many runs, each as long as an island's.
RUNS_PER_CHAIN = 4
MOST_EXPLORATIONS = 4
#: Exploration goes on, while it finds more mass, unless this share of the islands agree on where.
LEAST_FINDERS = 0.25

#: Maps 0, 1, ... to the islands of each `Expeditions` in turn.
type IslandSource = Callable[[int], FloatArray | None]


class Expeditions:
    """Explorations of growing effort. Each is made once, however many surveys ask for it."""

    def __init__(self, explorer: Explorer, rng: np.random.Generator, budget: Budget) -> None:
        self._explorer, self._rng, self._budget = explorer, rng, budget
        self._made: list[Exploration] = []

    def islands(self, index: int) -> FloatArray | None:
        """Shape (island, point, dim); None if so much effort is not affordable."""
        if index == len(self._made):
            last = self._made[-1] if self._made else None
            affordable = not last or GROWTH * last.work < self._budget.work(Share.REPAIR / 2)
            if index == MOST_EXPLORATIONS or not affordable:
                return None
            self._made.append(explore(self._explorer, self._rng, self._budget, last))
        return self._made[index].islands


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

    @staticmethod
    def is_visited(basin: Basin) -> bool:
        return bool((basin.runs < 0).any())

    @staticmethod
    def was_found_by_luck(basin: Basin) -> bool:
        """One island alone reached it, so others like it were probably missed."""
        return bool(basin.runs.min() == basin.runs.max() >= 0)


def survey(target: Target, chains: Chains | None, find: IslandSource | None) -> Survey:
    """Explores until every basin that may hold mass has been found twice, or the budget ends."""
    drawn = islands = np.empty((0, KEPT_POINTS, target.dim))
    if chains is not None:
        rows = np.linspace(0, chains.points.shape[1] - 1, RUNS_PER_CHAIN * KEPT_POINTS).astype(int)
        drawn = chains.points[:, rows].reshape(-1, KEPT_POINTS, target.dim)
    found, index, level, top = None, 0, -np.inf, -np.inf
    while find and (latest := find(index)) is not None:
        earlier, new = (rough_log_masses(target, each) for each in (islands, latest))
        # Earlier islands had less time to settle, so only their better finds are kept.
        better = earlier > np.quantile(new, 0.75) + target.dim**0.5 if len(new) else slice(None)
        islands, index = np.concatenate([latest, islands[better]]), index + 1
        found = _basins(target, np.concatenate([drawn, islands]), len(drawn))
        if not len(new):
            continue
        before, (level, top) = (level, top), np.quantile(new, [0.5, 1])
        stalled = np.max([level, top] - np.array(before)) < 2 + target.dim**0.5
        if stalled if found.crowded else _is_complete(found.basins, len(islands), stalled):
            break
    return found or _basins(target, drawn, len(drawn))


def _is_complete(basins: list[Basin], n_islands: int, stalled: bool) -> bool:
    """If few islands reach the best basins, a better one with a smaller catchment is likely."""
    log_masses = np.array([rough_log_mass(basin.points, basin.heights) for basin in basins])
    floor = log_masses.max(initial=-np.inf) - 5 - basins[0].points.shape[1] / 8 if basins else 0
    heavy = [basin for basin, log_mass in zip(basins, log_masses, strict=True) if log_mass > floor]
    finders = {run for basin in heavy for run in basin.runs.tolist() if run >= 0}
    common = len(finders) >= LEAST_FINDERS * n_islands
    return (common or stalled) and not any(map(Survey.was_found_by_luck, heavy))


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
