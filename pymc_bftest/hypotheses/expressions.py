"""Hypotheses as users write them, in text or as functions, evaluated at batches of draws."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from pymc_bftest.errors import BFTestError, InputError
from pymc_bftest.model.quantities import Quantities, Values
from pymc_bftest.results.numbers import listed

type Written = str | Callable[[Any], Any]

#: Where a function may expect the draws among each variable's axes. ArviZ's layout comes first.
LAYOUTS = (("chain", "draw", ...), ("sample", ...), (..., "sample"))
#: The number of draws at which an expression is tried. No variable is likely to have this length.
EXPRESSION_PROBES = 509


class Expression:
    """Maps the free variables' values to an array with a leading axis over draws.

    Attributes
    ----------
    text : str
        For the report.
    used : set of str
        The variables that it reads.
    """

    def __init__(self, written: Written, quantities: Quantities, probes: Values) -> None:
        self._quantities, self.used = quantities, set[str]()
        if isinstance(written, str):
            self.text, self._evaluate = written.strip(), self._from_text(written)
        elif callable(written):
            name = getattr(written, "__name__", "<lambda>")
            self.text = f"{'f' if name == '<lambda>' else name}(parameters)"
            self._evaluate = self._from_function(written, probes)
        else:
            raise InputError(f"A hypothesis must be a string or a function, not {written!r}.")
        every, few = self(probes), self({name: x[:37] for name, x in probes.items()})
        if not np.allclose(every[:37], few, equal_nan=True):
            raise InputError(
                f"'{self.text}' mixes draws, as a mean over them does. Write it for one draw."
            )

    def __call__(self, free: Values) -> NDArray[Any]:
        with np.errstate(all="ignore"):
            return self._evaluate(free)

    def _read(self, name: str, free: Values) -> NDArray[Any]:
        values = self._quantities.evaluate(name, free)
        self.used.add(name)
        return values

    def _from_text(self, text: str) -> Callable[[Values], NDArray[Any]]:
        references: dict[str, tuple[str, str | None]] = {}

        def placeholder(match: re.Match[str]) -> str:
            key = f"reference_{len(references)}"
            references[key] = match["name"], match["index"]
            return key

        names = "|".join(map(re.escape, sorted(self._quantities.names, key=len, reverse=True)))
        pattern = rf"(?<![\w.])(?P<name>{names})(?!\w)(?:\[(?P<index>(?:[^\[\]]|\[[^\]]*\])*)\])?"
        formula = re.sub(pattern, placeholder, text.strip())
        for word in re.findall(r"(?<![\w.])[^\W\d]\w*(?!\w|\()", formula):
            if word not in (*references, "and", "or", "not"):
                self._quantities.require(word)
        if not references:
            raise InputError(f"'{text}' names no variable of the model.")

        def evaluate(free: Values) -> NDArray[Any]:
            # With the draws last, a scalar broadcasts against an array.
            arrays = {k: np.moveaxis(self._part(*v, free), 0, -1) for k, v in references.items()}
            try:
                result = pd.eval(formula, engine="python", local_dict=arrays, global_dict={})
                return np.moveaxis(result, -1, 0)
            except (SyntaxError, ValueError, TypeError, NotImplementedError, NameError) as error:
                raise InputError(
                    f"'{text}' cannot be read ({error}). Use arithmetic, comparisons, and, or, "
                    "abs, exp, log and sqrt, or pass a function."
                ) from error

        return evaluate

    def _part(self, name: str, index: str | None, free: Values) -> NDArray[Any]:
        values = self._read(name, free)
        if index is None:
            return values
        axes = self._quantities.axes(name, values.shape[1:])
        keys = [index] if len(axes) == 1 else index.split(",")
        if len(keys) != len(axes):
            raise InputError(
                f"'{name}' has {len(axes)} dimension(s), so {name}[{index}] is not valid."
            )
        places = (_position(name, *pair) for pair in zip(keys, axes.values(), strict=True))
        return values[(slice(None), *places)]

    def _from_function(
        self, function: Callable[[Any], Any], probes: Values
    ) -> Callable[[Values], NDArray[Any]]:
        def evaluate(free: Values, layout: tuple[Any, ...]) -> NDArray[Any]:
            n = len(next(iter(free.values())))
            result = function(_LazyVariables(self, free, layout))
            parts = result if isinstance(result, list | tuple) else [result]
            return np.hstack([_by_draw(part, layout, n) for part in parts])

        problems = []
        for layout in LAYOUTS:
            try:
                evaluate(probes, layout)
                return lambda free: evaluate(free, layout)
            except BFTestError:
                raise
            except (IndexError, KeyError, TypeError, ValueError, AttributeError) as error:
                problems.append(error)
        raise InputError(
            f"'{self.text}' failed ({problems[0]}). It gets each variable as a DataArray with "
            "dimensions (chain, draw, ...) and must keep the first two. Pick elements with "
            ".sel() or [..., 0], and join conditions with & and |."
        ) from problems[0]


class _LazyVariables(Mapping[str, xr.DataArray]):
    """What a user's function gets. A Deterministic is computed only if it is asked for."""

    def __init__(self, expression: Expression, free: Values, layout: tuple[Any, ...]) -> None:
        self._expression, self._free, self._layout = expression, free, layout

    def __getitem__(self, name: str) -> xr.DataArray:
        values = self._expression._read(name, self._free)
        axes = self._expression._quantities.axes(name, values.shape[1:])
        over_draws = [dim for dim in self._layout if dim is not ...]
        values = values[None] if "chain" in over_draws else values
        return xr.DataArray(values, axes, [*over_draws, *axes]).transpose(*self._layout)

    def __getattr__(self, name: str) -> xr.DataArray:
        return self[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._expression._quantities.names)

    def __len__(self) -> int:
        return len(self._expression._quantities.names)


def _by_draw(result: Any, layout: tuple[Any, ...], n: int) -> NDArray[Any]:
    """Shape (n, k), or a ValueError if the function lost the axes of the draws."""
    array = np.asarray(result.transpose(*layout) if isinstance(result, xr.DataArray) else result)
    array = np.moveaxis(array, -1, 0) if layout[0] is ... else array
    expected = (1, n) if "chain" in layout else (n,)
    if array.shape[: len(expected)] != expected:
        raise ValueError(f"its result has shape {array.shape}, not one value a draw")
    return array.reshape(n, -1)


def _position(name: str, key: str, labels: pd.Index) -> int | slice:
    """A label, as ArviZ prints it; or else, unless the labels are numbers, a position."""
    key, known = key.strip().strip("'\""), [str(label) for label in labels]
    if key in known:
        return known.index(key)
    if key == ":":
        return slice(None)
    by_position = labels.dtype.kind not in "iuf" or isinstance(labels, pd.RangeIndex)
    if by_position and re.fullmatch(r"-?\d+", key) and -len(known) <= int(key) < len(known):
        return int(key)
    raise InputError(f"'{name}' has no element {key!r}. Its labels there are {listed(known)}.")
