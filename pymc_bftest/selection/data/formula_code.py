"""Evaluates the Python in a formula, such as ``np.log(a)``, without running it.

The text may come from a file. So its syntax tree is interpreted here, and only the listed
functions can be called. Whatever sums up a column, such as ``a.mean()`` or a spline's knots, is
computed from the fitted data and kept for new rows.
"""

import ast
import operator
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np
import pandas as pd

from pymc_bftest.errors import InputError
from pymc_bftest.tabular import existing

_SUMMARIES = "all any max mean median min prod quantile std sum var"
_NUMPY = f"""{_SUMMARIES} amax amin argsort around array asarray average clip column_stack cumprod
cumsum digitize float32 float64 int32 int64 interp isclose isin linspace nan_to_num nanmax nanmean
nanmedian nanmin nanstd percentile polyval ptp round select sinc sort unique where"""
_METHODS = f"""{_SUMMARIES} abs add astype between clip count cummax cummin cumsum diff div eq
fillna ge gt isin le lt map mask mod mul ne nunique pow rank replace round shift sub to_numpy
unique where"""
_TEXT_METHODS = "contains endswith len lower replace slice startswith strip upper"
_TRANSFORMS = """C I bs cc center cr cs exp exp10 exp2 hashed lag log log10 log2 poly scale
standardize"""
_CONTRASTS = "SAS custom diff helmert poly sum treatment"
_PATSY_CONTRASTS = "Diff Helmert Poly Sum Treatment"
#: A string, or a name in backticks.
_QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")


