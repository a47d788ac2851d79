"""Builds the model that a point null leaves.

Values that the null gives outright are fixed, and every other prior stays as written. For
contrasts, the prior is conditioned on them: exactly if it is normal, or else through a Potential.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.dists import Dist, constant, random_ancestors, random_parents, read_dist
from pymc_bftest.model.editing import ModelEditor, elements, rebuilt
from pymc_bftest.model.prior_draws import PriorSampler
from pymc_bftest.results.numbers import listed

GAUSSIAN = ("Normal", "MvNormal", "ZeroSumNormal")
WAY_OUT = "Write the null model yourself and use bft.bayes_factor."


@dataclass(frozen=True)
class Equations:
    """``slopes @ x = values``, where x joins the flattened variables of ``shapes``.

    Each row has slope 1 in its own pivot's column and 0 in the other pivots' columns.
    """

    shapes: dict[str, tuple[int, ...]]
    pivots: IntArray
    slopes: FloatArray
    values: FloatArray

    @cached_property
    def owners(self) -> np.ndarray:
        """The variable of each column."""
        return np.repeat(list(self.shapes), [math.prod(shape) for shape in self.shapes.values()])

    @cached_property
    def pinned(self) -> np.ndarray:
        """Whether each row gives its pivot's value outright."""
        return np.count_nonzero(self.slopes, axis=1) == 1

    @property
    def tested(self) -> list[str]:
        return self.names_in(np.arange(len(self.pivots)))

    def names_in(self, rows: np.ndarray) -> list[str]:
        return list(dict.fromkeys(self.owners[self.slopes[rows].any(axis=0)].tolist()))

    def pivots_of(self, name: str) -> tuple[IntArray, IntArray]:
        """The rows whose pivots are in a variable, and the pivots' flat positions in it."""
        rows = np.flatnonzero(self.owners[self.pivots] == name)
        return rows, self.pivots[rows] - np.argmax(self.owners == name)

    def of(self, names: list[str]) -> "Equations":
        """Those in some variables, which must share no row with the others."""
        columns = np.isin(self.owners, names)
        rows = columns[self.pivots]
        shapes = {name: shape for name, shape in self.shapes.items() if name in names}
        pivots = np.cumsum(columns)[self.pivots[rows]] - 1
        return Equations(shapes, pivots, self.slopes[np.ix_(rows, columns)], self.values[rows])


@dataclass(frozen=True)
class NullModel:
    """The model, and the variables that were fixed, conditioned, or left with a scale of zero."""

    model: pm.Model
    fixed: list[str]
    conditioned: list[str]
    collapsed: list[str]
    prior_potentials: list[str] = field(default_factory=list)


def null_model(model: pm.Model, equations: Equations) -> NullModel:
    in_contrasts = equations.names_in(~equations.pinned)
    fixed = [n for n in equations.tested if n not in in_contrasts and _can_fix(model, equations, n)]
    conditioned = [name for name in equations.tested if name not in fixed]
    editor, potentials = ModelEditor(model), []
    if fixed:
        _solve(editor, equations.of(fixed))
    if len(conditioned) == 1 and _is_no_correlation(model, equations.of(conditioned)):
        _decorrelate(editor, *conditioned)
    elif conditioned and all(_is_gaussian(model, name) for name in conditioned):
        _condition_gaussian(editor, model, equations.of(conditioned))
    elif conditioned:
        _require_independent(model, equations, conditioned)
        potentials = _solve(editor, equations.of(conditioned))
    collapsed = _collapse(editor)
    return NullModel(editor.finish(), fixed, conditioned, collapsed, potentials)


def _can_fix(model: pm.Model, equations: Equations, name: str) -> bool:
    whole = len(equations.pivots_of(name)[0]) == math.prod(equations.shapes[name])
    return whole or _is_elementwise(model, name, equations.shapes[name])


