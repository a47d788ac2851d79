"""Refuses the ways of fitting a model that would miss an atom or one side of a nonlocal zero.

PyMC does not tell a distribution which algorithm wants its density, and offers no hook by which
to veto one. So when one of our densities is built, the call stack is read instead. The lists here
say what is allowed, so code that PyMC renames, moves or adds is refused.
"""

import inspect
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

import pymc as pm
from pymc.step_methods.compound import BlockedStep
from pytensor.graph.basic import Variable

from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.results.numbers import quoted

#: The packages whose code is judged. Any other caller is taken for the user.
LIBRARIES = ("pymc", "pymc_extras", "nutpie")
#: Modules that build a density on behalf of their caller, who is judged in their place.
BUILDERS = (
    *("pymc.dims", "pymc.distributions", "pymc.logprob", "pymc.model", "pymc.pytensorf"),
    *("pymc.testing", "pymc.tuning.scaling", "pymc.util"),
    *("pymc_extras.distributions", "pymc_extras.model"),
)
#: Code that only reports a density, or that runs once every variable has its step.
HARMLESS = (
    *("pymc.stats", "pymc.model.core.point_logps", "pymc.model.core.debug"),
    *("pymc.sampling.mcmc._iter_sample", "pymc.sampling.mcmc._mp_sample"),
)
#: It gives our variables to `CoefficientStep`.
ASSIGNS_STEPS = "pymc.sampling.mcmc.assign_step_methods"
OUR_DENSITIES = tuple(f"{__package__}.{name}" for name in ("routes", "atom_ops", "nonlocal_ops"))

#: For the message alone.
TITLES = {
    "pymc.variational": "Variational inference",
    "pymc.tuning.starting": "find_MAP",
    "pymc.sampling.jax": "A JAX sampler",
    "pymc.sampling.mcmc.init_nuts": "NUTS",
    "pymc.smc": "sample_smc",
    "nutpie": "nutpie",
    "pymc_extras.inference": "An approximation from pymc-extras",
}

PLAIN_SAMPLE = "Call pm.sample() without nuts_sampler, and give any step only other variables."


def check_route(value: Variable) -> None:
    """Raise if the density now being built, at ``value``, is for an algorithm that would fail."""
    model, callers = None, _callers()
    for frame in callers:
        place = _place(frame)
        judged, owner = _is_in(place, *LIBRARIES), _owner(frame)
        if judged and model is None and _is_model(owner):
            model = owner
            _keep_out_of_cache(model)
        ours = _is_in(place, "pymc_bftest") and not _is_in(place, *OUR_DENSITIES)
        if ours or _is_in(place, *HARMLESS):
            return
        if isinstance(owner, BlockedStep) or (judged and not _is_in(place, *BUILDERS)):
            _judge(frame, callers, model, value)
            return


def claims(rv: Variable) -> bool:
    """Whether our step takes a variable that PyMC is assigning. Raise if no step could."""
    from pymc_bftest.distributions import reading  # which imports our callers

    frames = (frame for frame in _callers() if _is_in(_place(frame), *LIBRARIES))
    models = (x for frame in frames for x in frame.f_locals.values() if _is_model(x))
    if (model := next(models, None)) is None or reading.needs_our_step(rv):
        return reading.needs_our_step(rv)
    if rv in reading.nonlocal_by_potentials(model):
        raise _hidden([rv])
    return any(rv is variable.slab for variable in reading.spike_and_slab_variables(model))


def _judge(asker: FrameType, outer: Iterator[FrameType], model: Any, value: Variable) -> None:
    from pymc_bftest.distributions import reading

    place, step = _place(asker), _owner(asker)
    if model is None:
        raise _unknown(place)
    lone = reading.lone_indicators(model)
    taken = [rv for rv in reading.variables_of_our_step(model) if rv not in lone]
    hidden = reading.hidden_behind(model, value)
    route = next((title for start, title in TITLES.items() if _is_in(place, start)), None)
    if isinstance(step, BlockedStep):
        route, values = type(step).__name__, asker.f_locals.get("vars") or model.value_vars
        given = {model.values_to_rvs.get(variable, variable) for variable in values}
        taken, hidden = ([rv for rv in each if rv in given] for each in (taken, hidden))
    elif _is_in(place, "pymc.smc"):
        # Its particles start on both sides of a zero, but its kernels only round indicators.
        taken, hidden = [rv for rv in taken if reading.has_atom(rv)], []
    elif place == ASSIGNS_STEPS:
        sampler = next(outer).f_locals.get("nuts_sampler")
        route, taken = f"nuts_sampler={sampler!r}", [] if sampler in (None, "pymc") else taken
    if hidden:
        raise _hidden(hidden)
    if taken and route is None:
        raise _unknown(place)
    if taken:
        raise UnsupportedModelError(
            f"{route} cannot be trusted with {quoted(rv.name for rv in taken)}: it seldom moves "
            "between an atom and its slab, or between the two sides of a nonlocal prior, so its "
            f"answer could be wrong without a sign of it. {PLAIN_SAMPLE}"
        )


def _keep_out_of_cache(model: Any) -> None:
    """A frozen model would hand the density that it is building to later callers, unchecked."""
    if isinstance(model, pm.Model):
        return
    caches = vars(model).get("_cache", {})
    if "logp" not in caches:
        raise _unknown(f"{type(model).__name__}.logp")
    # The calls under way hold the old caches, and store their results there.
    caches.update({method: {} for method in caches if "logp" in method})


def _hidden(variables: Sequence[Variable]) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{quoted(rv.name for rv in variables)} gets a spike-and-slab or nonlocal density from a "
        "hand-written logp or a Potential, where no sampler would find its atom or cross its zero. "
        'Make that the variable\'s own prior, as in bft.Moment("name", ...), and call pm.sample().'
    )


def _unknown(place: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{place} asks for the density of a spike-and-slab or nonlocal prior, and is not known to "
        f"sample one rightly. {PLAIN_SAMPLE} If you did, PyMC {pm.__version__} is newer than this "
        "pymc_bftest can check: upgrade pymc_bftest, or install an earlier PyMC."
    )


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None and (frame := frame.f_back) is not None:
        yield frame


def _place(frame: FrameType) -> str:
    """The function's dotted name if it lies in a package; a script's name says nothing."""
    spec = frame.f_globals.get("__spec__")
    return f"{spec.name}.{frame.f_code.co_name}" if spec and spec.parent else ""


def _is_in(place: str, *names: str) -> bool:
    return any(place == name or place.startswith(f"{name}.") for name in names)


def _owner(frame: FrameType) -> Any:
    return frame.f_locals.get("self") if "self" in frame.f_code.co_varnames[:1] else None


def _is_model(thing: object) -> bool:
    return hasattr(type(thing), "basic_RVs")
