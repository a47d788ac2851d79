"""The likelihoods of pymc-extras' state-space models. That package is never imported.

Its Kalman filter computes the log likelihood outside the distribution, which only passes it on.
So the density is normalised if, and only if, it comes from a filter of the observed data.
"""

from collections.abc import Iterator

import numpy as np
import pymc as pm
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import ancestors

from pymc_bftest.model.ops import is_a, made_by

#: What stands between the filter's output and the distribution.
_RESHAPES = ("DimShuffle", "SpecifyShape", "Reshape", "ViewOp", "SpecifyAssumptions")


def log_likelihood(rv: Variable) -> Variable | None:
    """That of the series in a state-space variable's graph; None for any other variable."""
    if is_a(rv.owner.op, "StationaryVARRV"):  # the closed form for a pure autoregression
        return pm.logp(rv, series_of(rv), warn_rvs=False)
    return None if _filter_of(rv) is None else rv.owner.inputs[2]


def series_of(rv: Variable) -> Variable:
    """The data that a state-space variable was built for."""
    node = _filter_of(rv)
    if node is None:
        return rv.owner.inputs[4]
    return node.op.outer_seqs(node.inputs)[0] if is_a(node.op, "Scan") else node.inputs[0]


def missing_marks(rv: Variable) -> list[float]:
    """The number that stands for a missing value in a filtered series; empty for any other."""
    node = _filter_of(rv)
    return [] if node is None else list(set(_compared_beside_isnan(node.op)))


def _filter_of(rv: Variable) -> Apply | None:
    if not is_a(rv.owner.op, "KalmanFilterRV"):
        return None
    node = rv.owner.inputs[2].owner
    while node is not None and is_a(node.op, *_RESHAPES):
        node = node.inputs[0].owner
    if node is None:
        return None
    stepwise = is_a(node.op, "Scan") and node.op.name == "forward_kalman_pass"
    return node if stepwise or is_a(node.op, "ConvergentKalmanOp") else None


def _compared_beside_isnan(op: HasInnerGraph) -> Iterator[float]:
    """The filter's test for a missing value is ``isnan(y) | (y == mark)``."""
    for either in (v for v in ancestors(op.inner_outputs) if made_by(v) == "OR"):
        first, second = either.owner.inputs
        if (made_by(first), made_by(second)) == ("IsNan", "EQ"):
            roots = ancestors(second.owner.inputs[1:])
            yield from (float(np.ravel(v.data)[0]) for v in roots if isinstance(v, Constant))
