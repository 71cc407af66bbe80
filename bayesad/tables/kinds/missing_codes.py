"""Numbers that stand for a missing value."""

import numpy as np

from bayesad.compiling import compiled, innermost

# A code in fewer rows than this share is left to be flagged as an error. In more, it is the table's convention.
CONVENTION = 0.1


@innermost
def is_one_code(value: float) -> bool:
    """Whether a value is -1, -9 or a longer run of nines, which commonly stand for a missing one."""
    nines = 99.0
    while nines < abs(value) and nines < 1e15:
        nines = 10 * nines + 9
    return abs(value) == nines or value == -1 or value == -9


@compiled
def _are_codes(values: np.ndarray) -> np.ndarray:
    return np.array([is_one_code(value) for value in values], np.bool_)


def is_code(values: np.ndarray) -> np.ndarray:
    return _are_codes(np.ravel(values).astype(float)).reshape(np.shape(values))


def missing_code(values: np.ndarray) -> float | None:
    """A run of nines that fills many cells of a column, and lies farther from the other values than they spread."""
    if not len(values := values[~np.isnan(values)]):
        return None
    for end in values.min(), values.max():
        if abs(end) > 9 and is_code(end) and np.count_nonzero(values == end) >= max(CONVENTION * len(values), 5):
            others = values[values != end]
            low, high = np.quantile(others, [0.02, 0.98]) if len(others) else (0, 0)
            if 0 < high - low < min(abs(end - low), abs(end - high)) / 2:
                return float(end)
    return None
