"""The sufficient statistics of growing normal samples, drawn without drawing the samples."""

import numpy as np

from pymc_bftest.arguments import FloatArray


class NormalSamples:
    """``size`` samples of standard normal pairs (u, v), which start empty.

    Attributes
    ----------
    mean, squares : ndarray
        For u and for v: the means, and the sums of squares about them.
    products : ndarray
        The sum of products about the means.
    """

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self.n, self._size, self._rng = 0, size, rng
        self.mean, self.squares = np.zeros((2, size)), np.zeros((2, size))
        self.products = np.zeros(size)

    def grow(self, n: int) -> None:
        """Add observations until there are ``n``."""
        if not (added := n - self.n):
            return
        step = self._rng.normal(0, added**-0.5, (2, self._size)) - self.mean
        between = self.n / n * added
        self.mean += step * (added / n)
        self.squares += between * step**2
        self.products += between * step[0] * step[1]
        if added > 1:
            # The new observations' own scatter is Wishart, by Bartlett's decomposition.
            first, slope = self._chi_square(added - 1), self._rng.normal(size=self._size)
            self.squares += [first, slope**2 + self._chi_square(added - 2)]
            self.products += np.sqrt(first) * slope
        self.n = n

    def _chi_square(self, df: int) -> FloatArray:
        return self._rng.gamma(df / 2, 2, self._size)
