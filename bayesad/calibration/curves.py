"""The log odds that a row is anomalous on account of each tail that it lies in.

They are a rising curve along the tail, plus a weighted sum of what else is true of the row. The network gives the
curves and the weights once, when a table is fitted, so scoring a row only looks them up.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesad.calibration.axes import Coordinates
from bayesad.compiling import compiled, innermost
from bayesad.io.records import saved_as

# What else is true of a row in a tail, and the sign that theory gives its weight, if any.
COVARIATES = {
    "rank of its score": 1,
    "extreme in another column": 0,
    "extreme in this column": 0,
    "residual of this cell": 1,
    "mismatch of this cell": 1,
    "distance of the row": 0,
    "distance without this cell": 0,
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
def _is_code(value: float) -> bool:
    """Whether a value is -1, -9 or a longer run of nines, which commonly stand for a missing one."""
    nines = 99.0
    while nines < abs(value) and nines < 1e15:
        nines = 10 * nines + 9
    return abs(value) == nines or value == -1 or value == -9


@innermost
def _as_deviations(square: float, dims: float) -> float:
    """A chi-square on about the scale of a normal deviate (Fisher), with large ones drawn in."""
    z = math.sqrt(2 * max(square, 0.0)) - math.sqrt(2 * dims - 1) if dims > 0 else 0.0
    return z / (1 + abs(z) / 6) / 2


@innermost
def _drawn_in(size: float) -> float:
    return 0.0 if math.isnan(size) else size / (1 + size / 8)


@compiled
def _look_up(
    coordinates: tuple[np.ndarray, ...],
    ranks: np.ndarray,
    rows: np.ndarray,
    tails: np.ndarray,
    curves: tuple[np.ndarray, ...],
) -> tuple[np.ndarray, np.ndarray]:
    """For each row in a tail, the height of the tail's curve there and the covariates. `rows` are in order."""
    on_axes, normal_scores, distances, in_context = coordinates
    axes, sides, columns, steps, starts, knots, heights = curves
    d = normal_scores.shape[1]
    found, covariates = np.empty(len(rows)), np.zeros((len(rows), N_COVARIATES + 1))
    first, second, extreme = 0.0, 0.0, -1
    for place in range(len(rows)):
        i, tail, out = rows[place], tails[place], covariates[place]
        if place == 0 or i != rows[place - 1]:
            first, second, extreme = 0.0, 0.0, -1
            for j in range(d):
                size = min(abs(normal_scores[i, j]), 4.0) if not math.isnan(normal_scores[i, j]) else 0.0
                if size > first:
                    first, second, extreme = size, first, j
                elif size > second:
                    second = size
        value, j = on_axes[i, axes[tail]], columns[tail]
        outward, low, high = sides[tail] * value, starts[tail], starts[tail + 1] - 1
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if knots[middle] < outward else (low, middle)
        share = min((outward - knots[low]) / (knots[high] - knots[low]), 1.0)
        found[place] = heights[low] + share * (heights[high] - heights[low])
        out[0] = ranks[i]
        out[1] = second if j == extreme else first
        out[5] = _as_deviations(distances[0, i], distances[1, i])
        if j < 0:
            continue
        residual = on_axes[i, d + j]
        out[2] = min(abs(normal_scores[i, j]), 4.0) if axes[tail] >= d and not math.isnan(normal_scores[i, j]) else 0.0
        out[3] = _drawn_in(residual) / 2
        out[4] = _drawn_in(8 * on_axes[i, 2 * d + j])
        out[6] = out[5] if math.isnan(residual) else _as_deviations(distances[0, i] - residual**2, distances[1, i] - 1)
        if axes[tail] >= d:
            continue
        out[7] = _is_code(value)
        out[8] = value == 0
        if steps[tail]:
            out[9] = not _is_multiple(value, steps[tail])
            out[10] = _is_multiple(value, 10 * steps[tail])
        if in_context.shape[1] and not math.isnan(in_context[i, j]):
            out[11] = min(max(UNEXPLAINED - sides[tail] * in_context[i, j], 0.0), 1.0)
    return found, covariates


class Visits(NamedTuple):
    """Each time that a row lies in a tail: the row, the tail, its curve's height there, and the covariates.

    The covariates have one more column, which is how far the row's context explains its value.
    """

    rows: np.ndarray
    tails: np.ndarray
    heights: np.ndarray
    covariates: np.ndarray


@saved_as("curves")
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

    def visits(self, coordinates: Coordinates, ranks: np.ndarray) -> Visits:
        outward = coordinates.on_axes.take(self.axes, axis=1)
        outward *= self.sides
        rows, tails = np.divmod(np.flatnonzero(outward > self.knots[self.starts[:-1]]), max(len(self.axes), 1))
        curves = self.axes, self.sides, self.columns, self.steps, self.starts, self.knots, self.heights
        return Visits(rows, tails, *_look_up((*coordinates,), ranks, rows, tails, curves))

    def hazards(self, coordinates: Coordinates, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows, their tails, and minus the log probability that the row is normal on that tail's account."""
        rows, tails, heights, covariates = self.visits(coordinates, ranks)
        odds = heights + np.einsum("vc,vc->v", covariates[:, :-1], self.weights[tails])
        return rows, tails, np.logaddexp(0, odds) * (1 - covariates[:, -1])
