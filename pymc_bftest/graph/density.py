"""A model's log density as a batched function of one flat, unconstrained vector."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike, NDArray
from pymc.pytensorf import rvs_in_graph
from pytensor.gradient import NullTypeGradError, grad
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, applys_between, graph_inputs
from pytensor.scan.op import Scan
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.variable import TensorVariable

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.target import Target
from pymc_bftest.graph.batched import BatchedFunction, constant_values


@dataclass(frozen=True)
class Block:
    """One free variable's place in the flat vector.

    ``value`` is a plain tensor, also for a ``pymc.dims`` variable, and ``shape`` is its shape.
    """

    name: str
    rv: Variable
    value: TensorVariable
    shape: tuple[int, ...]
    columns: slice
    discrete: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class ModelDensity:
    """PyMC's log density with its Jacobians. Points are rows of an array of shape (n, dim)."""

    def __init__(self, model: pm.Model) -> None:
        self.model = model
        values = [model.rvs_to_values[rv] for rv in model.free_RVs]
        self._plain = {v: _plain_twin(v) for v in values if not isinstance(v, TensorVariable)}
        self.blocks: list[Block] = []
        self.dim = 0
        for rv, value, shape in zip(model.free_RVs, values, _value_shapes(model), strict=True):
            columns = slice(self.dim, self.dim + math.prod(shape))
            discrete = not value.type.dtype.startswith("float")
            value = self._plain.get(value, value)
            self.blocks.append(Block(rv.name, rv, value, shape, columns, discrete))
            self.dim = columns.stop

    @cached_property
    def terms(self) -> dict[str, TensorVariable]:
        """The elementwise log density of each free variable, observed variable and Potential."""
        model = self.model
        names = [v.name for v in (*model.free_RVs, *model.observed_RVs, *model.potentials)]
        return dict(zip(names, self._lowered(model.logp(sum=False)), strict=True))

    def with_terms(self, terms: Mapping[str, TensorVariable]) -> "ModelDensity":
        """The sum of other terms, over the same columns."""
        other = ModelDensity.__new__(ModelDensity)
        other.model, other.blocks, other.dim = self.model, self.blocks, self.dim
        other._plain, other.terms = self._plain, dict(terms)
        return other

    def parents_of(self, expressions: Sequence[Variable]) -> list[str]:
        """The free variables that ``expressions`` are, or are computed from directly."""
        found = set(ancestors(expressions, self.model.free_RVs))
        return [block.name for block in self.blocks if block.rv in found]

    def function(self, expressions: Sequence[Any]) -> "PointFunction":
        """Expressions of the model's random or value variables, as a function of points."""
        return PointFunction(self, self.in_values(expressions))

    def in_values(self, expressions: Sequence[Any]) -> list[TensorVariable]:
        """The same expressions, as plain tensors that depend on the blocks' values."""
        variables = [e if isinstance(e, Variable) else pt.as_tensor(e) for e in expressions]
        return self._lowered(self.model.replace_rvs_by_values(variables))

    def log_density(self, points: FloatArray) -> FloatArray:
        return self._log_density(points)[0]

    def gradient(self, points: FloatArray) -> FloatArray:
        """Zero in discrete columns."""
        return self.join(self._gradient(points), len(points))

    def hessian(self, point: FloatArray) -> FloatArray:
        """Exact second derivatives at one point, from a batch of directional derivatives."""
        at_point = self.split(np.broadcast_to(point, (self.dim, self.dim)))
        return self.join(self._curvature(*at_point, *self.split(np.eye(self.dim))), self.dim)

    @cached_property
    def differentiable(self) -> bool:
        # The gradient of a Scan is a backward recursion, which has no batched form.
        if any(isinstance(node.op, Scan) for node in applys_between([], [self._total])):
            return False
        try:
            return bool(self._slopes)
        except (NotImplementedError, NullTypeGradError):
            return False

    @cached_property
    def target(self) -> Target:
        gradient = self.gradient if self.differentiable else None
        cost = self._log_density.cost
        return Target(dim=self.dim, log_density=self.log_density, gradient=gradient, cost=cost)

    def constrain(self, points: FloatArray) -> dict[str, NDArray[Any]]:
        """Each free variable on its own scale."""
        return {b.name: x for b, x in zip(self.blocks, self._backward(points), strict=True)}

    def unconstrain(self, draws: Mapping[str, ArrayLike]) -> FloatArray:
        """Points from each free variable's draws. A value on a bound becomes infinite or NaN."""
        arrays = [np.asarray(draws[block.name]) for block in self.blocks]
        return self.join(self._forward(*arrays), len(arrays[0]))

    def split(self, points: FloatArray) -> list[FloatArray]:
        return [points[:, b.columns].reshape(len(points), *b.shape) for b in self.blocks]

    def join(self, parts: Sequence[NDArray[Any]], n: int) -> FloatArray:
        flat = [part.reshape(n, b.size) for part, b in zip(parts, self.blocks, strict=True)]
        return np.concatenate(flat, axis=1, dtype=np.float64)

    @cached_property
    def owners(self) -> list[str]:
        """The variable of each column."""
        return [block.name for block in self.blocks for _ in range(block.size)]

    def names_of(self, columns: ArrayLike) -> list[str]:
        """The variables that own any of ``columns``."""
        chosen = np.isin(np.arange(self.dim), columns)
        return [block.name for block in self.blocks if chosen[block.columns].any()]

    @cached_property
    def _total(self) -> TensorVariable:
        return pt.add(pt.zeros(()), *(term.sum() for term in self.terms.values()))

    @cached_property
    def _slopes(self) -> list[TensorVariable]:
        return self._derivatives(self._total)

    @cached_property
    def _log_density(self) -> "PointFunction":
        return PointFunction(self, [self._total])

    @cached_property
    def _gradient(self) -> "PointFunction":
        return PointFunction(self, self._slopes)

    @cached_property
    def _curvature(self) -> BatchedFunction:
        directions = [slope.type() for slope in self._slopes]
        along = sum((s * d).sum() for s, d in zip(self._slopes, directions, strict=True))
        values = [block.value for block in self.blocks]
        return BatchedFunction([*values, *directions], self._derivatives(along))

    @cached_property
    def _backward(self) -> "PointFunction":
        return self.function(self.model.free_RVs)

    @cached_property
    def _forward(self) -> BatchedFunction:
        rvs, transforms = self.model.free_RVs, self.model.rvs_to_transforms
        # Bounds can be random, so each transform must see its parents' values in the same draw.
        outputs = [
            rv if transforms[rv] is None else transforms[rv].forward(rv, *rv.owner.inputs)
            for rv in rvs
        ]
        inputs = [_plain_twin(rv) for rv in rvs]
        given = {rv: _like(rv, twin) for rv, twin in zip(rvs, inputs, strict=True)}
        return BatchedFunction(inputs, _as_tensors(graph_replace(outputs, given, strict=False)))

    def _derivatives(self, scalar: TensorVariable) -> list[TensorVariable]:
        continuous = [block.value for block in self.blocks if not block.discrete]
        slopes = iter(grad(scalar, continuous, disconnected_inputs="ignore"))
        return [pt.zeros(b.shape) if b.discrete else next(slopes) for b in self.blocks]

    def _lowered(self, graphs: Sequence[Variable]) -> list[TensorVariable]:
        if self._plain:
            given = {value: _like(value, twin) for value, twin in self._plain.items()}
            graphs = graph_replace(list(graphs), given, strict=False)
        return _as_tensors(graphs)


