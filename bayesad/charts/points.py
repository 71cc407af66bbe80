"""From a table to the points of a chart: which columns hold what, and the checks of their values."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.errors import InputError, counted, listing, warn
from bayesad.files.frames import find_column, refuse_rows, require_columns
from bayesad.files.parsing.dates import DAY, as_seconds, read_times
from bayesad.files.parsing.numbers import read_numbers
from bayesad.tables.panel.entities import key_codes

MEASURED = ("individuals", "xbar", "cusum", "ewma")
COUNTED = ("p", "np", "c", "u", "g")
KINDS = (*MEASURED, *COUNTED, "t", "t2")


class Points(NamedTuple):
    """The n points of a chart, in order of time.

    Attributes
    ----------
    labels : the index of the result, which holds the subgroups' names or the rows' labels
    names : what each point is called in words and on an axis: its subgroup, its time, or its row
    values : (n,) the measurement, the subgroup's mean, the count or the time; for T², the (n, d) means
    sizes : (n,) the measurements in a subgroup, or the denominator of a count, or else 1
    readings, point_of : the single measurements, and the position of the point that each belongs to
    """

    labels: pd.Index
    names: pd.Index
    values: np.ndarray
    sizes: np.ndarray
    readings: np.ndarray
    point_of: np.ndarray

    @property
    def is_present(self) -> np.ndarray:
        return ~np.isnan(self.values.reshape(len(self.values), -1)).all(axis=1)

    def where(self, is_kept: np.ndarray) -> "Points":
        if is_kept.all():
            return self
        is_read = is_kept[self.point_of]
        return Points(
            labels=self.labels[is_kept],
            names=self.names[is_kept],
            values=self.values[is_kept],
            sizes=self.sizes[is_kept],
            readings=self.readings[is_read],
            point_of=(np.cumsum(is_kept) - 1)[self.point_of[is_read]],
        )

    def with_readings(self, readings: np.ndarray) -> "Points":
        """Return these points with other measurements, such as transformed ones."""
        return self._replace(values=np.bincount(self.point_of, readings) / self.sizes, readings=readings)

    def spreads(self, is_range: bool) -> np.ndarray:
        """Return each subgroup's range or standard deviation, which is NaN for a subgroup of one."""
        if is_range:
            highest = self.values.copy()
            lowest = self.values.copy()
            np.maximum.at(highest, self.point_of, self.readings)
            np.minimum.at(lowest, self.point_of, self.readings)
            return np.where(self.sizes > 1, highest - lowest, np.nan)
        squares = np.bincount(self.point_of, (self.readings - self.values[self.point_of]) ** 2, len(self.sizes))
        return np.sqrt(squares / np.where(self.sizes > 1, self.sizes - 1, np.nan))


