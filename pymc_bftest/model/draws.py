"""Reads posterior draws into a density's unconstrained space."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import DrawsError, InputError
from pymc_bftest.model.density import Block, ModelDensity
from pymc_bftest.model.shapes import shape_of
from pymc_bftest.results.numbers import listed

#: Only an unconstrained value this far out can be near the limit of floating point.
FAR_OUT = 12.0
#: Draws this close to that limit, on the unconstrained scale, mean that mass lies beyond it.
LIMIT_MARGIN = 2.0
#: Draws this far from it keep seven digits.
DIGITS_MARGIN = 17.0


@dataclass(frozen=True, kw_only=True)
class Draws:
    """Posterior draws that are known to belong to a model."""

    #: Of shape (chain, draw, dim), in the unconstrained space.
    points: FloatArray
    #: Of shape (chain, draw), if the sampler records it.
    diverging: NDArray[np.bool_] | None
    #: The draws as the model's variables have them, which for Bambi is not as it stored them.
    idata: xr.DataTree

    @property
    def divergences(self) -> int:
        return 0 if self.diverging is None else int(self.diverging.sum())


class UnresolvedDrawsError(DrawsError):
    """Some of the posterior lies closer to a bound than the draws can show.

    ``draws`` has them with such values moved inwards, and ``names`` lists the variables concerned.
    """

    cause: str
    draws: Draws
    names: list[str]


def as_tree(idata: Any) -> xr.DataTree:
    """A DataTree with a posterior group of at least one draw."""
    if isinstance(idata, xr.DataTree) and "chain" in idata.dims:
        idata = idata.to_dataset()
    if isinstance(idata, xr.Dataset):
        idata = xr.DataTree.from_dict({"posterior": idata})
    if not isinstance(idata, xr.DataTree):
        raise InputError(
            f"The draws must be the DataTree that pm.sample returns, not a {type(idata).__name__}. "
            "Open a saved trace with arviz.from_netcdf, and pass the model as model=."
        )
    if "posterior" not in idata.children:
        raise DrawsError(
            f"The draws have no posterior group (only {', '.join(idata.children) or 'none'}). "
            "Pass what pm.sample returned."
        )
    if not all(idata["posterior"].sizes.get(axis) for axis in ("chain", "draw")):
        raise DrawsError(
            "The posterior needs the dimensions chain and draw, with at least one draw. Pass it as "
            "pm.sample returned it, or select with lists, as in idata.sel(chain=[0])."
        )
    return idata


def group(idata: xr.DataTree, name: str) -> xr.Dataset:
    """One group of the trace; empty if it is absent."""
    return idata.children[name].dataset if name in idata.children else xr.Dataset()


def statistic(idata: xr.DataTree, *names: str) -> NDArray[Any] | None:
    """The first of these sampler statistics to be stored for every draw, as (chain, draw, ...)."""
    stats, posterior = group(idata, "sample_stats"), group(idata, "posterior")
    for name in names:
        if name in stats and (aligned := _aligned(stats[name], posterior)) is not None:
            return aligned.transpose("chain", "draw", ...).to_numpy()
    return None


def _aligned(array: xr.DataArray, posterior: xr.Dataset) -> xr.DataArray | None:
    """``array`` at the posterior's draws, which the user may have thinned."""
    try:
        labels = {axis: posterior[axis].to_numpy() for axis in ("chain", "draw")}
        same = all(np.array_equal(array[axis], wanted) for axis, wanted in labels.items())
        return array if same else array.sel(labels)
    except (KeyError, ValueError):
        return None


def read_draws(density: ModelDensity, idata: xr.DataTree) -> Draws:
    posterior = group(idata, "posterior")
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    stored = {block: _stored_unconstrained(block, idata) for block in density.blocks}
    missing = [block for block in density.blocks if block.name not in posterior.data_vars]
    if missing and any(part is None for part in stored.values()):
        raise DrawsError(
            f"The draws lack {listed(block.name for block in missing)}. Either they come "
            "from another model, or var_names= left these out: sample again without it."
        )
    if missing:
        points = density.join(list(stored.values()), shape[0] * shape[1])  # type: ignore[arg-type]
    elif density.blocks:
        values = {
            b.name: stored_values(density.model, b, posterior[b.name]) for b in density.blocks
        }
        points = density.unconstrain(values)
    else:
        points = np.empty((shape[0] * shape[1], 0))
    signs = {b.name: _restore_rounded(density, b, points, part) for b, part in stored.items()}
    diverging = statistic(idata, "diverging")
    if diverging is not None:
        diverging = diverging.reshape(*shape, -1).astype(bool).any(axis=-1)
    draws = Draws(points=points.reshape(*shape, density.dim), diverging=diverging, idata=idata)
    if not (names := [name for name, sign in signs.items() if sign]):
        return draws
    cause = (
        f"'{names[0]}' has posterior mass closer to a bound than floating point can resolve: "
        f"{signs[names[0]]}."
    )
    refusal = UnresolvedDrawsError(
        f"{cause} Give it a prior with less mass at the bound, or model it on the log or logit "
        "scale."
    )
    refusal.cause, refusal.draws, refusal.names = cause, draws, names
    raise refusal


