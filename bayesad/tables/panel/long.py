"""Long tables, which have one line for each result: which columns hold what, and which lines make up a specimen."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesad.errors import InputError, listing
from bayesad.files.frames import find_column, require_columns
from bayesad.files.limits import MAX_TESTS
from bayesad.files.parsing import names
from bayesad.files.parsing.numbers import Numerals, as_text, read_numbers, without_huge
from bayesad.randomness import sample_rows
from bayesad.tables.kinds.levels import level_keys
from bayesad.tables.panel.entities import intraclass_correlations, key_codes

MAX_TRIED_LINES = 30_000
# A table is evidently long if the tests account for this share of the variance in the values' ranks.
EVIDENT = 0.5
# Specimens are told apart once this share of lines, or less, repeats a test of its specimen.
REPEATS = 0.005


def _pair_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number the distinct pairs of two arrays of codes, from 0 in order of appearance."""
    return pd.factorize(first.astype(np.int64) * (second.max(initial=0) + 2) + second + 1)[0]


def numbers_of(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return a column's values, with NaN for text, and their censoring."""
    if column.dtype.kind in "biuf":
        return read_numbers(column.to_frame(), quietly=True)[0][:, 0], np.zeros(len(column), np.int8)
    cells = Numerals(as_text(column))
    values = without_huge(cells.values(column.name)[:, None], column.to_frame(), quietly=True)[:, 0]
    return values, cells.censoring


def _share_between_tests(table: pd.DataFrame, test: Hashable, value: Hashable) -> float:
    """Return the share of the variance in the values' ranks that lies between tests, or 0 if they are implausible."""
    lines = table.iloc[sample_rows(len(table), MAX_TRIED_LINES)]
    codes = key_codes(lines[test])
    values = numbers_of(lines[value])[0]
    if not 2 <= codes.max() + 1 <= min(len(lines) / 5, MAX_TESTS) or np.isnan(values).mean() > 0.7:
        return 0.0
    return float(intraclass_correlations(pd.DataFrame({"value": values}), codes)["icc"].sum())


def _specimen_columns(table: pd.DataFrame, test: np.ndarray, candidates: Sequence[Hashable]) -> list[Hashable]:
    """Choose the columns that identify a specimen, by forward selection until a specimen has each test once.

    A column that separates different tests as much as repeats of one test, such as a line number, is not chosen.
    """
    codes = {name: key_codes(table[name]) for name in candidates}
    specimen = np.zeros(len(table), int)
    chosen: list[Hashable] = []
    n_pairs = _pair_codes(specimen, test).max() + 1
    while codes and n_pairs < (1 - REPEATS) * len(table):
        tried = {name: _pair_codes(specimen, column) for name, column in codes.items()}
        pairs = {name: _pair_codes(split, test).max() + 1 for name, split in tried.items()}
        # A size is the mean number of distinct tests in a specimen.
        size = n_pairs / (specimen.max() + 1)
        sizes = {name: pairs[name] / (split.max() + 1) for name, split in tried.items()}
        if not chosen:
            min_size = min(1.5, size)
        elif size < 4:
            min_size = 1 + 0.4 * (size - 1)
        else:
            min_size = 1 + min(0.1 * size, 2)
        useful = [name for name in codes if pairs[name] > 1.002 * n_pairs and sizes[name] >= min_size]
        if not useful:
            break
        best = max(useful, key=lambda name: pairs[name] * sizes[name])
        chosen.append(best)
        specimen = tried[best]
        n_pairs = pairs[best]
        del codes[best]
    return chosen if n_pairs > 0.5 * len(table) else []


@dataclass(frozen=True)
class LongForm:
    """The columns of a long table: the tests' names, the values, any units, and those that identify a specimen."""

    test: Hashable
    value: Hashable
    unit: Hashable | None
    specimen: tuple[Hashable, ...] = ()

    @classmethod
    def given(cls, table: pd.DataFrame, columns: Any, free: Sequence[Hashable]) -> Self:
        named = require_columns(columns if isinstance(columns, str | Sequence) else (), table.columns, "long")
        if len(named) not in (2, 3):
            raise InputError(
                "long names the column of tests, the column of values, and any column of units, as in "
                f"long=('test', 'value') or --long test,value, not {columns!r}."
            )
        test, value, *unit = named
        if (count := table[test].nunique()) > MAX_TESTS:
            raise InputError(
                f"Column {test!r} has {count:,} different tests, and the limit is {MAX_TESTS:,}. The column of tests "
                "comes first in long. If it does, split the table by test."
            )
        if unit:
            return cls(test, value, unit[0])
        return cls(test, value, cls._unit_column(value, [name for name in free if name not in named]))

    @staticmethod
    def _unit_column(value: Hashable, free: Sequence[Hashable]) -> Hashable | None:
        """Return the column of units, if any. Of several, it is the one whose name is most like that of the values."""
        units = [name for name in free if names.is_unit(name)]
        return max(units, key=lambda name: SequenceMatcher(None, str(name), str(value)).ratio(), default=None)

    @classmethod
    def possible(cls, free: Sequence[Hashable]) -> list[Self]:
        """Return every long form that the columns' names suggest."""
        return [
            cls(test, value, cls._unit_column(value, free))
            for value in filter(names.is_result, free)
            for test in filter(names.is_test, free)
        ]

    def is_evident(self, table: pd.DataFrame, roles: Mapping[Hashable, str]) -> bool:
        """Whether the table is clearly long: the tests differ in their values, and no other measurement is left out."""
        if table[self.value].dtype.kind in "mM" or _share_between_tests(table, self.test, self.value) < EVIDENT:
            return False
        others = [name for name in table if roles[name] == "number" and name not in (self.test, self.value)]
        others = [name for name in others if not names.is_result(name) and not names.is_occasion(name)]
        keys = [self.test, *(name for name in table if roles[name] == "identifier")]
        lines = table.iloc[:MAX_TRIED_LINES]
        repeating = [codes for name in keys if (codes := key_codes(lines[name])).max() < len(lines) / 1.5]
        # A number that takes under three values for each test or identifier describes that, and measures nothing.
        return all(
            any(
                _pair_codes(codes, key_codes(lines[name])).max() < 3 * codes.max() + 3 < len(lines)
                for codes in repeating
            )
            for name in others
        )

    def with_specimens(self, table: pd.DataFrame, candidates: Sequence[Hashable], entity: Hashable | None) -> Self:
        """Return a copy with the columns that identify a specimen. If there are any, the entity's is among them."""
        test = key_codes(table[self.test])
        columns = _specimen_columns(table, test, [name for name in candidates if name not in self.columns])
        if columns and entity is not None:
            columns = [entity, *columns]
        return replace(self, specimen=tuple(dict.fromkeys(columns)))

    @property
    def columns(self) -> tuple[Hashable, ...]:
        return (self.test, self.value) if self.unit is None else (self.test, self.value, self.unit)

    def tests_in(self, table: pd.DataFrame) -> list[str]:
        return list(as_text(table[self.test].drop_duplicates()).str.removesuffix(".0").unique())

    def is_of(self, table: pd.DataFrame, test: Hashable) -> np.ndarray:
        """Return which lines are results of this test."""
        codes, distinct = pd.factorize(table[self.test])
        wanted = level_keys(as_text(pd.Series([test])))[0]
        return np.r_[level_keys(as_text(pd.Series(distinct))) == wanted, False].astype(bool)[codes]

    def specimens(self, table: pd.DataFrame) -> np.ndarray:
        """Return each line's specimen, numbered from 0.

        A repeat of a test starts another specimen. Without the specimen columns, each line is a specimen by itself.
        """
        columns = [find_column(name, table.columns) for name in self.specimen]
        if not columns or None in columns:
            return np.arange(len(table))
        specimen = reduce(_pair_codes, (key_codes(table[name]) for name in columns), np.zeros(len(table), int))
        pairs = _pair_codes(specimen, key_codes(table[self.test]))
        return _pair_codes(specimen, pd.Series(pairs).groupby(pairs).cumcount().to_numpy())

    def pivoted(self, table: pd.DataFrame, tests: Sequence[Hashable]) -> pd.DataFrame:
        """Return, for each line, the values of these tests in its specimen."""
        specimens = self.specimens(table) if tests else np.empty(0)
        columns = {}
        for test in tests:
            is_test = self.is_of(table, test)
            results = table[self.value][is_test].set_axis(specimens[is_test])
            columns[test] = results[~results.index.duplicated()].reindex(specimens).array
        return pd.DataFrame(columns, pd.RangeIndex(len(table)))

    def spread_out(self, table: pd.DataFrame, values: np.ndarray, most: int) -> pd.DataFrame:
        """Return the values in one column for each of the commonest tests, which is empty on the others' lines."""
        test = key_codes(table[self.test])
        commonest = np.argsort(-np.bincount(test[test >= 0]), kind="stable")[:most]
        return pd.DataFrame(
            {f"test {code}": np.where(test == code, values, np.nan).astype(np.float32) for code in commonest}
        )

    def describe(self) -> str:
        specimen = f", by specimen ({listing(self.specimen)})" if self.specimen else ""
        unit = "" if self.unit is None else f" in the units of {self.unit}"
        return f"A long table: {self.value} holds the results of the tests in {self.test}{unit}{specimen}."
