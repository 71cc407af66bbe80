"""SAS transport files: records of 80 bytes, in which one or more tables, called members, follow each other."""

import io
import re
from datetime import time
from itertools import pairwise
from typing import Any

import pandas as pd

from bayesad.errors import InputError, listing, suggestion
from bayesad.files import limits

RECORD_BYTES = 80
CUT_SHORT = "The SAS transport file is cut short. Get a new copy."


def _starts(content: bytes, kind: bytes) -> list[int]:
    """Return the offsets of the header records of this kind."""
    return [
        match.start()
        for match in re.finditer(rb"HEADER RECORD\*{7}" + kind, content)
        if match.start() % RECORD_BYTES == 0
    ]


def _read(member: bytes, encoding: str | None, **options: Any) -> tuple[pd.DataFrame, Any]:
    import pyreadstat

    try:
        return pyreadstat.read_xport(io.BytesIO(member), encoding=encoding, dates_as_pandas_datetime=True, **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeDecodeError, OverflowError) as error:
        raise InputError(
            f"The SAS transport file cannot be read ({error}). If its text is not in UTF-8, name the encoding, as in "
            "--encoding cp1252 (encoding=). Otherwise export it again, or as CSV."
        ) from error


def _member(content: bytes, name: str | None, encoding: str | None) -> bytes:
    """Return a transport file of just the chosen member, since pyreadstat reads a second one as more rows."""
    if not (starts := _starts(content, b"MEMB")):
        raise InputError(CUT_SHORT)
    members = [content[: starts[0]] + content[start:end] for start, end in pairwise([*starts, len(content)])]
    names = [str(_read(member, encoding, metadataonly=True)[1].table_name).upper() for member in members]
    if name is None and len(members) > 1:
        raise InputError(f"The file holds several tables: {listing(names)}. Choose one with --sheet (sheet=).")
    if name is not None and name.upper() not in names:
        raise InputError(f"The file has no table {name!r}. {suggestion(name.upper(), names)}")
    return members[0 if name is None else names.index(name.upper())]


def _require_whole_rows(member: bytes, width: int) -> None:
    """Refuse a member that ends within a row. The format has no count of rows, but only blanks may follow the last."""
    starts = _starts(member, b"OBS")
    left_over = (len(member) - starts[0] - RECORD_BYTES) % max(width, 1) if starts else RECORD_BYTES
    if left_over >= RECORD_BYTES or member[len(member) - left_over :].strip(b" "):
        raise InputError(CUT_SHORT)


def sas_table(content: bytes, name: str | None, encoding: str | None) -> pd.DataFrame:
    if len(content) % RECORD_BYTES:
        raise InputError(CUT_SHORT)
    member = _member(content, name, encoding)
    table, metadata = _read(member, encoding)
    _require_whole_rows(member, sum(metadata.variable_storage_width.values()))
    limits.require_columns_within_limit(table.shape[1])
    # SAS has times of over 24 hours, which pyreadstat would wrap around.
    time_columns = [
        column for column, cells in table.items() if cells.dtype == object and time in set(map(type, cells))
    ]
    if time_columns:
        seconds = _read(member, encoding, disable_datetime_conversion=True, usecols=time_columns)[0]
        table[time_columns] = seconds[time_columns].apply(pd.to_timedelta, unit="s")
    return table.infer_objects().replace("", None).infer_objects()
