"""Sign switching: sets of parameters that can be negated together, as a factor's loadings can.

Each set gives the posterior a mirror image, which chains seldom visit. Candidates come from the
variables' shapes, and the density says which are real. The prior need not be symmetric.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations, islice, product

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import LimitError
from pymc_bftest.estimators.modes.starts import NEGLIGIBLE_DEPTH
from pymc_bftest.estimators.target import Target
from pymc_bftest.integration.reduced_model import ReducedModel
from pymc_bftest.integration.symmetries.labels import MOST_COMPONENTS
from pymc_bftest.numerics.budget import DEFAULT_BUDGET, Share
from pymc_bftest.numerics.chains import Chains
from pymc_bftest.numerics.machine import TINY
from pymc_bftest.results.numbers import listed

#: The least and most candidate sets that are tried.
LEAST_SIGN_SETS, MOST_SIGN_SETS = 64, 1024
#: Images under an asymmetric prior are evaluated one by one, so there can be 2 to this power.
MOST_ASYMMETRIC = 5
#: Draws this many of their standard deviations from the mirror do not cross it.
SEPARATION = 3.0

#: One row for each set, which marks its columns.
type Masks = NDArray[np.bool_]


class SignSwitches:
    def __init__(self, model: ReducedModel) -> None:
        self._target, self._names = model.target, model.names
        self._variables = list(model.untransformed_columns.values())

    def one_side(self, chains: Chains) -> "OneSide | None":
        """One side of each mirror that the chains do not cross freely."""
        probes = chains.points[:, -1]
        first = chains.points[0]
        normal = first[-1] / (np.abs(first).var(axis=0) + TINY)

        def is_apart(masks: Masks) -> NDArray[np.bool_]:
            distances = np.abs(first @ (masks * normal).T)
            return distances.mean(axis=0) > SEPARATION * distances.std(axis=0)

        if not len(masks := self._near_symmetries(probes[0], is_apart)):
            return None
        heights = self._target.log_density(probes)[:, None]
        images = np.array([self._heights(probe, masks) for probe in probes])
        exact = np.isclose(images, heights, rtol=1e-11, atol=1e-8).all(axis=0)
        names = list(dict.fromkeys(self._names[i] for i in np.flatnonzero(masks.any(axis=0))))
        if (~exact).sum() > MOST_ASYMMETRIC:
            if masks.sum() == len(masks):  # annealing moves lone values between their modes
                return None
            raise LimitError(
                f"The signs of {listed(names)} can be switched in {len(masks)} sets, under a prior "
                "that is not symmetric. Centre that prior at zero, or fix each set's sign with a "
                "positive prior on one of its members."
            )
        return OneSide(masks, masks * normal, exact, names)

    def _near_symmetries(self, point: FloatArray, matters: Callable[[Masks], Masks]) -> Masks:
        """Small, disjoint sets that ``matters``, and whose negation costs ``point`` little."""
        count = DEFAULT_BUDGET.count(
            self._target.cost, Share.PILOT, LEAST_SIGN_SETS, MOST_SIGN_SETS
        )
        masks = np.array(list(islice(self._candidates(), count)), bool).reshape(-1, len(point))
        floor = self._target.log_density(point[None])[0] - NEGLIGIBLE_DEPTH

        def real(masks: Masks) -> Masks:
            masks = masks[self._heights(point, masks) > floor]
            return masks[matters(masks)]

        found: list[NDArray[np.bool_]] = []
        for mask in sorted(real(masks), key=np.count_nonzero):
            if not any((mask & other).any() for other in found):
                found += list(real(self._independent_parts(point, mask))) or [mask]
        return np.array(found, bool).reshape(-1, len(point))

    def _candidates(self) -> Iterator[NDArray[np.bool_]]:
        """Sets of whole variables, the small ones first, and the same slice of each in a set."""
        for size in range(1, len(self._variables) + 1):
            for chosen in combinations(self._variables, size):
                yield self._mask(chosen)
                for length in {n for each in chosen if each.ndim > 1 for n in each.shape}:
                    axes = [np.flatnonzero(np.equal(each.shape, length)) for each in chosen]
                    for axis in product(*axes) if 1 < length <= MOST_COMPONENTS else ():
                        for i in range(length):
                            yield self._mask(map(np.take, chosen, [i] * size, axis))

    def _mask(self, parts: Iterator[IntArray] | tuple[IntArray, ...]) -> NDArray[np.bool_]:
        mask = np.zeros(self._target.dim, bool)
        mask[np.concatenate([np.ravel(part) for part in parts])] = True
        return mask

    def _independent_parts(self, point: FloatArray, mask: NDArray[np.bool_]) -> Masks:
        """Splits a set into parts whose negations change the log density additively."""
        if mask.sum() > DEFAULT_BUDGET.count(self._target.cost):
            return mask[None]
        singles = np.flatnonzero(mask)[:, None] == np.arange(len(mask))
        base = self._target.log_density(point[None])[0]
        alone, waiting, parts = self._heights(point, singles) - base, np.arange(len(singles)), []
        while len(waiting):
            part, joining = np.zeros_like(mask), waiting == waiting[0]
            while joining.any():
                part, waiting = part | singles[waiting[joining]].any(axis=0), waiting[~joining]
                together = self._heights(point, part | singles[waiting])
                apart = self._heights(point, part[None]) + alone[waiting]
                joining = ~np.isclose(together, apart, rtol=1e-10, atol=1e-7)
            parts.append(part)
            if len(parts) == MOST_COMPONENTS and len(waiting):  # lone values, which are no factors
                return mask[None]
        return np.array(parts)

    def _heights(self, point: FloatArray, masks: Masks) -> FloatArray:
        if not len(masks):
            return np.empty(0)
        return self._target.log_density(np.where(masks, -point, point))


@dataclass(frozen=True)
class OneSide:
    """The points on the positive side of each set's mirror, whose normals are ``normals``."""

    masks: Masks
    normals: FloatArray
    exact: NDArray[np.bool_]
    names: list[str]

    @property
    def count(self) -> int:
        return 2 ** len(self.masks)

    def __str__(self) -> str:
        return f"the {self.count:,} signs of {listed(self.names)}"

    def impose(self, points: FloatArray) -> FloatArray:
        return np.where((points @ self.normals.T < 0) @ self.masks, -points, points)

    def exact_part(self) -> "OneSide | None":
        exact = self.exact
        return (
            OneSide(self.masks[exact], self.normals[exact], exact[exact], self.names)
            if exact.any()
            else None
        )

    def asymmetric_images(self, point: FloatArray) -> FloatArray:
        """``point`` is the first of them."""
        choices = np.array(list(product([False, True], repeat=int((~self.exact).sum()))), bool)
        return point * (1 - 2.0 * (choices @ self.masks[~self.exact]))

    def target(self, base: Target) -> Target:
        """The sum of ``base`` over a point's images. On this side, it has the same integral."""
        signs = self.asymmetric_images(np.ones(base.dim))

        def at_images(points: FloatArray) -> FloatArray:
            return np.array([base.log_density(points * sign) for sign in signs])

        def log_density(points: FloatArray) -> FloatArray:
            total = special.logsumexp(at_images(points), axis=0) + self.exact.sum() * math.log(2)
            return np.where((points @ self.normals.T >= 0).all(axis=1), total, -np.inf)

        def gradient(points: FloatArray) -> FloatArray:
            assert base.gradient
            slopes = np.array([base.gradient(points * sign) * sign for sign in signs])
            return np.einsum("ij,ijk->jk", special.softmax(at_images(points), axis=0), slopes)

        return replace(
            base,
            log_density=log_density,
            gradient=gradient if base.gradient else None,
            cost=len(signs) * base.cost + 4 * self.masks.size,
        )
