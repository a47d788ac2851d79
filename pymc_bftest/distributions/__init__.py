"""The priors and their step method. Importing this makes both known to PyMC and to the audit."""

from pymc.step_methods import STEP_METHODS

from pymc_bftest.distributions.inclusion_draws import inclusion
from pymc_bftest.distributions.inclusion_result import Inclusion
from pymc_bftest.distributions.nonlocal_priors import ExponentialMoment, InverseMoment, Moment
from pymc_bftest.distributions.sampling.step import CoefficientStep
from pymc_bftest.distributions.spike_and_slab import SpikeAndSlab

__all__ = ["ExponentialMoment", "Inclusion", "InverseMoment", "Moment", "SpikeAndSlab", "inclusion"]

# Of equally competent step methods, PyMC takes the first.
STEP_METHODS.insert(0, CoefficientStep)
