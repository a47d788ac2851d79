"""Refuses the ways of fitting a model that would miss an atom or one side of a nonlocal zero.

PyMC does not tell a distribution which algorithm wants its density, and offers no hook by which
to veto one. So when one of our densities is built for a model, the call stack is read instead.
"""

import inspect
from collections.abc import Iterator
from types import FrameType

import pymc as pm
from pymc.step_methods.compound import BlockedStep

from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.results.numbers import quoted

#: By the start of a module's name.
REFUSED = {
    "pymc.variational": "Variational inference",
    "pymc.tuning.starting": "find_MAP",
    "pymc.sampling.jax": "A JAX sampler",
    "nutpie": "nutpie",
    "pymc_extras.inference": "An approximation from pymc-extras",
}

PLAIN_SAMPLE = "Call pm.sample() without nuts_sampler, and give any step only other variables."


def check_route() -> None:
    """Raise if the density now being built is for an algorithm that cannot sample it."""
    from pymc_bftest.distributions import reading  # which imports our caller

    frames = list(_callers())
    model = next((_owner(frame) for frame in frames if _is_model_logp(frame)), None)
    if model is None:
        return
    lone = reading.lone_indicators(model)
    claimed = [rv for rv in model.free_RVs if reading.needs_our_step(rv) and rv not in lone]
    for frame in frames:
        route, taken = _route(frame), claimed
        if _is_foreign_step(frame):
            values = frame.f_locals.get("vars") or model.value_vars
            route = type(_owner(frame)).__name__
            taken = [rv for rv in claimed if rv in values or model.rvs_to_values[rv] in values]
            frames.clear()  # outer constructors hold the same variables, or none yet
        if _module(frame).startswith("pymc.smc"):
            # Its particles start on both sides of a zero, but its kernels only round indicators.
            route, taken = "sample_smc", [rv for rv in claimed if reading.is_indicator(rv)]
        if route and taken:
            names = quoted(rv.name for rv in taken)
            raise UnsupportedModelError(
                f"{route} cannot be trusted with {names}: it seldom moves between an atom and "
                "its slab, or between the two sides of a nonlocal prior, so its answer could be "
                f"wrong without a sign of it. {PLAIN_SAMPLE}"
            )


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


def _owner(frame: FrameType) -> pm.Model | BlockedStep:
    return frame.f_locals.get("self")


def _is_model_logp(frame: FrameType) -> bool:
    return frame.f_code.co_name == "logp" and isinstance(_owner(frame), pm.Model)


def _is_foreign_step(frame: FrameType) -> bool:
    in_constructor = frame.f_code.co_name == "__init__" and isinstance(_owner(frame), BlockedStep)
    return in_constructor and _module(frame).startswith("pymc.")


def _route(frame: FrameType) -> str | None:
    module = _module(frame)
    if module == "pymc.sampling.mcmc" and frame.f_code.co_name == "init_nuts":
        return "NUTS"
    if module == "pymc.sampling.mcmc" and frame.f_code.co_name == "sample":
        sampler = frame.f_locals.get("nuts_sampler")
        return None if sampler in (None, "pymc") else f"nuts_sampler={sampler!r}"
    return next((route for start, route in REFUSED.items() if module.startswith(start)), None)
