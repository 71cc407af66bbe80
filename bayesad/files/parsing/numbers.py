"""Parsing a column of text as numbers: decimal commas, thousands, limits such as <0.01, and empty cells."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesad.errors import InputError, counted, listing, warn
from bayesad.files.frames import row_names

# Values this large overflow when they are subtracted or squared.
MAX_VALUE = 1e150
# Programs write these for an empty cell, and they are never real names, so they are empty in any column.
BLANKS = ("", "#N/A", "#NV", "<NA>", "\\N", "NaN", "nan", "NaT")
# These are empty among results, units or labels. Among names and levels they are values: NA may be sodium or Namibia.
NOT_AVAILABLE = frozenset({"na", "n/a", "#n/a", "#nv", "nan", "null", "<na>", "nat", "?", "\\n"})
# Among numbers and dates, these too mean an empty cell.
NO_FIGURE = NOT_AVAILABLE | {"-", "--", "---", "–", "—", ".", "none", "nil", "missing", "unknown", "n.a.", "k.a."}

_LIMIT = r"^(?:<=?|>=?|≤|≥)\s*"
_ORNAMENT = r"^([+-]?)[$€£¥]\s*|\s*[$€£¥%]$"
_SPACED_THOUSANDS = "[+-]?\\d{1,3}(?:[ '’\u00a0\u202f\u2009]\\d{3}){1,4}(?:[.,]\\d+)?"
_LIST = r"\d+(?:,\d+){2,}"
# A cell such as 1,234 is a thousand times larger if its mark separates thousands than if it marks decimals.
TWO_READINGS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
# This suffix is added to such a cell if a workbook held it as a number. The zero proves that the mark is a decimal
# point, and the invisible word joiner shows that the zero is to be removed again.
NATIVE = "0\u2060"


def _pattern(decimal: str, thousands: str) -> str:
    plain = rf"(?:\d+(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"
    grouped = rf"[1-9]\d{{0,2}}(?:(?:[{thousands}]\d\d)*|(?:[{thousands}]\d{{3}})*)[{thousands}]\d{{3}}"
    return rf"[+-]?(?:{plain}|{grouped}(?:[{decimal}]\d*)?)"


def as_text(column: pd.Series) -> pd.Series:
    """The cells as trimmed strings, with "" for an empty one."""
    return column.astype("str").fillna("").str.strip().reset_index(drop=True)


def is_empty(text: pd.Series, words: frozenset[str] = frozenset()) -> np.ndarray:
    """Return which cells are empty. `words` are further spellings of an empty cell, matched in any letter case."""
    is_blank = text.isin(BLANKS).to_numpy()
    return is_blank | text.str.lower().isin(words).to_numpy() if words else is_blank


def _shared_unit(text: pd.Series) -> str:
    """Return the unit that most cells end with, as in "5.2 mg", or "".

    Cells in any other unit stay words, so the warning about stray words names them.
    """
    sample = text.iloc[np.flatnonzero(text != "")[:200]]
    pattern = r"^[<>≤≥=+−-]*[\d.,]*(?:\d |[.,]\d+|\d(?=°))\s*([a-zA-Zµμ°][^\s,;]{0,11})$"
    units = sample.str.extract(pattern)[0].value_counts()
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
        # The first cells of a column of words spare two passes over the rest.
        first = self.text.iloc[:20]
        if len(self.text) > 1000 and Numerals(first)._plain is None:
            return None
        with suppress(pa.ArrowInvalid):
            return _floats(self.text)
        with suppress(pa.ArrowInvalid):
            return _floats(self.text.mask(is_empty(self.text, NO_FIGURE), ""))
        return None

    @cached_property
    def _spellings(self) -> tuple[np.ndarray, pd.Series]:
        """Each cell's place among the distinct texts, and those. The patterns below are tried once on each."""
        places, distinct = pd.factorize(self.text, use_na_sentinel=False)
        return places, pd.Series(distinct)

    @cached_property
    def _digits(self) -> pd.Series:
        """The distinct texts without limit signs, units, currency signs, per cent signs or spaces between thousands."""
        bare = self._spellings[1]
        if (wide := bare.str.contains("[０-９]")).any():
            bare = bare.mask(wide, bare[wide].str.normalize("NFKC"))
        bare = bare.str.replace("−", "-").str.replace(_LIMIT, "", regex=True).str.removesuffix(_shared_unit(self.text))
        # Accountants write a negative number in brackets, or with the sign last.
        bare = bare.str.strip().str.replace(r"^\(([^-+].*)\)$|^([^-+].*\d)-$", r"-\1\2", regex=True)
        bare = bare.str.replace(_ORNAMENT, r"\1", regex=True)
        return bare.mask(bare.str.fullmatch(_SPACED_THOUSANDS), bare.str.replace(r"[^\d.,+-]", "", regex=True))

    @cached_property
    def _readable(self) -> tuple[np.ndarray, np.ndarray]:
        """Which cells are numbers with a decimal point, and which with a decimal comma."""
        with_point = self._digits.str.fullmatch(_pattern(decimal=".", thousands=",")).to_numpy()
        with_comma = self._digits.str.fullmatch(_pattern(decimal=",", thousands=".")).to_numpy()
        # Beside 1,2,5,10, a cell such as 10,20,500 is a list too, and not a number with its lakhs marked.
        is_list = self._digits.str.fullmatch(_LIST).to_numpy()
        places = self._spellings[0]
        return (with_point & ~(is_list & (is_list & ~with_point).any()))[places], with_comma[places]

    @cached_property
    def is_number(self) -> np.ndarray:
        return ~np.isnan(self._plain) if self._plain is not None else np.logical_or(*self._readable)

    @cached_property
    def is_word(self) -> np.ndarray:
        """Which cells are neither numbers nor empty."""
        if self._plain is not None:
            return np.zeros(len(self.text), bool)
        places, distinct = self._spellings
        return ~self.is_number & ~is_empty(distinct, NO_FIGURE)[places]

    @property
    def is_numeric(self) -> bool:
        """Whether most cells that hold something are numbers, or a good many different numbers lie among words."""
        n_numbers = self.is_number.sum()
        n_words = self.is_word.sum()
        if n_numbers >= n_words:
            return bool(n_numbers)
        return bool(
            n_numbers > n_words / 10 and self.text[self.is_number].nunique() > 10 + self.text[self.is_word].nunique()
        )

    @property
    def is_per_cent(self) -> bool:
        return self._plain is None and bool(self.text[self.is_number].str.endswith("%").mean() > 0.5)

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
            # The first hundred cells usually settle it, which saves a search of them all.
            for rows in pointed[:100], pointed:
                if not self.text.iloc[rows].str.fullmatch(TWO_READINGS).all():
                    return "."
            return None
        with_point, with_comma = self._readable
        n_points = np.count_nonzero(with_point & ~with_comma)
        n_commas = np.count_nonzero(with_comma & ~with_point)
        if n_points == n_commas:
            return None
        return "." if n_points > n_commas else ","

    @property
    def censoring(self) -> np.ndarray:
        """The censoring of each cell: -1 if it lies below a limit, +1 if above one, and otherwise 0."""
        if self._plain is not None:
            return np.zeros(len(self.text), np.int8)
        above = self.text.str.match("[>≥]").to_numpy(np.int8)
        below = self.text.str.match("[<≤]").to_numpy(np.int8)
        return (above - below) * self.is_number

    def values(self, name: object, decimal: str | None = None) -> np.ndarray:
        """The numbers, NaN where there is none. `decimal` settles the cells that have two readings."""
        decimal = decimal or self.decimal
        if self._plain is not None and decimal != ",":
            return self._plain
        with_point, with_comma = self._readable
        places = self._spellings[0]
        has_comma = self._digits.str.contains(",").to_numpy()[places]
        if decimal is None and (doubtful := self.text[with_point & with_comma & has_comma]).size:
            raise InputError(
                f"In column {name!r}, the comma in {doubtful.iloc[0]!r} may mark decimals or thousands, and no other "
                'cell tells which. Give the decimal mark: --decimal "," or --decimal "." (decimal= in read_table).'
            )
        first = np.flatnonzero(~self.text.duplicated())
        with_point = with_point[first]
        with_comma = with_comma[first]
        comma_cells = with_comma & (~with_point | (decimal == ","))
        swapped = self._digits.str.replace(".", "").str.replace(",", ".")
        digits = self._digits.str.replace(",", "").mask(comma_cells, swapped)
        return _floats(digits.where(with_point | with_comma, ""))[places]


