"""Sums and integrals over many small parts of a density at once.

`sums` eliminates discrete variables. A `hierarchy` of continuous groups is integrated by
`conjugate` in closed form, or by `quadrature`: `frames` centres each group, `rules` places the
nodes, and `trials` measures the error.
"""
