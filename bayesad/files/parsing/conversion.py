"""Converting columns of text to numbers and dates, by conventions that are given, inferred, or from a reference."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.errors import InputError, warn
from bayesad.files.frames import find_column
from bayesad.files.parsing import names
from bayesad.files.parsing.dates import OFFSETS, Dates, looks_like_dates, offset_changes
from bayesad.files.parsing.numbers import NATIVE, NO_FIGURE, Numerals, as_text, is_empty
from bayesad.files.parsing.spelling import Spelling, Spellings, spelling_of
from bayesad.workers import over_columns

# Whole numbers past this lose digits in a float.
EXACT_WHOLE = 2**53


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
        """Return the conventions that `read_table` stored in a table's attrs."""
        return cls(**table.attrs.get("conventions", {}))

    def decimal_for(self, separator: str | None) -> str | None:
        """Return the decimal mark to assume in another file with this separator, or None if nothing implies one."""
        if separator == self.separator and self.decimal:
            return self.decimal
        return "." if separator == "," else None

    def format_of(self, name: Hashable) -> str | None:
        """Return a column's date format or, for a new column, the format that all the known ones share."""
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
        text = {name: column.iloc[positions] for name, column in self.text.items()}
        return replace(self, table=self.table.iloc[positions], text=text)


def _is_spelling_needed(cells: Numerals, written: pd.Series, values: np.ndarray) -> bool:
    """Whether the cells may be labels, which conversion to numbers would change or merge.

    Such a column stays text, and a model can still read it as numbers.
    """
    if cells.are_codes:
        return True
    if np.nanmax(np.abs(values), initial=0) >= EXACT_WHOLE and (cells.text.str.isdigit() | ~cells.is_number).all():
        return True
    if not cells.text[cells.text.str.endswith("0")].str.fullmatch(r"\d+\.\d*0").any():
        return False
    text = written[cells.is_number].str.removesuffix(NATIVE)
    is_label = names.may_be_label(written.name)
    # Programs write 12 as 12.0, so only a zero after another decimal, as in 1.10, suggests a label.
    if is_label and text.str.fullmatch(r"\d+\.\d+0").any():
        return True
    may_merge = is_label or (text.iloc[:1000].is_unique and text.is_unique)
    return may_merge and text.nunique() > len(np.unique(values[cells.is_number]))


def _numbers(cells: Numerals, values: np.ndarray) -> pd.Series:
    """Return a numeric column, or one of dtype object if it has stray words or censored values such as "<0.01"."""
    censoring = cells.censoring
    if not censoring.any() and not cells.is_word.any():
        is_whole = (values == np.round(values)).all() and np.abs(values).max(initial=0) < EXACT_WHOLE
        return pd.Series(values.astype(np.int64) if is_whole else values)
    column = pd.Series(values, dtype=object).mask(cells.is_word, cells.text)
    censored = np.flatnonzero(censoring)
    column[censored] = [f"{'<' if censoring[row] < 0 else '>'}{values[row]:.15g}" for row in censored]
    return column


def numerals_of(text: pd.Series) -> Numerals:
    """Wrap a column as `Numerals`, keeping the zero of any `NATIVE` mark but not its invisible joiner."""
    has_joiner = text.str.endswith(NATIVE[1:]).any()
    return Numerals((text.str.removesuffix(NATIVE[1:]) if has_joiner else text).reset_index(drop=True))


def _refuse_spaced_numbers(text: pd.Series) -> None:
    """Raise an error if every cell of a file's only column looks like several numbers with spaces between."""
    is_spaced = text.str.fullmatch(r"[-+\d.e]+(?: +[-+\d.e]+)+").all()
    if is_spaced and not Numerals(text).is_number.all() and not looks_like_dates(text):
        raise InputError("The cells seem to be separated by spaces. If so, give --separator space (separator=).")


class _Numeric(NamedTuple):
    """A column of numerals after conversion, with the decimal mark that its own cells prove."""

    column: pd.Series
    spelling: Spelling
    decimal: str | None
    is_per_cent: bool


