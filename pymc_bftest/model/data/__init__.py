"""Reads and identifies a model's observed data."""
