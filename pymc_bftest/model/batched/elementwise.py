"""Elementwise functions, with the rewrites that keep a log density stable and cheap."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from scipy import special

from pymc_bftest.model.batched import special as ours
from pymc_bftest.model.batched.program import Traced, broadcast, traced, with_batch_axis
from pymc_bftest.model.ops import COMPARISONS, class_name

#: By scalar op: those for which PyTensor names no NumPy function, or a slow one.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Clip": lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
    "BetaShapeSlope": ours.beta_shape_slope,
    "Cos": ours.cos,
    "GammaShapeSlope": ours.gamma_shape_slope,
    "Log1mexp": ours.log1mexp,
    "LogAddExp": np.logaddexp,
    "LogNdtr": special.log_ndtr,
    "RoundHalfAwayFromZero": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "Sigmoid": ours.sigmoid,
    "Sin": ours.sin,
    "Softplus": ours.softplus,
    "Switch": ours.switch,
    "TriGamma": lambda x: special.polygamma(1, x),
    "PolyGamma": special.polygamma,
    # The rest are here because rewrites introduce them.
    "Add": np.add,
    "Log": np.log,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Sqr": np.square,
    "Sub": np.subtract,
}

#: Work for one element, where it is far from that of an addition. SciPy's functions cost 25.
COSTS = {"Exp": 2, "Log": 2, "Log1p": 3, "Sigmoid": 4, "Softplus": 7, "Pow": 10, "LogAddExp": 25}
COSTS |= {"Sqrt": 1, "Log1mexp": 7, "Sin": 4, "Cos": 4, "Mod": 8, "IntDiv": 8, "ArcTan2": 3}
COSTS |= dict.fromkeys(["Exp2", "Expm1", "Log2", "Log10", "Tan", "Sinh", "Cosh", "Tanh"], 2)
COSTS |= dict.fromkeys(["ArcSin", "ArcCos", "ArcTan", "ArcSinh", "ArcCosh", "ArcTanh"], 2)
COSTS |= dict.fromkeys(["GammaInc", "GammaIncC", "Owens_t"], 150)
COSTS |= dict.fromkeys(["BetaInc", "GammaShapeSlope", "Ive", "Jv", "Kve", "Hyp2F1"], 300)
COSTS |= dict.fromkeys(["GammaIncInv", "GammaIncCInv", "TriGamma", "PolyGamma"], 300)
COSTS |= {"BetaShapeSlope": 600, "BetaIncInv": 1200}
WIDEST = {"f": np.float64, "i": np.int64, "u": np.int64, "c": np.complex128}
BOUNDS = {"Sigmoid": (0.0, 1.0), "Exp": (0.0, math.inf), "Erfc": (0.0, 2.0), "Erf": (-1.0, 1.0)}


def function_of(scalar_op: Any) -> Callable[..., Any] | None:
    return FUNCTIONS.get(class_name(scalar_op)) or numpy_function_of(scalar_op)


def numpy_function_of(scalar_op: Any) -> Callable[..., Any] | None:
    """The function that PyTensor names for one of its own scalar operations, if any."""
    if not class_name(scalar_op) or not (specification := getattr(scalar_op, "nfunc_spec", None)):
        return None
    module, _, function = specification[0].rpartition(".")
    return getattr(special if module.endswith("special") else np, function, None)


def cast(value: Any, dtype: Any) -> Any:
    """To the widest type of its kind: NumPy would take the log of an int8 in half precision."""
    wide = WIDEST.get(np.dtype(dtype).kind, dtype)
    if value.dtype == wide:
        return value
    if isinstance(value, Traced):
        return Traced(np.ndarray.astype, value, wide)
    return value.astype(wide)


def apply(kind: str, *arguments: Any, function: Callable[..., Any] | None = None) -> Any:
    """The function ``kind`` of traced or constant arrays with equally many axes."""
    function = function or FUNCTIONS[kind]
    if len(arguments) != 2 and isinstance(function, np.ufunc) and function.nin == 2:
        small_first = sorted(arguments, key=lambda a: (isinstance(a, Traced), a.size))
        return reduce(lambda a, b: apply(kind, a, b, function=function), small_first)
    if not traced(arguments):
        return np.asarray(function(*(a[..., None] for a in arguments)))[..., 0]
    shape = np.broadcast_shapes(*(argument.shape for argument in arguments))
    if (simpler := _simplify(kind, *arguments)) is not None:
        return broadcast(simpler, shape)
    from_scipy = getattr(special, getattr(function, "__name__", ""), None) is function
    function = ours.log_gamma if kind == "GammaLn" else function
    cost = math.prod(shape) * COSTS.get(kind, 25 if from_scipy else 0.5)
    result = Traced(function, *map(with_batch_axis, arguments), kind=kind, cost=cost)
    result.bounds = _bounds(kind, *arguments)
    return result


def _simplify(kind: str, *arguments: Any) -> Any:
    """A cheaper or more stable form of the call, or None."""
    match kind, *arguments:
        case ("Log", x):
            return _log(x)
        case ("Log1p", Traced(kind="Neg", arguments=(Traced(kind="Sigmoid", arguments=(x,)),))):
            return apply("Neg", apply("Softplus", x))
        case ("Log1p", Traced(kind="Exp", arguments=(x,))):
            return apply("Softplus", x)
        case ("Neg", Traced(kind="Neg", arguments=(x,))):
            return x
        case ("Sub", one, Traced(kind="Sigmoid", arguments=(x,))) if _all_equal(one, 1):
            return apply("Sigmoid", apply("Neg", x))
        case ("Pow", x, two) if _all_equal(two, 2):
            return apply("Sqr", x)
        case ("Mul" | "TrueDiv" | "Pow", x, one) if _all_equal(one, 1):
            return x
        case ("Mul", one, x) if _all_equal(one, 1):
            return x
        case ("Add" | "Sub", x, zero) if _all_equal(zero, 0):
            return x
        case ("Switch", np.ndarray() as condition, if_true, if_false):
            return _constant_switch(condition.astype(bool), if_true, if_false)
        case (_, Traced() as x, np.ndarray() as limit) if kind in COMPARISONS:
            at_low, at_high = (COMPARISONS[kind](bound, limit) for bound in x.bounds)
            if np.isfinite(x.bounds).any() and np.array_equal(at_low, at_high):
                return np.asarray(at_low)
    return None


def _log(x: Any) -> Any:
    match x:
        case Traced(kind="Exp", arguments=(inner,)):
            return inner
        case Traced(kind="Sigmoid", arguments=(inner,)):
            return apply("Neg", apply("Softplus", apply("Neg", inner)))
        case Traced(kind="Softmax", arguments=(log_softmax,)):
            return log_softmax
        case Traced(kind="Add", arguments=(one, Traced(kind="Exp", arguments=(inner,)))):
            return apply("Softplus", inner) if _all_equal(one, 1) else None
    return None


def _constant_switch(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Observed data choose the branch, so compute one function of the chosen arguments."""
    if condition.all() or not condition.any():
        return if_true if condition.all() else if_false
    match if_true, if_false:
        case (Traced(kind="Neg", arguments=(x,)), _) if x is if_false:
            return apply("Mul", np.where(condition, -1.0, 1.0), x)
        case (_, Traced(kind="Neg", arguments=(x,))) if x is if_true:
            return apply("Mul", np.where(condition, 1.0, -1.0), x)
        case (Traced(kind=kind, arguments=(a,)), Traced(kind=other, arguments=(b,))):
            if kind == other and kind in FUNCTIONS:
                return apply(kind, apply("Switch", condition, a, b))
        case (_, Traced(kind="Sub", arguments=(one, x))) if x is if_true and _all_equal(one, 1):
            signed = apply("Mul", np.where(condition, 1.0, -1.0), x)
            return apply("Add", signed, np.where(condition, 0.0, 1.0))
    return None


def _bounds(kind: str, *arguments: Any) -> tuple[float, float]:
    match kind, *arguments:
        case ("Mul", np.ndarray() as factor, Traced() as x) if factor.size == 1 and factor > 0:
            return x.bounds[0] * factor.item(), x.bounds[1] * factor.item()
    return BOUNDS.get(kind, (-math.inf, math.inf))


def _all_equal(value: Any, number: float) -> bool:
    return isinstance(value, np.ndarray) and bool((value == number).all())
