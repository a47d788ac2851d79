import numpy as np
import pytest

from pymc_bftest.numerics.machine import chunks


@pytest.mark.parametrize(("count", "width"), [(0, 3), (1, 0), (10, 3), (10, 100)])
def test_chunks_cover_every_row_once_within_the_limit(count, width):
    parts = [np.arange(count)[chunk] for chunk in chunks(count, width, 10)]
    assert [row for part in parts for row in part] == list(range(count))
    assert all(len(part) == 1 or 0 <= len(part) * width <= 10 for part in parts)
