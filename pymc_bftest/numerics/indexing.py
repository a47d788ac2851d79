"""Index arithmetic and sums for sparse and ragged arrays, without a loop in Python."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_bftest.arguments import FloatArray, IntArray

#: Below this an exponential underflows, which takes ten times as long.
LOWEST_EXPONENT = -700.0


def runs(starts: IntArray, lengths: IntArray) -> IntArray:
    """The ranges with these starts and lengths, end to end."""
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())


def distinct_pairs(first: IntArray, second: IntArray) -> tuple[IntArray, IntArray, IntArray]:
    """Each pair's place among the distinct pairs, and the two halves of those."""
    keys = first.astype(np.int64) << 32 | second
    if np.count_nonzero(keys[1:] < keys[:-1]) < 16:
        # Asking for the index selects a merge sort, which is quicker on a few runs than hashing.
        keys, _, places = np.unique(keys, return_index=True, return_inverse=True)
    else:
        places, keys = pd.factorize(keys)
    return places, keys >> 32, keys & (2**32 - 1)


def summation(destinations: IntArray, size: int) -> sparse.csr_array:
    """The matrix that adds each row of an array to its destination."""
    count = len(destinations)
    places = destinations.astype(np.int32), np.arange(count, dtype=np.int32)
    return sparse.csr_array((np.ones(count), places), (size, count))


def row_hashes(words: Any, starts: IntArray) -> Any:
    """A 64-bit hash of each run of unsigned ``words``, whatever their order."""
    running = np.cumsum(pd.util.hash_array(words + np.uint64(1)))
    return np.diff(np.insert(running, 0, 0)[starts])


@np.errstate(all="ignore")
def log_sum_exp(array: FloatArray, axis: int | tuple[int, ...]) -> FloatArray:
    """With the axes kept. SciPy's takes several times as long, which matters in inner loops."""
    if array.size > 4096 and array.shape[-1] < 256 and len(axes := np.ravel(axis)) == 1:
        # With that axis first in memory, every loop below is long.
        moved = np.moveaxis(array, axes[0], 0)
        array = np.moveaxis(np.ascontiguousarray(moved), 0, axes[0]) if len(moved) < 64 else array
    top = np.maximum.reduce(array, axis=axis, keepdims=True)
    terms = np.subtract(array, top, dtype=float)
    # The floor also removes the NaN that an infinite top leaves.
    np.exp(np.fmax(terms, LOWEST_EXPONENT, out=terms), out=terms)
    return top + np.log(np.add.reduce(terms, axis=axis, keepdims=True))
