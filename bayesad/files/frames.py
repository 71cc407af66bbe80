"""Arrays, pandas and polars as one kind of table, and columns found by name."""

import os
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from bayesad.errors import InputError, listing, suggestion
from bayesad.files.limits import require_columns_within_limit

type Table = Any
"""An array, a pandas or polars DataFrame or Series, or a list of rows."""

# This key in a table's attrs marks one that was an array, whose columns have positions and no names.
BY_POSITION = "by_position"


def _is_one_record(table: Table) -> bool:
    """Whether this is a dict of scalars, and so a single row."""
    if not isinstance(table, dict) or not table:
        return False
    cells = table.values()
    return not any(map(np.ndim, cells)) and not any(isinstance(cell, dict) for cell in cells)


def as_frame(table: Table) -> pd.DataFrame:
    """The table as a DataFrame, without copying. An array's columns are numbered from 0, and images are flattened."""
    if isinstance(table, str | os.PathLike):
        raise InputError(f"A table is needed, not a path. Read it first: read_table({str(table)!r}).")
    if issparse(table):
        raise InputError("Sparse matrices are not supported. Convert with X.toarray().")
    if hasattr(table, "to_pandas"):
        table = table.to_pandas()
    if isinstance(table, pd.Series):
        table = table.to_frame()
    elif _is_one_record(table):
        table = pd.DataFrame([table])
    elif isinstance(table, dict) or (isinstance(table, list) and table and isinstance(table[0], dict)):
        table = pd.DataFrame(table)
    elif not isinstance(table, pd.DataFrame):
        table = _frame_of_array(table)
    require_columns_within_limit(table.shape[1])
    if not table.columns.is_unique:
        repeated = table.columns[table.columns.duplicated()].unique()
        raise InputError(f"More than one column is named {listing(map(repr, repeated))}. Give each its own name.")
    return table


def _frame_of_array(table: Table) -> pd.DataFrame:
    if isinstance(table, np.ma.MaskedArray) and not table.dtype.names:
        table = np.ma.filled(table.astype(float if table.dtype.kind in "biuf" else object), np.nan)
    try:
        array = np.asarray(table)
    except ValueError as error:
        raise InputError("The rows differ in length. Give every row a value, or NaN, for every column.") from error
    if array.dtype.names:
        return pd.DataFrame(array)
    if array.dtype.kind == "c":
        raise InputError("Complex data not supported. Give the real and imaginary parts as two columns.")
    if not array.ndim:
        raise InputError(f"A table of rows and columns is needed, not {table!r}.")
    frame = pd.DataFrame(array.reshape(len(array), np.prod(array.shape[1:], dtype=int)), copy=False)
    frame.attrs[BY_POSITION] = True
    return frame.infer_objects() if array.dtype == object else frame


def is_unnamed(names: Iterable[Hashable]) -> bool:
    """Whether the column names are just the positions 0, 1, 2 and so on."""
    return all(name == place for place, name in enumerate(names))


def row_names(index: pd.Index, positions: Iterable[int]) -> list[str]:
    """Name rows for a message: by number from 1 as in a file, or by label if the index has labels."""
    is_counted = index.equals(pd.RangeIndex(len(index)))
    return [f"row {position + 1}" if is_counted else f"the row labelled {index[position]}" for position in positions]


def refuse_rows(index: pd.Index, is_wrong: np.ndarray, problem: str, remedy: str) -> None:
    """Raise an error that names the first rows with this problem, if there are any."""
    if is_wrong.any():
        raise InputError(f"{problem} in {listing(row_names(index, np.flatnonzero(is_wrong)), 3)}. {remedy}")


def loose_name(name: Hashable) -> str:
    """Return a name without letter case, spaces or underscores, which do not tell one column from another."""
    return "".join(str(name).casefold().replace("_", " ").split())


def find_column(name: Hashable, columns: pd.Index) -> Hashable | None:
    """The column with this name, or else the only one that differs from it in letter case or spacing alone."""
    if name in columns:
        return name
    alike = [column for column in columns if loose_name(column) == loose_name(name)]
    return alike[0] if len(alike) == 1 else None


def require_columns(names: Iterable[Hashable] | str | None, columns: pd.Index, setting: str) -> list[Hashable]:
    """The columns that a setting names. One string may name several, with commas between."""
    if names is None:
        return []
    matched = []
    for name in [names] if isinstance(names, str | int) else names:
        if (column := find_column(name, columns)) is not None:
            matched.append(column)
        elif isinstance(name, str) and "," in name:
            matched += require_columns(name.split(","), columns, setting)
        else:
            raise InputError(f"{setting} names the column {name!r}, which the table lacks. {suggestion(name, columns)}")
    return list(dict.fromkeys(matched))


def require_column(name: Hashable, columns: pd.Index, setting: str) -> Hashable:
    """The one column that a setting names."""
    matched = require_columns([name] if isinstance(name, Hashable) else name, columns, setting)
    if len(matched) != 1:
        raise InputError(f"{setting} takes one column, not {listing(matched)}.")
    return matched[0]
