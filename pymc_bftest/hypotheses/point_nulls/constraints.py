"""Reduces a point null, however it is written, to linear equations in the free variables."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import linalg, optimize

from pymc_bftest.arguments import FloatArray, IntArray, as_floats
from pymc_bftest.errors import InputError, LimitError, UnsupportedModelError
from pymc_bftest.hypotheses.expressions import Expression, Written
from pymc_bftest.model.null_model import Equations
from pymc_bftest.model.quantities import Quantities, Values

MOST_TESTED_VALUES = 5000
MOST_NONLINEAR = 100
#: A coefficient or a residual below this fraction of the others is rounding error.
RELATIVE_ZERO = 1e-7

type Residuals = Callable[[FloatArray], FloatArray]


def read_null(null: Any, quantities: Quantities, probes: Values) -> tuple[str, Equations]:
    """The null as text and as equations. ``probes`` are prior draws of the free variables."""
    statements, expressions, targets = zip(*_conditions(null, quantities, probes), strict=True)
    statement = ", ".join(dict.fromkeys(statements))
    names = quantities.parents({name for expression in expressions for name in expression.used})
    shapes = {name: probes[name].shape[1:] for name in names}
    _check_variables(statement, names, probes)
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])

    def residuals(x: FloatArray) -> FloatArray:
        free = {k: np.broadcast_to(v[0], (len(x), *v.shape[1:])) for k, v in probes.items()}
        for (name, shape), part in zip(shapes.items(), np.split(x, ends[:-1], axis=1), strict=True):
            free[name] = part.reshape(len(x), *shape)
        pairs = zip(expressions, targets, strict=True)
        return np.hstack([(e(free) - target).reshape(len(x), -1) for e, target in pairs])

    x = np.hstack([probes[name].reshape(len(probes[name]), -1) for name in names])
    x = x[np.isfinite(residuals(x)).all(axis=1)]
    solved = _as_linear(residuals, x) or _as_hyperplane(residuals, x) if len(x) else None
    if solved is None:
        raise UnsupportedModelError(
            f"'{statement}' is not the same as a set of linear equations in the free variables "
            f"({', '.join(names)}), so it names no single null model. State it in terms of them, "
            "or write the null model yourself and use bft.bayes_factor."
        )
    return statement, Equations(shapes, *_row_reduced(statement, *solved))


def as_reported(equations: Equations, quantities: Quantities, example: Values) -> Equations:
    """The same equations in the variables that Bambi reports, which are linear in the model's."""
    if not quantities.aliases.keys() & equations.shapes.keys():
        return equations
    size = len(equations.owners)
    units = {k: np.zeros((size, *v.shape[1:])) for k, v in example.items()} | {
        name: np.eye(size)[:, equations.owners == name].reshape(size, *shape)
        for name, shape in equations.shapes.items()
    }
    images = np.hstack([quantities.evaluate(k, units).reshape(size, -1) for k in equations.shapes])
    slopes = linalg.solve(images, equations.slopes.T).T
    slopes[np.abs(slopes) < RELATIVE_ZERO * np.abs(slopes).max(axis=1, keepdims=True)] = 0
    return Equations(equations.shapes, *_row_reduced("the null", slopes, equations.values))


def _conditions(
    null: Any, quantities: Quantities, probes: Values
) -> list[tuple[str, Expression, FloatArray]]:
    """Each condition's statement, an expression and the value that it must take."""

    def read(written: Written, value: Any, statement: str = "") -> tuple[str, Expression, Any]:
        expression = Expression(written, quantities, probes)
        example = expression(probes)[0]
        target = as_floats(f"The null of '{expression.text}'", value)
        if example.dtype == bool:
            raise InputError(
                f"'{expression.text}' is true or false. For a region use bft.region_test; a "
                "function given to point_null returns the quantities that are zero."
            )
        if hasattr(value, "reindex") and expression.text in quantities.names and example.ndim == 1:
            [labels] = quantities.axes(expression.text, example.shape).values()
            target = as_floats(f"The null of '{written}', by label,", value.reindex(labels))
        if target.shape != example.shape[example.ndim - target.ndim :] and target.size > 1:
            raise InputError(
                f"'{expression.text}' has shape {example.shape}, but its null has {target.shape}."
            )
        shown = f"{target.item():.6g}" if target.size == 1 else str(target.tolist())
        return statement or f"{expression.text} = {shown}", expression, target

    if isinstance(null, Mapping) and null:
        return [read(written, value) for written, value in null.items()]
    if callable(null):
        return [read(null, 0)]
    texts = [null] if isinstance(null, str) else null
    if not isinstance(texts, list | tuple) or not texts or not all(map(_is_equation, texts)):
        raise InputError(
            f"The null must be a dict such as {{'delta': 0}}, equations such as 'a = b', or a "
            f"function that returns contrasts, not {null!r}. For inequalities use bft.region_test."
        )
    conditions = []
    for equation in (part for text in texts for part in re.split(r" and | & ", text)):
        *others, last = re.split(r"==?(?![^\[]*\])", equation)
        conditions += [read(f"({side}) - ({last})", 0, equation.strip()) for side in others]
    return conditions


