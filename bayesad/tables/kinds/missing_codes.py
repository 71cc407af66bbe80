"""Numbers that stand for a missing value."""

import numpy as np

# A code in fewer rows than this share is left to be flagged as an error. In more, it is the table's convention.
CONVENTION = 0.1
# These commonly stand for a missing value: -1, -9, and longer runs of nines with either sign.
CODES = np.array([-1, -9, *(sign * (10**digits - 1) for digits in range(2, 16) for sign in (1, -1))], float)


def is_code(values: np.ndarray) -> np.ndarray:
    return np.isin(values, CODES)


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
