"""A Dask DataFrame whose rows know their positions, and whose entities each lie in one partition."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd

from bayesad.detection.sampling import SAMPLE_ROWS, entity_hashes, in_runs, of_sampled_entity
from bayesad.errors import InputError
from bayesad.files.parsing.numbers import as_text, is_empty
from bayesad.tables.labels import labels_by_position, read_labels
from bayesad.tables.panel.entities import MIN_ENTITIES
from bayesad.workers import announce, at_most_jobs

POSITION = "__position__"
KEY = "__entity__"
INDEX = "__index__"
MAX_LABELS = 1_000_000


def is_partitioned(table: object) -> bool:
    return type(table).__module__.startswith("dask.dataframe")


def positions_of(part: pd.DataFrame) -> np.ndarray:
    return part[POSITION].to_numpy(np.int64)


def _on_one_thread(part: pd.DataFrame, *arguments: Any, function: Callable[..., Any]) -> Any:
    """Call a function for a Dask task. Dask already keeps every core busy."""
    with at_most_jobs(1):
        return function(part, *arguments)


def _shared(arguments: tuple[Any, ...]) -> list[Any]:
    """Make each argument one node of Dask's graph, so that it is not copied into every task."""
    import dask

    return [dask.delayed(argument, traverse=False) for argument in arguments]


def _numbered(part: pd.DataFrame, starts: np.ndarray, partition_info: dict | None = None) -> pd.DataFrame:
    return part.assign(**{POSITION: starts[partition_info["number"] if partition_info else 0] + np.arange(len(part))})


def _keyed(part: pd.DataFrame, keys: tuple[Hashable, ...]) -> pd.DataFrame:
    return part.assign(**{KEY: entity_hashes(part, positions_of(part), keys)})


def _sorted(part: pd.DataFrame) -> pd.DataFrame:
    return part.drop(columns=KEY).sort_values(POSITION)


def _with_index(part: pd.DataFrame) -> pd.DataFrame:
    return part.assign(**{INDEX: part.index})


def _by_index(part: pd.DataFrame, name: Any) -> pd.DataFrame:
    return part.sort_index().set_index(INDEX).rename_axis(name)


def _filled(part: pd.DataFrame) -> pd.DataFrame:
    return part[~is_empty(as_text(part.iloc[:, 0]))]


def _check_label_count(n_labels: int) -> None:
    if n_labels > MAX_LABELS:
        raise InputError(f"A Dask table takes at most {MAX_LABELS:,} labels. Leave the other rows' empty.")


