"""The priors and their step method."""

from pymc_bftest.distributions.nonlocal_priors import ExponentialMoment, InverseMoment, Moment
from pymc_bftest.distributions.spike_and_slab import SpikeAndSlab

__all__ = ["ExponentialMoment", "InverseMoment", "Moment", "SpikeAndSlab"]
