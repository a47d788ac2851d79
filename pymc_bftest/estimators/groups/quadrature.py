"""Adaptive Gauss-Hermite quadrature: each group's nodes are centred and scaled at each point."""

from dataclasses import dataclass, replace

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.estimators.groups.hierarchy import (
    GroupDensity,
    Hierarchy,
    LocalGaussians,
    find_group_modes,
    stencil,
)
from pymc_bftest.estimators.groups.rules import ORDERS, RuleErrors, product_rule
from pymc_bftest.numerics.budget import DEFAULT_BUDGET, Share

FINE_TOLERANCE = 1e-5
# What the finest rule must reach for the quadrature to be offered at all.
LAST_TOLERANCE = 1e-3
# Up to this work a point, the rule must reach FINE_TOLERANCE. Costlier rules may be coarser.
CHEAP_COST = 3e5
MAX_COST = 5e8
# Limits on the steps and parameters of a search for the posterior from prior draws.
SEARCH_STEPS = 25
MOST_SEARCHED = 20


@dataclass(frozen=True)
class GroupMarginal:
    """The density of the shared parameters. Points at which the rule is rough get finer ones."""

    hierarchy: Hierarchy
    start: LocalGaussians  # of one point
    level: int
    trials: FloatArray  # typical points, at which the rule was chosen
    roughness: float = np.inf  # the most that is accepted without a finer rule
    floor: float = -np.inf  # a typical log density; points far below it may be rougher

    def __call__(self, points: FloatArray) -> FloatArray:
        return self.hierarchy.in_chunks(self._chunk, points)

    @property
    def cost(self) -> float:
        size = self.hierarchy.size
        return self.hierarchy.work(
            len(product_rule(size, self.level).nodes) + 2 * len(stencil(size))
        )

    def draw_groups(self, points: FloatArray, rng: np.random.Generator) -> FloatArray:
        """From the Gaussian fit to each group at each point, with shape (n, groups, size)."""
        start = self.start[np.zeros(len(points), dtype=np.intp)]
        gaussians = find_group_modes(self.hierarchy.condition(points)[1], start)
        return gaussians.at(rng.standard_normal(gaussians.centre.shape))

    def _chunk(self, points: FloatArray) -> FloatArray:
        shared, density = self.hierarchy.condition(points)
        result = shared.copy()
        live = np.flatnonzero(np.isfinite(shared))
        if live.size:
            result[live] += self._refine(
                lambda rows, nodes: density(live[rows], nodes), self.floor - shared[live]
            )
        return result

    def _refine(self, density: GroupDensity, floor: FloatArray) -> FloatArray:
        """The sum of the groups' log integrals, by finer rules wherever one is too rough."""
        size, rows = self.hierarchy.size, np.arange(len(floor))
        gaussians = find_group_modes(density, self.start[np.zeros_like(rows)])
        total, counts = np.empty(len(rows)), self.hierarchy.counts
        finest = min(len(ORDERS[size]) - 1, self.level + 8)
        for level in [*range(self.level, finest, 2), finest]:
            integrals = product_rule(size, level).integrate(density, rows, gaussians[rows])
            total[rows] = (integrals.log_value * counts).sum(axis=1)
            # A point that lies k nats below the bulk has weight exp(-k), so it may be rougher.
            with np.errstate(all="ignore"):
                allowance = 1e-5 * np.fmax(floor[rows] - total[rows], 0.0) ** 2
            excess = (integrals.roughness * counts).sum(axis=1) - self.roughness - allowance
            rows, excess = rows[excess > 0], excess[excess > 0]
            if not rows.size:
                break
        # Where even the finest rule is rough, its answer stands only if the point has no weight.
        depth = np.fmax(floor[rows] - total[rows], 0.0)
        total[rows[np.log(excess / 1e-3) > depth / 3]] = np.nan
        return total


