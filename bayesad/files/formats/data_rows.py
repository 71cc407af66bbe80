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
# A stream remembers this many rows, to check a total against.
MAX_REMEMBERED = 5000
# A word that starts more rows than this is a name or a level, unless it says "total".
MAX_CHECKED = 30


def _numbers(text: pd.Series, decimal: str) -> pd.Series:
    return pd.Series(Numerals(text.reset_index(drop=True)).values("", decimal))


def _summarises(label: str, cell: str, above: pd.Series) -> bool:
    """Whether a cell is that summary of the cells above, to the digits that it shows."""
    statistic = next(own for words, own in _SUMMARIES.items() if any(word in label.lower() for word in words))
    for decimal in ".,":
        stated = _numbers(pd.Series([cell], dtype="str"), decimal)[0]
        values = _numbers(above, decimal)
        precision = 0.51 * 10.0 ** -len(cell.partition(decimal)[2])
        wanted = [values.agg(statistic), *[values.std(ddof=0)] * (statistic == "std")]
        if np.isclose(stated, wanted, rtol=1e-9, atol=precision).any():
            return True
    return False


@dataclass
class Body:
    """Each row is told by itself and the rows above it, so the answer does not depend on how the lines arrive."""

    header: Header
    remembers: bool
    _above: list[pd.DataFrame] = field(default_factory=list)
    _last_total: int = -1
    _most_spaces: int | None = None

    def _is_units(self, row: pd.DataFrame) -> bool:
        """A row whose measurements all failed still has its identifier or category. A row of units has none."""
        kinds = CellKinds(row)
        columns = self.header.is_figure
        is_bracketed = row.iloc[0].str.match(r"[(\[]").any()
        has_words = kinds.words[0, columns].any() and not kinds.figures[0].any()
        is_mostly = kinds.words[0, columns].sum() > kinds.words[0, ~columns].sum() or is_bracketed
        return bool(has_words and is_mostly and row.shape[1] > 1) or set(row.iloc[0]) == {"", "-"}

    def _remarks(self, first: pd.Series, places: np.ndarray, counts: np.ndarray) -> list[int]:
        """Lines that hold nothing but words at their start, where a row of data would have a figure or a short key."""
        if self._most_spaces is None and (counts > 1).any():
            self._most_spaces = first[counts > 1].iloc[0].count(" ")
        is_alone = (counts == 1) & (places == np.argmax([bool(name) for name in self.header.names]))
        if sum(map(bool, self.header.names)) < 2 or not is_alone.any():
            return []
        text = first[is_alone]
        is_prose = text.str.match("[#`*]") | (text.str.count(" ") > (self._most_spaces or 0) + 1)
        is_remark = CellKinds(text.to_frame()).words[:, 0] & (self.header.is_figure[places[is_alone]] | is_prose)
        return list(text.index[is_remark])

    def _is_total(self, row: pd.Series, place: int, above: pd.DataFrame) -> bool:
        figures = np.flatnonzero(CellKinds(row.to_frame().T).figures[0] & self.header.is_figure)
        if self.header.is_figure[place] or not len(figures):
            return bool(self.header.is_figure[place]) or "total" in row[place].lower()
        for rows in above, above[above.index > self._last_total]:
            matches = [_summarises(row[place], row[column], rows[column]) for column in figures[:20]]
            if len(rows) > 1 and np.mean(matches) >= (0.5 if "total" in row[place].lower() else 1):
                return True
        return False

    def rows(self, grid: pd.DataFrame) -> pd.DataFrame:
        """The rows of data among some trimmed cells, which are indexed by line."""
        filled = (grid != "").to_numpy()
        grid = grid if (is_used := filled.any(axis=1)).all() else grid[is_used]
        if self.header.is_figure.any() and len(same := grid[grid[0] == self.header.names[0]]):
            grid = grid.drop(same.index[(same == self.header.names).all(axis=1)])
        if grid.empty:
            return grid
        filled = (grid != "").to_numpy()
        places = filled.argmax(axis=1)
        first = grid[0]
        for place in np.unique(places[places > 0]):
            first = first.mask(places == place, grid[place])
        extras = set(self._remarks(first, places, filled.sum(axis=1)))
        if not self._above and self._is_units(grid.iloc[:1]):
            extras.add(grid.index[0])
        labels = first[first.str.fullmatch(_TOTAL)]
        is_rare = labels.map(labels.value_counts()) <= MAX_CHECKED
        for line in labels.index[(is_rare | labels.str.contains("total", case=False)).to_numpy(bool)][-1000:]:
            above = pd.concat([*self._above, grid[(grid.index < line) & ~grid.index.isin(extras)]])
            if self._is_total(grid.loc[line], places[grid.index.get_loc(line)], above):
                extras.add(line)
                self._last_total = line
        if extras:
            lines = (f"line {line + 1} ({' '.join(grid.loc[line]).strip()[:30]!r})" for line in sorted(extras))
            warn(f"Left out as units, totals or remarks: {listing(lines)}.")
            grid = grid.drop(list(extras))
        self._above.append(grid if self.remembers else grid[:0])
        if len(self._above) > 100:
            self._above = [pd.concat(self._above).iloc[-MAX_REMEMBERED:]]
        return grid
