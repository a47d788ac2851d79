"""Reads a PyMC model: its density, its draws, its priors and its structure."""
