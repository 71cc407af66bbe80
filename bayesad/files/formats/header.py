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
        """Return which columns hold mostly figures in the lower half of the rows, which is clear of any titles."""
        lower_half = slice(len(self.filled) // 2, None)
        return self.figures[lower_half].sum(axis=0) >= np.maximum(self.words[lower_half].sum(axis=0), 1)

    def are_labels(self, columns: np.ndarray) -> np.ndarray:
        """Which rows have words where the table has figures."""
        return self.words[:, columns].sum(axis=1) > self.figures[:, columns].sum(axis=1)


def _names_by_number(rows: pd.DataFrame) -> bool:
    """Whether the first row counts upwards, as years or wavelengths do, and the rows below it do not."""
    numbers = rows.iloc[:20].apply(pd.to_numeric, errors="coerce").dropna(axis=1).to_numpy()
    rising = (np.diff(numbers, axis=1) > 0).all(axis=1)
    n_numeric = numbers.shape[1]
    counts_from_zero = n_numeric and list(rows.iloc[0, -n_numeric:]) == list(map(str, range(n_numeric)))
    return bool(counts_from_zero or (n_numeric > 2 and rising[0] and rising[1:].mean() < 0.2))


def _locate_header(head: pd.DataFrame) -> tuple[int, bool]:
    """The position of the table's first row, and whether that row names the columns."""
    kinds = CellKinds(head)
    figure_columns = kinds.figure_columns()
    n_filled = kinds.filled.sum(axis=1)
    is_full = n_filled > np.median(n_filled) / 2
    is_data = is_full & (kinds.figures[:, figure_columns].sum(axis=1) > 0) & ~kinds.are_labels(figure_columns)
    is_wide = n_filled >= np.quantile(n_filled, 0.25, method="lower")
    # The data start at three data rows in succession, which rules out a line such as "Batch, 12" above the header.
    data_starts = np.flatnonzero(is_data[:-2] & is_data[1:-1] & is_data[2:] & is_wide[:-2])
    end = data_starts[0] if len(data_starts) else len(head)
    candidates = np.flatnonzero((kinds.are_labels(figure_columns) | ~figure_columns.any())[:end] & is_full[:end])
    if not len(candidates):
        start = int(np.argmax(is_data & is_wide))
        most_words_below = kinds.words[start + 1 :].sum(axis=1).max(initial=0)
        has_names = kinds.words[start, figure_columns].any() or kinds.words[start].sum() > most_words_below
        return start, bool(has_names or _names_by_number(head.iloc[start:]))
    if head.shape[1] == 1 and figure_columns.any():
        return int(candidates[-1]), True
    candidates = candidates[n_filled[candidates] == n_filled[candidates].max()]
    # A title is often set off by an empty line; a header is not.
    has_next_line = np.r_[np.diff(head.index) == 1, True][candidates]
    return int(candidates[has_next_line.argmax()]), True


def _column_names(header: list[str], kept: list[bool]) -> list[str]:
    first = kept.index(True)
    names = [" ".join(name.split()) or f"Unnamed: {place - first}" for place, name in enumerate(header) if kept[place]]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"More than one column is named {listing(map(repr, repeated))}. Give each its own name.")
    return names


@dataclass(frozen=True)
class Header:
    """The header of a table.

    `names` has a name for each cell of a record, or "" where there is none, and `first_line` is the first line of data.
    A record may have `width` cells. `is_figure` marks the columns that hold numbers or dates.
    """

    names: list[str]
    first_line: int
    width: int
    is_figure: np.ndarray

    def labelled(self, body: pd.DataFrame, keeps_unnamed: bool) -> pd.DataFrame:
        """Return the rows under their column names. With `keeps_unnamed`, an unnamed column stays unless empty."""
        kept = [bool(name or (keeps_unnamed and (body[place] != "").any())) for place, name in enumerate(self.names)]
        return body.loc[:, kept].set_axis(_column_names(self.names, kept), axis=1)


def named_header(cells: list[str], line: int, needed: Sequence[Hashable], figures: Sequence[Hashable]) -> Header | None:
    """The header that these cells make, if they name all the `needed` columns."""
    names = pd.Index([" ".join(cell.split()) for cell in cells])
    if any(find_column(name, names) is None for name in needed):
        return None
    is_figure = names.isin([find_column(name, names) for name in figures])
    return Header(list(names), first_line=line + 1, width=len(names), is_figure=is_figure)


def _has_row_names(body: pd.DataFrame, width: int) -> bool:
    """Whether the first column holds row names, which R writes without a heading."""
    first = body[0]
    is_name = first.is_unique and (not first.str.fullmatch(r"-?\d+").all() or list(first[:3]) == ["1", "2", "3"])
    return body.shape[1] == width + 1 > 2 and bool((body[width] != "").all()) and is_name


def find_header(head: pd.DataFrame, header_row: int | None, separator: str, widths: Mapping[int, int]) -> Header:
    """Find the header in `head`, the first rows of a file indexed by line.

    `header_row` is the user's choice, counted from 1, or 0 for no header. For delimited text, `widths` has the number
    of cells in each line.
    """
    head = head[(head != "").any(axis=1)]
    grid = head.loc[:, (head != "").any()]
    if grid.empty:
        raise InputError("The file is empty. It needs a header and at least one row of data.")
    if header_row is None:
        start, is_named = _locate_header(grid.iloc[:HEAD_LINES])
        if not is_named and start and separator == "," and grid.shape[1] == 2 and not grid.iat[start - 1, 1]:
            # One name over two columns of numbers is most likely one column with decimal commas.
            raise too_many_cells(grid.index[start] + 1, separator)
        if not is_named:
            warn("The first row holds numbers, so it was read as data. If it names the columns, give --header-row.")
    elif header_row and header_row - 1 not in grid.index:
        raise InputError(f"Line {header_row} is empty or past the end, so it cannot be the header. Lines count from 1.")
    else:
        is_named = bool(header_row)
        start = grid.index.get_loc(header_row - 1) if is_named else 0
    body = head.iloc[start + is_named :]
    line = head.index[start]
    is_figure = CellKinds(body.iloc[:HEAD_LINES]).figure_columns()
    if not is_named:
        numbered = {place: f"column {count}" for count, place in enumerate(grid.columns, 1)}
        names = [numbered.get(place, "") for place in head.columns]
        return Header(names, first_line=line, width=head.shape[1], is_figure=is_figure)
    names = list(head.iloc[start])
    width = widths.get(line, head.shape[1])
    if len(body) and _has_row_names(body.loc[:, : grid.columns[-1]], width):
        names = ["", *names[:-1]]
        width += 1
    return Header(names[:width], first_line=line + 1, width=width, is_figure=is_figure[:width])
