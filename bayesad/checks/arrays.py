"""What the checks share: their level, and the arrays that they take."""

import numpy as np
from numpy.typing import ArrayLike

from bayesad.errors import InputError

# Every test has this false alarm rate, and must also find a departure large enough to matter.
LEVEL = 0.01
MIN_ROWS = 20


def present(values: ArrayLike) -> np.ndarray:
    """Return the values as a flat array without NaN."""
    values = np.asarray(values, float).ravel()
    return values[~np.isnan(values)]


def as_columns(values: ArrayLike) -> np.ndarray:
    """Return (n,) or (n, d) numbers as an (n, d) array."""
    values = np.asarray(values, float)
    return values if values.ndim == 2 else values.reshape(-1, 1)


def shares(name: str, values: ArrayLike) -> np.ndarray:
    """Return the values as a flat array, after checking that those which are not NaN lie between 0 and 1."""
    values = np.asarray(values, float).ravel()
    outside = values[(values < 0) | (values > 1)]
    if len(outside):
        raise InputError(f"{name} must lie between 0 and 1, and one is {outside[0]:g}.")
    return values


def effective_size(n: int, reference_size: int | None) -> float:
    """Return the effective size nm / (n + m) of a two-sample test, or n if the reference is a known distribution."""
    return n if reference_size is None else n * reference_size / (n + reference_size)
