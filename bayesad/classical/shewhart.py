"""Shewhart's charts, the CUSUM and the EWMA on arrays, as Montgomery's textbook has them."""

from functools import cache
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import gammaln, ndtr

SIGMAS = 3.0
# The textbook's CUSUM has this reference value and decision interval, in deviations.
CUSUM_SLACK = 0.5
CUSUM_LIMIT = 5.0
EWMA_WEIGHT = 0.2
# Nelson's power makes exponential times nearly normal.
NELSON_POWER = 1 / 3.6


class Plotted(NamedTuple):
    """A chart's (n,) statistic, centre line and limits. `z` is the statistic in deviations, if run rules apply."""

    value: np.ndarray
    centre: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    z: np.ndarray | None = None

    @classmethod
    def about(
        cls,
        value: np.ndarray,
        centre: np.ndarray | float,
        deviation: np.ndarray | float,
        least: float = -np.inf,
        most: np.ndarray | float = np.inf,
    ) -> Self:
        """Set limits three deviations from the centre, within the `least` and `most` that the statistic can be."""
        centres = np.broadcast_to(centre, value.shape)
        lower = np.maximum(centres - SIGMAS * deviation, least)
        upper = np.minimum(centres + SIGMAS * deviation, most)
        with np.errstate(divide="ignore", invalid="ignore"):  # A history with no defect has no deviation.
            return cls(value, centres, lower, upper, (value - centres) / deviation)

    @property
    def is_beyond(self) -> np.ndarray:
        return (self.value < self.lower) | (self.value > self.upper)


@cache
def range_moments(n: int) -> tuple[float, float]:
    """Return d2 and d3, the mean and deviation of the range of n standard normal values, rounded as in tables."""
    grid, step = np.linspace(-8, 8, 321, retstep=True)
    below = ndtr(grid)
    mean = step * np.sum(1 - below**n - (1 - below) ** n)
    # The range's square is twice the area of the pairs x < y that lie between the least value and the greatest.
    spans = 1 - below**n - (1 - below[:, None]) ** n + np.maximum(below - below[:, None], 0) ** n
    square = step**2 * (2 * np.triu(spans, 1).sum() + np.trace(spans))
    return round(float(mean), 3), round(float(np.sqrt(square - mean**2)), 3)


def spread_moments(sizes: np.ndarray, is_range: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and deviation of each subgroup's range or standard deviation, in units of σ; NaN for size 1."""
    usable = np.where(sizes > 1, sizes, np.nan)
    if not is_range:
        c4 = np.sqrt(2 / (usable - 1)) * np.exp(gammaln(usable / 2) - gammaln((usable - 1) / 2))
        return c4, np.sqrt(1 - c4**2)
    distinct, places = np.unique(sizes, return_inverse=True)
    moments = np.array([range_moments(int(size)) if size > 1 else (np.nan, np.nan) for size in distinct])
    return moments[places, 0], moments[places, 1]


def moving_ranges(values: np.ndarray) -> np.ndarray:
    return np.abs(np.diff(values, prepend=np.nan))


def within_deviation(spreads: np.ndarray, sizes: np.ndarray, is_range: bool) -> float:
    """Estimate σ from ranges or standard deviations, as R̄/d2 or s̄/c4. Moving ranges are ranges of size 2."""
    return float(np.nanmean(spreads / spread_moments(sizes, is_range)[0]))


def spread_chart(spreads: np.ndarray, sizes: np.ndarray, sigma: float, is_range: bool) -> Plotted:
    """Return the R, S or moving range chart."""
    mean, deviation = spread_moments(sizes, is_range)
    return Plotted.about(spreads, sigma * mean, sigma * deviation, least=0)._replace(z=None)


def cumulative_sums(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the upper and the lower tabular CUSUM of standardised values. The lower one is negative."""

    def upper_sum(steps: np.ndarray) -> np.ndarray:
        # Page's recursion equals the running total less its lowest value so far.
        totals = np.cumsum(steps - CUSUM_SLACK)
        return totals - np.minimum(np.minimum.accumulate(totals), 0)

    return upper_sum(z), -upper_sum(-z)


def cusum_chart(z: np.ndarray) -> Plotted:
    """Chart whichever of the two sums is farther from 0."""
    upper, lower = cumulative_sums(z)
    return Plotted.about(np.where(upper >= -lower, upper, lower), 0.0, CUSUM_LIMIT / SIGMAS)._replace(z=None)


def ewma_chart(values: np.ndarray, centre: float, deviations: np.ndarray) -> Plotted:
    """Chart the exponentially weighted moving average, which starts at the centre, with its exact limits."""

    def smoothed(terms: np.ndarray, start: float, weight: float) -> np.ndarray:
        return pd.Series(np.r_[start, terms]).ewm(alpha=weight, adjust=False).mean().to_numpy()[1:]

    squared_weight = 1 - (1 - EWMA_WEIGHT) ** 2
    variances = EWMA_WEIGHT**2 / squared_weight * smoothed(deviations**2, 0.0, squared_weight)
    return Plotted.about(smoothed(values, centre, EWMA_WEIGHT), centre, np.sqrt(variances))._replace(z=None)


def time_chart(times: np.ndarray, centre: float, sigma: float) -> Plotted:
    """Return the t chart: an individuals chart of the times to Nelson's power, brought back to their units."""
    powered = Plotted.about(times**NELSON_POWER, centre, sigma, least=0)
    middle, lower, upper = np.array([powered.centre, powered.lower, powered.upper]) ** (1 / NELSON_POWER)
    return Plotted(times, middle, lower, upper, powered.z)
