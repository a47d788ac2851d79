"""In which variables an array is linear or quadratic, from the operations alone."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

from pymc_bftest.model.batched.program import Traced, traced
from pymc_bftest.model.structure.affine.recording import Recording, Role, Step

type Names = frozenset[str]


@dataclass(frozen=True)
class Degree:
    """Of the variables ``present``, those in neither ``squared`` nor ``nonlinear`` are linear.

    Each of ``products`` is two sets of variables that multiply one another.
    """

    present: Names = frozenset()
    squared: Names = frozenset()
    nonlinear: Names = frozenset()
    products: frozenset[tuple[Names, Names]] = frozenset()

    def __or__(self, other: "Degree") -> "Degree":
        return Degree(
            self.present | other.present,
            self.squared | other.squared,
            self.nonlinear | other.nonlinear,
            self.products | other.products,
        )

    def times(self, other: "Degree") -> "Degree":
        both = self.present & other.present
        pair = [(self.present, other.present)] if self.present and other.present else []
        return self | other | Degree(nonlinear=both, products=frozenset(pair))

    def distorted(self) -> "Degree":
        return Degree(self.present, nonlinear=self.present)

    def multipliers_of(self, name: str) -> Names:
        sides = [b for pair in self.products for a, b in (pair, pair[::-1]) if name in a]
        return frozenset().union(*sides)

    def is_quadratic_in(self, names: Set[str]) -> bool:
        """Whether it is at most a sum of squares of expressions that are linear in them all."""
        multiplied = any(names & first and names & second for first, second in self.products)
        return not (multiplied or names & self.nonlinear)

    def is_linear_in(self, names: Set[str]) -> bool:
        return self.is_quadratic_in(names) and not names & self.squared

    def largest_compatible(self, sizes: Mapping[str, int]) -> list[str]:
        """Of the variables in ``sizes``, a large set in which none multiplies another."""
        chosen: set[str] = set()
        for name in sorted(sizes, key=lambda name: -sizes[name]):
            if not chosen & self.multipliers_of(name):
                chosen.add(name)
        return [name for name in sizes if name in chosen]


def combined(degrees: Iterable[Degree]) -> Degree:
    return reduce(or_, degrees, Degree())


def degrees_of(
    recording: Recording, outputs: Sequence[Any], variables: Mapping[str, Traced]
) -> list[Degree]:
    """The degree of each output. ``variables`` may be arrays inside the graph, by name."""
    known = {
        value: Degree(frozenset([block.name])).distorted()
        for block, value in zip(recording.density.blocks, recording.inputs, strict=True)
    }
    unknown = combined(known.values())  # an array that a rule made for itself may hold anything
    known |= {value: Degree(frozenset([name])) for name, value in variables.items()}
    for output, step in recording.steps.items():
        if output not in known:
            known[output] = _degree(step, lambda value: known.get(value, unknown))
    return [known[output] if isinstance(output, Traced) else Degree() for output in outputs]


def _degree(step: Step, degree_of: Callable[[Traced], Degree]) -> Degree:
    operands = [degree_of(value) for value in traced(step.operands)]
    settings = combined(map(degree_of, traced(step.settings))).distorted()
    if step.role is Role.SQUARE:
        inner = combined(operands)
        return inner | Degree(squared=inner.present, nonlinear=inner.squared)
    if step.role is Role.RECURSION:  # a square would be squared again at the next step
        return combined(operands) | Degree(nonlinear=combined(operands).squared)
    if step.role in (Role.MULTIPLY, Role.MATMUL):
        return reduce(Degree.times, operands)
    return combined([settings, *operands])
