"""The entries of a table that may have been written wrongly, each with what was probably meant."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

# A misentry is listed from this probability on.
NOTABLE_MISENTRY = 0.05
_FIELDS = ["row", "column", "probability", "cause", "suggested", "is_replaced"]


@dataclass(frozen=True)
class Misentries:
    """One line for each doubtful cell.

    `row` is its position, and `cause` a phrase such as "seems to be in cm". `suggested` is None if no value is likely.
    Where `is_replaced`, the other models are given the suggested value, or an empty cell, in place of the written one.
    """

    lines: pd.DataFrame

    @classmethod
    def of_column(
        cls, column: Hashable, rows: np.ndarray, probability: Any, cause: Any, suggested: Any, is_replaced: Any = None
    ) -> Self:
        """List some cells of one column. Unless `is_replaced` says otherwise, the probable errors are replaced."""
        suggested = pd.Series(list(suggested), dtype=object)
        if is_replaced is None:
            is_replaced = (probability >= 0.5) & suggested.notna().to_numpy()
        fields = [rows, pd.Series([column] * len(rows), dtype=object), probability, cause, suggested, is_replaced]
        lines = pd.DataFrame(dict(zip(_FIELDS, fields, strict=True)))
        return cls(lines[(lines["probability"] >= NOTABLE_MISENTRY) | lines["is_replaced"]])

    @classmethod
    def joined(cls, parts: Iterable["Misentries"]) -> Self | None:
        lines = [part.lines for part in parts if len(part.lines)]
        return cls(pd.concat(lines, ignore_index=True)) if lines else None

    def only(self, is_kept: np.ndarray) -> Self:
        """Return the lines of some rows, with their positions among those rows."""
        lines = self.lines[is_kept[self.lines["row"]]]
        return type(self)(lines.assign(row=np.cumsum(is_kept)[lines["row"]] - 1))

    def by_row(self, n_rows: int) -> np.ndarray:
        """Return each row's probability of having a misentry."""
        hazards = np.bincount(self.lines["row"], -np.log1p(-self.lines["probability"].clip(upper=1 - 1e-6)), n_rows)
        return -np.expm1(-hazards)

    def corrected(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return a copy of the table with the replacements made."""
        table = table.copy(deep=False)
        for name, lines in self.lines[self.lines["is_replaced"]].groupby("column", sort=False):
            column = table[name]
            cells = column.astype(float) if column.dtype.kind in "iuf" else column.astype(object)
            cells.iloc[lines["row"].to_numpy()] = lines["suggested"].tolist()
            table[name] = cells.astype(column.dtype) if column.dtype.kind == "M" else cells
        return table
