"""Columns of a DataFrame to the arrays that models take."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayesad.errors import InputError, counted, listing, warn
from bayesad.storage import stored
from bayesad.tables.basis import Basis
from bayesad.tables.cells import Cells
from bayesad.tables.frames import row_names
from bayesad.tables.numbers import Numerals, as_text, is_empty
from bayesad.tables.scaling import Scaling

# Values this large overflow when they are subtracted or squared.
LARGEST = 1e150
MOST_SCALED_ROWS = 50_000


def _read_text(column: pd.Series, quietly: bool) -> tuple[np.ndarray, np.ndarray]:
    cells = Numerals(as_text(column))
    if len(strays := np.flatnonzero(cells.is_word)) and not quietly:
        places = zip(cells.text[strays], row_names(column.index, strays), strict=True)
        named = listing((f"{word[:40]!r} in {row}" for word, row in places), 5)
        warn(
            f"Column {column.name!r} holds numbers, except for {counted(len(strays), 'cell')} read as empty: {named}. "
            "Correct them, or give the column the role category."
        )
    return cells.values(column.name), cells.sides


def read_numbers(table: pd.DataFrame, quietly: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The (n, d) values in their own units, and the sides of the censored ones. Stray words are named and left out."""
    sides = np.zeros(table.shape, np.int8)
    is_plain = [dtype.kind in "biuf" for dtype in table.dtypes]
    if all(is_plain):
        values = table.to_numpy(float, na_value=np.nan)
    else:
        values = np.empty(table.shape)
        for place, (_, column) in enumerate(table.items()):
            if is_plain[place]:
                values[:, place] = column.to_numpy(float, na_value=np.nan)
            else:
                values[:, place], sides[:, place] = _read_text(column, quietly)
    if (values > LARGEST).any() or (values < -LARGEST).any():
        row, place = np.argwhere(np.abs(values) > LARGEST)[0]
        raise InputError(
            f"Column {table.columns[place]!r} holds {values[row, place]:g} in {row_names(table.index, [row])[0]}, "
            "which is infinity or too large to compute with. Leave the cell empty, or write a limit such as >1000."
        )
    return values, sides


def _level_keys(text: pd.Series) -> pd.Series:
    """Spellings that differ in letter case or spacing, or as 2 and 2.0 do, are one level."""
    keys = text.str.lower().str.replace(r"\s+", " ", regex=True)
    return keys.str.replace(r"^0*(\d+)(?:\.0+)?$", r"\1", regex=True).mask(is_empty(text))


@stored
@dataclass(frozen=True)
class Levels:
    """The levels of a category. Those that one row alone had are not kept, since they could identify it."""

    names: tuple[str, ...]
    n_single: int

    @classmethod
    def fit(cls, column: pd.Series, most: int) -> Self:
        spellings = as_text(column).value_counts(sort=False)
        keys = _level_keys(spellings.index.to_series()).to_numpy()
        counts = spellings.groupby(keys, sort=False).sum()
        if len(counts) > most:
            raise InputError(
                f"Column {column.name!r} has {len(counts):,} different levels, and the limit here is {most:,}. "
                "Merge rare levels, or ignore the column."
            )
        commonest = spellings.groupby(keys, sort=False).idxmax()
        return cls(tuple(commonest[counts > 1]), int((counts == 1).sum()))

    def codes(self, column: pd.Series) -> np.ndarray:
        """The position of each cell's level: one past the last for an unknown level, and -1 for an empty cell."""
        places, spellings = pd.factorize(as_text(column))
        keys = _level_keys(spellings.to_series())
        known = pd.Index(_level_keys(pd.Series(self.names, dtype="str"))).get_indexer(keys)
        return np.where(keys.isna(), -1, np.where(known < 0, len(self.names), known))[places]


@stored
@dataclass(frozen=True)
class Encoding:
    """How some numeric and category columns become `Cells`."""

    numbers: tuple[Hashable, ...]
    scaling: Scaling
    categories: tuple[Hashable, ...]
    levels: tuple[Levels, ...]

    @classmethod
    def fit(
        cls,
        table: pd.DataFrame,
        numbers: list,
        categories: list,
        transform: bool,
        most_levels: int,
        context: Cells | None = None,
    ) -> Self:
        values, sides = read_numbers(table[numbers], quietly=True)
        if (empty := np.isnan(values).all(axis=0)).any():
            raise InputError(f"Column {numbers[empty.argmax()]!r} holds no number. Give it another role, or ignore it.")
        levels = tuple(Levels.fit(table[name], most_levels) for name in categories)
        # A sample settles the scales, with a row added for any column that it finds empty.
        rows = np.union1d(
            np.random.default_rng(0).permutation(len(table))[:MOST_SCALED_ROWS], np.isnan(values).argmin(axis=0)
        )
        design = Basis.fit(context).design(context[rows])[0] if context else None
        return cls(tuple(numbers), Scaling.fit(values[rows], sides[rows], transform, design), tuple(categories), levels)

    @property
    def names(self) -> tuple[Hashable, ...]:
        return self.numbers + self.categories

    def encode(self, table: pd.DataFrame, quietly: bool = False) -> tuple[Cells, np.ndarray]:
        """The cells, and the (n, d) numbers in their own units."""
        values, sides = read_numbers(table[list(self.numbers)], quietly)
        codes = np.empty((len(table), len(self.categories)), np.int32)
        for place, (name, levels) in enumerate(zip(self.categories, self.levels, strict=True)):
            codes[:, place] = levels.codes(table[name])
        n_levels = tuple(len(levels.names) + 1 for levels in self.levels)
        return Cells(
            np.ascontiguousarray(self.scaling.forward(values)), sides, codes, self.scaling.step, n_levels
        ), values
