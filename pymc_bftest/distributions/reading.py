"""Finds the spike-and-slab and nonlocal variables of a model."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.truncated import TruncatedRV
from pytensor.compile import Mode
from pytensor.compile.ops import ViewOp
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import ancestors, graph_inputs, walk
from pytensor.scalar import Switch
from pytensor.tensor import TensorVariable as Tensor
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.distributions.atom_ops import IndicatorRV, SpikeAndSlabRV, SubsetRV
from pymc_bftest.distributions.nonlocal_ops import NonlocalRV
from pymc_bftest.model.dists import MIXTURES, is_random, random_parents, read_dist
from pymc_bftest.model.ops import is_a
from pymc_bftest.model.shapes import shape_of
from pymc_bftest.model_priors import log_choose

#: Evaluates a small graph at once, with no compilation.
INTERPRETED = Mode("py", "fast_compile")


@dataclass(frozen=True, kw_only=True, eq=False)
class SpikeAndSlabVariable:
    """``variable = switch(indicator.ravel()[groups], slab, null)``.

    Attributes
    ----------
    variable : TensorVariable
        The output of that switch, of which the user's deterministic is a view.
    indicator, slab : TensorVariable
        Its two free variables. Excluded elements of ``slab`` follow their prior.
    groups : ndarray
        Each element's position in the flattened indicator.
    inclusion_prob : TensorVariable or None
        Broadcasts to the indicator. None under a model prior.
    log_model_prior : ndarray or None
        Under a model prior, the log probability of one pattern of each size.
    """

    name: str
    variable: Tensor
    indicator: Tensor
    slab: Tensor
    null: Tensor
    groups: IntArray
    inclusion_prob: Tensor | None
    log_model_prior: FloatArray | None

    @property
    def n_groups(self) -> int:
        return int(self.groups.max(initial=-1)) + 1


@dataclass(frozen=True, kw_only=True, eq=False)
class NonlocalVariable:
    """A free variable whose prior is nonlocal, perhaps truncated. Slabs count.

    Attributes
    ----------
    family : {"moment", "inverse_moment", "exponential_moment"}
    centre, order : TensorVariable
        Each broadcasts to ``rv``. ``order`` is None unless the family is "moment".
    two_sided : bool
        False if constant bounds keep every element on one side of its centre.
    """

    name: str
    rv: Tensor
    family: str
    centre: Tensor
    order: Tensor | None
    two_sided: bool


def spike_and_slab_variables(model: pm.Model) -> list[SpikeAndSlabVariable]:
    """Those whose indicator and slab are both still free, in the model's order."""
    found: dict[Tensor, SpikeAndSlabVariable] = {}
    for variable in model.deterministics:
        node = variable.owner
        while node is not None and isinstance(node.op, ViewOp):
            node = node.inputs[0].owner
        if node is None or not isinstance(getattr(node.op, "scalar_op", None), Switch):
            continue
        included, slab, _ = node.inputs
        indicator = next(
            (rv for rv in ancestors([included], model.free_RVs) if rv in model.free_RVs), None
        )
        if is_indicator(indicator) and slab in model.free_RVs and indicator not in found:
            found[indicator] = _described(variable.name, node.outputs[0], indicator)
    return list(found.values())


def _described(name: str, variable: Tensor, indicator: Tensor) -> SpikeAndSlabVariable:
    included, slab, null = variable.owner.inputs
    shape = shape_of(indicator)
    groups = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    if included is not indicator:
        groups = included.owner.inputs[1].eval(mode=INTERPRETED)
    parameter = indicator.owner.inputs[-1]
    by_size = isinstance(indicator.owner.op, SubsetRV)
    return SpikeAndSlabVariable(
        name=name,
        variable=variable,
        indicator=indicator,
        slab=slab,
        null=null,
        groups=np.asarray(groups, dtype=np.intp),
        inclusion_prob=None if by_size else parameter,
        log_model_prior=parameter.data - log_choose(*shape) if by_size else None,
    )


def nonlocal_variables(model: pm.Model) -> list[NonlocalVariable]:
    """In the model's order. Mixtures with a nonlocal component are not among them."""
    return [found for rv in model.free_RVs if (found := as_nonlocal(rv))]


def as_nonlocal(rv: Tensor) -> NonlocalVariable | None:
    """Read one random variable or ``.dist()``."""
    base, lower, upper = untruncated(rv)
    op = base.owner.op
    if not isinstance(op, NonlocalRV):
        return None
    centre, _, *order = op.dist_params(base.owner)
    return NonlocalVariable(
        name=rv.name,
        rv=rv,
        family=op.name,
        centre=centre,
        order=order[0] if order else None,
        two_sided=not (_always(lower >= centre) or _always(upper <= centre)),
    )


