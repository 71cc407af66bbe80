"""What the checks share: their level, and the arrays that they take."""

import numpy as np
from numpy.typing import ArrayLike

from bayesad.errors import InputError

# Every test has this false alarm rate, and must also find a departure large enough to matter.
LEVEL = 0.01
MIN_ROWS = 20


def present(values: ArrayLike) -> np.ndarray:
    values = np.asarray(values, float).ravel()
    return values[~np.isnan(values)]


def as_columns(values: ArrayLike) -> np.ndarray:
    """(n,) or (n, d) numbers as an (n, d) array."""
    values = np.asarray(values, float)
    return values if values.ndim == 2 else values.reshape(-1, 1)


def shares(name: str, values: ArrayLike) -> np.ndarray:
    """The values as a flat array, checked to lie between 0 and 1 where they are not NaN."""
    values = np.asarray(values, float).ravel()
    if len(odd := values[(values < 0) | (values > 1)]):
        raise InputError(f"{name} must lie between 0 and 1, and one is {odd[0]:g}.")
    return values


def effective_size(n: int, reference_size: int | None) -> float:
    """What a sample is worth when it is compared with another, and not with a known law."""
    return n if reference_size is None else n * reference_size / (n + reference_size)
