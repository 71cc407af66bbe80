"""Columns of text to numbers and dates, by conventions that are given, found in the cells, or those of a reference."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesad.errors import InputError, warn
from bayesad.files.frames import find_column
from bayesad.files.parsing import names
from bayesad.files.parsing.dates import OFFSETS, Dates, looks_like_dates, offset_changes
from bayesad.files.parsing.numbers import NATIVE, NO_FIGURE, Numerals, as_text, is_empty
from bayesad.files.parsing.spelling import Spellings
from bayesad.records import saved_as

# Whole numbers past this lose digits in a float.
EXACT_WHOLE = 2**53


@saved_as("conventions")
@dataclass(frozen=True)
class Conventions:
    """How a file was written: its separator, decimal mark, encoding, formats of dates, and columns in per cent."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    dates: dict[Hashable, str] = field(default_factory=dict)
    per_cent: tuple[Hashable, ...] = ()

    @classmethod
    def of(cls, table: pd.DataFrame) -> Self:
        """Those that `read_table` left on a table."""
        return cls(**table.attrs.get("conventions", {}))

    def format_of(self, name: Hashable) -> str | None:
        """That column's format or, for a new column, the one that the others share."""
        shared = set(self.dates.values())
        return self.dates.get(find_column(name, pd.Index(self.dates)), shared.pop() if len(shared) == 1 else None)


@dataclass(frozen=True)
class Read:
    """A table with numbers and dates, and the `text` that its columns were read from."""

    table: pd.DataFrame
    text: Mapping[Hashable, pd.Series] = field(default_factory=dict)

    def as_written(self, columns: Collection[Hashable]) -> pd.DataFrame:
        """The table, with text in those of these columns whose numbers or dates would be written back differently."""
        table = self.table.copy(deep=False)
        for name in set(columns) & self.text.keys():
            text = self.text[name].str.removesuffix(NATIVE)
            if (text.to_numpy() != as_text(table[name]).to_numpy()).any():
                table[name] = text.mask(text == "").array
        return table

    def as_text(self) -> pd.DataFrame:
        """The table, with text in every column that was converted."""
        table = self.table.copy(deep=False)
        for name, text in self.text.items():
            table[name] = text.str.removesuffix(NATIVE).mask(text == "").array
        return table

    def rows(self, positions: Any) -> Self:
        return replace(
            self, table=self.table.iloc[positions], text={name: own.iloc[positions] for name, own in self.text.items()}
        )


def _is_spelling_needed(cells: Numerals, written: pd.Series, values: np.ndarray) -> bool:
    """Whether the cells may be labels that numbers would change or merge. A model still reads such text as numbers."""
    if cells.are_codes:
        return True
    if np.nanmax(np.abs(values), initial=0) >= EXACT_WHOLE and (cells.text.str.isdigit() | ~cells.is_number).all():
        return True
    if not cells.text[cells.text.str.endswith("0")].str.fullmatch(r"\d+\.\d*0").any():
        return False
    text = written[cells.is_number].str.removesuffix(NATIVE)
    is_label = names.may_be_label(written.name)
    # Programs write 12 as 12.0, so only a zero after another decimal, as in 1.10, tells of a label.
    if is_label and text.str.fullmatch(r"\d+\.\d+0").any():
        return True
    may_merge = is_label or (text.iloc[:1000].is_unique and text.is_unique)
    return may_merge and text.nunique() > len(np.unique(values[cells.is_number]))


def _numbers(cells: Numerals, values: np.ndarray) -> pd.Series:
    censoring = cells.censoring
    if not censoring.any() and not cells.is_word.any():
        is_whole = (values == np.round(values)).all() and np.abs(values).max(initial=0) < EXACT_WHOLE
        return pd.Series(values.astype(np.int64) if is_whole else values)
    column = pd.Series(values, dtype=object).mask(cells.is_word, cells.text)
    censored = np.flatnonzero(censoring)
    column[censored] = [f"{'<' if censoring[row] < 0 else '>'}{values[row]:.15g}" for row in censored]
    return column


def numerals_of(text: pd.Series) -> Numerals:
    has_joiner = text.str.endswith(NATIVE[1:]).any()
    return Numerals((text.str.removesuffix(NATIVE[1:]) if has_joiner else text).reset_index(drop=True))


