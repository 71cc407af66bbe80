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
from bayesad.tables.panel.entries import Occasions

MIN_ENTITIES = 8
MAX_TRIED_ROWS = 20_000
MAX_TRIED_COLUMNS = 50
# An entity is evident if the intraclass correlation reaches this, on average over the columns that vary within it.
MIN_LIKENESS = 0.15


def key_codes(column: pd.Series) -> np.ndarray:
    """Number the keys from 0 in order of appearance, with -1 for an empty cell. Case and outer spaces are ignored."""
    codes, distinct = pd.factorize(column)
    if column.dtype.kind in "biufmM":
        return codes
    text = as_text(pd.Series(distinct))
    return np.r_[pd.factorize(text.str.lower().mask(is_empty(text)))[0], -1][codes]


def _entity_codes(codes: np.ndarray) -> np.ndarray:
    """Replace each -1 among some `key_codes` by a new code, so that a row without a key is an entity by itself."""
    return np.where(codes < 0, codes.max(initial=0) + np.cumsum(codes < 0), codes)


def intraclass_correlations(values: pd.DataFrame, codes: np.ndarray) -> pd.DataFrame:
    """Return each column's intraclass correlation of ranks, `icc`, from a one-way analysis of variance.

    `error` is its approximate standard error if the true correlation is 0.
    """
    ranks = values.rank(pct=True)
    groups = ranks.groupby(codes)
    sizes = groups.count()
    degrees_of_freedom = (sizes - 1).clip(lower=0).sum()
    within = ((ranks - groups.transform("mean")) ** 2).sum() / degrees_of_freedom
    error = np.sqrt(1 / degrees_of_freedom + 0 * within)
    return pd.DataFrame({"icc": 1 - within / ranks.var(), "error": 1.5 * error}).dropna()


def _seconds(column: pd.Series) -> np.ndarray | None:
    try:
        return as_seconds(read_times(column))
    except InputError:
        return None


def _time_column(
    table: pd.DataFrame, codes: np.ndarray, roles: Mapping[Hashable, str], is_long: bool
) -> Hashable | None:
    """Return the column that orders an entity's rows, or None.

    It is the first timestamp that changes within entities, as a birth date does not, or else a count of visits or
    cycles.
    """
    stamps = [name for name in table if roles[name] == "timestamp"]
    counters = [name for name in table if roles[name] in ("number", "identifier") and names.is_occasion(name)]
    for name in stamps + counters:
        if (times := _seconds(table[name])) is not None:
            n_pairs = len(pd.DataFrame({"entity": codes, "time": times}).dropna().drop_duplicates())
            if n_pairs > (1.1 * (codes.max() + 1) if name in stamps or is_long else 0.9 * len(codes)):
                return name
    return None


def repeating_keys(table: pd.DataFrame, roles: Mapping[Hashable, str]) -> dict:
    """Return the `key_codes` of each column that may say who or what a row is about, and whose values repeat."""
    keys = {}
    for name, column in table.items():
        if roles[name] == "identifier" or (roles[name] in ("number", "category") and names.is_entity(name)):
            try:
                codes = key_codes(column)
            except TypeError:  # Cells that are lists cannot be keys.
                continue
            sizes = np.bincount(codes[codes >= 0])
            if len(sizes) > 1 and sizes[sizes > 1].sum() >= max(0.3 * len(codes), MIN_ENTITIES):
                keys[name] = codes
    return keys


def _mean_icc(values: pd.DataFrame, codes: np.ndarray) -> float:
    """Return the mean intraclass correlation of the columns, or 0 if chance could give it."""
    rows = np.flatnonzero(codes >= 0)
    rows = rows[np.argsort(codes[rows], kind="stable")][:MAX_TRIED_ROWS]
    correlations = intraclass_correlations(values.iloc[rows], codes[rows])
    # Rows that differ by design, as in their visit number, would count against the others.
    correlations = correlations[correlations["icc"].between(-2 * correlations["error"], 1 - 1e-9)]
    is_clear = (
        len(correlations) and correlations["icc"].mean() > 3 * correlations["error"].mean() / len(correlations) ** 0.25
    )
    return float(correlations["icc"].mean()) if is_clear else 0.0


@dataclass(frozen=True)
class Entities:
    """The columns that say whom a row is about, and when. No value of either is kept."""

    column: Hashable
    time: Hashable | None
    is_given: bool

    @classmethod
    def given(cls, table: pd.DataFrame, name: Hashable, roles: Mapping[Hashable, str], is_long: bool) -> Self:
        columns = require_columns([name] if isinstance(name, Hashable) else name, table.columns, "entity")
        if len(columns) != 1:
            raise InputError("entity names one column. If several make up the key, join them into one.")
        codes = _entity_codes(key_codes(table[columns[0]]))
        time = _time_column(table.drop(columns=columns), codes, roles, is_long)
        return cls(columns[0], time, is_given=True)

    @classmethod
    def evident(
        cls,
        table: pd.DataFrame,
        keys: Mapping[Hashable, np.ndarray],
        values: pd.DataFrame,
        roles: Mapping[Hashable, str],
        is_long: bool,
    ) -> Self | None:
        """Return the entities of the key whose rows are most alike in the numeric `values`, if that is clear."""
        values = values.iloc[:, :MAX_TRIED_COLUMNS]
        likeness = {
            name: _mean_icc(values.drop(columns=[name], errors="ignore"), codes)
            for name, codes in keys.items()
            if codes.max() + 1 >= MIN_ENTITIES
        }
        best = max(likeness, key=lambda name: round(likeness[name], 6), default=None)
        if best is None or likeness[best] < MIN_LIKENESS:
            return None
        time = _time_column(table.drop(columns=[best]), _entity_codes(keys[best]), roles, is_long)
        return cls(best, time, is_given=False)

    @property
    def noun(self) -> str:
        return names.entity_noun(self.column)

    def codes(self, table: pd.DataFrame) -> np.ndarray:
        """Return each row's entity, numbered from 0. Without the column, each row is an entity by itself."""
        column = find_column(self.column, table.columns)
        return np.arange(len(table)) if column is None else _entity_codes(key_codes(table[column]))

    def are_numbered_by(self, table: pd.DataFrame, name: Hashable) -> bool:
        """Whether a column has the same few values for all entities, and hardly ever one twice for the same entity."""
        pairs = pd.DataFrame({"entity": self.codes(table), "number": key_codes(table[name])})
        return bool(pairs.duplicated().mean() < 0.1 and pairs["number"].nunique() < len(table) / 5)

    def occasions(self, table: pd.DataFrame) -> Occasions:
        """Return each row's entity and time.

        If no time was fitted, an entity's rows are one step apart. If the table lacks the fitted column, all times are
        0. A row whose time is empty takes that of its entity's previous row, or else of the next.
        """
        entity = self.codes(table)
        column = None if self.time is None else find_column(self.time, table.columns)
        if self.time is None:
            times = pd.Series(entity).groupby(entity).cumcount().to_numpy(float)
        elif column is None:
            times = np.zeros(len(table))
        else:
            times = as_seconds(read_times(table[column]))
            if np.isnan(times).any():
                times = pd.Series(times).groupby(entity).ffill().groupby(entity).bfill().fillna(0).to_numpy()
        return Occasions(entity, times, is_trusted=np.ones(len(table), bool))
