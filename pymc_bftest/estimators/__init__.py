"""Integrals of densities: arrays and callables in, numbers out. Nothing here knows PyMC."""
