"""The exact quadratic of a likelihood that is Gaussian and linear in the coefficients."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace
from pytensor.tensor import TensorVariable as Tensor
from pytensor.tensor.random.basic import NormalRV
from scipy import sparse

from pymc_bftest.arguments import FloatArray
from pymc_bftest.distributions.sampling.functions import Parameters, State, depends_on
from pymc_bftest.distributions.sampling.kernel import QuadraticLikelihood
from pymc_bftest.distributions.sampling.matrices import gram
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.shapes import shape_of
from pymc_bftest.model.structure.affine import affine_form

#: The most multiplications at each draw for cross products that cannot be computed once.
REBUILD_COST = 1e7


class GaussianLikelihood:
    """Of ``coefficients``, which enter the model through the variables ``children`` alone.

    It raises `UnsupportedModelError` if the likelihood is not of this kind.
    """

    exact = True

    def __init__(
        self,
        view: pm.Model,
        coefficients: Sequence[Tensor],
        indicators: Sequence[Tensor],
        children: Sequence[Tensor],
        compile_kwargs: Mapping[str, Any],
    ) -> None:
        self._density = ModelDensity(view)
        self._size = sum(int(np.prod(shape_of(rv))) for rv in coefficients)
        shared = coefficients, indicators, compile_kwargs
        self._terms = [_GaussianTerm(self._density, child, *shared) for child in children]

    def quadratic(self, state: State) -> QuadraticLikelihood:
        point = np.concatenate([state[b.value.name].ravel() for b in self._density.blocks])
        parts = [term.quadratic(state, point[None].astype(float)) for term in self._terms]
        if len(parts) == 1:
            return parts[0]
        dense = any(len(part.matrix) > 1 for part in parts)
        linear, matrix = np.zeros(self._size), np.zeros((self._size if dense else 1, self._size))
        for part in parts:
            linear += part.linear
            expand = dense and len(part.matrix) == 1
            matrix += part.weight * (np.diag(*part.matrix) if expand else part.matrix)
        return QuadraticLikelihood(linear, matrix, 1.0)


class _GaussianTerm:
    """One observed normal variable."""

    def __init__(
        self,
        density: ModelDensity,
        rv: Tensor,
        coefficients: Sequence[Tensor],
        indicators: Sequence[Tensor],
        compile_kwargs: Mapping[str, Any],
    ) -> None:
        model = density.model
        if rv not in model.observed_RVs or type(rv.owner.op) is not NormalRV:
            raise UnsupportedModelError(f"'{rv.name}' is not an observed normal variable.")
        mu, sigma = density.in_values(rv.owner.op.dist_params(rv.owner))
        if depends_on(sigma, {model.rvs_to_values[each] for each in coefficients}):
            raise UnsupportedModelError(f"The scale of '{rv.name}' depends on a coefficient.")
        all_in = {
            model.rvs_to_values[each]: pt.constant(np.ones(shape_of(each), each.dtype))
            for each in indicators
        }
        residual = graph_replace(mu - model.rvs_to_values[rv], all_in, strict=False)
        self._form = affine_form(density, residual, [each.name for each in coefficients])
        self._sigma = Parameters({"sigma": sigma}, compile_kwargs)
        # The cross products are computed once if all that varies is a scale for all rows and a
        # scale for each column.
        self._fixed = self._form.column_scaling if all(sigma.type.broadcastable) else None
        self._weights = np.ones(1)
        if self._sigma.fixed:
            self._fixed, self._weights = self._form.column_scaling, self._precisions({})
        origin = np.zeros((1, density.dim))
        if self._fixed is None:
            design = self._form.design(origin[0] + 0.5)
            if (np.diff(design.indptr).astype(float) ** 2).sum() > REBUILD_COST:
                raise UnsupportedModelError(f"The design of '{rv.name}' is large and varies.")
            return
        self._gram = gram(self._fixed[0], self._weights)
        self._transposed = sparse.csr_array(self._fixed[0].T)
        self._linear = self._projected(origin) if self._form.constant_offset else None

    def quadratic(self, state: State, point: FloatArray) -> QuadraticLikelihood:
        if self._fixed is None:
            design, weights = self._form.design(point[0]), self._precisions(state)
            linear = design.T @ (-weights * self._form.offset(point)[0])
            return QuadraticLikelihood(linear, gram(design, weights), 1.0)
        weight = 1.0 if self._sigma.fixed else self._sigma(state)["sigma"].item() ** -2.0
        linear = weight * (self._projected(point) if self._linear is None else self._linear)
        if self._form.constant_design:
            return QuadraticLikelihood(linear, self._gram, weight)
        scales = self._fixed[1](point)[0]
        rows = scales if len(self._gram) == 1 else scales[:, None]
        return QuadraticLikelihood(linear * scales, self._gram * scales * rows, weight)

    def _projected(self, point: FloatArray) -> FloatArray:
        return self._transposed @ (-self._weights * self._form.offset(point)[0])

    def _precisions(self, state: State) -> FloatArray:
        sigma = self._sigma(state)["sigma"].astype(float)
        return np.broadcast_to(sigma**-2, self._form.shape).ravel()
