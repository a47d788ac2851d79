"""Groups with the same data have the same integral, so one of each kind stands for the rest."""

from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.groups.hierarchy import Hierarchy
from pymc_bftest.estimators.groups.quadrature import GroupMarginal
from pymc_bftest.model.batched.program import placeholder
from pymc_bftest.model.structure.groups.factors import Totals
from pymc_bftest.model.structure.groups.grouped_model import GroupedModel
from pymc_bftest.model.structure.groups.slicing import Slicer

#: Groups are merged only if at most this share of them is distinct.
MOST_DISTINCT = 0.5
PROBES, LEAST_FINITE_PROBES = 8, 3
#: Identical groups differ only by the order in which their terms are added.
TOLERANCE = 1e-11


def distinct_groups(model: GroupedModel, points: FloatArray) -> "DistinctGroups | None":
    """Groups count as identical if their densities agree at scattered values of everything."""
    rng, (count, size) = np.random.default_rng(0), model.shape
    shared = points[rng.integers(len(points), size=PROBES)][:, model.kept]
    shared[::2] = rng.normal(size=shared[::2].shape)
    nodes = np.repeat(rng.normal(size=(PROBES, 1, 1, size)), count, axis=2)
    with np.errstate(all="ignore"):
        values = model.condition(shared)[1](np.arange(PROBES), nodes)[:, 0]
    values = values[np.isfinite(values).all(axis=1)]
    if len(values) < LEAST_FINITE_PROBES:
        return None
    order = np.argsort((values / (1 + np.abs(values).max(axis=1, keepdims=True))).sum(axis=0))
    same = np.isclose(values[:, order[1:]], values[:, order[:-1]], TOLERANCE, TOLERANCE).all(axis=0)
    kinds = np.cumsum(np.r_[False, ~same])[np.argsort(order)]
    return DistinctGroups(model, kinds) if kinds.max() < MOST_DISTINCT * count else None


class DistinctGroups(GroupedModel):
    """The first group of each kind. Only the elements of those groups are computed."""

    def __init__(self, model: GroupedModel, kinds: IntArray) -> None:
        vars(self).update(vars(model))
        _, firsts, counts = np.unique(kinds, return_index=True, return_counts=True)
        self._kinds, size = kinds, model.shape[1]
        self.shape, self.padding = (len(firsts), size), model.padding[firsts]
        group, member = np.divmod(model.place[self.columns], size)
        self.place = model.place.copy()
        self.place[self.columns] = kinds[group] * size + member

        # Every variable is read from one vector: the shared parameters, then the distinct groups.
        width, blocks = len(self.kept) + self.padding.size, self.density.blocks
        vector, values = pt.vector(shape=(width,)), {}
        for block in blocks:
            places = self.place[block.columns] + len(self.kept) * (block.name in self.latent)
            value = pt.zeros(block.size) if block.discrete else vector[places]
            values[block.value] = value.reshape(block.shape).astype(block.value.type.dtype)
        graphs = graph_replace([s.graph for s in self.factors.summands], values, strict=False)
        example = np.r_[self.example[self.kept], self.effects(self.example[None]).ravel()]
        slicer = Slicer(graphs, {vector: placeholder(example)})
        labels = np.full(len(kinds) + 1, -1)  # the last is for elements in no group
        labels[firsts] = np.arange(len(firsts))
        sums = self.factors.sums(labels[self.owner], len(firsts), lambda k, i: slicer(graphs[k], i))
        whole = replace(blocks[0], value=vector, shape=(width,), columns=slice(width))
        self.by_group = Totals([whole], *sums, example)
        cost, weights = self.by_group.cost, counts.astype(float)
        self.hierarchy = Hierarchy(len(self.kept), *self.shape, self.condition, cost, weights)

    def stands_for(self, model: GroupedModel, marginal: GroupMarginal) -> bool:
        """Whether every group of ``model`` has its kind's density, at typical values."""
        points, rows = marginal.trials, np.arange(len(marginal.trials))
        with np.errstate(all="ignore"):
            nodes = marginal.draw_groups(points, np.random.default_rng(0))[:, None]
            own = self.condition(points)[1](rows, nodes)[..., self._kinds]
            every = model.condition(points)[1](rows, nodes[:, :, self._kinds])
        return np.allclose(own, every, rtol=1e-9, atol=1e-9, equal_nan=True)

    def _by_group(self, points: FloatArray, flat: FloatArray) -> FloatArray:
        return self.by_group(np.hstack([points, flat]))
