"""Writing results as CSV, TSV, xlsx or Parquet, with users' text kept as text."""

import gzip
import re
from collections import defaultdict
from itertools import batched
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype

from bayesad.errors import InputError
from bayesad.files.atomic import PathLike, replacing
from bayesad.workers import progress_of, run_tasks

# A spreadsheet runs a cell that starts like this, unless it is a plain number.
_FORMULA = r"\s*[=@＝＠]|\s*[-+＋－](?:[^\d.]|[\d.].*[^\d.])|[\t\r]"
_PLAIN_NUMBER = r"[-+]?[\d.]+(?:[eE][-+]?\d+)?"
MAX_SHEET_ROWS = 1_048_575
MAX_SHEET_TEXT = 32_767
# XML cannot hold these characters, so a workbook spells them as _xHHHH_, and likewise the start of such a spelling.
_NOT_IN_XML = r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)"
CHUNK_ROWS = 16_384
CHUNKS_IN_MEMORY = 8
# A cell whose probability of being wrong reaches one of these thresholds gets that colour.
MARKS = {0.2: "FFF2CC", 0.5: "F8A978"}


def _defused(cells: pd.Series) -> pd.Series:
    """Return cells as text, with an apostrophe before any that a spreadsheet would run as a formula."""
    if isinstance(cells.dtype, pd.ArrowDtype) or (cells.dtype == object and infer_dtype(cells) != "string"):
        cells = cells.astype(object).map(str, "ignore")
    text = cells.astype("str")
    is_formula = text.str.match(f"(?s)(?:{_FORMULA})")
    return text.mask(is_formula & ~text.str.fullmatch(_PLAIN_NUMBER), "'" + text) if is_formula.any() else text


def _float_text(column: pd.Series) -> pd.Series:
    """Spell each float as Python's `repr` does.

    Arrow is far quicker, and is used where it gives the same text: for numbers that are not whole, not huge, and
    not among the sizes that only Python gives an exponent. An exponent of one digit gets Python's leading zero.
    """
    values = column.to_numpy()
    sizes = np.abs(values)
    text = pa.array(column).cast(pa.large_string())
    is_short = (sizes >= 1e-9) & (sizes < 1e-6)
    text = pc.replace_with_mask(text, is_short, pc.replace_substring(text.filter(is_short), "e-", "e-0"))
    differs = (sizes >= 1e-6) & (sizes < 1e-4) | (sizes >= 1e9) | (sizes == np.floor(sizes))
    text = pc.replace_with_mask(text, differs, pa.array(map(repr, values[differs].tolist()), pa.large_string()))
    return pd.Series(pd.array(text, "str"), column.index)


def _csv_fields(column: pd.Series, separator: str) -> pd.Series:
    if column.dtype == np.float64:
        return _float_text(column).fillna("")
    if column.dtype.kind in "iu":
        return pd.Series(pa.array(column).cast(pa.large_string()).fill_null(""), dtype="str")
    if column.dtype == bool:
        return pd.Series(pc.if_else(pa.array(column), "True", "False"), column.index, "str")
    text = (column.astype("str") if column.dtype.kind in "bfmM" else _defused(column)).fillna("")
    return text.mask(text.str.contains(f'[{separator}"\r\n]'), '"' + text.str.replace('"', '""') + '"')


def _csv_lines(rows: pd.DataFrame, separator: str) -> bytes:
    fields = (pa.array(_csv_fields(column, separator)) for _, column in rows.items())
    lines = pd.Series(pc.binary_join_element_wise(*fields, pa.scalar(separator, pa.large_string())), dtype="str")
    return ("\r\n".join(lines.mask(lines == "", '""').tolist()) + "\r\n").encode()


def write_csv(table: pd.DataFrame, file: IO[bytes] | gzip.GzipFile, separator: str = ",", header: bool = True) -> None:
    """Write UTF-8, with an apostrophe before any cell that a spreadsheet would take for a formula."""
    if header:
        file.write((separator.join(_csv_fields(table.columns.to_series().astype(object), separator)) + "\r\n").encode())
    chunks = [table.iloc[start : start + CHUNK_ROWS] for start in range(0, len(table), CHUNK_ROWS)]
    for some in progress_of(list(batched(chunks, CHUNKS_IN_MEMORY)), "Writing"):
        file.writelines(run_tasks(lambda rows: _csv_lines(rows, separator), some, n_jobs=-1))


