"""Checksums that tell a damaged saved result from a whole one."""

import hashlib
import json
import zlib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xarray as xr

#: A file ends with this and the SHA-256 of all before it. HDF5 ignores what follows its own end.
_MARK = b"\npymc_bftest sha256 "
_SEAL_BYTES = len(_MARK) + 64


def of_groups(layout: str, groups: Mapping[str, xr.Dataset]) -> str:
    """JSON with a checksum of the layout and one of each variable."""
    sums = {
        group: {
            str(name): _of_values(array.to_numpy()) for name, array in dataset.variables.items()
        }
        for group, dataset in groups.items()
    }
    return json.dumps({"layout": zlib.crc32(layout.encode()), "variables": sums})


def changed(checksums: str, layout: str, tree: xr.DataTree) -> list[str]:
    """The parts of ``tree`` that differ from what was saved."""
    saved = json.loads(checksums)
    return ["layout"] * (saved["layout"] != zlib.crc32(layout.encode())) + [
        f"{group}/{name}"
        for group, sums in saved["variables"].items()
        for name, checksum in sums.items()
        if _of_values(tree[group][name].to_numpy()) != checksum
    ]


def _of_values(array: np.ndarray) -> int:
    """Of the values alone, since netCDF and Zarr change the types of strings and flags."""
    start = zlib.crc32(str(array.shape).encode())
    if not array.size:
        return start
    if array.dtype.kind in "biuf":
        numbers: Any = np.ascontiguousarray(array, dtype="<f8")
        if (undefined := np.isnan(numbers)).any():  # NaN has many bit patterns
            numbers = np.where(undefined, np.nan, numbers)
        return zlib.crc32(numbers, start)
    return zlib.crc32(json.dumps(list(map(str, array.ravel().tolist()))).encode(), start)


def seal(path: str | PathLike[str]) -> None:
    path = Path(path).expanduser()
    with path.open("r+b") as file:
        digest = _digest(file, path.stat().st_size)
        file.write(_MARK + digest)


def has_broken_seal(path: str | PathLike[str]) -> bool:
    """To be asked before HDF5 reads the file, since it can hang or crash on a damaged one."""
    path = Path(path).expanduser()
    size = path.stat().st_size - _SEAL_BYTES
    with path.open("rb") as file:
        file.seek(max(size, 0))
        mark, saved = file.read(len(_MARK)), file.read()
        file.seek(0)
        return mark == _MARK and _digest(file, size) != saved


def _digest(file: BinaryIO, size: int) -> bytes:
    digest = hashlib.sha256()
    while size > 0 and (block := file.read(min(size, 2**20))):
        digest.update(block)
        size -= len(block)
    return digest.hexdigest().encode()
