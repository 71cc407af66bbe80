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
# Hive gives this name to the folder of the rows whose partition key is null.
NULL_KEY = "__HIVE_DEFAULT_PARTITION__"


def _opened(source: Any) -> Any:
    import pyarrow.parquet as pq

    # Spark's INT96 times go up to the year 9999, which overflows as nanoseconds.
    return pq.ParquetFile(source, coerce_int96_timestamp_unit="us")


def _checked(cells: pa.Table) -> pa.Table:
    """Validate the columns, and turn single precision into the decimals that a CSV of it would show."""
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
    """Return a pandas type that holds every value of this Arrow type and nulls, or None if the default one does."""
    if pa.types.is_integer(kind):
        return pd.UInt64Dtype() if kind == pa.uint64() else pd.Int64Dtype()
    if pa.types.is_boolean(kind):
        return pd.BooleanDtype()
    is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
    is_usual = is_text or pa.types.is_floating(kind) or pa.types.is_timestamp(kind) or pa.types.is_dictionary(kind)
    return None if is_usual or pa.types.is_duration(kind) or pa.types.is_null(kind) else pd.ArrowDtype(kind)


def _with_index_as_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Turn the index into columns, as the user's identifiers are in every other format. A mere counter is dropped."""
    is_counter = table.index.nlevels == 1 and table.index.name in (None, "__null_dask_index__")
    return table.reset_index(drop=is_counter and table.index.dtype.kind in "iu", allow_duplicates=True)


def parquet_table(content: bytes) -> pd.DataFrame:
    try:
        file = _opened(pa.BufferReader(content))
        metadata = file.metadata
        limits.require_columns_within_limit(metadata.num_columns)
        unpacked_bytes = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
        limits.require_size_within_limit(unpacked_bytes, metadata.num_rows * metadata.num_columns)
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
    """Read one piece: a path, a row group or None for all, and partition keys. Its rows are numbered from `start`."""
    path, group, keys = piece
    with _opened(path) as file:
        cells = _checked(file.read() if group is None else file.read_row_group(group))
    table = _frame(cells, schema, keys).set_axis(pd.RangeIndex(start, start + len(cells)))
    return table if columns is None else table[columns]


def _frame(cells: pa.Table, schema: pa.Schema, keys: dict[str, str]) -> pd.DataFrame:
    """Convert cells to a DataFrame with the shared schema, and with a constant column for each partition key."""
    arrays = [
        cells[field.name].cast(field.type) if field.name in cells.schema.names else pa.nulls(len(cells), field.type)
        for field in schema
    ]
    table = pa.table(arrays, schema.names).to_pandas(types_mapper=_exact_type)
    key_columns = {
        name: pd.Series(key, table.index, "str").mask(lambda column: column == NULL_KEY) for name, key in keys.items()
    }
    return table.assign(**key_columns)


def _plain_fields(schema: pa.Schema) -> pa.Schema:
    """Return the schema without dictionary encodings, which differ between files, or an index that only counts."""
    counters = () if "__index_level_1__" in schema.names else ("__null_dask_index__", "__index_level_0__")
    fields = [field for field in schema if not (field.name in counters and pa.types.is_integer(field.type))]
    return pa.schema(
        field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field for field in fields
    )


def parquet_folder(folder: Path) -> Any:
    """Return a folder of Parquet files as a Dask DataFrame, indexed by position.

    Names that start with _ or a dot are left out, since writers keep their working files under them.
    """
    import dask.dataframe as dd

    path_parts = {path: path.relative_to(folder).parts for path in sorted(folder.rglob("*.parquet")) if path.is_file()}
    path_parts = {
        path: parts for path, parts in path_parts.items() if not any(part.startswith(("_", ".")) for part in parts)
    }
    if not path_parts:
        raise InputError(
            f"{folder} is a folder with no .parquet file in it. Give a file, or a folder of Parquet files."
        )
    metadata = {}
    schemas = []
    for path in path_parts:
        with _opened(path) as file:
            metadata[path] = file.metadata
            schemas.append(_plain_fields(_checked(file.schema_arrow.empty_table()).schema))
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    keys = {
        path: dict(unquote(part).split("=", 1) for part in parts[:-1] if "=" in part)
        for path, parts in path_parts.items()
    }
    blank_keys = {name: "" for file_keys in keys.values() for name in file_keys}
    pieces = [
        (path, group, blank_keys | keys[path])
        for path, file_metadata in metadata.items()
        for group in (range(file_metadata.num_row_groups) if file_metadata.num_rows > MAX_PARTITION_ROWS else [None])
    ]
    sizes = [
        (metadata[path] if group is None else metadata[path].row_group(group)).num_rows for path, group, _ in pieces
    ]
    starts = list(accumulate(sizes[:-1], initial=0))
    return dd.from_map(_partition, pieces, starts, schema=schema, meta=_frame(schema.empty_table(), schema, blank_keys))
