"""The kinds of column that can be judged.

Models know two things only: continuous coordinates and discrete codes. A kind says how its cells become those, and
which words a reason uses for them. Everything between is shared.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.display.formatting import format_range, format_seen
from bayesad.files.limits import MAX_CONTEXT_LEVELS, MAX_LEVELS
from bayesad.files.parsing.numbers import read_numbers
from bayesad.records import saved_as
from bayesad.tables.kinds.embedding import Embedding
from bayesad.tables.kinds.levels import Levels
from bayesad.tables.kinds.missing_codes import missing_code


class Readings(NamedTuple):
    """The (n, d) coordinates in their original units, their censoring, and the (n, c) codes. See `Cells`."""

    values: np.ndarray
    censoring: np.ndarray
    codes: np.ndarray

    @classmethod
    def of_values(cls, values: np.ndarray, censoring: np.ndarray | None = None) -> Self:
        censoring = np.zeros(values.shape, np.int8) if censoring is None else censoring
        return cls(values, censoring, np.empty((len(values), 0), np.int32))


@dataclass(frozen=True)
class Explained:
    """One cell beside what was expected of it.

    Attributes
    ----------
    place, cell : the column's position among its kind's, and the cell as the user gave it
    values, censoring, low, centre, high : by coordinate, in original units. `low` to `high` holds 95% of normal rows.
    deviations : by coordinate, the departure from `centre` in standard deviations
    code, probabilities : the cell's level, and the probability of each level among similar rows
    """

    place: int
    cell: Any
    values: np.ndarray
    censoring: np.ndarray
    low: np.ndarray
    centre: np.ndarray
    high: np.ndarray
    deviations: np.ndarray
    code: int
    probabilities: np.ndarray


class Learning(NamedTuple):
    """What a kind may need, beyond its columns, to learn which cells are normal.

    `clean` says that all rows are normal, and `embedding` is a pretrained model. `entity` names the column of entities,
    and `roles` has the role of every column.
    """

    clean: bool = False
    embedding: Embedding | None = None
    entity: Hashable | None = None
    roles: dict[Hashable, str] | None = None


@dataclass(frozen=True)
class ColumnKind(ABC):
    """The base class of the kinds of column. One instance reads all the columns of one role, which are its `names`.

    A new kind must supply four things:

    - `role`, the word by which a user asks for it, as in ``roles={"sheet": "size"}``.
    - `parts`, the names of the continuous coordinates that each column gives: ``("",)`` for a single one, or
      ``("width", "height")`` for two. With ``()`` each column gives one discrete code instead, and the kind must also
      override `n_levels`.
    - `read`, which turns a table's cells into those coordinates or codes. It need not scale them.
    - `words`, which says what was seen in a cell and what was expected, for a reason.

    It must be listed in `KINDS` in `registry.py`. To be saved with a model, it must be a frozen dataclass that is
    marked `@saved_as("columns/...")`, with its entries described in `store/schema.toml`. Its role is guessed only if
    `guess_role` has a rule for it.

    The other methods have defaults. Override `fit` to learn from the kind's columns and keep the result in further
    fields, `learnt` and `needed` to use other columns or an embedding, and `with_codes` to detect missing-value codes.
    Override `note`, `summary` and `unseen` to change the wording. A kind whose one coordinate scores how odd a cell is
    subclasses `Oddness` instead. `tests/tables/test_kinds.py` has a whole kind in a dozen lines.
    """

    role: ClassVar[str]
    parts: ClassVar[tuple[str, ...]]
    names: tuple[Hashable, ...]

    @classmethod
    def fit(cls, table: pd.DataFrame, is_context: bool) -> Self:
        """Learn whatever is needed to read these columns again."""
        return cls(tuple(table.columns))

    def learnt(self, table: pd.DataFrame, learning: Learning) -> Self:
        """Return the kind with its model of normal cells, if it has one. `table` has all the columns."""
        return self

    @property
    def needed(self) -> tuple[Hashable, ...]:
        """The columns that `read` is given."""
        return self.names

    def with_codes(self, table: pd.DataFrame) -> Self:
        """Return the kind, set to read as empty any value that its columns evidently use for a missing one."""
        return self

    @property
    def n_levels(self) -> tuple[int, ...]:
        """The number of codes of each column, of which the last is for unseen levels. Empty if it has `parts`."""
        return ()

    def note(self, place: int) -> str:
        """Return the note that `columns_` shows for the column at this place in `names`."""
        return ""

    @abstractmethod
    def read(self, table: pd.DataFrame, quietly: bool) -> Readings:
        """Return the (n, columns × parts) coordinates, column after column, or the (n, columns) codes.

        An empty cell gives NaN or -1. `table` has the `needed` columns, and `quietly` suppresses warnings.
        """

    @abstractmethod
    def words(self, explained: Explained) -> tuple[str, str]:
        """Return what was seen and what was expected, such as "187" and "15-42" for "AST 187, expected 15-42"."""

    def summary(self, explained: Explained) -> tuple[Any, Any, float, float, float]:
        """Return the column's line in `explain`: seen, expected, low, high and deviations."""
        return *self.words(explained), np.nan, np.nan, float(np.linalg.norm(explained.deviations))

    def unseen(self, place: int, cell: Any) -> str:
        """Describe a cell whose level was not seen in fitting."""
        return f"{str(cell).strip()[:40]}, an unseen level"


