"""Batches of draws from a model's prior, with nothing compiled."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Variable
from pytensor.tensor.random.op import RandomVariable
from scipy.stats import qmc

from pymc_bftest.arguments import FloatArray
from pymc_bftest.model import compat
from pymc_bftest.model.batched import BatchedFunction
from pymc_bftest.model.density import ModelDensity, function_of
from pymc_bftest.model.dists import constant, inlined, random_ancestors, random_parents, read_dist
from pymc_bftest.model.families import family_of
from pymc_bftest.model.intervals import Intervals
from pymc_bftest.model.ops import class_name, is_a
from pymc_bftest.model.validity import own_conditions

#: Beyond this many dimensions, Sobol points are no better than random ones.
SOBOL_DIMENSIONS = 32
#: The cost of drawing one value, and of handling one row of results, in array elements.
DRAW_COST, ROW_COST = 50, 100


class _NoGeneratorError(Exception):
    """The variable cannot be drawn in batches."""


class PriorSampler:
    """Evaluates expressions of a model's variables at draws from the prior.

    Transforms are ignored, so a draw may lie outside one's image. Observed variables keep their
    data. A variable that cannot be drawn gets diffuse values, and joins ``guessed``. The draws of
    those in ``ascending`` are sorted, each in its direction.
    """

    def __init__(self, density: ModelDensity, ascending: Mapping[Variable, bool]) -> None:
        self.guessed: set[Variable] = set()
        #: The work done so far, in array elements.
        self.work = 0.0
        self._model, self._ascending = density.model, ascending
        self._blocks = {block.rv: block for block in density.blocks}
        self._functions: dict[Any, tuple[list[Variable], BatchedFunction]] = {}
        #: For each variable, the graphs that draw it, built on first use.
        self._graphs: dict[Any, Any] = {}
        self._widths: dict[Any, int] = {}
        self._intervals = Intervals({})

    def __call__(
        self,
        expressions: Sequence[Variable],
        n: int,
        rng: np.random.Generator,
        *,
        sobol: bool = False,
    ) -> list[NDArray[Any]]:
        """With ``sobol``, the draws are spread evenly, and ``n`` must be a power of two."""
        self._n, self._rng = n, rng
        self._drawn: dict[Variable, NDArray[Any]] = {}
        width = self._widths.get(tuple(expressions), SOBOL_DIMENSIONS) if sobol else 0
        self._uniforms = qmc.Sobol(width, rng=rng).random(n) if width else np.empty((n, 0))
        needed = random_ancestors(expressions, self._model.observed_RVs)
        with np.errstate(all="ignore"):
            for rv in filter(needed.__contains__, self._model.free_RVs):
                self._value(rv)
            results = self._evaluate(expressions)
        self.work += ROW_COST * n
        if sobol:
            self._widths[tuple(expressions)] = width - self._uniforms.shape[1]
        return results

    def _evaluate(self, expressions: Sequence[Variable], given: Any = None) -> list[NDArray[Any]]:
        """``given`` maps the expressions' inputs that are not random variables to their values."""
        key, given = tuple(expressions), given or {}
        if key not in self._functions:
            parents = random_parents(expressions, shapes=True)
            self._functions[key] = parents, function_of([*parents, *given], expressions)
        parents, function = self._functions[key]
        results = function(*map(self._value, parents), *given.values())
        self.work += function.cost * len(results[0])
        return [np.broadcast_to(result, (self._n, *result.shape[1:])) for result in results]

    def _value(self, rv: Variable) -> NDArray[Any]:
        if rv in self._drawn:
            return self._drawn[rv]
        if rv in self._model.observed_RVs:
            [value] = self._evaluate([self._model.rvs_to_values[rv]])
        elif rv in self._blocks:
            value = self._free_value(rv)
        else:
            value = self._draw(rv)
        self.work += DRAW_COST * value.size
        self._drawn[rv] = value
        return value

    def _free_value(self, rv: Variable) -> NDArray[Any]:
        try:
            value = self._guess(rv) if rv in self.guessed else self._draw(rv)
        except _NoGeneratorError:
            self.guessed.add(rv)
            value = self._guess(rv)
        if rv in self._ascending:
            return np.sort(value)[..., :: 1 if self._ascending[rv] else -1]
        return value

    def _guess(self, rv: Variable) -> NDArray[Any]:
        block, transform = self._blocks[rv], self._model.rvs_to_transforms[rv]
        noise = self._rng.normal(size=(self._n, *block.shape))
        if transform is None:
            return (noise > 0).astype(rv.type.dtype) if block.discrete else noise
        if (rv, "guess") not in self._graphs:
            free = block.value.type()
            self._graphs[rv, "guess"] = free, transform.backward(free, *rv.owner.inputs)
        free, guess = self._graphs[rv, "guess"]
        return self._evaluate([guess], {free: noise})[0]

    def _draw(self, rv: Variable) -> NDArray[Any]:
        node = rv.owner
        if isinstance(node.op, OpFromGraph):
            if is_a(node.op, "CustomSymbolicDistRV") and not node.op.inline_logprob:
                raise _NoGeneratorError  # its density is the user's, and may be another
            if node not in self._graphs:
                self._graphs[node] = inlined(node)
            return self._evaluate([self._graphs[node][rv.index]])[0]
        family, plain = family_of(node.op), type(node.op).__module__.startswith("pytensor.")
        if not (
            isinstance(node.op, RandomVariable) and (family.has_generator if family else plain)
        ):
            raise _NoGeneratorError
        return self._draw_basic(rv)

    def _draw_basic(self, rv: Variable) -> NDArray[Any]:
        op, (_, size, *inputs) = rv.owner.op, rv.owner.inputs
        if rv not in self._graphs:
            conditions = [c.holds for c in own_conditions(read_dist(rv), self._intervals)]
            self._graphs[rv] = [constant(v) for v in inputs], conditions
        constants, conditions = self._graphs[rv]
        varying = [v for v, fixed in zip(inputs, constants, strict=True) if fixed is None]
        values = iter(self._evaluate([*varying, *conditions]) if varying else ())
        parameters = [next(values) if fixed is None else fixed for fixed in constants]
        valid = np.all([np.ones(self._n, bool), *values], axis=0)
        if not valid.all():
            # Generators reject a whole batch for one invalid row, so lend it a valid row's values.
            rows = np.where(valid, np.arange(self._n), valid.argmax())
            parameters = [
                p[rows] if c is None else p for p, c in zip(parameters, constants, strict=True)
            ]
        if isinstance(size.type, pt.TensorType):
            shape = tuple(map(int, self._evaluate([size])[0][0]))
        else:
            batches = (
                p.shape[: p.ndim - k] for p, k in zip(parameters, op.ndims_params, strict=True)
            )
            shape = np.broadcast_shapes((self._n, *[1] * op.batch_ndim(rv.owner)), *batches)[1:]
        if (spread := self._from_quantiles(rv, shape)) is not None:
            return spread
        try:
            return np.asarray(op.rng_fn(self._rng, *parameters, (self._n, *shape)), rv.type.dtype)
        except (ValueError, TypeError, RuntimeError) as error:
            raise _NoGeneratorError from error

    def _from_quantiles(self, rv: Variable, shape: tuple[int, ...]) -> NDArray[Any] | None:
        """The variable's quantiles at the next columns of the Sobol points, if there are any."""
        width = prod(shape)
        if not (0 < width <= self._uniforms.shape[1] and rv.type.dtype.startswith("float")):
            return None
        if (rv, "quantile") not in self._graphs:
            level = pt.tensor(dtype="float64", shape=rv.type.shape)
            self._graphs[rv, "quantile"] = level, compat.quantile(rv, level)
        level, quantile = self._graphs[rv, "quantile"]
        if quantile is None:
            return None
        levels, self._uniforms = np.split(self._uniforms, [width], axis=1)
        levels = levels.reshape(self._n, *shape) + 2.0**-31  # never exactly zero
        return self._evaluate([quantile], {level: levels})[0]


