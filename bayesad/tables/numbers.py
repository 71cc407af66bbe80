"""What a column of text says as numbers: decimal commas, thousands, limits such as <0.01, and empty cells."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesad.errors import InputError

# These mean an empty cell in any column.
EMPTY = frozenset({"", "na", "n/a", "#n/a", "#nv", "nan", "null", "<na>", "nat", "?", "\\n"})
# These can be real levels of a category, so they mean an empty cell only among numbers and dates.
EMPTY_AMONG_NUMBERS = EMPTY | {"-", "--", "---", "–", "—", ".", "none", "nil", "missing", "unknown", "n.a.", "k.a."}

_LIMIT = r"^(?:<=?|>=?|≤|≥)\s*"
_ORNAMENT = r"^([+-]?)[$€£¥]\s*|\s*[$€£¥%]$"
_SPACED_THOUSANDS = "[+-]?\\d{1,3}(?:[ '’\u00a0\u202f\u2009]\\d{3})+(?:[.,]\\d+)?"
# Such a cell is a thousand times larger with one decimal mark than with the other.
TWO_READINGS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"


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
        try:
            return _floats(self.text)
        except pa.ArrowInvalid:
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

    @property
    def has_leading_zeros(self) -> bool:
        """Whether the cells are codes such as 007, whose spelling would be lost in a number."""
        return bool(self.text.str.match(r"0\d").any() and (self.text.str.isdigit() | ~self.is_number).all())

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark that the cells prove, if any."""
        if self._plain is not None:
            pointed = self.text[self.text.str.contains(".", regex=False)]
            proves = (~part.str.fullmatch(TWO_READINGS) for part in (pointed[:100], pointed))
            return "." if any(cells.any() for cells in proves) else None
        with_point, with_comma = self._readable
        points, commas = np.count_nonzero(with_point & ~with_comma), np.count_nonzero(with_comma & ~with_point)
        return None if points == commas else "." if points > commas else ","

    @property
    def sides(self) -> np.ndarray:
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
