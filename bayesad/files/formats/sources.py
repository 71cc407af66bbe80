"""A source's bytes, their encoding, and the separator of their lines."""

import gzip
import io
import re
import sys
import zlib
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any, BinaryIO

from bayesad.errors import InputError
from bayesad.files import limits
from bayesad.files.atomic import PathLike

type Source = PathLike | IO[Any]

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252", "cp1251", "cp932")
SEPARATORS = [",", ";", "\t", "|"]
# The separator, the width of the table and its header are found from this many lines at the top.
HEAD_LINES = 200
PIECE = 2**24


def _read_within_limit(stream: IO[Any] | gzip.GzipFile) -> bytes:
    content = io.BytesIO()
    while piece := stream.read(PIECE):
        content.write(piece.encode() if isinstance(piece, str) else piece)
        limits.require_size_within_limit(content.tell())
    return content.getvalue()


def _whole(source: Source) -> bytes:
    if hasattr(source, "read") or source == "-":
        content = _read_within_limit(source if hasattr(source, "read") else sys.stdin.buffer)  # type: ignore[arg-type]
    else:
        path = Path(source).expanduser()
        if not path.exists() or path.is_dir():
            raise InputError(f"{path} {'is a folder' if path.is_dir() else 'does not exist'}. Give the path of a file.")
        with path.open("rb") as file:
            content = _read_within_limit(file)
    if not content.startswith(b"\x1f\x8b"):
        return content
    try:
        return _read_within_limit(gzip.GzipFile(fileobj=io.BytesIO(content)))
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"The gzip file is damaged or cut short ({error}). Get a new copy.") from error


def opened(source: Source) -> BinaryIO:
    """A file, an open stream or "-" for standard input, unpacked if it is gzip, as a stream that can be rewound."""
    if not hasattr(source, "read") and source != "-" and (path := Path(source).expanduser()).is_file():
        limits.require_size_within_limit(path.stat().st_size)
        if not start_of(file := path.open("rb")).startswith(b"\x1f\x8b"):
            return file
        file.close()
    return io.BytesIO(_whole(source))


def start_of(file: BinaryIO) -> bytes:
    start = file.read(4096)
    file.seek(0)
    return start


def _telling_cells(file: BinaryIO) -> bytes:
    """The different cells that are not ASCII, and the header's words for their language. Figures would drown them."""
    if b"\0" in (start := start_of(file)):
        return start
    pieces = iter(lambda: file.read(2**20) + file.readline(), b"")
    lines = islice(
        (line for own in pieces if not own.isascii() for line in io.BytesIO(own) if not line.isascii()), 5000
    )
    cells = (cell for line in lines for cell in re.split(rb"[,;\t\r\n]", line) if not cell.isascii())
    telling = list(dict.fromkeys(cells))
    return b" ".join(telling + re.findall(rb"[A-Za-z]+", start.partition(b"\n")[0])[: 20 * bool(telling)])


def decoded(file: BinaryIO, given: str | None, among: Sequence[str] = ENCODINGS) -> tuple[IO[str], str | None]:
    """The text and its encoding, which is None for bytes that are not all text."""
    from chardet import detect_all

    encoding = given
    if encoding is None:
        # One sign such as × suits several code pages equally, and a tie goes to the Western one.
        guesses = detect_all(_telling_cells(file), ignore_threshold=True, include_encodings=among)
        encoding = max(guesses, key=lambda own: (own["confidence"], own["encoding"] == "Windows-1252"))["encoding"]
    file.seek(0)
    return io.TextIOWrapper(file, encoding or "utf-8", "replace"), encoding


def find_separator(lines: list[str]) -> str:
    """The separator of these lines, or "" if they have one column."""
    from clevercsv import Detector

    sample = "\n".join(
        line[:2000].replace("\0", "").replace("'", "").replace("\\", "") for line in lines[:60] if line.strip()
    )
    dialect = Detector().detect(sample + "\n", delimiters=SEPARATORS)
    if dialect is None:
        raise InputError('The separator is not clear from the first lines. Give it, as in --separator ";".')
    return str(dialect.delimiter) or _spaces(lines)


def _spaces(lines: list[str]) -> str:
    """A space, if it parts every line into as many cells, and those of the later lines are mostly numbers."""
    rows = [line.split() for line in lines[:60] if line.strip()]
    cells = [cell for row in rows[1:] for cell in row]
    n_numbers = sum(bool(re.fullmatch(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?", cell)) for cell in cells)
    return " " * (len(set(map(len, rows))) == 1 and len(rows[0]) > 1 and 2 * n_numbers > len(cells))


def too_many_cells(line: int, separator: str) -> InputError:
    return InputError(
        f"Line {line} has more cells than the header has names. Put quotes around cells that contain {separator!r}, "
        'name every column, or give the right separator with --separator (use "" for a single column).'
    )
