"""The lines of a long table as entries. Each test has its own scale and levels, in each of its units."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.files.parsing.numbers import NOT_AVAILABLE, as_text, is_empty
from bayesad.tables.kinds.fingerprints import Fingerprints, numbered
from bayesad.tables.kinds.levels import Levels, level_keys
from bayesad.tables.panel.entries import Entries, Occasions
from bayesad.tables.panel.long import LongForm, numbers_of
from bayesad.tables.scaling import Scaling

# A series needs this many results, and this many numbers to judge them as numbers.
MIN_RESULTS = 5
# A test's numbers are codes if at most `FEW_NUMBERS` of them repeat, with `RESULTS_PER_CODE` results each on average.
FEW_NUMBERS = 5
RESULTS_PER_CODE = 6
# In any test, a number that makes up this share of the results is a code.
SPIKE = 0.4
# A limit such as <0.2 is a level from this share on. A rarer one is judged as that number.
CENSORED = 0.05
# A second unit with the first one's numbers is taken for a wrong label, unless it has this share of the results.
MIN_UNIT_SHARE = 0.1
# The one level that all measurements of a series share.
A_NUMBER = "a number"
MAX_SCALED = 2000
# Spellings of one unit, without spaces and in lower case.
_SYNONYMS = {
    r"[µμ]|^mc(?=g|mol)": "u",
    r"^meq": "mmol",
    r"^uiu/ml$": "mu/l",
    r"iu": "u",
    r"^(thou|k|x?10[\^*e]?3)/(ul|mm3)$|^(gi|x?10[\^*e]?9)/l$": "10^9/l",
    r"^(mill?|m|x?10[\^*e]?6)/(ul|mm3)$|^(ti|x?10[\^*e]?12)/l$": "10^12/l",
    r"^ng/ml$": "ug/l",
    r"^pg/ml$": "ng/l",
}


def _unit_key(unit: str) -> str:
    """Return one spelling for all the ways to write a unit."""
    unit = "".join(unit.lower().split())
    for pattern, key in _SYNONYMS.items():
        unit = re.sub(pattern, key, unit)
    return unit


class Lines(NamedTuple):
    """Each line's test and unit as keys ("" if empty), its number (or NaN), its censoring, and its value as text."""

    test: np.ndarray
    unit: np.ndarray
    value: np.ndarray
    censoring: np.ndarray
    text: pd.Series

    @classmethod
    def of(cls, table: pd.DataFrame, form: LongForm) -> Self:
        codes, tests = pd.factorize(as_text(table[form.test]))
        test = level_keys(tests.to_series()).fillna("").to_numpy(object)[codes]
        unit = np.full(len(table), "", object)
        if form.unit is not None:
            codes, units = pd.factorize(as_text(table[form.unit]))
            is_absent = is_empty(units.to_series(), NOT_AVAILABLE)
            unit = np.where(is_absent, "", [_unit_key(spelling) for spelling in units]).astype(object)[codes]
        text = as_text(table[form.value])
        is_absent = is_empty(text, NOT_AVAILABLE | {"-", "."})
        value, censoring = numbers_of(table[form.value])
        return cls(test, unit, value, censoring, text.mask(is_absent, ""))

    def words(self, lines: np.ndarray, codes: tuple[float, ...], has_limits: bool) -> pd.Series:
        """Return the level of each of some lines of one series, as text. All measurements share one level."""
        value = self.value[lines]
        is_censored = self.censoring[lines] != 0
        words = self.text.iloc[lines].to_numpy(object, copy=True)
        is_code = np.isin(value, codes) & ~is_censored
        words[~np.isnan(value) & ~(is_censored & has_limits)] = A_NUMBER
        words[is_code] = [f"{code:.12g}" for code in value[is_code]]
        return pd.Series(words, dtype="str")


