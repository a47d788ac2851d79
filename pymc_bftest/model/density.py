"""A model's log density as a batched function of one flat, unconstrained vector."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike, NDArray
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.variable import TensorVariable

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.estimators.target import Target
from pymc_bftest.model.batched import BatchedFunction
from pymc_bftest.model.batched.pointwise import PointwiseOp, rewritten
from pymc_bftest.model.derivatives import gradients, has_open_loop
from pymc_bftest.model.dims import as_tensors, plain_input, with_dims_of
from pymc_bftest.model.dists import read_dist
from pymc_bftest.model.log_scale import on_log_scale
from pymc_bftest.model.shapes import value_shapes

#: With this much work for a call, as in a long scan, tracing the gradient takes seconds. With so
#: few columns, the estimators' own differences are then quicker.
LONG_PROGRAM, FEW_COLUMNS = 3e6, 3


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
    """PyMC's log density with its Jacobians. Points are rows of an array of shape (n, dim).

    It starts as PyMC writes it, which is quick to read and shows the model's structure. Whoever
    integrates it must have it checked by `referee`, which calls `fall_back` if that is not enough.
    """

    def __init__(self, model: pm.Model) -> None:
        self.model = model
        #: The terms that have PyTensor's rewrites, and those that `restate` has been asked for.
        self.rewritten: frozenset[str] = frozenset()
        self._restated: frozenset[str] = frozenset()
        #: The graphs on which PyTensor has agreed with us. Copies share the set.
        self.confirmed: set[TensorVariable] = set()
        values = [model.rvs_to_values[rv] for rv in model.free_RVs]
        self._plain = {v: plain_input(v) for v in values if not isinstance(v, TensorVariable)}
        self.blocks: list[Block] = []
        self.dim = 0
        for rv, value, shape in zip(model.free_RVs, values, value_shapes(model), strict=True):
            columns = slice(self.dim, self.dim + math.prod(shape))
            discrete = not value.type.dtype.startswith("float") or read_dist(rv).discrete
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
        other._plain, other.terms, other.rewritten = self._plain, dict(terms), self.rewritten
        other.confirmed, other._restated = self.confirmed, self._restated
        return other

    def fall_back(self, names: Collection[str]) -> bool:
        """Evaluate these terms in a slower way that is closer to PyMC's. False if there is none.

        The first way has PyTensor's rewrites, and the second leaves everything to PyTensor.
        """
        first = [name for name in names if name not in self.rewritten]
        changed = dict(zip(first, rewritten([self.terms[name] for name in first]), strict=True))
        for name in self.rewritten.intersection(names):
            if not _is_pointwise(self.terms[name]):
                changed[name] = (op := PointwiseOp(self.terms[name]))(*op.inputs)
        self.rewritten = self.rewritten.union(first)
        return self._replace(changed)

    def restate(self, names: Collection[str]) -> bool:
        """Put these terms' probabilities on the log scale. False if none can be."""
        names = [name for name in names if name not in self._restated]
        self._restated = self._restated.union(names)
        stable = zip(names, rewritten([self.terms[name] for name in names]), strict=True)
        changed = {name: new for name, old in stable if (new := on_log_scale(old)) is not old}
        self.rewritten = self.rewritten.union(changed)
        return self._replace(changed)

    def _replace(self, terms: Mapping[str, TensorVariable]) -> bool:
        if terms:
            self.__dict__ = self.with_terms(self.terms | dict(terms)).__dict__  # drops all caches
        return bool(terms)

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
        slopes = self.join(self._gradient(points), len(points))
        if len(rows := np.flatnonzero(np.isnan(slopes).any(axis=1))):
            parts = self._gradient.batched.with_strong_zeros(*self.split(points[rows]))
            slopes[rows] = self.join(parts, len(rows))
        return slopes

    def hessian(self, point: FloatArray) -> FloatArray:
        """Exact second derivatives at one point, from a batch of directional derivatives."""
        at_point = self.split(np.broadcast_to(point, (self.dim, self.dim)))
        return self.join(self._curvature(*at_point, *self.split(np.eye(self.dim))), self.dim)

    @cached_property
    def differentiable(self) -> bool:
        if has_open_loop([self._total]):
            return False
        return self._can_build("_slopes") and not has_open_loop(self._slopes)

    @cached_property
    def twice_differentiable(self) -> bool:
        return self.differentiable and self._can_build("_curvature")

    def _can_build(self, derivative: str) -> bool:
        try:
            return bool(getattr(self, derivative))
        except Exception:  # operations without a derivative raise all sorts
            return False

    @cached_property
    def cost(self) -> float:
        """The work for one point of a large batch."""
        return self._log_density.cost

    @cached_property
    def target(self) -> Target:
        long = self._log_density.work(0) > LONG_PROGRAM and self.dim <= FEW_COLUMNS
        gradient = self.gradient if not long and self.differentiable else None
        return Target(
            dim=self.dim,
            log_density=self.log_density,
            gradient=gradient,
            cost=self.cost,
            gradient_work=lambda size: self._gradient.work(size),
        )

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

    @cached_property
    def discrete(self) -> NDArray[np.bool_]:
        """Whether each column is discrete."""
        return np.array([block.discrete for block in self.blocks for _ in range(block.size)], bool)

    def columns_of(self, names: Collection[str]) -> IntArray:
        """The columns of these variables, in increasing order."""
        return np.r_[np.arange(0), *(b.columns for b in self.blocks if b.name in names)]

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
        return function_of(rvs, outputs)

    def _derivatives(self, scalar: TensorVariable) -> list[TensorVariable]:
        continuous = [block.value for block in self.blocks if not block.discrete]
        slopes = iter(gradients(scalar, continuous))
        graphs = [pt.zeros(b.shape) if b.discrete else next(slopes) for b in self.blocks]
        return rewritten(graphs) if self.rewritten else graphs

    def _lowered(self, graphs: Sequence[Variable]) -> list[TensorVariable]:
        if self._plain:
            given = {value: with_dims_of(value, plain) for value, plain in self._plain.items()}
            graphs = graph_replace(list(graphs), given, strict=False)
        return as_tensors(graphs)


def function_of(variables: Sequence[Variable], outputs: Sequence[Variable]) -> BatchedFunction:
    """``outputs`` as a function of the values of ``variables``, which may be random ones."""
    inputs = [plain_input(variable) for variable in variables]
    given = {v: with_dims_of(v, plain) for v, plain in zip(variables, inputs, strict=True)}
    replaced = [given.get(v, v) for v in graph_replace(list(outputs), given, strict=False)]
    return BatchedFunction(inputs, as_tensors(replaced))


def _is_pointwise(term: TensorVariable) -> bool:
    return term.owner is not None and isinstance(term.owner.op, PointwiseOp)


class PointFunction:
    """Graphs of a density's value variables, as a function of points."""

    def __init__(self, density: ModelDensity, outputs: Sequence[TensorVariable]) -> None:
        self._density = density
        self.batched = BatchedFunction([block.value for block in density.blocks], outputs)

    @cached_property
    def cost(self) -> float:
        self(np.zeros((1, self._density.dim)))
        return self.batched.cost

    def work(self, n: int) -> float:
        """That of one call with ``n`` points."""
        return n * self.cost + self.batched.overhead

    def __call__(self, points: FloatArray) -> list[NDArray[Any]]:
        results = self.batched(*self._density.split(np.asarray(points, dtype=np.float64)))
        if self._density.blocks:
            return results
        return [np.repeat(result, len(points), axis=0) for result in results]
