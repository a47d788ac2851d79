"""What the integrals over groups take."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.estimators.groups.frames import GroupDensity

# The work of the rule itself for each group and node, on top of the model's.
BOOKKEEPING = 20


@dataclass(frozen=True, kw_only=True)
class Hierarchy:
    """A density that is a product over groups once `dim` shared parameters are fixed.

    Attributes
    ----------
    condition : callable
        Maps points of shape (n, dim) to the log of the factor that no group enters, and to the
        groups' density at those points.
    cost : float
        The work for one node of all groups at one point.
    """

    dim: int
    groups: int
    size: int
    condition: Callable[[FloatArray], tuple[FloatArray, GroupDensity]]
    cost: float

    def work(self, nodes: int) -> float:
        return nodes * (self.cost + BOOKKEEPING * self.groups * self.size)

    def in_chunks(
        self, function: Callable[[FloatArray], FloatArray], points: FloatArray
    ) -> FloatArray:
        step = max(1, int(4e6 // self.work(1)))
        parts = [function(points[start : start + step]) for start in range(0, len(points), step)]
        return np.concatenate([np.empty(0), *parts])
