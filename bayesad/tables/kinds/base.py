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
    """(n, d) coordinates in their own units, their censoring, and (n, c) codes. See `Cells`."""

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
    values, censoring, low, centre, high : by coordinate, in its own units. `low` to `high` holds 95% of normal rows.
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
    """What a kind may need beyond its own cells: whether the rows are all normal, a pretrained model, and other
    columns.
    """

    clean: bool = False
    embedding: Embedding | None = None
    entity: Hashable | None = None
    roles: dict[Hashable, str] | None = None


@dataclass(frozen=True)
class ColumnKind(ABC):
    """All the columns of one role. `parts` names the coordinates that each gives; one that has none gives a code."""

    role: ClassVar[str]
    parts: ClassVar[tuple[str, ...]]
    names: tuple[Hashable, ...]

    @classmethod
    def fit(cls, table: pd.DataFrame, is_context: bool) -> Self:
        """Learn whatever is needed to read these columns again."""
        return cls(tuple(table.columns))

    def learnt(self, table: pd.DataFrame, learning: Learning) -> Self:
        """The same, with any model of its normal cells. `table` has all the columns."""
        return self

    @property
    def needed(self) -> tuple[Hashable, ...]:
        """The columns that `read` is given."""
        return self.names

    def with_codes(self, table: pd.DataFrame) -> Self:
        """The same, but reading as empty any value that these columns evidently use for a missing one."""
        return self

    @property
    def n_levels(self) -> tuple[int, ...]:
        return ()

    def note(self, place: int) -> str:
        """What `columns_` says of a column."""
        return ""

    @abstractmethod
    def read(self, table: pd.DataFrame, quietly: bool) -> Readings:
        """The coordinates, column after column, or the codes; NaN or -1 for an empty cell. `quietly` stops warnings."""

    @abstractmethod
    def words(self, own: Explained) -> tuple[str, str]:
        """What was seen, and what was expected, as in "AST 187, expected 15-42"."""

    def summary(self, own: Explained) -> tuple[Any, Any, float, float, float]:
        """The column's line in `explain`: seen, expected, low, high and deviations."""
        return *self.words(own), np.nan, np.nan, float(np.linalg.norm(own.deviations))

    def unseen(self, place: int, cell: Any) -> str:
        """Words for a cell whose code is that of an unknown level."""
        return f"{str(cell).strip()[:40]}, an unseen level"


@saved_as("number_columns")
@dataclass(frozen=True)
class Numbers(ColumnKind):
    """`codes` has, by a column's place, the value that stands for a missing one."""

    role = "number"
    parts = ("",)
    codes: dict[int, float] = field(default_factory=dict)

    def with_codes(self, table: pd.DataFrame) -> Self:
        found = enumerate(map(missing_code, read_numbers(table, quietly=True)[0].T))
        return replace(self, codes={place: code for place, code in found if code is not None})

    def note(self, place: int) -> str:
        return f"{self.codes[place]:g} is read as a code for a missing value" if place in self.codes else ""

    def read(self, table: pd.DataFrame, quietly: bool) -> Readings:
        values, censoring = read_numbers(table, quietly)
        if self.codes:
            values = np.where(
                values == [self.codes.get(place, np.nan) for place in range(len(self.names))], np.nan, values
            )
        return Readings.of_values(values, censoring)

    def words(self, own: Explained) -> tuple[str, str]:
        return format_seen(own.values[0], own.censoring[0]), format_range(own.low[0], own.high[0])

    def summary(self, own: Explained) -> tuple[Any, Any, float, float, float]:
        seen = format_seen(own.values[0], own.censoring[0]) if own.censoring[0] else own.values[0]
        return seen, own.centre[0], own.low[0], own.high[0], own.deviations[0]


@saved_as("category_columns")
@dataclass(frozen=True)
class Categories(ColumnKind):
    role = "category"
    parts = ()
    levels: tuple[Levels, ...]

    @classmethod
    def fit(cls, table: pd.DataFrame, is_context: bool) -> Self:
        most = MAX_CONTEXT_LEVELS if is_context else MAX_LEVELS
        return cls(tuple(table.columns), tuple(Levels.fit(column, most) for _, column in table.items()))

    @property
    def n_levels(self) -> tuple[int, ...]:
        return tuple(len(levels.names) + 1 for levels in self.levels)

    def note(self, place: int) -> str:
        return f"{len(self.levels[place].names) + self.levels[place].n_single} levels"

    def read(self, table: pd.DataFrame, quietly: bool) -> Readings:
        codes = [levels.codes(table[name]) for name, levels in zip(self.names, self.levels, strict=True)]
        return Readings.of_values(np.empty((len(table), 0)))._replace(codes=np.column_stack(codes).astype(np.int32))

    def words(self, own: Explained) -> tuple[str, str]:
        return self.levels[own.place].names[own.code], f"in {100 * own.probabilities[own.code]:.2g}% of such rows"

    def summary(self, own: Explained) -> tuple[Any, Any, float, float, float]:
        names = self.levels[own.place].names
        chances = own.probabilities
        # The deviations at which a Gaussian's density falls as far below its peak.
        deviations = np.nan if own.code < 0 else math.sqrt(2 * math.log(chances.max() / chances[own.code]))
        return own.cell, names[chances[:-1].argmax()] if names else None, np.nan, np.nan, deviations

    def unseen(self, place: int, cell: Any) -> str:
        return super().unseen(place, cell) + " or one seen only once" * bool(self.levels[place].n_single)
