"""Every use of PyMC's, PyTensor's and Bambi's internals, and every shim between their versions.

After an upgrade of one of them, look here first. The exception is the dispatchers, such as
``_logprob``, on which `distributions` registers its densities in the way that PyMC documents.
"""

import inspect
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

import pymc as pm
import xarray as xr
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import _icdf
from pymc.model import fgraph
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.scalar import float64

from pymc_bftest.model.ops import is_a

# PyTensor's operations


def joined_inputs(op: Op) -> slice:
    """The inputs that a Join or MakeVector joins. PyTensor 3.3 puts a Join's axis before them."""
    return slice(int(is_a(op, "Join") and not hasattr(op, "axis")), None)


def join_axis(op: Op, values: Sequence[Any]) -> int:
    """The axis of a Join or MakeVector whose inputs have ``values``. It may be negative."""
    return int(values[0]) if joined_inputs(op).start else getattr(op, "axis", 0)


def core_node(node: Apply) -> Apply:
    """A Blockwise node's core operation, applied to inputs that have no batch axes."""
    return node.op._create_dummy_core_node(node.inputs)


def with_properties(op: Op, **changes: Any) -> Op:
    return type(op)(**op._props_dict() | changes)


def with_body(op: Any, change: Callable[[list[Variable]], list[Variable]]) -> Op:
    """A Scan whose body's outputs are changed. The body itself is frozen, so it is copied first."""
    inputs = [variable.type() for variable in op.inner_inputs]
    return op.clone_with_inner_graph(FunctionGraph(inputs, change(list(op.fgraph.bind(inputs)))))


