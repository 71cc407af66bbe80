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
from bayesad.files.formats.lines import skip
from bayesad.files.frames import find_column
from bayesad.files.parsing.conversion import Conventions, Read, numerals_of
from bayesad.files.parsing.dates import TIME_OF_DAY, Dates, looks_like_dates
from bayesad.files.parsing.numbers import MAX_VALUE, NATIVE
from bayesad.files.reading import WHOLE_FILES, Reading, with_text_typed

PIECE = 2**20
MAX_LINE_BYTES = 2**24


def _whole_lines(stream: Any, pending: bytes) -> Iterator[list[bytes]]:
    """The lines that have arrived, each time that there are some."""
    follows_return = False
    while True:
        # A line may end with a return alone, so the line feed that usually follows is not waited for.
        *lines, rest = re.split(rb"\r\n?|\n", pending.removeprefix(b"\n" * follows_return))
        follows_return = pending.endswith(b"\r")
        if lines:
            yield lines
        if not (more := stream.read1(PIECE)):
            yield [rest] * bool(rest)
            return
        pending = rest[:MAX_LINE_BYTES] + more


@dataclass
class Stream:
    """Each cell is read by itself and the `usual` conventions, so that it does not matter how the lines are split."""

    reading: Reading
    expected: Expected
    usual: Conventions
    n_rows: int = 0
    _time_format: str | None = None
    _wordy: set[Hashable] = field(default_factory=set)

    def _numbers(self, text: pd.Series, separator: str | None) -> np.ndarray:
        cells = numerals_of(text)
        decimal = self.reading.decimal
        decimal = (
            decimal or (self.usual.decimal if separator == self.usual.separator else None) or "." * (separator == ",")
        )
        if decimal:
            values = cells.values(text.name, decimal)
        else:
            # Another program wrote these than wrote the reference, and programs seldom mark thousands.
            values = np.fmin(*(np.abs(cells.values(text.name, mark)) for mark in ".,")) * np.sign(
                cells.values(text.name, ".")
            )
        for row in np.flatnonzero(is_huge := np.abs(values) > MAX_VALUE):
            warn(f"{text.name} is {text.iloc[row][:30]} in line {text.index[row] + 1}, which is too large to judge.")
        if cells.is_word.any() and text.name not in self._wordy:
            self._wordy.add(text.name)
            row = cells.is_word.argmax()
            warn(f"{text.name} is {text.iloc[row][:40]!r} in line {text.index[row] + 1}. Its words are read as empty.")
        return np.where(is_huge, np.nan, values)

    def _times(self, text: pd.Series, separator: str | None, faults: dict[int, str]) -> Any:
        dates = Dates(text, text.name)
        if self._time_format is None:
            # The first cells that are dates at all settle the format.
            is_date = [looks_like_dates(text[row : row + 1]) for row in range(min(len(text), 3))]
            sample = text if all(is_date) or not any(is_date) else text[:3][is_date]
            self._time_format = self.reading.typing(self.usual).format_for(Dates(sample, text.name))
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
        faults: dict[int, str] = {}
        table = cells.apply(lambda text: text.str.removesuffix(NATIVE).mask(text == ""))
        numbers = [own for name in self.expected.numbers if (own := find_column(name, cells.columns)) is not None]
        if (time := find_column(self.expected.time, cells.columns)) is not None:
            table[time] = self._times(cells[time], separator, faults)
        for name in numbers:
            table[name] = self._numbers(cells[name], separator)
        per_cent = tuple(name for name in numbers if cells[name].str.endswith("%").any())
        table.attrs["conventions"] = vars(Conventions(per_cent=per_cent))
        for line, why in sorted(faults.items()):
            skip(line, why)
        text = {name: cells[name] for name in [*numbers, time] if name is not None}
        return self._counted(Read(table, text).rows(~cells.index.isin(faults)))

    def _counted(self, read: Read) -> Read:
        rows = pd.RangeIndex(self.n_rows, self.n_rows + len(read.table))
        self.n_rows = rows.stop
        return replace(read, table=read.table.set_axis(rows))

    def whole(self, source: sources.Source) -> Read:
        cells, found = self.reading.cells(source, self.expected)
        if cells.empty:
            raise InputError("The file has a header but no rows of data.")
        if found is None:
            return self._counted(with_text_typed(cells, self.reading.typing(self.usual), []))
        return self._typed(cells, found.separator)

    def arriving(self, stream: Any) -> Iterator[Read]:
        first = stream.read1(PIECE)
        while (
            first
            and any(own.startswith(first) and own != first for own in WHOLE_FILES)
            and (more := stream.read1(PIECE))
        ):
            first += more
        if first.startswith(WHOLE_FILES):
            yield self.whole(io.BytesIO(first + stream.read(limits.MAX_BYTES + 1)))
            return
        reader = self.reading.text_reader(self.expected)
        # One line is too little to tell code pages apart, so the reference's is the only one on offer.
        legacy = self.usual.encoding if self.usual.encoding and "utf" not in self.usual.encoding.lower() else "cp1252"
        for lines in chain(_whole_lines(stream, first), [None]):
            text = [
                line.decode()
                if line.isascii()
                else sources.decoded(io.BytesIO(line), self.reading.encoding, ["utf-8", "utf-8-sig", legacy])[0].read()
                for line in lines or ()
            ]
            if (cells := reader.feed(text, is_last=lines is None)) is not None and len(cells):
                yield self._typed(cells, reader.separator)
