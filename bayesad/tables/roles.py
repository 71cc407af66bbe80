"""What each column is for: a number or category to be judged, or something to carry along.

A column is left unjudged only on strong evidence, since a dropped measurement hides its errors.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesad.errors import InputError, require_choice
from bayesad.files.frames import is_unnamed, require_columns
from bayesad.files.limits import MAX_LEVELS
from bayesad.files.parsing import names
from bayesad.files.parsing.dates import looks_like_dates
from bayesad.files.parsing.numbers import NOT_AVAILABLE, Numerals, as_text, is_empty
from bayesad.tables.kinds.registry import KINDS

# The roles that users may assign, beside those of the kinds that are judged.
CARRIED = ("identifier", "timestamp", "ignored")
# With fewer values than this, their pattern says nothing about a column's role.
MIN_TO_TELL = 5
# Text is an identifier with at least `MANY_KEYS` distinct values and at most `ROWS_PER_KEY` rows each on average.
MANY_KEYS = 25
ROWS_PER_KEY = 8
# An e-mail address or a telephone number.
_CONTACT = r"\S+@\S+|\+?\(?\d[\d ()./-]{6,}\d"


def _keeps_time(values: np.ndarray) -> bool:
    """Whether sorted values advance steadily, as times do. A sorted measurement thins out towards its ends."""
    gaps = np.diff(values)
    is_even = np.median(gaps) != 0 and np.isclose(gaps, np.median(gaps), rtol=0.01, atol=0).mean() > 0.5
    return bool(
        is_even or ((gaps != 0).mean() > 0.5 and abs(np.corrcoef(values, np.arange(len(values)))[0, 1]) > 0.993)
    )


def _role_by_name(name: Hashable, n_distinct: int, n_rows: int) -> tuple[str, str] | None:
    """Return the role and grounds that the name of a column of whole numbers or text implies, if any."""
    if names.is_category_code(name) and n_distinct <= min(n_rows / 2, MAX_LEVELS):
        return "category", "codes, by its name"
    return ("identifier", "by its name") if names.is_key(name) or names.is_personal(name) else None


def _role_of_numbers(name: Hashable, values: np.ndarray) -> tuple[str, str]:
    """Tell a measurement from a timestamp, an identifier or a category code, and give the grounds."""
    values = values[np.isfinite(values)]
    gaps = np.diff(values)
    is_whole = bool((values == np.round(values)).all())
    n_distinct = len(np.unique(values)) if is_whole or names.is_serial(name) else 0
    if is_whole and (role := _role_by_name(name, n_distinct, len(values))):
        return role
    if len(values) < MIN_TO_TELL or values.min() == values.max():
        return "number", ""
    is_sorted = (gaps >= 0).mean() > 0.98 or (gaps <= 0).mean() > 0.98
    if (names.is_calendar(name) and np.median(values) > 1e4) or (
        names.is_time(name) and is_sorted and _keeps_time(values)
    ):
        return "timestamp", "by its name and values"
    step = np.median(gaps) if max((gaps > 0).mean(), (gaps < 0).mean()) > 0.9 else 0
    if step and np.isclose(gaps, step, rtol=1e-6, atol=0).mean() > 0.9:
        return ("timestamp" if names.mentions_time(name) else "identifier"), "counts the rows"
    if is_whole and is_sorted and names.is_group(name):
        return "identifier", "counts groups of rows"
    if is_whole and n_distinct > 0.97 * len(values):
        # Measurements that are packed into so narrow a range would have ties.
        if len(values) >= 20 and np.ptp(values) < 0.02 * n_distinct**2 and np.ptp(values) < 20 * n_distinct:
            return "identifier", "whole numbers that do not repeat"
        if names.is_serial(name):
            return "identifier", "by its name and values"
    if is_whole and values.min() >= 1e8 and np.ptp(values) < 1e-4 * values.min() and n_distinct >= MIN_TO_TELL:
        return "identifier", "long numbers with a common start"
    return "number", ""


def _role_of_numerals(name: Hashable, cells: Numerals) -> tuple[str, str]:
    """Return the role and grounds of numbers that came as text.

    One leading zero is weak evidence of an identifier. The name of a key, or a telephone number's length, is strong.
    """
    text = cells.text[cells.is_number]
    if names.is_key(name) or names.is_serial(name) or names.is_personal(name):
        return _role_by_name(name, text.nunique(), len(text)) or ("identifier", "by its name")
    if text.str.fullmatch(r"[+0]\d{8,}|\d{16,}").mean() > 0.8:
        return "identifier", "long codes"
    return _role_of_numbers(name, cells.values(name, cells.decimal or "."))


def _is_structured(column: pd.Series) -> bool:
    """Whether the cells are bytes, lists or other nested values."""
    if isinstance(column.dtype, pd.ArrowDtype):
        kind = column.dtype.pyarrow_dtype
        return pa.types.is_nested(kind) or "binary" in str(kind)
    return column.dtype == object and isinstance(column.dropna().iloc[0], bytes | list | dict | np.ndarray)


def guess_role(name: Hashable, column: pd.Series, may_be_serial: bool) -> tuple[str, str]:
    """Return a column's likely role and the grounds for it.

    Its name, or the way its values repeat, can make it an identifier only if `may_be_serial`.
    """
    if column.isna().all():
        return "empty", ""
    if column.dtype.kind in "mM" or isinstance(column.dtype, pd.PeriodDtype):
        return "timestamp", ""
    if _is_structured(column):
        return "identifier", "neither numbers nor text"
    is_code = not may_be_serial and (names.is_key(name) or names.is_category_code(name))
    if column.dtype.kind in "iuf":
        values = column.to_numpy(float, na_value=np.nan)
        if is_code and not np.nansum(values % 1) and column.nunique() <= len(column) / 2:
            return "category", "codes, by its name"
        return _role_of_numbers(name, values) if may_be_serial else ("number", "")
    text = as_text(column)
    if looks_like_dates(text):
        return "timestamp", ""
    cells = Numerals(text)
    if cells.is_numeric and not is_code and not isinstance(column.dtype, pd.CategoricalDtype):
        return _role_of_numerals(name, cells) if may_be_serial else ("number", "")
    if is_empty(text, NOT_AVAILABLE).all():
        return "empty", ""
    filled = text[~is_empty(text)]
    distinct = filled.drop_duplicates()
    if may_be_serial and (role := _role_by_name(name, len(distinct), len(filled))):
        return role
    if len(distinct) > max(len(filled) / 2, MIN_TO_TELL - 1):
        return "identifier", "text that seldom repeats"
    are_contacts = distinct.iloc[:50].str.fullmatch(_CONTACT).mean() > 0.8
    if may_be_serial and (len(distinct) >= max(MANY_KEYS, len(filled) / ROWS_PER_KEY) or are_contacts):
        return "identifier", "repeats, but seems to say who or what a row is about"
    return "category", ""


# Each column's role, and the grounds for it.
type Assigned = dict[Hashable, tuple[str, str]]


@dataclass(frozen=True)
class GivenRoles:
    """The columns that the user gave as context, and those that were given a role."""

    context: list[Hashable]
    roles: dict[Hashable, str]

    @classmethod
    def read(
        cls,
        columns: pd.Index,
        context: Iterable[Hashable],
        ignore: Iterable[Hashable],
        roles: Mapping[Hashable, str] | None,
    ) -> Self:
        context = require_columns(context, columns, "context")
        given = dict.fromkeys(require_columns(ignore, columns, "ignore"), "ignored")
        for name, role in (roles or {}).items():
            require_choice(f"The role of {name!r}", role, [*KINDS, *CARRIED])
            given |= dict.fromkeys(require_columns([name], columns, "roles"), role)
        if both := [name for name in context if given.get(name) in CARRIED]:
            raise InputError(f"Column {both[0]!r} is given as context and as {given[both[0]]}. Choose one.")
        return cls(context, given)

    def of(self, table: pd.DataFrame) -> Assigned:
        """Return every column's role and grounds, with a guess wherever none was given."""
        ignored = [name for name, role in self.roles.items() if role == "ignored"]
        may_be_serial = not is_unnamed(table.columns) and table.shape[1] - len({*ignored, *self.context}) > 1
        assigned = {}
        for name, column in table.items():
            if name in self.roles:
                assigned[name] = self.roles[name], "" if name in ignored else "as given"
            else:
                assigned[name] = guess_role(name, column, may_be_serial and name not in self.context)
        for name in self.context:
            if assigned[name][0] not in KINDS:
                raise InputError(
                    f"Column {name!r} cannot be context, because its role is {assigned[name][0]}. "
                    "Context is a number or a category, such as an age, the hour of the day or a machine's mode."
                )
        return assigned
