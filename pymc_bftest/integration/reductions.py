"""What is known of a density before it is integrated, and which variables to integrate out."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from pytensor.graph.traversal import ancestors

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import BFTestError
from pymc_bftest.estimators.latent_gaussian import Field
from pymc_bftest.estimators.quadrature import MAX_DIM_QUADRATURE
from pymc_bftest.integration.partition import Partition
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.draws import Draws
from pymc_bftest.model.prior_draws import prior_points
from pymc_bftest.model.referee import DensityReplacedError
from pymc_bftest.model.structure.discontinuities import Discontinuities, find_discontinuities
from pymc_bftest.model.structure.gaussian import RecordedTerms, collapse_gaussian
from pymc_bftest.model.structure.groups import groups_are_quick, integrate_groups, sum_discrete
from pymc_bftest.model.structure.latent import FieldReader
from pymc_bftest.model.structure.reduction import Reduction
from pymc_bftest.numerics.budget import ROUGH_ERROR, Budget

#: A reduction that leaves this many parameters is always used. One that leaves more must remove
#: the next share of them, as it also removes the gradient.
FEW_LEFT, LEAST_SHARE_REMOVED = 16, 0.3
#: Quadrature for each group is expensive when more parameters than this are left.
MAX_DIM_GROUP_LEVEL = 8
#: A latent field has at least the first number of values, and leaves at most the last. Up to the
#: second, the general routes do as well on one that no other parameter scales.
LEAST_FIELD, SMALL_REGRESSION, MOST_BESIDE_FIELD = 8, 40, 20

GAUSSIAN_BLOCK, LATENT_FIELD = "Gaussian block", "importance sampling of a latent Gaussian field"

#: For each reduction and route that was considered, what came of it.
type RouteLog = dict[str, str]


@dataclass(frozen=True)
class ModelStructure:
    """``keep`` names variables that no reduction may integrate out."""

    density: ModelDensity
    draws: Draws | None
    keep: Collection[str]
    rng: np.random.Generator
    _recordings: list[RecordedTerms] = field(default_factory=list, init=False, repr=False)

    @cached_property
    def partition(self) -> Partition:
        return Partition(self.density)

    @cached_property
    def prior_points(self) -> FloatArray:
        return prior_points(self.density, 512 if self.density.dim <= 200 else 32, self.rng)

    @cached_property
    def steps(self) -> Discontinuities:
        return find_discontinuities(self.density, lambda: self.prior_points)

    @cached_property
    def discrete(self) -> list[str]:
        """The discrete variables, other than the indicators of spike-and-slab priors."""
        atoms = self.partition.indicator_columns
        return [b.name for b in self.density.blocks if b.discrete and b.columns.start not in atoms]

    @cached_property
    def kept_columns(self) -> IntArray:
        """Those of ``keep``, and of any variable that their transforms depend on."""
        density = self.density
        rvs = [block.rv for block in density.blocks if block.name in self.keep]
        used = set(ancestors(density.in_values(rvs))) if rvs else set()
        return density.columns_of([block.name for block in density.blocks if block.value in used])

    def reduction(self, method: str, budget: Budget, log: RouteLog) -> Reduction | None:
        """The one that leaves the fewest parameters, of those that ``method`` allows."""
        found: dict[str, Reduction] = {}

        def attempt(name: str, reduce: Callable[[], Reduction]) -> None:
            try:
                reduction = reduce()
            except Exception as error:  # a reduction only saves time, so no failure is final
                log[name] = f"Declined: {error}"
                return
            if self._is_worthwhile(reduction) or method == "analytic" or self.discrete:
                found[name] = reduction
            log[name] = f"Declined: It would leave {len(reduction.kept):,} parameters."

        if method == "laplace" or not self.density.dim:
            return None
        if method == "analytic" or (method != "bridge" and not self.discrete):
            attempt(GAUSSIAN_BLOCK, self._gaussian)
        few = MAX_DIM_GROUP_LEVEL + len(self.partition.indicator_columns)
        if method not in ("analytic", "bridge") and not any(
            len(r.kept) <= few for r in found.values()
        ):
            attempt("independent groups", lambda: self._groups(budget))
        if self.discrete and not found and method != "analytic":
            found["sum over discrete variables"] = self._discrete_sum()
        if not found:
            return None
        name = min(found, key=lambda name: len(found[name].kept))
        log[name] = f"Used: {found[name].description}."
        return found[name]

    def latent_field(self, log: RouteLog) -> Field | None:
        """One whose approximation should be tried before any reduction is searched for."""
        density = self.density
        if density.dim < LEAST_FIELD or self.discrete or self.partition or self.steps.names:
            return None
        try:
            reader = FieldReader(self._recorded)
            size = len(density.columns_of(reader.names))
            if reader.is_gaussian or size < LEAST_FIELD:
                return None
            if (left := density.dim - size) > MOST_BESIDE_FIELD:
                raise BFTestError(f"It would leave {left:,} other parameters.")
            found = reader.field()
            if density.dim <= SMALL_REGRESSION and not found.is_hierarchical:
                return None
            if left <= 2 * MAX_DIM_QUADRATURE and self._groups_are_quick():
                raise BFTestError("Quadrature over its groups is quick, and more precise.")
        except Exception as error:  # it only saves time, so no failure is final
            log[LATENT_FIELD] = f"Declined: {error}"
            return None
        return found

    def _groups_are_quick(self) -> bool:
        with suppress(BFTestError):
            return groups_are_quick(self.density, self._typical_points, MAX_DIM_QUADRATURE)
        return False

    @property
    def _recorded(self) -> RecordedTerms:
        """Made again if the referee has replaced the density's terms."""
        if not self._recordings or self._recordings[0].source is not self.density.terms:
            self._recordings[:] = [RecordedTerms(self.density)]
        return self._recordings[0]

    def _is_worthwhile(self, reduction: Reduction) -> bool:
        few = FEW_LEFT + len(self.partition.indicator_columns)
        return len(reduction.kept) <= max(few, (1 - LEAST_SHARE_REMOVED) * self.density.dim)

    def _gaussian(self) -> Reduction:
        return collapse_gaussian(self.density, keep=self._needed, recorded=self._recorded)

    def _groups(self, budget: Budget) -> Reduction:
        if not budget.repair:
            raise BFTestError("It would cost more than the error asked for is worth.")
        return integrate_groups(
            self.density,
            self._typical_points,
            posterior=self.draws is not None,
            tolerance=min(budget.target_error or 1, 2 * ROUGH_ERROR) / 4,
            keep=self._needed,
        )

    def _discrete_sum(self) -> Reduction:
        try:
            return sum_discrete(self.density, self._typical_points, posterior=bool(self.draws))
        except BFTestError:
            raise
        except Exception:  # our evaluation failed, and no route can do without this sum
            if self.density.fall_back(list(self.density.terms)):
                raise DensityReplacedError from None
            raise

    @property
    def _needed(self) -> list[str]:
        return [
            *self.density.names_of(self.kept_columns),
            *self.partition.needed,
            *self.steps.names,
        ]

    @property
    def _typical_points(self) -> FloatArray:
        draws = self.draws
        return draws.points.reshape(-1, self.density.dim) if draws else self.prior_points