def _stored_unconstrained(block: Block, idata: xr.DataTree) -> FloatArray | None:
    posterior = group(idata, "posterior")
    for stored in (posterior, group(idata, "unconstrained_posterior")):
        if block.value.name in stored.data_vars:
            array = _aligned(stored[block.value.name], posterior)
            if (
                array is not None
                and array.dims[:2] == ("chain", "draw")
                and array.shape[2:] == block.shape
            ):
                return array.to_numpy().reshape(-1, block.size) if block.size else None
    return None


def stored_values(model: pm.Model, block: Block, array: xr.DataArray) -> NDArray[Any]:
    """One variable's draws, with axes and labels in the model's order."""
    dims = [d for d in model.named_vars_to_dims.get(block.name, ()) if d in array.dims]
    named = len(dims) == array.ndim - 2
    array = array.transpose("chain", "draw", *(dims if named else [...]))
    for dim in dims:
        labels, found = model.coords.get(dim), array[dim].to_numpy().tolist()
        if labels is not None and found != list(labels) and _same_labels(found, list(labels)):
            array = array.sel({dim: list(labels)})
    same_shape = not getattr(model.rvs_to_transforms[block.rv], "ndim_supp", 0)
    expected = block.shape if same_shape else shape_of(block.rv)
    if array.shape[2:] != expected:
        raise DrawsError(
            f"'{block.name}' has shape {array.shape[2:]} in the draws and {expected} in the "
            "model. They come from another model, other data or an older PyMC: sample again."
        )
    values = array.to_numpy().reshape(array.shape[0] * array.shape[1], *expected)
    if np.isnan(values).any() or (block.discrete and (values % 1).any()):
        raise DrawsError(
            f"'{block.name}' has draws that are NaN or that its type cannot hold. Pass the draws "
            "as pm.sample returned them for this model."
        )
    return values


def _same_labels(a: list[Any], b: list[Any]) -> bool:
    return len(set(a)) == len(a) == len(b) and set(a) == set(b)


def _restore_rounded(
    density: ModelDensity, block: Block, points: FloatArray, stored: FloatArray | None
) -> str:
    """Put back values that rounding has pushed onto a bound, or say how they are lost."""
    part = points[:, block.columns]
    lost = ~np.isfinite(part)
    if stored is not None:
        rounded = lost | ((np.abs(part) > FAR_OUT) & (np.abs(part - stored) < LIMIT_MARGIN))
        part[rounded] = stored[rounded]
        # The sampler went past the limit, so nothing lies unseen beyond it.
        if np.isfinite(part).all() and _past_the_limit(density, block, points, 0.0):
            return ""
    if np.isnan(part).any():
        raise DrawsError(
            f"'{block.name}' has draws that are outside its bounds, or out of order, in this "
            "model. They come from another model: sample this one again."
        )
    if lost.any():
        seen = part[np.isfinite(part)]
        part[:] = part.clip(seen.min(initial=-FAR_OUT), seen.max(initial=FAR_OUT))
        return f"{lost.any(axis=1).mean():.2%} of its draws are on the bound"
    if _past_the_limit(density, block, points, LIMIT_MARGIN):
        return "its draws stop at the last values that can be told from the bound"
    return ""


def _past_the_limit(density: ModelDensity, block: Block, points: FloatArray, step: float) -> bool:
    """Whether a step outward from the most extreme draws rounds onto the bound."""
    part = points[:, block.columns]
    if (
        density.model.rvs_to_transforms[block.rv] is None
        or not part.size
        or np.abs(part).max() < FAR_OUT
    ):
        return False
    rows, columns = np.unravel_index([part.argmin(), part.argmax()], part.shape)
    beyond = points[rows]
    beyond[[0, 1], block.columns.start + columns] += [-step, step]
    return bool(np.isinf(density.unconstrain(density.constrain(beyond))[:, block.columns]).any())


def keep_their_digits(density: ModelDensity, points: FloatArray, columns: IntArray) -> Any:
    """Whether each point, in these columns, is far enough from its bounds to be exact."""
    moved = points.copy()
    moved[:, columns] += DIGITS_MARGIN * np.sign(points[:, columns])
    return np.isfinite(density.unconstrain(density.constrain(moved))[:, columns]).all(axis=1)
