"""Draws data from a model with PyMC's generators."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.shape_utils import change_dist_size
from pytensor.compile import Mode
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Variable, clone_get_equiv
from pytensor.graph.traversal import ancestors, graph_inputs, io_toposort
from pytensor.tensor.random.type import RandomType

from pymc_bftest.arguments import FloatArray, as_floats
from pymc_bftest.audit.model_audit import Audit
from pymc_bftest.audit.restrictions import LinkedRestrictions
from pymc_bftest.design.simulation.observed import Data
from pymc_bftest.errors import ImproperPriorError, InputError, LimitError, UnsupportedModelError
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.dists import inlined
from pymc_bftest.model.shapes import shape_of

#: Draws from a restricted prior among which one must be allowed.
MOST_TRIES = 10_000


class RandomFunction:
    """Random graphs as a function of a generator, even those that `PriorSampler` cannot draw."""

    def __init__(self, outputs: Sequence[Variable]) -> None:
        outputs = _unwrapped(list(outputs))
        sources = {v: v.type() for v in graph_inputs(outputs) if isinstance(v.type, RandomType)}
        self._count = len(sources)
        self._function = pytensor.function(
            list(sources.values()), _substituted(outputs, sources), mode=Mode("py", None)
        )

    def __call__(self, rng: np.random.Generator) -> list[NDArray[Any]]:
        with np.errstate(all="ignore"):
            return self._function(*rng.spawn(self._count))


def drawer(dist: Variable) -> Callable[[np.random.Generator, int], FloatArray]:
    """Draws from a scalar ``.dist()``."""
    if dist.type.ndim:
        raise InputError("truth must be the distribution of one number, not of an array.")
    return lambda rng, size: RandomFunction([change_dist_size(dist, size)])(rng)[0]


class Simulator:
    """Draws a model's observed variables, with the variables in ``given`` held at their values.

    The prior is the one that the evidence uses: within its orderings and bounds.
    """

    def __init__(self, audit: Audit, given: Mapping[str, Any]) -> None:
        model = audit.model
        held = {model[name]: _constant_like(model[name], value) for name, value in given.items()}
        reached = set(ancestors(model.observed_RVs, blockers=held))
        if unused := sorted(given.keys() - effective(model, given)):
            raise InputError(
                f"truth sets '{unused[0]}', which has no effect on the data once the rest of it "
                "is set. Leave it out, or leave out the variables that it governs."
            )
        every = audit.restrictions(ModelDensity(model), np.random.default_rng(0))
        given_rvs = [*held, *model.observed_RVs]
        needed = reached.intersection(model.free_RVs).difference(held)
        prior = LinkedRestrictions([r for r in every if r.rv not in held], needed, given_rvs)
        if unbounded := [r.name for r in prior.weighting if not r.bounded]:
            raise UnsupportedModelError(
                f"The Potential '{unbounded[0]}' reweights the prior, which then cannot be "
                "drawn from. Set its variables in truth, or write it as a distribution."
            )
        free = [rv for rv in model.free_RVs if rv in prior.variables]
        for rv in (*free, *model.observed_RVs):
            _require_generator(audit, rv)
            if rv in prior.ascending:
                [draw] = _substituted([rv], held)
                draw = draw.sort()[..., :: 1 if prior.ascending[rv] else -1]
                held[rv] = rv.type.filter_variable(draw)
        #: The free variables that the data depend on and that come from their priors.
        self.drawn = [rv.name for rv in free]
        self._observed, self._restricted = (
            [v.name for v in model.observed_RVs],
            bool(prior.weighting),
        )
        outputs = [prior.log_weight, *free, *model.observed_RVs]
        self._draw = RandomFunction(_substituted(outputs, held))

    def __call__(self, rng: np.random.Generator) -> tuple[Data, Data]:
        """The drawn parameters, and the data."""
        for _ in range(MOST_TRIES):
            try:
                log_weight, *values = self._draw(rng)
            except ValueError:  # a generator met a parameter that the restricted prior excludes
                if self._restricted:
                    continue
                raise
            if log_weight == 0:
                drawn = dict(zip([*self.drawn, *self._observed], values, strict=True))
                return {name: drawn.pop(name) for name in self.drawn}, drawn
        raise LimitError(
            f"None of {MOST_TRIES:,} draws of {self.drawn} met the prior's restrictions. Set the "
            "restricted variables in truth, or build the restriction into their distributions."
        )


def effective(model: pm.Model, given: Mapping[str, Any]) -> dict[str, Any]:
    """The given values, less those that reach the data only through the others."""
    reached = set(ancestors(model.observed_RVs, blockers=[model[name] for name in given]))
    return {name: value for name, value in given.items() if model[name] in reached}


def _require_generator(audit: Audit, rv: Variable) -> None:
    dist = audit.dists[rv]
    if dist.improper or rv in audit.shared:
        raise ImproperPriorError(
            f"'{rv.name}' has an improper prior, which cannot be drawn from. In a design, set it "
            "in truth; to calibrate, give it a proper prior."
        )
    if any(part.family and not part.family.has_generator for part in dist.parts()):
        raise UnsupportedModelError(
            f"PyMC cannot draw '{rv.name}' from its {dist.name} distribution correctly. Set it in "
            "truth, or write it as a multivariate normal."
        )


def _constant_like(variable: Variable, value: Any) -> Variable:
    array, shape = as_floats(f"truth['{variable.name}']", value), shape_of(variable)
    typed = array.astype(variable.type.dtype)
    try:
        if not np.allclose(typed, array):
            raise ValueError("it must hold whole numbers")
        return variable.type.filter_variable(pt.constant(np.broadcast_to(typed, shape).copy()))
    except ValueError as error:
        raise InputError(
            f"truth['{variable.name}'] does not fit that variable, of shape {shape} and type "
            f"{variable.type.dtype}. Give one value, or one for each element."
        ) from error


def _substituted(graphs: Sequence[Variable], given: Mapping[Variable, Variable]) -> list[Variable]:
    """A copy with replacements, which are not themselves searched."""
    copies = clone_get_equiv(list(given), graphs, False, False, memo=dict(given))
    return [copies[graph] for graph in graphs]


def _unwrapped(graphs: list[Variable]) -> list[Variable]:
    """With wrapped graphs written out, since each would be compiled."""
    while node := next((n for n in io_toposort([], graphs) if isinstance(n.op, OpFromGraph)), None):
        graphs = _substituted(graphs, dict(zip(node.outputs, inlined(node), strict=True)))
    return graphs