def _escaped(text: str) -> str:
    return re.sub(_NOT_IN_XML, lambda match: f"_x{ord(match[0]):04X}_", text)


def _require_fit_in_sheet(table: pd.DataFrame) -> None:
    if len(table) > MAX_SHEET_ROWS:
        raise InputError(f"A sheet holds {MAX_SHEET_ROWS:,} rows and there are {len(table):,}. Write CSV or Parquet.")
    for name, column in table.select_dtypes(exclude=["number", "bool", "datetime"]).items():
        longest = max((len(_escaped(str(cell))) for cell in column), default=0)
        if longest > MAX_SHEET_TEXT:
            raise InputError(
                f"A cell of a sheet holds {MAX_SHEET_TEXT:,} characters, and one in {name!r} has {longest:,}. "
                "Write CSV or Parquet."
            )


def _fills_by_row(columns: pd.Index, marks: pd.DataFrame) -> dict[int, list[tuple[int, Any]]]:
    """Return, for each row with coloured cells, the column position and the fill of each."""
    from openpyxl.styles import PatternFill

    fills = [PatternFill("solid", start_color=colour) for colour in MARKS.values()]
    by_row = defaultdict(list)
    for name, probabilities in marks.items():
        shades = np.searchsorted(list(MARKS), np.nan_to_num(probabilities.to_numpy()), "right") - 1
        for row in np.flatnonzero(shades >= 0).tolist():
            by_row[row].append((columns.get_loc(name), fills[shades[row]]))
    return by_row


def _write_sheet(table: pd.DataFrame, file: IO[bytes], marks: pd.DataFrame | None) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    _require_fit_in_sheet(table)
    book = Workbook(write_only=True)
    sheet = book.create_sheet("bayesad")
    sheet.freeze_panes = "A2"

    def cell_of(value: Any) -> Any:
        if isinstance(value, pd.Timestamp) and value.tzinfo:
            value = value.isoformat()
        # A sheet's numbers keep 15 digits, and it has no infinity, lists or bytes.
        is_long = isinstance(value, int | np.integer) and abs(int(value)) >= 10**15
        is_infinite = isinstance(value, float) and np.isinf(value)
        if is_long or is_infinite or isinstance(value, bytes | list | dict | np.ndarray):
            value = str(value)
        if not isinstance(value, str):
            return None if pd.isna(value) else value
        cell = WriteOnlyCell(sheet, _escaped(value))
        cell.data_type = "s"
        return cell

    sheet.append([cell_of(str(name)) for name in table.columns])
    fills = {} if marks is None else _fills_by_row(table.columns, marks)
    for line, row in enumerate(table.itertuples(index=False)):
        cells = [cell_of(value) for value in row]
        for place, fill in fills.get(line, ()):
            cells[place] = cells[place] if hasattr(cells[place], "fill") else WriteOnlyCell(sheet, cells[place])
            cells[place].fill = fill
        sheet.append(cells)
    book.save(file)


def _write_parquet(table: pd.DataFrame, file: IO[bytes]) -> None:
    import pyarrow.parquet as pq

    mixed = [
        name
        for name in table
        if infer_dtype(table[name]).startswith("mixed") and np.isscalar(table[name].dropna().iloc[0])
    ]
    cells = pa.Table.from_pandas(table.astype(dict.fromkeys(mixed, "str")), preserve_index=False)
    # pandas cannot read back the metadata that it writes for a nested type.
    is_nested = any(map(pa.types.is_nested, cells.schema.types))
    pq.write_table(cells.replace_schema_metadata() if is_nested else cells, file)


def write_table(table: pd.DataFrame, path: PathLike, marks: pd.DataFrame | None = None) -> None:
    """Write the columns, without the index, in the format that the name's ending asks for. The default is CSV.

    In a workbook, `marks` has the probabilities by which the cells of some columns are coloured.
    """
    name = Path(path).name.lower()
    separator = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
    with replacing(path) as file:
        if name.endswith(".xlsx"):
            _write_sheet(table, file, marks)
        elif name.endswith(".parquet"):
            _write_parquet(table, file)
        elif name.endswith(".gz"):
            with gzip.GzipFile(filename="", mode="wb", compresslevel=6, fileobj=file) as packed:
                write_csv(table, packed, separator)
        else:
            write_csv(table, file, separator)
