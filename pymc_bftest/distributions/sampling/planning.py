"""Reads a model and builds the samplers for its spike-and-slab and nonlocal variables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable as Tensor

from pymc_bftest.distributions.reading import needs_our_step
from pymc_bftest.distributions.sampling.families import check_wrappers, kernel_prior
from pymc_bftest.distributions.sampling.functions import depends_on, free_inputs
from pymc_bftest.distributions.sampling.gaussian import GaussianLikelihood
from pymc_bftest.distributions.sampling.layout import CoefficientLayout
from pymc_bftest.distributions.sampling.local import LocalLikelihood, TrueDensity
from pymc_bftest.distributions.sampling.matrices import MAX_COUPLED
from pymc_bftest.distributions.sampling.sampler import CoefficientSampler, HyperparameterMove
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.model.compat import default_transform
from pymc_bftest.model.editing import with_transforms
from pymc_bftest.model.partitions import SpikeAndSlabVariable, atoms_of, is_indicator
from pymc_bftest.model.shapes import shape_of

#: The most values of other variables, such as an intercept, that are updated jointly with ours.
MAX_JOINTLY_UPDATED = 128
#: Larger hyperparameters are left to NUTS: each element then has few excluded values to hold it.
MAX_HYPERPARAMETER_SIZE = 4

type Own = dict[Tensor, SpikeAndSlabVariable | None]


def build_samplers(model: pm.Model, compile_kwargs: Mapping[str, Any]) -> list[CoefficientSampler]:
    """One sampler for each level: a variable whose prior depends on another is a level below it."""
    atoms = {atom.slab: atom for atom in atoms_of(model)}
    own: Own = {
        rv: atoms.get(rv)
        for rv in model.free_RVs
        if rv in atoms or (needs_our_step(rv) and not is_indicator(rv))
    }
    _check(model, own)
    levels: dict[Tensor, int] = {}

    def level(rv: Tensor) -> int:
        if rv not in levels:
            above = set(ancestors(_prior_inputs(rv, own[rv])))
            parents = [p for p, a in own.items() if p in above or (a and a.indicator in above)]
            levels[rv] = 1 + max(map(level, parents), default=-1)
        return levels[rv]

    return [
        _Planner(model, {rv: own[rv] for rv in own if level(rv) == depth}, compile_kwargs).sampler()
        for depth in sorted(set(map(level, own)))
    ]


def _prior_inputs(rv: Tensor, atom: SpikeAndSlabVariable | None) -> list[Tensor]:
    return [*rv.owner.inputs, *([*atom.indicator.owner.inputs, atom.null] if atom else [])]


def _used_directly(model: pm.Model, atom: SpikeAndSlabVariable, part: Tensor) -> bool:
    """Whether the density sees the indicator or the slab other than through the variable."""
    uses = [*(i for rv in model.basic_RVs for i in rv.owner.inputs), *model.potentials]
    return part in set(ancestors(uses, [atom.variable, *model.basic_RVs]))


def _check(model: pm.Model, own: Own) -> None:
    for rv, atom in own.items():
        check_wrappers(rv)
        transform = model.rvs_to_transforms[rv]
        if transform and type(transform) is not type(default_transform(rv)):
            raise UnsupportedModelError(
                f"'{rv.name}' has the transform '{transform.name}', which the step method for "
                "nonlocal priors cannot follow. Remove it, and set bounds with pm.Truncated."
            )
        if atom and _used_directly(model, atom, rv):
            raise UnsupportedModelError(
                f"The model uses '{rv.name}', whose excluded elements mean nothing. Use "
                f"'{atom.name}' in its place."
            )


class _Planner:
    def __init__(self, model: pm.Model, own: Own, compile_kwargs: Mapping[str, Any]) -> None:
        self.model, self.own, self.options = model, own, compile_kwargs
        self.atoms = [atom for atom in own.values() if atom]
        self.indicators = [atom.indicator for atom in self.atoms]
        self.view = with_transforms(model, {rv: None for rv in own if model.rvs_to_transforms[rv]})
        owners = [*self.view.free_RVs, *self.view.observed_RVs, *self.view.potentials]
        self.terms = dict(zip(owners, self.view.logp(sum=False), strict=True))
        for atom in self.atoms:
            included = self.view.rvs_to_values[atom.indicator].ravel()[atom.groups]
            self.terms[atom.slab] = pt.switch(included, self.terms[atom.slab], 0)

    def sampler(self) -> CoefficientSampler:
        candidates = self._candidates()
        gaussian, joint = self._gaussian(candidates)
        joint = joint if gaussian else candidates
        layout = CoefficientLayout(self.model, self.view, joint, self.own, self.options)
        hyperparameters = self._hyperparameter_move()
        if gaussian and layout.exact:
            return CoefficientSampler(layout, gaussian, None, hyperparameters)
        coefficients = [*joint, *self.own]
        likelihood = [self.terms[child] for child in self._children(coefficients)]
        priors = [self.terms[rv] for rv in coefficients]
        density = TrueDensity(layout, likelihood, priors, self.options)
        quadratic = gaussian or LocalLikelihood(layout, density)
        return CoefficientSampler(layout, quadratic, density, hyperparameters)

    def _children(self, coefficients: Sequence[Tensor]) -> list[Tensor]:
        """The variables and Potentials whose terms the coefficients or the indicators enter."""
        ours = {*coefficients, *self.indicators}
        values = {self.view.rvs_to_values[rv] for rv in ours}
        return [v for v, term in self.terms.items() if v not in ours and depends_on(term, values)]

    def _candidates(self) -> list[Tensor]:
        """Parameters to update jointly: other locations of the same observations, smallest first.

        An intercept that stood still while an uncentred predictor came and went would block it.
        """
        view = self.view
        children = self._children(list(self.own))
        beside = set(free_inputs([self.terms[child] for child in children]))
        parents = set(ancestors([i for rv in view.free_RVs for i in rv.owner.inputs]))
        parents |= set(ancestors([atom.null for atom in self.atoms]))
        sizes = {
            rv: _size(rv)
            for rv in view.free_RVs
            if view.rvs_to_values[rv] in beside and isinstance(rv, Tensor)
            if not (rv in parents or rv in children or rv in self.own or needs_our_step(rv))
            if view.rvs_to_transforms[rv] is None and kernel_prior(rv)
        }
        room = min(MAX_JOINTLY_UPDATED, MAX_COUPLED - sum(map(_size, self.own)))
        ranked = sorted(sizes, key=sizes.__getitem__)
        return ranked[: np.searchsorted(np.cumsum([sizes[rv] for rv in ranked]), room, "right")]

    def _gaussian(self, candidates: list[Tensor]) -> tuple[GaussianLikelihood | None, list[Tensor]]:
        """The exact likelihood, if there is one, with the most candidates that leave it exact."""

        def attempt(joint: list[Tensor]) -> GaussianLikelihood | None:
            coefficients = [*joint, *self.own]
            parts = coefficients, self.indicators, self._children(coefficients)
            try:
                return GaussianLikelihood(self.view, *parts, self.options)
            except UnsupportedModelError:
                return None

        if any(_used_directly(self.model, atom, atom.indicator) for atom in self.atoms):
            return None, []
        if (best := attempt(candidates)) or not candidates:
            return best, candidates
        best = attempt([])
        chosen: list[Tensor] = []
        for candidate in candidates if best else ():
            if found := attempt([*chosen, candidate]):
                best, chosen = found, [*chosen, candidate]
        return best, chosen

    def _hyperparameter_move(self) -> HyperparameterMove | None:
        inputs = [i for atom in self.atoms for i in atom.slab.owner.inputs]
        parents = set(ancestors(inputs, self.view.free_RVs))
        sizes = {
            self.view.rvs_to_values[rv]: _size(rv)
            for rv in self.view.free_RVs
            if rv in parents and rv.dtype[0] == "f" and not needs_our_step(rv)
            if _size(rv) <= MAX_HYPERPARAMETER_SIZE and not rv.owner.op.ndim_supp
        }
        terms = [term for term in self.terms.values() if depends_on(term, sizes)]
        by_name = {value.name: size for value, size in sizes.items()}
        return HyperparameterMove(by_name, terms, self.options) if sizes else None


def _size(rv: Tensor) -> int:
    return int(np.prod(shape_of(rv)))
