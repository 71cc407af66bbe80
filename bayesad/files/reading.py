"""`read_table`: a file as people save it, to a DataFrame."""

import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from bayesad.errors import InputError, listing, require_choice, warn
from bayesad.files.formats import sources
from bayesad.files.formats.data_rows import RowFilter
from bayesad.files.formats.delimited import Expected, TextReader
from bayesad.files.formats.header import find_header
from bayesad.files.formats.parquet import parquet_table
from bayesad.files.formats.sas import sas_table
from bayesad.files.formats.workbook import sheet_grid
from bayesad.files.frames import as_frame, require_columns
from bayesad.files.parsing.conversion import Conventions, Converter, Read
from bayesad.files.parsing.numbers import as_text

_PARQUET = b"PAR1"
_WORKBOOK = b"PK\x03\x04"
_SAS = b"HEADER RECORD*******LIB"
# A file that starts with one of these signatures cannot be read line by line. The last two are those of UTF-16.
WHOLE_FILES = (_PARQUET, _WORKBOOK, _SAS, sources.GZIP_SIGNATURE, b"\xff\xfe", b"\xfe\xff")


def separator_named(separator: str | None) -> str | None:
    """Return the character that a separator option stands for, such as a tab for "tab"."""
    separator = {"\\t": "\t", "tab": "\t", "space": " "}.get(separator or "", separator)
    if separator and (len(separator) != 1 or not separator.isascii() or separator in '"\r\n'):
        raise InputError(f'The separator must be one character, such as ";", or the word tab, not {separator!r}.')
    return separator


def _require_date_format(form: str) -> None:
    codes = re.findall("%.", form)
    if not re.fullmatch(r"[^%]*(%[aAbBdfHIjmMpSyYz][^%]*)+", form) or len(set(codes)) < len(codes):
        raise InputError(f"A date format is written as for strptime, such as %d/%m/%y %H:%M, not {form!r}.")


def with_text_typed(table: pd.DataFrame, converter: Converter, as_labels: list[Hashable]) -> Read:
    """Convert the text columns of a typed file, such as Parquet, as a CSV's would be: they may hold numbers too."""
    table = as_frame(table)
    names = [
        name
        for name, column in table.items()
        if name in as_labels or infer_dtype(getattr(column.dtype, "categories", column)) == "string"
    ]
    read = converter.typed({name: as_text(table[name]).rename(name) for name in names}, Conventions(), as_labels)
    table = table.copy(deep=False)
    for name in names:
        table[name] = read.table[name]
    table.attrs = read.table.attrs
    return Read(table, read.text)


