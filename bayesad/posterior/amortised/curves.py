"""The log odds that a row is anomalous on account of each tail that it lies in.

They are a rising curve along the tail, plus a weighted sum of what else is true of the row. The network gives the
curves and the weights once, when a table is fitted, so scoring a row only looks them up.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesad.compiling import compiled, innermost
from bayesad.posterior.amortised.axes import Coordinates
from bayesad.stats.two_groups import hazard_of_odds
from bayesad.tables.kinds.missing_codes import is_one_code

# What else is true of a row in a tail, and the sign that theory gives its weight, if any. An extreme value explains
# away the oddness of another cell, or of its own residual, but never that of the whole row.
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
# A value leaves its column's tail as its departure from what its context predicts falls from this many deviations to
# one fewer.
UNEXPLAINED = 4.0


@innermost
def _is_multiple(value: float, step: float) -> bool:
    return abs(value / step - np.rint(value / step)) < 1e-6


@innermost
def _as_deviations(square: float, dims: float) -> float:
    """A chi-square on about the scale of a normal deviate (Fisher), with large ones drawn in."""
    z = math.sqrt(2 * max(square, 0.0)) - math.sqrt(2 * dims - 1) if dims > 0 else 0.0
    return z / (1 + abs(z) / 6) / 2


@innermost
def _drawn_in(size: float) -> float:
    return 0.0 if math.isnan(size) else size / (1 + size / 8)


@compiled
def _in_tails(on_axes: np.ndarray, axes: np.ndarray, sides: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """The (visits, 2) row and tail of each time that a row is past a tail's first knot."""
    visits = np.empty((len(on_axes) * len(axes) + 1, 2), np.int32)
    count = 0
    for i in range(len(on_axes)):
        for tail in range(len(axes)):
            # Writing every pair, and keeping only some, spares a branch that cannot be predicted.
            visits[count, 0] = i
            visits[count, 1] = tail
            count += sides[tail] * on_axes[i, axes[tail]] > firsts[tail]
    return visits[:count]


@innermost
def _extremeness(normal_score: float) -> float:
    return 0.0 if math.isnan(normal_score) else min(abs(normal_score), 4.0)


@innermost
def _height(outward: float, knots: np.ndarray, heights: np.ndarray, first: int, last: int) -> float:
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
    found: np.ndarray,
    covariates: np.ndarray,
) -> None:
    """Write each visit's log odds, and how far its context explains it, to the two rows of `found`.

    `covariates` has a row for each visit, or one for all if they are not to be kept.
    """
    on_axes, normal_scores, distances, in_context = coordinates
    axes, sides, columns, steps, starts, knots, heights, weights = curves
    d = normal_scores.shape[1]
    first = 0.0
    second = 0.0
    extreme = -1
    distance = 0.0
    for place in range(len(visits)):
        i = visits[place, 0]
        tail = visits[place, 1]
        if place == 0 or i != visits[place - 1, 0]:
            first = 0.0
            second = 0.0
            extreme = -1
            for j in range(d):
                size = _extremeness(normal_scores[i, j])
                extreme = j if size > first else extreme
                first, second = max(first, size), max(second, min(first, size))
            distance = _as_deviations(distances[0, i], distances[1, i])
        value = on_axes[i, axes[tail]]
        j = columns[tail]
        step = steps[tail]
        is_cell = j >= 0
        is_column = axes[tail] < d
        residual = on_axes[i, d + j] if is_cell else np.nan
        without = (
            distance if math.isnan(residual) else _as_deviations(distances[0, i] - residual**2, distances[1, i] - 1)
        )
        is_rounded = is_column and step > 0
        out = covariates[min(place, len(covariates) - 1)]
        out[0] = ranks[i]
        out[1] = is_cell * (second if j == extreme else first)
        out[2] = _extremeness(normal_scores[i, j]) if is_cell and not is_column else 0.0
        out[3] = _drawn_in(residual) / 2
        out[4] = _drawn_in(8 * on_axes[i, 2 * d + j]) if is_cell else 0.0
        out[5] = distance
        out[6] = is_cell * without
        out[7] = is_column and is_one_code(value)
        out[8] = is_column and value == 0
        out[9] = is_rounded and not _is_multiple(value, step)
        out[10] = is_rounded and _is_multiple(value, 10 * step)
        odds = _height(sides[tail] * value, knots, heights, starts[tail], starts[tail + 1] - 1)
        for k in range(N_COVARIATES):
            odds += weights[tail, k] * out[k]
        found[0, place] = odds
        found[1, place] = 0.0
        if is_column and in_context.shape[1] and not math.isnan(in_context[i, j]):
            found[1, place] = min(max(UNEXPLAINED - sides[tail] * in_context[i, j], 0.0), 1.0)


class Visits(NamedTuple):
    """Each time that a row lies in a tail: the row, the tail, the log odds, and how far its context explains it."""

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
    weights : (T, covariates)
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
        visits = _in_tails(coordinates.on_axes, self.axes, self.sides, self.knots[self.starts[:-1]])
        found = np.empty((2, len(visits)))
        covariates = np.empty((len(visits) if keeps_covariates else 1, N_COVARIATES))
        curves = self.axes, self.sides, self.columns, self.steps, self.starts, self.knots, self.heights, self.weights
        _look_up((*coordinates,), ranks, visits, curves, found, covariates)
        return Visits(visits[:, 0], visits[:, 1], found[0], found[1], covariates)

    def hazards(self, coordinates: Coordinates, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows, their tails, and minus the log probability that the row is normal on that tail's account."""
        rows, tails, odds, explained, _ = self.visits(coordinates, ranks)
        return rows, tails, hazard_of_odds(odds) * (1 - explained)
