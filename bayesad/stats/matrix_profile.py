"""The matrix profile: each stretch's z-normalised distance from its nearest match (Zhu and others, 2016).

Libraries that offer it compile their code anew in every process, which takes far longer than the work.
"""

import numpy as np

from bayesad.compiling import vectorised_finite
from bayesad.workers import run_tasks

# Diagonals are taken in bands that fit the processor's cache, and the bands are dealt out to tasks.
BAND = 1024
TASKS = 8
# Products are updated along a diagonal, so the rounding error of a wilder value would spoil all that follow it.
MAX_SIZE = 1e5


@vectorised_finite
def _best_correlations(
    values: np.ndarray, means: np.ndarray, inverse_norms: np.ndarray, penalties: np.ndarray, lags: np.ndarray, band: int
) -> np.ndarray:
    """Return each stretch's highest correlation with another, over the bands of diagonals that start at `lags`."""
    n = len(means)
    size = len(values) - len(means) + 1
    best = np.full(n, -9.0)
    steps = np.zeros(n)
    sums = np.zeros(n)
    for i in range(1, n):
        steps[i] = (values[i + size - 1] - values[i - 1]) / 2
        sums[i] = values[i + size - 1] - means[i] + values[i - 1] - means[i - 1]
    for lag in lags:
        products = np.zeros(min(band, n - lag))
        for k in range(len(products)):
            for t in range(size):
                products[k] += (values[t] - means[0]) * (values[lag + k + t] - means[lag + k])
        for i in range(n - lag):
            j = i + lag
            step = steps[i]
            total = sums[i]
            inverse = inverse_norms[i]
            penalty = penalties[i]
            top = best[i]
            their_steps = steps[j:]
            their_sums = sums[j:]
            their_best = best[j:]
            their_inverses = inverse_norms[j:]
            their_penalties = penalties[j:]
            for k in range(min(band, n - j)):
                products[k] += step * their_sums[k] + total * their_steps[k]
                correlation = products[k] * inverse * their_inverses[k] - penalty - their_penalties[k]
                their_best[k] = max(their_best[k], correlation)
                top = max(top, correlation)
            best[i] = top
    return best


def matrix_profile(values: np.ndarray, size: int, is_left_out: np.ndarray) -> np.ndarray:
    """Return the matrix profile of a series whose spread is about 1, for stretches of `size` values.

    A match must start over a quarter of a stretch away. A stretch that has a NaN, is left out or has no match gets NaN.
    """
    values = np.clip(values, -MAX_SIZE, MAX_SIZE)
    filled = np.nan_to_num(values)
    stretches = np.lib.stride_tricks.sliding_window_view(values, size)
    step = max(2**20 // size, 1)
    starts = range(0, len(stretches), step)
    norms = np.concatenate([stretches[start : start + step].std(axis=1) for start in starts]) * np.sqrt(size)
    is_used = (norms > 0) & ~is_left_out
    means = np.convolve(filled, np.full(size, 1 / size), "valid")
    inverse_norms = is_used / np.where(is_used, norms, 1)
    # The penalty puts every correlation with an unused stretch below -2.
    penalties = 4.0 * ~is_used
    lags = np.arange(-(-size // 4) + 1, len(means), BAND)

    def best_in(task: int) -> np.ndarray:
        return _best_correlations(filled, means, inverse_norms, penalties, lags[task::TASKS].copy(), BAND)

    best = np.max(run_tasks(best_in, range(TASKS), -1, "Discords"), axis=0)
    return np.where(best > -2, np.sqrt(2 * size * np.maximum(1 - best, 0)), np.nan)
