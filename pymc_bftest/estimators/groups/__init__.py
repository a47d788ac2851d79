"""Sums and integrals over many small parts of a density at once.

`elimination` sums discrete variables out. A `hierarchy` of continuous groups is integrated by
`conjugate` in closed form, or by adaptive Gauss-Hermite `quadrature` with one of the `rules`.
"""
