"""Sums the discrete variables out of a model."""

import math

import numpy as np
from scipy import sparse

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import LimitError, UnsupportedModelError
from pymc_bftest.estimators.groups.elimination import Elimination, plan_elimination
from pymc_bftest.estimators.target import Target
from pymc_bftest.model.density import Block, ModelDensity
from pymc_bftest.model.structure.groups.factors import Factors, Totals
from pymc_bftest.model.structure.groups.sparsity import DenseDependenceError
from pymc_bftest.model.structure.groups.supports import supports_of
from pymc_bftest.model.structure.reduction import Reduction
from pymc_bftest.numerics.machine import chunks
from pymc_bftest.results.numbers import counted, listed

# The work allowed for one point, about 0.05 s; and for the only point, if nothing is continuous.
MAX_SUM_COST = 5e7
MAX_SINGLE_SUM_COST = 1e10
# Entries in the tables of one point.
MAX_TABLE_ENTRIES = 2**25
# The number of values at which an unbounded count is first truncated.
FIRST_WINDOW = 16
# The share of the sum that may lie in the last quarter of a truncated range, and the share of
# the prior that may lie beyond it.
TAIL = 1e-9
PRIOR_TAIL = 1e-6
# The work of elimination for each table entry.
ENTRY_COST = 15


