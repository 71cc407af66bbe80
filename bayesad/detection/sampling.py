"""The sample that stands for a large table. It is the same whether the table is in memory or in partitions."""

import numpy as np
import pandas as pd

from bayesad.files.frames import find_column
from bayesad.files.parsing.numbers import as_text, is_empty
from bayesad.tables.panel.entities import MIN_ENTITIES, Entities

# Rows are taken in runs, which keep the dependence between neighbours.
SAMPLE_ROWS = 100_000
RUN_ROWS = 50


def in_runs(positions: np.ndarray, n_rows: int) -> np.ndarray:
    """Which positions lie in the runs, of which each equal stretch of the table has one."""
    if n_rows <= SAMPLE_ROWS:
        return np.ones(len(positions), bool)
    edges = np.linspace(0, n_rows, SAMPLE_ROWS // RUN_ROWS + 1).astype(np.int64)
    starts = np.random.default_rng(0).integers(edges[:-1], edges[1:] - RUN_ROWS + 1)
    offsets = positions - starts[np.searchsorted(edges, positions, "right") - 1]
    return (offsets >= 0) & (offsets < RUN_ROWS)


def entity_hashes(table: pd.DataFrame, positions: np.ndarray, entities: Entities | None) -> np.ndarray:
    """A number that a row shares with the others of its entity, as they are told by `key_codes`."""
    hashes = pd.util.hash_array(positions)
    if entities is None or (name := find_column(entities.column, table.columns)) is None:
        return hashes
    codes, distinct = pd.factorize(table[name], use_na_sentinel=False)
    # Whole numbers are floats in a partition that has an empty cell.
    text = as_text(pd.Series(distinct)).str.lower().str.removesuffix(".0")
    return np.where(is_empty(text)[codes], hashes, pd.util.hash_array(text.to_numpy(object))[codes])


def of_sampled_entity(hashes: np.ndarray, n_rows: int) -> np.ndarray:
    return hashes / 2**64 <= SAMPLE_ROWS / max(n_rows, 1)


def is_sampled(table: pd.DataFrame, entities: Entities | None) -> np.ndarray:
    """Whole entities, unless they are so large that few would be taken."""
    positions = np.arange(len(table))
    if entities and len(table) > SAMPLE_ROWS:
        hashes = entity_hashes(table, positions, entities)
        if len(np.unique(hashes[is_taken := of_sampled_entity(hashes, len(table))])) >= MIN_ENTITIES:
            return is_taken
    return in_runs(positions, len(table))
