"""Finds the data in a likelihood Potential, which does not say what its outcome is."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort, walk

from pymc_bftest.model.dists import constant, is_random, operation
from pymc_bftest.model.ops import SHAPES, is_a

#: They shift a value or leave it as it is, so they do not change its density.
_SHIFTS = ("Cast", "DimShuffle", "SpecifyShape", "Identity", "ViewOp", "Sub", "Add")
_SUMS = ("Add", "Sub", "Neg", "Sum", "DimShuffle", "Identity", "ViewOp")


@dataclass(frozen=True)
class Stated:
    """One call of ``pm.logp`` or ``pm.logcdf``: its result, and the data that it was given."""

    density: Variable
    value: Variable


def varying(graphs: Collection[Variable]) -> set[Variable]:
    """Everything in ``graphs`` that is, or is computed from, a random variable."""
    found: set[Variable] = set()
    for node in toposort(graphs):
        if any(map(is_random, node.outputs)) or not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


class PotentialData:
    """``stated`` lists the uses of PyMC's densities in it; a hand-written one has none."""

    def __init__(self, potential: Variable, variables: Collection[Variable]) -> None:
        self._potential, self._variables = potential, set(variables)
        self._varying = varying([potential])
        top = list(self._down_to([potential], lambda v: _is_check(v) and v in self._varying))
        stated = [self._read(v) for v in top if _is_check(v) and v in self._varying]
        self.stated = [each for each in stated if each]

    def arrays(self) -> list[np.ndarray]:
        """All that it holds."""
        roots = (v for v in ancestors([self._potential], self._variables) if v.owner is None)
        return [constant(root) for root in roots if _is_array(root)]

    def candidates(self) -> list[np.ndarray]:
        """Of a hand-written density: the arrays that are not plainly predictors or constants."""
        terms = set(self._down_to([self._potential], lambda v: not is_a(operation(v), *_SUMS)))
        found = []
        for user in self._down_to([self._potential], lambda v: v not in self._varying):
            is_sum = user in terms and is_a(operation(user), *_SUMS)
            if user in self._varying and user not in self._variables and not is_sum:
                given = (v for v in user.owner.inputs if v not in self._varying)
                found += [v for v in given if self._roots(v) and not self._is_predictor(v, user)]
        return [constant(self._unshifted(v)) for v in found]

    def _is_predictor(self, array: Variable, user: Variable) -> bool:
        op, others = operation(user), [v for v in user.owner.inputs if v in self._varying]
        if is_a(op, "Mul"):
            return all(all(v.type.broadcastable) or self._is_parameter(v) for v in others)
        if is_a(op, "TrueDiv"):
            return array is user.owner.inputs[1]
        return is_a(op, "Dot", "AdvancedSubtensor", "AdvancedSubtensor1")

    def _is_parameter(self, variable: Variable) -> bool:
        while is_a(operation(variable), "DimShuffle", "AdvancedSubtensor", "AdvancedSubtensor1"):
            variable = variable.owner.inputs[0]
        return variable in self._variables

    def _read(self, density: Variable) -> Stated | None:
        """PyMC checks a density's parameters and never its value, which it uses first."""
        inside = list(self._down_to([density], lambda v: v not in self._varying))
        conditions = [c for v in inside if _is_check(v) for c in v.owner.inputs[1:]]
        parameters = set(ancestors(conditions))
        fixed = [v for v in inside if v not in self._varying and v not in parameters]
        users = (v for v in inside if v in self._varying and not is_a(operation(v), "Mul"))
        not_factors = {given for user in users for given in user.owner.inputs}
        roots = (root for v in fixed if v in not_factors for root in self._roots(v))
        root = next((root for root in roots if root not in parameters), None)
        if root is None:
            return None
        # What was passed is the last step that every use of the data has in common.
        paths = [list(self._down_to([v], lambda _: False)) for v in fixed if root in self._roots(v)]
        shared = set(paths[0]).intersection(*paths)
        value = next(v for v in paths[0] if v in shared and root in self._roots(v))
        return Stated(density, self._unshifted(value))

    def _unshifted(self, value: Variable) -> Variable:
        while is_a(operation(value), *_SHIFTS) and self._roots(value.owner.inputs[0]):
            value = value.owner.inputs[0]
        return value

    def _roots(self, graph: Variable) -> list[Variable]:
        below = self._down_to([graph], lambda v: is_a(operation(v), *SHAPES))
        return [v for v in below if v.owner is None and _is_array(v)]

    def _down_to(
        self, graphs: list[Variable], stops: Callable[[Variable], bool]
    ) -> Iterator[Variable]:
        """Breadth first, so that the nearest come first."""

        def behind(v: Variable) -> list[Variable]:
            return [] if v.owner is None or v in self._variables or stops(v) else v.owner.inputs

        return walk(graphs, behind)


def _is_check(variable: Variable) -> bool:
    return is_a(operation(variable), "CheckParameterValue")


def _is_array(root: Variable) -> bool:
    if not getattr(root.type, "ndim", 0):
        return False
    values = constant(root)
    return isinstance(values, np.ndarray) and values.dtype.kind in "biuf" and values.size > 1
