"""The log odds that a row is anomalous on account of each tail that it lies in.

They are a rising curve along the tail, plus a weighted sum of the row's covariates. The network gives the curves and
the weights once, when a table is fitted, so scoring a row only looks them up. A visit is a pair of a row and a tail
that it lies in. The module `axes` explains indices such as `d + j`.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesad.compiling import innermost
from bayesad.posterior.amortised.axes import Coordinates
from bayesad.stats.two_groups import hazard_of_odds
from bayesad.tables.kinds.missing_codes import CODES

# The covariates of a visit, each with the sign that theory gives its weight, or 0 if the sign is free. An extreme value
# explains away the oddness of another cell, or of its own residual, but never that of the whole row.
# `look_up` computes them in this order.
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
# The visits of this many rows are taken together, one tail after another.
BLOCK = 256


@innermost
def _is_multiple(value: float, step: float) -> bool:
    return abs(value / step - np.rint(value / step)) < 1e-6


@innermost
def _is_code(value: float) -> bool:
    is_found = False
    for k in range(len(CODES) if value == np.rint(value) else 0):
        is_found |= value == CODES[k]
    return is_found


@innermost
def _as_deviations(chi_square: float, dof: float) -> float:
    """Return Fisher's normal approximation to a chi-square, halved and squashed smoothly to stay below 3."""
    z = math.sqrt(2 * max(chi_square, 0.0)) - math.sqrt(2 * dof - 1) if dof > 0 else 0.0
    return z / (1 + abs(z) / 6) / 2


@innermost
def _squashed(size: float) -> float:
    """Return a non-negative size squashed smoothly to stay below 8, or 0 for NaN."""
    return 0.0 if math.isnan(size) else size / (1 + size / 8)


@innermost
def _in_tails(
    on_axes: np.ndarray, axes: np.ndarray, sides: np.ndarray, first_knots: np.ndarray, out: np.ndarray
) -> int:
    """Write the pairs of a row and a tail whose first knot it is past to the two rows of `out`, and count them."""
    count = 0
    for start in range(0, len(on_axes), BLOCK):
        for tail in range(len(axes)):
            column = on_axes[:, axes[tail]]
            side = sides[tail]
            first_knot = first_knots[tail]
            for i in range(start, min(start + BLOCK, len(on_axes))):
                # Writing every pair, and keeping only some, spares a branch that cannot be predicted.
                out[0, count] = i
                out[1, count] = tail
                count += side * column[i] > first_knot
    return count


@innermost
def _extremeness(normal_score: float) -> float:
    return 0.0 if math.isnan(normal_score) else min(abs(normal_score), 4.0)


@innermost
def _height(outward: float, knots: np.ndarray, heights: np.ndarray, first: int, last: int) -> float:
    """Interpolate the curve that has the knots from `first` to `last`. It is level beyond the last."""
    # Most rows in a tail lie near its start, so the search begins there. Steps of four make few branches.
    low = first
    while low + 4 < last and knots[low + 4] < outward:
        low += 4
    coarse = low
    for k in range(1, 4):
        low += (coarse + k < last) & (knots[min(coarse + k, last)] < outward)
    share = min((outward - knots[low]) / (knots[low + 1] - knots[low]), 1.0)
    return heights[low] + share * (heights[low + 1] - heights[low])


@innermost
def _describe_rows(normal_scores: np.ndarray, distances: np.ndarray, out: np.ndarray) -> None:
    """Write the size of each row's two most extreme cells, the column of the first, and the row's distance."""
    for i in range(len(normal_scores)):
        largest = 0.0
        second_largest = 0.0
        extreme_column = -1
        for j in range(normal_scores.shape[1]):
            size = _extremeness(normal_scores[i, j])
            extreme_column = j if size > largest else extreme_column
            second_largest = max(second_largest, min(largest, size))
            largest = max(largest, size)
        out[i, 0] = largest
        out[i, 1] = second_largest
        out[i, 2] = extreme_column
        out[i, 3] = _as_deviations(distances[0, i], distances[1, i])


@innermost
def look_up(
    coordinates: tuple[np.ndarray, ...],
    ranks: np.ndarray,
    by_row: np.ndarray,
    visits: tuple[np.ndarray, np.ndarray],
    curves: tuple[np.ndarray, ...],
    results: np.ndarray,
    covariates: np.ndarray,
) -> None:
    """Write each visit's log odds, and the share of its hazard that context explains, to the two rows of `results`.

    `by_row` is from `_describe_rows`. The visits' covariates are written to `covariates`, unless that is empty.
    """
    on_axes, normal_scores, distances, in_context = coordinates
    axes, sides, columns, steps, starts, knots, heights, weights = curves
    rows, tails = visits
    d = normal_scores.shape[1]
    for visit in range(len(rows)):
        i = rows[visit]
        tail = tails[visit]
        distance = by_row[i, 3]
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
        features = (
            ranks[i],
            is_cell * by_row[i, 1 if j == by_row[i, 2] else 0],
            _extremeness(normal_scores[i, j]) if is_cell and not is_column else 0.0,
            _squashed(residual) / 2,
            _squashed(8 * on_axes[i, 2 * d + j]) if is_cell else 0.0,
            distance,
            is_cell * distance_without_cell,
            1.0 * (is_column and _is_code(value)),
            1.0 * (is_column and value == 0),
            1.0 * (is_rounded and not _is_multiple(value, step)),
            1.0 * (is_rounded and _is_multiple(value, 10 * step)),
        )
        odds = _height(sides[tail] * value, knots, heights, starts[tail], starts[tail + 1] - 1)
        for k in range(N_COVARIATES):
            odds += weights[tail, k] * features[k]
        for k in range(N_COVARIATES if len(covariates) else 0):
            covariates[visit, k] = features[k]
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

    def visitors(self, on_axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the row and the tail of each visit. Being unsigned, they need no check for a negative index."""
        pairs = np.empty((2, len(on_axes) * len(self.axes) + 1), np.uint32)
        count = _in_tails(on_axes, self.axes, self.sides, self.knots[self.starts[:-1]], pairs)
        return pairs[0, :count], pairs[1, :count]

    def visits(self, coordinates: Coordinates, ranks: np.ndarray, keeps_covariates: bool = False) -> Visits:
        """Find and evaluate the rows' visits. `ranks` is the first covariate: the `log_rank` of each row's score."""
        rows, tails = self.visitors(coordinates.on_axes)
        by_row = np.empty((len(ranks), 4))
        _describe_rows(coordinates.normal_scores, coordinates.distances, by_row)
        results = np.empty((2, len(rows)))
        covariates = np.empty((len(rows) if keeps_covariates else 0, N_COVARIATES))
        curves = self.axes, self.sides, self.columns, self.steps, self.starts, self.knots, self.heights, self.weights
        look_up((*coordinates,), ranks, by_row, (rows, tails), curves, results, covariates)
        return Visits(rows.astype(int), tails, odds=results[0], explained=results[1], covariates=covariates)

    def hazards(self, coordinates: Coordinates, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each visit's row, tail and hazard, which is −log P(the row is normal on that tail's account)."""
        rows, tails, odds, explained, _ = self.visits(coordinates, ranks)
        return rows, tails, hazard_of_odds(odds) * (1 - explained)