def _is_elementwise(model: pm.Model, name: str, shape: tuple[int, ...]) -> bool:
    transform = model.rvs_to_transforms[model[name]]
    plain = transform is None or transform.name in ("log", "logodds", "interval")
    return plain and elements(model[name], np.arange(1), shape) is not None


def _is_gaussian(model: pm.Model, name: str) -> bool:
    transform = model.rvs_to_transforms[model[name]]
    return read_dist(model[name]).kind in GAUSSIAN and (
        not transform or transform.name == "zerosum"
    )


def _is_no_correlation(model: pm.Model, equations: Equations) -> bool:
    """Whether the equations zero all of a packed Cholesky factor but its diagonal."""
    [name] = equations.shapes
    dist = read_dist(model[name])
    if dist.kind != "LKJCholeskyCov" or model[name].ndim != 1 or equations.values.any():
        return False
    off_diagonal = np.flatnonzero(~_packed_diagonal(dist))
    return bool(equations.pinned.all()) and np.array_equal(equations.pivots, off_diagonal)


def _decorrelate(editor: ModelEditor, name: str) -> None:
    """Under an LKJ prior the standard deviations are independent of the correlations."""
    dist = read_dist(editor.distribution(name))
    diagonal = _packed_diagonal(dist)
    prior = pm.distributions.shape_utils.change_dist_size(dist.values["sd_dist"], diagonal.sum())
    sd = editor.add_free(f"{name}_sd", prior, pm.distributions.transforms.log)
    editor.determine(name, pt.zeros(len(diagonal))[np.flatnonzero(diagonal)].set(sd))


def _packed_diagonal(dist: Dist) -> np.ndarray:
    rows, columns = np.tril_indices(np.asarray(constant(dist.values["n"])).item())
    return rows == columns


def _require_independent(model: pm.Model, equations: Equations, names: list[str]) -> None:
    for name in names:
        dist = read_dist(model[name])
        if not _is_elementwise(model, name, equations.shapes[name]):
            raise UnsupportedModelError(
                f"The null ties down part of '{name}', whose {dist.name} prior, with its "
                f"transform, joins its elements in a way that has no conditional form. {WAY_OUT}"
            )
        if parents := random_parents(model[name].owner.inputs):
            raise UnsupportedModelError(
                f"The null ties '{name}' to other values, and its {dist.name} prior depends on "
                f"'{parents[0].name}'. Only normal priors can be conditioned then. {WAY_OUT}"
            )


def _solve(editor: ModelEditor, equations: Equations) -> list[str]:
    """Replace each pivot by its solution. One that varies keeps its prior, as a Potential."""
    priors = {name: editor.distribution(name) for name in equations.shapes}
    others = {name: _without_pivots(editor, equations, name) for name in equations.shapes}
    joined, potentials = pt.concatenate(list(others.values())), []
    for name, shape in equations.shapes.items():
        rows, places = equations.pivots_of(name)
        if not len(rows):
            continue
        solution = pt.constant(equations.values[rows])
        if (varying := np.flatnonzero(~equations.pinned[rows])).size:
            solution -= equations.slopes[rows] @ joined
            potentials.append(f"{name}_null_prior")
            prior = elements(priors[name], places[varying], shape)
            editor.add_potential(potentials[-1], pm.logp(prior, solution[varying]).sum())
        if len(rows) == math.prod(shape):
            editor.determine(
                name, solution.reshape(shape) if varying.size else solution.data.reshape(shape)
            )
        else:
            editor.determine(name, others[name][places].set(solution).reshape(shape))
    return potentials


def _without_pivots(editor: ModelEditor, equations: Equations, name: str) -> Variable:
    """The flattened variable, with zeros for its pivots and a new free variable for the rest."""
    shape, places = equations.shapes[name], equations.pivots_of(name)[1]
    kept, flat = np.setdiff1d(np.arange(math.prod(shape)), places), pt.zeros(math.prod(shape))
    if not len(places):
        return editor[name].ravel()
    if not len(kept):
        return flat
    rest = elements(editor.distribution(name), kept, shape)
    return flat[kept].set(editor.add_free(f"{name}_rest", rest, editor.transform(name)))


