"""Marginal likelihoods: the coefficients of a model integrated out under each slab."""