@dataclass(frozen=True)
class Converter:
    """The rules for converting text to numbers and dates.

    The user's options take precedence, then what the cells prove, and then the `usual` conventions. With `defers`, a
    column whose decimal mark is ambiguous stays text, and is an error only if a model needs it.
    """

    decimal: str | None = None
    day_first: bool | None = None
    date_format: str | Mapping[Hashable, str] | None = None
    usual: Conventions = field(default_factory=Conventions)
    defers: bool = False

    def format_for(self, dates: Dates) -> str | None:
        """Return the column's date format, or None if it does not hold dates."""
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
        """Return the column as dates with their format, or else as text with None."""
        try:
            dates = Dates(text, name)
            if form := self.format_for(dates):
                return dates.strictly(form), form
        except InputError as error:
            if self.day_first is not None or self.date_format:
                raise
            warn(f"{error} Until then the column is kept as text.")
            return text.mask(is_empty(text, NO_FIGURE)), None
        return text.str.removesuffix(NATIVE).mask(is_empty(text)), None

    def _is_dated(self, text: pd.Series, name: Hashable) -> bool:
        try:
            if looks_like_dates(text):
                return True
            return bool((self.date_format or self.usual.dates) and self.format_for(Dates(text, name)))
        except InputError:
            return True

    def _shared_decimal(self, proved: Iterable[str | None], separator: str | None) -> str | None:
        """Return the decimal mark for the columns whose cells do not prove one, or None if it is in doubt."""
        if marks := set(proved) - {None}:
            return marks.pop() if len(marks) == 1 else None
        return self.usual.decimal_for(separator)

    def _numeric(self, text: pd.Series, cells: Numerals, decimal: str | None) -> _Numeric:
        try:
            values = cells.values(text.name, decimal)
        except InputError:
            if not self.defers:
                raise
            return _Numeric(text.mask(is_empty(text, NO_FIGURE)), text, cells.decimal, is_per_cent=False)
        if _is_spelling_needed(cells, text, values):
            column = text.str.removesuffix(NATIVE).mask(is_empty(text, NO_FIGURE))
        else:
            column = _numbers(cells, values)
        return _Numeric(column, spelling_of(text, column), cells.decimal, cells.is_per_cent)

    def _take_numeric(
        self, texts: dict[Hashable, pd.Series], candidates: list[Hashable], separator: str | None
    ) -> tuple[dict[Hashable, _Numeric], str | None]:
        """Take the numeric ones of these columns out of `texts`. Return them converted, and the shared decimal mark."""
        numeric: dict[Hashable, _Numeric] = {}
        waiting: dict[Hashable, Numerals] = {}

        def convert(name: Hashable, cells: Numerals, decimal: str | None) -> None:
            numeric[name] = self._numeric(texts.pop(name), cells, decimal)

        def convert_if_clear(name: Hashable) -> None:
            if not (cells := numerals_of(texts[name])).is_numeric:
                return
            if decimal := self.decimal or cells.decimal:
                convert(name, cells, decimal)
            else:
                waiting[name] = cells

        n_rows = max(map(len, texts.values()), default=0)
        over_columns(convert_if_clear, candidates, n_rows)
        shared = self.decimal or self._shared_decimal((column.decimal for column in numeric.values()), separator)
        in_order = [name for name in candidates if name in waiting]
        over_columns(lambda name: convert(name, waiting.pop(name), shared), in_order, n_rows)
        return numeric, shared

    def typed(self, texts: dict[Hashable, pd.Series], found: Conventions, as_labels: Collection[Hashable] = ()) -> Read:
        """Convert each column of text to numbers or dates where it holds them, except the columns in `as_labels`.

        Numeric columns leave `texts` as they are converted, so that a large file is never held in both forms. `found`
        has the file's separator and encoding. It is completed, and stored in the table's attrs.
        """
        in_order = list(texts)
        if found.separator == "" and found.encoding and len(texts) == 1:
            _refuse_spaced_numbers(*texts.values())
        undated = [name for name, text in texts.items() if name not in as_labels and not self._is_dated(text, name)]
        numeric, decimal = self._take_numeric(texts, undated, found.separator)
        columns = {name: converted.column for name, converted in numeric.items()}
        formats = {}
        for name, text in texts.items():
            if name in as_labels:
                columns[name] = text.str.removesuffix(NATIVE).mask(text == "")
            elif is_empty(text).all():
                columns[name] = pd.Series(np.nan, text.index)
            else:
                columns[name], formats[name] = self._dates(text, name)
        table = pd.DataFrame({name: columns[name] for name in in_order}, copy=False)
        dates = {name: form for name, form in formats.items() if form}
        per_cent = tuple(name for name in in_order if name in numeric and numeric[name].is_per_cent)
        table.attrs["conventions"] = vars(replace(found, decimal=decimal, dates=dates, per_cent=per_cent))
        if zoned := [name for name in dates if isinstance(table[name].dtype, pd.DatetimeTZDtype)]:
            table.attrs[OFFSETS] = {name: offset_changes(texts[name], table[name]) for name in zoned}
        spellings = {name: numeric[name].spelling if name in numeric else texts[name] for name in in_order}
        return Read(table, Spellings(spellings))
