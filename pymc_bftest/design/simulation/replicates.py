"""A model's log likelihood on many data sets at once, with any latent effects integrated out."""

from collections.abc import Callable, Collection, Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from pymc_bftest.arguments import FloatArray
from pymc_bftest.design.simulation.observed import Data, observed_data, observing
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.model.batched import BatchedFunction
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.structure.gaussian import collapse_gaussian


class ReplicatedLikelihood:
    """Maps points over ``columns`` to log likelihoods of shape (point, data set)."""

    def __init__(self, model: pm.Model, datasets: Sequence[Data], latent: Collection[str]) -> None:
        self.density = density = ModelDensity(observing(model, datasets[0]))
        if discrete := [block.name for block in density.blocks if block.discrete]:
            raise UnsupportedModelError(f"'{discrete[0]}' is discrete")
        names = [*(rv.name for rv in model.observed_RVs), *latent]
        reached = set(ancestors([density.terms[name] for name in names]))
        #: The parameters: the free variables that the likelihood depends on, less the latent ones.
        self.blocks = [b for b in density.blocks if b.value in reached and b.name not in latent]
        self.columns = density.columns_of([block.name for block in self.blocks])
        self._evaluate = self._marginal(datasets, latent) if latent else self._direct(datasets)

    def __call__(self, points: FloatArray) -> FloatArray:
        return self._evaluate(self.embed(points))

    def embed(self, points: FloatArray) -> FloatArray:
        full = np.zeros((len(points), self.density.dim))
        full[:, self.columns] = points
        return full

    def _direct(self, datasets: Sequence[Data]) -> Callable[[FloatArray], FloatArray]:
        density, model = self.density, self.density.model
        total = pt.add(0.0, *(density.terms[rv.name].sum() for rv in model.observed_RVs))
        inputs = [model.rvs_to_values[rv] for rv in model.observed_RVs]
        function = BatchedFunction([*inputs, *(block.value for block in density.blocks)], [total])
        stacks = [np.stack([data[rv.name] for data in datasets]) for rv in model.observed_RVs]

        def at(point: FloatArray) -> FloatArray:
            return function(*stacks, *density.split(np.tile(point, (len(datasets), 1))))[0]

        return lambda points: np.array([at(point) for point in points])

    def _marginal(
        self, datasets: Sequence[Data], latent: Collection[str]
    ) -> Callable[[FloatArray], FloatArray]:
        density, model = self.density, self.density.model
        kept = [block.name for block in density.blocks if block.name not in latent]
        outside = [*kept, *(potential.name for potential in model.potentials)]
        prior = density.with_terms({name: density.terms[name] for name in outside})
        unlike = UnsupportedModelError(f"the latent effects {sorted(latent)} are not Gaussian")
        try:
            reductions = [
                collapse_gaussian(ModelDensity(observing(model, data)), keep=kept)
                for data in datasets
            ]
        except UnsupportedModelError as error:
            raise unlike from error
        if density.names_of(columns := reductions[0].kept) != kept:
            raise unlike

        def evaluate(points: FloatArray) -> FloatArray:
            joint = np.array([each.target.log_density(points[:, columns]) for each in reductions])
            return (joint - prior.log_density(points)).T

        return evaluate


def is_start_of(small: pm.Model, large: pm.Model, data: Data) -> bool:
    """Whether ``small`` is ``large`` with fewer observations, as far as one trial point shows."""
    seen = {name: leading(data[name], x.shape) for name, x in observed_data(small).items()}
    few, many = ModelDensity(observing(small, seen)), ModelDensity(observing(large, data))
    point = np.random.default_rng(0).uniform(-0.5, 0.5, (1, many.dim))
    values = {b.name: x[0] for b, x in zip(many.blocks, many.split(point), strict=True)}
    if [block.name for block in few.blocks] != list(values):
        return False

    def likelihoods(density: ModelDensity) -> list[FloatArray]:
        inputs = [block.value for block in density.blocks]
        function = BatchedFunction(inputs, [density.terms[name] for name in seen])
        return function(*(leading(values[b.name], b.shape)[None] for b in density.blocks))

    pairs = zip(likelihoods(few), likelihoods(many), strict=True)
    # A multivariate density has one term for all its observations, and cannot be checked so.
    return all(
        part.ndim == 1 or np.allclose(part, leading(whole, part.shape), equal_nan=True)
        for part, whole in pairs
    )


def leading(array: FloatArray, shape: Sequence[int]) -> FloatArray:
    return np.asarray(array[tuple(slice(length) for length in shape)])