def _read_text(column: pd.Series, quietly: bool) -> tuple[np.ndarray, np.ndarray]:
    cells = Numerals(as_text(column))
    strays = np.flatnonzero(cells.is_word)
    if len(strays) and not quietly:
        places = zip(cells.text[strays], row_names(column.index, strays), strict=True)
        named = listing((f"{word[:40]!r} in {row}" for word, row in places), 5)
        warn(
            f"Column {column.name!r} holds numbers, except for {counted(len(strays), 'cell')} read as empty: {named}. "
            "Correct them, or give the column the role category."
        )
    return cells.values(column.name), cells.censoring


def exact_numbers(column: pd.Series, quietly: bool = False) -> np.ndarray:
    """Return a column as numbers, with NaN where it is empty or censored."""
    values, censoring = read_numbers(column.to_frame(), quietly)
    return np.where(censoring, np.nan, values)[:, 0]


def read_numbers(table: pd.DataFrame, quietly: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, d) values in their original units, and their censoring as in `Numerals.censoring`.

    Stray words are read as empty cells, with a warning unless `quietly`.
    """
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
    return without_huge(values, table, quietly), censoring


def without_huge(values: np.ndarray, table: pd.DataFrame, quietly: bool) -> np.ndarray:
    """The (n, d) values of a table, with any that is infinite or too large to compute with as an empty cell."""
    if not ((values > MAX_VALUE).any() or (values < -MAX_VALUE).any()):
        return values
    is_huge = np.abs(values) > MAX_VALUE
    rows, places = np.nonzero(is_huge)
    if not quietly:
        cells = zip(values[is_huge], table.columns[places], row_names(table.index, rows), strict=True)
        warn(
            f"Not judged, as infinite or too large to compute with: {counted(len(rows), 'cell')}, "
            f"{listing((f'{value:g} in {name!r}, {row}' for value, name, row in cells), 5)}. "
            "Correct them, or write a limit such as >1000."
        )
    return np.where(is_huge, np.nan, values)
