"""Opens saved results."""

from importlib import import_module
from os import PathLike
from typing import Any

import xarray as xr

from pymc_bftest.errors import InputError
from pymc_bftest.results import checksums, storage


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
    getattr(import_module("pymc_bftest"), str(tree[group].attrs["result_type"]), None)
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
    try:
        damaged = isinstance(path, str | PathLike) and checksums.has_broken_seal(path)
        tree = None if damaged else xr.load_datatree(path, engine="h5netcdf")
    except (FileNotFoundError, PermissionError, MemoryError):
        raise
    except Exception as error:  # HDF5 reports a damaged file by almost any kind of exception
        raise InputError(
            f"{path} is not a whole netCDF file ({error}). It was cut short or damaged, or not "
            "written by result.to_netcdf(path): restore a copy, or save the result again."
        ) from error
    if tree is None:
        raise InputError(f"{path} does not match its checksum. {storage.DAMAGED}")
    return from_datatree(tree, group)
