"""Finds groups of continuous variables that are independent given the rest, and integrates them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.estimators.groups.conditional import conditional_of
from pymc_bftest.estimators.groups.conjugate import conjugate_groups
from pymc_bftest.estimators.groups.hierarchy import GroupDensity, Hierarchy
from pymc_bftest.estimators.groups.quadrature import GroupMarginal, by_quadrature
from pymc_bftest.estimators.groups.rules import MAX_GROUP_SIZE
from pymc_bftest.estimators.target import Target
from pymc_bftest.model.density import Block, ModelDensity
from pymc_bftest.model.structure.groups.factors import Factors
from pymc_bftest.model.structure.groups.sparsity import DenseDependenceError
from pymc_bftest.model.structure.groups.supports import supports_of
from pymc_bftest.model.structure.reduction import Reduction
from pymc_bftest.numerics.machine import chunks
from pymc_bftest.results.numbers import counted, listed

# With fewer groups, quadrature costs more than the dimensions that it removes.
LEAST_GROUPS = 4


@dataclass(frozen=True)
class _Grouping:
    """A split of some blocks' columns into groups, no two of which enter the same element."""

    blocks: list[Block]
    group: IntArray  # of each of the blocks' columns
    owner: IntArray  # the group of each element of the density, or -1

    @property
    def sizes(self) -> IntArray:
        return np.bincount(self.group)


def integrate_groups(
    density: ModelDensity,
    points: FloatArray,
    *,
    posterior: bool = True,
    tolerance: float = 5e-3,
    keep: Collection[str] = (),
) -> Reduction:
    """The density with its conditionally independent groups integrated out.

    Discrete variables that nothing depends on, such as imputed outcomes, are summed out too.

    Parameters
    ----------
    points : ndarray
        Draws of shape (n, dim), from the posterior or else from the prior.
    tolerance : float
        The largest error of the quadrature worth having, in nats. Cheap models get 1e-5 regardless.
    keep : collection of str
        Variables that must stay. Among them must be all in which the density has a step, as both
        the rules and the closed forms assume that a group's density is smooth.

    Raises
    ------
    UnsupportedModelError
        If there are no such groups, or they cannot be integrated accurately. The message says why.
    """
    candidates = [b for b in density.blocks if b.size > 1 and not b.discrete and b.name not in keep]
    discrete = [block for block in density.blocks if block.discrete]
    points = points[np.isfinite(points).all(axis=1)]
    if not candidates:
        raise UnsupportedModelError("No continuous vector is available to split into groups.")
    if not len(points):
        raise UnsupportedModelError("No finite draw is available to locate the groups.")
    factors = Factors(density, [*candidates, *discrete], points[0])
    supports_of(density)  # only a known distribution is sure to sum to 1
    try:
        included, needed = factors.without_barren(
            discrete, {block.name: factors.scopes(block) for block in discrete}
        )
    except DenseDependenceError:
        needed = discrete
    if needed:
        raise UnsupportedModelError(
            "Groups cannot be integrated out while other variables depend on the discrete "
            f"{listed([block.name for block in needed])}."
        )
    reason = (
        f"No vector splits into at least {LEAST_GROUPS} conditionally independent groups of at "
        f"most {MAX_GROUP_SIZE} values, or into conjugate ones."
    )
    for grouping in _groupings(factors, candidates, included):
        model = _GroupedModel(factors, grouping, included)
        hierarchy, shared = model.hierarchy, points[:, model.kept]
        count, sizes = hierarchy.groups, grouping.sizes
        names = " and ".join(f"'{block.name}'" for block in grouping.blocks)
        subject = f"{names} ({sizes.sum():,} values in {counted(count, 'group')})"
        if (sizes == sizes[0]).all() and (target := conjugate_groups(hierarchy, shared)):
            how, error, full_points = "exactly", 0.0, Reduction.full_points
        elif sizes.max() > MAX_GROUP_SIZE or count < LEAST_GROUPS:
            continue
        else:
            effects, how = model.effects(points), "by quadrature"
            marginal, error = by_quadrature(hierarchy, shared, effects, posterior, tolerance)
            target = Target(dim=hierarchy.dim, log_density=marginal, cost=marginal.cost)
            full_points = partial(model.with_groups, marginal)
        if model.reproduces(points):
            summed = "".join(f", '{block.name}' summed out" for block in discrete)
            return Reduction(
                kept=model.kept,
                target=target,
                description=f"{subject} integrated out {how}{summed}",
                error=error,
                full_points=full_points,
                conditional_points=None
                if discrete
                else partial(model.with_groups, conditional_of(hierarchy, target)),
            )
        reason = f"The groups of {names} do not add up to the model's density in a numerical check."
    raise UnsupportedModelError(reason)


def _groupings(
    factors: Factors, candidates: Sequence[Block], included: np.ndarray
) -> Iterator[_Grouping]:
    """For each block, largest first, its groups joined with all others that keep them small."""
    scopes, alone = {}, {}
    for block in sorted(candidates, key=lambda block: -block.size):
        try:
            scopes[block.name] = sparse.diags_array(included, dtype=bool) @ factors.scopes(block)
        except DenseDependenceError:
            continue
        alone[block.name] = _connected_groups([block], scopes)
    small = [one for one in alone.values() if one.sizes.max() <= MAX_GROUP_SIZE]
    most = max((one.group.size for one in small if len(one.sizes) >= LEAST_GROUPS), default=0)
    covered: set[str] = set()
    for name, grouping in alone.items():
        if name in covered:
            continue
        transform = factors.density.model.rvs_to_transforms[grouping.blocks[0].rv]
        if getattr(transform, "name", None) == "simplex" and grouping.group.size >= most:
            yield grouping
        if grouping.sizes.max() > MAX_GROUP_SIZE:
            continue
        single = grouping
        for other in small:
            if other is not single and other.blocks[0].name not in covered:
                joint = _connected_groups([*grouping.blocks, *other.blocks], scopes)
                if joint.sizes.max() <= MAX_GROUP_SIZE and len(joint.sizes) >= LEAST_GROUPS:
                    grouping = joint
        covered.update(block.name for block in grouping.blocks)
        # Without a transform, a few values can be neither conjugate nor worth a quadrature.
        if len(grouping.sizes) >= LEAST_GROUPS or (transform and grouping.sizes.max() == 1):
            yield grouping


