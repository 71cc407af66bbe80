"""The log odds that a row is anomalous on account of each tail that it lies in.

They are a rising curve along the tail, plus a weighted sum of the row's covariates. The network gives the curves and
the weights once, when a table is fitted, so scoring a row only looks them up. A visit is a pair of a row and a tail
that it lies in. The module `axes` explains indices such as `d + j`.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesad.compiling import compiled, innermost
from bayesad.posterior.amortised.axes import Coordinates
from bayesad.stats.two_groups import hazard_of_odds
from bayesad.tables.kinds.missing_codes import is_one_code

# The covariates of a visit, each with the sign that theory gives its weight, or 0 if the sign is free. An extreme value
# explains away the oddness of another cell, or of its own residual, but never that of the whole row.
# `_look_up` computes them in this order.
COVARIATES = {
    "rank of its score": 1,
    "extreme in another column": -1,
    "extreme in this column": -1,
    "residual of this cell": 1,
    "mismatch of this cell": 1,
    "distance of the row": 1,
    "distance without this cell": 1,
    "a code": 1,
    "zero": 0,
    "finer than its column": 0,
    "rounder than its column": 0,
}
N_COVARIATES = len(COVARIATES)
# A value counts fully in its column's tail if it is this many standard deviations beyond what its context predicts.
# Its hazard fades linearly, to nothing at one deviation fewer.
UNEXPLAINED = 4.0


@innermost
def _is_multiple(value: float, step: float) -> bool:
    return abs(value / step - np.rint(value / step)) < 1e-6


@innermost
def _as_deviations(chi_square: float, dof: float) -> float:
    """Return Fisher's normal approximation to a chi-square, halved and squashed smoothly to stay below 3."""
    z = math.sqrt(2 * max(chi_square, 0.0)) - math.sqrt(2 * dof - 1) if dof > 0 else 0.0
    return z / (1 + abs(z) / 6) / 2


@innermost
def _squashed(size: float) -> float:
    """Return a non-negative size squashed smoothly to stay below 8, or 0 for NaN."""
    return 0.0 if math.isnan(size) else size / (1 + size / 8)


@compiled
def _in_tails(on_axes: np.ndarray, axes: np.ndarray, sides: np.ndarray, first_knots: np.ndarray) -> np.ndarray:
    """Return the (visits, 2) pairs of a row and a tail whose first knot it is past, in order of row."""
    visits = np.empty((len(on_axes) * len(axes) + 1, 2), np.int32)
    count = 0
    for i in range(len(on_axes)):
        for tail in range(len(axes)):
            # Writing every pair, and keeping only some, spares a branch that cannot be predicted.
            visits[count, 0] = i
            visits[count, 1] = tail
            count += sides[tail] * on_axes[i, axes[tail]] > first_knots[tail]
    return visits[:count]


@innermost
def _extremeness(normal_score: float) -> float:
    return 0.0 if math.isnan(normal_score) else min(abs(normal_score), 4.0)


@innermost
def _height(outward: float, knots: np.ndarray, heights: np.ndarray, first: int, last: int) -> float:
    """Interpolate the curve that has the knots from `first` to `last`. It is level beyond the last."""
    # Most rows in a tail lie near its start, so the search begins there.
    low = first
    while low + 1 < last and knots[low + 1] < outward:
        low += 1
    share = min((outward - knots[low]) / (knots[low + 1] - knots[low]), 1.0)
    return heights[low] + share * (heights[low + 1] - heights[low])


