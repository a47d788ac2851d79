"""Opens saved results."""

from importlib import import_module
from os import PathLike
from typing import Any

import xarray as xr

from pymc_bftest.results import storage


def from_datatree(tree: xr.DataTree, group: str | None = None) -> Any:
    """Restore the result that ``result.to_datatree()`` made.

    Parameters
    ----------
    tree : xarray.DataTree
        It may hold other groups too, such as the draws.
    group : str, optional
        The result to restore, if the tree holds several.

    Examples
    --------
    >>> saved = bft.ttest_from_stats(2.5, 30).to_datatree()
    >>> round(bft.from_datatree(saved).bf, 2)
    2.71
    """
    group = storage.find_result(tree, group)
    # Result classes are public names. Touching one imports it, and with it the records it holds.
    getattr(import_module("pymc_bftest"), tree[group].attrs["result_type"], None)
    return storage.restore(tree, group)


def from_netcdf(path: str | PathLike[str], group: str | None = None) -> Any:
    """Restore the result that ``result.to_netcdf(path)`` wrote.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     bft.ttest_from_stats(2.5, 30).to_netcdf(f"{folder}/test.nc")
    ...     print(round(bft.from_netcdf(f"{folder}/test.nc").bf, 2))
    2.71
    """
    return from_datatree(xr.load_datatree(path, engine="h5netcdf"), group)
