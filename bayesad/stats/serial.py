"""Dependence between neighbouring rows."""

import numpy as np
import pandas as pd

MAX_ROWS = 20_000


def rank_autocorrelations(values: np.ndarray, lag: int = 1) -> np.ndarray:
    """Return each column's rank autocorrelation at `lag`, over the first rows. A constant column gives 0."""
    ranks = pd.DataFrame(values[:MAX_ROWS]).rank().to_numpy()
    ranks = np.nan_to_num(ranks - (np.isfinite(ranks).sum(axis=0) + 1) / 2)
    return (ranks[lag:] * ranks[:-lag]).sum(axis=0) / np.maximum((ranks**2).sum(axis=0), 1e-9)


def wandering_columns(values: np.ndarray) -> np.ndarray:
    """Return the columns that stay near their last value, as a slow sensor does. Sorted columns do not count."""
    if len(values) < 50:
        return np.empty(0, int)
    at_lag_1 = rank_autocorrelations(values)
    at_lag_5 = rank_autocorrelations(values, 5)
    changes = np.diff(values[:MAX_ROWS], axis=0)
    goes_both_ways = np.minimum((changes > 0).sum(axis=0), (changes < 0).sum(axis=0)) > 0.02 * len(changes)
    return np.flatnonzero((at_lag_1 > 0.6) & (1 - at_lag_1 < 0.6 * (1 - at_lag_5)) & goes_both_ways)
