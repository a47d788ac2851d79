"""A log density as a sum of as many separate elements as its graph allows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.variable import TensorVariable
from scipy import sparse

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.model.batched import BatchedFunction
from pymc_bftest.model.batched.program import Traced, placeholder
from pymc_bftest.model.density import Block, ModelDensity
from pymc_bftest.model.ops import operation_name
from pymc_bftest.model.structure.groups.dependence import TracedGraph
from pymc_bftest.model.structure.groups.reach import Reach

_RESHAPING = ("DimShuffle", "SpecifyShape", "Reshape", "ScalarFromTensor", "TensorFromScalar")


@dataclass(frozen=True)
class Piece:
    """An array whose elements are added to the log density of the variable `name`.

    A parameter check has a piece of its own, which is zero where the check passes.
    """

    name: str
    graph: TensorVariable
    size: int
    source: Variable  # has the same elements' dependence, and was traced
    check: bool = False


class Factors:
    """The pieces of a density, and which of their elements depend on the columns of `latent`."""

    def __init__(self, density: ModelDensity, latent: Sequence[Block], point: FloatArray) -> None:
        self.density = density
        terms, checks = _separate_checks(density.terms, {block.value for block in latent})
        given = {
            block.value: placeholder(part[0].astype(np.int64 if block.discrete else np.float64))
            for block, part in zip(density.blocks, density.split(point[None]), strict=True)
        }
        self._graph = TracedGraph([*terms.values(), *(test for _, test, _ in checks)], given)
        self.pieces = [
            self._piece(name, graph, source)
            for name, term in terms.items()
            for graph, source in self._summands(term)
        ] + [
            self._piece(name, pt.switch(test, 0.0, penalty), test, check=True)
            for name, test, penalty in checks
            if isinstance(value := self._graph.values[test], Traced) or not value.all()
        ]
        self._starts = np.cumsum([0, *(piece.size for piece in self.pieces)])

    def scopes(self, block: Block) -> sparse.csr_array:
        """A row for each element of each piece, marking the block's columns that it depends on."""
        reaches = self._graph.follow({block.value: Reach.identity(block.shape)})
        return sparse.vstack(
            [
                reaches[piece.source].matrix()
                if piece.source in reaches
                else sparse.csr_array((piece.size, block.size), dtype=bool)
                for piece in self.pieces
            ],
            format="csr",
        )

    def priors_of(self, blocks: Sequence[Block]) -> np.ndarray:
        """Marks the elements of the blocks' own densities, without their parameter checks."""
        names = {block.name for block in blocks}
        chosen = [piece.name in names and not piece.check for piece in self.pieces]
        return np.repeat(chosen, np.diff(self._starts))

    def without_barren(
        self, blocks: Sequence[Block], scopes: Mapping[str, sparse.csr_array]
    ) -> tuple[np.ndarray, list[Block]]:
        """The elements and blocks left once each block that nothing depends on has summed to 1."""
        counted = np.ones(self._starts[-1], dtype=bool)
        remaining = []
        for block in reversed(blocks):  # children come first
            own = self.priors_of([block])
            if np.diff(scopes[block.name].indptr)[counted & ~own].any():
                remaining.append(block)
            else:
                counted &= ~own
        return counted, remaining[::-1]

    def totals(self, owner: IntArray, count: int) -> "Totals":
        """The sums of the elements that each of `count` owners has; -1 leaves an element out."""
        total, penalty = pt.zeros(count), pt.zeros(())
        for piece, owners in zip(self.pieces, np.split(owner, self._starts[1:-1]), strict=True):
            if (used := np.flatnonzero(owners >= 0)).size:
                elements = piece.graph.ravel()[used]
                if np.array_equal(owners[used], np.arange(count)):
                    total += elements
                elif count == 1:
                    total += elements.sum()
                else:
                    total = total[owners[used]].inc(elements)
                if piece.check:
                    penalty += pt.isinf(elements).sum()
        return Totals(self.density.blocks, total, penalty)

    def _piece(
        self, name: str, graph: TensorVariable, source: Variable, *, check: bool = False
    ) -> Piece:
        if source in self._graph.ragged:
            return Piece(name, graph.sum(), 1, source, check)
        return Piece(name, graph, self._graph.values[source].size, source, check)

    def _summands(self, term: TensorVariable) -> list[tuple[TensorVariable, Variable]]:
        """Undo the sums at the top of a term, as in a Potential or a time series."""
        whole, values = [(term, term)], self._graph.values
        if term in self._graph.ragged or not isinstance(values[term], Traced) or not term.owner:
            return whole
        kind, inputs = _kind(term), term.owner.inputs
        if kind == "Sum":
            return self._summands(inputs[0])
        size = values[term].size
        varying = [v for v in inputs if isinstance(values[v], Traced)]
        if kind in _RESHAPING:
            parts = self._summands(inputs[0])
        elif kind in ("Add", "Sub", "Neg") and all(values[v].size == size for v in inputs):
            parts = [
                (-graph if kind != "Add" and i == len(inputs) - 1 else graph, source)
                for i, operand in enumerate(inputs)
                for graph, source in self._summands(operand)
            ]
        elif kind == "Mul" and size == 1 and len(varying) == 1:
            factor = np.prod([values[v].item() for v in inputs if v is not varying[0]])
            parts = [(factor * graph, source) for graph, source in self._summands(varying[0])]
        else:
            return whole
        return parts if any(values[source].size > size for _, source in parts) else whole


class Totals:
    """Maps each block's values, with a leading batch axis, to the owners' sums."""

    def __init__(self, blocks: Sequence[Block], total: Variable, penalty: Variable) -> None:
        used = set(ancestors([total, penalty]))
        self.blocks = [block for block in blocks if block.value in used] or list(blocks[:1])
        self._function = BatchedFunction([block.value for block in self.blocks], [total, penalty])

    @property
    def cost(self) -> float:
        """The work for one point, known after the first call."""
        return self._function.cost

    def __call__(self, *parts: FloatArray) -> FloatArray:
        total, failed = self._function(
            *(part.reshape(len(part), *b.shape) for part, b in zip(parts, self.blocks, strict=True))
        )
        # A failed check means zero density, whatever the formula gives for invalid parameters.
        if failed.any():
            total[(failed > 0)[:, None] & np.isnan(total)] = -np.inf
        return total


def _kind(variable: Variable) -> str:
    return operation_name(variable.owner.op) if variable.owner else ""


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
                fatal = output in outer and getattr(node.op, "can_be_replaced_by_ninf", False)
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
    yield term
    if (kind := _kind(term)) == "Add":
        for operand in term.owner.inputs:
            yield from _added_into(operand)
    elif kind == "Second":
        yield from _added_into(term.owner.inputs[1])
    elif kind in ("Sum", "Alloc", "CheckParameterValue", "Assert", *_RESHAPING):
        yield from _added_into(term.owner.inputs[0])


def _tests(condition: Variable) -> Iterator[Variable]:
    """The arrays that must be true throughout for a condition to hold."""
    kind = _kind(condition)
    if kind in ("All", *_RESHAPING) or (kind == "Cast" and condition.type.dtype == "bool"):
        yield from _tests(condition.owner.inputs[0])
    elif kind == "MakeVector" or (kind == "AND" and condition.type.dtype == "bool"):
        for operand in condition.owner.inputs:
            yield from _tests(operand)
    else:
        yield condition