@saved_as("columns/numbers")
@dataclass(frozen=True)
class Numbers(ColumnKind):
    """Numeric columns, with one coordinate each. `codes` maps a column's place to its missing-value code."""

    role = "number"
    parts = ("",)
    codes: dict[int, float] = field(default_factory=dict)

    def with_codes(self, table: pd.DataFrame) -> Self:
        values = read_numbers(table, quietly=True)[0]
        codes = [missing_code(column) for column in values.T]
        return replace(self, codes={place: code for place, code in enumerate(codes) if code is not None})

    def note(self, place: int) -> str:
        return f"{self.codes[place]:g} is read as a code for a missing value" if place in self.codes else ""

    def read(self, table: pd.DataFrame, quietly: bool) -> Readings:
        values, censoring = read_numbers(table, quietly)
        if self.codes:
            codes = [self.codes.get(place, np.nan) for place in range(len(self.names))]
            values = np.where(values == codes, np.nan, values)
        return Readings.of_values(values, censoring)

    def words(self, explained: Explained) -> tuple[str, str]:
        seen = format_seen(explained.values[0], explained.censoring[0])
        return seen, format_range(explained.low[0], explained.high[0])

    def summary(self, explained: Explained) -> tuple[Any, Any, float, float, float]:
        seen = (
            format_seen(explained.values[0], explained.censoring[0]) if explained.censoring[0] else explained.values[0]
        )
        return seen, explained.centre[0], explained.low[0], explained.high[0], explained.deviations[0]


@saved_as("columns/categories")
@dataclass(frozen=True)
class Categories(ColumnKind):
    """Categorical columns, with one code each. `levels` has the known levels of each column."""

    role = "category"
    parts = ()
    levels: tuple[Levels, ...]

    @classmethod
    def fit(cls, table: pd.DataFrame, is_context: bool) -> Self:
        max_levels = MAX_CONTEXT_LEVELS if is_context else MAX_LEVELS
        return cls(tuple(table.columns), tuple(Levels.fit(column, max_levels) for _, column in table.items()))

    @property
    def n_levels(self) -> tuple[int, ...]:
        return tuple(len(levels.names) + 1 for levels in self.levels)

    def note(self, place: int) -> str:
        return f"{len(self.levels[place].names) + self.levels[place].n_single} levels"

    def read(self, table: pd.DataFrame, quietly: bool) -> Readings:
        codes = [levels.codes(table[name]) for name, levels in zip(self.names, self.levels, strict=True)]
        return Readings.of_values(np.empty((len(table), 0)))._replace(codes=np.column_stack(codes).astype(np.int32))

    def words(self, explained: Explained) -> tuple[str, str]:
        level = self.levels[explained.place].names[explained.code]
        return level, f"in {100 * explained.probabilities[explained.code]:.2g}% of such rows"

    def summary(self, explained: Explained) -> tuple[Any, Any, float, float, float]:
        names = self.levels[explained.place].names
        probabilities = explained.probabilities
        # The z-score at which a Gaussian density has the same ratio to its peak as this level has to the likeliest.
        deviations = (
            np.nan
            if explained.code < 0
            else math.sqrt(2 * math.log(probabilities.max() / probabilities[explained.code]))
        )
        likeliest = names[probabilities[:-1].argmax()] if names else None
        return explained.cell, likeliest, np.nan, np.nan, deviations

    def unseen(self, place: int, cell: Any) -> str:
        words = super().unseen(place, cell)
        return f"{words} or one seen only once" if self.levels[place].n_single else words
