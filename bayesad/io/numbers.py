"""What a column of text says as numbers: decimal commas, thousands, limits such as <0.01, and empty cells."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesad.errors import InputError, counted, listing, warn
from bayesad.io.frames import row_names

# Values this large overflow when they are subtracted or squared.
MAX_VALUE = 1e150
# These mean an empty cell in any column.
EMPTY = frozenset({"", "na", "n/a", "#n/a", "#nv", "nan", "null", "<na>", "nat", "?", "\\n"})
# These can be real levels of a category, so they mean an empty cell only among numbers and dates.
EMPTY_AMONG_NUMBERS = EMPTY | {"-", "--", "---", "–", "—", ".", "none", "nil", "missing", "unknown", "n.a.", "k.a."}

_LIMIT = r"^(?:<=?|>=?|≤|≥)\s*"
_ORNAMENT = r"^([+-]?)[$€£¥]\s*|\s*[$€£¥%]$"
_SPACED_THOUSANDS = "[+-]?\\d{1,3}(?:[ '’\u00a0\u202f\u2009]\\d{3})+(?:[.,]\\d+)?"
# Such a cell is a thousand times larger with one decimal mark than with the other.
TWO_READINGS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
# Added to such a cell if a workbook held it as a number: a zero, which proves the point, and an invisible joiner.
NATIVE = "0\u2060"


def _pattern(decimal: str, thousands: str) -> str:
    plain = rf"(?:\d+(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"
    grouped = rf"[1-9]\d{{0,2}}(?:(?:[{thousands}]\d\d)*|(?:[{thousands}]\d{{3}})*)[{thousands}]\d{{3}}"
    return rf"[+-]?(?:{plain}|{grouped}(?:[{decimal}]\d*)?)"


def as_text(column: pd.Series) -> pd.Series:
    """The cells as trimmed strings, with "" for an empty one."""
    return column.astype("str").fillna("").str.strip().reset_index(drop=True)


def is_empty(text: pd.Series, among_numbers: bool = False) -> np.ndarray:
    return text.str.lower().isin(EMPTY_AMONG_NUMBERS if among_numbers else EMPTY).to_numpy()


def _shared_unit(text: pd.Series) -> str:
    """The unit that most cells end with, as in "5.2 mg", or "". Cells in any other unit stay words, and are named."""
    sample = text[text != ""].iloc[:200]
    units = sample.str.extract(r"^[<>≤≥=+−-]*[\d.,]*(?:\d |[.,]\d+|\d(?=°))\s*([a-zA-Zµμ°][^\s,;]{0,11})$")[
        0
    ].value_counts()
    return str(units.index[0]) if len(units) and units.iloc[0] > len(sample) / 2 else ""


def _floats(text: pd.Series) -> np.ndarray:
    return np.array(pa.array(text.mask(text == "")).cast(pa.float64()), dtype=float)


@dataclass(frozen=True)
class Numerals:
    """A column of trimmed text, read as numbers."""

    text: pd.Series

    @cached_property
    def _plain(self) -> np.ndarray | None:
        """The values, if every cell is empty or in the spelling that programs write."""
        with suppress(pa.ArrowInvalid):
            return _floats(self.text)
        with suppress(pa.ArrowInvalid):
            return _floats(self.text.mask(is_empty(self.text, among_numbers=True), ""))
        return None

    @cached_property
    def _digits(self) -> pd.Series:
        bare = self.text
        if (wide := bare.str.contains("[０-９]")).any():
            bare = bare.mask(wide, bare[wide].str.normalize("NFKC"))
        bare = bare.str.replace("−", "-").str.replace(_LIMIT, "", regex=True).str.removesuffix(_shared_unit(bare))
        # Accountants write a negative number in brackets, or with the sign last.
        bare = bare.str.strip().str.replace(r"^\(([^-+].*)\)$|^([^-+].*\d)-$", r"-\1\2", regex=True)
        bare = bare.str.replace(_ORNAMENT, r"\1", regex=True)
        return bare.mask(bare.str.fullmatch(_SPACED_THOUSANDS), bare.str.replace(r"[^\d.,+-]", "", regex=True))

    @cached_property
    def _readable(self) -> tuple[np.ndarray, np.ndarray]:
        """Which cells are numbers with a decimal point, and which with a decimal comma."""
        with_point, with_comma = (self._digits.str.fullmatch(_pattern(*marks)).to_numpy() for marks in (".,", ",."))
        return with_point, with_comma

    @cached_property
    def is_number(self) -> np.ndarray:
        return ~np.isnan(self._plain) if self._plain is not None else np.logical_or(*self._readable)

    @cached_property
    def is_word(self) -> np.ndarray:
        """Which cells are neither numbers nor empty."""
        return ~self.is_number if self.is_number.all() else ~self.is_number & ~is_empty(self.text, among_numbers=True)

    @property
    def is_numeric(self) -> bool:
        """Whether most cells that hold something are numbers, or a good many different numbers lie among words."""
        numbers, words = self.is_number.sum(), self.is_word.sum()
        if numbers >= words:
            return bool(numbers)
        return bool(
            numbers > words / 10 and self.text[self.is_number].nunique() > 10 + self.text[self.is_word].nunique()
        )

    @cached_property
    def _has_point(self) -> np.ndarray:
        return self.text.str.contains(".", regex=False).to_numpy()

    @property
    def are_codes(self) -> bool:
        """Whether any cell is spelt as codes are, such as 007, +447700900000 or 10E1."""
        return bool(self.text[~self._has_point].str.fullmatch(r"0\d+|\+\d{7,}|\d\d+E\d+").any())

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark that the cells prove, if any."""
        if self._plain is not None:
            pointed = np.flatnonzero(self._has_point & self.is_number)
            proves = (~self.text.iloc[own].str.fullmatch(TWO_READINGS) for own in (pointed[:100], pointed))
            return "." if any(cells.any() for cells in proves) else None
        with_point, with_comma = self._readable
        points, commas = np.count_nonzero(with_point & ~with_comma), np.count_nonzero(with_comma & ~with_point)
        return None if points == commas else "." if points > commas else ","

    @property
    def censoring(self) -> np.ndarray:
        """-1 for a cell below a limit, +1 above one, else 0."""
        if self._plain is not None:
            return np.zeros(len(self.text), np.int8)
        above, below = (self.text.str.match(signs).to_numpy(np.int8) for signs in ("[>≥]", "[<≤]"))
        return (above - below) * self.is_number

    def values(self, name: object, decimal: str | None = None) -> np.ndarray:
        """The numbers, NaN where there is none. `decimal` settles the cells that have two readings."""
        decimal = decimal or self.decimal
        if self._plain is not None and decimal != ",":
            return self._plain
        with_point, with_comma = self._readable
        if decimal is None and (doubtful := self.text[with_point & with_comma & self._digits.str.contains(",")]).size:
            raise InputError(
                f"In column {name!r}, the comma in {doubtful.iloc[0]!r} may mark decimals or thousands, and no other "
                'cell tells which. Give the decimal mark: --decimal "," or --decimal "." (decimal= in read_table).'
            )
        comma_cells = with_comma & (~with_point | (decimal == ","))
        swapped = self._digits.str.replace(".", "").str.replace(",", ".")
        digits = self._digits.str.replace(",", "").mask(comma_cells, swapped)
        return _floats(digits.where(with_point | with_comma, ""))