@dataclass(frozen=True)
class Series:
    """One test in one unit.

    The numbers in `codes` are treated as levels, and so are limits such as <0.2 if it `has_limits`. Its other numbers
    are judged as measurements if it `has_numbers`.
    """

    test: str
    unit: str
    levels: Levels
    codes: tuple[float, ...]
    has_limits: bool
    has_numbers: bool

    @classmethod
    def fit(cls, test: str, unit: str, lines: Lines, rows: np.ndarray) -> tuple[Self, np.ndarray]:
        """Learn a series from the lines at `rows`. Return it, and its measurements."""
        values = lines.value[rows]
        is_censored = lines.censoring[rows] != 0
        distinct, counts = np.unique(values[~np.isnan(values) & ~is_censored], return_counts=True)
        common = counts > 1
        few_repeat = common.sum() <= min(FEW_NUMBERS, counts.sum() / RESULTS_PER_CODE)
        is_coded = few_repeat and counts[~common].sum() <= 0.05 * len(rows)
        is_code = common & (is_coded | (counts >= max(SPIKE * counts.sum(), 2 * RESULTS_PER_CODE)))
        codes = tuple(distinct[is_code].tolist())
        has_limits = bool(is_censored.mean() >= CENSORED)
        words = lines.words(rows, codes, has_limits)
        numbers = values[(words == A_NUMBER).to_numpy()]
        has_numbers = len(numbers) >= MIN_RESULTS and not is_coded
        series = cls(test, unit, Levels.fit(words, len(rows)), codes, has_limits, has_numbers)
        return series, (numbers if has_numbers else numbers[:0])

    @property
    def label(self) -> str:
        return f"{self.test} ({self.unit})" if self.unit else self.test


def _lines_by_unit(lines: Lines, rows: np.ndarray) -> list[np.ndarray]:
    """Split the lines of one test by unit, the commonest first, and keep the units that deserve a series.

    A rare unit is kept only if most of its numbers lie outside the central 90% of the commonest unit's.
    """
    by_unit = sorted(pd.Series(rows).groupby(lines.unit[rows]).indices.values(), key=len, reverse=True)
    first, *others = (rows[places] for places in by_unit)
    usual = lines.value[first][~np.isnan(lines.value[first])]

    def differs(unit_rows: np.ndarray) -> bool:
        outside = (lines.value[unit_rows] < np.quantile(usual, 0.05)) | (
            lines.value[unit_rows] > np.quantile(usual, 0.95)
        )
        return outside.mean() > 0.6

    kept = [
        unit_rows
        for unit_rows in others
        if len(unit_rows) >= MIN_UNIT_SHARE * len(rows) or (len(usual) and differs(unit_rows))
    ]
    return [unit_rows for unit_rows in (first, *kept) if len(unit_rows) >= MIN_RESULTS]


