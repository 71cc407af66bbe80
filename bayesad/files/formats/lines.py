"""Splitting lines of text into records of cells, as the lines arrive."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bayesad.errors import InputError, warn
from bayesad.files import limits

# A table of one column is split on the ASCII unit separator, which no table holds, so that its lines stay whole.
ONE_COLUMN = "\x1f"
# The ASCII characters that are trimmed from a cell, other than line ends.
SPACES = " \t\v\f\x1c\x1d\x1e\x1f"
# In a stream, a quoted cell that runs on for more lines than this is taken for a stray quotation mark.
MAX_LINES_IN_CELL = 20
# Arrow parses blocks of this size on several threads. One holds the longest line that it is given.
BLOCK_BYTES = 8 * limits.MAX_CELL_LENGTH

type Record = tuple[int, list[str]]


def warn_skipped(line: int, why: str) -> None:
    """Warn that a line was skipped. `line` counts from 0, and the message from 1."""
    warn(f"Line {line + 1} was skipped: {why}.")


def split(line: str, separator: str) -> list[str]:
    mark = separator or ONE_COLUMN
    if '"' not in line and mark != " ":
        return line.split(mark)
    return next(csv.reader([line], delimiter=mark, skipinitialspace=True), [])


def _ends_in_quotes(text: str, separator: str) -> bool:
    """Whether the text ends inside a quoted cell, in which case the parser takes the next line into the same row."""
    return len(list(csv.reader([text + "\n", ""], delimiter=separator or ONE_COLUMN, skipinitialspace=True))) == 1


def _are_quoted_whole(lines: Sequence[str], separator: str) -> bool:
    """Whether quotation marks only enclose whole cells, or are doubled inside them. All parsers agree on such lines."""
    mark = rf"\x{ord(separator):02x}"
    cell = f'(?:"(?:[^"]|"")*"|[^"{mark}]*)'
    return pc.all(pc.match_substring_regex(pa.array(lines, pa.large_string()), f"^{cell}(?:{mark}{cell})*$")).as_py()


@dataclass
class Records:
    """A parser of lines into records, which joins the lines of a quoted cell.

    If `is_lenient`, a line that cannot be read is skipped with a warning instead of raising an error.
    """

    separator: str
    is_lenient: bool
    width: int = 0
    n_lines: int = 0
    _open: list[tuple[int, str]] = field(default_factory=list)

    def _refuse(self, line: int, why: str, remedy: str) -> None:
        if not self.is_lenient:
            raise InputError(f"Line {line + 1} cannot be read: {why}. {remedy}")
        warn_skipped(line, why)

    def _abandon_open_cell(self) -> Iterator[Record]:
        """Give up on a quotation mark that is never closed: skip its line, and parse the later ones afresh."""
        first = self._open[0][0]
        rest = self._open[1:]
        if not self.is_lenient:
            raise InputError(f"A quotation mark in line {first + 1} is never closed. Close or remove it.")
        self._open = []
        warn_skipped(first, "a quotation mark is never closed")
        for number, line in rest:
            yield from self._take(number, line)

    def _take(self, number: int, line: str) -> Iterator[Record]:
        """Parse one line, and yield any records that it completes."""
        if "\0" in line:
            return self._refuse(number, "it holds NUL bytes", "Save the file again as CSV in UTF-8.")
        if len(line) > limits.MAX_CELL_LENGTH:
            longest = max(map(len, line.split(self.separator or ONE_COLUMN)))
            if longest > limits.MAX_CELL_LENGTH:
                why = f"a cell has {longest:,} characters, and the limit is {limits.MAX_CELL_LENGTH:,}"
                return self._refuse(number, why, "Shorten it, or remove the column.")
        if not self._open and '"' not in line:
            yield number, split(line, self.separator)
            return None
        self._open.append((number, line))
        text = "\n".join(open_line for _, open_line in self._open) if '"' in line else ""
        is_long = sum(len(open_line) + 1 for _, open_line in self._open[1:]) > limits.MAX_CELL_LENGTH
        try:
            is_closed = bool(text) and not is_long and not _ends_in_quotes(text, self.separator)
        except csv.Error:
            is_closed = False
            is_long = True
        if is_closed:
            first = self._open[0][0]
            self._open = []
            yield first, split(text, self.separator)
        elif is_long or (
            self.is_lenient and (len(self._open) > MAX_LINES_IN_CELL or (not text and self._is_whole_record(line)))
        ):
            yield from self._abandon_open_cell()
        return None

    def _is_whole_record(self, line: str) -> bool:
        return len(split(line, self.separator)) == self.width > 1

    def take_plain(self, lines: Sequence[str]) -> "Chunk | None":
        """Parse all these lines in one step if each is just `width` cells, bare or wholly quoted. Else return None."""
        if self._open or self.separator == " " or max(map(len, lines)) > limits.MAX_CELL_LENGTH:
            return None
        mark = self.separator or ONE_COLUMN
        text = "\n".join([*lines, ""])
        if "\0" in text or "\r" in text or ('"' in text and not _are_quoted_whole(lines, mark)):
            return None
        names = [str(place) for place in range(self.width)]
        try:
            cells = pyarrow.csv.read_csv(
                pa.py_buffer(text.encode()),
                pyarrow.csv.ReadOptions(column_names=names, block_size=BLOCK_BYTES),
                pyarrow.csv.ParseOptions(delimiter=mark, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
            )
        except pa.ArrowInvalid:  # A line has another number of cells.
            return None
        self.n_lines += len(lines)
        # Trimming copies every cell, and most large files have nothing to trim.
        spaces = SPACES if '"' in text else SPACES.replace(mark, "")
        may_be_padded = not text.isascii() or any(space in text for space in spaces)
        columns = [pc.utf8_trim_whitespace(column) if may_be_padded else column for column in cells.columns]
        return Chunk(np.arange(self.n_lines - len(lines), self.n_lines), columns)

    def feed(self, lines: Iterable[str], is_last: bool) -> Iterator[Record]:
        for line in lines:
            self.n_lines += 1
            yield from self._take(self.n_lines - 1, line)
        while is_last and self._open:
            yield from self._abandon_open_cell()


class Chunk(NamedTuple):
    """Some records' line numbers, and their trimmed cells by column."""

    lines: np.ndarray
    columns: list[pa.ChunkedArray]

    @classmethod
    def of_records(cls, records: Iterable[Record], width: int) -> Self:
        """Build a chunk from records of at most `width` cells. Shorter ones are padded with empty cells."""
        listed = list(records)
        padded = (cells + [""] * (width - len(cells)) for _, cells in listed)
        flat = pa.array(list(chain.from_iterable(padded)), pa.large_string())
        n = len(listed)
        by_column = np.arange(n * width).reshape(n, width).T.ravel()
        ordered = pa.chunked_array([pc.utf8_trim_whitespace(flat).take(by_column)])
        return cls(np.array([line for line, _ in listed], int), [ordered.slice(j * n, n) for j in range(width)])


def as_grid(chunks: Iterable[Chunk], width: int) -> pd.DataFrame:
    """Join chunks into one DataFrame of text, indexed by line."""
    kept = []
    n_cells = 0
    for chunk in chunks:
        n_cells += width * len(chunk.lines)
        limits.require_size_within_limit(0, n_cells)
        kept.append(chunk)
    pieces = ([piece for chunk in kept for piece in chunk.columns[j].chunks] for j in range(width))
    columns = (pd.array(pa.chunked_array(column, pa.large_string()), "str") for column in pieces)
    return pd.DataFrame(dict(enumerate(columns)), np.concatenate([chunk.lines for chunk in kept]), copy=False)
