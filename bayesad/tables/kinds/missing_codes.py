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
    """Return a column's evident missing-value code, or None.

    That is a run of nines which fills many cells, and lies more than twice as far from the other values as they spread.
    """
    values = values[~np.isnan(values)]
    if not len(values):
        return None
    for extreme in values.min(), values.max():
        if (
            abs(extreme) > 9
            and is_code(extreme)
            and np.count_nonzero(values == extreme) >= max(CONVENTION * len(values), 5)
        ):
            others = values[values != extreme]
            low, high = np.quantile(others, [0.02, 0.98]) if len(others) else (0, 0)
            if 0 < high - low < min(abs(extreme - low), abs(extreme - high)) / 2:
                return float(extreme)
    return None
