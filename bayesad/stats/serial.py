"""Dependence between neighbouring rows."""

import numpy as np
import pandas as pd

MAX_ROWS = 20_000


def rank_autocorrelations(values: np.ndarray, lag: int = 1) -> np.ndarray:
    """The correlation of each column's ranks with those `lag` rows later, over the first rows; 0 for a constant."""
    ranks = pd.DataFrame(values[:MAX_ROWS]).rank().to_numpy()
    ranks = np.nan_to_num(ranks - (np.isfinite(ranks).sum(axis=0) + 1) / 2)
    return (ranks[lag:] * ranks[:-lag]).sum(axis=0) / np.maximum((ranks**2).sum(axis=0), 1e-9)


def wandering_columns(values: np.ndarray) -> np.ndarray:
    """The columns that follow their last value as a slow sensor does, unlike those of a table that is merely sorted."""
    if len(values) < 50:
        return np.empty(0, int)
    near = rank_autocorrelations(values)
    far = rank_autocorrelations(values, 5)
    gaps = np.diff(values[:MAX_ROWS], axis=0)
    turns = np.minimum((gaps > 0).sum(axis=0), (gaps < 0).sum(axis=0)) > 0.02 * len(gaps)
    return np.flatnonzero((near > 0.6) & (1 - near < 0.6 * (1 - far)) & turns)
