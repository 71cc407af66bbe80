"""Curved relations, in which one sensor follows another closely, as power does wind."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.randomness import sample_rows
from bayesad.records import saved_as
from bayesad.streams.forecasting.seasons import FOLDS

KNOTS = 40
ROWS_PER_KNOT = 25
MAX_ROWS = 6000
MAX_PAIRS = 60
MIN_RANK_CORRELATION = 0.8
# In rows that it was not fitted on, a curve leaves at most this share of its target's spread, and of a line's misses.
TIGHT = 0.2
CURVED = 0.6


@saved_as("sensor_curve")
class Curve(NamedTuple):
    """The centre and spread of the sensor `target` along some `knots` of the sensor `source`, all scaled."""

    target: int
    source: int
    knots: np.ndarray
    centres: np.ndarray
    spreads: np.ndarray

    @classmethod
    def fit(cls, target: int, source: int, values: np.ndarray) -> Self:
        """By medians and central ranges within bins, which stops and other faults do not move."""
        x, y = values[~np.isnan(values[:, [source, target]]).any(axis=1)][:, [source, target]].T
        size = int(np.clip(len(x) // ROWS_PER_KNOT, 2, KNOTS))
        edges = np.quantile(x, np.linspace(0, 1, size + 1)[1:-1])
        bins = np.unique(np.searchsorted(edges, x), return_inverse=True)[1]
        knots, centres = (pd.Series(own).groupby(bins).median().to_numpy() for own in (x, y))
        # The outer bins are wide, so the curve goes on to the ends as it was heading.
        ends = np.quantile(x, [0.001, 0.999]) + np.array([-1e-9, 1e-9])
        slopes = (centres[[0, -1]] - centres[[1 % len(knots), -2 % len(knots)]]) / (
            knots[[0, -1]] - knots[[1 % len(knots), -2 % len(knots)]] + 1e-12
        )
        heights = np.clip(centres[[0, -1]] + slopes * (ends - knots[[0, -1]]), y.min(), y.max())
        knots = np.r_[min(ends[0], knots[0]), knots, max(ends[1], knots[-1])]
        centres = np.r_[heights[0], centres, heights[1]]
        misses = pd.Series(np.abs(y - np.interp(x, knots, centres))).groupby(bins).quantile(0.68).to_numpy()
        # A clipped mean of what is left is less noisy than the median.
        left = np.clip(y - np.interp(x, knots, centres), -2 * misses[bins], 2 * misses[bins])
        centres = centres + np.pad(pd.Series(left).groupby(bins).mean().to_numpy(), 1, "edge")
        spreads = pd.Series(np.r_[misses[0], misses, misses[-1]]).rolling(3, 1, center=True).mean().to_numpy()
        return cls(target, source, knots, centres, np.maximum(spreads, max(np.mean(spreads) / 2, 1e-4)))

    def predict(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """NaN where the source is empty or far outside its range. Nearer outside, the spread grows."""
        x = values[:, self.source]
        beyond = np.maximum(np.maximum(self.knots[0] - x, x - self.knots[-1]), 0)
        centres = np.where(beyond < 3, np.interp(x, self.knots, self.centres), np.nan)
        return centres, np.interp(np.nan_to_num(x), self.knots, self.spreads) + 2 * np.nan_to_num(beyond)

    def held_out(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `predict`, for the fitted rows, each block by a curve through the others."""
        blocks = np.array_split(np.arange(len(values)), FOLDS)
        curves = (self.fit(self.target, self.source, np.delete(values, rows, axis=0)) for rows in blocks)
        centres, spreads = np.hstack([own.predict(values[rows]) for own, rows in zip(curves, blocks, strict=True)])
        return centres, spreads


def _misses(target: int, source: int, values: np.ndarray) -> tuple[float, float]:
    """The typical held-out miss of a curve and of a line. Each half of the record predicts the other."""
    values = values[~np.isnan(values[:, [source, target]]).any(axis=1)]
    misses = []
    for known, held in (halves := np.array_split(values, 2)), halves[::-1]:
        line = np.polyfit(known[:, source], known[:, target], 1) if np.ptp(known[:, source]) else [0, 0]
        guesses = np.nan_to_num(Curve.fit(target, source, known).predict(held)[0]), np.polyval(line, held[:, source])
        misses.append([np.mean(np.sort(np.abs(held[:, target] - own))[: int(0.85 * len(held))]) for own in guesses])
    curve, line = np.mean(misses, axis=0)
    return curve, line


def fit_curves(values: np.ndarray) -> tuple[Curve, ...]:
    """The tightest first. A sensor that follows another leads none."""
    sample = np.clip(values[sample_rows(len(values), MAX_ROWS)], -10, 10)
    table = pd.DataFrame(sample)
    table = table.loc[:, (table.nunique() > KNOTS) & (table.count() > max(8 * ROWS_PER_KNOT, 0.6 * len(table)))]
    strengths = table.rank().fillna(len(table) / 2).corr().abs().stack()
    pairs = [
        pair
        for pair in strengths[strengths > MIN_RANK_CORRELATION].nlargest(MAX_PAIRS + table.shape[1]).index
        if pair[0] != pair[1]
    ]
    misses = {pair: _misses(pair[0], pair[1], sample) for pair in pairs}
    curves: list[Curve] = []
    for (target, source), (curve, line) in sorted(misses.items(), key=lambda item: item[1][0]):
        is_free = all(own.target not in (target, source) and own.source != target for own in curves)
        if is_free and curve < min(TIGHT * 0.6, CURVED * line):
            curves.append(Curve.fit(int(target), int(source), values))
    return tuple(curves)
