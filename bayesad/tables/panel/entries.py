"""A table as a list of its filled cells, which suits a wide table and a long one alike."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bayesad.stats.cells import Cells
from bayesad.tables.scaling import Scaling


class Occasions(NamedTuple):
    """Each row's entity, numbered from 0, its time, and whether it may serve as history for the entity's other rows."""

    entity: np.ndarray
    time: np.ndarray
    is_trusted: np.ndarray

    @classmethod
    def unrelated(cls, n: int) -> Self:
        return cls(np.arange(n), np.zeros(n), np.ones(n, bool))

    def of_rows(self, rows: Any) -> Self:
        return type(self)(*(part[rows] for part in self))


def run_starts(*keys: np.ndarray) -> np.ndarray:
    """Return the position where each run of equal keys begins, followed by the total length."""
    changes = np.flatnonzero(np.any([key[1:] != key[:-1] for key in keys], axis=0)) + 1
    return np.r_[0, changes, len(keys[0])] if len(keys[0]) else np.zeros(1, int)


@dataclass(frozen=True)
class Entries:
    """The N filled cells of a table. A series is a column of a wide table, or one test in one unit of a long table.

    Attributes
    ----------
    row, series : (N,) where each cell is. No two cells have the same pair.
    value, level : (N,) its number in original units or NaN, and its level or -1
    shift, stretch : (N,) the centre and spread that its context predicts, on the models' scale
    scaling, n_levels : by series. The last level of each stands for any unseen one.
    occasions : by row
    """

    row: np.ndarray
    series: np.ndarray
    value: np.ndarray
    level: np.ndarray
    shift: np.ndarray
    stretch: np.ndarray
    scaling: Scaling
    n_levels: np.ndarray
    occasions: Occasions

    @classmethod
    def of_table(
        cls,
        cells: Cells,
        values: np.ndarray,
        context: tuple[np.ndarray, np.ndarray],
        scaling: Scaling,
        occasions: Occasions,
    ) -> Self:
        """List the cells of a wide table, without the censored ones. The series are coordinates, then categories."""
        n_numbers = cells.n_numbers
        n_categories = len(cells.n_levels)
        row, series = np.nonzero(np.c_[cells.is_exact, cells.codes >= 0])
        is_number = series < n_numbers

        def by_entry(numbers: np.ndarray, for_categories: float) -> np.ndarray:
            filled = np.full(len(row), for_categories)
            filled[is_number] = numbers[cells.is_exact]
            return filled

        shift, stretch = context
        level = np.full(len(row), -1, np.int32)
        level[~is_number] = cells.codes[cells.codes >= 0]
        n_levels = np.r_[np.zeros(n_numbers, int), cells.n_levels].astype(int)
        return cls(
            row=row,
            series=series,
            value=by_entry(values, np.nan),
            level=level,
            shift=by_entry(shift, 0.0),
            stretch=by_entry(stretch, 1.0),
            scaling=scaling.joined(Scaling.linear(np.zeros(n_categories), 1)),
            n_levels=n_levels,
            occasions=occasions,
        )

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, which: np.ndarray) -> Self:
        per_cell = ("row", "series", "value", "level", "shift", "stretch")
        return replace(self, **{name: getattr(self, name)[which] for name in per_cell})

    def compact(self) -> tuple[Self, np.ndarray]:
        """Return the entries renumbered over only the rows that have a cell, and those rows' original positions."""
        rows, row = np.unique(self.row, return_inverse=True)
        return replace(self, row=row, occasions=self.occasions.of_rows(rows)), rows

    @property
    def n_rows(self) -> int:
        return len(self.occasions.entity)

    @property
    def n_series(self) -> int:
        return len(self.n_levels)

    @cached_property
    def entity(self) -> np.ndarray:
        return self.occasions.entity[self.row]

    @cached_property
    def _scaling(self) -> Scaling:
        return self.scaling.of_columns(self.series)

    @cached_property
    def standard(self) -> np.ndarray:
        return self.forward(self.value)

    def forward(self, values: np.ndarray) -> np.ndarray:
        """Return (..., N) values as the models see them: scaled, and with the context taken out."""
        return (self._scaling.forward(values) - self.shift) / self.stretch

    def backward(self, standard: np.ndarray) -> np.ndarray:
        return self._scaling.backward(self.shift + self.stretch * standard)

    def log_jacobian(self, values: np.ndarray) -> np.ndarray:
        return self._scaling.log_jacobian(values)

    def sum_by_series(self, terms: np.ndarray) -> np.ndarray:
        return np.bincount(self.series, terms, self.n_series)

    def sum_by_row(self, terms: np.ndarray) -> np.ndarray:
        return np.bincount(self.row, terms, self.n_rows)
