"""Importance sampling: one sampler (`sobol`), and the ways to find it a proposal."""
