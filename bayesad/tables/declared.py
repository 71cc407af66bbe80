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
from bayesad.records import saved_as
from bayesad.tables.kinds.levels import level_keys
from bayesad.tables.panel.long import LongForm
from bayesad.tables.rules import Condition, RuleSource, rule_texts

MIN_VALID_ROWS = 5

type Codes = Mapping[Hashable, Any] | Iterable[float | str] | float | str | None


def _codes(given: Any) -> tuple[float | str, ...]:
    codes = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if wrong := [own for own in codes if not isinstance(own, Real | str)]:
        raise InputError(f"missing takes numbers and words, as in {{'insulin': [0, 'ND']}}, not {wrong[0]!r}.")
    return tuple(own if isinstance(own, str) else float(own) for own in codes)


def _is_among(column: pd.Series, codes: tuple[float | str, ...]) -> np.ndarray:
    words = as_text(pd.Series(codes, dtype=object))
    numbers = pd.to_numeric(words, errors="coerce").dropna()
    if column.dtype.kind in "iuf":
        return column.isin(numbers).to_numpy(bool)
    cells = Numerals(as_text(column))
    is_number = np.isin(cells.values(column.name, cells.decimal or "."), numbers) & (cells.censoring == 0)
    return is_number | level_keys(cells.text).isin(level_keys(words).dropna()).to_numpy(bool)


@saved_as("declared")
@dataclass(frozen=True)
class Declared:
    """`missing` has the codes by column or, in a long table, by test. Those under None hold for every column."""

    missing: dict[Hashable, tuple[float | str, ...]] = field(default_factory=dict)
    rules: tuple[Condition, ...] = ()

    @classmethod
    def of(cls, table: pd.DataFrame, missing: Codes, rules: RuleSource, long: LongForm | None = None) -> Self:
        tests = long.tests_in(table) if long else []
        names = table.columns.append(pd.Index(tests, object)).unique()
        codes: dict[Hashable, tuple[float | str, ...]] = {}
        for name, own in (
            missing if isinstance(missing, Mapping) else {} if missing is None else {None: missing}
        ).items():
            codes |= dict.fromkeys([None] if name is None else require_columns([name], names, "missing"), _codes(own))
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
        """The table with the codes as empty cells."""
        table = table.copy(deep=False) if self.missing else table
        for name, codes in self.missing.items():
            everywhere = [long.value] if long else [own for own in table if table[own].dtype.kind not in "bmM"]
            column = find_column(name, table.columns)
            for own in everywhere if name is None or (long and column is None) else [column] * (column is not None):
                is_code = _is_among(table[own], codes)
                if long and name is not None and column is None:
                    is_code = is_code & long.is_of(table, name)
                if is_code.any():
                    table[own] = table[own].mask(is_code)
        return table

    def idle_codes(self, table: pd.DataFrame, long: LongForm | None) -> list[str]:
        """The codes that match no cell, in words. Those that are read as empty anyway have done their work."""
        n_filled = table.count().sum() if self.missing else 0
        return [
            cell_words(code) + ("" if name is None else f" in {name}")
            for name, codes in self.missing.items()
            for code in codes
            if str(code).lower() not in NO_FIGURE
            and Declared({name: (code,)}).masked(table, long).count().sum() == n_filled
        ]

    def breaches(self, masked: pd.DataFrame, long: LongForm | None = None) -> np.ndarray:
        """Which of the (n, rules) are broken. A rule that names tests is broken on those tests' lines."""
        tests = [name for name in self.ruled if name not in masked]
        table = pd.concat([masked.reset_index(drop=True), long.pivoted(masked, tests)], axis=1) if long else masked
        out = np.zeros((len(masked), len(self.rules)), bool)
        for place, rule in enumerate(self.rules):
            out[:, place] = rule.is_broken(table)
            if long and (named := [name for name in rule.columns.values() if name in tests]):
                out[:, place] &= np.any([long.is_of(masked, name) for name in named], axis=0)
        return out

    def broken_rows(self, breaches: np.ndarray) -> np.ndarray:
        """Which rows of a table to be fitted break a rule. Enough must be left."""
        is_broken = breaches.any(axis=1)
        if is_broken.any() and np.count_nonzero(~is_broken) < MIN_VALID_ROWS:
            counts = breaches.sum(axis=0)
            raise InputError(
                f"{counts.max():,} of {len(breaches):,} rows break the rule {self.rules[counts.argmax()].text!r}, "
                "and too few are left to fit. A rule says what every valid row meets, not what is wrong."
            )
        return is_broken

    def words(self, breaches: np.ndarray, table: pd.DataFrame, row: int, long: LongForm | None = None) -> str:
        """The rules that one row breaks, with its cells."""
        parts = []
        for rule in (rule for rule, is_broken in zip(self.rules, breaches, strict=True) if is_broken):
            cells = {name: table[name].iloc[row] for name in rule.columns.values() if name in table}
            seen = ", ".join(f"{name} {cell_words(cell)}" for name, cell in cells.items())
            if long and len(cells) < len(set(rule.columns.values())):
                seen = " ".join(cell_words(table[name].iloc[row]) for name in long.columns)
            parts.append(f"breaks the rule {rule.text}" + f" ({seen})" * bool(seen))
        return "; ".join(parts)