@dataclass(frozen=True)
class Catalogue:
    """The series of a long table, each test's commonest unit first, and their scaling.

    If it was saved without consent, it knows each series by the `fingerprints` of its test and of its unit.
    """

    series: tuple[Series, ...]
    scaling: Scaling
    fingerprints: tuple[Fingerprints, Fingerprints] | None = None

    @classmethod
    def fit(cls, table: pd.DataFrame, form: LongForm) -> Self:
        lines = Lines.of(table, form)
        series = []
        scalings = [Scaling.linear(np.empty(0), 1)]
        filled = np.flatnonzero((lines.text != "").to_numpy() & (lines.test != ""))
        tests = as_text(table[form.test])
        units = as_text(table[form.columns[-1]])
        for places in pd.Series(filled).groupby(lines.test[filled]).indices.values():
            for rows in _lines_by_unit(lines, filled[places]):
                test = str(tests.iloc[rows[:50]].mode()[0]).removesuffix(".0")
                unit = str(units.iloc[rows[:50]].mode()[0]) if lines.unit[rows[0]] else ""
                fitted, numbers = Series.fit(test, unit, lines, rows)
                numbers = np.sort(numbers)[:: len(numbers) // MAX_SCALED + 1, None]
                series.append(fitted)
                if len(numbers):
                    scalings.append(Scaling.fit(numbers, np.zeros(numbers.shape), True))
                else:
                    scalings.append(Scaling.linear(np.zeros(1), 1))
        return cls(tuple(series), Scaling.joined(*scalings))

    @cached_property
    def _keys(self) -> pd.MultiIndex:
        if self.fingerprints:
            return pd.MultiIndex.from_arrays([prints.digests for prints in self.fingerprints])
        tests = level_keys(pd.Series([series.test for series in self.series], dtype="str"))
        return pd.MultiIndex.from_arrays([tests.to_numpy(object), [_unit_key(series.unit) for series in self.series]])

    def _renamed(self, tests: Sequence[str], units: Sequence[str]) -> Self:
        named = zip(self.series, tests, units, strict=True)
        return replace(self, series=tuple(replace(series, test=test, unit=unit) for series, test, unit in named))

    def sealed(self) -> Self:
        """Return a copy that holds fingerprints and stand-ins in place of the tests, units and levels."""
        if self.fingerprints:
            tests, units = self.fingerprints
        else:
            test_stand_ins = numbered("test", [series.test for series in self.series])
            unit_stand_ins = numbered("unit", [series.unit for series in self.series])
            tests = Fingerprints.of(self._keys.get_level_values(0), test_stand_ins)
            units = Fingerprints.of(self._keys.get_level_values(1), unit_stand_ins)
        sealed = tuple(replace(series, levels=series.levels.sealed()) for series in self.series)
        return replace(self, series=sealed, fingerprints=(tests, units))._renamed(tests.stand_ins, units.stand_ins)

    def named_by(self, table: pd.DataFrame, form: LongForm) -> Self:
        """Return a copy in which each sealed test and unit that the table has is named by its spelling there."""
        if not self.fingerprints:
            return self
        tests = as_text(table[form.test]).value_counts().index.to_series()
        units = as_text(table[form.columns[-1]]).value_counts().index.to_series()
        units = units[units != ""] if form.unit is not None else units[:0]
        of_tests, of_units = self.fingerprints
        return self._renamed(
            of_tests.named(of_tests.stand_ins, tests.str.removesuffix(".0").tolist(), level_keys(tests)),
            of_units.named(of_units.stand_ins, units.tolist(), map(_unit_key, units)),
        )

    def absent_from(self, series: np.ndarray) -> tuple[list[str], int]:
        """Return the tests to which none of these series belongs, and the number of all tests."""
        tests = self._keys.codes[0]
        firsts = np.unique(tests, return_index=True)[1]
        absent = firsts[~np.isin(tests[firsts], tests[series])]
        return [self.series[place].test for place in absent], len(firsts)

    def siblings(self, series: int) -> np.ndarray:
        """Return the series of the same test in other units."""
        tests = self._keys.codes[0]
        return np.setdiff1d(np.flatnonzero(tests == tests[series]), series)

    def doubtful_units(self) -> list[str]:
        """Return sentences on the tests that have the same numbers in two units."""
        centre = self.scaling.centre
        scale = self.scaling.scale
        return [
            f"{series.test} has the same numbers in {series.unit} and in {self.series[other].unit}. If those are "
            "different units, one label is wrong."
            for place, series in enumerate(self.series)
            for other in self.siblings(place)
            if place < other
            and series.has_numbers
            and series.unit
            and self.series[other].unit
            and abs(centre[place] - centre[other]) < scale[place]
            and 0.5 < scale[other] / scale[place] < 2
        ]

    def locate(self, lines: Lines) -> tuple[np.ndarray, np.ndarray]:
        """Return each line's series, or -1 for none, and whether its unit is unknown for its test.

        A line with an unknown or empty unit gets its test's first series.
        """
        keys = [lines.test, lines.unit]
        if self.fingerprints:
            keys = [prints.taken_of(texts) for prints, texts in zip(self.fingerprints, keys, strict=True)]
        exact = self._keys.get_indexer(pd.MultiIndex.from_arrays(keys))
        tests = self._keys.get_level_values(0)
        firsts = np.flatnonzero(~tests.duplicated())
        first = np.r_[firsts, -1][tests[firsts].get_indexer(keys[0])]
        series = np.where((lines.text == "").to_numpy(), -1, np.where(exact < 0, first, exact))
        return series, (exact < 0) & (series >= 0) & (lines.unit != "")

    def entries(self, lines: Lines, series: np.ndarray, specimens: np.ndarray, occasions: Occasions) -> Entries:
        """Return one entry for each line that has a series, in the lines' order. `occasions` are by line."""
        level = np.full(len(series), -1, np.int32)
        value = np.full(len(series), np.nan)
        for place, rows in pd.Series(series).groupby(series).indices.items():
            if place >= 0:
                fitted = self.series[place]
                words = lines.words(rows, fitted.codes, fitted.has_limits)
                level[rows] = fitted.levels.codes(words)
                value[rows] = np.where((words == A_NUMBER).to_numpy() & fitted.has_numbers, lines.value[rows], np.nan)
        known = series >= 0
        n_levels = np.array([len(fitted.levels.names) + 1 for fitted in self.series])
        by_specimen = occasions.of_rows(np.unique(specimens, return_index=True)[1])
        return Entries(
            row=specimens[known],
            series=series[known],
            value=value[known],
            level=level[known],
            shift=np.zeros(known.sum()),
            stretch=np.ones(known.sum()),
            scaling=self.scaling,
            n_levels=n_levels,
            occasions=by_specimen,
        )
