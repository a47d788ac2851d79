"""A log density as a sum of as many separate elements as its graph allows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.variable import TensorVariable
from scipy import sparse

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.model import ops
from pymc_bftest.model.batched import BatchedFunction
from pymc_bftest.model.batched.program import Traced, placeholder
from pymc_bftest.model.density import Block, ModelDensity
from pymc_bftest.model.ops import failed_check_value, made_by
from pymc_bftest.model.structure.groups.dependence import TracedGraph
from pymc_bftest.model.structure.groups.sparsity import Sparsity

#: Operations that keep each element of their first input exactly once.
_ONE_TO_ONE = (*ops.RESHAPES, *ops.IDENTITIES)


@dataclass(frozen=True)
class Summand:
    """An array whose elements are added to the log density of the variable `name`.

    A parameter check is a summand of its own, which is zero where the check passes.
    """

    name: str
    graph: TensorVariable
    size: int
    source: Variable  # has the same elements' dependence, and was traced
    check: bool = False


class Factors:
    """The summands of a density, and which of their elements depend on the columns of `latent`."""

    def __init__(self, density: ModelDensity, latent: Sequence[Block], point: FloatArray) -> None:
        self.density, self.example = density, point
        terms, checks = _separate_checks(density.terms, {block.value for block in latent})
        given = {
            block.value: placeholder(part[0].astype(np.int64 if block.discrete else np.float64))
            for block, part in zip(density.blocks, density.split(point[None]), strict=True)
        }
        self._graph = TracedGraph([*terms.values(), *(test for _, test, _ in checks)], given)
        self.summands = [
            self._summand(name, graph, source)
            for name, term in terms.items()
            for graph, source in self._split(term)
        ] + [
            self._summand(name, pt.switch(test, 0.0, penalty), test, check=True)
            for name, test, penalty in checks
            if isinstance(value := self._graph.values[test], Traced) or not value.all()
        ]
        self._starts = np.cumsum([0, *(summand.size for summand in self.summands)])

    def scopes(self, block: Block) -> sparse.csr_array:
        """A row for each element of each summand, marking the block's columns that it uses."""
        patterns = self._graph.propagate({block.value: Sparsity.identity(block.shape)})
        parts = [
            patterns[summand.source].matrix()
            if summand.source in patterns
            else sparse.csr_array((summand.size, block.size), dtype=bool)
            for summand in self.summands
        ]
        return sparse.vstack(parts, format="csr")

    def priors_of(self, blocks: Sequence[Block]) -> np.ndarray:
        """Marks the elements of the blocks' own densities, without their parameter checks."""
        names = {block.name for block in blocks}
        chosen = [summand.name in names and not summand.check for summand in self.summands]
        return np.repeat(chosen, np.diff(self._starts))

    def without_barren(
        self, blocks: Sequence[Block], scopes: Mapping[str, sparse.csr_array]
    ) -> tuple[np.ndarray, list[Block]]:
        """The elements and blocks left once each block that nothing depends on has summed to 1."""
        included = np.ones(self._starts[-1], dtype=bool)
        remaining = []
        for block in reversed(blocks):  # children come first
            own = self.priors_of([block])
            if np.diff(scopes[block.name].indptr)[included & ~own].any():
                remaining.append(block)
            else:
                included &= ~own
        return included, remaining[::-1]

    def totals(self, owner: IntArray, count: int) -> "Totals":
        """The sums of the elements that each of `count` owners has; -1 leaves an element out."""
        sums = self.sums(
            owner, count, lambda number, used: self.summands[number].graph.ravel()[used]
        )
        return Totals(self.density.blocks, *sums, self.example)

    def sums(
        self, owner: IntArray, count: int, take: Callable[[int, IntArray], TensorVariable]
    ) -> tuple[TensorVariable, TensorVariable]:
        """Their graph, and a count of failed checks. `take` gives some elements of a summand."""
        total, penalty = pt.zeros(count), pt.zeros(())
        for number, owners in enumerate(np.split(owner, self._starts[1:-1])):
            if (used := np.flatnonzero(owners >= 0)).size:
                elements = take(number, used)
                if np.array_equal(owners[used], np.arange(count)):
                    total += elements
                elif count == 1:
                    total += elements.sum()
                else:
                    total = total[owners[used]].inc(elements)
                if self.summands[number].check:
                    penalty += pt.isinf(elements).sum()
        return total, penalty

    def _summand(
        self, name: str, graph: TensorVariable, source: Variable, *, check: bool = False
    ) -> Summand:
        if source in self._graph.ragged:
            return Summand(name, graph.sum(), 1, source, check)
        return Summand(name, graph, self._graph.values[source].size, source, check)

    def _split(self, term: TensorVariable) -> list[tuple[TensorVariable, Variable]]:
        """Undo the sums at the top of a term, as in a Potential or a time series."""
        whole, values = [(term, term)], self._graph.values
        if term in self._graph.ragged or not isinstance(values[term], Traced) or not term.owner:
            return whole
        kind, inputs = made_by(term), term.owner.inputs
        if kind == "Sum":
            return self._split(inputs[0])
        size = values[term].size
        varying = [v for v in inputs if isinstance(values[v], Traced)]
        if kind in _ONE_TO_ONE:
            parts = self._split(inputs[0])
        elif kind in ("Add", "Sub", "Neg") and all(values[v].size == size for v in inputs):
            parts = [
                (-graph if kind != "Add" and i == len(inputs) - 1 else graph, source)
                for i, operand in enumerate(inputs)
                for graph, source in self._split(operand)
            ]
        elif kind == "Mul" and size == 1 and len(varying) == 1:
            factor = np.prod([values[v].item() for v in inputs if v is not varying[0]])
            parts = [(factor * graph, source) for graph, source in self._split(varying[0])]
        else:
            return whole
        return parts if any(values[source].size > size for _, source in parts) else whole


