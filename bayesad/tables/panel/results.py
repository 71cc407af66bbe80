"""The lines of a long table as entries. Each test has its own scale and levels, in each of its units."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.files.parsing.numbers import NOT_AVAILABLE, as_text, is_empty
from bayesad.records import saved_as
from bayesad.tables.kinds.fingerprints import Fingerprints, numbered
from bayesad.tables.kinds.levels import Levels, level_keys
from bayesad.tables.panel.entries import Entries, Occasions
from bayesad.tables.panel.long import LongForm, numbers_of
from bayesad.tables.scaling import Scaling

# A series needs this many results, and this many numbers to judge them as numbers.
MIN_RESULTS = 5
# A test with so few different numbers, in so many results each, has codes. So is a number that has this share.
FEW_NUMBERS = 5
RESULTS_PER_CODE = 6
SPIKE = 0.4
# A limit such as <0.2 is a level from this share on. A rarer one is judged as that number.
CENSORED = 0.05
# A second unit with the first one's numbers is taken for a wrong label, unless it has this share of the results.
OWN_UNIT = 0.1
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
    unit = "".join(unit.lower().split())
    for pattern, key in _SYNONYMS.items():
        unit = re.sub(pattern, key, unit)
    return unit


class Lines(NamedTuple):
    """By line: the test and the unit as keys, "" if empty; the number, or NaN; its censoring; and the text."""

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
            unit = np.where(is_absent, "", [_unit_key(own) for own in units]).astype(object)[codes]
        text = as_text(table[form.value])
        is_absent = is_empty(text, NOT_AVAILABLE | {"-", "."})
        return cls(test, unit, *numbers_of(table[form.value]), text.mask(is_absent, ""))

    def words(self, lines: np.ndarray, codes: tuple[float, ...], has_limits: bool) -> pd.Series:
        """Some lines of one series as levels, among which all its measurements are one."""
        value = self.value[lines]
        is_censored = self.censoring[lines] != 0
        words = self.text.iloc[lines].to_numpy(object, copy=True)
        is_code = np.isin(value, codes) & ~is_censored
        words[~np.isnan(value) & ~(is_censored & has_limits)] = A_NUMBER
        words[is_code] = [f"{own:.12g}" for own in value[is_code]]
        return pd.Series(words, dtype="str")


@saved_as("test_series")
@dataclass(frozen=True)
class Series:
    """One test in one unit. `codes` are numbers that are levels, as limits are if it `has_limits`."""

    test: str
    unit: str
    levels: Levels
    codes: tuple[float, ...]
    has_limits: bool
    has_numbers: bool

    @classmethod
    def fit(cls, test: str, unit: str, lines: Lines, own: np.ndarray) -> tuple[Self, np.ndarray]:
        """The series, and its measurements."""
        values = lines.value[own]
        is_censored = lines.censoring[own] != 0
        distinct, counts = np.unique(values[~np.isnan(values) & ~is_censored], return_counts=True)
        common = counts > 1
        is_few = common.sum() <= min(FEW_NUMBERS, counts.sum() / RESULTS_PER_CODE) and counts[
            ~common
        ].sum() <= 0.05 * len(own)
        is_code = common & (is_few | (counts >= max(SPIKE * counts.sum(), 2 * RESULTS_PER_CODE)))
        codes = tuple(distinct[is_code].tolist())
        has_limits = bool(is_censored.mean() >= CENSORED)
        words = lines.words(own, codes, has_limits)
        numbers = values[(words == A_NUMBER).to_numpy()]
        has_numbers = len(numbers) >= MIN_RESULTS and not is_few
        return cls(test, unit, Levels.fit(words, len(own)), codes, has_limits, has_numbers), numbers[
            : len(numbers) * has_numbers
        ]

    @property
    def label(self) -> str:
        return f"{self.test} ({self.unit})" if self.unit else self.test


def _own_units(lines: Lines, own: np.ndarray) -> list[np.ndarray]:
    """The lines of each unit that has a series, the commonest first."""
    by_unit = sorted(pd.Series(own).groupby(lines.unit[own]).indices.values(), key=len, reverse=True)
    first, *others = (own[places] for places in by_unit)
    usual = lines.value[first][~np.isnan(lines.value[first])]

    def differs(some: np.ndarray) -> bool:
        outside = (lines.value[some] < np.quantile(usual, 0.05)) | (lines.value[some] > np.quantile(usual, 0.95))
        return outside.mean() > 0.6

    kept = [some for some in others if len(some) >= OWN_UNIT * len(own) or (len(usual) and differs(some))]
    return [some for some in (first, *kept) if len(some) >= MIN_RESULTS]


@saved_as("test_catalogue")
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
            for own in _own_units(lines, filled[places]):
                test = str(tests.iloc[own[:50]].mode()[0]).removesuffix(".0")
                unit = str(units.iloc[own[:50]].mode()[0]) if lines.unit[own[0]] else ""
                one, numbers = Series.fit(test, unit, lines, own)
                numbers = np.sort(numbers)[:: len(numbers) // MAX_SCALED + 1, None]
                series.append(one)
                scalings.append(
                    Scaling.fit(numbers, np.zeros(numbers.shape), True)
                    if len(numbers)
                    else Scaling.linear(np.zeros(1), 1)
                )
        return cls(tuple(series), Scaling.joined(*scalings))

    @cached_property
    def _keys(self) -> pd.MultiIndex:
        if self.fingerprints:
            return pd.MultiIndex.from_arrays([own.digests for own in self.fingerprints])
        tests = level_keys(pd.Series([own.test for own in self.series], dtype="str"))
        return pd.MultiIndex.from_arrays([tests.to_numpy(object), [_unit_key(own.unit) for own in self.series]])

    def _called(self, tests: Sequence[str], units: Sequence[str]) -> Self:
        named = zip(self.series, tests, units, strict=True)
        return replace(self, series=tuple(replace(own, test=test, unit=unit) for own, test, unit in named))

    def sealed(self) -> Self:
        tests, units = self.fingerprints or (
            Fingerprints.of(
                self._keys.get_level_values(place), numbered(noun, [getattr(own, noun) for own in self.series])
            )
            for place, noun in enumerate(["test", "unit"])
        )
        series = tuple(replace(own, levels=own.levels.sealed()) for own in self.series)
        return replace(self, series=series, fingerprints=(tests, units))._called(tests.stand_ins, units.stand_ins)

    def named_by(self, table: pd.DataFrame, form: LongForm) -> Self:
        """With the table's own spelling for each test and unit that it has."""
        if not self.fingerprints:
            return self
        tests, units = (as_text(table[name]).value_counts().index.to_series() for name in (form.test, form.columns[-1]))
        units = units[units != ""] if form.unit is not None else units[:0]
        of_tests, of_units = self.fingerprints
        return self._called(
            of_tests.named(of_tests.stand_ins, tests.str.removesuffix(".0").tolist(), level_keys(tests)),
            of_units.named(of_units.stand_ins, units.tolist(), map(_unit_key, units)),
        )

    def absent_from(self, series: np.ndarray) -> tuple[list[str], int]:
        """The tests that none of these series is of, and the number of all tests."""
        tests = self._keys.codes[0]
        firsts = np.unique(tests, return_index=True)[1]
        return [self.series[own].test for own in firsts[~np.isin(tests[firsts], tests[series])]], len(firsts)

    def siblings(self, series: int) -> np.ndarray:
        """The same test in other units."""
        tests = self._keys.codes[0]
        return np.setdiff1d(np.flatnonzero(tests == tests[series]), series)

    def doubtful_units(self) -> list[str]:
        """Sentences on the tests that have the same numbers in two units."""
        centre = self.scaling.centre
        scale = self.scaling.scale
        return [
            f"{own.test} has the same numbers in {own.unit} and in {self.series[other].unit}. If those are different "
            "units, one label is wrong."
            for place, own in enumerate(self.series)
            for other in self.siblings(place)
            if place < other
            and own.has_numbers
            and own.unit
            and self.series[other].unit
            and abs(centre[place] - centre[other]) < scale[place]
            and 0.5 < scale[other] / scale[place] < 2
        ]

    def locate(self, lines: Lines) -> tuple[np.ndarray, np.ndarray]:
        """Each line's series, -1 for none; and whether its unit is foreign, so that it is the test's first instead."""
        keys = [lines.test, lines.unit]
        if self.fingerprints:
            keys = [own.taken_of(part) for own, part in zip(self.fingerprints, keys, strict=True)]
        exact = self._keys.get_indexer(pd.MultiIndex.from_arrays(keys))
        tests = self._keys.get_level_values(0)
        firsts = np.flatnonzero(~tests.duplicated())
        first = np.r_[firsts, -1][tests[firsts].get_indexer(keys[0])]
        series = np.where((lines.text == "").to_numpy(), -1, np.where(exact < 0, first, exact))
        return series, (exact < 0) & (series >= 0) & (lines.unit != "")

    def entries(self, lines: Lines, series: np.ndarray, specimens: np.ndarray, occasions: Occasions) -> Entries:
        """One for each line that has a series, in the lines' order. `occasions` are by line."""
        level = np.full(len(series), -1, np.int32)
        value = np.full(len(series), np.nan)
        for place, own in pd.Series(series).groupby(series).indices.items():
            if place >= 0:
                one = self.series[place]
                words = lines.words(own, one.codes, one.has_limits)
                level[own] = one.levels.codes(words)
                value[own] = np.where((words == A_NUMBER).to_numpy() & one.has_numbers, lines.value[own], np.nan)
        known = series >= 0
        n_levels = np.array([len(own.levels.names) + 1 for own in self.series])
        by_specimen = occasions.of_rows(np.unique(specimens, return_index=True)[1])
        zeros = np.zeros(known.sum())
        return Entries(
            specimens[known],
            series[known],
            value[known],
            level[known],
            zeros,
            zeros + 1,
            self.scaling,
            n_levels,
            by_specimen,
        )