def _number(value: Any) -> Any:
    """In arithmetic True is 1, where NumPy would add booleans as "or"."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError("arithmetic needs numbers")
    return value if isinstance(value, int | float) else array.astype(float)


def _truth(value: Any) -> Any:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or not np.isin(array, (0, 1)).all():
        raise TypeError(
            "~, &, | and ^ need True and False, or 0 and 1. Put comparisons in brackets, and write "
            "a power as **."
        )
    return array.astype(bool)


_OPERATORS: dict[type, tuple[Callable[..., Any], Callable[[Any], Any]]] = {
    ast.Add: (operator.add, _number),
    ast.Sub: (operator.sub, _number),
    ast.Mult: (operator.mul, _number),
    ast.Div: (np.divide, _number),
    ast.FloorDiv: (operator.floordiv, _number),
    ast.Mod: (operator.mod, _number),
    ast.Pow: (np.float_power, _number),
    ast.MatMult: (np.matmul, _number),
    ast.USub: (operator.neg, _number),
    ast.UAdd: (operator.pos, _number),
    **dict.fromkeys((ast.Invert, ast.Not), (np.logical_not, _truth)),
    **dict.fromkeys((ast.BitAnd, ast.And), (np.logical_and, _truth)),
    **dict.fromkeys((ast.BitOr, ast.Or), (np.logical_or, _truth)),
    ast.BitXor: (np.logical_xor, _truth),
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda values, among: pd.Series(values).isin(among),
    ast.NotIn: lambda values, among: ~pd.Series(values).isin(among),
}


@cache
def _vocabulary() -> tuple[dict[str, Any], dict[str, Any]]:
    """By name, what may be called, and what may be passed."""
    from formulaic.transforms import TRANSFORMS

    ufuncs = [name for name, value in vars(np).items() if isinstance(value, np.ufunc)]
    contrasts = {f"contr.{name}": getattr(TRANSFORMS["contr"], name) for name in _CONTRASTS.split()}
    contrasts |= {name: TRANSFORMS[name] for name in _PATSY_CONTRASTS.split()}
    functions = {f"np.{name}": getattr(np, name) for name in (*ufuncs, *_NUMPY.split())}
    functions |= {name: TRANSFORMS[name] for name in _TRANSFORMS.split()} | contrasts
    functions |= {"abs": np.abs, "len": len, "max": max, "min": min, "sum": np.sum}
    functions |= {"pow": np.float_power, "round": np.round, "float": float, "int": int}
    constants = {f"np.{name}": getattr(np, name) for name in ("pi", "e", "inf", "nan", "float64")}
    constants |= {kind.__name__: kind for kind in (bool, float, int, str)} | contrasts
    return functions, constants


@dataclass(frozen=True)
class FormulaInput:
    """Columns to compute with. ``memory`` is filled from the first, the fitted, rows."""

    columns: Mapping[str, pd.Series]
    count: int
    memory: dict[Any, Any]


type _Step = Callable[[FormulaInput], Any]


class Code:
    """One factor of a formula. ``label`` is its text, and ``columns`` are those that it reads."""

    def __init__(self, text: str, names: Collection[str], *, is_name: bool) -> None:
        self.columns: list[str] = []
        self._names, self._quoted, self.is_name = names, list[str](), is_name
        self.label = text
        if is_name:
            self._step, self.label = self._column(text), self.columns[0]
            return

        def placeholder(match: re.Match[str]) -> str:
            if match[1]:
                return match[1]
            self._quoted.append(match[2])
            return f" _quoted_{len(self._quoted) - 1}_ "

        try:
            tree = ast.parse(_QUOTED.sub(placeholder, text).strip(), mode="eval").body
            self.label = self._text(tree)
            self._step = self._compile(tree)
        except InputError:
            raise
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise InputError(
                f"{text!r} in the formula could not be read. Put names with spaces or signs in "
                "backticks, as in np.log(`body mass`)."
            ) from error

    def __call__(self, rows: FormulaInput) -> Any:
        value = self._step(rows)
        return pd.Series([value] * rows.count) if np.isscalar(value) else value

    def _text(self, node: ast.AST) -> str:
        return re.sub(
            r"_quoted_(\d+)_", lambda m: f"`{self._quoted[int(m[1])]}`", ast.unparse(node)
        )

    def _find(self, name: str) -> str | None:
        """Python normalises the Unicode of names, and files spell accents in two ways."""
        if name in self._names:
            return name
        normal = unicodedata.normalize("NFKC", name)
        alike = [each for each in self._names if unicodedata.normalize("NFKC", each) == normal]
        return alike[0] if len(alike) == 1 else None

    def _column(self, name: str) -> _Step:
        if (found := self._find(name)) is None:
            raise InputError(
                f"The formula names {name!r}, which the data lack. "
                + existing(name, pd.Index(list(self._names)))
            )
        self.columns.append(found)
        return lambda rows: rows.columns[found]

    def _dotted(self, node: ast.AST) -> str | None:
        if isinstance(node, ast.Name):
            quoted = re.fullmatch(r"_quoted_(\d+)_", node.id)
            return self._quoted[int(quoted[1])] if quoted and self._quoted else node.id
        if isinstance(node, ast.Attribute) and (start := self._dotted(node.value)) is not None:
            return f"{start}.{node.attr}"
        return None

    def _compile(self, node: ast.AST) -> _Step:
        name, constants = self._dotted(node), _vocabulary()[1]
        if name is not None and self._find(name) is not None:
            return self._column(name)
        if name in constants:
            return lambda rows: constants[name]
        match node:
            case ast.Constant(value=value):
                return lambda rows: value
            case ast.Attribute(value=inner, attr="values" | "iloc"):
                return self._compile(inner)
            case ast.Attribute(value=inner, attr="size"):
                return self._applied(np.size, [inner])
            case ast.Name() | ast.Attribute() if name is not None:
                return self._column(name)
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                steps, kind = list(map(self._compile, items)), isinstance(node, ast.Tuple)
                return lambda rows: (tuple if kind else list)(step(rows) for step in steps)
            case ast.Dict(keys=keys, values=values) if None not in keys:
                pairs = [(self._compile(k), self._compile(v)) for k, v in zip(keys, values)]  # type: ignore[arg-type]  # noqa: B905
                return lambda rows: {key(rows): value(rows) for key, value in pairs}
            case ast.Slice(lower=lower, upper=upper, step=step):
                ends = [self._compile(end or ast.Constant(None)) for end in (lower, upper, step)]
                return lambda rows: slice(*(end(rows) for end in ends))
            case ast.Subscript(value=inner, slice=place):
                return self._applied(_item, [inner, place])
            case ast.UnaryOp(op=op, operand=inner):
                function, read = _OPERATORS[type(op)]
                return self._applied(lambda value: function(read(value)), [inner])
            case ast.BinOp(op=op) | ast.BoolOp(op=op) if type(op) in _OPERATORS:
                function, read = _OPERATORS[type(op)]
                parts = node.values if isinstance(node, ast.BoolOp) else [node.left, node.right]
                return self._applied(lambda *values: reduce(function, map(read, values)), parts)
            case ast.Compare(left=left, ops=ops, comparators=rest) if all(
                type(op) in _COMPARISONS for op in ops
            ):
                tests = [_COMPARISONS[type(op)] for op in ops]
                return self._applied(
                    lambda *v: reduce(np.logical_and, map(operator.call, tests, v, v[1:])),
                    [left, *rest],
                )
            case ast.Call():
                return self._call(node)
        raise self._refusal(node)

    def _call(self, node: ast.Call) -> _Step:
        name, functions = self._dotted(node.func), _vocabulary()[0]
        if any(word.arg in (None, "out") or str(word.arg)[0] == "_" for word in node.keywords):
            raise self._refusal(node)
        match node.func, node.args:
            case ast.Name(id="Q"), [ast.Constant(value=str(column))]:
                return self._column(column)
            case _ if name in functions:
                function = functions[name]
                # A further argument of a ufunc is the array to write to.
                if isinstance(function, np.ufunc) and len(node.args) != function.nin:
                    raise InputError(f"{name} takes {function.nin} argument(s): {self.label!r}.")
                return self._applied(function, node.args, node.keywords)
            case ast.Attribute(value=ast.Attribute(value=inner, attr="str"), attr=method), _ if (
                method in _TEXT_METHODS.split()
            ):
                function = lambda text, *a, **k: getattr(_series(text).str, method)(*a, **k)  # noqa: E731
            case ast.Attribute(value=inner, attr=method), _ if method in _METHODS.split():
                function = lambda values, *a, **k: getattr(_series(values), method)(*a, **k)  # noqa: E731
            case _:
                raise self._refusal(node.func)
        return self._applied(function, [inner, *node.args], node.keywords)

    def _applied(self, function: Any, args: list[ast.expr], keywords: Any = ()) -> _Step:
        """A call of ``function``. If it sums up the fitted rows, its value is kept for new ones."""
        steps, key = list(map(self._compile, args)), object()
        named = {word.arg: self._compile(word.value) for word in keywords}
        stateful = getattr(function, "__is_stateful_transform__", False)

        def step(rows: FormulaInput) -> Any:
            if key in rows.memory.get("summaries", ()):
                return rows.memory["summaries"][key]
            first = key not in rows.memory
            state = rows.memory.setdefault(key, {})
            options = {name: each(rows) for name, each in named.items()}
            options |= {"_state": state} if stateful else {}
            value = function(*(each(rows) for each in steps), **options)
            if first and not isinstance(value, dict) and np.shape(value)[:1] != (rows.count,):
                rows.memory.setdefault("summaries", {})[key] = value
            elif type(value) is np.ndarray and value.ndim == 1:
                return pd.Series(value)
            return value

        return step

    def _refusal(self, node: ast.AST) -> InputError:
        return InputError(
            f"A formula cannot use {self._text(node)!r}. It takes operators, NumPy's functions of "
            "numbers, transforms such as C, poly and bs, and methods such as .abs() and .mean(). "
            "Compute anything else as a column of the data."
        )


def _series(values: Any) -> pd.Series:
    """Categories become their values, so that .map() to numbers gives numbers."""
    if isinstance(values, pd.Series) and isinstance(values.dtype, pd.CategoricalDtype):
        return values.astype(object).infer_objects()
    return pd.Series(getattr(values, "__wrapped__", values))


def _item(values: Any, place: Any) -> Any:
    values = getattr(values, "__wrapped__", values)
    return values[place] if isinstance(values, dict) else np.asarray(values)[place]
