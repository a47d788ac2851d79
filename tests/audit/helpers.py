import numpy as np
import xarray as xr

import pymc_bftest as bft

Y = np.array([0.4, -0.3, 1.2, 0.7, 0.1])


def evidence(model, idata=None, **keywords):
    keywords = {"random_seed": 1, "progressbar": False, "effort": 0.1} | keywords
    return bft.evidence(idata, model=model, **keywords)


def assert_right(result, truth, *, largest_error=0.02):
    assert result.error < largest_error
    assert abs(result.log_evidence - truth) <= 4 * result.error + 1e-8


def trace(posterior, **groups):
    """A DataTree from arrays of shape (chain, draw, ...), and further groups as given."""

    def dataset(arrays):
        return xr.Dataset(
            {
                name: (("chain", "draw", *(f"{name}_{i}" for i in range(a.ndim - 2))), a)
                for name, a in arrays.items()
            }
        ).pipe(lambda d: d.assign_coords({k: np.arange(d.sizes[k]) for k in ("chain", "draw")}))

    groups = {k: v if isinstance(v, xr.Dataset) else dataset(v) for k, v in groups.items()}
    return xr.DataTree.from_dict({"posterior": dataset(posterior), **groups})
