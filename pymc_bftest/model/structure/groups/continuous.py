"""Finds groups of continuous variables that are independent given the rest, and integrates them."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.estimators.groups.conditional import conditional_of
from pymc_bftest.estimators.groups.conjugate import conjugate_groups
from pymc_bftest.estimators.groups.quadrature import GroupMarginal, by_quadrature
from pymc_bftest.estimators.groups.rules import MAX_GROUP_SIZE
from pymc_bftest.estimators.target import Target
from pymc_bftest.model.density import Block, ModelDensity
from pymc_bftest.model.structure.groups.distinct import distinct_groups
from pymc_bftest.model.structure.groups.factors import Factors
from pymc_bftest.model.structure.groups.grouped_model import GroupedModel, Grouping
from pymc_bftest.model.structure.groups.sparsity import DenseDependenceError
from pymc_bftest.model.structure.groups.supports import supports_of
from pymc_bftest.model.structure.reduction import Reduction
from pymc_bftest.results.numbers import counted, listed

# With fewer groups, quadrature costs more than the dimensions that it removes.
LEAST_GROUPS = 4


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
    points = points[np.isfinite(points).all(axis=1)]
    discrete = [block for block in density.blocks if block.discrete]
    reason = (
        f"No vector splits into at least {LEAST_GROUPS} conditionally independent groups of at "
        f"most {MAX_GROUP_SIZE} values, or into conjugate ones."
    )
    for grouping, model in _grouped_models(density, points, keep):
        hierarchy, shared = model.hierarchy, points[:, model.kept]
        count, sizes = hierarchy.groups, grouping.sizes
        names = " and ".join(f"'{block.name}'" for block in grouping.blocks)
        subject = f"{names} ({sizes.sum():,} values in {counted(count, 'group')})"
        if (sizes == sizes[0]).all() and (target := conjugate_groups(hierarchy, shared)):
            how, error, full_points, typical = "exactly", 0.0, Reduction.full_points, None
        elif sizes.max() > MAX_GROUP_SIZE or count < LEAST_GROUPS:
            continue
        else:
            used, marginal, error = _quadrature(model, points, posterior, tolerance)
            how = "by quadrature" + f" of {used.shape[0]:,} distinct ones" * (used is not model)
            target = Target(dim=hierarchy.dim, log_density=marginal, cost=marginal.cost)
            full_points = partial(used.with_groups, marginal)
            typical = marginal.trials
        if model.reproduces(points):
            summed = "".join(f", '{block.name}' summed out" for block in discrete)
            return Reduction(
                kept=model.kept,
                target=target,
                description=f"{subject} integrated out {how}{summed}",
                error=error,
                full_points=full_points,
                typical_points=typical,
                conditional_points=None
                if discrete
                else partial(model.with_groups, conditional_of(hierarchy, target)),
            )
        reason = f"The groups of {names} do not add up to the model's density in a numerical check."
    raise UnsupportedModelError(reason)


def groups_are_quick(density: ModelDensity, points: FloatArray, most_left: int) -> bool:
    """Whether groups leave at most this many parameters, or twice that if most are identical."""
    for grouping, model in _grouped_models(density, points[np.isfinite(points).all(axis=1)], ()):
        if grouping.sizes.max() <= MAX_GROUP_SIZE and len(grouping.sizes) >= LEAST_GROUPS:
            left = len(model.kept)
            return left <= most_left or (
                left <= 2 * most_left and bool(distinct_groups(model, points))
            )
    return False


def _quadrature(
    model: GroupedModel, points: FloatArray, posterior: bool, tolerance: float
) -> tuple[GroupedModel, GroupMarginal, float]:
    """Of each distinct group once, if the others still equal it where the mass turns out to be."""

    def of(each: GroupedModel) -> tuple[GroupedModel, GroupMarginal, float]:
        shared, effects = points[:, each.kept], each.effects(points)
        return each, *by_quadrature(each.hierarchy, shared, effects, posterior, tolerance)

    if distinct := distinct_groups(model, points):
        result = of(distinct)
        if distinct.stands_for(model, result[1]):
            return result
    return of(model)


def _grouped_models(
    density: ModelDensity, points: FloatArray, keep: Collection[str]
) -> Iterator[tuple[Grouping, GroupedModel]]:
    candidates = [b for b in density.blocks if b.size > 1 and not b.discrete and b.name not in keep]
    discrete = [block for block in density.blocks if block.discrete]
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
    for grouping in _groupings(factors, candidates, included):
        yield grouping, GroupedModel(factors, grouping, included)


def _groupings(
    factors: Factors, candidates: Sequence[Block], included: np.ndarray
) -> Iterator[Grouping]:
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


def _connected_groups(blocks: list[Block], scopes: dict[str, sparse.csr_array]) -> Grouping:
    scope = sparse.hstack([scopes[block.name] for block in blocks], format="csr")
    widths, count = np.diff(scope.indptr), scope.shape[1]
    first = scope.indices[scope.indptr[:-1][widths > 0]]
    links = (np.repeat(first, widths[widths > 0]), scope.indices)
    graph = sparse.csr_array((np.ones(scope.nnz, dtype=bool), links), shape=(count, count))
    group = connected_components(graph, directed=False)[1].astype(np.intp)
    owner = np.full(len(widths), -1)
    owner[widths > 0] = group[first]
    return Grouping(blocks, group, owner)
