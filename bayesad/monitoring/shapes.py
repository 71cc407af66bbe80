"""A causal check on the shape of a sensor's recent stretch: its distance from the nearest shape of the reference."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bayesad.compiling import compiled
from bayesad.io.records import saved_as

WINDOW, PROTOTYPES, MAX_WINDOWS, MAX_SENSORS, ROUNDS = 48, 64, 4000, 8, 5


@saved_as("stretch_shapes")
class Shapes(NamedTuple):
    """For some `sensors`: (sensors, prototypes, window) mean shapes about their own means, and what turns the log of
    the distance from the nearest into a normal score."""

    sensors: np.ndarray
    prototypes: np.ndarray
    centres: np.ndarray
    spreads: np.ndarray

    def at_rest(self) -> np.ndarray:
        """Each sensor's last values."""
        return np.full(self.prototypes.shape[::2], np.nan)

    @classmethod
    def fit(cls, rows: np.ndarray, sensors: np.ndarray, rng: np.random.Generator) -> tuple[Self, np.ndarray]:
        """From (n, d) rows. Also returns their (n, d) scores, each half's by the prototypes of the other."""
        sensors, scores = sensors[: MAX_SENSORS * (len(rows) >= 8 * WINDOW)], np.full(rows.shape, np.nan)
        count, half = len(sensors), len(rows) // 2

        def of(part: np.ndarray) -> Any:
            prototypes = np.reshape([_prototypes(part[:, j], rng) for j in sensors], (count, PROTOTYPES, WINDOW))
            return cls(sensors, prototypes, np.zeros(count), np.ones(count))

        for known, held in (halves := (slice(half), slice(half, None))), halves[::-1]:
            model = of(rows[known])
            scores[held] = shape_scores(model, model.at_rest(), np.ascontiguousarray(rows[held]))
        middle, high = np.nanquantile(np.r_[scores[:, sensors], np.zeros((1, count))], [0.5, 0.98], axis=0).reshape(
            2, -1
        )
        spreads = np.maximum((high - middle) / 2.05, 0.1)
        scores[:, sensors] = np.maximum((scores[:, sensors] - middle) / spreads, 0)
        return of(rows)._replace(centres=middle, spreads=spreads), scores


def _prototypes(column: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """By k-means. Each is the mean of several stretches, so none is a copy of the reference."""
    windows = sliding_window_view(
        column[~np.isnan(column)] if np.isfinite(column).sum() > WINDOW else np.zeros(WINDOW), WINDOW
    )
    windows = np.clip(windows[rng.permutation(len(windows))[:MAX_WINDOWS]], -100, 100)
    windows = windows - windows.mean(axis=1, keepdims=True)
    centres = windows[rng.integers(len(windows), size=PROTOTYPES)]
    for _ in range(ROUNDS):
        members = (2 * windows @ centres.T - (centres**2).sum(axis=1)).argmax(axis=1) == np.arange(PROTOTYPES)[:, None]
        sizes = members.sum(axis=1, keepdims=True)
        centres = members @ windows / np.maximum(sizes, 1) * (sizes > 1)
    return centres


@compiled
def shape_scores(model: Shapes, recent: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Advance `recent` through (n, d) rows. The scores are NaN for other sensors, and until a window is full."""
    out, window = np.full(rows.shape, np.nan), recent.shape[1]
    for place, j in enumerate(model.sensors):
        own = recent[place]
        for t in range(len(rows)):
            if math.isnan(rows[t, j]):
                continue
            for i in range(window - 1):
                own[i] = own[i + 1]
            own[-1], nearest = min(max(rows[t, j], -100.0), 100.0), math.inf
            mean = own.mean()
            for prototype in model.prototypes[place]:
                total = 0.0
                for i in range(window):
                    total += (own[i] - mean - prototype[i]) ** 2
                nearest = min(nearest, total)
            if not math.isnan(mean):
                out[t, j] = (math.log(nearest / window + 1e-4) / 2 - model.centres[place]) / model.spreads[place]
    return out
