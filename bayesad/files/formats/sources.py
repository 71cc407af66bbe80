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
PIECE_BYTES = 2**24
GZIP_SIGNATURE = b"\x1f\x8b"


def _read_within_limit(stream: IO[Any] | gzip.GzipFile) -> bytes:
    content = io.BytesIO()
    while piece := stream.read(PIECE_BYTES):
        content.write(piece.encode() if isinstance(piece, str) else piece)
        limits.require_size_within_limit(content.tell())
    return content.getvalue()


def _unpacked_content(source: Source) -> bytes:
    if hasattr(source, "read") or source == "-":
        content = _read_within_limit(source if hasattr(source, "read") else sys.stdin.buffer)  # type: ignore[arg-type]
    else:
        path = Path(source).expanduser()
        if not path.exists() or path.is_dir():
            raise InputError(f"{path} {'is a folder' if path.is_dir() else 'does not exist'}. Give the path of a file.")
        with path.open("rb") as file:
            content = _read_within_limit(file)
    if not content.startswith(GZIP_SIGNATURE):
        return content
    try:
        return _read_within_limit(gzip.GzipFile(fileobj=io.BytesIO(content)))
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"The gzip file is damaged or cut short ({error}). Get a new copy.") from error


def opened(source: Source) -> BinaryIO:
    """Open a path, a stream or "-" for standard input as a seekable binary stream, unpacked if it is gzip."""
    if not hasattr(source, "read") and source != "-" and (path := Path(source).expanduser()).is_file():
        limits.require_size_within_limit(path.stat().st_size)
        file = path.open("rb")
        if not start_of(file).startswith(GZIP_SIGNATURE):
            return file
        file.close()
    return io.BytesIO(_unpacked_content(source))


def start_of(file: BinaryIO) -> bytes:
    start = file.read(4096)
    file.seek(0)
    return start


def _encoding_sample(file: BinaryIO) -> bytes:
    """Return the bytes from which to guess the encoding.

    These are the distinct cells that are not ASCII, and the header's words, which show the language. Figures are left
    out, since they would swamp that evidence.
    """
    start = start_of(file)
    if b"\0" in start:
        return start
    pieces = iter(lambda: file.read(2**20) + file.readline(), b"")
    lines = (line for piece in pieces if not piece.isascii() for line in io.BytesIO(piece) if not line.isascii())
    cells = (cell for line in islice(lines, 5000) for cell in re.split(rb"[,;\t\r\n]", line) if not cell.isascii())
    distinct_cells = list(dict.fromkeys(cells))
    if not distinct_cells:
        return b""
    header_words = re.findall(rb"[A-Za-z]+", start.partition(b"\n")[0])
    return b" ".join(distinct_cells + header_words[:20])


def decoded(file: BinaryIO, given: str | None, among: Sequence[str] = ENCODINGS) -> tuple[IO[str], str | None]:
    """Return the file as text, and its encoding. The encoding is None if the bytes do not look like text."""
    from chardet import detect_all

    encoding = given
    if encoding is None:
        # One sign such as × suits several code pages equally, and a tie goes to the Western one.
        guesses = detect_all(_encoding_sample(file), ignore_threshold=True, include_encodings=among)
        best = max(guesses, key=lambda guess: (guess["confidence"], guess["encoding"] == "Windows-1252"))
        encoding = best["encoding"]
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
    return str(dialect.delimiter) or _space_separator(lines)


def _space_separator(lines: list[str]) -> str:
    """Return " " if spaces split all lines into equally many cells, mostly numbers below the first line, or else ""."""
    rows = [line.split() for line in lines[:60] if line.strip()]
    cells = [cell for row in rows[1:] for cell in row]
    n_numbers = sum(bool(re.fullmatch(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?", cell)) for cell in cells)
    is_rectangular = len(set(map(len, rows))) == 1 and len(rows[0]) > 1
    return " " if is_rectangular and 2 * n_numbers > len(cells) else ""


def too_many_cells(line: int, separator: str) -> InputError:
    return InputError(
        f"Line {line} has more cells than the header has names. Put quotes around cells that contain {separator!r}, "
        'name every column, or give the right separator with --separator (use "" for a single column).'
    )
