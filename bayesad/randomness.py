"""Random generators from a `random_state` setting, and random samples of rows."""

import numpy as np

from bayesad.errors import InputError

type Seed = int | np.random.Generator | np.random.RandomState | None


def generator(seed: Seed) -> np.random.Generator:
    if isinstance(seed, np.random.RandomState):
        seed = seed.randint(2**31)
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise InputError(f"The seed must be a whole number from 0 up, or a NumPy generator, not {seed!r}.") from error


def sample_rows(n_rows: int, most: int, rng: np.random.Generator | None = None) -> np.ndarray:
    """Return the sorted positions of a random sample of at most `most` rows, without replacement."""
    if n_rows <= most:
        return np.arange(n_rows)
    return np.sort((rng or np.random.default_rng(0)).choice(n_rows, most, replace=False))
