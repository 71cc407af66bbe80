"""Measures of spread that outliers and ties do not distort."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from scipy.special import ndtri

from bayesad.randomness import sample_rows

# The median absolute value of a standard normal variable.
NORMAL_QUARTILE = 0.6745
# With this tuning constant, Tukey's bisquare gives a scale that breaks down at 50%.
S_TUNING = 1.548


def robust_scale(values: np.ndarray) -> float:
    """A standard deviation that far values cannot inflate: they are pulled in to a fence around the central 80%."""
    low, high = np.quantile(values, [0.1, 0.9])
    if high == low:
        departures = np.abs(values[values != low] - low)
        width = np.median(departures) if len(departures) else 0.0
    else:
        width = high - low
    if width == 0:
        return 0.0
    return float(width * np.clip((values - low) / width, -2, 3).std())


def rounding_step(values: np.ndarray) -> float:
    """The usual gap between neighbouring values where those repeat, or 0 for a column that is not rounded."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 2 or len(distinct) > 0.8 * len(values):
        return 0.0
    support = np.minimum(counts[:-1], counts[1:])
    return float(np.quantile(np.diff(distinct), 0.5, weights=support, method="inverted_cdf"))


def resolution(values: np.ndarray) -> float:
    """The power of ten to which most of the values are written, or 0 if they have over five digits of their spread."""
    low, high = np.quantile(values, [0.1, 0.9], method="nearest")
    size = (high - low) or abs(high) or 1.0
    steps = 10.0 ** (np.floor(np.log10(size)) - np.arange(6))
    if high == low:
        steps = steps[steps <= 1] if steps[-1] <= 1 else steps[-1:]
    multiples = values[sample_rows(len(values), 500)] / steps[:, None]
    is_step = (np.abs(multiples - multiples.round()) < 1e-6).mean(axis=1) >= 0.85
    return float(steps[is_step.argmax()] * is_step.any())


def grid_step(values: np.ndarray) -> float:
    """The largest step of which most values are multiples, or 0. Unlike `resolution`, it follows a change of units."""
    values = values[sample_rows(len(values), 500)]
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
        if not len(steps := steps[steps >= finest]):
            continue
        # Longer spans settle a step's last digits, which its large multiples depend on.
        for span in high - low, max(abs(low), abs(high)):
            counts = np.round(span / steps)
            steps = np.where(counts > 0, span / np.maximum(counts, 1), steps)
        multiples = values / steps[:, None]
        is_step = (np.abs(multiples - multiples.round()) < 1e-6).mean(axis=1) >= 0.85
        largest = max(largest, steps[is_step].max(initial=0))
    return float(largest)


def median_absolute(residuals: np.ndarray) -> np.ndarray:
    """Return the median absolute value along the first axis. It withstands up to half of the rows being outliers."""
    return np.median(np.abs(residuals), axis=0)


def core_spread(scaled: np.ndarray) -> float:
    """Return the standard deviation that the median absolute value of a scaled column implies, up to 1."""
    return float(min(median_absolute(scaled) / NORMAL_QUARTILE, 1)) or 1.0


def quantile_scale(values: np.ndarray, tail: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the median of each of d columns, and the standard deviation that its central range implies.

    The range leaves out the share `tail` at each end, which is therefore the breakdown point. NaN is skipped.
    """
    low, median, high = column_quantiles(values, [tail, 0.5, 1 - tail])
    return median, (high - low) / (2 * ndtri(1 - tail))


def m_scale(residuals: np.ndarray, n_coefficients: int) -> float:
    """Return the bisquare M-estimate of scale, allowing for the coefficients that were fitted."""
    squares = (residuals / S_TUNING) ** 2
    share = 0.5 * max(1 - n_coefficients / len(residuals), 0.2)
    variance = upper_median(squares) * (S_TUNING / NORMAL_QUARTILE) ** 2 + 1e-30
    for _ in range(6):
        inside = np.maximum(1 - squares / variance, 0)
        variance = variance * (1 - inside @ (inside * inside) / len(inside)) / share + 1e-30
    return float(np.sqrt(variance))


def upper_median(values: np.ndarray) -> float:
    """Return the higher of the two middle values, which is quicker to find than their mean."""
    return np.partition(values, len(values) // 2)[len(values) // 2]


def trimmed_moments(scaled: np.ndarray, rows: np.ndarray, entity: np.ndarray | None = None) -> np.ndarray:
    """The (3, d) count, mean and variance of each scaled column over the `rows`, with far cells pulled in.

    The rows of an `entity` count as one, and entities of unequal size as Kish's effective number.
    """
    columns = (np.clip(column[rows & ~np.isnan(column)], -3, 3) for column in scaled.T)
    moments = np.reshape([(len(own), own.mean(), own.var()) if len(own) else (0, 0, 0) for own in columns], (-1, 3)).T
    if entity is None or not rows.any():
        return moments
    sizes = np.unique(entity[rows], return_counts=True)[1]
    return moments * [[sizes.sum() / (sizes @ sizes)], [1], [1]]


def column_quantiles(values: np.ndarray, shares: Sequence[float] | np.ndarray) -> np.ndarray:
    """The (shares, d) quantiles of each column's cells that are not NaN. NumPy's would loop over the columns."""
    ordered = np.sort(np.r_[values, np.full((1, values.shape[1]), np.nan)], axis=0)
    places = np.outer(shares, np.maximum(np.count_nonzero(~np.isnan(values), axis=0) - 1, 0))
    low, high = (np.take_along_axis(ordered, own(places).astype(int), axis=0) for own in (np.floor, np.ceil))
    return low + places % 1 * (high - low)
