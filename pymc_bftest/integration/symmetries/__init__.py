"""Symmetries of a density, whose images are modes that chains seldom visit."""
