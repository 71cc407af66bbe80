"""Entities: the patients or machines that several rows are about, and when each row was taken."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayesad.errors import InputError
from bayesad.files.frames import find_column, require_columns
from bayesad.files.parsing import names
from bayesad.files.parsing.dates import as_seconds, read_times
from bayesad.files.parsing.numbers import as_text, is_empty
from bayesad.records import saved_as
from bayesad.tables.panel.entries import Occasions

MIN_ENTITIES = 8
MAX_TRIED_ROWS = 20_000
MAX_TRIED_COLUMNS = 50
# An entity is evident if its rows resemble each other this much, on average over the columns that vary within it.
MIN_LIKENESS = 0.15


def key_codes(column: pd.Series) -> np.ndarray:
    """Numbers from 0 in order of appearance, and -1 for an empty cell. Letter case and outer spaces do not count."""
    codes, distinct = pd.factorize(column)
    if column.dtype.kind in "biufmM":
        return codes
    text = as_text(pd.Series(distinct))
    return np.r_[pd.factorize(text.str.lower().mask(is_empty(text)))[0], -1][codes]


def _own_numbers(codes: np.ndarray) -> np.ndarray:
    """A row without a key is an entity by itself."""
    return np.where(codes < 0, codes.max(initial=0) + np.cumsum(codes < 0), codes)


def intraclass_correlations(values: pd.DataFrame, codes: np.ndarray) -> pd.DataFrame:
    """By column, `icc` of the ranks from a one-way analysis of variance, and its `error` if the true one is 0."""
    ranks = values.rank(pct=True)
    groups = ranks.groupby(codes)
    sizes = groups.count()
    within = ((ranks - groups.transform("mean")) ** 2).sum() / (sizes - 1).clip(lower=0).sum()
    error = np.sqrt(1 / (sizes - 1).clip(lower=0).sum() + 0 * within)
    return pd.DataFrame({"icc": 1 - within / ranks.var(), "error": 1.5 * error}).dropna()


def _seconds(column: pd.Series) -> np.ndarray | None:
    try:
        return as_seconds(read_times(column))
    except InputError:
        return None


def _time_column(
    table: pd.DataFrame, codes: np.ndarray, roles: Mapping[Hashable, str], is_long: bool
) -> Hashable | None:
    """The first that changes within entities, unlike a birth date. Failing that, one that counts visits or cycles."""
    stamps = [name for name in table if roles[name] == "timestamp"]
    counters = [name for name in table if roles[name] in ("number", "identifier") and names.is_occasion(name)]
    for name in stamps + counters:
        if (times := _seconds(table[name])) is not None:
            n_pairs = len(pd.DataFrame({"entity": codes, "time": times}).dropna().drop_duplicates())
            if n_pairs > (1.1 * (codes.max() + 1) if name in stamps or is_long else 0.9 * len(codes)):
                return name
    return None


def repeating_keys(table: pd.DataFrame, roles: Mapping[Hashable, str]) -> dict:
    """By column that may say who or what a row is about, and that repeats, its `key_codes`."""
    found = {}
    for name, column in table.items():
        if roles[name] == "identifier" or (roles[name] in ("number", "category") and names.is_entity(name)):
            try:
                codes = key_codes(column)
            except TypeError:  # Cells that are lists cannot be keys.
                continue
            sizes = np.bincount(codes[codes >= 0])
            if len(sizes) > 1 and sizes[sizes > 1].sum() >= max(0.3 * len(codes), MIN_ENTITIES):
                found[name] = codes
    return found


def _likeness(values: pd.DataFrame, codes: np.ndarray) -> float:
    """The mean intraclass correlation, or 0 if chance could give it."""
    rows = np.flatnonzero(codes >= 0)
    rows = rows[np.argsort(codes[rows], kind="stable")][:MAX_TRIED_ROWS]
    found = intraclass_correlations(values.iloc[rows], codes[rows])
    # Rows that differ by design, as in their visit number, would count against the others.
    found = found[found["icc"].between(-2 * found["error"], 1 - 1e-9)]
    is_clear = len(found) and found["icc"].mean() > 3 * found["error"].mean() / len(found) ** 0.25
    return float(found["icc"].mean()) if is_clear else 0.0


@saved_as("entities")
@dataclass(frozen=True)
class Entities:
    """The columns that say whom a row is about, and when. No value of either is kept."""

    column: Hashable
    time: Hashable | None
    is_given: bool

    @classmethod
    def given(cls, table: pd.DataFrame, name: Hashable, roles: Mapping[Hashable, str], is_long: bool) -> Self:
        if (
            len(columns := require_columns([name] if isinstance(name, Hashable) else name, table.columns, "entity"))
            != 1
        ):
            raise InputError("entity names one column. If several make up the key, join them into one.")
        others = table.drop(columns=columns)
        return cls(columns[0], _time_column(others, _own_numbers(key_codes(table[columns[0]])), roles, is_long), True)

    @classmethod
    def evident(
        cls,
        table: pd.DataFrame,
        keys: Mapping[Hashable, np.ndarray],
        values: pd.DataFrame,
        roles: Mapping[Hashable, str],
        is_long: bool,
    ) -> Self | None:
        """The one of the `keys` whose rows are most alike in the numeric `values`, if that is clear."""
        values = values.iloc[:, :MAX_TRIED_COLUMNS]
        likeness = {
            name: _likeness(values.drop(columns=[name], errors="ignore"), codes)
            for name, codes in keys.items()
            if codes.max() + 1 >= MIN_ENTITIES
        }
        best = max(likeness, key=lambda name: round(likeness[name], 6), default=None)
        if best is None or likeness[best] < MIN_LIKENESS:
            return None
        return cls(best, _time_column(table.drop(columns=[best]), _own_numbers(keys[best]), roles, is_long), False)

    @property
    def noun(self) -> str:
        return names.entity_noun(self.column)

    def codes(self, table: pd.DataFrame) -> np.ndarray:
        """Each row's entity, from 0. Without the column, each row is its own."""
        column = find_column(self.column, table.columns)
        return np.arange(len(table)) if column is None else _own_numbers(key_codes(table[column]))

    def occasions(self, table: pd.DataFrame) -> Occasions:
        """Without times, rows are one step apart. A row whose time is empty takes that of its entity's row before."""
        entity = self.codes(table)
        column = None if self.time is None else find_column(self.time, table.columns)
        if column is None:
            times = pd.Series(entity).groupby(entity).cumcount().to_numpy(float) * (self.time is None)
        elif np.isnan(times := as_seconds(read_times(table[column]))).any():
            times = pd.Series(times).groupby(entity).ffill().groupby(entity).bfill().fillna(0).to_numpy()
        return Occasions(entity, times, np.ones(len(table), bool))
