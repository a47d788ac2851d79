"""A model with some of its variables integrated out."""

from dataclasses import dataclass

from pymc_bftest.arguments import IntArray
from pymc_bftest.estimators.target import Target


@dataclass(frozen=True, kw_only=True)
class Reduction:
    """The marginal density of some columns of a `ModelDensity`. It has the same integral.

    Attributes
    ----------
    kept : ndarray
        The columns that remain, in increasing order. None remain if the evidence is a closed form;
        the target then takes points of shape (n, 0).
    description : str
        A clause for the result, such as "'a' (85 values) integrated out exactly".
    error : float
        A bound on the numerical error of the inner integral, in nats.
    """

    kept: IntArray
    target: Target
    description: str
    error: float = 0.0