def _condition_gaussian(editor: ModelEditor, model: pm.Model, equations: Equations) -> None:
    """A normal x, less gain @ (slopes @ x - values), is x conditioned on the equations."""
    gain = _gain(model, equations)
    sources = {}
    for name in equations.shapes:
        copy = rebuilt(editor.distribution(name), lambda _, parameter: parameter)
        sources[name] = editor.add_free(f"{name}_unconditioned", copy, editor.transform(name))
    parts = (equations.slopes[:, equations.owners == k] @ x.ravel() for k, x in sources.items())
    misfit = sum(parts) - equations.values
    for name, source in sources.items():
        shift = (gain[equations.owners == name] @ misfit).reshape(equations.shapes[name])
        editor.determine(name, source - shift)


def _gain(model: pm.Model, equations: Equations) -> FloatArray:
    """The regression of x on the contrasts, which a scale common to all of x does not change."""
    names = listed(equations.shapes)
    dists = [read_dist(model[name]) for name in equations.shapes]
    above = random_ancestors([p.value for dist in dists for p in dist.parameters], ())
    spreads = [dist.values["cov" if dist.kind == "MvNormal" else "sigma"] for dist in dists]
    drawn = PriorSampler(ModelDensity(model), {})(spreads, 4, np.random.default_rng(0))
    slopes = [equations.slopes[:, equations.owners == name] for name in equations.shapes]
    gains, shapes = [], equations.shapes.values()
    for at_one_draw in zip(*drawn, strict=True):
        covariances = np.hstack(list(map(_times_covariance, dists, at_one_draw, slopes, shapes)))
        variance = covariances @ equations.slopes.T
        gains.append(covariances.T @ np.linalg.pinv(variance, rtol=1e-12, hermitian=True))
    if any(dist.rv in above for dist in dists) or not np.allclose(gains, gains[0]):
        raise UnsupportedModelError(
            f"The prior of {names} cannot be conditioned on the null: its parts depend on each "
            f"other, or have different random scales. {WAY_OUT}"
        )
    if not np.allclose(equations.slopes @ gains[0] @ equations.values, equations.values):
        raise UnsupportedModelError(f"The null contradicts the zero sum of {names}.")
    if np.allclose(equations.slopes @ gains[0], 0):
        raise UnsupportedModelError(f"The null always holds, through the zero sum of {names}.")
    return np.where(np.abs(gains[0]) < 1e-14, 0.0, gains[0])


def _times_covariance(
    dist: Dist, spread: FloatArray, slopes: FloatArray, shape: tuple[int, ...]
) -> FloatArray:
    rows = slopes.reshape(len(slopes), *shape)
    if dist.kind == "MvNormal":
        return (spread @ rows[..., None]).reshape(slopes.shape)
    n_axes = dist.rv.owner.op.ndim_supp
    for axis in range(-n_axes, 0):
        rows = rows - rows.mean(axis=axis, keepdims=True)
    rows = np.where(np.abs(rows) < 1e-14, 0.0, rows)
    spread = spread.reshape(spread.shape + (1,) * n_axes) if spread.size > 1 else spread.ravel()[0]
    return (rows * np.square(spread, dtype=float)).reshape(slopes.shape)


def _collapse(editor: ModelEditor) -> list[str]:
    """Set each variable whose scale has become zero to its location."""
    collapsed = []
    for name in editor.free_names:
        dist = read_dist(editor.distribution(name))
        scale = None if dist.scale is None else constant(dist.scale)
        if scale is not None and not scale.any():
            location = 0.0 if dist.location is None else dist.location
            shape = pm.pytensorf.constant_fold(tuple(dist.rv.shape), raise_not_constant=False)
            editor.determine(name, pt.broadcast_to(location, tuple(shape)))
            collapsed.append(name)
    return collapsed
