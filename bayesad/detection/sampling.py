"""The sample that stands for a large table. It is the same whether the table is in memory or in partitions."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from bayesad.files.frames import find_column
from bayesad.files.parsing.numbers import as_text, is_empty
from bayesad.tables.panel.entities import MIN_ENTITIES

SAMPLE_ROWS = 100_000
# Rows are taken in runs of this length, which keep the dependence between neighbours.
RUN_ROWS = 50


def in_runs(positions: np.ndarray, n_rows: int) -> np.ndarray:
    """Mark the positions in a stratified sample, which takes one run of rows from each equal stretch of the table."""
    if n_rows <= SAMPLE_ROWS:
        return np.ones(len(positions), bool)
    edges = np.linspace(0, n_rows, SAMPLE_ROWS // RUN_ROWS + 1).astype(np.int64)
    starts = np.random.default_rng(0).integers(edges[:-1], edges[1:] - RUN_ROWS + 1)
    offsets = positions - starts[np.searchsorted(edges, positions, "right") - 1]
    return (offsets >= 0) & (offsets < RUN_ROWS)


def entity_hashes(table: pd.DataFrame, positions: np.ndarray, keys: Sequence[Hashable]) -> np.ndarray:
    """Return a hash of each row's entity or specimen, as `key_codes` tells them apart, or else of its position."""
    hashes = np.zeros(len(table), np.uint64)
    has_key = np.zeros(len(table), bool)
    names = [find_column(key, table.columns) for key in keys]
    for name in [] if None in names else names:
        codes, distinct = pd.factorize(table[name], use_na_sentinel=False)
        # Whole numbers are floats in a partition that has an empty cell.
        text = as_text(pd.Series(distinct)).str.lower().str.removesuffix(".0")
        hashes = 31 * hashes + pd.util.hash_array(text.to_numpy(object))[codes]
        has_key |= ~is_empty(text)[codes]
    return np.where(has_key, hashes, pd.util.hash_array(positions))


def of_sampled_entity(hashes: np.ndarray, n_rows: int) -> np.ndarray:
    """Mark the rows whose entity is in the sample, which takes the lowest hashes."""
    return hashes / 2**64 <= SAMPLE_ROWS / max(n_rows, 1)


def is_sampled(table: pd.DataFrame, keys: Sequence[Hashable]) -> np.ndarray:
    """Mark the sampled rows: whole entities, or runs if there are none or they are so large that few would be taken."""
    positions = np.arange(len(table))
    if keys and len(table) > SAMPLE_ROWS:
        hashes = entity_hashes(table, positions, keys)
        is_taken = of_sampled_entity(hashes, len(table))
        if len(np.unique(hashes[is_taken])) >= MIN_ENTITIES:
            return is_taken
    return in_runs(positions, len(table))