def _is_equation(text: Any) -> bool:
    if not isinstance(text, str):
        return False
    parts = re.split(r" and | & ", re.sub(r"\[.*?\]", "", text))
    return all("=" in part and not re.search(r"[<>!]", part) for part in parts)


def _check_variables(statement: str, names: list[str], probes: Values) -> None:
    if not names:
        raise InputError(f"'{statement}' involves no free variable, so there is nothing to test.")
    if discrete := [name for name in names if probes[name].dtype.kind != "f"]:
        raise UnsupportedModelError(
            f"'{statement}' involves the discrete '{discrete[0]}', so it has a probability of its "
            "own. Use bft.region_test, or for a SpikeAndSlab prior bft.inclusion."
        )
    if (size := sum(probes[name][0].size for name in names)) > MOST_TESTED_VALUES:
        raise LimitError(
            f"'{statement}' involves variables with {size:,} values in all; the limit is "
            f"{MOST_TESTED_VALUES:,}. Write the null model yourself and use bft.bayes_factor."
        )


def _as_linear(residuals: Residuals, x: FloatArray) -> tuple[FloatArray, FloatArray] | None:
    """The matrix and right-hand side, if the residuals are themselves linear."""
    at_origin, *at_units = residuals(np.eye(x.shape[1] + 1, x.shape[1], -1))
    matrix = (np.array(at_units) - at_origin).T
    size = np.abs(x) @ np.abs(matrix.T) + np.abs(at_origin)
    with np.errstate(invalid="ignore"):
        fits = np.abs(residuals(x) - x @ matrix.T - at_origin) <= RELATIVE_ZERO * size
    return (matrix, -at_origin) if fits.all() and np.isfinite(matrix).all() else None


def _as_hyperplane(residuals: Residuals, x: FloatArray) -> tuple[FloatArray, FloatArray] | None:
    """The same for residuals such as ``z * tau`` or ``a / b - 1``, whose zeros form a plane."""
    typical = x[np.argsort(np.abs(residuals(x)).sum(axis=1))[:64]]
    active = np.flatnonzero(_jacobian(residuals, typical[0], np.arange(x.shape[1])).any(axis=0))
    if not 0 < len(active) <= MOST_NONLINEAR:
        return None
    # Along a column in which every residual is monotone, there is one solution at most.
    signs = np.sign([_jacobian(residuals, point, active) for point in typical])
    monotone = active[(np.ptp(signs, axis=0) == 0).all(axis=0)]
    if not len(monotone):
        return None
    solution = typical[0].copy()
    pivots = monotone[_pivots(_jacobian(residuals, solution, monotone))]

    def along(values: FloatArray) -> FloatArray:
        solution[pivots] = values
        return residuals(solution[None])[0]

    along(optimize.least_squares(along, solution[pivots], xtol=1e-15, ftol=None, gtol=None).x)
    matrix = _jacobian(residuals, solution, np.arange(x.shape[1]))
    if not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix[:, pivots]) < len(pivots):
        return None
    slopes = linalg.lstsq(matrix[:, pivots], matrix)[0]
    spread = np.median(np.abs(x), axis=0)
    slopes[np.abs(slopes) * spread < RELATIVE_ZERO * spread[pivots, None]] = 0
    right = slopes @ solution
    right[np.abs(right) < RELATIVE_ZERO * spread[pivots]] = 0
    on_plane = x.copy()
    on_plane[:, pivots] -= x @ slopes.T - right
    before, after = np.abs(residuals(x)), np.abs(residuals(on_plane))
    fits = after <= 10 * RELATIVE_ZERO * (before + np.median(before, axis=0))
    return (slopes, right) if fits.all() else None


def _jacobian(residuals: Residuals, point: FloatArray, columns: IntArray) -> FloatArray:
    step = 1e-5 * np.maximum(np.abs(point[columns]), 1e-3)
    steps = np.eye(len(point))[columns] * step[:, None]
    return (residuals(point + steps) - residuals(point - steps)).T / (2 * step)


def _pivots(matrix: FloatArray) -> IntArray:
    """As many independent columns as there are."""
    lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
    triangle, order = linalg.qr(matrix / np.where(lengths > 0, lengths, 1), mode="r", pivoting=True)
    return np.sort(order[: (np.abs(np.diag(triangle)) > 1e-10).sum()])


def _row_reduced(
    statement: str, matrix: FloatArray, right: FloatArray
) -> tuple[IntArray, FloatArray, FloatArray]:
    """Independent equations, each solved for a pivot that appears in no other."""
    pivots = _pivots(matrix)
    if not len(pivots):
        raise InputError(f"'{statement}' does not depend on the parameters, so it tests nothing.")
    rows = _pivots(matrix[:, pivots].T)
    solved = linalg.solve(matrix[np.ix_(rows, pivots)], np.column_stack([matrix, right])[rows])
    slopes, values = solved[:, :-1], solved[:, -1] + 0.0  # a zero that prints without a sign
    slopes[np.abs(slopes) < 1e-12] = 0
    if not np.allclose(matrix[:, pivots] @ values, right, atol=1e-9 * np.abs(right).max()):
        raise InputError(f"The conditions in '{statement}' contradict each other.")
    return pivots, slopes, values
