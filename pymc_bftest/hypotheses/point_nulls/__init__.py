"""Tests of linear equations in a PyMC model's variables."""