def sum_discrete(density: ModelDensity, points: FloatArray, *, posterior: bool = True) -> Reduction:
    """The density of the continuous columns alone.

    Parameters
    ----------
    points : ndarray
        Draws of shape (n, dim), from the posterior or else from the prior. They only set the range
        from which the sum over an unbounded count starts to grow.

    Raises
    ------
    UnsupportedModelError
        If a variable's possible values are unknown.
    LimitError
        If the variables are so coupled that the sum is too long.
    """
    discrete = [block for block in density.blocks if block.discrete]
    names = density.names_of(np.flatnonzero(density.discrete))
    points = points[np.argsort(~np.isfinite(points).all(axis=1), kind="stable")]
    marginal = _DiscreteSum(density, discrete, points[0])
    trials = points[:: max(1, len(points) // 8)][:8, marginal.kept]
    cost = marginal.prepare(trials if len(marginal.kept) else trials[:1], posterior=posterior)
    count = sum(block.size for block in discrete)
    return Reduction(
        kept=marginal.kept,
        target=Target(dim=len(marginal.kept), log_density=marginal, cost=cost),
        description=f"{listed(names)} ({counted(count, 'discrete value')}) summed out",
        error=TAIL if marginal.unbounded.any() else 0.0,
        full_points=marginal.full_points,
        exact_conditional=len(marginal.columns) == count and not marginal.unbounded.any(),
    )


class _DiscreteSum:
    """The sum over the discrete columns, as a function of the continuous ones."""

    def __init__(self, density: ModelDensity, discrete: list[Block], point: FloatArray) -> None:
        self.density, self.example = density, point
        self.kept = np.flatnonzero(~density.discrete)
        supports = supports_of(density)
        factors = Factors(density, discrete, point)
        scopes = {block.name: _scopes(factors, block) for block in discrete}
        included, self.blocks = factors.without_barren(discrete, scopes)
        self.columns = np.r_[np.arange(0), *(block.columns for block in self.blocks)]
        self.lower, self.sizes = _ranges(self.blocks, supports)
        self.unbounded = np.isinf(self.sizes)
        self.window = FIRST_WINDOW
        self.limit = MAX_SUM_COST if len(self.kept) else MAX_SINGLE_SUM_COST

        nothing = sparse.csr_array((len(included), 0), dtype=bool)
        joint = sparse.hstack([nothing, *(scopes[b.name] for b in self.blocks)], format="csr")
        plan = plan_elimination(joint[np.flatnonzero(included)], self._sizes(self.window))
        if plan is None:
            raise _too_long(self.blocks)
        self.plan: Elimination = plan
        owner = np.full(len(included), -1)
        owner[included] = plan.bucket
        self.shared = factors.totals(np.where(included & (owner < 0), 0, -1), 1)
        self.tables = factors.totals(owner, len(self.columns))
        prior_owner = np.where(factors.priors_of(self.blocks), owner, -1)
        self.prior = factors.totals(prior_owner, len(self.columns))

    def __call__(self, points: FloatArray) -> FloatArray:
        return self._evaluate(points)[0]

    def full_points(self, points: FloatArray, rng: np.random.Generator) -> FloatArray:
        """With the summed columns drawn given these continuous ones."""
        full, sizes = np.tile(self.example, (len(points), 1)), self._sizes(self.window)
        full[:, self.kept] = points
        for rows in chunks(len(full) * bool(self.blocks), self._entries(self.window) * len(sizes)):
            tables = self._tabulate(self.tables, full[rows], sizes)
            full[rows, self.columns] = self.lower + self.plan.sample(tables, sizes, rng)
        return full

    def prepare(self, trials: FloatArray, *, posterior: bool) -> float:
        """Refuse a sum that is too long, choose the first truncation and give a point's cost."""
        if not self._affordable(self.window):
            raise _too_long(self.blocks, f"{self._entries(self.window):,}")
        if self.unbounded.any():
            values, windows = self._evaluate(trials)
            if np.isnan(values).any() if posterior else np.isnan(values).all():
                names = self.density.names_of(self.columns[self.unbounded])
                raise LimitError(
                    f"The sum over the unbounded count {listed(names)} had not converged after "
                    f"{windows.max():,} values. Give it an upper bound with pm.Truncated, or model "
                    "a count this large as continuous."
                )
            self.window = int(np.median(windows) if posterior else windows.min())
        return self.shared.cost + self._cost(self.window)

    def _sizes(self, window: int) -> IntArray:
        return np.where(self.unbounded, window, self.sizes).astype(np.intp)

    def _entries(self, window: int) -> int:
        """In each table, which is the number of evaluations of the model at a point."""
        return math.prod(self.plan.axes(self._sizes(window)))

    def _cost(self, window: int) -> float:
        each = self.tables.cost + ENTRY_COST * len(self.columns)
        if self.unbounded.any():
            each += self.prior.cost + 2 * ENTRY_COST * len(self.columns)
        return self._entries(window) * each

    def _affordable(self, window: int) -> bool:
        entries = self._entries(window) * len(self.columns)
        return entries <= MAX_TABLE_ENTRIES and self._cost(window) <= self.limit

    def _evaluate(self, points: FloatArray) -> tuple[FloatArray, IntArray]:
        """The log density, and the number of values that each unbounded count needed."""
        result, windows = np.empty(len(points)), np.full(len(points), self.window)
        for part in chunks(len(points), self.density.dim):
            full = np.tile(self.example, (len(points[part]), 1))
            full[:, self.kept] = points[part]
            result[part] = shared = self.shared.at(full)[:, 0]
            rows, window = np.flatnonzero(np.isfinite(shared)), self.window
            while rows.size and self.blocks:
                total, converged = self._sum(full[rows], window)
                result[part][rows] = np.where(converged, shared[rows] + total, np.nan)
                windows[part][rows] = window
                rows, window = rows[~converged], 2 * window
                if rows.size and not self._affordable(window):
                    break
        return result, windows

    def _sum(self, full: FloatArray, window: int) -> tuple[FloatArray, np.ndarray]:
        sizes = self._sizes(window)
        total, converged = np.empty(len(full)), np.ones(len(full), dtype=bool)
        for chunk in chunks(len(full), self._entries(window) * len(sizes)):
            tables = self._tabulate(self.tables, full[chunk], sizes)
            total[chunk] = self.plan.log_sum(tables, sizes)
            if self.unbounded.any():
                head = self.plan.log_sum(tables, self._sizes(3 * window // 4))
                prior = self.plan.log_sum(self._tabulate(self.prior, full[chunk], sizes), sizes)
                # The prior must be covered too, or a second mode could lie beyond the range.
                with np.errstate(invalid="ignore"):
                    complete = (total[chunk] - head < TAIL) & (prior > -PRIOR_TAIL)
                converged[chunk] = complete | np.isnan(total[chunk])
        return total, converged

    def _tabulate(self, totals: Totals, full: FloatArray, sizes: IntArray) -> FloatArray:
        """Each variable's table, of shape (points, *axes, variables)."""
        axes = self.plan.axes(sizes)
        count = math.prod(axes)
        tables = np.empty((len(full) * count, len(sizes)))
        for part in chunks(len(tables), self.density.dim):
            point, entry = np.divmod(np.r_[part], count)
            index = np.stack(np.unravel_index(entry, axes), axis=1)[:, self.plan.colour]
            batch = full[point]
            batch[:, self.columns] = self.lower + np.minimum(index, sizes - 1)
            tables[part] = totals.at(batch)
        return tables.reshape(len(full), *axes, len(sizes))


def _scopes(factors: Factors, block: Block) -> sparse.csr_array:
    try:
        return factors.scopes(block)
    except DenseDependenceError:
        raise _too_long([block]) from None


def _ranges(blocks: list[Block], supports: dict[str, FloatArray]) -> tuple[FloatArray, FloatArray]:
    """The least value of each column, and its number of values."""
    for block in blocks:
        if not np.isfinite(supports[block.name][0]).all():
            raise UnsupportedModelError(
                f"The lower bound of the discrete variable '{block.name}' depends on a variable "
                "that is continuous or unbounded, so it cannot be summed out. Write it as that "
                "bound plus an offset that starts at zero."
            )
    lower, upper = np.hstack([np.empty((2, 0)), *(supports[block.name] for block in blocks)])
    return lower, np.maximum(upper - lower + 1, 1)


def _too_long(blocks: list[Block], count: str = "far more than a billion") -> LimitError:
    names = [block.name for block in blocks]
    return LimitError(
        f"Summing out {listed(names)} would take {count} evaluations of the model at each point, "
        "because the likelihood ties that many joint values together. Narrow the ranges, or sum "
        "out in the model with pm.Mixture. For indicators that switch predictors on and off, use "
        "bft.select or bft.SpikeAndSlab."
    )
