"""Integrates a model's density. Every feature that needs an integral calls `Integrator`."""
