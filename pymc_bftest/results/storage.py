"""The saved form: any record to and from sibling groups of a DataTree.

Numbers, arrays and tables become variables, so that xarray alone can read them. Everything else,
and the place of each variable, is JSON in the main group's ``layout`` attribute.
"""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from pymc_bftest.errors import InputError
from pymc_bftest.results import checksums

FORMAT_VERSION = 2
DAMAGED = "It is damaged or was edited: restore a copy, or compute and save it again."

#: Field metadata for live objects, such as draws, which the saved form omits. Give them a default.
NOT_SAVED = {"saved": False}
#: For those that may hold a PyMC model, which the standard library cannot pickle either.
NOT_PICKLED = NOT_SAVED | {"pickled": False}

#: Each record class that has been imported, by its saved name.
RECORD_TYPES: dict[str, type["Record"]] = {}


def saved_as(name: str) -> dict[str, str]:
    """Field metadata for a field whose name in the file differs from its name in the code."""
    return {"saved_as": name}


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Record:
    """A frozen dataclass that can be saved, declared as ``class C(Record, saved_as="C")``.

    The saved name is part of the file format, and the class name is not. A field is saved under
    its own name, unless its metadata is `saved_as`. Fields may hold numbers, strings, None, arrays,
    Series, DataFrames, DataTrees and other records, and tuples, lists and dicts of these.
    """

    saved_name: ClassVar[str]

    def __init_subclass__(cls, saved_as: str | None = None) -> None:
        if saved_as:
            cls.saved_name, RECORD_TYPES[saved_as] = saved_as, cls

    @classmethod
    def saved_fields(cls) -> dict[str, str]:
        """The name of each field that is saved, by its name in the file."""
        saved = (field for field in dataclasses.fields(cls) if field.metadata.get("saved", True))
        return {field.metadata.get("saved_as", field.name): field.name for field in saved}

    def __getstate__(self) -> dict[str, Any]:
        fields = dataclasses.fields(self)
        return self.__dict__ | {f.name: None for f in fields if not f.metadata.get("pickled", True)}


def store(record: Record, group: str) -> xr.DataTree:
    writer = _Writer()
    layout = json.dumps(writer.encode(record, group, name=None))
    writer.groups.setdefault(group, xr.Dataset()).attrs = {
        "format_version": FORMAT_VERSION,
        "result_type": record.saved_name,
        "layout": layout,
        "checksums": checksums.of_groups(layout, writer.groups),
    }
    return xr.DataTree.from_dict(writer.groups)


def find_result(tree: xr.DataTree, group: str | None) -> str:
    """The name of the one group of ``tree`` that heads the wanted result."""
    if not isinstance(tree, xr.DataTree):
        raise InputError(
            f"Expected the DataTree from result.to_datatree(), not {type(tree).__name__}. "
            "For a file, use bft.from_netcdf(path)."
        )
    names = [name for name, node in tree.children.items() if "result_type" in node.attrs]
    if not names:
        raise InputError("This tree holds no saved result. Make one with result.to_datatree().")
    if group is None and len(names) == 1:
        return names[0]
    if group not in names:
        raise InputError(f"Choose the result with group=, one of {names}.")
    return str(group)


def restore(tree: xr.DataTree, group: str) -> Any:
    """Format 1 differs only in lacking checksums, and fields that have defaults."""
    attrs = tree[group].attrs
    try:
        if attrs["format_version"] > FORMAT_VERSION or attrs["result_type"] not in RECORD_TYPES:
            raise InputError(
                f"This {attrs['result_type']} (format {attrs['format_version']}) was saved by a "
                "newer pymc_bftest. Upgrade the package to open it."
            )
        checked = attrs["format_version"] > 1 or "checksums" in attrs
        if checked and (parts := checksums.changed(attrs["checksums"], attrs["layout"], tree)):
            raise InputError(f"The saved result has changed in {', '.join(parts[:5])}. {DAMAGED}")
        result = _decode(json.loads(attrs["layout"]), tree)
    except InputError:
        raise
    except KeyError as error:
        raise InputError(
            f"The saved result lacks {error}. Save and load every group of result.to_datatree()."
        ) from error
    except (TypeError, ValueError, AttributeError, IndexError, RecursionError) as error:
        raise InputError(f"The saved result cannot be read ({error}). {DAMAGED}") from error
    if getattr(result, "saved_name", None) != attrs["result_type"]:
        raise InputError(f"The saved result is no {attrs['result_type']}. {DAMAGED}")
    return result


