"""Reading each row's events, its denominator and its unit from a table, with the checks of their values."""

from collections.abc import Hashable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.errors import InputError
from bayesad.files.frames import refuse_rows
from bayesad.files.parsing.numbers import NO_FIGURE, as_text, is_empty, read_numbers
from bayesad.tables.panel.entities import key_codes

_ANSWERS = dict.fromkeys(["yes", "y", "true", "t"], "1") | dict.fromkeys(["no", "n", "false", "f"], "0")


def _outcomes(column: pd.Series) -> np.ndarray:
    """Read outcomes that may be written as yes and no."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    text = as_text(column).str.lower().replace(_ANSWERS)
    values = read_numbers(text.to_frame(column.name), quietly=True)[0][:, 0]
    is_word = np.isnan(values) & ~is_empty(text, NO_FIGURE)
    problem = f"The outcome {column.name!r} is neither a number nor yes or no"
    refuse_rows(column.index, is_word, problem, "Write 1 for the event and 0 for none.")
    return values


class Events(NamedTuple):
    """The rows that can be used: their `positions` in the table, events, trials or exposure, and unit from 0."""

    positions: np.ndarray
    counts: np.ndarray
    sizes: np.ndarray
    unit: np.ndarray
    names: pd.Index

    @classmethod
    def read(
        cls, table: pd.DataFrame, outcome: Hashable, by: Hashable, size: Hashable | None, is_exposure: bool
    ) -> Self:
        counts = _outcomes(table[outcome])
        sizes = np.ones(len(table)) if size is None else read_numbers(table[[size]])[0][:, 0]
        index = table.index
        if size is None:
            remedy = "For counts, give their denominator as trials (--trials), or their exposure (--exposure)."
            refuse_rows(index, ~np.isin(counts, [0, 1]) & ~np.isnan(counts), f"{outcome!r} is not 0 or 1", remedy)
        refuse_rows(index, (counts < 0) | (sizes < 0), "A count or a denominator is negative", "Correct it.")
        is_fraction = np.isinf(counts) | (np.nan_to_num(counts) % 1 > 0)
        refuse_rows(index, is_fraction, f"{outcome!r} is not a whole number", "Give the events and not their rate.")
        if not is_exposure:
            remedy = "Check that they are not exchanged. If events can recur, give the denominator as exposure."
            refuse_rows(index, counts > sizes, f"The events {outcome!r} are above their denominator", remedy)
        refuse_rows(index, (counts > 0) & (sizes == 0), "There are events with no exposure", "Give their exposure.")

        codes = key_codes(table[by])
        positions = np.flatnonzero((codes >= 0) & ~np.isnan(counts) & (sizes > 0))
        _, first, unit = np.unique(codes[positions], return_index=True, return_inverse=True)
        if len(first) < 2:
            raise InputError(f"A comparison needs two or more units with an outcome, and {by!r} has {len(first)}.")
        events = cls(positions, counts[positions], sizes[positions], unit, pd.Index(table[by].iloc[positions[first]]))
        if not events.counts.any() or (not is_exposure and (events.counts == events.sizes).all()):
            raise InputError(f"Every row has the same outcome in {outcome!r}, so the units cannot differ in it.")
        return events

    def totals(self, by_row: np.ndarray) -> np.ndarray:
        return np.bincount(self.unit, by_row, len(self.names))
