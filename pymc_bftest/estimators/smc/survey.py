"""The basins that exploration and any posterior draws have found between them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators import proposals
from pymc_bftest.estimators.importance.adaptation import with_gradients
from pymc_bftest.estimators.proposals.linear import correlate, rescale
from pymc_bftest.estimators.smc.basins import LEAST_SIDE, Basin, above, beyond_reach, split
from pymc_bftest.estimators.smc.exploration import (
    KEPT_POINTS,
    depth_of_doubt,
    promising,
    rough_log_masses,
)
from pymc_bftest.estimators.smc.metric import LOW_RANK
from pymc_bftest.estimators.target import Target
from pymc_bftest.numerics.budget import DEFAULT_BUDGET
from pymc_bftest.numerics.chains import Chains

#: Each chain of draws gives this many runs, each as long as an exploring chain's.
RUNS_PER_CHAIN = 16
#: Only this many exploring chains are looked at.
MOST_RUNS = 320
#: Exploration goes on until this many chains have found the heavy basins, and the next number each
#: one of them, or until it finds no more mass.
LEAST_FINDERS, LEAST_FINDERS_EACH = 16, 3
#: Points this many nats higher than every draw lie where the draws never went.
LEAST_EXCESS_HEIGHT = 1.0

#: Maps 0, 1, ... to the chains of ever larger explorations, or to None once they cost too much.
type RunSource = Callable[[int], FloatArray | None]


def mapped(source: RunSource, mapping: Callable[[FloatArray], FloatArray]) -> RunSource:
    """The same chains in other coordinates."""

    def runs(index: int) -> FloatArray | None:
        if (found := source(index)) is None or not len(found):
            return None
        return mapping(found.reshape(-1, found.shape[2])).reshape(*found.shape[:2], -1)

    return runs


@dataclass(frozen=True)
class Survey:
    """Empty if no point has a positive density. If ``crowded``, one basin stands for too many."""

    basins: list[Basin]
    crowded: bool = False

    def parted_by(self, target: Target, chains: Chains) -> tuple[list[Basin], list[Basin]]:
        """The basins that the draws visit and the others, cut anew where the draws fall short."""
        draws = chains.spaced(2000)
        rank = target.dim if 6 * target.dim < len(draws) else LOW_RANK
        sample = with_gradients(target, draws[::2].T, DEFAULT_BUDGET)
        normal = proposals.fit([rescale, partial(correlate, rank=rank)], sample)
        top = target.log_density(chains.spaced(4000)).max()
        visited = [basin for basin in self.basins if basin.has_draws]
        others = [basin for basin in self.basins if not basin.has_draws]
        for cut in (beyond_reach(target, normal, draws), above(top + LEAST_EXCESS_HEIGHT)):
            for i, basin in enumerate(visited):
                if len((missed := basin.within(cut)).points) >= LEAST_SIDE:
                    others += split(target, missed) or [missed]
                    visited[i] = basin.within(-cut)
        return visited, others


def survey(
    target: Target, chains: Chains | None, find: RunSource | None, known: FloatArray | None = None
) -> Survey:
    """``known`` are runs from any other search."""
    drawn = _as_runs(chains, target.dim)
    runs = drawn[:0] if known is None else known
    found, index, levels = None, 0, np.full(2, -np.inf)
    while find and (latest := find(index)) is not None:
        index, before = index + 1, levels
        if not len(new := rough_log_masses(target, latest)):
            break
        # Earlier chains had less time to settle, so only their better finds are kept.
        better = rough_log_masses(target, runs) > new.max() - _margin(target.dim)
        better |= index == 1
        runs = promising(target, np.concatenate([latest, runs[better]]))
        if len(runs) > MOST_RUNS:  # the best alone would hide the lighter modes
            runs = runs[
                (np.linspace(0, 1, MOST_RUNS) ** 2 * (len(runs) - MOST_RUNS)).astype(int)
                + np.arange(MOST_RUNS)
            ]
        found, levels = _basins(target, drawn, runs), np.quantile(new, [0.5, 1])
        stalled = np.max(levels - before) < 2 + target.dim**0.5
        if stalled or (not found.crowded and _is_complete(target, found.basins, runs, len(latest))):
            break
    return found or _basins(target, drawn, runs)


def likeliest(target: Target, chains: Chains | None, explored: FloatArray | None) -> FloatArray:
    """The points of those runs, of either kind, that may lie in a heavy basin."""
    runs = _as_runs(chains, target.dim)
    runs = runs if explored is None else np.concatenate([runs, explored])
    log_masses = rough_log_masses(target, runs)
    return runs[log_masses >= log_masses.max() - _margin(target.dim)].reshape(-1, target.dim)


def _as_runs(chains: Chains | None, dim: int) -> FloatArray:
    if chains is None:
        return np.empty((0, KEPT_POINTS, dim))
    rows = np.linspace(0, chains.points.shape[1] - 1, RUNS_PER_CHAIN * KEPT_POINTS).astype(int)
    return chains.points[:, rows].reshape(-1, KEPT_POINTS, dim)


def _margin(dim: int) -> float:
    """A rough log mass within this of the best may be that of a heavy basin."""
    return 5 + dim / 3


def _is_complete(target: Target, basins: list[Basin], runs: FloatArray, size: int) -> bool:
    """If few chains reach the heavy basins, another with a smaller catchment is likely."""
    log_masses = rough_log_masses(target, runs)
    floor = log_masses.max() - _margin(target.dim)
    finders = [basin.finders for basin in basins]
    counts = [len(own) for own in finders if not len(own) or log_masses[own].max() > floor]
    return sum(counts) >= min(LEAST_FINDERS, size / 4) and min(counts) >= LEAST_FINDERS_EACH


def _basins(target: Target, drawn: FloatArray, explored: FloatArray) -> Survey:
    runs = np.concatenate([drawn, explored])
    heights = target.log_density(runs.reshape(-1, target.dim)).reshape(runs.shape[:2])
    log_masses = rough_log_masses(target, runs)
    kept = log_masses > log_masses.max(initial=-np.inf) - depth_of_doubt(target.dim)
    if not (usable := kept[:, None] & np.isfinite(heights)).any():
        return Survey([])
    numbers = np.r_[np.arange(-len(drawn), 0) // RUNS_PER_CHAIN, np.arange(len(explored))]
    numbers = np.broadcast_to(numbers[:, None], heights.shape)
    whole = Basin(runs[usable], heights[usable], numbers[usable])
    basins = split(target, whole)
    return Survey(basins or [whole], crowded=not basins)