@dataclass(frozen=True)
class ChartColumns:
    """Where a table holds the points of a chart of this `kind`.

    `values` is empty if the points are the gaps between the dates in `time`. It has several columns for T², and for a
    table with one subgroup in each row. Subgroups are otherwise named in `subgroup`, or are runs of `run_length` rows.
    `size` is a column of denominators, and `fixed_size` one for all rows.
    """

    kind: str
    values: tuple[Hashable, ...]
    size: Hashable | None = None
    fixed_size: float = 1.0
    subgroup: Hashable | None = None
    run_length: int = 0
    time: Hashable | None = None

    @property
    def has_subgroups(self) -> bool:
        is_wide = len(self.values) > 1 and self.kind != "t2"
        return self.subgroup is not None or self.run_length > 0 or is_wide

    @property
    def quantity(self) -> str:
        """What is charted, in the user's words."""
        if not self.values:
            return "the days between events"
        if self.kind == "t2":
            return f"T² of {listing(self.values, 4)}"
        name = self.values[0]
        return name if len(self.values) == 1 and isinstance(name, str) else "the value"

    def as_named_in(self, table: pd.DataFrame) -> Self:
        """Return these columns as another table spells them. It may lack the times, unless they are the data."""
        if len(self.values) == table.shape[1] == 1 and not isinstance(table.columns[0], str):
            values = list(table.columns)
        else:
            values = require_columns(self.values, table.columns, "The chart")
        size, subgroup = (
            None if name is None else require_columns([name], table.columns, "The chart")[0]
            for name in (self.size, self.subgroup)
        )
        time = (
            find_column(self.time, table.columns)
            if values
            else require_columns([self.time], table.columns, "The chart")[0]
        )
        return replace(self, values=tuple(values), size=size, subgroup=subgroup, time=time)

    def read(self, table: pd.DataFrame) -> Points:
        """Return the points of a table that has these columns."""
        is_counted = table.index.equals(pd.RangeIndex(len(table)))
        names = pd.RangeIndex(1, len(table) + 1, name="row") if is_counted else table.index
        order = np.arange(len(table))
        if self.time is not None:
            times = read_times(table[self.time])
            names = pd.Index(times, name=self.time)
            # A row with no time stays behind the row above it.
            order = np.argsort(as_seconds(times.ffill().bfill()), kind="stable")
        if not self.values:
            return _gaps_between(table.index[order], names[order])

        values = _charted_numbers(table[list(self.values)])
        sizes = (
            np.full(len(table), self.fixed_size) if self.size is None else _charted_numbers(table[[self.size]])[:, 0]
        )
        if self.kind in (*COUNTED, "t"):
            self._require_counts(table.index, values[:, 0], sizes)
            values = np.where((sizes > 0)[:, None], values, np.nan)
        if self.subgroup is not None:
            codes = key_codes(table[self.subgroup].iloc[order])
            if (codes < 0).any():
                # A sheet often names a subgroup on its first row only.
                codes = pd.Series(codes).mask(codes < 0).ffill().bfill().fillna(0).to_numpy(int)
            is_named = table[self.subgroup].iloc[order].notna().to_numpy()
            labels = pd.Index(
                table[self.subgroup].iloc[order][is_named].groupby(codes[is_named]).first(), name=self.subgroup
            )
            return self._grouped(labels, labels, values[order], codes)
        if self.run_length:
            codes = np.arange(len(table)) // self.run_length
            labels = pd.RangeIndex(1, codes.max(initial=-1) + 2, name="subgroup")
            return self._grouped(labels, labels, values[order], codes)
        if self.has_subgroups:
            return self._grouped(table.index[order], names[order], values[order], np.arange(len(table)))
        values = values[order] if self.kind == "t2" else values[order, 0]
        return Points(table.index[order], names[order], values, sizes[order], values, np.arange(len(table)))

    def _grouped(self, labels: pd.Index, names: pd.Index, values: np.ndarray, codes: np.ndarray) -> Points:
        if self.kind != "t2":
            codes = np.repeat(codes, values.shape[1])
            values = values.reshape(-1, 1)
        is_complete = ~np.isnan(values).any(axis=1)
        if not is_complete.all():
            values = values[is_complete]
            codes = codes[is_complete]
        sizes = np.bincount(codes, minlength=len(labels)).astype(float)
        totals = np.column_stack([np.bincount(codes, column, len(labels)) for column in values.T])
        means = totals / np.where(sizes, sizes, np.nan)[:, None]
        if self.kind == "t2":
            return Points(labels, names, means, sizes, values, codes)
        return Points(labels, names, means[:, 0], sizes, values[:, 0], codes)

    def _require_counts(self, index: pd.Index, counts: np.ndarray, sizes: np.ndarray) -> None:
        refuse = partial(refuse_rows, index)
        name = repr(self.values[0])
        noun = "time between events" if self.kind == "t" else "count"
        refuse(counts < 0, f"The {noun} {name} is negative", "Correct it, or leave the cell empty.")
        refuse(sizes < 0, f"The size {self.size!r} is negative", "Correct it, or leave the cell empty.")
        if self.kind != "t":
            remedy = "Give the counts and not their rates, or use the chart individuals."
            refuse(counts % 1 > 0, f"The count {name} is not a whole number", remedy)
        if self.kind in ("p", "np"):
            remedy = "Check that value and size are not exchanged. If one item can have several defects, use a u chart."
            refuse(counts > sizes, f"The count {name} is above its size", remedy)
            refuse(sizes % 1 > 0, "The size is not a whole number", "For an area or a time, use a u chart.")
        refuse((counts > 0) & (sizes == 0), f"The count {name} has a size of 0", "Give its size, or leave it empty.")


def _charted_numbers(table: pd.DataFrame) -> np.ndarray:
    values, censoring = read_numbers(table)
    if len(values) and np.isnan(values).all():
        raise InputError(f"There is no number in {listing(map(repr, table.columns))}. Name a column of numbers.")
    if n_censored := np.count_nonzero(censoring):
        warn(f"{counted(n_censored, 'cell')} such as <0.1 can be charted only at their limits.")
    return values


def _gaps_between(labels: pd.Index, times: pd.Index) -> Points:
    """Each event is a point, whose value is the days since the one before it. The first has none."""
    is_dated = times.notna()
    days = np.full(len(times), np.nan)
    days[is_dated] = np.diff(as_seconds(pd.Series(times[is_dated])), prepend=np.nan) / DAY
    return Points(labels, times, days, np.ones(len(days)), days, np.arange(len(days)))
