"""Timestamps as ticks: the number of usual steps since the reference began."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.compiling import compiled
from bayesad.files.frames import find_column
from bayesad.files.parsing.dates import DAY, OFFSETS, as_seconds, offset_changes, read_times
from bayesad.files.parsing.numbers import as_text

YEAR = 365.2425 * DAY
# Besides the clock's own periods, a cycle may go by the days of the month, or by its working days.
CLOCK = "clock"
MONTH = "month"
WORKING_MONTH = "working month"
DAYS_IN = {MONTH: 31, WORKING_MONTH: 24}


def times_of(table: pd.DataFrame, column: Hashable | None, may_be_serials: bool = True) -> pd.Series | None:
    """Return the times in a column, or else those in the index, or None."""
    if column is not None and (name := find_column(column, table.columns)) is not None:
        return read_times(table[name], may_be_serials)
    return read_times(table.index.to_series()) if isinstance(table.index, pd.DatetimeIndex | pd.PeriodIndex) else None


def time_order(times: pd.Series | None, n: int) -> np.ndarray:
    """Return the rows' positions in time order. Ties keep their order, and an untimed row follows the one before it."""
    # Times of day start again at midnight, so they cannot be sorted.
    if times is None or times.dtype.kind == "m":
        return np.arange(n)
    return np.argsort(pd.Series(as_seconds(times)).ffill().fillna(-np.inf).to_numpy(), kind="stable")


@compiled
def _continued(times: np.ndarray, last: float, start: float) -> np.ndarray:
    """Return the (3, n) ticks, local ticks and gaps of `RowTimes.continuing`."""
    ticks = times[0]
    local = times[1]
    out = np.empty((3, len(ticks)))
    known = start - 1 if np.isnan(last) else last
    n_unknown = 0
    for t in range(len(ticks)):
        n_unknown = n_unknown + 1 if np.isnan(ticks[t]) else 0
        known = known if n_unknown else ticks[t]
        out[0, t] = known + n_unknown
        out[1, t] = out[0, t] if n_unknown else local[t]
        out[2, t] = 1 if np.isnan(last) else out[0, t] - last
        last = out[0, t]
    return out


class RowTimes(NamedTuple):
    """Each row's time (`ticks`) and its time on the local calendar (`local`), in usual steps and NaN if unknown."""

    ticks: np.ndarray
    local: np.ndarray

    def continuing(self, last: float, start: float) -> tuple["RowTimes", np.ndarray]:
        """Return the times with none unknown, and the gap before each row, given the `last` tick before these rows.

        An untimed row comes one step after the row before it. If `last` is NaN, an untimed first row is at `start`.
        """
        ticks, local, gaps = _continued(np.array(self), float(last), float(start))
        return RowTimes(ticks, local), gaps

    def part(self, rows: slice) -> "RowTimes":
        return RowTimes(self.ticks[rows], self.local[rows])


@dataclass(frozen=True)
class Clock:
    """The map from timestamps to ticks.

    `step` is the usual time between rows, or 0 without times. It is in seconds if `is_calendar`. `zone` is the
    reference's time zone, in which a stream's UTC times are read.
    """

    column: Hashable | None
    origin: float
    step: float
    is_calendar: bool
    zone: str | None = None

    @classmethod
    def fit(cls, column: Hashable | None, times: pd.Series | None, entity: np.ndarray) -> Self:
        """Take the median gap between rows as the step. `times` must be in order within each entity."""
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

    def _from_seconds(self, seconds: np.ndarray, offsets: np.ndarray | float) -> RowTimes:
        ticks = (seconds - self.origin) / self.step
        if self.is_calendar and self.step >= YEAR / 12:
            # Months differ in length, but each is one step.
            return RowTimes(ticks.round(), ticks.round())
        return RowTimes(ticks, ticks + offsets / self.step)

    def times(self, table: pd.DataFrame) -> pd.Series | None:
        """Return a stream's times. Numbers are not read as spreadsheet dates if the reference's were plain counts."""
        return times_of(table, self.column, self.is_calendar or not self.step)

    def row_times(self, times: pd.Series | None, offsets: np.ndarray) -> RowTimes:
        """Convert timestamps to ticks. `offsets` are from `local_offsets`."""
        if times is None or not self.step:
            return RowTimes(*np.full((2, len(offsets)), np.nan))
        return self._from_seconds(as_seconds(times), offsets)

    def row_time(self, stamp: pd.Timestamp | None) -> RowTimes:
        """Convert one timestamp to ticks, faster than `row_times` would."""
        if stamp is None or not self.step:
            return RowTimes(*np.full((2, 1), np.nan))
        local = stamp.tz_convert(self.zone) if self.zone and str(stamp.tz) == "UTC" else stamp
        offset = local.utcoffset()
        return self._from_seconds(np.array([stamp.timestamp()]), offset.total_seconds() if offset else 0)

    def local_offsets(self, table: pd.DataFrame, times: pd.Series | None) -> np.ndarray:
        """Return, for each row, the seconds by which the local clock is ahead of the row's timestamp."""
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

    def calendar_ticks(self, calendar: str, row_times: RowTimes) -> np.ndarray:
        """Return the rows' times in steps on a calendar, or their plain ticks if `calendar` names none.

        A month's first half is counted from its start and its second from its end, so that all month ends agree.
        """
        if calendar not in DAYS_IN:
            return row_times.local if calendar == CLOCK else row_times.ticks
        days, time_of_day = np.divmod(np.round(self.origin + row_times.local * self.step) / DAY, 1)
        dates = days.astype(int).astype("datetime64[D]")
        month = dates.astype("datetime64[M]")
        weekmask = "1111111" if calendar == MONTH else "1111100"
        days_before = np.busday_count(month.astype("datetime64[D]"), dates, weekmask)
        days_left = np.busday_count(dates, (month + np.timedelta64(1, "M")).astype("datetime64[D]"), weekmask)
        # Days off are put with the middle of the month.
        day = np.where(days_before < days_left, days_before, DAYS_IN[calendar] - days_left)
        day = np.where(np.is_busday(dates, weekmask), day, DAYS_IN[calendar] // 2)
        return (day + time_of_day) * DAY / self.step


def fit_clock(
    table: pd.DataFrame, column: Hashable | None, times: pd.Series | None, rows: np.ndarray, entity: np.ndarray
) -> tuple[Clock, RowTimes]:
    """Fit a clock to some `rows` of a reference, and return it with their ticks.

    `times` are those of the whole table, and `entity` is that of each of the `rows`. Without usable times, each
    entity's rows are numbered from 0.
    """
    used_times = None if times is None else times.iloc[rows]
    clock = Clock.fit(column, used_times, entity)
    if not clock.step:
        ticks = pd.Series(entity).groupby(entity).cumcount().to_numpy(float)
        return clock, RowTimes(ticks, ticks)
    offsets = clock.local_offsets(table, times)[rows]
    row_times, _ = clock.row_times(used_times, offsets).continuing(last=np.nan, start=0)
    return clock, row_times
