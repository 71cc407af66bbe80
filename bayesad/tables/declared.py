"""What experts declare about a table: the codes that stand for a missing value, and the rules of a valid row."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesad.display.formatting import cell_words
from bayesad.errors import InputError
from bayesad.files.frames import find_column, require_columns
from bayesad.files.parsing.numbers import NO_FIGURE, Numerals, as_text
from bayesad.tables.kinds.levels import level_keys
from bayesad.tables.panel.long import LongForm
from bayesad.tables.rules import Condition, RuleSource, rule_texts

MIN_VALID_ROWS = 5

type Codes = Mapping[Hashable, Any] | Iterable[float | str] | float | str | None


def _codes(given: Any) -> tuple[float | str, ...]:
    """Return one missing-value code, or several, as a tuple of floats and strings."""
    codes = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if wrong := [code for code in codes if not isinstance(code, Real | str)]:
        raise InputError(f"missing takes numbers and words, as in {{'insulin': [0, 'ND']}}, not {wrong[0]!r}.")
    return tuple(code if isinstance(code, str) else float(code) for code in codes)


def _is_among(column: pd.Series, codes: tuple[float | str, ...]) -> np.ndarray:
    """Return which cells equal one of the codes, as an uncensored number or as text."""
    words = as_text(pd.Series(codes, dtype=object))
    numbers = pd.to_numeric(words, errors="coerce").dropna()
    if column.dtype.kind in "iuf":
        return column.isin(numbers).to_numpy(bool)
    cells = Numerals(as_text(column))
    is_number = np.isin(cells.values(column.name, cells.decimal or "."), numbers) & (cells.censoring == 0)
    return is_number | level_keys(cells.text).isin(level_keys(words).dropna()).to_numpy(bool)


@dataclass(frozen=True)
class Declared:
    """The missing-value codes and the validity rules of a table.

    `missing` has the codes by column or, in a long table, by test. Those under None hold for every column.
    """

    missing: dict[Hashable, tuple[float | str, ...]] = field(default_factory=dict)
    rules: tuple[Condition, ...] = ()

    @classmethod
    def of(cls, table: pd.DataFrame, missing: Codes, rules: RuleSource, long: LongForm | None = None) -> Self:
        tests = long.tests_in(table) if long else []
        names = table.columns.append(pd.Index(tests, object)).unique()
        codes: dict[Hashable, tuple[float | str, ...]] = {}
        by_name: Mapping[Hashable, Any] = {}
        if missing is not None:
            by_name = missing if isinstance(missing, Mapping) else {None: missing}
        for name, given in by_name.items():
            keys = [None] if name is None else require_columns([name], names, "missing")
            codes |= dict.fromkeys(keys, _codes(given))
        return cls(codes, tuple(Condition.of(text, table, tests) for text in rule_texts(rules)))

    def __bool__(self) -> bool:
        return bool(self.missing or self.rules)

    @property
    def ruled(self) -> tuple[Hashable, ...]:
        """The columns and tests that the rules name."""
        return tuple(dict.fromkeys(name for rule in self.rules for name in rule.columns.values()))

    @property
    def settings(self) -> dict[str, Any]:
        return {"rules": tuple(rule.text for rule in self.rules), "missing": self.missing or None}

    def masked(self, table: pd.DataFrame, long: LongForm | None = None) -> pd.DataFrame:
        """Return the table with every missing-value code replaced by an empty cell."""
        table = table.copy(deep=False) if self.missing else table
        for name, codes in self.missing.items():
            named_column = find_column(name, table.columns)
            is_test = long is not None and name is not None and named_column is None
            if name is None or is_test:
                columns = (
                    [long.value] if long else [column for column in table if table[column].dtype.kind not in "bmM"]
                )
            else:
                columns = [] if named_column is None else [named_column]
            for column in columns:
                is_code = _is_among(table[column], codes)
                if long and is_test:
                    is_code = is_code & long.is_of(table, name)
                if is_code.any():
                    table[column] = table[column].mask(is_code)
        return table

    def idle_codes(self, table: pd.DataFrame, long: LongForm | None) -> list[str]:
        """Describe the codes that match no cell, leaving out those that the parser reads as empty anyway."""
        n_filled = table.count().sum() if self.missing else 0
        return [
            cell_words(code) + ("" if name is None else f" in {name}")
            for name, codes in self.missing.items()
            for code in codes
            if str(code).lower() not in NO_FIGURE
            and Declared({name: (code,)}).masked(table, long).count().sum() == n_filled
        ]

    def breaches(self, masked: pd.DataFrame, long: LongForm | None = None) -> np.ndarray:
        """Return an (n, rules) mask of broken rules. A rule that names tests is broken only on their lines."""
        tests = [name for name in self.ruled if name not in masked]
        table = pd.concat([masked.reset_index(drop=True), long.pivoted(masked, tests)], axis=1) if long else masked
        is_broken = np.zeros((len(masked), len(self.rules)), bool)
        for place, rule in enumerate(self.rules):
            is_broken[:, place] = rule.is_broken(table)
            if long and (named_tests := [name for name in rule.columns.values() if name in tests]):
                is_broken[:, place] &= np.any([long.is_of(masked, name) for name in named_tests], axis=0)
        return is_broken

    def broken_rows(self, breaches: np.ndarray) -> np.ndarray:
        """Return which rows break a rule. Raise an error if too few valid rows are left to fit."""
        is_broken = breaches.any(axis=1)
        if is_broken.any() and np.count_nonzero(~is_broken) < MIN_VALID_ROWS:
            counts = breaches.sum(axis=0)
            raise InputError(
                f"{counts.max():,} of {len(breaches):,} rows break the rule {self.rules[counts.argmax()].text!r}, "
                "and too few are left to fit. A rule says what every valid row meets, not what is wrong."
            )
        return is_broken

    def words(self, breaches: np.ndarray, table: pd.DataFrame, row: int, long: LongForm | None = None) -> str:
        """Describe the rules that one row breaks, with the cells that they name. `breaches` is that row's mask."""
        clauses = []
        for rule in (rule for rule, is_broken in zip(self.rules, breaches, strict=True) if is_broken):
            cells = {name: table[name].iloc[row] for name in rule.columns.values() if name in table}
            seen = ", ".join(f"{name} {cell_words(cell)}" for name, cell in cells.items())
            if long and len(cells) < len(set(rule.columns.values())):
                seen = " ".join(cell_words(table[name].iloc[row]) for name in long.columns)
            clauses.append(f"breaks the rule {rule.text}" + (f" ({seen})" if seen else ""))
        return "; ".join(clauses)
