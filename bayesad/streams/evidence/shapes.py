"""The shape of a sensor's recent stretch, at three lengths: its distance from the nearest shape of the reference."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bayesad.compiling import vectorised

# A shape has this many points, each the mean of as many rows as one of the strides.
POINTS = 16
STRIDES = (1, 4, 16)
PROTOTYPES = 128
MAX_WINDOWS = 3000
ROUNDS = 4
# Shapes are followed for up to this many sensors, which have at least this many rows.
MAX_SENSORS = 3
MIN_ROWS = 120


class Shapes(NamedTuple):
    """The (sensors, strides, points, prototypes) typical shapes, each less its mean, for all sensors or none."""

    prototypes: np.ndarray

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros((0, len(STRIDES), POINTS, PROTOTYPES), np.float32))

    def initial_state(self) -> np.ndarray:
        """Return, for each sensor, a ring buffer of the cumulative sums of its values, followed by their count."""
        n_sensors, _, n_points, _ = self.prototypes.shape
        return np.zeros((n_sensors, 2 * n_points * max(STRIDES) + 1))

    @classmethod
    def fit(cls, rows: np.ndarray, rng: np.random.Generator) -> tuple[Self, np.ndarray]:
        """Fit to (n, d) rows. Also returns their distances, each half's from the prototypes of the other half."""
        if rows.shape[1] > MAX_SENSORS or len(rows) < MIN_ROWS:
            return cls.none(), np.empty((len(rows), 0, len(STRIDES)), np.float32)

        def fitted(training_rows: np.ndarray) -> Any:
            prototypes = [
                [_prototypes(column[~np.isnan(column)], stride, rng).T for stride in STRIDES]
                for column in training_rows.T
            ]
            return cls(np.ascontiguousarray(prototypes, np.float32))

        half = len(rows) // 2
        early = fitted(rows[:half])
        late = fitted(rows[half:])
        distances = [shape_distances(model, model.initial_state(), rows) for model in (late, early)]
        return fitted(rows), np.concatenate([distances[0][:half], distances[1][half:]])


def _prototypes(column: np.ndarray, stride: int, rng: np.random.Generator) -> np.ndarray:
    """Return typical windows by k-means. Each is the mean of several, so none is a copy of the reference."""
    if len(column) < 1.5 * POINTS * stride:
        return np.full((PROTOTYPES, POINTS), np.nan)
    means = sliding_window_view(np.clip(column, -100, 100), stride).mean(axis=1)
    windows = sliding_window_view(means, (POINTS - 1) * stride + 1)[:, ::stride]
    windows = windows[rng.permutation(len(windows))[:MAX_WINDOWS]].astype(np.float32)
    windows -= windows.mean(axis=1, keepdims=True)
    centres = windows[np.arange(PROTOTYPES) % (len(windows) // 4)]
    for _ in range(ROUNDS):
        nearest = (windows @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
        sizes = np.bincount(nearest, minlength=PROTOTYPES)[:, None]
        sums = np.column_stack([np.bincount(nearest, point, PROTOTYPES) for point in windows.T])
        centres = (sums / np.maximum(sizes, 1) * (sizes > 1)).astype(np.float32)
    return centres


@vectorised
def shape_distances(model: Shapes, recent: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the (n, sensors, strides) root mean square distances from the nearest prototype, and advance `recent`.

    They are NaN until a window is full.
    """
    n_sensors, n_strides, n_points, n_prototypes = model.prototypes.shape
    out = np.full((len(rows), n_sensors, n_strides), np.nan, np.float32)
    squares = np.empty(n_prototypes, np.float32)
    # The ring's length is a power of two, so this takes a remainder.
    mask = recent.shape[1] - 2
    for j in range(n_sensors):
        for t in range(len(rows)):
            if math.isnan(rows[t, j]):
                continue
            count = int(recent[j, -1]) + 1
            recent[j, -1] = count
            recent[j, count & mask] = recent[j, (count - 1) & mask] + min(max(rows[t, j], -100.0), 100.0)
            for scale in range(n_strides):
                stride = STRIDES[scale]
                first = count - n_points * stride
                if first < 0 or math.isnan(model.prototypes[j, scale, 0, 0]):
                    continue
                mean = (recent[j, count & mask] - recent[j, first & mask]) / n_points
                squares[:] = 0
                for i in range(n_points):
                    total = recent[j, (first + (i + 1) * stride) & mask] - recent[j, (first + i * stride) & mask]
                    point = np.float32((total - mean) / stride)
                    for k in range(n_prototypes):
                        squares[k] += (point - model.prototypes[j, scale, i, k]) ** 2
                # Positive floats are in the order of their bits, and a minimum of integers vectorises.
                out[t, j, scale] = math.sqrt(np.int32(squares.view(np.int32).min()).view(np.float32) / n_points)
    return out
