"""Reads a random variable's distribution, looking through whatever wraps it."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import Censored
from pymc.logprob.abstract import MeasurableOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors, graph_inputs, walk
from pytensor.scan.op import Scan
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from pymc_bftest.model.batched import constant_values
from pymc_bftest.model.families import DIST, LOCATION, SCALE, Domain, Entry, Family, family_of
from pymc_bftest.model.ops import SHAPES, core_op, is_a, made_by
from pymc_bftest.model.state_space import log_likelihood

MIXTURES = ("Mixture", "Hurdle")
_ANY = Domain("anything")


@dataclass(frozen=True)
class Parameter:
    #: As `Family.parameters` spells it.
    key: str
    domain: Domain
    value: Variable

    @property
    def name(self) -> str:
        return self.key.removeprefix("1/").removesuffix("=")

    @property
    def is_reciprocal(self) -> bool:
        """Whether ``value`` is the reciprocal of what users write."""
        return self.key.startswith("1/")


@dataclass(frozen=True, eq=False)
class Dist:
    """A distribution as it stands in the graph."""

    rv: Variable
    name: str
    #: None if it is not in the table, or if it is a ``formula``.
    family: Family | None = None
    parameters: tuple[Parameter, ...] = ()
    #: The distributions that it is built from.
    components: tuple["Dist", ...] = ()
    #: For ``CustomDist(dist=...)``, the expression from which PyMC derives the density.
    formula: Variable | None = None
    #: Variables that pymc-extras has summed or integrated out of it.
    marginalised: tuple["Dist", ...] = ()
    #: Whether the variable is only the observed, or only the missing, part of the distribution.
    partial: bool = False
    #: Whether it is a step inside a Scan, where its parameters cannot be evaluated.
    in_loop: bool = False

    @cached_property
    def values(self) -> dict[str, Variable]:
        return {parameter.name: parameter.value for parameter in self.parameters}

    @property
    def kind(self) -> str:
        """The family's name; empty if there is none, whatever name the user gave."""
        return self.family.name if self.family else ""

    @property
    def discrete(self) -> bool:
        """PyMC gives some truncated and censored counts a float type, so their parts are asked."""
        wraps = self.components and self.kind in ("Truncated", "Censored", *MIXTURES)
        counts = wraps and all(part.discrete for part in self.components)
        return bool(counts) or not self.rv.type.dtype.startswith("float")

    @property
    def improper(self) -> bool:
        return any(part.family and part.family.improper for part in self.parts())

    @property
    def listed(self) -> bool:
        """Whether every part is in the table of families, or has a density that PyMC derives."""
        return all(part.family or part.formula is not None for part in self.parts())

    @property
    def location(self) -> Variable | None:
        """None unless the family is a location-scale family."""
        return next((p.value for p in self.parameters if p.domain is LOCATION), None)

    @property
    def scale(self) -> Variable | None:
        """None unless the family is a scale family, with or without a location."""
        return next((p.value for p in self.parameters if p.domain is SCALE), None)

    def parts(self) -> Iterator["Dist"]:
        """This distribution and every one inside it."""
        yield self
        for inner in (*self.components, *self.marginalised):
            yield from inner.parts()

    def numeric_parameters(self) -> list[Variable]:
        """Its own and its components', less those inside a formula, which may be random."""
        own = [p.value for p in self.parameters if p.domain is not DIST]
        parts = self.components if self.formula is None else ()
        return own + [value for part in parts for value in part.numeric_parameters()]

    def formula_steps(self) -> list[Variable]:
        """What its formula, if it has one, computes from the draws inside it."""
        graphs, given = [] if self.formula is None else [self.formula], self.numeric_parameters()
        sources = random_parents(graphs, given)
        steps = (v for v in ancestors(graphs, [*given, *sources]) if v not in sources)
        return [step for step in steps if random_parents([step], given)]

    def bounds(self) -> tuple[Variable, Variable]:
        """The family's own bounds on the support, whatever its components add."""
        lower, upper = (self.family or Family(self.name)).support
        return self.resolve(lower), self.resolve(upper)

    def resolve(self, entry: Entry) -> Variable:
        """An entry of the family's row, at this distribution's parameters."""
        if isinstance(entry, str):
            return self.values[entry]
        return entry(self.values) if callable(entry) else pt.constant(entry, dtype="float64")


def read_dist(rv: Variable) -> Dist:
    node = rv.owner
    op = node.op
    if not is_random(rv):
        return _expression_dist(rv)
    if is_a(op, "PartialObservedRV"):
        return replace(read_dist(node.inputs[0]), partial=True)
    if is_a(op, "EnumerableMarginalRV", "NormalNormalMarginalRV"):
        inner = inlined(node)
        inner[0].name = op.marginalized_name
        return replace(read_dist(inner[rv.index]), marginalised=(read_dist(inner[0]),))
    if is_a(op, "CustomSymbolicDistRV") and op.inline_logprob:
        return _derived_dist(rv, type(op).__name__, inlined(node)[rv.index], node.inputs)
    if (log_density := log_likelihood(rv)) is not None:
        return _state_space_dist(rv, log_density)
    family = family_of(op)
    if family is None:
        inputs = (Parameter("a parameter", _ANY, v) for v in _inputs(node))
        return Dist(rv, type(op).__name__.removesuffix("RV"), parameters=tuple(inputs))
    keys = list(family.parameters.items())
    parameters = tuple(
        Parameter(*keys[min(i, len(keys) - 1)], value) for i, value in enumerate(_inputs(node))
    )
    components = tuple(read_dist(p.value) for p in parameters if p.domain is DIST)
    return Dist(rv, family.name, family, parameters, components)


