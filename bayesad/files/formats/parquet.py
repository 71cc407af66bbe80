"""Parquet files, alone or in a folder."""

from itertools import accumulate
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from bayesad.errors import InputError
from bayesad.files import limits

MAX_PARTITION_ROWS = 1_000_000
# What Hive names the folder of the rows whose key is null.
NULL_KEY = "__HIVE_DEFAULT_PARTITION__"


def _opened(source: Any) -> Any:
    import pyarrow.parquet as pq

    # Spark's INT96 times go up to the year 9999, which overflows as nanoseconds.
    return pq.ParquetFile(source, coerce_int96_timestamp_unit="us")


def _checked(cells: pa.Table) -> pa.Table:
    """With single precision as the decimals that it stands for, which are those that a CSV would have."""
    for place, (name, column) in enumerate(zip(cells.column_names, cells.columns, strict=True)):
        try:
            column.validate(full=True)
        except pa.ArrowInvalid as error:
            raise InputError(
                f"Column {name!r} is not valid ({error}). Write the file again, with text in UTF-8."
            ) from None
        if column.type == pa.float32():
            cells = cells.set_column(place, name, column.cast(pa.string()).cast(pa.float64()))
    return cells


def _exact_type(kind: pa.DataType) -> Any:
    """A pandas type that holds every value of this one, and nulls, where the usual conversion would not."""
    if pa.types.is_integer(kind):
        return pd.UInt64Dtype() if kind == pa.uint64() else pd.Int64Dtype()
    if pa.types.is_boolean(kind):
        return pd.BooleanDtype()
    is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
    is_usual = is_text or pa.types.is_floating(kind) or pa.types.is_timestamp(kind) or pa.types.is_dictionary(kind)
    return None if is_usual or pa.types.is_duration(kind) or pa.types.is_null(kind) else pd.ArrowDtype(kind)


def _with_index_as_columns(table: pd.DataFrame) -> pd.DataFrame:
    """An index holds the user's identifiers, which are columns in every other format, unless it only counts."""
    is_counter = table.index.nlevels == 1 and table.index.name in (None, "__null_dask_index__")
    return table.reset_index(drop=is_counter and table.index.dtype.kind in "iu", allow_duplicates=True)


def parquet_table(content: bytes) -> pd.DataFrame:
    try:
        file = _opened(pa.BufferReader(content))
        about = file.metadata
        limits.require_columns_within_limit(about.num_columns)
        unpacked = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
        limits.require_size_within_limit(unpacked, about.num_rows * about.num_columns)
        cells = _checked(file.read())
        with_nulls = {column.type for column in cells.columns if column.null_count and pa.types.is_integer(column.type)}
        table = cells.to_pandas(
            types_mapper=lambda kind: _exact_type(kind) if kind in with_nulls or pa.types.is_nested(kind) else None
        )
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"The Parquet file is damaged or cut short ({error}). Get a new copy.") from error
    return _with_index_as_columns(table)


def _partition(
    piece: tuple[Path, int | None, dict[str, str]], start: int, schema: pa.Schema, columns: Any = None
) -> pd.DataFrame:
    path, group, keys = piece
    with _opened(path) as file:
        cells = _checked(file.read() if group is None else file.read_row_group(group))
    table = _frame(cells, schema, keys).set_axis(pd.RangeIndex(start, start + len(cells)))
    return table if columns is None else table[columns]


def _frame(cells: pa.Table, schema: pa.Schema, keys: dict[str, str]) -> pd.DataFrame:
    arrays = [
        cells[own.name].cast(own.type) if own.name in cells.schema.names else pa.nulls(len(cells), own.type)
        for own in schema
    ]
    table = pa.table(arrays, schema.names).to_pandas(types_mapper=_exact_type)
    return table.assign(
        **{name: pd.Series(own, table.index, "str").mask(lambda key: key == NULL_KEY) for name, own in keys.items()}
    )


def _plain_fields(schema: pa.Schema) -> pa.Schema:
    """Without dictionaries, which differ from file to file, or an index that only counts."""
    counters = ("__null_dask_index__", "__index_level_0__") * ("__index_level_1__" not in schema.names)
    fields = [own for own in schema if not (own.name in counters and pa.types.is_integer(own.type))]
    return pa.schema(own.with_type(own.type.value_type) if pa.types.is_dictionary(own.type) else own for own in fields)


def parquet_folder(folder: Path) -> Any:
    """A Dask DataFrame, indexed by position. Writers keep working files under names that start with _ or a dot."""
    import dask.dataframe as dd

    places = {path: path.relative_to(folder).parts for path in sorted(folder.rglob("*.parquet")) if path.is_file()}
    places = {path: parts for path, parts in places.items() if not any(part.startswith(("_", ".")) for part in parts)}
    if not places:
        raise InputError(
            f"{folder} is a folder with no .parquet file in it. Give a file, or a folder of Parquet files."
        )
    about = {}
    schemas = []
    for path in places:
        with _opened(path) as file:
            about[path] = file.metadata
            schemas.append(_plain_fields(_checked(file.schema_arrow.empty_table()).schema))
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    keys = {
        path: dict(unquote(part).split("=", 1) for part in parts[:-1] if "=" in part) for path, parts in places.items()
    }
    blank = {name: "" for own in keys.values() for name in own}
    pieces = [
        (path, group, blank | keys[path])
        for path, own in about.items()
        for group in (range(own.num_row_groups) if own.num_rows > MAX_PARTITION_ROWS else [None])
    ]
    sizes = [(about[path] if group is None else about[path].row_group(group)).num_rows for path, group, _ in pieces]
    starts = list(accumulate(sizes[:-1], initial=0))
    return dd.from_map(_partition, pieces, starts, schema=schema, meta=_frame(schema.empty_table(), schema, blank))
