"""A traced graph: a list of NumPy calls on arrays whose last axis is the batch."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: Elements in the largest array of a chunk. Chunks of this size stay in the processor's cache.
CHUNK_ELEMENTS = 2**15
MOST_CHUNK_ELEMENTS = 2**22
#: With fewer points than this in a chunk, inner loops are so short that one at a time is faster.
LEAST_CHUNK = 24
#: Arrays this large amortise the cost of a NumPy call by themselves.
LARGE_ARRAY = 2**13
THREADED_ARRAY = 40_000
#: The cost of one NumPy call, in array elements.
CALL_COST = 1500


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
        self.steps = steps = _in_order(inputs, [*outputs, *also])
        slots = {id(value): slot for slot, value in enumerate([*inputs, *steps])}
        self._memory: list[Any] = [None] * len(slots)

        def slot_of(value: Any) -> int:
            if id(value) not in slots:
                slots[id(value)] = len(self._memory)
                self._memory.append(value)
            return slots[id(value)]

        self._output_slots = [slot_of(output) for output in outputs]
        self._steps = []
        needed_later = set(self._output_slots)
        for step in reversed(steps):
            traced = {slot_of(a) for a in step.arguments if isinstance(a, Traced)}
            arguments = [slot_of(argument) for argument in step.arguments]
            self._steps.append((step.function, arguments, slot_of(step), traced - needed_later))
            needed_later |= traced
        self._steps.reverse()

        arrays = [
            step.example for step in [*inputs, *steps] if isinstance(step.example, np.ndarray)
        ]
        largest = max([1, *(array.size for array in arrays)])
        self.chunk = 1 if largest > LARGE_ARRAY else max(CHUNK_ELEMENTS // largest, LEAST_CHUNK)
        # An unrolled scan has a few large arrays, but its many small ones take the time.
        if (usual := sum(array.size for array in arrays) / max(len(arrays), 1)) < largest / 32:
            wanted = int(min(CHUNK_ELEMENTS / max(usual, 1), MOST_CHUNK_ELEMENTS / largest))
            self.chunk = wanted if wanted >= max(LEAST_CHUNK, self.chunk) else self.chunk
        #: Whether the time goes into long NumPy calls, which other threads can overlap.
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
            memory[result] = function(*[memory[slot] for slot in arguments])
            for slot in finished:  # freed memory is reused while it is still in the cache
                memory[slot] = None
        return [memory[slot] for slot in self._output_slots]


def _in_order(inputs: Sequence[Traced], outputs: Sequence[Any]) -> list[Traced]:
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