def untruncated(rv: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The law inside a ``pm.Truncated``, with its bounds; any other, with infinite ones."""
    if not isinstance(rv.owner.op, TruncatedRV):
        return rv, pt.constant(-np.inf), pt.constant(np.inf)
    *inputs, lower, upper = rv.owner.inputs
    return rv.owner.op.base_rv_op.make_node(*inputs).default_output(), lower, upper


def is_indicator(rv: Tensor | None) -> bool:
    return rv is not None and isinstance(rv.owner.op, IndicatorRV | SubsetRV)


def our_parts(rv: Tensor) -> list[Tensor]:
    """The laws of ours that a variable is or is built from, whatever wraps them."""

    def is_ours(part: Tensor) -> bool:
        return isinstance(part.owner.op, SpikeAndSlabRV) or as_nonlocal(part) is not None

    def is_other_variable(part: Tensor) -> bool:
        return part not in own and bool(part.name) and is_random(part)

    def inside(part: Tensor) -> list[Tensor]:
        node = part.owner
        if not is_draw(part) or is_ours(part) or isinstance(node.op, RandomVariable):
            return []
        if isinstance(node.op, TruncatedRV):
            return [untruncated(part)[0]]
        if isinstance(node.op, HasInnerGraph):
            inner = node.op.inner_outputs
            own.update(ancestors(inner))  # names in there are not the model's
            return [*node.inputs, *([inner[part.index]] if is_dist(part) else inner)]
        return node.inputs

    def is_draw(part: Tensor) -> bool:
        if part.owner is None or isinstance(part.type, RandomType) or is_other_variable(part):
            return False
        return not isinstance(part.owner.op, Shape | Shape_i)

    def is_dist(part: Tensor) -> bool:
        return isinstance(part.owner.op, SymbolicRandomVariable)

    # The missing part of an imputed variable has the whole, under its name, as an input.
    own = {rv, *(rv.owner.inputs[:1] if is_a(rv.owner.op, "PartialObservedRV") else ())}
    return [part for part in walk([rv], inside) if is_draw(part) and is_ours(part)]


def has_atom(rv: Tensor) -> bool:
    parts = our_parts(rv)
    return is_indicator(rv) or any(isinstance(part.owner.op, SpikeAndSlabRV) for part in parts)


def has_two_sides(rv: Tensor) -> bool:
    """Whether a nonlocal zero may split the variable's prior."""
    sides = [found.two_sided for part in our_parts(rv) if (found := as_nonlocal(part))]
    if not sides or any(sides):
        return any(sides)
    # Another component may lie on the other side.
    return any(part.kind in MIXTURES for part in read_dist(rv).parts())


def needs_our_step(rv: Tensor) -> bool:
    return getattr(rv.tag, "is_slab", False) or has_atom(rv) or has_two_sides(rv)


def variables_of_our_step(model: pm.Model) -> list[Tensor]:
    # A copy of a model, such as a frozen one, may have rebuilt its slabs without their tags.
    slabs = {variable.slab for variable in spike_and_slab_variables(model)}
    return [rv for rv in model.free_RVs if rv in slabs or needs_our_step(rv)]


def hidden_behind(model: pm.Model, value: Tensor) -> list[Tensor]:
    """The variables of a ``value`` that has a density of ours, if none has it as its prior."""
    above = set(ancestors([value]))
    behind = [rv for rv in model.free_RVs if model.rvs_to_values[rv] in above]
    return [] if any(is_indicator(rv) or our_parts(rv) for rv in behind) else behind


def nonlocal_by_potentials(model: pm.Model) -> list[Tensor]:
    """The variables at which a Potential takes a density of ours, less those that our step has."""
    tests = [v for v in ancestors(model.potentials) if hasattr(v.tag, "tests_our_value")]
    behind = random_parents([test.owner.inputs[0] for test in tests])
    return [rv for rv in behind if rv in model.free_RVs and not needs_our_step(rv)]


def lone_indicators(model: pm.Model) -> list[Tensor]:
    """Indicators that ``pm.do`` or ``pm.observe`` has parted from their slab: plain binaries."""
    paired = {variable.indicator for variable in spike_and_slab_variables(model)}
    return [rv for rv in model.free_RVs if is_indicator(rv) and rv not in paired]


def _always(condition: Tensor) -> bool:
    constant = all(isinstance(root, pt.TensorConstant) for root in graph_inputs([condition]))
    return constant and bool(condition.eval(mode=INTERPRETED).all())