@dataclass(frozen=True)
class Reading:
    """The options of `read_table`. See `Converter` for `defers`."""

    separator: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    header_row: int | None = None
    sheet: str | None = None
    date_format: str | Mapping[Hashable, str] | None = None
    encoding: str | None = None
    defers: bool = False

    def __post_init__(self) -> None:
        try:
            b"a".decode(self.encoding or "utf-8", "replace")
        except LookupError:
            raise InputError(f"There is no encoding {self.encoding!r}. Give one such as utf-8 or cp1252.") from None

    def converter(self, usual: Conventions) -> Converter:
        """Check the options for numbers and dates, and return a converter that follows them."""
        require_choice("decimal", self.decimal, [None, ".", ","])
        if isinstance(self.date_format, Mapping):
            for form in self.date_format.values():
                _require_date_format(form)
        elif self.date_format:
            _require_date_format(self.date_format)
        return Converter(
            decimal=self.decimal,
            day_first=self.day_first,
            date_format=self.date_format,
            usual=usual,
            defers=self.defers,
        )

    def text_reader(self, expected: Expected | None) -> TextReader:
        return TextReader(separator_named(self.separator), self.header_row, expected)

    def _warn_unused(self, kind: str, *options: str) -> None:
        if unused := [name for name in options if getattr(self, name) is not None]:
            named = listing(f"--{name.replace('_', '-')} ({name}=)" for name in unused)
            warn(f"Not used, since the file is {kind}: {named}.")

    def cells(
        self, source: sources.Source, expected: Expected | None = None
    ) -> tuple[pd.DataFrame, Conventions | None]:
        """Return a file's cells, and the conventions found so far.

        Text and workbooks give text that is indexed by line, with its separator and encoding. Parquet and SAS files
        give a table that has types already, and None.
        """
        with sources.opened(source) as file:
            start = sources.start_of(file)
            if start.startswith(_PARQUET):
                self._warn_unused("Parquet", "separator", "header_row", "sheet", "encoding")
                return parquet_table(file.read()), None
            if start.startswith(_SAS):
                self._warn_unused("from SAS", "separator", "header_row")
                return sas_table(file.read(), self.sheet, self.encoding), None
            if start.startswith(_WORKBOOK):
                self._warn_unused("a workbook", "separator", "encoding")
                grid = sheet_grid(file.read(), self.sheet).apply(lambda column: column.str.strip())
                header = find_header(grid, self.header_row, separator="", widths={})
                rows = RowFilter(header, remembers=False).rows(grid.iloc[header.first_line :])
                return header.labelled(rows, keeps_unnamed=True), Conventions(separator="")
            self._warn_unused("text", "sheet")
            text, encoding = sources.decoded(file, self.encoding)
            reader = self.text_reader(expected)
            if encoding is None and not expected:
                raise InputError(
                    "The file is not a table that can be read. Save it as CSV in UTF-8, as xlsx or as Parquet."
                )
            cells = reader.feed((line.removesuffix("\n").removeprefix("\ufeff") for line in text), is_last=True)
        return cells, Conventions(reader.separator, encoding=encoding)

    def read(self, source: sources.Source, usual: Conventions, as_labels: Iterable[Hashable] = ()) -> Read:
        converter = self.converter(usual)
        cells, found = self.cells(source)
        if cells.empty:
            raise InputError("The file has a header but no rows of data.")
        as_labels = require_columns(as_labels, cells.columns, "text")
        if found is None:
            read = with_text_typed(cells, converter, as_labels)
        else:
            texts = dict(cells.reset_index(drop=True).items())
            del cells
            read = converter.typed(texts, found, as_labels)
        # Arrow's pool would hold on to the text's memory, where NumPy cannot reuse it.
        pa.default_memory_pool().release_unused()
        return read


def read_table(
    source: sources.Source,
    *,
    separator: str | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    header_row: int | None = None,
    sheet: str | None = None,
    date_format: str | Mapping[Hashable, str] | None = None,
    encoding: str | None = None,
    text: Iterable[Hashable] = (),
    like: Any = None,
) -> pd.DataFrame:
    r"""Read CSV, TSV, xlsx, Parquet or SAS transport files, gzipped or not. Options are needed only if a message asks.

    Parameters
    ----------
    source : str, path-like or file
        A path, an open file, or "-" for standard input.
    separator : str, default=None
        The character between cells, or "" for a single column.
    decimal : {".", ","}, default=None
        The decimal mark.
    day_first : bool, default=None
        Whether 03/02/2025 is the third of February.
    header_row : int, default=None
        The line that names the columns, counted from 1, or 0 if none does.
    sheet : str, default=None
        The name of a workbook's sheet, or of a table in a SAS file.
    date_format : str or mapping, default=None
        A format for `strptime`, such as "%y%m%d %H", for every column that mostly meets it, or one for each column.
    encoding : str, default=None
        The text's encoding, such as "cp1252", if too few letters show it.
    text : iterable of column names, default=()
        Columns to keep exactly as they are written.
    like : DataFrame, Detector or Monitor, default=None
        A table from this function, or a model that was fitted on one. Its decimal mark and date formats settle what
        this file leaves in doubt.

    Returns
    -------
    DataFrame
        One row per row of data, in order. A numeric column that also holds limits such as "<0.01", or stray words, has
        dtype object and keeps those cells as text. Numerals whose spelling may matter, such as 007, stay text.

    Examples
    --------
    >>> from io import BytesIO
    >>> from bayesad import read_table
    >>> read_table(BytesIO(b"id;dose\na;1,5\nb;2,25\n"))["dose"].tolist()
    [1.5, 2.25]
    """
    if like is None:
        usual = Conventions()
    elif isinstance(like, pd.DataFrame):
        usual = Conventions.of(like)
    else:
        usual = like.fitted_.layout.conventions
    reading = Reading(
        separator=separator,
        decimal=decimal,
        day_first=day_first,
        header_row=header_row,
        sheet=sheet,
        date_format=date_format,
        encoding=encoding,
    )
    return reading.read(source, usual, as_labels=text).table
