"""The rows of a stream for a fitted monitor, from a file or as they arrive on a pipe. Bad lines are skipped."""

import io
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from bayesad.errors import InputError, warn
from bayesad.files import limits
from bayesad.files.formats import sources
from bayesad.files.formats.delimited import Expected
from bayesad.files.formats.lines import warn_skipped
from bayesad.files.frames import find_column
from bayesad.files.parsing.conversion import Conventions, Read, numerals_of
from bayesad.files.parsing.dates import TIME_OF_DAY, Dates, looks_like_dates
from bayesad.files.parsing.numbers import MAX_VALUE, NATIVE
from bayesad.files.reading import WHOLE_FILES, Reading, with_text_typed

PIECE_BYTES = 2**20
MAX_LINE_BYTES = 2**24


def _read_past_signature(stream: Any) -> bytes:
    """Read enough of a stream to tell whether it starts with one of `WHOLE_FILES`."""
    first = stream.read1(PIECE_BYTES)
    while first and any(signature.startswith(first) and signature != first for signature in WHOLE_FILES):
        more = stream.read1(PIECE_BYTES)
        if not more:
            break
        first += more
    return first


def _whole_lines(stream: Any, pending: bytes) -> Iterator[list[bytes]]:
    """Yield the complete lines that have arrived, whenever there are some. `pending` has been read already."""
    follows_return = False
    while True:
        # A line may end with a return alone, so the line feed that usually follows is not waited for.
        unread = pending.removeprefix(b"\n") if follows_return else pending
        *lines, rest = re.split(rb"\r\n?|\n", unread)
        follows_return = pending.endswith(b"\r")
        if lines:
            yield lines
        if not (more := stream.read1(PIECE_BYTES)):
            yield [rest] if rest else []
            return
        pending = rest[:MAX_LINE_BYTES] + more


@dataclass
class Stream:
    """A reader of rows for a fitted monitor.

    Each cell is read from its text and the `usual` conventions alone, so the result does not depend on how the lines
    are batched.
    """

    reading: Reading
    expected: Expected
    usual: Conventions
    n_rows: int = 0
    _time_format: str | None = None
    _warned_of_words: set[Hashable] = field(default_factory=set)

    def _numbers(self, text: pd.Series, separator: str | None) -> np.ndarray:
        cells = numerals_of(text)
        if decimal := self.reading.decimal or self.usual.decimal_for(separator):
            values = cells.values(text.name, decimal)
        else:
            # These rows come from another program than the reference did. Programs seldom mark thousands, so the
            # reading with the smaller magnitude is taken.
            with_point = cells.values(text.name, ".")
            with_comma = cells.values(text.name, ",")
            values = np.fmin(np.abs(with_point), np.abs(with_comma)) * np.sign(with_point)
        is_huge = np.abs(values) > MAX_VALUE
        for row in np.flatnonzero(is_huge):
            warn(f"{text.name} is {text.iloc[row][:30]} in line {text.index[row] + 1}, which is too large to judge.")
        if cells.is_word.any() and text.name not in self._warned_of_words:
            self._warned_of_words.add(text.name)
            row = cells.is_word.argmax()
            warn(f"{text.name} is {text.iloc[row][:40]!r} in line {text.index[row] + 1}. Its words are read as empty.")
        return np.where(is_huge, np.nan, values)

    def _times(self, text: pd.Series, separator: str | None, faults: dict[int, str]) -> Any:
        """Parse the column of times, and add to `faults` the reason for each line whose time cannot be read."""
        dates = Dates(text, text.name)
        if self._time_format is None:
            # The first cells that are dates at all settle the format.
            is_date = [looks_like_dates(text[row : row + 1]) for row in range(min(len(text), 3))]
            sample = text if all(is_date) or not any(is_date) else text[:3][is_date]
            self._time_format = self.reading.converter(self.usual).format_for(Dates(sample, text.name))
            self._time_format = self._time_format or (TIME_OF_DAY if any(is_date) else None)
        if self._time_format:
            times = dates.read(self._time_format)
        elif find_column(text.name, pd.Index(self.usual.dates)) is None or numerals_of(text).is_numeric:
            times = pd.Series(self._numbers(text, separator), text.index)
        else:
            times = pd.Series(pd.NaT, text.index)
        for line in text.index[dates.is_filled & times.isna().to_numpy()]:
            faults[line] = f"{text.name} is {text[line][:40]!r}, which is not a time like the others"
        return times.array

    def _typed(self, cells: pd.DataFrame, separator: str | None) -> Read:
        """Convert the expected columns to numbers and times, and skip the lines whose times cannot be read."""
        faults: dict[int, str] = {}
        table = cells.apply(lambda text: text.str.removesuffix(NATIVE).mask(text == ""))
        matches = (find_column(name, cells.columns) for name in self.expected.numbers)
        numbers = [column for column in matches if column is not None]
        time = find_column(self.expected.time, cells.columns)
        if time is not None:
            table[time] = self._times(cells[time], separator, faults)
        for name in numbers:
            table[name] = self._numbers(cells[name], separator)
        per_cent = tuple(name for name in numbers if cells[name].str.endswith("%").any())
        table.attrs["conventions"] = vars(Conventions(per_cent=per_cent))
        for line, why in sorted(faults.items()):
            warn_skipped(line, why)
        text = {name: cells[name] for name in [*numbers, time] if name is not None}
        return self._numbered(Read(table, text).rows(~cells.index.isin(faults)))

    def _numbered(self, read: Read) -> Read:
        """Number the rows on from those that were read before."""
        rows = pd.RangeIndex(self.n_rows, self.n_rows + len(read.table))
        self.n_rows = rows.stop
        return replace(read, table=read.table.set_axis(rows))

    def whole(self, source: sources.Source) -> Read:
        """Read a whole file at once."""
        cells, found = self.reading.cells(source, self.expected)
        if cells.empty:
            raise InputError("The file has a header but no rows of data.")
        if found is None:
            return self._numbered(with_text_typed(cells, self.reading.converter(self.usual), []))
        return self._typed(cells, found.separator)

    def arriving(self, stream: Any) -> Iterator[Read]:
        """Yield the rows of a binary pipe in batches, as they arrive."""
        first = _read_past_signature(stream)
        if first.startswith(WHOLE_FILES):
            yield self.whole(io.BytesIO(first + stream.read(limits.MAX_BYTES + 1)))
            return
        reader = self.reading.text_reader(self.expected)
        for lines in chain(_whole_lines(stream, first), [None]):
            cells = reader.feed([self._decoded(line) for line in lines or ()], is_last=lines is None)
            if cells is not None and len(cells):
                yield self._typed(cells, reader.separator)

    def _decoded(self, line: bytes) -> str:
        if line.isascii():
            return line.decode()
        # One line is too little to tell code pages apart, so only the reference's is considered beside UTF-8.
        legacy = self.usual.encoding if self.usual.encoding and "utf" not in self.usual.encoding.lower() else "cp1252"
        text, _ = sources.decoded(io.BytesIO(line), self.reading.encoding, ["utf-8", "utf-8-sig", legacy])
        return text.read()
