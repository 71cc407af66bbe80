"""Timestamps as ticks: the number of usual steps since the reference began."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.io.dates import OFFSETS, as_seconds, offset_changes, read_times
from bayesad.io.frames import find_column
from bayesad.io.numbers import as_text
from bayesad.io.records import saved_as


def times_of(table: pd.DataFrame, column: Hashable | None, may_be_serials: bool = True) -> pd.Series | None:
    """The times in a column, or else in the index, if there are any."""
    if column is not None and (own := find_column(column, table.columns)) is not None:
        return read_times(table[own], may_be_serials)
    return read_times(table.index.to_series()) if isinstance(table.index, pd.DatetimeIndex | pd.PeriodIndex) else None


def time_order(times: pd.Series | None, n: int) -> np.ndarray:
    """Positions in order of time. Ties keep their order, and a row without a time stays after the one before it."""
    # Times of day start again at midnight, so they cannot be sorted.
    if times is None or times.dtype.kind == "m":
        return np.arange(n)
    return np.argsort(pd.Series(as_seconds(times)).ffill().fillna(-np.inf).to_numpy(), kind="stable")


class Moments(NamedTuple):
    """By row, in usual steps and NaN where unknown: the time, and the time on the local calendar."""

    ticks: np.ndarray
    local: np.ndarray

    def after(self, last: float, start: float) -> tuple["Moments", np.ndarray]:
        """With an untimed row one step after the last, and the gaps. With no `last`, the first is at `start`."""
        ticks, local = self
        if (is_unknown := np.isnan(ticks)).any():
            places = np.arange(1, len(ticks) + 1)
            known = np.maximum.accumulate(np.where(is_unknown, 0, places))
            ticks = np.r_[start - 1 if np.isnan(last) else last, ticks][known] + places - known
            local = np.where(is_unknown, ticks, local)
        gaps = ticks.copy()
        gaps[1:] -= ticks[:-1]
        gaps[0] = 1 if np.isnan(last) else gaps[0] - last
        return Moments(ticks, local), gaps


@saved_as("clock")
@dataclass(frozen=True)
class Clock:
    """`step` is the usual time between rows, or 0 without times. It is in seconds if `is_calendar`.

    `zone` is that of the reference's times, in which a stream's times in UTC are read.
    """

    column: Hashable | None
    origin: float
    step: float
    is_calendar: bool
    zone: str | None = None

    @classmethod
    def fit(cls, column: Hashable | None, times: pd.Series | None, entity: np.ndarray) -> Self:
        """`times` must be in order within each entity."""
        seconds = np.empty(0) if times is None else as_seconds(times)
        is_known = ~np.isnan(seconds)
        gaps = np.diff(seconds[is_known])[np.diff(entity[: len(seconds)][is_known]) == 0]
        # Times that mostly repeat, such as dates on readings taken by the minute, say nothing about the steps.
        if times is None or not len(gaps) or np.mean(gaps > 0) < 0.6 or (gaps < 0).any():
            return cls(column, 0.0, 0.0, False)
        zone = getattr(times.dt.tz, "key", None) if times.dtype.kind == "M" else None
        return cls(column, float(np.nanmin(seconds)), float(np.median(gaps[gaps > 0])), times.dtype.kind == "M", zone)

    def times(self, table: pd.DataFrame) -> pd.Series | None:
        """A stream's times. Numbers are not taken for a spreadsheet's dates if the reference's were plain counts."""
        return times_of(table, self.column, self.is_calendar or not self.step)

    def moments(self, times: pd.Series | None, offsets: np.ndarray) -> Moments:
        """`offsets` are from `local_offsets`."""
        if times is None or not self.step:
            return Moments(*np.full((2, len(offsets)), np.nan))
        ticks = (as_seconds(times) - self.origin) / self.step
        return Moments(ticks, ticks + offsets / self.step)

    def moment(self, stamp: pd.Timestamp | None) -> Moments:
        """`moments` for one row."""
        if stamp is None or not self.step:
            return Moments(*np.full((2, 1), np.nan))
        local = stamp.tz_convert(self.zone) if self.zone and str(stamp.tz) == "UTC" else stamp
        tick, offset = (stamp.timestamp() - self.origin) / self.step, local.utcoffset()
        return Moments(np.array([tick]), np.array([tick + (offset.total_seconds() / self.step if offset else 0)]))

    def local_offsets(self, table: pd.DataFrame, times: pd.Series | None) -> np.ndarray:
        """For each row, the seconds by which the local clock is ahead of its time."""
        if times is None or times.dtype.kind != "M" or times.dt.tz is None:
            return np.zeros(len(table))
        column, seconds = None if self.column is None else find_column(self.column, table.columns), as_seconds(times)
        changes = table.attrs.get(OFFSETS, {}).get(column)
        if column is not None and table[column].dtype.kind != "M":
            changes = offset_changes(as_text(table[column]), times)
        if changes and str(times.dt.tz) == "UTC":
            starts, offsets = np.transpose(changes)
            return offsets[np.maximum(np.searchsorted(starts, seconds, "right") - 1, 0)]
        local = times.dt.tz_convert(self.zone) if self.zone and str(times.dt.tz) == "UTC" else times
        return np.nan_to_num(as_seconds(local.dt.tz_localize(None)) - seconds)

    @property
    def calendar_periods(self) -> list[float]:
        return [seconds / self.step for seconds in (3600, 86_400, 604_800, 31_556_952)] if self.is_calendar else []