@dataclass(frozen=True)
class Partitions:
    """A Dask `table`. `starts` has the position of each partition's first row, and then the number of rows.

    `keys` are those of its `Structure`. The specimens of a long table without entities count as entities here.
    """

    table: Any
    starts: np.ndarray
    keys: tuple[Hashable, ...] = ()

    @classmethod
    def of(cls, table: Any) -> "Partitions":
        return cls(table, np.r_[0, np.cumsum(table.map_partitions(len).compute())].astype(np.int64))

    def __len__(self) -> int:
        return int(self.starts[-1])

    @cached_property
    def numbered(self) -> Any:
        """The table with a column of the rows' positions."""
        return self.table.map_partitions(_numbered, self.starts, meta=_numbered(self.table._meta, self.starts))

    @cached_property
    def grouped(self) -> Any:
        """`numbered`, with each entity's rows together and in their order."""
        if not self.keys:
            return self.numbered
        keyed = self.numbered.map_partitions(_keyed, self.keys, meta=_keyed(self.numbered._meta, self.keys))
        return keyed.shuffle(KEY).map_partitions(_sorted, meta=self.numbered._meta)

    def mapped(self, function: Callable[..., pd.DataFrame], *arguments: Any) -> Any:
        """Return the lazy table of `function(partition, *arguments)`, in the partitions and the order of the input.

        The function is given the partitions of `grouped`, and must keep their column of positions.
        """
        import dask.dataframe as dd

        shared = _shared(arguments)
        example = function(self.grouped._meta, *arguments)
        answers = self.grouped.map_partitions(_on_one_thread, *shared, function=function, meta=example)
        meta = answers._meta.drop(columns=POSITION)
        if not self.keys or not len(self):
            return answers.drop(columns=POSITION)
        divisions = np.unique(self.starts).tolist()
        indexed = answers.map_partitions(_with_index, meta=_with_index(answers._meta))
        ordered = indexed.set_index(POSITION, divisions=divisions)
        parts = ordered.map_partitions(_by_index, meta.index.name, meta=meta, clear_divisions=True).to_delayed()
        input_divisions = self.table.divisions if len(parts) == self.table.npartitions else None
        return dd.from_delayed(parts, meta, input_divisions, verify_meta=False)

    def each(self, function: Callable[..., Any], *arguments: Any, is_grouped: bool = True) -> list:
        """Compute `function(partition, *arguments)` for every partition."""
        import dask

        shared = _shared(arguments)
        parts = (self.grouped if is_grouped else self.numbered).to_delayed()
        announce("Reading every partition")
        task = dask.delayed(partial(_on_one_thread, function=function))
        # Dask's dashboard and errors show a task by this name.
        name = f"{function.__name__}-{uuid4().hex}"
        return list(dask.compute(*(task(part, *shared, dask_key_name=(name, k)) for k, part in enumerate(parts))))

    def where(self, select: Callable[[pd.DataFrame], Any], is_grouped: bool = False) -> pd.DataFrame:
        """Return the rows that `select` marks, in memory and in order."""
        return pd.concat(self.each(lambda part: part[select(part)], is_grouped=is_grouped)).sort_values(POSITION)

    def in_sample(self, part: pd.DataFrame) -> np.ndarray:
        if not self.keys:
            return in_runs(positions_of(part), len(self))
        return of_sampled_entity(entity_hashes(part, positions_of(part), self.keys), len(self))

    def excerpt(self, positions: np.ndarray, with_sample: bool) -> pd.DataFrame:
        """Return the rows at some positions, the other rows of their entities, and optionally the sample."""
        # The tasks must not hold the table.
        without_table = Partitions(None, self.starts, self.keys)
        keys = self.keys

        def select(part: pd.DataFrame) -> np.ndarray:
            is_wanted = np.isin(positions_of(part), positions)
            if keys and is_wanted.any():
                hashes = entity_hashes(part, positions_of(part), keys)
                is_wanted = np.isin(hashes, hashes[is_wanted])
            return is_wanted | (with_sample and without_table.in_sample(part))

        return self.where(select, is_grouped=bool(len(positions)))

    def has_enough_entities(self, excerpt: pd.DataFrame) -> bool:
        hashes = entity_hashes(excerpt, positions_of(excerpt), self.keys)[self.in_sample(excerpt)]
        return len(self) <= SAMPLE_ROWS or len(np.unique(hashes)) >= MIN_ENTITIES

    def filled(self, column: Any) -> pd.Series:
        """Return the cells of a Dask Series that are not empty, indexed by position."""
        cells = Partitions.of(column.to_frame())
        if len(cells) != len(self):
            raise InputError(f"labels has {len(cells):,} rows and the table {len(self):,}. Give one for each row.")
        _check_label_count(sum(cells.each(lambda part: len(_filled(part)))))
        return pd.concat(cells.each(_filled)).set_index(POSITION).iloc[:, 0]

    def labels(self, given: Any) -> pd.Series:
        """Return the labels that are known, indexed by position."""
        if given is None:
            return pd.Series([], pd.Index([], np.int64), float)
        if is_partitioned(given):
            cells = self.filled(given)
            known = pd.Series(read_labels(cells), cells.index)
        elif isinstance(given, Mapping | pd.Series):
            given = pd.Series(given, dtype=object).dropna()
            named = given.index
            _check_label_count(len(named))
            rows = self.where(lambda part: part.index.isin(named))
            known = pd.Series(labels_by_position(given, rows.index), positions_of(rows))
        else:
            known = pd.Series(labels_by_position(given, pd.RangeIndex(len(self))))
        _check_label_count(known.count())
        return known.dropna()
