"""Finds the modes of a density: Newton's method, where to start it, and the search for them all."""
