"""Writing results as CSV, TSV, xlsx or Parquet, with users' text kept as text."""

import gzip
import re
from collections import defaultdict
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype

from bayesad.errors import InputError
from bayesad.files.atomic import PathLike, replacing

# A spreadsheet runs a cell that starts like this, unless it is a plain number.
_FORMULA = r"\s*[=@＝＠]|\s*[-+＋－](?:[^\d.]|[\d.].*[^\d.])|[\t\r]"
_PLAIN_NUMBER = r"[-+]?[\d.]+(?:[eE][-+]?\d+)?"
MAX_SHEET_ROWS = 1_048_575
MAX_SHEET_TEXT = 32_767
# XML cannot hold these characters, so a workbook spells them as _xHHHH_, and likewise the start of such a spelling.
_NOT_IN_XML = r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)"
CHUNK_ROWS = 25_000
# The colour of a cell that is wrong with at least this probability.
MARKS = {0.2: "FFF2CC", 0.5: "F8A978"}


def _defused(cells: pd.Series) -> pd.Series:
    text = (
        cells.astype(object).map(str, "ignore")
        if isinstance(cells.dtype, pd.ArrowDtype) or (cells.dtype == object and infer_dtype(cells) != "string")
        else cells
    ).astype("str")
    return text.mask(text.str.match(f"(?s)(?:{_FORMULA})") & ~text.str.fullmatch(_PLAIN_NUMBER), "'" + text)


def _spelt(column: pd.Series) -> pd.Series:
    """Python's spelling of each float. Arrow's is far quicker, and the same for a fraction of ordinary size."""
    sizes = column.abs()
    is_alike = (sizes >= 1e-4) & (sizes < 1e9) & (sizes != np.floor(sizes)) | column.isna()
    text = pc.replace_with_mask(
        pa.array(column).cast(pa.large_string()),
        ~is_alike.to_numpy(),
        pa.array(map(repr, column[~is_alike].tolist()), pa.large_string()),
    )
    return pd.Series(pd.array(text, "str"), column.index)


def _field(column: pd.Series, separator: str) -> pd.Series:
    if column.dtype == np.float64:
        return _spelt(column).fillna("")
    if column.dtype.kind in "iu":
        return pd.Series(pa.array(column).cast(pa.large_string()).fill_null(""), dtype="str")
    text = (column.astype("str") if column.dtype.kind in "bfmM" else _defused(column)).fillna("")
    return text.mask(text.str.contains(f'[{separator}"\r\n]'), '"' + text.str.replace('"', '""') + '"')


def _lines(rows: pd.DataFrame, separator: str) -> bytes:
    fields = (pa.array(_field(own, separator)) for _, own in rows.items())
    lines = pd.Series(pc.binary_join_element_wise(*fields, pa.scalar(separator, pa.large_string())), dtype="str")
    return "".join((lines.mask(lines == "", '""') + "\r\n").tolist()).encode()


def write_csv(table: pd.DataFrame, file: IO[bytes] | gzip.GzipFile, separator: str = ",", header: bool = True) -> None:
    """Write UTF-8, with an apostrophe before any cell that a spreadsheet would take for a formula."""
    if header:
        file.write((separator.join(_field(table.columns.to_series().astype(object), separator)) + "\r\n").encode())
    for start in range(0, len(table), CHUNK_ROWS):
        file.write(_lines(table.iloc[start : start + CHUNK_ROWS], separator))


def _escaped(text: str) -> str:
    return re.sub(_NOT_IN_XML, lambda match: f"_x{ord(match[0]):04X}_", text)


def _write_sheet(table: pd.DataFrame, file: IO[bytes], marks: pd.DataFrame | None) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.styles import PatternFill

    if len(table) > MAX_SHEET_ROWS:
        raise InputError(f"A sheet holds {MAX_SHEET_ROWS:,} rows and there are {len(table):,}. Write CSV or Parquet.")
    for name, column in table.select_dtypes(exclude=["number", "bool", "datetime"]).items():
        if (longest := max((len(_escaped(str(cell))) for cell in column), default=0)) > MAX_SHEET_TEXT:
            raise InputError(
                f"A cell of a sheet holds {MAX_SHEET_TEXT:,} characters, and one in {name!r} has {longest:,}. "
                "Write CSV or Parquet."
            )
    book = Workbook(write_only=True)
    sheet = book.create_sheet("bayesad")
    sheet.freeze_panes = "A2"

    def cell_of(value: Any) -> Any:
        if isinstance(value, pd.Timestamp) and value.tzinfo:
            value = value.isoformat()
        # A sheet's numbers keep 15 digits, and it has no infinity, lists or bytes.
        is_long = isinstance(value, int | np.integer) and abs(int(value)) >= 10**15
        if (
            is_long
            or isinstance(value, bytes | list | dict | np.ndarray)
            or (isinstance(value, float) and np.isinf(value))
        ):
            value = str(value)
        if not isinstance(value, str):
            return None if pd.isna(value) else value
        cell = WriteOnlyCell(sheet, _escaped(value))
        cell.data_type = "s"
        return cell

    sheet.append([cell_of(str(name)) for name in table.columns])
    fills = [PatternFill("solid", start_color=own) for own in MARKS.values()]
    marked = defaultdict(list)
    for name, chances in () if marks is None else marks.items():
        shades = np.searchsorted(list(MARKS), np.nan_to_num(chances.to_numpy()), "right") - 1
        for line in np.flatnonzero(shades >= 0).tolist():
            marked[line].append((table.columns.get_loc(name), fills[shades[line]]))
    for line, row in enumerate(table.itertuples(index=False)):
        cells = [cell_of(value) for value in row]
        for place, fill in marked.get(line, ()):
            cells[place] = cells[place] if hasattr(cells[place], "fill") else WriteOnlyCell(sheet, cells[place])
            cells[place].fill = fill
        sheet.append(cells)
    book.save(file)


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
            import pyarrow.parquet as pq

            mixed = [
                own
                for own in table
                if infer_dtype(table[own]).startswith("mixed") and np.isscalar(table[own].dropna().iloc[0])
            ]
            # pandas cannot read back its own note on a nested type.
            cells = pa.Table.from_pandas(table.astype(dict.fromkeys(mixed, "str")), preserve_index=False)
            is_nested = any(map(pa.types.is_nested, cells.schema.types))
            pq.write_table(cells.replace_schema_metadata() if is_nested else cells, file)
        elif name.endswith(".gz"):
            with gzip.GzipFile("", "wb", 6, file) as packed:
                write_csv(table, packed, separator)
        else:
            write_csv(table, file, separator)
