"""Telling the rows of data from the repeated headers, units, totals and remarks among them."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bayesad.errors import listing, warn
from bayesad.files.formats.header import CellKinds, Header
from bayesad.files.parsing.numbers import Numerals

_TOTAL = r"(?i)(grand |sub)?(totals?|sum|summe|gesamt|mean|average|avg|median|min|max|count|std|sd|stdev)\W*"
_SUMMARIES = {
    ("total", "sum", "gesamt"): "sum",
    ("mean", "average", "avg"): "mean",
    ("median",): "median",
    ("min",): "min",
    ("max",): "max",
    ("count",): "count",
    ("std", "sd"): "std",
}
# A stream remembers this many rows, so that a total can be checked against them.
MAX_REMEMBERED = 5000
# A word such as "mean" that starts more rows than this is taken for a name or a level, unless it contains "total".
MAX_CHECKED = 30


def _numbers(text: pd.Series, decimal: str) -> pd.Series:
    return pd.Series(Numerals(text.reset_index(drop=True)).values("", decimal))


def _summarises(label: str, cell: str, above: pd.Series) -> bool:
    """Whether `cell` equals the statistic that `label` names, over the cells above, to the digits that it shows."""
    statistic = next(name for words, name in _SUMMARIES.items() if any(word in label.lower() for word in words))
    for decimal in ".,":
        stated = _numbers(pd.Series([cell], dtype="str"), decimal)[0]
        values = _numbers(above, decimal)
        tolerance = 0.51 * 10.0 ** -len(cell.partition(decimal)[2])
        computed = [values.agg(statistic)]
        if statistic == "std":
            computed.append(values.std(ddof=0))
        if np.isclose(stated, computed, rtol=1e-9, atol=tolerance).any():
            return True
    return False


@dataclass
class RowFilter:
    """A filter that keeps the rows of data below a header.

    Each row is classified from itself and the rows above it, so the result does not depend on how the lines are
    batched. With `remembers`, rows are kept from call to call, to check later totals against.
    """

    header: Header
    remembers: bool
    _above: list[pd.DataFrame] = field(default_factory=list)
    _last_total: int = -1
    _most_spaces: int | None = None

    def _is_units(self, row: pd.DataFrame) -> bool:
        """Whether a row gives the units of the columns.

        A row of data whose measurements all failed still has its identifier or category, and a row of units has none.
        """
        kinds = CellKinds(row)
        columns = self.header.is_figure
        is_bracketed = row.iloc[0].str.match(r"[(\[]").any()
        has_words = kinds.words[0, columns].any() and not kinds.figures[0].any()
        is_mostly_over_figures = kinds.words[0, columns].sum() > kinds.words[0, ~columns].sum()
        is_dashes = set(row.iloc[0]) == {"", "-"}
        return bool(has_words and (is_mostly_over_figures or is_bracketed) and row.shape[1] > 1) or is_dashes

    def _remarks(self, first_cells: pd.Series, first_places: np.ndarray, n_filled: np.ndarray) -> list[int]:
        """Return the lines that hold only words in the first column, where data would have a figure or a short key.

        The arguments give each row's first filled cell, the column of that cell, and the number of filled cells.
        """
        if self._most_spaces is None and (n_filled > 1).any():
            self._most_spaces = first_cells[n_filled > 1].iloc[0].count(" ")
        is_alone = (n_filled == 1) & (first_places <= np.argmax([bool(name) for name in self.header.names]))
        if sum(map(bool, self.header.names)) < 2 or not is_alone.any():
            return []
        text = first_cells[is_alone]
        is_prose = text.str.match("[#`*]") | (text.str.count(" ") > (self._most_spaces or 0) + 1)
        is_remark = CellKinds(text.to_frame()).words[:, 0] & (self.header.is_figure[first_places[is_alone]] | is_prose)
        return list(text.index[is_remark])

    def _is_total(self, row: pd.Series, place: int, above: pd.DataFrame) -> bool:
        """Whether a row with a label such as "Total" in column `place` is a summary.

        Its figures are checked against all the rows above, and then against those since the last total.
        """
        figure_columns = np.flatnonzero(CellKinds(row.to_frame().T).figures[0] & self.header.is_figure)
        if self.header.is_figure[place] or not len(figure_columns):
            return bool(self.header.is_figure[place]) or "total" in row[place].lower()
        for rows in above, above[above.index > self._last_total]:
            matches = [_summarises(row[place], row[column], rows[column]) for column in figure_columns[:20]]
            if len(rows) > 1 and np.mean(matches) >= (0.5 if "total" in row[place].lower() else 1):
                return True
        return False

    def _without_blanks_and_headers(self, grid: pd.DataFrame) -> pd.DataFrame:
        is_used = (grid != "").to_numpy().any(axis=1)
        if not is_used.all():
            grid = grid[is_used]
        if self.header.is_figure.any() and len(like_header := grid[grid[0] == self.header.names[0]]):
            grid = grid.drop(like_header.index[(like_header == self.header.names).all(axis=1)])
        return grid

    def _extra_lines(self, grid: pd.DataFrame) -> set[int]:
        """Return the lines that hold remarks, units or totals."""
        filled = (grid != "").to_numpy()
        first_places = filled.argmax(axis=1)
        first_cells = grid[0]
        for place in np.unique(first_places[first_places > 0]):
            first_cells = first_cells.mask(first_places == place, grid[place])
        extras = set(self._remarks(first_cells, first_places, filled.sum(axis=1)))
        if not self._above and self._is_units(grid.iloc[:1]):
            extras.add(grid.index[0])
        labels = first_cells[first_cells.str.fullmatch(_TOTAL)]
        is_rare = labels.map(labels.value_counts()) <= MAX_CHECKED
        for line in labels.index[(is_rare | labels.str.contains("total", case=False)).to_numpy(bool)][-1000:]:
            above = pd.concat([*self._above, grid[(grid.index < line) & ~grid.index.isin(extras)]])
            if self._is_total(grid.loc[line], first_places[grid.index.get_loc(line)], above):
                extras.add(line)
                self._last_total = line
        return extras

    def rows(self, grid: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of data in a grid of trimmed cells that is indexed by line."""
        grid = self._without_blanks_and_headers(grid)
        if grid.empty:
            return grid
        if extras := self._extra_lines(grid):
            lines = (f"line {line + 1} ({' '.join(grid.loc[line]).strip()[:30]!r})" for line in sorted(extras))
            warn(f"Left out as units, totals or remarks: {listing(lines)}.")
            grid = grid.drop(list(extras))
        self._above.append(grid if self.remembers else grid[:0])
        if len(self._above) > 100:
            self._above = [pd.concat(self._above).iloc[-MAX_REMEMBERED:]]
        return grid
