"""Each column's normal scores, which give spikes, counts, bounds and long tails the same bell shape."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from bayesad.compiling import compiled, innermost
from bayesad.randomness import sample_rows
from bayesad.records import saved_as
from bayesad.stats.cells import Cells

INNER_KNOTS = 58
MAX_ROWS = 4000
BLOCK = 256
# Beyond the outermost quantiles a score grows like the arcsinh of the distance, with knots at these distances.
BEYOND = np.array([1.0, 8.0, 1000.0])


@innermost
def interpolate_column(
    values: np.ndarray, knots: np.ndarray, heights: np.ndarray, places: np.ndarray, out: np.ndarray
) -> None:
    """Write the (m, n) values of m piecewise linear maps, given (k, m) heights. `places` is unsigned scratch."""
    n = len(values)
    width = len(knots) - 1
    one = np.uint64(1)
    places[:n] = 0
    while width > 1:  # A branchless binary search for all values at once, so that their memory loads overlap.
        half = np.uint64(width // 2)
        for i in range(n):
            places[i] += half * np.uint64(knots[places[i] + half] <= values[i])
        width -= width // 2
    for i in range(n):
        value = values[i]
        low = places[i]
        clipped = knots[0] if value < knots[0] else knots[-1] if value > knots[-1] else value
        share = (clipped - knots[low]) / max(knots[low + one] - knots[low], 1e-300)
        for k in range(heights.shape[1]):
            out[k, i] = heights[low, k] + share * (heights[low + one, k] - heights[low, k])


@compiled
def interpolate_columns(values: np.ndarray, knots: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Return the (m, n, d) values of m piecewise linear maps of each column. NaN stays NaN.

    `knots` is (d, k) and `heights` is (d, k, m).
    """
    n, d = values.shape
    out = np.empty((heights.shape[2], n, d))
    column = np.empty(BLOCK)
    places = np.empty(BLOCK, np.uint64)
    for start in range(0, n, BLOCK):
        size = min(BLOCK, n - start)
        for j in range(d):
            for i in range(size):
                column[i] = values[start + i, j]
            interpolate_column(column[:size], knots[j], heights[j], places, out[:, start : start + size, j])
    return out


def _fit_column(values: np.ndarray, censoring: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one column's knots, and the normal score at each."""
    present = ~np.isnan(values)
    values = values[present]
    censoring = censoring[present]
    n = present.sum()
    if not n:
        values = np.zeros(1)
        censoring = np.zeros(1)
        n = 1
    # The outermost rows stay beyond the knots, so that a new row there is treated as they are.
    reach = -ndtri(min(2 / n, 0.25))
    ordered = np.sort(values)
    knots = ordered[(ndtr(np.linspace(-reach, reach, INNER_KNOTS)) * n).astype(int)]
    # Ties share their middle rank, and a censored cell lies wholly to one side of its limit.
    by_side = np.sort(values + censoring * 1e-9 * (1 + np.abs(values)))
    ranks = (np.searchsorted(by_side, knots, "left") + np.searchsorted(by_side, knots, "right")) / 2
    scores = ndtri(np.clip(ranks, 0.5, n - 0.5) / n)
    rise = np.arcsinh(BEYOND)
    all_knots = np.r_[knots[0] - BEYOND[::-1], knots, knots[-1] + BEYOND]
    all_scores = np.r_[scores[0] - rise[::-1], scores, scores[-1] + rise]
    return all_knots, all_scores


@saved_as("normal_scores")
@dataclass(frozen=True)
class NormalScores:
    """The map Φ⁻¹(F(x)) of each of d scaled columns, where F is its distribution function.

    The map is linear between the (d, k) `knots`, at which it takes the values `scores`.
    """

    knots: np.ndarray
    scores: np.ndarray

    @classmethod
    def fit(cls, cells: Cells) -> Self:
        cells = cells[sample_rows(len(cells), MAX_ROWS)]
        columns = [_fit_column(values, sides) for values, sides in zip(cells.values.T, cells.censoring.T, strict=True)]
        knots, scores = np.reshape(columns, (-1, 2, INNER_KNOTS + 2 * len(BEYOND))).swapaxes(0, 1)
        return cls(np.ascontiguousarray(knots), np.ascontiguousarray(scores))

    def of(self, values: np.ndarray) -> np.ndarray:
        return interpolate_columns(np.ascontiguousarray(values), self.knots, self.scores[:, :, None].copy())[0]

    def apply(self, cells: Cells) -> Cells:
        return replace(cells, values=self.of(cells.values), steps=np.zeros(cells.n_numbers))
