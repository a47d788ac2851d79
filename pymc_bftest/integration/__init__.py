"""Integrates a model's density."""