@innermost
def _look_up(
    coordinates: tuple[np.ndarray, ...],
    ranks: np.ndarray,
    visits: np.ndarray,
    curves: tuple[np.ndarray, ...],
    results: np.ndarray,
    covariates: np.ndarray,
) -> None:
    """Write each visit's log odds, and the share of its hazard that context explains, to the two rows of `results`.

    The visits' covariates are written to `covariates`, which has a single scratch row if they are not to be kept.
    """
    on_axes, normal_scores, distances, in_context = coordinates
    axes, sides, columns, steps, starts, knots, heights, weights = curves
    d = normal_scores.shape[1]
    largest = 0.0
    second_largest = 0.0
    extreme_column = -1
    distance = 0.0
    for visit in range(len(visits)):
        i = visits[visit, 0]
        tail = visits[visit, 1]
        if visit == 0 or i != visits[visit - 1, 0]:
            # Once for each row, find its two most extreme cells and its distance.
            largest = 0.0
            second_largest = 0.0
            extreme_column = -1
            for j in range(d):
                size = _extremeness(normal_scores[i, j])
                extreme_column = j if size > largest else extreme_column
                second_largest = max(second_largest, min(largest, size))
                largest = max(largest, size)
            distance = _as_deviations(distances[0, i], distances[1, i])
        value = on_axes[i, axes[tail]]
        j = columns[tail]
        step = steps[tail]
        is_cell = j >= 0
        is_column = axes[tail] < d
        residual = on_axes[i, d + j] if is_cell else np.nan
        if math.isnan(residual):
            distance_without_cell = distance
        else:
            distance_without_cell = _as_deviations(distances[0, i] - residual**2, distances[1, i] - 1)
        is_rounded = is_column and step > 0
        features = covariates[min(visit, len(covariates) - 1)]
        features[0] = ranks[i]
        features[1] = is_cell * (second_largest if j == extreme_column else largest)
        features[2] = _extremeness(normal_scores[i, j]) if is_cell and not is_column else 0.0
        features[3] = _squashed(residual) / 2
        features[4] = _squashed(8 * on_axes[i, 2 * d + j]) if is_cell else 0.0
        features[5] = distance
        features[6] = is_cell * distance_without_cell
        features[7] = is_column and is_one_code(value)
        features[8] = is_column and value == 0
        features[9] = is_rounded and not _is_multiple(value, step)
        features[10] = is_rounded and _is_multiple(value, 10 * step)
        odds = _height(sides[tail] * value, knots, heights, starts[tail], starts[tail + 1] - 1)
        for k in range(N_COVARIATES):
            odds += weights[tail, k] * features[k]
        results[0, visit] = odds
        results[1, visit] = 0.0
        if is_column and in_context.shape[1] and not math.isnan(in_context[i, j]):
            results[1, visit] = min(max(UNEXPLAINED - sides[tail] * in_context[i, j], 0.0), 1.0)


class Visits(NamedTuple):
    """For each visit: the row, the tail, the log odds, the share that context explains, and the covariates."""

    rows: np.ndarray
    tails: np.ndarray
    odds: np.ndarray
    explained: np.ndarray
    covariates: np.ndarray


@dataclass(frozen=True)
class Curves:
    """T curves, each along one side of an axis. A row that does not reach a curve's first knot is not in its tail.

    Attributes
    ----------
    axes, sides : (T,) the axis, and 1 or -1, by which its values are multiplied so that outward is upward
    columns : (T,) the column that the axis is about, or -1 for the whole row
    steps : (T,) the step to which that column is rounded, or 0
    starts : (T + 1,) where each curve begins among the rising `knots` and their `heights`
    weights : (T, covariates) the weights of the `COVARIATES` in the log odds
    """

    axes: np.ndarray
    sides: np.ndarray
    columns: np.ndarray
    steps: np.ndarray
    starts: np.ndarray
    knots: np.ndarray
    heights: np.ndarray
    weights: np.ndarray

    def visits(self, coordinates: Coordinates, ranks: np.ndarray, keeps_covariates: bool = False) -> Visits:
        """Find and evaluate the rows' visits. `ranks` is the first covariate: the `log_rank` of each row's score."""
        visits = _in_tails(coordinates.on_axes, self.axes, self.sides, self.knots[self.starts[:-1]])
        results = np.empty((2, len(visits)))
        covariates = np.empty((len(visits) if keeps_covariates else 1, N_COVARIATES))
        curves = self.axes, self.sides, self.columns, self.steps, self.starts, self.knots, self.heights, self.weights
        _look_up((*coordinates,), ranks, visits, curves, results, covariates)
        return Visits(
            rows=visits[:, 0], tails=visits[:, 1], odds=results[0], explained=results[1], covariates=covariates
        )

    def hazards(self, coordinates: Coordinates, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each visit's row, tail and hazard, which is −log P(the row is normal on that tail's account)."""
        rows, tails, odds, explained, _ = self.visits(coordinates, ranks)
        return rows, tails, hazard_of_odds(odds) * (1 - explained)
