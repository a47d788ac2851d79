"""Finds a latent Gaussian field: variables that are Gaussian a priori, under any likelihood.

Each element of that likelihood must depend on the field through one affine predictor.
"""

from pymc_bftest.model.structure.latent.reading import FieldReader

__all__ = ["FieldReader"]
