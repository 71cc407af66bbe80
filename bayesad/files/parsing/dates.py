"""Parsing a column of text as dates and times. A column has one format, which every cell must meet."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesad.errors import InputError
from bayesad.files.parsing import names
from bayesad.files.parsing.numbers import NO_FIGURE, as_text, is_empty

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_YEAR_FIRST = r"\d{4}[-/. ]\d{1,2}[-/. ]\d{1,2}|\d{4}-(?:0[1-9]|1[0-2])|\d{8}t\d{4,6}z?"
_YEAR_LAST = r"\d{1,2}[-/.] ?\d{1,2}[-/.] ?(?:\d{4}|\d\d)|\d\d? \d\d? (?:19|20)\d\d"
_NAMED = rf"(?:[a-z]{{3,9}},? )?(?:{_DAY}[ -]?{_MONTH}[a-z]*\.?|{_MONTH}[a-z]*\.?(?: {_DAY})?),?[ -]?(?:\d{{4}}|\d\d)"
# Under this key, a table's attrs hold the `offset_changes` of each column whose times were converted to UTC.
OFFSETS = "utc_offsets"
_ZONE = r" ?(?:z|utc|gmt|[+-]\d\d:?(?:\d\d)?)"
_TIME = rf"\d{{1,2}}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?(?:{_ZONE})?"
_DATE = rf"{_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED}"
_CLOCK = rf"{_TIME}|\d\d?(?: ?[ap]m)?"
_MOMENT = rf"(?:{_DATE})(?:(?:t|:|,? +)(?:{_CLOCK}))?|{_TIME}"
_DURATION = r"\d+:\d\d(?::\d\d(?:\.\d+)?)?"

ISO = "iso"
TIME_OF_DAY = "time of day"
# The seconds in a day.
DAY = 86_400
# These are orders of a date's parts, as strptime codes without separators. The first group is unambiguous.
_PLAIN = ("Y m d", "d b Y", "b d Y", "d b y", "b d y", "b Y", "b y")
_DAY_FIRST = ("d m Y", "d m y")
_MONTH_FIRST = ("m d Y", "m d y")
# Spreadsheets store a date as a serial number, the days since this origin.
_SERIAL_ORIGIN = "1899-12-30"
# Serial numbers are recognised in this range, which is 1954 to 2119.
_SERIALS = (20_000, 80_000)
# A year of two digits lies at most this far ahead.
MAX_YEARS_AHEAD = 10


def looks_like_dates(text: pd.Series) -> bool:
    """Whether most of the first filled cells of a column of trimmed text are dates or times of day."""
    sample = text[text != ""].iloc[:200]
    # Plain numbers are ruled out first, since the pattern of dates is slow to compile.
    if sample.str.fullmatch(r"-?\d+(?:\.\d+)?").sum() >= 0.2 * len(sample):
        return False
    sample = sample[~is_empty(sample, NO_FIGURE)]
    return bool(len(sample) and sample.str.fullmatch(_MOMENT, case=False).mean() > 0.8)


def _with_seconds(clock: pd.Series) -> pd.Series:
    """Rewrite times of day as ISO 8601 writes them, with any zone."""
    parts = clock.str.extract(rf"^(\d\d?)?(?::(\d\d))?(?::(\d\d(?:[.,]\d+)?))?(?: ?([ap])m)?({_ZONE})?$")
    hours = parts[0].fillna("0").astype(int)
    am_or_pm = parts[3]
    hours = hours.mask(am_or_pm.notna() & (hours <= 12), hours % 12 + 12 * (am_or_pm == "p")).astype("str").str.zfill(2)
    zone = parts[4].fillna("").str.strip().str.replace("z|utc|gmt", "Z", regex=True)
    return hours + ":" + parts[1].fillna("00") + ":" + parts[2].fillna("00").str.replace(",", ".") + zone


@dataclass(frozen=True)
class Dates:
    """A column of trimmed text, read as dates. A format is `ISO`, `TIME_OF_DAY`, an order of parts, or strptime's."""

    text: pd.Series
    name: object

    @cached_property
    def is_filled(self) -> np.ndarray:
        return ~is_empty(self.text, NO_FIGURE)

    @cached_property
    def _parts(self) -> tuple[pd.Series, pd.Series]:
        """Each cell's date, as its parts with single spaces between, and its time of day."""
        lower = self.text.str.lower()
        pattern = rf"^({_DATE})(?:(?:t|:|,? +)({_CLOCK}))?$"
        is_match = lower.str.fullmatch(pattern)
        day = lower.str.replace(pattern, r"\1", regex=True).where(is_match)
        clock = lower.str.replace(pattern, r"\2", regex=True).where(is_match)
        day = day.str.replace(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", "", regex=True)
        day = day.str.replace(r"(\d)(?:st|nd|rd|th)", r"\1", regex=True)
        day = day.str.replace(rf"({_MONTH})[a-z]*", r" \1 ", regex=True)
        codes, distinct = pd.factorize(clock.fillna(""))
        clock = _with_seconds(pd.Series(distinct, dtype="str")).iloc[codes].set_axis(day.index)
        return day.str.replace(r"[-/., ]+", " ", regex=True).str.strip(), clock

    def _in_order(self, order: str) -> pd.Series:
        """Parse the cells as UTC timestamps whose dates have their parts in this order, such as "d m Y"."""
        day, clock = self._parts
        days = pd.to_datetime(day, format=" ".join(f"%{part}" for part in order.split()), errors="coerce")
        if "y" in order:
            latest = date.today().year + (0 if names.is_birth_date(self.name) else MAX_YEARS_AHEAD)
            days = days.mask(days.dt.year > latest, days - pd.DateOffset(years=100))
        elif "Y" in order:
            days = days.where(day.str.contains(r"\d{4}"))
        return pd.to_datetime(
            days.dt.strftime("%Y-%m-%d").astype("str") + "T" + clock, format="ISO8601", errors="coerce", utc=True
        )

    def read(self, form: str) -> pd.Series:
        """Parse the cells, with NaT for any that does not meet the format.

        Times with a zone become UTC, and times of day become durations.
        """
        text = self.text.where(self.is_filled)
        if form == TIME_OF_DAY:
            text = text.where(text.str.fullmatch(_DURATION))
            return pd.to_timedelta(text.mask(text.str.count(":") == 1, text + ":00"))
        if form == ISO or "%" in form:
            text = text.where(text.str.match(r"\d{4}-\d\d|\d{8}[tT]")) if form == ISO else text
            dates = pd.to_datetime(text, format="ISO8601" if form == ISO else form, errors="coerce", utc=True)
        else:
            dates = self._in_order(form)
        is_zoned = text.str.contains(rf":\d\d(?:[.,]\d+)?(?: ?[ap]m)?{_ZONE}$", case=False).any()
        dates = dates.dt.as_unit("us") if dates.dt.unit != "ns" else dates
        return dates if is_zoned else dates.dt.tz_localize(None)

    def _ambiguous(self, row: object, readings: str, options: str) -> InputError:
        return InputError(
            f"In column {self.name!r}, {self.text[row]!r} may {readings}, and the other cells do not settle it. "
            f"Say which with {options} in read_table)."
        )

    def find_format(self, day_first: bool | None = None, usual: str | None = None) -> str:
        """Return the format that most cells meet.

        `day_first` is the user's option, and `usual` is the format of earlier tables.
        """
        n_filled = self.is_filled.sum()
        n_read: dict[str, int] = {}
        first_tried = [usual, ISO, TIME_OF_DAY] if usual and day_first is None else [ISO, TIME_OF_DAY]
        for form in first_tried:
            n_read[form] = self.read(form).count()
            if n_read[form] == n_filled:
                return form
        distinct = Dates(self.text[self.is_filled][~self._parts[0][self.is_filled].duplicated()], self.name)
        orders = list(_PLAIN)
        if day_first is not False:
            orders += _DAY_FIRST
        if day_first is not True:
            orders += _MONTH_FIRST
        best = max(orders, key=lambda order: distinct.read(order).count())
        n_read[best] = self.read(best).count()
        most_read = max(n_read, key=n_read.__getitem__)
        return distinct._settle_order(best, day_first, usual) if most_read == best else most_read

    def _settle_order(self, order: str, day_first: bool | None, usual: str | None) -> str:
        """Return `order`, or its month-first twin if that is usual. Raise an error if the cells are ambiguous."""
        dates = self.read(order)
        if order in _DAY_FIRST and day_first is None:
            swapped_order = _MONTH_FIRST[_DAY_FIRST.index(order)]
            swapped = self.read(swapped_order)
            # No country that puts the month first writes dots.
            if swapped.count() == dates.count() and not self.text.str.match(r"\d+\.").all():
                if usual in _DAY_FIRST + _MONTH_FIRST:
                    return order if usual in _DAY_FIRST else swapped_order
                differs = dates.notna() & (dates != swapped)
                if differs.any():
                    options = "--day-first or --month-first (day_first="
                    raise self._ambiguous(differs.idxmax(), "have the day or the month first", options)
        if order == "b y":
            may_be_days = dates.dt.year.mod(100).between(1, 31).all()
            if may_be_days and (dates.dt.month.diff() == 0).mean() > 0.5:
                raise self._ambiguous(dates.index[0], "end with a year or a day", "--date-format (date_format=")
        return order

    def strictly(self, form: str) -> pd.Series:
        """Parse the cells, and raise an error if a filled one does not meet the format."""
        dates = self.read(form)
        unread = np.flatnonzero(self.is_filled & dates.isna().to_numpy())
        if len(unread):
            like = f" like {self.text[dates.first_valid_index()]!r}" if dates.count() else ""
            raise InputError(
                f"In column {self.name!r}, {self.text.iloc[unread[0]]!r} in row {unread[0] + 1} is not a date{like}. "
                "Correct or empty the cell, or give the format with --date-format (date_format= in read_table)."
            )
        return dates


def are_serials(column: pd.Series) -> bool:
    """Whether numbers are a spreadsheet's count of days."""
    if column.dtype.kind not in "iuf":
        return False
    values = column.dropna()
    if not values.between(*_SERIALS).all():
        return False
    # A count of seconds can lie in that range too, but seldom moves in small fractions.
    return "date" in str(column.name).lower() or bool(0 < values.diff().median() < 0.05 and (values % 1).nunique() > 1)


def read_times(column: pd.Series, may_be_serials: bool = True) -> pd.Series:
    """Return a column as timestamps, durations or plain numbers, indexed by position."""
    column = column.reset_index(drop=True)
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if isinstance(column.dtype, pd.ArrowDtype):
        column = pa.array(column).to_pandas(date_as_object=False).rename(column.name)
    if may_be_serials and are_serials(column):
        return pd.to_datetime(column.astype(float), unit="D", origin=_SERIAL_ORIGIN).dt.round("s")
    if column.dtype.kind in "mMiuf":
        return column
    text = as_text(column)
    numbers = pd.to_numeric(text, errors="coerce")
    if numbers.count() == (text != "").sum():
        return numbers
    dates = Dates(text, column.name)
    return dates.strictly(dates.find_format())


def as_seconds(times: pd.Series) -> np.ndarray:
    if times.dtype.kind == "M":
        times = times - pd.Timestamp(0, tz=times.dt.tz and "UTC")
    return times.dt.total_seconds().to_numpy() if times.dtype.kind == "m" else times.to_numpy(float, na_value=np.nan)


def offset_changes(text: pd.Series, times: pd.Series) -> tuple[tuple[float, float], ...]:
    """Return each time at which the offset from UTC changes, with the new offset, both in seconds.

    `text` has the cells that `times` were read from, which end in their offsets.
    """
    codes, ends = pd.factorize(text.str[-6:])
    parts = ends.to_series().str.extract(r"([+-])(\d\d):?(\d\d)?$")
    seconds = (parts[1].astype(float) * 3600 + parts[2].astype(float).fillna(0) * 60) * np.where(parts[0] == "-", -1, 1)
    offsets = pd.Series(seconds.to_numpy()[codes], as_seconds(times))
    offsets = offsets.loc[offsets.index.notna()].dropna().sort_index()
    return tuple(offsets[offsets.diff() != 0].items())
