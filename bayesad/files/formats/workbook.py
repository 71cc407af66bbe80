"""The cells of a sheet of an xlsx workbook, as the text that the sheet would have if it were saved as CSV."""

import io
import re
import zipfile
import zlib
from datetime import datetime, time, timedelta
from typing import Any

import pandas as pd

from bayesad.errors import InputError, listing, suggestion, warn
from bayesad.files import limits
from bayesad.files.formats.sheet_markup import Markup
from bayesad.files.parsing.numbers import NATIVE, TWO_READINGS

# A sheet holds a table if at least MIN_ROWS of its FIRST_ROWS have a number.
MIN_ROWS = 5
FIRST_ROWS = 50
# A spreadsheet keeps 15 digits.
LARGEST_WHOLE = 1e15


def _cell_text(value: Any) -> str:
    if isinstance(value, float):
        if value.is_integer() and abs(value) < LARGEST_WHOLE:
            return str(int(value))
        # A spreadsheet's numbers have a decimal point whatever its text cells use, and the added mark says so.
        text = repr(value)
        return text + NATIVE if re.fullmatch(TWO_READINGS, text) else text
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    if isinstance(value, timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
    # An error, such as #DIV/0!, has its text as its value.
    return str(getattr(value, "value", value))


def _as_shown(value: float, number_format: str) -> str:
    """Return a number with the per cent sign or leading zeros of its format, but without rounding."""
    if "%" not in number_format:
        return _cell_text(value).zfill(len(number_format)) if value % 1 == 0 else _cell_text(value)
    digits = f"{100 * value:.15g}"
    # A fourth decimal shows that the point does not mark thousands.
    return f"{digits}0%" if re.fullmatch(TWO_READINGS, digits) else f"{digits}%"


def _load(book: Any, markup: Markup, name: str) -> Any:
    # Calamine lays out every cell up to the farthest one, so the limits come first.
    n_rows, n_columns = markup.extent(name)
    limits.require_columns_within_limit(n_columns)
    limits.require_size_within_limit(n_rows * n_columns * 32, n_rows * n_columns)
    return book.get_sheet_by_name(name, load_merged_cells=True)


def _choose_sheet(book: Any, markup: Markup, name: str | None) -> Any:
    """Load the named sheet, or else the visible one with the most rows of numbers at its top."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    sheets = {metadata.name: metadata for metadata in book.sheets_metadata if metadata.typ == SheetTypeEnum.WorkSheet}
    if name is not None:
        if name not in sheets:
            raise InputError(f"The workbook has no sheet {name!r} of cells. {suggestion(name, list(sheets))}")
        return _load(book, markup, name)
    visible = [
        _load(book, markup, name) for name, metadata in sheets.items() if metadata.visible == SheetVisibleEnum.Visible
    ]
    if not visible:
        raise InputError("The workbook has no visible sheet of cells. Name a hidden one with --sheet (sheet=).")
    numeric_rows = [
        sum(any(re.search(r"^\W*\d", str(value)) for value in row) for row in sheet.to_python(nrows=FIRST_ROWS))
        for sheet in visible
    ]
    tables = [sheet.name for sheet, count in zip(visible, numeric_rows, strict=True) if count >= MIN_ROWS]
    if len(tables) > 1:
        raise InputError(f"Several sheets hold tables: {listing(map(repr, tables))}. Choose one with --sheet (sheet=).")
    return visible[numeric_rows.index(max(numeric_rows))]


def _rows(sheet: Any, markup: Markup) -> list[list[str]]:
    values = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    rows = [[_cell_text(value) for value in row] for row in values]
    for row, column, number_format in markup.formatted(sheet.name):
        if row < len(rows) and column < len(rows[row]) and type(values[row][column]) in (int, float):
            rows[row][column] = _as_shown(values[row][column], number_format)
    # A value that is merged downwards belongs to each of its rows.
    for (top, column), (bottom, _) in sheet.merged_cell_ranges:
        if top < len(rows) and column < len(rows[top]):
            for below in rows[top + 1 : bottom + 1]:
                below[column] = rows[top][column]
    return rows


def sheet_grid(content: bytes, name: str | None) -> pd.DataFrame:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        markup = Markup(zipfile.ZipFile(io.BytesIO(content)))
        limits.require_size_within_limit(sum(part.file_size for part in markup.archive.infolist()))
        sheet = _choose_sheet(CalamineWorkbook.from_filelike(io.BytesIO(content)), markup, name)
        rows = _rows(sheet, markup)
        unsaved = markup.unsaved_formulas(sheet.name)
    except InputError:
        raise
    except (CalamineError, zipfile.BadZipFile, zlib.error, LookupError, OSError, SyntaxError, ValueError) as error:
        raise InputError("The file is not an xlsx workbook, or is damaged. Save it again as xlsx or CSV.") from error
    if unsaved:
        warn(
            f"These cells are read as empty, since their formulas have no saved value: {listing(unsaved)}. "
            "Open the workbook in a spreadsheet program, and save it."
        )
    return pd.DataFrame(rows, dtype="str")
