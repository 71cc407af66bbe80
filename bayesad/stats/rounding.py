"""The step to which a column is rounded, from its ties or from the digits of its values."""

import math
from fractions import Fraction

import numpy as np

from bayesad.randomness import sample_rows

# A step is accepted if it divides this share of a sample of the values. The other values may be errors.
MIN_SHARE = 0.85
SAMPLE_ROWS = 500


def _divides_most(steps: np.ndarray, values: np.ndarray) -> np.ndarray:
    multiples = values / steps[:, None]
    return (np.abs(multiples - multiples.round()) < 1e-6).mean(axis=1) >= MIN_SHARE


def rounding_step(values: np.ndarray) -> float:
    """Return the median gap between neighbouring values that repeat, or 0 for a column that is not rounded."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 2 or len(distinct) > 0.8 * len(values):
        return 0.0
    support = np.minimum(counts[:-1], counts[1:])
    return float(np.quantile(np.diff(distinct), 0.5, weights=support, method="inverted_cdf"))


def resolution(values: np.ndarray) -> float:
    """Return the power of ten to which most values are written, or 0 if it is over five digits below their spread."""
    low, high = np.quantile(values, [0.1, 0.9], method="nearest")
    size = (high - low) or abs(high) or 1.0
    steps = 10.0 ** (np.floor(np.log10(size)) - np.arange(6))
    if high == low:
        steps = steps[steps <= 1] if steps[-1] <= 1 else steps[-1:]
    is_step = _divides_most(steps, values[sample_rows(len(values), SAMPLE_ROWS)])
    return float(steps[is_step.argmax()]) if is_step.any() else 0.0


def grid_step(values: np.ndarray) -> float:
    """Return the largest step of which most values are multiples, or 0.

    Unlike `resolution`, it follows a change of units.
    """
    values = values[sample_rows(len(values), SAMPLE_ROWS)]
    distinct = np.unique(values)
    if len(distinct) < 3:
        return resolution(values)
    low, high = np.quantile(values, [0.1, 0.9], method="nearest")
    finest = 3e-6 * ((high - low) or np.ptp(distinct))
    largest = 0.0
    # Euclid's algorithm runs on neighbours in three places, since one wrong value would spoil it.
    for start in np.unique((np.array([0.25, 0.5, 0.75]) * max(len(distinct) - 4, 0)).astype(int)):
        gaps = np.diff(distinct[start : start + 4])
        ratios = [Fraction(ratio).limit_denominator(100_000) for ratio in gaps / gaps[0]]
        steps = gaps[0] / math.lcm(*(ratio.denominator for ratio in ratios)) / np.arange(1, 11)
        steps = steps[steps >= finest]
        if not len(steps):
            continue
        # Longer spans settle a step's last digits, which its large multiples depend on.
        for span in high - low, max(abs(low), abs(high)):
            counts = np.round(span / steps)
            steps = np.where(counts > 0, span / np.maximum(counts, 1), steps)
        largest = max(largest, steps[_divides_most(steps, values)].max(initial=0))
    return float(largest)
