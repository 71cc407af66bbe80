"""What a column of text says as dates and times. A column has one format, which every cell must meet."""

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
# The entry of a table's attrs that has the `offset_changes` of each column whose times became UTC.
OFFSETS = "utc_offsets"
_ZONE = r" ?(?:z|utc|gmt|[+-]\d\d:?(?:\d\d)?)"
_TIME = rf"\d{{1,2}}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?(?:{_ZONE})?"
_DATE = rf"{_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED}"
_CLOCK = rf"{_TIME}|\d\d?(?: ?[ap]m)?"
_MOMENT = rf"(?:{_DATE})(?:(?:t|:|,? +)(?:{_CLOCK}))?|{_TIME}"
_DURATION = r"\d+:\d\d(?::\d\d(?:\.\d+)?)?"

ISO = "iso"
TIME_OF_DAY = "time of day"
# Orders of a date's parts, whatever stands between them.
_PLAIN = ("Y m d", "d b Y", "b d Y", "d b y", "b d y", "b Y", "b y")
_DAY_FIRST = ("d m Y", "d m y")
_MONTH_FIRST = ("m d Y", "m d y")
# Spreadsheets count days from here. The range is 1954 to 2119.
_SERIAL_ORIGIN = "1899-12-30"
_SERIALS = (20_000, 80_000)
# A year of two digits lies at most this far ahead.
MAX_YEARS_AHEAD = 10


def looks_like_dates(text: pd.Series) -> bool:
    """Whether most of the first filled cells of a column of trimmed text are dates or times of day."""
    sample = text[text != ""].iloc[:200]
    # Plain numbers are told first, since the pattern of dates is slow to compile.
    if sample.str.fullmatch(r"-?\d+(?:\.\d+)?").sum() >= 0.2 * len(sample):
        return False
    sample = sample[~is_empty(sample, NO_FIGURE)]
    return bool(len(sample) and sample.str.fullmatch(_MOMENT, case=False).mean() > 0.8)