def _connected_groups(blocks: list[Block], scopes: dict[str, sparse.csr_array]) -> _Grouping:
    scope = sparse.hstack([scopes[block.name] for block in blocks], format="csr")
    widths, count = np.diff(scope.indptr), scope.shape[1]
    first = scope.indices[scope.indptr[:-1][widths > 0]]
    links = (np.repeat(first, widths[widths > 0]), scope.indices)
    graph = sparse.csr_array((np.ones(scope.nnz, dtype=bool), links), shape=(count, count))
    group = connected_components(graph, directed=False)[1].astype(np.intp)
    owner = np.full(len(widths), -1)
    owner[widths > 0] = group[first]
    return _Grouping(blocks, group, owner)


class _GroupedModel:
    """Evaluates each group's share of the density. Small groups are padded with unit normals."""

    def __init__(self, factors: Factors, grouping: _Grouping, included: np.ndarray) -> None:
        self.density, self.example = factors.density, factors.example
        self.columns = np.r_[*(block.columns for block in grouping.blocks)]
        self.kept = np.setdiff1d(np.flatnonzero(~self.density.discrete), self.columns)
        sizes, group = grouping.sizes, grouping.group
        self.shape = (len(sizes), int(sizes.max()))
        self.padding = np.arange(self.shape[1]) >= sizes[:, None]
        #: For each column, its place among the kept ones or in the flattened groups.
        self.place = np.empty(self.density.dim, dtype=np.intp)
        self.place[self.kept] = np.arange(len(self.kept))
        self.place[self.columns[np.argsort(group, kind="stable")]] = np.flatnonzero(~self.padding)
        self.latent = {block.name for block in grouping.blocks}
        self.by_group = factors.totals(grouping.owner, len(sizes))
        self.shared = factors.totals(np.where(included & (grouping.owner < 0), 0, -1), 1)
        self.dropped = factors.totals(np.where(included, -1, 0), 1)
        self.hierarchy = Hierarchy(len(self.kept), *self.shape, self.condition, self.by_group.cost)

    def effects(self, points: FloatArray) -> FloatArray:
        flat = np.zeros((len(points), self.padding.size))
        flat[:, self.place[self.columns]] = points[:, self.columns]
        return flat.reshape(-1, *self.shape)

    def with_groups(
        self, marginal: GroupMarginal, kept: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        """The density's points. Their discrete columns, which nothing uses, are the example's."""
        points = np.tile(self.example, (len(kept), 1))
        groups = marginal.draw_groups(kept, rng).reshape(len(kept), -1)
        points[:, self.kept], points[:, self.columns] = kept, groups[:, self.place[self.columns]]
        return points

    def condition(self, points: FloatArray) -> tuple[FloatArray, GroupDensity]:
        def density(rows: IntArray, nodes: FloatArray) -> FloatArray:
            flat, source = nodes.reshape(-1, self.padding.size), np.repeat(rows, nodes.shape[1])
            values = np.empty((len(flat), self.shape[0]))
            for chunk in chunks(len(flat), self.padding.size + len(self.kept)):
                parts = self._parts(self.by_group.blocks, points[source[chunk]], flat[chunk])
                values[chunk] = self.by_group(*parts)
            if self.padding.any():
                squares = flat.reshape(-1, *self.shape) ** 2 + np.log(2 * np.pi)
                values -= np.einsum("ngi,gi->ng", squares, self.padding) / 2
            return values.reshape(nodes.shape[:3])

        anywhere = np.zeros((len(points), self.padding.size))
        return self.shared(*self._parts(self.shared.blocks, points, anywhere))[:, 0], density

    def reproduces(self, points: FloatArray) -> bool:
        """Whether groups taken from different draws add up to the model's own density."""
        rng = np.random.default_rng(0)
        pairs = points[rng.integers(len(points), size=(2, 3))]
        pairs[1][:, self.kept] = pairs[0][:, self.kept]
        first = rng.random(self.shape[0]) < 0.5
        mixed = pairs[1].copy()
        taken = self.columns[first[self.place[self.columns] // self.shape[1]]]
        mixed[:, taken] = pairs[0][:, taken]
        shared, density = self.condition(mixed[:, self.kept])
        values = density(np.arange(3), np.stack([self.effects(draws) for draws in pairs], axis=1))
        with np.errstate(invalid="ignore"):
            total = shared + np.where(first, values[:, 0], values[:, 1]).sum(axis=1)
            expected = self.density.log_density(mixed) - self.dropped.at(mixed)[:, 0]
        total += self.padding.sum() * np.log(2 * np.pi) / 2
        # Extreme prior draws can overflow in one form and not in the other.
        finite = np.isfinite(total) & np.isfinite(expected)
        return np.allclose(total[finite], expected[finite], rtol=1e-8, atol=1e-7)

    def _parts(self, blocks: list[Block], points: FloatArray, flat: FloatArray) -> list[FloatArray]:
        return [
            np.zeros((len(points), block.size))  # only its shape is used
            if block.discrete
            else (flat if block.name in self.latent else points).take(self.place[block.columns], 1)
            for block in blocks
        ]