class _Writer:
    def __init__(self) -> None:
        self.groups: dict[str, xr.Dataset] = {}

    def encode(self, value: Any, group: str, name: str | None) -> Any:
        """The JSON for ``value``; what JSON cannot hold goes in or beside ``group``."""
        own_group = group if name is None else f"{group}_{name}"
        match value:
            case Record():
                fields = {
                    key: self._encode_field(getattr(value, field), key, own_group, head=not name)
                    for key, field in value.saved_fields().items()
                }
                return {"record": value.saved_name, "fields": fields}
            case np.ndarray():
                dims = [f"{name}_dim_{axis}" for axis in range(value.ndim)]
                return {"array": self._put(group, str(name), dims, value)}
            case pd.Series():
                table = self._encode_table(value.to_frame("value"), own_group)
                return {"series": table, "name": self.encode(value.name, group, name)}
            case pd.DataFrame():
                return {"table": self._encode_table(value, own_group)}
            case xr.DataTree():
                for child, node in value.children.items():
                    self.groups[f"{own_group}_{child}"] = node.to_dataset()
                return {"tree": {child: f"{own_group}_{child}" for child in value.children}}
            case Mapping():
                return {"dict": self._encode_items(map(tuple, value.items()), group, name)}
            case tuple() | list():
                kind = "tuple" if isinstance(value, tuple) else "list"
                return {kind: self._encode_items(value, group, name)}
            case pd.Timestamp():
                return {"timestamp": value.isoformat()}
            case np.generic():
                return value.item()
            case None | str() | int() | float():
                return value
        return str(value)  # labels of other types, such as dates and intervals

    def _encode_items(self, items: Any, group: str, name: str | None) -> list[Any]:
        return [self.encode(item, group, f"{name}_{i}") for i, item in enumerate(items)]

    def _encode_field(self, value: Any, name: str, group: str, *, head: bool) -> Any:
        if head and isinstance(value, float | bool | np.bool_):
            return {"scalar": self._put(group, name, [], value)}
        return self.encode(value, group, name)

    def _encode_table(self, table: pd.DataFrame, group: str) -> dict[str, Any]:
        def column(values: pd.Series | pd.Index, label: Any, fallback: str) -> Any:
            array = values.to_numpy()
            if pd.api.types.infer_dtype(array, skipna=False) == "string":
                array = array.astype(object)
            elif array.dtype.kind not in "biuf":
                return self.encode(values.tolist(), group, fallback)
            taken = {"row", *self.groups.get(group, ())}
            plain = isinstance(label, str) and label.isidentifier() and label not in taken
            name = label if plain else f"{fallback}-unnamed"
            return {"array": self._put(group, name, ["row"], array)}

        index = table.index
        return {
            "index_names": self.encode(list(index.names), group, "index_names"),
            "index": [
                column(index.get_level_values(i), label, f"index_{i}")
                for i, label in enumerate(index.names)
            ],
            "labels": self.encode(list(table.columns), group, "labels"),
            "columns": [
                column(values, label, f"column_{i}")
                for i, (label, values) in enumerate(table.items())
            ],
        }

    def _put(self, group: str, name: str, dims: list[str], values: Any) -> list[str]:
        self.groups.setdefault(group, xr.Dataset())[name] = (dims, np.array(values))
        return [group, name]


def _decode(layout: Any, tree: xr.DataTree) -> Any:
    match layout:
        case {"record": kind, "fields": fields}:
            cls = RECORD_TYPES[kind]
            names = cls.saved_fields()
            return cls(**{names.get(key, key): _decode(v, tree) for key, v in fields.items()})
        case {"scalar": [group, name]}:
            return tree[group][name].item()
        case {"array": [group, name]}:
            return tree[group][name].to_numpy()
        case {"series": table, "name": name}:
            return _decode_table(table, tree)["value"].rename(_decode(name, tree))
        case {"table": table}:
            return _decode_table(table, tree)
        case {"tree": groups}:
            return xr.DataTree.from_dict({k: tree[v].to_dataset() for k, v in groups.items()})
        case {"dict": items}:
            return dict(_decode(item, tree) for item in items)
        case {"tuple": items}:
            return tuple(_decode(item, tree) for item in items)
        case {"list": items}:
            return [_decode(item, tree) for item in items]
        case {"timestamp": text}:
            return pd.Timestamp(text)
    return layout


def _decode_table(layout: dict[str, Any], tree: xr.DataTree) -> pd.DataFrame:
    names = _decode(layout["index_names"], tree)
    levels = [_decode(level, tree) for level in layout["index"]]
    if len(levels) == 1:
        index = pd.Index(levels[0], name=names[0], tupleize_cols=False)
    else:
        index = pd.MultiIndex.from_arrays(levels, names=names)
    columns = {i: _decode(column, tree) for i, column in enumerate(layout["columns"])}
    return pd.DataFrame(columns, index=index).set_axis(_decode(layout["labels"], tree), axis=1)