def by_quadrature(
    hierarchy: Hierarchy, points: FloatArray, effects: FloatArray, posterior: bool, tolerance: float
) -> tuple[GroupMarginal, float]:
    """The marginal density of the shared parameters and its error. Raises if no rule will do.

    Parameters
    ----------
    points, effects : ndarray
        Joint draws of the shared parameters, (n, dim), and of the groups, (n, groups, size).
    posterior : bool
        Whether the draws are from the posterior. If not, its bulk is searched for.
    tolerance : float
        The largest error worth having, in nats.
    """
    rng = np.random.default_rng(0)  # The rule is a property of the model, not of the user's seed.
    centre = np.median(effects, axis=0)[None]
    rough = GroupMarginal(
        hierarchy, LocalGaussians.unit(centre if posterior else 0 * centre), level=0, trials=points
    )
    count = int(np.clip(3e7 // rough.cost, 4, 24)) if hierarchy.dim else 1
    if posterior or not hierarchy.dim:
        trials = points[rng.integers(len(points), size=count)]
    else:
        trials = _search_bulk(rough, points, count, rng)
    _, density = hierarchy.condition(np.median(trials, axis=0)[None])
    start = find_group_modes(density, rough.start)
    guesses = effects[rng.integers(len(effects), size=(3 if hierarchy.dim else 12, count))]
    return _choose_rule(replace(rough, start=start, trials=trials), guesses, tolerance)


def _search_bulk(
    marginal: GroupMarginal, draws: FloatArray, count: int, rng: np.random.Generator
) -> FloatArray:
    """Points spread a little more widely than a normal fit to the posterior."""
    dim = marginal.hierarchy.dim
    work = SEARCH_STEPS * len(stencil(min(dim, MOST_SEARCHED))) * marginal.cost
    if dim > MOST_SEARCHED or work > DEFAULT_BUDGET.work(Share.REPAIR):
        raise UnsupportedModelError(
            f"Quadrature over the groups needs posterior draws to locate {dim} shared parameters."
        )
    starts = np.vstack([np.zeros(dim), np.median(draws, axis=0), draws[:count]])
    values = np.fmax(marginal(starts), -np.inf)
    if not np.isfinite(values.max()):
        raise UnsupportedModelError("The integral over the groups is not finite at any prior draw.")

    def density(rows: IntArray, nodes: FloatArray) -> FloatArray:
        return marginal(nodes.reshape(-1, dim)).reshape(1, -1, 1)

    first = LocalGaussians.unit(starts[values.argmax()][None, None])
    bulk = find_group_modes(density, LocalGaussians(first.centre, 0.1 * first.root), SEARCH_STEPS)
    return bulk.place(1.2 * rng.normal(size=(count, dim)))[0, :, 0]


def _choose_rule(
    marginal: GroupMarginal, guesses: FloatArray, tolerance: float
) -> tuple[GroupMarginal, float]:
    """Take the coarsest rule that two finer ones confirm, and that misses no other mode."""
    hierarchy, points = marginal.hierarchy, marginal.trials
    shared, density = hierarchy.condition(points)
    errors = RuleErrors(density, marginal.start, guesses, hierarchy.counts)
    usable = np.isfinite(shared + errors.total(2))
    work = [len(points) * hierarchy.work(order**hierarchy.size) for order in ORDERS[hierarchy.size]]
    # Past the first few, no rule is tried that would take over two budgets to test.
    levels = max(6, sum(each <= DEFAULT_BUDGET.work(2) for each in work)) - 2
    for level in range(levels if usable.any() else 0):
        chosen = replace(marginal, level=level)
        if chosen.cost > MAX_COST:
            break
        loosest = LAST_TOLERANCE if level == levels - 1 else 0.0
        wanted = min(tolerance, max(_useful_tolerance(hierarchy.dim, chosen.cost), loosest))
        error = errors.discretisation_error(level)[usable].mean()
        if error <= wanted:
            error += errors.missed_mass(level)[usable].mean()
        if error <= wanted:
            roughness = max(3 * errors.roughness(level)[usable].max(), wanted)
            floor = np.median((shared + errors.total(level))[usable])
            return replace(chosen, roughness=roughness, floor=floor), float(error)
    raise UnsupportedModelError("No affordable quadrature rule for the groups is accurate enough.")


def _useful_tolerance(dim: int, cost: float) -> float:
    """An error well below what the integral over the shared parameters can reach at this cost."""
    for_grid = FINE_TOLERANCE * max(1.0, cost / CHEAP_COST) ** 2
    return for_grid if dim <= 4 else max(for_grid, 1e-3 * cost / CHEAP_COST)
