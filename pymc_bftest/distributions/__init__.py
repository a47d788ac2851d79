"""The priors and their step method. Importing this makes both known to PyMC and to the audit."""

from pymc.step_methods import STEP_METHODS

from pymc_bftest.distributions import atom_ops, nonlocal_ops
from pymc_bftest.distributions.inclusion_draws import inclusion
from pymc_bftest.distributions.inclusion_result import Inclusion
from pymc_bftest.distributions.nonlocal_priors import ExponentialMoment, InverseMoment, Moment
from pymc_bftest.distributions.sampling.step import CoefficientStep
from pymc_bftest.distributions.spike_and_slab import SpikeAndSlab
from pymc_bftest.model.families import DIST, POSITIVE, REAL, SETTING, UNIT, Family, register

__all__ = ["ExponentialMoment", "Inclusion", "InverseMoment", "Moment", "SpikeAndSlab", "inclusion"]

# Of equally competent step methods, PyMC takes the first.
STEP_METHODS.insert(0, CoefficientStep)

_SCALED = {"mu": REAL, "sigma": POSITIVE}
register(nonlocal_ops.MomentRV, Family("Moment", _SCALED | {"order": POSITIVE}))
register(nonlocal_ops.InverseMomentRV, Family("InverseMoment", _SCALED))
register(nonlocal_ops.ExponentialMomentRV, Family("ExponentialMoment", _SCALED))
register(atom_ops.IndicatorRV, Family("Bernoulli", {"p": UNIT}, (0, 1)))
register(atom_ops.SubsetRV, Family("Subset", {"log_size_prior": SETTING}, (0, 1)))
register(
    atom_ops.SpikeAndSlabRV,
    Family("SpikeAndSlab", {"slab": DIST, "inclusion_prob": UNIT, "null": REAL}),
)