def transform_steps(transform: Any) -> list[Any]:
    """The links of a chain of transforms, in order."""
    if class_name(transform) == "ChainedTransform":
        return [step for link in transform.transform_list for step in transform_steps(link)]
    return [] if transform is None else [transform]


def is_ascending(rv: Variable, transform: Any) -> bool | None:
    """The direction of the variable's own values; None unless its transform ends in an ordering."""
    steps = transform_steps(transform)
    if not steps or class_name(steps[-1]) != "Ordered":
        return None
    if not is_a(steps[0], "IntervalTransform"):
        return steps[-1].ascending
    # With an upper bound alone, PyMC orders the distances from it.
    lower, upper = (constant(pt.as_tensor(b)) for b in steps[0].get_a_and_b(rv.owner.inputs)[:2])
    return steps[-1].ascending != bool(np.all(lower == -np.inf) and not np.all(upper == np.inf))


def ordered_sampler(density: ModelDensity) -> PriorSampler:
    """One that sorts every ordered variable. Its draws cover the prior, but may not follow it."""
    found = {rv: is_ascending(rv, t) for rv, t in density.model.rvs_to_transforms.items()}
    return PriorSampler(density, {rv: up for rv, up in found.items() if up is not None})


def prior_points(density: ModelDensity, n: int, rng: np.random.Generator) -> FloatArray:
    """``n`` finite points from the prior, in the unconstrained space, as starts for a search.

    Ordered variables are sorted. A coordinate that the prior cannot give, because the prior is
    improper or the draw is outside its transform's image, is standard normal.
    """
    if not density.blocks:
        return np.empty((n, 0))
    draws = ordered_sampler(density)([block.rv for block in density.blocks], n, rng)
    points = density.unconstrain({b.name: x for b, x in zip(density.blocks, draws, strict=True)})
    return np.where(np.isfinite(points), points, rng.normal(size=points.shape))
