"""Simulates data from a model, and evaluates the model on them."""