def _state_space_dist(rv: Variable, log_density: Variable) -> Dist:
    """Its parameters are invalid where the filter meets a variance that is not positive."""
    domain = Domain("positive, which under a stationary start needs stationary coefficients", 0)
    sign = pt.switch(pt.isnan(log_density).any(), -1.0, 1.0)
    family = Family("StateSpace")
    return Dist(rv, family.name, family, (Parameter("each prediction's variance", domain, sign),))


def untruncated(rv: Variable) -> tuple[Variable, Variable, Variable]:
    """The distribution inside a ``pm.Truncated`` and its bounds; any other, with infinite ones."""
    if not is_a(rv.owner.op, "TruncatedRV"):
        return rv, pt.constant(-np.inf), pt.constant(np.inf)
    *inputs, lower, upper = rv.owner.inputs
    return rv.owner.op.base_rv_op.make_node(*inputs).default_output(), lower, upper


def _inputs(node: Apply) -> list[Variable]:
    op = node.op
    if is_a(op, "TruncatedRV"):
        return list(untruncated(node.outputs[0]))
    if isinstance(op, RandomVariable) or "[size]" in (getattr(op, "extended_signature", "") or ""):
        return list(op.dist_params(node))
    inputs = [v for v in node.inputs if not isinstance(v.type, RandomType)]
    return inputs[1:] if is_a(op, "KroneckerNormalRV") else inputs


def _expression_dist(rv: Variable) -> Dist:
    """An expression of unnamed distributions that was made a variable, as ``pm.observe`` allows."""
    base, *bounds = rv.owner.inputs
    if made_by(rv) == "Clip" and is_random(base) and not base.name:
        # PyMC writes a missing bound as the variable itself.
        lower, upper = (
            pt.constant(none) if bound is base else bound
            for bound, none in zip(bounds, (-np.inf, np.inf), strict=True)
        )
        return replace(read_dist(Censored.dist(base, lower, upper)), rv=rv)
    named = [parent for parent in random_parents([rv]) if parent.name]
    return _derived_dist(rv, "Derived", rv, named)


def _derived_dist(rv: Variable, name: str, formula: Variable, given: Collection[Variable]) -> Dist:
    components: list[Dist] = []
    for source in random_parents([formula], given):
        if isinstance(source.owner.op, Scan):
            steps = random_parents(source.owner.op.inner_outputs)
            components += [replace(read_dist(step), in_loop=True) for step in steps]
        else:
            components.append(read_dist(source))
    inputs = _inputs(rv.owner) if is_random(rv) else given
    parameters = tuple(Parameter("a parameter", _ANY, v) for v in inputs)
    return Dist(rv, name, None, parameters, tuple(components), formula)


def inlined(node: Apply) -> list[Variable]:
    """The outputs of an operation that wraps a graph, written in terms of its inputs."""
    return list(node.op.fgraph.bind(list(node.inputs)))


def is_random(variable: Variable) -> bool:
    node = variable.owner
    if node is None or isinstance(variable.type, RandomType):
        return False
    return isinstance(node.op, MeasurableOp) or (
        any(isinstance(v.type, RandomType) for v in node.inputs)
    )


def operation(variable: Variable) -> object:
    """What computes it, looking inside an Elemwise or a Blockwise. None for an input."""
    op = variable.owner and variable.owner.op
    return getattr(op, "scalar_op", None) if is_a(op, "Elemwise") else core_op(op)


def value_inputs(variable: Variable) -> list[Variable]:
    """The inputs whose values it depends on, and not merely their shape."""
    return [] if not variable.owner or is_a(variable.owner.op, *SHAPES) else variable.owner.inputs


def random_parents(
    graphs: Iterable[Variable], blockers: Collection[Variable] = (), *, shapes: bool = False
) -> list[Variable]:
    """The nearest random variables behind ``graphs``; with ``shapes``, also for a shape alone."""

    def behind(variable: Variable) -> list[Variable]:
        if variable in blockers or isinstance(variable.type, RandomType) or is_random(variable):
            return []
        return variable.owner.inputs if shapes and variable.owner else value_inputs(variable)

    return [v for v in walk(graphs, behind) if v not in blockers and is_random(v)]


def random_ancestors(graphs: Iterable[Variable], blockers: Collection[Variable]) -> set[Variable]:
    """Every random variable behind ``graphs``, short of ``blockers``."""

    def behind(variable: Variable) -> list[Variable]:
        return random_parents(variable.owner.inputs, blockers)

    return set(walk(random_parents(graphs, blockers), behind))


def constant(variable: Variable) -> Any:
    """The present value of a graph, or None if it is random."""
    if isinstance(variable, Constant):
        return variable.data
    if random_parents([variable], shapes=True):
        return None
    return np.asarray(constant_values([variable])[0])


def is_literal(variable: Variable) -> bool:
    """Whether it is made of constants alone. Data are not, as ``pm.set_data`` can change them."""
    return all(isinstance(root, Constant) for root in graph_inputs([variable]))
