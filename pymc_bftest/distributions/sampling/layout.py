"""The coefficients that one sampler moves, laid out as a vector, and their priors as a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.tensor import TensorVariable as Tensor
from scipy import special, stats

from pymc_bftest.arguments import FloatArray
from pymc_bftest.distributions.sampling import line
from pymc_bftest.distributions.sampling.families import KernelPrior, kernel_prior, log_constant
from pymc_bftest.distributions.sampling.functions import Parameters, State, StateFunction
from pymc_bftest.distributions.sampling.kernel import Groups
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.model.partitions import SpikeAndSlabVariable
from pymc_bftest.model.shapes import shape_of

#: A prior of no known family is proposed from by a proxy: a t with its median and quartiles.
PROXY_PRIOR = stats.t(4)


@dataclass(frozen=True, eq=False)
class VariableSlice:
    """One free variable's place in the vector. ``atom`` is set for the slab of a spike and slab."""

    rv: Tensor
    shape: tuple[int, ...]
    columns: slice
    atom: SpikeAndSlabVariable | None
    dist: KernelPrior | None

    @property
    def name(self) -> str:
        return self.rv.name


class CoefficientLayout:
    """The ``joint`` parameters come first. They belong to NUTS, and only shift with our ``own``.

    ``view`` is ``model`` without transforms on our variables. A *state* is a point of the view.
    """

    def __init__(
        self,
        model: pm.Model,
        view: pm.Model,
        joint: Sequence[Tensor],
        own: Mapping[Tensor, SpikeAndSlabVariable | None],
        compile_kwargs: Mapping[str, Any],
    ) -> None:
        self.view, self.blocks, self.size = view, [], 0
        for rv in (*joint, *own):
            shape = shape_of(rv)
            columns = slice(self.size, self.size + int(np.prod(shape)))
            self.blocks.append(VariableSlice(rv, shape, columns, own.get(rv), kernel_prior(rv)))
            self.size = columns.stop
        self.own = self.blocks[len(joint) :]
        self.first = self.own[0].columns.start
        self.atoms = [(block, block.atom) for block in self.own if block.atom]
        self.exact = all(block.dist for block in self.blocks)
        self.groups = self._groups()
        self._indicator_shapes = [shape_of(atom.indicator) for _, atom in self.atoms]
        self._transforms = {b: t for b in self.own if (t := model.rvs_to_transforms[b.rv])}
        self._forward, self._backward = self._conversions(model, compile_kwargs)
        self._parameters = Parameters(self._parameter_graphs(), compile_kwargs)
        self._drawn = [block for block in self.own if block.atom or not block.dist]
        self._draw = self._drawn and StateFunction([self._draws(b) for b in self._drawn], None)
        self._values: dict[Any, Any] = dict(self._parameters.fixed)
        self._table: tuple[FloatArray, FloatArray] | None = None

    def start_chain(self, rng: np.random.Generator) -> None:
        if self._draw:
            self._draw.seed(rng)

    def state_of(self, point: State) -> State:
        return point | self._backward(point)

    def point_of(self, state: State) -> State:
        converted = self._forward(state)
        natural = {block.name for block in self._transforms}
        return {name: value for name, value in state.items() if name not in natural} | converted

    def read(self, state: State) -> tuple[FloatArray, NDArray[np.bool_]]:
        """The values, and which of them are included."""
        values = np.concatenate([state[block.name].ravel() for block in self.blocks], dtype=float)
        active = np.ones(self.size, dtype=bool)
        for block, atom in self.atoms:
            active[block.columns] = state[atom.indicator.name].ravel()[atom.groups.ravel()]
        return values, active

    def written(self, state: State, values: FloatArray, active: NDArray[np.bool_]) -> State:
        """``state`` with these values and indicators."""
        new = state | {
            b.name: values[b.columns].reshape(b.shape).astype(b.rv.dtype) for b in self.blocks
        }
        for (block, atom), shape in zip(self.atoms, self._indicator_shapes, strict=True):
            indicator = np.empty(atom.n_groups, dtype=atom.indicator.dtype)
            indicator[atom.groups.ravel()] = active[block.columns]
            new[atom.indicator.name] = indicator.reshape(shape)
        return new

    def prior_draw(self, state: State) -> FloatArray:
        """Fresh values from each slab, for the excluded coefficients to take."""
        values = np.zeros(self.size)
        try:
            draws = self._draw(state) if self._draw else []
        except NotImplementedError as error:
            raise UnsupportedModelError(
                f"The prior of one of {[block.name for block in self._drawn]} cannot be drawn "
                "from. Give its CustomDist a random or dist function."
            ) from error
        for block, draw in zip(self._drawn, draws, strict=True):
            values[block.columns] = draw.ravel()
        return values

    def fit_proxy_priors(self, state: State) -> None:
        if self.exact:
            return
        draws = [self.prior_draw(state) for _ in range(100)]
        low, median, high = np.quantile(draws, [0.25, 0.5, 0.75], axis=0)
        scale = np.maximum((high - low) / (2 * PROXY_PRIOR.ppf(0.75)), 1e-100)
        fields = {"loc": median, "scale": scale, "height": PROXY_PRIOR.logpdf(0) - np.log(scale)}
        for block in self.own:
            if not block.dist:
                for field, values in fields.items():
                    self._values[block, field] = values[block.columns].reshape(block.shape)
        self._table = None

    def priors(self, state: State) -> tuple[FloatArray, FloatArray]:
        """The kernel's table of priors, and the nulls. It also updates the groups' prior odds."""
        varying = self._parameters.varying(state)
        self._values |= varying
        if self._table is None or any(field != "prob" for _, field in varying):
            self._table = self._tabulate()
        start = 0
        for (block, atom), shape in zip(self.atoms, self._indicator_shapes, strict=True):
            odds = self.groups.log_odds[start : start + atom.n_groups].reshape(shape)
            odds[...] = special.logit(self._values.get((block, "prob"), 0.5), dtype=float)
            start += atom.n_groups
        return self._table

    def _tabulate(self) -> tuple[FloatArray, FloatArray]:
        fields = (*KernelPrior._fields, "height", "distance", "null")
        columns = np.zeros((len(fields), self.size))
        for block in self.blocks:
            for column, field in zip(columns, fields, strict=True):
                part = column[block.columns].reshape(block.shape)
                part[...] = self._values.get((block, field), 0)
        return line.tabulate(columns), columns[-1]

    def _parameter_graphs(self) -> dict[Any, Tensor]:
        graphs: dict[Any, Tensor] = {}
        for block in self.blocks:
            fields = (block.dist or self._proxy_prior(block))._asdict()
            if block.atom:
                fields["null"] = block.atom.null
                if block.atom.inclusion_prob is not None:
                    fields["prob"] = block.atom.inclusion_prob
                if block.dist:
                    fields["distance"], fields["height"] = log_constant(block.rv, block.dist)
            graphs |= {(block, field): pt.as_tensor(value) for field, value in fields.items()}
        in_values = self.view.replace_rvs_by_values(list(graphs.values()))
        return dict(zip(graphs, in_values, strict=True))

    def _proxy_prior(self, block: VariableSlice) -> KernelPrior:
        dist = KernelPrior(line.STUDENT, shape=PROXY_PRIOR.args[0])
        if block not in self._transforms:
            return dist
        ends = [
            self._transforms[block].backward(pt.full(block.shape, end), *block.rv.owner.inputs)
            for end in (np.float64(-700), np.float64(700))
        ]
        return dist._replace(lower=pt.minimum(*ends), upper=pt.maximum(*ends))

    def _draws(self, block: VariableSlice) -> Tensor:
        parents = {rv: value for rv, value in self.view.rvs_to_values.items() if rv is not block.rv}
        transforms = {rv: self.view.rvs_to_transforms[rv] for rv in parents}
        return replace_rvs_by_values(
            [block.rv], rvs_to_values=parents, rvs_to_transforms=transforms
        )[0]

    def _conversions(self, model: pm.Model, options: Mapping[str, Any]) -> list[Parameters]:
        """Functions from the natural values to the transformed ones, and back."""
        forward, backward = {}, {}
        for block, transform in self._transforms.items():
            name = model.rvs_to_values[block.rv].name
            unconstrained = transform.forward(block.rv, *block.rv.owner.inputs)
            (forward[name],) = self.view.replace_rvs_by_values([unconstrained])
            (backward[block.name],) = model.replace_rvs_by_values([block.rv])
        return [Parameters(forward, options), Parameters(backward, options)]

    def _groups(self) -> Groups:
        members, lengths, family = [], [], []
        widest = max((atom.n_groups for _, atom in self.atoms), default=0)
        log_by_size = np.zeros((len(self.atoms), widest + 1))
        for row, (block, atom) in enumerate(self.atoms):
            members.append(block.columns.start + np.argsort(atom.groups.ravel(), kind="stable"))
            lengths.append(np.bincount(atom.groups.ravel()))
            family += [row] * atom.n_groups
            if atom.log_model_prior is not None:
                log_by_size[row, : atom.n_groups + 1] = atom.log_model_prior
        return Groups(
            members=np.concatenate([*members, np.arange(self.size)], dtype=np.intp),
            starts=np.cumsum(np.concatenate([[0], *lengths, [1] * self.size]), dtype=np.intp),
            log_odds=np.zeros(len(family)),
            family=np.array(family, dtype=np.intp),
            log_by_size=log_by_size,
        )
