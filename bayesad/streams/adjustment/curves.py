"""Curved relations, in which one sensor follows another closely, as power does wind."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.randomness import sample_rows
from bayesad.streams.forecasting.seasons import FOLDS

KNOTS = 40
ROWS_PER_KNOT = 25
MAX_ROWS = 6000
MAX_PAIRS = 60
MIN_RANK_CORRELATION = 0.8
# In held-out rows, a curve's error is at most these shares of its target's spread and of a straight line's error.
TIGHT = 0.2
CURVED = 0.6


class SensorCurve(NamedTuple):
    """The centre and spread of the sensor `target` along some `knots` of the sensor `source`, all scaled."""

    target: int
    source: int
    knots: np.ndarray
    centres: np.ndarray
    spreads: np.ndarray

    @classmethod
    def fit(cls, target: int, source: int, values: np.ndarray) -> Self:
        """Fit a piecewise linear curve through the medians of quantile bins, which stops and faults do not move."""
        x, y = values[~np.isnan(values[:, [source, target]]).any(axis=1)][:, [source, target]].T
        n_bins = int(np.clip(len(x) // ROWS_PER_KNOT, 2, KNOTS))
        edges = np.quantile(x, np.linspace(0, 1, n_bins + 1)[1:-1])
        bins = np.unique(np.searchsorted(edges, x), return_inverse=True)[1]
        knots = pd.Series(x).groupby(bins).median().to_numpy()
        centres = pd.Series(y).groupby(bins).median().to_numpy()
        # The outer bins are wide, so the curve goes on to the ends as it was heading.
        ends = np.quantile(x, [0.001, 0.999]) + np.array([-1e-9, 1e-9])
        outer = [0, -1]
        inner = [1 % len(knots), -2 % len(knots)]
        slopes = (centres[outer] - centres[inner]) / (knots[outer] - knots[inner] + 1e-12)
        heights = np.clip(centres[outer] + slopes * (ends - knots[outer]), y.min(), y.max())
        knots = np.r_[min(ends[0], knots[0]), knots, max(ends[1], knots[-1])]
        centres = np.r_[heights[0], centres, heights[1]]
        bin_spreads = pd.Series(np.abs(y - np.interp(x, knots, centres))).groupby(bins).quantile(0.68).to_numpy()
        # A clipped mean of the residuals is less noisy than the median.
        residuals = np.clip(y - np.interp(x, knots, centres), -2 * bin_spreads[bins], 2 * bin_spreads[bins])
        centres = centres + np.pad(pd.Series(residuals).groupby(bins).mean().to_numpy(), 1, "edge")
        spreads = (
            pd.Series(np.r_[bin_spreads[0], bin_spreads, bin_spreads[-1]]).rolling(3, 1, center=True).mean().to_numpy()
        )
        return cls(target, source, knots, centres, np.maximum(spreads, max(np.mean(spreads) / 2, 1e-4)))

    def predict(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the target's centres and spreads.

        A centre is NaN where the source is empty or far outside its range. Just outside the range, the spread grows.
        """
        x = values[:, self.source]
        beyond = np.maximum(np.maximum(self.knots[0] - x, x - self.knots[-1]), 0)
        centres = np.where(beyond < 3, np.interp(x, self.knots, self.centres), np.nan)
        return centres, np.interp(np.nan_to_num(x), self.knots, self.spreads) + 2 * np.nan_to_num(beyond)

    def held_out(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Like `predict` for the fitted rows, with each block predicted by a curve that is fitted to the others."""
        blocks = np.array_split(np.arange(len(values)), FOLDS)
        curves = (self.fit(self.target, self.source, np.delete(values, rows, axis=0)) for rows in blocks)
        centres, spreads = np.hstack([curve.predict(values[rows]) for curve, rows in zip(curves, blocks, strict=True)])
        return centres, spreads


def _held_out_errors(target: int, source: int, values: np.ndarray) -> tuple[float, float]:
    """Return the trimmed mean absolute errors of a curve and of a line. Each half of the rows predicts the other."""
    values = values[~np.isnan(values[:, [source, target]]).any(axis=1)]
    early, late = np.array_split(values, 2)
    errors = []
    for known, held in (early, late), (late, early):
        line = np.polyfit(known[:, source], known[:, target], 1) if np.ptp(known[:, source]) else [0, 0]
        by_curve = np.nan_to_num(SensorCurve.fit(target, source, known).predict(held)[0])
        by_line = np.polyval(line, held[:, source])
        n_kept = int(0.85 * len(held))
        errors.append([np.mean(np.sort(np.abs(held[:, target] - guess))[:n_kept]) for guess in (by_curve, by_line)])
    curve_error, line_error = np.mean(errors, axis=0)
    return curve_error, line_error


def fit_curves(values: np.ndarray) -> tuple[SensorCurve, ...]:
    """Return the curves between sensors, the tightest first. A curve's target is in no other curve."""
    sample = np.clip(values[sample_rows(len(values), MAX_ROWS)], -10, 10)
    table = pd.DataFrame(sample)
    table = table.loc[:, (table.nunique() > KNOTS) & (table.count() > max(8 * ROWS_PER_KNOT, 0.6 * len(table)))]
    correlations = table.rank().fillna(len(table) / 2).corr().abs().stack()
    pairs = [
        pair
        for pair in correlations[correlations > MIN_RANK_CORRELATION].nlargest(MAX_PAIRS + table.shape[1]).index
        if pair[0] != pair[1]
    ]
    errors = {pair: _held_out_errors(pair[0], pair[1], sample) for pair in pairs}
    curves: list[SensorCurve] = []
    for (target, source), (curve_error, line_error) in sorted(errors.items(), key=lambda item: item[1][0]):
        is_free = all(curve.target not in (target, source) and curve.source != target for curve in curves)
        if is_free and curve_error < min(TIGHT * 0.6, CURVED * line_error):
            curves.append(SensorCurve.fit(int(target), int(source), values))
    return tuple(curves)
