"""Importance sampling of a latent Gaussian field, from a sparse Gaussian approximation to it.

`sites` replaces each element of the likelihood by a Gaussian. `conditional` factors what results,
for many values of the other parameters at once. `fitting` finds the sites and those parameters'
mode, `skew` bends the Gaussian's scores, and `checks` looks for mass that it would miss. `sampler`
puts these together in a `proposal`, and weights that by the model's own density.
"""

from pymc_bftest.estimators.latent_gaussian.field import Field
from pymc_bftest.estimators.latent_gaussian.sampler import importance_from_field

__all__ = ["Field", "importance_from_field"]
