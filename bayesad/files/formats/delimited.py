"""The reader of delimited text, for both files and pipes. It takes lines as they come, and returns rows of cells."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched, chain, islice

import pandas as pd

from bayesad.errors import InputError, listing
from bayesad.files import limits
from bayesad.files.formats.data_rows import RowFilter
from bayesad.files.formats.header import Header, find_header, named_header
from bayesad.files.formats.lines import Chunk, Record, Records, as_grid, split, warn_skipped
from bayesad.files.formats.sources import HEAD_LINES, SEPARATORS, find_separator, too_many_cells

# Lines are parsed in chunks of about this many cells.
CHUNK_CELLS = 2**19
MIN_CHUNK_LINES = 200


@dataclass(frozen=True)
class Expected:
    """The columns that a fitted monitor `needs`, which of them are `numbers`, and its column of times."""

    needs: Sequence[Hashable]
    numbers: Sequence[Hashable]
    time: Hashable | None


@dataclass
class TextReader:
    """An incremental reader of delimited text.

    With `expected`, the header is the first line that names those columns, and a bad line is skipped.
    """

    separator: str | None = None
    header_row: int | None = None
    expected: Expected | None = None
    _head: list[str] = field(default_factory=list)
    _started: tuple[Records, RowFilter] | None = None

    def _header_by_names(self, start: int) -> Header | None:
        """Return the first header from line `start` on that names the expected columns, and adopt its separator."""
        if not self.expected or self.header_row == 0:
            return None
        figures = [*self.expected.numbers, self.expected.time]
        for number, line in islice(enumerate(self._head), start, HEAD_LINES):
            for mark in [*SEPARATORS, " "] if self.separator is None else [self.separator]:
                cells = split(line, mark) if len(line) < limits.MAX_CELL_LENGTH else []
                header = named_header(cells, number, self.expected.needs, figures)
                if not header:
                    continue
                if len(cells) > 1 or self.separator is not None or not any(other in line for other in SEPARATORS):
                    self.separator = mark if len(cells) > 1 else ""
                    return header
        return None

    def _header_by_contents(self, is_last: bool) -> Header:
        """Return the header that the kinds of cells in the first lines suggest, and find the separator if need be."""
        if not "".join(self._head).strip():
            raise InputError("The file is empty. It needs a header and at least one row of data.")
        self.separator = find_separator(self._head) if self.separator is None else self.separator
        records = list(Records(self.separator, is_lenient=bool(self.expected)).feed(self._head, is_last))
        widths = {line: len(cells) for line, cells in records}
        width = max([1, *widths.values()])
        limits.require_columns_within_limit(width)
        head = as_grid([Chunk.of_records(records, width)], width)
        header = find_header(head, self.header_row, self.separator, widths)
        if self.expected and not named_header(header.names, 0, self.expected.needs, ()):
            raise InputError(
                f"No line names all of {listing(map(repr, self.expected.needs))}, which the monitor needs. The header "
                f"seems to be {listing(map(repr, header.names))}. Add what is absent; a column may be left empty."
            )
        # A name in quotes may run over several lines.
        first_line = min((line for line in widths if line >= header.first_line), default=len(self._head))
        return replace(header, first_line=first_line)

    def _within_width(self, records: Iterable[Record], header: Header) -> Iterator[Record]:
        """Yield the records cut to the width of the header. One with more filled cells is skipped or refused."""
        for line, cells in records:
            if len(cells) <= header.width:
                yield line, cells
            elif not any(cell.strip() for cell in cells[header.width :]):
                yield line, cells[: header.width]
            elif self.expected:
                warn_skipped(line, "it has more cells than the header has names")
            else:
                raise too_many_cells(line + 1, str(self.separator))

    def _chunks(self, lines: Iterable[str], is_last: bool, records: Records, header: Header) -> Iterator[Chunk]:
        for batch in batched(lines, max(CHUNK_CELLS // header.width, MIN_CHUNK_LINES)):
            plain = records.take_plain(batch)
            yield plain or Chunk.of_records(self._within_width(records.feed(batch, False), header), header.width)
        yield Chunk.of_records(self._within_width(records.feed((), is_last), header), header.width)

    def feed(self, lines: Iterable[str], is_last: bool) -> pd.DataFrame | None:
        """Return the rows that these lines complete, as text indexed by line, or None until the header is known."""
        lines = iter(lines)
        if self._started is None:
            start = len(self._head)
            head_length = HEAD_LINES + (self.header_row or 0)
            self._head += islice(lines, head_length - start)
            if (header := self._header_by_names(start)) is None:
                if len(self._head) < head_length and not is_last:
                    return None
                header = self._header_by_contents(len(self._head) < head_length)
            records = Records(
                str(self.separator), is_lenient=bool(self.expected), width=header.width, n_lines=header.first_line
            )
            self._started = records, RowFilter(header, remembers=not is_last)
            lines = chain(self._head[header.first_line :], lines)
        records, row_filter = self._started
        header = row_filter.header
        rows = row_filter.rows(as_grid(self._chunks(lines, is_last, records, header), header.width))
        # Rows that arrive in pieces must all have the same columns.
        return header.labelled(rows, keeps_unnamed=not self.expected)