@dataclass(frozen=True)
class Typing:
    """The user's options come first, then what the cells prove, and then the `usual` conventions.

    If it `defers`, numerals with two readings stay text. They are then an error only if a model needs them.
    """

    decimal: str | None = None
    day_first: bool | None = None
    date_format: str | Mapping[Hashable, str] | None = None
    usual: Conventions = field(default_factory=Conventions)
    defers: bool = False

    def format_for(self, dates: Dates) -> str | None:
        """None if the column is not one of dates."""
        given = self.date_format
        text = dates.text
        if isinstance(given, Mapping):
            if (name := find_column(dates.name, pd.Index(given))) is not None:
                return given[name]
        elif given and Dates(text[:200], "").read(given).count() > dates.is_filled[:200].sum() / 2:
            return given
        usual = self.usual.format_of(dates.name)
        is_known = find_column(dates.name, pd.Index(self.usual.dates)) is not None and "%" in str(usual)
        if not is_known and not (looks_like_dates(text) and text.str.contains(r"\d[-/. ]|[a-zA-Z]{3}|\dT").any()):
            return None
        return dates.find_format(self.day_first, usual)

    def _dates(self, text: pd.Series, name: Hashable) -> tuple[pd.Series, str | None]:
        try:
            if form := self.format_for(dates := Dates(text, name)):
                return dates.strictly(form), form
        except InputError as error:
            if self.day_first is not None or self.date_format:
                raise
            warn(f"{error} Until then the column is kept as text.")
            return text.mask(is_empty(text, NO_FIGURE)), None
        return text.str.removesuffix(NATIVE).mask(is_empty(text)), None

    def _is_dated(self, text: pd.Series, name: Hashable) -> bool:
        try:
            return looks_like_dates(text) or bool(
                (self.date_format or self.usual.dates) and self.format_for(Dates(text, name))
            )
        except InputError:
            return True

    def typed(self, cells: pd.DataFrame, found: Conventions, as_labels: Collection[Hashable] = ()) -> Read:
        """`found` has the separator and encoding. Columns in `as_labels` stay text."""
        cells = cells.reset_index(drop=True)
        formats = {}
        columns = {}
        per_cent: list[Hashable] = []
        if found.separator == "" and found.encoding and cells.shape[1] == 1:
            first = cells.iloc[:, 0]
            is_spaced = first.str.fullmatch(r"[-+\d.e]+(?: +[-+\d.e]+)+").all()
            if is_spaced and not Numerals(first).is_number.all() and not looks_like_dates(first):
                raise InputError(
                    "The cells seem to be separated by spaces. If so, give --separator space (separator=)."
                )
        numerals = {
            name: numerals_of(text)
            for name, text in cells.items()
            if name not in as_labels and not self._is_dated(text, name)
        }
        numerals = {name: own for name, own in numerals.items() if own.is_numeric}
        marks = {own.decimal for own in numerals.values()} - {None}
        shared = next(iter(marks)) if len(marks) == 1 else None
        if not marks:
            is_like_usual = found.separator == self.usual.separator
            shared = (is_like_usual and self.usual.decimal) or ("." if found.separator == "," else None)
        for name, text in cells.items():
            if own := numerals.pop(name, None):
                try:
                    values = own.values(name, self.decimal or own.decimal or shared)
                except InputError:
                    if not self.defers:
                        raise
                    columns[name] = text.mask(is_empty(text, NO_FIGURE))
                    continue
                if _is_spelling_needed(own, text, values):
                    columns[name] = text.str.removesuffix(NATIVE).mask(is_empty(text, NO_FIGURE))
                else:
                    columns[name] = _numbers(own, values)
                per_cent += [name] * own.is_per_cent
            elif name in as_labels:
                columns[name] = text.str.removesuffix(NATIVE).mask(text == "")
            elif is_empty(text).all():
                columns[name] = pd.Series(np.nan, text.index)
            else:
                columns[name], formats[name] = self._dates(text, name)
        table = pd.DataFrame(columns, copy=False)
        dates = {name: form for name, form in formats.items() if form}
        found = replace(found, decimal=self.decimal or shared, dates=dates, per_cent=tuple(per_cent))
        table.attrs["conventions"] = vars(found)
        if zoned := [name for name in dates if isinstance(table[name].dtype, pd.DatetimeTZDtype)]:
            table.attrs[OFFSETS] = {name: offset_changes(cells[name], table[name]) for name in zoned}
        return Read(table, Spellings(cells, table))
