"""A model as a product over groups, each of which can be evaluated at nodes of its own."""

from dataclasses import dataclass

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.groups.hierarchy import GroupDensity, Hierarchy
from pymc_bftest.estimators.groups.quadrature import GroupMarginal
from pymc_bftest.model.density import Block
from pymc_bftest.model.structure.groups.factors import Factors
from pymc_bftest.numerics.machine import chunks


@dataclass(frozen=True)
class Grouping:
    """A split of some blocks' columns into groups, no two of which enter the same element."""

    blocks: list[Block]
    group: IntArray  # of each of the blocks' columns
    owner: IntArray  # the group of each element of the density, or -1

    @property
    def sizes(self) -> IntArray:
        return np.bincount(self.group)


class GroupedModel:
    """Evaluates each group's share of the density. Small groups are padded with unit normals."""

    def __init__(self, factors: Factors, grouping: Grouping, included: np.ndarray) -> None:
        self.factors, self.owner = factors, grouping.owner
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
                values[chunk] = self._by_group(points[source[chunk]], flat[chunk])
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

    def _by_group(self, points: FloatArray, flat: FloatArray) -> FloatArray:
        return self.by_group(*self._parts(self.by_group.blocks, points, flat))

    def _parts(self, blocks: list[Block], points: FloatArray, flat: FloatArray) -> list[FloatArray]:
        return [
            np.zeros((len(points), block.size))  # only its shape is used
            if block.discrete
            else (flat if block.name in self.latent else points).take(self.place[block.columns], 1)
            for block in blocks
        ]
