"""A traced graph: a list of NumPy calls on arrays whose last axis is the batch."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pymc_bftest.numerics.machine import CALL_COST, CHUNK_ELEMENTS, MAX_BATCH_ELEMENTS

#: With fewer points than this in a chunk, inner loops are so short that one at a time is faster.
LEAST_CHUNK = 24
#: Arrays this large amortise the cost of a NumPy call by themselves.
LARGE_ARRAY = 2**13
#: Calls on arrays this large run so long without Python's lock that threads can overlap them.
THREADED_ARRAY = 40_000


class ShapeVariesError(Exception):
    """An operation's output shape depends on the point, so the graph cannot be batched."""


class Traced:
    """An array that depends on the inputs. Whatever does not is held as a plain value.

    ``example`` is its value at one point. ``kind`` names an elementwise function, for rewrites,
    and ``bounds`` is a range that it never leaves. ``cost`` is the work for one point.
    """

    __slots__ = ("arguments", "bounds", "cost", "example", "function", "kind")

    def __init__(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        kind: str = "",
        cost: float | None = None,
    ) -> None:
        self.function, self.arguments, self.kind = function, arguments, kind
        self.example: Any = function(
            *(a.example if isinstance(a, Traced) else a for a in arguments)
        )
        self.cost = np.size(self.example) if cost is None else cost
        self.bounds = (-math.inf, math.inf)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.example.shape[:-1]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.example.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.example.dtype


def placeholder(value: NDArray[Any]) -> Traced:
    return Traced(lambda: value[..., None], cost=0)


def traced(values: Iterable[Any]) -> list[Traced]:
    return [value for value in values if isinstance(value, Traced)]


def with_batch_axis(value: Any) -> Any:
    return value if isinstance(value, Traced) else np.asarray(value)[..., None]


def broadcast(value: Any, shape: tuple[int, ...]) -> Any:
    if value.shape == shape:
        return value
    if not isinstance(value, Traced):
        return np.broadcast_to(value, shape)
    return Traced(lambda x: np.broadcast_to(x, (*shape, x.shape[-1])), value, cost=0)


def reshape(value: Any, shape: tuple[int, ...]) -> Any:
    if value.shape == shape:
        return value
    if not isinstance(value, Traced):
        return value.reshape(shape)
    return Traced(lambda x: x.reshape(*shape, x.shape[-1]), value, cost=0)


def batch_size(arrays: Sequence[NDArray[Any]]) -> int:
    return max(array.shape[-1] for array in arrays)


class Program:
    """The steps that lead from ``inputs`` to ``outputs`` and to ``also``, and no others."""

    def __init__(
        self, inputs: Sequence[Traced], outputs: Sequence[Any], also: Sequence[Traced] = ()
    ) -> None:
        self.outputs = outputs
        self.steps = steps = _topological_order(inputs, [*outputs, *also])
        addresses = {id(value): address for address, value in enumerate([*inputs, *steps])}
        self._memory: list[Any] = [None] * len(addresses)

        def address_of(value: Any) -> int:
            if id(value) not in addresses:
                addresses[id(value)] = len(self._memory)
                self._memory.append(value)
            return addresses[id(value)]

        self._results = [address_of(output) for output in outputs]
        self._steps = []
        needed_later = set(self._results)
        for step in reversed(steps):
            read = set(map(address_of, traced(step.arguments)))
            arguments = [address_of(argument) for argument in step.arguments]
            self._steps.append((step.function, arguments, address_of(step), read - needed_later))
            needed_later |= read
        self._steps.reverse()

        sizes = [v.size for v in [*inputs, *steps] if isinstance(v.example, np.ndarray)]
        largest, room = max([1, *sizes]), CHUNK_ELEMENTS // 2  # several arrays are live at once
        self.chunk = 1 if largest > LARGE_ARRAY else max(room // largest, LEAST_CHUNK)
        # An unrolled scan has a few large arrays, but its many small ones take the time.
        if (usual := sum(sizes) / max(len(sizes), 1)) < largest / 32:
            wanted = int(min(room / max(usual, 1), MAX_BATCH_ELEMENTS / largest))
            self.chunk = wanted if wanted >= max(LEAST_CHUNK, self.chunk) else self.chunk
        self.releases_lock = largest >= THREADED_ARRAY
        self.cost = 1 + sum(step.cost + CALL_COST / self.chunk for step in steps)

    def with_functions(self, function_of: Callable[[Traced], Callable[..., Any]]) -> "Program":
        """A copy that computes each step by another function."""
        other = copy.copy(self)
        pairs = zip(self.steps, self._steps, strict=True)
        other._steps = [(function_of(step), *rest) for step, (_, *rest) in pairs]  # type: ignore[misc]
        return other

    def __call__(self, *arrays: NDArray[Any]) -> list[Any]:
        memory = self._memory.copy()
        memory[: len(arrays)] = arrays
        for function, arguments, result, finished in self._steps:
            memory[result] = function(*[memory[address] for address in arguments])
            for address in finished:  # freed memory is reused while it is still in the cache
                memory[address] = None
        return [memory[address] for address in self._results]


def _topological_order(inputs: Sequence[Traced], outputs: Sequence[Any]) -> list[Traced]:
    seen = {id(value) for value in inputs}
    order = []
    stack = [(output, False) for output in outputs]
    while stack:
        value, arguments_done = stack.pop()
        if arguments_done:
            order.append(value)
        elif isinstance(value, Traced) and id(value) not in seen:
            seen.add(id(value))
            stack += [(value, True), *((argument, False) for argument in value.arguments)]
    return order