class Totals:
    """Maps each block's values, with a leading batch axis, to the owners' sums."""

    def __init__(self, blocks: list[Block], total: Any, penalty: Any, example: FloatArray) -> None:
        used = set(ancestors([total, penalty]))
        self.blocks = [block for block in blocks if block.value in used] or blocks[:1]
        self._function = BatchedFunction([block.value for block in self.blocks], [total, penalty])
        self._example = example[None]

    @cached_property
    def cost(self) -> float:
        self.at(self._example)  # it is known only after a first call
        return self._function.cost

    def at(self, points: FloatArray) -> FloatArray:
        """From the density's full points."""
        return self(*(points[:, block.columns] for block in self.blocks))

    def __call__(self, *parts: FloatArray) -> FloatArray:
        total, failed = self._function(
            *(part.reshape(len(part), *b.shape) for part, b in zip(parts, self.blocks, strict=True))
        )
        # A failed check means zero density, whatever the formula gives for invalid parameters.
        if failed.any():
            total[(failed > 0)[:, None] & np.isnan(total)] = -np.inf
        return total


def _separate_checks(
    terms: dict[str, TensorVariable], latent: set[Variable]
) -> tuple[dict[str, TensorVariable], list[tuple[str, Variable, float]]]:
    """The terms without their parameter checks, and each elementwise test with its penalty.

    PyMC tests all elements at once, which would tie every element to every other. A failed test
    at the top of a term means zero density. What it means deeper down, as inside a mixture, is
    not tracked, so there it gives NaN.
    """
    copies: dict[Variable, Variable] = {}
    touched, checks = set(latent), []
    for name, term in terms.items():
        outer = set(_added_into(term))
        for node in toposort([term]):
            if touched.intersection(node.inputs):
                touched.update(node.outputs)
            inputs, output = [copies.get(v, v) for v in node.inputs], node.outputs[0]
            if isinstance(node.op, CheckAndRaise):
                fatal = output in outer and failed_check_value(node.op) == -np.inf
                if fatal or touched.intersection(node.inputs[1:]):
                    tests = [test for condition in inputs[1:] for test in _tests(condition)]
                    checks += [(name, test, -np.inf if fatal else np.nan) for test in tests]
                    copies[output] = inputs[0]
                    continue
            if inputs != node.inputs and output not in copies:
                clone = node.clone_with_new_inputs(inputs, strict=False)
                copies.update(zip(node.outputs, clone.outputs, strict=True))
    return {name: copies.get(term, term) for name, term in terms.items()}, checks


def _added_into(term: Variable) -> Iterator[Variable]:
    """The term and its summands, at any depth: those that make it -inf if they are."""
    yield term
    if (kind := made_by(term)) == "Add":
        for operand in term.owner.inputs:
            yield from _added_into(operand)
    elif kind == "Second":
        yield from _added_into(term.owner.inputs[1])
    elif kind in ("Sum", "Alloc", *ops.CHECKS, *_ONE_TO_ONE):
        yield from _added_into(term.owner.inputs[0])


def _tests(condition: Variable) -> Iterator[Variable]:
    """The arrays that must be true throughout for a condition to hold."""
    kind = made_by(condition)
    if kind in ("All", *_ONE_TO_ONE) or (kind == "Cast" and condition.type.dtype == "bool"):
        yield from _tests(condition.owner.inputs[0])
    elif kind == "MakeVector" or (kind == "AND" and condition.type.dtype == "bool"):
        for operand in condition.owner.inputs:
            yield from _tests(operand)
    else:
        yield condition
