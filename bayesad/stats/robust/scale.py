"""Estimates of scale that outliers and ties do not distort. They differ in their breakdown points and their cost."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from bayesad.workers import CHUNK_ROWS

# The median absolute value of a standard normal variable.
NORMAL_QUARTILE = 0.6745
# With this tuning constant, Tukey's bisquare gives a scale that breaks down at 50%.
S_TUNING = 1.548


def winsorised_scale(values: np.ndarray) -> float:
    """Return the standard deviation after far values are pulled in to a fence around the central 80%."""
    low, high = np.quantile(values, [0.1, 0.9])
    if high == low:
        departures = np.abs(values[values != low] - low)
        width = np.median(departures) if len(departures) else 0.0
    else:
        width = high - low
    if width == 0:
        return 0.0
    return float(width * np.clip((values - low) / width, -2, 3).std())


def mad_scale(residuals: np.ndarray, share: float = 0.5) -> np.ndarray:
    """Return the standard deviation that the median absolute residual implies, along the first axis.

    It withstands up to half of the rows being outliers. A higher quantile, `share`, withstands fewer, but still gives a
    scale when half of the residuals are 0.
    """
    return np.quantile(np.abs(residuals), share, axis=0) / ndtri((1 + share) / 2)


def core_spread(scaled: np.ndarray) -> float:
    """Return the `mad_scale` of a scaled column, or 1 if that is 0 or more than 1."""
    return min(float(mad_scale(scaled)), 1.0) or 1.0


def quantile_scale(values: np.ndarray, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the median of each of d columns, and the standard deviation that the range between two quantiles implies.

    NaN is skipped. With `low` at 0.5, only the upper half counts, which suits scores.
    """
    lower, median, upper = column_quantiles(values, [low, 0.5, high])
    return median, (upper - lower) / (ndtri(high) - ndtri(low))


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
    """Return the (3, d) count, mean and variance of each scaled column over the `rows`, with cells clipped at ±3.

    The rows of an `entity` count as one, and entities of unequal size as Kish's effective number.
    """
    sums = np.zeros((3, scaled.shape[1]))
    for start in range(0, len(scaled), CHUNK_ROWS):
        chunk = slice(start, start + CHUNK_ROWS)
        clipped = np.clip(scaled[chunk][rows[chunk]], -3, 3)
        is_empty = np.isnan(clipped)
        clipped[is_empty] = 0
        sums += len(clipped) - is_empty.sum(axis=0), clipped.sum(axis=0), np.einsum("ij,ij->j", clipped, clipped)
    means, squares = sums[1:] / np.maximum(sums[0], 1)
    moments = np.array([sums[0], means, np.maximum(squares - means**2, 0)])
    if entity is None or not rows.any():
        return moments
    sizes = np.unique(entity[rows], return_counts=True)[1]
    return moments * [[sizes.sum() / (sizes @ sizes)], [1], [1]]


def column_quantiles(values: np.ndarray, shares: Sequence[float] | np.ndarray) -> np.ndarray:
    """Return the (shares, d) quantiles of each column, skipping NaN. `np.nanquantile` would loop over the columns."""
    ordered = np.sort(np.r_[values, np.full((1, values.shape[1]), np.nan)], axis=0)
    places = np.outer(shares, np.maximum(np.count_nonzero(~np.isnan(values), axis=0) - 1, 0))
    low = np.take_along_axis(ordered, np.floor(places).astype(int), axis=0)
    high = np.take_along_axis(ordered, np.ceil(places).astype(int), axis=0)
    return low + places % 1 * (high - low)
