"""A traced graph: a list of NumPy calls on arrays whose last axis is the batch."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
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
#: Elements in all the arrays that are live at once. A gradient keeps every step of a scan.
LIVE_ELEMENTS = 4 * MAX_BATCH_ELEMENTS


class ShapeVariesError(Exception):
    """An operation's output shape depends on the point, so the graph cannot be batched."""


class Traced:
    """An array that depends on the inputs. Whatever does not is held as a plain value.

    ``example`` is its value at one point. ``kind`` names an elementwise function, for rewrites,
    and ``bounds`` is a range that it never leaves. ``cost`` is the work for one point, and
    ``calls`` counts the calls to NumPy for one batch. If it only reshapes another array, that is
    its ``base``. If it was stacked from others, they are its ``rows``.
    """

    __slots__ = (
        *("arguments", "base", "bounds", "calls", "cost", "example", "function", "kind", "rows"),
    )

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
        self.bounds, self.calls = (-math.inf, math.inf), 1
        self.base: Traced | None = None
        self.rows: list[Any] | None = None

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
    base = value.base or value
    result = Traced(lambda x: x.reshape(*shape, x.shape[-1]), base, cost=0)
    result.base = base
    return result


def row(value: Any, index: int) -> Any:
    if not isinstance(value, Traced):
        return np.asarray(value[index])
    return value.rows[index] if value.rows else Traced(itemgetter(index), value, cost=0)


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
        #: For each step: its function, what fetches its arguments, its address, and what it frees.
        self._steps: list[tuple[Any, ...]] = []
        self._quick_steps: list[tuple[Any, ...]] = []
        needed_later, live, most_live = set(self._results), 0, 1
        kept = _not_writable(inputs, steps)
        for step in reversed(steps):
            read = {address_of(argument): argument for argument in traced(step.arguments)}
            last_read = {at: value for at, value in read.items() if at not in needed_later}
            needed_later.update(last_read)
            rest = address_of(step), tuple(last_read)
            quick = _quick_arguments(step, [v for v in last_read.values() if id(v) not in kept])
            for listed, arguments in [(self._steps, step.arguments), (self._quick_steps, quick)]:
                listed.append((step.function, _fetcher(list(map(address_of, arguments))), *rest))
            live += sum(map(_elements, last_read.values())) - _elements(step)
            most_live = max(most_live, live)
        self._steps.reverse()
        self._quick_steps.reverse()

        sizes = [v.size for v in [*inputs, *steps] if isinstance(v.example, np.ndarray)]
        largest, room = max([1, *sizes]), CHUNK_ELEMENTS // 2  # several arrays are live at once
        self.chunk = 1 if largest > LARGE_ARRAY else max(room // largest, LEAST_CHUNK)
        self.calls = sum(step.calls for step in steps)
        # An unrolled scan has a few large arrays, but its many small ones take the time.
        if (usual := sum(sizes) / max(self.calls + len(inputs), 1)) < largest / 32:
            wanted = int(min(room / max(usual, 1), MAX_BATCH_ELEMENTS / largest))
            self.chunk = wanted if wanted >= max(LEAST_CHUNK, self.chunk) else self.chunk
        self.chunk = max(1, min(self.chunk, LIVE_ELEMENTS // most_live))
        self.releases_lock = largest >= THREADED_ARRAY
        self.cost = 1 + sum(step.cost for step in steps) + self.calls * CALL_COST / self.chunk

    def with_functions(self, function_of: Callable[[Traced], Callable[..., Any]]) -> "Program":
        """A copy that computes each step by another function."""
        other = copy.copy(self)
        pairs = zip(self.steps, self._steps, strict=True)
        other._steps = [(function_of(step), *rest) for step, (_, *rest) in pairs]
        other._quick_steps = other._steps
        return other

    def __call__(self, *arrays: NDArray[Any]) -> list[Any]:
        memory = self._memory.copy()
        memory[: len(arrays)] = arrays
        one_size = len({array.shape[-1] for array in arrays}) == 1
        for function, fetch, result, finished in self._quick_steps if one_size else self._steps:
            memory[result] = function(*fetch(memory))
            for address in finished:  # freed memory is reused while it is still in the cache
                memory[address] = None
        return [memory[address] for address in self._results]


def _fetcher(addresses: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(addresses) > 1:
        return itemgetter(*addresses)
    return itemgetter(slice(addresses[0], addresses[0] + 1) if addresses else slice(0))


def _elements(value: Traced) -> int:
    return value.size if isinstance(value.example, np.ndarray) else 0


def _is_ufunc(step: Traced) -> bool:
    return isinstance(step.function, np.ufunc) and step.function.nin == len(step.arguments)


def _not_writable(inputs: Sequence[Traced], steps: Sequence[Traced]) -> set[int]:
    """The arrays of which a view may be alive. Only a ufunc is known to return none."""
    if not all(traced(step.arguments) for step in steps):  # then some arrays hold a single point
        return set(map(id, [*inputs, *steps]))
    viewed = [argument for step in steps if not _is_ufunc(step) for argument in step.arguments]
    return set(map(id, [*inputs, *viewed]))


def _quick_arguments(step: Traced, finished: list[Traced]) -> Sequence[Any]:
    """A ufunc is twice as fast with bare scalars, and when it writes over a finished argument."""
    if not _is_ufunc(step) or step.function in (np.maximum, np.minimum):
        return step.arguments
    if not any(argument.ndim == step.ndim for argument in traced(step.arguments)):
        return step.arguments
    arguments = [
        a.reshape(()) if type(a) is np.ndarray and a.size == 1 else a for a in step.arguments
    ]
    fitting = [
        v for v in finished if _is_ufunc(v) and (v.shape, v.dtype) == (step.shape, step.dtype)
    ]
    return [*arguments, *fitting[:1]]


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
