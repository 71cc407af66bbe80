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
from bayesad.records import saved_as
from bayesad.tables.kinds.levels import level_keys
from bayesad.tables.panel.entities import intraclass_correlations, key_codes

MAX_TRIED_LINES = 30_000
# A table is evidently long if the tests account for this share of the variance in the values' ranks.
EVIDENT = 0.5
# Specimens are told apart once this share of lines, or less, repeats a test of its specimen.
REPEATS = 0.005


def _joint(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return pd.factorize(first.astype(np.int64) * (second.max(initial=0) + 2) + second + 1)[0]


def numbers_of(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """The values, NaN for text, and their censoring."""
    if column.dtype.kind in "biuf":
        return read_numbers(column.to_frame(), quietly=True)[0][:, 0], np.zeros(len(column), np.int8)
    cells = Numerals(as_text(column))
    return without_huge(cells.values(column.name)[:, None], column.to_frame(), quietly=True)[:, 0], cells.censoring


def _separation(table: pd.DataFrame, test: Hashable, value: Hashable) -> float:
    lines = table.iloc[sample_rows(len(table), MAX_TRIED_LINES)]
    codes = key_codes(lines[test])
    values = numbers_of(lines[value])[0]
    if not 2 <= codes.max() + 1 <= min(len(lines) / 5, MAX_TESTS) or np.isnan(values).mean() > 0.7:
        return 0.0
    return float(intraclass_correlations(pd.DataFrame({"value": values}), codes)["icc"].sum())


def _specimen_columns(table: pd.DataFrame, test: np.ndarray, candidates: Sequence[Hashable]) -> list[Hashable]:
    """Columns are added, the most telling first, until a specimen has each test once.

    One that would part different tests as much as repeats of a test, such as a line number, says nothing of specimens.
    """
    codes = {name: key_codes(table[name]) for name in candidates}
    specimen = np.zeros(len(table), int)
    chosen: list[Hashable] = []
    n_pairs = _joint(specimen, test).max() + 1
    while codes and n_pairs < (1 - REPEATS) * len(table):
        tried = {name: _joint(specimen, own) for name, own in codes.items()}
        pairs = {name: _joint(own, test).max() + 1 for name, own in tried.items()}
        size = n_pairs / (specimen.max() + 1)
        sizes = {name: pairs[name] / (own.max() + 1) for name, own in tried.items()}
        least = min(1.5, size) if not chosen else 1 + 0.4 * (size - 1) * (size < 4) + min(0.1 * size, 2) * (size >= 4)
        useful = [name for name in codes if pairs[name] > 1.002 * n_pairs and sizes[name] >= least]
        if not useful:
            break
        chosen.append(best := max(useful, key=lambda name: pairs[name] * sizes[name]))
        specimen = tried[best]
        n_pairs = pairs[best]
        del codes[best]
    return chosen if n_pairs > 0.5 * len(table) else []


@saved_as("long_form")
@dataclass(frozen=True)
class LongForm:
    """The columns of the tests' names, the values and any units, and those that lines of one specimen share."""

    test: Hashable
    value: Hashable
    unit: Hashable | None
    specimen: tuple[Hashable, ...] = ()

    @classmethod
    def given(cls, table: pd.DataFrame, columns: Any, free: Sequence[Hashable]) -> Self:
        found = require_columns(columns if isinstance(columns, str | Sequence) else (), table.columns, "long")
        if len(found) not in (2, 3):
            raise InputError(
                "long names the column of tests, the column of values, and any column of units, as in "
                f"long=('test', 'value') or --long test,value, not {columns!r}."
            )
        test, value, *unit = found
        if (count := table[test].nunique()) > MAX_TESTS:
            raise InputError(
                f"Column {test!r} has {count:,} different tests, and the limit is {MAX_TESTS:,}. The column of tests "
                "comes first in long. If it does, split the table by test."
            )
        return cls(test, value, unit[0] if unit else cls._unit_column(value, [own for own in free if own not in found]))

    @staticmethod
    def _unit_column(value: Hashable, free: Sequence[Hashable]) -> Hashable | None:
        """Of several, the one whose name is most like that of the values."""
        units = [name for name in free if names.is_unit(name)]
        return max(units, key=lambda name: SequenceMatcher(None, str(name), str(value)).ratio(), default=None)

    @classmethod
    def possible(cls, free: Sequence[Hashable]) -> list[Self]:
        """By the columns' names."""
        return [
            cls(test, value, cls._unit_column(value, free))
            for value in filter(names.is_result, free)
            for test in filter(names.is_test, free)
        ]

    def is_evident(self, table: pd.DataFrame, roles: Mapping[Hashable, str]) -> bool:
        """The tests must differ in their values, and no other measurement may be left unjudged."""
        if table[self.value].dtype.kind in "mM" or _separation(table, self.test, self.value) < EVIDENT:
            return False
        others = [name for name in table if roles[name] == "number" and name not in (self.test, self.value)]
        others = [name for name in others if not names.is_result(name) and not names.is_occasion(name)]
        keys = [self.test, *(name for name in table if roles[name] == "identifier")]
        lines = table.iloc[:MAX_TRIED_LINES]
        repeating = [codes for name in keys if (codes := key_codes(lines[name])).max() < len(lines) / 1.5]
        return all(
            any(_joint(codes, key_codes(lines[name])).max() < 3 * codes.max() + 3 < len(lines) for codes in repeating)
            for name in others
        )

    def with_specimens(self, table: pd.DataFrame, candidates: Sequence[Hashable], entity: Hashable | None) -> Self:
        """An entity's column is always among them."""
        test = key_codes(table[self.test])
        columns = _specimen_columns(table, test, [name for name in candidates if name not in self.columns])
        return replace(
            self, specimen=tuple(dict.fromkeys([*([entity] if entity is not None and columns else []), *columns]))
        )

    @property
    def columns(self) -> tuple[Hashable, ...]:
        return (self.test, self.value) if self.unit is None else (self.test, self.value, self.unit)

    def tests_in(self, table: pd.DataFrame) -> list[str]:
        return list(as_text(table[self.test].drop_duplicates()).str.removesuffix(".0").unique())

    def is_of(self, table: pd.DataFrame, test: Hashable) -> np.ndarray:
        codes, distinct = pd.factorize(table[self.test])
        wanted = level_keys(as_text(pd.Series([test])))[0]
        return np.r_[level_keys(as_text(pd.Series(distinct))) == wanted, False].astype(bool)[codes]

    def specimens(self, table: pd.DataFrame) -> np.ndarray:
        """Each line's specimen, from 0. A test that is repeated starts another, and without the columns each does."""
        columns = [find_column(name, table.columns) for name in self.specimen]
        if not columns or None in columns:
            return np.arange(len(table))
        specimen = reduce(_joint, (key_codes(table[name]) for name in columns), np.zeros(len(table), int))
        pairs = _joint(specimen, key_codes(table[self.test]))
        return _joint(specimen, pd.Series(pairs).groupby(pairs).cumcount().to_numpy())

    def pivoted(self, table: pd.DataFrame, tests: Sequence[Hashable]) -> pd.DataFrame:
        """For each line, the values of these tests in its specimen."""
        specimens = self.specimens(table) if tests else np.empty(0)
        columns = {}
        for test in tests:
            is_own = self.is_of(table, test)
            own = table[self.value][is_own].set_axis(specimens[is_own])
            columns[test] = own[~own.index.duplicated()].reindex(specimens).array
        return pd.DataFrame(columns, pd.RangeIndex(len(table)))

    def spread_out(self, table: pd.DataFrame, values: np.ndarray, most: int) -> pd.DataFrame:
        """By line, a column for each of the commonest tests, which is empty on the lines of the others."""
        test = key_codes(table[self.test])
        commonest = np.argsort(-np.bincount(test[test >= 0]), kind="stable")[:most]
        return pd.DataFrame(
            {f"test {own}": np.where(test == own, values, np.nan).astype(np.float32) for own in commonest}
        )

    def describe(self) -> str:
        specimen = f", by specimen ({listing(self.specimen)})" if self.specimen else ""
        unit = "" if self.unit is None else f" in the units of {self.unit}"
        return f"A long table: {self.value} holds the results of the tests in {self.test}{unit}{specimen}."
