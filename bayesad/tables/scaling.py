"""Robust scales, rounding steps and skew transforms. Each gives the same result in any units."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from bayesad.storage import stored

# Scaled values are capped here, so that their squares and sums stay finite.
FARTHEST = 1e9
# What any other value becomes in a column that was constant.
CONSTANT_BROKEN = 10.0
BENDS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
# A transform must gain this many nats in all, and this many more per row, to be used.
BEND_COST, BEND_COST_PER_ROW = 5.0, 0.02
# It must also suit the bulk alone better than no transform, by this many nats.
BULK_GAIN = 3.0
VALLEY_DEPTH = 2.5
MOST_ROWS_FOR_BEND = 2000
# Values closer than this share of their size differ only by floating-point arithmetic.
SAME_VALUE = 1e-14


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


def _bent(scaled: np.ndarray, bend: float | np.ndarray, knee: float | np.ndarray) -> np.ndarray:
    """A shifted logarithm above `knee`, and a straight line below it."""
    beyond = bend * (scaled - knee)
    return (np.log1p(np.maximum(beyond, 0)) + np.minimum(beyond, 0)) / bend


def _log_slope(scaled: np.ndarray, bend: float | np.ndarray, knee: float | np.ndarray) -> np.ndarray:
    return -np.log1p(np.maximum(bend * (scaled - knee), 0))


def _fit_of_student(values: np.ndarray) -> float:
    """The log-likelihood of a Student-t with 5 degrees of freedom, up to a constant."""
    scale = robust_scale(values)
    return float(-3 * np.log1p(((values - np.median(values)) / scale) ** 2 / 5).sum() - len(values) * np.log(scale))


def _fit_of_bells(candidates: np.ndarray, log_slopes: np.ndarray, stray_density: float) -> np.ndarray:
    """For each transformed copy of a column, the log-likelihood in the original units of a bell plus flat strays.

    Strays are as likely under every transform, so far anomalies do not pass for skew.
    """
    low, centre, high = np.quantile(candidates, [0.2, 0.5, 0.8], axis=1, keepdims=True)
    variance, stray_share = np.maximum((high - low) / 1.7, 1e-3 * candidates.std(axis=1, keepdims=True)) ** 2, 0.1
    least_variance = variance / 4
    for _ in range(8):
        bell = np.exp(log_slopes - 0.5 * (candidates - centre) ** 2 / variance) / np.sqrt(2 * np.pi * variance)
        density = (1 - stray_share) * bell + stray_share * stray_density
        weights = (1 - stray_share) * bell / density
        total = weights.sum(axis=1, keepdims=True)
        centre = (weights * candidates).sum(axis=1, keepdims=True) / total
        variance = np.maximum((weights * (candidates - centre) ** 2).sum(axis=1, keepdims=True) / total, least_variance)
        stray_share = np.clip(1 - total / candidates.shape[1], 1e-3, 0.25)
    return np.log(density).sum(axis=1)


def _has_valley(ordered: np.ndarray) -> bool:
    """Whether some stretch of the column is far thinner than stretches on both sides of it, as between two modes."""
    widths = np.diff(np.quantile(ordered, np.linspace(0.05, 0.95, min(19, 2 + len(ordered) // 20))))
    below, above = np.minimum.accumulate(widths), np.minimum.accumulate(widths[::-1])[::-1]
    usual_gap = np.median(np.diff(np.unique(ordered)))
    return bool((widths > VALLEY_DEPTH * np.maximum(np.maximum(below, above), usual_gap)).any())


def _choose_bend(scaled: np.ndarray) -> tuple[float, float]:
    """The bend and knee with the highest likelihood, Jacobian included, or (0, 0) if none earns its cost."""
    ordered = np.sort(scaled)[:: -(-len(scaled) // MOST_ROWS_FOR_BEND)]
    knee, top = np.quantile(ordered, [0.01, 0.99])
    if len(np.unique(ordered)) <= 10 or top == knee or _has_valley(ordered):
        return 0.0, 0.0
    # A sharper bend than this would only inflate the density of the values tied at the knee.
    sharpest = 1 / np.quantile(ordered[ordered > knee] - knee, 0.05)
    bends = [bend for bend in BENDS if bend <= sharpest]
    candidates = np.array([ordered, *(_bent(ordered, bend, knee) for bend in bends)])
    log_slopes = np.array([np.zeros(len(ordered)), *(_log_slope(ordered, bend, knee) for bend in bends)])
    fits = np.array([_fit_of_student(candidate) for candidate in candidates]) + log_slopes.sum(axis=1)
    fits[0] += BEND_COST + BEND_COST_PER_ROW * len(ordered)
    if fits.argmax():
        bulk_fits = _fit_of_bells(candidates, log_slopes, 1 / (top - knee))
        fits[1:][bulk_fits[1:] < bulk_fits[0] + BULK_GAIN] = -np.inf
    return (bends[fits.argmax() - 1], float(knee)) if fits.argmax() else (0.0, 0.0)


def _core_spread(scaled: np.ndarray) -> float:
    """The median absolute deviation as a standard deviation, which withstands up to half of the rows being anomalies."""
    return float(min(1.4826 * np.median(np.abs(scaled)), 1)) or 1.0


def _fit_column(values: np.ndarray, transform: bool) -> tuple[float, ...]:
    """The fields of `Scaling` for one column."""
    values = values[~np.isnan(values)]
    centre = float(np.median(values))
    # One departure is an anomaly to be found, and says nothing about the column's spread.
    if np.count_nonzero(np.abs(values - centre) > SAME_VALUE * abs(centre)) <= (len(values) >= 10):
        return centre, 0, 1, 1, 0, 0, 0, 1
    scale = robust_scale(values)
    scaled = np.clip(values - centre, -FARTHEST * scale, FARTHEST * scale) / scale
    bend, knee = _choose_bend(scaled) if transform else (0.0, 0.0)
    if not bend:
        return centre, scale, rounding_step(scaled), _core_spread(scaled), 0, 0, 0, 1
    bent = _bent(scaled, bend, knee)
    bent_centre, bent_scale = float(np.median(bent)), robust_scale(bent)
    bent = (bent - bent_centre) / bent_scale
    return centre, scale, rounding_step(bent), _core_spread(bent), bend, knee, bent_centre, bent_scale


@stored
@dataclass(frozen=True)
class Scaling:
    """For each of d columns, the increasing map from its units to the models' scale, where the bulk has spread 1.

    Every field is a (d,) array. `scale` is 0 for a constant column, `bend` is 0 for one that is not transformed, and
    on the models' scale `step` is the rounding step and `core` the spread of the central half.
    """

    centre: np.ndarray
    scale: np.ndarray
    step: np.ndarray
    core: np.ndarray
    bend: np.ndarray
    knee: np.ndarray
    bent_centre: np.ndarray
    bent_scale: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, transform: bool = False) -> Self:
        """Learn the maps from (n, d) values, NaN where empty."""
        return cls(*np.reshape([_fit_column(column, transform) for column in values.T], (-1, 8)).T.astype(float))

    @cached_property
    def is_constant(self) -> np.ndarray:
        return self.scale == 0

    @cached_property
    def unit(self) -> np.ndarray:
        return np.where(self.is_constant, 1.0, self.scale)

    @cached_property
    def _bent_columns(self) -> np.ndarray:
        return np.flatnonzero(self.bend)

    def forward(self, values: np.ndarray) -> np.ndarray:
        scaled = values - self.centre
        constant = self.is_constant
        if constant.any():
            offset = scaled[..., constant]
            is_broken = np.abs(offset) > SAME_VALUE * np.abs(self.centre[constant])
            scaled[..., constant] = CONSTANT_BROKEN * np.sign(offset) * is_broken
        np.clip(scaled, -FARTHEST * self.unit, FARTHEST * self.unit, out=scaled)
        scaled /= self.unit
        if len(bent := self._bent_columns):
            logs = _bent(scaled[..., bent], self.bend[bent], self.knee[bent])
            scaled[..., bent] = (logs - self.bent_centre[bent]) / self.bent_scale[bent]
        return scaled

    def backward(self, scaled: np.ndarray) -> np.ndarray:
        scaled, bent = np.array(scaled, dtype=float), self._bent_columns
        beyond = self.bend[bent] * (scaled[..., bent] * self.bent_scale[bent] + self.bent_centre[bent])
        scaled[..., bent] = self.knee[bent] + (np.expm1(np.clip(beyond, 0, 50)) + np.minimum(beyond, 0)) / self.bend[bent]
        return self.centre + self.scale * scaled

    def log_jacobian(self, values: np.ndarray) -> np.ndarray:
        """For each cell, what turns a log density on the models' scale into one in the column's units."""
        return _log_slope((values - self.centre) / self.unit, self.bend, self.knee) - np.log(self.unit * self.bent_scale)
