"""Finds the variables in which a density has a step, a gap or an edge.

A grid or a fitted closed form sees nothing between its nodes, so it must not be trusted alone with
such a density. Only comparisons and rounding can make one. Most of those in a graph guard a support
that is never left, or choose between two forms of one smooth function, so each that changes between
two points is located by bisection, and the density is compared on the two sides.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors, toposort

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.model import ops
from pymc_bftest.model.density import ModelDensity, PointFunction
from pymc_bftest.model.dists import read_dist
from pymc_bftest.model.intervals import Intervals
from pymc_bftest.model.ops import made_by, operation_name
from pymc_bftest.numerics.budget import probe_count

#: These are not monotone, so a comparison of their result can flip twice between two points.
NOT_MONOTONE = ("Abs", "Pow", "Sqr")
#: Each round narrows a change down to one of this many parts of its interval.
SEGMENT_PARTS, ROUNDS = 16, 10
#: Transforms round onto their bounds beyond this unconstrained value.
SATURATION = 30.0


@dataclass(frozen=True)
class Discontinuities:
    """The variables on which a step's position depends, and points on both sides of each step."""

    names: frozenset[str]
    points: FloatArray


def find_discontinuities(density: ModelDensity, prior: Callable[[], FloatArray]) -> Discontinuities:
    """``prior`` gives scattered points, and is called only if the graph leaves a doubt."""
    continuous = {block.value: block.name for block in density.blocks if not block.discrete}
    try:
        return _search(density, continuous, prior)
    except Exception:  # a graph that cannot be read may have a step anywhere
        return Discontinuities(frozenset(continuous.values()), np.empty((0, density.dim)))


def _search(
    density: ModelDensity, continuous: dict[Variable, str], prior: Callable[[], FloatArray]
) -> Discontinuities:
    ranges, causes, sides = Intervals({}), [], [np.empty((0, density.dim))]
    for term in density.terms.values():
        varying, states = set(continuous), []
        for node in toposort([term]):
            if operation_name(node.op) in ops.SHAPES or varying.isdisjoint(node.inputs):
                continue
            varying.update(v for v in node.outputs if _is_float(v))
            if operation_name(node.op) in ops.ALWAYS_STEPPED:
                causes += node.outputs
            elif _may_change(node, ranges):
                states += [node.outputs[0], *_turning_points(node, varying)]
        for state, points in _jumps(density, term, states, prior) if states else ():
            causes.append(state)
            sides.append(points)
    names = frozenset(continuous[v] for v in ancestors(causes) if v in continuous)
    return Discontinuities(names, np.vstack(sides))


def irregular_columns(density: ModelDensity, steps: Discontinuities) -> IntArray:
    """The columns of continuous variables in which there is a step, or with a mixture prior."""
    mixtures = [
        block.name
        for block in density.blocks
        if not block.discrete
        and any(part.kind == "Mixture" for part in read_dist(block.rv).parts())
    ]
    return density.columns_of([*steps.names, *mixtures])


def _is_float(variable: Variable) -> bool:
    return getattr(variable.type, "dtype", "").startswith(("float", "complex"))


def _may_change(node: Apply, ranges: Intervals) -> bool:
    name = operation_name(node.op)
    if name in ops.COMPARISONS:
        left, right = map(ranges, node.inputs)
        return left.lower < right.upper and right.lower < left.upper
    if name == "Sign":
        return ranges(node.inputs[0]).lower < 0 < ranges(node.inputs[0]).upper
    return name in ops.ROUNDINGS or (name == "Cast" and not _is_float(node.outputs[0]))


def _turning_points(node: Apply, varying: set[Variable]) -> Iterator[Variable]:
    for variable in ancestors(node.inputs):
        if made_by(variable) in NOT_MONOTONE and variable.owner.inputs[0] in varying:
            yield variable.owner.inputs[0] > 0


def _jumps(
    density: ModelDensity, term: Variable, states: list[Variable], prior: Callable[[], FloatArray]
) -> Iterator[tuple[Variable, FloatArray]]:
    """Those of the ``states`` at whose change the term jumps, each with points at the jump."""
    function = PointFunction(density, [term.sum(), *states])
    points = prior()[: probe_count(function.cost)].copy()
    points[:, density.discrete] = points[0, density.discrete]
    for block in density.blocks:
        if density.model.rvs_to_transforms[block.rv] is not None:
            points[:, block.columns] = points[:, block.columns].clip(-SATURATION, SATURATION)
    # The posterior may lie in the prior's tails, or under a vague prior, far inside its draws.
    some, centre = points[: len(points) // 4], np.median(points, axis=0)
    shrunk = np.where(density.discrete, some, some / 1000)
    points = np.vstack([points, 4 * some - 3 * centre, shrunk])
    waiting = list(range(len(states)))
    for _ in range(2):  # the second pass has the turning points, which separate double flips
        values = [value.reshape(len(points), -1) for value in function(points)[1:]]
        changing = {i: changes for i in waiting if len(changes := _changes(values[i]))}
        for i, changes in changing.items():
            sides, jumps = _bisected(function, i, points, changes)
            points = np.vstack([points, sides])
            if jumps:
                yield states[i], sides
        waiting = [i for i in waiting if i not in changing]
        if not (changing and waiting):
            return


def _changes(values: np.ndarray, most: int = 4) -> np.ndarray:
    """Rows of (point, next point, element), for a few elements that differ between the two."""
    found = np.argwhere(values[1:] != values[:-1])
    found = found[np.linspace(0, len(found) - 1, min(most, len(found))).astype(int)]
    return np.column_stack([found[:, 0], found[:, 0] + 1, found[:, 1]])


def _bisected(
    function: PointFunction, state: int, points: FloatArray, changes: np.ndarray
) -> tuple[FloatArray, bool]:
    """Points on both sides of the changes, and whether the term jumps at any."""
    first, second, elements = changes.T
    low, high, each = points[first], points[second], np.arange(len(changes))
    # One more node at each end gives the slope beside a change in the first or last part.
    fractions = np.arange(-1, SEGMENT_PARTS + 2) / SEGMENT_PARTS
    for _ in range(ROUNDS):
        nodes = low[:, None] + fractions[:, None] * (high - low)[:, None]
        results = function(nodes.reshape(-1, nodes.shape[-1]))
        values = results[1 + state].reshape(*nodes.shape[:2], -1)[each, :, elements]
        part = 1 + (values[:, 2:-1] != values[:, 1:-2]).argmax(axis=1)
        low, high = nodes[each, part], nodes[each, part + 1]
    heights = results[0].reshape(nodes.shape[:2])[each[:, None], part[:, None] + np.arange(-1, 3)]
    with np.errstate(invalid="ignore"):
        before, across, after = np.abs(np.diff(heights)).T
        smooth = 100 * (before + after) + 1e-6 + 1e-11 * np.abs(heights[:, 1])
    finite = np.isfinite(heights)
    jumps = (finite[:, 1] != finite[:, 2]) | (across > smooth)
    # If the term is nowhere finite, a jump cannot be ruled out.
    return np.vstack([low, high]), bool(jumps.any() or not finite.any())
