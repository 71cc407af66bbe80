"""Timestamps as ticks: the number of usual steps since the reference began."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.files.frames import find_column
from bayesad.files.parsing.dates import OFFSETS, as_seconds, offset_changes, read_times
from bayesad.files.parsing.numbers import as_text
from bayesad.records import saved_as

DAY = 86_400
YEAR = 365.2425 * DAY
# Besides the clock's own periods, a cycle may go by the days of the month, or by its working days.
CLOCK = "clock"
MONTH = "month"
WORKING_MONTH = "working month"
DAYS_IN = {MONTH: 31, WORKING_MONTH: 24}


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
        step = float(np.median(gaps[gaps > 0]))
        is_calendar = times.dtype.kind == "M"
        months = round(step / (YEAR / 12))
        if is_calendar and months and abs(step - months * YEAR / 12) < 3 * DAY:
            step = months * YEAR / 12
        return cls(column, float(np.nanmin(seconds)), step, is_calendar, zone)

    def _moments(self, seconds: np.ndarray, offsets: np.ndarray | float) -> Moments:
        ticks = (seconds - self.origin) / self.step
        if self.is_calendar and self.step >= YEAR / 12:
            # Months differ in length, but each is one step.
            return Moments(ticks.round(), ticks.round())
        return Moments(ticks, ticks + offsets / self.step)

    def times(self, table: pd.DataFrame) -> pd.Series | None:
        """A stream's times. Numbers are not taken for a spreadsheet's dates if the reference's were plain counts."""
        return times_of(table, self.column, self.is_calendar or not self.step)

    def moments(self, times: pd.Series | None, offsets: np.ndarray) -> Moments:
        """`offsets` are from `local_offsets`."""
        if times is None or not self.step:
            return Moments(*np.full((2, len(offsets)), np.nan))
        return self._moments(as_seconds(times), offsets)

    def moment(self, stamp: pd.Timestamp | None) -> Moments:
        """`moments` for one row."""
        if stamp is None or not self.step:
            return Moments(*np.full((2, 1), np.nan))
        local = stamp.tz_convert(self.zone) if self.zone and str(stamp.tz) == "UTC" else stamp
        offset = local.utcoffset()
        return self._moments(np.array([stamp.timestamp()]), offset.total_seconds() if offset else 0)

    def local_offsets(self, table: pd.DataFrame, times: pd.Series | None) -> np.ndarray:
        """For each row, the seconds by which the local clock is ahead of its time."""
        if times is None or times.dtype.kind != "M" or times.dt.tz is None:
            return np.zeros(len(table))
        column = None if self.column is None else find_column(self.column, table.columns)
        seconds = as_seconds(times)
        changes = table.attrs.get(OFFSETS, {}).get(column)
        if column is not None and table[column].dtype.kind != "M":
            changes = offset_changes(as_text(table[column]), times)
        if changes and str(times.dt.tz) == "UTC":
            starts, offsets = np.transpose(changes)
            return offsets[np.maximum(np.searchsorted(starts, seconds, "right") - 1, 0)]
        local = times.dt.tz_convert(self.zone) if self.zone and str(times.dt.tz) == "UTC" else times
        return np.nan_to_num(as_seconds(local.dt.tz_localize(None)) - seconds)

    @property
    def calendars(self) -> list[tuple[str, float]]:
        """The cycles that the calendar may bring, each with its period in steps."""
        if not self.is_calendar:
            return []
        periods = [(CLOCK, seconds / self.step) for seconds in (3600, DAY, 7 * DAY, YEAR)]
        periods += [(name, days * DAY / self.step) for name, days in DAYS_IN.items() if self.step <= DAY]
        return [(name, period) for name, period in periods if period >= 2]

    def places(self, calendar: str, moments: Moments) -> np.ndarray:
        """The rows' times in steps, on a calendar or else as they are.

        A month's first half is counted from its start and its second from its end, so that all month ends agree.
        """
        if calendar not in DAYS_IN:
            return moments.local if calendar == CLOCK else moments.ticks
        days, time_of_day = np.divmod(np.round(self.origin + moments.local * self.step) / DAY, 1)
        dates = days.astype(int).astype("datetime64[D]")
        first = dates.astype("datetime64[M]")
        week = "1111111" if calendar == MONTH else "1111100"
        before = np.busday_count(first.astype("datetime64[D]"), dates, week)
        left = np.busday_count(dates, (first + np.timedelta64(1, "M")).astype("datetime64[D]"), week)
        # Days off are put with the middle of the month.
        day = np.where(before < left, before, DAYS_IN[calendar] - left)
        day = np.where(np.is_busday(dates, week), day, DAYS_IN[calendar] // 2)
        return (day + time_of_day) * DAY / self.step