def _with_seconds(clock: pd.Series) -> pd.Series:
    """Times of day as ISO 8601 writes them, with any zone."""
    parts = clock.str.extract(rf"^(\d\d?)?(?::(\d\d))?(?::(\d\d(?:[.,]\d+)?))?(?: ?([ap])m)?({_ZONE})?$")
    hours = parts[0].fillna("0").astype(int)
    half = parts[3]
    hours = hours.mask(half.notna() & (hours <= 12), hours % 12 + 12 * (half == "p")).astype("str").str.zfill(2)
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
        day, clock = (
            lower.str.replace(pattern, group, regex=True).where(lower.str.fullmatch(pattern))
            for group in (r"\1", r"\2")
        )
        day = day.str.replace(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", "", regex=True)
        day = day.str.replace(r"(\d)(?:st|nd|rd|th)", r"\1", regex=True).str.replace(
            rf"({_MONTH})[a-z]*", r" \1 ", regex=True
        )
        places, distinct = pd.factorize(clock.fillna(""))
        clock = _with_seconds(pd.Series(distinct, dtype="str")).iloc[places].set_axis(day.index)
        return day.str.replace(r"[-/., ]+", " ", regex=True).str.strip(), clock

    def _in_order(self, order: str) -> pd.Series:
        day, clock = self._parts
        days = pd.to_datetime(day, format=" ".join(f"%{part}" for part in order.split()), errors="coerce")
        if "y" in order:
            latest = date.today().year + MAX_YEARS_AHEAD * (not names.is_birth_date(self.name))
            days = days.mask(days.dt.year > latest, days - pd.DateOffset(years=100))
        elif "Y" in order:
            days = days.where(day.str.contains(r"\d{4}"))
        return pd.to_datetime(
            days.dt.strftime("%Y-%m-%d").astype("str") + "T" + clock, format="ISO8601", errors="coerce", utc=True
        )

    def read(self, form: str) -> pd.Series:
        """NaT where a cell does not meet the format. Times with a zone become UTC, and times of day durations."""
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
        """The format that most cells meet. `day_first` is the user's word, and `usual` the format of earlier tables."""
        count = self.is_filled.sum()
        fits: dict[str, int] = {}
        for form in (usual,) * bool(usual and day_first is None) + (ISO, TIME_OF_DAY):
            if (fits.setdefault(str(form), self.read(str(form)).count())) == count:
                return str(form)
        distinct = Dates(self.text[self.is_filled][~self._parts[0][self.is_filled].duplicated()], self.name)
        orders = _PLAIN + _DAY_FIRST * (day_first is not False) + _MONTH_FIRST * (day_first is not True)
        best = max(orders, key=lambda form: distinct.read(form).count())
        fits[best] = self.read(best).count()
        if (form := max(fits, key=fits.__getitem__)) != best:
            return form
        ours = distinct.read(best)
        if best in _DAY_FIRST and day_first is None:
            theirs = distinct.read(other := _MONTH_FIRST[_DAY_FIRST.index(best)])
            # No country that puts the month first writes dots.
            if theirs.count() == ours.count() and not distinct.text.str.match(r"\d+\.").all():
                if usual in _DAY_FIRST + _MONTH_FIRST:
                    return best if usual in _DAY_FIRST else other
                if (differs := ours.notna() & (ours != theirs)).any():
                    options = "--day-first or --month-first (day_first="
                    raise self._ambiguous(differs.idxmax(), "have the day or the month first", options)
        if best == "b y" and ours.dt.year.mod(100).between(1, 31).all() and (ours.dt.month.diff() == 0).mean() > 0.5:
            raise self._ambiguous(ours.index[0], "end with a year or a day", "--date-format (date_format=")
        return best

    def strictly(self, form: str) -> pd.Series:
        dates = self.read(form)
        if len(unread := np.flatnonzero(self.is_filled & dates.isna().to_numpy())):
            like = f" like {self.text[dates.first_valid_index()]!r}" if dates.count() else ""
            raise InputError(
                f"In column {self.name!r}, {self.text.iloc[unread[0]]!r} in row {unread[0] + 1} is not a date{like}. "
                "Correct or empty the cell, or give the format with --date-format (date_format= in read_table)."
            )
        return dates


def are_serials(column: pd.Series) -> bool:
    """Whether numbers are a spreadsheet's count of days."""
    if column.dtype.kind not in "iuf" or not (values := column.dropna()).between(*_SERIALS).all():
        return False
    # A count of seconds can lie in that range too, but seldom moves in small fractions.
    return "date" in str(column.name).lower() or bool(0 < values.diff().median() < 0.05 and (values % 1).nunique() > 1)


def read_times(column: pd.Series, may_be_serials: bool = True) -> pd.Series:
    """Timestamps, durations or plain numbers, by position."""
    column = column.reset_index(drop=True)
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if isinstance(column.dtype, pd.ArrowDtype):
        column = pa.array(column).to_pandas(date_as_object=False).rename(column.name)
    if may_be_serials and are_serials(column):
        return pd.to_datetime(column.astype(float), unit="D", origin=_SERIAL_ORIGIN).dt.round("s")
    if column.dtype.kind in "mMiuf":
        return column
    if (numbers := pd.to_numeric(text := as_text(column), errors="coerce")).count() == (text != "").sum():
        return numbers
    dates = Dates(text, column.name)
    return dates.strictly(dates.find_format())


def as_seconds(times: pd.Series) -> np.ndarray:
    if times.dtype.kind == "M":
        times = times - pd.Timestamp(0, tz=times.dt.tz and "UTC")
    return times.dt.total_seconds().to_numpy() if times.dtype.kind == "m" else times.to_numpy(float, na_value=np.nan)


def offset_changes(text: pd.Series, times: pd.Series) -> tuple[tuple[float, float], ...]:
    """From cells that end in an offset from UTC: each time at which that changes, and the new offset, in seconds."""
    codes, ends = pd.factorize(text.str[-6:])
    parts = ends.to_series().str.extract(r"([+-])(\d\d):?(\d\d)?$")
    seconds = (parts[1].astype(float) * 3600 + parts[2].astype(float).fillna(0) * 60) * np.where(parts[0] == "-", -1, 1)
    offsets = (
        pd.Series(seconds.to_numpy()[codes], as_seconds(times)).loc[lambda own: own.index.notna()].dropna().sort_index()
    )
    return tuple(offsets[offsets.diff() != 0].items())
