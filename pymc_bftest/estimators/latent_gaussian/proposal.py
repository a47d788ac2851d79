"""The proposal for all the parameters of a latent Gaussian model."""

import numpy as np
from scipy.sparse.linalg import spsolve

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.latent_gaussian.conditional import Approximation, Gaussians
from pymc_bftest.estimators.latent_gaussian.skew import Skew
from pymc_bftest.estimators.proposals import Proposal

#: Sobol points have little more than this many coordinates.
MOST_INPUTS = 20_000


class FieldProposal(Proposal):
    """The other parameters from ``given``, if there are any, and then the field given those.

    Where the approximation fails outside ``box``, the point gets no weight. Inside, it is NaN.
    """

    def __init__(
        self,
        fit: Approximation,
        skew: Skew | None,
        given: Proposal | None = None,
        box: FloatArray | None = None,
    ) -> None:
        self._fit, self._skew, self._given, field = fit, skew, given, fit.field
        self._box = box
        self._first = given.n_inputs if given else 0
        self.dim = len(field.columns) + len(field.given)
        self.n_inputs = self._first + min(len(field.columns), MOST_INPUTS)
        self.cost = fit.cost + 20.0 * len(field.columns) + (given.cost if given else 0)

    @np.errstate(all="ignore")
    def push(self, z: FloatArray) -> tuple[FloatArray, FloatArray]:
        given, log_density = z[:0], np.zeros(z.shape[1])
        if self._given:
            given, log_density = self._given.push(z[: self._first])
        x, conditional = self.push_given(given, z[self._first :])
        if self._box is not None:
            outside = ((given < self._box[0, :, None]) | (given > self._box[1, :, None])).any(
                axis=0
            )
            empty = outside & ~np.isfinite(x).all(axis=0)
            x[:, empty], conditional[empty] = 0.0, np.inf
        return x, log_density + conditional

    def push_given(self, given: FloatArray, z: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Points with these other parameters, and the field's conditional log density."""
        field, x = self._fit.field, np.empty((self.dim, z.shape[1]))
        x[field.given], log_density = given, np.empty(z.shape[1])
        for part, gaussians in self._fit.at(given.T):
            noise = _padded(z[:, part], len(field.columns))
            bent, log_jacobian = self._skew.forward(noise) if self._skew else (noise, 0.0)
            draws = gaussians.factor.sample_conditional(bent[:, None])
            x[field.columns, part] = field.variables.at(gaussians.table, draws)[:, 0]
            squares = np.einsum("ij,ij->j", noise, noise)
            log_density[part] = gaussians.log_density(squares) - log_jacobian
        return x, log_density

    @np.errstate(all="ignore")
    def log_density(self, x: FloatArray) -> FloatArray:
        field = self._fit.field
        given = x[field.given]
        log_density = self._given.log_density(given) if self._given else np.zeros(x.shape[1])
        for part, gaussians in self._fit.at(given.T):
            log_density[part] += gaussians.log_density(gaussians.squares_at(x[:, part].T))
            if self._skew:
                scores = _scores(gaussians, x[field.columns, part])
                log_density[part] += self._skew.log_ratio(scores[self._skew.nodes])
        return log_density


def _padded(z: FloatArray, size: int) -> FloatArray:
    """The last row seeds any further scores, and gives them its sign, so pairs stay mirrored."""
    if len(z) == size:
        return z
    seeds = np.abs(z[-1]).view(np.uint64)
    further = [np.random.default_rng(seed).standard_normal(size - len(z) + 1) for seed in seeds]
    return np.vstack([z[:-1], np.transpose(further) * np.sign(z[-1])])


def _scores(gaussians: Gaussians, values: FloatArray) -> FloatArray:
    """The normal scores of the nodes outside the factor's tail, at the field's columns."""
    variables, table = gaussians.field.variables, gaussians.table
    shifted = values - variables.matrix_of_constants(len(table)) @ table
    z = [spsolve(variables.design(own), x) for own, x in zip(table.T, shifted.T, strict=True)]
    return gaussians.factor.scores(np.transpose(z))