class PointFunction:
    """Graphs of a density's value variables, as a function of points."""

    def __init__(self, density: ModelDensity, outputs: Sequence[TensorVariable]) -> None:
        self._density = density
        self._function = BatchedFunction([block.value for block in density.blocks], outputs)

    @property
    def cost(self) -> float:
        self(np.zeros((1, self._density.dim)))
        return self._function.cost

    def __call__(self, points: FloatArray) -> list[NDArray[Any]]:
        results = self._function(*self._density.split(np.asarray(points, dtype=np.float64)))
        if self._density.blocks:
            return results
        return [np.repeat(result, len(points), axis=0) for result in results]


def _plain_twin(variable: Variable) -> TensorVariable:
    return pt.TensorType(variable.type.dtype, variable.type.shape)(variable.name)


def _like(variable: Variable, twin: TensorVariable) -> Variable:
    if isinstance(variable, TensorVariable):
        return twin
    from pytensor.xtensor import as_xtensor  # slow to import, and only pymc.dims models need it

    return as_xtensor(twin, dims=variable.type.dims)


def _as_tensors(graphs: Sequence[Variable]) -> list[TensorVariable]:
    """Plain tensor graphs, with any ``pymc.dims`` operation rewritten."""
    tensors = [pt.as_tensor(graph, allow_xtensor_conversion=True) for graph in graphs]
    if not any(hasattr(node.outputs[0].type, "dims") for node in applys_between([], tensors)):
        return tensors
    inputs = [v for v in graph_inputs(tensors) if not isinstance(v, Constant)]
    lowered = FunctionGraph(inputs, tensors, copy_inputs=False)
    rewrite_graph(lowered, include=("lower_xtensor",))
    return list(lowered.outputs)


def _value_shapes(model: pm.Model) -> list[tuple[int, ...]]:
    shapes = [_quick_shape(model, rv) for rv in model.free_RVs]
    if None not in shapes:
        return [shape or () for shape in shapes]
    by_name = model.eval_rv_shapes()
    return [tuple(map(int, by_name[model.rvs_to_values[rv].name])) for rv in model.free_RVs]


def _quick_shape(model: pm.Model, rv: Variable) -> tuple[int, ...] | None:
    """The shape in the common cases, which spares PyMC's compiling a function to find it."""
    value = model.rvs_to_values[rv]
    if None not in value.type.shape:
        return tuple(value.type.shape)
    op, transform = rv.owner.op, model.rvs_to_transforms[rv]
    if not isinstance(op, RandomVariable) or op.ndim_supp or getattr(transform, "ndim_supp", 0):
        return None
    size = op.size_param(rv.owner)
    if not isinstance(size, TensorVariable) or rvs_in_graph(size):
        return None
    return tuple(map(int, constant_values(_as_tensors([size]))[0]))