class DoublePrecision:
    """A base for scalar operations. PyTensor 3.4 calls the first method, and 3.3 the second."""

    def resolve_dtypes(self, dtypes: Sequence[Any]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return ("float64",) * len(dtypes), ("float64",)

    def output_types_preference(self, *types: Any) -> list[Any]:
        return [float64]


# PyMC's distributions

LKJ_IS_WRONG = tuple(map(int, pm.__version__.split(".")[:2])) < (6, 4)


def lkj_log_constant(eta: float, n: int) -> Variable:
    """The constant that PyMC adds to its LKJ densities, right or wrong."""
    return pm.distributions.multivariate._lkj_normalizing_constant(eta, n)


def is_zero_sum_check(op: Op) -> bool:
    """Whether it is ZeroSumNormal's check of its value, which its transform always passes."""
    # Building that density, to compare the operations, would add 0.1 s of imports to a first call.
    return op.msg in pm.distributions.multivariate.zerosumnormal_logp.__code__.co_consts


def quantile(rv: Variable, level: Variable) -> Variable | None:
    """None if the family has no inverse CDF. ``pm.icdf`` would rewrite the graph to seek one."""
    try:
        return _icdf(rv.owner.op, level, *rv.owner.inputs)
    except NotImplementedError:
        return None


_ONE_SOLVE = threading.Lock()


def solved_by_pymc(op: Op, start: Any, theta: Any) -> tuple[Any, Any]:
    """A `DifferentialEquation`'s path and sensitivities. Raises if its solver gives up."""
    from scipy.integrate import ODEintWarning  # slow to import, and seldom needed

    with _ONE_SOLVE, warnings.catch_warnings(action="error", category=ODEintWarning):
        return op._simulate(start, theta)


def default_transform(rv: Variable) -> Any:
    return _default_transform(rv.owner.op, rv)


def mark(variable: Variable, label: str) -> None:
    """Clones of the variable keep the mark, but a variable that is rebuilt loses it."""
    setattr(variable.tag, label, True)


def is_marked(variable: Variable, label: str) -> bool:
    return hasattr(variable.tag, label)


# Models

#: Marks data in a model's graph. It was renamed in PyMC 6.4.
model_data = getattr(fgraph, "model_data", fgraph.model_named)


def is_pymc_model(thing: object) -> bool:
    """A frozen model is one too, though it is no ``pm.Model``."""
    return isinstance(thing, pm.Model) or is_a(thing, "FrozenModel")


def graph_of(model: pm.Model) -> FunctionGraph:
    """A copy of the model as one graph, without the initial values that PyMC refuses to copy."""
    view = object.__new__(type(model))
    view.__dict__ = model.__dict__ | {"rvs_to_initial_values": dict.fromkeys(model.free_RVs)}
    # PyMC warns against using the original's GP objects with the copy, which we never do.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return fgraph.fgraph_from_model(view)[0]


def empty_like(model: pm.Model) -> pm.Model:
    """A root model with the same name and coordinates, and with its bounds checks on."""
    view = pm.Model(name=model.name, model=None)
    view._coords, view._dim_lengths = dict(model.coords), dict(model.dim_lengths)
    return view


def add_variable(
    view: pm.Model, rv: Variable, transform: Any, value: Variable | None, *, observed: bool
) -> None:
    """Register a variable without changing it. ``value`` is its data, or None for a new input."""
    view.create_value_var(rv, default_transform=None, transform=transform, value_var=value)
    (view.observed_RVs if observed else view.free_RVs).append(rv)
    if not observed:
        view.rvs_to_initial_values[rv] = None


# Bambi


def bambi_draws_as_sampled(model: Any, idata: xr.DataTree) -> xr.DataTree:
    """With the intercepts centred again, and the dropped offsets restored."""
    return model._re_center_intercept(idata)


# What PyMC is doing, as the call stack shows it

#: The packages whose code may fit a model. Any other caller is taken for the user.
LIBRARIES = ("pymc", "pymc_extras", "nutpie")
#: Modules that build a density on behalf of their caller.
DENSITY_BUILDERS = (
    *("pymc.dims", "pymc.distributions", "pymc.logprob", "pymc.model", "pymc.pytensorf"),
    *("pymc.testing", "pymc.tuning.scaling", "pymc.util"),
    *("pymc_extras.distributions", "pymc_extras.model"),
)
#: Code that only reports a density, or that runs once every variable has its step method.
DENSITY_REPORTERS = (
    *("pymc.stats", "pymc.model.core.point_logps", "pymc.model.core.debug"),
    *("pymc.sampling.mcmc._iter_sample", "pymc.sampling.mcmc._mp_sample"),
)
ASSIGNS_STEPS, SMC = "pymc.sampling.mcmc.assign_step_methods", "pymc.smc"
#: What messages call the algorithm in each place.
ALGORITHMS = {
    "pymc.variational": "Variational inference",
    "pymc.tuning.starting": "find_MAP",
    "pymc.sampling.jax": "A JAX sampler",
    "pymc.sampling.mcmc.init_nuts": "NUTS",
    SMC: "sample_smc",
    "nutpie": "nutpie",
    "pymc_extras.inference": "An approximation from pymc-extras",
}


class Caller:
    """A frame of the call stack. ``place`` is its dotted name, or empty outside any package."""

    def __init__(self, frame: FrameType) -> None:
        self._frame, spec = frame, frame.f_globals.get("__spec__")
        self.place = f"{spec.name}.{frame.f_code.co_name}" if spec and spec.parent else ""

    def is_in(self, *places: str) -> bool:
        return any(self.place == place or self.place.startswith(f"{place}.") for place in places)

    @property
    def owner(self) -> Any:
        """The object whose method is running."""
        is_method = "self" in self._frame.f_code.co_varnames[:1]
        return self._frame.f_locals.get("self") if is_method else None

    @property
    def models(self) -> list[pm.Model]:
        return list(filter(is_pymc_model, self._frame.f_locals.values()))

    @property
    def step_variables(self) -> Any:
        """The value variables that a step method's constructor was given, if any."""
        return self._frame.f_locals.get("vars")

    @property
    def nuts_sampler(self) -> str | None:
        """That argument of ``pm.sample``."""
        return self._frame.f_locals.get("nuts_sampler")


def callers() -> Iterator[Caller]:
    """Innermost first."""
    frame = inspect.currentframe()
    while frame is not None and (frame := frame.f_back) is not None:
        yield Caller(frame)


def keep_density_out_of_cache(model: Any) -> bool:
    """Stop a frozen model from caching the density that it is building. False if we cannot."""
    if isinstance(model, pm.Model):
        return True
    caches = vars(model).get("_cache", {})
    # The calls under way hold the old caches, and store their results there.
    caches.update({method: {} for method in caches if "logp" in method})
    return "logp" in caches


def was_interrupted(error: Exception) -> bool:
    """Whether ``pm.sample`` raised this on finding no draws, after it had swallowed a Ctrl-C."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return Caller(frame).is_in("pymc.backends.base._choose_chains")
