"""The one reader of delimited text, for files and pipes. It takes lines as they come, and gives rows of cells."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched, chain, islice

import pandas as pd

from bayesad.errors import InputError, listing
from bayesad.files import limits
from bayesad.files.formats.data_rows import Body
from bayesad.files.formats.header import Header, find_header, named_header
from bayesad.files.formats.lines import Chunk, Record, Records, as_grid, skip, split
from bayesad.files.formats.sources import HEAD_LINES, SEPARATORS, find_separator, too_many_cells

# A chunk of about this many cells stays in the processor's cache.
CHUNK_CELLS = 2**16
MIN_CHUNK_LINES = 200


@dataclass(frozen=True)
class Expected:
    """The columns that a fitted monitor `needs`, which of them are `numbers`, and its column of times."""

    needs: Sequence[Hashable]
    numbers: Sequence[Hashable]
    time: Hashable | None


@dataclass
class TextReader:
    """With `expected`, the header is the first line that names those columns, and a bad line is skipped."""

    separator: str | None = None
    header_row: int | None = None
    expected: Expected | None = None
    _head: list[str] = field(default_factory=list)
    _started: tuple[Records, Body] | None = None

    def _named(self, start: int) -> Header | None:
        if not self.expected or self.header_row == 0:
            return None
        figures = [*self.expected.numbers, self.expected.time]
        for number, line in islice(enumerate(self._head), start, HEAD_LINES):
            for mark in [*SEPARATORS, " "] if self.separator is None else [self.separator]:
                cells = split(line, mark) if len(line) < limits.MAX_CELL_LENGTH else []
                if (header := named_header(cells, number, self.expected.needs, figures)) and (
                    len(cells) > 1 or not any(own in line for own in SEPARATORS) or self.separator is not None
                ):
                    self.separator = mark if len(cells) > 1 else ""
                    return header
        return None

    def _guessed(self, is_last: bool) -> Header:
        if not "".join(self._head).strip():
            raise InputError("The file is empty. It needs a header and at least one row of data.")
        self.separator = find_separator(self._head) if self.separator is None else self.separator
        records = list(Records(self.separator, bool(self.expected)).feed(self._head, is_last))
        widths = {line: len(cells) for line, cells in records}
        limits.require_columns_within_limit(width := max([1, *widths.values()]))
        header = find_header(
            as_grid([Chunk.of_records(records, width)], width), self.header_row, self.separator, widths
        )
        if self.expected and not named_header(header.names, 0, self.expected.needs, ()):
            raise InputError(
                f"No line names all of {listing(map(repr, self.expected.needs))}, which the monitor needs. The header "
                f"seems to be {listing(map(repr, header.names))}. Add what is absent; a column may be left empty."
            )
        # A name in quotes may run over several lines.
        return replace(
            header, first_line=min((own for own in widths if own >= header.first_line), default=len(self._head))
        )

    def _fitting(self, records: Iterable[Record], header: Header) -> Iterator[Record]:
        for line, cells in records:
            if len(cells) <= header.width:
                yield line, cells
            elif not any(cell.strip() for cell in cells[header.width :]):
                yield line, cells[: header.width]
            elif self.expected:
                skip(line, "it has more cells than the header has names")
            else:
                raise too_many_cells(line + 1, str(self.separator))

    def _chunks(self, lines: Iterable[str], is_last: bool, records: Records, header: Header) -> Iterator[Chunk]:
        for some in batched(lines, max(CHUNK_CELLS // header.width, MIN_CHUNK_LINES)):
            plain = records.take_plain(some)
            yield plain or Chunk.of_records(self._fitting(records.feed(some, False), header), header.width)
        yield Chunk.of_records(self._fitting(records.feed((), is_last), header), header.width)

    def feed(self, lines: Iterable[str], is_last: bool) -> pd.DataFrame | None:
        """The rows that these lines complete, as text that is indexed by line. None until the header is known."""
        lines = iter(lines)
        if self._started is None:
            start = len(self._head)
            wanted = HEAD_LINES + (self.header_row or 0)
            self._head += islice(lines, wanted - start)
            if (header := self._named(start)) is None:
                if len(self._head) < wanted and not is_last:
                    return None
                header = self._guessed(len(self._head) < wanted)
            records = Records(str(self.separator), bool(self.expected), header.width, header.first_line)
            self._started = records, Body(header, remembers=not is_last)
            lines = chain(self._head[header.first_line :], lines)
        records, body = self._started
        rows = body.rows(as_grid(self._chunks(lines, is_last, records, body.header), body.header.width))
        # Rows that arrive in pieces must all have the same columns.
        return body.header.labelled(rows, keeps_unnamed=not self.expected)
