"""The one way in for tables and labelled arrays, of whatever library: they become pandas objects.

Names and row labels are kept. Rows that had no labels get an index that contradicts no other.
"""

from collections.abc import Hashable, Mapping
from difflib import get_close_matches
from itertools import combinations
from os import PathLike
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from pymc_bftest.arguments import as_floats
from pymc_bftest.errors import InputError
from pymc_bftest.results.numbers import listed

_UNLABELLED = "(position)"

#: A value must be the sum of this many others to be taken for their total.
LEAST_SUMMED = 5


def labelled(name: str, values: Any) -> Any:
    """A Series or DataFrame if ``values`` has names or labels, and otherwise ``values`` itself."""
    if isinstance(values, pd.Series | pd.DataFrame | int | float | str | None):
        return values
    if isinstance(values, xr.Dataset):
        if len(values.sizes) > 1:
            raise InputError(
                f"{name} has the dimensions {listed(values.sizes)}, and a table has one. Select "
                "its variables, or convert it with .to_dataframe()."
            )
        along = [
            key for key, coord in values.coords.items() if coord.ndim and key not in coord.dims
        ]
        return _from_columns(name, {key: values[key] for key in (*values.data_vars, *along)})
    if isinstance(values, xr.DataArray):
        return _from_data_array(values)
    if isinstance(values, Mapping):
        return _from_columns(name, values)
    if isinstance(values, np.ndarray | np.generic):
        if values.dtype.names is None:
            return values
        return _from_columns(name, {key: values[key] for key in values.dtype.names})  # type: ignore[index]
    if hasattr(values, "_asdict"):
        return _from_columns(name, values._asdict())
    if isinstance(values, list | tuple):
        records = len(values) and (isinstance(values[0], Mapping) or hasattr(values[0], "_asdict"))
        return pd.DataFrame(list(values), _positions(len(values))) if records else values
    return _from_other_library(name, values)


def _positions(count: int) -> pd.Index:
    return pd.RangeIndex(count, name=_UNLABELLED)


def has_labels(index: pd.Index) -> bool:
    return index.name != _UNLABELLED


def _from_data_array(array: xr.DataArray) -> Any:
    axes = [array.indexes.get(dim, _positions(size)) for dim, size in array.sizes.items()]
    if array.ndim == 1:
        return pd.Series(array.data, axes[0], name=array.name)
    return pd.DataFrame(array.to_numpy(), *axes) if array.ndim == 2 else array.to_numpy()


def _from_columns(name: str, columns: Mapping[Any, Any]) -> pd.DataFrame:
    parts = {}
    for key, column in columns.items():
        column = labelled(f"{key!r} in {name}", column)
        if isinstance(column, pd.Series) and not has_labels(column.index):
            column = column.array
        elif isinstance(column, np.ndarray | np.generic) and column.dtype.kind == "S":
            column = np.char.decode(np.asarray(column), "utf-8", "replace")
        parts[key] = column[()] if isinstance(column, np.ndarray) and not column.ndim else column
    one_row = bool(parts) and all(map(pd.api.types.is_scalar, parts.values()))
    try:
        table = pd.DataFrame(parts, [0] if one_row else None)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold columns of equal length ({error}).") from error
    if any(isinstance(column, pd.Series | Mapping) for column in parts.values()):
        return table
    return table.set_axis(_positions(len(table)))


def _from_other_library(name: str, values: Any) -> Any:
    """Column by column, since polars needs pyarrow for a whole conversion."""
    frame = nw.from_native(values, pass_through=True, allow_series=True)
    if isinstance(frame, nw.Series):
        return pd.Series(_column(frame), _positions(len(frame)), name=frame.name or None)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, nw.DataFrame):
        columns = {column.name: _column(column) for column in frame.iter_columns()}
        return pd.DataFrame(columns, _positions(len(frame)))
    # Such as Arrow's record batches and plain arrays, which narwhals does not take.
    if hasattr(values, "to_pandas"):
        converted = values.to_pandas()
        return converted.set_axis(_positions(len(converted)))
    return values


def _column(column: Any) -> Any:
    if column.dtype == nw.Enum:
        return pd.Categorical(column.to_list(), column.dtype.categories)
    return pd.Categorical(column.to_list()) if column.dtype == nw.Categorical else column.to_numpy()


def in_one_layout(**arguments: Any) -> list[Any]:
    """`labelled` for arguments that are broadcast together. DataArrays go by dimension name."""
    arrays = {k: v for k, v in arguments.items() if isinstance(v, xr.DataArray) and v.ndim}
    if len(arrays) > 1:
        widest = max(arrays.values(), key=lambda array: array.ndim)
        # Fewer dimensions keep their labels as pandas objects, which the caller checks.
        for dim in widest.dims if widest.ndim > 2 else ():
            require_aligned({k: v.indexes[dim] for k, v in arrays.items() if dim in v.indexes})
        for key, array in arrays.items():
            if not set(array.dims) <= set(widest.dims) or array.dims == widest.dims:
                continue
            # NumPy's broadcasting supplies the leading dimensions.
            dims = widest.dims[min(map(widest.dims.index, array.dims)) :]
            lacking = {dim: widest.sizes[dim] for dim in dims if dim not in array.dims}
            arguments[key] = array.expand_dims(lacking).transpose(*dims)
    return [labelled(key, values) for key, values in arguments.items()]


