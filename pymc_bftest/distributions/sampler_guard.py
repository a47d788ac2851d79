"""Refuses the ways of fitting a model that would miss an atom or one side of a nonlocal zero.

PyMC does not tell a distribution which algorithm wants its density, and offers no hook by which
to veto one. So when one of our densities is built, the call stack is read instead. The lists in
`compat` say what is allowed, so code that PyMC renames, moves or adds is refused.
"""

from collections.abc import Iterator, Sequence
from itertools import dropwhile
from typing import Any

import pymc as pm
from pymc.step_methods.compound import BlockedStep
from pytensor.graph.basic import Variable

from pymc_bftest.distributions import reading
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.model import compat
from pymc_bftest.model.partitions import atoms_of
from pymc_bftest.results.numbers import listed

PLAIN_SAMPLE = "Call pm.sample() without nuts_sampler, and give any step only other variables."


def check_caller(value: Variable) -> None:
    """Raise if the density now being built, at ``value``, is for an algorithm that would fail."""
    # The innermost frames are those of the density itself.
    model, callers = None, dropwhile(_is_ours, compat.callers())
    for caller in callers:
        judged, owner = caller.is_in(*compat.LIBRARIES), caller.owner
        if judged and model is None and compat.is_pymc_model(owner):
            model = owner
            # A cached density would reach later callers unchecked.
            if not compat.keep_density_out_of_cache(model):
                raise _unknown(f"{type(model).__name__}.logp")
        if _is_ours(caller) or caller.is_in(*compat.DENSITY_REPORTERS):
            return
        if isinstance(owner, BlockedStep) or (
            judged and not caller.is_in(*compat.DENSITY_BUILDERS)
        ):
            _judge(caller, callers, model, value)
            return


def claims(rv: Variable) -> bool:
    """Whether our step takes a variable that PyMC is assigning. Raise if no step could."""
    if reading.needs_our_step(rv):
        return True
    libraries = (caller for caller in compat.callers() if caller.is_in(*compat.LIBRARIES))
    if (model := next((model for caller in libraries for model in caller.models), None)) is None:
        return False
    if rv in reading.nonlocal_by_potentials(model):
        raise _hidden([rv])
    return any(rv is atom.slab for atom in atoms_of(model))


def _is_ours(caller: compat.Caller) -> bool:
    return caller.is_in(__name__.partition(".")[0])


def _judge(
    caller: compat.Caller, outer: Iterator[compat.Caller], model: Any, value: Variable
) -> None:
    """Raise if the algorithm in ``caller`` would move variables that only our step can."""
    if model is None:
        raise _unknown(caller.place)
    lone = reading.lone_indicators(model)
    taken = [rv for rv in reading.variables_of_our_step(model) if rv not in lone]
    hidden = reading.hidden_behind(model, value)
    algorithm = next((name for at, name in compat.ALGORITHMS.items() if caller.is_in(at)), None)
    if isinstance(caller.owner, BlockedStep):
        algorithm, values = type(caller.owner).__name__, caller.step_variables or model.value_vars
        given = {model.values_to_rvs.get(variable, variable) for variable in values}
        taken, hidden = ([rv for rv in each if rv in given] for each in (taken, hidden))
    elif caller.is_in(compat.SMC):
        # Its particles start on both sides of a zero, but its kernels only round indicators.
        taken, hidden = [rv for rv in taken if reading.has_atom(rv)], []
    elif caller.place == compat.ASSIGNS_STEPS:
        sampler = next(outer).nuts_sampler
        algorithm, taken = f"nuts_sampler={sampler!r}", [] if sampler in (None, "pymc") else taken
    if hidden:
        raise _hidden(hidden)
    if taken and algorithm is None:
        raise _unknown(caller.place)
    if taken:
        raise UnsupportedModelError(
            f"{algorithm} cannot be trusted with {listed(rv.name for rv in taken)}: it seldom "
            "moves between an atom and its slab, or between the two sides of a nonlocal prior, so "
            f"its answer could be wrong without a sign of it. {PLAIN_SAMPLE}"
        )


def _hidden(variables: Sequence[Variable]) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{listed(rv.name for rv in variables)} gets a spike-and-slab or nonlocal density from a "
        "hand-written logp or a Potential, where no sampler would find its atom or cross its zero. "
        'Make that the variable\'s own prior, as in bft.Moment("name", ...), and call pm.sample().'
    )


def _unknown(place: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{place} asks for the density of a spike-and-slab or nonlocal prior, and is not known to "
        f"sample one rightly. {PLAIN_SAMPLE} If you did, PyMC {pm.__version__} is newer than this "
        "pymc_bftest can check: upgrade pymc_bftest, or install an earlier PyMC."
    )
