"""Finding where the table in a grid of text starts: its header, below any titles."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesad.errors import InputError, listing, warn
from bayesad.files.formats.sources import HEAD_LINES, too_many_cells
from bayesad.files.frames import find_column
from bayesad.files.parsing.numbers import NO_FIGURE, is_empty

_STARTS_WITH_DIGITS = r"[-+−<>≤≥=$€£¥ .,]*\d[\d\W]*(?:[eE][-+]?\d+)?$|\d+[-/.]\d+[-/.]\d+.*"


class CellKinds:
    """Which cells of some rows are filled, which hold figures (numbers or dates), and which hold words."""

    def __init__(self, rows: pd.DataFrame) -> None:
        cells = pd.Series(rows.to_numpy().ravel(), dtype="str")
        self.filled = (cells != "").to_numpy().reshape(rows.shape)
        self.figures = cells.str.match(_STARTS_WITH_DIGITS).to_numpy().reshape(rows.shape)
        self.words = ~self.figures & ~is_empty(cells, NO_FIGURE).reshape(rows.shape)

    def figure_columns(self) -> np.ndarray:
        lower = slice(len(self.filled) // 2, None)
        return self.figures[lower].sum(axis=0) >= np.maximum(self.words[lower].sum(axis=0), 1)

    def are_labels(self, columns: np.ndarray) -> np.ndarray:
        """Which rows have words where the table has figures."""
        return self.words[:, columns].sum(axis=1) > self.figures[:, columns].sum(axis=1)


def _names_by_number(rows: pd.DataFrame) -> bool:
    """Whether the first row counts upwards, as years or wavelengths do, and the rows below it do not."""
    numbers = rows.iloc[:20].apply(pd.to_numeric, errors="coerce").dropna(axis=1).to_numpy()
    rising = (np.diff(numbers, axis=1) > 0).all(axis=1)
    counts_from_start = numbers.shape[1] and list(rows.iloc[0, -numbers.shape[1] :]) == list(
        map(str, range(numbers.shape[1]))
    )
    return bool(counts_from_start or (numbers.shape[1] > 2 and rising[0] and rising[1:].mean() < 0.2))


def _find_header(head: pd.DataFrame) -> tuple[int, bool]:
    """The position of the table's first row, and whether that row names the columns."""
    kinds = CellKinds(head)
    columns = kinds.figure_columns()
    counts = kinds.filled.sum(axis=1)
    full = counts > np.median(counts) / 2
    is_data = full & (kinds.figures[:, columns].sum(axis=1) > 0) & ~kinds.are_labels(columns)
    # Two rows in a row tell the data from a line such as "Batch, 12" above the header.
    widest = counts >= np.quantile(counts, 0.25, method="lower")
    settled = np.flatnonzero(is_data[:-2] & is_data[1:-1] & is_data[2:] & widest[:-2])
    end = settled[0] if len(settled) else len(head)
    candidates = np.flatnonzero((kinds.are_labels(columns) | ~columns.any())[:end] & full[:end])
    if not len(candidates):
        start = int(np.argmax(is_data & widest))
        mixed = kinds.words[start, columns].any() or kinds.words[start].sum() > kinds.words[start + 1 :].sum(
            axis=1
        ).max(initial=0)
        return start, bool(mixed or _names_by_number(head.iloc[start:]))
    if head.shape[1] == 1 and columns.any():
        return int(candidates[-1]), True
    candidates = candidates[counts[candidates] == counts[candidates].max()]
    # A title is often set off by an empty line; a header is not.
    joined = np.r_[np.diff(head.index) == 1, True][candidates]
    return int(candidates[joined.argmax()]), True


def _column_names(header: list[str], kept: list[bool]) -> list[str]:
    first = kept.index(True)
    names = [" ".join(name.split()) or f"Unnamed: {place - first}" for place, name in enumerate(header) if kept[place]]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"More than one column is named {listing(map(repr, repeated))}. Give each its own name.")
    return names


@dataclass(frozen=True)
class Header:
    """The `names` of a record's cells, "" where there is none, and the first line of data.

    A record may have `width` cells. `is_figure` marks those that hold numbers or dates.
    """

    names: list[str]
    first_line: int
    width: int
    is_figure: np.ndarray

    def labelled(self, body: pd.DataFrame, keeps_unnamed: bool) -> pd.DataFrame:
        kept = [bool(name or (keeps_unnamed and (body[place] != "").any())) for place, name in enumerate(self.names)]
        return body.loc[:, kept].set_axis(_column_names(self.names, kept), axis=1)


def named_header(cells: list[str], line: int, needed: Sequence[Hashable], figures: Sequence[Hashable]) -> Header | None:
    """The header that these cells make, if they name all the `needed` columns."""
    names = pd.Index([" ".join(cell.split()) for cell in cells])
    if any(find_column(name, names) is None for name in needed):
        return None
    return Header(list(names), line + 1, len(names), names.isin([find_column(name, names) for name in figures]))


def _has_row_names(body: pd.DataFrame, width: int) -> bool:
    """R writes row names without a heading of their own."""
    first = body[0]
    is_name = first.is_unique and (not first.str.fullmatch(r"-?\d+").all() or list(first[:3]) == ["1", "2", "3"])
    return body.shape[1] == width + 1 > 2 and bool((body[width] != "").all()) and is_name


def find_header(head: pd.DataFrame, header_row: int | None, separator: str, widths: Mapping[int, int]) -> Header:
    """From the first lines, which index them. `widths` counts the cells of each, for text."""
    head = head[(head != "").any(axis=1)]
    if (grid := head.loc[:, (head != "").any()]).empty:
        raise InputError("The file is empty. It needs a header and at least one row of data.")
    if header_row is None:
        start, is_named = _find_header(grid.iloc[:HEAD_LINES])
        if not is_named and start and separator == "," and grid.shape[1] == 2 and not grid.iat[start - 1, 1]:
            # One name over two columns of numbers is most likely one column with decimal commas.
            raise too_many_cells(grid.index[start] + 1, separator)
        if not is_named:
            warn("The first row holds numbers, so it was read as data. If it names the columns, give --header-row.")
    elif header_row and header_row - 1 not in grid.index:
        raise InputError(f"Line {header_row} is empty or past the end, so it cannot be the header. Lines count from 1.")
    else:
        start, is_named = (grid.index.get_loc(header_row - 1), True) if header_row else (0, False)
    body = head.iloc[start + is_named :]
    line = head.index[start]
    is_figure = CellKinds(body.iloc[:HEAD_LINES]).figure_columns()
    if not is_named:
        numbers = {place: f"column {count}" for count, place in enumerate(grid.columns, 1)}
        return Header([numbers.get(place, "") for place in head.columns], line, head.shape[1], is_figure)
    names = list(head.iloc[start])
    width = widths.get(line, head.shape[1])
    if len(body) and _has_row_names(body.loc[:, : grid.columns[-1]], width):
        names = ["", *names[:-1]]
        width = width + 1
    return Header(names[:width], line + 1, width, is_figure[:width])