def as_table(name: str, values: Any) -> pd.DataFrame:
    """A DataFrame, without copying an array of floats. Unnamed columns are x0, x1 and so on."""
    if isinstance(values, str | PathLike):
        raise InputError(f"{name} must be a table, not {values!r}. Read a file with pd.read_csv.")
    table = labelled(name, values)
    if isinstance(table, pd.Series):
        table = table.to_frame("x0" if table.name is None else table.name)
    elif not isinstance(table, pd.DataFrame):
        array = as_floats(name, table.toarray() if sparse.issparse(table) else table)
        if array.ndim not in (1, 2):
            raise InputError(f"{name} must have rows and columns, not the shape {array.shape}.")
        array = array[:, None] if array.ndim == 1 else array
        table = pd.DataFrame(array, *map(_positions, array.shape), copy=False)
    if not has_labels(table.columns):
        return table.set_axis([f"x{j}" for j in range(table.shape[1])], axis=1)
    if table.columns.has_duplicates:
        repeated = listed(table.columns[table.columns.duplicated()].unique())
        raise InputError(f"{name} has several columns named {repeated}. Rename them.")
    flat = table.columns.nlevels == 1
    return table if flat else table.set_axis(table.columns.to_flat_index(), axis=1)


def refuse_totals(name: str, values: Any) -> None:
    """A spreadsheet's row of totals would count as one more observation. Arrays are not checked."""
    if not isinstance(values, pd.Series | pd.DataFrame) or len(values) <= LEAST_SUMMED:
        return
    table = pd.DataFrame(values).select_dtypes("number")
    array = table.to_numpy(float, na_value=np.nan)
    for place, end, rest in [("last", array[-1], array[:-1]), ("first", array[0], array[1:])]:
        # A few small whole numbers can add up by chance, but not to a value that stands out.
        stands_out = np.abs(end) > 1.5 * np.abs(rest).max(axis=0)
        is_sum = np.isclose(end, rest.sum(axis=0), rtol=1e-6, atol=0)
        if (found := is_sum & stands_out & ((rest != 0).sum(axis=0) >= LEAST_SUMMED)).any():
            column = f" in column {table.columns[found][0]!r}" if values.ndim == 2 else ""
            raise InputError(
                f"The {place} value of {name}{column} is the sum of all the others, so its row "
                "looks like one of totals. Remove it, or if it is an observation, move it."
            )


def with_columns(
    name: str, values: Any, wanted: pd.Index, *, as_text: bool = False
) -> pd.DataFrame:
    """The ``wanted`` columns, by name. Only what has no names at all is taken by position.

    A Series may be one row. ``as_text`` compares the names as strings.
    """
    values = labelled(name, values)
    if isinstance(values, pd.Series):
        numbered = values.index.equals(pd.RangeIndex(len(values)))
        labels = values.index.map(str) if as_text else values.index
        if values.name not in wanted and has_labels(labels) and labels.isin(wanted).any():
            values = values.to_frame().T.infer_objects()
        elif list(wanted[:2]) == ["x0"] or (values.name is None and (numbered or len(wanted) == 1)):
            values = values.to_frame().set_axis(_positions(1), axis=1)
    table = as_table(name, values)
    named = isinstance(values, pd.Series) or has_labels(getattr(values, "columns", _positions(0)))
    if not named and not as_text:
        if table.shape == (len(wanted), 1) and len(wanted) > 1:
            table = table.T.set_axis(_positions(1))
        if table.shape[1] != len(wanted):
            raise InputError(f"{name} must have {len(wanted)} columns, not {table.shape[1]}.")
        return table.set_axis(wanted, axis=1)
    table = as_table(name, table.rename(columns=str)) if as_text else table
    if table.columns.equals(wanted):
        return table
    if len(lacking := wanted[~wanted.isin(table.columns)]):
        raise InputError(
            f"The new data lack the column {listed(lacking)}. {existing(lacking[0], table.columns)}"
        )
    return table[wanted]


def existing(missing: Hashable, columns: pd.Index) -> str:
    """A sentence that lists the columns, those most like the ``missing`` name first."""
    texts = {str(column).strip().casefold(): column for column in columns[:10_000]}
    near = [texts[text] for text in get_close_matches(str(missing).casefold(), texts)]
    return f"The columns are {listed(dict.fromkeys([*near, *columns]), 20)}."


def require_same_rows(**arguments: Any) -> None:
    """For whichever of them are Series or DataFrames."""
    held = {k: v for k, v in arguments.items() if isinstance(v, pd.Series | pd.DataFrame)}
    require_aligned({name: values.index for name, values in held.items()})


def require_aligned(indexes: dict[str, pd.Index]) -> None:
    """Values are matched by position, so no label may stand at two different positions."""
    for (name, index), (other_name, other) in combinations(indexes.items(), 2):
        if len(index) != len(other) or index.equals(other):
            continue
        if not (has_labels(index) and has_labels(other)):
            continue
        first, second = (each.to_flat_index().astype(object) for each in (index, other))
        # Rows that were numbered afresh contradict nothing, unless the other shuffles the numbers.
        numbered = any(each.equals(pd.RangeIndex(len(each))) for each in (index, other))
        if numbered and not (first.isin(second).all() or second.isin(first).all()):
            continue
        if (moved := (first != second) & (first.isin(second) | second.isin(first))).any():
            at = moved.argmax()
            raise InputError(
                f"{name} and {other_name} have labels in different orders: position {at} is "
                f"{first[at]!r} in one and {second[at]!r} in the other. Match them by label with "
                ".reindex(), .loc[] or .sel(), or by position with .to_numpy()."
            )
