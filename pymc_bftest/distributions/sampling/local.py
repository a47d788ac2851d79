"""The model's own density in the coefficients, and a quadratic fitted to it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError, grad
from pytensor.tensor import TensorVariable as Tensor

from pymc_bftest.arguments import FloatArray
from pymc_bftest.distributions.sampling import matrices
from pymc_bftest.distributions.sampling.functions import State, StateFunction, free_inputs, total
from pymc_bftest.distributions.sampling.kernel import QuadraticLikelihood
from pymc_bftest.distributions.sampling.layout import CoefficientLayout


class Evaluation(NamedTuple):
    """The gradients are None for a model that has none."""

    log_likelihood: float
    log_prior: float
    likelihood_gradient: FloatArray | None = None
    prior_gradient: FloatArray | None = None

    @property
    def log_density(self) -> float:
        return self.log_likelihood + self.log_prior


class TrueDensity:
    """The terms that the coefficients enter, and the priors of the included ones."""

    def __init__(
        self,
        layout: CoefficientLayout,
        likelihood_terms: Sequence[Tensor],
        prior_terms: Sequence[Tensor],
        compile_kwargs: Mapping[str, Any],
    ) -> None:
        values = [layout.view.rvs_to_values[block.rv] for block in layout.blocks]
        outputs = [total(likelihood_terms), total(prior_terms)]
        ours = {value.name for value in values} | {a.indicator.name for _, a in layout.atoms}
        self.has_other_inputs = any(v.name not in ours for v in free_inputs(outputs[:1]))
        try:
            slopes = [grad(output, values, disconnected_inputs="ignore") for output in outputs]
        except (NotImplementedError, NullTypeGradError):
            slopes = []
        self.differentiable = bool(slopes)
        outputs += [pt.concatenate([part.ravel() for part in parts]) for parts in slopes]
        self._function = StateFunction(outputs, compile_kwargs)

    def __call__(self, state: State) -> Evaluation:
        log_likelihood, log_prior, *gradients = self._function(state)
        return Evaluation(float(log_likelihood), float(log_prior), *gradients)


class LocalLikelihood:
    """A quadratic about a point that is fixed in tuning.

    Its curvature is a difference over one posterior standard deviation, which also smooths kinks.
    As the other variables move, its slope and the overall size of its curvature follow them.
    """

    exact = False

    def __init__(self, layout: CoefficientLayout, density: TrueDensity) -> None:
        self._layout, self._density = layout, density
        self._all_in = np.ones(layout.size, dtype=bool)

    def fit(self, state: State, anchor: FloatArray, ridge: FloatArray, *, afresh: bool) -> None:
        """``ridge`` is each coefficient's prior precision."""
        self._anchor = anchor
        if afresh:
            self._steps = 1e-3 / np.sqrt(np.where(ridge > 0, ridge, 1))
        self._matrix = self._curvature(state)
        precision = matrices.diagonal(self._matrix) + ridge
        self._steps = np.where(precision > 0, precision, self._steps**-2.0) ** -0.5
        signs = np.random.default_rng(0).choice([-1.0, 1.0], len(anchor))
        self._probe = signs * self._steps / np.sqrt(len(anchor))
        self._linear = matrices.times(self._matrix, anchor)
        self._baseline = self._probe @ matrices.times(self._matrix, self._probe)
        self._last: QuadraticLikelihood | None = None

    def quadratic(self, state: State) -> QuadraticLikelihood:
        if self._last is None or self._density.has_other_inputs:
            slope, change = self._difference(state, self._probe)
            ratio = self._probe @ change / self._baseline if self._baseline > 0 else 1.0
            weight = float(np.clip(ratio, 1e-3, 1e3))
            self._last = QuadraticLikelihood(slope + weight * self._linear, self._matrix, weight)
        return self._last

    def _curvature(self, state: State) -> FloatArray:
        size, steps = len(self._anchor), self._steps
        if size > 64:
            signs = np.random.default_rng(0).choice([-1.0, 1.0], size)
            first, second = (self._difference(state, v)[1] / v for v in (steps, signs * steps))
            if np.allclose(first, second, rtol=1e-6, atol=0):  # no coefficient affects another
                return np.abs(first)[None]
        matrices.require_room(size)
        rows = [self._difference(state, steps * (np.arange(size) == j))[1] for j in range(size)]
        return matrices.positive_part(np.array(rows) / steps[:, None])

    def _difference(self, state: State, step: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The mean gradient at ``anchor ± step``, and the curvature times ``step``."""
        for shrink in (1, 1e-2, 1e-4):
            ahead = self._gradient(state, self._anchor + shrink * step)
            behind = self._gradient(state, self._anchor - shrink * step)
            if np.isfinite(ahead).all() and np.isfinite(behind).all():
                return (ahead + behind) / 2, (behind - ahead) / (2 * shrink)
        return np.zeros_like(step), np.zeros_like(step)

    def _gradient(self, state: State, values: FloatArray) -> FloatArray:
        def evaluate(at: FloatArray) -> Evaluation:
            return self._density(self._layout.written(state, at, self._all_in))

        if self._density.differentiable:
            return np.asarray(evaluate(values).likelihood_gradient, dtype=float)
        slopes = np.empty(len(values))
        for j, length in enumerate(self._steps / 10):
            step = length * (np.arange(len(values)) == j)
            rise = evaluate(values + step).log_likelihood - evaluate(values - step).log_likelihood
            slopes[j] = rise / (2 * length)
        return slopes