def _read_text(column: pd.Series, quietly: bool) -> tuple[np.ndarray, np.ndarray]:
    cells = Numerals(as_text(column))
    if len(strays := np.flatnonzero(cells.is_word)) and not quietly:
        places = zip(cells.text[strays], row_names(column.index, strays), strict=True)
        named = listing((f"{word[:40]!r} in {row}" for word, row in places), 5)
        warn(
            f"Column {column.name!r} holds numbers, except for {counted(len(strays), 'cell')} read as empty: {named}. "
            "Correct them, or give the column the role category."
        )
    return cells.values(column.name), cells.censoring


def read_numbers(table: pd.DataFrame, quietly: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The (n, d) values in their own units, and the side of the limit for censored ones. Stray words are left out."""
    censoring = np.zeros(table.shape, np.int8)
    is_plain = [dtype.kind in "biuf" for dtype in table.dtypes]
    if all(is_plain):
        values = table.to_numpy(float, na_value=np.nan)
    else:
        values = np.empty(table.shape)
        for place, (_, column) in enumerate(table.items()):
            if is_plain[place]:
                values[:, place] = column.to_numpy(float, na_value=np.nan)
            else:
                values[:, place], censoring[:, place] = _read_text(column, quietly)
    if (values > MAX_VALUE).any() or (values < -MAX_VALUE).any():
        row, place = np.argwhere(np.abs(values) > MAX_VALUE)[0]
        raise InputError(
            f"Column {table.columns[place]!r} holds {values[row, place]:g} in {row_names(table.index, [row])[0]}, "
            "which is infinity or too large to compute with. Leave the cell empty, or write a limit such as >1000."
        )
    return values, censoring
